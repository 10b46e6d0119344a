"""Small cases whose answers can be worked out another way."""

import math

import numpy as np
import pytest
from scipy import special

from riskscale import run_audit
from riskscale.analysis import backtests
from riskscale.analysis.base import Analysis
from riskscale.analysis.estimator import Estimator, fitted
from riskscale.analysis.intervals import Z95
from riskscale.analysis.probes import ProbeSet
from riskscale.commands.folder import AuditFolder
from riskscale.models import binomial
from riskscale.models.histogram import Histogram
from riskscale.storage.location import Location
from tests.oracles import scores_dataset


@pytest.fixture(scope="module")
def analysis(tmp_path_factory):
    """Whole-number scores, so that some equal the threshold. A quarter of the probes fail."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("audit")
    scores = np.rint(rng.normal(0, 10, (200, 601)))
    np.fill_diagonal(scores, np.where(np.arange(200) % 4, np.rint(rng.normal(38, 10, 200)), np.nan))
    run_audit(scores_dataset(scores, np.arange(200), np.arange(601)), folder, sizes=[601], ranks=[1])
    return scores, Analysis(ProbeSet.of(AuditFolder(Location.of(folder)).summary()))


def test_a_score_at_the_threshold_is_accepted(analysis):
    scores, found = analysis
    mated, others = np.diag(scores), np.where(np.eye(200, 601), -np.inf, scores)
    assert (mated == 34).any() and (others.max(axis=1) == 34).any()
    row = next(found.open_set.rates(34, 601, 601, ()))
    assert (row.fpir, row.fnir) == pytest.approx(((others.max(axis=1) >= 34).mean(), 1 - (mated >= 34).mean()))


def test_the_pooled_model_accepts_a_score_at_the_threshold():
    histogram = Histogram(np.array([1.0, 2.0]), np.array([0, 90, 0, 10, 0.0]))
    assert binomial.no_alarm(histogram, 2, 3) == pytest.approx(0.9**3)


def test_the_open_set_curve_counts_failed_probes_as_misses(analysis):
    scores, found = analysis
    others = np.where(np.eye(200, 601), -np.inf, scores)
    mated, peaks = np.diag(scores), others.max(axis=1)
    hits = (mated >= peaks) / (1 + (others == mated[:, None]).sum(axis=1))
    expected = {(peaks >= level).mean(): 1 - (hits * (mated >= level)).mean() for level in peaks}
    fpir, fnir = found.open_set.curve()
    assert fnir == pytest.approx([expected[round(200 * rate) / 200] for rate in fpir])


def test_a_backtest_is_in_the_units_of_the_reported_rate(analysis, monkeypatch):
    found = analysis[1]
    truth, errors = found.probes.searches.rate(601, 1), iter([0.1, -0.02] * 5)
    monkeypatch.setattr(backtests, "rate_of", lambda *_: truth + next(errors))
    [test] = found.backtests.of("weibull")
    expected = 0.75 * np.array([truth, 0.04, math.sqrt((0.1**2 + 0.02**2) / 2)])
    assert (test.rate, test.bias, test.rmse) == pytest.approx(expected)


def test_drift_is_the_backtests_bias_in_probits_a_decade(analysis, monkeypatch):
    sample = analysis[1].probes
    monkeypatch.setattr(backtests, "rate_of", lambda *_: 0.5)
    [test] = backtests.Backtests(sample).of("recommended")
    expected = (special.ndtri(0.75 * 0.5) - special.ndtri(test.rate)) / math.log10(601 / test.testers)
    assert backtests.Backtests(sample).bias_per_decade == pytest.approx(expected)


def reach_below(estimator):
    """The square of the interval's lower half in probits, in which the errors add."""
    rate, low, _ = estimator.estimate("recommended", 60_100, 1)
    return (special.ndtri(rate) - special.ndtri(low)) ** 2 / Z95**2


def test_drift_and_disagreement_widen_an_interval(analysis, monkeypatch):
    trials = analysis[1].estimator.trials
    steady = Estimator(trials, 0)
    assert reach_below(Estimator(trials, 0, bias_per_decade=-0.5)) - reach_below(steady) == pytest.approx(0.2**2)

    spread = special.ndtri(
        0.75 * np.array([*fitted(trials.searches, "recommended").member_rates(60_100).values()])
    ).std()
    apart = reach_below(steady)
    monkeypatch.setattr("riskscale.analysis.intervals._PER_DISAGREEMENT", 0)
    assert apart - reach_below(Estimator(trials, 0)) == pytest.approx((0.36 * spread) ** 2)
