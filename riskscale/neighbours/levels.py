"""A scale of strengths, on which the workers count all the pairs, and the client works out how many chance gives.

A strength's *height* is ``-log(1 - strength)``: the log of how many times nearer the pair is than is usual. Its *level*
is that height in whole steps.
"""

import numpy as np

WEAKEST, STRONGEST = -9, 1 - 1e-9  # Other strengths are clipped to these, but for that of copies, which is 1.
_STEP = 1e-3  # Even in 512 dimensions, a step changes the number of chance pairs by only about 5%.
_LOWEST = -np.log1p(-WEAKEST)
COPIES = int((-np.log1p(-STRONGEST) - _LOWEST) / _STEP) + 1  # The top level, which only copies reach.


def heights(strengths: np.ndarray) -> np.ndarray:
    return -np.log1p(-np.minimum(strengths, STRONGEST))


def of_heights(values: np.ndarray) -> np.ndarray:
    return np.minimum((values - _LOWEST) / _STEP, COPIES - 1).astype(int)


def of_strengths(strengths: np.ndarray) -> np.ndarray:
    return np.where(strengths == 1, COPIES, of_heights(heights(strengths)))


def reaching(levels: np.ndarray) -> np.ndarray:
    """For each level, how many of these are at it or above it."""
    return np.bincount(levels, minlength=COPIES + 1)[::-1].cumsum()[::-1]
