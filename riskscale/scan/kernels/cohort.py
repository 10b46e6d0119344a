"""The inner loops of cohort normalisation."""

from collections.abc import Iterable

import numpy as np

from riskscale.scan.kernels import kernel
from riskscale.scan.kernels.lanes import LANES, fill, insert_sorted, load, lowest_bit, store, without_lowest_bit
from riskscale.scan.kernels.tally import Tile, keep_best
from riskscale.summary import NO_TESTER

NEAREST = 10  # A sample's offset comes from this many of its best scores. They must fit in one set of lanes.


def best_of_rows(tiles: Iterable[Tile], rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's ten best exact scores, or -inf, and their columns."""
    best_scores = np.full((rows, NEAREST), -np.inf)
    best_columns = np.full((rows, NEAREST), NO_TESTER, np.int32)
    pairs = np.empty((2, 0), np.int64)
    for tile in tiles:
        if pairs.shape[1] < tile.screen.size:
            pairs = np.empty((2, tile.screen.size), np.int64)
        count = _list_pairs_near_best(tile.screen, tile.error, pairs)
        tile_rows, tile_columns = pairs[:, :count]
        _keep_best_pairs(
            best_scores,
            best_columns,
            rows=tile.first_probe + tile_rows,
            columns=tile.first_tester + tile_columns,
            scores=tile.exact(tile_rows, tile_columns),
        )
    return best_scores, best_columns


@kernel
def _list_pairs_near_best(screen: np.ndarray, error: np.ndarray, pairs: np.ndarray) -> int:
    """Put in ``pairs`` those that may be among their row's ten best, and return their number."""
    best = np.empty(LANES, np.float32)
    end_of_lanes = screen.shape[1] // LANES * LANES
    count = 0
    for i in range(len(screen)):
        row = screen[i]

        # Find the row's best approximate scores, in descending order.
        best[:] = -np.inf
        for start in range(0, end_of_lanes, LANES):
            better = np.uint64(load(row, start) > fill(best[NEAREST - 1]))
            while better:
                score = row[start + lowest_bit(better)]
                store(best, 0, insert_sorted(load(best, 0), fill(score)))
                better = without_lowest_bit(better)

        # List the pairs that could be as good. The last of the best may be too high, and the pair's own too low.
        cutoff = np.float32(best[NEAREST - 1] - 2 * error[i])
        for start in range(0, end_of_lanes, LANES):
            reaching = np.uint64(load(row, start) >= fill(cutoff))
            while reaching:
                pairs[0, count] = i
                pairs[1, count] = start + lowest_bit(reaching)
                count += 1
                reaching = without_lowest_bit(reaching)
        for j in range(end_of_lanes, len(row)):
            if row[j] >= cutoff:
                pairs[0, count] = i
                pairs[1, count] = j
                count += 1
    return count


@kernel
def _keep_best_pairs(
    best_scores: np.ndarray, best_columns: np.ndarray, rows: np.ndarray, columns: np.ndarray, scores: np.ndarray
) -> None:
    for pair in range(len(rows)):
        keep_best(best_scores, best_columns, rows[pair], scores[pair], columns[pair])


@kernel
def subtract_offsets(tile: np.ndarray, row_offsets: np.ndarray, column_offsets: np.ndarray, squared: bool) -> None:
    """In place. If the tile holds minus the squared distances, they first become minus the distances."""
    for i in range(len(tile)):
        row = tile[i]
        for j in range(len(row)):
            score = -np.sqrt(np.abs(row[j])) if squared else row[j]
            row[j] = score - (row_offsets[i] + column_offsets[j])
