"""How a rate or a threshold stands in a cell of any table."""

from riskscale.findings import OpenSetRates, Prediction
from riskscale.text.wording import bound, interval, score

OUT_OF_REACH = "out of reach"


def rate_cell(prediction: Prediction) -> str:
    return interval(prediction.rate, prediction.low, prediction.high, prediction.untested)


def threshold_cell(rates: OpenSetRates | None) -> str:
    return score(rates.threshold) if rates else OUT_OF_REACH


def fpir_cell(rates: OpenSetRates | None) -> str:
    if rates is None:
        return "-"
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
