"""Which of the user's questions got no answer? A table that is simply absent would be easy to overlook."""

from collections.abc import Iterator

from riskscale.analysis.base import Analysis
from riskscale.analysis.capacity import capacities
from riskscale.analysis.workload import workloads
from riskscale.errors import Notice


def unanswered(analysis: Analysis) -> Iterator[Notice]:
    asked = analysis.asked
    too_few = f"{analysis.probes.for_fpir.sum():,} searches are too few for any of the usual target FPIRs"
    work = {"--searches": asked.searches, "--enrol-from": asked.enrol_from}
    for flag, value in work.items():
        if value is not None and not analysis.once(workloads):
            yield Notice("unanswered", f"{flag} gives no workload: {too_few}. Pass --thresholds or --target-fpirs.")

    if not analysis.probes.has_mates:
        if asked.ranks != (1,):
            yield Notice("no-effect", "--ranks has no effect: a search for duplicates has no mates to rank.")
        return

    if asked.target_fnirs and not analysis.target_fpirs:
        yield Notice("unanswered", f"--target-fnirs gives no capacity: {too_few}. Pass --target-fpirs.")
    elif asked.target_fnirs and 1 not in asked.ranks:
        yield Notice("no-effect", "--ranks has no effect on --target-fnirs, whose capacities are at rank 1.")

    found = {(capacity.target_rate, capacity.rank) for capacity in analysis.once(capacities)}
    lacking = [
        f"{100 * rate:g}% at rank {rank}"
        for rank in asked.ranks
        for rate in asked.target_rates
        if (rate, rank) not in found
    ]
    if lacking:
        yield Notice(
            "unanswered",
            f"No largest gallery is given for {', '.join(lacking)}: it lies among the sizes whose rates are not known.",
        )
