"""The balance step: rescale the axes so that every class is about as far from its nearest neighbours as any other.

If some subjects are crowded together along one axis, they need a stricter threshold than the rest. Stretching that axis
evens this out. The step finds each centre's three nearest centres, and then solves a small quadratic programme for the
scales that make the distances to those neighbours vary least between classes.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
import piqp

from riskscale.tbt.moments import Scatter

NEAREST_CENTRES = 3  # The paper's k.
TILE = 1024  # How many centres are compared at once.
_BLOCK_CLASSES = 4096  # The differences to the neighbours are held for only this many classes at a time.
_LEAST_SCALE = 0.1  # The paper's ε is this over the root of the number of axes. It keeps every axis in use.
_LEAST_WEIGHT = 0.01  # The same for the damped step, in which a weight multiplies a squared scale.
_LEAST_DIVISOR = 1e-300  # Stands in for zero, as when all the distances are equal.
_LEAST_SHARE_OF_VARIANCE = 1e-6  # Bounds the objective's entries when one axis hardly varies.
_LEAST_SHARE_OF_DISTANCE = 1e-12  # So that an axis on which neighbours do not differ is still penalised for changing.
_SOLVER_TOLERANCE = 1e-10
_STEP_LENGTHS = (0.99, 0.8, 0.5)  # Long steps are the quickest, but the solver sometimes cycles with them.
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
        blocks = (slice(first, first + _BLOCK_CLASSES) for first in range(0, len(points), _BLOCK_CLASSES))
        scatters = (Scatter.of(_squared_gaps(points[rows], points[nearest[rows]])) for rows in blocks)
        total = reduce(Scatter.merged, scatters)
        return cls(mean=total.mean, covariance=total.matrix / total.count)

    def imbalance(self, scales: np.ndarray) -> float:
        """The coefficient of variation of the classes' squared distances to their neighbours."""
        weights = scales**2
        variance = max(weights @ self.covariance @ weights, 0)
        mean = max(self.mean @ weights, _LEAST_DIVISOR)
        return float(np.sqrt(variance) / mean)

    def published(self) -> np.ndarray:
        """The scales by equation 11: their squares z minimise z'Az, with Σz = 1 and z ≥ ε².

        The paper's A is this covariance, times twice the squared number of classes. No factor moves the minimum.
        """
        dim = len(self.mean)
        least_variance = np.diag(self.covariance).min()
        unit = max(least_variance, _LEAST_SHARE_OF_VARIANCE * np.trace(self.covariance), _LEAST_DIVISOR)
        squared_scales = _minimise(
            square=self.covariance / unit,
            linear=np.zeros(dim),
            total=np.ones(dim),
            least=_LEAST_SCALE**2 / dim,
        )
        return np.sqrt(squared_scales)

    def damped(self, scales: np.ndarray, damping: float) -> np.ndarray:
        """New scales that even out the distances, with a penalty on changing each scale.

        Each squared scale is multiplied by a weight w. With the mean distance held at 1, the weights minimise the
        distances' variance plus damping × Σ share × (w − 1)², in which an axis's share is its part of that mean.
        """
        mean_distance = max(self.mean @ scales**2, _LEAST_DIVISOR)
        squared_scales = scales**2 / mean_distance
        shares = self.mean * squared_scales + _LEAST_SHARE_OF_DISTANCE
        variance_term = squared_scales[:, None] * self.covariance * squared_scales
        penalty_term = damping * np.diag(shares)
        magnify = len(scales) / (1 + damping)  # It does not move the minimum, and brings the entries near to 1.
        weights = _minimise(
            square=magnify * (variance_term + penalty_term),
            linear=-magnify * damping * shares,
            total=shares / shares.sum(),
            least=_LEAST_WEIGHT,
        )
        return scales * np.sqrt(weights)


def _squared_gaps(points: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """The paper's ``a`` for each point, from its ``neighbours`` as (point, neighbour, axis)."""
    return ((neighbours - points[:, None]) ** 2).sum(axis=1)


def _minimise(square: np.ndarray, linear: np.ndarray, total: np.ndarray, least: float) -> np.ndarray:
    """The x that minimises x' square x / 2 + linear' x, with total' x = 1 and no entry below ``least``."""
    bounds = np.full(len(total), least)
    for step_length in _STEP_LENGTHS:
        solver = piqp.DenseSolver()
        solver.settings.eps_abs = _SOLVER_TOLERANCE
        solver.settings.eps_duality_gap_abs = _SOLVER_TOLERANCE
        solver.settings.tau = step_length
        solver.setup(np.asfortranarray(square), linear, np.asfortranarray(total[None]), np.ones(1), x_l=bounds)
        status = solver.solve()
        if status == piqp.PIQP_SOLVED:
            return np.maximum(solver.result.x, least)
    raise ArithmeticError(f"The quadratic programme of the balance step was not solved: {status}.")


def nearest_among(points: np.ndarray, first: int, chunks: Iterable[np.ndarray], count: int) -> np.ndarray:
    """For each of ``points``, the numbers of the ``count`` nearest other points.

    ``chunks`` yields all of the points in order, so that they need not be in memory together. ``points`` are a run of
    those, starting at number ``first``.
    """
    nearest = np.zeros((len(points), count), np.int64)
    closeness = np.full((len(points), count), -np.inf, points.dtype)
    # With these last columns, a product is p·q − |q|²/2: minus half the squared distance, plus a constant for each p.
    padded_points = np.column_stack([points, np.ones(len(points), points.dtype)])
    first_other = 0
    for others in _in_tiles(chunks):
        padded_others = np.column_stack([others, -0.5 * np.einsum("ij,ij->i", others, others)])
        for top in range(0, len(points), TILE // 2):
            rows = slice(top, top + TILE // 2)
            tile = padded_points[rows] @ padded_others.T
            own_column = np.arange(len(tile)) + first + top - first_other
            meets_itself = (own_column >= 0) & (own_column < len(others))
            tile[meets_itself, own_column[meets_itself]] = -np.inf
            _keep_nearest(tile, first_other, closeness[rows], nearest[rows])
        first_other += len(others)
    return nearest


def _in_tiles(chunks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    for chunk in chunks:
        for first in range(0, len(chunk), TILE):
            yield chunk[first : first + TILE]


def _keep_nearest(tile: np.ndarray, first_other: int, closeness: np.ndarray, nearest: np.ndarray) -> None:
    """Update each row's ``nearest`` and ``closeness`` in place, from a tile whose columns start at ``first_other``."""
    rows = np.arange(len(tile))
    for _ in range(closeness.shape[1]):
        best_column = tile.argmax(axis=1)
        best = tile[np.arange(len(rows)), best_column]
        farthest_kept = closeness[rows].argmin(axis=1)
        improved = np.flatnonzero(best > closeness[rows, farthest_kept])

        # A row whose best is no improvement has nothing more to gain from this tile.
        rows = rows[improved]
        tile = tile[improved]
        best_column = best_column[improved]
        farthest_kept = farthest_kept[improved]

        closeness[rows, farthest_kept] = best[improved]
        nearest[rows, farthest_kept] = first_other + best_column
        tile[np.arange(len(rows)), best_column] = -np.inf


def nearest_centres(centres: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Each centre's nearest others after the transform, as (class, neighbour), found in this process."""
    points = centres @ transform
    return nearest_among(points, 0, [points], min(NEAREST_CENTRES, len(points) - 1))
