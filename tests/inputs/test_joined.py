"""Probes, gallery and distractors from separate inputs, against a brute force."""

import numpy as np
import pytest
import xarray as xr

from riskscale import InputError, plan, run_audit, train_tbt
from riskscale.cli import main
from tests.oracles import BruteForce, features_dataset, score_matrix, scores_dataset

RNG = np.random.default_rng(0)
PEOPLE = RNG.normal(size=(60, 12))
ENROLLED, SEARCHED = RNG.permutation(np.arange(90) % 45), RNG.integers(60, size=70)
GALLERY, PROBES = (PEOPLE[who] + 0.8 * RNG.normal(size=(len(who), 12)) for who in (ENROLLED, SEARCHED))
STRANGERS, LABELLED = RNG.normal(size=(80, 12)).astype("f4"), RNG.integers(-9, 9, (30, 12), dtype="i1")
QUICK = {"sizes": 10, "ranks": 1, "target_rates": [], "target_fpirs": 0.5}


def assert_counts(out, brute):
    scan = xr.open_zarr(out / "scan.zarr", consolidated=False)
    np.testing.assert_allclose(scan.mated_score, brute.mated, rtol=1e-12)
    np.testing.assert_allclose(scan.best_score, brute.best(32), rtol=1e-12)
    np.testing.assert_array_equal([scan.above, scan.testers], [brute.above, brute.testers])


def test_files_stores_and_arrays_join_as_one_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = np.array([f"x{n // 2}" for n in range(30)])
    features_dataset(GALLERY, ENROLLED).chunk(sample=7).to_zarr("gallery.zarr", consolidated=False)
    np.savez("probes.npz", features=PROBES, subject=SEARCHED.astype(str), site=SEARCHED % 2 * 1.0)
    np.save("more.npy", STRANGERS)
    np.savez("named.npz", features=LABELLED, subject=labels)
    subjects = np.concatenate([ENROLLED.astype(str), [f"d{n}" for n in range(80)], labels])
    scores = score_matrix(PROBES, np.concatenate([GALLERY, STRANGERS, LABELLED]), "cosine")
    brute = BruteForce.of(scores, SEARCHED.astype(str), subjects)

    command = "audit gallery.zarr --probes probes.npz --distractors more.npy named.npz --out a --sizes 10 --by site"
    assert main(command.split()) == 0
    assert_counts(tmp_path / "a", brute)
    assert main(command.replace(" named.npz", "").split()) == 2  # It is another input.
    others = {"probes": (PROBES, SEARCHED), "distractors": [STRANGERS, (LABELLED, labels)]}
    result = run_audit((GALLERY, ENROLLED), "b", **others, **QUICK)
    assert_counts(tmp_path / "b", brute)
    assert (result.counts.gallery_size, result.counts.non_mated_probes) == (140, (SEARCHED >= 45).sum())
    assert plan((GALLERY, ENROLLED), **others).comparisons == scores.size


def test_distractors_alone_leave_the_probes_as_they_were(tmp_path):
    model = train_tbt(features_dataset(GALLERY, ENROLLED), tmp_path / "model", method="eigenfaces", dim=6)
    run_audit((PROBES, SEARCHED), tmp_path / "a", distractors=STRANGERS, transform=tmp_path / "model", **QUICK)
    first = np.isin(np.arange(70), np.unique(SEARCHED, return_index=True)[1])
    vectors = (model.transform(x).astype("f4") for x in (PROBES[~first], np.concatenate([PROBES[first], STRANGERS])))
    brute = BruteForce.of(score_matrix(*vectors, "euclidean"), SEARCHED[~first], np.r_[SEARCHED[first], 100:180])
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "a/scan.zarr", consolidated=False).above, brute.above)


def test_an_id_in_both_files_is_one_sample_only_if_it_can_be(tmp_path):
    def numbered(features, subject):
        return features_dataset(features, subject, sample_id=("sample", np.arange(len(subject))))

    gallery = numbered(GALLERY, ENROLLED)
    run_audit(gallery, tmp_path / "same", probes=gallery, **QUICK)
    scores = score_matrix(GALLERY, GALLERY, "cosine") + np.diag(np.full(90, np.nan))
    assert_counts(tmp_path / "same", BruteForce.of(scores, ENROLLED, ENROLLED))
    run_audit(gallery, tmp_path / "apart", probes=numbered(PROBES, SEARCHED), **QUICK)
    assert_counts(tmp_path / "apart", BruteForce.of(score_matrix(PROBES, GALLERY, "cosine"), SEARCHED, ENROLLED))


@pytest.mark.parametrize("kind", ["features", "scores"])
def test_a_probe_does_not_meet_its_own_templates_from_its_camera(tmp_path, kind):
    rng, scores = np.random.default_rng(1), score_matrix(PROBES, GALLERY, "cosine")
    of_probes, of_gallery = rng.choice([1, 2, np.nan], 70, p=[0.45, 0.45, 0.1]), rng.integers(1, 3, 90)
    if kind == "features":
        data = features_dataset(GALLERY, ENROLLED, camera=("sample", of_gallery))
        probes = features_dataset(PROBES, SEARCHED, camera=("sample", of_probes))
    else:
        cameras = {"Camera": ("probe", of_probes), "gallery_camera": ("gallery", of_gallery)}
        data, probes = scores_dataset(scores, SEARCHED, ENROLLED, **cameras), None
    result = run_audit(data, tmp_path, probes=probes, ignore_same="camera", **QUICK)
    own = SEARCHED[:, None] == ENROLLED
    ignored = own & (of_probes[:, None] == of_gallery)
    kept = ~own.any(axis=1) | (own & ~ignored).any(axis=1)
    assert_counts(tmp_path, BruteForce.of(np.where(ignored, np.nan, scores)[kept], SEARCHED[kept], ENROLLED))
    counts = result.counts
    assert (counts.probes, counts.left_out_probes, counts.failed_probes) == (70, (~kept).sum(), 0)
    assert counts.left_out_probes and counts.non_mated_probes == (SEARCHED >= 45).sum()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"distractors": STRANGERS[:, :5]}, "5 features in .* and 12 in"),
        ({"probes": scores_dataset(np.eye(3), range(3), range(3))}, "holds scores"),
        ({"probes": PROBES}, "subject"),
        ({"ignore_same": "day"}, "ignore_same='day' is not an attribute of the probes. They have: site"),
        ({"ignore_same": "site"}, "Every probe has the same site as all of its mates"),
        ({"leave_out": -1}, "No sample has the label '-1'"),
    ],
)
def test_refusals(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        run_audit(features_dataset(GALLERY, ENROLLED, site=("sample", ENROLLED % 2)), tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())
