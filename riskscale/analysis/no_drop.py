"""The gate ``no_drop``: is any figure significantly worse than in an earlier audit? See docs/reports.md, "Drops"."""

from collections.abc import Iterator
from typing import NamedTuple

from riskscale.analysis.base import Analysis
from riskscale.analysis.changes import difference, not_compared, open_set_differences, size_measured_by_both
from riskscale.analysis.common_ground import CommonGround, Outline, Scale
from riskscale.errors import Notice
from riskscale.findings import WORSE
from riskscale.result import Difference, Verdict
from riskscale.text.wording import change_in_points, figure_of

# How often an unchanged system may fail the gate.
_CHANCE_OF_RANK_1 = 0.025  # By the rank-1 rate.
_CHANCE_OF_OPEN_SET = 0.01  # By FNIR or FPIR, all of them together.

_WHY_NOT_COMPARED = "a scan.zarr is lost, or candidate lists are too short"


class _SinceEarlier(NamedTuple):
    """The changes since one earlier audit, and what could not be compared."""

    changes: list[Difference]
    notices: list[Notice]


class _WorstChange(NamedTuple):
    since: str  # The earlier audit's name.
    change: Difference


def no_drop(analysis: Analysis) -> Verdict:
    """Compare with each earlier audit, and report for each figure the one since which a drop is best shown."""
    earlier_names = [name for name, _ in analysis.earlier]
    if not earlier_names:
        return _verdict("There is no earlier audit to compare a count with.", passed=True, rank_1_high=None)
    compared = _compared_with_earlier(analysis)
    if not compared:
        message = f"Since {earlier_names[-1]}, a drop in the counts cannot be judged: {_WHY_NOT_COMPARED}."
        return _verdict(message, passed=False, rank_1_high=None)
    worst = _worst_by_figure(compared)
    has_dropped = any(change.verdict == WORSE for _, change in worst.values())
    sentences = list(_findings(worst, compared, earlier_names))
    if has_dropped:
        sentences.append("To accept the new rates, give later audits this one as --baseline.")
    return _verdict(" ".join(sentences), passed=not has_dropped, rank_1_high=worst["rate"].change.high)


def _verdict(message: str, *, passed: bool, rank_1_high: float | None) -> Verdict:
    """``rank_1_high`` is the high end of the change in the rank-1 rate, or None if no audit could be compared."""
    return Verdict(
        gate="no_drop",
        passed=passed,
        limit=0,
        value=rank_1_high,
        message=message,
        basis="count",
        conclusive=rank_1_high is not None,
    )


def _compared_with_earlier(now: Analysis) -> dict[str, _SinceEarlier]:
    """By the earlier audits' names. Those that cannot be compared are left out."""
    compared = {}
    for name, load in now.earlier:
        before = load()
        if before is not None and _both_have_rank_1_rates(before, now):
            compared[name] = _since(name, before, now)
    return compared


def _both_have_rank_1_rates(before: Analysis, now: Analysis) -> bool:
    size = size_measured_by_both(before, now)
    return all(audit.estimator.rate("recommended", size, rank=1) is not None for audit in (before, now))


def _since(name: str, before: Analysis, now: Analysis) -> _SinceEarlier:
    """The best of many audits, or the worst of many figures, is partly luck. So the chances are shared among them."""
    size = size_measured_by_both(before, now)
    ground = CommonGround([Outline.of(name, before), Outline.of("this audit", now)])
    targets = tuple(filter(ground.can_show, now.asked.target_fpirs)) or ground.usual_target
    thresholds = ground.deployed_thresholds if Scale.of(before) == Scale.of(now) else ()

    earlier_audits = len(now.earlier)
    open_set_figures = max(1, len(targets) + len(thresholds))
    rank_1_chance = _CHANCE_OF_RANK_1 / earlier_audits
    open_set_chance = _CHANCE_OF_OPEN_SET / earlier_audits / open_set_figures
    rank_1_change = difference(before, now, size, rank=1, chance=rank_1_chance)
    open_set_changes = list(open_set_differences(before, now, size, targets, thresholds, open_set_chance))

    wanted_targets = now.asked.target_fpirs or targets
    notices = list(ground.notices(ground.deployed_thresholds))
    notices += not_compared(open_set_changes, [size], wanted_targets, thresholds)
    return _SinceEarlier(changes=[rank_1_change, *open_set_changes], notices=notices)


def _worst_by_figure(compared: dict[str, _SinceEarlier]) -> dict[str, _WorstChange]:
    """For each figure that was compared, the change that best shows a drop."""
    every_change = [_WorstChange(name, change) for name, since in compared.items() for change in since.changes]
    worst = {}
    for figure in ("rate", "fnir", "fpir"):
        candidates = [candidate for candidate in every_change if candidate.change.figure == figure]
        if candidates:
            worst[figure] = min(candidates, key=lambda candidate: _greatest_improvement(candidate.change))
    return worst


def _greatest_improvement(change: Difference) -> float:
    """The most that the interval allows. It is negative if the figure is shown to be worse."""
    if change.figure == "rate":
        return change.high
    return -change.low  # FNIR and FPIR improve by falling.


def _findings(
    worst: dict[str, _WorstChange], compared: dict[str, _SinceEarlier], earlier_names: list[str]
) -> Iterator[str]:
    """A sentence for each figure, and then what could not be compared."""
    best_of_several = f", the best of {len(compared)} earlier audits" if len(compared) > 1 else ""
    for name, change in worst.values():
        yield (
            f"Since {name}{best_of_several}, {figure_of(change)} at {change.size:,} has changed by "
            f"{change_in_points(change)} points: {change.verdict}."
        )
    yield "This was judged on counts."
    caveats = [notice.message for since in compared.values() for notice in since.notices]
    yield from dict.fromkeys(caveats)
    left_out = [name for name in earlier_names if name not in compared]
    if left_out:
        yield f"It could not be compared with {', '.join(left_out)}: {_WHY_NOT_COMPARED}."
