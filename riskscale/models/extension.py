"""Carry the measured rates past the measured size, given only a model of rank 1."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from riskscale.errors import CannotFitError
from riskscale.models.searches import Searches

_CURVE_SIZES = 8
_CURVE_GROWTH = 4  # The measured gallery has about this many times the testers of the smallest one on the curve.
_FEWEST_SIZES = 3  # Two parameters would fit fewer exactly.
_MEASURED_WEIGHT = 10  # Of the measured size in a fit, since a forecast starts there. Each smaller size has 1.
_MOST_UNKNOWN_SHARE = 1e-3  # Candidate lists may leave this much of a rate on the curve unknown.
_NEGLIGIBLE_CHANCE = 1e-14  # The rate at a rank that is less likely than this is not worked out.


class EndOfCurve(NamedTuple):
    sizes: np.ndarray  # Rising to the measured one.
    rates: np.ndarray  # Exact, at rank 1.
    weights: np.ndarray  # For a fit.


def end_of_curve(searches: Searches) -> EndOfCurve:
    """The rates at eight geometrically spaced sizes, from a quarter of the measured one up to it."""
    smallest_size = max(2, (searches.size - 1) / _CURVE_GROWTH)
    sizes = np.unique(np.geomspace(smallest_size, searches.size, _CURVE_SIZES).round()).astype(np.int64)
    if len(sizes) < _FEWEST_SIZES:
        raise CannotFitError("the measured gallery has fewer than four subjects")
    searches.require_ranks(int(sizes[0]), tolerance=_MOST_UNKNOWN_SHARE)

    rates = np.array([searches.rate(size, 1) for size in sizes.tolist()])
    if rates[-1] == 1:
        raise CannotFitError("no miss was seen")
    if rates[-1] == 0:
        raise CannotFitError("no hit was seen")
    weights = np.ones(len(sizes))
    weights[-1] = _MEASURED_WEIGHT
    return EndOfCurve(sizes, rates, weights)


@dataclass(frozen=True)
class Extension:
    """Exact up to the measured size, and continuous there at every rank.

    Of the ``rank - 1`` testers that may beat the mate, a binomial number are among the measured ones, and the
    measured CMC gives the rate at that rank. The new testers then cost what rank 1 loses up to a smaller size,
    chosen so that the result is exact whenever the rate is linear in the logarithm of the size.
    """

    searches: Searches
    rank_one: Callable[[float], float]  # For sizes from the measured one up. It starts at the measured rate.

    def rate(self, size: float, rank: int) -> float:
        """Only beyond the measured size may ``size`` have a fraction."""
        measured_size = self.searches.size
        if size <= measured_size:
            return self.searches.rate(int(size), rank)
        if rank == 1:
            return self.rank_one(size)

        measured_ranks, rank_chances = _ranks_among_measured(measured_size, size, rank)
        measured_rates = [self._measured_cmc(measured_rank) for measured_rank in measured_ranks]
        gain_over_rank_one = float(rank_chances @ measured_rates) - self._measured_cmc(1)
        rate = gain_over_rank_one + self.rank_one(_like_size(measured_size, size, rank))
        return min(1.0, max(0.0, rate))

    def _measured_cmc(self, rank: int) -> float:
        return self.searches.once(Searches.rate, self.searches.size, rank)


@lru_cache(4096)
def _ranks_among_measured(measured_size: int, size: float, rank: int) -> tuple[list[int], np.ndarray]:
    """The ranks in the measured gallery that stand for this one, and their chances.

    Rank ``1 + j`` has the chance ``C(rank − 1, j) q^j (1 − q)^(rank − 1 − j)``, where ``q`` is the share of the testers
    that were measured.
    """
    measured_share = (measured_size - 1) / (size - 1)
    measured_winners = np.arange(rank)
    new_winners = rank - 1 - measured_winners
    log_ways = gammaln(rank) - gammaln(measured_winners + 1) - gammaln(new_winners + 1)
    log_chances = log_ways + measured_winners * math.log(measured_share) + new_winners * math.log1p(-measured_share)
    chances = np.exp(log_chances)

    is_likely = chances > _NEGLIGIBLE_CHANCE
    ranks = measured_winners[is_likely] + 1
    return ranks.tolist(), chances[is_likely] / chances[is_likely].sum()


@lru_cache(4096)
def _like_size(measured_size: int, size: float, rank: int) -> float:
    """The size at which rank 1 has lost as much to new testers as ``rank`` has at ``size``.

    It has ``(size − 1) exp(−Σ s^j / j)`` testers, with ``j`` from 1 to ``rank − 1``, and ``s`` the share that are new.
    """
    new_share = 1 - (measured_size - 1) / (size - 1)
    new_winners = np.arange(1, rank)
    spared_log_growth = float((new_share**new_winners / new_winners).sum())
    like_testers = (size - 1) * math.exp(-spared_log_growth)
    return 1 + max(measured_size - 1, like_testers)
