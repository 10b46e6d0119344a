"""What happens at a threshold? FPIR and FNIR at each given threshold, and at each target FPIR."""

from itertools import product

from riskscale.analysis.base import Analysis
from riskscale.analysis.thresholds import OpenSet
from riskscale.result import OpenSetBacktest, OpenSetRates, OperatingPoint


def open_set(analysis: Analysis) -> tuple[OpenSetRates, ...]:
    sign, asked = analysis.probes.summary.settings.sign, analysis.asked
    return tuple(
        row
        for threshold, size, rank in product(asked.thresholds or (), analysis.sizes, asked.ranks)
        for row in analysis.open_set.rates(sign * threshold, size, rank, analysis.models)
    )


def operating_points(analysis: Analysis) -> tuple[OperatingPoint, ...]:
    cases = product(analysis.target_fpirs, analysis.sizes, analysis.asked.ranks)
    return tuple(analysis.open_set.once(OpenSet.operating_point, *case) for case in cases)


def open_set_backtests(analysis: Analysis) -> tuple[OpenSetBacktest, ...]:
    return tuple(test for target in analysis.target_fpirs for test in analysis.backtests.of_open_set(target))
