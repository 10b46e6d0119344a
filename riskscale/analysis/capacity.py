"""How large may the gallery grow before a rate falls below a target, or FNIR rises above one?"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from itertools import product

from riskscale.analysis.base import Analysis, without_mates
from riskscale.analysis.estimator import Estimator
from riskscale.analysis.intervals import Estimate
from riskscale.analysis.safe import full_point
from riskscale.analysis.thresholds import OpenSet, fnir_of
from riskscale.options.audit import USUAL_RATES
from riskscale.options.gates import MAX_SIZE
from riskscale.result import Capacity, OpenSetCapacity

# A capacity is given to three significant digits, so these sizes and the measured one are all that are tried.
_ROUND_SIZES = [
    *range(2, 100),
    *(digits * 10**power for power in range(10) for digits in range(100, 1000)),
    MAX_SIZE,
]
_ROUNDING_SLACK = 1e-12  # A rate that equals its target, but for rounding, meets it.


@without_mates(())
def capacities(analysis: Analysis) -> tuple[Capacity, ...]:
    cases = product(analysis.asked.ranks, analysis.asked.target_rates)
    asked = analysis.asked.target_rates is not USUAL_RATES
    answers = [_capacity(analysis.estimator, target, rank) for rank, target in cases]
    tested_size = analysis.estimator.tested_size
    return tuple(replace(capacity, tested_size=tested_size, asked=asked) for capacity in answers if capacity)


def _capacity(estimator: Estimator, target: float, rank: int) -> Capacity | None:
    """None if the answer lies among the sizes whose rates are not known."""
    sizes = _sizes_with_known_rates(estimator, target, rank)
    if not sizes:  # The rate may cross the target where it is not known.
        return None

    def falls_short(rate: float | None) -> bool:
        return rate is None or rate < target - _ROUNDING_SLACK

    def rate_fails(size: int) -> bool:
        return falls_short(estimator.rate("recommended", size, rank))

    def low_end_fails(size: int) -> bool:
        return falls_short(estimator.estimate("recommended", size, rank).low)

    return Capacity(
        target_rate=target,
        rank=rank,
        size=_largest_passing(sizes, rate_fails),
        safe_size=_largest_passing(sizes, low_end_fails),
    )


def _sizes_with_known_rates(estimator: Estimator, target: float, rank: int) -> list[int]:
    """The sizes whose rates are known, or none at all if the target may be crossed below or above them."""
    searches = estimator.trials.searches
    sizes = sorted({*_ROUND_SIZES, searches.size})
    if searches.censored:
        sizes = _sizes_that_lists_fix(estimator, sizes, rank)
        if not sizes:
            return []
        low_end_at_smallest = estimator.estimate("recommended", sizes[0], rank).low or 0
        if low_end_at_smallest < target:
            return []
    has_forecast = estimator.rate("recommended", MAX_SIZE, rank) is not None
    if not has_forecast:
        measured_rate = estimator.rate("recommended", searches.size, rank) or 0
        if measured_rate >= target:
            return []
        sizes = sizes[: sizes.index(searches.size) + 1]
    return sizes


def _sizes_that_lists_fix(estimator: Estimator, sizes: list[int], rank: int) -> list[int]:
    """In a small gallery a mate beyond its candidate list might be a hit, so only the larger sizes are known."""

    def rate_is_known(size: int) -> bool:
        return size > rank and not estimator.unknown_share("recommended", size, rank)

    first_known = bisect_left(sizes, True, key=rate_is_known)
    return sizes[first_known:]


@without_mates(())
def open_set_capacities(analysis: Analysis) -> tuple[OpenSetCapacity, ...]:
    measured_size = analysis.probes.size
    sizes = sorted({*_ROUND_SIZES, measured_size})
    if analysis.probes.searches.censored:  # Candidate lists seldom give the rates in a smaller gallery.
        sizes = sizes[sizes.index(measured_size) :]
    return tuple(
        _open_set_capacity(analysis.open_set, sizes, target_fpir, target_fnir)
        for target_fpir, target_fnir in product(analysis.target_fpirs, analysis.asked.target_fnirs)
    )


def _open_set_capacity(open_set: OpenSet, sizes: list[int], target_fpir: float, target_fnir: float) -> OpenSetCapacity:
    """At rank 1. A size whose FNIR is not known does not count as meeting the target."""

    def fnir_at(size: int) -> Estimate:
        return fnir_of(open_set.rates_at_target(target_fpir, size))

    def is_too_high(fnir: float | None) -> bool:
        return fnir is None or fnir > target_fnir + _ROUNDING_SLACK

    def fails_at_safe_threshold(size: int) -> bool:
        return is_too_high(fnir_of(open_set.once(full_point, target_fpir, size, 1).safe_rates).high)

    return OpenSetCapacity(
        target_fpir=target_fpir,
        target_fnir=target_fnir,
        size=_largest_passing(sizes, fails=lambda size: is_too_high(fnir_at(size).rate)),
        safe_size=_largest_passing(sizes, fails=lambda size: is_too_high(fnir_at(size).high)),
        tested_size=open_set.tested_size,
        size_at_safe_threshold=_largest_passing(sizes, fails_at_safe_threshold),
    )


def _largest_passing(sizes: list[int], fails: Callable[[int], bool]) -> int | None:
    """Once a size fails, all the larger ones must fail too. None if even the smallest does."""
    first_failing = bisect_left(sizes, True, key=fails)
    if first_failing == 0:
        return None
    return sizes[first_failing - 1]
