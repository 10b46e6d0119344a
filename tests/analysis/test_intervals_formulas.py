"""Each formula behind the intervals, against SciPy or a closed form."""

import math
from itertools import permutations

import numpy as np
import pytest
from scipy import stats

from riskscale.analysis import intervals
from riskscale.analysis.intervals import Estimate
from tests.analysis.by_hand import wilson_limits


@pytest.mark.parametrize(("hits", "trials"), [(0, 7), (1, 2), (3, 40), (39, 40), (1000, 1000)])
def test_wilsons_interval_is_scipys(hits, trials):
    test, rate = stats.binomtest(hits, trials), hits / trials
    found = intervals.wilson(rate, trials)
    assert found == pytest.approx((rate, *test.proportion_ci(0.95, "wilson")))
    assert 0 <= found.low <= rate <= found.high <= 1
    assert intervals.wilson(rate, trials, stats.norm.isf(0.005))[1:] == pytest.approx(
        test.proportion_ci(0.99, "wilson")
    )
    assert intervals.trials_behind(*np.array(found)) == pytest.approx(trials)


def test_a_lopsided_interval_is_judged_by_its_side_towards_a_half():
    _, high = wilson_limits(0.2, 50)
    rates, lows, highs = np.array([[0.2, 0.19, high], [0.8, 1 - high, 0.81], [0.2, 0, 1]]).T
    assert intervals.trials_behind(rates, lows, highs) == pytest.approx([50, 50, 1])


def test_a_complement_swaps_the_ends():
    assert Estimate(0.75, 0.5, 0.875).complement() == (0.25, 0.125, 0.5)
    assert Estimate(None, 0.5, 0.875).complement() == (None, 0.125, 0.5)


@pytest.mark.parametrize("totals", [[3, 0], [3, 0, 1], [3, 0, 1, 2, 2, 0, 3]])
def test_with_equal_owners_the_variance_is_that_of_the_mean_of_their_rates(totals):
    totals = np.array(totals)
    assert intervals.owner_variance(totals, np.full(len(totals), 3)) == pytest.approx(stats.sem(totals / 3) ** 2)


def test_effective_trials_are_the_binomials_and_without_a_miss_the_owners():
    assert intervals.effective_trials(0.3, 0.3 * 0.7 / 250, 10**9) == pytest.approx(250)
    for owners in (2, 30):
        assert [intervals.effective_trials(rate, 0, owners) for rate in (0, 1)] == pytest.approx([owners] * 2)
        assert intervals.effective_trials(0.3, 0.3 * 0.7 / owners, owners) == pytest.approx(owners)
    assert intervals.owner_variance(np.array([2]), np.array([5])) == 0
    assert intervals.effective_trials(0.4, 0, 1) == 1


def test_searches_that_always_go_together_are_worth_one():
    alarms = (np.arange(500) < 100).astype(float)
    assert intervals.precision(np.repeat(np.arange(500), 4), np.repeat(alarms, 4)) == pytest.approx((0.2, 499), abs=0.1)
    assert intervals.precision(np.arange(3), np.full(3, 1 + 1e-12)) == (1, pytest.approx(3))


def test_probits_are_finite():
    assert intervals.probit([0, 0.3, 1]) == pytest.approx(stats.norm.ppf([1e-15, 0.3, 1 - 1e-15]))


def test_the_parts_of_the_models_error_add_in_quadrature():
    assert intervals.model_error(3, 0, 0, 0) == pytest.approx(0.12)
    assert intervals.model_error(3, 0, 0, 0.5) == pytest.approx(2 * 0.12)
    assert intervals.model_error(3, 0.5, -0.4, 0) ** 2 == pytest.approx(0.12**2 + 0.18**2 + 0.24**2)


def test_model_error_and_sampling_noise_add_in_quadrature_on_the_probit_scale():
    centre = stats.norm.ppf(0.9)
    assert intervals.widened(0.9, 50, 0)[1:] == pytest.approx(wilson_limits(0.9, 50))
    assert intervals.widened(0.9, 1e30, 0.3)[1:] == pytest.approx(
        stats.norm.cdf(stats.norm.interval(0.95, centre, 0.3))
    )
    both, noise = stats.norm.ppf([intervals.widened(0.9, 50, 0.3)[1:], wilson_limits(0.9, 50)]) - centre
    assert both**2 == pytest.approx(noise**2 + (1.959964 * 0.3) ** 2)
    assert (intervals.widened(0, 50, 0.3).low, intervals.widened(1, 50, 0.3).high) == (0, 1)


def donner_and_zou(rates, trials, z):
    """The limits of the logarithm of the first rate over the second."""
    (first, second), limits = np.log(rates), map(wilson_limits, rates, trials, [z, z])
    (first_low, first_high), (second_low, second_high) = np.log(list(limits))
    return (
        first - second - math.hypot(first - first_low, second_high - second),
        first - second + math.hypot(first_high - first, second - second_low),
    )


@pytest.mark.parametrize("groups", [2, 3, 5])
@pytest.mark.parametrize("chance", [0.05, 0.004])
def test_every_ordered_pair_of_groups_gets_an_equal_part_of_the_chance(groups, chance):
    rates, trials = np.array([0.4, 0.1, 0.2, 0.5, 0.02]), np.array([300, 500, 90, 40, 70])
    pairs = [list(pair) for pair in permutations(range(groups), 2)]
    limits = [donner_and_zou(rates[pair], trials[pair], stats.norm.isf(chance / len(pairs))) for pair in pairs]
    assert intervals.ratio_limits(rates[:groups], trials[:groups], chance) == pytest.approx(np.exp(limits).max(axis=0))


def test_equal_groups_are_called_unequal_no_more_often_than_the_chance():
    trials = np.full(3, 400)
    draws = np.random.default_rng(0).binomial(trials, 0.2, (1500, 3)) / trials
    called = np.mean([intervals.ratio_limits(rates, trials, 0.05)[0] > 1 for rates in draws])
    assert 0.025 < called < 0.06


def test_a_group_without_errors_counts_as_half_of_one_and_leaves_no_upper_limit():
    low, high = intervals.ratio_limits(np.array([0.3, 0]), np.array([1e12, 200]), 0.05)
    assert low == pytest.approx(0.3 / wilson_limits(0, 200)[1])
    assert high is None
    assert intervals.ratio_limits(np.array([0.3, 0.3]), np.array([50, 50]), 0.05)[0] == 1
