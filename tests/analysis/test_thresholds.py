"""A threshold means what the user typed, whatever the type in which the scores are stored."""

import numpy as np
import pytest

from riskscale import predict, run_audit
from riskscale.analysis.base import Analysis
from riskscale.analysis.probes import ProbeSet
from riskscale.analysis.questions import answers
from riskscale.options.audit import Questions
from riskscale.result import Forecasts
from riskscale.summary import level_of
from tests.oracles import lists_dataset, scores_dataset
from tests.scan.test_counts import scanned

WHO = np.arange(60)
RAW = np.random.default_rng(0).normal(2, 0.3, (60, 60)) + 0.8 * np.eye(60)


def asked(dataset, counted=(), **questions):
    summary = scanned(dataset, (60, 60), thresholds=counted)
    probes = ProbeSet.of(summary)
    return lambda **more: answers(Analysis(probes, Questions(**{"sizes": [20, 60]} | questions | more)), Forecasts)


def rates(rows):
    return [(row.model, row.threshold, row.fpir, row.fnir) for row in rows]


# Each threshold is rounded to its strict side in the type beside it.
@pytest.mark.parametrize(
    ("dtype", "higher", "threshold"), [("f4", True, 2.8), ("f2", True, 2.6), ("f4", False, 1.2), ("f2", False, 1.2)]
)
@pytest.mark.parametrize("kind", ["counted", "afterwards", "lists"])
def test_narrow_scores_give_the_rates_of_wide_ones(dtype, higher, threshold, kind):
    found = []
    for scores in (wide := np.round(RAW if higher else 4 - RAW, 1), wide.astype(dtype)):
        data = (
            lists_dataset(scores, WHO, WHO, 60, higher) if kind == "lists" else scores_dataset(scores, WHO, WHO, higher)
        )
        ask = asked(data, [] if kind == "afterwards" else [threshold], models=["grother-phillips"])
        found.append(rates(ask(thresholds=[threshold]).open_set))
    assert found[0] == found[1]
    assert {row[1] for row in found[1]} == {threshold}


def test_gates_cohorts_and_predict_agree_too(tmp_path):
    found, gates = [], {"greatest_fpir": {"fpir": 0.5, "size": 60, "threshold": 2.8}}
    for dtype in ("f8", "f4"):
        data = scores_dataset(np.round(RAW, 1).astype(dtype), WHO, WHO, side=("probe", WHO % 2))
        result = run_audit(data, tmp_path / dtype, sizes=[60], ranks=[1], by="side", gates=gates, thresholds=[2.8])
        later = predict(tmp_path / dtype, sizes=[600], thresholds=[2.6]).open_set[0]
        found.append((result.gates, result.cohorts, pytest.approx([later.fpir, later.fnir], rel=1e-3)))
    assert found[0][:2] == found[1][:2]
    assert found[0][2].expected == found[1][2]


def test_mated_scores_may_be_narrower_than_the_others():
    scores, mated = np.round(RAW, 1), np.full(60, 2.8, "f4")
    ask = asked(scores_dataset(scores - 1, WHO, WHO + 100, mated_scores=("probe", mated)), [2.8])
    assert ask(thresholds=[2.8], sizes=[2]).open_set[0].fnir < 0.01


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_printed_threshold_gives_its_rates_again(dtype, sign):
    ask = asked(scores_dataset((sign * RAW).astype(dtype), WHO, WHO, sign > 0))
    for point in ask(target_fpirs=[0.5, 0.4, 0.3, 0.2, 0.1]).operating_points:
        again = ask(thresholds=[float(f"{point.threshold:.9g}")], sizes=[point.size]).open_set[0]
        assert (again.fpir, again.fnir) == (point.rates.fpir, point.rates.fnir)
        assert again.fpir <= point.target_fpir + 1e-12


@pytest.mark.parametrize(
    ("types", "score", "threshold", "accepted"),
    [
        (("float32",), np.float32(0.1), 0.100000001, True),
        (("float32",), np.float32(3), 3.0000001, False),
        (("float16",), np.float16(1000), 1000.2, False),
        (("float16",), np.float16(65504), 1e6, False),
        (("float32", "float64"), 0.1, 0.1, True),
        (("int32",), 2**24, 2**24 + 1, False),
    ],
)
def test_a_score_is_not_lifted_over_a_threshold_that_it_misses_as_written(types, score, threshold, accepted):
    assert (float(score) >= level_of(threshold, types)) == accepted
