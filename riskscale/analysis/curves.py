"""The points behind the figures, few enough to keep in the result."""

from itertools import product

import numpy as np

from riskscale.analysis.base import Analysis
from riskscale.analysis.estimator import Estimator
from riskscale.analysis.probes import ProbeSet
from riskscale.analysis.safe import full_point
from riskscale.errors import CannotFitError
from riskscale.models.risk import risk_points
from riskscale.result import Curve, Curves, OperatingPoint, Prediction

# How finely the figures are drawn.
_MOST_POINTS = 120
_BINS = 60
_SIZES_ON_EACH_SIDE = 16  # Of the measured size.
_OPEN_SET_SIZES = 5  # From the measured size up. Only a few, since each takes a search for its threshold.

_NEAR_SIZES = 0.7  # In natural logarithms: about a factor of two.
_PAPER_MODELS = ("weibull", "binomial")  # Drawn beside the recommended forecast.
_LOG_AXIS_FLOOR = 1e-9  # A rate of 0 has no place on a logarithmic axis.
_SHOWN_QUANTILES = (0.005, 0.995)  # The bins span these, so that outliers do not stretch them.
_LARGEST_SHOWN_SCORE = 1e30  # Beyond this, a score is a matcher's code, such as 1e38 or an infinity.


def curve_sizes(measured: int, largest: int) -> list[int]:
    """From 2 to the largest, or to ten times the measured size if that is more."""
    counted_sizes = np.geomspace(2, measured, _SIZES_ON_EACH_SIDE)
    forecast_sizes = np.geomspace(measured, max(largest, 10 * measured), _SIZES_ON_EACH_SIDE)
    return sorted({round(size) for size in (*counted_sizes, *forecast_sizes)})


def scaling(estimator: Estimator, sizes: list[int]) -> tuple[Prediction, ...]:
    return tuple(estimator.prediction("recommended", size, 1) for size in sizes)


def curves(analysis: Analysis) -> Curves:
    probes = analysis.probes
    sizes = curve_sizes(probes.size, max(analysis.sizes))
    operating_points = _operating_points(analysis, largest=sizes[-1])
    if not probes.has_mates:
        return Curves(
            scaling=(),
            risk=Curve(),
            mated_scores=Curve(),
            non_match_scores=Curve(),
            det=Curve(),
            open_set=Curve(),
            operating_points=operating_points,
        )
    mated_scores, non_match_scores = _distributions(probes)
    fpir, fnir = analysis.open_set.curve()
    return Curves(
        scaling=scaling(analysis.estimator, sizes) + _scaling_by_paper_models(analysis.estimator, sizes),
        risk=_risk(probes),
        mated_scores=mated_scores,
        non_match_scores=non_match_scores,
        det=_det(probes),
        open_set=_thinned(fpir, fnir),
        operating_points=operating_points,
    )


def _scaling_by_paper_models(estimator: Estimator, sizes: list[int]) -> tuple[Prediction, ...]:
    return tuple(
        Prediction(model=model, size=size, rank=1, rate=estimator.rate(model, size, 1), low=None, high=None)
        for model, size in product(_PAPER_MODELS, sizes)
    )


def _risk(probes: ProbeSet) -> Curve:
    try:
        risks, share_of_probes = probes.searches.once(risk_points)
    except CannotFitError:
        return Curve()
    return _thinned(risks, share_of_probes)


def _det(probes: ProbeSet) -> Curve:
    summary = probes.summary_with_mates
    if not summary.histogram.is_known:
        return Curve()
    fmr, fnmr = summary.histogram.error_rates(summary.mated_score[summary.has_mate])
    return _thinned(fmr[::-1], fnmr[::-1])


def _operating_points(analysis: Analysis, largest: int) -> tuple[OperatingPoint, ...]:
    sizes = _open_set_sizes(analysis, largest)
    return tuple(
        analysis.open_set.once(full_point, target, size, 1) for target, size in product(analysis.target_fpirs, sizes)
    )


def _open_set_sizes(analysis: Analysis, largest: int) -> list[int]:
    """From a tenth of the measured size up. A size that was asked for costs nothing more, and serves for those near."""
    measured = analysis.probes.size
    smallest = max(2, measured // 10)
    larger_sizes = np.geomspace(measured, largest, _OPEN_SET_SIZES).round().astype(int).tolist()
    asked_sizes = [size for size in analysis.sizes if size >= smallest]

    def is_near_an_asked_size(size: int) -> bool:
        return any(abs(np.log(size / asked)) <= _NEAR_SIZES for asked in asked_sizes)

    further_sizes = [size for size in (smallest, *larger_sizes) if not is_near_an_asked_size(size)]
    return sorted({measured, *asked_sizes, *further_sizes})


def _curve(x: np.ndarray, y: np.ndarray) -> Curve:
    return Curve(x=_to_seven_digits(x), y=_to_seven_digits(y))


def _to_seven_digits(values: np.ndarray) -> tuple[float, ...]:
    return tuple(float(f"{value:.7g}") for value in values)


def _thinned(x: np.ndarray, y: np.ndarray) -> Curve:
    """Some of the points, spaced evenly along the curve as it looks with logarithmic axes."""
    step_lengths = np.hypot(_steps_on_log_axis(x), _steps_on_log_axis(y))
    distance_along = np.cumsum(np.minimum(step_lengths, 1))  # One long jump must not use up the points.
    even_distances = np.linspace(0, distance_along[-1], _MOST_POINTS)
    nearest_points = np.searchsorted(distance_along, even_distances).clip(0, len(x) - 1)
    kept = np.unique(nearest_points)
    return _curve(x[kept], y[kept])


def _steps_on_log_axis(values: np.ndarray) -> np.ndarray:
    """From the value before, and 0 for the first."""
    logarithms = np.log(np.maximum(values, _LOG_AXIS_FLOOR))
    return np.diff(logarithms, prepend=logarithms[0])


def _distributions(probes: ProbeSet) -> tuple[Curve, Curve]:
    """The shares of the mated and of the non-match scores in each bin. Codes and other outliers lie beyond the bins."""
    histogram = probes.summary.histogram
    if not histogram.is_known:
        return Curve(), Curve()
    mated_scores = probes.searches.mated
    non_match_scores, counts = histogram.points()
    share_up_to = np.cumsum(counts) / counts.sum()
    edges = _bin_edges(mated_scores, non_match_scores, share_up_to)
    if edges is None:
        return Curve(), Curve()

    mated_counts, _ = np.histogram(mated_scores, edges)
    mated_shares = mated_counts / len(mated_scores)
    share_below_score = share_up_to - counts / counts.sum() / 2  # Half of a point's own count lies below it.
    share_below_edge = np.interp(edges, non_match_scores, share_below_score, left=0, right=1)
    non_match_shares = np.diff(share_below_edge)
    middles = probes.summary.settings.direction.to_user((edges[1:] + edges[:-1]) / 2)
    return _curve(middles, mated_shares), _curve(middles, non_match_shares)


def _bin_edges(mated_scores: np.ndarray, non_match_scores: np.ndarray, share_up_to: np.ndarray) -> np.ndarray | None:
    """None if the scores span no range. ``share_up_to`` is the share of non-matches at or below each of theirs."""
    non_match_ends = non_match_scores[np.searchsorted(share_up_to, _SHOWN_QUANTILES)]
    mated_ends = np.quantile(mated_scores, _SHOWN_QUANTILES, method="nearest")
    ends = np.r_[non_match_ends, mated_ends]
    ends = ends[np.abs(ends) < _LARGEST_SHOWN_SCORE]
    if len(ends) < 2 or ends.min() == ends.max():
        return None
    low = ends.min()
    high = ends.max()

    median_non_match = non_match_scores[np.searchsorted(share_up_to, 0.5)]
    scores_are_whole = (mated_scores == np.rint(mated_scores)).all() and median_non_match % 1 == 0
    if scores_are_whole:  # Every bin must then hold equally many of the possible scores.
        width = np.ceil((high - low) / _BINS)
        return np.arange(low, high + 1 + width, width) - 0.5
    margin = (high - low) / 20
    return np.linspace(low - margin, high + margin, _BINS + 1)
