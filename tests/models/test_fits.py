"""Least-squares fits, against known parameters and against another optimiser on points made another way."""

import sys

import numpy as np
import pytest
from scipy import optimize, special, stats

from riskscale.errors import CannotFitError
from riskscale.models import recommended
from riskscale.models.beta import Beta
from riskscale.models.latent import latent
from riskscale.models.weibull import Weibull
from tests.models.samples import counted, normal_population, searches_of, true_rate

LAWS = {
    Weibull: (lambda shape, scale: stats.weibull_min(shape, scale=scale), (0.3, 2e-4)),
    Beta: (stats.beta, (0.15, 20)),
}


def parameters(fit):
    return (fit.shape, np.exp(fit.log_scale)) if isinstance(fit, Weibull) else (fit.alpha, fit.beta)


@pytest.mark.parametrize("model", LAWS)
def test_a_fit_finds_the_law_that_made_the_risks(model):
    law, known = LAWS[model]
    rng = np.random.default_rng(0)
    risks = np.minimum(law(*known).rvs(50_000, random_state=rng), 1)
    fit = model.fit(counted(rng.binomial(10**6, risks), 10**6))
    assert parameters(fit) == pytest.approx(known, rel=0.05)
    assert fit.r2 > 0.999
    assert fit.rate(10_000, 5) == pytest.approx(law(*known).cdf(5 / 10_000), abs=0.01)


@pytest.mark.parametrize("model", LAWS)
@pytest.mark.parametrize("most_tied", [0, 3])
def test_a_fit_is_the_least_squares_on_the_points(model, most_tied):
    law, start = LAWS[model]
    rng = np.random.default_rng(1)
    above = rng.binomial(500, special.ndtr(-rng.normal(3, 0.8, 400)))
    tied = rng.integers(0, most_tied + 1, 400)
    counts = above + tied / 2
    risk = (np.unique(counts) + 0.5) / 501
    share = (counts <= np.unique(counts)[:, None]).mean(axis=1)
    best = optimize.minimize(
        lambda logs: ((law(*np.exp(logs)).cdf(risk) - share) ** 2).sum(), np.log(start), method="Nelder-Mead"
    )
    fit = model.fit(counted(above, 500, tied))
    assert parameters(fit) == pytest.approx(np.exp(best.x), rel=2e-3)
    assert fit.r2 == pytest.approx(1 - best.fun / (len(share) * share.var()), abs=1e-6)


def test_a_slow_latent_fit_converges_or_is_refused(monkeypatch):
    """One miss hardly fixes two parameters, and the fit creeps along a valley."""
    searches = counted(np.arange(1000) // 999, 50)
    assert latent(searches).rate(51, 1) == pytest.approx(0.999, abs=1e-5)
    monkeypatch.setattr(sys.modules[latent.__module__], "MOST_STEPS", 3)
    with pytest.raises(CannotFitError, match="did not converge"):
        latent(searches)


def test_the_blend_goes_on_without_the_latent_model(monkeypatch):
    monkeypatch.setattr(sys.modules[latent.__module__], "MOST_STEPS", 1)
    mated, scores = normal_population(4.5, 1.3)
    blend = recommended.Recommended.fit(searches_of(mated, scores))
    assert set(blend.members) == {"lead"}
    assert blend.rate(3000, 1) == pytest.approx(true_rate(mated, 3000, 1), abs=0.015)
