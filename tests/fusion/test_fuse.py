"""Fused scores against a short brute force."""

import os

import numpy as np
import pytest
import xarray as xr

from riskscale import fuse, run_audit
from riskscale.cli import main
from riskscale.fusion import job, writing
from riskscale.scan import regroup
from tests.fusion.cases import IDS, dataset, matrix, non_matches, opened, z_sum
from tests.oracles import BruteForce, features_dataset, score_matrix, scores_dataset


def test_the_default_adds_tail_probabilities_and_goes_on_past_the_last_non_match(tmp_path):
    a, b = matrix(0), matrix(1)
    a[0, 0], a[1, 1], b[0, 0], b[1, 1] = 8, 9, 0, 0
    fuse([dataset(a), dataset(-b, 5).assign_attrs(higher_is_better=False)], tmp_path / "f")
    fused = opened(tmp_path / "f").scores.values
    tails = [(non_matches(x).size - np.searchsorted(np.sort(non_matches(x)), x) - 0.5) / 22350 for x in (a, b)]
    counted = np.minimum(*tails) > 30 / 22350
    np.testing.assert_allclose(fused[counted], -np.log(tails[0][counted] * tails[1][counted]), atol=0.06)
    assert 2 < fused[1, 1] - fused[0, 0] < 5 and fused[0, 0] > 20  # A normal tail falls by about 3 a unit there.


def test_features_and_missing_scores_in_any_order_and_chunks(tmp_path, monkeypatch):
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
    fused = opened(tmp_path / "f")
    np.testing.assert_allclose(fused.scores, z_sum([a, b]), atol=1e-5)
    assert ([m.missing for m in found.matchers], found.missing) == ([155, 150], 6)
    assert fused.attrs["higher_is_better"] is True and "compared" not in fused and not found.warnings
    assert fused.site.values.tolist() == [0, 1] * 75 and fused.probe_subject.values.tolist() == IDS.tolist()

    dataset(a).to_zarr(tmp_path / "a.zarr", consolidated=False, encoding={"scores": {"chunks": (37, 51)}})
    monkeypatch.setattr(writing, "score_chunks", lambda *_: (64, 40))
    monkeypatch.setattr(writing, "_BATCH", 5)
    fuse([tmp_path / "a.zarr", features], tmp_path / "g", method="z", metric="euclidean")
    xr.testing.assert_equal(opened(tmp_path / "g"), fused)


@pytest.mark.system
def test_the_command_on_worker_processes(tmp_path, capsys):
    matrices = [matrix(0, size=30), matrix(1, size=30)]
    inputs = [str(tmp_path / "a.zarr"), str(tmp_path / "b.zarr")]
    for scores, path in zip(matrices, inputs, strict=True):
        dataset(scores).to_zarr(path, consolidated=False)
    assert main(["fuse", *inputs, "--out", str(tmp_path / "f"), "--method", "z", "--workers", "1"]) == 0
    assert "30 probes and 30 subjects" in capsys.readouterr().out
    np.testing.assert_allclose(opened(tmp_path / "f").scores, z_sum(matrices), atol=1e-5)


def test_a_gallery_that_is_regrouped_gives_the_same_scores_and_attributes(tmp_path, monkeypatch):
    matrices = [matrix(0, size=30), matrix(1, size=30)]
    monkeypatch.setattr(regroup, "_MOST_READS", 0)
    fuse([dataset(matrices[0]), dataset(matrices[1], 2, age=("gallery", np.arange(30)))], tmp_path / "f", method="z")
    fused = opened(tmp_path / "f")
    np.testing.assert_allclose(fused.scores, z_sum(matrices), atol=1e-5)
    assert fused.gallery_age.values.tolist() == list(range(30))


def test_a_mate_that_no_matcher_compared_is_no_miss(tmp_path, monkeypatch):
    """The probes 0, 1 and 25 are left out by one matcher, and 0 and 25 by both. The last probe has no mate."""
    inputs = []
    for seed, left_out in enumerate([[0, 1, 25], [0, 25]]):
        compared = np.ones((30, 29), bool)
        compared[left_out, left_out] = False
        scores = matrix(seed, size=30)[:, :29]
        inputs.append(scores_dataset(scores, IDS[:30], IDS[:29], compared=(("probe", "gallery"), compared)))
    monkeypatch.setattr(writing, "score_chunks", lambda *_: (20, 12))
    monkeypatch.setattr(writing, "_BATCH", 4)
    fusion = fuse(inputs, tmp_path / "f")
    assert (fusion.probes, fusion.subjects, fusion.missing) == (30, 29, 2)
    assert np.argwhere(~opened(tmp_path / "f").compared.values).tolist() == [[0, 0], [25, 25]]
    counts = run_audit(tmp_path / "f", tmp_path / "audit", sizes=29, target_fpirs=0.1).counts
    assert (counts.mated_probes, counts.failed_probes, counts.non_mated_probes) == (27, 0, 3)


def test_an_input_that_changes_meanwhile_is_an_error(tmp_path, monkeypatch):
    dataset(matrix(0, size=30)).to_zarr(tmp_path / "a.zarr", consolidated=False)

    def write_while_it_changes(*arguments):
        os.utime(tmp_path / "a.zarr" / "scores" / "c" / "0" / "0", (0, 0))
        return writing.write_scores(*arguments)

    monkeypatch.setattr(job, "write_scores", write_while_it_changes)
    with pytest.raises(OSError, match="changed while it was being read"):
        fuse([dataset(matrix(1, size=30)), tmp_path / "a.zarr"], tmp_path / "f")
    assert not (tmp_path / "f").exists()
