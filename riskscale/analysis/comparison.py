"""Two audits side by side: the change in every figure that was asked for, and the sizes at which their curves cross."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from riskscale.analysis.base import Analysis
from riskscale.analysis.changes import (
    NO_SIGNIFICANT_CHANGE,
    difference,
    not_compared,
    open_set_differences,
    size_measured_by_both,
    thresholds_for,
)
from riskscale.analysis.common_ground import Scale, common_ground
from riskscale.analysis.curves import curve_sizes, scaling
from riskscale.analysis.paired_errors import shared_owners
from riskscale.errors import InputError, Notice
from riskscale.options.audit import CompareOptions
from riskscale.result import Comparison, Crossing, Difference

_CURVE_GROWTH = 1000  # The curves run at least this far past the larger audit, which is as far as forecasts are tested.
_SIZES_TRIED = 30  # For a crossing. Each costs a test of significance.
_CROSSING_PRECISION = 1.002  # A crossing is placed to within this factor, or about three digits.


def comparison(audits: dict[str, Analysis], asked: CompareOptions) -> Comparison:
    """Of two audits, the older first."""
    old, new = audits.values()
    ground = common_ground(audits)
    sizes = asked.sizes or (size_measured_by_both(old, new),)
    thresholds = ground.thresholds(asked.thresholds, "--thresholds")
    targets = asked.target_fpirs or ground.usual_target
    notices = [*ground.notices(thresholds), *ground.about_forecasts(max(sizes))]
    if old.probes.has_mates and new.probes.has_mates:
        compared = _comparison_with_mates(old, new, sizes, asked.ranks, targets, thresholds)
    else:
        compared = _comparison_without_mates(old, new, sizes, targets, thresholds)
        notices += _options_without_effect(asked, thresholds)
    return replace(compared, warnings=(*notices, *compared.warnings))


def _comparison_with_mates(
    old: Analysis,
    new: Analysis,
    sizes: tuple[int, ...],
    ranks: tuple[int, ...],
    targets: tuple[float, ...],
    thresholds: tuple[float, ...],
) -> Comparison:
    open_set_changes = [
        change for size in sizes for change in open_set_differences(old, new, size, targets, thresholds)
    ]
    # Audits on different scales get a warning of their own.
    comparable_thresholds = thresholds if Scale.of(old) == Scale.of(new) else ()
    larger_measured_size = max(old.probes.size, new.probes.size)
    end_of_curves = max(*sizes, _CURVE_GROWTH * larger_measured_size)
    return Comparison(
        differences=tuple(difference(old, new, size, rank) for size in sizes for rank in ranks),
        shared_owners=shared_owners(old.probes, new.probes),
        crossings=tuple(_crossings(old, new, end_of_curves)),
        old_size=old.probes.size,
        new_size=new.probes.size,
        old_curve=scaling(old.estimator, curve_sizes(old.probes.size, end_of_curves)),
        new_curve=scaling(new.estimator, curve_sizes(new.probes.size, end_of_curves)),
        open_set_differences=tuple(open_set_changes),
        warnings=tuple(not_compared(open_set_changes, sizes, targets, comparable_thresholds)),
    )


def _comparison_without_mates(
    old: Analysis, new: Analysis, sizes: tuple[int, ...], targets: tuple[float, ...], thresholds: tuple[float, ...]
) -> Comparison:
    """Only FPIR can be compared: at the thresholds or, without any, at those that gave the old one its targets."""
    if Scale.of(old) != Scale.of(new):
        raise InputError(
            "Without mates only FPIR can be compared, and these differ in metric. Search with the same one."
        )
    fpir_changes: list[Difference] = []
    notices: list[Notice] = []
    for size in sizes:
        thresholds_at_size = thresholds or thresholds_for(old, targets, size)
        if not thresholds_at_size:
            notices.append(Notice("unanswered", f"No threshold can be found at {size:,}. Pass --thresholds."))
            continue
        fpir_changes += open_set_differences(old, new, size, targets=(), thresholds=thresholds_at_size)
        notices += not_compared(fpir_changes, [size], targets=(), thresholds=thresholds_at_size)
    return Comparison(
        differences=(),
        shared_owners=shared_owners(old.probes, new.probes, everyone=True),
        crossings=(),
        old_size=old.probes.size,
        new_size=new.probes.size,
        old_curve=(),
        new_curve=(),
        open_set_differences=tuple(fpir_changes),
        warnings=tuple(notices),
    )


def _options_without_effect(asked: CompareOptions, thresholds: tuple[float, ...]) -> Iterator[Notice]:
    """Those that mean nothing when there are no mates."""
    if asked.ranks != (1,):
        yield Notice("no-effect", "--ranks has no effect: a search for duplicates has no mates to rank.")
    if asked.target_fpirs and thresholds:
        yield Notice("no-effect", "--target-fpirs has no effect: without mates, FPIR is compared at the thresholds.")


def _crossings(old: Analysis, new: Analysis, largest_size: int) -> Iterator[Crossing]:
    """Only between a size at which one audit is shown to be better, and one at which the other is."""
    sizes = np.unique(np.geomspace(2, largest_size, _SIZES_TRIED).round().astype(int)).tolist()
    sizes_with_a_winner = [size for size in sizes if _differ_significantly(old, new, size)]
    for smaller, larger in pairwise(sizes_with_a_winner):
        new_wins_smaller = _rank_1_gain(old, new, smaller) > 0
        new_wins_larger = _rank_1_gain(old, new, larger) > 0
        if new_wins_smaller != new_wins_larger:
            crossing_size = _size_at_which_lead_ends(old, new, smaller, larger)
            yield Crossing(
                size=crossing_size,
                better_beyond="new" if new_wins_larger else "old",
                measured=crossing_size <= size_measured_by_both(old, new),
            )


def _rank_1_gain(old: Analysis, new: Analysis, size: int) -> float:
    """The new rate less the old one, or 0 if either is not known."""
    before = old.estimator.rate("recommended", size, rank=1)
    after = new.estimator.rate("recommended", size, rank=1)
    if before is None or after is None:
        return 0.0
    return after - before


def _differ_significantly(old: Analysis, new: Analysis, size: int) -> bool:
    if _rank_1_gain(old, new, size) == 0:
        return False
    return difference(old, new, size, rank=1).verdict != NO_SIGNIFICANT_CHANGE


def _size_at_which_lead_ends(old: Analysis, new: Analysis, smaller: int, larger: int) -> int:
    """By bisection on a logarithmic scale: where the audit that leads at the smaller size no longer does."""
    first_gain = _rank_1_gain(old, new, smaller)
    while larger > max(smaller + 1, _CROSSING_PRECISION * smaller):
        middle = max(smaller + 1, math.isqrt(smaller * larger))
        same_audit_leads = _rank_1_gain(old, new, middle) * first_gain > 0
        if same_audit_leads:
            smaller = middle
        else:
            larger = middle
    return larger
