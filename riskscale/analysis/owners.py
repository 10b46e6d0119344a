"""Who is at risk? A row for each owner, with the testers that it is mistaken for and its likely duplicates."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from riskscale.analysis.base import Analysis, without_mates
from riskscale.analysis.confusers import nearest_confusers, suspected_duplicates
from riskscale.analysis.owner_effect import owner_effect
from riskscale.analysis.probes import ProbeSet
from riskscale.result import AtRisk, Confuser, Duplicate, OwnerAtRisk
from riskscale.summary import NO_TESTER
from riskscale.text.spreadsheets import as_csv

# result.json must stay small, so it has only the heads of the lists.
_LISTED_OWNERS = 20  # And as many confusers.
_LISTED_DUPLICATES = 100

_LEAST_DIVISOR = 1e-9  # A weight would be 0 / 0 for an owner with no counted probe, at a correlation of 1.
_RATE_DECIMALS = 12  # Rates that differ only by rounding must tie, so that risk settles their order.


class _OwnerTable(NamedTuple):
    """A row for each owner, the most at risk first."""

    columns: dict[str, np.ndarray]  # Those of owners.csv, in order.
    confusers: np.ndarray  # Positions in ``tester_id``, or ``NO_TESTER``.


@without_mates(AtRisk(owners=(), confusers=(), suspected_duplicates=(), suspected_duplicate_count=0))
def at_risk(analysis: Analysis) -> AtRisk:
    return _heads_of_lists(analysis, most_owners=_LISTED_OWNERS, most_duplicates=_LISTED_DUPLICATES)


def whole_at_risk(analysis: Analysis) -> AtRisk:
    return _heads_of_lists(analysis, most_owners=None, most_duplicates=None)


def owners_csv(analysis: Analysis) -> bytes:
    table = analysis.once(_owner_table)
    return as_csv(table.columns)


def _heads_of_lists(analysis: Analysis, most_owners: int | None, most_duplicates: int | None) -> AtRisk:
    """None stands for the whole of a list."""
    tester_id = analysis.probes.summary_with_mates.tester_id
    duplicates = analysis.once(suspected_duplicates)
    table = analysis.once(_owner_table)
    effect = analysis.once(owner_effect)
    return AtRisk(
        owners=tuple(_worst_owners(table, tester_id, most_owners)),
        confusers=_frequent_confusers(table.confusers, tester_id, most_owners),
        suspected_duplicates=tuple(duplicates[:most_duplicates]),
        suspected_duplicate_count=len(duplicates),
        owner_correlation=effect.correlation,
        owner_p_value=effect.p_value,
    )


def _worst_owners(table: _OwnerTable, tester_id: np.ndarray, most: int | None) -> Iterator[OwnerAtRisk]:
    wanted = ("owner", "probes", "risk", "rank1_rate", "expected_miss_rate")
    columns = {name: table.columns[name][:most].tolist() for name in wanted}
    for row, confusers in enumerate(table.confusers[:most]):
        confuser_ids = tester_id[confusers[confusers != NO_TESTER]]
        yield OwnerAtRisk(
            owner=columns["owner"][row],
            probes=columns["probes"][row],
            risk=_none_if_nan(columns["risk"][row]),
            rank1_rate=_none_if_nan(columns["rank1_rate"][row]),
            confusers=tuple(confuser_ids.tolist()),
            expected_miss_rate=_none_if_nan(columns["expected_miss_rate"][row]),
        )


def _none_if_nan(value: float) -> float | None:
    return None if math.isnan(value) else value


def _frequent_confusers(confusers: np.ndarray, tester_id: np.ndarray, most: int | None) -> tuple[Confuser, ...]:
    """The testers that are among the nearest of several owners."""
    owners_per_tester = np.bincount(confusers[confusers != NO_TESTER])
    most_frequent_first = np.argsort(-owners_per_tester, kind="stable")[:most]
    return tuple(
        Confuser(tester=str(tester_id[tester]), owners=int(owners_per_tester[tester]))
        for tester in most_frequent_first
        if owners_per_tester[tester] > 1
    )


def _owner_table(analysis: Analysis) -> _OwnerTable:
    probes = analysis.probes
    summary = probes.summary_with_mates
    duplicates = analysis.once(suspected_duplicates)
    _, first_probe, owner = np.unique(probes.owner[summary.has_mate], return_index=True, return_inverse=True)
    owner_ids = summary.probe_subject[summary.has_mate][first_probe]

    columns = {"owner": owner_ids, **_counts_and_rates(probes, owner)}
    confusers = nearest_confusers(probes, owner)
    columns |= _confuser_columns(confusers, summary.tester_id)
    columns["suspected_duplicate"] = _strongest_duplicate(owner_ids, duplicates)
    counted_per_owner = np.bincount(owner[probes.counted[summary.has_mate]], minlength=len(owner_ids))
    correlation = analysis.once(owner_effect).correlation or 0.0
    columns["expected_miss_rate"] = _expected_miss_rate(columns["rank1_rate"], counted_per_owner, correlation)
    if summary.returned_place is not None:
        columns["lost_mates"] = np.bincount(owner, probes.lost_mates[summary.has_mate])

    order = _most_at_risk_first(columns)
    return _OwnerTable(columns={name: column[order] for name, column in columns.items()}, confusers=confusers[order])


def _counts_and_rates(probes: ProbeSet, owner: np.ndarray) -> dict[str, np.ndarray]:
    """Counts and risk are means over the usable probes. The rank-1 rate also counts failed probes, as misses.

    ``owner`` numbers the mated probes' owners from 0.
    """
    summary = probes.summary_with_mates
    probes_per_owner = np.bincount(owner)
    owners = len(probes_per_owner)
    owner_of_usable = owner[probes.usable[summary.has_mate]]
    usable_per_owner = np.bincount(owner_of_usable, minlength=owners)
    failed_per_owner = np.bincount(owner[probes.failed[summary.has_mate]], minlength=owners)

    testers = probes.searches.non_matches.testers
    # Ties count half. The count is not known for a mate beyond its candidate list.
    testers_above_mate = np.where(summary.censored, np.nan, summary.above + summary.tied / 2)[probes.usable]
    rank_1_hits = probes.searches.hits(probes.size, 1)
    return {
        "probes": probes_per_owner,
        "failed_probes": failed_per_owner,
        "testers": _mean_per_owner(testers, owner_of_usable, usable_per_owner),
        "mean_count": _mean_per_owner(testers_above_mate, owner_of_usable, usable_per_owner),
        "risk": _mean_per_owner(testers_above_mate / testers, owner_of_usable, usable_per_owner),
        "rank1_rate": _mean_per_owner(rank_1_hits, owner_of_usable, usable_per_owner + failed_per_owner),
    }


def _mean_per_owner(values: np.ndarray, owner: np.ndarray, probes_per_owner: np.ndarray) -> np.ndarray:
    """NaN for an owner with no probes."""
    rising = np.argsort(values)  # The last bit of a sum depends on its order, and can settle a tie.
    total_per_owner = np.bincount(owner[rising], weights=values[rising], minlength=len(probes_per_owner))
    return total_per_owner / np.where(probes_per_owner > 0, probes_per_owner, np.nan)


def _confuser_columns(confusers: np.ndarray, tester_id: np.ndarray) -> dict[str, np.ndarray]:
    id_or_blank = np.append(tester_id, "")  # As an index, NO_TESTER picks the last.
    return {f"confuser_{place}": id_or_blank[testers] for place, testers in enumerate(confusers.T, start=1)}


def _strongest_duplicate(owner_ids: np.ndarray, duplicates: list[Duplicate]) -> np.ndarray:
    """A tester's id for each owner, or a blank. ``duplicates`` has the strongest first."""
    tester_by_owner: dict[str, str] = {}
    for duplicate in duplicates:
        tester_by_owner.setdefault(duplicate.owner, duplicate.tester)
    return np.array([tester_by_owner.get(owner_id, "") for owner_id in owner_ids.tolist()], owner_ids.dtype)


def _expected_miss_rate(rank_1_rate: np.ndarray, probes_per_owner: np.ndarray, correlation: float) -> np.ndarray:
    """Each owner's own miss rate, moved towards everyone's (docs/reports.md, "Owners at risk").

    Its own gets the weight nρ / (1 + (n − 1)ρ): more, the more probes n it has, and the more that owners differ.
    """
    overall_miss_rate = 1 - float(np.nansum(rank_1_rate * probes_per_owner) / probes_per_owner.sum())
    own_miss_rate = np.nan_to_num(1 - rank_1_rate)
    divisor = np.maximum(1 + (probes_per_owner - 1) * correlation, _LEAST_DIVISOR)
    own_weight = probes_per_owner * correlation / divisor
    expected = overall_miss_rate + own_weight * (own_miss_rate - overall_miss_rate)
    return expected.round(_RATE_DECIMALS)


def _most_at_risk_first(columns: dict[str, np.ndarray]) -> np.ndarray:
    """By expected miss rate, then by risk, which counts as the highest where it is not known, then by rank-1 rate."""
    risk = np.nan_to_num(columns["risk"], nan=np.inf)
    return np.lexsort((columns["rank1_rate"], -risk, -columns["expected_miss_rate"]))  # The last key comes first.
