"""The scan agrees with a float64 brute force, however the work is cut up."""

import tempfile
from pathlib import Path

import dask
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from riskscale import run_audit, simulate
from riskscale.analysis.probes import ProbeSet
from riskscale.inputs import ids
from riskscale.models.binomial import Binomial
from riskscale.runtime.cluster import connect
from riskscale.scan import binning
from riskscale.scan.graph import scan
from riskscale.scan.index import build_index
from riskscale.scan.plan import scan_settings
from riskscale.storage.location import Location
from riskscale.summary import ScanSummary
from tests.inputs.opening import as_input
from tests.oracles import BruteForce, features_dataset, score_matrix, scores_dataset

seeds, chunk_lengths = st.integers(0, 2**32), st.sampled_from([7, 16, 50, 1000])
task_sizes = st.sampled_from([400, 1500, None])


def scanned(dataset, chunks, task_size=None, metric=None, thresholds=(), workers=None):
    with tempfile.TemporaryDirectory() as folder, dask.config.set({"riskscale.task-comparisons": task_size}):
        store, out = Path(folder, "in.zarr"), Path(folder, "out")
        encoding = {name: {"chunks": chunks, "write_empty_chunks": True} for name in dataset if dataset[name].ndim == 2}
        dataset.to_zarr(store, encoding=encoding, consolidated=False, write_empty_chunks=True)
        data = as_input(store)
        with connect(workers) as client:
            settings = scan_settings(data, metric, None, thresholds, 0)
            scan(client, data, build_index(data), settings, Location.of(out)).write(Location.of(out / "scan.zarr"))
        return ScanSummary.read(Location.of(out / "scan.zarr"))


def subjects(rng):
    """Interleaved templates, several probes a subject, and some probes with no mate."""
    enrolled = int(rng.integers(3, 70))
    gallery = rng.permutation(np.concatenate([np.arange(enrolled), rng.integers(0, enrolled, rng.integers(0, 40))]))
    return np.concatenate([[0, 1, 2], rng.integers(0, enrolled + 5, rng.integers(1, 30))]), gallery


def assert_agrees(summary, truth, threshold):
    np.testing.assert_allclose(summary.mated_score, truth.mated, rtol=1e-12, atol=1e-14)
    np.testing.assert_array_equal(summary.above, truth.above)
    np.testing.assert_array_equal(summary.tied, truth.tied)
    np.testing.assert_array_equal(summary.testers, truth.testers)
    np.testing.assert_array_equal(summary.accepted[:, 0], (truth.others >= threshold).sum(axis=1))
    np.testing.assert_allclose(summary.best_score, truth.best(32), rtol=1e-12, atol=1e-14)
    rows, places = np.nonzero(summary.best_tester >= 0)
    assert summary.tester_id[summary.best_tester[rows, places]].tolist() == truth.ranking()[rows, places].tolist()
    assert summary.non_matches.sum() == pytest.approx(truth.testers.sum(), rel=1e-12)

    hashed = ids.hashes(ids.as_text(np.array(truth.subjects), "subject"), 0)
    turn = np.argsort(np.argsort(hashed))
    in_fold = (turn % 10 + 10 * (turn % 100 >= 10))[:, None] == np.arange(20)
    for fold, members in enumerate(in_fold.T):
        part = BruteForce([], truth.mated[summary.panel_probe], truth.others[summary.panel_probe][:, members])
        for name in ("testers", "above", "tied"):
            np.testing.assert_array_equal(getattr(summary, f"fold_{name}")[:, fold], getattr(part, name), name)
        # They are kept in float32, as distances from a score in the middle.
        spread = np.nanmax(truth.others) - np.nanmin(truth.others)
        if 1e-30 < spread < 1e30:
            np.testing.assert_allclose(summary.fold_best_score[:, fold], part.best(16), 1e-14, 1e-7 * spread)


@given(seeds, st.sampled_from(["f2", "f4", "f8", "u1", "i8"]), st.booleans(), chunk_lengths, chunk_lengths, task_sizes)
def test_stored_scores(seed, dtype, higher_is_better, rows, columns, task_size):
    rng = np.random.default_rng(seed)
    probes, gallery = subjects(rng)
    scores = (rng.random((len(probes), len(gallery))) * 40).astype(dtype)
    if dtype == "f8":
        scores = 1 + np.round(scores) * 1e-12  # Ties, and differences that float32 cannot see.
    if dtype[0] == "f":
        scores[3:][rng.random(scores[3:].shape) < 0.03] = np.nan
    sign, threshold = (1 if higher_is_better else -1), float(scores[0, 0])
    dataset = scores_dataset(scores, probes, gallery, higher_is_better)
    summary = scanned(dataset, (rows, columns), task_size, thresholds=[threshold])
    assert_agrees(summary, BruteForce.of(sign * scores.astype(np.float64), probes, gallery), sign * threshold)


@given(
    seeds,
    st.sampled_from(["f2", "f4", "f8", "u1"]),
    st.sampled_from(["cosine", "euclidean", "dot"]),
    st.sampled_from([0, 200]),
    chunk_lengths,
    task_sizes,
)
def test_embeddings(seed, dtype, metric, offset, rows, task_size):
    rng = np.random.default_rng(seed)
    probes, gallery = subjects(rng)
    subject, enrolled = np.concatenate([gallery, probes]), np.arange(len(gallery) + len(probes)) < len(gallery)
    width = int(rng.integers(9, 40))
    features = rng.normal(size=(80, width))[subject] + rng.normal(size=(len(subject), width))
    features = (np.clip(8 * features + 25, 0, 55) + offset if dtype == "u1" else features + offset).astype(dtype)
    features[rng.integers(len(gallery), size=4)] = features[rng.integers(len(gallery), size=4)]  # Duplicates tie.
    if dtype != "u1":
        features[-1, 0] = np.nan
    truth = BruteForce.of(score_matrix(features[~enrolled], features[enrolled], metric), probes, gallery)
    threshold = np.nanmedian(truth.others) * (1 + 1e-13)
    order = np.argsort(np.concatenate([np.sort(rng.random(len(part))) for part in (gallery, probes)]))
    dataset = features_dataset(features[order], subject[order], enrolled=("sample", enrolled[order]))
    sign = -1 if metric == "euclidean" else 1
    summary = scanned(dataset, (rows, width), task_size, metric=metric, thresholds=[sign * threshold])
    assert_agrees(summary, truth, threshold)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.system
def test_worker_processes(workers):
    rng = np.random.default_rng(workers)
    subject = np.concatenate([np.arange(1500), np.arange(300)])
    features = (rng.normal(size=(1500, 12))[subject] + 0.6 * rng.normal(size=(1800, 12))).astype("f4")
    truth = BruteForce.of(score_matrix(features[1500:], features[:1500], "cosine"), subject[1500:], subject[:1500])
    summary = scanned(features_dataset(features, subject), (500, 12), 100_000, thresholds=[0.7], workers=workers)
    assert_agrees(summary, truth, 0.7)
    np.testing.assert_allclose(summary.mean, np.nanmean(truth.others, axis=1), atol=1e-5)
    np.testing.assert_allclose(summary.std, np.nanstd(truth.others, axis=1), atol=1e-5)


@pytest.mark.parametrize("sentinel", [-1.0, -1e38, 1e38])
def test_sampled_histogram_is_near_sorting_and_free_of_chunking(monkeypatch, sentinel):
    monkeypatch.setattr(binning, "SAMPLED_PAIRS", 100_000)
    rng = np.random.default_rng(5)
    scores = rng.normal(0.5, 1e-3, (600, 2000)).astype("f4")
    scores[np.arange(600), np.arange(600)] += rng.normal(4e-3, 1e-3, 600).astype("f4")
    scores[:40, -1] = sentinel
    truth = BruteForce.of(scores.astype(np.float64), np.arange(600), np.arange(2000))
    dataset = scores_dataset(scores, np.arange(600), np.arange(2000))
    first, second = scanned(dataset, (600, 2000)), scanned(dataset, (170, 450), 2e5)
    np.testing.assert_array_equal(first.edges, second.edges)
    np.testing.assert_array_equal(first.non_matches, second.non_matches)
    assert first.histogram.equal_error_rate(first.mated_score) == pytest.approx(truth.eer(), abs=0.003)
    rates = {size: Binomial.fit(ProbeSet.of(first).searches).rate(size, 1) for size in (1000, 100_000)}
    assert rates == pytest.approx({size: truth.binomial(size) for size in (1000, 100_000)}, abs=0.003)


def test_features_and_their_scores_give_one_audit(tmp_path):
    rates = []
    for scores in (False, True):
        simulate(tmp_path / f"{scores}.zarr", subjects=3000, probes=600, dim=16, scores=scores, noise=1.5)
        rates.append([p.rate for p in run_audit(tmp_path / f"{scores}.zarr", tmp_path / f"{scores}").measured.cmc])
    assert 0.3 < rates[0][0] < 0.95
    assert rates[0] == rates[1]


def test_a_sample_does_not_meet_itself_under_another_subject():
    ids = {"probe_id": ("probe", ["a", "b"]), "gallery_id": ("gallery", ["x", "y", "a"])}
    summary = scanned(scores_dataset([[5, 1, 9], [1, 5, 2]], [0, 1], [0, 1, 2], **ids), (2, 3))
    assert (summary.testers.tolist(), summary.above.tolist()) == ([1, 2], [0, 0])
