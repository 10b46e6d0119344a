"""What do the gates require of one threshold? Each gate is judged apart, but only one threshold is deployed."""

from typing import NamedTuple

from riskscale.analysis.base import Analysis
from riskscale.analysis.changes import fpir_at_threshold
from riskscale.analysis.intervals import Estimate
from riskscale.options.gates import Gates

MISSES = "misses"
FALSE_ALARMS = "false alarms"


class ForTarget(NamedTuple):
    """Stands for whichever threshold gives this FPIR at this size."""

    size: int
    fpir: float


class Limit(NamedTuple):
    errors: str  # MISSES or FALSE_ALARMS.
    most: float
    size: int
    rank: int
    threshold: float | ForTarget  # At which the gate sets it, in the user's units.

    def estimate(self, analysis: Analysis, user_threshold: float) -> Estimate:
        """Of the rate that it limits, at some other threshold."""
        if self.errors == FALSE_ALARMS:
            return fpir_at_threshold(analysis, self.size, user_threshold)  # As the gate greatest_fpir has it.
        threshold = analysis.probes.summary.settings.direction.from_user(user_threshold)
        return analysis.open_set.fnir(threshold, self.size, self.rank)


def limits_of(gates: Gates) -> list[Limit]:
    """A gate on FNIR at a target FPIR sets two."""
    limits = [Limit(FALSE_ALARMS, gate.fpir, gate.size, 1, gate.threshold) for gate in gates.greatest_fpir]
    for gate in gates.greatest_fnir:
        if gate.fpir is None:
            assert gate.threshold is not None
            limits.append(Limit(MISSES, gate.fnir, gate.size, gate.rank, gate.threshold))
        else:
            for_target = ForTarget(gate.size, gate.fpir)
            limits.append(Limit(MISSES, gate.fnir, gate.size, gate.rank, for_target))
            limits.append(Limit(FALSE_ALARMS, gate.fpir, gate.size, 1, for_target))
    return limits


def binding(limits: list[Limit], deployed: set[float | ForTarget]) -> list[Limit]:
    """Those that the deployed threshold must meet. ``deployed`` has the names that it goes by in the gates.

    Another threshold that has limits on both errors is a plan of its own, as for a smaller gallery or a second use.
    Its limits are left out, so long as the deployed threshold has both too.
    """

    def limits_both(thresholds: set[float | ForTarget]) -> bool:
        return {limit.errors for limit in limits if limit.threshold in thresholds} == {MISSES, FALSE_ALARMS}

    if not limits_both(deployed):
        return limits
    return [limit for limit in limits if limit.threshold in deployed or not limits_both({limit.threshold})]
