"""Limits that keep the models' arithmetic finite, whatever scores a matcher gives."""

import numpy as np

# Stands for an infinite score. The sum and the difference of two such scores are finite, and never NaN.
LARGEST_SCORE = 1e300
# No normal law is fitted to scores that are this far apart. Their squares might overflow.
WIDEST_SPREAD = 1e100
# Stands for a count, a rate or a density of 0, where one is a divisor or has its logarithm taken.
NEARLY_ZERO = 1e-300


def without_infinities(scores: np.ndarray) -> np.ndarray:
    """NaN stays NaN."""
    return np.clip(scores, -LARGEST_SCORE, LARGEST_SCORE)
