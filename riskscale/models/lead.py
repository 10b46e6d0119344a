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
from riskscale.models.clamps import NEARLY_ZERO, without_infinities
from riskscale.models.extension import Extension
from riskscale.models.pooled_tail import PooledTail
from riskscale.models.searches import NonMatches, Searches
from riskscale.models.tail import LEAST_DEPTH, lists_suffice

_LISTED_COUNT = 100  # Up to this count, the lists of best testers are finer than the histogram.
_SURELY_COMMON = 2 * _LISTED_COUNT  # Where this many were seen, the smoothed count is over that too.

# Leads are binned by their logarithms, so that a forecast costs the same however many probes there are.
_LEAST_LEAD = 1e-5  # It is spent as soon as the gallery grows at all.
_LOG_BIN_WIDTH = 0.02  # Neighbouring bins differ by 2%, which is far less than the scatter of the pace.
_BINS = 900  # They reach a lead of over 600, which no gallery uses up.
_LEAD_OF_BIN = _LEAST_LEAD * np.exp(_LOG_BIN_WIDTH * np.arange(_BINS))

_PACE_SCATTER = 0.15  # The deviation of the pace's logarithm, among probes. It makes the curve smooth.
_LEAST_PACE = 1e-3  # At a pace of 0, no mate would ever lose.
_MOST_PACE = 1.1  # Independent scores have a pace of 1, and high scores that gather on some probes have less.
_LEAST_SPENT = 1e-12  # Nothing is spent at the measured size, and 0 has no logarithm.

# How the pace is measured.
_PACE_PROBES = 20_000  # Of more probes than this, an even sample is taken.
_PACE_DEPTH = 32  # The most testers of a probe that are used, which is as many as a scan lists.
_NEXT_TO_LOSE = 5  # A mate is among the next to lose if it leads its second tester by under this many mean gaps.
_PRIOR_PROBES = 3  # The mean gap of all probes counts as this many such mates, since there may be none.
_LISTED_IN_PART = 4  # The part of the testers holds this many of a probe's list, so its best is nearly always listed.
_LARGEST_PART = 0.5  # With short lists, that would be all of the testers, and leave no growth to measure.
_HALF_TRUSTED_MISSES = 10  # With this many misses, the estimate from misses has half of its full weight.


def lead(searches: Searches) -> Extension:
    """``rate(M) = measured rate − Σ share(lead) Φ(log(spent / lead) / scatter)``, over the leads of the hits.

    ``spent = pace × log((M − 1) / (measured size − 1))``
    """
    non_matches = searches.non_matches
    if not lists_suffice(non_matches) or non_matches.once(PooledTail.fit).line is None:
        raise CannotFitError("the best non-match scores are too few, or nearly all equal")
    mated_rarity = _rarity(non_matches, searches.mated)
    pace = _pace(searches, mated_rarity)
    leads, shares = _leads_of_hits(searches, mated_rarity, pace)
    measured_rate = searches.measured_rate

    def rank_one(size: float) -> float:
        growth = (size - 1) / (searches.size - 1)
        spent_lead = max(_LEAST_SPENT, pace * math.log(growth))
        chance_of_losing = ndtr(np.log(spent_lead / leads) / _PACE_SCATTER)
        return max(0.0, measured_rate - float(shares @ chance_of_losing))

    return Extension(searches, rank_one)


def _leads_of_hits(searches: Searches, mated_rarity: np.ndarray, pace: float) -> tuple[np.ndarray, np.ndarray]:
    """The binned leads that the rank-1 hits have over their best testers, and the share of all probes with each."""
    best_tester_rarity = searches.non_matches.once(_rarity_of_best, 1, 1)[:, 0]
    leads = mated_rarity - best_tester_rarity
    # A mate that ties with its best tester has no lead, yet it loses its half of the tie only gradually.
    leads = np.where(leads > 0, leads, pace)
    hit_weights = searches.weights * searches.hits(searches.size, 1)
    share_of_bin = _weight_by_bin(leads, hit_weights) / searches.probes
    is_occupied = share_of_bin > 0
    return _LEAD_OF_BIN[is_occupied], share_of_bin[is_occupied]


def _weight_by_bin(leads: np.ndarray, weights: np.ndarray) -> np.ndarray:
    leads = np.clip(leads, _LEAST_LEAD, _LEAD_OF_BIN[-1])
    bins = np.rint(np.log(leads / _LEAST_LEAD) / _LOG_BIN_WIDTH).astype(np.int64)
    return np.bincount(bins.ravel(), weights.ravel(), minlength=_BINS)


def _rarity(non_matches: NonMatches, scores: np.ndarray) -> np.ndarray:
    """``−log(how many of all the probes' non-matches reach the score)``"""
    flat_scores = without_infinities(scores).ravel()
    order = np.argsort(flat_scores)  # Rising scores are looked up several times as fast.
    rarity = np.empty(len(order))
    rarity[order] = -np.log(np.maximum(_reaching(non_matches, flat_scores[order]), NEARLY_ZERO))
    return rarity.reshape(scores.shape)


def _reaching(non_matches: NonMatches, rising_scores: np.ndarray) -> np.ndarray:
    """By the lists of best testers where few non-matches reach a score, and otherwise by the histogram."""
    tail = non_matches.once(PooledTail.fit)
    if not non_matches.histogram.is_known:
        return tail.expected(rising_scores)
    by_histogram = non_matches.histogram.share_reaching(rising_scores) * non_matches.testers.sum()
    reaching = np.maximum(by_histogram, _LISTED_COUNT)

    surely_common = tail.scores[-_SURELY_COMMON] if len(tail.scores) >= _SURELY_COMMON else -np.inf
    high = slice(np.searchsorted(rising_scores, surely_common), None)
    by_lists = tail.expected(rising_scores[high])
    reaching[high] = np.where(by_lists > _LISTED_COUNT, reaching[high], by_lists)
    return reaching


def _rarity_of_best(non_matches: NonMatches, stride: int, depth: int) -> np.ndarray:
    """Of the best ``depth`` testers of every ``stride``-th probe. An empty place is as common as a score can be."""
    best_scores = np.nan_to_num(non_matches.best[::stride, :depth], nan=-np.inf)
    return _rarity(non_matches, best_scores)


def _pace(searches: Searches, mated_rarity: np.ndarray) -> float:
    """The lead that is used up as the gallery grows by a factor of e. With many misses, the mean of two estimates."""
    stride = 1 + len(mated_rarity) // _PACE_PROBES
    depth = searches.non_matches.depth(LEAST_DEPTH, _PACE_DEPTH)
    tester_rarity = searches.non_matches.once(_rarity_of_best, stride, depth)
    leads = mated_rarity[::stride, None] - tester_rarity
    weights = searches.weights[::stride]
    miss_rate = np.average(1 - searches.hits(searches.size, 1)[::stride], weights=weights)

    by_gaps = _pace_by_gaps(tester_rarity, leads, weights)
    by_misses = _pace_by_misses(leads, weights, miss_rate)
    weight_of_misses = searches.misses / (searches.misses + _HALF_TRUSTED_MISSES) / 2
    pace = weight_of_misses * by_misses + (1 - weight_of_misses) * by_gaps
    return float(np.clip(pace, _LEAST_PACE, _MOST_PACE))


def _pace_by_gaps(tester_rarity: np.ndarray, leads: np.ndarray, weights: np.ndarray) -> float:
    """The mean gap between a probe's two best testers, among the probes whose mates will be the next to lose."""
    gaps = tester_rarity[:, 0] - tester_rarity[:, 1]
    lead_over_second = leads[:, 1]
    is_next_to_lose = (lead_over_second > 0) & (lead_over_second < _NEXT_TO_LOSE * gaps.mean())
    gap_weights = np.where(is_next_to_lose, weights, 0) + _PRIOR_PROBES / len(weights)
    return float(np.average(gaps, weights=gap_weights))


def _pace_by_misses(leads: np.ndarray, weights: np.ndarray, miss_rate: float) -> float:
    """The pace at which a small part of the testers would have forecast the measured miss rate.

    ``pace = q / log(1 / part)``, where ``q`` is the ``miss_rate`` quantile of the leads over the part's best tester.
    ``leads`` are over each probe's listed testers, as (probe, place).
    """
    depth = leads.shape[1]
    part = min(_LARGEST_PART, _LISTED_IN_PART / depth)
    # A tester is the best in such a part only if all the better ones were left out of it.
    better_ones_left_out = (1 - part) ** np.arange(depth)
    weight_up_to_lead = np.cumsum(_weight_by_bin(leads, np.outer(weights, better_ones_left_out)))
    share_up_to_lead = weight_up_to_lead / weight_up_to_lead[-1]
    spent_lead = np.interp(miss_rate, share_up_to_lead, _LEAD_OF_BIN)
    log_growth = -math.log(part)
    return float(spent_lead / log_growth)
