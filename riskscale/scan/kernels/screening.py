"""Screen a tile's approximate scores, a row at a time. This is the scan's inner loop.

A score that is clearly above or below the mated score and each threshold is counted at once. A pair is marked, and so
left to be scored exactly, if any of these holds:

- It is too close to the mated score or a threshold to call. In a tile with no error, even a tie is clear.
- It may be among the probe's best, in the gallery or in a fold.
- The histogram takes it.

Each bound is worked out in float64 and then rounded to the row's type. Rounding keeps order, so it stays safe.
"""

from typing import NamedTuple

import numpy as np

from riskscale.scan.kernels import inlined_kernel, inner_kernel, kernel, summing_kernel
from riskscale.scan.kernels.lanes import (
    LANES,
    fill,
    insert_sorted,
    load,
    lowest_bit,
    multiply_add,
    prefetch,
    put_marks,
    root,
    set_bits,
    store,
    total,
    without_lowest_bit,
)
from riskscale.scan.kernels.marks import has_room, list_marked, mark_above, mark_if, mark_reaching, no_marks
from riskscale.scan.kernels.strips import WORD, Screen, strip_at
from riskscale.scan.kernels.tally import BEST, FOLD_BEST, Rules, Tally, Units, to_screen
from riskscale.summary import FOLDS

_AHEAD = 2048  # How many scores ahead to prefetch, since a tile that is an array does not fit in the nearest caches.
_GROUPS = 2 * BEST  # A row's best scores then mostly lie in groups of their own.
_LEAST_SQUARES = 1e-25  # A smaller sum of squares may have lost digits to underflow in float32.


class Placing(NamedTuple):
    """Where a tile lies in the scan, and who is in it."""

    first_probe: int  # In the block.
    phase: int  # The sum of the numbers, in the whole audit, of its first probe and its first tester.
    mate: np.ndarray  # (row,): the column of the probe's own subject, which may lie outside the tile.
    fold: np.ndarray  # (column,): negative for a tester in none.
    place: np.ndarray  # (column,): in the order of the ids.


@kernel
def screen_tile(
    screen: Screen,
    error: np.ndarray,
    units: Units,
    placing: Placing,
    rules: Rules,
    tally: Tally,
    top: int,
    pairs: np.ndarray,
) -> tuple[int, int]:
    """Count what is certain, and list the pairs that are left for ``record``, as ``in_batches`` asks."""
    height, width = screen.shape
    level_count = rules.levels.shape[1]
    marks = no_marks(width)
    spare = no_marks(width)
    clearly_above = np.zeros((level_count, len(marks)), np.uint64)
    clearly_tied = np.zeros((level_count, len(marks)), np.uint64)
    is_level_screened = np.zeros(level_count, np.bool_)
    has_clear_ties = np.zeros(level_count, np.bool_)
    folds = _folds_of(placing.fold)
    rounded = screen.dtype.type
    fold_cutoffs = np.empty(FOLDS, rounded)
    cut = to_screen(rules.cut, units)
    first_sampled = -(placing.phase + top) % rules.stride
    listed = 0
    while top < height and has_room(pairs, listed, width):
        strip = strip_at(screen, top)
        for i in range(top, top + len(strip)):
            row = strip[i - top][:width]
            probe = placing.first_probe + i
            if 0 <= placing.mate[i] < width:
                row[placing.mate[i]] = np.nan

            # The probe's best, and the histogram's upper tail.
            floor = to_screen(max(tally.best_score[probe, -1], rules.floor[probe]), units)
            if floor == -np.inf:
                floor = np.nextafter(rounded(_reached_by_enough(row) - error[i]), rounded(-np.inf))
            cutoff = rounded(min(floor, cut) - error[i])
            count, deviations, squares = _mark_above_and_sum(row, cutoff, units, rules.centre, marks)
            tally.testers[probe] += count
            tally.sums[probe, 0] += deviations
            tally.sums[probe, 1] += squares
            if floor <= cut and not error[i]:
                _mark_ties(row, floor, placing.place, tally.best_tester[probe, -1], marks, spare)

            # The histogram's sample: every stride-th pair, along diagonals of the whole matrix.
            column = first_sampled
            while column < width:
                mark_if(marks, column, not np.isnan(row[column]))
                column += rules.stride
            first_sampled = (first_sampled or rules.stride) - 1

            # The best in each fold.
            panel_row = rules.panel_row[probe]
            takes_part = len(folds.columns) > 0 and panel_row >= 0
            if takes_part:
                has_no_floor = False
                for fold in range(FOLDS):
                    fold_floor = rules.fold_floor[panel_row, fold]
                    fold_cutoffs[fold] = to_screen(fold_floor + rules.centre, units) - error[i]
                    has_no_floor |= (fold_floor == -np.inf) & (folds.sizes[fold] > FOLD_BEST)
                if has_no_floor:
                    _raise_cutoffs(row, error[i], folds, fold_cutoffs)
                _mark_best_of_folds(row, folds, fold_cutoffs, marks)

            # The mated score and the thresholds. Near a level above the cutoff, every score is marked already.
            for level in range(level_count):
                value = to_screen(rules.levels[probe, level], units)
                low = rounded(value - error[i])
                is_level_screened[level] = low <= cutoff
                has_clear_ties[level] = is_level_screened[level] and not error[i] and low == value
                if has_clear_ties[level]:
                    _note_above_and_tied(row, low, clearly_above[level], clearly_tied[level])
                elif is_level_screened[level]:
                    _mark_between(row, low, rounded(value + error[i]), marks, clearly_above[level], spare)

            # Now that the marks are final, count the pairs that have none.
            for level in range(level_count):
                if is_level_screened[level]:
                    tally.above[probe, level] += _count_unmarked(clearly_above[level], marks)
                if has_clear_ties[level]:
                    tally.tied[probe, level] += _count_unmarked(clearly_tied[level], marks)
            if takes_part:
                _count_fold_testers(row, count, folds, tally.fold_testers[panel_row])
            if takes_part and is_level_screened[0]:
                _count_unmarked_by_fold(clearly_above[0], marks, placing.fold, folds.marks, tally.fold_above[panel_row])
            if takes_part and has_clear_ties[0]:
                _count_unmarked_by_fold(clearly_tied[0], marks, placing.fold, folds.marks, tally.fold_tied[panel_row])
            listed = list_marked(marks, i, pairs, listed)
        top += len(strip)
    return top, listed


class _Folds(NamedTuple):
    """The columns of a tile that are in a fold. The arrays are unsigned, which spares checks for a negative index."""

    columns: np.ndarray
    numbers: np.ndarray  # The fold of each of those.
    marks: np.ndarray  # The same columns again.
    sizes: np.ndarray  # (fold,)


@inlined_kernel
def _folds_of(fold: np.ndarray) -> _Folds:
    columns = np.empty(len(fold), np.uint32)
    numbers = np.empty(len(fold), np.uint8)
    marks = no_marks(len(fold))
    sizes = np.zeros(FOLDS, np.int16)
    count = 0
    for column in range(len(fold)):
        if fold[column] >= 0:
            columns[count] = column
            numbers[count] = fold[column]
            mark_if(marks, column, True)
            sizes[fold[column]] += 1
            count += 1
    return _Folds(columns[:count], numbers[:count], marks, sizes)


@inner_kernel
def _reached_by_enough(row: np.ndarray) -> float:
    """A value that a whole list of the row's scores reach, and few more: the last of the best maxima of some groups."""
    peaks = np.empty(_GROUPS, row.dtype)
    peaks[:] = -np.inf
    for step in range(len(row) // _GROUPS):
        scores = row[step * _GROUPS :]
        for group in range(_GROUPS):
            peaks[group] = scores[group] if scores[group] > peaks[group] else peaks[group]
    reached = -np.inf
    for peak in peaks:
        reaching = np.int32(0)
        for group in range(_GROUPS):
            reaching = np.int32(reaching + (peaks[group] >= peak))
        reached = max(reached, peak if reaching >= BEST else -np.inf)
    return reached


@inlined_kernel
def _mark_above_and_sum(
    row: np.ndarray, cutoff: float, units: Units, centre: float, marks: np.ndarray
) -> tuple[int, float, float]:
    """``mark_above``, and in the same pass the number of scores, their deviations from the centre, and the squares."""
    rounded = row.dtype.type
    cutoffs = fill(cutoff)
    shift = fill(rounded(units.offset - centre))
    factor = fill(rounded((-1 if units.squared else 1) / units.scale))
    # There are two sets of sums, which take turns, so that an addition need not wait for the one before.
    sums = other_sums = squares = other_squares = fill(rounded(0))
    marks[-1] = 0
    for step in range(len(row) // LANES):
        scores = load(row, step * LANES)
        prefetch(row, step * LANES + _AHEAD)
        put_marks(marks, step, scores > cutoffs)
        deviations = shift - root(scores * factor) if units.squared else multiply_add(scores, factor, shift)
        sums, other_sums = other_sums, sums + deviations
        squares, other_squares = other_squares, multiply_add(deviations, deviations, squares)
    summed = len(row) - len(row) % LANES
    for j in range(summed, len(row)):
        mark_if(marks, j, row[j] > cutoff)

    quick_sum = np.float64(total(sums + other_sums))
    quick_squares = np.float64(total(squares + other_squares))
    if not _LEAST_SQUARES < quick_squares < np.inf:  # There is a NaN, or the scores are beyond float32's range.
        return _sum_with_care(row, units, centre)
    if summed == len(row):
        return summed, quick_sum, quick_squares
    count, rest, rest_squares = _sum_with_care(row[summed:], units, centre)
    return summed + count, quick_sum + rest, quick_squares + rest_squares


@summing_kernel
def _sum_with_care(row: np.ndarray, units: Units, centre: float) -> tuple[int, float, float]:
    """The same sums in float64, without the NaNs."""
    inverse_scale = 1 / units.scale
    count = 0
    deviations = 0.0
    squares = 0.0
    for j in range(len(row)):
        value = row[j] * inverse_scale
        score = -np.sqrt(0.0 if value > 0 else -value) if units.squared else value + units.offset
        is_score = not np.isnan(value)
        deviation = score - centre if is_score else 0.0
        count += is_score
        deviations += deviation
        squares += deviation * deviation
    return count, deviations, squares


@inlined_kernel
def _mark_ties(
    row: np.ndarray, floor: float, place: np.ndarray, last_place: int, marks: np.ndarray, spare: np.ndarray
) -> None:
    """An exact score that ties with the last of the best still gets in, if its id sorts first."""
    mark_reaching(row, row.dtype.type(floor), spare)
    for position in range(len(marks)):
        word = spare[position] & ~marks[position]
        while word:
            column = WORD * position + lowest_bit(word)
            # Unsigned, NO_TESTER comes after every place.
            mark_if(marks, column, np.uint32(place[column]) < np.uint32(last_place) and row[column] >= floor)
            word = without_lowest_bit(word)


@inlined_kernel
def _mark_best_of_folds(row: np.ndarray, folds: _Folds, cutoffs: np.ndarray, marks: np.ndarray) -> None:
    for k in range(len(folds.columns)):
        if row[folds.columns[k]] >= cutoffs[folds.numbers[k]]:
            mark_if(marks, folds.columns[k], True)


@inner_kernel
def _raise_cutoffs(row: np.ndarray, error: float, folds: _Folds, cutoffs: np.ndarray) -> None:
    """Take the folds' cutoffs from the row's own best scores in each, where those give higher ones."""
    best = np.empty(FOLDS * LANES, row.dtype)
    best[:] = -np.inf
    for k in range(len(folds.columns)):
        start = np.int64(folds.numbers[k]) * LANES
        store(best, start, insert_sorted(load(best, start), fill(row[folds.columns[k]])))
    for fold in range(FOLDS):
        last_of_best = best[(fold + 1) * LANES - 1]
        # That score may be too high by the error, and a pair's own too low.
        cutoffs[fold] = max(cutoffs[fold], last_of_best - 2 * error)


@inlined_kernel
def _mark_between(
    row: np.ndarray, low: float, high: float, marks: np.ndarray, above: np.ndarray, spare: np.ndarray
) -> None:
    """Add the scores from ``low`` to ``high`` to the marks, and note in ``above`` those that are higher."""
    mark_above(row, high, above)
    mark_reaching(row, low, spare)
    for position in range(len(marks)):
        marks[position] |= spare[position] & ~above[position]


@inlined_kernel
def _note_above_and_tied(row: np.ndarray, level: float, above: np.ndarray, tied: np.ndarray) -> None:
    """For exact scores. Whole numbers tie so often that to list those pairs would cost more than all the rest."""
    mark_above(row, level, above)
    mark_reaching(row, level, tied)
    for position in range(len(tied)):
        tied[position] &= ~above[position]


@inlined_kernel
def _count_unmarked(chosen: np.ndarray, marks: np.ndarray) -> int:
    count = 0
    for position in range(len(marks)):
        count += set_bits(chosen[position] & ~marks[position])
    return count


@inlined_kernel
def _count_unmarked_by_fold(
    chosen: np.ndarray, marks: np.ndarray, fold: np.ndarray, in_folds: np.ndarray, counts: np.ndarray
) -> None:
    for position in range(len(marks)):
        word = chosen[position] & in_folds[position] & ~marks[position]
        while word:
            counts[fold[WORD * position + lowest_bit(word)]] += 1
            word = without_lowest_bit(word)


@inlined_kernel
def _count_fold_testers(row: np.ndarray, scores_in_row: int, folds: _Folds, counts: np.ndarray) -> None:
    for fold in range(FOLDS):
        counts[fold] += folds.sizes[fold]
    if scores_in_row < len(row):
        for k in range(len(folds.columns)):
            if np.isnan(row[folds.columns[k]]):
                counts[folds.numbers[k]] -= 1
