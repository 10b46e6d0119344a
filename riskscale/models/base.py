"""What a model is given, and what it gives back."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from riskscale.models.histogram import Histogram
from riskscale.models.standings import Standings

T = TypeVar("T")


class CannotFitError(Exception):
    """The evidence does not support this model. The message says why."""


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


@dataclass(frozen=True)
class Evidence(Remembers):
    """Searches that did not fail. Higher scores are better."""

    mated: np.ndarray  # The score that testers must beat. For false alarms, it is the threshold.
    standings: Standings
    rivals: Rivals
    size: int  # The measured gallery size: the largest at which every probe's rate is known.
    weights: np.ndarray = field(repr=False)  # How many times each probe counts.

    @classmethod
    def of(cls, mated: np.ndarray, above: np.ndarray, tied: np.ndarray, rivals: Rivals, size: int = 0) -> Self:
        standings = Standings.of(above, tied, rivals.testers)
        return cls(mated, standings, rivals, size or int(rivals.testers.min()) + 1, np.ones(len(mated)))

    def weighted(self, weights: np.ndarray) -> Self:
        return replace(self, weights=weights)

    def take(self, probes: np.ndarray) -> Self:
        standings, rivals = self.standings, self.rivals
        rows, fewer = standings.of_probe[probes], Rivals(rivals.best[probes], rivals.testers[probes], rivals.histogram)
        return self.of(self.mated[probes], standings.above[rows], standings.tied[rows], fewer, self.size)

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
