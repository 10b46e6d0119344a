"""Carry the measured rates past the measured size, given only a model of rank 1."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import gammaln

from riskscale.errors import CannotFitError
from riskscale.models.searches import Searches


def recent_curve(searches: Searches) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Eight sizes from a quarter of the measured one up to it, their exact rank-1 rates, and weights for a fit."""
    sizes = np.unique(np.geomspace(max(2, (searches.size - 1) / 4), searches.size, 8).round()).astype(np.int64)
    if len(sizes) < 3:
        raise CannotFitError("the measured gallery has fewer than four subjects")
    searches.require(int(sizes[0]), 1e-3)
    rates = np.array([searches.rate(size, 1) for size in sizes.tolist()])
    if rates[-1] == 1 or rates[-1] == 0:
        raise CannotFitError(f"no {'miss' if rates[-1] else 'hit'} was seen")
    return sizes, rates, np.append(np.ones(len(sizes) - 1), 10)


@lru_cache(4096)
def _split(measured: int, size: int, rank: int) -> tuple[list[int], np.ndarray, float]:
    """The ranks in the measured gallery that stand for this one, their chances, and the like size at rank 1."""
    known = (measured - 1) / (size - 1)
    places = np.arange(rank)
    ways = gammaln(rank) - gammaln(places + 1) - gammaln(rank - places)
    chances = np.exp(ways + places * math.log(known) + places[::-1] * math.log1p(-known))
    likely = chances > 1e-14
    spared = float(((1 - known) ** places[1:] / places[1:]).sum())
    like_size = 1 + max(measured - 1, (size - 1) * math.exp(-spared))
    return (places[likely] + 1).tolist(), chances[likely] / chances[likely].sum(), like_size


@dataclass(frozen=True)
class Extension:
    """Exact up to the measured size, and continuous there at every rank.

    Of the ``rank - 1`` testers that may beat the mate, a binomial number are among the measured ones, and the
    measured CMC gives the rate at that rank. The new testers then cost what rank 1 loses up to a smaller size,
    chosen so that the result is exact whenever the rate is linear in the logarithm of the size.
    """

    searches: Searches
    rank_one: Callable[[float], float]  # For sizes from the measured one up. It starts at the measured rate.

    def rate(self, size: int, rank: int) -> float:
        searches = self.searches
        if size <= searches.size:
            return searches.rate(size, rank)
        if rank == 1:
            return self.rank_one(size)
        ranks, chances, like_size = _split(searches.size, size, rank)
        cmc = [searches.once(Searches.rate, searches.size, n) for n in [1, *ranks]]
        return min(1.0, max(0.0, float(chances @ cmc[1:]) - cmc[0] + self.rank_one(like_size)))
