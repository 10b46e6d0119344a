"""Does the audit pass its gates? Each is judged on the cautious end of an interval, and fails if there is none."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar

from riskscale.analysis.base import Analysis
from riskscale.analysis.changes import fpir_at_threshold
from riskscale.analysis.cohorts import cohorts
from riskscale.analysis.intervals import Estimate
from riskscale.analysis.no_drop import no_drop
from riskscale.analysis.thresholds import fnir_of
from riskscale.options.gates import GreatestFnir, GreatestFpir, LeastRate
from riskscale.result import Cohorts, Disparity, Verdict
from riskscale.text.cells import threshold_cell
from riskscale.text.wording import FIGURES, score, span

Gate = TypeVar("Gate", LeastRate, GreatestFpir, GreatestFnir)
_AT_THE_BAD_END = "Some of the pilot's people seem to be among the distractors, and this takes them all for strangers."


def gates(analysis: Analysis) -> tuple[Verdict, ...]:
    """With an index's lists, they are judged as deployed."""
    deployed = analysis.deployed
    asked = analysis.gates
    verdicts = [_judged(deployed, _least_rate, gate) for gate in asked.least_rate]
    verdicts += [_judged(deployed, _greatest_fpir, gate) for gate in asked.greatest_fpir]
    verdicts += [_judged(deployed, _greatest_fnir, gate) for gate in asked.greatest_fnir]
    if asked.greatest_cohort_ratio:
        for by_attribute in analysis.recorded_cohorts or deployed.once(cohorts):
            verdict = _greatest_cohort_ratio(by_attribute, asked.greatest_cohort_ratio)
            if analysis.recorded_cohorts and by_attribute.threshold is not None:
                verdict = _adding(verdict, f"That is at the audit's own threshold, {threshold_cell(by_attribute)}.")
            verdicts.append(_adding(verdict, _AT_THE_BAD_END) if analysis.without_own_people else verdict)
    if asked.no_drop:
        verdicts.append(no_drop(deployed))
    return tuple(verdicts)


def _judged(analysis: Analysis, judge: Callable[[Analysis, Gate], Verdict], gate: Gate) -> Verdict:
    """The verdict on the figure, and then whatever there is to doubt in that figure."""
    verdict = judge(analysis, gate)
    is_forecast = verdict.basis == "forecast"
    if analysis.probes.exact and not isinstance(gate, GreatestFpir):  # An index adds no false alarm.
        verdict = _adding(verdict, "That is through the index.")
        if is_forecast and verdict.passed:
            why = "It allows only for today's loss of mates, and no gate passes on a best case: measure that size."
            return replace(_not_conclusive(verdict, why), passed=False)
        at_worst = replace(analysis, probes=analysis.probes.with_unlisted_mates_failed())
        if verdict.passed and not judge(at_worst, gate).passed:
            why = "At this smaller size, that rests on mates from beyond the ends of the lists. Use longer lists."
            return replace(_not_conclusive(verdict, why), passed=False)
    if is_forecast and analysis.may_be_approximate:
        why = "It is not conclusive: if the candidate lists came from an approximate index, the forecast is too good."
        verdict = _not_conclusive(verdict, why)
    good_end = analysis.without_own_people
    if good_end:
        verdict = _adding(verdict, _AT_THE_BAD_END)
        if not verdict.passed and judge(good_end, gate).passed:
            verdict = _not_conclusive(verdict, "Without them the figure meets the limit: review duplicates.csv.")
    return verdict


def _adding(verdict: Verdict, sentence: str) -> Verdict:
    return replace(verdict, message=f"{verdict.message} {sentence}")


def _not_conclusive(verdict: Verdict, reason: str) -> Verdict:
    return replace(_adding(verdict, reason), conclusive=False)


def _least_rate(analysis: Analysis, gate: LeastRate) -> Verdict:
    verdict = _verdict_on_limit(
        gate="least_rate",
        figure=f"The rank-{gate.rank} rate at {gate.size:,}",
        estimate=analysis.estimator.estimate("recommended", gate.size, gate.rank),
        limit=gate.rate,
        is_minimum=True,
        basis=_basis(analysis, gate.size),
    )
    return replace(verdict, size=gate.size, rank=gate.rank)


def _greatest_fpir(analysis: Analysis, gate: GreatestFpir) -> Verdict:
    verdict = _verdict_on_limit(
        gate="greatest_fpir",
        figure=f"FPIR at {gate.size:,} and a threshold of {score(gate.threshold)}",
        estimate=fpir_at_threshold(analysis, gate.size, gate.threshold),
        limit=gate.fpir,
        is_minimum=False,
        basis=_basis(analysis, gate.size),
    )
    return replace(verdict, size=gate.size, threshold=gate.threshold)


def _greatest_fnir(analysis: Analysis, gate: GreatestFnir) -> Verdict:
    if gate.threshold is None:
        assert gate.fpir is not None
        rates = analysis.open_set.operating_point(gate.fpir, gate.size, gate.rank).rates
        where = f"an FPIR of {100 * gate.fpir:g}%"
    else:
        threshold = analysis.probes.summary.settings.direction.from_user(gate.threshold)
        rates = analysis.open_set.row(threshold, gate.size, gate.rank)
        where = f"a threshold of {score(gate.threshold)}"
    verdict = _verdict_on_limit(
        gate="greatest_fnir",
        figure=f"FNIR at {gate.size:,} and {where}",
        estimate=fnir_of(rates),
        limit=gate.fnir,
        is_minimum=False,
        basis=_basis(analysis, gate.size),
    )
    return replace(verdict, size=gate.size, rank=gate.rank, target_fpir=gate.fpir, threshold=gate.threshold)


def _basis(analysis: Analysis, size: int) -> str:
    return "count" if size <= analysis.probes.size else "forecast"


def _verdict_on_limit(
    *, gate: str, figure: str, estimate: Estimate, limit: float, is_minimum: bool, basis: str
) -> Verdict:
    """``figure`` names what is judged, as the start of a sentence."""
    cautious_end = estimate.low if is_minimum else estimate.high
    requirement = f"{figure} must be {'at least' if is_minimum else 'at most'} {100 * limit:g}%."
    if cautious_end is None:
        passed = False
        finding = "It is not known."
    else:
        passed = cautious_end >= limit if is_minimum else cautious_end <= limit
        finding = (
            f"Judged on a {basis} of {span(estimate.low, estimate.high)}, "
            f"the {'low' if is_minimum else 'high'} end of its interval is {cautious_end:.3%}."
        )
    return Verdict(
        gate=gate,
        passed=passed,
        limit=limit,
        value=cautious_end,
        message=f"{requirement} {finding}",
        basis=basis,
        conclusive=cautious_end is not None,
        low=estimate.low,
        high=estimate.high,
    )


class _Finding(NamedTuple):
    """What the groups show about a limit on the ratio of their errors."""

    passed: bool
    conclusive: bool
    ratio_shown: float | None  # The worst group has at least this many times the errors of the best.
    text: str  # The end of the verdict's message.


def _greatest_cohort_ratio(by_attribute: Cohorts, limit: float) -> Verdict:
    requirement = f"No group by {by_attribute.attribute} may have over {limit:g} times the errors of another."
    finding = _finding_on_groups(by_attribute, limit)
    return Verdict(
        gate="greatest_cohort_ratio",
        passed=finding.passed,
        limit=limit,
        value=finding.ratio_shown,
        message=f"{requirement} Judged on a count, {finding.text}",
        basis="count",
        conclusive=finding.conclusive,
        attribute=by_attribute.attribute,
    )


def _finding_on_groups(by_attribute: Cohorts, limit: float) -> _Finding:
    """It fails only if a gap beyond the limit is shown. Among many groups, chance alone puts some two far apart."""
    large_groups = [group for group in by_attribute.groups if not group.too_small]
    if len(large_groups) < 2:
        text = "the data cannot tell: fewer than two groups have enough people."
        return _Finding(passed=False, conclusive=False, ratio_shown=None, text=text)
    measured_gaps = [
        gap for gap in by_attribute.disparities if gap.size == by_attribute.size and gap.best_group is not None
    ]
    if not measured_gaps:
        return _Finding(passed=True, conclusive=False, ratio_shown=None, text=_cannot_tell("lack of errors"))

    widest = max(measured_gaps, key=_ratio_shown)
    ratio_shown = _ratio_shown(widest)
    if ratio_shown > limit:
        text = (
            f"{FIGURES[widest.figure]} in one group is at least {ratio_shown:.2f} times that in another. "
            f"It is highest for {widest.group!r}, and lowest for {widest.best_group!r}."
        )
        return _Finding(passed=False, conclusive=True, ratio_shown=ratio_shown, text=text)
    figures_in_doubt = [
        FIGURES[gap.figure] for gap in measured_gaps if gap.over_best_high is None or gap.over_best_high > limit
    ]
    if figures_in_doubt:
        text = _cannot_tell(" or ".join(figures_in_doubt))
        return _Finding(passed=True, conclusive=False, ratio_shown=ratio_shown, text=text)
    return _Finding(passed=True, conclusive=True, ratio_shown=ratio_shown, text="no such gap is shown.")


def _ratio_shown(gap: Disparity) -> float:
    assert gap.over_best_low is not None  # It is known wherever the best group is.
    return gap.over_best_low


def _cannot_tell(what: str) -> str:
    return f"no such gap is shown, but the data cannot tell for {what}. That would take more people."
