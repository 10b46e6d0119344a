"""Whom each owner is mistaken for, and which of those may be the owner under another id."""

import math

import numpy as np

from riskscale.audit.sample import Sample
from riskscale.models.base import Rivals
from riskscale.result import Duplicate

NEAREST = 3
_MATE_LIKE = 0.6  # Of the way from the other testers up to the mated score.


def nearest_confusers(sample: Sample, owner: np.ndarray) -> np.ndarray:
    """For owners numbered from 0, the positions in ``tester_id`` of those that scored best against them, or -1."""
    summary = sample.summary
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


def searchable(rivals: Rivals) -> tuple[int, np.ndarray]:
    """How many best scores the search for duplicates uses, and which probes have that many."""
    depth = rivals.depth(2, 16)
    return depth, rivals.listed >= depth


def suspected_duplicates(sample: Sample) -> list[Duplicate]:
    """The strongest first. A tester must be suspect in half of the owner's probes in which either stood out."""
    summary, (depth, deep) = sample.summary, searchable(sample.evidence.rivals)
    if not len(rows := np.flatnonzero(sample.usable)[deep]):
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
    owner = sample.owner[rows]
    telling = np.bincount(owner, (own[:, 0] > far) | suspect.any(axis=1))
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
        if 2 * times >= telling[owner[probe[at]]]
    ]
