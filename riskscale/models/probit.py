"""The probit line: Φ⁻¹ of the rank-1 rate falls linearly with the logarithm of the size."""

import math

import numpy as np
from scipy.special import ndtr, ndtri

from riskscale.models.extension import Extension, end_of_curve
from riskscale.models.searches import Searches


def probit(searches: Searches) -> Extension:
    """``Φ⁻¹(rate(M)) = Φ⁻¹(measured rate) + slope × log(M / measured size)``

    The slope is fitted to the recent curve by least squares, and is never above 0.
    """
    curve = searches.once(end_of_curve)
    measured_probit = ndtri(curve.rates[-1])
    log_growth = np.log(curve.sizes / searches.size)
    probit_change = ndtri(curve.rates) - measured_probit
    fitted_slope = float(log_growth @ probit_change / (log_growth @ log_growth))
    slope = min(0.0, fitted_slope)

    def rank_one(size: float) -> float:
        return float(ndtr(measured_probit + slope * math.log(size / searches.size)))

    return Extension(searches, rank_one)
