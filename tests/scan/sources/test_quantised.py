"""Screening in int8 changes no count, however badly the vectors quantise."""

from functools import partial
from types import SimpleNamespace

import dask
import numpy as np
import pytest

from riskscale.scan import index, parts
from riskscale.scan.kernels import int8
from riskscale.scan.kernels.vectors import METRICS, quantise
from riskscale.scan.sources import embeddings
from tests.oracles import features_dataset
from tests.scan.test_counts import scanned

SHAPES = {
    "ordinary": lambda x, rng: x,
    "one huge axis": lambda x, rng: x * np.r_[1e4, np.ones(x.shape[1] - 1)],
    "heavy tails": lambda x, rng: x**7,
    "sparse": lambda x, rng: x * (rng.random(x.shape) < 0.1),
    "all at the limit": lambda x, rng: np.sign(x),
    "half way between codes": lambda x, rng: np.c_[np.full(len(x), 180.0), 2 * np.rint(9 * x[:, 1:]) + 1],
    "far from the origin": lambda x, rng: x + 1e4,
    "uneven lengths": lambda x, rng: x * 10.0 ** rng.integers(-25, 25, (len(x), 1)),
    "tiny": lambda x, rng: x * 1e-30,
    "duplicates": lambda x, rng: x[rng.integers(0, 12, len(x))],
    "failures": lambda x, rng: x * rng.choice([1, 1, 1, 1, 1, 0, np.nan], (len(x), 1)),
}
EXACT = ["mated_score", "above", "tied", "testers", "accepted", "best_score", "best_tester", "tester_id", "fold_above"]
EXACT += ["fold_tied", "fold_best_score", "edges", "non_matches", "fold_non_matches"]


def assert_same(dataset, screening, **options):
    summaries = []
    for way in (screening, "float32"):
        with dask.config.set({"riskscale.screening": way}):
            summaries.append(scanned(dataset, (64, 1000), **options))
    for name in EXACT:
        np.testing.assert_array_equal(*(getattr(summary, name) for summary in summaries), name)


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "dot"])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("screening", ["int8", "float32"])
def test_every_quick_score_is_within_its_error_bound(screening, shape, metric):
    features, worst = SHAPES[shape](np.random.default_rng(0).normal(size=(200, 4)), np.random.default_rng(1)), []
    array = SimpleNamespace(shape=features.shape, chunks=(64, 4), dtype=features.dtype, read=features.__getitem__)
    kind = partial(embeddings.Quantised, always=True) if screening == "int8" else embeddings.Embeddings
    source, none = kind(array, (array,), METRICS[metric]), np.full(100, -1)
    probes, testers = index.Probes(np.arange(100, 200), none, none), index.Testers(np.arange(100), np.arange(101), none)
    for tile in source.tiles(probes, source.load(probes), testers):
        exact = tile.exact(*np.indices(tile.screen.shape).reshape(2, -1)).reshape(tile.screen.shape)
        exact = tile.units.scale * (exact * abs(exact) if tile.units.squared else exact - tile.units.offset)
        np.testing.assert_array_equal(np.isnan(exact), np.isnan(tile.screen))
        worst.append(np.nanmax(abs(tile.screen - exact) / tile.error[:, None]))
    assert max(worst) <= 1
    assert shape != "ordinary" or max(worst) > 0.05 + 0.15 * (screening == "int8")


@pytest.mark.parametrize("level", [90, 127])
def test_residuals_are_not_understated(level):
    vectors = (np.random.default_rng(0).normal(size=(50, 300)) ** 3).astype("f4")
    codes, step, residual = quantise(vectors, 300, level, level)
    found = np.linalg.norm(vectors - step[:, None].astype(float) * (codes.astype(int) - level), axis=1)
    assert (abs(codes.astype(int) - level).max(axis=1) == level).all()
    assert ((found <= residual) & (residual < 1.01 * found)).all()


@pytest.mark.parametrize(("rows", "width", "columns"), [(1, 16384, 3), (2, 97, 1), (67, 515, 130)])
def test_the_product_is_exact_at_the_limit(rows, width, columns):
    level, rng = int8.exact_level(), np.random.default_rng(0)
    left, right = level * rng.choice([-1, 1, 1, 1], (rows, width)), level * rng.choice([-1, 1, 1, 1], (width, columns))
    found = int8.product((left + level).astype("u1"), right.astype("i1"), level, np.empty((rows, columns), "i4"))
    assert level >= 90
    np.testing.assert_array_equal(found, left @ right)


@pytest.mark.parametrize(("fast", "most_rescored", "products"), [(False, 1, 0), (True, 0, 2), (True, 1, 5)])
def test_float32_takes_over_where_int8_does_not_pay(monkeypatch, fast, most_rescored, products):
    rng, made, product = np.random.default_rng(0), [], embeddings.dequantise
    monkeypatch.setattr(int8, "is_fast", lambda: fast)
    monkeypatch.setattr(embeddings, "dequantise", lambda *arguments: made.append(1) or product(*arguments))
    monkeypatch.setattr(embeddings, "MOST_RESCORED", most_rescored)
    monkeypatch.setattr(embeddings, "TILE_TEMPLATES", 100)
    monkeypatch.setattr("riskscale.scan.plan._LEAST_SCREENED", 0)
    assert_same(features_dataset(rng.normal(size=(520, 128)), np.arange(520) % 500), "auto", metric="cosine")
    assert len(made) == 2 * products  # The pilot sees the same five tiles.


def test_a_tree_of_merges_gives_the_same(monkeypatch):
    rng = np.random.default_rng(0)
    dataset = features_dataset(np.rint(rng.normal(size=(420, 3))), np.arange(420) % 400)
    whole = scanned(dataset, (16, 3), metric="dot")
    monkeypatch.setattr(parts, "FAN_IN", 2)
    monkeypatch.setattr(embeddings, "_SLAB_VALUES", 48)
    merged = scanned(dataset, (16, 3), 300, metric="dot")
    for name in EXACT:
        np.testing.assert_array_equal(getattr(merged, name), getattr(whole, name), name)
