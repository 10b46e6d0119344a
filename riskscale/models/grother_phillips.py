"""Grother and Phillips's binomial model of open-set search. With no threshold, it is the binomial baseline."""

import numpy as np

from riskscale.models.binomial import Binomial, within_rank
from riskscale.models.histogram import Histogram

# The detection rate is the baseline's rate over the probes whose mated score reaches the threshold.
detection = Binomial.fit


def silence(histogram: Histogram, threshold: float, size: int) -> float:
    """1 − FPIR, which is (1 − FMR)^size."""
    return float(within_rank(histogram.share_above(np.array([threshold]), ties=1), size, 1)[0])
