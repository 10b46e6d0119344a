"""How numbers are written for people."""

import math
from typing import Any

FIGURES = {"miss": "the miss rate", "fpir": "FPIR", "fnir": "FNIR"}


def percent(rate: float | None, decimals: int = 2) -> str:
    """With more decimals if it takes them not to round a miss or a false alarm away."""
    if rate is None:
        return "-"
    enough = (n for n in range(decimals, 8) if rate in (0, 1) or 0 < round(100 * rate, n) < 100)
    return f"{rate:.{next(enough, decimals if rate < 0.5 else 9)}%}"


def decimals_for(low: float, high: float) -> int:
    """The decimals of a percentage that an interval supports: one for ±2 points, and none for ±3 or more."""
    return min(6, max(0, math.ceil(math.log10(3 / max(50 * (high - low), 1e-9)))))


def span(low: float | None, high: float | None) -> str:
    if low is None or high is None:
        return ""
    return f"{percent(low, decimals_for(low, high))} to {percent(high, decimals_for(low, high))}"


def rounded(rate: float | None, low: float | None, high: float | None) -> str:
    return percent(rate) if low is None or high is None else percent(rate, decimals_for(low, high))


def interval(rate: float | None, low: float | None, high: float | None, untested: bool = False) -> str:
    """An untested forecast leads with its range."""
    if untested and low is not None and rate is not None:
        return f"{span(low, high)} (guess {rounded(rate, low, high)})"
    return rounded(rate, low, high) + ("" if low is None else f" ({span(low, high)})")


def bound(high: float) -> str:
    """An upper limit, rounded up."""
    step = 10 ** -(2 + (decimals := decimals_for(0, high)))
    return f"under {min(1, math.ceil(high / step) * step):.{decimals}%}"


def score(threshold: float) -> str:
    """With every digit that it takes to type the same number in again."""
    return repr(float(threshold) + 0).removesuffix(".0")


def count(number: float) -> str:
    """An estimate, to two digits."""
    return f"{float(f'{number:.2g}'):,.0f}" if number >= 10 else f"{number:.1f}"


def points(difference: float | None, decimals: int = 2) -> str:
    return "-" if difference is None else f"{100 * difference:+z.{decimals}f}"


def change_in_points(change: Any) -> str:
    decimals = decimals_for(change.low, change.high)
    return f"{points(change.difference, decimals)} ({points(change.low, decimals)} to {points(change.high, decimals)})"


def figure_of(change: Any) -> str:
    """What a ``Difference`` is a difference in."""
    if change.figure == "fnir":
        return f"FNIR at FPIR {100 * change.target_fpir:g}%"
    return f"FPIR at threshold {score(change.threshold)}" if change.figure == "fpir" else f"the rank-{change.rank} rate"
