"""What does the user's own index lose, and whose mates are they?"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from riskscale.analysis.base import Analysis
from riskscale.analysis.cohorts import cohorts
from riskscale.analysis.deployed import best_case
from riskscale.analysis.intervals import precision, wilson_ends
from riskscale.analysis.open_set import open_set, operating_points
from riskscale.analysis.probes import ProbeSet
from riskscale.errors import Notice
from riskscale.findings import Loss
from riskscale.result import GroupLoss, LostOwner, Returned

_LISTED_OWNERS = 100  # result.json must stay small.
_MOST_LOST = 0.9  # Of the mates that an exact search puts first. No index in use is as bad as that.


def returned(analysis: Analysis) -> Returned | None:
    deployed = analysis.deployed
    if deployed is analysis:
        return None
    probes = analysis.probes
    sizes_and_ranks = product(analysis.sizes, analysis.asked.ranks)
    lost_owners = _lost_owners(probes)
    return Returned(
        **vars(_loss(deployed.probes, probes.counted)),
        size=probes.size,
        list_length=probes.summary_with_mates.list_length,
        predictions=tuple(deployed.estimator.prediction("recommended", size, rank) for size, rank in sizes_and_ranks),
        open_set=tuple(row for row in open_set(deployed) if row.model == "recommended"),
        operating_points=deployed.once(operating_points),
        cohorts=deployed.once(cohorts),
        losses_by_group=tuple(_losses_by_group(deployed)),
        lost_owners=tuple(lost_owners[:_LISTED_OWNERS]),
        lost_owner_count=len(lost_owners),
    )


def _loss(deployed: ProbeSet, chosen: np.ndarray) -> Loss:
    """Of some counted probes. Intervals take one owner's probes together."""
    exact = deployed.exact
    assert exact
    _, owner = np.unique(exact.owner[chosen], return_inverse=True)
    rank1 = precision(owner, deployed.rank_1_hits[chosen])
    is_lost = exact.lost_mates[chosen]
    lost = precision(owner, is_lost.astype(np.float64))
    exact_rank1 = float(exact.rank_1_hits[chosen].mean())
    rank1_low, rank1_high = wilson_ends(*rank1)
    lost_low, lost_high = wilson_ends(*lost)
    misses = 1 - rank1.rate
    return Loss(
        mated_probes=len(owner),
        rank1=rank1.rate,
        rank1_low=rank1_low,
        rank1_high=rank1_high,
        exact_rank1=exact_rank1,
        lost_mates=int(is_lost.sum()),
        lost_share=lost.rate,
        lost_low=lost_low,
        lost_high=lost_high,
        index_share=max(0.0, exact_rank1 - rank1.rate) / misses if misses else None,
    )


def _losses_by_group(deployed: Analysis) -> Iterator[GroupLoss]:
    for grouping in deployed.groupings:
        for number, name in enumerate(grouping.names):
            members = deployed.probes.counted & (grouping.of_probe == number)
            if members.any():
                yield GroupLoss(**vars(_loss(deployed.probes, members)), attribute=grouping.attribute, name=name)


def _lost_owners(probes: ProbeSet) -> list[LostOwner]:
    """Those with the most lost mates first, and then those with the fewest probes."""
    lost = np.bincount(probes.owner, probes.lost_mates).astype(int)
    searches = np.bincount(probes.owner, probes.counted).astype(int)
    _, first_probe = np.unique(probes.owner, return_index=True)
    worst_first = np.lexsort((searches, -lost))[: np.count_nonzero(lost)]
    owner_ids = probes.summary.probe_subject[first_probe[worst_first]].tolist()
    return list(map(LostOwner, owner_ids, searches[worst_first].tolist(), lost[worst_first].tolist()))


def doubts_about_index(analysis: Analysis) -> Iterator[Notice]:
    figures = analysis.once(returned)
    if figures and figures.lost_share > _MOST_LOST * figures.exact_rank1 > 0:
        yield Notice(
            "lists-do-not-match",
            f"The lists of --returned lack {figures.lost_mates:,} mates, nearly all that an exact search puts first. "
            "Check that they are of these probes and this gallery, with the rows in the same order.",
        )


def about_index(analysis: Analysis) -> Iterator[Notice]:
    """For an audit with an index's lists, or of nothing but such lists."""
    summary = analysis.probes.summary_with_mates
    if analysis.may_be_approximate:
        yield Notice(
            "approximate-search",
            "These forecasts rest on candidate lists alone. If an approximate index returned them, it will lose more "
            "mates as the gallery grows, and the forecasts are too good. Audit the features with --returned or, if "
            "the search was exact, pass --exhaustive.",
        )
    elif analysis.asked.exhaustive and summary.histogram.is_known:
        yield Notice(
            "no-effect", "--exhaustive has no effect: it is for candidate lists, and this input has every score."
        )
    figures = analysis.once(returned)
    if figures is None:
        return
    if figures.rank1_low > figures.exact_rank1:
        yield Notice(
            "better-than-exact",
            "The index puts more mates first than an exact search does. It may settle ties in their favour, search "
            "only a part of the gallery, or hold the probes themselves or other records of their people.",
        )
    if max(analysis.sizes) > analysis.probes.size:
        yield best_case(analysis.probes.size)
    asked_ranks = [*analysis.asked.ranks, *(gate.rank for gate in analysis.gates.least_rate)]
    asked_ranks += [gate.rank for gate in analysis.gates.greatest_fnir]
    if max(asked_ranks) > summary.list_length:
        yield Notice(
            "short-lists",
            f"The lists of --returned hold at most {summary.list_length:,} subjects. Through the index, the figures at "
            "any later rank are those at that one.",
        )
