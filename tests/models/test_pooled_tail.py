"""The forecast of FPIR, on scores whose tail is known."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats

from riskscale.models.pooled_tail import NormalTail, PooledTail
from tests.models.samples import best_of, lists_of, normal_quantiles


def fitted_to(scores):
    return PooledTail.fit(lists_of(best_of(scores), scores.shape[1]))


def dealt(scores, searches):
    return np.random.default_rng(0).permutation(scores).reshape(searches, -1)


@pytest.mark.parametrize(("searches", "testers", "used"), [(300, 70, 200), (70, 50, 70), (9, 5, 5)])
def test_the_normal_tail_goes_through_the_best_200_scores_or_the_best_fiftieth(searches, testers, used):
    scores = 7 + 3 * normal_quantiles(searches * testers)
    scores[:-used] -= 1
    assert fitted_to(dealt(scores, searches)).line == pytest.approx((7, 3))
    scores[-used] -= 0.5
    assert fitted_to(dealt(scores, searches)).line != pytest.approx((7, 3))


def test_the_few_best_scores_weigh_less_in_the_tail_since_they_scatter_most():
    scores = np.sort(np.random.default_rng(1).normal(size=1000))
    places = np.arange(1, 21)
    design = np.column_stack([np.ones(20), stats.norm.isf((places - 0.5) / 1000)])
    weighted = design.T * np.sqrt(places)
    expected = np.linalg.solve(weighted @ design, weighted @ scores[-places])
    assert fitted_to(dealt(scores, 50)).line == pytest.approx(expected)


@pytest.mark.parametrize(
    ("best", "testers", "has_tail"),
    [
        ([3, 2, 1], 5, True),
        ([0.3, 0.2, 0.1], 5, True),
        ([3, 2, 1], 4, False),
        ([3, 2, 1], 3, False),
        ([3, 2, np.nan], 5, False),
        ([3, np.nan, np.nan], 5, False),
        ([2, 2, 2, 2, 2, 1], 6, False),
        ([np.inf, 2, 1], 5, False),
        ([3, 2, -np.inf], 5, False),
    ],
)
def test_a_tail_needs_five_testers_and_three_finite_scores_that_differ(best, testers, has_tail):
    tail = PooledTail.fit(lists_of(np.array([best], float), testers))
    assert (tail.line is not None) == has_tail
    if not has_tail:
        assert tail.expected(2) == (np.array(best) >= 2).sum()


def test_a_score_at_the_threshold_is_seen_and_a_search_raises_one_alarm():
    best = np.array([[5, 4, 4], [4, 1, np.nan], [2, 1, 0], [np.nan] * 3])
    tail = PooledTail.fit(lists_of(best, 3))
    thresholds = np.array([6, 5, 4, 2, -9])
    assert tail.seen(thresholds).tolist() == [0, 1, 4, 5, 8]
    assert tail.alarms(thresholds).tolist() == [0, 1, 2, 3, 3]
    assert [tail.fpir_of_count(count, 1) for count in (0, 0.5, 1, 4, 5, 99)] == [0, 1 / 8, 1 / 4, 2 / 4, 3 / 4, 3 / 4]
    assert tail.fpir_of_count(0.4, 10) == 2 / 4
    assert replace(tail, power=0.75).fpir_of_count(0.5, 16) == 2 / 4
    assert tail.fpir(4, 0.25) == 1 / 4
    assert [tail.fpir(5, growth) for growth in (0.5, 1, 4)] == [1 / 8, 1 / 4, 2 / 4]


def with_outliers(count, score):
    """A tail of 100 searches among 1,000 testers, which expects 100,000 non-matches of Normal(1, 2²)."""
    return PooledTail(np.full(count, score), np.zeros(100), 1000.0, NormalTail(1.0, 2.0))


@pytest.mark.parametrize(("seen", "by_the_tail"), [(0, 0.01), (0, 30), (3, 7), (50, 60)])
def test_a_count_is_smoothed_by_a_prior_that_is_worth_twenty_scores(seen, by_the_tail):
    threshold = stats.norm.isf(by_the_tail / 100_000, 1, 2)
    posterior = stats.gamma(20 + seen, scale=1 / (20 / by_the_tail + 1))
    assert with_outliers(seen, threshold).expected(threshold) == pytest.approx(posterior.mean())


@pytest.mark.parametrize(("growth", "expected"), [(0.5, 25), (1, 25), (3**0.5, 22.5), (3, 20), (1e6, 20)])
def test_twins_far_beyond_the_tail_lose_at_most_one_standard_error(growth, expected):
    assert with_outliers(25, 40.0).expected(39.0, growth) == pytest.approx(expected)


def test_twins_raise_more_false_alarms_as_the_gallery_grows():
    """Each search meets a twin once in 20,000 testers."""
    scores = np.random.default_rng(2).normal(size=(5000, 100))
    scores[:25, 0] = 5.5
    tail = replace(fitted_to(scores), line=NormalTail(0.0, 1.0))
    assert tail.fpir(5.4, 20) == pytest.approx(1 - math.exp(-2000 / 20_000), rel=0.25)
    assert tail.fpir(5.4, 1.1) >= 25 / 5000


def in_clumps(sizes, searches):
    """Searches that take turns to have so many testers at their best score, and none near it."""
    peaks = np.arange(1.0, searches + 1)
    clumped = np.arange(8) < np.resize(sizes, searches)[:, None]
    return lists_of(np.where(clumped, peaks[:, None], 0.0), 1000)


@pytest.mark.parametrize("searches", [2000, 45_000])
@pytest.mark.parametrize("sizes", [[1], [1, 1, 1, 2], [1, 1, 1, 1, 1, 1, 3], [3]])
def test_the_power_is_what_a_quarter_of_the_testers_need_to_raise_as_many_alarms(sizes, searches):
    kept_in_a_quarter = np.mean(1 - 0.75 ** np.array(sizes))
    expected = max(0.75, math.log(1 / kept_in_a_quarter, 4))
    assert PooledTail.fit(in_clumps(sizes, searches)).power == pytest.approx(expected, abs=0.005)


def test_the_power_is_measured_only_on_twenty_alarms_and_lists_that_reach_five_times_as_far():
    assert [PooledTail.fit(in_clumps([3], searches)).power for searches in (50, 189, 190, 200)] == [1, 1, 0.75, 0.75]
    tied = in_clumps([8], 300)
    for tying, power in ((59, 0.75), (60, 1), (61, 1)):
        tied.best[-tying:] = 1000
        assert PooledTail.fit(tied).power == power


@pytest.mark.parametrize("spread", [0, 0.35])
def test_fpir_is_forecast_where_some_searches_attract_more_false_matches(spread):
    offsets = spread * normal_quantiles(6000)
    tail = fitted_to(offsets[:, None] + np.random.default_rng(3).normal(size=(6000, 100)))

    def true_fpir(threshold):
        return 1 - np.mean(stats.norm.cdf(threshold - offsets) ** 3000)

    threshold = optimize.brentq(lambda score: true_fpir(score) - 0.3, 3, 8)
    assert tail.fpir(threshold, 30) == pytest.approx(0.3, rel=0.2)
    assert tail.threshold_for(0.3, 30) == pytest.approx(threshold, abs=0.06)


@pytest.mark.parametrize(("target", "growth"), [(0.5, 2), (0.1, 10), (0.01, 1000), (1e-9, 1e9)])
def test_the_threshold_is_the_most_lenient_that_meets_the_target(target, growth):
    tail = fitted_to(dealt(50 + 3 * normal_quantiles(10_000), 200))
    threshold = tail.threshold_for(target, growth)
    assert tail.fpir(threshold, growth) <= target < tail.fpir(threshold - 3e-6, growth)


def test_without_a_tail_the_threshold_is_just_above_a_score():
    tail = PooledTail.fit(lists_of(np.array([[-1.0], [-2], [-3], [-4]]), 1))
    for target, passed in ((0.1, -1), (0.25, -2), (0.6, -3), (0.75, -4)):
        assert passed < tail.threshold_for(target, 1) < passed + 1e-6
    assert tail.threshold_for(1, 1) == -4
