"""FNIR at a threshold and at a target FPIR, against brute force and the normal law."""

import math

import numpy as np
import pytest
from scipy import special, stats

from tests.analysis.by_hand import analysis_of, normal_scores, wilson_limits

MATED, OTHERS = normal_scores(2000, 100, 4, failed=40)
PEAKS = OTHERS.max(axis=1)


@pytest.fixture(scope="module")
def open_set():
    return analysis_of(MATED, OTHERS).open_set


@pytest.mark.parametrize("rank", [1, 3])
def test_a_counted_fnir_has_the_failures_and_the_mates_below_the_threshold_or_the_rank(open_set, rank):
    threshold = np.nanquantile(MATED, 0.01, method="nearest")
    found = (threshold <= MATED) & ((MATED[:, None] < OTHERS).sum(axis=1) < rank)
    fnir = 1 - found.mean()
    assert open_set.fnir(threshold, 101, rank) == pytest.approx((fnir, *wilson_limits(fnir, 2000)), rel=1e-3)


@pytest.mark.parametrize("threshold", [2.0, 3.5, 5.0])
def test_a_forecast_is_near_the_truth_and_never_surer_than_the_count(open_set, threshold):
    truth = 1 - np.nansum((threshold <= MATED) * special.ndtr(MATED) ** 999) / 2000
    rate, low, high = open_set.fnir(threshold, 1000, 1)
    assert rate == pytest.approx(truth, abs=0.015) and low < truth < high
    least, most = wilson_limits(rate, 2000)
    closed = open_set.closed_set.estimate("recommended", 1000, 1)
    assert 1 - closed.high - 1e-9 <= low <= max(least, 1 - closed.high) + 1e-4 and high >= most - 1e-4


def test_with_no_threshold_fnir_is_the_closed_set_miss_rate(open_set):
    closed = open_set.closed_set.estimate("recommended", 10**4, 1)
    assert open_set.fnir(-9, 10**4, 1) == pytest.approx(closed.complement(), abs=1e-6)


def test_the_losses_of_rank_fall_on_the_weak_mates(open_set):
    scored = MATED[40:]
    hits = scored > PEAKS[40:]
    truth = special.ndtr(scored) ** 900
    survival = open_set.survival(1, (hits * truth).sum() / 2000)
    assert (hits * survival).sum() == pytest.approx((hits * truth).sum())
    np.testing.assert_allclose(survival, truth, atol=0.08)


@pytest.mark.parametrize("size", [101, 1000])
def test_the_range_of_the_threshold_is_added_in_quadrature(open_set, size):
    point = open_set.operating_point(0.1, size, 1)
    rate, low, high = open_set.fnir(point.threshold, size, 1)
    lenient, strict = (
        open_set.fnir(end, size, 1).rate for end in open_set.alarms.threshold_range(0.1, size, point.threshold)
    )
    assert lenient < rate < strict
    expected = rate, rate - math.hypot(rate - low, rate - lenient), rate + math.hypot(high - rate, strict - rate)
    assert (point.rates.fnir, point.rates.fnir_low, point.rates.fnir_high) == pytest.approx(expected)


def test_an_interval_stays_between_0_and_1():
    perfect = analysis_of(np.full(30, 9), OTHERS[:30]).open_set.operating_point(0.1, 101, 1).rates
    assert (perfect.fnir, perfect.fnir_low, perfect.fnir_high) == (0, 0, 1)


def test_the_curve_is_the_brute_force(open_set):
    fpir, fnir = open_set.curve()
    thresholds = np.sort(PEAKS)[-np.rint(fpir * 2000).astype(int)]
    assert (fpir[0], fpir[-1]) == pytest.approx((1, 1 / 2000))
    np.testing.assert_allclose(fnir, [1 - ((at <= MATED) & (MATED > PEAKS)).mean() for at in thresholds])


def test_a_search_that_lists_no_tester_raises_no_alarm():
    analysis = analysis_of(*normal_scores(200, 600))
    analysis.probes.summary.best_score[:150] = np.nan
    fpir, _ = analysis.open_set.curve()
    assert (fpir[0], fpir[-1]) == pytest.approx((1, 1 / 200)) and 0.2 < fpir[1] <= 0.25
    assert next(analysis.backtests.of_open_set(0.1)).fpir == 0.1


@pytest.mark.parametrize(("searches", "limit"), [(10, 101), (400, 2020), (2000, 10_100)])
def test_growth_is_tested_up_to_a_twentieth_of_the_searches_and_100(searches, limit):
    open_set = analysis_of(*normal_scores(searches + (searches == 2000) * 500, 100)).open_set
    assert [open_set.row(3, size, 1).untested for size in (limit, limit + 1)] == [False, True]


@pytest.mark.parametrize(("searches", "targets"), [(29, ()), (30, (0.1,)), (299, (0.1,)), (300, (0.1, 0.01))])
def test_a_usual_target_takes_three_alarms(searches, targets):
    assert analysis_of(MATED[-searches:], OTHERS[-searches:]).target_fpirs == targets


def test_candidate_lists_give_fnir_only_where_no_unlisted_mate_could_count():
    mated, others = normal_scores(200, 20, 1)
    open_set = analysis_of(mated, others, listed=3).open_set
    assert open_set.fnir(-9, 21, 21) == open_set.fnir(3, 21, 5) == (None, None, None)
    assert open_set.fnir(2.5, 21, 21).rate == pytest.approx((mated < 2.5).mean())


def test_the_binomial_model_of_an_open_set(open_set):
    counted, exact, binomial = open_set.rates(3.0, 50, 2, ("grother-phillips",))
    assert (counted.model, exact.model, exact.fnir) == ("recommended", "exact", counted.fnir)
    detected = np.nansum((MATED >= 3) * stats.binom.cdf(1, 49, special.ndtr(-MATED))) / 2000
    assert (binomial.fpir, binomial.fnir) == pytest.approx((1 - special.ndtr(3) ** 50, 1 - detected), abs=0.006)
    assert (binomial.fnir_low, binomial.fnir_high) == pytest.approx(wilson_limits(binomial.fnir, 2000), rel=1e-3)
    assert [row.fnir for row in open_set.rates(20.0, 500, 1, ("grother-phillips",))] == [1, 1]
