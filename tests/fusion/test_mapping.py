"""The maps and the weights, against distributions whose answers are known."""

import math

import numpy as np
import pytest
from scipy.stats import expon, norm
from sklearn.linear_model import LogisticRegression

from riskscale import InputError
from riskscale.fusion import mapping
from riskscale.fusion.mapping import Matcher, fitted, in_order, logistic_weights, tail_values

BLANK = Matcher("face", None, True)
SHARES = (np.arange(20_000) + 0.5) / 20_000


def test_a_map_runs_through_its_knots_and_goes_on_straight():
    matcher = Matcher("face", None, True, (1.0, 3.0, 4.0), (10.0, 14.0, 21.0), (0.5, 3.0), if_missing=7.0)
    scores = np.array([-3, 0.5, 1, 2, 3.5, 4, 4.5, 9, np.nan, np.inf, -np.inf])
    assert matcher.mapped(scores).tolist() == [8, 9.75, 10, 12, 17.5, 21, 22.5, 36, 7, 1e30, -1e30]


def test_infinite_scores_survive_a_slope_of_zero():
    matcher = Matcher("face", None, True, (1.0,), (2.0,))
    assert matcher.mapped(np.array([-np.inf, 0, 5, np.inf, np.nan])).tolist() == [2, 2, 2, 2, 0]


def test_only_scores_that_can_be_squared_are_fitted():
    scores = np.array([3, np.nan, 1e150, -1e149, np.inf, -1e200, 1e149, -2])
    assert in_order(scores).tolist() == [-1e149, -2, 3, 1e149]


def test_z_counts_standard_deviations():
    matcher = fitted(BLANK, np.array([6.0, 14.0]), "z")
    assert matcher.mapped(np.array([-2, 10, 22, np.nan])).tolist() == [-3, 0, 3, 0]


@pytest.mark.parametrize("method", ["tail", "logistic"])
def test_an_exponential_tail_maps_to_itself_far_beyond_the_sample(method):
    matcher = fitted(BLANK, 5 + 3 * expon.ppf(SHARES), method)
    truth = np.array([0, 0.1, 0.5, 1, 3, 7, 9])
    np.testing.assert_allclose(matcher.mapped(5 + 3 * truth), truth, atol=0.02)
    assert matcher.mapped(np.array([5 + 3 * 20.0])) == pytest.approx(20, abs=0.3)
    assert matcher.mapped(np.array([-100.0])) == pytest.approx(0, abs=1e-4)
    assert 150 < len(matcher.scores) <= 250


@pytest.mark.parametrize("method", ["tail", "z", "logistic"])
def test_a_missing_score_is_worth_the_mean_non_match(method):
    ordered = norm.ppf(SHARES, 40, 6)
    matcher = fitted(BLANK, ordered, method)
    assert matcher.mapped(np.array([np.nan])) == pytest.approx(matcher.mapped(ordered).mean(), abs=0.01)


def test_ties_count_half():
    ordered = np.array([0, 0, 0, 0, 1, 1, 1, 2.0])
    np.testing.assert_allclose(np.exp(-tail_values(ordered, np.array([0, 0.5, 1, 2]))), [6 / 8, 4 / 8, 2.5 / 8, 1 / 16])
    assert fitted(BLANK, ordered, "tail").scores == (0, 1, 2)


@pytest.mark.parametrize(
    ("scores", "median_excess"),
    [
        (np.arange(1000), 15.5),  # The best 30.
        (np.arange(42), 6),  # The best quarter, and one more.
        ([3, 7], 4),
        ([0] * 100 + [2] * 100 + [5] * 100, 3),  # The best are tied.
    ],
)
def test_the_last_slope_halves_the_share_over_the_median_excess_of_the_best(scores, median_excess):
    assert fitted(BLANK, np.array(scores, float), "tail").slopes == pytest.approx((0, math.log(2) / median_excess))


@pytest.mark.parametrize("scores", [[], [1.0], [2.0, 2.0, 2.0]])
def test_scores_without_spread_are_refused(scores):
    with pytest.raises(InputError, match="face are all equal"):
        fitted(BLANK, np.array(scores), "z")


def test_one_score_that_differs_is_spread_enough():
    for scores in ([0, 0, 0, 1.0], [0, 1, 1, 1.0]):
        assert fitted(BLANK, np.array(scores), "tail").scores == (0, 1)


def test_the_weights_are_those_of_the_likelihood_ratio():
    """Between normal distributions of unit variance, they are in proportion to the gaps between the means."""
    rng = np.random.default_rng(0)
    gaps = np.array([2, 1, 0, -1])
    weights = logistic_weights(rng.normal(size=(4000, 4)) + gaps, rng.normal(size=(8000, 4)))
    np.testing.assert_allclose(weights, [8 / 3, 4 / 3, 0, 0], atol=0.1)
    assert weights[3] == 0 and weights.mean() == pytest.approx(1)


def test_thinning_gives_the_weights_that_every_pair_would(monkeypatch):
    rng = np.random.default_rng(1)
    mated = rng.normal(size=(2000, 2)) + np.array([1.5, 0.3])
    others = rng.normal(size=(40_000, 2))
    pairs = np.vstack([mated, others])
    truth = LogisticRegression().fit(pairs, np.arange(len(pairs)) < len(mated)).coef_[0]
    monkeypatch.setattr(mapping, "_FITTED_PAIRS", 3000)
    np.testing.assert_allclose(logistic_weights(mated, others), truth / truth.mean(), atol=0.03)


def test_one_huge_value_does_not_unsettle_the_weights():
    rng = np.random.default_rng(2)
    mated = rng.normal(size=(500, 2)) + np.array([2, 1])
    others = rng.normal(size=(2000, 2))
    before = logistic_weights(mated, others)
    mated[0, 1] = 1e30
    np.testing.assert_allclose(logistic_weights(mated, others), before, atol=0.02)


def test_matchers_that_are_all_useless_weigh_the_same():
    rng = np.random.default_rng(3)
    assert logistic_weights(rng.normal(size=(50, 3)) - 2, rng.normal(size=(200, 3))).tolist() == [1, 1, 1]


def test_logistic_weights_need_two_mates_for_each_matcher():
    rng = np.random.default_rng(4)
    mated = rng.normal(size=(6, 3)) + 2
    others = rng.normal(size=(50, 3))
    assert logistic_weights(mated, others).mean() == pytest.approx(1)
    for too_few in ((mated[:5], others), (mated, others[:0])):
        with pytest.raises(InputError, match="too few mated probes"):
            logistic_weights(*too_few)
