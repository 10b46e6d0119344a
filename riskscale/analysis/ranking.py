"""Which of several audits is best at a size, and which of the differences are real?"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from math import comb
from typing import NamedTuple

from riskscale.analysis.base import Analysis
from riskscale.analysis.changes import USUAL_CHANCE, difference, open_set_differences
from riskscale.analysis.common_ground import common_ground
from riskscale.analysis.comparison import comparison
from riskscale.analysis.intervals import Estimate, KnownEstimate
from riskscale.analysis.thresholds import fnir_of
from riskscale.errors import InputError, Notice
from riskscale.findings import BETTER
from riskscale.options.audit import CompareOptions
from riskscale.result import Comparison, Ranked


class _Contender(NamedTuple):
    name: str
    audit: Analysis
    estimate: KnownEstimate  # Of the figure that the audits are ranked by.
    untested: bool


def ranked(audits: dict[str, Analysis], asked: CompareOptions) -> Comparison:
    """The comparison of the first two audits, with a ranking of them all."""
    first_two = dict(islice(audits.items(), 2))
    if not all(audit.probes.has_mates for audit in audits.values()):
        if len(audits) > 2:
            raise InputError("A search for duplicates has no rates to rank. Compare such searches two at a time.")
        return comparison(first_two, asked)

    ground = common_ground(audits)
    sizes = asked.sizes or (min(audit.probes.size for audit in audits.values()),)
    targets = asked.target_fpirs or ground.usual_target
    rankings = _rankings(audits, sizes, asked.ranks, targets)
    compared = replace(comparison(first_two, asked), ranking=tuple(chain.from_iterable(rankings)))
    if len(audits) == 2:
        return compared
    notices = [*compared.warnings, *ground.notices(thresholds=()), *ground.about_forecasts(max(sizes))]
    notices += _not_ranked(audits, rankings, asked)
    return replace(compared, warnings=tuple(dict.fromkeys(notices)))


def _rankings(
    audits: dict[str, Analysis], sizes: tuple[int, ...], ranks: tuple[int, ...], targets: tuple[float, ...]
) -> list[list[Ranked]]:
    """At each size, by FNIR at each target FPIR and then by the rate at each rank."""
    # If FPIR goes by the strangers in one audit, it must in all, or that alone would set them apart.
    if any(audit.probes.stranger_gap for audit in audits.values()):
        audits = {name: audit.by_strangers for name, audit in audits.items()}
    rankings = []
    for size in sizes:
        for target in targets:
            rankings.append(list(_ranking(audits, size, rank=1, target_fpir=target)))
        for rank in ranks:
            rankings.append(list(_ranking(audits, size, rank, target_fpir=None)))
    return rankings


def _not_ranked(audits: dict[str, Analysis], rankings: list[list[Ranked]], asked: CompareOptions) -> Iterator[Notice]:
    if asked.thresholds:
        message = "--thresholds has no effect on a ranking. To compare FPIR at a threshold, give two audits at a time."
        yield Notice("no-effect", message)
    names_by_ranking = [{row.audit for row in ranking} for ranking in rankings]
    left_out = [name for name in audits if not all(name in names for names in names_by_ranking)]
    if left_out:
        yield Notice("unanswered", f"Some figures are not known, and not ranked, for: {', '.join(left_out)}.")


def _ranking(audits: dict[str, Analysis], size: int, rank: int, target_fpir: float | None) -> Iterator[Ranked]:
    """The best first: by FNIR at the target FPIR or, without one, by the identification rate."""
    by_rate = target_fpir is None
    contenders = _contenders(audits, size, rank, target_fpir)
    best_first = sorted(contenders, key=lambda contender: contender.estimate.rate, reverse=by_rate)
    pairs = max(1, comb(len(best_first), 2))
    chance_per_pair = USUAL_CHANCE / pairs  # Bonferroni's correction.
    for place, contender in enumerate(best_first):
        beaten = tuple(
            rival.name
            for rival in best_first[place + 1 :]
            if _is_significantly_better(contender.audit, rival.audit, size, rank, target_fpir, chance_per_pair)
        )
        yield Ranked(
            figure="rate" if by_rate else "fnir",
            size=size,
            rank=rank,
            target_fpir=target_fpir,
            audit=contender.name,
            measured=size <= contender.audit.probes.size,
            value=contender.estimate.rate,
            low=contender.estimate.low,
            high=contender.estimate.high,
            better_than=beaten,
            untested=contender.untested,
        )


def _contenders(audits: dict[str, Analysis], size: int, rank: int, target_fpir: float | None) -> Iterator[_Contender]:
    """An audit that cannot give the figure is left out."""
    for name, audit in audits.items():
        if target_fpir is None:
            prediction = audit.estimator.prediction("recommended", size, rank)
            estimate = Estimate(prediction.rate, prediction.low, prediction.high).if_known()
            untested = prediction.untested
        else:
            rates = audit.open_set.rates_at_target(target_fpir, size)
            estimate = fnir_of(rates).if_known()
            untested = rates is not None and rates.untested
        if estimate is not None:
            yield _Contender(name=name, audit=audit, estimate=estimate, untested=untested)


def _is_significantly_better(
    audit: Analysis, rival: Analysis, size: int, rank: int, target_fpir: float | None, chance: float
) -> bool:
    if target_fpir is None:
        change = difference(old=rival, new=audit, size=size, rank=rank, chance=chance)
    else:
        [change] = open_set_differences(
            old=rival, new=audit, size=size, targets=[target_fpir], thresholds=(), chance=chance
        )
    return change.verdict == BETTER
