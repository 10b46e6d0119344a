"""The blend, as docs/forecasts.md states it."""

import numpy as np
import pytest

from riskscale.errors import CannotFitError
from riskscale.models import MODELS
from riskscale.models.recommended import Recommended
from tests.models.samples import counted, normal_population, searches_of


def with_misses(misses):
    mated, scores = normal_population(2, 0.6, 200, 60)
    best = scores.max(axis=1)
    return searches_of(np.where(np.arange(200) < misses, best - 0.2, best + np.abs(mated)), scores)


@pytest.mark.parametrize(
    ("misses", "weights"),
    [
        (0, {"lead": 0.5, "tail": 0.5}),
        (9, {"lead": 0.5, "tail": 0.5}),
        (13, {"lead": 0.7 * 0.5 + 0.3 * 0.64, "tail": 0.7 * 0.5, "latent": 0.3 * 0.36}),
        (21, {"lead": 0.64, "latent": 0.36}),
        (90, {"lead": 0.64, "latent": 0.36}),
    ],
)
def test_latent_takes_over_from_tail_between_10_and_20_misses(misses, weights):
    searches = with_misses(misses)
    blend = Recommended.fit(searches)
    assert blend.weights == pytest.approx(weights)
    for name, curve in blend.members.items():
        model = MODELS[name](searches)
        kept = model.rate(5000, 1) / model.rate(61, 1)
        assert curve(5000) == pytest.approx((1 - misses / 200) * kept)


def blend_of(weights, **rates):
    """Members with fixed rates, where 9 probes of 10 were found among 20 testers."""
    members = {name: lambda _, rate=rate: rate for name, rate in rates.items()}
    return Recommended(counted(np.arange(10) // 9, 20), members, dict(zip(rates, weights, strict=True)))


@pytest.mark.parametrize(("tail", "held"), [(0.89, 0.85), (0.84, 0.84), (0.71, 0.71), (0.2, 0.7)])
def test_the_tails_new_misses_are_within_a_factor_of_two_of_leads(tail, held):
    assert blend_of([1, 1], lead=0.8, tail=tail).member_rates(100) == pytest.approx({"lead": 0.8, "tail": held})
    assert blend_of([1, 1, 1], lead=0.8, tail=tail, latent=0.1).member_rates(100)["tail"] == pytest.approx(held)
    assert blend_of([1], tail=tail).member_rates(100) == {"tail": tail}


@pytest.mark.parametrize(("size", "new_share"), [(22, 1 / 21), (41, 1 / 2), (10**12, 1)])
def test_the_new_testers_defeat_half_a_probe_more_than_the_members_say(size, new_share):
    blend = blend_of([0.3, 0.1], lead=0.8, latent=0.4)
    assert blend.rate(size, 1) == pytest.approx(0.7 * (1 - new_share * 0.5 / 11))
    assert [blend.rate(measured, 1) for measured in (11, 21)] == pytest.approx([0.95, 0.9])


def test_latent_serves_alone_where_there_are_no_scores_however_few_the_misses():
    assert Recommended.fit(counted(np.array([0] * 50 + [1, 2, 9]), 20)).weights == {"latent": 1}
    with pytest.raises(CannotFitError, match="too few testers"):
        Recommended.fit(counted(np.zeros(50, int), 20))
