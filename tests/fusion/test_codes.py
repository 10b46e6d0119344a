"""Failure codes are found, real scores are not taken for them, and the fusion is as it would be with NaN."""

import numpy as np
import pytest

from riskscale import fuse
from riskscale.fusion import blocks, writing
from riskscale.fusion.codes import Limits, limits_of
from tests.fusion.cases import IDS, codes, dataset, matrix, message, opened, z_sum
from tests.oracles import features_dataset, scores_dataset

# Their middle is 1000, their spread is 5, and they reach 10 each way. The mates reach 30.
OTHERS = np.repeat(np.arange(990.0, 1011), 100)
MATED = np.repeat(np.arange(1011.0, 1031), 5)
USUAL = Limits(0, 4000)


def found(mated=(), others=(), method="tail"):
    """The limits, once these are put in place of some of the mated scores and beside the non-matches.

    Each new value gets a real one on the other side, which keeps the middle where it is.
    """
    sides = np.sign(np.unique(others) - 1000)
    balance = 1000 - sides * np.linspace(5.25, 5.75, len(sides))
    return limits_of(np.r_[mated, MATED[len(mated) :]], np.r_[OTHERS, others, balance], method)


def test_limits_include_themselves_and_none_is_no_limit():
    scores = np.array([-np.inf, -2, -1, 0, 3, 4, np.inf, np.nan])
    assert np.flatnonzero(Limits(-1, 3).failed(scores)).tolist() == [0, 1, 2, 4, 5, 6]
    assert np.flatnonzero(Limits(high=0).failed(scores)).tolist() == [3, 4, 5, 6]
    assert not Limits().failed(scores).any()
    assert Limits(-5, 3).within(Limits(0, 9)) == (0, 3)
    assert Limits(None, 3).within(Limits(-1, None)) == (-1, 3)
    assert Limits().within(Limits()) == (None, None)


def test_a_single_score_is_a_code_from_a_hundred_reaches():
    assert found() == USUAL
    assert found(others=[0, 4000]) == found(others=[-np.inf, -1e38, -9999, 9999, 1e38, np.inf]) == USUAL
    assert found(others=[1, 3999]) == (1000 - 99_900, 1000 + 299_900)
    assert found(mated=[-9999, 1e38]) == USUAL


def test_a_repeated_low_value_is_a_code_beyond_two_reaches():
    assert found(others=[979, 979]).low == found(mated=[979, 979]).low == 979
    assert found(others=[979, 979, 900, 900]).low == 979
    assert found(others=[980, 980]).low == -1000
    assert found(others=[979]).low == -1100


def test_a_common_high_value_is_a_code_though_the_mates_come_near_it():
    assert found(others=[1031] * 10).high == 1031
    assert found(others=[1031] * 9).high == 4100
    assert found(others=[1031] * 10 + [1015]).high == 1031
    assert found(others=[1031] * 10 + [1015.5]).high == 4100
    assert found(others=[1031] * 10 + [1100] * 10).high == 1031


def test_at_most_eight_values_are_near_codes():
    assert found(others=np.repeat(np.arange(971, 979), 2)).low == 978
    assert found(others=np.repeat(np.arange(970, 979), 2)).low == -2000
    assert found(others=np.repeat(np.arange(1041, 1049), 10)).high == 1041
    assert found(others=np.repeat(np.arange(1041, 1050), 10)).high == 5900


def test_a_high_value_that_mates_favour_is_the_top_score():
    assert found([1050] * 4, [1050] * 10).high == 1050  # 4% of the mates, and 0.47% of the others.
    assert found([1050] * 5, [1050] * 10).high == 6000
    assert found([1050] * 39, [1050] * 900).high == 1050  # 39% and 30%.
    assert found([1050] * 41, [1050] * 900).high == 6000


def test_a_low_value_that_mates_avoid_is_the_bottom_score():
    assert found([950] * 21, [950] * 900).low == 950  # 21% of the mates, and 30% of the others.
    assert found([950] * 19, [950] * 900).low == -4000


def test_far_scores_that_tell_mates_from_the_others_are_no_codes():
    assert found([1e6] * 50).high == 4000
    assert found([1e6] * 51).high is None
    assert found(1e6 + np.arange(8)).high == 4000
    assert found(1e6 + np.arange(9)).high is None
    assert found(1e6 + np.arange(9), 1e6 + np.arange(18)).high is None  # 9% and 0.85%.
    assert found(1e6 + np.arange(9), 1e6 + np.arange(20)).high == 4000


def test_only_z_takes_the_outside_of_a_shortlist_for_failures():
    outside = [-np.inf] * 18_900  # 90% of the non-matches.
    assert found([-np.inf] * 39, outside).low is None
    assert found([-np.inf] * 39, outside, "logistic").low is None
    assert found([-np.inf] * 39, outside, "z").low == found([-np.inf] * 41, outside).low == 0


def test_a_long_tail_has_no_limit():
    assert found([2000, 6000]).high == 501_000
    assert found([2000, 6001]).high is None


def test_few_scores_or_equal_ones_give_no_limits():
    none = np.empty(0)
    assert limits_of(none, np.arange(19.0), "z") == limits_of(MATED, np.zeros(50), "z") == (None, None)
    assert limits_of(none, np.arange(20.0), "z") == (9 - 900, 9 + 1000)


def test_a_matcher_that_says_only_yes_or_no_keeps_both():
    limits = limits_of(np.ones(30), np.repeat([-9999.0, 0, 1], [5, 100, 20]), "z")
    assert limits == (-100, 100)
    assert limits_of(np.empty(0), np.repeat([0.0, 1], 30), "z") == (-100, 100)


@pytest.mark.parametrize("scale", [np.positive, np.round, np.exp, lambda x: np.exp(8 * x), lambda x: np.maximum(x, 2)])
@pytest.mark.parametrize("size", [6, 30, 150])
def test_real_scores_are_not_taken_for_codes(scale, size):
    is_mate = np.eye(size, dtype=bool)
    for seed in range(20):
        scores = scale(matrix(seed, size=size))
        assert not limits_of(scores[is_mate], scores[~is_mate], "z").failed(scores).any()


@pytest.mark.parametrize(
    ("method", "code"),
    [("z", -9999), ("z", 1e38), ("z", -np.inf), ("z", 12), ("tail", 9999), ("tail", -12), ("logistic", 1e38)],
)
def test_codes_count_as_missing(tmp_path, method, code):
    first = matrix(0, size=60)
    second = dataset(matrix(1, size=60))
    failed = np.random.default_rng(2).random(first.shape) < 0.01
    failed[5, 5] = True
    fusion = fuse([dataset(np.where(failed, code, first)), second], tmp_path / "f", method=method)
    clean = fuse([dataset(np.where(failed, np.nan, first)), second], tmp_path / "g", method=method)
    np.testing.assert_array_equal(opened(tmp_path / "f").scores, opened(tmp_path / "g").scores)
    assert [(m.failure_codes, m.missing) for m in fusion.matchers] == [(failed.sum(), failed.sum()), (0, 0)]
    assert message(fusion, "failure-codes").startswith(f"{failed.sum()} scores of input 1")
    assert not clean.warnings


@pytest.mark.parametrize("seed", [3, 4, 5])
def test_a_high_code_does_not_hide_a_subjects_other_templates(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    subject = np.r_[np.arange(40), np.arange(30), np.arange(10)]
    distances = 20 + rng.normal(size=(40, 80)) - 3 * (np.arange(40)[:, None] == subject)
    distances[rng.random(distances.shape) < 0.03] = -1
    distances[[0, 1], [0, 41]] = -1
    distances[2, 39] = 9999
    real = np.where(np.isin(distances, [-1, 9999]), np.nan, distances)
    best = np.column_stack([np.fmax.reduce(-real[:, subject == n], axis=1) for n in range(40)])
    monkeypatch.setattr(blocks, "_TEMPLATES_AT_ONCE", 7)
    monkeypatch.setattr(writing, "score_chunks", lambda *_: (40, 25))
    other = matrix(1, size=40)
    coded = scores_dataset(distances, IDS[:40], IDS[subject], higher_is_better=False)
    fusion = fuse([dataset(other), coded], tmp_path / "f", method="z")
    np.testing.assert_allclose(opened(tmp_path / "f").scores, z_sum([other, best]), atol=1e-5)
    assert fusion.matchers[1].missing == np.isnan(best).sum()
    assert f"(up to -1, or from {-fusion.matchers[1].limits.low:.4g})" in message(fusion, "failure-codes")


def test_copies_among_features_are_real_and_a_far_vector_is_not(tmp_path):
    rng = np.random.default_rng(4)
    vectors = np.tile(rng.normal(size=(40, 64)), (2, 1)) + rng.normal(size=(80, 64))
    vectors[1:16] = vectors[40]
    vectors[39] = -9999
    features = features_dataset(vectors, np.tile(IDS[:40], 2))
    fusion = fuse([features, dataset(matrix(0, size=40))], tmp_path / "f", metric="euclidean")
    assert (fusion.matchers[0].failure_codes, codes(fusion)) == (40, ["failure-codes"])
    assert "(from " in message(fusion, "failure-codes")


def test_bssr1_has_codes_only_for_the_one_face_that_failed(public_data):
    for name, count in {"face_c": 517, "face_g": 0, "finger_left": 0, "finger_right": 0}.items():
        scores = np.load(public_data / "scores" / f"bssr1_{name}.npz")["scores"]
        is_mate = np.eye(517, dtype=bool)
        assert limits_of(scores[is_mate], scores[~is_mate], "z").failed(scores).sum() == count
