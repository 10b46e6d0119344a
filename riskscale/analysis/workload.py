"""How many false alarms must someone review? For a number of searches, or for enrolling from one size to another.

In an enrolment each newcomer is searched against everyone before, so growing from 1,000 to 5,000 is 4,000 searches, in
galleries of 1,000 to 4,999. The interval is for the number that will occur, and so includes its own chance variation.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import gammaincinv

from riskscale.analysis.base import Analysis
from riskscale.analysis.false_alarms import FalseAlarms
from riskscale.result import Workload

_SUMMED_SIZES = 48  # An enrolment of more people than this is summed between this many sizes.


def workloads(analysis: Analysis) -> tuple[Workload, ...]:
    return tuple(row for size in analysis.sizes for job in _jobs(analysis, size) for row in _rows(analysis, size, *job))


def _jobs(analysis: Analysis, size: int) -> Iterator[tuple[str, list[int], np.ndarray]]:
    """Each kind of work, with some gallery sizes and the number of searches that each of them stands for."""
    asked = analysis.asked
    if asked.searches is not None:
        yield "searches", [size], np.array([float(asked.searches)])
    if asked.enrol_from is not None and asked.enrol_from < size:
        first, last = min(max(asked.enrol_from, 2), size - 1), size - 1
        sizes = np.arange(first, size) if last - first < _SUMMED_SIZES else np.geomspace(first, last, _SUMMED_SIZES)
        sizes = np.unique(np.rint(sizes).astype(np.int64))
        steps = np.r_[1, np.diff(sizes), 1]
        yield "enrolment", np.maximum(sizes, 2).tolist(), (steps[1:] + steps[:-1]) / 2


def _rows(analysis: Analysis, size: int, kind: str, sizes: list[int], searches: np.ndarray) -> Iterator[Workload]:
    alarms, sign, budget = analysis.open_set.alarms, analysis.probes.summary.settings.sign, analysis.asked.review_budget

    def row(threshold: float | None, **purpose: Any) -> Workload:
        figures: Any = [None] * 3
        if threshold is not None:
            expected, low, high = searches @ np.array([alarms.fpir(threshold, n) for n in sizes], float)
            figures = [None if math.isnan(x) else float(x) for x in _with_chance(expected, low, high, searches.sum())]
        shown = None if threshold is None else sign * threshold
        return Workload(kind, size, shown, *figures, searches=round(searches.sum()), **purpose)  # type: ignore[misc]

    def fits(target: float) -> bool:
        threshold = alarms.threshold_for(target, size)
        return threshold is None or searches @ np.array([alarms.rate(threshold, n) for n in sizes], float) <= budget

    yield from (row(sign * threshold) for threshold in analysis.asked.thresholds or ())
    for target in analysis.target_fpirs:
        yield row(alarms.once(FalseAlarms.threshold_for, target, size), target_fpir=target)
    if budget is not None:
        # An enrolment's galleries are smaller than the final one, in which FPIR may therefore be higher.
        targets = np.minimum(budget / searches.sum() * np.geomspace(1, 4 if kind == "enrolment" else 1, 256), 1)
        target = targets[max(0, bisect_left(targets, True, key=lambda each: not fits(each)) - 1)]
        yield row(alarms.threshold_for(float(target), size), review_budget=budget)


def _with_chance(expected: float, low: float, high: float, searches: float) -> tuple[float, float, float]:
    """Widen the interval of an expected number to one for the number that occurs."""
    least, most = gammaincinv([expected, expected + 1], [0.025, 0.975]).tolist() if expected > 0 else (0.0, 3.7)
    down, up = math.hypot(expected - low, expected - least), math.hypot(high - expected, most - expected)
    return expected, float(np.maximum(0, expected - down)), float(np.minimum(searches, expected + up))
