"""Models on populations whose true rates are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from riskscale.commands.simulate import Population
from riskscale.errors import CannotFitError
from riskscale.models import MODELS
from riskscale.models.risk import risk_points
from riskscale.models.searches import NonMatches, Searches
from tests.models.samples import normal_population, searches_of, true_rate


@pytest.mark.parametrize("rank", [1, 3, 20])
@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        *[("recommended", 0.015), ("latent", 0.015), ("lead", 0.015), ("tail", 0.015), ("probit", 0.025)],
        *[("binomial", 0.005), ("wang-bhanu", 0.005), ("classexreg", 0.05)],
    ],
)
def test_normal_scores_are_forecast_at_ten_times(name, tolerance, rank):
    mated, scores = normal_population(4.5, 1.3)
    assert MODELS[name](searches_of(mated, scores)).rate(3000, rank) == pytest.approx(
        true_rate(mated, 3000, rank), abs=tolerance
    )


def test_the_count_method_plugs_each_count_into_the_binomial():
    mated, scores = normal_population(3, 1, 200, 50)
    expected = stats.binom.cdf(1, 499, (scores > mated[:, None]).mean(axis=1)).mean()
    assert MODELS["johnson"](searches_of(mated, scores)).rate(500, 2) == pytest.approx(expected)


def test_with_no_miss_the_tail_still_finds_the_miss_rate():
    mated, scores = normal_population(6.6, 0.7, 2000, 500)
    searches = searches_of(mated, scores)
    assert searches.misses == 0
    with pytest.raises(CannotFitError, match="no miss"):
        MODELS["latent"](searches)
    miss = 1 - MODELS["recommended"](searches).rate(50_000, 1)
    assert 0.5 < miss / (1 - true_rate(mated, 50_000, 1)) < 2


@pytest.mark.parametrize("rescale", [np.exp, special.expit, lambda x: x + 3 * np.minimum(x, 2.2)])
def test_leads_ignore_how_scores_are_scaled(rescale):
    mated, scores = normal_population(4, 1, 1000)
    plain, rescaled = (MODELS["lead"](searches_of(f(mated), f(scores))) for f in (np.positive, rescale))
    assert rescaled.rate(3000, 1) == pytest.approx(plain.rate(3000, 1), abs=0.005)


def test_relatives_and_near_copies_that_few_probes_have_met_are_foreseen():
    """A probe meets its twin in a thirtieth of the gallery one time in thirty."""
    people = Population(30_000, 128, seed=0, noise=0.8, families=0.5, near_copies=1)
    probes = people.probes(np.arange(2000))
    gallery = people.templates(np.arange(30_000))
    scores = probes @ (gallery / np.linalg.norm(gallery, axis=1, keepdims=True)).T
    scores /= np.linalg.norm(probes, axis=1, keepdims=True)
    scores = scores.astype(float)
    mated = scores.diagonal()
    truth = np.mean(scores.argmax(axis=1) == np.arange(2000))
    searches = searches_of(mated, scores[:, np.random.default_rng(0).permutation(np.arange(2000, 30_000))[:1000]])
    error = {name: MODELS[name](searches).rate(30_000, 1) - truth for name in ("lead", "recommended", "tail")}
    assert abs(error["lead"]) < 0.04 and error["recommended"] < 0.06 and error["tail"] > 0.09


@given(st.integers(0, 2**32), st.floats(0, 12), st.sampled_from([6, 40, 400]), st.sampled_from([None, 0, 1]))
def test_recommended_is_continuous_monotone_and_never_certain(seed, strength, testers, digits):
    rng = np.random.default_rng(seed)
    mated = strength + rng.normal(size=150)
    scores = rng.standard_t(8, (150, testers))
    searches = searches_of(*(x if digits is None else x.round(digits) for x in (mated, scores)))
    model = MODELS["recommended"](searches)
    measured = testers + 1
    ranks = [1, 2, 3, 5]
    sizes = [measured - 1, measured, measured + 1, 2 * measured, 10**4, 10**6, 10**12]
    rates = np.array([[model.rate(size, rank) for rank in ranks] for size in sizes])
    assert rates[1].tolist() == [searches.rate(measured, rank) for rank in ranks]
    assert (rates[1] - rates[2] < 1.5 / testers).all()
    assert (np.diff(rates, axis=0) <= 1e-12).all()
    assert (np.diff(rates, axis=1) >= -1e-12).all()
    assert ((rates[2:] >= 0) & (rates[2:] < 1)).all()


@pytest.mark.parametrize("name", MODELS)
def test_a_weight_of_two_is_the_probe_twice(name):
    searches = searches_of(*normal_population(3.5, 1.3, 600, 100))
    weights = 1 + np.arange(600) % 2
    twice = searches.take(np.repeat(np.arange(600), weights))
    size = 50 if name == "exact" else 1000
    expected = MODELS[name](twice).rate(size, 1)
    assert MODELS[name](searches.weighted(weights * 1.0)).rate(size, 1) == pytest.approx(expected, abs=1e-3)


def test_a_count_is_one_point_though_some_probes_met_one_tester_more():
    above = np.array([0, 0, 0, 1, 1, 5])
    none = np.zeros(6, int)
    searches = Searches.of(none, above, none, NonMatches(None, np.array([99, 99, 100, 99, 100, 99]), None))
    risk, share = risk_points(searches)
    assert (risk.tolist(), share) == ([0.005, 0.015, 0.055], pytest.approx([3 / 6, 5 / 6, 1]))
