"""The score tail, on scores that are drawn from its own family."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special, stats

from riskscale.errors import CannotFitError
from riskscale.models.searches import NonMatches, Searches
from riskscale.models.tail import _Spacings, lists_suffice, tail
from tests.models.samples import NO_HISTOGRAM, best_of, lists_of, normal_quantiles


def bent(normal, shape):
    return np.expm1(shape * normal) / shape if shape else normal


def best_normals(probes, testers, depth=16):
    """The best of so many standard normal scores, drawn without drawing the rest."""
    steps = np.random.default_rng(0).exponential(size=(probes, depth)) / (testers - np.arange(depth))
    return stats.norm.isf(-np.expm1(-steps.cumsum(axis=1)))


def searches_with(mated, best, testers):
    above = (best > mated[:, None]).sum(axis=1)
    return Searches.of(mated, above, 0 * above, lists_of(best, testers))


@pytest.mark.parametrize(("testers", "depth"), [(5, 4), (14, 4), (15, 5), (47, 15), (48, 16), (1000, 16)])
def test_a_third_of_the_testers_are_used_from_4_up_to_16(testers, depth):
    best = best_normals(20, testers, min(32, testers))
    spacings = _Spacings.of(lists_of(best, testers))
    assert spacings.last_score.tolist() == best[:, depth - 1].tolist()
    # The share of the testers above the k-th best is Beta(k, testers + 1 − k).
    for place in (1, depth):
        expected = stats.beta(place, testers + 1 - place).expect(np.log)
        assert stats.norm.logsf(spacings.expected[place - 1]) == pytest.approx(expected)


@pytest.mark.parametrize("shape", [-0.62, 0, 0.33])
def test_the_shape_is_found_whatever_each_probes_place_and_scale(shape):
    rng = np.random.default_rng(1)
    best = rng.normal(size=(3000, 1)) + rng.lognormal(size=(3000, 1)) * bent(best_normals(3000, 10_000), shape)
    assert _Spacings.of(lists_of(best, 10_000)).likeliest_shape(np.ones(3000)) == pytest.approx(shape, abs=0.07)


@pytest.mark.parametrize("shape", [-3, -0.98, -0.93, -0.317, 0, 0.012, 0.93, 0.98, 3])
def test_scores_at_their_expected_places_give_their_shape_between_minus_one_and_one(shape):
    places = _Spacings.of(lists_of(best_normals(1, 1000), 1000)).expected
    # The first probe says nothing, and the last is given no weight.
    best = np.array([0 * places, 5 + 3 * bent(places, shape), bent(places, 0.5)])
    found = _Spacings.of(lists_of(best, 1000)).likeliest_shape(np.array([9.0, 1, 0]))
    assert found == pytest.approx(np.clip(shape, -1, 1), abs=1e-3)


def test_the_shape_of_many_probes_is_the_likeliest_for_an_even_sample(monkeypatch):
    monkeypatch.setattr(sys.modules[tail.__module__], "_SHAPE_PROBES", 20)
    best = best_normals(50, 1000)
    spacings = _Spacings.of(lists_of(best, 1000))

    def misfit(shape):
        steps = -np.diff(bent(spacings.expected, shape))
        gaps = -np.diff(best[::3])
        return -stats.expon.logpdf(gaps, scale=steps * (gaps / steps).mean(axis=1, keepdims=True)).sum()

    expected = optimize.minimize_scalar(misfit, bounds=(-1, 1)).x
    assert spacings.likeliest_shape(np.ones(50)) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("spread", [0, 0.2, 0.6])
def test_scales_are_shrunk_as_far_as_their_noise_warrants(spread):
    rng = np.random.default_rng(2)
    spacings = _Spacings.of(lists_of(best_normals(8000, 1000), 1000))
    true_logs = 1.5 + spread * normal_quantiles(8000)
    steps = -np.diff(bent(spacings.expected - spacings.expected[-1], 0.3))
    gaps = np.exp(true_logs)[:, None] * steps * rng.exponential(size=(8000, 15))
    found, error = replace(spacings, gaps=gaps).scales(0.3, np.ones(8000))
    noise = special.polygamma(1, 15)
    least_error = np.sqrt(noise * spread**2 / (noise + spread**2))
    assert np.sqrt(np.mean((found - true_logs) ** 2)) == pytest.approx(least_error, abs=0.01)
    assert error == pytest.approx(least_error, abs=0.005 if spread else 0.05)


@pytest.mark.parametrize("shape", [-0.4, 0, 0.4])
def test_the_share_of_testers_beyond_a_lead_is_the_normal_laws(shape):
    spacings = _Spacings.of(lists_of(best_normals(5, 1000), 1000))
    last = spacings.expected[-1]
    rises = np.array([0, 0.3, 2, 5])
    expected = stats.norm.logsf(last + rises) - stats.norm.logsf(last)
    assert spacings.log_tail(bent(rises, shape), shape) == pytest.approx(expected)


def test_no_tester_passes_the_end_of_a_bounded_tail():
    spacings = _Spacings.of(lists_of(best_normals(5, 1000), 1000))
    assert spacings.log_tail(np.array([2.0, 7.0]), -0.5).tolist() == [-np.inf, -np.inf]


@pytest.mark.parametrize("testers", [12, 600])
def test_the_rate_is_each_hits_chance_of_outlasting_the_new_testers(testers):
    """The number of testers that would pass a probe's last score is Gamma(depth), and its scale is lognormal."""
    rng = np.random.default_rng(3)
    scales = rng.lognormal(0, 0.4, 60)
    best = scales[:, None] * best_normals(60, testers, min(16, testers))
    searches = searches_with(scales * (stats.norm.isf(1 / testers) + 1 + normal_quantiles(60)), best, testers)
    weights = rng.exponential(size=60)
    spacings = _Spacings.of(searches.non_matches)
    shape = spacings.likeliest_shape(weights)
    log_scales, error = spacings.scales(shape, weights)
    first = searches.mated > best[:, 0]
    nodes, node_weights = np.polynomial.hermite_e.hermegauss(3)
    leads = (searches.mated - spacings.last_score)[first, None] / np.exp(log_scales[first, None] + error * nodes)
    share = np.exp(spacings.log_tail(leads, shape))

    def unbeaten(growth):
        return stats.nbinom.pmf(0, len(spacings.expected), 1 / (1 + growth * share)) @ node_weights

    model = tail(searches.weighted(weights))
    for growth in (1.25, 10, 1000):
        expected = weights[first] @ (unbeaten(growth) / unbeaten(1)) / weights.sum()
        assert model.rate(1 + growth * testers, 1) == pytest.approx(expected, abs=2e-3)


def test_a_hit_with_a_short_list_fares_as_the_others_do():
    best = best_normals(100, 500)
    mated = 4.5 + normal_quantiles(100)
    whole = searches_with(mated, best, 500)
    short = np.where(np.arange(16) < 2, best[:50], np.nan)
    mixed = searches_with(np.r_[mated, np.full(50, 99)], np.vstack([best, short]), 500)
    kept = tail(whole).rate(50_000, 1) / whole.rate(501, 1)
    assert tail(mixed).rate(50_000, 1) == pytest.approx(kept * mixed.rate(501, 1))


@pytest.mark.parametrize(("lengths", "enough"), [([4, 3], True), ([5, 5], True), ([4, 3, 3], False), ([3], False)])
def test_half_of_the_lists_must_hold_four_scores(lengths, enough):
    best = np.where(np.arange(5) < np.array(lengths)[:, None], -np.arange(5.0), np.nan)
    assert lists_suffice(lists_of(best, 100)) == enough


@pytest.mark.parametrize(
    ("best", "testers", "cause"),
    [
        (best_normals(2, 9, 4), [9, 4], "fewer than five testers"),
        (best_normals(2, 9, 4), [9, 3], "fewer than five testers"),
        (best_normals(2, 9, 3), [9, 9], "fewer than four other"),
        (np.ones((2, 4)), [9, 9], "are equal"),
        (np.array([[np.inf, 3, 2, 1], [3, 2, 1, -np.inf]]), [9, 9], "are equal"),
    ],
)
def test_lists_that_show_no_tail_are_refused(best, testers, cause):
    with pytest.raises(CannotFitError, match=cause):
        _Spacings.of(NonMatches(best_of(best), np.array(testers), NO_HISTOGRAM))
