"""A sample whose subject is NULL takes no part, and the results are those of the input without it."""

import numpy as np
import pytest
import xarray as xr

from riskscale import TBT, InputError, apply_tbt, evaluate_tbt, plan, run_audit, train_tbt
from riskscale.inputs import ids
from riskscale.inputs.joined import join
from riskscale.options.audit import Selection
from riskscale.runtime.pieces import Site
from riskscale.scan import gallery
from riskscale.scan.index import build_index
from riskscale.storage.location import Location
from riskscale.tbt import samples
from tests.commands.test_unused import logged  # noqa: F401
from tests.inputs.opening import as_input
from tests.inputs.test_joined import QUICK, assert_counts
from tests.oracles import BruteForce, features_dataset, score_matrix, scores_dataset

RNG = np.random.default_rng(0)
WHO = RNG.permutation(np.arange(80) % 16)
VECTORS = RNG.normal(size=(16, 10))[WHO] + 0.6 * RNG.normal(size=(80, 10))
IS_NULL = (np.arange(80) % 10 == 0) | (np.arange(80) >= 72)
TOLD = "16 samples have no subject, and are left out."


def with_nulls(*nulls, dtype=object):
    labels = WHO.astype(float) if dtype is float else WHO.astype(str).astype(object)
    labels[IS_NULL] = np.resize(np.array(nulls, object), IS_NULL.sum())
    return labels.astype(dtype)


LABELS = {
    "objects": with_nulls(None, np.nan, "", "\\N"),
    "floats": with_nulls(np.nan, dtype=float),
    "text": with_nulls("NULL", "\\N", "", dtype=str),
    "bytes": with_nulls("\\N", dtype="S"),
    "stored text": with_nulls("NULL", "\\N", "", dtype=np.dtypes.StringDType()),
}


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize("piece_rows", [4, 1000])
def test_the_index_has_only_the_labelled(tmp_path, monkeypatch, kind, piece_rows):
    monkeypatch.setattr(gallery, "PIECE_ROWS", piece_rows)
    index = build_index(as_input(features_dataset(VECTORS, LABELS[kind])), site=Site(Location.of(tmp_path)))
    assert sorted([*index.probes.rows, *index.testers.rows]) == np.flatnonzero(~IS_NULL).tolist()
    assert [notice.message for notice in index.notices] == [TOLD]


@pytest.mark.parametrize("kind", LABELS)
def test_an_unlabelled_distractor_is_a_stranger_of_their_own(kind):
    audited = as_input(features_dataset(VECTORS, LABELS[kind]))
    strangers = as_input(features_dataset(-VECTORS[IS_NULL], LABELS[kind][IS_NULL]))
    index = build_index(join(audited, [strangers], None))
    assert index.tester_id.to_pylist()[16:] == [f"distractor {row}" for row in range(16)]
    assert len(index.probes) == 64 - 16
    assert [notice.message for notice in index.notices] == [TOLD]


def test_an_audit_of_joined_files_leaves_them_out_on_both_sides(tmp_path, logged):  # noqa: F811
    np.savez(tmp_path / "gallery.npz", features=VECTORS[:40], subject=LABELS["text"][:40])
    probes = VECTORS[40:], LABELS["floats"][40:]
    result = run_audit(tmp_path / "gallery.npz", tmp_path / "out", probes=probes, **QUICK)
    enrolled, searched = np.split(np.flatnonzero(~IS_NULL), [36])
    scores = score_matrix(VECTORS[searched], VECTORS[enrolled], "cosine")
    assert_counts(tmp_path / "out", BruteForce.of(scores, WHO[searched], WHO[enrolled]))
    assert TOLD in [notice.message for notice in result.warnings]
    assert plan(tmp_path / "gallery.npz", probes=probes).comparisons == scores.size
    assert logged()[-1] == f"{TOLD} [unlabelled]"


def test_the_rules_can_name_them():
    data = as_input(features_dataset(VECTORS, LABELS["text"]))
    assert not build_index(data, Selection(leave_out=("\\N",))).notices
    assert len(build_index(data, Selection(as_distractors=("NULL",))).gallery) == 32


def test_in_scores_null_is_a_label():
    names = np.array(["NULL", "a", "b"])
    assert build_index(as_input(scores_dataset(np.eye(3), names, names))).probes.is_mated.all()


@pytest.mark.parametrize("job", [run_audit, train_tbt])
def test_without_any_subject_the_error_points_to_duplicates(tmp_path, job):
    with pytest.raises(InputError, match=r"No sample of .* has a subject.*riskscale duplicates"):
        job((VECTORS, [None] * 80), tmp_path / "out")


@pytest.mark.parametrize("width", [10, 70])  # With more features than labelled samples, training gathers them.
def test_tbt_learns_from_the_labelled_and_transforms_all(tmp_path, monkeypatch, logged, width):  # noqa: F811
    monkeypatch.setattr(samples, "_TASK_SLABS", 1)
    monkeypatch.setattr(samples, "_SLAB_VALUES", 8 * width)  # The last task has no labelled sample.
    vectors = np.hstack([VECTORS, np.random.default_rng(1).normal(size=(80, width - 10))])
    with_failure = np.where(np.arange(80)[:, None] == 10, np.nan, vectors)
    features_dataset(with_failure, LABELS["stored text"]).chunk(sample=8).to_zarr(tmp_path / "in", consolidated=False)
    options = {"method": "pca-lda", "pca": 8}
    model = train_tbt(tmp_path / "in", tmp_path / "model", **options)
    assert logged() == [TOLD]
    expected = train_tbt((vectors[~IS_NULL], WHO[~IS_NULL]), tmp_path / "expected", **options)
    np.testing.assert_allclose(abs(model.transform(vectors)), abs(expected.transform(vectors)), atol=1e-6)
    assert (model.record.samples, model.threshold) == (64, pytest.approx(expected.threshold))
    estimator = TBT(**options).fit(vectors, LABELS["text"])
    np.testing.assert_allclose(abs(estimator.transform(vectors)), abs(expected.transform(vectors)), atol=1e-6)

    apply_tbt(tmp_path / "model", (vectors, LABELS["objects"]), tmp_path / "features")
    applied = xr.open_zarr(tmp_path / "features", consolidated=False)
    np.testing.assert_array_equal(ids.as_subjects(applied.subject.values, "subject").to_numpy(False) == "", IS_NULL)
    np.testing.assert_array_equal(applied.trained_on, ~IS_NULL)


def test_tbt_evaluates_on_the_labelled(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "riskscale.tbt.evaluation._write_files", lambda draft, *_: (draft / "evaluation.json").write(b"")
    )
    options = {"train_per_subject": 2, "methods": "eigenfaces", "splits": 2}
    found = evaluate_tbt((VECTORS, LABELS["objects"]), tmp_path / "found", **options)
    assert found == evaluate_tbt((VECTORS[~IS_NULL], WHO[~IS_NULL]), tmp_path / "expected", **options)
