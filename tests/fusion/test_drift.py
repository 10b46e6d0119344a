"""``--mapping`` takes next month's scores, and refuses those of another matcher or scale."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

from riskscale import InputError, fuse
from riskscale.fusion.codes import Limits
from riskscale.fusion.drift import Drift, check_mapping, drift_of, misfit
from riskscale.fusion.mapping import Matcher, fitted
from riskscale.fusion.record import Fusion
from riskscale.fusion.sampling import Sample
from riskscale.inputs.dataset import open_dataset
from tests.fusion.cases import codes, dataset, matrix, opened

NORMAL = norm.ppf((np.arange(6000) + 0.5) / 6000)
MANY = 10**12  # People, with whom nothing is left to chance.
UNSTATED = open_dataset(dataset(np.eye(2)).drop_attrs())


def matcher_of(scores, method, name="old", **more):
    return replace(fitted(Matcher(name, None, True, fitted_without_codes=True), scores, method), **more)


def mapping_of(*scores, method="z"):
    return Fusion(method, tuple(matcher_of(own, method, f"may/{n}") for n, own in enumerate(scores)), MANY, MANY)


def checked(given, *scores, names="abc", inputs=None):
    samples = [
        Sample(replace(matcher, name=name), np.empty(0), own, None)
        for matcher, name, own in zip(given.matchers, names, scores, strict=False)
    ]
    return list(check_mapping(given, inputs or [UNSTATED] * len(scores), samples, MANY))


@pytest.mark.parametrize("method", ["tail", "z", "logistic"])
@pytest.mark.parametrize(("shift", "stretch"), [(0, 1), (-0.2, 1.2), (0.5, 0.6)])
def test_a_planted_drift_is_measured(method, shift, stretch):
    drift = drift_of(matcher_of(50 + 4 * NORMAL, method), 50 + 4 * (shift + stretch * NORMAL), method)
    assert (drift.shift, drift.stretch) == pytest.approx((shift, stretch), abs=0.015)


@pytest.mark.parametrize("scores", [np.round(NORMAL), np.exp(3 * NORMAL), np.maximum(NORMAL, 2)])
def test_tied_or_skewed_scores_do_not_drift_from_themselves(scores):
    drift = drift_of(matcher_of(scores, "tail"), scores, "tail")
    assert (drift.shift, drift.stretch) == pytest.approx((0, 1), abs=0.01)


def test_a_change_of_scale_is_seen_where_most_scores_are_zero():
    scores = np.where(NORMAL > 2.5, NORMAL, 0)
    assert drift_of(matcher_of(scores, "tail"), scores / 10, "tail").stretch < 0.3


@pytest.mark.parametrize("method", ["tail", "z"])
def test_few_or_equal_scores_show_only_a_shift(method):
    matcher = matcher_of(NORMAL, method)
    for scores in (np.linspace(0, 1, 19), np.full(50, 0.5), np.array([0.5])):
        drift = drift_of(matcher, scores, method)
        assert (drift.shift, drift.stretch) == (pytest.approx(0.5, abs=0.01), 1)
    for scores in (np.linspace(0, 1, 20), np.r_[0, 0, 0, np.ones(17)]):
        assert drift_of(matcher, scores, method).stretch < 0.9


def test_the_few_best_scores_do_not_decide():
    scores = NORMAL[30::60].copy()
    scores[-4:] = 50
    assert drift_of(matcher_of(NORMAL, "tail"), scores, "tail").stretch == pytest.approx(1, abs=0.05)


def test_recorded_limits_hold_unless_half_of_the_scores_are_past_them():
    matcher = matcher_of(NORMAL, "z", limits=Limits(None, 100))
    assert drift_of(matcher, np.array([0, 0, 0, 100, 100.0]), "z").shift == pytest.approx(0)
    assert drift_of(matcher, np.array([0, 0, 100, 100.0]), "z").shift == pytest.approx(50, abs=0.1)


def test_the_misfit_is_one_at_the_limits_beyond_two_standard_errors():
    chance = math.exp(0.6 / math.sqrt(2))
    for drift in (Drift(1.6), Drift(-1.6), Drift(0, 1.5 * chance), Drift(0.7, 1 / 1.5 / chance)):
        assert drift.misfit(0.3) == pytest.approx(1)
    assert (Drift(0.5, 1.1).misfit(0.3), Drift(3.6).misfit(0.3)) == (0, pytest.approx(3))
    assert Drift(0, 0).misfit(9) == Drift(0, -0.1).misfit(9) == Drift(1e30).misfit(9) > 1000


def test_chance_goes_by_the_people_of_both_samples():
    given = replace(mapping_of(NORMAL), probes=900, subjects=36)
    error = math.sqrt(1 / 64 + 1 / 36)
    assert misfit(given, given.matchers[0], NORMAL + 2, 64) == pytest.approx(2 - 2 * error, abs=0.001)
    assert misfit(given, given.matchers[0], np.empty(0), 64) == 0


def test_an_old_z_map_may_have_been_widened_by_codes():
    def found(stretch, method="z", *, is_old=True):
        given = mapping_of(NORMAL, method=method)
        return misfit(given, replace(given.matchers[0], fitted_without_codes=not is_old), stretch * NORMAL, MANY)

    assert found(0.27) == found(0.5) == 1
    assert found(0.58) == 1 and found(0.9) < 0.3
    assert min(found(0.26), found(1.6), found(0.5, is_old=False), found(0.5, "tail")) > 1


def test_a_mild_drift_warns_and_a_great_one_is_refused():
    given = mapping_of(NORMAL, 30 + 2 * NORMAL)
    assert not checked(given, NORMAL - 0.24, 30 + 2 * (NORMAL + 0.24))
    for shift in (0.26, 0.99):
        [notice] = checked(given, NORMAL, 30 + 2 * (1.1 * NORMAL + shift))
        assert notice.code == "mapping-drift"
        assert "of b differ from those of may/1" in notice.message
        assert f"was 30 and is now {30 + 2 * shift:.4g}, and they spread 1.1 times" in notice.message
    with pytest.raises(InputError, match=r"of b differ .* was 30 and is now 27.98\. .* fuse without mapping"):
        checked(given, NORMAL + 0.5, 30 + 2 * (NORMAL - 1.01))


def test_the_refusal_gives_distances_as_the_user_knows_them():
    skewed = np.sort(-np.exp(NORMAL + 3))
    given = Fusion("tail", (matcher_of(skewed, "tail", higher_is_better=False),), MANY, MANY)
    with pytest.raises(InputError, match=r"was 20\.\d+ and is now 2009\. "):
        checked(given, 100 * skewed)


def test_a_swap_is_told_the_right_order():
    scales = NORMAL, 10 + NORMAL, 5 * NORMAL
    with pytest.raises(InputError, match=r"in this order: c, a, b\."):
        checked(mapping_of(*scales), scales[1], scales[2], scales[0] + 0.99)
    with pytest.raises(InputError, match="Check that it is that matcher's"):
        checked(mapping_of(*scales), scales[1], scales[2], scales[0] + 1.01)


def test_a_swap_of_like_matchers_is_refused_if_the_other_order_is_clearly_right():
    given = mapping_of(NORMAL, NORMAL + 0.7)
    with pytest.raises(InputError, match="in this order: b, a"):
        checked(given, NORMAL + 0.7, NORMAL + 0.24)
    assert len(checked(given, NORMAL + 0.7, NORMAL + 0.26)) == 2
    assert len(checked(mapping_of(NORMAL, NORMAL + 0.3), NORMAL + 0.3, NORMAL + 0.1)) == 1


def test_a_swap_of_a_distance_and_a_similarity_is_seen_through():
    distances = np.exp(NORMAL / 2) + 8
    matchers = matcher_of(NORMAL + 3, "tail"), matcher_of(np.sort(-distances), "tail", higher_is_better=False)
    given = Fusion("tail", matchers, MANY, MANY)
    swapped = distances, np.sort(-NORMAL - 3)
    with pytest.raises(InputError, match="in this order: b, a"):
        checked(given, *swapped)
    with pytest.raises(InputError, match="Check that it is"):  # The first says that it holds no distances.
        checked(given, *swapped, inputs=[open_dataset(dataset(np.eye(2))), UNSTATED])


def test_only_names_can_show_a_swap_on_one_scale():
    given = mapping_of(NORMAL, NORMAL)
    [notice] = checked(given, NORMAL, NORMAL, names=["june/1", "june/0"])
    assert notice.code == "mapping-order"
    for names in (["june/0", "june/1"], ["june/1", "june/2"], ["june/", "june/0"], ["june/0", "june/0"]):
        assert not checked(given, NORMAL, NORMAL, names=names)


def test_scores_that_cannot_be_checked_are_told():
    given = mapping_of(NORMAL, NORMAL, NORMAL)
    notices = checked(given, np.empty(0), np.zeros(30), np.array([-0.1, 0.1]))
    assert [notice.code for notice in notices] == ["mapping-not-checked"] * 2


def test_an_old_map_that_was_fitted_to_high_codes_is_told():
    def notices(scores, **more):
        old = replace(matcher_of(scores, "tail", limits=Limits(-500, 500)), **more)
        return [notice.code for notice in checked(Fusion("tail", (old,), MANY, MANY), NORMAL)]

    assert notices(np.r_[NORMAL, 9999], fitted_without_codes=False) == ["mapping-of-codes"]
    assert notices(np.r_[-9999, NORMAL], fitted_without_codes=False) == notices(np.r_[NORMAL, 9999]) == []


@pytest.mark.parametrize("method", ["tail", "z", "logistic"])
def test_a_mapping_with_only_the_first_fields_is_applied_and_checked(tmp_path, method):
    fuse([dataset(matrix(0, size=80)), dataset(50 + 10 * matrix(1, 1, 80))], tmp_path / "may", method=method)
    group = json.loads((tmp_path / "may" / "zarr.json").read_text())
    record = group["attributes"]["fusion"]
    del record["warnings"]
    for matcher in record["matchers"]:
        del matcher["limits"], matcher["failure_codes"], matcher["fitted_without_codes"]
    (tmp_path / "may" / "zarr.json").write_text(json.dumps(group))

    june = [matrix(2, size=40) * 1.1, 51 + 10 * matrix(3, size=40)]
    june[1][0, 1] = np.nan
    expected = 0
    for m, scores in zip(record["matchers"], june, strict=True):
        values = np.interp(scores, m["scores"], m["values"])
        values += m["slopes"][0] * np.minimum(scores - m["scores"][0], 0)
        values += m["slopes"][1] * np.maximum(scores - m["scores"][-1], 0)
        expected += m["weight"] * np.nan_to_num(values, nan=m["if_missing"])
    june[1][0, 1] = -1e6
    assert codes(fuse(list(map(dataset, june)), tmp_path / "june", mapping=tmp_path / "may")) == ["failure-codes"]
    np.testing.assert_allclose(opened(tmp_path / "june").scores, expected, rtol=1e-6, atol=1e-6)
    with pytest.raises(InputError, match="in this order: input 2, input 1"):
        fuse(list(map(dataset, june[::-1])), tmp_path / "x", mapping=tmp_path / "may")
    with pytest.raises(InputError, match="scores of input 2 differ"):
        fuse([dataset(june[0]), dataset(june[1] / 100)], tmp_path / "x", mapping=tmp_path / "may")
    assert not (tmp_path / "x").exists()


def test_the_searches_of_one_person_may_stray_and_keep_the_recorded_limits(tmp_path):
    fuse([dataset(matrix(0, size=60)), dataset(matrix(1, size=60))], tmp_path / "may", method="z")
    june = matrix(2, size=10) + 2
    june[0, 1] = -9999
    june = dataset(june).isel(gallery=slice(2)).assign(probe_subject=("probe", ["s0"] * 10))
    fusion = fuse([june, june], tmp_path / "june", mapping=tmp_path / "may")
    assert [matcher.failure_codes for matcher in fusion.matchers] == [1, 1]
