"""From the summary of a scan to a result, with a file for each question. Neither Dask nor numba is needed.

A question is a function marked ``@question``, named after the field of ``Result`` that it fills. ``base.Analysis``
gives it the probes, the user's options, and the estimates that several questions share.
"""
