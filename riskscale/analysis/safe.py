"""Which threshold can be deployed? The most lenient at which the high end of FPIR's interval meets the target.

At the threshold that is estimated to give the target, the true FPIR is over it about half the time. Where the audit can
show no safe threshold, a ``Shortfall`` says what would. Thresholds are in the summary's units, where higher is better.
"""

import math
from bisect import bisect_left
from dataclasses import replace
from decimal import ROUND_CEILING, Context
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv

from riskscale.analysis.digits import shortened, shortened_for_user
from riskscale.analysis.false_alarms import HIGH_QUANTILE, FalseAlarms
from riskscale.analysis.intervals import Z95
from riskscale.analysis.thresholds import OpenSet
from riskscale.findings import IDENTICAL_STRANGERS, OUT_OF_REACH, SMALL_PILOT
from riskscale.result import OperatingPoint, Shortfall

# A stranger is all but identical to the probe if it is this much nearer to a copy's score than the listed ones are.
_SHARE_OF_USUAL_GAP = 0.01
_SHARE_OF_MATES_BELOW = 0.9  # It must also score as well as this share of the mates.
_ROUNDING = 1e-6  # Of the same gap. Copies' scores differ by less.
_LEAST_TIED_AT_TOP = 3  # The best pair of all may be found from both sides, so two do not show that scores level off.

# A pilot that just sufficed with no false alarm would need a threshold beyond every score. So it is sized to see one.
_ALARMS_ALLOWED_FOR = 1
_TRIED_FACTORS = np.geomspace(1, 1e15, 5000)  # Of growth in the pilot, in steps of under 1%.
_DIGITS_OF_ADVICE = 2


class _Identical(NamedTuple):
    """The searches whose best stranger scores as a copy of the probe would. No threshold can turn those away."""

    share: float
    least_score: float  # Infinite if there are none.


def full_point(open_set: OpenSet, target: float, size: int, rank: int) -> OperatingPoint:
    """The operating point as a result has it: with its threshold in few digits, and with the safe one."""
    alarms = open_set.alarms
    point = open_set.once(OpenSet.operating_point, target, size, rank)
    if point.rates:
        threshold = alarms.probes.summary.settings.direction.from_user(point.rates.threshold)
        short_threshold = shortened_for_user(alarms, threshold, size)
        point = replace(point, rates=replace(point.rates, short_threshold=short_threshold))
    safe = alarms.once(safe_threshold, target, size)
    if safe is None:
        return replace(point, shortfall=alarms.once(_shortfall, target, size))
    safe_rates = open_set.row(safe, size, rank)
    return replace(point, safe_threshold=safe_rates.threshold, safe_rates=safe_rates)


def safe_threshold(alarms: FalseAlarms, target: float, size: int) -> float | None:
    """The gate ``greatest_fpir`` passes at it. None if the audit can show none."""
    estimated = alarms.once(FalseAlarms.threshold_for, target, size)
    if estimated is None:
        return None
    count, threshold_at = alarms.thresholds_from(estimated, size)

    def is_safe(place: int) -> bool:
        return alarms.highest_fpir(threshold_at(place), size) <= target

    first_safe = bisect_left(range(count), True, key=is_safe)
    if first_safe == count:
        return None
    threshold = threshold_at(first_safe)
    only_rounding_rejects_copies = threshold > alarms.once(_identical).least_score
    if only_rounding_rejects_copies:
        return None
    short = shortened(alarms, threshold, size)
    return short if alarms.highest_fpir(short, size) <= target else threshold


def _identical(alarms: FalseAlarms) -> _Identical:
    peaks = alarms.tail.peaks
    score_of_copy = alarms.highest_possible_score
    if math.isfinite(score_of_copy):
        identical = peaks[peaks >= _least_identical_score(alarms, score_of_copy)]
    else:
        identical = _tied_at_top(alarms)
    return _Identical(share=len(identical) / len(peaks), least_score=float(identical.min(initial=math.inf)))


def _least_identical_score(alarms: FalseAlarms, score_of_copy: float) -> float:
    """A very precise matcher puts its mates nearer still, and a threshold between the two then does its work."""
    summary = alarms.probes.summary
    usual_gap = score_of_copy - float(np.median(alarms.tail.scores))
    near_a_copy = score_of_copy - _SHARE_OF_USUAL_GAP * usual_gap
    if not summary.has_mates:
        return near_a_copy
    of_best_mates = float(np.nanquantile(summary.mated_score, _SHARE_OF_MATES_BELOW, method="lower"))
    return max(near_a_copy, of_best_mates - _ROUNDING * usual_gap)


def _tied_at_top(alarms: FalseAlarms) -> np.ndarray:
    """A matcher's own scores have no known value for a copy. They may level off at one that no mate exceeds."""
    peaks = alarms.tail.peaks
    tied = peaks[peaks == peaks[-1]]
    summary = alarms.probes.summary
    some_mate_is_better = summary.has_mates and (summary.mated_score > peaks[-1]).any()
    return tied[:0] if some_mate_is_better or len(tied) < _LEAST_TIED_AT_TOP else tied


def _shortfall(alarms: FalseAlarms, target: float, size: int) -> Shortfall:
    identical = alarms.once(_identical)
    least_fpir = (alarms.rate(identical.least_score, size) or 0.0) if identical.share else 0.0
    factor = _factor_needed(alarms, target, size, least_fpir)
    if factor is None and identical.share:
        return Shortfall(IDENTICAL_STRANGERS, identical_share=identical.share)
    # A factor of 1 means that there are searches enough, so it is the scores that are in the way.
    more_would_help = factor is not None and factor > 1 and _has_room(alarms, target, size)
    if not alarms.probes.has_mates:  # A live gallery has the records that it has, and takes no distractors.
        return Shortfall(SMALL_PILOT if more_would_help else OUT_OF_REACH, identical_share=identical.share)

    # With this many more distractors FPIR is counted, and any further ones are no help.
    measured_size = alarms.probes.size
    people_suffice = _high_end(alarms.people, least_fpir, growth=1, model_error=0) <= target
    more_distractors = size - measured_size if size > measured_size and people_suffice else None
    if factor is None or not more_would_help:
        return Shortfall(OUT_OF_REACH, more_distractors=more_distractors, identical_share=identical.share)
    for_forecast = _rounded_up(measured_size * (factor - 1))
    if measured_size + for_forecast < size:
        more_distractors = for_forecast
    return Shortfall(
        SMALL_PILOT,
        more_searches=_rounded_up(_more_searches(alarms, size, factor)),
        more_distractors=more_distractors,
        identical_share=identical.share,
    )


def _has_room(alarms: FalseAlarms, target: float, size: int) -> bool:
    """Whether the forecast, however unsure, puts the threshold for the target at a score that can occur."""
    if size <= alarms.probes.size:
        return True
    if not alarms.tail.line:
        return False
    return alarms.tail.threshold_for(target, alarms.growth(size)) <= alarms.highest_possible_score


def _trials(alarms: FalseAlarms, size: int) -> float:
    """As in FPIR's interval, one person's searches count for less than those of different people."""
    if size <= alarms.probes.size:
        return alarms.people
    return len(alarms.owner) / alarms.alarms_per_cluster(math.inf)


def _more_searches(alarms: FalseAlarms, size: int, factor: float) -> float:
    """How many, each of a new person, would give this many times the trials.

    For a forecast, n searches whose alarms come c at a time, and m more, are worth (n + m)² / (n c + m) trials.
    """
    trials = _trials(alarms, size)
    needed = factor * trials
    if size <= alarms.probes.size:
        return needed - trials
    searches = len(alarms.owner)
    alarms_per_cluster = searches / trials
    all_searches = needed / 2 + math.sqrt(needed**2 / 4 + needed * searches * (alarms_per_cluster - 1))
    return all_searches - searches


def _factor_needed(alarms: FalseAlarms, target: float, size: int, least_fpir: float) -> float | None:
    """How many times as many comparisons would show a safe threshold. None if no number would."""
    growth = alarms.growth(size) if size > alarms.probes.size else 1.0
    trials = _trials(alarms, size)

    def is_enough(factor: float) -> bool:
        return _high_end(trials * factor, least_fpir, growth, alarms.model_error(size)) <= target

    first_enough = bisect_left(_TRIED_FACTORS, True, key=is_enough)
    return float(_TRIED_FACTORS[first_enough]) if first_enough < len(_TRIED_FACTORS) else None


def _high_end(trials: float, least_fpir: float, growth: float, model_error: float) -> float:
    """Of FPIR's interval, for a pilot that sees one false alarm beside those that no threshold can turn away."""
    alarms = trials * least_fpir / growth + _ALARMS_ALLOWED_FOR
    poisson_noise = math.log(gammaincinv(alarms + 1, HIGH_QUANTILE) / alarms)
    return growth * alarms / trials * math.exp(math.hypot(poisson_noise, Z95 * model_error))


def _rounded_up(number: float) -> int:
    return int(Context(_DIGITS_OF_ADVICE, ROUND_CEILING).create_decimal(math.ceil(number)))
