"""The rate in any gallery no larger than the measured one, which needs no model."""

from dataclasses import dataclass

import numpy as np

from riskscale.models.base import Evidence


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


def hits(above: np.ndarray, tied: np.ndarray, testers: np.ndarray, size: int, rank: int) -> np.ndarray:
    """Each probe's chance of a hit among ``size - 1`` of its testers. Its place among ties is uniform."""
    result = np.ones(len(above))
    exposed = np.flatnonzero(above + tied >= rank)
    exposed = exposed[np.argsort(testers[exposed], kind="stable")]
    totals, starts = np.unique(testers[exposed], return_index=True)
    for total, probes in zip(totals.tolist(), np.split(exposed, starts[1:]), strict=False):
        low, high = above[probes], above[probes] + tied[probes]
        hopeless = (2 * rank + 40) * total // (size - 1)  # With more winners than this, a hit is below 1e-15.
        most = int(min(high.max(), hopeless))
        running = np.concatenate([[0], np.cumsum(1 - miss_by_count(total, size - 1, rank, most))])
        result[probes] = (running[np.minimum(high, most) + 1] - running[np.minimum(low, most + 1)]) / (high - low + 1)
    return np.clip(result, 0, 1)


@dataclass(frozen=True)
class Exact:
    evidence: Evidence

    def hits(self, size: int, rank: int) -> np.ndarray:
        return hits(self.evidence.above, self.evidence.tied, self.evidence.testers, size, rank)

    def rate(self, size: int, rank: int) -> float:
        return float(self.hits(size, rank).mean())

    def bounds(self, size: int, rank: int) -> tuple[float, float]:
        """The rate with every tie resolved against the mate, and for it."""
        above, tied, testers = self.evidence.above, self.evidence.tied, self.evidence.testers
        worst, best = (hits(count, 0 * tied, testers, size, rank).mean() for count in (above + tied, above))
        return float(worst), float(best)
