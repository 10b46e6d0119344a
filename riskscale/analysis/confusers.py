"""Whom each owner is mistaken for, and which of those testers may be the owner under another id.

The rule for a suspected duplicate is set out in docs/reports.md, under "Owners at risk".
"""

import math
from typing import NamedTuple

import numpy as np

from riskscale.analysis.base import Analysis
from riskscale.analysis.probes import ProbeSet
from riskscale.inputs import ids
from riskscale.models.searches import NonMatches
from riskscale.result import Duplicate
from riskscale.summary import NO_TESTER

_CONFUSERS_PER_OWNER = 3  # Each has a column in owners.csv.

# How many of a probe's best non-match scores are used to judge its suspects.
_LEAST_DEPTH = 2  # A suspect, and one other to set it against.
_MOST_DEPTH = 16  # As many as the model of the score tail uses.
_DEPTH_FOR_TWO_SUSPECTS = 8  # With fewer, a second suspect would leave too few gaps to give the tail's scale.

_LEAST_FAR = 3.0  # In units of the tail's scale: the smallest lead that ever counts as far above the rest.
_MATE_LIKE = 0.6  # A suspect is at least this much of the way from the other testers up to the mated score.
_LARGEST_IN_JSON = 1e308  # Stands in for an infinite score, which JSON cannot hold.


def nearest_confusers(probes: ProbeSet, owner: np.ndarray) -> np.ndarray:
    """A row for each owner: the positions in ``tester_id`` of those that scored best against it, or ``NO_TESTER``.

    ``owner`` numbers the mated probes' owners from 0.
    """
    pair_owner, pair_tester = _pairs_best_first(probes, owner)
    first_pair_of_owner = np.searchsorted(pair_owner, pair_owner)
    place = np.arange(len(pair_owner)) - first_pair_of_owner
    is_kept = place < _CONFUSERS_PER_OWNER
    nearest = np.full((owner.max() + 1, _CONFUSERS_PER_OWNER), NO_TESTER)
    nearest[pair_owner[is_kept], place[is_kept]] = pair_tester[is_kept]
    return nearest


def _pairs_best_first(probes: ProbeSet, owner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each owner and tester that meet among a probe's best scores, once: by owner, and then by their best score."""
    summary = probes.summary_with_mates
    testers = summary.best_tester[summary.has_mate, :_CONFUSERS_PER_OWNER]
    is_listed = testers != NO_TESTER
    owners = np.broadcast_to(owner[:, None], testers.shape)[is_listed]
    scores = summary.best_score[summary.has_mate, :_CONFUSERS_PER_OWNER][is_listed]
    testers = testers[is_listed]
    by_owner_best_first = np.lexsort((testers, -scores, owners))
    _, first_of_pair = np.unique(
        ids.pair_codes(owners[by_owner_best_first], testers[by_owner_best_first]), return_index=True
    )
    best_of_pair = by_owner_best_first[np.sort(first_of_pair)]
    return owners[best_of_pair], testers[best_of_pair]


def searchable(non_matches: NonMatches) -> tuple[int, np.ndarray]:
    """How many best scores the search for duplicates uses, and which probes have that many."""
    depth = non_matches.depth(_LEAST_DEPTH, _MOST_DEPTH)
    has_enough_scores = non_matches.listed >= depth
    return depth, has_enough_scores


class _Evidence(NamedTuple):
    """A row for each probe that was examined. The first two have a column for each tester that could be suspect."""

    lead: np.ndarray  # Over the other testers, in units of the tail's scale.
    is_suspect: np.ndarray
    has_outlier: np.ndarray  # The mate or some tester is far above the rest.


class _Sightings(NamedTuple):
    """An element for each time that a tester was suspect in a probe."""

    row: np.ndarray  # The probe's, in the summary.
    owner: np.ndarray
    tester: np.ndarray
    score: np.ndarray


def suspected_duplicates(analysis: Analysis) -> list[Duplicate]:
    """Testers that may be an owner enrolled again under another id, the strongest first.

    Say that a probe scores 0.8 against its mate, 0.7 against one tester, and under 0.3 against all the rest. That
    tester is suspect, since it scores as the mate does. It is listed if it is suspect in at least half of the owner's
    clear probes: those in which the mate, or some tester, is far above the rest.
    """
    probes = analysis.probes
    summary = probes.summary_with_mates
    depth, has_enough_scores = searchable(probes.searches.non_matches)
    rows = np.flatnonzero(probes.usable)[has_enough_scores]
    if len(rows) == 0:
        return []
    evidence = _evidence(summary.best_score[rows, :depth], summary.mated_score[rows, None])
    outlying_probes_per_owner = np.bincount(probes.owner[rows], weights=evidence.has_outlier)
    sightings = _sightings_strongest_first(probes, rows, evidence)
    pairs = ids.pair_codes(sightings.owner, sightings.tester)
    _, strongest_of_pair, sightings_per_pair = np.unique(pairs, return_index=True, return_counts=True)

    duplicates = []
    for strongest, times_suspect in sorted(zip(strongest_of_pair.tolist(), sightings_per_pair.tolist(), strict=True)):
        clear_probes = outlying_probes_per_owner[sightings.owner[strongest]]
        if times_suspect >= clear_probes / 2:
            duplicates.append(_duplicate(probes, sightings, strongest, times_suspect))
    return duplicates


def _evidence(best: np.ndarray, mated: np.ndarray) -> _Evidence:
    """``best`` has each probe's best non-match scores, the best first, and ``mated`` a column of its mated score."""
    probes, depth = best.shape
    suspects = 2 if depth >= _DEPTH_FOR_TWO_SUSPECTS else 1
    suspect_scores = best[:, :suspects]
    best_of_the_rest = best[:, suspects, None]
    # In an exponential tail, the greatest of n leads is about log(n) scales by chance alone.
    long_lead = max(_LEAST_FAR, math.log(probes) - 1)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        # The j-th gap between the best scores is about 1/j of the tail's scale.
        scaled_gaps = -np.diff(best) * np.arange(1, depth)
        scale = _tail_scale(scaled_gaps, suspects)
        lead = (suspect_scores - best_of_the_rest) / scale
        mate_lead = (mated - best_of_the_rest) / scale
        is_far_ahead = lead > long_lead
        is_near_mate = lead > _MATE_LIKE * mate_lead
        mate_is_ahead_too = mate_lead > _MATE_LIKE * long_lead
        scores_like_mate = is_far_ahead & is_near_mate & mate_is_ahead_too

        # A copied template ties with the mate. That shows nothing where ties are common.
        mate_is_fractional = mated % 1 != 0
        rest_never_tie = (scaled_gaps[:, suspects:] > 0).all(axis=1, keepdims=True)
        is_copy = (suspect_scores == mated) & mate_is_fractional & rest_never_tie
    is_suspect = scores_like_mate | is_copy
    has_outlier = (mate_lead[:, 0] > long_lead) | is_suspect.any(axis=1)
    return _Evidence(lead=lead, is_suspect=is_suspect, has_outlier=has_outlier)


def _tail_scale(scaled_gaps: np.ndarray, suspects: int) -> np.ndarray:
    """A column: the mean of each probe's scaled gaps below the suspects, averaged with the median of that mean."""
    if scaled_gaps.shape[1] == 1:  # The only gap is the suspect's own lead, so the median must serve alone.
        return np.median(scaled_gaps, keepdims=True)
    own_scale = scaled_gaps[:, suspects:].mean(axis=1, keepdims=True)
    usual_scale = np.median(np.nan_to_num(own_scale))
    return (own_scale + usual_scale) / 2


def _sightings_strongest_first(probes: ProbeSet, rows: np.ndarray, evidence: _Evidence) -> _Sightings:
    """Equal leads are settled by ids and then by scores, so that the order of the probes does not matter."""
    summary = probes.summary_with_mates
    probe, place = np.nonzero(evidence.is_suspect)
    row = rows[probe]
    owner = probes.owner[row]
    tester = summary.best_tester[row, place]
    score = summary.best_score[row, place]
    lead = evidence.lead[probe, place]
    order = np.lexsort((-summary.mated_score[row], -score, tester, owner, -lead))  # The last key comes first.
    return _Sightings(row=row[order], owner=owner[order], tester=tester[order], score=score[order])


def _duplicate(probes: ProbeSet, sightings: _Sightings, strongest: int, times_suspect: int) -> Duplicate:
    summary = probes.summary_with_mates

    def finite_in_user_units(score: float) -> float:
        user_score = summary.settings.direction.to_user(float(score))
        return float(np.clip(user_score, -_LARGEST_IN_JSON, _LARGEST_IN_JSON))

    row = sightings.row[strongest]
    return Duplicate(
        owner=str(summary.probe_subject[row]),
        tester=str(summary.tester_id[sightings.tester[strongest]]),
        probes=times_suspect,
        score=finite_in_user_units(sightings.score[strongest]),
        mated_score=finite_in_user_units(summary.mated_score[row]),
    )
