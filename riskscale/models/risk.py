"""The distribution of misidentification risk, and the regression on it (Ho and Watters, 2007)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.optimize import leastsq

from riskscale.errors import CannotFitError
from riskscale.searches import Searches

_MOST_POINTS = 4096
_OUT_OF_STEPS = 5  # In MINPACK.


def risk_points(searches: Searches) -> tuple[np.ndarray, np.ndarray]:
    """At each distinct count k, the risk (k + 0.5)/(Z + 1) and the share of probes at or below it."""
    searches.require()
    rank_counts, present = searches.rank_counts, searches.shares > 0
    # Where Z differs, counts are put on the scale of the usual Z. Otherwise each count would split into several points.
    usual, step = round(searches.shares @ rank_counts.testers) + 1, 0.5 if (rank_counts.tied % 2).any() else 1
    scaled = np.rint(rank_counts.count * usual / (rank_counts.testers + 1) / step) * step
    counts, point = np.unique(np.minimum(scaled, usual - 1)[present], return_inverse=True)
    running = np.cumsum(np.bincount(point, searches.shares[present]))
    return (counts + 0.5) / usual, running / running[-1]


def least_squares(residuals: Callable[[np.ndarray], np.ndarray], start: Any, **options: float) -> np.ndarray:
    found, *_, status = leastsq(residuals, start, full_output=True, **options)
    if status == _OUT_OF_STEPS:
        raise CannotFitError("its least squares did not converge")
    return found


def regress(
    searches: Searches,
    cdf: Callable[[np.ndarray, float, float], np.ndarray],
    start: Callable[[np.ndarray, np.ndarray], Sequence[float]],
    bounds: tuple[Sequence[float], Sequence[float]],
) -> tuple[float, float, float]:
    """Unweighted least squares of a two-parameter distribution on the points. Returns both parameters and R²."""
    risk, share = searches.once(risk_points)
    if len(risk) < 3:
        raise CannotFitError("the probes have fewer than three distinct counts of better testers")
    if len(risk) > _MOST_POINTS:  # Evenly thinned points have the same least squares, to well within noise.
        kept = ((np.arange(_MOST_POINTS) + 0.5) * len(risk) / _MOST_POINTS).astype(np.int64)
        risk, share = risk[kept], share[kept]
    (low, high), spread = np.array(bounds), share.std()

    def residuals(parameters: np.ndarray) -> np.ndarray:
        return (cdf(risk, *np.minimum(np.maximum(parameters, low), high)) - share) / spread

    found = least_squares(residuals, np.clip(start(risk, share), low, high), factor=1)
    first, second = np.clip(found, low, high)
    return float(first), float(second), float(1 - np.mean(residuals(found) ** 2))
