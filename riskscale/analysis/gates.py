"""Does the audit pass its gates? Each is judged on the cautious end of an interval, and fails if there is none."""

from collections.abc import Iterator

from riskscale.analysis.base import Analysis, question
from riskscale.analysis.changes import difference
from riskscale.analysis.cohorts import cohorts
from riskscale.options.gates import Gates
from riskscale.result import Verdict
from riskscale.wording import points


@question
def gates(analysis: Analysis) -> tuple[Verdict, ...]:
    return tuple(_judge(analysis.gates, analysis))


def _judge(gates: Gates, analysis: Analysis) -> Iterator[Verdict]:
    for least in gates.least_rate:
        low = analysis.estimator.estimate("recommended", least.size, least.rank).low
        message = f"The rank-{least.rank} rate at {least.size:,} must be at least {100 * least.rate:g}%, and "
        message += "is not known." if low is None else f"may be as low as {low:.3%}."
        yield Verdict("least_rate", low is not None and low >= least.rate, least.rate, low, message)
    for most in gates.greatest_fpir:
        high = analysis.open_set.alarms.fpir(analysis.probes.summary.settings.sign * most.threshold, most.size).high
        message = (
            f"FPIR at {most.size:,} and a threshold of {most.threshold:g} must be at most {100 * most.fpir:g}%, and "
        )
        message += "is not known." if high is None else f"may be as high as {high:.3%}."
        yield Verdict("greatest_fpir", high is not None and high <= most.fpir, most.fpir, high, message)
    for each in analysis.once(cohorts) if gates.greatest_cohort_ratio else ():
        key, limit = ("miss", analysis.probes.size), gates.greatest_cohort_ratio or 0
        high = next((found.high for found in each.disparities if (found.figure, found.size) == key), None)
        message = f"No group by {each.attribute} may miss over {limit:g} times as often as all do, and "
        message += (
            "there are too few owners or misses to tell."
            if high is None
            else f"one may miss {high:.2f} times as often."
        )
        yield Verdict("greatest_cohort_ratio", high is not None and high <= limit, limit, high, message)
    if gates.no_drop:
        yield _no_drop(analysis)


def _no_drop(analysis: Analysis) -> Verdict:
    """Compare with each earlier audit, and report the one since which a drop is best shown."""
    if not (earlier := analysis.earlier):
        return Verdict("no_drop", True, 0, None, "There is no earlier audit to compare with.")
    changes = {}
    for name, load in earlier:
        if not (before := load()):
            continue
        size = min(before.probes.size, analysis.probes.size)
        if all(each.estimator.rate("recommended", size, 1) is not None for each in (before, analysis)):
            changes[name] = difference(before, analysis, size, 1, among=len(earlier))
    causes = "a scan.zarr is lost, or candidate lists are too short"
    if not changes:
        return Verdict("no_drop", False, 0, None, f"Since {earlier[-1][0]}, a drop cannot be judged: {causes}.")
    name, change = min(changes.items(), key=lambda item: item[1].high)
    best = f", the best of {len(changes)} earlier audits" if len(changes) > 1 else ""
    message = (
        f"Since {name}{best}, the rank-1 rate at {change.size:,} has changed by {points(change.difference)} "
        f"points ({points(change.low)} to {points(change.high)}): {change.verdict}."
    )
    if others := [each for each, _ in earlier if each not in changes]:
        message += f" It could not be compared with {', '.join(others)}: {causes}."
    if change.verdict == "worse":
        message += " To accept the new rate, give later audits this one as --baseline."
    return Verdict("no_drop", change.verdict != "worse", 0, change.high, message)
