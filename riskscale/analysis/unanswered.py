"""Which of the user's questions got no answer? A table that is simply absent would be easy to overlook."""

from collections.abc import Iterator
from itertools import product

from riskscale.analysis.base import Analysis
from riskscale.analysis.capacity import capacities
from riskscale.analysis.workload import workloads
from riskscale.errors import Notice
from riskscale.options.audit import USUAL_RATES


def unanswered(analysis: Analysis) -> Iterator[Notice]:
    yield from _about_workloads(analysis)
    if analysis.probes.has_mates:
        yield from _about_target_fnirs(analysis)
        yield from _about_target_rates(analysis)
        return
    if analysis.asked.ranks != (1,):
        yield Notice("no-effect", "--ranks has no effect: a search for duplicates has no mates to rank.")
    if analysis.asked.exhaustive:
        yield Notice("no-effect", "--exhaustive has no effect: a search for duplicates is always exact.")


def _about_workloads(analysis: Analysis) -> Iterator[Notice]:
    asked = analysis.asked
    value_by_flag = {"--searches": asked.searches, "--enrol-from": asked.enrol_from, "--mated-share": asked.mated_share}
    for flag, value in value_by_flag.items():
        if value is not None and not analysis.once(workloads):
            reason = _too_few_searches(analysis)
            yield Notice("unanswered", f"{flag} gives no workload: {reason}. Pass --thresholds or --target-fpirs.")


def _about_target_fnirs(analysis: Analysis) -> Iterator[Notice]:
    if not analysis.asked.target_fnirs:
        return
    if not analysis.target_fpirs:
        reason = _too_few_searches(analysis)
        yield Notice("unanswered", f"--target-fnirs gives no capacity: {reason}. Pass --target-fpirs.")
    elif 1 not in analysis.asked.ranks:
        yield Notice("no-effect", "--ranks has no effect on --target-fnirs, whose capacities are at rank 1.")


def _about_target_rates(analysis: Analysis) -> Iterator[Notice]:
    if analysis.asked.target_rates is USUAL_RATES:  # The user did not ask.
        return
    wanted = product(analysis.asked.ranks, analysis.asked.target_rates)
    answered = {(capacity.rank, capacity.target_rate) for capacity in analysis.once(capacities)}
    lacking = [f"{100 * rate:g}% at rank {rank}" for rank, rate in wanted if (rank, rate) not in answered]
    if lacking:
        yield Notice(
            "unanswered",
            f"No largest gallery is given for {', '.join(lacking)}: it lies among the sizes whose rates are not known.",
        )


def _too_few_searches(analysis: Analysis) -> str:
    return f"{analysis.probes.for_fpir.sum():,} searches are too few for any of the usual target FPIRs"
