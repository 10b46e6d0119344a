"""Summarise candidate lists: each probe's best few subjects and their scores, as a search engine returns them.

The lists are small, so there is no scan. They do not tell everything: if a list of 20 lacks the probe's mate, its rank
is known only to be worse than 20. Such a probe is marked ``censored``.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.direction import Direction
from riskscale.errors import InputError
from riskscale.inputs import ids
from riskscale.inputs.schema import Input
from riskscale.scan.binning import choose_binning
from riskscale.scan.index import PILOT_PROBES, PILOT_RUNS, Index
from riskscale.scan.kernels.tally import BEST, FOLD_BEST
from riskscale.scan.sources.stored import oriented, score_types
from riskscale.summary import FOLDS, NO_TESTER, ScanSettings, ScanSummary, levels_of

_RARE_TIES = 1e-3  # If no more than this share of the scores tie with the next, a list is taken not to end in a tie.
_NOT_LISTED = -np.inf  # The mated score of a probe whose list lacks its mate.


def summarise_lists(data: Input, index: Index, settings: ScanSettings) -> ScanSummary:
    scores, tester = _read_lists(data, index, settings.direction)
    probes = len(scores)
    enrolled = len(index.testers)
    has_mate = index.probes.is_mated
    list_length = (~np.isnan(scores)).sum(axis=1)
    has_list = list_length > 0

    is_mate = (tester == index.probes.mate[:, None]) & has_mate[:, None]
    mated = np.fmax.reduce(np.where(is_mate, scores, np.nan), axis=1)
    mated[has_mate & has_list & np.isnan(mated)] = _NOT_LISTED
    censored = _may_end_before_mates_rank(scores, mated) & (list_length < enrolled)

    scores[is_mate] = np.nan  # From here on, they are the non-matches alone.
    other_subjects = enrolled - has_mate
    best_score, best_tester = _best_testers(scores, tester, index)
    thresholds = levels_of(settings, score_types(data))
    has_every_score = np.isin(list_length, (0, enrolled)).all()
    edges, histogram = _histogram(scores, mated, thresholds) if has_every_score else _empty_histogram()
    no_folds = np.empty((0, FOLDS), np.int16)
    return ScanSummary(
        settings=settings,
        enrolled=enrolled,
        notices=index.notices,
        **index.probe_names(),
        has_mate=has_mate,
        mated_score=mated,
        testers=np.where(has_list, other_subjects, 0),
        missing=np.where(has_list, 0, other_subjects),
        above=_count_above(scores, mated),
        tied=_count_tied(scores, mated),
        censored=censored,
        accepted=_count_accepted(scores, thresholds),
        mean=np.full(probes, np.nan),
        std=np.full(probes, np.nan),
        best_score=best_score,
        best_tester=best_tester,
        tester_id=index.gallery.ids_at(np.arange(enrolled)),
        edges=edges,
        non_matches=histogram,
        panel_probe=np.empty(0, np.int64),
        fold_testers=no_folds,
        fold_above=no_folds,
        fold_tied=no_folds,
        fold_best_score=np.empty((0, FOLDS, FOLD_BEST)),
        fold_non_matches=np.zeros((FOLDS, len(histogram))),
        score_types=score_types(data),
    )


def _read_lists(data: Input, index: Index, direction: Direction) -> tuple[np.ndarray, np.ndarray]:
    """Scores and tester numbers, with NaN for padding. A subject keeps only its best entry."""
    scores = oriented(data.variables["candidate_score"].whole(), direction).astype(np.float64)
    is_filled = ~np.isnan(scores)
    tester = np.full(scores.shape, NO_TESTER)
    candidate_ids = ids.as_text(data.variables["candidate_subject"].whole()[is_filled], "candidate_subject")
    tester[is_filled] = _tester_numbers(candidate_ids, index)
    if index.testers.include_probes():
        raise InputError("Some probes are also templates. Remove each from its own list, then drop 'gallery_id'.")

    # Sort each list by tester, with a tester's best entry first, and keep only that one.
    order = np.lexsort((-scores, tester))
    scores = np.take_along_axis(scores, order, axis=1)
    tester = np.take_along_axis(tester, order, axis=1)
    repeats_previous = tester[:, 1:] == tester[:, :-1]
    scores[:, 1:][repeats_previous] = np.nan
    return scores, tester


def _tester_numbers(candidate_ids: pa.Array, index: Index) -> np.ndarray:
    tester = ids.find(candidate_ids, index.tester_id)
    not_enrolled = np.flatnonzero(tester < 0)
    if len(not_enrolled):
        raise InputError(
            f"{len(not_enrolled):,} candidates, such as {candidate_ids[not_enrolled[0]].as_py()!r}, are not in "
            "'gallery_subject'. List every enrolled subject there, and give padding the score NaN."
        )
    return tester


def _may_end_before_mates_rank(scores: np.ndarray, mated: np.ndarray) -> np.ndarray:
    """For each probe, whether a subject that was cut off its list may have beaten its mate or tied with it."""
    last_score = np.fmin.reduce(scores, axis=1)
    ends_in_a_tie = (scores == last_score[:, None]).sum(axis=1) > 1
    may_tie_with_unlisted = (mated == last_score) & (ends_in_a_tie | _tend_to_tie(scores))
    return (mated < last_score) | may_tie_with_unlisted


def _tend_to_tie(scores: np.ndarray) -> bool:
    """Whether scores are so coarse that the last of a list may well tie with the first that was cut off."""
    lists = scores if scores.shape[1] > 1 else scores.T  # Lists of one entry are compared with one another.
    ordered = np.sort(lists, axis=1)
    ties = (ordered[:, 1:] == ordered[:, :-1]).sum()
    adjacent_pairs = (~np.isnan(ordered[:, 1:])).sum()
    return bool(ties > _RARE_TIES * adjacent_pairs)


def _count_above(non_matches: np.ndarray, mated: np.ndarray) -> np.ndarray:
    scores_higher = non_matches > mated[:, None]
    is_listed_without_mate = (mated[:, None] == _NOT_LISTED) & ~np.isnan(non_matches)
    return (scores_higher | is_listed_without_mate).sum(axis=1)


def _count_tied(non_matches: np.ndarray, mated: np.ndarray) -> np.ndarray:
    is_tied = (non_matches == mated[:, None]) & (mated[:, None] != _NOT_LISTED)
    return is_tied.sum(axis=1)


def _count_accepted(non_matches: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    accepted = np.empty((len(non_matches), len(thresholds)), np.int64)
    for number, threshold in enumerate(thresholds):
        accepted[:, number] = (non_matches >= threshold).sum(axis=1)
    return accepted


def _best_testers(non_matches: np.ndarray, tester: np.ndarray, index: Index) -> tuple[np.ndarray, np.ndarray]:
    """Each probe's best scores, and those testers' places in the order of the ids, which settles ties."""
    place_of_tester = pc.rank(index.tester_id).to_numpy().astype(np.int32) - 1
    place = place_of_tester[tester]
    best_first = np.lexsort((place, -non_matches))[:, :BEST]
    probes, kept = best_first.shape

    best_score = np.full((probes, BEST), np.nan)
    best_score[:, :kept] = np.take_along_axis(non_matches, best_first, axis=1)
    best_place = np.full((probes, BEST), NO_TESTER, np.int32)
    best_place[:, :kept] = np.take_along_axis(place, best_first, axis=1)
    best_place[np.isnan(best_score)] = NO_TESTER
    return best_score, best_place


def _histogram(non_matches: np.ndarray, mated: np.ndarray, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The edges, and how many scores are below the first edge, equal to it, between it and the next, and so on."""
    pilot_spacing = 1 + len(non_matches) // (PILOT_RUNS * PILOT_PROBES)
    edges = choose_binning(mated, non_matches[::pilot_spacing], thresholds, pairs=1).edges  # So that none is sampled.
    ordered = np.sort(non_matches[~np.isnan(non_matches)])
    below_edge = np.searchsorted(ordered, edges, side="left")
    up_to_edge = np.searchsorted(ordered, edges, side="right")
    bin_ends = np.column_stack([below_edge, up_to_edge]).ravel()
    counts = np.diff(bin_ends, prepend=0, append=len(ordered))
    return edges, counts.astype(np.float64)


def _empty_histogram() -> tuple[np.ndarray, np.ndarray]:
    """One edge, with no scores below, at or above it. Lists that are cut short hide most non-matches."""
    edges = np.zeros(1)
    counts = np.zeros(3)
    return edges, counts
