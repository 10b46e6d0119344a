"""The binomial baseline: every probe faces the same, pooled, distribution of non-match scores."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import betainc

from riskscale.models.base import Evidence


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
    def fit(cls, evidence: Evidence) -> Self:
        return cls.of(evidence.histogram.share_above(evidence.mated))

    @classmethod
    def of(cls, risks: np.ndarray) -> Self:
        distinct, probes = np.unique(risks, return_counts=True)
        return cls(distinct, probes / len(risks))

    def rate(self, size: int, rank: int) -> float:
        return min(1.0, float(self.shares @ within_rank(self.risks, size - 1, rank)))
