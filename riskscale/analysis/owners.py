"""Who is at risk? A row for each owner, with the testers that it is mistaken for and its likely duplicates."""

from typing import Any

import numpy as np

from riskscale.analysis.base import Analysis, without_mates
from riskscale.analysis.confusers import nearest_confusers, suspected_duplicates
from riskscale.result import AtRisk, Confuser, OwnerAtRisk
from riskscale.text.spreadsheets import as_csv

_LISTED = 20  # Owners and confusers in result.json, which must stay small.
_LISTED_DUPLICATES = 100
_SHUFFLES, _SHUFFLED_PROBES = 499, 20_000


@without_mates(AtRisk((), (), (), 0))
def at_risk(analysis: Analysis) -> AtRisk:
    return _lists(analysis, _LISTED, _LISTED_DUPLICATES)


def whole_at_risk(analysis: Analysis) -> AtRisk:
    return _lists(analysis, None, None)


def _lists(analysis: Analysis, most: int | None, most_duplicates: int | None) -> AtRisk:
    tester_id = analysis.probes.summary.tester_id
    duplicates = analysis.once(suspected_duplicates)
    table, nearest = analysis.once(_owner_table)

    def column(name: str) -> list[Any]:
        return [None if value != value else value for value in table[name][:most].tolist()]

    confusers = [tuple(tester_id[row[row >= 0]].tolist()) for row in nearest[:most]]
    columns = (*map(column, ("owner", "probes", "risk", "rank1_rate")), confusers, column("expected_miss_rate"))
    times = np.bincount(nearest[nearest >= 0])
    frequent = np.argsort(-times, kind="stable")[:most]
    correlation, p_value = analysis.once(_owner_effect)
    return AtRisk(
        owners=tuple(OwnerAtRisk(*row) for row in zip(*columns, strict=True)),
        confusers=tuple(Confuser(str(tester_id[n]), int(times[n])) for n in frequent if times[n] > 1),
        suspected_duplicates=tuple(duplicates[:most_duplicates]),
        suspected_duplicate_count=len(duplicates),
        owner_correlation=correlation,
        owner_p_value=p_value,
    )


def _owner_table(analysis: Analysis) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Counts and risk are means over the usable probes. The rank-1 rate also counts failed probes, as misses."""
    probes, duplicates = analysis.probes, analysis.once(suspected_duplicates)
    summary, searches = probes.summary, probes.searches
    _, first, owner = np.unique(probes.owner[summary.has_mate], return_index=True, return_inverse=True)
    owners = summary.probe_subject[summary.has_mate][first]
    testers, count = (
        searches.non_matches.testers,
        np.where(summary.censored, np.nan, summary.above + summary.tied / 2)[probes.usable],
    )
    usable, failed = owner[probes.usable[summary.has_mate]], owner[probes.failed[summary.has_mate]]
    scored, failures = np.bincount(usable, minlength=len(owners)), np.bincount(failed, minlength=len(owners))

    def mean(values: np.ndarray, among: np.ndarray = scored) -> np.ndarray:
        order = np.argsort(values)  # The last bit of a sum depends on its order, and can settle a tie.
        return np.bincount(usable[order], values[order], len(owners)) / np.where(among > 0, among, np.nan)

    table = {
        "owner": owners,
        "probes": np.bincount(owner),
        "failed_probes": failures,
        "testers": mean(testers),
        "mean_count": mean(count),
        "risk": mean(count / testers),
        "rank1_rate": mean(searches.hits(searches.size, 1), scored + failures),
    }
    nearest, names = nearest_confusers(probes, owner), np.append(summary.tester_id, "")
    table |= {f"confuser_{place + 1}": names[column] for place, column in enumerate(nearest.T)}
    double = {duplicate.owner: duplicate.tester for duplicate in reversed(duplicates)}
    table["suspected_duplicate"] = np.array([double.get(name, "") for name in owners.tolist()], owners.dtype)
    # An owner's own record counts for more the more probes it has, and the more that owners differ.
    correlation, counted = analysis.once(_owner_effect)[0] or 0.0, scored + failures
    usual = 1 - float(np.nansum(table["rank1_rate"] * counted) / counted.sum())
    weight = counted * correlation / np.maximum(1 + (counted - 1) * correlation, 1e-9)
    table["expected_miss_rate"] = (usual + weight * (np.nan_to_num(1 - table["rank1_rate"]) - usual)).round(12)
    worst_first = [table["rank1_rate"], -np.nan_to_num(table["risk"], nan=np.inf), -table["expected_miss_rate"]]
    order = np.lexsort(worst_first)
    return {name: column[order] for name, column in table.items()}, nearest[order]


def _owner_effect(analysis: Analysis) -> tuple[float | None, float | None]:
    """The correlation between the misses of one owner's searches, and the chance of it if owners did not differ.

    Both are None unless several owners have several probes, some of which miss. The chance is found by
    shuffling the misses among the probes.
    """
    probes, missed = analysis.probes, np.ones(len(analysis.probes.owner))
    missed[probes.usable] -= probes.searches.hits(probes.size, 1)
    repeated = probes.counted & (np.bincount(probes.owner, probes.counted)[probes.owner] > 1)
    order = np.lexsort((missed[repeated], probes.owner[repeated]))[:_SHUFFLED_PROBES]
    _, starts, sizes = np.unique(probes.owner[repeated][order], return_index=True, return_counts=True)
    missed = missed[repeated][order]
    if len(sizes) < 2 or np.ptp(missed) < 1e-9:
        return None, None
    missed -= missed.mean()

    def between(values: np.ndarray) -> float:
        return float((np.add.reduceat(values, starts) ** 2 / sizes).sum())

    # The intraclass correlation, by a one-way analysis of variance.
    among, within = between(missed) / (len(sizes) - 1), (missed @ missed - between(missed)) / (len(missed) - len(sizes))
    typical = (len(missed) - sizes @ sizes / len(missed)) / (len(sizes) - 1)
    correlation = float(np.clip((among - within) / (among + (typical - 1) * within), 0, 1))
    rng, seen = np.random.default_rng(probes.summary.settings.seed), between(missed) - 1e-9
    return correlation, (1 + sum(between(rng.permutation(missed)) >= seen for _ in range(_SHUFFLES))) / (1 + _SHUFFLES)


def owners_csv(analysis: Analysis) -> bytes:
    return as_csv(analysis.once(_owner_table)[0])
