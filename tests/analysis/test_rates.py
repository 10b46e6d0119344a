"""The measured rates, and which forecasts and fits are reported."""

from dataclasses import astuple

import numpy as np
import pytest

from riskscale.analysis import rates
from riskscale.analysis.base import Analysis
from riskscale.analysis.probes import ProbeSet
from riskscale.models import ALWAYS, MODELS
from tests.analysis.by_hand import analysis_of, gallery_of, normal_scores, with_counts
from tests.oracles import BruteForce


@pytest.mark.parametrize("digits", [0, 9])
def test_the_cmc_gives_ties_at_random_at_best_and_at_worst(digits):
    mated, others = (scores.round(digits) for scores in normal_scores(40, 12, 1, failed=8))
    analysis = analysis_of(mated, others)
    cmc = rates.measured(analysis).cmc
    truth = BruteForce([], mated[8:], others[8:])
    assert [point.rank for point in cmc] == list(range(1, 14))
    for point in cmc:
        at_random = np.clip((point.rank - truth.above) / (truth.tied + 1), 0, 1)
        expected = np.array([at_random, at_random > 0, at_random == 1]).sum(axis=1) / 40
        assert (point.rate, point.best, point.worst) == pytest.approx(expected)
        assert (point.low, point.high) == analysis.estimator.estimate("exact", 13, point.rank)[1:]


def test_the_cmc_has_100_ranks_and_those_asked_for_as_far_as_the_lists_reach():
    scores = with_counts([0, 3, 140], 150)
    found = rates.measured(analysis_of(*scores, {"ranks": [5, 130]}))
    assert [point.rank for point in found.cmc] == [*range(1, 101), 130]
    listed = rates.measured(analysis_of(*scores, listed=5))
    assert ([point.rank for point in listed.cmc], listed.eer) == ([1, 2, 3, 4, 5], None)


def test_the_eer_counts_failures_and_not_strangers():
    """At a threshold of 7.5, two non-matches in ten are accepted, and one mate in five is lost because it failed."""
    analysis = analysis_of([np.nan, 7.5, 7.5, 20, 20, 0], np.tile(np.arange(10), (6, 1)), strangers=[5])
    assert rates.measured(analysis).eer == pytest.approx(0.2)
    assert astuple(rates.counts(analysis)) == (6, 5, 1, 1, 0, 5, 11, 64)


def test_the_published_fits_are_reported_if_they_exist():
    analysis = analysis_of(*normal_scores(100, 50, 2))
    weibull, beta = (MODELS[name](analysis.probes.searches) for name in ("weibull", "beta"))
    found = rates.fits(analysis)
    assert astuple(found.weibull) == pytest.approx(
        (weibull.shape, np.exp(weibull.log_scale), weibull.log_scale, weibull.r2)
    )
    assert astuple(found.beta) == astuple(beta)
    assert astuple(rates.fits(analysis_of(*with_counts([0, 1], 5)))) == (None, None)


def test_every_model_answers_every_question_but_exact_stops_at_the_measured_size():
    analysis = analysis_of(
        *with_counts([0, 0], 500), {"sizes": [9, 501, 502], "ranks": [600, 700], "models": ["johnson"]}
    )
    models = [*ALWAYS, "johnson"]
    cases = {(name, size, rank) for name in models for size in (9, 501, 502) for rank in (600, 700)}
    found = {(row.model, row.size, row.rank) for row in rates.predictions(analysis)}
    assert found == cases - {("exact", 502, 600), ("exact", 502, 700)}
    assert [test.model for test in rates.backtests(analysis)] == [name for name in models if name != "exact"]


def test_a_gallery_without_labels_has_no_rates():
    summary = gallery_of(normal_scores(20, 19)[1])
    analysis = Analysis(ProbeSet.of(summary))
    assert (astuple(rates.measured(analysis)), astuple(rates.fits(analysis))) == (((), None), (None, None))
