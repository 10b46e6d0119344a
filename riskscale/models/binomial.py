"""Binomial models: each tester beats the mate independently, with a probability called the probe's risk.

The baseline takes a probe's risk from the pooled non-match scores. Johnson et al. take it from the probe's own count.
Grother and Phillips extend the baseline to a threshold.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import betainc, log_ndtr, ndtr

from riskscale.models.searches import Histogram, Searches

# Values of Φ⁻¹(1 − risk), on which models of its distribution are integrated.
_GRID = np.linspace(-5, 9.5, 291)
_BOUNDS = np.concatenate([[-np.inf], (_GRID[1:] + _GRID[:-1]) / 2, [np.inf]])


def within_rank(risk: np.ndarray, testers: float, rank: int) -> np.ndarray:
    """The chance that fewer than ``rank`` of ``testers`` win, each with probability ``risk``."""
    if rank == 1:
        with np.errstate(divide="ignore"):
            return np.exp(testers * np.log1p(-risk))
    return 1 - betainc(rank, testers - rank + 1, risk)


@dataclass(frozen=True)
class Binomial:
    """Probes with known risks, in the given shares."""

    risks: np.ndarray
    shares: np.ndarray

    @classmethod
    def fit(cls, searches: Searches) -> Self:
        risks, of_probe = np.unique(searches.non_matches.histogram.share_above(searches.mated), return_inverse=True)
        return cls(risks, np.bincount(of_probe, searches.weights) / searches.probes)

    def rate(self, size: int, rank: int) -> float:
        return min(1.0, float(self.shares @ within_rank(self.risks, size - 1, rank)))


def grid_shares(mean: float, deviation: float) -> np.ndarray:
    """A normal law's share at each point of the grid."""
    below = ndtr((_BOUNDS - mean) / deviation)
    return below[1:] - below[:-1]


def grid_hits(sizes: np.ndarray) -> np.ndarray:
    """For each size, the rank-1 rate at each point of the grid."""
    return np.exp(np.outer(sizes - 1, log_ndtr(_GRID)))


def on_grid(shares: np.ndarray) -> Binomial:
    return Binomial(ndtr(-_GRID), shares)


def johnson(searches: Searches) -> Binomial:
    searches.require()
    return Binomial(searches.rank_counts.count / searches.rank_counts.testers, searches.shares)


def no_alarm(histogram: Histogram, threshold: float, size: int) -> float:
    """Grother and Phillips's 1 − FPIR, which is (1 − FMR)^size."""
    return float(within_rank(histogram.share_above(np.array([threshold]), ties=1), size, 1)[0])
