"""FPIR at any threshold and gallery size, and the threshold for a target FPIR.

Up to the measured size it is counted: a search raises no alarm if none of its testers above the threshold is drawn into
the gallery. Beyond, ``models.pooled_tail`` forecasts it. Thresholds are in the summary's units, where higher is better.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from functools import cached_property, partial

import numpy as np
from scipy.special import gammaincinv

from riskscale.analysis.intervals import Z95, Estimate, never_falling, precision, wilson
from riskscale.analysis.probes import ProbeSet
from riskscale.models.pooled_tail import PooledTail
from riskscale.models.searches import Memoised, NonMatches, hits
from riskscale.summary import levels_of

_CANDIDATE_PROBES = 20_000
_DIGITS = 9  # The most that a threshold is given with, unless scores lie closer together than that.
# The forecast's error, as a deviation of the logarithm of the count: for each decade of growth, and for each decade by
# which the count that it rests on falls short of ten.
_PER_DECADE, _PER_DECADE_UNSEEN = 0.12, 0.8


@dataclass(frozen=True)
class FalseAlarms(Memoised):
    probes: ProbeSet
    chosen: np.ndarray  # The probes that serve as searches without a mate.
    bias_per_decade: float = 0.0  # In backtests: the logarithm of forecast over measured FPIR.

    @cached_property
    def non_matches(self) -> NonMatches:
        return self.probes.non_matches(self.chosen)

    @cached_property
    def tail(self) -> PooledTail:
        return self.non_matches.once(PooledTail.fit)

    @cached_property
    def owner(self) -> np.ndarray:
        """Numbers the searches, with the same number for those that tend to raise their alarms together."""
        owner = self.probes.owner[self.chosen]
        if not self.probes.has_mates:  # Two records that are each other's nearest have one best score, and one alarm.
            order = np.argsort(peaks := self.non_matches.best[:, 0], kind="stable")
            place = np.arange(len(order))
            owner[order] = place - (place - np.searchsorted(peaks[order], peaks[order])) % 2
        return np.unique(owner, return_inverse=True)[1]

    def growth(self, size: int) -> float:
        return (size - float(self._has_mate.mean())) / self.tail.testers

    def rate(self, threshold: float, size: int) -> float | None:
        """None where it is not known: the lists of best testers are too short, or no tail can be fitted."""
        if size <= self.probes.size:
            least, most = (float(chances.mean()) for chances in self.chances(threshold, size))
            # Without labels the lists are shorter, and a few crowded records nearly always outrun theirs.
            return (least + most) / 2 if most - least <= (1e-9 if self.probes.has_mates else 0.1 * most) else None
        level = self.probes.summary.level(threshold)
        return self.tail.fpir(level, self.growth(size)) if self.tail.line else None

    def fpir(self, threshold: float, size: int) -> Estimate:
        return never_falling(partial(self.once, FalseAlarms._fpir_at_one_size, threshold), size, self.probes.size)

    def _fpir_at_one_size(self, threshold: float, size: int) -> Estimate:
        if size <= self.probes.size:
            least, most = (wilson(*precision(self.owner, each)) for each in self.chances(threshold, size))
            return Estimate(self.rate(threshold, size), least.low, most.high)
        if (rate := self.rate(threshold, size)) is None:
            return Estimate(None, None, None)
        level, growth = self.probes.summary.level(threshold), self.growth(size)
        count, seen = max(1e-12, self.tail.expected(level, growth)), self.tail.seen(level)
        low = _scaled(rate, 1 / self._factor(count, level, size, 0.025, 0)) if seen else 0.0
        count = max(count, seen)
        high = _scaled(self.tail.fpir_of_count(count, growth), self._factor(count, level, size, 0.975, 1))
        return Estimate(rate, low, max(rate, high))

    def seen(self, threshold: float) -> int:
        """How many of the audited searches raised a false alarm."""
        return int(self.tail.alarms(self.probes.summary.level(threshold)))

    def is_counted(self, threshold: float, size: int) -> bool:
        """Whether FPIR is exact, and neither forecast nor read between the levels of the ladder."""
        if size > self.probes.size or self._counted_column(threshold) is not None:
            return size <= self.probes.size
        lists = self.non_matches
        cut_short = (lists.best[:, -1] >= self.probes.summary.level(threshold)) & (lists.listed < lists.testers)
        return self.rate(threshold, size) is not None and (size == self.probes.size or not cut_short.any())

    def threshold_for(self, target: float, size: int) -> float | None:
        """The most lenient threshold whose FPIR is within the target, or None if none is known to be."""
        if size <= self.probes.size:
            return self._counted_threshold(target, size)
        if not self.tail.line or target * len(self.owner) < 0.5:
            return None
        found = self.tail.threshold_for(target, self.growth(size))
        settings = self.probes.summary.settings
        if not settings.cohort and found > {"cosine": 1, "euclidean": 0}.get(settings.metric or "", math.inf):
            return None  # Not even a copy would reach it.
        # Rounded to the strict side: to a whole number if the scores are, or else to a small part of the tail's scale.
        whole = (self.tail.scores[-1000:] % 1 == 0).all()
        step = Decimal(10) ** (0 if whole else math.floor(math.log10(self.tail.line[1] / 300)))
        return float((Decimal(found) / step).to_integral_value(ROUND_CEILING) * step)

    def threshold_range(self, target: float, size: int, threshold: float) -> tuple[float, float]:
        """A 95% interval for the threshold that would truly give the target, of which ``threshold`` is the estimate."""
        level = self.probes.summary.level(threshold)
        if size > self.probes.size:
            count = max(1e-12, self.tail.expected(level, self.growth(size)))
            unseen = _PER_DECADE_UNSEEN * math.log10(max(1, 10 / count))
            more, fewer = (self._factor(count, level, size, share, 0.5, unseen) for share in (0.975, 0.025))
            lenient, strict = (
                self.tail.threshold_for(_scaled(target, x), self.growth(size)) for x in (more, 1 / fewer)
            )
            return min(threshold, lenient), max(threshold, strict)
        trials = precision(self.owner, self.chances(threshold, size)[1])[1]
        low, high = (gammaincinv(target * trials + 0.5, share) / trials for share in (0.025, 0.975))
        lower, higher = (self._counted_threshold(each, size) for each in (min(1.0, high), low))
        if higher is None or low * len(self.owner) < self.growth(size):  # No count can show so low a rate.
            higher = math.inf
        return threshold if lower is None else min(threshold, lower), max(threshold, higher)

    def chances(self, threshold: float, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most that each search's chance of an alarm can be, up to the measured size."""
        lists, level = self.non_matches, self.probes.summary.level(threshold)
        rows = np.flatnonzero(lists.best[:, 0] >= level)
        counts, unknown = self._testers_above(threshold, rows)
        chances, mated = np.zeros(len(lists.best)), self._has_mate[rows]
        for kind, drawn in ((~mated, size), (mated, size - 1)):  # With its mate removed, a probe meets one fewer.
            chances[rows[kind]] = 1 - hits(counts[kind], 0 * counts[kind], lists.testers[rows[kind]], drawn + 1, 1)
        most = chances.copy()
        most[rows[unknown]] = 1
        return chances, most

    @cached_property
    def _has_mate(self) -> np.ndarray:
        return self.probes.summary.has_mate[self.chosen]

    def _counted_column(self, threshold: float) -> int | None:
        """The threshold's place among those at which the scan counted every tester."""
        summary = self.probes.summary
        level, counted = summary.level(threshold), levels_of(summary.settings, summary.score_types).tolist()
        return counted.index(level) if level in counted and summary.histogram.is_known else None

    def _testers_above(self, threshold: float, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These searches' testers at or above the threshold, and whether that is only a lower bound."""
        summary, lists, probes = self.probes.summary, self.non_matches, np.flatnonzero(self.chosen)[rows]
        if (column := self._counted_column(threshold)) is not None:
            return summary.accepted[probes, column], np.zeros(len(rows), bool)
        counts = np.count_nonzero(lists.best[rows] >= (level := summary.level(threshold)), axis=1)
        cut_short = (counts == lists.listed[rows]) & (counts < lists.testers[rows])
        if summary.ladder is None or summary.ladder_counts is None or not cut_short.any():
            return counts, cut_short
        # Between two levels of the ladder, a search's count is taken to fall as the pooled count does.
        short, step = probes[cut_short], int(np.searchsorted(summary.ladder, level))
        *shares, share = 1, *summary.histogram.share_reaching(np.append(summary.ladder, level))
        more = summary.ladder_counts[short, step - 1] if step else summary.testers[short]
        fewer = summary.ladder_counts[short, step] if step < len(summary.ladder) else 0
        part = np.interp(share, [[*shares, 0][step + 1], shares[step]], [0, 1])
        counts[cut_short] = np.maximum(counts[cut_short], np.rint(fewer + part * (more - fewer)))
        return counts, np.zeros(len(rows), bool)

    @cached_property
    def _candidates(self) -> np.ndarray:
        """The scores, rising, at which the counted FPIR can change or, above them all, a mate is lost."""
        best, summary = self.non_matches.best, self.probes.summary
        scores = np.r_[
            best[:: 1 + len(best) // _CANDIDATE_PROBES].ravel(), best[:, 0], summary.mated_score[self.probes.usable]
        ]
        if summary.ladder is not None:  # The edges below the lists serve a gallery that is far smaller.
            scores = np.r_[scores, summary.edges[summary.edges < np.nanmin(best)]]
        if not self.probes.has_mates:  # With no mated scores above them, something must lie above the non-matches.
            scores = np.append(scores, np.nanmax(best) + 1e-6 * (1e-9 + abs(np.nanmax(best))))
        return np.unique(scores[np.abs(scores) < 1e300])

    def _counted_threshold(self, target: float, size: int) -> float | None:
        def meets(threshold: float) -> bool:
            return bool(self.chances(threshold, size)[1].mean() <= target + 1e-12)

        # Any one tester is drawn with at least this chance, so far lower thresholds need not be tried.
        drawn, scores = (size - 1) / self.non_matches.testers.max(), self._candidates
        too_many = math.ceil(target * len(self.owner) / drawn) + 1
        start = int(np.searchsorted(scores, self.tail.peaks[-too_many])) if too_many <= len(self.owner) else 0
        if (first := bisect_left(scores, True, start, key=meets)) == len(scores):
            return None
        # It must give the same rates once it has been printed and typed in again.
        strict = float(scores[first])
        for digits in range(1, _DIGITS + 1):
            if self.probes.summary.level(short := float(f"{strict:.{digits}g}")) == strict:
                return short
        short = float(Context(_DIGITS, ROUND_FLOOR).create_decimal(strict))
        return short if meets(short) else strict

    def _factor(self, count: float, level: float, size: int, share: float, added: float, error: float = 0.0) -> float:
        """By what factor a count of non-matches may be out, on one side: by Poisson noise, and by the model's error.

        ``share`` is the quantile that is wanted. ``added`` is 0 for the exact lower limit and 1 for the upper one.
        """
        alarms = self.tail.fpir_of_count(count, 1) * len(self.owner) / self._clustering(level)
        noise = math.log(max(gammaincinv(alarms + added, share), 1e-300) / alarms)
        noise = max(0.0, noise if share > 0.5 else -noise)
        decades = math.log10(max(1.0, self.growth(size)))
        error = math.hypot(error, _PER_DECADE * decades, self.bias_per_decade * decades)
        return math.exp(min(600, math.hypot(noise, Z95 * error)))

    def _clustering(self, level: float) -> float:
        """How many alarms count as one, since an owner's searches tend to raise them together. At least 20 are used."""
        peaks = self.non_matches.best[:, 0]
        alarms = np.bincount(self.owner[peaks >= min(level, self.tail.peaks[-min(20, len(peaks))])])
        return float(alarms @ alarms / alarms.sum()) if alarms.any() else 1.0


def _scaled(fpir: float, factor: float) -> float:
    """FPIR if false matches were this many times as frequent."""
    return -math.expm1(factor * math.log1p(-min(fpir, 1 - 1e-12)))
