"""The Beta model of misidentification risk (Ho and Watters, equations 3 and 5)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import betainc

from riskscale.models.risk import Bounds, regress
from riskscale.models.searches import Searches

_BOUNDS = Bounds(low=(-20, -20), high=(12, 25))  # Of log α and log β.
_LEAST_CONCENTRATION = 1e-3  # The moments can give an α + β near 0, and the fit starts from logarithms.


@dataclass(frozen=True)
class Beta:
    alpha: float
    beta: float
    r2: float

    @classmethod
    def fit(cls, searches: Searches) -> Self:
        log_alpha, log_beta, r2 = regress(searches, _cdf, _start, _BOUNDS)
        return cls(alpha=float(np.exp(log_alpha)), beta=float(np.exp(log_beta)), r2=r2)

    def cdf(self, risk: np.ndarray | float) -> np.ndarray:
        """``F(x) = ∫₀ˣ t^(α − 1) (1 − t)^(β − 1) dt / B(α, β)`` (Ho and Watters, equation 5)."""
        return betainc(self.alpha, self.beta, risk)

    def rate(self, size: int, rank: int) -> float:
        """``P(M, n) = F(n / M)`` (Ho and Watters, equation 3)."""
        return float(self.cdf(rank / size))


def _cdf(risk: np.ndarray, log_alpha: float, log_beta: float) -> np.ndarray:
    return betainc(np.exp(log_alpha), np.exp(log_beta), risk)


def _start(risk: np.ndarray, share_up_to: np.ndarray) -> list[float]:
    """log α and log β by the method of moments.

    ``α = m c`` and ``β = (1 − m) c``, where ``m`` is the mean risk and ``c = m (1 − m) / variance − 1``.
    """
    share_at = np.diff(share_up_to, prepend=0)
    mean = np.average(risk, weights=share_at)
    variance = np.average((risk - mean) ** 2, weights=share_at)
    concentration = max(mean * (1 - mean) / variance - 1, _LEAST_CONCENTRATION)
    alpha = mean * concentration
    beta = (1 - mean) * concentration
    return np.log([alpha, beta]).tolist()
