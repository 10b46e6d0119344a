"""FPIR and FNIR at a threshold, and the threshold for a target FPIR.

FPIR is worked out as a rank-1 rate is. A search without a mate raises no alarm exactly when a mate that scored the
threshold would come first, so the same counts and models serve, with the threshold in place of the mated score.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import ROUND_FLOOR, Context
from functools import cached_property

import numpy as np

from riskscale.analysis.estimator import Estimator, Trials
from riskscale.analysis.intervals import Estimate, wilson
from riskscale.analysis.probes import ProbeSet
from riskscale.models import binomial
from riskscale.result import OpenSetRates, OperatingPoint
from riskscale.searches import Memoised, NonMatches, Searches, hits
from riskscale.summary import levels_of

_CANDIDATE_PROBES = 20_000
_EXACT = 1e-9  # Bounds closer than this are one number.
_DIGITS = 9  # With which a threshold is printed.


@dataclass(frozen=True)
class FalseAlarms(Memoised):
    probes: ProbeSet
    chosen: np.ndarray  # The probes that serve as searches without a mate.
    bias_per_decade: float

    @cached_property
    def non_matches(self) -> NonMatches:
        return self.probes.non_matches(self.chosen)

    def rate(self, threshold: float, size: int) -> float | None:
        """None where it is not known: the lists of best testers are cut short, or no model can be fitted."""
        if size > self.probes.size:
            return self._forecast(*self.once(FalseAlarms._beyond, threshold), size)
        least, most = (chances.mean() for chances in self._no_alarm_bounds(threshold, size))
        return float(1 - most) if most - least < _EXACT else None

    def fpir(self, threshold: float, size: int) -> Estimate:
        if size > self.probes.size:
            estimator, joint = self.once(FalseAlarms._beyond, threshold)
            no_alarm = estimator.estimate("recommended", size, 1)
            return Estimate(*(None if value is None else joint * value for value in no_alarm)).complement()
        trials = self._trials(threshold)
        least, most = (
            wilson(*trials.precision(chances)).complement() for chances in self._no_alarm_bounds(threshold, size)
        )
        return Estimate(self.rate(threshold, size), most.low, least.high)

    def threshold_for(self, target: float, size: int) -> float | None:
        """The most lenient threshold whose FPIR is within the target, or None if none is known to be."""

        def meets(threshold: float) -> bool:
            if size > self.probes.size:
                fpir = self._forecast(*self._beyond(threshold), size)
                return fpir is not None and fpir <= target
            return bool(1 - self._no_alarm_bounds(threshold, size)[0].mean() <= target + 1e-12)

        best = self.non_matches.best
        scores = np.r_[best[:: 1 + len(best) // _CANDIDATE_PROBES].ravel(), best[:, 0], self.probes.searches.mated]
        scores = np.unique(scores[np.abs(scores) < 1e300])
        first = bisect_left(scores, True, key=meets)
        if first == len(scores):
            return None
        lenient, strict = float(scores[max(first - 1, 0)]), float(scores[first])
        # A forecast is smooth, and may cross the target in a wide gap between the scores that were seen.
        if size > self.probes.size and first and (scores != scores.round()).any():
            for _ in range(math.ceil(math.log2(1 + 1e4 * (strict - lenient) / (scores[-1] - scores[0])))):
                between = (lenient + strict) / 2
                lenient, strict = (lenient, between) if meets(between) else (between, strict)
        # It must give the same rates once it has been printed and typed in again.
        for digits in range(1, _DIGITS + 1):
            if self.probes.summary.level(short := float(f"{strict:.{digits}g}")) == strict:
                return short
        short = float(Context(_DIGITS, ROUND_FLOOR).create_decimal(strict))
        return short if meets(short) else strict

    def _alarms(self, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """Each search's count of testers at or above the threshold, and whether the true count may be greater."""
        summary = self.probes.summary
        level, counted = summary.level(threshold), levels_of(summary.settings, summary.score_types).tolist()
        if level in counted and summary.histogram.is_known:
            counts = summary.accepted[self.chosen, counted.index(level)]
            return counts, np.zeros(len(counts), bool)
        counts = np.count_nonzero(self.non_matches.best >= level, axis=1)
        return counts, (counts == self.non_matches.listed) & (counts < self.non_matches.testers)

    def _no_alarm_bounds(self, threshold: float, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most that each search's chance of no alarm can be."""
        counts, cut_short = self._alarms(threshold)
        chances, mated = np.empty(len(counts)), self.probes.summary.has_mate[self.chosen]
        for kind, drawn in ((~mated, size), (mated, size - 1)):  # With its mate removed, a probe meets one fewer.
            chances[kind] = hits(counts[kind], 0 * counts[kind], self.non_matches.testers[kind], drawn + 1, 1)
        return np.where(cut_short, 0, chances), chances

    @cached_property
    def _owners(self) -> tuple[np.ndarray, np.ndarray]:
        owner = np.unique(self.probes.owner[self.chosen], return_inverse=True)[1]
        return owner, np.bincount(owner)

    def _trials(self, threshold: float) -> Trials:
        counts, cut_short = self._alarms(threshold)
        levels = np.full(len(counts), self.probes.summary.level(threshold))
        return Trials(
            Searches.of(levels, counts, 0 * counts, self.non_matches, self.probes.size, cut_short), *self._owners
        )

    def _beyond(self, threshold: float) -> tuple[Estimator, float]:
        """An estimator of 1 − FPIR, and a factor that joins it to the exact rate at the measured size."""
        trials, size = self._trials(threshold), self.probes.size
        modelled = trials.searches.rate(size, 1)
        joint = min(1.0, float(self._no_alarm_bounds(threshold, size)[1].mean()) / modelled) if modelled else 1.0
        return Estimator(trials, self.probes.summary.settings.seed, self.bias_per_decade), joint

    @staticmethod
    def _forecast(estimator: Estimator, joint: float, size: int) -> float | None:
        no_alarm = estimator.rate("recommended", size, 1)
        return None if no_alarm is None else 1 - joint * no_alarm


_NOTHING = Estimate(None, None, None)


@dataclass(frozen=True)
class OpenSet(Memoised):
    """Thresholds here are in the summary's units, where higher is better. Results have them in the user's."""

    probes: ProbeSet
    closed_set: Estimator

    @cached_property
    def alarms(self) -> FalseAlarms:
        return FalseAlarms(self.probes, self.probes.for_fpir, self.closed_set.bias_per_decade)

    @cached_property
    def _true_alarms(self) -> FalseAlarms | None:
        chosen = self.probes.for_fpir & ~self.probes.summary.has_mate
        return replace(self.alarms, chosen=chosen) if chosen.any() else None

    def rates(self, threshold: float, size: int, rank: int, models: tuple[str, ...]) -> Iterator[OpenSetRates]:
        row = self._row("recommended", threshold, size, rank)
        yield row
        if size <= self.probes.size and row.fpir is not None:
            yield self._row("exact", threshold, size, rank)
        if "grother-phillips" in models and self.probes.summary.histogram.is_known:
            yield self._row("grother-phillips", threshold, size, rank)

    def operating_point(self, target: float, size: int, rank: int) -> OperatingPoint:
        threshold = self.alarms.once(FalseAlarms.threshold_for, target, size)
        rates = None if threshold is None else self._row("recommended", threshold, size, rank)
        return OperatingPoint(target, size, rank, None if rates is None else rates.threshold, rates)

    def curve(self, points: int = 200) -> tuple[np.ndarray, np.ndarray]:
        """Measured FPIR and rank-1 FNIR over a range of thresholds, at the measured size."""
        peaks, searches = np.sort(self.alarms.non_matches.best[:, 0]), self.probes.searches
        thresholds = np.unique(peaks[-np.geomspace(1, len(peaks), points).round().astype(np.int64)])
        order = np.argsort(searches.mated)
        found = np.append(np.cumsum(searches.hits(searches.size, 1)[order][::-1])[::-1], 0)
        fnir = 1 - found[np.searchsorted(searches.mated[order], thresholds)] / self.probes.counted.sum()
        return 1 - np.searchsorted(peaks, thresholds) / len(peaks), fnir

    def _row(self, model: str, threshold: float, size: int, rank: int) -> OpenSetRates:
        level = self.probes.summary.level(threshold)
        if model == "grother-phillips":
            no_alarm = binomial.no_alarm(self.alarms.non_matches.histogram, level, size)
            fpir, non_mated = Estimate(1 - no_alarm, None, None), None
        else:
            fpir = self.alarms.once(FalseAlarms.fpir, threshold, size)
            non_mated = self._true_alarms.rate(threshold, size) if self._true_alarms else None
        fnir = self._detection(model, level, size, rank).complement()
        return OpenSetRates(model, size, rank, self.probes.summary.settings.sign * threshold, non_mated, *fpir, *fnir)

    def _detection(self, model: str, threshold: float, size: int, rank: int) -> Estimate:
        searches = self.probes.searches
        # A mate beyond its candidate list may still reach a threshold that the whole list reaches.
        unlisted = searches.non_matches.best[searches.mated == -np.inf] if searches.censored else np.empty((0, 1))
        if (rank >= size or self.closed_set.unknown_share(model, size, rank)) and not (unlisted < threshold).any(
            axis=1
        ).all():
            return _NOTHING
        accepted = self.once(OpenSet._accepted, threshold)
        if accepted is None:
            return wilson(0, len(self.closed_set.trials.per_owner))
        found, limit = accepted.estimate(model, size, rank), self.closed_set.estimate(model, size, rank)
        if found.rate is None or limit.rate is None:
            return _NOTHING
        return Estimate(*map(min, found, limit))  # type: ignore[arg-type]  # A threshold never adds a hit.

    def _accepted(self, threshold: float) -> Estimator | None:
        trials = self.closed_set.trials
        kept = np.flatnonzero(trials.searches.mated >= threshold)
        if len(kept) in (0, len(trials.owner)):
            return self.closed_set if len(kept) else None
        return replace(self.closed_set, trials=Trials(trials.searches.take(kept), trials.owner[kept], trials.per_owner))
