"""Try each model on the user's own data: forecast the measured gallery from tenths and hundredths of its testers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from riskscale.analysis.estimator import rate_of
from riskscale.analysis.intervals import probit
from riskscale.analysis.probes import ProbeSet
from riskscale.models.pooled_tail import PooledTail
from riskscale.models.searches import Histogram, NonMatches, Searches
from riskscale.result import Backtest, OpenSetBacktest
from riskscale.summary import DRAWS

LEAST_TESTERS = 50


@dataclass(frozen=True)
class Backtests:
    probes: ProbeSet

    def of(self, name: str) -> Iterator[Backtest]:
        size, share = self.probes.searches.size, self.probes.share
        for draws in self._parts:
            forecasts = [rate for draw in draws if (rate := rate_of(draw, name, size, 1)) is not None]
            errors = share * (np.array(forecasts) - self._truth)
            bias, rmse = (float(errors.mean()), math.sqrt((errors**2).mean())) if forecasts else (None, None)
            yield Backtest(name, _testers(draws), size, len(forecasts), share * self._truth, bias, rmse)

    def of_open_set(self, target: float) -> Iterator[OpenSetBacktest]:
        """At the threshold that gives the target FPIR in the measured gallery, among the probes that take part."""
        summary, probes = self.probes.summary, self.probes.summary.panel_probe[self._panel]
        if target * len(probes) < 3 or not self._parts:
            return
        peaks = np.sort(np.fmax(summary.best_score[probes, 0], -np.inf))  # A search may list no tester at all.
        testers = float(summary.testers[probes].mean())
        threshold = float(np.nextafter(peaks[-1 - int(target * len(peaks))], np.inf))
        threshold = float(np.min(peaks[peaks >= threshold], initial=np.inf))
        if not math.isfinite(threshold):  # More searches than the target allows tie at the best score.
            return

        def fnir(*thresholds: float) -> float | None:
            if not self.probes.has_mates:
                return None
            return 1 - self.probes.share * float(
                np.mean(self._hits * (summary.mated_score[probes] >= np.array(thresholds)[:, None]))
            )

        for draws in self._parts:
            if tails := [tail for draw in draws if (tail := draw.non_matches.once(PooledTail.fit)).line]:
                yield OpenSetBacktest(
                    model="recommended",
                    testers=_testers(draws),
                    size=self.probes.size,
                    threshold=summary.settings.sign * threshold,
                    fpir=float(np.mean(peaks >= threshold)),
                    forecast=float(np.mean([tail.fpir(threshold, testers / tail.testers) for tail in tails])),
                    target_fpir=target,
                    fnir=fnir(threshold),
                    fnir_forecast=fnir(*(tail.threshold_for(target, testers / tail.testers) for tail in tails)),
                )

    @cached_property
    def fpir_bias_per_decade(self) -> float:
        """How far the forecast of an FPIR of 10% strayed: the logarithm of the ratio, for each decade of growth."""
        for test in self.of_open_set(0.1):
            if test.size > 2 * test.testers:
                return math.log(max(test.forecast, 0.001) / test.fpir) / math.log10(test.size / test.testers)
        return 0.0

    @property
    def reach(self) -> float:
        """The greatest factor of growth that was tried."""
        return max(((self.probes.searches.size - 1) / _testers(draws) for draws in self._parts), default=1)

    @cached_property
    def bias_per_decade(self) -> float:
        """How far the recommended model strayed, in probits for each decade of growth."""
        size, share = self.probes.searches.size, self.probes.share
        for test in self.of("recommended"):
            if test.bias is not None and size > 2 * test.testers:
                floor = 1 / (len(self._panel) + 1)
                truth, forecast = probit(np.clip([test.rate, test.rate + test.bias], floor, share - floor))
                return float(forecast - truth) / math.log10(size / test.testers)
        return 0.0

    @cached_property
    def _panel(self) -> np.ndarray:
        return np.flatnonzero(
            (self.probes.usable if self.probes.has_mates else self.probes.for_fpir)[self.probes.summary.panel_probe]
        )

    @cached_property
    def _hits(self) -> np.ndarray:
        """At rank 1, of the probes that take part (the panel). They are the truth, so their choice adds no error."""
        searches, places = self.probes.searches, np.cumsum(self.probes.usable) - 1
        return searches.hits(searches.size, 1)[places[self.probes.summary.panel_probe[self._panel]]]

    @cached_property
    def _truth(self) -> float:
        return float(self._hits.mean())

    @cached_property
    def _parts(self) -> list[list[Searches]]:
        tenths, hundredths = [[draw, DRAWS + draw] for draw in range(DRAWS)], [[draw] for draw in range(DRAWS)]
        asked = [tenths, hundredths] if self.probes.has_mates else [tenths]
        parts = [[draw for folds in part if (draw := self._searches(folds))] for part in asked]
        return [draws for draws in parts if draws]

    def _searches(self, folds: list[int]) -> Searches | None:
        summary, cells = self.probes.summary, (self._panel[:, None], folds)
        testers, above, tied = (
            counts[cells].sum(axis=1) for counts in (summary.fold_testers, summary.fold_above, summary.fold_tied)
        )
        if not len(testers) or not LEAST_TESTERS <= testers.min() < self.probes.searches.size - 1:
            return None
        best = -np.sort(-summary.fold_best_score[cells].reshape(len(testers), -1))
        non_matches = NonMatches(best, testers, Histogram(summary.edges, summary.fold_non_matches[folds].sum(axis=0)))
        return Searches.of(summary.mated_score[summary.panel_probe[self._panel]], above, tied, non_matches)


def _testers(draws: list[Searches]) -> int:
    return min(draw.size for draw in draws) - 1
