"""The graph against a transcription of the paper."""

import logging

import numpy as np
import pytest

from riskscale import TBT, train_tbt
from riskscale.storage.arrays import StoredArray
from riskscale.tbt import balance, samples
from tests.tbt import paper
from tests.tbt.people import dataset, gram, people

PUBLISHED = ["eigenfaces", "pca-lda", "s-tbt", "tbt"]
TALL = people(30, np.arange(30) % 5 + 1, 12), 10, 6
WIDE = people(14, 3, 70, seed=1), 20, 5


def stored(folder, x, labels, chunks, zarr_format=3):
    store = folder / "input.zarr"
    dataset(x, labels).to_zarr(
        store, encoding={"features": {"chunks": chunks}}, zarr_format=zarr_format, consolidated=False
    )
    return store


def assert_as_published(model, x, labels, pca, dim, rounds=5, tolerance=1e-6):
    t, history = paper.train(model.record.recipe.method, x, labels, pca, dim, rounds)
    np.testing.assert_allclose(gram(model.matrix), gram(t), atol=tolerance)
    np.testing.assert_allclose(model.mean, x.mean(axis=0), rtol=1e-12, atol=1e-12)
    np.testing.assert_allclose([(r.imbalance, r.step) for r in model.record.rounds], history, atol=10 * tolerance)
    return history


@pytest.fixture
def small_tasks(monkeypatch, caplog):
    """Gives the number of tasks that each stage had."""
    monkeypatch.setattr(samples, "_SLAB_VALUES", 1)
    monkeypatch.setattr(samples, "_TASK_SLABS", 2)
    caplog.set_level(logging.INFO, "riskscale.progress")
    monkeypatch.setattr(logging.getLogger("riskscale"), "propagate", True)
    return lambda: {r.args[0]: r.args[2] for r in caplog.records if r.name == "riskscale.progress"}


@pytest.mark.parametrize("method", PUBLISHED)
@pytest.mark.parametrize(("data", "pca", "dim"), [TALL, WIDE], ids=["more samples", "more features"])
@pytest.mark.parametrize(("chunks", "shuffled"), [((1000, 1000), False), ((7, 1000), False), ((11, 9), True)])
def test_any_chunking_and_order(tmp_path, small_tasks, method, data, pca, dim, chunks, shuffled):
    x, labels = data
    order = np.random.default_rng(0).permutation(len(x)) if shuffled else slice(None)
    store = stored(tmp_path, x[order], labels[order], chunks, zarr_format=2 if shuffled else 3)
    model = train_tbt(store, tmp_path / "model", method=method, pca=pca, dim=dim)
    assert small_tasks()["Reading samples"] == -(-len(x) // (2 * chunks[0]))
    assert_as_published(model, x, labels, pca, dim)


@pytest.mark.parametrize("method", ["s-tbt", "tbt"])
def test_with_a_distributed_search(tmp_path, small_tasks, monkeypatch, method):
    monkeypatch.setattr(balance, "TILE", 4)
    (x, labels), pca, dim = TALL
    model = train_tbt(dataset(x, labels), tmp_path / "model", method=method, pca=pca, dim=dim, rounds=2)
    assert small_tasks()["Nearest classes"] == 2
    assert_as_published(model, x, labels, pca, dim, rounds=2)


@pytest.mark.parametrize(("data", "pca", "dim"), [TALL, WIDE], ids=["more samples", "more features"])
def test_far_from_the_origin(tmp_path, small_tasks, data, pca, dim):
    x, labels = data
    model = train_tbt(stored(tmp_path, x + 1e8, labels, (9, 1000)), tmp_path / "model", method="tbt", pca=pca, dim=dim)
    np.testing.assert_allclose(gram(model.matrix), gram(paper.train("tbt", x, labels, pca, dim)[0]), atol=1e-5)


def test_the_stopping_rule_and_the_cap_on_rounds():
    (x, labels), pca, dim = TALL
    free = TBT("tbt", pca=pca, dim=dim, rounds=50).fit(x, labels).model_
    taken = len(assert_as_published(free, x, labels, pca, dim, rounds=50))
    assert 1 < taken < 50
    capped = TBT("tbt", pca=pca, dim=dim, rounds=taken - 1).fit(x, labels).model_
    assert_as_published(capped, x, labels, pca, dim, rounds=taken - 1)
    assert (free.record.converged, capped.record.converged) == (True, False)


def test_no_axis_falls_below_epsilon():
    x, labels = people(40, 4, 16, seed=3)
    scales = np.linalg.norm(TBT("s-tbt").fit(x, labels).components_, axis=1)
    assert scales.min() == pytest.approx(0.1 / np.sqrt(16), rel=1e-4)
    assert scales @ scales == pytest.approx(1)


def test_the_default_method_does_not_depend_on_chunking(tmp_path, small_tasks):
    x, labels = TALL[0]
    model = train_tbt(stored(tmp_path, x, labels, (7, 5)), tmp_path / "model")
    whole = train_tbt(dataset(x, labels), tmp_path / "whole")
    assert model.record.recipe == whole.record.recipe
    assert model.threshold == pytest.approx(whole.threshold, rel=1e-6)
    np.testing.assert_allclose(gram(model.matrix), gram(whole.matrix), atol=1e-7)


@pytest.mark.parametrize("method", ["tbt", "damped-tbt"])
def test_at_most_three_passes_over_the_samples(tmp_path, small_tasks, monkeypatch, method):
    x, labels = TALL[0]
    reads, read = [], StoredArray.read

    def counted(array, *selectors):
        if array.shape == x.shape:
            reads.append(np.arange(len(x))[selectors[:1]])
        return read(array, *selectors)

    monkeypatch.setattr(StoredArray, "read", counted)
    train_tbt(stored(tmp_path, x, labels, (10, 12)), tmp_path / "model", method=method)
    passes = np.bincount(np.concatenate(reads), minlength=len(x))
    assert 1 <= passes.min() <= passes.max() <= 3
    assert max(map(len, reads)) == 10
