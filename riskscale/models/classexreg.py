"""ClassExReg (Zheng et al.): Φ⁻¹(1 − risk) as a non-negative mixture of fixed Gaussians."""

from functools import cache

import numpy as np
from scipy.special import ndtri

from riskscale.errors import CannotFitError
from riskscale.models.binomial import Binomial, grid_hits, grid_shares, on_grid
from riskscale.models.searches import Searches

_BANDWIDTHS = (0.2, 0.4, 0.7, 1.0)


@cache
def _basis(bandwidth: float, reach: float) -> np.ndarray:
    return np.array([grid_shares(mean, bandwidth) for mean in np.arange(reach, -reach - bandwidth, -bandwidth)]).T


def _regress(basis: np.ndarray, hits: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Non-negative least squares. One heavy row holds the weights' sum at 1."""
    from scipy.optimize import nnls  # It is slow to import, and few audits ask for this model.

    design = np.vstack([hits @ basis, np.full(basis.shape[1], 100.0)])
    weights = nnls(design, np.append(rates, 100.0), maxiter=10_000)[0]
    return basis @ weights / weights.sum()


def classexreg(searches: Searches) -> Binomial:
    """The bandwidth is the one that best forecasts the measured rate from galleries of up to half the size."""
    searches.require()
    if searches.size < 6:
        raise CannotFitError("the measured gallery has fewer than six subjects")
    sizes = np.unique(np.linspace(2, searches.size, 32).round()).astype(np.int64)
    rates, hits = np.array([searches.rate(size, 1) for size in sizes.tolist()]), grid_hits(sizes)
    reach = round(min(8.0, -float(ndtri(1 / (searches.probes * searches.size)))), 1)
    half, bases = sizes <= searches.size / 2, [_basis(bandwidth, reach) for bandwidth in _BANDWIDTHS]
    best = min(bases, key=lambda basis: abs(hits[-1] @ _regress(basis, hits[half], rates[half]) - rates[-1]))
    return on_grid(_regress(best, hits, rates))
