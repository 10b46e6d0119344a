"""The distribution of misidentification risk, and the regression on it (Ho and Watters, 2007).

A probe's *risk* is the share of all possible testers that would beat its mate.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from riskscale.errors import CannotFitError
from riskscale.models.least_squares import least_squares
from riskscale.models.searches import Searches

_FEWEST_POINTS = 3  # Two parameters would fit fewer exactly.
_MOST_POINTS = 4096  # Evenly thinned points have the same least squares, to well within noise.
_POOR_FIT = 0.05  # A fit that leaves more than this share of the variance unexplained may be a local minimum,
_SECOND_START = (-1, 1)  # so it is tried again from here.


class Bounds(NamedTuple):
    """Of the two parameters of a law."""

    low: tuple[float, float]
    high: tuple[float, float]


class Regression(NamedTuple):
    first_parameter: float
    second_parameter: float
    r2: float


def risk_points(searches: Searches) -> tuple[np.ndarray, np.ndarray]:
    """At each distinct count ``k`` of ``Z`` testers, the risk ``(k + 0.5) / (Z + 1)`` and the share of probes up to it.

    Ho and Watters (section 3.3) take ``k / Z`` for a probe's risk, and give no plotting positions.
    """
    searches.require_ranks()
    rank_counts = searches.rank_counts

    # Where Z differs, counts are put on the scale of the usual Z. Otherwise each count would split into several points.
    usual_size = round(searches.shares @ rank_counts.testers) + 1
    has_half_counts = (rank_counts.tied % 2).any()
    count_step = 0.5 if has_half_counts else 1
    scaled_counts = rank_counts.count * usual_size / (rank_counts.testers + 1)
    rounded_counts = np.minimum(np.rint(scaled_counts / count_step) * count_step, usual_size - 1)

    has_weight = searches.shares > 0
    distinct_counts, point_of_count = np.unique(rounded_counts[has_weight], return_inverse=True)
    share_up_to = np.cumsum(np.bincount(point_of_count, searches.shares[has_weight]))
    risk = (distinct_counts + 0.5) / usual_size
    return risk, share_up_to / share_up_to[-1]


def regress(
    searches: Searches,
    cdf: Callable[[np.ndarray, float, float], np.ndarray],
    start: Callable[[np.ndarray, np.ndarray], Sequence[float]],
    bounds: Bounds,
) -> Regression:
    """Unweighted least squares of a two-parameter law on the points (Ho and Watters, section 3.3).

    ``R² = 1 − Σ (F(risk) − share)² / Σ (share − mean share)²``
    """
    risk, share_up_to = _points_to_fit(searches)
    low, high = np.array(bounds)
    spread = share_up_to.std()

    def residuals(parameters: np.ndarray) -> np.ndarray:
        within_bounds = np.minimum(np.maximum(parameters, low), high)
        return (cdf(risk, *within_bounds) - share_up_to) / spread

    def unexplained_share(parameters: np.ndarray) -> float:
        return float(np.mean(residuals(parameters) ** 2))

    first_start = np.clip(start(risk, share_up_to), low, high)
    best = least_squares(residuals, first_start)
    if unexplained_share(best) > _POOR_FIT:
        with suppress(CannotFitError):
            second_try = least_squares(residuals, _SECOND_START)
            best = min(best, second_try, key=unexplained_share)
    first_parameter, second_parameter = np.clip(best, low, high).tolist()
    return Regression(first_parameter, second_parameter, r2=1 - unexplained_share(best))


def _points_to_fit(searches: Searches) -> tuple[np.ndarray, np.ndarray]:
    risk, share_up_to = searches.once(risk_points)
    if len(risk) < _FEWEST_POINTS:
        raise CannotFitError("the probes have fewer than three distinct counts of better testers")
    if len(risk) <= _MOST_POINTS:
        return risk, share_up_to
    evenly_spaced = ((np.arange(_MOST_POINTS) + 0.5) * len(risk) / _MOST_POINTS).astype(np.int64)
    return risk[evenly_spaced], share_up_to[evenly_spaced]
