"""Open-set rates: FPIR and FNIR at a threshold, and the threshold for a target FPIR."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from riskscale.audit.estimator import Estimator, Trials
from riskscale.audit.false_alarms import FalseAlarms
from riskscale.audit.sample import Sample
from riskscale.models import grother_phillips
from riskscale.models.base import Remembers
from riskscale.models.intervals import Estimate, wilson
from riskscale.result import OpenSetRates, OperatingPoint

_NOTHING = Estimate(None, None, None)


@dataclass(frozen=True)
class OpenSet(Remembers):
    """Thresholds here are in the summary's units, where higher is better. Results have them in the user's."""

    sample: Sample
    closed_set: Estimator

    @cached_property
    def alarms(self) -> FalseAlarms:
        return FalseAlarms(self.sample, self.sample.searches, self.closed_set.drift)

    @cached_property
    def _true_alarms(self) -> FalseAlarms | None:
        searches = self.sample.searches & ~self.sample.summary.has_mate
        return replace(self.alarms, searches=searches) if searches.any() else None

    def rates(self, threshold: float, size: int, rank: int, models: tuple[str, ...]) -> Iterator[OpenSetRates]:
        row = self._row("recommended", threshold, size, rank)
        yield row
        if size <= self.sample.size and row.fpir is not None:
            yield self._row("exact", threshold, size, rank)
        if "grother-phillips" in models and self.sample.summary.histogram.is_known:
            yield self._row("grother-phillips", threshold, size, rank)

    def operating_point(self, target: float, size: int, rank: int) -> OperatingPoint:
        threshold = self.alarms.once(FalseAlarms.threshold_for, target, size)
        rates = None if threshold is None else self._row("recommended", threshold, size, rank)
        return OperatingPoint(target, size, rank, None if rates is None else rates.threshold, rates)

    def curve(self, points: int = 200) -> tuple[np.ndarray, np.ndarray]:
        """Measured FPIR and rank-1 FNIR over a range of thresholds, at the measured size."""
        peaks, evidence = np.sort(self.alarms.rivals.best[:, 0]), self.sample.evidence
        thresholds = np.unique(peaks[-np.geomspace(1, len(peaks), points).round().astype(np.int64)])
        order = np.argsort(evidence.mated)
        found = np.append(np.cumsum(evidence.hits(evidence.size, 1)[order][::-1])[::-1], 0)
        fnir = 1 - found[np.searchsorted(evidence.mated[order], thresholds)] / self.sample.counted.sum()
        return 1 - np.searchsorted(peaks, thresholds) / len(peaks), fnir

    def _row(self, model: str, threshold: float, size: int, rank: int) -> OpenSetRates:
        level = self.sample.summary.level(threshold)
        if model == "grother-phillips":
            silence = grother_phillips.silence(self.alarms.rivals.histogram, level, size)
            fpir, non_mated = Estimate(1 - silence, None, None), None
        else:
            fpir = self.alarms.once(FalseAlarms.fpir, threshold, size)
            non_mated = self._true_alarms.rate(threshold, size) if self._true_alarms else None
        fnir = self._detection(model, level, size, rank).complement()
        return OpenSetRates(model, size, rank, self.sample.summary.settings.sign * threshold, non_mated, *fpir, *fnir)

    def _detection(self, model: str, threshold: float, size: int, rank: int) -> Estimate:
        evidence = self.sample.evidence
        # A mate beyond its candidate list may still reach a threshold that the whole list reaches.
        unlisted = evidence.rivals.best[evidence.mated == -np.inf] if evidence.censored else np.empty((0, 1))
        if (rank >= size or self.closed_set.doubt(model, size, rank)) and not (unlisted < threshold).any(axis=1).all():
            return _NOTHING
        accepted = self.once(OpenSet._accepted, threshold)
        if accepted is None:
            return wilson(0, len(self.closed_set.trials.searches))
        found, limit = accepted.estimate(model, size, rank), self.closed_set.estimate(model, size, rank)
        if found.rate is None or limit.rate is None:
            return _NOTHING
        return Estimate(*map(min, found, limit))  # type: ignore[arg-type]  # A threshold never adds a hit.

    def _accepted(self, threshold: float) -> Estimator | None:
        trials = self.closed_set.trials
        kept = np.flatnonzero(trials.evidence.mated >= threshold)
        if len(kept) in (0, len(trials.owner)):
            return self.closed_set if len(kept) else None
        return replace(self.closed_set, trials=Trials(trials.evidence.take(kept), trials.owner[kept], trials.searches))
