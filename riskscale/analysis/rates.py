"""How often is the right person found? The identification rates, measured and forecast.

Each public function fills the field of ``Result`` that has its name.
"""

import math
from itertools import product

import numpy as np

from riskscale.analysis.base import Analysis, without_mates
from riskscale.analysis.estimator import fitted
from riskscale.analysis.probes import ProbeSet
from riskscale.models.beta import Beta
from riskscale.models.hypergeometric import hits
from riskscale.models.searches import Searches
from riskscale.models.weibull import Weibull
from riskscale.result import Backtest, BetaFit, CmcPoint, Counts, Fits, Measured, Prediction, WeibullFit

_CMC_RANKS = 100  # The CMC has every rank up to this, and any higher one that is asked for.
_LARGEST_LOG_SCALE = 700  # A float overflows a little past e^709.


def counts(analysis: Analysis) -> Counts:
    return analysis.probes.counts()


@without_mates(Measured(cmc=(), eer=None))
def measured(analysis: Analysis) -> Measured:
    """The rate at each rank (the CMC) and the equal error rate, as counted in the audited gallery."""
    size = analysis.probes.size
    usual_ranks = range(1, min(size, _CMC_RANKS) + 1)
    ranks = sorted({*usual_ranks, *analysis.asked.ranks})
    known_ranks = [rank for rank in ranks if not analysis.estimator.unknown_share("exact", size, rank)]
    cmc = tuple(_cmc_point(analysis, rank) for rank in known_ranks)
    return Measured(cmc=cmc, eer=_equal_error_rate(analysis.probes))


def _equal_error_rate(probes: ProbeSet) -> float | None:
    summary = probes.summary_with_mates
    if not summary.histogram.is_known:
        return None
    mated_scores = summary.mated_score[summary.has_mate]
    return summary.histogram.equal_error_rate(mated_scores)


def _cmc_point(analysis: Analysis, rank: int) -> CmcPoint:
    """With the rates if the mate won every tie, and if it lost every one."""
    probes = analysis.probes
    estimate = analysis.estimator.estimate("exact", probes.size, rank).if_known()
    assert estimate is not None
    rank_counts = probes.searches.rank_counts
    if rank_counts.tied.any():
        if_ties_are_won = _rate_if_beaten_by(probes, rank_counts.above, rank)
        if_ties_are_lost = _rate_if_beaten_by(probes, rank_counts.above + rank_counts.tied, rank)
    else:
        if_ties_are_won = if_ties_are_lost = estimate.rate
    return CmcPoint(
        rank=rank,
        rate=estimate.rate,
        best=if_ties_are_won,
        worst=max(0.0, if_ties_are_lost),
        low=estimate.low,
        high=estimate.high,
    )


def _rate_if_beaten_by(probes: ProbeSet, testers_above: np.ndarray, rank: int) -> float:
    """The measured rate if nothing tied, given the testers above the mate for each set of rank counts."""
    searches = probes.searches
    no_ties = np.zeros_like(testers_above)
    miss_chances = 1 - hits(testers_above, no_ties, searches.rank_counts.testers, searches.size, rank)
    miss_rate = float(searches.shares @ miss_chances)
    return probes.scored_share * (1 - miss_rate)


@without_mates(Fits(weibull=None, beta=None))
def fits(analysis: Analysis) -> Fits:
    """The parameters of the two published models of risk."""
    searches = analysis.probes.searches
    return Fits(weibull=_weibull_fit(searches), beta=_beta_fit(searches))


def _weibull_fit(searches: Searches) -> WeibullFit | None:
    model = fitted(searches, "weibull")
    if not isinstance(model, Weibull):
        return None
    scale = math.exp(min(model.log_scale, _LARGEST_LOG_SCALE))
    return WeibullFit(shape=model.shape, scale=scale, log_scale=model.log_scale, r2=model.r2)


def _beta_fit(searches: Searches) -> BetaFit | None:
    model = fitted(searches, "beta")
    if not isinstance(model, Beta):
        return None
    return BetaFit(alpha=model.alpha, beta=model.beta, r2=model.r2)


def predictions(analysis: Analysis) -> tuple[Prediction, ...]:
    return tuple(
        analysis.estimator.prediction(model, size, rank)
        for model, size, rank in product(analysis.models, analysis.sizes, analysis.asked.ranks)
        if model != "exact" or size <= analysis.probes.size
    )


def backtests(analysis: Analysis) -> tuple[Backtest, ...]:
    forecasting_models = [model for model in analysis.models if model != "exact"]
    return tuple(backtest for model in forecasting_models for backtest in analysis.backtests.of(model))
