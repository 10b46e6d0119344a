"""Binomial models: each tester beats the mate independently, with a probability called the probe's risk.

The baseline takes a probe's risk from the pooled non-match scores. Johnson et al. take it from the probe's own count.
Grother and Phillips extend the baseline to a threshold.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import betainc, log_ndtr, ndtr

from riskscale.models.histogram import Histogram
from riskscale.models.searches import Searches

# Values of Φ⁻¹(1 − risk), on which models of its distribution are integrated. Risks run from nearly 1 down to 1e-21.
_GRID = np.linspace(-5, 9.5, 291)
_CELL_EDGES = np.concatenate([[-np.inf], (_GRID[1:] + _GRID[:-1]) / 2, [np.inf]])  # A cell for each point of the grid.


def within_rank(risk: np.ndarray, testers: float, rank: int) -> np.ndarray:
    """The chance that fewer than ``rank`` of ``testers`` win, each with probability ``risk``.

    It is ``Σ C(testers, k) risk^k (1 − risk)^(testers − k)`` over ``k < rank``, or ``(1 − risk)^testers`` at rank 1.
    """
    if rank == 1:
        with np.errstate(divide="ignore"):
            return np.exp(testers * np.log1p(-risk))
    at_least_rank_win = betainc(rank, testers - rank + 1, risk)
    return 1 - at_least_rank_win


@dataclass(frozen=True)
class Binomial:
    """Probes with known risks, in the given shares."""

    risks: np.ndarray
    shares: np.ndarray

    @classmethod
    def fit(cls, searches: Searches) -> Self:
        """The baseline of Ho and Watters: ``risk = 1 − N(mated score)``, where ``N`` is the CDF of all non-matches."""
        risk_of_probe = searches.non_matches.histogram.share_above(searches.mated)
        distinct_risks, risk_number = np.unique(risk_of_probe, return_inverse=True)
        shares = np.bincount(risk_number, searches.weights) / searches.probes
        return cls(distinct_risks, shares)

    def rate(self, size: float, rank: int) -> float:
        hit_chances = within_rank(self.risks, size - 1, rank)
        return min(1.0, float(self.shares @ hit_chances))


def johnson(searches: Searches) -> Binomial:
    """``risk = k / Z``, for a probe whose mate is beaten by ``k`` of its ``Z`` testers (Johnson et al.)."""
    searches.require_ranks()
    risks = searches.rank_counts.count / searches.rank_counts.testers
    return Binomial(risks, searches.shares)


def no_alarm(histogram: Histogram, threshold: float, size: int) -> float:
    """``1 − FPIR = (1 − FMR)^size`` (Grother and Phillips)."""
    fmr = histogram.share_above(np.array([threshold]), ties=1)
    [no_false_match] = within_rank(fmr, size, 1)
    return float(no_false_match)


def grid_shares(mean: float, deviation: float) -> np.ndarray:
    """A normal law's share at each point of the grid."""
    share_below_edge = ndtr((_CELL_EDGES - mean) / deviation)
    return share_below_edge[1:] - share_below_edge[:-1]


def grid_hits(sizes: np.ndarray) -> np.ndarray:
    """For each size, the rank-1 rate ``Φ(x)^(size − 1)`` at each point ``x`` of the grid."""
    log_chance_of_beating_one = log_ndtr(_GRID)
    return np.exp(np.outer(sizes - 1, log_chance_of_beating_one))


def on_grid(shares: np.ndarray) -> Binomial:
    return Binomial(risks=ndtr(-_GRID), shares=shares)
