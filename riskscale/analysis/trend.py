"""How has a series of audits changed? Each is set against the last one of its kind, at one gallery size."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from riskscale.analysis.base import Analysis
from riskscale.analysis.changes import (
    difference,
    fnir_at_target,
    fpir_at_threshold,
    open_set_differences,
    thresholds_for,
)
from riskscale.analysis.common_ground import CommonGround, Outline, Scale
from riskscale.analysis.intervals import UNKNOWN
from riskscale.errors import Notice
from riskscale.options.audit import HistoryOptions
from riskscale.result import Difference, Entry, FpirAtThreshold, History, Result


@dataclass(frozen=True)
class Finished:
    name: str
    result: Result
    load: Callable[[], Analysis]  # A scan can be large, so only a few are held at a time.


@dataclass(frozen=True)
class _Followed:
    """Where every audit's figures are taken."""

    size: int
    target_fpir: float | None  # For FNIR.
    thresholds: tuple[float, ...]  # For FPIR, the strictest first.
    scale: Scale  # Of the thresholds.

    def thresholds_of(self, analysis: Analysis) -> tuple[float, ...]:
        """An audit on another scale has none."""
        return self.thresholds if Scale.of(analysis) == self.scale else ()


def trend(audits: Sequence[Finished], asked: HistoryOptions) -> History:
    """``audits`` has the oldest first."""
    ground = CommonGround([Outline.of(audit.name, audit.load()) for audit in audits])
    followed = _followed(audits, ground, asked)
    entries = []
    latest_of_kind: dict[bool, Analysis] = {}  # By whether it has mates.
    for audit in audits:
        analysis = audit.load()
        has_mates = analysis.probes.has_mates
        entries.append(_entry(audit, before=latest_of_kind.get(has_mates), now=analysis, followed=followed))
        latest_of_kind[has_mates] = analysis
    return History(
        size=followed.size,
        audits=tuple(entries),
        target_fpir=followed.target_fpir,
        threshold=followed.thresholds[0] if followed.thresholds else None,
        thresholds=followed.thresholds,
        warnings=(
            *ground.notices(followed.thresholds),
            *ground.about_forecasts(followed.size),
            *_not_followed(ground, followed, asked),
        ),
    )


def _followed(audits: Sequence[Finished], ground: CommonGround, asked: HistoryOptions) -> _Followed:
    size = int(asked.size or min(audit.result.counts.gallery_size for audit in audits))
    asked_thresholds = None if asked.threshold is None else (asked.threshold,)
    thresholds = ground.thresholds(asked_thresholds, "--threshold")
    with_mates = [outline for outline in ground.audits if outline.has_mates]
    target_fpir = None
    if with_mates:
        target_fpir = _target_fpir(CommonGround(with_mates), asked)
    elif not thresholds:  # Searches for duplicates have only FPIR to follow, so they need a threshold.
        thresholds = _threshold_of_oldest(audits, ground, asked, size)
    strictest_first = sorted(thresholds, key=ground.scale.direction.from_user, reverse=True)
    return _Followed(size=size, target_fpir=target_fpir, thresholds=tuple(strictest_first), scale=ground.scale)


def _target_fpir(ground: CommonGround, asked: HistoryOptions) -> float | None:
    if asked.target_fpir:
        return asked.target_fpir
    usual_target = ground.usual_target
    return usual_target[0] if usual_target else None


def _threshold_of_oldest(
    audits: Sequence[Finished], ground: CommonGround, asked: HistoryOptions, size: int
) -> tuple[float, ...]:
    """The one, if any, that gives the target FPIR in the oldest audit that is on the common scale."""
    target_fpir = _target_fpir(ground, asked)
    if target_fpir is None:
        return ()
    scales = [outline.scale for outline in ground.audits]
    oldest_on_scale = audits[scales.index(ground.scale)]
    return thresholds_for(oldest_on_scale.load(), (target_fpir,), size)


def _not_followed(ground: CommonGround, followed: _Followed, asked: HistoryOptions) -> Iterator[Notice]:
    if any(outline.has_mates for outline in ground.audits):
        if followed.target_fpir is None:
            yield Notice("unanswered", "FNIR is not followed: an audit has too few searches to show an FPIR of 10%.")
        return
    threshold_was_given = asked.threshold is not None or bool(ground.deployed_thresholds)
    if asked.target_fpir and threshold_was_given:
        message = "--target-fpir has no effect: searches for duplicates have no FNIR, and these have a threshold."
        yield Notice("no-effect", message)
    if not followed.thresholds:
        yield Notice("unanswered", "FPIR is not followed: no threshold can be found for it. Pass --threshold.")


def _entry(audit: Finished, before: Analysis | None, now: Analysis, followed: _Followed) -> Entry:
    size = followed.size
    rank_1 = now.estimator.estimate("recommended", size, rank=1) if now.probes.has_mates else UNKNOWN
    fnir = UNKNOWN if followed.target_fpir is None else fnir_at_target(now, size, followed.target_fpir)
    thresholds = followed.thresholds_of(now)
    fpirs = [fpir_at_threshold(now, size, threshold) for threshold in thresholds]
    strictest_fpir = fpirs[0] if fpirs else UNKNOWN
    return Entry(
        name=audit.name,
        finished=audit.result.provenance.finished,
        gallery_size=audit.result.counts.gallery_size,
        owners=audit.result.counts.owners,
        passed=audit.result.passed,
        rate=rank_1.rate,
        low=rank_1.low,
        high=rank_1.high,
        change=_rank_1_change(before, now, size),
        fnir=fnir.rate,
        fnir_low=fnir.low,
        fnir_high=fnir.high,
        fpir=strictest_fpir.rate,
        fpir_low=strictest_fpir.low,
        fpir_high=strictest_fpir.high,
        open_set_changes=_open_set_changes(before, now, followed),
        fpirs=tuple(
            FpirAtThreshold(threshold=threshold, fpir=fpir.rate, low=fpir.low, high=fpir.high)
            for threshold, fpir in zip(thresholds, fpirs, strict=True)
        ),
    )


def _rank_1_change(before: Analysis | None, now: Analysis, size: int) -> Difference | None:
    if before is None or not now.probes.has_mates:
        return None
    if any(audit.estimator.rate("recommended", size, rank=1) is None for audit in (now, before)):
        return None
    return difference(before, now, size, rank=1)


def _open_set_changes(before: Analysis | None, now: Analysis, followed: _Followed) -> tuple[Difference, ...]:
    if before is None:
        return ()
    targets = [] if followed.target_fpir is None else [followed.target_fpir]
    return tuple(open_set_differences(before, now, followed.size, targets, followed.thresholds_of(now)))
