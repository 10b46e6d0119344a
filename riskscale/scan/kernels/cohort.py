"""The inner loops of cohort normalisation."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from riskscale.scan.kernels import inlined_kernel, kernel
from riskscale.scan.kernels.lanes import LANES, fill, insert_sorted, load, lowest_bit, store, without_lowest_bit
from riskscale.scan.kernels.marks import has_room, in_batches, list_marked, mark_reaching, no_marks
from riskscale.scan.kernels.strips import Screen, strip_at
from riskscale.scan.kernels.tally import Tile, keep_best
from riskscale.summary import NO_TESTER

NEAREST = 10  # A sample's offset comes from this many of its best scores. They must fit in one set of lanes.


def best_of_rows(tiles: Iterable[Tile], rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's ten best exact scores, or -inf, and their columns."""
    best_scores = np.full((rows, NEAREST), -np.inf)
    best_columns = np.full((rows, NEAREST), NO_TESTER, np.int32)
    for tile in tiles:
        for tile_rows, tile_columns in in_batches(tile, partial(_list_pairs_near_best, tile.screen, tile.error)):
            _keep_best_pairs(
                best_scores,
                best_columns,
                rows=tile.first_probe + tile_rows,
                columns=tile.first_tester + tile_columns,
                scores=tile.exact(tile_rows, tile_columns),
            )
    return best_scores, best_columns


@kernel
def _list_pairs_near_best(screen: Screen, error: np.ndarray, top: int, pairs: np.ndarray) -> tuple[int, int]:
    """List the pairs that may be among their row's ten best, as ``in_batches`` asks."""
    height, width = screen.shape
    marks = no_marks(width)
    best = np.empty(LANES, np.float32)
    listed = 0
    while top < height and has_room(pairs, listed, width):
        strip = strip_at(screen, top)
        for i in range(len(strip)):
            row = strip[i][:width]
            # The last of the best may be too high, and a pair's own score too low.
            cutoff = _last_of_best(row, best) - 2 * error[top + i]
            mark_reaching(row, np.float32(cutoff), marks)
            listed = list_marked(marks, top + i, pairs, listed)
        top += len(strip)
    return top, listed


@inlined_kernel
def _last_of_best(row: np.ndarray, best: np.ndarray) -> float:
    """A score that ten of the row's reach. ``best`` is room for their descending list."""
    best[:] = -np.inf
    for step in range(len(row) // LANES):
        start = step * LANES
        better = np.uint64(load(row, start) > fill(best[NEAREST - 1]))
        while better:
            score = row[start + lowest_bit(better)]
            store(best, 0, insert_sorted(load(best, 0), fill(score)))
            better = without_lowest_bit(better)
    return best[NEAREST - 1]


@kernel
def _keep_best_pairs(
    best_scores: np.ndarray, best_columns: np.ndarray, rows: np.ndarray, columns: np.ndarray, scores: np.ndarray
) -> None:
    for pair in range(len(rows)):
        keep_best(best_scores, best_columns, rows[pair], scores[pair], columns[pair])
