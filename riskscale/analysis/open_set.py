"""What happens at a threshold? FPIR and FNIR at each given threshold, and at each target FPIR."""

from itertools import product

from riskscale.analysis.base import Analysis, question
from riskscale.result import OpenSetRates, OperatingPoint


@question
def open_set(analysis: Analysis) -> tuple[OpenSetRates, ...]:
    sign, asked = analysis.probes.summary.settings.sign, analysis.asked
    return tuple(
        row
        for threshold, size, rank in product(asked.thresholds or (), analysis.sizes, asked.ranks)
        for row in analysis.open_set.rates(sign * threshold, size, rank, analysis.models)
    )


@question
def operating_points(analysis: Analysis) -> tuple[OperatingPoint, ...]:
    cases = product(analysis.asked.target_fpirs, analysis.sizes, analysis.asked.ranks)
    return tuple(analysis.open_set.operating_point(*case) for case in cases)
