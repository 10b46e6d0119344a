"""A scale of strengths, on which the workers count all the pairs, and the client works out how many chance gives.

A strength's *height* is ``-log(1 - strength)``: the log of how many times nearer the pair is than is usual. Its *level*
is that height in whole steps.
"""

import numpy as np

# Strengths are clipped to these, so that their heights are finite. Only that of copies, which is 1, lies outside.
WEAKEST = -9
STRONGEST = 1 - 1e-9
_LEVEL_STEP = 1e-3  # Even in 512 dimensions, a step changes the number of chance pairs by only about 5%.
_LOWEST_HEIGHT = -np.log1p(-WEAKEST)
_HIGHEST_HEIGHT = -np.log1p(-STRONGEST)
COPIES = int((_HIGHEST_HEIGHT - _LOWEST_HEIGHT) / _LEVEL_STEP) + 1  # The top level, which only copies reach.


def heights(strengths: np.ndarray) -> np.ndarray:
    return -np.log1p(-np.minimum(strengths, STRONGEST))


def of_heights(height: np.ndarray) -> np.ndarray:
    steps_above_lowest = (height - _LOWEST_HEIGHT) / _LEVEL_STEP
    return np.minimum(steps_above_lowest, COPIES - 1).astype(int)


def of_strengths(strengths: np.ndarray) -> np.ndarray:
    are_copies = strengths == 1
    return np.where(are_copies, COPIES, of_heights(heights(strengths)))


def reaching(levels: np.ndarray) -> np.ndarray:
    """For each level, how many of these are at it or above it."""
    count_at_level = np.bincount(levels, minlength=COPIES + 1)
    summed_from_top = count_at_level[::-1].cumsum()
    return summed_from_top[::-1]
