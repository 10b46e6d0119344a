"""Does the audit pass its gates? Each is judged on the cautious end of an interval, and fails if there is none."""

from typing import Any

from riskscale.analysis.base import Analysis
from riskscale.analysis.changes import difference, not_compared, open_set_differences
from riskscale.analysis.cohorts import cohorts
from riskscale.analysis.common_ground import CommonGround, Outline, Scale
from riskscale.errors import Notice
from riskscale.options.gates import GreatestFnir, GreatestFpir, LeastRate
from riskscale.result import Cohorts, Difference, Verdict
from riskscale.text.wording import FIGURES, change_in_points, figure_of, score, span

_CHANCE_OF_RANK_1, _CHANCE_OF_OPEN_SET = 0.025, 0.01  # How often an unchanged system may fail no_drop, by each.


def gates(analysis: Analysis) -> tuple[Verdict, ...]:
    asked = analysis.gates
    verdicts = [_least_rate(analysis, gate) for gate in asked.least_rate]
    verdicts += [_greatest_fpir(analysis, gate) for gate in asked.greatest_fpir]
    verdicts += [_greatest_fnir(analysis, gate) for gate in asked.greatest_fnir]
    if asked.greatest_cohort_ratio:
        verdicts += [_greatest_cohort_ratio(each, asked.greatest_cohort_ratio) for each in analysis.once(cohorts)]
    return (*verdicts, *([_no_drop(analysis)] if asked.no_drop else []))


def _verdict(
    analysis: Analysis, gate: str, what: str, size: int, limit: float, low: float | None, high: float | None
) -> Verdict:
    is_least, basis = gate == "least_rate", "count" if size <= analysis.probes.size else "forecast"
    message, value = (
        f"{what} must be at {'least' if is_least else 'most'} {100 * limit:g}%. ",
        low if is_least else high,
    )
    if value is None:
        return Verdict(gate, False, limit, None, message + "It is not known.", basis, conclusive=False)
    end = "low" if is_least else "high"
    message += f"Judged on a {basis} of {span(low, high)}, the {end} end of its interval is {value:.3%}."
    return Verdict(gate, value >= limit if is_least else value <= limit, limit, value, message, basis)


def _least_rate(analysis: Analysis, gate: LeastRate) -> Verdict:
    _, low, high = analysis.estimator.estimate("recommended", gate.size, gate.rank)
    what = f"The rank-{gate.rank} rate at {gate.size:,}"
    return _verdict(analysis, "least_rate", what, gate.size, gate.rate, low, high)


def _greatest_fpir(analysis: Analysis, gate: GreatestFpir) -> Verdict:
    _, low, high = analysis.open_set.alarms.fpir(analysis.probes.summary.settings.sign * gate.threshold, gate.size)
    what = f"FPIR at {gate.size:,} and a threshold of {score(gate.threshold)}"
    return _verdict(analysis, "greatest_fpir", what, gate.size, gate.fpir, low, high)


def _greatest_fnir(analysis: Analysis, gate: GreatestFnir) -> Verdict:
    if gate.threshold is None:
        row = analysis.open_set.operating_point(gate.fpir or 0, gate.size, gate.rank).rates
        where = f"an FPIR of {100 * (gate.fpir or 0):g}%"
    else:
        row = analysis.open_set.row(analysis.probes.summary.settings.sign * gate.threshold, gate.size, gate.rank)
        where = f"a threshold of {score(gate.threshold)}"
    low, high = (row.fnir_low, row.fnir_high) if row else (None, None)
    return _verdict(analysis, "greatest_fnir", f"FNIR at {gate.size:,} and {where}", gate.size, gate.fnir, low, high)


def _greatest_cohort_ratio(found: Cohorts, limit: float) -> Verdict:
    """It fails only if a gap beyond the limit is shown. Among many groups, chance alone puts some two far apart."""
    gaps: list[Any] = [each for each in found.disparities if each.size == found.size and each.best_group is not None]
    message = f"No group by {found.attribute} may have over {limit:g} times the errors of another. Judged on a count, "
    if sum(not group.too_small for group in found.groups) < 2:
        message += "the data cannot tell: fewer than two groups have enough owners."
        return Verdict("greatest_cohort_ratio", False, limit, None, message, "count", conclusive=False)
    widest = max(gaps, key=lambda gap: gap.over_best_low, default=None)
    if widest and widest.over_best_low > limit:
        message += f"{FIGURES[widest.figure]} in one group is at least {widest.over_best_low:.2f} times that in "
        message += f"another. It is highest for {widest.group!r}, and lowest for {widest.best_group!r}."
        return Verdict("greatest_cohort_ratio", False, limit, widest.over_best_low, message, "count")
    unsure = [FIGURES[gap.figure] for gap in gaps if gap.over_best_high is None or gap.over_best_high > limit]
    message += "no such gap is shown"
    if unsure or not gaps:
        message += (
            f", but the data cannot tell for {' or '.join(unsure) or 'lack of errors'}. That would take more owners"
        )
    value = widest.over_best_low if widest else None
    return Verdict("greatest_cohort_ratio", True, limit, value, f"{message}.", "count", bool(gaps) and not unsure)


def _no_drop(analysis: Analysis) -> Verdict:
    """Compare with each earlier audit, and report for each figure the one since which a drop is best shown."""
    if not (earlier := analysis.earlier):
        return Verdict("no_drop", True, 0, None, "There is no earlier audit to compare a count with.", "count", False)
    changes: dict[str, list[Difference]] = {}
    notices: list[Notice] = []
    for name, load in earlier:
        before = load()
        if before and _have_rates(before, analysis):
            changes[name], omissions = _changes(name, before, analysis)
            notices += omissions
    causes = "a scan.zarr is lost, or candidate lists are too short"
    if not changes:
        message = f"Since {earlier[-1][0]}, a drop in the counts cannot be judged: {causes}."
        return Verdict("no_drop", False, 0, None, message, "count", conclusive=False)
    worst: dict[str, tuple[str, Difference]] = {}
    every = [(name, change) for name, found in changes.items() for change in found]
    for name, change in sorted(every, key=lambda pair: pair[1].high if pair[1].figure == "rate" else -pair[1].low):
        worst.setdefault(change.figure, (name, change))
    best = f", the best of {len(changes)} earlier audits" if len(changes) > 1 else ""
    sentences = [
        f"Since {name}{best}, {figure_of(change)} at {change.size:,} has changed by "
        f"{change_in_points(change)} points: {change.verdict}."
        for name, change in (worst[figure] for figure in ("rate", "fnir", "fpir") if figure in worst)
    ]
    sentences.append("This was judged on counts.")
    sentences += dict.fromkeys(notice.message for notice in notices)
    if others := [name for name, _ in earlier if name not in changes]:
        sentences.append(f"It could not be compared with {', '.join(others)}: {causes}.")
    if dropped := any(change.verdict == "worse" for _, change in worst.values()):
        sentences.append("To accept the new rates, give later audits this one as --baseline.")
    return Verdict("no_drop", not dropped, 0, worst["rate"][1].high, " ".join(sentences), "count")


def _have_rates(before: Analysis, now: Analysis) -> bool:
    size = min(before.probes.size, now.probes.size)
    return all(audit.estimator.rate("recommended", size, 1) is not None for audit in (before, now))


def _changes(name: str, before: Analysis, now: Analysis) -> tuple[list[Difference], list[Notice]]:
    """The changes since one earlier audit, and what could not be compared.

    The best of many audits, or the worst of many figures, is partly luck. So the chances are shared among them.
    """
    size = min(before.probes.size, now.probes.size)
    audits = len(now.earlier)
    ground = CommonGround([Outline.of(name, before), Outline.of("this audit", now)])
    targets = tuple(filter(ground.can_show, now.asked.target_fpirs)) or ground.usual_target
    deployed = ground.thresholds(None)
    thresholds = deployed if Scale.of(before) == Scale.of(now) else ()
    chance = _CHANCE_OF_OPEN_SET / audits / max(1, len(targets) + len(thresholds))
    rank_1 = difference(before, now, size, 1, _CHANCE_OF_RANK_1 / audits)
    open_set = list(open_set_differences(before, now, size, targets, thresholds, chance))
    omissions = not_compared(open_set, [size], now.asked.target_fpirs or targets, thresholds)
    return [rank_1, *open_set], [*ground.notices(deployed), *omissions]
