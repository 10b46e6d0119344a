"""What a model is fitted to: a set of searches, with each mate's rank and the best non-match scores.

The rate in any gallery up to the measured one needs no model. If 3 of a probe's 1,000 testers beat its mate, the mate
comes first among 100 of them when none of the 3 is drawn, and that chance is hypergeometric.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any, Protocol, Self, TypeVar

import numpy as np
from scipy.special import betainc

from riskscale.errors import CannotFitError


@dataclass(frozen=True)
class Histogram:
    """The non-match scores of all probes, pooled.

    Bin ``2i + 1`` counts the scores equal to ``edges[i]``, and bin ``2i`` those between that edge and the one below.
    """

    edges: np.ndarray
    counts: np.ndarray

    @property
    def is_known(self) -> bool:
        return bool(self.counts.any())

    def _require(self) -> None:
        if not self.is_known:
            raise CannotFitError("it needs every non-match score, and candidate lists hold only the best")

    @cached_property
    def _from_bin(self) -> np.ndarray:
        """The share in each bin and those above it, summed from the top to keep the far tail exact."""
        self._require()
        tail = np.append(np.cumsum(self.counts[::-1])[::-1], 0)
        return tail / tail[0]

    def share_above(self, scores: np.ndarray, ties: float = 0.5) -> np.ndarray:
        """The share of non-matches above each score. Those equal to it count as ``ties``, and those in its bin half."""
        below = np.searchsorted(self.edges, scores)
        on_edge = self.edges[np.minimum(below, len(self.edges) - 1)] == scores
        part = np.where(on_edge, ties, 0.5)
        bins = 2 * below + on_edge
        return part * self._from_bin[bins] + (1 - part) * self._from_bin[bins + 1]

    def share_reaching(self, scores: np.ndarray) -> np.ndarray:
        """The share of non-matches at or above each score. Within a bin, scores are taken to be evenly spread."""
        above = np.searchsorted(self.edges, scores)
        ends = np.clip(np.r_[self.edges[0], self.edges, self.edges[-1]], -1e300, 1e300)
        with np.errstate(invalid="ignore", divide="ignore"):
            part = np.clip(np.nan_to_num((ends[above + 1] - scores) / (ends[above + 1] - ends[above])), 0, 1)
        return part * self._from_bin[2 * above] + (1 - part) * self._from_bin[2 * above + 1]

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """The middle of each bin that holds scores, and their number. The two outer bins sit at their edges."""
        self._require()
        ends = np.repeat(np.clip(self.edges, -1e300, 1e300), 2)
        middles = (np.append(ends[0], ends) + np.append(ends, ends[-1])) / 2
        scores, point = np.unique(middles[self.counts > 0], return_inverse=True)
        return scores, np.bincount(point, self.counts[self.counts > 0])

    def error_rates(self, mated: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """FMR and FNMR with a threshold at, then just above, each edge. A NaN mated score is never accepted."""
        ordered = np.sort(mated[~np.isnan(mated)])
        below = np.column_stack([np.searchsorted(ordered, self.edges, side) for side in ("left", "right")])
        return self._from_bin[1:-1], (below.ravel() + len(mated) - len(ordered)) / len(mated)

    def equal_error_rate(self, mated: np.ndarray) -> float:
        fmr, fnmr = self.error_rates(mated)
        closest = np.argmin(np.abs(fmr - fnmr))
        return float(fmr[closest] + fnmr[closest]) / 2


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
class RankCounts:
    """How many testers beat or tie with the mate, and out of how many.

    Many probes have the same three counts, so each distinct set is held once. ``of_probe`` says which a probe has.
    """

    above: np.ndarray
    tied: np.ndarray
    testers: np.ndarray
    of_probe: np.ndarray

    @classmethod
    def of(cls, above: np.ndarray, tied: np.ndarray, testers: np.ndarray) -> "RankCounts":
        pair = np.unique(above.astype(np.int64) << 31 | tied, return_inverse=True)[1]
        _, first, of_probe = np.unique(pair << 31 | testers, return_index=True, return_inverse=True)
        return cls(above[first], tied[first], testers[first], of_probe)

    @property
    def count(self) -> np.ndarray:
        """Testers that beat the mate, ties counting half."""
        return self.above + self.tied / 2

    @cached_property
    def hits(self) -> Callable[[int, int], np.ndarray]:
        """For a size and a rank, the chance of a hit for each set of counts."""
        remember = lru_cache(max(16, 2**22 // max(1, len(self.above))))
        return remember(partial(hits, self.above, self.tied, self.testers))


T = TypeVar("T")
_FEW = 0.05  # This share of the probes may be set aside, so that their short lists do not shorten all the others.


class Memoised:
    @cached_property
    def _memory(self) -> dict[Hashable, Any]:
        return {}

    def once(self, function: Callable[..., T], *arguments: Hashable) -> T:
        """``function(self, *arguments)``, worked out the first time only."""
        key = (function, arguments)
        if key not in self._memory:
            self._memory[key] = function(self, *arguments)
        return self._memory[key]


@dataclass(frozen=True)
class NonMatches(Memoised):
    """Each probe's best non-match scores, the best first, and the histogram of all the non-match scores."""

    best: np.ndarray
    testers: np.ndarray
    histogram: Histogram

    @cached_property
    def listed(self) -> np.ndarray:
        """How many best scores each probe has."""
        return np.count_nonzero(~np.isnan(self.best), axis=1)

    def depth(self, least: int, most: int) -> int:
        """How many best scores to use: as many as 95% of the lists hold, among the lists with at least ``least``."""
        enough = self.listed[self.listed >= least]
        return min(most, int(np.quantile(enough, _FEW, method="higher"))) if len(enough) else least


@dataclass(frozen=True)
class Searches(Memoised):
    """Searches that did not fail. Higher scores are better."""

    mated: np.ndarray  # The score that testers must beat. For false alarms, it is the threshold.
    rank_counts: RankCounts
    non_matches: NonMatches
    size: int  # The measured gallery size: the largest at which every probe's rate is known.
    weights: np.ndarray = field(repr=False)  # How many times each probe counts.
    # A mate beyond its candidate list has the last rank in `rank_counts`. Here it has the best that it might have.
    censored: RankCounts | None = None

    @classmethod
    def of(
        cls,
        mated: np.ndarray,
        above: np.ndarray,
        tied: np.ndarray,
        non_matches: NonMatches,
        size: int = 0,
        censored: np.ndarray | None = None,
    ) -> Self:
        testers, at_best = non_matches.testers, None
        if censored is not None and censored.any():
            at_best = RankCounts.of(above[censored], tied[censored], testers[censored])
            above, tied = np.where(censored, testers, above), np.where(censored, 0, tied)
        size = size or int(testers.min()) + 1
        return cls(mated, RankCounts.of(above, tied, testers), non_matches, size, np.ones(len(mated)), at_best)

    def weighted(self, weights: np.ndarray) -> Self:
        return replace(self, weights=weights)

    def take(self, probes: np.ndarray) -> Self:
        rank_counts, non_matches = self.rank_counts, self.non_matches
        rows, fewer = (
            rank_counts.of_probe[probes],
            NonMatches(non_matches.best[probes], non_matches.testers[probes], non_matches.histogram),
        )
        return self.of(self.mated[probes], rank_counts.above[rows], rank_counts.tied[rows], fewer, self.size)

    def unknown_share(self, size: int, rank: int) -> float:
        """How much higher the exact rate could be, if the mates beyond their candidate lists are just beyond them."""
        at_best = self.censored
        return float(at_best.hits(size, rank)[at_best.of_probe].sum()) / self.probes if at_best else 0.0

    def require(self, size: int = 2, tolerance: float = 0.0) -> None:
        """Refuse a model that needs the rank-1 rate down to this size, if the lists are too short for that."""
        if self.unknown_share(size, 1) > tolerance:
            raise CannotFitError("it needs ranks that lie beyond the candidate lists")

    @cached_property
    def probes(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def shares(self) -> np.ndarray:
        """The share of the probes that have each set of rank counts."""
        return np.bincount(self.rank_counts.of_probe, self.weights) / self.probes

    def hits(self, size: int, rank: int) -> np.ndarray:
        """Each probe's chance of a hit in a gallery no larger than the measured one."""
        return self.rank_counts.hits(size, rank)[self.rank_counts.of_probe]

    def rate(self, size: int, rank: int) -> float:
        """The exact rate in such a gallery."""
        return max(0.0, 1 - float(self.shares @ (1 - self.rank_counts.hits(size, rank))))

    @property
    def misses(self) -> float:
        """At rank 1, in the measured gallery."""
        return self.probes * (1 - self.rate(self.size, 1))


class Forecast(Protocol):
    def rate(self, size: int, rank: int) -> float:
        """The share of probes whose mate is within ``rank`` in a gallery of ``size``, where rank < size."""


Fit = Callable[[Searches], Forecast]
