"""Try each model on the user's own data: forecast the measured gallery from tenths and hundredths of its testers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from riskscale.analysis.estimator import rate_of
from riskscale.analysis.intervals import probit
from riskscale.analysis.probes import ProbeSet
from riskscale.result import Backtest
from riskscale.searches import Histogram, NonMatches, Searches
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
        return np.flatnonzero(self.probes.usable[self.probes.summary.panel_probe])

    @cached_property
    def _truth(self) -> float:
        """The measured rate of the probes that take part (the panel), so that their choice adds no error."""
        searches, places = self.probes.searches, np.cumsum(self.probes.usable) - 1
        return float(searches.hits(searches.size, 1)[places[self.probes.summary.panel_probe[self._panel]]].mean())

    @cached_property
    def _parts(self) -> list[list[Searches]]:
        tenths, hundredths = [[draw, DRAWS + draw] for draw in range(DRAWS)], [[draw] for draw in range(DRAWS)]
        parts = [[draw for folds in part if (draw := self._searches(folds))] for part in (tenths, hundredths)]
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
