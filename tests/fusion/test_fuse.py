"""Fused scores against a short brute force."""

import logging

import numpy as np
import pytest
import xarray as xr

from riskscale import InputError, fuse, run_audit
from riskscale.cli import main
from riskscale.fusion import job
from tests.oracles import BruteForce, features_dataset, score_matrix, scores_dataset

IDS = np.array([f"s{n}" for n in range(150)], object)
QUICK = {"sizes": 150, "ranks": 1, "target_fpirs": 0.1}


def matrix(seed, strength=2.5):
    return np.random.default_rng(seed).normal(size=(150, 150)) + strength * np.eye(150)


def dataset(scores, seed=None, **more):
    rows, columns = (
        np.arange(150) if seed is None else np.random.default_rng([seed, n]).permutation(150) for n in (0, 1)
    )
    return scores_dataset(scores[rows][:, columns], IDS[rows], IDS[columns], **more)


def opened(store):
    return xr.open_zarr(store, consolidated=False, chunks=None).load()


def non_matches(scores):
    return scores[~np.eye(150, dtype=bool) & ~np.isnan(scores)]


def test_the_default_adds_tail_probabilities_and_goes_on_past_the_last_non_match(tmp_path):
    a, b = matrix(0), matrix(1)
    a[0, 0], a[1, 1], b[0, 0], b[1, 1] = 8, 9, 0, 0
    fuse([dataset(a), dataset(-b, 5).assign_attrs(higher_is_better=False)], tmp_path / "f")
    fused = opened(tmp_path / "f").scores.values
    tails = [(non_matches(x).size - np.searchsorted(np.sort(non_matches(x)), x) - 0.5) / 22350 for x in (a, b)]
    counted = np.minimum(*tails) > 30 / 22350
    np.testing.assert_allclose(fused[counted], -np.log(tails[0][counted] * tails[1][counted]), atol=0.06)
    assert 2 < fused[1, 1] - fused[0, 0] < 5 and fused[0, 0] > 20  # A normal tail falls by about 3 a unit there.


def test_features_and_missing_scores_in_any_order_chunks_and_workers(tmp_path, monkeypatch):
    rng = np.random.default_rng(2)
    vectors, subject = np.tile(rng.normal(size=(150, 8)), (3, 1)) + rng.normal(size=(450, 8)), np.tile(IDS, 3)
    vectors[303], a = np.nan, matrix(0)
    a[3, :5] = a[:, 7] = np.nan
    order = rng.permutation(450)
    features = features_dataset(
        vectors[order], subject[order], enrolled=("sample", order < 300), site=("sample", order % 2)
    )
    b = BruteForce.of(score_matrix(vectors[300:], vectors[:300], "euclidean"), IDS, subject[:300])
    b = np.where(np.eye(150), b.mated, b.others)
    found = fuse([dataset(a), features], tmp_path / "f", method="z", metric="euclidean")
    z = [np.nan_to_num((x - non_matches(x).mean()) / non_matches(x).std()) for x in (a, b)]
    fused = opened(tmp_path / "f")
    np.testing.assert_allclose(fused.scores, np.where(np.isnan(a) & np.isnan(b), np.nan, sum(z)), atol=1e-5)
    assert ([m.missing for m in found.matchers], found.missing) == ([155, 150], 6)
    assert fused.site.values.tolist() == [0, 1] * 75 and fused.probe_subject.values.tolist() == IDS.tolist()

    dataset(a).chunk(probe=7, gallery=11).to_zarr(tmp_path / "a.zarr", consolidated=False)
    monkeypatch.setattr(job, "score_chunks", lambda *_: (64, 40))
    monkeypatch.setattr(job, "_BATCH", 5)
    fuse([tmp_path / "a.zarr", features], tmp_path / "g", method="z", metric="euclidean", workers=1)
    xr.testing.assert_equal(opened(tmp_path / "g"), fused)


def test_a_recorded_mapping_is_applied_to_next_month(tmp_path, capsys):
    for number in range(4):
        dataset(matrix(number) * (1 + number // 2)).to_zarr(tmp_path / f"{number}.zarr", consolidated=False)
    inputs = [str(tmp_path / f"{number}.zarr") for number in range(4)]
    assert main(["fuse", *inputs[:2], "--out", str(tmp_path / "may"), "--method", "logistic"]) == 0
    assert "150 probes and 150 subjects" in capsys.readouterr().out
    fuse(inputs[2:], tmp_path / "june", mapping=tmp_path / "may")
    expected = 0
    for m, scores in zip(
        opened(tmp_path / "may").attrs["fusion"]["matchers"], (2 * matrix(2), 2 * matrix(3)), strict=True
    ):
        beyond = m["slopes"][1] * np.maximum(scores - m["scores"][-1], 0)
        expected += m["weight"] * (np.interp(scores, m["scores"], m["values"]) + beyond)
    np.testing.assert_allclose(opened(tmp_path / "june").scores, expected, rtol=1e-6)
    with pytest.raises(InputError, match="is for 2 matchers"):
        fuse(inputs, tmp_path / "x", mapping=tmp_path / "may")
    with pytest.raises(InputError, match="holds no mapping"):
        fuse(inputs[:2], tmp_path / "x", mapping=inputs[0])


def test_logistic_weights_ignore_noise_and_never_see_their_own_owners(tmp_path, caplog):
    a, b, noise = matrix(0), matrix(1), matrix(2, 0)
    with caplog.at_level(logging.WARNING):
        found = fuse([dataset(x) for x in (a, b, noise)], tmp_path / "f", method="logistic")
    assert found.matchers[2].weight < 0.2 and "input 3 looks no better than chance" in caplog.text
    a[0, 0], noise[0, 0] = -3, 50  # This moves the weights of every fold but its own.
    fuse([dataset(x) for x in (a, b, noise)], tmp_path / "g", method="logistic")
    same = (opened(tmp_path / "f").scores == opened(tmp_path / "g").scores).values[:, 1:].all(axis=1)
    assert same[0] and 15 < same.sum() < 50


def test_a_mate_that_no_matcher_compared_is_no_miss(tmp_path):
    compared = np.ones((150, 150), bool)
    compared[[0, 1], [0, 1]] = False
    first = dataset(matrix(0), compared=(("probe", "gallery"), compared.copy()))
    compared[1, 1] = True
    fuse([first, dataset(matrix(1), compared=(("probe", "gallery"), compared))], tmp_path / "f")
    counts = run_audit(tmp_path / "f", tmp_path / "audit", **QUICK).counts
    assert (counts.mated_probes, counts.failed_probes, counts.non_mated_probes) == (149, 0, 1)


def test_inputs_that_do_not_line_up_are_refused(tmp_path):
    a, twice = dataset(matrix(0)), np.repeat(IDS[:75], 2)
    named = a.assign(probe_id=("probe", np.arange(150)))
    cases = {
        "subjects do not line up: 1 of input 1 are not in input 2, such as 's0'": (a, a.isel(gallery=slice(1, None))),
        "probes do not line up: 2 of input 2 .* 's148', 's149'": (a.isel(probe=slice(148)), a),
        "have several probes": (
            a.assign(probe_subject=("probe", twice)),
            a.assign(probe_subject=("probe", twice[::-1])),
        ),
        "one subject in input 1 and another": (named, named.assign(probe_subject=("probe", IDS[::-1]))),
        "all equal": (a, dataset(np.zeros((150, 150)))),
        "does not state its score direction": (a, a.drop_attrs()),
        "from 2 to 16": (a,),
    }
    for message, inputs in cases.items():
        with pytest.raises(InputError, match=message):
            fuse(list(inputs), tmp_path / "f")
    assert not (tmp_path / "f").exists()
