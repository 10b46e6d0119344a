"""How numbers are written for people."""

import math

from riskscale.findings import Difference, Ranked

FIGURES = {"miss": "the miss rate", "fpir": "FPIR", "fnir": "FNIR"}
# The most decimals of a percentage: those that are tried for a rate near 0 or 1, and those that an interval earns.
_MOST_DECIMALS_TRIED = 7
_MOST_DECIMALS_EARNED = 6
# For a rate that would still round to 100%.
_DECIMALS_NEAR_ONE = 9
# An interval of this many points either way, or more, earns no decimals.
_WIDE_POINTS = 3
# An interval may have no width, which cannot be divided by.
_LEAST_POINTS = 1e-9


def percent(rate: float | None, decimals: int = 2) -> str:
    """With more decimals if it takes them not to round a miss or a false alarm away."""
    if rate is None:
        return "-"
    for tried in range(decimals, _MOST_DECIMALS_TRIED + 1):
        if rate in (0, 1) or 0 < round(100 * rate, tried) < 100:
            return f"{rate:.{tried}%}"
    last_resort = decimals if rate < 0.5 else _DECIMALS_NEAR_ONE
    return f"{rate:.{last_resort}%}"


def given_percent(rate: float) -> str:
    """A rate that the user gave, such as a target, with no trailing zeros."""
    return f"{100 * rate:g}%"


def decimals_for(low: float, high: float) -> int:
    """The decimals of a percentage that an interval supports: one for ±2 points, and none for ±3 or more."""
    points_either_way = max(100 / 2 * (high - low), _LEAST_POINTS)
    decimals = math.ceil(math.log10(_WIDE_POINTS / points_either_way))
    return min(_MOST_DECIMALS_EARNED, max(0, decimals))


def span(low: float | None, high: float | None) -> str:
    if low is None or high is None:
        return ""
    decimals = decimals_for(low, high)
    return f"{percent(low, decimals)} to {percent(high, decimals)}"


def rounded(rate: float | None, low: float | None, high: float | None) -> str:
    """The rate, to the decimals that its interval supports."""
    if low is None or high is None:
        return percent(rate)
    return percent(rate, decimals_for(low, high))


def interval(rate: float | None, low: float | None, high: float | None, untested: bool = False) -> str:
    """An untested forecast leads with its range."""
    estimate = rounded(rate, low, high)
    if low is None:
        return estimate
    if untested and rate is not None:
        return f"{span(low, high)} (guess {estimate})"
    return f"{estimate} ({span(low, high)})"


def bound(high: float) -> str:
    """An upper limit, rounded up."""
    decimals = decimals_for(0, high)
    last_digit = 10 ** -(2 + decimals)  # As a fraction, which has two more decimals than its percentage.
    rounded_up = min(1, math.ceil(high / last_digit) * last_digit)
    return f"under {rounded_up:.{decimals}%}"


def score(threshold: float) -> str:
    """With every digit that it takes to type the same number in again."""
    if threshold == 0:  # Turning the direction of a zero gives -0.0.
        return "0"
    return repr(float(threshold)).removesuffix(".0")


def count(number: float) -> str:
    """An estimate, to two digits."""
    if number >= 10:
        to_two_digits = float(f"{number:.2g}")
        return f"{to_two_digits:,.0f}"
    return f"{number:.1f}" if number else "0"


def points(difference: float | None, decimals: int = 2) -> str:
    """A difference of rates in percentage points, with its sign."""
    return "-" if difference is None else f"{100 * difference:+z.{decimals}f}"


def change_in_points(change: Difference) -> str:
    decimals = decimals_for(change.low, change.high)
    return f"{points(change.difference, decimals)} ({points(change.low, decimals)} to {points(change.high, decimals)})"


def figure_of(row: Difference | Ranked) -> str:
    """What a row is a difference in, or a ranking by."""
    if row.figure == "fnir":
        assert row.target_fpir is not None
        return f"FNIR at FPIR {given_percent(row.target_fpir)}"
    if row.figure == "fpir":
        assert isinstance(row, Difference) and row.threshold is not None
        return f"FPIR at threshold {score(row.threshold)}"
    return f"the rank-{row.rank} rate"
