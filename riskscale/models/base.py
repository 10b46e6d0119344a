"""What a model is given, and what it gives back."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from riskscale.errors import CannotFitError
from riskscale.models.histogram import Histogram
from riskscale.models.standings import Standings

T = TypeVar("T")
_FEW = 0.05  # This share of the probes may be set aside, so that their short lists do not shorten all the others.


class Remembers:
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
class Rivals(Remembers):
    """Non-match scores: each probe's best, falling, and the histogram of them all."""

    best: np.ndarray
    testers: np.ndarray
    histogram: Histogram

    @cached_property
    def listed(self) -> np.ndarray:
        """How many best scores each probe has."""
        return np.count_nonzero(~np.isnan(self.best), axis=1)

    def depth(self, least: int, most: int) -> int:
        """How many to use: what nearly all of the probes have that have ``least``. Those with fewer are set aside."""
        enough = self.listed[self.listed >= least]
        return min(most, int(np.quantile(enough, _FEW, method="higher"))) if len(enough) else least


@dataclass(frozen=True)
class Evidence(Remembers):
    """Searches that did not fail. Higher scores are better."""

    mated: np.ndarray  # The score that testers must beat. For false alarms, it is the threshold.
    standings: Standings
    rivals: Rivals
    size: int  # The measured gallery size: the largest at which every probe's rate is known.
    weights: np.ndarray = field(repr=False)  # How many times each probe counts.
    # Probes whose candidate lists end too soon stand last above. Here they stand as high as they might.
    censored: Standings | None = None

    @classmethod
    def of(
        cls,
        mated: np.ndarray,
        above: np.ndarray,
        tied: np.ndarray,
        rivals: Rivals,
        size: int = 0,
        censored: np.ndarray | None = None,
    ) -> Self:
        testers, at_best = rivals.testers, None
        if censored is not None and censored.any():
            at_best = Standings.of(above[censored], tied[censored], testers[censored])
            above, tied = np.where(censored, testers, above), np.where(censored, 0, tied)
        size = size or int(testers.min()) + 1
        return cls(mated, Standings.of(above, tied, testers), rivals, size, np.ones(len(mated)), at_best)

    def weighted(self, weights: np.ndarray) -> Self:
        return replace(self, weights=weights)

    def take(self, probes: np.ndarray) -> Self:
        standings, rivals = self.standings, self.rivals
        rows, fewer = standings.of_probe[probes], Rivals(rivals.best[probes], rivals.testers[probes], rivals.histogram)
        return self.of(self.mated[probes], standings.above[rows], standings.tied[rows], fewer, self.size)

    def doubt(self, size: int, rank: int) -> float:
        """How much higher the exact rate could be."""
        at_best = self.censored
        return float(at_best.hits(size, rank)[at_best.of_probe].sum()) / self.probes if at_best else 0.0

    def require(self, size: int = 2, tolerance: float = 0.0) -> None:
        """Refuse a model that needs the rank-1 rate down to this size, if the lists are too short for that."""
        if self.doubt(size, 1) > tolerance:
            raise CannotFitError("it needs ranks that lie beyond the candidate lists")

    @cached_property
    def probes(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def shares(self) -> np.ndarray:
        """The share of the probes in each standing."""
        return np.bincount(self.standings.of_probe, self.weights) / self.probes

    def hits(self, size: int, rank: int) -> np.ndarray:
        """Each probe's chance of a hit in a gallery no larger than the measured one."""
        return self.standings.hits(size, rank)[self.standings.of_probe]

    def rate(self, size: int, rank: int) -> float:
        """The exact rate in such a gallery."""
        return max(0.0, 1 - float(self.shares @ (1 - self.standings.hits(size, rank))))

    @property
    def misses(self) -> float:
        """At rank 1, in the measured gallery."""
        return self.probes * (1 - self.rate(self.size, 1))


class Forecast(Protocol):
    def rate(self, size: int, rank: int) -> float:
        """The share of probes whose mate is within ``rank`` in a gallery of ``size``, where rank < size."""


Fit = Callable[[Evidence], Forecast]
