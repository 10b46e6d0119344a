"""The latent normal model: over probes, Φ⁻¹(1 − risk) is Normal(μ, σ²)."""

import numpy as np
from scipy.special import ndtri

from riskscale.models.binomial import Binomial, grid_hits, grid_shares, on_grid
from riskscale.models.extension import recent_curve
from riskscale.models.risk import least_squares
from riskscale.searches import Searches

MOST_STEPS = 700  # With few misses, σ can creep towards its lower bound for hundreds of steps.


def latent(searches: Searches) -> Binomial:
    sizes, rates, weights = searches.once(recent_curve)
    hits, root = grid_hits(sizes), np.sqrt(weights)

    def shares(parameters: np.ndarray) -> np.ndarray:
        return grid_shares(parameters[0], 0.05 + np.exp(np.clip(parameters[1], -8, 6)))

    start = [1.5 * ndtri(rates[-1]) - ndtri(1 / searches.size), 0.3]
    # With few misses the residuals are tiny, and would pass for convergence unless scaled.
    scale = root / min(rates[-1], 1 - rates[-1])
    found = least_squares(lambda p: scale * (hits @ shares(p) - rates), start, 1e-7, MOST_STEPS)
    return on_grid(shares(found))
