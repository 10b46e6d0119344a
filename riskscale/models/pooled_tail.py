"""FPIR in a larger gallery, from the best non-match scores of all the searches together.

Ten times as many testers give ten times as many non-matches above any threshold. So FPIR at a threshold in a gallery
ten times the size is about the FPIR that was measured at the lower threshold which ten times as many non-matches
reach. That needs no independence: searches that attract many false matches do so at either threshold.

Two things refine it. False matches gather on fewer searches as the gallery grows, so the factor of ten is raised to a
measured power a little under 1. And where few scores or none were seen, their number is read from a normal tail.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import ndtr, ndtri

from riskscale.models.searches import NonMatches

_FITTED_SCORES = 200  # The best scores, through which the normal tail is drawn.
_TRUSTED_COUNT = 20  # A count of this many scores weighs as much as the fitted tail.
_LEAST_POWER = 0.75


@dataclass(frozen=True)
class PooledTail:
    scores: np.ndarray  # Every listed non-match, rising.
    peaks: np.ndarray  # Each search's best, rising.
    testers: float  # In a search, on average.
    line: tuple[float, float] | None  # The mean and the deviation of the normal tail, unless the best scores are equal.
    power: float = 1.0

    @classmethod
    def fit(cls, non_matches: NonMatches) -> Self:
        best, testers = np.clip(non_matches.best, -1e300, 1e300), float(non_matches.testers.mean())
        scores, peaks = np.sort(best[~np.isnan(best)]), np.sort(np.nan_to_num(best[:, 0], nan=-np.inf))
        pairs, line = len(best) * testers, None
        most = int(min(_FITTED_SCORES, len(scores), max(5, pairs / 50)))
        if most > 2 and testers > 4 and 0 < scores[-1] - scores[-most] < 1e100:
            places = np.unique(np.geomspace(1, most, 60).astype(int))
            deviation, mean = np.polyfit(-ndtri((places - 0.5) / pairs), scores[-places], 1, w=places**0.25)
            line = (float(mean), float(deviation)) if deviation > 0 else None
        tail = cls(scores, peaks, testers, line)
        return replace(tail, power=tail._measured_power(best))

    def seen(self, thresholds: Any) -> Any:
        """How many non-matches reached each threshold."""
        return len(self.scores) - np.searchsorted(self.scores, thresholds)

    def alarms(self, thresholds: Any) -> Any:
        """How many searches raised an alarm at each threshold."""
        return len(self.peaks) - np.searchsorted(self.peaks, thresholds)

    def expected(self, thresholds: Any, growth: float = math.inf) -> Any:
        """How many non-matches would reach each threshold, on average over galleries of the measured size."""
        seen = self.seen(thresholds)
        if self.line is None:
            return seen
        with np.errstate(over="ignore"):
            fitted = len(self.peaks) * self.testers * ndtr((self.line[0] - thresholds) / self.line[1])
        # Scores that were seen far beyond the normal tail, such as those of twins, are never smoothed away.
        smooth = np.maximum(fitted * (seen + _TRUSTED_COUNT) / (fitted + _TRUSTED_COUNT), seen - np.sqrt(seen))
        # The measured gallery is most of one that is only a little larger, so there its own count holds.
        weight = min(1.0, math.log(max(growth, 1)) / math.log(3))
        return weight * smooth + (1 - weight) * seen

    def fpir_of_count(self, count: float, growth: float) -> float:
        """FPIR with ``growth`` times the testers, at a threshold that ``count`` non-matches now reach."""
        return float(np.interp(count * growth**self.power, *self._curve))

    def fpir(self, threshold: float, growth: float) -> float:
        measured = self.alarms(threshold) / len(self.peaks) if growth >= 1 else 0.0
        return max(float(measured), self.fpir_of_count(self.expected(threshold, growth), growth))

    def threshold_for(self, target: float, growth: float) -> float:
        """The most lenient threshold whose FPIR is within the target."""

        def meets(threshold: float) -> bool:
            return self.fpir(threshold, growth) <= target

        at = bisect_left(self.scores, True, key=meets)
        beyond = max(np.nextafter(self.scores[-1], np.inf), self.line[0] + 12 * self.line[1] if self.line else -np.inf)
        lenient, strict = (
            float(self.scores[max(0, at - 1)]),
            float(self.scores[at] if at < len(self.scores) else beyond),
        )
        for _ in range(24):
            middle = (lenient + strict) / 2
            lenient, strict = (lenient, middle) if meets(middle) else (middle, strict)
        return strict

    @cached_property
    def _curve(self) -> tuple[np.ndarray, np.ndarray]:
        """As the threshold falls in the measured gallery: the non-matches that reach it, and FPIR."""
        thresholds = np.unique(self.peaks[self.peaks > -np.inf])[::-1]
        return np.append(0.0, self.seen(thresholds)), np.append(0.0, self.alarms(thresholds) / len(self.peaks))

    def _measured_power(self, best: np.ndarray) -> float:
        """For FPIR to be 10% with a quarter of the testers, 4 to this power times as many non-matches must pass."""
        threshold, best = self.peaks[-1 - len(self.peaks) // 10], best[:: 1 + len(best) // 20_000]
        count = self.seen(threshold)
        if self.alarms(threshold) < _TRUSTED_COUNT or not 0 < 5 * count < len(self.scores):
            return 1.0
        lower = self.scores[-np.geomspace(count, 5 * count, 6).astype(int)]
        in_a_quarter = [1 - np.mean(0.75 ** (best >= each).sum(axis=1)) for each in lower]
        needed = np.interp(np.mean(best[:, 0] >= threshold), in_a_quarter, self.seen(lower))
        return float(np.clip(math.log(needed / count, 4), _LEAST_POWER, 1))
