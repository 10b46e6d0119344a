"""The Weibull model of misidentification risk (Ho and Watters, equations 3, 7 and 8)."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from riskscale.models.risk import regress
from riskscale.models.searches import Searches


def _cdf(risk: Any, log_shape: float, intercept: float) -> Any:
    """1 − exp(−(risk/η)^β), by log β and −β log η: the scale η itself can be too small for a float."""
    return -np.expm1(-np.exp(np.minimum(np.exp(log_shape) * np.log(risk) + intercept, 50)))


def _start(risk: np.ndarray, share: np.ndarray) -> tuple[float, float]:
    slope, intercept = np.polyfit(np.log(risk[:-1]), np.log(-np.log1p(-share[:-1])), 1)
    return np.log(max(slope, 1e-3)), intercept


@dataclass(frozen=True)
class Weibull:
    shape: float
    log_scale: float
    r2: float = np.nan

    @classmethod
    def fit(cls, searches: Searches) -> Self:
        log_shape, intercept, r2 = regress(searches, _cdf, _start, ((-9, -50), (6, 5000)))
        return cls(float(np.exp(log_shape)), float(-intercept / np.exp(log_shape)), r2)

    def cdf(self, risk: Any) -> Any:
        return _cdf(risk, np.log(self.shape), -self.shape * self.log_scale)

    def rate(self, size: int, rank: int) -> float:
        return float(self.cdf(rank / size))
