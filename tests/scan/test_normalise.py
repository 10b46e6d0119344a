"""Normalised scores against a brute force in float64."""

import dask
import numpy as np
import pytest
import xarray as xr

from riskscale import InputError, run_audit, train_tbt
from riskscale.scan import binning, normalise
from tests.oracles import BruteForce, features_dataset, score_matrix

QUICK = {"sizes": 10, "ranks": 1, "target_fpirs": 0.5, "target_rates": []}
RNG = np.random.default_rng(0)
SUBJECT = np.r_[RNG.permutation(np.arange(600) // 2), np.arange(100)]  # Two scattered templates each, then the probes.
VECTORS = (RNG.normal(size=(300, 24))[SUBJECT] + 0.8 * RNG.normal(size=(700, 24)) + 0.7).astype("f4")
COHORT = (RNG.normal(size=(2203, 24)) + 0.7).astype("f4")
VECTORS[[5, 650]], COHORT[3] = np.nan, np.nan
DATA = features_dataset(VECTORS, SUBJECT, enrolled=("sample", np.arange(700) < 600))


def assert_normalised(out, vectors, cohort, metric):
    offsets = -np.sort(-score_matrix(vectors, cohort, metric))[:, :10].mean(axis=1) / 2
    scores = score_matrix(vectors[600:], vectors[:600], metric) - offsets[600:, None] - offsets[:600]
    truth, found = (
        BruteForce.of(scores, SUBJECT[600:], SUBJECT[:600]),
        xr.open_zarr(out / "scan.zarr", consolidated=False),
    )
    sign = -1 if metric == "euclidean" else 1
    np.testing.assert_allclose(sign * found.mated_score, truth.mated, atol=1e-12)
    np.testing.assert_allclose(sign * found.best_score, -np.sort(-truth.others)[:, :32], atol=1e-12)
    np.testing.assert_array_equal(found.above, truth.above)


@pytest.mark.parametrize("screening", ["float32", "int8"])
@pytest.mark.parametrize("metric", ["cosine", "euclidean", "dot"])
def test_normalised_scores_are_exact(tmp_path, monkeypatch, metric, screening):
    monkeypatch.setattr(binning, "SAMPLED_PAIRS", 100)
    monkeypatch.setattr(normalise, "_TASK_VALUES", 24 * 300)
    monkeypatch.setattr("riskscale.scan.regroup._MOST_READS", 0 if screening == "int8" else 3)
    DATA.chunk(sample=64).to_zarr(tmp_path / "in.zarr", consolidated=False, write_empty_chunks=True)
    with dask.config.set({"riskscale.screening": screening, "riskscale.task-comparisons": 20_000}):
        result = run_audit(tmp_path / "in.zarr", tmp_path / "out", normalise=COHORT, metric=metric, **QUICK)
    assert_normalised(tmp_path / "out", VECTORS, COHORT, metric)
    assert "cohort-overlaps" not in {each.code for each in result.warnings}


def test_it_follows_a_transform(tmp_path):
    model = train_tbt((VECTORS[10:600], SUBJECT[10:600]), tmp_path / "model", method="pca-lda")
    run_audit(DATA, tmp_path / "out", normalise=COHORT, transform=tmp_path / "model", **QUICK)
    assert_normalised(tmp_path / "out", *(model.transform(x).astype("f4") for x in (VECTORS, COHORT)), "euclidean")


def test_overlaps_are_warned_of_and_bad_cohorts_refused(tmp_path):
    cohort = np.vstack([COHORT[4:50], VECTORS[[0, 1, 699]]]), np.r_[1000:1047, 7, 8]
    [found] = [w for w in run_audit(DATA, tmp_path, normalise=cohort, **QUICK).warnings if w.code == "cohort-overlaps"]
    assert "3 audited samples are in it and 2 of its subject ids" in found.message
    for message, cohort in {
        "other settings": COHORT,
        "have 5 features": COHORT[:, :5],
        "has 9 samples": COHORT[:9],
    }.items():
        with pytest.raises(InputError, match=message):
            run_audit(DATA, tmp_path, normalise=cohort, **QUICK)
    with pytest.raises(InputError, match="Under 10"):
        run_audit(DATA, tmp_path / "other", normalise=COHORT[:10], **QUICK)
