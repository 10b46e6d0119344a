"""Who is at risk? A row for each owner, with the testers that it is mistaken for and its likely duplicates."""

import csv
import io
import math
from typing import Any

import numpy as np

from riskscale.analysis.base import Analysis, question
from riskscale.analysis.probes import ProbeSet
from riskscale.result import AtRisk, Confuser, Duplicate, OwnerAtRisk
from riskscale.searches import NonMatches

_LISTED = 20


@question
def at_risk(analysis: Analysis) -> AtRisk:
    probes, duplicates = analysis.probes, analysis.once(suspected_duplicates)
    table, nearest = analysis.once(_owner_table)
    times = np.bincount(nearest[nearest >= 0])
    frequent = np.argsort(-times, kind="stable")[:_LISTED]
    head = {name: [None if x != x else x for x in column[:_LISTED].tolist()] for name, column in table.items()}
    confusers = [tuple(probes.summary.tester_id[row[row >= 0]].tolist()) for row in nearest[:_LISTED]]
    owners: Any = (head[name] for name in ("owner", "probes", "risk", "rank1_rate"))
    return AtRisk(
        tuple(map(OwnerAtRisk, *owners, confusers)),
        tuple(Confuser(str(probes.summary.tester_id[n]), int(times[n])) for n in frequent if times[n] > 1),
        tuple(duplicates[: 5 * _LISTED]),
        len(duplicates),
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
    order = np.lexsort((table["rank1_rate"], -np.nan_to_num(table["risk"], nan=np.inf)))
    return {name: column[order] for name, column in table.items()}, nearest[order]


def owners_csv(analysis: Analysis) -> bytes:
    table, text = analysis.once(_owner_table)[0], io.StringIO()
    writer = csv.writer(text)
    writer.writerow(table)
    writer.writerows(zip(*map(_cells, table.values()), strict=True))
    return text.getvalue().encode()


def _cells(column: np.ndarray) -> list[str]:
    if column.dtype.kind == "T":
        return [_inert(text) for text in column.tolist()]
    return [f"{value:.12g}" if value == value else "" for value in column.tolist()]


def _inert(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running text as a formula."""
    risky = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r", "'"))
    return f"'{text}" if risky and not (text[0] == "-" and text[1:].isdecimal()) else text


NEAREST = 3
_MATE_LIKE = 0.6  # Of the way from the other testers up to the mated score.


def nearest_confusers(probes: ProbeSet, owner: np.ndarray) -> np.ndarray:
    """For owners numbered from 0, the positions in ``tester_id`` of those that scored best against them, or -1."""
    summary = probes.summary
    scores, testers = (values[summary.has_mate, :NEAREST] for values in (summary.best_score, summary.best_tester))
    owners, scores, testers = (
        np.broadcast_to(owner[:, None], testers.shape)[testers >= 0],
        scores[testers >= 0],
        testers[testers >= 0],
    )
    order = np.lexsort((testers, -scores, owners))
    first = order[np.sort(np.unique(owners[order] << 32 | testers[order], return_index=True)[1])]
    place = np.arange(len(first)) - np.searchsorted(owners[first], owners[first])
    nearest = np.full((owner.max() + 1, NEAREST), -1)
    nearest[owners[first][place < NEAREST], place[place < NEAREST]] = testers[first][place < NEAREST]
    return nearest


def searchable(non_matches: NonMatches) -> tuple[int, np.ndarray]:
    """How many best scores the search for duplicates uses, and which probes have that many."""
    depth = non_matches.depth(2, 16)
    return depth, non_matches.listed >= depth


def suspected_duplicates(analysis: Analysis) -> list[Duplicate]:
    """Testers that may be an owner enrolled again under another id, the strongest first.

    Say that a probe scores 0.8 against its mate, 0.7 against one tester, and under 0.3 against all the rest. That
    tester is suspect, since it scores as the mate does. It is listed if it is suspect in at least half of the owner's
    clear probes: those in which the mate, or some tester, is far above the rest.
    """
    probes = analysis.probes
    summary, (depth, deep) = probes.summary, searchable(probes.searches.non_matches)
    if not len(rows := np.flatnonzero(probes.usable)[deep]):
        return []
    suspects, best, mated = 2 if depth >= 8 else 1, summary.best_score[rows, :depth], summary.mated_score[rows, None]
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        # The j-th gap between the best scores is about 1/j of the tail's scale.
        gaps = -np.diff(best) * np.arange(1, depth)
        scale = gaps[:, min(suspects, depth - 2) :].mean(axis=1)
        scale = np.median(scale) if depth == 2 else (scale + np.median(np.nan_to_num(scale))) / 2
        lead, own = ((x - best[:, suspects, None]) / np.reshape(scale, (-1, 1)) for x in (best[:, :suspects], mated))
        far = max(3.0, math.log(len(rows)) - 1)
        copy = (best[:, :suspects] == mated) & (mated % 1 != 0) & (gaps[:, suspects:] > 0).all(axis=1, keepdims=True)
        suspect = copy | ((lead > far) & (lead > _MATE_LIKE * own) & (own > _MATE_LIKE * far))
    owner = probes.owner[rows]
    informative = np.bincount(owner, (own[:, 0] > far) | suspect.any(axis=1))
    probe, place = np.nonzero(suspect)
    tester = summary.best_tester[rows[probe], place]
    order = np.lexsort((-mated[probe, 0], -best[probe, place], tester, owner[probe], -lead[probe, place]))
    probe, place, tester = probe[order], place[order], tester[order]
    _, first, count = np.unique(owner[probe] << 32 | tester, return_index=True, return_counts=True)
    sign = summary.settings.sign
    return [
        Duplicate(
            str(summary.probe_subject[rows[probe[at]]]),
            str(summary.tester_id[tester[at]]),
            times,
            *(float(np.clip(sign * x, -1e308, 1e308)) for x in (best[probe[at], place[at]], mated[probe[at], 0])),
        )
        for at, times in sorted(zip(first.tolist(), count.tolist(), strict=True))
        if 2 * times >= informative[owner[probe[at]]]
    ]
