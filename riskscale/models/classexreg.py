"""ClassExReg (Zheng et al.): Φ⁻¹(1 − risk) as a non-negative mixture of fixed Gaussians."""

from functools import cache

import numpy as np
from scipy.special import ndtri

from riskscale.errors import CannotFitError
from riskscale.models.binomial import Binomial, grid_hits, grid_shares, on_grid
from riskscale.models.searches import Searches

_BANDWIDTHS = (0.2, 0.4, 0.7, 1.0)  # The Gaussians' deviation, and the step between their means, is one of these.
_LEAST_SIZE = 6  # The bandwidth is chosen on galleries of up to half the size, and that leaves two of them.
_FITTED_SIZES = 32
_FURTHEST_MEAN = 8.0  # Within the grid, which ends at 9.5.
_SUM_WEIGHT = 100.0  # Of the equation that holds the sum of the Gaussians' weights at 1. Each rate has a weight of 1.
_MOST_ITERATIONS = 10_000


def classexreg(searches: Searches) -> Binomial:
    """The bandwidth is the one that best forecasts the measured rate from galleries of up to half the size."""
    searches.require_ranks()
    if searches.size < _LEAST_SIZE:
        raise CannotFitError("the measured gallery has fewer than six subjects")
    sizes = np.unique(np.linspace(2, searches.size, _FITTED_SIZES).round()).astype(np.int64)
    rates = np.array([searches.rate(size, 1) for size in sizes.tolist()])
    hits = grid_hits(sizes)
    up_to_half = sizes <= searches.size / 2

    def error_at_measured_size(basis: np.ndarray) -> float:
        shares = _fitted_shares(basis, hits[up_to_half], rates[up_to_half])
        return abs(hits[-1] @ shares - rates[-1])

    highest_mean = _highest_mean(searches)
    bases = [_basis(bandwidth, highest_mean) for bandwidth in _BANDWIDTHS]
    best_basis = min(bases, key=error_at_measured_size)
    return on_grid(_fitted_shares(best_basis, hits, rates))


def _highest_mean(searches: Searches) -> float:
    """No Gaussian is centred on a risk that is rarer than one in all the comparisons."""
    least_risk = 1 / (searches.probes * searches.size)
    probit_of_least_risk = -float(ndtri(least_risk))
    return round(min(_FURTHEST_MEAN, probit_of_least_risk), 1)


@cache
def _basis(bandwidth: float, highest_mean: float) -> np.ndarray:
    """Each Gaussian's share at each point of the grid, as (point, Gaussian)."""
    means = np.arange(highest_mean, -highest_mean - bandwidth, -bandwidth)
    return np.array([grid_shares(mean, bandwidth) for mean in means]).T


def _fitted_shares(basis: np.ndarray, hits: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """The shares ``basis @ w``, where ``w ≥ 0`` sums to 1 and minimises ``|hits @ basis @ w − rates|²``."""
    from scipy.optimize import nnls  # It is slow to import, and few audits ask for this model.

    rates_by_gaussian = hits @ basis
    sum_of_weights_row = np.full(basis.shape[1], _SUM_WEIGHT)
    design = np.vstack([rates_by_gaussian, sum_of_weights_row])
    targets = np.append(rates, _SUM_WEIGHT)
    gaussian_weights, _ = nnls(design, targets, maxiter=_MOST_ITERATIONS)
    return basis @ gaussian_weights / gaussian_weights.sum()
