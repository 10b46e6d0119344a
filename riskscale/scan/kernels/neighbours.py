"""The inner loop of a search of a gallery against itself, in which each score serves both of its records."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from riskscale.scan.kernels import kernel
from riskscale.scan.kernels.lanes import LANES, fill, load, lowest_bit
from riskscale.scan.kernels.tally import Tile, Units, keep_best
from riskscale.scan.kernels.tiles import to_screen


class Lists(NamedTuple):
    """The best neighbours so far of some records. Of two equal scores, that of the lesser row comes first."""

    score: np.ndarray  # (record, place), descending; -inf where empty.
    neighbour: np.ndarray  # (record, place): rows of the input; -1 where empty.
    cutoff: np.ndarray  # (record,): no lower score can be among its best.

    @classmethod
    def empty(cls, cutoff: np.ndarray, places: int) -> "Lists":
        return cls(np.full((len(cutoff), places), -np.inf), np.full((len(cutoff), places), -1, np.int32), cutoff.copy())


class Side(NamedTuple):
    """The records along one side of a tile."""

    rows: np.ndarray
    subject: np.ndarray  # Records with the same number here are never paired. That also keeps a record from itself.
    lists: Lists


def search_tiles(tiles: Iterable[Tile], down: Side, across: Side, first: int = 0) -> None:
    """Add the tiles' pairs to the lists of both sides. The tiles begin at the record ``first`` of each side."""
    pairs = np.empty((2, 0), np.int64)
    for tile in tiles:
        top, left = first + tile.first_probe, first + tile.first_tester
        if pairs.shape[1] < tile.screen.size:
            pairs = np.empty((2, tile.screen.size), np.int64)
        found = _screen(tile.screen, tile.error, tile.units, down.lists.cutoff[top:], across.lists.cutoff[left:], pairs)
        rows, columns = pairs[0, :found], pairs[1, :found]
        _record(top + rows, left + columns, tile.exact(rows, columns), down, across)


@kernel
def _screen(
    screen: np.ndarray, error: np.ndarray, units: Units, of_rows: np.ndarray, of_columns: np.ndarray, pairs: np.ndarray
) -> int:
    """Put in ``pairs`` those whose true score may reach the cutoff of their row or column, and return their number."""
    height, width = screen.shape
    cutoffs, most_error, found = np.empty(width, np.float32), error.max(), 0
    for j in range(width):  # Rounding is monotone, so a rounded bound still errs on the safe side.
        cutoffs[j] = to_screen(of_columns[j], units) - most_error
    for i in range(height):
        row, cutoff = screen[i], np.float32(to_screen(of_rows[i], units) - error[i])
        own = fill(cutoff)
        for word in range(width // LANES):
            values = load(row, word * LANES)
            marks = np.uint64((values >= own) | (values >= load(cutoffs, word * LANES)))
            while marks:
                pairs[0, found], pairs[1, found] = i, word * LANES + lowest_bit(marks)
                found, marks = found + 1, marks & (marks - np.uint64(1))
        for j in range(width - width % LANES, width):
            if row[j] >= min(cutoff, cutoffs[j]):
                pairs[0, found], pairs[1, found] = i, j
                found += 1
    return found


@kernel
def _record(rows: np.ndarray, columns: np.ndarray, scores: np.ndarray, down: Side, across: Side) -> None:
    row_scores, row_neighbours, row_cutoffs = down.lists
    column_scores, column_neighbours, column_cutoffs = across.lists
    for pair in range(len(rows)):
        i, j, score = rows[pair], columns[pair], scores[pair]
        if down.subject[i] == across.subject[j]:
            continue
        if score >= row_cutoffs[i] and keep_best(row_scores, row_neighbours, i, score, across.rows[j]):
            row_cutoffs[i] = max(row_cutoffs[i], row_scores[i, -1])
        if score >= column_cutoffs[j] and keep_best(column_scores, column_neighbours, j, score, down.rows[i]):
            column_cutoffs[j] = max(column_cutoffs[j], column_scores[j, -1])


@kernel
def insert(lists: Lists, records: np.ndarray, neighbours: np.ndarray, scores: np.ndarray) -> None:
    """Add each neighbour to its record's list, unless it is there already."""
    best, held, cutoffs = lists
    for entry in range(len(records)):
        i, is_new = records[entry], True
        for place in range(held.shape[1]):
            is_new &= held[i, place] != neighbours[entry]
        if is_new and keep_best(best, held, i, scores[entry], neighbours[entry]):
            cutoffs[i] = max(cutoffs[i], best[i, -1])
