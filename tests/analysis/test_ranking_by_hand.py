"""The order of several audits, and the gap that it takes to call one better."""

import numpy as np
import pytest

from riskscale import InputError
from riskscale.analysis.base import Analysis
from riskscale.analysis.probes import ProbeSet
from riskscale.analysis.ranking import _ranking, ranked
from riskscale.options.audit import CompareOptions
from tests.analysis.by_hand import analysis_of, gallery_of, normal_scores, with_counts


def missing(misses, testers=2):
    """Of 400 owners, the first few are last. No false match reaches a mate that is first."""
    return analysis_of(*with_counts(np.where(np.arange(400) < misses, testers, 0), testers))


@pytest.mark.parametrize("target", [None, 0.1])
@pytest.mark.parametrize(
    ("audits", "more_misses", "is_better"), [(2, 4, False), (2, 5, True), (4, 7, False), (4, 8, True)]
)
def test_more_audits_need_a_wider_gap(audits, more_misses, is_better, target):
    """With k more misses among the same owners, z is about k / √(k + 1). It must pass 1.96, or 2.64 for six pairs."""
    found = {"worse": missing(40 + more_misses), "better": missing(40)}
    found |= {f"bad{number}": missing(200) for number in range(audits - 2)}
    first, second, *_ = _ranking(found, 3, 1, target)
    assert (first.audit, second.audit) == ("better", "worse")
    assert first.better_than == ("worse", "bad0", "bad1")[not is_better : audits - 1]
    assert second.better_than == ("bad0", "bad1")[: audits - 2]
    assert (first.figure, first.value) == (("fnir", pytest.approx(0.1)) if target else ("rate", pytest.approx(0.9)))
    assert first.low < first.value < first.high


def test_audits_are_ranked_at_the_least_measured_size_by_fnir_and_then_by_each_rank():
    found = ranked({"a": missing(40, 3), "b": missing(20, 2)}, CompareOptions("a", "b", ranks=[1, 2])).ranking
    cases = [("fnir", 1, 0.01), ("rate", 1, None), ("rate", 2, None)]
    assert [(row.figure, row.rank, row.target_fpir, row.audit) for row in found] == [
        (*case, name) for case in cases for name in "ba"
    ]
    assert {(row.size, row.measured, row.untested) for row in found} == {(3, True, False)}


@pytest.mark.parametrize("target", [None, 0.1])
def test_an_audit_without_the_figure_is_left_out_and_a_forecast_is_marked(target):
    audits = {"tiny": missing(40), "small": analysis_of(*normal_scores(40, 20)), "large": missing(0, 500)}
    rows = [(row.audit, row.measured, row.untested) for row in _ranking(audits, 450, 1, target)]
    assert rows == [("large", True, False), ("small", False, True)]


def test_searches_for_duplicates_are_compared_in_twos_and_not_ranked():
    summary = gallery_of(normal_scores(40, 39)[1])
    audits = {"a": Analysis(ProbeSet.of(summary)), "b": missing(0, 39)}
    assert ranked(audits, CompareOptions("a", "b")).ranking == ()
    with pytest.raises(InputError, match="two at a time"):
        ranked(audits | {"c": missing(0, 39)}, CompareOptions("a", "b"))
