"""Try each model on the user's own data: forecast the measured gallery from tenths and hundredths of its testers.

A *draw* is one such tenth or hundredth, and a *part* is all the draws of one size. The probes that take part are the
*panel*. Their own measured rates are the truth, so the choice of them adds no error.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from riskscale.analysis.estimator import rate_of
from riskscale.analysis.intervals import probit
from riskscale.analysis.probes import ProbeSet
from riskscale.analysis.thresholds import are_enough
from riskscale.models.histogram import Histogram
from riskscale.models.pooled_tail import PooledTail
from riskscale.models.searches import NonMatches, Searches
from riskscale.result import Backtest, OpenSetBacktest
from riskscale.summary import DRAWS, best_first

LEAST_TESTERS = 50  # No backtest is made from a smaller draw.
_FPIR_FOR_BIAS = 0.1  # The highest of the usual targets, which takes the fewest searches to show.
_LEAST_FORECAST_FPIR = 0.001  # A forecast of 0 has no logarithm.
_LEAST_GROWTH_FOR_BIAS = 2  # The bias is divided by the decades of growth, which must not be near 0.


@dataclass(frozen=True)
class Backtests:
    probes: ProbeSet

    def of(self, name: str) -> Iterator[Backtest]:
        """How this model forecast the measured rank-1 rate, from each part."""
        size = self.probes.size
        scored_share = self.probes.scored_share
        for draws in self._searches_by_part:
            rates = [rate_of(draw, name, size, 1) for draw in draws]
            forecasts = np.array([rate for rate in rates if rate is not None])
            errors = scored_share * (forecasts - self._measured_rate)
            yield Backtest(
                model=name,
                testers=_fewest_testers(draws),
                size=size,
                draws=len(forecasts),
                rate=scored_share * self._measured_rate,
                bias=float(errors.mean()) if len(errors) else None,
                rmse=math.sqrt((errors**2).mean()) if len(errors) else None,
            )

    def of_open_set(self, target: float) -> Iterator[OpenSetBacktest]:
        """At the threshold that gives the panel the target FPIR in the measured gallery."""
        summary = self.probes.summary
        panel = self._panel_probes
        if not are_enough(len(panel), target) or not self._non_matches_by_part:
            return
        peaks = np.fmax(summary.best_score[panel, 0], -np.inf)  # A search may list no tester at all.
        threshold = _lowest_peak_within(target, peaks)
        if threshold is None:
            return
        all_testers = float(summary.testers[panel].mean())
        for draws in self._non_matches_by_part:
            fits = [draw.once(PooledTail.fit) for draw in draws]
            tails = [tail for tail in fits if tail.line]
            if not tails:
                continue
            forecast_fpirs = [tail.fpir(threshold, all_testers / tail.testers) for tail in tails]
            yield OpenSetBacktest(
                model="recommended",
                testers=min(int(draw.testers.min()) for draw in draws),
                size=self.probes.size,
                threshold=summary.settings.direction.to_user(threshold),
                fpir=float(np.mean(peaks >= threshold)),
                forecast=float(np.mean(forecast_fpirs)),
                target_fpir=target,
                fnir=self._mean_fnir([threshold]),
                fnir_forecast=self._mean_fnir(
                    [tail.threshold_for(target, all_testers / tail.testers) for tail in tails]
                ),
            )

    def _mean_fnir(self, thresholds: list[float]) -> float | None:
        """The panel's FNIR at rank 1 in the measured gallery, on average over the thresholds."""
        summary = self.probes.summary
        if not summary.has_mates:
            return None
        mated_scores = summary.mated_score[self._panel_probes]  # The panel is the sample of probes for backtests.
        success_rates = [np.mean(self._rank_1_hits * (mated_scores >= threshold)) for threshold in thresholds]
        return 1 - self.probes.scored_share * float(np.mean(success_rates))

    @cached_property
    def fpir_bias_per_decade(self) -> float:
        """How far the forecast of an FPIR of 10% strayed: ln(forecast / measured) / log10(growth)."""
        for test in self.of_open_set(_FPIR_FOR_BIAS):
            growth = test.size / test.testers
            if growth > _LEAST_GROWTH_FOR_BIAS:
                forecast = max(test.forecast, _LEAST_FORECAST_FPIR)
                return math.log(forecast / test.fpir) / math.log10(growth)
        return 0.0

    @cached_property
    def bias_per_decade(self) -> float:
        """How far the recommended model strayed: (probit(forecast) − probit(measured)) / log10(growth)."""
        for test in self.of("recommended"):
            growth = test.size / test.testers
            if test.bias is not None and growth > _LEAST_GROWTH_FOR_BIAS:
                # The panel cannot tell a rate within one probe of none, or of all, from that limit.
                one_probe = 1 / (len(self._panel_places) + 1)
                rates = np.clip([test.rate, test.rate + test.bias], one_probe, self.probes.scored_share - one_probe)
                measured, forecast = probit(rates)
                return float(forecast - measured) / math.log10(growth)
        return 0.0

    @property
    def reach(self) -> float:
        """The greatest factor of growth that was tried."""
        all_testers = self.probes.size - 1
        return max((all_testers / _fewest_testers(draws) for draws in self._searches_by_part), default=1)

    @cached_property
    def _panel_places(self) -> np.ndarray:
        """The places in the summary's panel of the probes that can take part."""
        can_take_part = self.probes.usable if self.probes.has_mates else self.probes.for_fpir
        return np.flatnonzero(can_take_part[self.probes.summary.panel_probe])

    @cached_property
    def _panel_probes(self) -> np.ndarray:
        return self.probes.summary.panel_probe[self._panel_places]

    @cached_property
    def _rank_1_hits(self) -> np.ndarray:
        """Each panel probe's chance of a hit in the measured gallery."""
        return self.probes.rank_1_hits[self._panel_probes]

    @cached_property
    def _measured_rate(self) -> float:
        return float(self._rank_1_hits.mean())

    @cached_property
    def _searches_by_part(self) -> list[list[Searches]]:
        """Of an audit: the tenths, then the hundredths, as far as they are of a size to be used."""
        folds_of_tenths = [[draw, DRAWS + draw] for draw in range(DRAWS)]
        folds_of_hundredths = [[draw] for draw in range(DRAWS)]
        parts = []
        for folds_of_draws in (folds_of_tenths, folds_of_hundredths):
            draws = [self._searches_within(folds) for folds in folds_of_draws]
            usable_draws = [draw for draw in draws if draw is not None]
            if usable_draws:
                parts.append(usable_draws)
        return parts

    @cached_property
    def _non_matches_by_part(self) -> list[list[NonMatches]]:
        summary = self.probes.summary
        if summary.has_mates:
            return [[draw.non_matches for draw in draws] for draws in self._searches_by_part]
        testers_in_a_tenth = summary.testers[self._panel_probes] // DRAWS
        if not self._is_usable_draw(testers_in_a_tenth):
            return []
        tenths = [
            NonMatches(summary.tenth_best_score[self._panel_places, tenth], testers_in_a_tenth, summary.histogram)
            for tenth in range(DRAWS)
        ]
        return [tenths]

    def _searches_within(self, folds: list[int]) -> Searches | None:
        """The panel's searches, as if the gallery held only the testers in these folds."""
        summary = self.probes.summary_with_mates
        cells = np.ix_(self._panel_places, np.array(folds))
        testers = summary.fold_testers[cells].sum(axis=1)
        if not self._is_usable_draw(testers):
            return None
        above = summary.fold_above[cells].sum(axis=1)
        tied = summary.fold_tied[cells].sum(axis=1)
        best_scores = best_first(summary.fold_best_score[cells].reshape(len(testers), -1))
        histogram = Histogram(summary.edges, summary.fold_non_matches[folds].sum(axis=0))
        non_matches = NonMatches(best_scores, testers, histogram)
        return Searches.of(summary.mated_score[self._panel_probes], above, tied, non_matches)

    def _is_usable_draw(self, testers: np.ndarray) -> bool:
        """It must be large enough to forecast from, and smaller than the measured gallery."""
        all_testers = self.probes.size - 1
        return len(testers) > 0 and LEAST_TESTERS <= testers.min() < all_testers


def _fewest_testers(draws: list[Searches]) -> int:
    return min(draw.size for draw in draws) - 1


def _lowest_peak_within(target_fpir: float, peaks: np.ndarray) -> float | None:
    """The lowest of the searches' best scores that, as a threshold, keeps FPIR within the target.

    None if more searches than the target allows tie at the highest score.
    """
    allowed_alarms = int(target_fpir * len(peaks))
    highest_to_reject = np.sort(peaks)[-1 - allowed_alarms]
    threshold = float(np.min(peaks[peaks > highest_to_reject], initial=np.inf))
    return threshold if math.isfinite(threshold) else None
