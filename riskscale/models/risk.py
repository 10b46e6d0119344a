"""The distribution of misidentification risk, and the regression on it (Ho and Watters, 2007)."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from riskscale.errors import CannotFitError
from riskscale.models.searches import Searches

_MOST_POINTS = 4096
_LEAST_GAIN = 2e-9  # Residuals are scaled to about 1, and a fit that is nearly exact could creep on for ever.
_STEP = 1e-7  # For derivatives, relative to the parameter.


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


def least_squares(
    residuals: Callable[[np.ndarray], np.ndarray], start: Any, tolerance: float = 1e-10, most_steps: int = 300
) -> np.ndarray:
    """Levenberg and Marquardt's method, for two parameters. It ends when a step gains less than the tolerance.

    SciPy has it too, but importing its optimisers takes as long as all the rest of a forecast's work.
    """
    point, damping = np.array(start, float), 1e-3
    errors = residuals(point)
    for _ in range(most_steps):
        steps, cost = _STEP * np.maximum(np.abs(point), 1), float(errors @ errors)
        slopes = np.array([(residuals(point + move) - errors) / move.sum() for move in np.diag(steps)])
        (a, b), (_, c) = (slopes @ slopes.T).tolist()
        g, h = (slopes @ errors).tolist()
        while True:
            first, second = (value + damping * (value + 1e-6 * (a + c)) + 1e-100 for value in (a, c))
            move = np.array([b * h - second * g, b * g - first * h]) / (first * second - b * b)
            is_short = (np.abs(move) <= 1 + np.abs(point) / 4).all()  # A long step may land on a plateau.
            if is_short and (gain := cost - float((tried := residuals(point + move)) @ tried)) > 0:
                break
            if (damping := 5 * damping) > 1e15:
                return point
        point, errors, damping = point + move, tried, max(damping / 10, 1e-12)
        if gain <= tolerance * cost + _LEAST_GAIN:
            return point
    raise CannotFitError("its least squares did not converge")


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

    found = least_squares(residuals, np.clip(start(risk, share), low, high))
    if np.mean(residuals(found) ** 2) > 0.05:  # So poor a fit may be a local minimum.
        with suppress(CannotFitError):
            found = min(found, least_squares(residuals, [-1, 1]), key=lambda point: np.sum(residuals(point) ** 2))
    first, second = np.clip(found, low, high)
    return float(first), float(second), float(1 - np.mean(residuals(found) ** 2))
