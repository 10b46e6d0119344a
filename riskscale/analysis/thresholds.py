"""FNIR at a threshold, and both error rates at the threshold for a target FPIR.

A mated search succeeds if its mate reaches the threshold and is within the rank. The first does not depend on the
gallery's size. The second is counted up to the measured size, and follows the closed-set forecast beyond it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from riskscale.analysis.estimator import Estimator, rate_of
from riskscale.analysis.false_alarms import FalseAlarms
from riskscale.analysis.intervals import Estimate, never_falling, wilson
from riskscale.analysis.probes import ProbeSet
from riskscale.models import binomial
from riskscale.models.pooled_tail import PooledTail
from riskscale.models.searches import Memoised
from riskscale.result import OpenSetRates, OperatingPoint

_NOTHING = Estimate(None, None, None)
USUAL_FPIRS = (0.1, 0.01, 0.003)
# Forecasts at a threshold have been shown to hold up to this growth, given this many searches for each factor of it.
_TESTED_GROWTH, _SEARCHES_A_FACTOR = 100, 20


def are_enough(searches: int, target_fpir: float) -> bool:
    """With no false alarm at all, it takes about 3 / target searches to show an FPIR within the target."""
    return target_fpir * searches >= 3


@dataclass(frozen=True)
class OpenSet(Memoised):
    """Thresholds here are in the summary's units, where higher is better. Results have them in the user's."""

    probes: ProbeSet
    closed_set: Estimator | None  # None for a gallery without labels, which has no FNIR.
    bias_per_decade: float = 0.0  # Of FPIR, in backtests.

    @cached_property
    def alarms(self) -> FalseAlarms:
        return FalseAlarms(self.probes, self.probes.for_fpir, self.bias_per_decade)

    @cached_property
    def _of_strangers(self) -> FalseAlarms:
        strangers = self.probes.strangers
        return self.alarms if np.array_equal(strangers, self.alarms.chosen) else replace(self.alarms, chosen=strangers)

    def can_show(self, target: float) -> bool:
        return are_enough(int(self.probes.for_fpir.sum()), target)

    def rates(self, threshold: float, size: int, rank: int, models: tuple[str, ...]) -> Iterator[OpenSetRates]:
        yield (row := self.row(threshold, size, rank))
        if self.alarms.is_counted(threshold, size):
            yield replace(row, model="exact")
        if "grother-phillips" in models and self.probes.summary.histogram.is_known:
            yield self._by_the_binomial(row, self.probes.summary.level(threshold))

    def row(self, threshold: float, size: int, rank: int) -> OpenSetRates:
        """One group of an audit may have no searches for FPIR, or no strangers."""
        searches = int(self.probes.for_fpir.sum())
        fpir = self.alarms.fpir(threshold, size) if searches else _NOTHING
        of_strangers = self._of_strangers.fpir(threshold, size) if self.probes.strangers.any() else _NOTHING
        fnir = self.fnir(threshold, size, rank)
        return OpenSetRates(
            model="recommended",
            size=size,
            rank=rank,
            threshold=self.probes.summary.settings.sign * threshold,
            fpir=fpir.rate,
            fpir_low=fpir.low,
            fpir_high=fpir.high,
            fpir_non_mated=of_strangers.rate,
            fpir_non_mated_low=of_strangers.low,
            fpir_non_mated_high=of_strangers.high,
            fnir=fnir.rate,
            fnir_low=fnir.low,
            fnir_high=fnir.high,
            false_alarms_seen=self.alarms.seen(threshold) if searches else None,
            untested=size > self.probes.size * max(1, min(_TESTED_GROWTH, searches / _SEARCHES_A_FACTOR)),
        )

    def operating_point(self, target: float, size: int, rank: int) -> OperatingPoint:
        def at(size: int) -> OperatingPoint:
            return self.once(OpenSet._operating_point_at_one_size, target, size, rank)

        def fnir_at(size: int) -> Estimate:
            rates = at(size).rates
            return Estimate(rates.fnir, rates.fnir_low, rates.fnir_high) if rates else _NOTHING

        point = at(size)
        if point.rates is None:
            return point
        low = never_falling(fnir_at, size, self.probes.size).low
        return replace(point, rates=replace(point.rates, fnir_low=low))

    def _operating_point_at_one_size(self, target: float, size: int, rank: int) -> OperatingPoint:
        """The interval of FNIR allows for the threshold being itself an estimate."""
        threshold = self.alarms.once(FalseAlarms.threshold_for, target, size)
        if threshold is None:
            return OperatingPoint(target, size, rank, None, None)
        row = self.row(threshold, size, rank)
        if row.fnir is not None and row.fnir_low is not None and row.fnir_high is not None:
            ends = self.alarms.once(FalseAlarms.threshold_range, target, size, threshold)
            # Where candidate lists leave FNIR at the lenient end unknown, it could be as low as 0.
            lenient, strict = (self.fnir(end, size, rank).rate or 0.0 for end in ends)
            low = row.fnir - math.hypot(row.fnir - row.fnir_low, row.fnir - lenient)
            high = row.fnir + math.hypot(row.fnir_high - row.fnir, strict - row.fnir)
            row = replace(row, fnir_low=max(0.0, low), fnir_high=min(1.0, high))
        return OperatingPoint(target, size, rank, row.threshold, row)

    def fnir(self, threshold: float, size: int, rank: int) -> Estimate:
        if self.closed_set is None:
            return _NOTHING
        searches, level = self.probes.searches, self.probes.summary.level(threshold)
        # A mate beyond its candidate list may still reach a threshold that the whole list reaches.
        unlisted = searches.non_matches.best[searches.mated == -np.inf] if searches.censored else np.empty((0, 1))
        closed = self.closed_set.once(Estimator.estimate, "recommended", size, rank)
        if closed.rate is None or (rank >= size and not (unlisted < level).any(axis=1).all()):
            return _NOTHING
        found = self.found(level, min(size, self.probes.size), rank)
        rate, trials = self.closed_set.trials.precision(found)
        if size <= self.probes.size:
            return wilson(rate, trials).complement()
        rate, low, high = (float(found @ self.survival(rank, each or 0) / self.probes.counted.sum()) for each in closed)
        _, least, most = wilson(rate, trials)
        return Estimate(rate, min(low, least or 0), min(max(high, most or 0), closed.high or 0)).complement()

    def found(self, level: float, size: int, rank: int) -> np.ndarray:
        """Each scored probe's chance that its mate reaches the level and the rank, up to the measured size."""
        return self.probes.searches.hits(size, rank) * (self.probes.searches.mated >= level)

    def curve(self, points: int = 200) -> tuple[np.ndarray, np.ndarray]:
        """Measured FPIR and rank-1 FNIR over a range of thresholds, at the measured size."""
        peaks = self.alarms.tail.peaks
        searches = self.probes.searches
        thresholds = np.unique(peaks[-np.geomspace(1, len(peaks), points).round().astype(np.int64)])
        order = np.argsort(searches.mated)
        found = np.append(np.cumsum(searches.hits(searches.size, 1)[order][::-1])[::-1], 0)
        fnir = 1 - found[np.searchsorted(searches.mated[order], thresholds)] / self.probes.counted.sum()
        return 1 - np.searchsorted(peaks, thresholds) / len(peaks), fnir

    def survival(self, rank: int, closed_rate: float) -> np.ndarray:
        """Each probe's chance of keeping its rank as the gallery grows until the closed-set rate is ``closed_rate``.

        The losses fall on the probes in proportion to how many non-matches reach their mated scores.
        """
        exposures, of_probe = self._exposures
        shares = np.bincount(of_probe, self.probes.searches.hits(self.probes.size, rank)) / self.probes.counted.sum()
        low, high = -60.0, 60.0
        for _ in range(45):
            survival = np.exp(-np.exp(exposures + (middle := (low + high) / 2)))
            low, high = (middle, high) if shares @ survival > closed_rate else (low, middle)
        return survival[of_probe]

    @cached_property
    def _exposures(self) -> tuple[np.ndarray, np.ndarray]:
        """The logarithms of those counts, in steps, and each probe's step."""
        searches = self.probes.searches
        reaching = searches.non_matches.once(PooledTail.fit).expected(searches.mated)
        return np.unique(np.log(reaching + 1e-15).round(2), return_inverse=True)

    def _by_the_binomial(self, row: OpenSetRates, level: float) -> OpenSetRates:
        assert self.closed_set
        searches, trials = self.probes.searches, self.closed_set.trials
        accepted, detection = searches.mated >= level, 0.0
        if accepted.any():
            within_rank = rate_of(searches.weighted(accepted * 1.0), "binomial", row.size, row.rank) or 0.0
            detection = within_rank * accepted.sum() / self.probes.counted.sum()
        fnir = wilson(float(detection), trials.precision(self.found(level, self.probes.size, 1))[1]).complement()
        fpir = 1 - binomial.no_alarm(searches.non_matches.histogram, level, row.size)
        return OpenSetRates("grother-phillips", row.size, row.rank, row.threshold, None, fpir, None, None, *fnir)
