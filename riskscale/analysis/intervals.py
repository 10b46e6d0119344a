"""95% intervals: sampling noise over owners, and for forecasts the error of the model."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

Z95 = 1.959964

# The model's error on the probit scale, set so that intervals cover on simulated populations.
_PER_DECADE, _PER_DISAGREEMENT, _PER_BACKTEST = 0.04, 0.36, 0.2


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


def wilson(rate: float, trials: float, z: float = Z95) -> Estimate:
    """Unlike a percentile interval, it does not shrink to nothing when no miss is seen."""
    pull = z**2 / trials
    reach = math.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    low, high = ((rate + pull / 2 + sign * reach) / (1 + pull) for sign in (-1, 1))
    return Estimate(rate, max(0.0, min(low, rate)), min(1.0, max(high, rate)))


def probit(rates: np.ndarray | list[float] | float) -> np.ndarray:
    return ndtri(np.clip(rates, 1e-15, 1 - 1e-15))


def model_error(decades: float, disagreement: float, bias_per_decade: float, tail_weight: float) -> float:
    """A standard deviation in probits, from the distance, the members' spread and the backtest's bias a decade.

    With few misses, half of the forecast is the score tail's, and the error for the distance doubles.
    """
    by_distance = _PER_DECADE * decades * (1 + 2 * tail_weight)
    return math.hypot(by_distance, _PER_DISAGREEMENT * disagreement, _PER_BACKTEST * bias_per_decade * decades)


def widened(rate: float, trials: float, error: float) -> Estimate:
    """Wilson's interval with a model's error added in quadrature, on the probit scale."""
    centre, low, high = probit(np.array(wilson(rate, trials)))
    low, high = centre - math.hypot(centre - low, Z95 * error), centre + math.hypot(high - centre, Z95 * error)
    return Estimate(rate, min(rate, float(ndtr(low))), max(rate, float(ndtr(high))))


def never_falling(estimate_at: Callable[[int], Estimate], size: int, measured: int) -> Estimate:
    """An error rate at this size, with a low end that does not fall as the gallery grows past the measured one.

    Far out, an interval can widen faster than its rate rises. But no gallery does better than a smaller one, so a low
    end that is shown at the measured size, or at a power of ten, holds from there on. Between two of those sizes, the
    low end rises in step with the rate.
    """
    own = estimate_at(size)
    if size <= measured or own.rate is None:
        return own
    powers = [10**digits for digits in range(len(str(measured)), len(str(size - 1)) + 1)]
    *smaller, larger = map(estimate_at, [measured, *powers])
    low = max(estimate.low or 0.0 for estimate in smaller)
    if larger.rate is not None and larger.low is not None and larger.low > low:
        if size == powers[-1]:
            low = larger.low
        elif smaller[-1].rate is not None and smaller[-1].rate < larger.rate:
            rates = _log_events([smaller[-1].rate, larger.rate])
            between = np.interp(_log_events([own.rate]), rates, _log_events([low, larger.low]))
            low = max(low, -math.expm1(-math.exp(between.item())))
    return Estimate(own.rate, min(low, own.rate), own.high)


def _log_events(rates: list[float]) -> np.ndarray:
    """The complementary log-log scale, on which a rate of errors is nearly a straight line in the log of the size."""
    return np.log(-np.log1p(-np.clip(rates, 1e-300, 1 - 1e-12)))


def precision(owner: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    """The mean of each search's value, and its effective trials. ``owner`` numbers the searches' owners from 0."""
    totals, searches = np.bincount(owner, values), np.bincount(owner)
    rate = min(1.0, float(values.mean()))
    return rate, effective_trials(rate, owner_variance(totals, searches), len(totals))


def trials_behind(rates: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """The numbers of trials whose Wilson intervals would reach as far as these do, towards a half."""
    ends = np.where(rates < 0.5, highs, lows)
    return np.maximum(Z95**2 * ends * (1 - ends) / np.maximum((ends - rates) ** 2, 1e-300), 1.0)


def ratio_limits(rates: np.ndarray, trials: np.ndarray, chance: float) -> tuple[float, float | None]:
    """The least and the most (None if unbounded) that the highest true rate can be, over the lowest.

    Every ordered pair of rates gets an interval for its ratio, from the two Wilson intervals on a logarithmic scale
    (Donner and Zou's method). They share the ``chance`` of being wrong, so more groups give wider limits.
    """
    z = -float(ndtri(chance / (len(rates) * (len(rates) - 1))))
    centres = np.log(np.maximum(rates, 0.5 / trials))
    with np.errstate(divide="ignore"):
        lows, highs = np.log([wilson(float(rate), float(n), z)[1:] for rate, n in zip(rates, trials, strict=True)]).T  # type: ignore[arg-type]
    down, up, apart = centres - lows, highs - centres, centres[:, None] - centres
    others = ~np.eye(len(rates), dtype=bool)
    least, most = (
        (apart - np.hypot(down[:, None], up))[others].max(),
        (apart + np.hypot(up[:, None], down))[others].max(),
    )
    return max(1.0, math.exp(least)), math.exp(most) if most < 20 else None
