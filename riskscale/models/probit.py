"""The probit line: Φ⁻¹ of the rank-1 rate falls linearly with the logarithm of the size."""

import math

import numpy as np
from scipy.special import ndtr, ndtri

from riskscale.models.extension import Extension, recent_curve
from riskscale.models.searches import Searches


def probit(searches: Searches) -> Extension:
    sizes, rates, _ = searches.once(recent_curve)
    distance, fall = np.log(sizes / searches.size), ndtri(rates) - ndtri(rates[-1])
    slope, start = min(0.0, float(distance @ fall / (distance @ distance))), ndtri(rates[-1])
    return Extension(searches, lambda size: float(ndtr(start + slope * math.log(size / searches.size))))
