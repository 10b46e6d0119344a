"""A subject with very many templates and probes: the counts stay exact, and its pairs are never all held at once."""

import tracemalloc

import numpy as np
import pytest

from riskscale.direction import Direction
from riskscale.scan import index
from riskscale.scan.kernels.vectors import COSINE
from riskscale.scan.samples import NOT_A_PROBE, NOT_A_TEMPLATE
from riskscale.scan.sources import approximate, embeddings, pairs, stored
from riskscale.storage.arrays import create_array, write_region
from riskscale.storage.location import Location
from tests.oracles import BruteForce, features_dataset, score_matrix, scores_dataset
from tests.scan.test_counts import assert_agrees, scanned


@pytest.mark.parametrize("kind", ["features", "scores"])
def test_small_batches_give_the_brute_force_counts(monkeypatch, kind):
    monkeypatch.setattr(pairs, "BATCH_PAIRS", 257)
    monkeypatch.setattr(approximate, "_MOST_TILE_SCORES", 500)
    monkeypatch.setattr(stored, "_READ_SCORES", 16 * 16)
    rng = np.random.default_rng(0)
    enrolled = rng.permutation(np.r_[np.arange(20), np.full(90, 7)])
    searched = rng.permutation(np.r_[np.arange(24), np.full(15, 7)])
    subject = np.r_[enrolled, searched]
    vectors = rng.normal(size=(24, 8))[subject] + rng.normal(size=(len(subject), 8))
    scores = score_matrix(vectors[110:], vectors[:110], "cosine")
    if kind == "features":
        dataset = features_dataset(vectors, subject, enrolled=("sample", np.arange(len(subject)) < 110))
    else:
        compared = rng.random(scores.shape) < 0.9
        dataset = scores_dataset(scores, searched, enrolled, compared=(("probe", "gallery"), compared))
        scores = np.where(compared, scores, np.nan)
    assert_agrees(scanned(dataset, (16, 16), thresholds=[0.5]), BruteForce.of(scores, searched, enrolled), 0.5)


def saved(values, folder, chunks=None):
    array = create_array(Location.of(folder), values.shape, values.dtype, chunks)
    write_region(array, (0,) * values.ndim, values)
    return array


@pytest.mark.parametrize("kind", ["features", "normalised", "scores"])
def test_memory_is_under_that_of_one_score_for_each_pair(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(pairs, "BATCH_PAIRS", 10_000)
    monkeypatch.setattr(approximate, "_MOST_TILE_SCORES", 50_000)
    monkeypatch.setattr(stored, "_READ_SCORES", 50_000)
    height, width = 250, 4000
    vectors = np.random.default_rng(0).normal(size=(width, 2)).astype("f4")
    scores = score_matrix(vectors[:height], vectors, "cosine")
    if kind == "scores":
        source = stored.StoredScores(
            (saved(scores.astype("f4"), tmp_path / "scores", (250, 200)),), Direction(higher_is_better=True)
        )
    else:
        samples = saved(vectors, tmp_path / "vectors")
        offsets = saved(np.zeros(width), tmp_path / "offsets") if kind == "normalised" else None
        source = embeddings.Embeddings(samples, (samples, offsets) if offsets else (samples,), COSINE, offsets)
    probes = index.Probes(np.arange(height), np.full(height, NOT_A_TEMPLATE), np.zeros(height, int))
    subject = index.Testers(np.arange(width), np.array([0, width]), np.full(width, NOT_A_PROBE))

    def scan():
        loaded = source.load(probes)
        as_tester = [tile.screen.shape[0] for tile in source.tiles(probes, loaded, subject)]
        return source.mated(probes, loaded, subject)[0], sum(as_tester)

    scan()  # Loading the kernels takes memory too.
    tracemalloc.start()
    try:
        mated, rows = scan()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(mated, scores.max(axis=1), rtol=1e-6)
    assert rows == height
    assert peak < 4 * height * width
