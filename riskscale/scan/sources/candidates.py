"""Summarise candidate lists: each probe's best few subjects and their scores, as a search engine returns them.

The lists are small, so there is no scan. They do not tell everything: if a list of 20 lacks the probe's mate, its rank
is known only to be worse than 20. Such a probe is marked ``censored``.
"""

import numpy as np
import pyarrow.compute as pc

from riskscale.direction import Direction
from riskscale.errors import InputError
from riskscale.inputs import ids
from riskscale.inputs.schema import Input
from riskscale.scan.binning import choose_binning
from riskscale.scan.index import Index
from riskscale.scan.kernels.tally import BEST, FOLD_BEST
from riskscale.scan.sources.stored import oriented, score_types
from riskscale.summary import FOLDS, ScanSettings, ScanSummary, levels_of

_RARE_TIES = 1e-3


def _lists(data: Input, index: Index, direction: Direction) -> tuple[np.ndarray, np.ndarray]:
    """Scores and tester numbers, with NaN for padding. A subject keeps only its best entry."""
    scores = oriented(data.variables["candidate_score"].whole(), direction).astype(np.float64)
    filled, tester = ~np.isnan(scores), np.full(scores.shape, -1)
    named = ids.as_text(data.variables["candidate_subject"].whole()[filled], "candidate_subject")
    tester[filled] = found = ids.find(named, index.tester_id)
    if (found < 0).any():
        raise InputError(
            f"{(found < 0).sum():,} candidates, such as {named[found.argmin()].as_py()!r}, are not in "
            "'gallery_subject'. List every enrolled subject there, and give padding the score NaN."
        )
    if (index.testers.sample >= 0).any():
        raise InputError("Some probes are also templates. Remove each from its own list, then drop 'gallery_id'.")
    order = np.lexsort((-scores, tester))
    scores, tester = np.take_along_axis(scores, order, 1), np.take_along_axis(tester, order, 1)
    scores[:, 1:][tester[:, 1:] == tester[:, :-1]] = np.nan
    return scores, tester


def _tend_to_tie(scores: np.ndarray) -> bool:
    """Whether scores are so coarse that the last of a list may well tie with the first that was cut off."""
    ordered = np.sort(scores if scores.shape[1] > 1 else scores.T, axis=1)
    return bool((ordered[:, 1:] == ordered[:, :-1]).sum() > _RARE_TIES * (~np.isnan(ordered[:, 1:])).sum())


def summarise_lists(data: Input, index: Index, settings: ScanSettings) -> ScanSummary:
    scores, tester = _lists(data, index, settings.direction)
    has_mate, enrolled, probes = index.probes.mate >= 0, len(index.testers), len(scores)
    listed, own = (~np.isnan(scores)).sum(axis=1), (tester == index.probes.mate[:, None]) & has_mate[:, None]
    last, mated = np.fmin.reduce(scores, axis=1), np.fmax.reduce(np.where(own, scores, np.nan), axis=1)
    mated[has_mate & (listed > 0) & np.isnan(mated)] = -np.inf
    ends_in_a_tie = (scores == last[:, None]).sum(axis=1) > 1
    censored = ((mated < last) | (mated == last) & (ends_in_a_tie | _tend_to_tie(scores))) & (listed < enrolled)
    scores[own] = np.nan
    place = (pc.rank(index.tester_id).to_numpy().astype(np.int32) - 1)[tester]
    order = np.lexsort((place, -scores))[:, :BEST]
    best, best_tester = np.full((probes, BEST), np.nan), np.full((probes, BEST), -1, np.int32)
    best[:, : order.shape[1]], best_tester[:, : order.shape[1]] = (
        np.take_along_axis(x, order, 1) for x in (scores, place)
    )

    # Only if every list holds the whole gallery are all the non-match scores known.
    thresholds = levels_of(settings, score_types(data))
    edges, bins = np.zeros(1), np.zeros(3)
    if np.isin(listed, (0, enrolled)).all():
        edges = choose_binning(mated, scores[:: 1 + probes // 256], thresholds, 1).edges
        ordered = np.sort(scores[~np.isnan(scores)])
        ends = np.column_stack([np.searchsorted(ordered, edges, side) for side in ("left", "right")]).ravel()
        bins = np.diff(ends, prepend=0, append=len(ordered)).astype(np.float64)
    no_folds = np.empty((0, FOLDS), np.int16)
    return ScanSummary(
        settings=settings,
        enrolled=enrolled,
        notices=index.notices,
        **index.probe_names(),
        has_mate=has_mate,
        mated_score=mated,
        testers=np.where(listed > 0, enrolled - has_mate, 0),
        missing=np.where(listed > 0, 0, enrolled - has_mate),
        above=((scores > mated[:, None]) | (mated[:, None] == -np.inf) & ~np.isnan(scores)).sum(axis=1),
        tied=((scores == mated[:, None]) & (mated[:, None] > -np.inf)).sum(axis=1),
        censored=censored,
        accepted=np.array([(scores >= level).sum(axis=1) for level in thresholds], np.int64).reshape(-1, probes).T,
        mean=np.full(probes, np.nan),
        std=np.full(probes, np.nan),
        best_score=best,
        best_tester=np.where(np.isnan(best), -1, best_tester),
        tester_id=index.gallery.ids_at(np.arange(enrolled)),
        edges=edges,
        non_matches=bins,
        panel_probe=np.empty(0, np.int64),
        fold_testers=no_folds,
        fold_above=no_folds,
        fold_tied=no_folds,
        fold_best_score=np.empty((0, FOLDS, FOLD_BEST)),
        fold_non_matches=np.zeros((FOLDS, len(bins))),
        score_types=score_types(data),
    )
