import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from riskscale import predict, read_result, run_audit
from riskscale.analysis.base import Analysis
from riskscale.analysis.probes import ProbeSet
from riskscale.analysis.questions import answers
from riskscale.cli import main
from riskscale.commands.folder import AuditFolder
from riskscale.options.audit import Questions
from riskscale.result import Forecasts
from riskscale.scan import binning
from riskscale.storage.location import Location
from riskscale.text import layout, tables
from tests.oracles import scores_dataset
from tests.scan.test_counts import scanned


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


def by_brute_force(scores, threshold, size):
    """FPIR, where the first probes are the mates of the first columns."""
    own = np.eye(*scores.shape, dtype=bool)
    mated = own.any(axis=1)
    return (
        1
        - stats.hypergeom.pmf(
            0, scores.shape[1] - mated, ((scores >= threshold) & ~own).sum(axis=1), size - mated
        ).mean()
    )


@pytest.mark.parametrize(("kind", "sampled"), [("normal", False), ("whole distances", False), ("normal", True)])
def test_any_threshold_can_be_asked_afterwards(monkeypatch, kind, sampled):
    rng, sign = np.random.default_rng(2), 1 if kind == "normal" else -1
    scores = rng.normal(size=(150, 6000)) + rng.normal(0, 0.4, (150, 1)) + 4 * np.eye(150, 6000)
    scores = 4 * scores if kind == "normal" else np.rint(4 * scores)
    monkeypatch.setattr(binning, "SAMPLED_PAIRS", 20_000 if sampled else 10**6)
    summary = scanned(scores_dataset(sign * scores, np.arange(150), np.arange(6000), sign > 0), (150, 6000))
    alarms = Analysis(ProbeSet.of(summary)).open_set.alarms
    for threshold, size in [(-30, 2), (0.5, 3), (4, 5), (6.3, 20), (9, 60), (10.5, 300), (9, 6000)]:
        expected = by_brute_force(scores, threshold, size)
        assert alarms.rate(threshold, size) == pytest.approx(expected, abs=0.015 if sampled else 0.003)
        assert alarms.is_counted(threshold, size) == (size == 6000)
    assert by_brute_force(scores, alarms.threshold_for(0.2, 5), 5) == pytest.approx(
        0.2 if sign > 0 else 0.145, abs=0.02
    )


def test_without_the_ladder_a_list_cut_short_gives_bounds(audited):
    """As in an audit by the first release."""
    summary = replace(AuditFolder(Location.of(audited[1])).summary(), ladder=None, ladder_counts=None)
    found = answers(Analysis(ProbeSet.of(summary), Questions(thresholds=[1.0, 1.001], sizes=5)), Forecasts)
    counted, listed = rows(found, "recommended").values()
    assert list(rows(found, "exact")) == [(1.0, 5, 1)]
    assert listed.fpir is None
    assert listed.fpir_low < counted.fpir < listed.fpir_high
    assert "fpir-bounds" in {notice.code for notice in found.warnings}


def test_no_false_alarm_is_shown_as_a_bound(audited):
    forecasts = predict(audited[1], thresholds=[6, 7], sizes=[400, 4000], target_fpirs=0.1)
    found = rows(forecasts, "recommended")
    assert found[6, 400, 1].fpir == 0 < found[7, 4000, 1].fpir < found[6, 4000, 1].fpir < 1e-4
    assert found[6, 4000, 1].fpir_high == pytest.approx(3.7 / 2000 * 10, rel=0.15)
    assert {(row.fpir_low, row.false_alarms_seen) for row in found.values()} == {(0, 0)}
    assert "none seen; under 0.20%" in layout.as_text(tables.answers(forecasts))


def test_the_usual_targets_are_given_as_far_as_the_searches_can_show_them(audited, tmp_path):
    assert {point.target_fpir for point in read_result(audited[1]).operating_points} == {0.1, 0.01, 0.003}
    result = run_audit(scores_dataset(audited[0][:400], np.arange(400), np.arange(400)), tmp_path, sizes=400, ranks=1)
    assert [point.target_fpir for point in result.operating_points] == [0.1, 0.01]


def test_the_interval_of_fnir_allows_for_the_threshold():
    """With mates and best non-matches alike, FNIR at an FPIR of 5% is known, and hangs on the threshold."""
    rng, ids, held = np.random.default_rng(0), np.arange(400), []
    blank = scanned(
        scores_dataset(rng.normal(size=(400, 3)), ids, ids[:3] + 400, mated_scores=("probe", ids * 1.0)), (400, 3)
    )
    for _ in range(60):
        best = np.full((400, 32), np.nan)
        best[:, :3], mated = -np.sort(-rng.normal(size=(400, 3))), rng.normal(2.2, 0.25, 400)
        summary = replace(
            blank, best_score=best, mated_score=mated, above=(best > mated[:, None]).sum(axis=1), ladder=None
        )
        row = Analysis(ProbeSet.of(summary)).open_set.operating_point(0.05, 4, 4).rates
        held.append(row.fnir_low < special.ndtr((special.ndtri(0.95 ** (1 / 3)) - 2.2) / 0.25) < row.fnir_high)
    assert np.mean(held) >= 0.9


def test_backtests_forecast_the_measured_rates(tmp_path):
    scores = np.random.default_rng(3).normal(size=(1000, 1000)) + 4.5 * np.eye(1000)
    result = run_audit(scores_dataset(-scores, range(1000), range(1000), False), tmp_path, sizes=1000, ranks=1)
    test, peaks = result.open_set_backtests[0], np.where(np.eye(1000), -9, scores).max(axis=1)
    assert (test.testers, test.target_fpir, test.fpir) == (99, 0.1, (peaks >= -test.threshold).mean())
    assert test.fnir == pytest.approx(1 - np.mean(scores.diagonal() >= np.maximum(peaks, -test.threshold)))
    assert (test.forecast, test.fnir_forecast) == pytest.approx((0.1, test.fnir), abs=0.02)
    assert test.forecast != test.fpir


def test_look_alikes_that_a_backtest_misjudges_widen_the_interval(audited):
    alarms = AuditFolder(Location.of(audited[1])).analysis().open_set.alarms
    usual, wary = (replace(alarms, bias_per_decade=bias).fpir(4, 4000) for bias in (0, 0.5))
    assert wary.low < 0.7 * usual.low and wary.high > 1.4 * usual.high


def test_capacity_is_the_largest_gallery_within_the_target(audited):
    [found] = predict(audited[1], target_fpirs=0.1, target_fnirs=0.1).open_set_capacities
    sizes = [found.safe_size, found.size, round(1.02 * found.size)]
    safe, at, beyond = (point.rates for point in predict(audited[1], sizes=sizes, target_fpirs=0.1).operating_points)
    assert safe.fnir_high <= 0.1 < at.fnir_high and at.fnir <= 0.1 < beyond.fnir


@pytest.mark.parametrize(("start", "size"), [(360, 400), (2, 400), (300, 30_000)])
def test_workload_adds_up_the_false_alarms(audited, start, size):
    asked = {
        "sizes": size,
        "thresholds": 4,
        "searches": 500,
        "enrol_from": start,
        "review_budget": 3,
        "target_fpirs": 0.1,
    }
    answers, alarms = predict(audited[1], **asked), AuditFolder(Location.of(audited[1])).analysis().open_set.alarms
    searches, _, within, enrolment, _, enrolment_within = answers.workloads
    assert searches.false_alarms == pytest.approx(500 * answers.open_set[0].fpir)
    step = 1 if size == 400 else 30
    assert enrolment.false_alarms == pytest.approx(
        step * sum(alarms.rate(4, n) for n in range(start, size, step)), rel=0.005
    )
    assert (enrolment.kind, enrolment.searches) == ("enrolment", size - start)
    assert searches.high > 500 * answers.open_set[0].fpir_high and searches.low < 500 * answers.open_set[0].fpir_low
    assert all(2.4 < row.false_alarms <= 3 for row in ([within, enrolment_within] if size == 400 else [within]))


@pytest.mark.parametrize(("limit", "expected"), [(0.003, 0), (0.05, 0.02)])
def test_sample_size_is_the_least_that_shows_the_rate(limit, expected, capsys):
    assert main(["sample-size", "--fnir", str(limit), "--expected", str(expected), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    n = found["searches"]
    upper = [stats.beta.ppf(0.95, expected * each + 1, (1 - expected) * each) for each in (n, n - 1)]
    assert upper[0] <= limit < upper[1] and n == found["owners"] < found["to_pass_gate"]
    assert expected or (1 - limit) ** n <= 0.05 < (1 - limit) ** (n - 1)
    assert main(["sample-size", "--fpir", "0.01", "--expected", "0.01"]) == main(["sample-size"]) == 2


@pytest.mark.parametrize("size", [50, 400, 40_000])
def test_the_threshold_for_a_target_is_the_most_lenient(audited, size):
    [point] = predict(audited[1], target_fpirs=[0.05], sizes=[size], thresholds=[]).operating_points
    assert point.threshold == pytest.approx(special.ndtri(0.95 ** (1 / size)), abs=0.15)
    lenient, same = predict(audited[1], thresholds=[point.threshold - 0.02, point.threshold], sizes=[size]).open_set[
        :: 2 if size <= 400 else 1
    ]
    assert (same.fpir, same.fnir) == (point.rates.fpir, point.rates.fnir)
    assert round(same.fpir, 12) <= 0.05 < lenient.fpir


def test_a_target_finer_than_the_evidence_is_withheld(audited):
    answers = predict(audited[1], target_fpirs=[1e-6], sizes=[1e6])
    assert answers.operating_points[0].threshold is None
    assert "target-out-of-reach" in {notice.code for notice in answers.warnings}
