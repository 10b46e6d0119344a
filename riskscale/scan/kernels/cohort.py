"""The inner loops of cohort normalisation."""

from collections.abc import Iterable

import numpy as np

from riskscale.scan.kernels import kernel
from riskscale.scan.kernels.lanes import LANES, fill, insert_sorted, load, lowest_bit, store
from riskscale.scan.kernels.tally import Tile, keep_best

NEAREST = 10


def best_of_rows(tiles: Iterable[Tile], rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's ten best exact scores, or -inf, and their columns."""
    scores, columns = np.full((rows, NEAREST), -np.inf), np.full((rows, NEAREST), -1, np.int32)
    pairs = np.empty((2, 0), np.int64)
    for tile in tiles:
        if pairs.shape[1] < tile.screen.size:
            pairs = np.empty((2, tile.screen.size), np.int64)
        down, across = pairs[:, : _near_best(tile.screen, tile.error, pairs)]
        _keep(scores, columns, tile.first_probe + down, tile.first_tester + across, tile.exact(down, across))
    return scores, columns


@kernel
def _near_best(screen: np.ndarray, error: np.ndarray, pairs: np.ndarray) -> int:
    """Put in ``pairs`` those that may be among their row's ten best, and return their number."""
    best, found, whole = np.empty(LANES, np.float32), 0, screen.shape[1] // LANES * LANES
    for i in range(len(screen)):
        row, best[:] = screen[i], -np.inf
        for start in range(0, whole, LANES):
            marks = np.uint64(load(row, start) > fill(best[NEAREST - 1]))
            while marks:
                store(best, 0, insert_sorted(load(best, 0), fill(row[start + lowest_bit(marks)])))
                marks &= marks - np.uint64(1)
        cutoff = np.float32(best[NEAREST - 1] - 2 * error[i])
        for start in range(0, whole, LANES):
            marks = np.uint64(load(row, start) >= fill(cutoff))
            while marks:
                pairs[0, found], pairs[1, found] = i, start + lowest_bit(marks)
                found, marks = found + 1, marks & (marks - np.uint64(1))
        for j in range(whole, len(row)):
            pairs[0, found], pairs[1, found] = i, j
            found += row[j] >= cutoff
    return found


@kernel
def _keep(best: np.ndarray, held: np.ndarray, rows: np.ndarray, columns: np.ndarray, scores: np.ndarray) -> None:
    for pair in range(len(rows)):
        keep_best(best, held, rows[pair], scores[pair], columns[pair])


@kernel
def subtract_offsets(tile: np.ndarray, of_rows: np.ndarray, of_columns: np.ndarray, squared: bool) -> None:
    """In place. If the tile holds minus the squared distances, they first become minus the distances."""
    for i in range(len(tile)):
        row = tile[i]
        for j in range(len(row)):
            value = -np.sqrt(np.abs(row[j])) if squared else row[j]
            row[j] = value - (of_rows[i] + of_columns[j])
