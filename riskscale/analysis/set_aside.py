"""What is FPIR in a gallery without labels, once its likely duplicates and crowded records are set aside?"""

from dataclasses import replace

import numpy as np

from riskscale.analysis.base import Analysis
from riskscale.analysis.open_set import open_set, operating_points
from riskscale.result import OpenSetRates, OperatingPoint
from riskscale.summary import best_first


def open_set_without_duplicates(analysis: Analysis) -> tuple[OpenSetRates, ...]:
    cleaned = analysis.once(_without_duplicates)
    return open_set(cleaned) if cleaned else ()


def operating_points_without_duplicates(analysis: Analysis) -> tuple[OperatingPoint, ...]:
    cleaned = analysis.once(_without_duplicates)
    return operating_points(cleaned) if cleaned else ()


def _without_duplicates(analysis: Analysis) -> Analysis | None:
    """None for an audit, and for a gallery of which nothing would be left."""
    summary = analysis.probes.summary
    if summary.has_mates or summary.set_aside.all():
        return None
    remaining_scores = best_first(np.where(summary.set_aside, np.nan, summary.best_score))
    cleaned_summary = replace(summary, best_score=remaining_scores)
    cleaned_probes = replace(analysis.probes, summary=cleaned_summary, for_fpir=~summary.crowded)
    return Analysis(cleaned_probes, analysis.asked, whole=analysis)
