"""What is FPIR in a gallery without labels, once its likely duplicates and crowded records are set aside?"""

from dataclasses import replace

import numpy as np

from riskscale.analysis.base import Analysis
from riskscale.analysis.open_set import open_set, operating_points
from riskscale.result import OpenSetRates, OperatingPoint


def open_set_without_duplicates(analysis: Analysis) -> tuple[OpenSetRates, ...]:
    cleaned = analysis.once(_cleaned)
    return open_set(cleaned) if cleaned else ()


def operating_points_without_duplicates(analysis: Analysis) -> tuple[OperatingPoint, ...]:
    cleaned = analysis.once(_cleaned)
    return operating_points(cleaned) if cleaned else ()


def _cleaned(analysis: Analysis) -> Analysis | None:
    probes, summary = analysis.probes, analysis.probes.summary
    if summary.set_aside is None or summary.crowded is None or summary.set_aside.all():
        return None
    searches = ~summary.crowded
    summary = replace(summary, best_score=-np.sort(-np.where(summary.set_aside, np.nan, summary.best_score)))
    return Analysis(replace(probes, summary=summary, for_fpir=searches), analysis.asked, whole=analysis)
