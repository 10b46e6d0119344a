"""Conditions that an audit must meet. Each is judged on the cautious end of an interval, and fails if there is none."""

from collections.abc import Iterator

from riskscale.analysis.changes import analysis_of, difference
from riskscale.analysis.rates import Analysis
from riskscale.audit.folder import SUMMARY, AuditFolder
from riskscale.audit.history import audits_under
from riskscale.data.stores import read_mark
from riskscale.errors import InputError
from riskscale.options import PathLike
from riskscale.options.gates import Gates
from riskscale.result import Cohorts, Verdict
from riskscale.runtime.location import Location
from riskscale.wording import points


def earlier_audits(out: Location, previous: PathLike | None, baseline: PathLike | None) -> list[Location]:
    """The audits that ``no_drop`` compares with: the one named, or those that passed in a folder of audits.

    A ``baseline`` counts even if it failed, and audits that finished before it do not count.
    """
    accepted = None if baseline is None else Location.of(baseline)
    if accepted == out:
        return []
    folder = out.parent if previous is None else Location.of(previous)
    if previous is not None and folder != out and (named := AuditFolder(folder)).is_finished and named.is_audit:
        found = [(folder, named.result())]
    elif not (found := audits_under(folder, but=out)) and folder != out.parent:
        raise InputError(f"--previous {folder} holds no other finished audit. Name one, or a folder of them.")
    if accepted:
        start = AuditFolder(accepted).result().provenance.finished, accepted.name
        return [accepted, *(at for at, old in found if old.passed and (old.provenance.finished, at.name) > start)]
    # If none passed, a drop must still be noticed.
    return [at for at, old in found if old.passed] or [at for at, _ in found]


def judge(gates: Gates, analysis: Analysis, cohorts: tuple[Cohorts, ...], earlier: list[Location]) -> Iterator[Verdict]:
    for least in gates.least_rate:
        low = analysis.estimator.estimate("recommended", least.size, least.rank).low
        message = f"The rank-{least.rank} rate at {least.size:,} must be at least {100 * least.rate:g}%, and "
        message += "is not known." if low is None else f"may be as low as {low:.3%}."
        yield Verdict("least_rate", low is not None and low >= least.rate, least.rate, low, message)
    for most in gates.greatest_fpir:
        high = analysis.open_set.alarms.fpir(analysis.sample.summary.settings.sign * most.threshold, most.size).high
        message = (
            f"FPIR at {most.size:,} and a threshold of {most.threshold:g} must be at most {100 * most.fpir:g}%, and "
        )
        message += "is not known." if high is None else f"may be as high as {high:.3%}."
        yield Verdict("greatest_fpir", high is not None and high <= most.fpir, most.fpir, high, message)
    for each in cohorts if gates.greatest_cohort_ratio else ():
        key, limit = ("miss", analysis.sample.size), gates.greatest_cohort_ratio or 0
        high = next((found.high for found in each.disparities if (found.figure, found.size) == key), None)
        message = f"No group by {each.attribute} may miss over {limit:g} times as often as all do, and "
        message += (
            "there are too few owners or misses to tell."
            if high is None
            else f"one may miss {high:.2f} times as often."
        )
        yield Verdict("greatest_cohort_ratio", high is not None and high <= limit, limit, high, message)
    if gates.no_drop:
        yield _no_drop(analysis, earlier)


def _no_drop(analysis: Analysis, earlier: list[Location]) -> Verdict:
    """Compare with each earlier audit, and report the one since which a drop is best shown."""
    if not earlier:
        return Verdict("no_drop", True, 0, None, "There is no earlier audit to compare with.")
    changes = {}
    for folder in earlier:
        if not read_mark(AuditFolder(folder).output.current() / SUMMARY):
            continue
        before = analysis_of(folder)
        size = min(before.sample.size, analysis.sample.size)
        if all(each.estimator.rate("recommended", size, 1) is not None for each in (before, analysis)):
            changes[folder] = difference(before, analysis, size, 1, among=len(earlier))
    causes = f"a {SUMMARY} is lost, or candidate lists are too short"
    if not changes:
        return Verdict("no_drop", False, 0, None, f"Since {earlier[-1].name}, a drop cannot be judged: {causes}.")
    folder, change = min(changes.items(), key=lambda item: item[1].high)
    best = f", the best of {len(changes)} earlier audits" if len(changes) > 1 else ""
    message = (
        f"Since {folder.name}{best}, the rank-1 rate at {change.size:,} has changed by {points(change.difference)} "
        f"points ({points(change.low)} to {points(change.high)}): {change.verdict}."
    )
    if others := [each.name for each in earlier if each not in changes]:
        message += f" It could not be compared with {', '.join(others)}: {causes}."
    if change.verdict == "worse":
        message += " To accept the new rate, give later audits this one as --baseline."
    return Verdict("no_drop", change.verdict != "worse", 0, change.high, message)
