"""The rank-1 rate in a larger gallery, from how far each mate leads its best tester.

A score is measured by how rare it is among the non-matches of all probes together. If a mate's score is a hundred times
as rare as its best tester's, the mate stays first until the gallery is about a hundred times as large. The pooled
scores reach as many times further into the tail as there are probes, so they show relatives and near copies that few
probes have met yet. No law is assumed for them, and the vendor's score scale hardly matters.

Leads are logarithms of such ratios. They are used up a little more slowly than the gallery grows, at a measured pace.
"""

import math

import numpy as np
from scipy.special import ndtr

from riskscale.errors import CannotFitError
from riskscale.models.extension import Extension
from riskscale.models.pooled_tail import PooledTail
from riskscale.models.searches import NonMatches, Searches
from riskscale.models.tail import LEAST_DEPTH, lists_suffice

_LISTED_COUNT = 100  # Up to this count, the lists of best testers are finer than the histogram.
_PACE_PROBES = 20_000
_STEP, _LEAST, _BINS = 0.02, 1e-5, 900  # Leads are binned by their logarithms, in these steps from the least.
_LEADS = _LEAST * np.exp(_STEP * np.arange(_BINS))
_PACES = 1e-3, 1.1
_SCATTER = 0.15  # Of the pace, among probes. It makes the curve smooth.


def lead(searches: Searches) -> Extension:
    lists = searches.non_matches
    if not lists_suffice(lists) or not lists.once(PooledTail.fit).line:
        raise CannotFitError("the best non-match scores are too few, or nearly all equal")
    mated, hits = _rarity(lists, searches.mated), searches.weights * searches.hits(searches.size, 1)
    leads, pace = mated - lists.once(_rarity_of_best, 1, 1)[:, 0], _pace(searches, mated)
    # A mate that ties with its best tester has no lead, yet it loses its half of the tie only gradually.
    shares = _binned(np.where(leads > 0, leads, pace), hits) / searches.probes
    used, measured = shares > 0, searches.rate(searches.size, 1)

    def rank_one(size: float) -> float:
        spent = max(1e-12, pace * math.log((size - 1) / (searches.size - 1)))
        return max(0.0, measured - float(shares[used] @ ndtr(np.log(spent / _LEADS[used]) / _SCATTER)))

    return Extension(searches, rank_one)


def _binned(leads: np.ndarray, weights: np.ndarray) -> np.ndarray:
    bins = np.rint(np.log(np.clip(leads, _LEAST, _LEADS[-1]) / _LEAST) / _STEP).astype(np.int64)
    return np.bincount(bins.ravel(), weights.ravel(), _BINS)


def _rarity(lists: NonMatches, scores: np.ndarray) -> np.ndarray:
    """Minus the logarithm of how many non-matches reach each score."""
    count = lists.once(PooledTail.fit).expected(np.clip(scores, -1e300, 1e300))
    if lists.histogram.is_known:
        pooled = lists.histogram.share_reaching(np.clip(scores, -1e300, 1e300)) * lists.testers.sum()
        count = np.where(count > _LISTED_COUNT, np.maximum(pooled, _LISTED_COUNT), count)
    return -np.log(np.maximum(count, 1e-300))


def _rarity_of_best(lists: NonMatches, step: int, depth: int) -> np.ndarray:
    return _rarity(lists, np.nan_to_num(lists.best[::step, :depth], nan=-np.inf))


def _pace(searches: Searches, mated: np.ndarray) -> float:
    """The lead that is used up as the gallery grows by a factor of e. It is the mean of two estimates."""
    lists, step = searches.non_matches, 1 + len(mated) // _PACE_PROBES
    depth, weights = lists.depth(LEAST_DEPTH, 32), searches.weights[::step]
    best = lists.once(_rarity_of_best, step, depth)
    leads = mated[::step, None] - best

    # The gap between a probe's two best testers, among the probes whose mates will be the next to lose.
    gaps = best[:, 0] - best[:, 1]
    near = (leads[:, 1] > 0) & (leads[:, 1] < 5 * gaps.mean())
    by_gaps = float(np.average(gaps, weights=weights * near + 3 / len(weights)))

    # The pace at which a small part of the testers would have forecast the measured rate.
    part = min(0.5, 4 / depth)
    chances = np.outer(weights, (1 - part) ** np.arange(depth))  # That each tester is the best in such a part.
    spent = np.cumsum(_binned(leads, chances))
    missed = np.average(1 - searches.hits(searches.size, 1)[::step], weights=weights)
    by_misses = np.interp(missed, spent / spent[-1], _LEADS) / -math.log(part)
    trust = searches.misses / (searches.misses + 10) / 2
    return float(np.clip(trust * by_misses + (1 - trust) * by_gaps, *_PACES))
