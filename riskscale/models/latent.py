"""The latent normal model: over probes, Φ⁻¹(1 − risk) is Normal(μ, σ²).

That is the law of a mate's score, on a scale on which every tester's score is standard normal.
"""

import math

import numpy as np
from scipy.special import ndtri

from riskscale.models.binomial import Binomial, grid_hits, grid_shares, on_grid
from riskscale.models.extension import end_of_curve
from riskscale.models.least_squares import least_squares
from riskscale.models.searches import Searches

MOST_STEPS = 700  # With very few misses, the fit creeps along a valley.
_TOLERANCE = 1e-7

# σ is the least deviation plus an excess, which is fitted by its logarithm.
_LEAST_DEVIATION = 0.05  # The step of the grid, which can show no narrower law.
_LEAST_LOG_EXCESS = -8
_MOST_LOG_EXCESS = 6
_FIRST_LOG_EXCESS = 0.3

_SHARE_ABOVE_BEST = 0.56  # exp(−γ). Over n, it is the geometric mean of the share of scores above the best of n.


def latent(searches: Searches) -> Binomial:
    """Fit ``rate(M) = E[Φ(x)^(M − 1)]``, over ``x ~ Normal(μ, σ²)``, to the recent curve by weighted least squares."""
    curve = searches.once(end_of_curve)
    measured_rate = curve.rates[-1]
    hits = grid_hits(curve.sizes)
    best_tester = -float(ndtri(_SHARE_ABOVE_BEST / searches.size))
    # With few misses the residuals are tiny, and would pass for convergence unless scaled.
    residual_scale = np.sqrt(curve.weights) / min(measured_rate, 1 - measured_rate)

    def residuals(parameters: np.ndarray) -> np.ndarray:
        fitted_rates = hits @ _shares_of(parameters, best_tester)
        return residual_scale * (fitted_rates - curve.rates)

    start = [ndtri(measured_rate), _FIRST_LOG_EXCESS]
    best_parameters = least_squares(residuals, start, _TOLERANCE, MOST_STEPS)
    return on_grid(_shares_of(best_parameters, best_tester))


def _shares_of(parameters: np.ndarray, best_tester: float) -> np.ndarray:
    """The normal law that the parameters stand for, on the grid. ``best_tester`` is the usual best tester's score.

    The first parameter is nearly the probit of the measured rate, whatever σ is, which makes the fit quick.
    """
    probit_of_rate, log_excess = parameters.tolist()
    log_excess = min(max(log_excess, _LEAST_LOG_EXCESS), _MOST_LOG_EXCESS)
    deviation = _LEAST_DEVIATION + math.exp(log_excess)
    best_tester_deviation = 1.2 / (best_tester + 0.7)  # A rough guess, which only steers the search.
    mean = best_tester + probit_of_rate * math.hypot(deviation, best_tester_deviation)
    return grid_shares(mean, deviation)
