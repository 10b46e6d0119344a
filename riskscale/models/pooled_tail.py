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
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr, ndtri

from riskscale.direction import Scores
from riskscale.models.clamps import WIDEST_SPREAD, without_infinities
from riskscale.models.searches import NonMatches

# The normal tail is drawn through the best scores: a fiftieth of all the non-matches, within these limits.
_NON_MATCHES_PER_FITTED = 50
_LEAST_FITTED = 5
_MOST_FITTED = 200
_FITTED_PLACES = 60  # Of those scores, at most this many are used, at geometrically spaced places.
_FEWEST_SCORES = 3  # A line would fit fewer exactly.
_TOO_FEW_TESTERS = 4  # So few in a search show no tail.

_TRUSTED_COUNT = 20  # A count of this many scores weighs as much as the fitted tail.
_SMOOTHED_GROWTH = 3  # From this growth on, the smoothed count has wholly replaced the one that was seen.

# The search for a threshold.
_FURTHEST_DEVIATIONS = 12  # It ends this far above the mean of the normal tail, which leaves out 2e-33.
_HALVINGS = 24  # Of the step between two neighbouring scores.

# The power is measured where one search in ten raises an alarm, by keeping a quarter of the testers.
_SEARCHES_PER_ALARM = 10
_POWER_GROWTH = 4
_WIDEST_RATIO = 5  # Lower thresholds are tried, until this many times as many non-matches pass.
_TRIED_THRESHOLDS = 6
_POWER_SEARCHES = 20_000  # Of more searches than this, an even sample is taken.
_LEAST_POWER = 0.75


class NormalTail(NamedTuple):
    """The normal law that the best non-match scores follow. The others need not."""

    mean: float
    deviation: float


@dataclass(frozen=True)
class PooledTail:
    scores: np.ndarray  # Every listed non-match, rising.
    peaks: np.ndarray  # Each search's best, rising.
    testers: float  # In a search, on average.
    line: NormalTail | None  # None if the best scores are too few, or equal.
    power: float = 1.0

    @classmethod
    def fit(cls, non_matches: NonMatches) -> Self:
        best = without_infinities(non_matches.best)
        testers = float(non_matches.testers.mean())
        scores = np.sort(best[~np.isnan(best)])
        peaks = np.sort(np.nan_to_num(best[:, 0], nan=-np.inf))
        line = _normal_tail(scores, searches=len(best), testers=testers)
        tail = cls(scores=scores, peaks=peaks, testers=testers, line=line)
        return replace(tail, power=tail._measured_power(best))

    def seen(self, thresholds: Scores) -> Scores:
        """How many non-matches reached each threshold."""
        return _count_reaching(self.scores, thresholds)

    def alarms(self, thresholds: Scores) -> Scores:
        """How many searches raised an alarm at each threshold."""
        return _count_reaching(self.peaks, thresholds)

    def expected(self, thresholds: Scores, growth: float = math.inf) -> Scores:
        """How many non-matches would reach each threshold, on average over galleries of the measured size.

        The count that was seen is smoothed to ``fitted (seen + 20) / (fitted + 20)``. That is the mean of a Poisson
        rate, under a gamma prior that has the normal tail's count as its mean and is worth 20 scores.
        """
        seen = self.seen(thresholds)
        if self.line is None:
            return seen
        comparisons = len(self.peaks) * self.testers
        with np.errstate(over="ignore"):
            fitted = comparisons * ndtr((self.line.mean - thresholds) / self.line.deviation)
        smoothed = fitted * (seen + _TRUSTED_COUNT) / (fitted + _TRUSTED_COUNT)
        # Scores that were seen far beyond the normal tail, such as those of twins, lose at most a standard error.
        smoothed = np.maximum(smoothed, seen - np.sqrt(seen))
        # The measured gallery is most of one that is only a little larger, so there its own count holds.
        smoothed_weight = min(1.0, math.log(max(growth, 1)) / math.log(_SMOOTHED_GROWTH))
        return smoothed_weight * smoothed + (1 - smoothed_weight) * seen

    def fpir_of_count(self, count: float, growth: float) -> float:
        """FPIR with ``growth`` times the testers, at a threshold that ``count`` non-matches now reach.

        It is the measured FPIR at the threshold that ``count × growth^power`` non-matches reach.
        """
        measured_counts, measured_fpirs = self._fpir_by_count
        grown_count = count * growth**self.power
        return float(np.interp(grown_count, measured_counts, measured_fpirs))

    def fpir(self, threshold: float, growth: float) -> float:
        expected_false_matches = self.expected(threshold, growth)
        forecast_fpir = self.fpir_of_count(expected_false_matches, growth)
        search_count = len(self.peaks)
        # A larger gallery still holds the testers that raised the measured alarms.
        least_fpir = self.alarms(threshold) / search_count if growth >= 1 else 0.0
        return max(least_fpir, forecast_fpir)

    def threshold_for(self, target: float, growth: float) -> float:
        """The most lenient threshold whose FPIR is within the target."""

        def meets_target(threshold: float) -> bool:
            return self.fpir(threshold, growth) <= target

        first_meeting = bisect_left(self.scores, True, key=meets_target)
        lenient = float(self.scores[max(0, first_meeting - 1)])
        strict = float(self.scores[first_meeting]) if first_meeting < len(self.scores) else self.strictest_threshold()
        for _ in range(_HALVINGS):
            middle = (lenient + strict) / 2
            if meets_target(middle):
                strict = middle
            else:
                lenient = middle
        return strict

    def strictest_threshold(self) -> float:
        above_every_score = float(np.nextafter(self.scores[-1], np.inf))
        if self.line is None:
            return above_every_score
        end_of_normal_tail = self.line.mean + _FURTHEST_DEVIATIONS * self.line.deviation
        return max(above_every_score, end_of_normal_tail)

    @cached_property
    def _fpir_by_count(self) -> tuple[np.ndarray, np.ndarray]:
        """As the threshold falls in the measured gallery: the non-matches that reach it, and FPIR."""
        falling_thresholds = np.unique(self.peaks[self.peaks > -np.inf])[::-1]
        counts = self.seen(falling_thresholds)
        fpirs = self.alarms(falling_thresholds) / len(self.peaks)
        return np.append(0.0, counts), np.append(0.0, fpirs)

    def _measured_power(self, best: np.ndarray) -> float:
        """For FPIR to be 10% with a quarter of the testers, 4 to this power times as many non-matches must pass."""
        threshold = self.peaks[-1 - len(self.peaks) // _SEARCHES_PER_ALARM]
        passing = self.seen(threshold)
        most_passing = _WIDEST_RATIO * passing
        lists_reach_far_enough = 0 < most_passing < len(self.scores)
        if self.alarms(threshold) < _TRUSTED_COUNT or not lists_reach_far_enough:
            return 1.0

        sampled_best = best[:: 1 + len(best) // _POWER_SEARCHES]
        fpir_with_all_testers = np.mean(sampled_best[:, 0] >= threshold)
        tried_counts = np.geomspace(passing, most_passing, _TRIED_THRESHOLDS).astype(int)
        lower_thresholds = self.scores[-tried_counts]
        fpirs_with_fewer_testers = [_fpir_with_fewer_testers(sampled_best, lower) for lower in lower_thresholds]
        passing_for_same_fpir = np.interp(fpir_with_all_testers, fpirs_with_fewer_testers, self.seen(lower_thresholds))
        power = math.log(passing_for_same_fpir / passing, _POWER_GROWTH)
        return float(np.clip(power, _LEAST_POWER, 1))


def _count_reaching(rising_scores: np.ndarray, thresholds: Scores) -> Scores:
    if isinstance(thresholds, np.ndarray):
        return len(rising_scores) - np.searchsorted(rising_scores, thresholds)
    return len(rising_scores) - int(np.searchsorted(rising_scores, thresholds))


def _fpir_with_fewer_testers(best: np.ndarray, threshold: float) -> float:
    """With a random quarter of the testers, a search that has ``k`` false matches is quiet with the chance 0.75^k."""
    false_matches = (best >= threshold).sum(axis=1)
    chance_of_being_left_out = 1 - 1 / _POWER_GROWTH
    return float(1 - np.mean(chance_of_being_left_out**false_matches))


def _normal_tail(rising_scores: np.ndarray, searches: int, testers: float) -> NormalTail | None:
    """Fit ``score = mean + deviation × Φ⁻¹(1 − (place − 0.5) / comparisons)`` to the best of the scores."""
    comparisons = searches * testers
    wanted = min(_MOST_FITTED, max(_LEAST_FITTED, comparisons / _NON_MATCHES_PER_FITTED))
    last_place = int(min(wanted, len(rising_scores)))
    if last_place < _FEWEST_SCORES or testers <= _TOO_FEW_TESTERS:
        return None
    spread = rising_scores[-1] - rising_scores[-last_place]
    if not 0 < spread < WIDEST_SPREAD:
        return None

    places = np.unique(np.geomspace(1, last_place, _FITTED_PLACES).astype(int))
    normal_quantiles = -ndtri((places - 0.5) / comparisons)
    residual_weights = places**0.25  # The few best scores scatter most.
    deviation, mean = np.polyfit(normal_quantiles, rising_scores[-places], 1, w=residual_weights)
    return NormalTail(float(mean), float(deviation)) if deviation > 0 else None
