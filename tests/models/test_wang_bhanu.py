import numpy as np
import pytest
from scipy import stats

from riskscale.errors import CannotFitError
from riskscale.models.searches import NonMatches, Searches
from riskscale.models.wang_bhanu import _Mixture, _mixture, wang_bhanu
from tests.models.samples import histogram_of, normal_quantiles

NORMAL = normal_quantiles(400)


def test_a_mixture_adds_its_normal_laws():
    shares = np.array([0.3, 0.7])
    laws = stats.norm([1, 5], [0.5, 3])
    mixture = _Mixture(shares, laws.mean(), laws.std())
    scores = np.array([-2.5, 1.2, 9])
    assert mixture.densities(scores) / np.sqrt(2 * np.pi) == pytest.approx(shares * laws.pdf(scores[:, None]))
    assert mixture.above(scores) == pytest.approx(laws.sf(scores[:, None]) @ shares)


@pytest.mark.parametrize(
    "components",
    [
        [(1, 30, 3)],
        [(0.7, -0.2, 0.02), (0.3, 0.1, 0.04)],
        [(0.3, 0, 1), (0.4, 12, 2), (0.3, 25, 1.5)],
        [(0.25, 10, 1), (0.25, 20, 1), (0.25, 30, 1.5), (0.25, 40, 1)],
    ],
)
def test_the_components_are_found_and_no_more(components):
    shares, means, deviations = np.array(components).T
    scores = (means[:, None] + deviations[:, None] * NORMAL).ravel()
    order = np.argsort(scores)
    fit = _mixture(scores[order], np.repeat(shares, 400)[order] * 2.5)
    assert fit.shares == pytest.approx(shares, abs=1e-3)
    assert fit.means == pytest.approx(means, abs=0.01 * deviations.min())
    assert fit.deviations == pytest.approx(deviations, rel=0.015)


def test_a_second_component_must_gain_more_than_the_bic_asks():
    scores = np.sort(np.r_[NORMAL - 1.4, NORMAL + 1.4])
    two = np.log((stats.norm.pdf(scores, -1.4) + stats.norm.pdf(scores, 1.4)) / 2)
    gain = np.mean(two - stats.norm.logpdf(scores, 0, scores.std()))
    totals = np.arange(10, 2000)
    enough = totals[2 * gain * totals > 3 * np.log(totals)][0]
    found = [len(_mixture(scores, np.full(800, factor * enough / 800)).means) for factor in (0.9, 1.1)]
    assert found == [1, 2]


def test_codes_for_failure_and_repeated_scores_do_not_spoil_the_fit():
    scores = np.r_[-1e300, 1000 + NORMAL / 10, 1e300]
    fit = _mixture(scores, np.ones(402))
    assert np.abs(fit.means - 1000).max() <= 50 * 0.34
    assert fit.above(np.array([1000.0, 1000.1])) == pytest.approx(stats.norm.sf([0, 1]), abs=0.05)
    spikes = _mixture(np.array([3.0, 13]), np.array([500.0, 500]))
    assert spikes.deviations == pytest.approx([10 / 200] * 2)


@pytest.mark.parametrize("outlier", [2.0, np.inf])
def test_nearly_all_scores_equal_or_many_infinite_are_refused(outlier):
    counts = np.array([96.0, 4]) if outlier == 2 else np.array([90.0, 10])
    with pytest.raises(CannotFitError, match="equal or infinite"):
        _mixture(np.array([1, outlier]), counts)


@pytest.mark.parametrize("size", [2, 1000])
def test_the_rate_is_the_binomial_over_both_laws(size):
    """The mated scores come in no order, and one kind of them counts three times."""
    mated = np.r_[30 + 2 * NORMAL, 14 + 3 * NORMAL]
    weights = np.repeat([1.0, 3], 400)
    histogram = histogram_of(5 + 2 * normal_quantiles(20_000), np.linspace(-4, 14, 400))
    none = np.zeros(800, int)
    searches = Searches.of(mated, none, none, NonMatches(None, none + 25, histogram)).weighted(weights)
    expected = np.average(stats.norm.cdf(mated, 5, 2) ** (size - 1), weights=weights)
    assert wang_bhanu(searches).rate(size, 1) == pytest.approx(expected, abs=0.002)
