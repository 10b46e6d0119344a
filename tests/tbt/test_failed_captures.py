"""A sample that is all NaN is left out of training and evaluation, and kept by apply."""

import numpy as np
import pytest
import xarray as xr

from riskscale import InputError, apply_tbt, evaluate_tbt, train_tbt
from riskscale.tbt import samples
from tests.commands.test_unused import logged  # noqa: F401
from tests.tbt.people import dataset, gram, people

X, LABELS = people(12, 5, 10)
IS_FAILED = (LABELS == 3) | (np.arange(60) == 41)  # One subject has no vector at all.
WITH_FAILURES = np.where(IS_FAILED[:, None], np.nan, X)
CLEAN = X[~IS_FAILED], LABELS[~IS_FAILED]
TOLD = "6 samples have no vector, and are left out."


def test_train_leaves_them_out_and_apply_keeps_them(tmp_path, monkeypatch, logged):  # noqa: F811
    monkeypatch.setattr(samples, "_TASK_SLABS", 2)
    monkeypatch.setattr(samples, "_SLAB_VALUES", 1)
    dataset(WITH_FAILURES, LABELS).chunk(sample=8).to_zarr(tmp_path / "in", consolidated=False)
    model = train_tbt(tmp_path / "in", tmp_path / "model", method="pca-lda")
    assert logged() == [TOLD]
    expected = train_tbt(CLEAN, tmp_path / "expected", method="pca-lda")
    assert (model.record.samples, model.record.classes) == (54, 11)
    assert model.threshold == pytest.approx(expected.threshold)
    np.testing.assert_allclose(gram(model.matrix), gram(expected.matrix), atol=1e-7)

    apply_tbt(tmp_path / "model", tmp_path / "in", tmp_path / "applied")
    assert logged()[-1] == "6 samples have no vector, and are kept as failed captures."
    applied = xr.open_zarr(tmp_path / "applied", consolidated=False)
    assert np.isnan(applied.features.values[IS_FAILED]).all()
    np.testing.assert_allclose(applied.features.values[~IS_FAILED], model.transform(X[~IS_FAILED]), rtol=1e-6)


def test_evaluate_leaves_them_out(tmp_path, monkeypatch, logged):  # noqa: F811
    monkeypatch.setattr(
        "riskscale.tbt.evaluation._write_files", lambda draft, *_: (draft / "evaluation.json").write(b"")
    )
    options = {"train_per_subject": 2, "methods": "eigenfaces", "splits": 2}
    found = evaluate_tbt((WITH_FAILURES, LABELS), tmp_path / "found", **options)
    assert logged() == [TOLD]
    assert found == evaluate_tbt(CLEAN, tmp_path / "expected", **options)


def test_training_needs_some_vectors(tmp_path):
    with pytest.raises(InputError, match="Every sample with a subject is all NaN"):
        train_tbt((X * np.nan, LABELS), tmp_path / "model")
