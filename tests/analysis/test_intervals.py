"""Intervals, backtests, capacities and warnings, as a user meets them."""

import numpy as np
import pytest
import xarray as xr
from scipy import special

from riskscale import InputError, predict, run_audit
from riskscale.analysis.intervals import effective_trials, owner_variance, wilson


def owner_tester(mated, scores, **others):
    variables = {"scores": (("probe", "gallery"), scores), "mated_scores": ("probe", mated), **others}
    return xr.Dataset(variables, attrs={"higher_is_better": True})


def codes(answers):
    return {notice.code for notice in answers.warnings}


def recommended(answers):
    return [p for p in answers.predictions if p.model == "recommended" and p.rank == 1]


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("audit")
    mated = rng.normal(5, 1.3, 600)
    data = owner_tester(mated, rng.normal(size=(600, 5000)).astype("f4"))
    return mated, folder, run_audit(data, folder, sizes=[5001, 5002, 5e4, 5e5, 5e6], ranks=[1], models=["all"])


def test_intervals_cover_the_truth_and_widen_with_distance(audited):
    mated, _, result = audited
    found = recommended(result)
    assert all(p.low < np.mean(special.ndtr(mated) ** (p.size - 1)) < p.high for p in found)
    assert (found[1].low, found[1].high) == pytest.approx((found[0].low, found[0].high), abs=1e-4)
    assert (np.diff([p.high - p.low for p in found[1:]]) > 0).all()
    assert all(p.low <= p.rate <= p.high for p in result.predictions)


def test_an_answer_does_not_depend_on_what_else_was_asked(audited):
    _, folder, result = audited
    assert recommended(predict(folder, sizes=[5e5])) == recommended(result)[3:4]


def test_every_model_is_backtested_from_a_tenth_and_a_hundredth(audited):
    result = audited[2]
    tests = {(test.model, test.testers): test for test in result.backtests}
    assert set(tests) == {(p.model, n) for p in result.predictions if p.model != "exact" for n in (500, 50)}
    assert tests["recommended", 500].rate == pytest.approx(result.measured.cmc[0].rate)
    assert tests["recommended", 500].draws == 10
    assert tests["recommended", 500].rmse < 0.03 < tests["johnson", 500].bias
    assert "beyond-backtest" in codes(result)
    assert "beyond-backtest" not in codes(predict(audited[1], sizes=[5e5]))


@pytest.mark.parametrize(("target", "rank"), [(0.95, 1), (0.6, 1), (0.9, 10)])
def test_the_largest_gallery_is_where_the_rate_crosses_the_target(audited, target, rank):
    [found] = predict(audited[1], ranks=[rank], target_rates=[target]).capacities
    for size, field in ((found.size, "rate"), (found.safe_size, "low")):
        at, past = predict(audited[1], sizes=[size, int(size * 1.011) + 1], ranks=[rank]).predictions[:2]
        assert getattr(at, field) >= target > getattr(past, field)


def test_copies_of_a_probe_add_no_confidence(tmp_path):
    rng = np.random.default_rng(1)
    mated, scores, rows = rng.normal(3, 1, 300), rng.normal(size=(300, 60)), np.repeat(np.arange(300), 20)
    once = run_audit(owner_tester(mated, scores), tmp_path / "a", sizes=[61, 200])
    copied = owner_tester(mated[rows], scores[rows], probe_subject=("probe", rows))
    again = run_audit(copied, tmp_path / "b", sizes=[61, 200])
    measured, forecast = ([p.high - p.low for p in pair] for pair in zip(*map(recommended, (once, again)), strict=True))
    assert measured[1] == pytest.approx(measured[0], abs=1e-9)
    assert 0.9 < forecast[1] / forecast[0] < 1.5
    assert once.backtests == ()


def test_a_flawless_matcher_is_not_called_perfect(tmp_path):
    rng = np.random.default_rng(2)
    result = run_audit(owner_tester(np.full(1000, 50.0), rng.normal(size=(1000, 99))), tmp_path, sizes=[100, 101, 1e6])
    measured, *beyond = recommended(result)
    assert (measured.rate, measured.high) == (1, 1)
    assert 3 / 1000 < 1 - measured.low < 4 / 1000
    assert all(p.low <= measured.low and p.rate < 1 for p in beyond)
    assert {"few-misses", "no-fit"} <= codes(result)


def test_failures_scale_the_forecast_and_its_interval(tmp_path):
    rng = np.random.default_rng(3)
    mated = np.where(np.arange(400) % 2, np.nan, 50)
    result = run_audit(owner_tester(mated, rng.normal(size=(400, 99))), tmp_path, sizes=[1000], target_rates=[0.6])
    [found] = recommended(result)
    assert (found.rate, found.low, found.high) == pytest.approx((0.5, 0.43, 0.55), abs=0.02)
    assert result.capacities[0].size is None


def test_rare_look_alikes_are_warned_of_and_forecast(tmp_path):
    rng = np.random.default_rng(4)
    scores = rng.normal(size=(500, 1000))
    scores[np.arange(250), rng.integers(0, 1000, 250)] = 9
    result = run_audit(owner_tester(np.full(500, 8.0), scores), tmp_path, sizes=[1e5])
    assert "poor-fit" in codes(result) and recommended(result)[0].low < 0.1


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"models": ["wiebull"]}, "unknown"), ({"target_rates": [95]}, "fractions"), ({"ranks": [1001]}, "1,000")],
)
def test_bad_questions_are_refused(audited, options, cause):
    with pytest.raises(InputError, match=cause):
        predict(audited[1], **options)


def test_the_closed_form_is_the_bootstrap_over_owners():
    rng = np.random.default_rng(5)
    probes = rng.integers(1, 30, 200)
    totals = rng.binomial(probes, rng.beta(4, 1, 200))
    draws = rng.integers(0, 200, (5000, 200))
    assert owner_variance(totals, probes) == pytest.approx((totals[draws].sum(1) / probes[draws].sum(1)).var(), rel=0.1)


@pytest.mark.parametrize("rate", [0.5, 0.9, 0.99])
def test_measured_intervals_cover_when_an_owners_probes_go_together(rate):
    rng, covered = np.random.default_rng(6), []
    for _ in range(1000):
        probes = rng.integers(1, 10, 150)
        totals = rng.binomial(probes, rng.beta(2 * rate, 2 * (1 - rate), 150))
        found = totals.sum() / probes.sum()
        _, low, high = wilson(found, effective_trials(found, owner_variance(totals, probes), 150))
        covered.append(low <= rate <= high)
    assert np.mean(covered) > 0.92
