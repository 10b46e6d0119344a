"""A threshold in the fewest digits that give the same counts, for people to read and type."""

from collections.abc import Iterator
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np

from riskscale.analysis.false_alarms import FalseAlarms

_MOST_DIGITS = 15  # With more, a decimal may not survive the trip through a float.
# Above every mate, any stricter threshold gives the same counts. This many digits keep it near where it was.
_LEAST_DIGITS_ABOVE_MATES = 3


def shortened(alarms: FalseAlarms, threshold: float, size: int) -> float:
    """In the summary's units. A forecast threshold has been rounded already, and a whole number is short enough."""
    if size > alarms.probes.size or threshold % 1 == 0:
        return threshold
    summary = alarms.probes.summary
    mated_scores = summary.mated_score if summary.has_mates else np.empty(0)

    def mates_accepted(candidate: float) -> int:
        return int((mated_scores >= summary.level(candidate)).sum())

    mates = mates_accepted(threshold)
    searches_with_alarms = alarms.seen(threshold)
    chances = alarms.chances(threshold, size)
    least_digits = 1 if mates else _LEAST_DIGITS_ABOVE_MATES
    for rounded in _roundings(threshold, least_digits):
        may_be_the_same = alarms.seen(rounded) == searches_with_alarms and mates_accepted(rounded) == mates
        if may_be_the_same and np.array_equal(alarms.chances(rounded, size), chances):
            return rounded
    return threshold


def shortened_for_user(alarms: FalseAlarms, threshold: float, size: int) -> float:
    """The same, turned into the user's units."""
    short = alarms.once(shortened, threshold, size)
    return alarms.probes.summary.settings.direction.to_user(short)


def _roundings(threshold: float, least_digits: int) -> Iterator[float]:
    """The shortest first, and at each length the more lenient."""
    for digits in range(least_digits, _MOST_DIGITS + 1):
        for direction in (ROUND_FLOOR, ROUND_CEILING):
            yield float(Context(digits, direction).create_decimal(threshold))
