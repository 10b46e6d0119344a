"""Awkward but legal samples give a model that works."""

import numpy as np
import pytest
import xarray as xr

from riskscale import TBT, apply_tbt, evaluate_tbt, train_tbt
from riskscale.options.tbt import METHODS
from tests.tbt.people import dataset, gram, people

X, LABELS = people(8, 3, 5, noise=0.02)
CASES = {
    "two classes": people(2, 4, 5, noise=0.02),
    "three samples": people(2, [2, 1], 5, noise=0.02),
    "three samples of one feature": (np.array([[0.0], [0.1], [5]]), np.array([0, 0, 1])),
    "one feature": (LABELS[:, None] + X[:, :1] / 100, LABELS),
    "constant features": (np.c_[X, np.zeros(24), np.full(24, 0.1)], LABELS),
    "duplicated features": (np.c_[X, X], LABELS),
    "more duplicated features than samples": (np.tile(X, 6), LABELS),
    "every sample twice": (np.r_[X, X], np.r_[LABELS, LABELS]),
    "no scatter within classes": (X[3 * LABELS], LABELS),
    "pairs of classes with one centre": (np.r_[X, X], np.r_[LABELS, LABELS + 8]),
    "every neighbour at distance zero": (np.tile(X[:6], (4, 1)), np.arange(24) // 3),
    "centres in a line": (np.c_[LABELS, np.tile([-1, 0, 1], 8) / 20, np.tile([1, -2, 1], 8) / 20], LABELS),
    "equidistant centres": (np.eye(8)[LABELS], LABELS),
    "one class with two samples": people(9, [1] * 8 + [2], 5, noise=0.02),
    "one class with two samples, and more features": people(9, [1] * 8 + [2], 30, noise=0.02),
    "many singletons": people(100, [1] * 96 + [3] * 4, 5, noise=0.02),
    "a held-out sample is all the variation": (np.array([[0.0, 0], [1, 1], [0, 0]]), np.array([0, 0, 1])),
    "features of unlike scales": (X * np.geomspace(1e-4, 1e4, 5), LABELS),
    "one far sample": (X * np.r_[1e6, np.ones(23)][:, None], LABELS),
    "one far sample, and no other scatter": (X[3 * LABELS] * np.r_[1e5, np.ones(23)][:, None], LABELS),
    "uint8": ((X * 20 + 128).astype(np.uint8), LABELS),
    "float16": (X.astype(np.float16), LABELS),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", CASES)
def test_training_gives_a_usable_model(case, method):
    x, labels = CASES[case]
    estimator = TBT(method).fit(x, labels)
    points, record = estimator.transform(x), estimator.model_.record
    assert np.isfinite(points).all() and np.ptp(points, axis=0).max() > 0
    assert np.linalg.norm(estimator.components_) == pytest.approx(1)
    assert np.isfinite([record.imbalance, *(value for r in record.rounds for value in (r.imbalance, r.step))]).all()
    assert 0 <= record.held_out_eer <= 1 and 0 < estimator.threshold_ < np.inf
    assert all(estimator.verify(x[[row]], x[[row]]) for row in (0, 1, -1))


@pytest.mark.parametrize("method", METHODS)
def test_the_unit_of_the_features_does_not_matter(method):
    x, labels = people(12, 3, 5)
    usual = TBT(method).fit(x, labels)
    for scale in 1e-90, 1e-9, 1e90:
        scaled = TBT(method).fit(x * scale, labels)
        np.testing.assert_allclose(gram(scaled.components_.T), gram(usual.components_.T), atol=1e-6)
        assert scaled.threshold_ / scale == pytest.approx(usual.threshold_, rel=1e-5)


@pytest.mark.parametrize(("scale", "offset"), [(1e-60, 0), (1e60, 0), (1, 1e9)])
def test_applying_to_features_that_single_precision_cannot_hold(tmp_path, scale, offset):
    x = X * scale + offset
    model = train_tbt(dataset(x, LABELS), tmp_path / "model", method="pca-lda")
    apply_tbt(tmp_path / "model", dataset(x, LABELS), tmp_path / "applied")
    applied = xr.open_zarr(tmp_path / "applied", consolidated=False, chunks=None)
    np.testing.assert_allclose(applied.features, model.transform(x), rtol=1e-6)


@pytest.mark.parametrize("case", ["two classes", "no scatter within classes", "every neighbour at distance zero"])
def test_evaluation_gives_numbers(tmp_path, case):
    found = evaluate_tbt(dataset(*CASES[case]), tmp_path, train_per_subject=2, splits=1, methods=["tbt"])
    assert "null" not in (tmp_path / "evaluation.json").read_text().replace('"resize": null', "")
    assert found.rows[0].eer.mean < 0.5
