"""What changed between two audits? They are compared at one gallery size, so growth is not taken for decay."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import ndtri

from riskscale.analysis.base import Analysis
from riskscale.analysis.common_ground import Scale, common_ground, like_for_like
from riskscale.analysis.curves import curve_sizes, scaling
from riskscale.analysis.false_alarms import FalseAlarms
from riskscale.analysis.intervals import Z95, Estimate
from riskscale.analysis.probes import ProbeSet
from riskscale.analysis.thresholds import OpenSet
from riskscale.errors import InputError, Notice
from riskscale.inputs import ids
from riskscale.options.audit import CompareOptions
from riskscale.result import Comparison, Crossing, Difference
from riskscale.text.wording import score

_MOST_SHARED = 0.9  # The highest correlation that the errors of two forecasts are taken to have.


def comparison(audits: dict[str, Analysis], asked: CompareOptions) -> Comparison:
    """Of two audits, the older first."""
    old, new = audits.values()
    ground = common_ground(audits)
    sizes = asked.sizes or (min(old.probes.size, new.probes.size),)
    thresholds = ground.thresholds(asked.thresholds, "--thresholds")
    targets = asked.target_fpirs or ground.usual_target
    if not (old.probes.has_mates and new.probes.has_mates):
        found = _comparison_without_mates(old, new, sizes, targets, thresholds)
        return replace(
            found, warnings=(*ground.notices(thresholds), *_without_effect(asked, thresholds), *found.warnings)
        )

    open_set = [found for size in sizes for found in open_set_differences(old, new, size, targets, thresholds)]
    comparable = thresholds if Scale.of(old) == Scale.of(new) else ()
    largest = max(*sizes, 1000 * max(old.probes.size, new.probes.size))
    return Comparison(
        differences=tuple(difference(old, new, size, rank) for size in sizes for rank in asked.ranks),
        shared_owners=int((_pairing(old.probes, new.probes) >= 0).sum()),
        crossings=tuple(_crossings(old, new, largest)),
        old_size=old.probes.size,
        new_size=new.probes.size,
        old_curve=scaling(old.estimator, curve_sizes(old.probes.size, largest)),
        new_curve=scaling(new.estimator, curve_sizes(new.probes.size, largest)),
        open_set_differences=tuple(open_set),
        warnings=(*ground.notices(thresholds), *not_compared(open_set, sizes, targets, comparable)),
    )


def _comparison_without_mates(
    old: Analysis, new: Analysis, sizes: tuple[int, ...], targets: tuple[float, ...], thresholds: tuple[float, ...]
) -> Comparison:
    """Only FPIR can be compared: at the thresholds or, without any, at those that gave the old one its targets."""
    if Scale.of(old) != Scale.of(new):
        raise InputError(
            "Without mates only FPIR can be compared, and these differ in metric. Search with the same one."
        )
    differences: list[Difference] = []
    notices: list[Notice] = []
    for size in sizes:
        at_size = thresholds or thresholds_for(old, targets, size)
        found = list(open_set_differences(old, new, size, (), at_size))
        differences += found
        notices += not_compared(found, [size], (), at_size)
        if not at_size:
            notices.append(Notice("unanswered", f"No threshold can be found at {size:,}. Pass --thresholds."))
    return Comparison(
        differences=(),
        shared_owners=int((_pairing(old.probes, new.probes, everyone=True) >= 0).sum()),
        crossings=(),
        old_size=old.probes.size,
        new_size=new.probes.size,
        old_curve=(),
        new_curve=(),
        open_set_differences=tuple(differences),
        warnings=tuple(notices),
    )


def _without_effect(asked: CompareOptions, thresholds: tuple[float, ...]) -> Iterator[Notice]:
    """The options that mean nothing when there are no mates."""
    if asked.ranks != (1,):
        yield Notice("no-effect", "--ranks has no effect: a search for duplicates has no mates to rank.")
    if asked.target_fpirs and thresholds:
        yield Notice("no-effect", "--target-fpirs has no effect: without mates, FPIR is compared at the thresholds.")


def not_compared(
    found: list[Difference], sizes: Iterable[int], targets: tuple[float, ...], thresholds: tuple[float, ...]
) -> Iterator[Notice]:
    """Name the figures at a threshold that were wanted, and are not among those ``found``."""
    given = {(row.size, row.target_fpir, row.threshold) for row in found}
    lacking = []
    for size in sizes:
        lacking += [
            f"FNIR at FPIR {100 * target:g}% among {size:,}" for target in targets if (size, target, None) not in given
        ]
        lacking += [
            f"FPIR at threshold {score(at)} among {size:,}" for at in thresholds if (size, None, at) not in given
        ]
    if lacking:
        yield Notice("unanswered", f"These are not compared, since an audit cannot give them: {'; '.join(lacking)}.")


def thresholds_for(audit: Analysis, targets: tuple[float, ...], size: int) -> tuple[float, ...]:
    """The threshold for each target FPIR that has one."""
    points = (audit.open_set.operating_point(target, size, 1) for target in targets)
    return tuple(dict.fromkeys(point.threshold for point in points if point.threshold is not None))


def open_set_differences(
    old: Analysis,
    new: Analysis,
    size: int,
    targets: Iterable[float],
    thresholds: Iterable[float],
    chance: float = 0.025,
) -> Iterator[Difference]:
    """FNIR at each target FPIR and FPIR at each threshold, where both audits give them on one scale.

    ``chance`` is how often an unchanged system would be called worse.
    """
    cases: list[dict[str, Any]] = [{"figure": "fnir", "target_fpir": target} for target in targets]
    if Scale.of(old) == Scale.of(new):
        cases += [{"figure": "fpir", "threshold": threshold} for threshold in thresholds]
    old, new = like_for_like(old, new)
    for case in cases:
        before, after = (open_set_estimate(each, size, **case) for each in (old, new))
        if before.rate is not None and after.rate is not None:
            counted, pairing = (
                min(size, old.probes.size, new.probes.size),
                _pairing(old.probes, new.probes, everyone=True),
            )
            errors = [_open_set_errors(each, counted, **case) for each in (old, new)]
            yield _judged(size, 1, before, after, errors, pairing, counted == size, chance, **case)


def open_set_estimate(
    analysis: Analysis, size: int, figure: str, target_fpir: float = 0, threshold: float = 0
) -> Estimate:
    if figure == "fpir":
        return analysis.open_set.alarms.fpir(analysis.probes.summary.settings.sign * threshold, size)
    row = analysis.open_set.once(OpenSet.operating_point, target_fpir, size, 1).rates
    return Estimate(row.fnir, row.fnir_low, row.fnir_high) if row else Estimate(None, None, None)


def _open_set_errors(
    analysis: Analysis, size: int, figure: str, target_fpir: float = 0, threshold: float = 0
) -> np.ndarray:
    """Each subject's part of the error in the figure."""
    probes, open_set, alarms = analysis.probes, analysis.open_set, analysis.open_set.alarms

    def parts(among: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.bincount(probes.owner[among], values - values.mean(), probes.owner.max() + 1) / len(values)

    if figure == "fpir":
        return parts(probes.for_fpir, alarms.chances(probes.summary.settings.sign * threshold, size)[0])
    # A subject adds to FNIR by its misses, and also by its false alarms, which push the threshold up.
    if (found := alarms.once(FalseAlarms.threshold_for, target_fpir, size)) is None:
        return np.zeros(probes.owner.max() + 1)
    threshold = found
    missed = np.ones(len(probes.owner))
    missed[probes.usable] -= open_set.found(probes.summary.level(threshold), size, 1)
    by_alarms = parts(probes.for_fpir, alarms.chances(threshold, size)[0])
    lenient, strict = (
        open_set.fnir(end, size, 1).rate or 0 for end in alarms.threshold_range(target_fpir, size, threshold)
    )
    slope = (strict - lenient) / (2 * Z95 * max(float(np.linalg.norm(by_alarms)), 1 / len(alarms.owner)))
    return parts(probes.counted, missed[probes.counted]) + slope * by_alarms


def _pairing(old: ProbeSet, new: ProbeSet, *, everyone: bool = False) -> np.ndarray:
    """For each old owner, its number in the new audit or -1. With ``everyone``, subjects without a mate count too."""

    def subjects(probes: ProbeSet) -> pa.Array:
        rows = np.flatnonzero(probes.counted | everyone)
        return ids.as_text(
            probes.summary.probe_subject[rows[np.unique(probes.owner[rows], return_index=True)[1]]], "owner"
        )

    return ids.find(subjects(old), subjects(new))


def _shares_of_error(analysis: Analysis, size: int, rank: int) -> np.ndarray:
    trials = analysis.estimator.trials
    hits = trials.searches.hits(min(size, analysis.probes.size), rank)
    if size > analysis.probes.size:
        hits = hits * analysis.open_set.survival(rank, analysis.estimator.rate("recommended", size, rank) or 0)
    totals = np.bincount(trials.owner, hits, len(trials.per_owner))
    return (totals - trials.per_owner * totals.sum() / trials.per_owner.sum()) / trials.per_owner.sum()


def paired_deviation(old: np.ndarray, new: np.ndarray, pairing: np.ndarray) -> float:
    """The standard deviation of the difference, when owners are resampled.

    ``old`` and ``new`` hold each owner's part of the error. What an owner adds to both audits cancels.
    """
    together = old[pairing >= 0] @ new[pairing[pairing >= 0]]
    return math.sqrt(max(0.0, old @ old + new @ new - 2 * together) + 1 / len(old) / len(new))


def difference(old: Analysis, new: Analysis, size: int, rank: int, chance: float = 0.025) -> Difference:
    """In the identification rate. ``chance`` is how often an unchanged system would be called worse."""
    before, after = (each.estimator.estimate("recommended", size, rank) for each in (old, new))
    if before.rate is None or after.rate is None:
        raise InputError(f"One of the audits has no rank-{rank} rate at a size of {size:,}. Choose another size.")
    errors, measured = (
        [_shares_of_error(each, size, rank) for each in (old, new)],
        min(old.probes.size, new.probes.size),
    )
    return _judged(size, rank, before, after, errors, _pairing(old.probes, new.probes), size <= measured, chance)


def _judged(
    size: int,
    rank: int,
    old: Any,
    new: Any,
    errors: list[np.ndarray],
    pairing: np.ndarray,
    measured: bool,
    chance: float,
    **case: Any,
) -> Difference:
    """``errors`` holds each owner's part in the error of each audit.

    Two matchers that fail on the same owners are also forecast wrongly in the same way. So the intervals of forecasts
    are combined with the correlation that those parts have.
    """
    change, z = new.rate - old.rate, -float(ndtri(chance))
    if measured:
        down = up = z * paired_deviation(errors[0], errors[1], pairing)
    else:
        together = errors[0][pairing >= 0] @ errors[1][pairing[pairing >= 0]]
        shared = np.clip(together / max(math.prod(map(math.sqrt, (e @ e for e in errors))), 1e-300), 0, _MOST_SHARED)

        def reach(first: float, second: float) -> float:
            return z / Z95 * math.sqrt(first**2 + second**2 - 2 * shared * first * second)

        down, up = reach(new.rate - new.low, old.high - old.rate), reach(new.high - new.rate, old.rate - old.low)
    low, high = max(-1.0, change - down), min(1.0, change + up)
    fell, rose = ("better", "worse") if case else ("worse", "better")  # FNIR and FPIR are rates of errors.
    verdict = fell if high < 0 else rose if low > 0 else "no significant change"
    return Difference(size, rank, measured, old.rate, new.rate, change, low, high, verdict, **case)


def _crossings(old: Analysis, new: Analysis, largest: int) -> Iterator[Crossing]:
    """Only between a size at which one audit is shown to be better, and one at which the other is."""

    def lead(size: int) -> float:
        before, after = (each.estimator.rate("recommended", size, 1) for each in (old, new))
        return 0.0 if before is None or after is None else after - before

    def is_shown(size: int) -> bool:
        return bool(lead(size)) and difference(old, new, size, 1).verdict != "no significant change"

    sizes = np.unique(np.geomspace(2, largest, 30).round().astype(int)).tolist()
    for (low, first), (high, second) in pairwise((size, lead(size)) for size in filter(is_shown, sizes)):
        if first * second < 0:
            while high > max(low + 1, 1.002 * low):
                middle = max(low + 1, math.isqrt(low * high))
                low, high = (middle, high) if lead(middle) * first > 0 else (low, middle)
            yield Crossing(high, "new" if second > 0 else "old", high <= min(old.probes.size, new.probes.size))
