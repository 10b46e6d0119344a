"""The central reduction: from a scan's summary to rates, fits and forecasts."""

import math
from collections.abc import Iterator
from itertools import product

from riskscale.analysis import cautions
from riskscale.analysis.backtests import Backtests
from riskscale.analysis.capacity import capacity
from riskscale.analysis.estimator import Estimator, Trials, fitted
from riskscale.analysis.open_set import OpenSet
from riskscale.analysis.probes import Sample
from riskscale.audit.questions import Questions
from riskscale.errors import Notice
from riskscale.models.beta import Beta
from riskscale.models.weibull import Weibull
from riskscale.result import BetaFit, CmcPoint, Fits, Forecasts, Measured, Prediction, WeibullFit
from riskscale.searches import hits

_CMC_RANKS = 100


class Analysis:
    def __init__(self, sample: Sample, drift: float | None = None) -> None:
        self.sample, self.backtests = sample, Backtests(sample)
        trials = Trials.of(sample.evidence, sample.owner[sample.counted], sample.usable[sample.counted])
        self.estimator = Estimator(
            trials, sample.summary.settings.seed, self.backtests.drift if drift is None else drift
        )
        self.open_set = OpenSet(sample, self.estimator)

    def measured(self, ranks: tuple[int, ...]) -> Measured:
        summary, size = self.sample.summary, self.sample.size
        every = sorted({*range(1, min(size, _CMC_RANKS) + 1), *ranks})
        cmc = tuple(self._cmc_point(rank) for rank in every if not self.estimator.doubt("exact", size, rank))
        histogram, mated = summary.histogram, summary.mated_score[summary.has_mate]
        return Measured(cmc, histogram.equal_error_rate(mated) if histogram.is_known else None)

    def _cmc_point(self, rank: int) -> CmcPoint:
        evidence = self.sample.evidence
        rate, low, high = self.estimator.estimate("exact", evidence.size, rank)
        assert rate is not None and low is not None and high is not None
        at, best, worst = evidence.standings, rate, rate
        if at.tied.any():
            best, worst = (
                self.sample.share * (1 - float(evidence.shares @ (1 - hits(n, 0 * n, at.testers, evidence.size, rank))))
                for n in (at.above, at.above + at.tied)
            )
        return CmcPoint(rank, rate, best, max(0.0, worst), low, high)

    def fits(self) -> Fits:
        w, b = (fitted(self.sample.evidence, name) for name in ("weibull", "beta"))
        return Fits(
            WeibullFit(w.shape, math.exp(min(w.log_scale, 700)), w.log_scale, w.r2) if isinstance(w, Weibull) else None,
            BetaFit(b.alpha, b.beta, b.r2) if isinstance(b, Beta) else None,
        )

    def predictions(
        self, models: tuple[str, ...], sizes: tuple[int, ...], ranks: tuple[int, ...]
    ) -> Iterator[Prediction]:
        for name, size, rank in product(models, sizes, ranks):
            if name != "exact" or size <= self.sample.size:
                yield Prediction(name, size, rank, *self.estimator.estimate(name, size, rank))

    def forecasts(self, questions: Questions) -> Forecasts:
        sample, ranks, sign = self.sample, questions.ranks, self.sample.summary.settings.sign
        sizes = questions.sizes_for(sample.size)
        open_set = tuple(
            row
            for threshold, size, rank in product(questions.thresholds, sizes, ranks)
            for row in self.open_set.rates(sign * threshold, size, rank, questions.models)
        )
        points = tuple(self.open_set.operating_point(*asked) for asked in product(questions.target_fpirs, sizes, ranks))
        warnings = [
            *sample.notices(),
            *cautions.about_lists(sample.evidence),
            *cautions.about_fits(sample.evidence, questions.models),
            *cautions.about_forecast(sample.evidence, self.backtests, max(sizes)),
        ]
        rows = [*open_set, *(point.rates for point in points if point.rates)]
        if any(row.fpir is None and row.size <= sample.size for row in rows):
            message = (
                "Some searches have more testers above a threshold than the scan listed, so FPIR in a smaller gallery "
                "is given only as bounds. For the exact rate, pass the threshold to 'audit --thresholds'."
            )
            warnings.append(Notice("fpir-bounds", message))
        if any(point.rates is None for point in points):
            message = (
                f"With {sample.searches.sum():,} searches, no threshold can be shown to meet some of the target FPIRs. "
                "Audit more probes, or raise the target."
            )
            warnings.append(Notice("target-out-of-reach", message))
        return Forecasts(
            predictions=tuple(self.predictions(questions.models, sizes, ranks)),
            open_set=open_set,
            operating_points=points,
            capacities=tuple(
                filter(None, (capacity(self.estimator, t, n) for n in ranks for t in questions.target_rates))
            ),
            backtests=tuple(test for name in questions.models if name != "exact" for test in self.backtests.of(name)),
            warnings=tuple(warnings),
        )
