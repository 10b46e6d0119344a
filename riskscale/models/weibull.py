"""The Weibull model of misidentification risk (Ho and Watters, equations 3, 7 and 8).

The law has a shape β and a scale η. It is fitted by log β and by the *intercept* −β log η, since η itself can be too
small for a float.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from riskscale.models.risk import Bounds, regress
from riskscale.models.searches import Searches

_BOUNDS = Bounds(low=(-9, -50), high=(6, 5000))  # Of log β and the intercept.
_LEAST_SHAPE = 1e-3  # Nearly level points give a β near 0, and the fit starts from its logarithm.
_LARGEST_LOG_HAZARD = 50  # F is 1 well before this, and a far larger value would overflow.


@dataclass(frozen=True)
class Weibull:
    shape: float
    log_scale: float
    r2: float = np.nan

    @classmethod
    def fit(cls, searches: Searches) -> Self:
        log_shape, intercept, r2 = regress(searches, _cdf, _start, _BOUNDS)
        shape = np.exp(log_shape)
        return cls(shape=float(shape), log_scale=float(-intercept / shape), r2=r2)

    def cdf(self, risk: np.ndarray | float) -> np.ndarray:
        intercept = -self.shape * self.log_scale
        return _cdf(risk, np.log(self.shape), intercept)

    def rate(self, size: int, rank: int) -> float:
        """``P(M, n) = F(n / M)`` (Ho and Watters, equation 3, and at rank 1 equation 8)."""
        return float(self.cdf(rank / size))


def _cdf(risk: np.ndarray | float, log_shape: float, intercept: float) -> np.ndarray:
    """``F(x) = 1 − exp(−(x / η)^β)`` (Ho and Watters, equation 7)."""
    log_hazard = np.exp(log_shape) * np.log(risk) + intercept
    cumulative_hazard = np.exp(np.minimum(log_hazard, _LARGEST_LOG_HAZARD))
    return -np.expm1(-cumulative_hazard)


def _start(risk: np.ndarray, share_up_to: np.ndarray) -> tuple[float, float]:
    """log β and the intercept, from the straight line ``log(−log(1 − F)) = β log x + intercept``."""
    # The last point has a share of 1, and so an infinite hazard.
    log_risk = np.log(risk[:-1])
    log_hazard = np.log(-np.log1p(-share_up_to[:-1]))
    shape, intercept = np.polyfit(log_risk, log_hazard, 1)
    return np.log(max(shape, _LEAST_SHAPE)), intercept
