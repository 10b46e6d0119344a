"""riskscale.TBT, and what the methods achieve."""

import pickle

import numpy as np
import pytest
from PIL import Image
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from riskscale import TBT, InputError, train_tbt
from tests.tbt import paper
from tests.tbt.people import claims, dataset, eer, gram, people, rates

X, LABELS = people(60, 10, 20, noise=0.6)
SEEN = np.arange(len(X)) % 10 < 5


@pytest.fixture(scope="module")
def fitted():
    return TBT().fit(X[SEEN], LABELS[SEEN])


def test_the_default_beats_euclidean_distance_and_pca_lda(fitted):
    rival = TBT("pca-lda").fit(X[SEEN], LABELS[SEEN])
    ours, theirs, raw = (
        eer(x, LABELS[~SEEN]) for x in (fitted.transform(X[~SEEN]), rival.transform(X[~SEEN]), X[~SEEN])
    )
    assert fitted.model_.record.recipe.method == "damped-tbt"
    assert ours < theirs and ours < raw / 2


def test_the_default_balances_planted_geometry():
    """The paper's figure 2: some classes are crowded along one axis, and the others spread out along another."""
    rng, steps = np.random.default_rng(0), np.arange(12) - 5.5
    centres = np.r_[np.c_[steps + 20, np.zeros(12)], np.c_[np.full(12, -20), 4 * steps]]
    labels = np.repeat(np.arange(24), 10)
    x = centres[labels] + rng.normal(size=(240, 2)) * 0.03

    def imbalance(estimator):
        return paper.imbalance(paper.neighbour_sums(estimator.transform(centres), np.eye(2), 1), np.ones(2))

    before, after = (TBT(method).fit(x, labels) for method in ("pca-lda", "damped-tbt"))
    assert imbalance(before) > 0.9 and imbalance(after) < 0.55
    assert after.model_.record.imbalance == pytest.approx(imbalance(after), abs=0.01)


@pytest.mark.parametrize("method", ["eigenfaces", "pca-lda", "tbt", "damped-tbt"])
@pytest.mark.parametrize("width", [15, 130], ids=["more samples", "more features"])
def test_the_stored_threshold_suits_unseen_samples(method, width):
    """With more features than samples, training classes collapse, and a threshold learned on them rejects all."""
    x, labels = people(30, 16, width, noise=0.9)
    seen = np.arange(len(x)) % 16 < 4
    estimator = TBT(method, pca=min(width, 40)).fit(x[seen], labels[seen])
    points = estimator.transform(x[~seen])
    far, frr = rates(*claims(points, labels[~seen]), estimator.threshold_)
    best = eer(points, labels[~seen])
    assert (far + frr) / 2 < best + 0.03
    assert max(far, frr) < 2 * best + 0.03


def test_verify_is_equation_2(fitted):
    enrolled, probes = X[SEEN & (LABELS == 3)], X[~SEEN]
    accepted = fitted.verify(probes, enrolled)
    assert accepted.tolist() == [paper.accepts(fitted.components_.T, fitted.threshold_, x, enrolled) for x in probes]
    assert accepted[LABELS[~SEEN] == 3].all() and accepted[LABELS[~SEEN] != 3].mean() < 0.2
    assert accepted.sum() > fitted.verify(probes, enrolled[:1]).sum()


def test_in_a_pipeline():
    names = np.array([f"{label:03}" for label in LABELS])
    pipeline = make_pipeline(TBT("pca-lda", dim=12), KNeighborsClassifier(1))
    raw, ours = (cross_val_score(each, X, names, cv=2).mean() for each in (KNeighborsClassifier(1), pipeline))
    assert ours > raw + 0.05
    pipeline = clone(pipeline).set_params(tbt__dim=3).fit(X, names)
    assert pipeline[:-1].get_feature_names_out().tolist() == ["tbt0", "tbt1", "tbt2"]


def test_a_clone_is_unfitted_and_a_pickle_is_not(fitted):
    with pytest.raises(NotFittedError):
        clone(fitted).transform(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).transform(X), fitted.transform(X))


def test_a_saved_model_is_the_same_model(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    loaded = TBT.load(tmp_path / "model")
    assert (loaded.threshold_, loaded.model_.record) == (fitted.threshold_, fitted.model_.record)
    np.testing.assert_array_equal(loaded.transform(X), fitted.transform(X))
    with pytest.raises(InputError, match="already holds"):
        loaded.save(tmp_path / "model")
    with pytest.raises(InputError, match="takes samples of 20 values, and these have 19"):
        loaded.transform(X[:, 1:])


def test_the_estimator_and_the_graph_agree(tmp_path):
    model = train_tbt(dataset(X, LABELS), tmp_path / "model", method="tbt", dim=8)
    for estimator in TBT("tbt", dim=8), clone(TBT.load(tmp_path / "model")):
        np.testing.assert_allclose(gram(estimator.fit(X, LABELS).components_.T), gram(model.matrix), atol=1e-7)


IMAGES = np.clip(110 + 12 * X[:150], 0, 255).astype(np.uint8).reshape(-1, 4, 5)


def assert_same_as_features(estimator, rows):
    plain = TBT("pca-lda").fit(rows, LABELS[:150])
    np.testing.assert_allclose(estimator.fit(IMAGES, LABELS[:150]).transform(IMAGES), plain.transform(rows), atol=1e-6)


def test_images_are_equalised_unless_told_not_to_be():
    pixels, estimator = IMAGES.reshape(150, -1), TBT("pca-lda")
    assert_same_as_features(TBT("pca-lda", equalise=False), pixels)
    assert_same_as_features(estimator, rankdata(pixels, "max", axis=1) / 20)
    np.testing.assert_array_equal(estimator.transform(np.sqrt(IMAGES / 255)), estimator.transform(IMAGES))


def test_resize_is_width_then_height_and_comes_first():
    small = [Image.fromarray(image).convert("F").resize((4, 2), Image.Resampling.BILINEAR) for image in IMAGES]
    pixels = np.array(small, float).reshape(150, -1)
    assert_same_as_features(TBT("pca-lda", resize=(4, 2), equalise=False), pixels)
    assert_same_as_features(TBT("pca-lda", resize=(4, 2)), rankdata(pixels, "max", axis=1) / 8)


def test_training_again_returns_the_model_unless_something_differs(tmp_path):
    first = train_tbt(dataset(X, LABELS), tmp_path / "model", method="pca-lda", dim=np.int64(4))
    written = (tmp_path / "model" / "zarr.json").stat().st_mtime_ns
    assert train_tbt(dataset(X, LABELS), tmp_path / "model", method="pca-lda", dim=4).record == first.record
    for samples, dim in ((X, 5), (X + 1, 4)):
        with pytest.raises(InputError, match="already holds"):
            train_tbt(dataset(samples, LABELS), tmp_path / "model", method="pca-lda", dim=dim)
    assert (tmp_path / "model" / "zarr.json").stat().st_mtime_ns == written
