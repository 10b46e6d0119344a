"""The Beta model of misidentification risk (Ho and Watters, equations 3 and 5)."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import betainc

from riskscale.models.risk import regress
from riskscale.models.searches import Searches


def _cdf(risk: np.ndarray, log_alpha: float, log_beta: float) -> np.ndarray:
    return betainc(np.exp(log_alpha), np.exp(log_beta), risk)


def _start(risk: np.ndarray, share: np.ndarray) -> list[float]:
    """By the method of moments."""
    weights = np.diff(share, prepend=0)
    mean = np.average(risk, weights=weights)
    spread = mean * (1 - mean) / np.average((risk - mean) ** 2, weights=weights) - 1
    return np.log(np.array([mean, 1 - mean]) * max(spread, 1e-3)).tolist()


@dataclass(frozen=True)
class Beta:
    alpha: float
    beta: float
    r2: float

    @classmethod
    def fit(cls, searches: Searches) -> Self:
        log_alpha, log_beta, r2 = regress(searches, _cdf, _start, ((-20, -20), (12, 25)))
        return cls(float(np.exp(log_alpha)), float(np.exp(log_beta)), r2)

    def cdf(self, risk: Any) -> Any:
        return betainc(self.alpha, self.beta, risk)

    def rate(self, size: int, rank: int) -> float:
        return float(self.cdf(rank / size))
