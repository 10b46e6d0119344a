"""Most pairs are judged by their quick scores alone, and yet the scan agrees with a float64 brute force."""

import json

import dask
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from riskscale import run_audit
from riskscale.scan import binning, index
from riskscale.scan.kernels import marks, tiles
from riskscale.scan.sources import approximate, embeddings, stored
from tests.oracles import BruteForce, features_dataset, score_matrix, scores_dataset
from tests.scan.sources.test_quantised import EXACT, SHAPES
from tests.scan.test_counts import assert_agrees, scanned

TESTERS, PROBES = 1500, 40


@pytest.fixture(autouse=True)
def rescored(monkeypatch):
    """Shrinks the scan, so that a small input has several tiles and runs, and few of its pairs are scored again."""
    counts, record = [], tiles.record
    monkeypatch.setattr(binning, "SAMPLED_PAIRS", 1000)
    monkeypatch.setattr(index, "PANEL_PROBES", 15)
    monkeypatch.setattr(approximate, "TILE_TEMPLATES", 300)
    monkeypatch.setattr(approximate, "TILE_PROBES", 25)
    monkeypatch.setattr(marks, "BATCH_PAIRS", 200)
    monkeypatch.setattr(embeddings.Embeddings, "slab_templates", 600)
    monkeypatch.setattr(stored.StoredScores, "slab_templates", 300)
    monkeypatch.setattr(tiles, "record", lambda rows, *others: counts.append(len(rows)) or record(rows, *others))
    return counts


def population(shape, width=20):
    """Some testers have two templates, some probes have no mate, and many mates are far from first."""
    rng = np.random.default_rng(0)
    gallery = np.sort(np.r_[np.arange(TESTERS), rng.integers(0, TESTERS, 50)])
    subject = np.r_[gallery, rng.integers(0, TESTERS + 100, PROBES)]
    plain = rng.normal(size=(TESTERS + 100, width))[subject] + 1.2 * rng.normal(size=(len(subject), width))
    return SHAPES[shape](plain, rng), subject, np.arange(len(subject)) < len(gallery)


def assert_histogram_agrees(summary, truth, threshold):
    """The far tail is counted in full, and the rest is sampled."""
    pooled = np.sort(truth.others[~np.isnan(truth.others)])
    tail = np.cumsum(summary.non_matches[::-1])[::-1][2::2]
    exact = len(pooled) - np.searchsorted(pooled, summary.edges, "right")
    # An edge is itself a score, which the brute force may round to the other side.
    np.testing.assert_allclose(tail[exact < 60], exact[exact < 60], atol=1)
    np.testing.assert_allclose(tail, exact, atol=0.05 * len(pooled))
    assert threshold in summary.edges


# Distances between vectors of uneven lengths differ in the last bit of float64, where the brute force is no judge.
CASES = {
    "cosine": ["ordinary", "sparse", "far from the origin", "duplicates", "failures"],
    "euclidean": ["ordinary", "one huge axis", "all at the limit", "tiny"],
    "dot": ["heavy tails", "half way between codes", "far from the origin", "uneven lengths"],
}


@pytest.mark.parametrize(("shape", "metric"), [(shape, metric) for metric in CASES for shape in CASES[metric]])
def test_features(shape, metric, rescored):
    features, subject, enrolled = population(shape)
    scores = score_matrix(features[~enrolled], features[enrolled], metric)
    truth = BruteForce.of(scores, subject[~enrolled], subject[enrolled])
    threshold = np.nanquantile(truth.others, 0.8) * (1 + 1e-13)
    dataset, found = features_dataset(features, subject, enrolled=("sample", enrolled)), []
    for screening, task_size in (("float32", None), ("int8", 600 * PROBES)):
        rescored.clear()
        with dask.config.set({"riskscale.screening": screening}):
            asked = [-threshold if metric == "euclidean" else threshold]
            found.append(scanned(dataset, (600, 20), task_size, metric, asked))
        assert_agrees(found[-1], truth, threshold)
        if shape == "ordinary":
            assert sum(rescored) < 0.5 * TESTERS * PROBES
            assert_histogram_agrees(found[-1], truth, threshold)
    for name in EXACT:
        np.testing.assert_array_equal(*(getattr(summary, name) for summary in found), name)


@settings(max_examples=6)
@given(st.integers(0, 2**32), st.sampled_from(["cosine", "euclidean", "dot"]), st.sampled_from([64, 128, 200]))
def test_counts_are_exact_at_the_limits_of_int16(instruction_set, seed, metric, width):
    """Near copies and opposites have products at both ends of the range, and the mates are among them."""
    rng = np.random.default_rng(seed)
    subject = np.r_[np.arange(700), rng.integers(0, 700, 100), rng.integers(0, 720, PROBES)]
    enrolled = np.arange(len(subject)) < 800
    families = rng.choice([-1.0, 1.0], (6, width))
    families[0, np.arange(width) % 64 >= 4] = 0  # Its neighbouring codes are the largest.
    people = families[rng.integers(0, 6, 720)] * rng.choice([-1, 1], (720, 1))
    features = people[subject] + 10 ** rng.uniform(-3, -0.5, (len(subject), 1)) * rng.normal(size=(len(subject), width))
    scores = score_matrix(features[~enrolled], features[enrolled], metric)
    truth = BruteForce.of(scores, subject[~enrolled], subject[enrolled])
    threshold = np.nanquantile(truth.others, 0.04) * (1 + 1e-13)  # Among the opposites.
    dataset = features_dataset(features, subject, enrolled=("sample", enrolled))
    with dask.config.set({"riskscale.screening": "int8"}):
        summary = scanned(dataset, (600, width), None, metric, [-threshold if metric == "euclidean" else threshold])
    assert_agrees(summary, truth, threshold)


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "dot"])
def test_the_mean_and_deviation_are_near_the_true_ones(instruction_set, metric):
    features, subject, enrolled = population("failures", width=128)
    scores = score_matrix(features[~enrolled], features[enrolled], metric)
    others = BruteForce.of(scores, subject[~enrolled], subject[enrolled]).others
    with dask.config.set({"riskscale.screening": "int8"}):
        summary = scanned(features_dataset(features, subject, enrolled=("sample", enrolled)), (600, 128), None, metric)
    varies = np.fmax.reduce(others, axis=1) > np.fmin.reduce(others, axis=1)
    deviation = np.nanstd(others[varies], axis=1)
    assert (abs(summary.mean[varies] - np.nanmean(others[varies], axis=1)) < 0.01 * deviation).all()
    np.testing.assert_allclose(summary.std[varies], deviation, rtol=0.005)


@pytest.mark.parametrize(("dtype", "steps"), [("f4", 1e4), ("f8", 1e9), ("i2", 4), ("f4", 0.3)])
@pytest.mark.parametrize("task_size", [None, 300 * PROBES])
def test_stored_scores_with_few_ties_or_many(dtype, steps, task_size):
    rng = np.random.default_rng(1)
    probes, gallery = rng.integers(0, TESTERS + 100, PROBES), rng.permutation(TESTERS)
    scores = np.rint(steps * np.minimum(rng.normal(size=(PROBES, TESTERS)), 2 if steps < 1 else 9)).astype(dtype)
    truth = BruteForce.of(scores.astype(np.float64), probes, gallery)
    summary = scanned(scores_dataset(scores, probes, gallery), (PROBES, 300), task_size, thresholds=[1])
    assert_agrees(summary, truth, 1)
    assert_histogram_agrees(summary, truth, 1)


def test_an_audit_does_not_depend_on_the_screening(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "PANEL_PROBES", 5000)
    features, subject, enrolled = population("ordinary")
    dataset, found = features_dataset(features, subject, enrolled=("sample", enrolled)), []
    for screening in ("float32", "int8"):
        with dask.config.set({"riskscale.screening": screening}):
            result = run_audit(dataset, tmp_path / screening, sizes=[10_000], ranks=[1], target_rates=[])
        owners = (tmp_path / screening / "owners.csv").read_bytes()
        found.append(json.loads(result.to_json()) | {"provenance": None, "owners": owners})
    assert result.backtests
    assert found[0] == found[1]
