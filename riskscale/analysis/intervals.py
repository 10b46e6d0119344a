"""95% intervals: sampling noise over owners, and for forecasts the error of the model."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

Z95 = 1.959964

# The model's error on the probit scale, set so that intervals cover on simulated populations.
_PER_DECADE, _PER_DISAGREEMENT, _PER_BACKTEST = 0.033, 0.36, 0.2


class Estimate(NamedTuple):
    rate: float | None
    low: float | None
    high: float | None

    def complement(self) -> "Estimate":
        return Estimate(*(None if value is None else 1 - value for value in (self.rate, self.high, self.low)))


def owner_variance(totals: np.ndarray, probes: np.ndarray) -> float:
    """The variance of totals.sum() / probes.sum() when owners are resampled, which has a closed form."""
    residuals = (totals - probes * (totals.sum() / probes.sum())) / probes.sum()
    return float(residuals @ residuals) * len(probes) / max(1, len(probes) - 1)


def effective_trials(rate: float, variance: float, owners: int) -> float:
    """How many independent trials would vary as much. With no miss (or no hit), it is the number of owners."""
    return (rate * (1 - rate) + 1 / owners) / (variance + 1 / owners**2) if owners > 1 else 1.0


def wilson(rate: float, trials: float) -> Estimate:
    """Unlike a percentile interval, it does not shrink to nothing when no miss is seen."""
    pull = Z95**2 / trials
    reach = math.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    low, high = ((rate + pull / 2 + sign * reach) / (1 + pull) for sign in (-1, 1))
    return Estimate(rate, max(0.0, min(low, rate)), min(1.0, max(high, rate)))


def probit(rates: np.ndarray | list[float] | float) -> np.ndarray:
    return ndtri(np.clip(rates, 1e-15, 1 - 1e-15))


def model_error(decades: float, disagreement: float, bias_per_decade: float) -> float:
    """A standard deviation in probits, from the distance, the members' spread and the backtest's bias a decade."""
    return math.hypot(
        _PER_DECADE * decades, _PER_DISAGREEMENT * disagreement, _PER_BACKTEST * bias_per_decade * decades
    )


def widened(rate: float, trials: float, error: float) -> Estimate:
    """Wilson's interval with a model's error added in quadrature, on the probit scale."""
    centre, low, high = probit(np.array(wilson(rate, trials)))
    low, high = centre - math.hypot(centre - low, Z95 * error), centre + math.hypot(high - centre, Z95 * error)
    return Estimate(rate, min(rate, float(ndtr(low))), max(rate, float(ndtr(high))))
