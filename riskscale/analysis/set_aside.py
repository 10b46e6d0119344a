"""What are the error rates once the pairs that may be one person are set aside?

In a gallery without labels, those are its likely duplicates and crowded records. In an audit, they are the pilot's own
people among the distractors.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from riskscale.analysis.base import Analysis
from riskscale.analysis.open_set import open_set, operating_points
from riskscale.analysis.thresholds import fnir_of
from riskscale.errors import Notice
from riskscale.result import OpenSetRates, OperatingPoint, Overlap
from riskscale.summary import best_first
from riskscale.text.wording import given_percent, percent


def open_set_without_duplicates(analysis: Analysis) -> tuple[OpenSetRates, ...]:
    cleaned = analysis.once(_without_duplicates)
    return open_set(cleaned) if cleaned else ()


def operating_points_without_duplicates(analysis: Analysis) -> tuple[OperatingPoint, ...]:
    cleaned = analysis.once(_without_duplicates)
    return operating_points(cleaned) if cleaned else ()


def overlap(analysis: Analysis) -> Overlap | None:
    summary = analysis.probes.summary
    return summary.overlap if summary.has_mates else None


def doubts_about_overlap(analysis: Analysis) -> Iterator[Notice]:
    found = overlap(analysis)
    if not found or not found.found:
        return
    yield Notice(
        "owners-among-distractors",
        f"About {found.estimate:,} ({found.low:,} to {found.high:,}) of the pilot's {found.people:,} people seem to be "
        f"among the distractors too, where a true match counts as a false alarm. {_range_in_words(analysis, found)}"
        "The intervals of FPIR and FNIR span both cases. The gates and all else go by the worse. To settle it, give "
        "the distractors the pilot's labels, or review duplicates.csv and pass it to --verdicts.",
    )


def _range_in_words(analysis: Analysis, found: Overlap) -> str:
    """A sentence for the most lenient target, at the measured size, if it is known."""
    good_end = analysis.without_own_people
    if not good_end or not analysis.target_fpirs:
        return ""
    target = max(analysis.target_fpirs)
    size = analysis.probes.size
    if_strangers, if_same = (fnir_of(end.open_set.rates_at_target(target, size)).rate for end in (analysis, good_end))
    if if_strangers is None or if_same is None:
        return ""
    return (
        f"FNIR at FPIR {given_percent(target)} is {percent(if_strangers, 0)} if all the distractors are strangers, and "
        f"{percent(if_same, 0)} if {found.high:,} of the people are there. "
    )


def _without_duplicates(analysis: Analysis) -> Analysis | None:
    """None for an audit with nothing to set aside, and for a gallery of which nothing would be left."""
    summary = analysis.probes.summary
    if summary.has_mates:
        return analysis.without_own_people
    if summary.set_aside.all():
        return None
    remaining_scores = best_first(np.where(summary.set_aside, np.nan, summary.best_score))
    cleaned_summary = replace(summary, best_score=remaining_scores)
    cleaned_probes = replace(analysis.probes, summary=cleaned_summary, for_fpir=~summary.crowded)
    return Analysis(cleaned_probes, analysis.asked, whole=analysis)
