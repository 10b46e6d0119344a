"""Join the scores of several matchers into one store.

``lineup`` matches their probes and subjects, ``mapping`` puts their scores on one scale, and ``job`` runs it on Dask.
"""
