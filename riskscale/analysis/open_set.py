"""What happens at a threshold? FPIR and FNIR at each given threshold, and at each target FPIR."""

from itertools import product

from riskscale.analysis.base import Analysis
from riskscale.analysis.safe import full_point
from riskscale.result import OpenSetBacktest, OpenSetRates, OperatingPoint


def open_set(analysis: Analysis) -> tuple[OpenSetRates, ...]:
    rows: list[OpenSetRates] = []
    for threshold, size, rank in product(analysis.thresholds, analysis.sizes, analysis.asked.ranks):
        rows += analysis.open_set.rates(threshold, size, rank, analysis.models)
    return tuple(rows)


def operating_points(analysis: Analysis) -> tuple[OperatingPoint, ...]:
    return tuple(
        analysis.open_set.once(full_point, target, size, rank)
        for target, size, rank in product(analysis.target_fpirs, analysis.sizes, analysis.asked.ranks)
    )


def open_set_backtests(analysis: Analysis) -> tuple[OpenSetBacktest, ...]:
    return tuple(test for target in analysis.target_fpirs for test in analysis.backtests.of_open_set(target))
