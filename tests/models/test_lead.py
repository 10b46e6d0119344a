"""The lead model, against its definition worked out probe by probe."""

import math
import sys

import numpy as np
import pytest
from scipy import stats

from riskscale.errors import CannotFitError
from riskscale.models.lead import _pace, _rarity, _rarity_of_best, lead
from riskscale.models.searches import NonMatches, Searches
from tests.models.samples import best_of, histogram_of, lists_of, normal_population, normal_quantiles, searches_of


def test_rarity_is_how_few_of_all_the_non_matches_reach_a_score():
    """The lists hold only 80 scores, so larger counts must come from the histogram."""
    scores = np.random.default_rng(0).permutation(normal_quantiles(20_000)).reshape(20, 1000)
    lists = NonMatches(best_of(scores, 20), np.full(20, 1000), histogram_of(scores, np.linspace(-3, 3, 601)))
    counts = np.array([1e-6, 0.01, 5, 50, 150, 5000, 19_000])
    assert np.exp(-_rarity(lists, stats.norm.isf(counts / 20_000))) == pytest.approx(counts, rel=0.02)
    most, least = _rarity(lists, np.array([np.inf, -np.inf]))
    assert 100 < most < np.inf
    assert least == pytest.approx(-math.log(20_000), abs=0.01)


def test_an_empty_place_in_a_list_is_as_common_as_a_score_can_be():
    scores = np.random.default_rng(0).permutation(normal_quantiles(20_000)).reshape(20, 1000)
    best = best_of(scores, 20)
    best[0, -1] = np.nan
    lists = NonMatches(best, np.full(20, 1000), histogram_of(scores, np.linspace(-3, 3, 601)))
    assert _rarity_of_best(lists, 1, 20)[0, -1] == pytest.approx(-math.log(20_000), abs=0.01)


def plain_pace(searches, step=1):
    """The mean of the two estimates, where the second gets up to half the weight as the misses pass ten."""
    lists = searches.non_matches
    weights = searches.weights[::step]
    best = _rarity(lists, lists.best[::step])
    leads = _rarity(lists, searches.mated[::step])[:, None] - best
    gaps = best[:, 0] - best[:, 1]
    next_to_lose = (leads[:, 1] > 0) & (leads[:, 1] < 5 * gaps.mean())
    # With no such probe, it is the mean gap, which counts as three probes.
    by_gaps = (weights[next_to_lose] @ gaps[next_to_lose] + 3 * gaps.mean()) / (weights[next_to_lose].sum() + 3)

    depth = best.shape[1]
    part = min(0.5, 4 / depth)
    is_best_in_part = np.outer(weights, stats.geom.pmf(np.arange(1, depth + 1), part))
    missed = np.average(leads[:, 0] < 0, weights=weights)
    lost_lead = np.quantile(leads, missed, weights=is_best_in_part, method="inverted_cdf")
    by_misses = max(0, lost_lead) / math.log(1 / part)
    trust = 0.5 * searches.misses / (searches.misses + 10)
    return trust * by_misses + (1 - trust) * by_gaps


def uneven_searches(strength, testers=200, probes=1000):
    """High scores gather on some probes, so that the pace is well under 1."""
    rng = np.random.default_rng(1)
    offsets = rng.normal(size=probes)
    mated = offsets + strength + normal_quantiles(probes)
    searches = searches_of(mated, offsets[:, None] + rng.normal(size=(probes, testers)))
    return searches.weighted(rng.exponential(size=probes))


def pace_of(searches):
    return _pace(searches, _rarity(searches.non_matches, searches.mated))


@pytest.mark.parametrize(("strength", "testers"), [(3, 200), (5.2, 200), (7, 200), (20, 200), (2, 6), (2.5, 11)])
def test_the_pace_comes_from_the_gaps_and_from_a_part_of_the_testers(strength, testers):
    searches = uneven_searches(strength, testers)
    assert pace_of(searches) == pytest.approx(plain_pace(searches), rel=0.007)
    assert pace_of(searches) < 0.95


def test_the_pace_of_many_probes_is_that_of_an_even_sample(monkeypatch):
    monkeypatch.setattr(sys.modules[lead.__module__], "_PACE_PROBES", 300)
    searches = uneven_searches(3)
    assert pace_of(searches) == pytest.approx(plain_pace(searches, step=4), rel=0.007)


def test_leads_are_used_up_as_fast_as_the_gallery_grows_if_scores_are_independent():
    assert pace_of(searches_of(*normal_population(3.5, 1, 3000, 100))) == pytest.approx(1, abs=0.06)


def test_the_pace_is_hardly_over_one_however_far_apart_the_best_scores_are():
    mated, scores = normal_population(30, 1, 500, 100)
    scores[:, 0] += 10
    best = best_of(scores)
    best[:, 2:] = best[:, 1:2]
    none = np.zeros(500, int)
    assert pace_of(Searches.of(mated, none, none, lists_of(best, 100))) == 1.1


@pytest.mark.parametrize("testers", [8, 200])
def test_a_mate_stays_first_until_its_lead_is_spent(testers):
    searches = uneven_searches(3.5, testers)
    lists = searches.non_matches
    leads = _rarity(lists, searches.mated) - _rarity(lists, lists.best[:, 0])
    first = searches.hits(searches.size, 1) > 0
    lasting = stats.lognorm(0.15, scale=np.maximum(leads[first], 1e-9) / pace_of(searches))
    model = lead(searches)
    for growth in (1.25, 2, 30, 1e4, 1e9):
        expected = searches.weights[first] @ lasting.sf(math.log(growth)) / searches.probes
        assert model.rate(1 + growth * testers, 1) == pytest.approx(expected, abs=5e-4)
    assert model.rank_one(searches.size) == pytest.approx(searches.rate(searches.size, 1))


def test_a_mate_that_ties_loses_its_half_when_the_gallery_has_grown_by_e():
    _, scores = normal_population(0, 1, 200, 100)
    model = lead(searches_of(scores.max(axis=1), scores))
    rates = [model.rate(1 + 100 * growth, 1) for growth in (1.2, math.e, 100)]
    assert rates == pytest.approx([0.5, 0.25, 0], abs=0.015)


@pytest.mark.parametrize("best", [np.ones((50, 8)), best_of(normal_population(0, 1, 50, 3)[1])])
def test_equal_scores_and_short_lists_give_no_leads(best):
    none = np.zeros(50, int)
    with pytest.raises(CannotFitError, match="too few, or nearly all equal"):
        lead(Searches.of(np.full(50, 9.0), none, none, lists_of(best, 100)))
