"""How a rate or a threshold stands in a cell of any table."""

from riskscale.findings import Cohorts, OpenSetRates, Prediction, Workload
from riskscale.text.wording import bound, count, interval, score

OUT_OF_REACH = "out of reach"
_NO_BOUND = 0.99  # A bound on FPIR above this rounds up to 100%.
_FEW_ALARMS = 0.1  # With a low end above this, a high end of 100% means many alarms, and not that nothing is known.
_ALL_BUT_CERTAIN = 0.999  # Further digits of such an FPIR tell nobody anything.


def basis_cell(is_measured: bool) -> str:
    return "measured" if is_measured else "forecast"


def is_unchecked(rates: OpenSetRates | None) -> bool:
    """Whether FPIR could be anything there, from next to no alarms to one in every search."""
    if rates is None:
        return False
    return (rates.fpir_high or 0) > _NO_BOUND and (rates.fpir_low or 0) < _FEW_ALARMS


def rate_cell(prediction: Prediction) -> str:
    return interval(prediction.rate, prediction.low, prediction.high, prediction.untested)


def threshold_cell(row: OpenSetRates | Workload | Cohorts | None) -> str:
    if row is None or row.threshold is None:
        return OUT_OF_REACH
    return score(row.threshold if row.short_threshold is None else row.short_threshold)


def count_cell(expected: float | None, low: float | None, high: float | None) -> str:
    if expected is None:
        return "-"
    if low is None or high is None:
        return count(expected)
    return f"{count(expected)} ({count(low)} to {count(high)})"


def fpir_cell(rates: OpenSetRates | None) -> str:
    if rates is None:
        return "-"
    if is_unchecked(rates) and rates.false_alarms_seen == 0:
        return "none seen; not known"
    if (rates.fpir_low or 0) > _ALL_BUT_CERTAIN:
        return f"over {_ALL_BUT_CERTAIN:.1%}"
    if rates.false_alarms_seen == 0 and rates.fpir_high is not None:
        return f"none seen; {bound(rates.fpir_high)}"
    return interval(rates.fpir, rates.fpir_low, rates.fpir_high, rates.untested)


def strangers_fpir_cell(rates: OpenSetRates | None) -> str:
    if rates is None:
        return "-"
    return interval(rates.fpir_non_mated, rates.fpir_non_mated_low, rates.fpir_non_mated_high, rates.untested)


def fnir_cell(rates: OpenSetRates | None) -> str:
    if rates is None:
        return "-"
    return interval(rates.fnir, rates.fnir_low, rates.fnir_high, rates.untested)
