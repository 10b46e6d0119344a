"""FPIR at any threshold and gallery size, and the threshold for a target FPIR.

Up to the measured size it is counted: a search raises no alarm if none of its testers above the threshold is drawn into
the gallery. Beyond, ``models.pooled_tail`` forecasts it. Thresholds are in the summary's units, where higher is better.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import ROUND_FLOOR, Context, Decimal
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv

from riskscale.analysis.intervals import UNKNOWN, Z95, Estimate, never_falling, precision, wilson
from riskscale.analysis.probes import ProbeSet
from riskscale.models.clamps import LARGEST_SCORE, NEARLY_ZERO
from riskscale.models.hypergeometric import hits
from riskscale.models.pooled_tail import PooledTail
from riskscale.models.searches import Memoised, NonMatches
from riskscale.summary import Summary, levels_of

# The ends of a 95% interval.
_LOW_QUANTILE = 0.025
HIGH_QUANTILE = 0.975

# The forecast's error, as a deviation of the logarithm of the count: for each decade of growth, and for each decade by
# which the count that it rests on falls short of an ample one.
_ERROR_PER_DECADE = 0.12
_ERROR_PER_DECADE_UNSEEN = 0.8
_AMPLE_COUNT = 10
_LEAST_CLUSTERED_ALARMS = 20  # How alarms gather on owners is judged from at least this many.

# A counted FPIR is known if its bounds meet. Without labels the lists are shorter, and a few crowded records nearly
# always outrun theirs, so there the bounds may be apart by a share of the higher one.
_SAME_BOUNDS = 1e-9
_CLOSE_BOUNDS_SHARE = 0.1

_LEAST_TARGET_ALARMS = 0.5  # No threshold is forecast for a target that is under this many of the audit's searches.
_SCORE_OF_A_COPY = {"cosine": 1, "euclidean": 0, "hamming": 0}
_CANDIDATE_PROBES = 20_000  # With more searches than this, only a sample's whole lists are tried as thresholds.
_MOST_DIGITS = 9  # The most that a threshold is given with, unless scores lie closer together than that.
_STEPS_PER_DEVIATION = 300  # A forecast threshold is rounded to this part of the tail's deviation, or finer.
_SCORES_TESTED_FOR_WHOLENESS = 1000  # The best ones.

# Guards for the arithmetic.
_ROUNDING = 1e-12  # A rate may be over its target by this much, or must be short of 1 by it to have a logarithm.
_LEAST_COUNT = 1e-12  # An expected count is divided by.
_MOST_STEPS = 2**62  # Python's ranges can hold little more, and a matcher's scores may reach 1e38.
_LARGEST_EXPONENT = 600  # math.exp overflows a little over 700.


class Chances(NamedTuple):
    """The least and the most that each search's chance of an alarm can be."""

    least: np.ndarray
    most: np.ndarray


@dataclass(frozen=True)
class FalseAlarms(Memoised):
    probes: ProbeSet
    chosen: np.ndarray  # The probes that serve as searches without a mate: some or all of ``probes.for_fpir``.
    bias_per_decade: float = 0.0  # In backtests: the logarithm of forecast over measured FPIR.
    ladder_at_worst: bool = False  # Between two rungs, take each search's count at the lower, and do not estimate it.

    @cached_property
    def non_matches(self) -> NonMatches:
        return self.probes.non_matches(self.chosen)

    @cached_property
    def tail(self) -> PooledTail:
        return self.non_matches.once(PooledTail.fit)

    @cached_property
    def owner(self) -> np.ndarray:
        """Numbers the searches, with the same number for those that tend to raise their alarms together."""
        if self.probes.has_mates:
            labels = self.probes.owner[self.chosen]
        else:  # Two records that are each other's nearest have one best score, and one alarm.
            labels = _label_equal_pairs(self.non_matches.best[:, 0])
        _, numbers = np.unique(labels, return_inverse=True)
        return numbers

    @property
    def people(self) -> int:
        return int(self.owner.max()) + 1

    @property
    def _search_count(self) -> int:
        return len(self.owner)

    @cached_property
    def _is_stranger(self) -> np.ndarray:
        """For each search. Anyone else is in the gallery, and so meets one tester fewer than its size."""
        return self.probes.strangers[self.chosen]

    def growth(self, size: int) -> float:
        """How many times as many testers a search meets in a gallery of this size as it did in the scan."""
        enrolled_share = float(np.mean(~self._is_stranger))
        testers_at_size = size - enrolled_share
        return testers_at_size / self.tail.testers

    def rate(self, threshold: float, size: int) -> float | None:
        """None where it is not known: the lists of best testers are too short, or no tail can be fitted."""
        if size <= self.probes.size:
            return self._counted_rate(self.chances(threshold, size))
        if not self.tail.line:
            return None
        return self.tail.fpir(self.probes.summary.level(threshold), self.growth(size))

    def _counted_rate(self, chances: Chances) -> float | None:
        least_fpir = float(chances.least.mean())
        most_fpir = float(chances.most.mean())
        tolerance = _SAME_BOUNDS if self.probes.has_mates else _CLOSE_BOUNDS_SHARE * most_fpir
        if most_fpir - least_fpir <= tolerance:
            return (least_fpir + most_fpir) / 2
        return None

    def fpir(self, threshold: float, size: int) -> Estimate:
        fpir_at_size = partial(self.once, FalseAlarms._fpir_at_one_size, threshold)
        return never_falling(fpir_at_size, size, self.probes.size)

    def highest_fpir(self, threshold: float, size: int) -> float:
        """The high end of FPIR's interval, both here and in a new scan, which counts what the ladder only estimates."""
        high_ends = [self._fpir_at_one_size(threshold, size).high]
        if size < self.probes.size:
            high_ends.append(self._at_worst._fpir_at_one_size(threshold, size).high)
        return max(1.0 if high is None else high for high in high_ends)

    @cached_property
    def _at_worst(self) -> "FalseAlarms":
        return replace(self, ladder_at_worst=True)

    def _fpir_at_one_size(self, threshold: float, size: int) -> Estimate:
        if size <= self.probes.size:
            return self._counted_fpir(threshold, size)
        return self._forecast_fpir(threshold, size)

    def _counted_fpir(self, threshold: float, size: int) -> Estimate:
        chances = self.chances(threshold, size)
        least = precision(self.owner, chances.least)
        most = precision(self.owner, chances.most)
        low = wilson(least.rate, least.trials).low
        high = wilson(most.rate, most.trials).high
        return Estimate(self._counted_rate(chances), low, high)

    def _forecast_fpir(self, threshold: float, size: int) -> Estimate:
        rate = self.rate(threshold, size)
        if rate is None:
            return UNKNOWN
        level = self.probes.summary.level(threshold)
        expected_count = self._expected_count(level, size)
        seen_count = self.tail.seen(level)

        low = 0.0
        if seen_count:
            fewer = self._error_factor(expected_count, level, size, quantile=_LOW_QUANTILE, added_alarms=0)
            low = _scaled(rate, 1 / fewer)

        larger_count = max(expected_count, seen_count)
        more = self._error_factor(larger_count, level, size, quantile=HIGH_QUANTILE, added_alarms=1)
        high = _scaled(self.tail.fpir_of_count(larger_count, self.growth(size)), more)
        return Estimate(rate, low, max(rate, high))

    def _expected_count(self, level: float, size: int) -> float:
        """The count of non-matches at or above the level in the measured gallery that a forecast rests on."""
        return max(_LEAST_COUNT, self.tail.expected(level, self.growth(size)))

    def seen(self, threshold: float) -> int:
        """How many of the audited searches raised a false alarm."""
        return int(self.tail.alarms(self.probes.summary.level(threshold)))

    def is_counted(self, threshold: float, size: int) -> bool:
        """Whether FPIR is exact, and neither forecast nor read between the levels of the ladder."""
        if size > self.probes.size:
            return False
        if _counted_by_scan(self.probes.summary, threshold) is not None:
            return True
        if self.rate(threshold, size) is None:
            return False
        if size == self.probes.size:
            return True
        lists = self.non_matches
        whole_list_reaches = lists.best[:, -1] >= self.probes.summary.level(threshold)
        has_unlisted_testers = lists.listed < lists.testers
        return not (whole_list_reaches & has_unlisted_testers).any()

    def threshold_for(self, target: float, size: int) -> float | None:
        """The most lenient threshold whose FPIR is within the target, or None if none is known to be."""
        if size <= self.probes.size:
            return self._counted_threshold(target, size)
        if not self.tail.line or target * self._search_count < _LEAST_TARGET_ALARMS:
            return None
        threshold = self.tail.threshold_for(target, self.growth(size))
        if threshold > self.highest_possible_score:
            return None
        return float(self._steps_up_to(threshold) * self._step)

    def thresholds_from(self, first: float, size: int) -> tuple[int, Callable[[int], float]]:
        """How many thresholds are worth trying from this one up, and a function from a place among them to each."""
        if size <= self.probes.size:
            candidates = self._candidate_thresholds
            stricter = candidates[np.searchsorted(candidates, self.probes.summary.level(first)) :]
            return len(stricter), lambda place: float(stricter[place])
        first_step = round(Decimal(first) / self._step)
        strictest = min(self.tail.strictest_threshold(), self.highest_possible_score)
        count = min(_MOST_STEPS, max(1, self._steps_up_to(strictest) - first_step + 1))
        return count, lambda place: float((first_step + place) * self._step)

    @cached_property
    def _step(self) -> Decimal:
        """Between forecast thresholds: 1 for whole scores, or else a power of ten that is small beside their spread."""
        assert self.tail.line
        scores_are_whole = (self.tail.scores[-_SCORES_TESTED_FOR_WHOLENESS:] % 1 == 0).all()
        exponent = 0 if scores_are_whole else math.floor(math.log10(self.tail.line.deviation / _STEPS_PER_DEVIATION))
        return Decimal(10) ** exponent

    def _steps_up_to(self, threshold: float) -> int:
        return math.ceil(Decimal(threshold) / self._step)

    @property
    def highest_possible_score(self) -> float:
        settings = self.probes.summary.settings
        are_normalised = bool(settings.cohort)
        if are_normalised or settings.metric is None:
            return math.inf
        return _SCORE_OF_A_COPY.get(settings.metric, math.inf)

    def threshold_range(self, target: float, size: int, threshold: float) -> tuple[float, float]:
        """A 95% interval for the threshold that would truly give the target, of which ``threshold`` is the estimate."""
        if size <= self.probes.size:
            lenient, strict = self._counted_range(target, size, threshold)
        else:
            lenient, strict = self._forecast_range(target, size, threshold)
        return min(threshold, lenient), max(threshold, strict)

    def _counted_range(self, target: float, size: int, threshold: float) -> tuple[float, float]:
        """The thresholds for the highest and the lowest FPIR that Poisson noise would let pass for the target."""
        trials = precision(self.owner, self.chances(threshold, size).most).trials
        alarms = target * trials
        low_fpir = gammaincinv(alarms + 0.5, _LOW_QUANTILE) / trials
        high_fpir = gammaincinv(alarms + 0.5, HIGH_QUANTILE) / trials

        lenient = self._counted_threshold(min(1.0, high_fpir), size)
        if lenient is None:
            lenient = threshold
        strict = self._counted_threshold(low_fpir, size)
        is_too_low_to_count = low_fpir * self._search_count < self.growth(size)
        if strict is None or is_too_low_to_count:
            strict = math.inf
        return lenient, strict

    def _forecast_range(self, target: float, size: int, threshold: float) -> tuple[float, float]:
        """The thresholds for the target, if false matches were as much rarer or commoner as they could be."""
        level = self.probes.summary.level(threshold)
        count = self._expected_count(level, size)
        decades_unseen = math.log10(max(1, _AMPLE_COUNT / count))
        error_factor = partial(
            self._error_factor,
            count,
            level,
            size,
            added_alarms=0.5,
            further_error=_ERROR_PER_DECADE_UNSEEN * decades_unseen,
        )
        high_fpir = _scaled(target, error_factor(quantile=HIGH_QUANTILE))
        low_fpir = _scaled(target, 1 / error_factor(quantile=_LOW_QUANTILE))
        lenient = self.tail.threshold_for(high_fpir, self.growth(size))
        strict = self.tail.threshold_for(low_fpir, self.growth(size))
        return lenient, strict

    def chances(self, threshold: float, size: int) -> Chances:
        """Each search's chance that a tester at or above the threshold is drawn, up to the measured size."""
        lists = self.non_matches
        alarming = np.flatnonzero(lists.best[:, 0] >= self.probes.summary.level(threshold))
        reaching, is_lower_bound = self._testers_reaching(threshold, alarming)
        is_stranger = self._is_stranger[alarming]

        least = np.zeros(len(lists.best))
        for of_kind, drawn in ((is_stranger, size), (~is_stranger, size - 1)):
            searches = alarming[of_kind]
            least[searches] = _chance_of_drawing_any(reaching[of_kind], lists.testers[searches], drawn)
        most = least.copy()
        most[alarming[is_lower_bound]] = 1
        return Chances(least, most)

    def _testers_reaching(self, threshold: float, searches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many testers of each of these searches are at or above the threshold, and if that is a lower bound."""
        summary = self.probes.summary
        probe_rows = np.flatnonzero(self.chosen)[searches]
        no_lower_bounds = np.zeros(len(searches), bool)
        counted = _counted_by_scan(summary, threshold)
        if counted is not None:
            return counted[probe_rows], no_lower_bounds

        lists = self.non_matches
        level = summary.level(threshold)
        reaching = np.count_nonzero(lists.best[searches] >= level, axis=1)
        list_ran_out = (reaching == lists.listed[searches]) & (reaching < lists.testers[searches])
        estimated = None
        if list_ran_out.any():
            estimated = _estimated_by_ladder(summary, probe_rows[list_ran_out], level, self.ladder_at_worst)
        if estimated is None:
            return reaching, list_ran_out
        reaching[list_ran_out] = np.maximum(reaching[list_ran_out], estimated)
        return reaching, no_lower_bounds

    @cached_property
    def _candidate_thresholds(self) -> np.ndarray:
        """The scores, rising, at which the counted FPIR can change or, above them all, a mate is lost."""
        summary = self.probes.summary
        best = self.non_matches.best
        stride = 1 + len(best) // _CANDIDATE_PROBES
        scores = np.r_[best[::stride].ravel(), best[:, 0]]
        if summary.has_mates:
            scores = np.r_[scores, summary.mated_score[self.probes.usable]]
            if summary.ladder is not None:  # The edges below the lists serve a gallery that is far smaller.
                scores = np.r_[scores, summary.edges[summary.edges < np.nanmin(best)]]
        else:  # With no mated scores above them, something must lie above the non-matches.
            scores = np.append(scores, _just_above(np.nanmax(best)))
        return np.unique(scores[np.abs(scores) < LARGEST_SCORE])

    def _counted_threshold(self, target: float, size: int) -> float | None:
        """The lowest candidate threshold that is sure to meet the target, up to the measured size."""
        candidates = self._candidate_thresholds
        meets_target = partial(self._is_surely_within, target, size)
        start = self._first_candidate_worth_trying(target, size)
        first_meeting = bisect_left(candidates, True, start, key=meets_target)
        if first_meeting == len(candidates):
            return None
        return self._in_few_digits(float(candidates[first_meeting]), target, size)

    def _is_surely_within(self, target: float, size: int, threshold: float) -> bool:
        highest_fpir = self.chances(threshold, size).most.mean()
        return bool(highest_fpir <= target + _ROUNDING)

    def _first_candidate_worth_trying(self, target: float, size: int) -> int:
        """Below it, so many searches have a tester above the threshold that FPIR must be over the target."""
        # A search whose best non-match is above a threshold raises an alarm at least when that tester is drawn into
        # the smaller gallery. So a threshold below the best non-matches of enough searches cannot meet the target.
        most_testers = self.non_matches.testers.max()
        least_chance_of_being_drawn = (size - 1) / most_testers
        searches_to_exceed_target = math.ceil(target * self._search_count / least_chance_of_being_drawn) + 1
        if searches_to_exceed_target > self._search_count:
            return 0
        best_non_matches = self.tail.peaks  # One for each search, rising.
        highest_hopeless_threshold = best_non_matches[-searches_to_exceed_target]
        return int(np.searchsorted(self._candidate_thresholds, highest_hopeless_threshold))

    def _in_few_digits(self, threshold: float, target: float, size: int) -> float:
        """A threshold must give the same rates once it has been printed and typed in again."""
        for digits in range(1, _MOST_DIGITS + 1):
            rounded = float(f"{threshold:.{digits}g}")
            if self.probes.summary.level(rounded) == threshold:
                return rounded
        rounded_down = float(Context(_MOST_DIGITS, ROUND_FLOOR).create_decimal(threshold))
        return rounded_down if self._is_surely_within(target, size, rounded_down) else threshold

    def _error_factor(
        self, count: float, level: float, size: int, *, quantile: float, added_alarms: float, further_error: float = 0.0
    ) -> float:
        """By what factor a count of non-matches may be out, on one side: by Poisson noise, and by the model's error.

        It is exp(√(noise² + (1.96 · error)²)). With n independent alarms, the noise is ln(limit / n), where the limit
        is the ``quantile`` of a Gamma(n + ``added_alarms``) law. Adding 0 gives the exact lower Poisson limit, and
        adding 1 the upper one.
        """
        alarms = self.tail.fpir_of_count(count, 1) * self._search_count
        independent_alarms = alarms / self.alarms_per_cluster(level)
        poisson_limit = max(gammaincinv(independent_alarms + added_alarms, quantile), NEARLY_ZERO)
        log_ratio = math.log(poisson_limit / independent_alarms)
        is_upper_end = quantile > 0.5
        noise = max(0.0, log_ratio if is_upper_end else -log_ratio)

        model_error = math.hypot(further_error, self.model_error(size))
        log_factor = math.hypot(noise, Z95 * model_error)
        return math.exp(min(_LARGEST_EXPONENT, log_factor))

    def model_error(self, size: int) -> float:
        """As a deviation of the logarithm of a count."""
        decades = math.log10(max(1.0, self.growth(size)))
        return math.hypot(_ERROR_PER_DECADE * decades, self.bias_per_decade * decades)

    def alarms_per_cluster(self, level: float) -> float:
        """How many alarms count as one, since an owner's searches tend to raise them together.

        It is Σa² / Σa over the owners' numbers of alarms.
        """
        peaks = self.non_matches.best[:, 0]
        least_alarms = min(_LEAST_CLUSTERED_ALARMS, len(peaks))
        level_with_enough_alarms = min(level, self.tail.peaks[-least_alarms])
        alarms_by_owner = np.bincount(self.owner[peaks >= level_with_enough_alarms])
        if not alarms_by_owner.any():
            return 1.0
        return float(alarms_by_owner @ alarms_by_owner / alarms_by_owner.sum())


def _label_equal_pairs(scores: np.ndarray) -> np.ndarray:
    """A label for each score. Equal scores share labels two by two, and any other has one of its own."""
    order = np.argsort(scores, kind="stable")
    rising = scores[order]
    place = np.arange(len(scores))
    place_among_equals = place - np.searchsorted(rising, rising)
    is_second_of_pair = place_among_equals % 2 == 1
    labels = np.empty_like(place)
    labels[order] = np.where(is_second_of_pair, place - 1, place)
    return labels


def _chance_of_drawing_any(reaching: np.ndarray, testers: np.ndarray, drawn: int) -> np.ndarray:
    """1 − C(testers − reaching, drawn) / C(testers, drawn): a miss at rank 1, with the threshold as the mate."""
    no_ties = np.zeros_like(reaching)
    size_with_mate = drawn + 1
    return 1 - hits(reaching, no_ties, testers, size_with_mate, 1)


def _counted_by_scan(summary: Summary, threshold: float) -> np.ndarray | None:
    """Each probe's testers at or above the threshold, if it is one at which the scan counted every tester."""
    if not summary.has_mates or not summary.histogram.is_known:
        return None
    level = summary.level(threshold)
    counted_levels = levels_of(summary.settings, summary.score_types).tolist()
    if level not in counted_levels:
        return None
    return summary.accepted[:, counted_levels.index(level)]


def _estimated_by_ladder(summary: Summary, probe_rows: np.ndarray, level: float, at_worst: bool) -> np.ndarray | None:
    """These probes' testers at or above the level, if the summary has a ladder.

    Between two rungs of the ladder, a probe's count is taken to fall as the pooled count does.
    """
    if not summary.has_mates or summary.ladder is None or summary.ladder_counts is None:
        return None
    rung_above = int(np.searchsorted(summary.ladder, level))
    rung_below = rung_above - 1
    *share_at_rung, share_at_level = summary.histogram.share_reaching(np.append(summary.ladder, level))

    if rung_below >= 0:
        count_below = summary.ladder_counts[probe_rows, rung_below]
        share_below = share_at_rung[rung_below]
    else:  # Every tester reaches the foot of the ladder.
        count_below = summary.testers[probe_rows]
        share_below = 1
    if at_worst:
        return count_below
    if rung_above < len(summary.ladder):
        count_above = summary.ladder_counts[probe_rows, rung_above]
        share_above = share_at_rung[rung_above]
    else:  # None is beyond its head.
        count_above = np.zeros_like(count_below)
        share_above = 0

    way_down = np.interp(share_at_level, [share_above, share_below], [0, 1])
    return np.rint(count_above + way_down * (count_below - count_above))


def _just_above(score: float) -> float:
    """Higher by a millionth of its size, and by a little even if it is 0."""
    return score + 1e-6 * (1e-9 + abs(score))


def _scaled(fpir: float, factor: float) -> float:
    """FPIR if false matches were this many times as frequent: 1 − (1 − FPIR)^factor."""
    log_of_no_alarm = math.log1p(-min(fpir, 1 - _ROUNDING))
    return -math.expm1(factor * log_of_no_alarm)
