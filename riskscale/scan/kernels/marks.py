"""Mark some of a row's scores, with one bit for each column, and list the marked pairs.

    marks = no_marks(width)
    mark_above(row, cutoff, marks)
    listed = list_marked(marks, row_number, pairs, listed)

The bits are held in words of 64, so that sets of columns are joined and counted 64 at a time. NaN is never marked.
"""

from collections.abc import Callable, Iterator

import numpy as np

from riskscale.scan.kernels import inlined_kernel
from riskscale.scan.kernels.lanes import LANES, fill, load, lowest_bit, put_marks, without_lowest_bit
from riskscale.scan.kernels.strips import MOST_STRIP_ROWS, WORD
from riskscale.scan.kernels.tally import Tile

BATCH_PAIRS = 1 << 15  # Enough to repay a call from Python. Each batch raises the cutoffs for the rows after it.


def in_batches(
    tile: Tile, list_pairs: Callable[[int, np.ndarray], tuple[int, int]]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows and columns of the pairs that a kernel picks from a tile, in batches of a bounded size.

    ``list_pairs(top, pairs)`` lists the pairs of one strip after another from row ``top``, for as long as ``pairs``
    has room. It returns the row at which it stopped, and how many pairs it listed.
    """
    height, width = tile.screen.shape
    pairs = np.empty((2, BATCH_PAIRS + MOST_STRIP_ROWS * width), np.int64)
    top = 0
    while top < height:
        top, listed = list_pairs(top, pairs)
        yield pairs[0, :listed], pairs[1, :listed]


@inlined_kernel
def has_room(pairs: np.ndarray, listed: int, width: int) -> bool:
    """For every pair of one more strip."""
    return listed + MOST_STRIP_ROWS * width <= pairs.shape[1]


@inlined_kernel
def no_marks(width: int) -> np.ndarray:
    return np.zeros((width + WORD - 1) // WORD, np.uint64)


@inlined_kernel
def mark_if(marks: np.ndarray, column: int, is_wanted: bool) -> None:
    position = np.uint64(column)
    marks[position // np.uint64(WORD)] |= np.uint64(is_wanted) << (position % np.uint64(WORD))


@inlined_kernel
def mark_above(row: np.ndarray, bound: float, marks: np.ndarray) -> None:
    """Mark just the scores that are greater than the bound, which is of the row's type."""
    bounds = fill(bound)
    marks[-1] = 0
    for step in range(len(row) // LANES):
        put_marks(marks, step, load(row, step * LANES) > bounds)
    for j in range(len(row) - len(row) % LANES, len(row)):
        mark_if(marks, j, row[j] > bound)


@inlined_kernel
def mark_reaching(row: np.ndarray, bound: float, marks: np.ndarray) -> None:
    """The same, with those that equal the bound."""
    bounds = fill(bound)
    marks[-1] = 0
    for step in range(len(row) // LANES):
        put_marks(marks, step, load(row, step * LANES) >= bounds)
    for j in range(len(row) - len(row) % LANES, len(row)):
        mark_if(marks, j, row[j] >= bound)


@inlined_kernel
def list_marked(marks: np.ndarray, row_number: int, pairs: np.ndarray, listed: int) -> int:
    """Add the marked pairs to those that are ``listed`` already, and return how many there now are."""
    for position in range(len(marks)):
        word = marks[position]
        while word:
            pairs[0, listed] = row_number
            pairs[1, listed] = WORD * position + lowest_bit(word)
            listed += 1
            word = without_lowest_bit(word)
    return listed
