"""The central reduction: from a scan's summary to rates, fits and forecasts."""

import math
from collections.abc import Callable

from riskscale.audit.questions import Questions
from riskscale.audit.sample import Sample
from riskscale.errors import Notice
from riskscale.models.base import CannotFitError, Evidence, Forecast
from riskscale.models.beta import Beta
from riskscale.models.binomial import Binomial
from riskscale.models.exact import Exact
from riskscale.models.weibull import Weibull
from riskscale.result import BetaFit, CmcPoint, Fits, Forecasts, Measured, Prediction, WeibullFit

_MODELS: dict[str, Callable[[Evidence], Forecast]] = {
    "exact": Exact,
    "weibull": Weibull.fit,
    "beta": Beta.fit,
    "binomial": Binomial.fit,
}
_CMC_RANKS = 100


class Analysis:
    def __init__(self, sample: Sample) -> None:
        self.sample, self.notices = sample, sample.notices()
        self.models: dict[str, Forecast | None] = {}
        for name, fit in _MODELS.items():
            try:
                self.models[name] = fit(sample.evidence)
            except CannotFitError as reason:
                self.models[name] = None
                self.notices.append(Notice("no-fit", f"The {name} model cannot be fitted: {reason}."))

    def measured(self, ranks: tuple[int, ...]) -> Measured:
        exact, size, share = Exact(self.sample.evidence), self.sample.evidence.size, self.sample.share
        cmc = []
        for rank in sorted({*range(1, min(size, _CMC_RANKS) + 1), *ranks}):
            worst, best = exact.bounds(size, rank)
            cmc.append(CmcPoint(rank, share * exact.rate(size, rank), share * best, share * worst))
        summary = self.sample.summary
        return Measured(tuple(cmc), summary.histogram.equal_error_rate(summary.mated_score[summary.has_mate]))

    def fits(self) -> Fits:
        w, b = self.models["weibull"], self.models["beta"]
        return Fits(
            WeibullFit(w.shape, math.exp(min(w.log_scale, 700)), w.log_scale, w.r2) if isinstance(w, Weibull) else None,
            BetaFit(b.alpha, b.beta, b.r2) if isinstance(b, Beta) else None,
        )

    def forecasts(self, questions: Questions) -> Forecasts:
        measured, share = self.sample.evidence.size, self.sample.share
        predictions = [
            Prediction(name, size, rank, share * (model.rate(size, rank) if rank < size else 1) if model else None)
            for name, model in self.models.items()
            for size in questions.sizes_for(measured)
            for rank in questions.ranks
            if name != "exact" or size <= measured
        ]
        return Forecasts(tuple(predictions), tuple(self.notices))
