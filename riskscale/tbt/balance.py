"""The balance step: rescale the axes so that every class is about as far from its nearest neighbours as any other.

If some subjects are crowded together along one axis, they need a stricter threshold than the rest. Stretching that axis
evens this out. The step finds each centre's three nearest centres, and then solves a small quadratic programme for the
scales that make the distances to those neighbours vary least between classes.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
import piqp

from riskscale.tbt.moments import Scatter

NEIGHBOURS = 3
TILE = 1024  # How many centres are compared at once.
_LEAST_WEIGHT = 0.01
Search = Callable[[np.ndarray, np.ndarray], np.ndarray]  # A function such as ``nearest_centres``.


@dataclass(frozen=True)
class NeighbourDistances:
    """How far the classes are from their nearest neighbours, axis by axis.

    The paper's vector ``a`` holds, for one class and each axis, the sum of the squared differences to the nearest
    centres. This is the mean and the covariance of ``a`` over the classes.
    """

    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, centres: np.ndarray, axes: np.ndarray, nearest: np.ndarray) -> Self:
        points = centres @ axes
        points /= np.ptp(points) or 1  # Only ratios matter, and fourth powers could overflow or vanish.
        blocks = (slice(first, first + 4096) for first in range(0, len(points), 4096))
        terms = (((points[nearest[rows]] - points[rows, None]) ** 2).sum(axis=1) for rows in blocks)
        total = reduce(Scatter.merged, map(Scatter.of, terms))
        return cls(total.mean, total.matrix / total.count)

    def imbalance(self, scales: np.ndarray) -> float:
        """The coefficient of variation of the classes' squared distances to their neighbours."""
        weights = scales**2
        return float(np.sqrt(max(weights @ self.covariance @ weights, 0)) / max(self.mean @ weights, 1e-300))

    def published(self) -> np.ndarray:
        """The scales by equation 11. The paper's A is this covariance, times twice the squared number of classes."""
        dim = len(self.mean)
        objective = self.covariance / max(np.diag(self.covariance).min(), 1e-6 * np.trace(self.covariance), 1e-300)
        return np.sqrt(_minimise(objective, np.zeros(dim), np.ones(dim), 0.1**2 / dim))

    def damped(self, scales: np.ndarray, damping: float) -> np.ndarray:
        """New scales that minimise the distances' variance, at a mean of 1, plus a penalty on changing each scale."""
        units = scales**2 / max(self.mean @ scales**2, 1e-300)
        shares = self.mean * units + 1e-12
        objective = units[:, None] * self.covariance * units + damping * np.diag(shares)
        size = len(scales) / (1 + damping)
        weights = _minimise(size * objective, -size * damping * shares, shares / shares.sum(), _LEAST_WEIGHT)
        return scales * np.sqrt(weights)


def _minimise(square: np.ndarray, linear: np.ndarray, total: np.ndarray, least: float) -> np.ndarray:
    """The x that minimises x' square x / 2 + linear' x, with total' x = 1 and no entry below ``least``."""
    bounds = np.full(len(total), least)
    for step_length in (0.99, 0.8, 0.5):  # Long steps are the quickest, but the solver sometimes cycles with them.
        solver = piqp.DenseSolver()
        solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = 1e-10
        solver.settings.tau = step_length
        solver.setup(np.asfortranarray(square), linear, np.asfortranarray(total[None]), np.ones(1), x_l=bounds)
        if (status := solver.solve()) == piqp.PIQP_SOLVED:
            return np.maximum(solver.result.x, least)
    raise ArithmeticError(f"The quadratic programme of the balance step was not solved: {status}.")


def nearest_among(points: np.ndarray, first: int, chunks: Iterable[np.ndarray], count: int) -> np.ndarray:
    """For each of ``points``, the numbers of the ``count`` nearest other points.

    ``chunks`` yields all of the points in order, so that they need not be in memory together. ``points`` are a run of
    those, starting at number ``first``.
    """
    closeness, nearest = np.full((len(points), count), -np.inf, points.dtype), np.zeros((len(points), count), np.int64)
    padded, start = np.column_stack([points, np.ones(len(points), points.dtype)]), 0
    for slab in (chunk[at : at + TILE] for chunk in chunks for at in range(0, len(chunk), TILE)):
        others = np.column_stack([slab, -0.5 * np.einsum("ij,ij->i", slab, slab)])
        for top in range(0, len(points), TILE // 2):
            rows = slice(top, top + TILE // 2)
            tile = padded[rows] @ others.T  # Minus half of the squared distance, plus a constant for each row.
            own = np.arange(len(tile)) + first + top - start
            inside = (own >= 0) & (own < len(slab))
            tile[inside, own[inside]] = -np.inf
            _keep_nearest(tile, start, closeness[rows], nearest[rows])
        start += len(slab)
    return nearest


def _keep_nearest(tile: np.ndarray, start: int, closeness: np.ndarray, nearest: np.ndarray) -> None:
    """Update each row's ``nearest`` and ``closeness`` in place, from a tile whose first column is point ``start``."""
    rows = np.arange(len(tile))
    for _ in range(closeness.shape[1]):
        columns, farthest = tile.argmax(axis=1), closeness[rows].argmin(axis=1)
        better = np.flatnonzero(tile[np.arange(len(rows)), columns] > closeness[rows, farthest])
        rows, tile, columns, farthest = rows[better], tile[better], columns[better], farthest[better]
        chosen = np.arange(len(rows)), columns
        closeness[rows, farthest], nearest[rows, farthest] = tile[chosen], start + columns
        tile[chosen] = -np.inf


def nearest_centres(centres: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Each centre's nearest others after the transform, as (class, neighbour), found in this process."""
    points = centres @ transform
    return nearest_among(points, 0, [points], min(NEIGHBOURS, len(points) - 1))
