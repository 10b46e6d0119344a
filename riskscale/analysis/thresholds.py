"""FNIR at a threshold, and both error rates at the threshold for a target FPIR.

A mated search succeeds if its mate reaches the threshold and is within the rank. The first does not depend on the
gallery's size. The second is counted up to the measured size, and follows the closed-set forecast beyond it.
The method is set out in docs/open-set.md.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from riskscale.analysis.estimator import Estimator, rate_of
from riskscale.analysis.false_alarms import FalseAlarms
from riskscale.analysis.intervals import UNKNOWN, Estimate, KnownEstimate, never_falling, wilson, wilson_ends
from riskscale.analysis.probes import ProbeSet
from riskscale.models import binomial
from riskscale.models.pooled_tail import PooledTail
from riskscale.models.searches import Memoised
from riskscale.result import OpenSetRates, OperatingPoint

USUAL_FPIRS = (0.1, 0.01, 0.003)  # NIST's IREX reports FNIR at the second, and its FRTE 1:N at the third.
# Where one target must serve and the user names none, it is the first of these, or the second for too few searches.
MAIN_FPIR = 0.01
FPIR_OF_SMALL_PILOT = 0.1
_ALARMS_TO_SHOW = 3  # Where this many are expected, the chance of seeing none is e^−3, or 5%.

# Forecasts at a threshold have been shown to hold up to this growth, given this many searches for each factor of it.
_TESTED_GROWTH_AT_THRESHOLD = 100
_SEARCHES_A_FACTOR = 20

# The search for the factor in ``OpenSet.survival``.
_LEAST_EXPOSURE = 1e-15  # A mate that no non-match reaches still needs a finite logarithm.
_LOG_EXPOSURE_DECIMALS = 2  # Probes within about 1% of one another are worked out together.
_LOG_FACTOR_LIMIT = 60.0  # Wide enough for every probe to survive at one end, and none at the other.
_HALVINGS = 45  # They narrow that range to under 1e-11.


def are_enough(searches: int, target_fpir: float) -> bool:
    """With no false alarm at all, it takes about 3 / target searches to show an FPIR within the target."""
    expected_alarms = target_fpir * searches
    return expected_alarms >= _ALARMS_TO_SHOW


def fnir_of(rates: OpenSetRates | None) -> Estimate:
    if rates is None:
        return UNKNOWN
    return Estimate(rates.fnir, rates.fnir_low, rates.fnir_high)


def _lower(low: float | None, other_low: float | None) -> float | None:
    return low if low is None or other_low is None else min(low, other_low)


def _reaching_down_to(good_end: OpenSetRates, rates: OpenSetRates) -> OpenSetRates:
    return replace(
        rates,
        fpir_low=_lower(rates.fpir_low, good_end.fpir_low),
        fpir_non_mated_low=_lower(rates.fpir_non_mated_low, good_end.fpir_non_mated_low),
        fnir_low=_lower(rates.fnir_low, good_end.fnir_low),
    )


@dataclass(frozen=True)
class OpenSet(Memoised):
    """Thresholds here are in the summary's units, where higher is better. Results have them in the user's."""

    probes: ProbeSet
    closed_set: Estimator | None  # None for a gallery without labels, which has no FNIR.
    bias_per_decade: float = 0.0  # Of FPIR, in backtests.
    # If these probes are as an index returned them. It can only lose false matches, so the exact search's serve.
    exact: "OpenSet | None" = None
    # If the pilot's people are among the distractors: the rates without them, down to which the intervals then reach.
    good_end: "OpenSet | None" = None

    @cached_property
    def alarms(self) -> FalseAlarms:
        if self.exact:
            return self.exact.alarms
        return FalseAlarms(self.probes, self.probes.for_fpir, self.bias_per_decade)

    @cached_property
    def _alarms_of_strangers(self) -> FalseAlarms:
        strangers = self.probes.strangers
        if np.array_equal(strangers, self.alarms.chosen):
            return self.alarms
        return replace(self.alarms, chosen=strangers)

    @cached_property
    def tested_size(self) -> int:
        """The largest gallery for which forecasts at a threshold have been shown to hold, from such a pilot."""
        tested_growth = min(_TESTED_GROWTH_AT_THRESHOLD, self.probes.for_fpir.sum() / _SEARCHES_A_FACTOR)
        return math.floor(self.probes.size * max(1, tested_growth))

    def can_show(self, target: float) -> bool:
        searches_for_fpir = int(self.probes.for_fpir.sum())
        return are_enough(searches_for_fpir, target)

    def rates(self, threshold: float, size: int, rank: int, models: tuple[str, ...]) -> Iterator[OpenSetRates]:
        """A row for each model that can give the rates at this threshold."""
        summary = self.probes.summary
        recommended = self.row(threshold, size, rank)
        yield recommended
        if self.alarms.is_counted(threshold, size):
            yield replace(recommended, model="exact")
        if "grother-phillips" in models and summary.histogram.is_known:
            yield self._grother_phillips_row(recommended, summary.level(threshold))

    def row(self, threshold: float, size: int, rank: int) -> OpenSetRates:
        """The recommended rates."""
        rates = self._own_row(threshold, size, rank)
        return _reaching_down_to(self.good_end.row(threshold, size, rank), rates) if self.good_end else rates

    def _own_row(self, threshold: float, size: int, rank: int) -> OpenSetRates:
        """One group of an audit may have no searches for FPIR, or no strangers."""
        searches_for_fpir = int(self.probes.for_fpir.sum())
        has_strangers = self.probes.strangers.any()
        fpir = self.alarms.fpir(threshold, size) if searches_for_fpir else UNKNOWN
        fpir_of_strangers = self._alarms_of_strangers.fpir(threshold, size) if has_strangers else UNKNOWN
        fnir = self.fnir(threshold, size, rank)
        return OpenSetRates(
            model="recommended",
            size=size,
            rank=rank,
            threshold=self.probes.summary.settings.direction.to_user(threshold),
            fpir=fpir.rate,
            fpir_low=fpir.low,
            fpir_high=fpir.high,
            fpir_non_mated=fpir_of_strangers.rate,
            fpir_non_mated_low=fpir_of_strangers.low,
            fpir_non_mated_high=fpir_of_strangers.high,
            fnir=fnir.rate,
            fnir_low=fnir.low,
            fnir_high=fnir.high,
            false_alarms_seen=self.alarms.seen(threshold) if searches_for_fpir else None,
            untested=size > self.tested_size,
        )

    def operating_point(self, target: float, size: int, rank: int) -> OperatingPoint:
        """The most lenient threshold that keeps FPIR within the target, and the rates there."""

        def point_at(gallery_size: int) -> OperatingPoint:
            return self.once(OpenSet._operating_point_at_one_size, target, gallery_size, rank)

        def fnir_at(gallery_size: int) -> Estimate:
            return fnir_of(point_at(gallery_size).rates)

        point = point_at(size)
        if point.rates is None:
            return point
        fnir_low = never_falling(fnir_at, size, self.probes.size).low
        if self.good_end:
            at_good_end = self.good_end.once(OpenSet.operating_point, target, size, rank).rates
            fnir_low = _lower(fnir_low, fnir_of(at_good_end).low)
        return replace(point, rates=replace(point.rates, fnir_low=fnir_low))

    def rates_at_target(self, target: float, size: int) -> OpenSetRates | None:
        """At rank 1. None if no threshold is known to keep FPIR within the target."""
        rank = 1
        return self.once(OpenSet.operating_point, target, size, rank).rates

    def _operating_point_at_one_size(self, target: float, size: int, rank: int) -> OperatingPoint:
        threshold = self.alarms.once(FalseAlarms.threshold_for, target, size)
        if threshold is None:
            return OperatingPoint(target_fpir=target, size=size, rank=rank, threshold=None, rates=None)
        rates = self.row(threshold, size, rank)
        rates = self._allowing_for_error_of_threshold(rates, target, threshold)
        return OperatingPoint(target_fpir=target, size=size, rank=rank, threshold=rates.threshold, rates=rates)

    def _allowing_for_error_of_threshold(self, rates: OpenSetRates, target: float, threshold: float) -> OpenSetRates:
        """Widen FNIR's interval, in quadrature, by how FNIR varies over the thresholds that may give the target."""
        fnir = fnir_of(rates).if_known()
        if fnir is None:
            return rates
        lenient, strict = self.alarms.once(FalseAlarms.threshold_range, target, rates.size, threshold)
        # Where candidate lists leave FNIR at the lenient end unknown, it could be as low as 0.
        fnir_if_lenient = self.fnir(lenient, rates.size, rates.rank).rate or 0.0
        fnir_if_strict = self.fnir(strict, rates.size, rates.rank).rate or 0.0
        low = fnir.rate - math.hypot(fnir.rate - fnir.low, fnir.rate - fnir_if_lenient)
        high = fnir.rate + math.hypot(fnir.high - fnir.rate, fnir_if_strict - fnir.rate)
        return replace(rates, fnir_low=max(0.0, low), fnir_high=min(1.0, high))

    def fnir(self, threshold: float, size: int, rank: int) -> Estimate:
        if self.closed_set is None:
            return UNKNOWN
        rank = self.probes.rank_within_lists(rank)
        level = self.probes.summary.level(threshold)
        identification_rate = self.closed_set.once(type(self.closed_set).estimate, "recommended", size, rank).if_known()
        if identification_rate is None:
            return UNKNOWN
        if rank >= size and self._unlisted_mate_may_reach(level):
            return UNKNOWN
        successes = self.successes(level, min(size, self.probes.size), rank)
        counted = self.closed_set.trials.precision(successes)
        if size <= self.probes.size:
            success_rate = wilson(counted.rate, counted.trials)
        else:
            success_rate = self._forecast_success_rate(successes, counted.trials, rank, identification_rate)
        return success_rate.complement()

    def _unlisted_mate_may_reach(self, level: float) -> bool:
        """A mate beyond its candidate list may still reach a level that the whole list reaches."""
        searches = self.probes.searches
        if not searches.censored:
            return False
        lists_without_mate = searches.non_matches.best[searches.mated == -np.inf]
        list_ends_below_level = (lists_without_mate < level).any(axis=1)
        return not list_ends_below_level.all()

    def _forecast_success_rate(
        self, successes: np.ndarray, trials: float, rank: int, identification_rate: KnownEstimate
    ) -> Estimate:
        """The interval spans both the closed-set forecast's and sampling noise, but never rises above the first."""

        def success_rate_given(closed_rate: float) -> float:
            surviving_successes = successes @ self.survival(rank, closed_rate)
            return float(surviving_successes / self.probes.counted.sum())

        rate = success_rate_given(identification_rate.rate)
        sampling_low, sampling_high = wilson_ends(rate, trials)
        low = min(success_rate_given(identification_rate.low), sampling_low)
        high = max(success_rate_given(identification_rate.high), sampling_high)
        return Estimate(rate, low, min(high, identification_rate.high))

    def successes(self, level: float, size: int, rank: int) -> np.ndarray:
        """Each scored probe's chance that its mate reaches the level and the rank, up to the measured size."""
        searches = self.probes.searches
        mate_is_accepted = searches.mated >= level
        return searches.hits(size, rank) * mate_is_accepted

    def curve(self, points: int = 200) -> tuple[np.ndarray, np.ndarray]:
        """Measured FPIR and rank-1 FNIR over a range of thresholds, at the measured size."""
        best_non_matches = self.alarms.tail.peaks  # One for each search, rising.
        alarm_counts = np.geomspace(1, len(best_non_matches), points).round().astype(np.int64)
        thresholds = np.unique(best_non_matches[-alarm_counts])
        searches_without_alarm = np.searchsorted(best_non_matches, thresholds)
        fpir = 1 - searches_without_alarm / len(best_non_matches)

        searches = self.probes.searches
        by_mated_score = np.argsort(searches.mated)
        rank_1_hits = searches.hits(searches.size, 1)[by_mated_score]
        hits_from_here_up = np.append(np.cumsum(rank_1_hits[::-1])[::-1], 0)
        first_accepted_mate = np.searchsorted(searches.mated[by_mated_score], thresholds)
        fnir = 1 - hits_from_here_up[first_accepted_mate] / self.probes.counted.sum()
        return fpir, fnir

    def survival(self, rank: int, closed_rate: float) -> np.ndarray:
        """Each probe's chance of keeping its rank as the gallery grows until the closed-set rate is ``closed_rate``.

        It is exp(−factor · exposure), where a probe's exposure is how many non-matches reach its mated score. So the
        losses fall on the probes in proportion to that. The factor is found by bisection, in logarithms.
        """
        _, step_of_probe = self._log_exposures
        return self.once(OpenSet._survival_by_step, rank, closed_rate)[step_of_probe]

    def _survival_by_step(self, rank: int, closed_rate: float) -> np.ndarray:
        log_exposures, step_of_probe = self._log_exposures
        exposures = np.exp(log_exposures)
        measured_hits = self.probes.searches.hits(self.probes.size, rank)
        hit_rate_by_step = np.bincount(step_of_probe, weights=measured_hits) / self.probes.counted.sum()
        too_low = -_LOG_FACTOR_LIMIT
        too_high = _LOG_FACTOR_LIMIT
        for _ in range(_HALVINGS):
            log_factor = (too_low + too_high) / 2
            survival_by_step = np.exp(-math.exp(log_factor) * exposures)
            if hit_rate_by_step @ survival_by_step > closed_rate:
                too_low = log_factor
            else:
                too_high = log_factor
        return survival_by_step

    @cached_property
    def _log_exposures(self) -> tuple[np.ndarray, np.ndarray]:
        """The logarithms of the probes' exposures, rounded into steps, and each probe's step."""
        searches = self.probes.searches
        pooled_tail = searches.non_matches.once(PooledTail.fit)
        non_matches_reaching_mate = pooled_tail.expected(searches.mated)
        log_exposures = np.log(non_matches_reaching_mate + _LEAST_EXPOSURE).round(_LOG_EXPOSURE_DECIMALS)
        return np.unique(log_exposures, return_inverse=True)

    def _grother_phillips_row(self, recommended: OpenSetRates, level: float) -> OpenSetRates:
        """Grother and Phillips's binomial model, for the same case. FPIR is 1 − (1 − FMR)^size."""
        assert self.closed_set
        success_rate = self._binomial_success_rate(level, recommended.size, recommended.rank)
        measured_successes = self.successes(level, self.probes.size, rank=1)
        trials = self.closed_set.trials.precision(measured_successes).trials
        fnir = wilson(success_rate, trials).complement()
        histogram = self.probes.searches.non_matches.histogram
        return OpenSetRates(
            model="grother-phillips",
            size=recommended.size,
            rank=recommended.rank,
            threshold=recommended.threshold,
            fpir=1 - binomial.no_alarm(histogram, level, recommended.size),
            fpir_low=None,
            fpir_high=None,
            fpir_non_mated=None,
            fnir=fnir.rate,
            fnir_low=fnir.low,
            fnir_high=fnir.high,
        )

    def _binomial_success_rate(self, level: float, size: int, rank: int) -> float:
        """The share of mates that reach the level, times the binomial model's identification rate among those."""
        searches = self.probes.searches
        mate_is_accepted = searches.mated >= level
        if not mate_is_accepted.any():
            return 0.0
        accepted_searches = searches.weighted(mate_is_accepted.astype(np.float64))
        within_rank = rate_of(accepted_searches, "binomial", size, rank) or 0.0
        return float(within_rank * mate_is_accepted.sum() / self.probes.counted.sum())
