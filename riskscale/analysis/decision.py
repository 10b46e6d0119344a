"""Should the system be deployed, and at which threshold? The gates, taken together at one size and one threshold."""

from collections.abc import Sequence
from typing import NamedTuple

from riskscale.analysis.base import Analysis
from riskscale.analysis.cautions import warnings
from riskscale.analysis.gates import gates
from riskscale.analysis.safe import full_point
from riskscale.analysis.sense import share_of_copies
from riskscale.analysis.workload import workload_at
from riskscale.findings import CHECK_INPUT, DEPLOY, DO_NOT_DEPLOY, IDENTICAL_STRANGERS, NO_VERDICT, NOT_YET, SMALL_PILOT
from riskscale.options.gates import GreatestFnir
from riskscale.result import Decision, OpenSetRates, OperatingPoint, Verdict
from riskscale.text.cautions import DOUBTS
from riskscale.text.wording import given_percent, span

_USUAL_FPIR = 0.01
_FPIR_OF_SMALL_PILOT = 0.1  # For one with too few searches to show the usual target.
_HARMLESS_SHARE_OF_COPIES = 0.01  # Among the probes. So few flatter a rate of misses by a hundredth of itself.


class _Finding(NamedTuple):
    verdict: str
    reason: str


def decision(analysis: Analysis) -> Decision:
    deployed = analysis.deployed
    size = _size_to_decide_at(analysis)
    target = _target_fpir(analysis, size)
    sizes = sorted({analysis.probes.size, *analysis.sizes, size})
    points = {each: deployed.open_set.once(full_point, target, each, 1) for each in sizes}
    predictions = []
    if analysis.probes.has_mates:
        predictions = [deployed.estimator.prediction("recommended", each, 1) for each in sizes]

    settings = analysis.probes.summary.settings
    given_threshold = _threshold_of_gates(analysis, size)
    if given_threshold is None:
        rates = points[size].safe_rates
    else:
        rates = deployed.open_set.row(settings.direction.from_user(given_threshold), size, 1)
    verdict, reason = _finding(analysis, points[size], rates)
    return Decision(
        verdict=verdict,
        reason=reason,
        size=size,
        target_fpir=target,
        higher_is_better=settings.higher_is_better,
        threshold_is_given=given_threshold is not None,
        rates=rates,
        workload=workload_at(analysis, settings.direction.from_user(rates.threshold), size) if rates else None,
        operating_points=tuple(points.values()),
        predictions=tuple(predictions),
    )


def _size_to_decide_at(analysis: Analysis) -> int:
    """Gates at a threshold come first, since the decision is on a threshold."""
    asked = analysis.gates
    at_threshold = [gate.size for gate in asked.greatest_fpir] + [gate.size for gate in asked.greatest_fnir]
    by_rank = [gate.size for gate in asked.least_rate]
    return max(at_threshold or by_rank or analysis.asked.sizes or [analysis.probes.size])


def _target_fpir(analysis: Analysis, size: int) -> float:
    """The strictest that a gate sets at this size, or else one that was asked for, or else the usual one."""
    of_gates = [gate.fpir for gate in analysis.gates.greatest_fpir if gate.size == size and 0 < gate.fpir < 1]
    of_gates += [gate.fpir for gate in analysis.gates.greatest_fnir if gate.size == size and gate.fpir]
    if of_gates:
        return min(of_gates)
    asked = analysis.asked.target_fpirs
    if asked:
        return _USUAL_FPIR if _USUAL_FPIR in asked else min(asked)
    return _USUAL_FPIR if analysis.open_set.can_show(_USUAL_FPIR) else _FPIR_OF_SMALL_PILOT


def _threshold_of_gates(analysis: Analysis, size: int) -> float | None:
    """In the user's units. None if no gate names one that is meant for the strictest limit on false alarms."""
    on_alarms = [gate for gate in analysis.gates.greatest_fpir if gate.size == size]
    on_misses = [gate for gate in analysis.gates.greatest_fnir if gate.size == size]
    targets = [gate.fpir for gate in on_misses if gate.fpir]
    least_fpir = min([*(gate.fpir for gate in on_alarms), *targets], default=None)
    if least_fpir is None:
        thresholds = [gate.threshold for gate in on_misses if gate.threshold is not None]
        return max(thresholds, key=analysis.probes.summary.settings.direction.from_user, default=None)
    thresholds = [gate.threshold for gate in on_alarms if gate.fpir == least_fpir]
    return min(thresholds, key=analysis.probes.summary.settings.direction.from_user, default=None)


def _finding(analysis: Analysis, point: OperatingPoint, rates: OpenSetRates | None) -> _Finding:
    if _is_in_doubt(analysis):
        return _Finding(CHECK_INPUT, "It fails a check of sense, which puts every figure in doubt.")
    verdicts = analysis.once(gates)
    if not verdicts:
        return _Finding(NO_VERDICT, "Nothing is required yet: state your limits as gates, in a job file.")
    if any(map(_is_shown_to_fail, verdicts)):
        return _Finding(DO_NOT_DEPLOY, _failures(verdicts))
    needs_threshold = bool(analysis.gates.greatest_fpir or analysis.gates.greatest_fnir)
    if needs_threshold and rates is None:
        return _without_threshold(point)
    if not all(verdict.passed for verdict in verdicts):
        return _Finding(NOT_YET, f"{_failures(verdicts)} The audit cannot tell whether the system meets the limit.")
    reservation = _reservation(analysis, point, rates if needs_threshold else None)
    if reservation:
        return _Finding(NOT_YET, f"The gates passed, but {reservation}")
    if needs_threshold:
        return _Finding(DEPLOY, "Every gate passed.")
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


def _reservation(analysis: Analysis, point: OperatingPoint, rates: OpenSetRates | None) -> str | None:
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
    threshold = analysis.probes.summary.settings.direction.from_user(rates.threshold)
    for gate in _limits_on_misses(analysis, point):
        misses = deployed.open_set.fnir(threshold, gate.size, gate.rank)
        if misses.high is None or misses.high > gate.fnir:
            return (
                f"the threshold that keeps false alarms to {given_percent(point.target_fpir)} misses "
                f"{span(misses.low, misses.high) or 'an unknown share'}, and the limit is {given_percent(gate.fnir)}."
            )
    return None


def _limits_on_misses(analysis: Analysis, point: OperatingPoint) -> list[GreatestFnir]:
    """Those that must hold at the decision's threshold. A gate for a higher FPIR is about another threshold."""
    at_size = [gate for gate in analysis.gates.greatest_fnir if gate.size == point.size]
    for_higher_fpirs = {
        gate.threshold
        for gate in analysis.gates.greatest_fpir
        if gate.size == point.size and gate.fpir > point.target_fpir
    }
    return [
        gate for gate in at_size if gate.fpir in (None, point.target_fpir) and gate.threshold not in for_higher_fpirs
    ]
