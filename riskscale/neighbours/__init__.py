"""Search a gallery against itself on Dask, for each record's nearest neighbours and the pairs that stand out.

The client sees only a bounded sample and the strongest pairs. The rest passes between workers through scratch files.
"""
