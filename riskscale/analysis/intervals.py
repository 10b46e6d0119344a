"""95% intervals: sampling noise over owners, and for forecasts the error of the model.

The method is set out in docs/forecasts.md, under "Intervals".
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from riskscale.models.clamps import NEARLY_ZERO

Z95 = 1.959964  # A normal variable lies within this many standard deviations of its mean 95% of the time.

# The model's error in probits. These three are set so that intervals cover on simulated populations.
_PER_DECADE = 0.04  # For each tenfold growth.
_PER_DISAGREEMENT = 0.36  # For each probit of spread among the members of the blend.
_PER_BACKTEST = 0.2  # For each probit of bias that the backtest implies at that growth.

_NEARLY_ONE = 1 - 1e-12  # Stands in for a rate of 1, where the logarithm of 1 − rate is taken.
_PROBIT_MARGIN = 1e-15  # Rates are kept this far from 0 and 1, whose probits are infinite.
_UNBOUNDED_LOG_RATIO = 20  # A ratio of e^20, or 500 million, limits nothing.


class KnownEstimate(NamedTuple):
    rate: float
    low: float
    high: float


class Estimate(NamedTuple):
    """A rate and its interval. Short candidate lists can give the ends without the rate."""

    rate: float | None
    low: float | None
    high: float | None

    def complement(self) -> "Estimate":
        """One minus the rate, with the ends changing places."""
        return Estimate(rate=_one_minus(self.rate), low=_one_minus(self.high), high=_one_minus(self.low))

    def if_known(self) -> KnownEstimate | None:
        if self.rate is None or self.low is None or self.high is None:
            return None
        return KnownEstimate(self.rate, self.low, self.high)


UNKNOWN = Estimate(None, None, None)


def _one_minus(rate: float | None) -> float | None:
    return None if rate is None else 1 - rate


class Precision(NamedTuple):
    """A rate, and the number of independent trials that would fix it as precisely."""

    rate: float
    trials: float


def owner_variance(totals: np.ndarray, probes: np.ndarray) -> float:
    """The variance of the rate r = Σtotals / Σprobes when the n owners are resampled, in closed form.

    It is n / (n − 1) · Σ((totals − r · probes) / Σprobes)².
    """
    owners = len(probes)
    rate = totals.sum() / probes.sum()
    residuals = (totals - probes * rate) / probes.sum()
    return float(residuals @ residuals) * owners / max(1, owners - 1)


def effective_trials(rate: float, variance: float, owners: int) -> float:
    """How many independent trials would vary as much: (r(1 − r) + 1/n) / (variance + 1/n²), for n owners.

    That is the binomial's r(1 − r) / variance, with terms added that make it n when there is no miss (or no hit).
    """
    if owners <= 1:
        return 1.0
    variance_of_one_trial = rate * (1 - rate)
    return (variance_of_one_trial + 1 / owners) / (variance + 1 / owners**2)


def precision(owner: np.ndarray, values: np.ndarray) -> Precision:
    """Of the mean of each search's value. ``owner`` numbers the searches' owners from 0."""
    total_per_owner = np.bincount(owner, values)
    searches_per_owner = np.bincount(owner)
    rate = min(1.0, float(values.mean()))
    variance = owner_variance(total_per_owner, searches_per_owner)
    return Precision(rate, effective_trials(rate, variance, owners=len(total_per_owner)))


def wilson_ends(rate: float, trials: float, z: float = Z95) -> tuple[float, float]:
    """Wilson's score interval: (r + z²/2n ± √(z² r(1 − r)/n + z⁴/4n²)) / (1 + z²/n), for a rate r in n trials.

    Unlike a percentile interval, it does not shrink to nothing when no miss is seen.
    """
    pull_to_a_half = z**2 / trials
    centre = rate + pull_to_a_half / 2
    half_width = math.sqrt(pull_to_a_half * rate * (1 - rate) + pull_to_a_half**2 / 4)
    low = (centre - half_width) / (1 + pull_to_a_half)
    high = (centre + half_width) / (1 + pull_to_a_half)
    # Rounding must not put an end on the wrong side of the rate, or outside 0 to 1.
    return max(0.0, min(low, rate)), min(1.0, max(high, rate))


def wilson(rate: float, trials: float, z: float = Z95) -> Estimate:
    low, high = wilson_ends(rate, trials, z)
    return Estimate(rate, low, high)


def trials_behind(rates: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """The numbers of trials whose Wilson intervals would reach as far as these do, towards a half.

    An end e of Wilson's interval satisfies (e − r)² = z² e(1 − e) / n, which is solved here for n.
    """
    inner_ends = np.where(rates < 0.5, highs, lows)
    squared_reach = np.maximum((inner_ends - rates) ** 2, NEARLY_ZERO)
    trials = Z95**2 * inner_ends * (1 - inner_ends) / squared_reach
    return np.maximum(trials, 1.0)


def probit(rates: np.ndarray | list[float] | float) -> np.ndarray:
    """Φ⁻¹(rate), kept finite."""
    return ndtri(np.clip(rates, _PROBIT_MARGIN, 1 - _PROBIT_MARGIN))


def model_error(decades: float, disagreement: float, bias_per_decade: float, tail_weight: float) -> float:
    """A standard deviation in probits: the errors for growth, the members' spread and the backtest, in quadrature.

    With few misses, half of the forecast is the score tail's, and the error for growth doubles.
    """
    from_growth = _PER_DECADE * decades * (1 + 2 * tail_weight)
    from_disagreement = _PER_DISAGREEMENT * disagreement
    from_backtest = _PER_BACKTEST * bias_per_decade * decades
    return math.hypot(from_growth, from_disagreement, from_backtest)


def widened(rate: float, trials: float, error: float) -> KnownEstimate:
    """Wilson's interval with a model's error added: in probits, each side reaches √(its own reach² + (z · error)²)."""
    centre, sampling_low, sampling_high = probit(np.array(wilson(rate, trials)))
    model_reach = Z95 * error
    low_probit = centre - math.hypot(centre - sampling_low, model_reach)
    high_probit = centre + math.hypot(sampling_high - centre, model_reach)
    low = min(rate, float(ndtr(low_probit)))
    high = max(rate, float(ndtr(high_probit)))
    return KnownEstimate(rate, low, high)


def never_falling(estimate_at: Callable[[int], Estimate], size: int, measured: int) -> Estimate:
    """An error rate at this size, with a low end that does not fall as the gallery grows past the measured one.

    Far out, an interval can widen faster than its rate rises. But no gallery does better than a smaller one, so a low
    end that is shown at the measured size, or at a power of ten, holds from there on. Between two of those sizes, the
    low end rises in step with the rate.
    """
    estimate = estimate_at(size)
    if size <= measured or estimate.rate is None:
        return estimate
    *powers_passed, next_power = _powers_of_ten(above=measured, until=size)
    smaller_galleries = [estimate_at(smaller_size) for smaller_size in (measured, *powers_passed)]
    low = max(smaller.low or 0.0 for smaller in smaller_galleries)

    at_next_power = estimate_at(next_power)
    if at_next_power.rate is not None and at_next_power.low is not None and at_next_power.low > low:
        previous_rate = smaller_galleries[-1].rate
        if size == next_power:
            low = at_next_power.low
        elif previous_rate is not None and previous_rate < at_next_power.rate:
            part_way = _low_in_step(estimate.rate, [previous_rate, at_next_power.rate], [low, at_next_power.low])
            low = max(low, part_way)
    return Estimate(estimate.rate, min(low, estimate.rate), estimate.high)


def _powers_of_ten(above: int, until: int) -> list[int]:
    """From the first that exceeds ``above``, to the first that reaches ``until``."""
    first_exponent = len(str(above))
    last_exponent = len(str(until - 1))
    return [10**exponent for exponent in range(first_exponent, last_exponent + 1)]


def _low_in_step(rate: float, rates: list[float], lows: list[float]) -> float:
    """The low end that is as far between the two ``lows`` as the rate is between the two ``rates``."""
    log_events_of_low = np.interp(_log_events([rate]), _log_events(rates), _log_events(lows)).item()
    return -math.expm1(-math.exp(log_events_of_low))


def _log_events(rates: list[float]) -> np.ndarray:
    """log(−log(1 − rate)). On this scale, a rate of errors is nearly a straight line in the log of the size."""
    expected_events = -np.log1p(-np.clip(rates, NEARLY_ZERO, _NEARLY_ONE))
    return np.log(expected_events)


def ratio_limits(rates: np.ndarray, trials: np.ndarray, chance: float) -> tuple[float, float | None]:
    """The least and the most (None if unbounded) that the highest true rate can be, over the lowest.

    Every ordered pair of rates gets an interval for its ratio, from the two Wilson intervals (Donner and Zou's method).
    In logarithms, a − b reaches down by √((a − low of a)² + (high of b − b)²), and up likewise. The pairs share the
    ``chance`` of being wrong, so more groups give wider limits.
    """
    groups = len(rates)
    ordered_pairs = groups * (groups - 1)
    z = -float(ndtri(chance / ordered_pairs))
    ends = [wilson_ends(float(rate), float(count), z) for rate, count in zip(rates, trials, strict=True)]
    with np.errstate(divide="ignore"):
        log_lows, log_highs = np.log(ends).T
    log_rates = np.log(np.maximum(rates, 0.5 / trials))  # A group without errors counts as having half of one.
    reach_down = log_rates - log_lows
    reach_up = log_highs - log_rates

    log_ratios = log_rates[:, None] - log_rates
    log_ratio_lows = log_ratios - np.hypot(reach_down[:, None], reach_up)
    log_ratio_highs = log_ratios + np.hypot(reach_up[:, None], reach_down)
    of_two_groups = ~np.eye(groups, dtype=bool)
    least = max(1.0, math.exp(log_ratio_lows[of_two_groups].max()))
    log_most = log_ratio_highs[of_two_groups].max()
    most = math.exp(log_most) if log_most < _UNBOUNDED_LOG_RATIO else None
    return least, most
