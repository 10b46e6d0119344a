"""Rates and their intervals, from each kind of model."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from riskscale.analysis.estimator import Estimator, Trials, fitted, rate_of
from riskscale.analysis.intervals import effective_trials, model_error, widened
from riskscale.errors import CannotFitError
from riskscale.models import MODELS
from tests.analysis.by_hand import analysis_of, normal_scores, wilson_limits, with_counts
from tests.models.samples import counted

NAN = np.nan


def trials_for(rates):
    """The effective trials behind the mean of equal owners' rates."""
    return effective_trials(np.mean(rates), stats.sem(rates) ** 2, len(rates))


def test_a_measured_rate_counts_failures_and_resamples_owners():
    counts = [NAN, NAN, 0, 0, 0, 1, NAN, 0, 5, 1]
    estimator = analysis_of(*with_counts(counts, 10), owner=[9, 9, 1, 1, 2, 2, 3, 3, 4, 4]).estimator
    cases = {(11, 1): [0, 1, 0.5, 0.5, 0], (11, 2): [0, 1, 1, 0.5, 0.5], (2, 1): [0, 1, 0.95, 0.5, 0.7]}
    cases[4, 4] = cases[50, 60] = [0, 1, 1, 0.5, 1]
    for (size, rank), by_owner in cases.items():
        rate = np.mean(by_owner)
        for name in ("exact", "recommended", *["latent"] * (rank >= size)):
            assert estimator.estimate(name, size, rank) == pytest.approx(
                (rate, *wilson_limits(rate, trials_for(by_owner)))
            )


def test_a_model_that_cannot_be_fitted_gives_nothing_unless_the_rank_holds_everyone():
    estimator = analysis_of(*with_counts([0, 0, NAN], 10)).estimator
    searches = estimator.trials.searches
    assert isinstance(fitted(searches, "latent"), CannotFitError)
    assert [rate_of(searches, "latent", 1000, rank) for rank in (999, 1000, 1001)] == [None, 1, 1]
    assert estimator.estimate("latent", 1000, 1) == estimator.estimate("latent", 5, 1) == (None, None, None)


def test_short_lists_give_bounds_in_place_of_a_rate():
    """Two of the eight mates are behind at least 2 of their 10 testers, and one probe failed."""
    estimator = analysis_of(*with_counts([0, 0, 0, 0, 1, 5, 9, NAN], 10), listed=2).estimator
    assert [estimator.rate("exact", 11, rank) for rank in (1, 2, 3, 11)] == pytest.approx([4 / 8, 5 / 8, None, 7 / 8])
    assert estimator.unknown_share("exact", 2, 1) == pytest.approx(2 * 0.8 / 8)
    assert [estimator.unknown_share("johnson", size, 1) for size in (2, 1000)] == [0, 0]
    assert estimator.unknown_share("recommended", 1000, 3) == pytest.approx(2 / 8)
    assert [estimator.unknown_share("recommended", 1000, rank) for rank in (1000, 1001)] == [0, 0]
    assert estimator.estimate("recommended", 1000, 3) == (None, None, None)
    for size, rank, least, most in ((11, 3, [1] * 5, 7 / 8), (2, 1, [1, 1, 1, 1, 0.9], 6.5 / 8)):
        trials = trials_for([*least, 0, 0, 0])
        expected = None, wilson_limits(sum(least) / 8, trials)[0], wilson_limits(most, trials)[1]
        assert estimator.estimate("exact", size, rank) == pytest.approx(expected)


@pytest.mark.parametrize(("owners", "tested"), [(1, 1), (3, 1.5), (41, 20.5), (2000, 1000), (2100, 1000)])
def test_forecasts_are_tested_up_to_1000_times_or_half_the_owners(owners, tested):
    probes = np.repeat(np.arange(owners), 2)
    estimator = Estimator(Trials.of(counted(0 * probes, 9), probes, probes >= 0), 0)
    edge = round(10 * tested)
    found = [estimator.prediction("latent", size, 1).untested for size in (edge - 1, edge, edge + 1)]
    assert found == [False, False, True]


def trials_with(owners, probes_each):
    """Each owner has one failed probe as well. A probe's count of better testers is its owner's number."""
    owner = np.repeat(np.arange(owners), probes_each + 1)
    scored = np.arange(len(owner)) % (probes_each + 1) > 0
    return Trials.of(counted(owner[scored], 10**6), owner, scored)


@pytest.mark.parametrize(
    ("owners", "probes_each", "owners_kept", "probes_kept"),
    [(2500, 2, 2500, 5000), (4000, 4, 1250, 5000), (600, 30, 250, 7500), (400, 100, 250, 10_000), (9, 2000, 9, 10_000)],
)
def test_about_5000_probes_are_resampled_by_whole_owners(owners, probes_each, owners_kept, probes_kept):
    some = trials_with(owners, probes_each).thinned(np.random.default_rng(0))
    assert len(some.per_owner) in (owners_kept, owners_kept + 1)
    assert len(some.owner) in (probes_kept, probes_kept + probes_each)
    assert len(some.owner) / some.per_owner.sum() == pytest.approx(probes_each / (probes_each + 1))
    counts = some.searches.rank_counts
    assert some.owner.tolist() == np.unique(counts.above[counts.of_probe], return_inverse=True)[1].tolist()


def test_a_thinned_sample_holds_a_scored_probe_though_nearly_every_owner_failed():
    owner = np.r_[np.zeros(60_000, int), np.arange(1, 5000)]
    some = Trials.of(counted(np.zeros(60_000, int), 9), owner, owner == 0).thinned(np.random.default_rng(0))
    assert len(some.owner) == 10_000


def estimator_with(model, monkeypatch):
    """Of 300 owners with two probes each, 60 miss with both and 30 fail with both."""

    def fit(searches):
        rate = model(searches)
        return SimpleNamespace(rate=lambda *_: rate)

    monkeypatch.setitem(MODELS, "invented", fit)
    owner = np.repeat(np.arange(300), 2)
    return Estimator(Trials.of(counted(owner[60:] >= 240, 9), owner, owner >= 30), seed=0)


@pytest.mark.parametrize("factor", [1, 0.3])
def test_a_forecast_that_is_a_multiple_of_the_measured_rate_has_that_multiple_of_its_noise(factor, monkeypatch):
    estimator = estimator_with(lambda searches: factor * searches.rate(10, 1), monkeypatch)
    by_owner = factor * (np.arange(300) < 210)
    expected = 0.7 * factor, *wilson_limits(0.7 * factor, trials_for(by_owner))
    assert estimator.estimate("invented", 1000, 1) == pytest.approx(expected, abs=1e-9 if factor == 1 else 1e-3)


def test_replicates_weigh_owners_by_the_bayesian_bootstrap(monkeypatch):
    seen = []
    estimator_with(lambda searches: seen.append(searches.weights) or 0.5, monkeypatch).estimate("invented", 1000, 1)
    weights = np.array(seen[1:])
    assert weights.shape == (32, 540)
    assert (weights[:, ::2] == weights[:, 1::2]).all()
    assert stats.kstest(weights[:, ::2].ravel(), "expon").pvalue > 0.01
    assert weights.mean(axis=1).std() < 0.03


@pytest.mark.parametrize(("fits", "is_known"), [(0, False), (15, False), (16, True), (17, True)])
def test_a_model_that_fails_in_most_replicates_is_worth_about_one_trial(fits, is_known, monkeypatch):
    chances = iter(range(fits + 1, -99, -1))

    def fickle(searches):
        if next(chances) <= 0:
            raise CannotFitError("it is fickle")
        return searches.rate(10, 1)

    found = estimator_with(fickle, monkeypatch).estimate("invented", 1000, 1)
    assert found.high - found.low == pytest.approx(0.1 if is_known else 0.85, abs=0.04)


@pytest.mark.parametrize("strength", [3, 5])
def test_the_recommended_interval_adds_the_models_error_to_the_sampling_noise(strength):
    trials = analysis_of(*normal_scores(200, 99, strength, failed=20)).estimator.trials
    estimator, model = Estimator(trials, 0, bias_per_decade=0.3), fitted(trials.searches, "recommended")
    assert ("tail" in model.weights) == (strength == 5)
    measured, error = estimator.estimate("exact", 100, 1), 0
    for decades in (0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 9, 12):
        size = round(100 * 10**decades)
        # No member is taken to expect under half a hit.
        members = np.maximum(0.9 * np.array(list(model.member_rates(size).values())), 0.5 / 181)
        error = max(error, model_error(decades, stats.norm.ppf(members).std(), 0.3, model.weights.get("tail", 0)))
        rate, low, high = widened(0.9 * model.rate(size, 1), estimator._forecast_trials("recommended", size, 1), error)
        expected = rate, min(low, measured.low), min(high, measured.high)
        # Between the powers of ten, a size is rounded.
        tolerance = 0.003 if decades % 1 else 1e-6
        assert estimator.estimate("recommended", size, 1) == pytest.approx(expected, rel=tolerance)


def test_members_that_all_expect_under_half_a_miss_do_not_disagree():
    estimator = Estimator(analysis_of(*normal_scores(100, 99, strength=9)).estimator.trials, seed=0)
    assert estimator._model_errors_by_decade()[3] == pytest.approx(model_error(1, 0, 0, 0.5))
    assert estimator.estimate("recommended", 1000, 1).low <= estimator.estimate("exact", 100, 1).low
    assert math.isclose(estimator.rate("recommended", 1000, 1), 1 - 0.9 * 0.5 / 101, rel_tol=1e-4)
