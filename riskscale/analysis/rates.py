"""How often is the right person found? The identification rates, measured and forecast.

Each function marked ``@question`` fills the field of ``Result`` that has its name.
"""

import math
from itertools import product

import numpy as np

from riskscale.analysis.base import Analysis, without_mates
from riskscale.analysis.estimator import fitted
from riskscale.models.beta import Beta
from riskscale.models.searches import hits
from riskscale.models.weibull import Weibull
from riskscale.result import Backtest, BetaFit, CmcPoint, Counts, Fits, Measured, Prediction, WeibullFit

_CMC_RANKS = 100


def counts(analysis: Analysis) -> Counts:
    return analysis.probes.counts()


@without_mates(Measured((), None))
def measured(analysis: Analysis) -> Measured:
    """The rate at each rank (the CMC) and the equal error rate, as counted in the audited gallery."""
    summary, size = analysis.probes.summary, analysis.probes.size
    ranks = sorted({*range(1, min(size, _CMC_RANKS) + 1), *analysis.asked.ranks})
    known = [rank for rank in ranks if not analysis.estimator.unknown_share("exact", size, rank)]
    histogram, mated = summary.histogram, summary.mated_score[summary.has_mate]
    eer = histogram.equal_error_rate(mated) if histogram.is_known else None
    return Measured(tuple(_cmc_point(analysis, rank) for rank in known), eer)


def _cmc_point(analysis: Analysis, rank: int) -> CmcPoint:
    """With the rates if the mate won every tie, and if it lost every one."""
    searches, at = analysis.probes.searches, analysis.probes.searches.rank_counts
    rate, low, high = analysis.estimator.estimate("exact", searches.size, rank)
    assert rate is not None and low is not None and high is not None

    def rate_if_beaten_by(testers: np.ndarray) -> float:
        misses = 1 - hits(testers, np.zeros_like(testers), at.testers, searches.size, rank)
        return analysis.probes.share * (1 - float(searches.shares @ misses)) if at.tied.any() else rate

    return CmcPoint(rank, rate, rate_if_beaten_by(at.above), max(0.0, rate_if_beaten_by(at.above + at.tied)), low, high)


@without_mates(Fits(None, None))
def fits(analysis: Analysis) -> Fits:
    """The parameters of the two published models of risk. Weibull's scale is capped where a float would overflow."""
    w, b = (fitted(analysis.probes.searches, name) for name in ("weibull", "beta"))
    return Fits(
        WeibullFit(w.shape, math.exp(min(w.log_scale, 700)), w.log_scale, w.r2) if isinstance(w, Weibull) else None,
        BetaFit(b.alpha, b.beta, b.r2) if isinstance(b, Beta) else None,
    )


def predictions(analysis: Analysis) -> tuple[Prediction, ...]:
    return tuple(
        analysis.estimator.prediction(name, size, rank)
        for name, size, rank in product(analysis.models, analysis.sizes, analysis.asked.ranks)
        if name != "exact" or size <= analysis.probes.size
    )


def backtests(analysis: Analysis) -> tuple[Backtest, ...]:
    return tuple(test for name in analysis.models if name != "exact" for test in analysis.backtests.of(name))
