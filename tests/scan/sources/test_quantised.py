"""Screening in int8 changes no count, however badly the vectors quantise."""

from itertools import product
from types import SimpleNamespace

import dask
import numpy as np
import pytest

from riskscale.scan import index, parts
from riskscale.scan.kernels import instructions, tiles
from riskscale.scan.kernels.codes import MOST_FEATURES
from riskscale.scan.kernels.strips import Product, strip_at
from riskscale.scan.kernels.vectors import METRICS
from riskscale.scan.sources import approximate, embeddings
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


def in_memory(values):
    return SimpleNamespace(shape=values.shape, chunks=values.shape, dtype=values.dtype, read=values.__getitem__)


def approximate_scores(tile):
    height, width = tile.screen.shape
    rows = []
    while len(rows) < height:
        rows.extend(strip_at(tile.screen, len(rows))[:, :width].copy())
    return np.array(rows)


def worst_error(screening, shape, metric, width, *, normalised):
    """As a share of its bound. Most testers have two templates, and a few have one or many."""
    rng = np.random.default_rng(0)
    features = SHAPES[shape](rng.normal(size=(250, width)), rng)
    offsets = in_memory(0.3 * rng.normal(size=250) * np.nanmedian(abs(features))) if normalised else None
    samples = in_memory(features)
    source = embeddings.Embeddings(samples, (samples, offsets), METRICS[metric], offsets, screening)
    starts = np.append(0, np.cumsum(np.r_[1, 9, 1, 3, np.full(63, 2)]))
    probes = index.Probes(np.arange(200, 250), np.full(50, -1), np.full(50, -1))
    testers = index.Testers(np.arange(starts[-1]), starts, np.full(starts[-1], -1))
    [tile] = source.tiles(probes, source.load(probes), testers)
    assert isinstance(tile.screen, Product) == (screening == "int8")
    exact = tile.exact(*np.indices(tile.screen.shape).reshape(2, -1)).reshape(tile.screen.shape)
    exact = tile.units.scale * (exact * abs(exact) if tile.units.squared else exact - tile.units.offset)
    found = approximate_scores(tile)
    np.testing.assert_array_equal(np.isnan(exact), np.isnan(found))
    return np.nanmax(abs(found - exact) / tile.error[:, None])


@pytest.mark.parametrize("normalised", [False, True])
@pytest.mark.parametrize("metric", METRICS)
def test_every_float32_score_is_within_its_error_bound(metric, normalised):
    for shape in SHAPES:
        assert worst_error("float32", shape, metric, 4, normalised=normalised) <= 1, shape
    assert normalised or worst_error("float32", "ordinary", metric, 4, normalised=False) > 0.05


@pytest.mark.parametrize("normalised", [False, True])
@pytest.mark.parametrize("metric", METRICS)
def test_every_int8_score_is_within_its_error_bound(instruction_set, metric, normalised):
    for shape, width in product(SHAPES, (2, 4, 150)):
        assert worst_error("int8", shape, metric, width, normalised=normalised) <= 1, (shape, width)
    assert worst_error("int8", "ordinary", metric, 4, normalised=normalised) > 0.2


def test_the_bound_covers_the_bits_that_sums_drop(instruction_set, monkeypatch):
    """These vectors are their own codes, so that no other error can hide this one."""

    def whole_numbers(x, rng):
        rest = x[:, 1:].shape
        return np.c_[np.full(len(x), 90.0), rng.integers(-1, 2, rest) * (rng.random(rest) < 0.05)]

    monkeypatch.setitem(SHAPES, "whole numbers", whole_numbers)
    assert worst_error("int8", "whole numbers", "dot", 1024, normalised=False) <= 1


@pytest.mark.skipif(not instructions.available(), reason="this processor has no int8 instructions")
@pytest.mark.parametrize(
    ("screening", "most_rescored", "in_int8"), [("auto", 1, 5), ("auto", 0, 1), ("int8", 0, 5), ("float32", 1, 0)]
)
def test_float32_takes_over_where_int8_does_not_pay(monkeypatch, screening, most_rescored, in_int8):
    screens = []
    screen_tile = tiles.screen_tile

    def noting(screen, *others):
        screens.append(screen)
        return screen_tile(screen, *others)

    monkeypatch.setattr(tiles, "screen_tile", noting)
    monkeypatch.setattr(embeddings, "MOST_RESCORED", most_rescored)
    monkeypatch.setattr(approximate, "_TILE_CODES", 128 * 128)
    monkeypatch.setattr("riskscale.scan.plan._LEAST_SCREENED", 0)
    features = np.random.default_rng(0).normal(size=(620, 128))
    assert_same(features_dataset(features, np.arange(620) % 600), screening, metric="cosine")
    assert sum(isinstance(screen, Product) for screen in screens) == in_int8


@pytest.mark.parametrize(("width", "cause"), [(8, "processor"), (MOST_FEATURES + 1, "features")])
def test_int8_that_cannot_be_had_is_said_so(monkeypatch, caplog, width, cause):
    monkeypatch.setattr(instructions, "available", tuple)
    embeddings._warn_of_processor.cache_clear()
    features = np.random.default_rng(0).normal(size=(12, width))
    assert_same(features_dataset(features, np.arange(12) % 10), "int8", metric="cosine")
    [message] = [record.message for record in caplog.records if "riskscale.screening" in record.message]
    assert cause in message


def test_a_tree_of_merges_gives_the_same(monkeypatch):
    rng = np.random.default_rng(0)
    dataset = features_dataset(np.rint(rng.normal(size=(420, 3))), np.arange(420) % 400)
    whole = scanned(dataset, (16, 3), metric="dot")
    monkeypatch.setattr(parts, "FAN_IN", 2)
    monkeypatch.setattr("riskscale.scan.sources.features._SLAB_VALUES", 48)
    merged = scanned(dataset, (16, 3), 300, metric="dot")
    for name in EXACT:
        np.testing.assert_array_equal(getattr(merged, name), getattr(whole, name), name)
