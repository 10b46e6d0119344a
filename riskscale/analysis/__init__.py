"""From the summary of a scan to a result, with a file for each question. Neither Dask nor numba is needed.

A question is a function that fills one field of ``Result``, and ``questions.py`` lists them. ``base.Analysis`` gives
each the probes, the user's options, and the estimates that several questions share.
"""
