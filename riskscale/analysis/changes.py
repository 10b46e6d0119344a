"""How much has one figure changed between two audits, and is that more than chance?

They are compared at one gallery size, so growth is not taken for decay. See docs/reports.md, under "What changed".
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import ndtri

from riskscale.analysis.base import Analysis
from riskscale.analysis.common_ground import Scale, like_for_like
from riskscale.analysis.intervals import Z95, Estimate, KnownEstimate
from riskscale.analysis.paired_errors import (
    PairedErrors,
    partners,
    parts_of_fnir_error,
    parts_of_fpir_error,
    parts_of_rate_error,
)
from riskscale.analysis.thresholds import fnir_of
from riskscale.errors import InputError, Notice
from riskscale.findings import BETTER, NO_SIGNIFICANT_CHANGE, WORSE
from riskscale.result import Difference
from riskscale.text.wording import score

USUAL_CHANCE = 0.025  # How often an unchanged system is called worse: one side of a 95% interval.
_HIGHEST_CORRELATION = 0.9  # The errors of two forecasts are never taken to cancel wholly.


@dataclass(frozen=True, kw_only=True)
class _Case:
    """What is compared."""

    figure: Literal["rate", "fnir", "fpir"]
    size: int
    measured: bool  # By both audits.
    rank: int = 1
    target_fpir: float | None = None
    threshold: float | None = None


def size_measured_by_both(old: Analysis, new: Analysis) -> int:
    return min(old.probes.size, new.probes.size)


def fnir_at_target(analysis: Analysis, size: int, target_fpir: float) -> Estimate:
    return fnir_of(analysis.open_set.rates_at_target(target_fpir, size))


def fpir_at_threshold(analysis: Analysis, size: int, user_threshold: float) -> Estimate:
    threshold = analysis.probes.summary.settings.direction.from_user(user_threshold)
    return analysis.open_set.alarms.fpir(threshold, size)


def thresholds_for(audit: Analysis, targets: tuple[float, ...], size: int) -> tuple[float, ...]:
    """The threshold for each target FPIR that has one, in the user's units and without repeats."""
    points = [audit.open_set.operating_point(target, size, rank=1) for target in targets]
    thresholds = [point.threshold for point in points if point.threshold is not None]
    return tuple(dict.fromkeys(thresholds))


def difference(old: Analysis, new: Analysis, size: int, rank: int, chance: float = USUAL_CHANCE) -> Difference:
    """In the identification rate. ``chance`` is how often an unchanged system would be called worse."""
    before = old.estimator.estimate("recommended", size, rank).if_known()
    after = new.estimator.estimate("recommended", size, rank).if_known()
    if before is None or after is None:
        raise InputError(f"One of the audits has no rank-{rank} rate at a size of {size:,}. Choose another size.")
    errors = PairedErrors(
        old=parts_of_rate_error(old, size, rank),
        new=parts_of_rate_error(new, size, rank),
        partner=partners(old.probes, new.probes),
    )
    case = _Case(figure="rate", size=size, rank=rank, measured=size <= size_measured_by_both(old, new))
    return _judged(case, before, after, errors, chance)


def open_set_differences(
    old: Analysis,
    new: Analysis,
    size: int,
    targets: Iterable[float],
    thresholds: Iterable[float],
    chance: float = USUAL_CHANCE,
) -> Iterator[Difference]:
    """FNIR at each target FPIR and FPIR at each threshold, where both audits give them on one scale.

    ``chance`` is how often an unchanged system would be called worse.
    """
    if Scale.of(old) != Scale.of(new):
        thresholds = ()
    old, new = like_for_like(old, new)
    for target in targets:
        if (change := _fnir_difference(old, new, size, target, chance)) is not None:
            yield change
    for threshold in thresholds:
        if (change := _fpir_difference(old, new, size, threshold, chance)) is not None:
            yield change


def _fnir_difference(old: Analysis, new: Analysis, size: int, target_fpir: float, chance: float) -> Difference | None:
    before = fnir_at_target(old, size, target_fpir).if_known()
    after = fnir_at_target(new, size, target_fpir).if_known()
    if before is None or after is None:
        return None
    counted_size = min(size, size_measured_by_both(old, new))
    errors = PairedErrors(
        old=parts_of_fnir_error(old, counted_size, target_fpir),
        new=parts_of_fnir_error(new, counted_size, target_fpir),
        partner=partners(old.probes, new.probes, everyone=True),
    )
    case = _Case(figure="fnir", size=size, target_fpir=target_fpir, measured=size == counted_size)
    return _judged(case, before, after, errors, chance)


def _fpir_difference(
    old: Analysis, new: Analysis, size: int, user_threshold: float, chance: float
) -> Difference | None:
    """The audits must be on one scale."""
    before = fpir_at_threshold(old, size, user_threshold).if_known()
    after = fpir_at_threshold(new, size, user_threshold).if_known()
    if before is None or after is None:
        return None
    counted_size = min(size, size_measured_by_both(old, new))
    threshold = old.probes.summary.settings.direction.from_user(user_threshold)
    errors = PairedErrors(
        old=parts_of_fpir_error(old, counted_size, threshold),
        new=parts_of_fpir_error(new, counted_size, threshold),
        partner=partners(old.probes, new.probes, everyone=True),
    )
    case = _Case(figure="fpir", size=size, threshold=user_threshold, measured=size == counted_size)
    return _judged(case, before, after, errors, chance)


def _judged(
    case: _Case, before: KnownEstimate, after: KnownEstimate, errors: PairedErrors, chance: float
) -> Difference:
    z = -float(ndtri(chance))
    if case.measured:
        reach_down = reach_up = z * errors.deviation_of_change
    else:
        reach_down, reach_up = _reach_of_forecast_change(before, after, errors, z)
    change = after.rate - before.rate
    low = max(-1.0, change - reach_down)
    high = min(1.0, change + reach_up)
    return Difference(
        figure=case.figure,
        size=case.size,
        rank=case.rank,
        target_fpir=case.target_fpir,
        threshold=case.threshold,
        measured=case.measured,
        old=before.rate,
        new=after.rate,
        difference=change,
        low=low,
        high=high,
        verdict=_verdict_on_change(low, high, is_error_rate=case.figure in ("fnir", "fpir")),
    )


def _reach_of_forecast_change(
    before: KnownEstimate, after: KnownEstimate, errors: PairedErrors, z: float
) -> tuple[float, float]:
    """How far the interval of a change reaches down and up: z / 1.96 · √(a² + b² − 2ρab).

    a and b are the reaches of the two forecasts' 95% intervals, on the sides that move the change that way.
    Two matchers that fail on the same owners are also forecast wrongly in the same way, so ρ is the correlation of the
    owners' errors.
    """
    correlation = np.clip(errors.correlation, 0, _HIGHEST_CORRELATION)

    def combined(new_reach: float, old_reach: float) -> float:
        squared_reach = new_reach**2 + old_reach**2 - 2 * correlation * new_reach * old_reach
        return z / Z95 * math.sqrt(squared_reach)

    reach_down = combined(after.rate - after.low, before.high - before.rate)
    reach_up = combined(after.high - after.rate, before.rate - before.low)
    return reach_down, reach_up


def _verdict_on_change(low: float, high: float, *, is_error_rate: bool) -> str:
    has_fallen = high < 0
    has_risen = low > 0
    if has_fallen:
        return BETTER if is_error_rate else WORSE
    if has_risen:
        return WORSE if is_error_rate else BETTER
    return NO_SIGNIFICANT_CHANGE


def not_compared(
    differences: list[Difference], sizes: Iterable[int], targets: tuple[float, ...], thresholds: tuple[float, ...]
) -> Iterator[Notice]:
    """Name the figures at a threshold that were wanted, and are not among the ``differences``."""
    fnirs_compared = {(row.size, row.target_fpir) for row in differences if row.figure == "fnir"}
    fpirs_compared = {(row.size, row.threshold) for row in differences if row.figure == "fpir"}
    lacking = []
    for size in sizes:
        for target in targets:
            if (size, target) not in fnirs_compared:
                lacking.append(f"FNIR at FPIR {100 * target:g}% among {size:,}")
        for threshold in thresholds:
            if (size, threshold) not in fpirs_compared:
                lacking.append(f"FPIR at threshold {score(threshold)} among {size:,}")
    if lacking:
        yield Notice("unanswered", f"These are not compared, since an audit cannot give them: {'; '.join(lacking)}.")
