"""How numbers are written for people."""


def percent(rate: float | None) -> str:
    """Two decimals, or as many as it takes not to round a miss or a false alarm away."""
    if rate is None:
        return "-"
    digits = next((n for n in range(2, 8) if rate in (0, 1) or 0 < round(100 * rate, n) < 100), 2 if rate < 0.5 else 9)
    return f"{rate:.{digits}%}"


def span(low: float | None, high: float | None) -> str:
    return "" if low is None else f"{percent(low)} to {percent(high)}"


def interval(rate: float | None, low: float | None, high: float | None) -> str:
    return percent(rate) + ("" if low is None else f" ({span(low, high)})")


def points(difference: float | None) -> str:
    return "-" if difference is None else f"{100 * difference:+.2f}"
