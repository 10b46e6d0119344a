"""Rescale the axes so that every class is about as far from its nearest neighbours as any other.

Each class centre's nearest others, a tile at a time.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import piqp

from riskscale.tbt.moments import Scatter

NEIGHBOURS = 3
_LEAST_WEIGHT = 0.01


@dataclass(frozen=True)
class Gaps:
    """Over classes, the moments of ``a``: the squared differences to the nearest centres, summed, axis by axis."""

    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, centres: np.ndarray, axes: np.ndarray, nearest: np.ndarray) -> Self:
        points, total = centres @ axes, None
        points /= np.ptp(points) or 1  # Only ratios matter, and fourth powers could overflow or vanish.
        for first in range(0, len(points), 4096):
            rows = slice(first, first + 4096)
            part = Scatter.of(((points[nearest[rows]] - points[rows, None]) ** 2).sum(axis=1))
            total = total.merged(part) if total else part
        assert total
        return cls(total.mean, total.matrix / total.count)

    def imbalance(self, scales: np.ndarray) -> float:
        """The coefficient of variation of the classes' squared distances to their neighbours."""
        weights = scales**2
        return float(np.sqrt(max(weights @ self.covariance @ weights, 0)) / max(self.mean @ weights, 1e-300))

    def published(self) -> np.ndarray:
        """Equation 11. The paper's A is this covariance, times twice the square of the number of classes."""
        dim = len(self.mean)
        objective = self.covariance / max(np.diag(self.covariance).min(), 1e-6 * np.trace(self.covariance), 1e-300)
        return np.sqrt(_minimise(objective, np.zeros(dim), np.ones(dim), 0.1**2 / dim))

    def damped(self, scales: np.ndarray, damping: float) -> np.ndarray:
        """Hold the mean distance at 1, and minimise its variance plus a penalty on the change of each scale."""
        units = scales**2 / max(self.mean @ scales**2, 1e-300)
        shares = self.mean * units + 1e-12
        objective = units[:, None] * self.covariance * units + damping * np.diag(shares)
        size = len(scales) / (1 + damping)
        weights = _minimise(size * objective, -size * damping * shares, shares / shares.sum(), _LEAST_WEIGHT)
        return scales * np.sqrt(weights)


def _minimise(square: np.ndarray, linear: np.ndarray, total: np.ndarray, least: float) -> np.ndarray:
    """The x that minimises x' square x / 2 + linear' x, with total' x = 1 and no entry below ``least``."""
    bounds = np.full(len(total), least)
    for boldness in (0.99, 0.8, 0.5):  # Steps nearly to the boundary are the quickest, but can go round in circles.
        solver = piqp.DenseSolver()
        solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = 1e-10
        solver.settings.tau = boldness
        solver.setup(np.asfortranarray(square), linear, np.asfortranarray(total[None]), np.ones(1), x_l=bounds)
        if (status := solver.solve()) == piqp.PIQP_SOLVED:
            return np.maximum(solver.result.x, least)
    raise ArithmeticError(f"The quadratic programme of the balance step was not solved: {status}.")


TILE = 1024
Search = Callable[[np.ndarray, np.ndarray], np.ndarray]  # From the centres and a transform, to (class, neighbour).


def nearest_among(points: np.ndarray, first: int, slabs: Iterable[np.ndarray], count: int) -> np.ndarray:
    """For the points numbered from ``first``, the nearest others in the slabs, which hold every point in order."""
    closeness, nearest = np.full((len(points), count), -np.inf, points.dtype), np.zeros((len(points), count), np.int64)
    padded, start = np.column_stack([points, np.ones(len(points), points.dtype)]), 0
    for slab in slabs:
        others = np.column_stack([slab, -0.5 * np.einsum("ij,ij->i", slab, slab)])
        for top in range(0, len(points), TILE // 2):
            rows = slice(top, top + TILE // 2)
            tile = padded[rows] @ others.T  # Minus half of the squared distance, but for a constant in each row.
            own = np.arange(len(tile)) + first + top - start
            inside = (own >= 0) & (own < len(slab))
            tile[inside, own[inside]] = -np.inf
            _admit(tile, start, closeness[rows], nearest[rows])
        start += len(slab)
    return nearest


def _admit(tile: np.ndarray, start: int, closeness: np.ndarray, nearest: np.ndarray) -> None:
    rows = np.arange(len(tile))
    for _ in range(closeness.shape[1]):
        columns, farthest = tile.argmax(axis=1), closeness[rows].argmin(axis=1)
        better = np.flatnonzero(tile[np.arange(len(rows)), columns] > closeness[rows, farthest])
        rows, tile, columns, farthest = rows[better], tile[better], columns[better], farthest[better]
        chosen = np.arange(len(rows)), columns
        closeness[rows, farthest], nearest[rows, farthest] = tile[chosen], start + columns
        tile[chosen] = -np.inf


def search_here(centres: np.ndarray, transform: np.ndarray) -> np.ndarray:
    points = centres @ transform
    slabs = (points[start : start + TILE] for start in range(0, len(points), TILE))
    return nearest_among(points, 0, slabs, min(NEIGHBOURS, len(points) - 1))
