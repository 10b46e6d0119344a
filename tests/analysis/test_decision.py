"""The verdict, and the workload with its true matches."""

from dataclasses import replace

import numpy as np
import pytest

from riskscale.analysis.capacity import open_set_capacities
from riskscale.analysis.decision import decision
from riskscale.analysis.gates import gates
from riskscale.analysis.workload import workloads
from riskscale.options.audit import Questions
from riskscale.options.gates import Gates
from tests.analysis.by_hand import analysis_of, normal_scores

MATED, OTHERS = normal_scores(600, 60, strength=4)
AUDITS = {sign: analysis_of(MATED, OTHERS, sign=sign) for sign in (1, -1)}
POINT = decision(replace(AUDITS[1], asked=Questions(sizes=300, target_fpirs=0.1))).point


def with_gates(sign=1, **asked):
    return replace(AUDITS[sign], gates=Gates.of(asked), whole=AUDITS[sign])


def misses(limit, **where):
    return {"greatest_fnir": {"fnir": limit, "size": 300, **(where or {"fpir": 0.1})}}


def false_alarms(limit, threshold):
    return {"greatest_fpir": {"fpir": limit, "size": 300, "threshold": threshold}}


@pytest.mark.parametrize(
    ("asked", "passed", "verdict", "words"),
    [
        ({}, True, "none", "no gates"),
        ({"no_drop": True}, True, "none", "none sets a limit"),
        (misses(0.9), True, "deploy", "Every gate passed."),
        (misses(POINT.rates.fnir_low - 0.01), False, "do-not-deploy", "The gate failed."),
        (misses(POINT.rates.fnir), False, "not-yet", "cannot tell"),
        (misses(0.99, fpir=0.01), True, "not-yet", "pilot is too small"),
        (misses(0.001, fpir=0.01), False, "do-not-deploy", "The gate failed."),
        (false_alarms(0.1, POINT.safe_threshold), True, "deploy-if", "none limits the misses"),
        (misses(0.9, threshold=0), True, "deploy-if", "none limits the false alarms"),
        (false_alarms(0.1, POINT.safe_threshold) | misses(0.9), True, "deploy", "Every gate passed."),
        (false_alarms(0.1, 5) | misses(0.5, threshold=3, size=61), True, "not-yet", "the misses among 61 are"),
        (false_alarms(0.1, 5) | misses(0.5, threshold=3, size=400), True, "not-yet", "the false alarms among 300 are"),
        (false_alarms(0.05, 5) | misses(0.5, fpir=0.3), True, "not-yet", "the misses among 300 are"),
        (false_alarms(0.1, POINT.threshold), False, "not-yet", "cannot tell"),
        (false_alarms(0.1, 5) | misses(0.5), True, "not-yet", "and the limit is 50%"),
        (false_alarms(0.1, 5) | misses(0.5, threshold=3), True, "not-yet", "and the limit is 50%"),
        ({"least_rate": {"rate": 0.5, "size": 300}}, True, "deploy", "a person reviews"),
        ({"least_rate": {"rate": 0.01, "size": 1e6}}, True, "not-yet", "further out"),
    ],
)
def test_the_verdict(asked, passed, verdict, words):
    analysis = with_gates(**asked)
    found = decision(analysis)
    assert all(gate.passed for gate in gates(analysis)) == passed
    assert found.verdict == verdict and words in found.reason


def test_gates_for_two_thresholds_are_not_mixed():
    asked = {
        "greatest_fpir": [false_alarms(*case)["greatest_fpir"] for case in ((0.1, 4), (0.9, 3))],
        "greatest_fnir": [misses(0.6, threshold=4)["greatest_fnir"], misses(0.25, threshold=3)["greatest_fnir"]],
    }
    found = decision(with_gates(**asked))
    assert (found.verdict, found.rates.threshold, found.threshold_is_given) == ("deploy", 4, True)


def test_a_failed_check_of_sense_comes_before_any_gate():
    analysis = replace(analysis_of(MATED - 4, OTHERS), gates=Gates.of({"least_rate": {"rate": 0, "size": 61}}))
    assert decision(analysis).verdict == "check-input"


@pytest.mark.parametrize("sign", [1, -1], ids=["similarities", "distances"])
def test_the_decision_is_at_the_gates_size_and_the_safe_threshold(sign):
    found = decision(replace(with_gates(sign, **misses(0.9)), asked=Questions(sizes=5000)))
    assert (
        [point.size for point in found.operating_points] == [row.size for row in found.predictions] == [61, 300, 5000]
    )
    assert (found.size, found.target_fpir, found.higher_is_better) == (300, 0.1, sign > 0)
    assert found.rates.threshold == found.workload.threshold == sign * POINT.safe_threshold
    assert found.workload.false_alarms == pytest.approx(found.workload.searches * found.rates.fpir)


def test_a_gallery_is_called_safe_only_if_it_can_be_deployed():
    analysis = replace(AUDITS[1], asked=Questions(target_fpirs=0.1, target_fnirs=0.45))
    [capacity] = open_set_capacities(analysis)
    largest = capacity.size_at_safe_threshold
    assert 61 < largest < capacity.safe_size
    verdicts = [decision(with_gates(**misses(0.45, fpir=0.1, size=size))).verdict for size in (largest, largest + 10)]
    assert verdicts == ["deploy", "not-yet"]


def test_each_gate_says_what_it_asked():
    asked = {
        "least_rate": {"rate": 0.5, "size": 100, "rank": 3},
        "greatest_fpir": {"fpir": 0.1, "size": 200, "threshold": -4},
        "greatest_fnir": [{"fnir": 0.5, "size": 300, "fpir": 0.1}, {"fnir": 0.5, "size": 400, "threshold": -3}],
        "no_drop": True,
    }
    assert [(gate.size, gate.rank, gate.target_fpir, gate.threshold) for gate in gates(with_gates(-1, **asked))] == [
        (100, 3, None, None),
        (200, None, None, -4),
        (300, 1, 0.1, None),
        (400, 1, None, -3),
        (None, None, None, None),
    ]


@pytest.mark.parametrize("sign", [1, -1], ids=["similarities", "distances"])
@pytest.mark.parametrize("mated_share", [0.01, 0.8])
def test_the_share_of_true_alarms_is_that_of_a_brute_force(mated_share, sign):
    mated, others = normal_scores(500, 60, strength=2.5, failed=20, seed=1)
    asked = {"sizes": 61, "thresholds": sign * 2.6, "target_fpirs": 0.1, "searches": 5000, "mated_share": mated_share}
    rows = workloads(analysis_of(mated, others, asked, sign=sign))
    assert len(rows) == 2
    for row in rows:
        threshold, peaks = sign * row.threshold, others.max(axis=1)
        true = 5000 * mated_share * np.mean((mated >= threshold) & (mated > peaks))
        false = 5000 * (1 - mated_share) * np.mean(peaks >= threshold)
        assert (row.searches, row.true_matches, row.false_alarms) == pytest.approx((5000, true, false))
        assert row.share_true == pytest.approx(true / (true + false))
        assert row.true_matches_low < true < row.true_matches_high
        wrong_people = 5000 * mated_share * np.mean((peaks >= threshold) & ~(mated > peaks))
        assert row.share_true_low < true / (true + false + wrong_people) < row.share_true < row.share_true_high < 1
