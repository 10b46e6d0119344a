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
from riskscale.analysis.digits import shortened_for_user
from riskscale.analysis.false_alarms import FalseAlarms
from riskscale.analysis.intervals import Z95
from riskscale.result import Workload

_USUAL_SEARCHES = 10_000  # A workload is of this many, if the user gives no number.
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
    searches: np.ndarray  # How many searches each of those sizes stands for, of those without a mate.
    all_searches: int
    mated_share: float | None = None


class _AlarmCount(NamedTuple):
    expected: float | None
    low: float | None
    high: float | None


def workloads(analysis: Analysis) -> tuple[Workload, ...]:
    return tuple(row for work in _work_asked_about(analysis) for row in _rows(analysis, work))


def workload_at(analysis: Analysis, threshold: float, size: int) -> Workload:
    """Of the searches that were asked about, or else of the usual number."""
    return _row(analysis, _searches(analysis, size), threshold)


def _work_asked_about(analysis: Analysis) -> Iterator[_Work]:
    asked = analysis.asked
    for size in analysis.sizes:
        if asked.searches is not None or asked.mated_share is not None:
            yield _searches(analysis, size)
        if asked.enrol_from is not None and asked.enrol_from < size:
            yield _enrolment(asked.enrol_from, size)


def _searches(analysis: Analysis, size: int) -> _Work:
    all_searches = analysis.asked.searches or _USUAL_SEARCHES
    mated_share = analysis.asked.mated_share
    without_mate = all_searches * (1 - (mated_share or 0.0))
    return _Work(
        kind="searches",
        final_size=size,
        sizes=[size],
        searches=np.array([without_mate]),
        all_searches=all_searches,
        mated_share=mated_share,
    )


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
        all_searches=round(half_of_gaps_on_both_sides.sum()),
    )


def _rows(analysis: Analysis, work: _Work) -> Iterator[Workload]:
    """At each threshold that was asked for, at that of each target FPIR, and at that of the review budget."""
    alarms = analysis.open_set.alarms
    for given_threshold in analysis.thresholds:
        yield _row(analysis, work, given_threshold)
    for target in analysis.target_fpirs:
        threshold = alarms.once(FalseAlarms.threshold_for, target, work.final_size)
        yield replace(_row_at_chosen(analysis, work, threshold), target_fpir=target)
    budget = analysis.asked.review_budget
    if budget is not None:
        threshold = _threshold_for_budget(alarms, work, budget)
        yield replace(_row_at_chosen(analysis, work, threshold), review_budget=budget)


def _row_at_chosen(analysis: Analysis, work: _Work, threshold: float | None) -> Workload:
    """At a threshold that was worked out, and so may have more digits than it needs."""
    row = _row(analysis, work, threshold)
    if threshold is None:
        return row
    return replace(row, short_threshold=shortened_for_user(analysis.open_set.alarms, threshold, work.final_size))


def _row(analysis: Analysis, work: _Work, threshold: float | None) -> Workload:
    count = _AlarmCount(None, None, None)
    user_threshold = None
    if threshold is not None:
        count = _alarm_count(analysis.open_set.alarms, work, threshold)
        user_threshold = analysis.probes.summary.settings.direction.to_user(threshold)
    row = Workload(
        kind=work.kind,
        size=work.final_size,
        threshold=user_threshold,
        false_alarms=count.expected,
        low=count.low,
        high=count.high,
        searches=work.all_searches,
        mated_share=work.mated_share,
    )
    if threshold is None or work.mated_share is None:
        return row
    return _with_true_matches(row, analysis.deployed, threshold, work.mated_share)


def _with_true_matches(row: Workload, deployed: Analysis, threshold: float, mated_share: float) -> Workload:
    """A true match is a search for an enrolled person that returns them first."""
    found = deployed.open_set.fnir(threshold, row.size, rank=1).complement().if_known()
    if found is None:
        return row
    mated_searches = row.searches * mated_share
    binomial_noise = Z95 * math.sqrt(found.rate * (1 - found.rate) / mated_searches)
    low = found.rate - math.hypot(found.rate - found.low, binomial_noise)
    high = found.rate + math.hypot(found.high - found.rate, binomial_noise)
    row = replace(
        row,
        true_matches=mated_searches * found.rate,
        true_matches_low=mated_searches * max(0.0, low),
        true_matches_high=mated_searches * min(1.0, high),
    )
    fpir = deployed.open_set.alarms.fpir(threshold, row.size).if_known()
    if fpir is None:
        return row

    # A search for an enrolled person may return someone else first. That is a miss, but a reviewer sees a wrong match.
    first_place = deployed.estimator.estimate("recommended", row.size, 1)
    most_wrong_matches = min(fpir.high, 1 - (first_place.low or 0.0))
    stranger_share = 1 - mated_share
    most_false = stranger_share * fpir.high + mated_share * most_wrong_matches
    share_true = _share(mated_share * found.rate, stranger_share * fpir.rate)
    if share_true is None:
        return row
    return replace(
        row,
        share_true=share_true,
        share_true_low=_share(mated_share * found.low, most_false),
        share_true_high=_share(mated_share * found.high, stranger_share * fpir.low),
    )


def _share(true: float, false: float) -> float | None:
    """None if no search returns anyone."""
    return true / (true + false) if true + false else None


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
