"""What a model is fitted to: a set of searches, with each mate's rank and the best non-match scores."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Protocol, Self, TypeVar, cast

import numpy as np

from riskscale.errors import CannotFitError
from riskscale.models.histogram import Histogram
from riskscale.models.hypergeometric import hits

Answer = TypeVar("Answer")

_COUNT_BITS = 31  # A count of testers fits in this many, so two counts make one int64.
_REMEMBERED_CHANCES = 2**22  # Of a hit, over all the sizes and ranks that were asked for. They take 32 MB.
_FEWEST_REMEMBERED = 16  # Pairs of a size and a rank, however many chances each has.
_SHORT_LISTS = 0.05  # This share of the probes may be set aside, so that their lists do not shorten all the others.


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
        above_and_tied = (above.astype(np.int64) << _COUNT_BITS) | tied
        _, pair_number = np.unique(above_and_tied, return_inverse=True)
        all_three = (pair_number << _COUNT_BITS) | testers
        _, first_probe, set_of_probe = np.unique(all_three, return_index=True, return_inverse=True)
        return cls(
            above=above[first_probe], tied=tied[first_probe], testers=testers[first_probe], of_probe=set_of_probe
        )

    @property
    def count(self) -> np.ndarray:
        """Testers that beat the mate, ties counting half."""
        return self.above + self.tied / 2

    @cached_property
    def hits(self) -> Callable[[int, int], np.ndarray]:
        """For a size and a rank, the chance of a hit for each set of counts."""
        hits_at_size_and_rank = partial(hits, self.above, self.tied, self.testers)
        answers_that_fit = _REMEMBERED_CHANCES // max(1, len(self.above))
        return lru_cache(maxsize=max(_FEWEST_REMEMBERED, answers_that_fit))(hits_at_size_and_rank)


class Memoised:
    @cached_property
    def _memory(self) -> dict[Hashable, object]:
        return {}

    def once(self, function: Callable[..., Answer], *arguments: Hashable) -> Answer:
        """``function(self, *arguments)``, worked out the first time only."""
        key = (function, arguments)
        if key not in self._memory:
            self._memory[key] = function(self, *arguments)
        return cast(Answer, self._memory[key])  # The key holds the function, so the value has the type that it returns.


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
        usable_lengths = self.listed[self.listed >= least]
        if not len(usable_lengths):
            return least
        length_of_nearly_all = int(np.quantile(usable_lengths, _SHORT_LISTS, method="higher"))
        return min(most, length_of_nearly_all)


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
        size: int | None = None,
        censored: np.ndarray | None = None,
    ) -> Self:
        """``censored`` says which mates lie beyond their candidate lists."""
        testers = non_matches.testers
        best_case_counts = None
        if censored is not None and censored.any():
            best_case_counts = RankCounts.of(above[censored], tied[censored], testers[censored])
            above = np.where(censored, testers, above)
            tied = np.where(censored, 0, tied)
        if size is None:
            size = int(testers.min()) + 1
        return cls(
            mated=mated,
            rank_counts=RankCounts.of(above, tied, testers),
            non_matches=non_matches,
            size=size,
            weights=np.ones(len(mated)),
            censored=best_case_counts,
        )

    def weighted(self, weights: np.ndarray) -> Self:
        return replace(self, weights=weights)

    def take(self, probes: np.ndarray) -> Self:
        """These probes alone, each with a weight of 1. A mate beyond its candidate list keeps only the last rank."""
        set_of_probe = self.rank_counts.of_probe[probes]
        non_matches = NonMatches(
            best=self.non_matches.best[probes],
            testers=self.non_matches.testers[probes],
            histogram=self.non_matches.histogram,
        )
        return self.of(
            mated=self.mated[probes],
            above=self.rank_counts.above[set_of_probe],
            tied=self.rank_counts.tied[set_of_probe],
            non_matches=non_matches,
            size=self.size,
        )

    def unknown_share(self, size: int, rank: int) -> float:
        """How much higher the exact rate could be, if the mates beyond their candidate lists are just beyond them."""
        if self.censored is None:
            return 0.0
        best_case_hits = self.censored.hits(size, rank)[self.censored.of_probe]
        return float(best_case_hits.sum()) / self.probes

    def require_ranks(self, size: int = 2, tolerance: float = 0.0) -> None:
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
        miss_chances = 1 - self.rank_counts.hits(size, rank)
        miss_rate = float(self.shares @ miss_chances)
        return max(0.0, 1 - miss_rate)

    @property
    def measured_rate(self) -> float:
        """At rank 1, in the measured gallery."""
        return self.rate(self.size, 1)

    @property
    def misses(self) -> float:
        """At rank 1, in the measured gallery."""
        return self.probes * (1 - self.measured_rate)


class Forecast(Protocol):
    def rate(self, size: int, rank: int) -> float:
        """The share of probes whose mate is within ``rank`` in a gallery of ``size``, where rank < size."""


Fit = Callable[[Searches], Forecast]
