import itertools

import numpy as np
import pytest
from scipy import special

from riskscale import predict, run_audit
from tests.oracles import scores_dataset


def rows(answers, model):
    return {(row.threshold, row.size, row.rank): row for row in answers.open_set if row.model == model}


def test_mated_probes_also_serve_as_non_mated_searches(tmp_path):
    scores = [[0.8, 0.9], [0.6, 0.7], [0.6, 0.55], [0.2, 0.1]]
    result = run_audit(scores_dataset(scores, list("abxy"), list("ab")), tmp_path, thresholds=[0.5], sizes=[2])
    row = rows(result, "exact")[0.5, 2, 1]
    assert (row.fnir, row.fpir_non_mated, row.fpir) == (0.5, 0.5, 0.75)


@pytest.mark.parametrize("sign", [1, -1])
def test_exact_rates_are_the_mean_over_every_smaller_gallery(tmp_path, sign):
    rng = np.random.default_rng(0)
    scores, subject = rng.integers(0, 9, (12, 7)).astype(float), np.arange(12) % 9
    scores[subject[:, None] == np.arange(7)] = rng.integers(2, 12, 10) + 0.5
    scores[0, 0] = np.nan
    data = scores_dataset(sign * scores, subject, np.arange(7), sign > 0)
    result = run_audit(data, tmp_path, thresholds=[sign * 7, sign * 4.5], sizes=[2, 4, 7], ranks=[1, 2])
    assert len(rows(result, "exact")) == 12
    for (threshold, size, rank), row in rows(result, "exact").items():
        alarms, found = [], []
        for own, line in zip(subject, scores, strict=True):
            others = np.delete(line, own) if own < 7 else line
            galleries = np.array(list(itertools.combinations(others, size - (own < 7))))
            alarms.append((galleries >= sign * threshold).any(axis=1).mean())
            if own < 7:
                found.append((((galleries > line[own]).sum(axis=1) < rank) & (line[own] >= sign * threshold)).mean())
        expected = np.mean(alarms), np.mean(np.array(alarms)[subject >= 7]), 1 - np.mean(found)
        assert (row.fpir, row.fpir_non_mated, row.fnir) == pytest.approx(expected)
        assert row.fpir_low <= row.fpir <= row.fpir_high
        assert row.fnir_low <= row.fnir <= row.fnir_high


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    rng, folder = np.random.default_rng(1), tmp_path_factory.mktemp("audit")
    scores = rng.normal(size=(2000, 400))
    scores[np.arange(400), np.arange(400)] = rng.normal(5.5, 1, 400)
    run_audit(scores_dataset(scores, np.arange(2000), np.arange(400)), folder, thresholds=[1.0])
    return scores, folder


def test_forecasts_meet_the_truth_and_join_the_measured_rates(audited):
    scores, folder = audited
    answers = predict(folder, thresholds=[4], sizes=[400, 401, 4000], models=["grother-phillips"])
    measured, next_one, far = rows(answers, "recommended").values()
    assert 0 < next_one.fpir - measured.fpir < 1e-4
    truth, mated = 1 - special.ndtr(4) ** 4000, np.diag(scores)
    assert far.fpir_low < truth < far.fpir_high
    assert (far.fpir, far.fpir_non_mated) == pytest.approx((truth, truth), abs=0.03)
    assert far.fnir == pytest.approx(1 - np.mean((mated >= 4) * special.ndtr(mated) ** 3999), abs=0.01)
    pooled = np.mean(scores[~np.eye(2000, 400, dtype=bool)] >= 4)
    assert rows(answers, "grother-phillips")[4, 4000, 1].fpir == pytest.approx(1 - (1 - pooled) ** 4000, abs=0.01)


def test_a_list_cut_short_gives_bounds_and_is_never_called_exact(audited):
    answers = predict(audited[1], thresholds=[1.0, 1.001], sizes=[5])
    counted, listed = rows(answers, "recommended").values()
    assert list(rows(answers, "exact")) == [(1.0, 5, 1)]
    assert listed.fpir is None
    assert listed.fpir_low < counted.fpir < listed.fpir_high
    assert "fpir-bounds" in {notice.code for notice in answers.warnings}


@pytest.mark.parametrize("size", [50, 400, 40_000])
def test_the_threshold_for_a_target_is_the_most_lenient(audited, size):
    [point] = predict(audited[1], target_fpirs=[0.05], sizes=[size], thresholds=[]).operating_points
    assert point.threshold == pytest.approx(special.ndtri(0.95 ** (1 / size)), abs=0.15)
    lenient, same = predict(audited[1], thresholds=[point.threshold - 0.02, point.threshold], sizes=[size]).open_set[
        :: 2 if size <= 400 else 1
    ]
    assert same == point.rates
    assert round(same.fpir, 12) <= 0.05 < lenient.fpir


def test_a_target_finer_than_the_evidence_is_withheld(audited):
    answers = predict(audited[1], target_fpirs=[1e-6], sizes=[1e6])
    assert answers.operating_points[0].threshold is None
    assert "target-out-of-reach" in {notice.code for notice in answers.warnings}
