"""How has a series of audits changed? Each is set against the last one of its kind, at one gallery size."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from riskscale.analysis.base import Analysis
from riskscale.analysis.changes import difference, open_set_differences, open_set_estimate, thresholds_for
from riskscale.analysis.common_ground import CommonGround, Outline, Scale
from riskscale.analysis.intervals import Estimate
from riskscale.errors import Notice
from riskscale.options.audit import HistoryOptions
from riskscale.result import Difference, Entry, FpirAtThreshold, History, Result

_UNKNOWN = Estimate(None, None, None)


@dataclass(frozen=True)
class Finished:
    name: str
    result: Result
    load: Callable[[], Analysis]  # A scan can be large, so only a few are held at a time.


@dataclass(frozen=True)
class _Followed:
    size: int
    target_fpirs: tuple[float, ...]  # One, or none.
    thresholds: tuple[float, ...]  # The strictest first.
    scale: Scale


def trend(audits: Sequence[Finished], asked: HistoryOptions) -> History:
    """``audits`` has the oldest first."""
    ground = CommonGround([Outline.of(audit.name, audit.load()) for audit in audits])
    followed = _followed(audits, ground, asked)
    entries = []
    last_by_kind: dict[bool, Analysis] = {}
    for audit in audits:
        analysis = audit.load()
        entries.append(_entry(audit, last_by_kind.get(analysis.probes.has_mates), analysis, followed))
        last_by_kind[analysis.probes.has_mates] = analysis
    return History(
        size=followed.size,
        audits=tuple(entries),
        target_fpir=next(iter(followed.target_fpirs), None),
        threshold=next(iter(followed.thresholds), None),
        thresholds=followed.thresholds,
        warnings=(*ground.notices(followed.thresholds), *_unanswered(ground, followed, asked)),
    )


def _followed(audits: Sequence[Finished], ground: CommonGround, asked: HistoryOptions) -> _Followed:
    size = int(asked.size or min(audit.result.counts.gallery_size for audit in audits))
    thresholds = ground.thresholds(None if asked.threshold is None else (asked.threshold,), "--threshold")
    with_mates = [outline for outline in ground.audits if outline.has_mates]
    if with_mates:
        targets = (asked.target_fpir,) if asked.target_fpir else CommonGround(with_mates).usual_target
    else:  # Searches for duplicates have only FPIR to follow.
        targets = ()
        if not thresholds:
            first = [outline.scale for outline in ground.audits].index(ground.scale)
            wanted = (asked.target_fpir,) if asked.target_fpir else ground.usual_target
            thresholds = thresholds_for(audits[first].load(), wanted, size)
    strictest_first = sorted(thresholds, reverse=ground.scale.higher_is_better)
    return _Followed(size, targets, tuple(strictest_first), ground.scale)


def _unanswered(ground: CommonGround, followed: _Followed, asked: HistoryOptions) -> Iterator[Notice]:
    has_mates = any(outline.has_mates for outline in ground.audits)
    has_own_threshold = bool(asked.threshold is not None or ground.thresholds(None))
    if asked.target_fpir and not has_mates and has_own_threshold:
        message = "--target-fpir has no effect: searches for duplicates have no FNIR, and these have a threshold."
        yield Notice("no-effect", message)
    if has_mates and not followed.target_fpirs:
        yield Notice("unanswered", "FNIR is not followed: an audit has too few searches to show an FPIR of 10%.")
    if not has_mates and not followed.thresholds:
        yield Notice("unanswered", "FPIR is not followed: no threshold can be found for it. Pass --threshold.")


def _entry(audit: Finished, before: Analysis | None, now: Analysis, followed: _Followed) -> Entry:
    size = followed.size
    rate = now.estimator.estimate("recommended", size, 1) if now.probes.has_mates else _UNKNOWN
    fnir = _UNKNOWN
    if followed.target_fpirs:
        fnir = open_set_estimate(now, size, "fnir", target_fpir=followed.target_fpirs[0])
    thresholds = followed.thresholds if Scale.of(now) == followed.scale else ()
    fpirs = [open_set_estimate(now, size, "fpir", threshold=threshold) for threshold in thresholds]
    fpir = next(iter(fpirs), _UNKNOWN)

    change = None
    open_set_changes: tuple[Difference, ...] = ()
    if before:
        open_set_changes = tuple(open_set_differences(before, now, size, followed.target_fpirs, thresholds))
        if rate.rate is not None and before.estimator.rate("recommended", size, 1) is not None:
            change = difference(before, now, size, 1)
    return Entry(
        name=audit.name,
        finished=audit.result.provenance.finished,
        gallery_size=audit.result.counts.gallery_size,
        owners=audit.result.counts.owners,
        passed=audit.result.passed,
        rate=rate.rate,
        low=rate.low,
        high=rate.high,
        change=change,
        fnir=fnir.rate,
        fnir_low=fnir.low,
        fnir_high=fnir.high,
        fpir=fpir.rate,
        fpir_low=fpir.low,
        fpir_high=fpir.high,
        open_set_changes=open_set_changes,
        fpirs=tuple(FpirAtThreshold(threshold, *found) for threshold, found in zip(thresholds, fpirs, strict=True)),
    )
