"""Which of several audits is best at a size, and which of the differences are real?"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, combinations, islice, product
from typing import Any

from riskscale.analysis.base import Analysis
from riskscale.analysis.changes import comparison, difference, open_set_differences
from riskscale.analysis.common_ground import common_ground
from riskscale.analysis.thresholds import OpenSet
from riskscale.errors import InputError, Notice
from riskscale.options.audit import CompareOptions
from riskscale.result import Comparison, Ranked


def ranked(audits: dict[str, Analysis], asked: CompareOptions) -> Comparison:
    first_two = dict(islice(audits.items(), 2))
    if not all(audit.probes.has_mates for audit in audits.values()):
        if len(audits) > 2:
            raise InputError("A search for duplicates has no rates to rank. Compare such searches two at a time.")
        return comparison(first_two, asked)
    ground = common_ground(audits)
    sizes = asked.sizes or (min(audit.probes.size for audit in audits.values()),)
    cases = [(1, target) for target in asked.target_fpirs or ground.usual_target]
    cases += [(rank, None) for rank in asked.ranks]
    if any(audit.probes.stranger_gap for audit in audits.values()):
        audits = {name: audit.by_strangers for name, audit in audits.items()}
    rankings = [list(_ranking(audits, size, *case)) for size, case in product(sizes, cases)]
    found = replace(comparison(first_two, asked), ranking=tuple(chain.from_iterable(rankings)))
    if len(audits) == 2:
        return found

    notices = [*found.warnings, *ground.notices(thresholds=())]
    if asked.thresholds:
        message = "--thresholds has no effect on a ranking. To compare FPIR at a threshold, give two audits at a time."
        notices.append(Notice("no-effect", message))
    if left_out := [name for name in audits if any(name not in {row.audit for row in rows} for rows in rankings)]:
        notices.append(Notice("unanswered", f"Some figures are not known, and not ranked, for: {', '.join(left_out)}."))
    return replace(found, warnings=tuple(dict.fromkeys(notices)))


def _ranking(audits: dict[str, Analysis], size: int, rank: int, target: float | None) -> Iterator[Ranked]:
    """An audit that cannot give the figure is left out."""
    found: dict[str, Any] = {}
    for name, each in audits.items():
        if target is None:
            rate = each.estimator.prediction("recommended", size, rank)
            found[name] = rate.rate, rate.low, rate.high, rate.untested
        elif row := each.open_set.once(OpenSet.operating_point, target, size, 1).rates:
            found[name] = row.fnir, row.fnir_low, row.fnir_high, row.untested
    names = [name for name in found if found[name][0] is not None]
    names.sort(key=lambda name: found[name][0], reverse=target is None)
    pairs = list(combinations(names, 2))

    def beats(better: str, worse: str) -> bool:
        both, chance = (audits[worse], audits[better]), 0.025 / len(pairs)
        if target is None:
            return difference(*both, size, rank, chance).verdict == "better"
        return next(open_set_differences(*both, size, [target], (), chance)).verdict == "better"

    for name in names:
        *estimate, untested = found[name]
        beaten = tuple(worse for better, worse in pairs if better == name and beats(better, worse))
        case = "rate" if target is None else "fnir", size, rank, target
        yield Ranked(*case, name, size <= audits[name].probes.size, *estimate, beaten, untested)  # type: ignore[call-arg]
