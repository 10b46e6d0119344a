"""Should the system be deployed, and at which threshold? The gates, taken together at one size and one threshold."""

from collections.abc import Sequence
from typing import NamedTuple

from riskscale.analysis.base import Analysis
from riskscale.analysis.cautions import warnings
from riskscale.analysis.gates import gates
from riskscale.analysis.limits import FALSE_ALARMS, MISSES, ForTarget, Limit, binding, limits_of
from riskscale.analysis.safe import full_point
from riskscale.analysis.sense import share_of_copies
from riskscale.analysis.thresholds import FPIR_OF_SMALL_PILOT, MAIN_FPIR
from riskscale.analysis.workload import workload_at
from riskscale.direction import Direction
from riskscale.findings import (
    CHECK_INPUT,
    DEPLOY,
    DEPLOY_IF,
    DO_NOT_DEPLOY,
    IDENTICAL_STRANGERS,
    NO_VERDICT,
    NOT_YET,
    SMALL_PILOT,
)
from riskscale.result import Decision, OpenSetRates, OperatingPoint, Verdict
from riskscale.text.cautions import DOUBTS
from riskscale.text.wording import given_percent, score, span

_HARMLESS_SHARE_OF_COPIES = 0.01  # Among the probes. So few flatter a rate of misses by a hundredth of itself.


class _Finding(NamedTuple):
    verdict: str
    reason: str


def decision(analysis: Analysis) -> Decision:
    deployed = analysis.deployed
    settings = analysis.probes.summary.settings
    limits = limits_of(analysis.gates)
    size = _size_to_decide_at(analysis, limits)
    limits_at_size = [limit for limit in limits if limit.size == size]
    target = _target_fpir(analysis, limits_at_size)
    sizes = sorted({analysis.probes.size, *analysis.sizes, size})
    points = {each: deployed.open_set.once(full_point, target, each, 1) for each in sizes}
    predictions = []
    if analysis.probes.has_mates:
        predictions = [deployed.estimator.prediction("recommended", each, 1) for each in sizes]

    given_threshold = _threshold_of_gates(limits_at_size, settings.direction)
    names_of_threshold: set[float | ForTarget] = {ForTarget(size, target)}
    rates = points[size].safe_rates
    if given_threshold is not None:
        names_of_threshold.add(given_threshold)
        rates = deployed.open_set.row(settings.direction.from_user(given_threshold), size, 1)
    to_meet = binding(limits, names_of_threshold)
    on_misses = [limit.most for limit in to_meet if (limit.errors, limit.size, limit.rank) == (MISSES, size, 1)]
    verdict, reason = _finding(analysis, points[size], rates, to_meet)
    return Decision(
        verdict=verdict,
        reason=reason,
        size=size,
        target_fpir=target,
        limit_on_fnir=min(on_misses, default=None),
        higher_is_better=settings.higher_is_better,
        threshold_is_given=given_threshold is not None,
        rates=rates,
        workload=workload_at(analysis, settings.direction.from_user(rates.threshold), size) if rates else None,
        operating_points=tuple(points.values()),
        predictions=tuple(predictions),
    )


def _size_to_decide_at(analysis: Analysis, limits: list[Limit]) -> int:
    """Gates at a threshold come first, since the decision is on a threshold."""
    at_threshold = [limit.size for limit in limits]
    by_rank = [gate.size for gate in analysis.gates.least_rate]
    return max(at_threshold or by_rank or analysis.asked.sizes or [analysis.probes.size])


def _target_fpir(analysis: Analysis, limits: list[Limit]) -> float:
    """The strictest of these limits, or else one that was asked for, or else the usual one."""
    of_gates = [limit.most for limit in limits if limit.errors == FALSE_ALARMS and 0 < limit.most < 1]
    if of_gates:
        return min(of_gates)
    asked = analysis.asked.target_fpirs
    if asked:
        return MAIN_FPIR if MAIN_FPIR in asked else min(asked)
    return MAIN_FPIR if analysis.open_set.can_show(MAIN_FPIR) else FPIR_OF_SMALL_PILOT


def _threshold_of_gates(limits: list[Limit], direction: Direction) -> float | None:
    """That of the strictest limit on false alarms or, without any, of those on misses. None if they name none."""
    least_fpir = min((limit.most for limit in limits if limit.errors == FALSE_ALARMS), default=None)
    if least_fpir is not None:
        limits = [limit for limit in limits if (limit.errors, limit.most) == (FALSE_ALARMS, least_fpir)]
    thresholds = [limit.threshold for limit in limits if not isinstance(limit.threshold, ForTarget)]
    return max(thresholds, key=direction.from_user, default=None)


def _finding(analysis: Analysis, point: OperatingPoint, rates: OpenSetRates | None, limits: list[Limit]) -> _Finding:
    """``limits`` are those that the threshold of ``rates`` must meet."""
    if _is_in_doubt(analysis):
        return _Finding(CHECK_INPUT, "It fails a check of sense, which puts every figure in doubt.")
    verdicts = analysis.once(gates)
    if not verdicts:
        return _Finding(NO_VERDICT, "This command was given no gates. State your limits as gates, in a job file.")
    if any(map(_is_shown_to_fail, verdicts)):
        return _Finding(DO_NOT_DEPLOY, _failures(verdicts))
    if limits and rates is None:
        return _without_threshold(point)
    if not all(verdict.passed for verdict in verdicts):
        return _Finding(NOT_YET, f"{_failures(verdicts)} The audit cannot tell whether the system meets the limit.")
    reservation = _reservation(analysis, rates if limits else None, limits)
    if reservation:
        return _Finding(NOT_YET, f"The gates passed, but {reservation}")

    unlimited = {MISSES, FALSE_ALARMS} - {limit.errors for limit in limits}
    if not unlimited:
        return _Finding(DEPLOY, "Every gate passed.")
    if limits:
        return _Finding(DEPLOY_IF, f"Every gate passed, but none limits the {unlimited.pop()}. You must accept those.")
    if analysis.gates.least_rate:
        return _Finding(DEPLOY, "Every gate passed. They are for searches that a person reviews, with no threshold.")
    return _Finding(NO_VERDICT, "Every gate passed, but none sets a limit on misses or on false alarms.")


def _is_in_doubt(analysis: Analysis) -> bool:
    codes = {notice.code for notice in analysis.once(warnings) if notice.code in DOUBTS}
    if codes == {"copied-probes"}:
        return share_of_copies(analysis.probes) > _HARMLESS_SHARE_OF_COPIES
    return bool(codes)


def _is_shown_to_fail(verdict: Verdict) -> bool:
    """Some gates fail only because their intervals are wide, and a larger pilot may pass those."""
    if verdict.passed or not verdict.conclusive:
        return False
    if verdict.low is None or verdict.high is None:  # A gate on groups or on drops fails only on what is shown.
        return True
    return not verdict.low <= verdict.limit <= verdict.high


def _failures(verdicts: Sequence[Verdict]) -> str:
    failed = sum(not verdict.passed for verdict in verdicts)
    return "The gate failed." if len(verdicts) == 1 else f"{failed} of the {len(verdicts)} gates failed."


def _without_threshold(point: OperatingPoint) -> _Finding:
    assert point.shortfall
    if point.shortfall.cause == IDENTICAL_STRANGERS:
        return _Finding(DO_NOT_DEPLOY, "No threshold can keep false alarms within the limit.")
    if point.shortfall.cause == SMALL_PILOT:
        return _Finding(NOT_YET, "The pilot is too small to show that any threshold is safe.")
    return _Finding(NOT_YET, "These scores show no threshold that is safe.")


def _reservation(analysis: Analysis, rates: OpenSetRates | None, limits: list[Limit]) -> str | None:
    """Why gates that all passed may still not be enough. ``rates`` is None if none of them is about a threshold."""
    deployed = analysis.deployed
    if not all(verdict.conclusive or verdict.gate == "no_drop" for verdict in analysis.once(gates)):
        return "not all of them are conclusive."  # The first audit of a series has none to drop from.
    of_rank_gates = [
        deployed.estimator.prediction("recommended", gate.size, gate.rank) for gate in analysis.gates.least_rate
    ]
    if (rates and rates.untested) or any(prediction.untested for prediction in of_rank_gates):
        return "on a forecast that is further out than any that has been tested with such a pilot."
    if rates is None:
        return None
    for limit in limits:
        _, low, high = limit.estimate(deployed, rates.threshold)
        if high is None or high > limit.most:
            return (
                f"at {score(rates.threshold)} the {limit.errors} among {limit.size:,} are "
                f"{span(low, high) or 'not known'}, and the limit is {given_percent(limit.most)}."
            )
    return None
