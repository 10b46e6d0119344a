"""The fast pieces of training against brute force."""

import numpy as np
import pytest
import scipy.optimize

from riskscale.storage.location import Location
from riskscale.tbt import balance
from riskscale.tbt.balance import NeighbourDistances
from riskscale.tbt.claims import Claims
from riskscale.tbt.graph import nearest_on_cluster
from riskscale.tbt.moments import Moments, Scatter, class_sums
from riskscale.tbt.tuning import choose_folds
from tests.tbt import paper
from tests.tbt.people import people, rates


def assert_nearest(found, points):
    """By distance, since ties may fall either way."""
    assert all(c not in row and len(set(row)) == len(row) for c, row in enumerate(found))
    got, wanted = (np.linalg.norm(points[rows] - points[:, None], axis=2) for rows in (found, paper.nearest(points)))
    np.testing.assert_allclose(np.sort(got), wanted, rtol=1e-5)


def centres_and_transform(count, tied):
    rng = np.random.default_rng(count)
    centres = rng.integers(-1, 2, (count, 3)).astype(float) if tied else rng.normal(size=(count, 3))
    return centres, rng.normal(size=(3, 2))


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("tile", [2, 7, 1024])
@pytest.mark.parametrize("count", [2, 3, 4, 50])
def test_the_tiled_search(monkeypatch, count, tile, tied):
    monkeypatch.setattr(balance, "TILE", tile)
    centres, transform = centres_and_transform(count, tied)
    assert_nearest(balance.nearest_centres(centres, transform), centres @ transform)


@pytest.mark.parametrize(
    ("count", "tile", "tied", "scale"),
    [(9, 2, False, 1), (61, 5, True, 1), (60, 5, False, 1e-60), (61, 6, False, 1e60)],
)
def test_the_distributed_search(client, tmp_path, monkeypatch, count, tile, tied, scale):
    monkeypatch.setattr(balance, "TILE", tile)
    centres, transform = centres_and_transform(count, tied)
    assert_nearest(nearest_on_cluster(client, Location.of(tmp_path), centres * scale, transform), centres @ transform)
    assert (tmp_path / "centres").is_dir()


def test_the_distributed_search_beside_an_outlier(client, tmp_path, monkeypatch):
    """One far class drags the mean, and so the origin, away from all the others."""
    monkeypatch.setattr(balance, "TILE", 5)
    centres, transform = centres_and_transform(60, tied=False)
    centres[7] += 1e6
    centres -= centres.mean(axis=0)
    assert_nearest(nearest_on_cluster(client, Location.of(tmp_path), centres, transform), centres @ transform)


@pytest.mark.parametrize("levels", [4, 12, 10**6], ids=["mostly ties", "some ties", "no ties"])
def test_equal_error(levels):
    rng = np.random.default_rng(0)
    for shift in np.tile([-1, 0, 0.5, 1], 100):
        genuine, impostor = (np.sort(rng.integers(levels, size=rng.integers(1, 15))) / levels for _ in range(2))
        impostor += shift
        threshold, eer = Claims(genuine, impostor).equal_error()
        far, frr = rates(genuine, impostor, threshold)
        least = min(np.ptp(rates(genuine, impostor, at)) for at in [*genuine, *impostor, np.inf])
        assert (abs(far - frr), eer) == pytest.approx((least, (far + frr) / 2))


def test_equal_error_just_below_a_genuine_distance():
    genuine, impostor = np.array([4.0, 5, 6]), np.array([0.0, 7, 8, 9, 10, 11, 12, 13, 14, 15])
    assert Claims(genuine, impostor).equal_error() == pytest.approx((6.5, 0.05))
    assert Claims(genuine, impostor[:4]).equal_error() == pytest.approx((5.5, (1 / 4 + 1 / 3) / 2))


def test_the_threshold_of_a_perfect_matcher_is_in_the_middle_of_the_gap():
    assert Claims(np.array([1.0, 2]), np.array([6.0, 7, 8])).equal_error() == (4, 0)


def moments_of(x, labels):
    return Moments.of(Scatter.of(x), np.bincount(labels), class_sums(x, labels)[1])


@pytest.mark.parametrize("offset", [0, 1e6])
def test_taking_samples_out_of_the_moments_equals_refitting(offset):
    x, labels = people(12, np.arange(12) % 3 + 4, 5)
    held = np.arange(len(x)) % 7 < 2
    whole = moments_of(x + offset, labels)
    rest = whole.without(x[held] + offset, labels[held])
    for moments, rows in (rest, ~held), (whole, slice(None)):
        between, within = paper.scatters(x[rows], labels[rows])
        centres = np.array(list(paper.class_centres(x[rows], labels[rows]).values()))
        np.testing.assert_array_equal(moments.counts, np.bincount(labels[rows]))
        np.testing.assert_allclose(moments.centres, centres - x[rows].mean(axis=0), atol=1e-8)
        np.testing.assert_allclose(moments.between, between, atol=1e-6)
        np.testing.assert_allclose(moments.scatter.matrix, between + within, atol=1e-6)


@pytest.mark.parametrize("damping", [0.001, 0.3])
def test_the_damped_balance_against_a_general_optimiser(damping):
    rng = np.random.default_rng(0)
    centres, scales = rng.standard_t(3, size=(25, 5)), rng.uniform(0.5, 2, 5)
    terms = np.array(paper.neighbour_sums(centres, np.eye(5), scales)) * scales**2
    terms /= terms.sum(axis=1).mean()
    best = scipy.optimize.minimize(
        lambda w: np.var(terms @ w) + damping * terms.mean(axis=0) @ (w - 1) ** 2,
        np.ones(5),
        method="SLSQP",
        bounds=[(0.01, None)] * 5,
        constraints={"type": "eq", "fun": lambda w: np.mean(terms @ w) - 1},
        tol=1e-14,
    )
    neighbours = NeighbourDistances.of(centres, np.eye(5), np.array(paper.nearest(centres * scales)))
    np.testing.assert_allclose(neighbours.damped(scales, damping), scales * np.sqrt(best.x), rtol=1e-4)


def test_the_damped_balance_is_solved_for_few_uneven_classes():
    """The solver's usual steps fail on about one such programme in fifty."""
    rng = np.random.default_rng(0)
    for _ in range(300):
        centres = rng.standard_t(3, size=(6, 2)) * 10 ** rng.uniform(-1, 1, 2)
        neighbours, ones = (
            NeighbourDistances.of(centres, np.eye(2), balance.nearest_centres(centres, np.eye(2))),
            np.ones(2),
        )
        assert neighbours.imbalance(neighbours.damped(ones, 0.03)) <= neighbours.imbalance(ones) + 1e-8


@pytest.mark.parametrize("counts", [[2, 1], [2, 2], [1] * 50 + [2], [3] * 40, [2] * 5000, [5000, 2, 1], [30] * 3000])
def test_few_samples_are_held_out_and_no_fold_takes_a_whole_class(counts):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)), counts))
    rows, folds = choose_folds(labels, 0)
    assert 2 <= len(set(labels[rows])) <= 2000
    assert len(rows) <= 4000 and folds.max() >= 0
    for fold in set(folds) - {-1}:
        assert set(labels[rows[folds != fold]]) == set(labels[rows])
