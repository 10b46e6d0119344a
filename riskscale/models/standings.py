"""Where each mate stands among its testers, and so its chance of a hit in any gallery drawn from them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np
from scipy.special import betainc

_LONGEST_SUM = 1 << 18


def miss_by_count(testers: int, drawn: int, rank: int, most: int) -> np.ndarray:
    """For 0 to ``most`` winners among ``testers``: the chance that ``rank`` or more of them are drawn.

    That is the hypergeometric tail, summed over the place in the order of merit of the rank-th tester drawn.
    """
    miss = np.zeros(most + 1)
    if rank > min(most, drawn):
        return miss
    last = min(most, testers - drawn + rank)
    place = np.arange(rank, last, dtype=np.float64)
    steps = np.log(place * (testers - place - drawn + rank) / ((place - rank + 1) * (testers - place)))
    first = np.log((drawn - np.arange(rank)) / (testers - np.arange(rank))).sum()
    miss[rank : last + 1] = np.cumsum(np.exp(first + np.concatenate([[0], np.cumsum(steps)])))
    miss[testers - drawn + rank :] = 1
    return np.minimum(miss, 1)


def _hits_up_to(winners: np.ndarray, testers: int, drawn: int, rank: int) -> np.ndarray:
    """The chances of a hit, summed over every count below ``winners``, when very few of the testers are drawn.

    It integrates a binomial whose risk is corrected for drawing without replacement, and errs by (drawn/testers)².
    """
    span = testers - (drawn - 1) / 2
    risk = (winners - rank / 2) / span
    inside, before = np.clip(risk, 0, 1), np.minimum(risk, 0)
    area = inside * (1 - betainc(rank, drawn - rank + 1, inside))
    area += rank / (drawn + 1) * betainc(rank + 1, drawn - rank + 1, inside)
    return span * (area + before - (rank == 1) * drawn * before**2 / 2)


def hits(above: np.ndarray, tied: np.ndarray, testers: np.ndarray, size: int, rank: int) -> np.ndarray:
    """Each probe's chance of a hit among ``size - 1`` of its testers. Its place among ties is uniform."""
    result = np.ones(len(above))
    exposed = np.flatnonzero((above + tied >= rank) & (rank < size))
    exposed = exposed[np.argsort(testers[exposed], kind="stable")]
    totals, starts = np.unique(testers[exposed], return_index=True)
    for total, probes in zip(totals.tolist(), np.split(exposed, starts[1:]), strict=False):
        ends = np.array([above[probes], above[probes] + tied[probes] + 1], np.int64)
        drawn = min(size - 1, total)
        hopeless = (2 * rank + 40) * total // drawn  # With more winners than this, a hit is below 1e-15.
        most = int(min(ends.max() - 1, hopeless))
        if most > _LONGEST_SUM:
            sums = _hits_up_to(ends, total, drawn, rank)
        else:
            sums = np.append(0, np.cumsum(1 - miss_by_count(total, drawn, rank, most)))[np.minimum(ends, most + 1)]
        result[probes] = (sums[1] - sums[0]) / (ends[1] - ends[0])
    return np.clip(result, 0, 1)


@dataclass(frozen=True)
class Standings:
    """The distinct standings that occur. Probes share few, so resampling them repeats no arithmetic."""

    above: np.ndarray
    tied: np.ndarray
    testers: np.ndarray
    of_probe: np.ndarray

    @classmethod
    def of(cls, above: np.ndarray, tied: np.ndarray, testers: np.ndarray) -> "Standings":
        pair = np.unique(above.astype(np.int64) << 31 | tied, return_inverse=True)[1]
        _, first, of_probe = np.unique(pair << 31 | testers, return_index=True, return_inverse=True)
        return cls(above[first], tied[first], testers[first], of_probe)

    @property
    def count(self) -> np.ndarray:
        """Testers that beat the mate, ties counting half."""
        return self.above + self.tied / 2

    @cached_property
    def hits(self) -> Callable[[int, int], np.ndarray]:
        """For a size and a rank, the chance of a hit from each standing."""
        remember = lru_cache(max(16, 2**22 // max(1, len(self.above))))
        return remember(partial(hits, self.above, self.tied, self.testers))
