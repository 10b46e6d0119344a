"""Backtests, against models that are fitted to the same parts of the matrix by hand."""

import math
from dataclasses import astuple, replace

import numpy as np
import pytest
from scipy import stats

from riskscale.analysis import backtests
from riskscale.analysis.backtests import Backtests
from riskscale.analysis.probes import ProbeSet
from riskscale.models.pooled_tail import PooledTail
from tests.analysis.by_hand import analysis_of, fold_of, gallery_of, normal_scores, summary_of
from tests.models.samples import best_of, lists_of


def test_each_tenth_and_hundredth_of_the_testers_forecasts_the_whole():
    mated, others = (scores.round(1) for scores in normal_scores(30, 5000, failed=6))
    found = analysis_of(mated, others).backtests
    mated, others = mated[6:, None], others[6:]
    truth = ((mated[:, 0] >= others.max(axis=1)) / (1 + (others == mated).sum(axis=1))).sum() / 30
    for test, step in zip(found.of("johnson"), (10, 100), strict=True):
        risks = [
            ((part > mated) + (part == mated) / 2).mean(axis=1) for part in (others[:, n::step] for n in range(10))
        ]
        errors = ((1 - np.array(risks)) ** 5000).sum(axis=1) / 30 - truth
        expected = "johnson", 5000 // step, 5001, 10, truth, errors.mean(), math.sqrt(np.mean(errors**2))
        assert astuple(test) == pytest.approx(expected)
    assert found.reach == 100


def test_the_pooled_scores_of_a_part_are_its_own():
    mated, others = normal_scores(40, 500, 2.5)
    [test] = analysis_of(mated, others).backtests.of("binomial")
    risks = np.array([(others[:, n::10].ravel() > mated[:, None]).mean(axis=1) for n in range(10)])
    assert test.rate + test.bias == pytest.approx(np.mean((1 - risks) ** 500), abs=0.01)


def test_only_the_panel_takes_part():
    mated, others = normal_scores(30, 500, failed=5)
    summary = summary_of(mated, others)
    of_folds = {name: getattr(summary, name)[10:] for name in ("fold_testers", "fold_above", "fold_tied")}
    fewer = replace(summary, panel_probe=np.arange(15, 30), fold_best_score=summary.fold_best_score[10:], **of_folds)
    [test] = Backtests(ProbeSet.of(fewer)).of("johnson")
    assert test.rate == pytest.approx(25 / 30 * np.mean(mated[15:] > others[15:].max(axis=1)))


@pytest.mark.parametrize(("testers", "draws"), [(490, []), (493, [3]), (500, [10]), (509, [10])])
def test_a_part_of_under_50_testers_is_skipped(testers, draws):
    found = analysis_of(*normal_scores(5, testers)).backtests
    assert [(test.testers, test.draws) for test in found.of("johnson")] == [(50, count) for count in draws]
    assert found.reach == pytest.approx(testers / 50 if draws else 1)
    if not draws:
        assert (found.bias_per_decade, found.fpir_bias_per_decade, list(found.of_open_set(0.9))) == (0, 0, [])


def test_a_model_that_fits_no_part_has_no_bias():
    [test] = analysis_of(*normal_scores(5, 500, strength=9)).backtests.of("latent")
    assert astuple(test) == ("latent", 50, 501, 0, 1, None, None)


@pytest.mark.parametrize(
    ("measured", "tried", "counts"), [(50, False, False), (51, True, False), (99, True, False), (100, True, True)]
)
def test_a_part_must_be_smaller_than_the_measured_gallery_and_under_half_of_it_to_show_a_bias(measured, tried, counts):
    probes = ProbeSet.of(summary_of(*normal_scores(40, 500, 2.5)))
    found = Backtests(replace(probes, size=measured + 1))
    assert bool(list(found.of("johnson"))) == tried
    assert (found.bias_per_decade != 0, found.fpir_bias_per_decade != 0) == (counts, counts)


@pytest.mark.parametrize(("forecast", "held"), [(0, 1 / 16), (0.5, 0.375), (1, 0.75 - 1 / 16)])
def test_a_bias_in_probits_stays_one_probe_away_from_none_and_all(forecast, held, monkeypatch):
    monkeypatch.setattr(backtests, "rate_of", lambda *_: forecast)
    mated, others = normal_scores(20, 500, failed=5)
    truth = np.mean(mated > others.max(axis=1))
    expected = (stats.norm.ppf(held) - stats.norm.ppf(truth)) / math.log10(501 / 50)
    assert analysis_of(mated, others).backtests.bias_per_decade == pytest.approx(expected)


@pytest.mark.parametrize("sign", [1, -1])
def test_fpir_and_fnir_are_forecast_at_the_threshold_of_the_whole_gallery(sign):
    mated, others = normal_scores(125, 505, 4, failed=20)
    peaks = others.max(axis=1)
    threshold = np.sort(peaks[20:])[-10]
    mated[np.argmin(peaks[20:]) + 20] = threshold
    found = analysis_of(mated, others, sign=sign).backtests

    def fnir(level):
        return 1 - np.mean((mated > peaks) & (mated >= level))

    def best_in_tenth(number):
        return best_of(np.hstack([best_of(others[20:, fold_of(505) == n], 16) for n in (number, 10 + number)]))

    tails = [PooledTail.fit(lists_of(best_in_tenth(number), 50 + (number < 5))) for number in range(10)]
    forecast = np.mean([tail.fpir(threshold, 505 / tail.testers) for tail in tails])
    fnir_forecast = np.mean([fnir(tail.threshold_for(0.1, 505 / tail.testers)) for tail in tails])
    [test] = found.of_open_set(0.1)
    expected = "recommended", 50, 506, sign * threshold, 10 / 105, forecast, 0.1, fnir(threshold), fnir_forecast
    assert astuple(test) == pytest.approx(expected)
    assert found.fpir_bias_per_decade == pytest.approx(math.log(forecast / test.fpir) / math.log10(506 / 50))


def test_an_open_set_backtest_needs_three_alarms_and_a_threshold_that_parts_them():
    mated, others = normal_scores(48, 500)
    found = analysis_of(mated, others).backtests
    assert [len(list(found.of_open_set(alarms / 48))) for alarms in (2.9, 3, 3.1)] == [0, 1, 1]
    others[:7, 0] = 9
    tied = analysis_of(mated, others).backtests
    assert [[test.fpir for test in tied.of_open_set(alarms / 48)] for alarms in (6.5, 7.5)] == [[], [7 / 48]]


def test_a_search_that_lists_no_tester_raises_no_alarm_in_a_backtest():
    summary = summary_of(*normal_scores(50, 500))
    best_score = summary.best_score.copy()
    best_score[:10] = np.nan
    [test] = Backtests(ProbeSet.of(replace(summary, best_score=best_score))).of_open_set(0.1)
    assert (test.threshold, test.fpir) == (np.sort(best_score[10:, 0])[-5], 0.1)


def test_a_gallery_without_labels_is_backtested_on_tenths_for_fpir_alone():
    _, others = normal_scores(30, 5000)
    probes = ProbeSet.of(gallery_of(others))
    [test] = Backtests(probes).of_open_set(0.2)
    assert (test.testers, test.fpir, test.fnir, test.fnir_forecast) == (500, 0.2, None, None)
