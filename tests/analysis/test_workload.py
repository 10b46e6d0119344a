"""The false alarms that someone must review, against brute force."""

import math

import numpy as np
import pytest
from scipy import stats

from riskscale import InputError, sample_size
from riskscale.analysis.workload import workloads
from riskscale.options.audit import Questions
from tests.analysis.by_hand import analysis_of, normal_scores, wilson_limits

MATED, OTHERS = normal_scores(600, 100)


def asked(sign=1, **questions):
    return analysis_of(MATED, OTHERS, {"sizes": 101, "target_fpirs": 0.1} | questions, sign=sign)


def fpir(threshold, size):
    return stats.hypergeom.sf(0, 100, (threshold <= OTHERS).sum(axis=1), size - 1).mean()


@pytest.mark.parametrize("sign", [1, -1], ids=["similarities", "distances"])
def test_thresholds_are_in_the_users_direction(sign):
    given, for_target, for_budget = workloads(asked(sign, thresholds=sign * 3, searches=1200, review_budget=60))
    assert (given.kind, given.size, given.searches, given.threshold) == ("searches", 101, 1200, sign * 3)
    assert given.false_alarms == pytest.approx(1200 * fpir(3, 101))
    assert (for_target.target_fpir, for_budget.review_budget) == (0.1, 60)
    for row, expected in ((for_target, 120), (for_budget, 60)):
        assert row.false_alarms == pytest.approx(expected) == 1200 * fpir(sign * row.threshold, 101)


@pytest.mark.parametrize(("start", "size"), [(0, 5), (2, 5), (4, 5), (60, 101), (2, 101), (0, 2)])
def test_an_enrolment_sums_every_size(start, size):
    row = workloads(asked(thresholds=2.5, enrol_from=start, sizes=size))[0]
    galleries = [max(2, each) for each in range(min(max(start, 2), size - 1), size)]
    assert (row.kind, row.searches) == ("enrolment", len(galleries))
    assert row.false_alarms == pytest.approx(sum(fpir(2.5, each) for each in galleries), rel=1e-3)


def test_an_enrolment_spends_its_whole_budget():
    """Its galleries are half the final size on average, so the final FPIR may be twice the budget's share."""
    row = workloads(asked(enrol_from=2, review_budget=10))[-1]
    assert 9.7 < row.false_alarms <= 10
    assert fpir(row.threshold, 101) == pytest.approx(0.2, abs=0.02)


def test_the_interval_adds_the_chance_of_the_count_to_that_of_the_rate():
    row = workloads(asked(searches=300))[0]
    low, high = 300 * np.array(wilson_limits(0.1, 600))
    least, most = stats.chi2.ppf([0.025, 0.975], [60, 62]) / 2
    assert row.low == pytest.approx(30 - math.hypot(30 - low, 30 - least), rel=1e-3)
    assert row.high == pytest.approx(30 + math.hypot(high - 30, most - 30), rel=1e-3)


def test_the_interval_stays_between_none_and_all():
    every, none, _ = workloads(asked(thresholds=[-9, 9], searches=100))
    assert (every.false_alarms, every.high, none.false_alarms, none.low) == (100, 100, 0, 0)
    assert none.high == pytest.approx(math.hypot(100 * wilson_limits(0, 600)[1], -math.log(0.025)), rel=0.005)


def test_what_is_out_of_reach_has_no_figures():
    [row] = workloads(asked(searches=100, sizes=1000, target_fpirs=1e-6))
    assert (row.threshold, row.false_alarms, row.low, row.high) == (None,) * 4


@pytest.mark.parametrize(
    ("start", "sizes"), [(1000, [10**4, 10**5]), (99_999, [10**5]), (10**5, [10**6]), (2 * 10**7, [10**8])]
)
def test_an_enrolment_from_above_the_usual_sizes_gets_one_to_grow_to(start, sizes):
    rows = workloads(asked(enrol_from=start, sizes=None))
    assert [(row.size, row.searches) for row in rows] == [(size, size - start) for size in sizes]
    assert all(0 < row.false_alarms <= 0.1 * row.searches for row in rows)
    with pytest.raises(InputError, match="enrol_from"):
        Questions(enrol_from=10**12)


@pytest.mark.parametrize(("limit", "expected"), [(0.01, 0), (0.05, 0.02), (0.3, 0.25)])
def test_a_pilot_of_the_size_for_a_gate_passes_it_four_times_in_five(limit, expected):
    searches = sample_size(fpir=limit, expected=expected).to_pass_gate

    def high_end(count):
        errors = expected + stats.norm.ppf(0.8) * math.sqrt(expected * (1 - expected) / count)
        return wilson_limits(errors, count)[1]

    assert high_end(searches) <= limit < high_end(searches - 1)


@pytest.mark.parametrize("rates", [{"fpir": 1e-16}, {"fpir": 3.2e-15}, {"fnir": 0.01, "expected": 0.01 - 1e-12}])
def test_a_pilot_too_large_to_count_is_refused(rates):
    with pytest.raises(InputError, match="over 1,000,000,000,000,000 searches"):
        sample_size(**rates)
    assert sample_size(fpir=1e-14).searches == pytest.approx(-math.log(0.05) / 1e-14, rel=1e-6)
