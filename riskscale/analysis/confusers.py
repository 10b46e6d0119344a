"""Whom each owner is mistaken for, and which of those testers may be the owner under another id."""

import math

import numpy as np

from riskscale.analysis.base import Analysis
from riskscale.analysis.probes import ProbeSet
from riskscale.models.searches import NonMatches
from riskscale.result import Duplicate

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
