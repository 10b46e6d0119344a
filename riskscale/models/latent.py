"""The latent normal model: over probes, Φ⁻¹(1 − risk) is Normal(μ, σ²)."""

import math

import numpy as np
from scipy.special import ndtri

from riskscale.models.binomial import Binomial, grid_hits, grid_shares, on_grid
from riskscale.models.extension import recent_curve
from riskscale.models.risk import least_squares
from riskscale.models.searches import Searches

MOST_STEPS = 700


def latent(searches: Searches) -> Binomial:
    sizes, rates, weights = searches.once(recent_curve)
    hits, root = grid_hits(sizes), np.sqrt(weights)
    best_tester = -float(ndtri(0.56 / searches.size))

    def shares(parameters: np.ndarray) -> np.ndarray:
        # The first parameter is nearly the probit of the measured rate, whatever σ is, which makes the fit quick.
        deviation = 0.05 + math.exp(min(max(parameters[1], -8), 6))
        return grid_shares(best_tester + parameters[0] * math.hypot(deviation, 1.2 / (best_tester + 0.7)), deviation)

    start = [ndtri(rates[-1]), 0.3]
    # With few misses the residuals are tiny, and would pass for convergence unless scaled.
    scale = root / min(rates[-1], 1 - rates[-1])
    found = least_squares(lambda p: scale * (hits @ shares(p) - rates), start, 1e-7, MOST_STEPS)
    return on_grid(shares(found))
