"""The models that are fitted to the exact rank-1 curve: latent, probit and classexreg."""

import numpy as np
import pytest
from scipy import optimize, special

from riskscale.errors import CannotFitError
from riskscale.models.binomial import grid_hits, grid_shares, on_grid
from riskscale.models.classexreg import classexreg
from riskscale.models.extension import end_of_curve
from riskscale.models.latent import latent
from riskscale.models.probit import probit
from tests.models.samples import counted, normal_quantiles, true_rate, without_noise

NORMAL = normal_quantiles(600)
TWO_KINDS = np.r_[4.5 + 0.5 * NORMAL, 2 + 0.5 * NORMAL[1::3]]


def normal_rate(mean, deviation, size):
    nodes, weights = np.polynomial.hermite_e.hermegauss(150)
    return weights @ special.ndtr(mean + deviation * nodes) ** (size - 1) / weights.sum()


@pytest.mark.parametrize(("mean", "deviation"), [(-2.5, 0.7), (1, 0.3), (4, 1), (8, 0.8)])
def test_the_grid_integrates_a_normal_law(mean, deviation):
    shares = grid_shares(mean, deviation)
    sizes = np.array([2, 3, 100, 10**6])
    misses = [1 - normal_rate(mean, deviation, size) for size in sizes]
    assert shares.sum() == pytest.approx(1)
    assert 1 - grid_hits(sizes) @ shares == pytest.approx(misses, rel=0.005, abs=1e-12)
    assert [1 - on_grid(shares).rate(size, 1) for size in sizes] == pytest.approx(misses, rel=0.005, abs=1e-12)


@pytest.mark.parametrize(("mean", "deviation", "testers"), [(4, 1, 100), (2, 0.2, 30), (3, 3, 100), (1, 1, 5)])
def test_latent_finds_the_normal_law_that_made_the_risks(mean, deviation, testers):
    mated = mean + deviation * NORMAL
    model = latent(without_noise(mated, testers))
    for size, rank in ((2, 1), (10 * testers, 1), (1000 * testers, 1), (1000 * testers, 5)):
        assert model.rate(size, rank) == pytest.approx(true_rate(mated, size, rank), abs=0.002)


def test_latent_is_the_weighted_least_squares_where_risks_are_not_normal():
    searches = without_noise(TWO_KINDS, 100)
    sizes, rates, weights = end_of_curve(searches)

    def residuals(law):
        return np.sqrt(weights) * (grid_hits(sizes) @ grid_shares(*law) - rates)

    best = optimize.least_squares(residuals, [3, 1], xtol=1e-14, ftol=1e-14, gtol=1e-14).x
    assert latent(searches).shares == pytest.approx(grid_shares(*best), abs=2e-6)


def test_the_probit_line_is_the_least_squares_through_the_measured_rate():
    searches = without_noise(TWO_KINDS, 100)
    sizes, rates, _ = end_of_curve(searches)

    def line(size, slope):
        return special.ndtri(rates[-1]) + slope * np.log10(size / 101)

    [slope], _ = optimize.curve_fit(line, sizes, special.ndtri(rates))
    for size in (150, 10**6):
        assert probit(searches).rate(size, 1) == pytest.approx(special.ndtr(line(size, slope)))


def test_the_probit_line_is_level_if_every_miss_is_hopeless():
    assert probit(counted(np.array([0, 0, 0, 50]), 50)).rate(10**9, 1) == pytest.approx(0.75)


@pytest.mark.parametrize("mated", [TWO_KINDS, 3 + NORMAL, 2 + 0.25 * NORMAL, -1 + 2 * NORMAL])
def test_classexreg_follows_any_smooth_law_of_risks(mated):
    model = classexreg(without_noise(mated, 100, probes=10_000))
    assert model.shares.min() >= 0
    assert model.shares.sum() == pytest.approx(1)
    for size, tolerance in ((2, 5e-4), (30, 5e-4), (101, 5e-4), (300, 0.01)):
        assert model.rate(size, 1) == pytest.approx(true_rate(mated, size, 1), abs=tolerance)


@pytest.mark.parametrize(("probes", "testers"), [(10, 19), (3000, 499)])
def test_classexreg_claims_no_risk_rarer_than_one_in_all_the_comparisons(probes, testers):
    model = classexreg(counted(np.zeros(probes, int), testers))
    typical = model.shares @ -special.ndtri(model.risks)
    assert typical == pytest.approx(-special.ndtri(1 / (probes * (testers + 1))), abs=0.051)


def test_classexreg_follows_mates_that_are_nearly_always_last():
    mated = np.r_[2 + 0.25 * NORMAL, -3.2 + 0.25 * NORMAL]
    model = classexreg(without_noise(mated, 100, probes=10_000))
    assert model.rate(2, 1) == pytest.approx(true_rate(mated, 2, 1), abs=5e-4)


def test_classexreg_needs_six_subjects_and_every_rank():
    above = np.array([0, 0, 1])
    assert classexreg(counted(above, 5)).rate(6, 1) == pytest.approx(2 / 3, abs=0.05)
    for testers in (3, 4):
        with pytest.raises(CannotFitError, match="fewer than six"):
            classexreg(counted(above, testers))
    with pytest.raises(CannotFitError, match="beyond the candidate lists"):
        classexreg(counted(above, 50, censored=above > 0))
