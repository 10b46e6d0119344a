"""How many false alarms must someone review? For a number of searches, or for enrolling from one size to another.

In an enrolment each newcomer is searched against everyone before, so growing from 1,000 to 5,000 is 4,000 searches, in
galleries of 1,000 to 4,999. The interval is for the number that will occur, and so includes its own chance variation.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv

from riskscale.analysis.base import Analysis
from riskscale.analysis.false_alarms import FalseAlarms
from riskscale.result import Workload

_SUMMED_SIZES = 48  # An enrolment of more people than this is summed between this many sizes.
# An enrolment's galleries are smaller than the final one, in which FPIR may therefore be higher than the budget allows
# on average. Targets of up to this many times that are tried.
_MOST_FINAL_OVER_MEAN_FPIR = 4
_TRIED_TARGETS = 256
_HIGH_POISSON_LIMIT_OF_ZERO = 3.7  # −ln(0.025).


@dataclass(frozen=True)
class _Work:
    kind: str  # "searches" or "enrolment".
    final_size: int
    sizes: list[int]  # Of the galleries that are searched.
    searches: np.ndarray  # How many searches each of those sizes stands for.


class _AlarmCount(NamedTuple):
    expected: float | None
    low: float | None
    high: float | None


def workloads(analysis: Analysis) -> tuple[Workload, ...]:
    return tuple(row for work in _work_asked_about(analysis) for row in _rows(analysis, work))


def _work_asked_about(analysis: Analysis) -> Iterator[_Work]:
    asked = analysis.asked
    for size in analysis.sizes:
        if asked.searches is not None:
            yield _Work(kind="searches", final_size=size, sizes=[size], searches=np.array([float(asked.searches)]))
        if asked.enrol_from is not None and asked.enrol_from < size:
            yield _enrolment(asked.enrol_from, size)


def _enrolment(start_size: int, final_size: int) -> _Work:
    """Its false alarms are Σ FPIR(n) over the sizes n that are searched, which is summed by the trapezium rule."""
    last_size = final_size - 1
    first_size = min(max(start_size, 2), last_size)
    if last_size - first_size < _SUMMED_SIZES:
        sizes = np.arange(first_size, final_size)
    else:
        sizes = np.unique(np.geomspace(first_size, last_size, _SUMMED_SIZES).round().astype(np.int64))
    gaps = np.r_[1, np.diff(sizes), 1]
    half_of_gaps_on_both_sides = (gaps[1:] + gaps[:-1]) / 2
    return _Work(
        kind="enrolment",
        final_size=final_size,
        sizes=np.maximum(sizes, 2).tolist(),  # No rate is given for a smaller gallery.
        searches=half_of_gaps_on_both_sides,
    )


def _rows(analysis: Analysis, work: _Work) -> Iterator[Workload]:
    """At each threshold that was asked for, at that of each target FPIR, and at that of the review budget."""
    alarms = analysis.open_set.alarms
    for given_threshold in analysis.thresholds:
        yield _row(alarms, work, given_threshold)
    for target in analysis.target_fpirs:
        threshold = alarms.once(FalseAlarms.threshold_for, target, work.final_size)
        yield replace(_row(alarms, work, threshold), target_fpir=target)
    budget = analysis.asked.review_budget
    if budget is not None:
        threshold = _threshold_for_budget(alarms, work, budget)
        yield replace(_row(alarms, work, threshold), review_budget=budget)


def _row(alarms: FalseAlarms, work: _Work, threshold: float | None) -> Workload:
    count = _AlarmCount(None, None, None)
    user_threshold = None
    if threshold is not None:
        count = _alarm_count(alarms, work, threshold)
        user_threshold = alarms.probes.summary.settings.direction.to_user(threshold)
    return Workload(
        kind=work.kind,
        size=work.final_size,
        threshold=user_threshold,
        false_alarms=count.expected,
        low=count.low,
        high=count.high,
        searches=round(work.searches.sum()),
    )


def _threshold_for_budget(alarms: FalseAlarms, work: _Work, budget: int) -> float | None:
    """The threshold for the highest FPIR in the final gallery with which the expected alarms are within the budget."""

    def exceeds_budget(target: float) -> bool:
        threshold = alarms.threshold_for(target, work.final_size)
        if threshold is None:
            return False
        fpirs = np.array([alarms.rate(threshold, size) for size in work.sizes], float)
        expected_alarms = work.searches @ fpirs
        return math.isnan(expected_alarms) or expected_alarms > budget

    allowed_mean_fpir = budget / work.searches.sum()
    greatest_factor = _MOST_FINAL_OVER_MEAN_FPIR if work.kind == "enrolment" else 1
    targets = np.minimum(allowed_mean_fpir * np.geomspace(1, greatest_factor, _TRIED_TARGETS), 1)
    first_exceeding = bisect_left(targets, True, key=exceeds_budget)
    highest_within = targets[max(0, first_exceeding - 1)]
    return alarms.threshold_for(float(highest_within), work.final_size)


def _alarm_count(alarms: FalseAlarms, work: _Work, threshold: float) -> _AlarmCount:
    """On each side, the error of the expected number and Poisson noise are added in quadrature."""
    fpirs = np.array([alarms.fpir(threshold, size) for size in work.sizes], float)  # NaN where it is not known.
    expected, expected_low, expected_high = work.searches @ fpirs
    if math.isnan(expected):
        return _AlarmCount(None, None, None)
    poisson_low, poisson_high = _poisson_limits(expected)
    reach_down = math.hypot(expected - expected_low, expected - poisson_low)
    reach_up = math.hypot(expected_high - expected, poisson_high - expected)
    return _AlarmCount(
        expected=float(expected),
        low=float(max(0, expected - reach_down)),
        high=float(min(work.searches.sum(), expected + reach_up)),
    )


def _poisson_limits(count: float) -> tuple[float, float]:
    """The exact 95% limits: the 2.5% point of a Gamma(count) law, and the 97.5% point of a Gamma(count + 1) law."""
    if count <= 0:
        return 0.0, _HIGH_POISSON_LIMIT_OF_ZERO
    return float(gammaincinv(count, 0.025)), float(gammaincinv(count + 1, 0.975))
