"""The points behind the figures, few enough to keep in the result."""

from contextlib import suppress
from itertools import product

import numpy as np

from riskscale.analysis.base import Analysis
from riskscale.analysis.estimator import Estimator
from riskscale.analysis.probes import ProbeSet
from riskscale.analysis.thresholds import OpenSet
from riskscale.errors import CannotFitError
from riskscale.models.risk import risk_points
from riskscale.result import Curve, Curves, Prediction

_POINTS, _BINS = 120, 60


def curve_sizes(measured: int, largest: int) -> list[int]:
    largest = max(largest, 10 * measured)
    sizes = np.r_[np.geomspace(2, measured, 16), np.geomspace(measured, largest, 16)]
    return sorted({round(size) for size in sizes})


def scaling(estimator: Estimator, sizes: list[int]) -> tuple[Prediction, ...]:
    return tuple(estimator.prediction("recommended", size, 1) for size in sizes)


def curves(analysis: Analysis) -> Curves:
    probes, summary = analysis.probes, analysis.probes.summary
    sizes = curve_sizes(probes.size, max(analysis.sizes))
    points = tuple(
        analysis.open_set.once(OpenSet.operating_point, target, size, 1)
        for target, size in product(analysis.target_fpirs, _open_set_sizes(analysis, sizes[-1]))
    )
    if not probes.has_mates:
        return Curves((), Curve(), Curve(), Curve(), Curve(), Curve(), points)
    estimator = analysis.estimator
    others = [
        Prediction(m, size, 1, estimator.rate(m, size, 1), None, None)
        for m in ("weibull", "binomial")
        for size in sizes
    ]
    risk = det = mated = non_match = Curve()
    with suppress(CannotFitError):
        risk = _thinned(*probes.searches.once(risk_points))
    if summary.histogram.is_known:
        fmr, fnmr = summary.histogram.error_rates(summary.mated_score[summary.has_mate])
        det, (mated, non_match) = _thinned(fmr[::-1], fnmr[::-1]), _distributions(probes)
    trade_off = _thinned(*analysis.open_set.curve())
    return Curves((*scaling(estimator, sizes), *others), risk, mated, non_match, det, trade_off, points)


def _open_set_sizes(analysis: Analysis, largest: int) -> list[int]:
    """Only a few, since each takes a search for its threshold. Those that were asked for cost nothing more."""
    measured = analysis.probes.size
    sizes = {max(2, measured // 10), *np.geomspace(measured, largest, 5).round().astype(int).tolist()}
    asked = [size for size in analysis.sizes if size >= min(sizes)]
    return sorted(
        {measured, *asked, *(size for size in sizes if all(abs(np.log(size / each)) > 0.7 for each in asked))}
    )


def _curve(x: np.ndarray, y: np.ndarray) -> Curve:
    return Curve(*(tuple(float(f"{value:.7g}") for value in values) for values in (x, y)))


def _thinned(x: np.ndarray, y: np.ndarray) -> Curve:
    """Evenly along the curve, as it looks with logarithmic axes."""
    steps = np.hypot(
        *(np.diff(np.log(np.maximum(values, 1e-9)), prepend=np.log(max(values[0], 1e-9))) for values in (x, y))
    )
    length = np.cumsum(np.minimum(steps, 1))
    kept = np.unique(np.searchsorted(length, np.linspace(0, length[-1], _POINTS)).clip(0, len(x) - 1))
    return _curve(x[kept], y[kept])


def _distributions(probes: ProbeSet) -> tuple[Curve, Curve]:
    """Sentinels and other outliers lie beyond the bins."""
    mated, (scores, counts) = probes.searches.mated, probes.summary.histogram.points()
    running = np.cumsum(counts) / counts.sum()
    ends = np.r_[scores[np.searchsorted(running, [0.005, 0.995])], np.quantile(mated, [0.005, 0.995], method="nearest")]
    ends, middle = ends[np.abs(ends) < 1e30], scores[np.searchsorted(running, 0.5)]
    if len(ends) < 2 or ends.min() == ends.max():
        return Curve(), Curve()
    low, high = ends.min(), ends.max()
    edges = np.linspace(low - (high - low) / 20, high + (high - low) / 20, _BINS + 1)
    if (mated == np.rint(mated)).all() and middle % 1 == 0:
        edges = np.arange(low, high + 1 + (step := np.ceil((high - low) / _BINS)), step) - 0.5
    x = probes.summary.settings.sign * (edges[1:] + edges[:-1]) / 2
    below = np.interp(edges, scores, running - counts / counts.sum() / 2, left=0, right=1)
    return _curve(x, np.histogram(mated, edges)[0] / len(mated)), _curve(x, np.diff(below))
