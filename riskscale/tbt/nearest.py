"""Each class centre's nearest others, a tile at a time."""

from collections.abc import Callable, Iterable

import numpy as np

from riskscale.tbt.balance import NEIGHBOURS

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
