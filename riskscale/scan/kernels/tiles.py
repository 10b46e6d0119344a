"""Count the scores of a tile into a tally. This is the scan's inner loop.

A tile's scores are approximate, and exact ones cost far more. So there are two steps:

1. ``screen_tile`` looks at every approximate score, sixteen at a time. One that is clearly above or below the mated
   score and each threshold is counted at once. It marks, with one bit a column, the pairs that need an exact score:
   those too close to call, those that may be among the probe's best, and those that the histogram takes.
2. ``record`` counts the marked pairs by their exact scores. Typically they are about one pair in a thousand.

The counts are therefore exactly those of float64, however the work was tiled.
"""

from collections.abc import Iterable

import numpy as np

from riskscale.scan.kernels import inlined_kernel, kernel
from riskscale.scan.kernels.lanes import (
    LANES,
    fill,
    insert_sorted,
    load,
    lowest_bit,
    prefetch,
    root,
    set_bits,
    store,
    total,
)
from riskscale.scan.kernels.tally import Rules, Tally, Tile, Units, empty_tally, keep_best

_AHEAD = 2048  # How many scores ahead to prefetch, since a tile does not fit in the nearest caches.


def tally_tiles(
    tiles: Iterable[Tile],
    rules: Rules,
    mate: np.ndarray,
    fold: np.ndarray,
    place: np.ndarray,
    first_probe: int,
    first_tester: int,
) -> Tally:
    """Scan a block of probes against a run of testers. The last two arguments place them in the whole audit."""
    tally, pairs = empty_tally(rules), np.empty((2, 0), np.int64)
    for tile in tiles:
        top, left = tile.first_probe, first_tester + tile.first_tester
        _hide_mates(tile.screen, mate[top:], left)
        phase, own = first_probe + top + left, slice(tile.first_tester, tile.first_tester + tile.screen.shape[1])
        if pairs.shape[1] < tile.screen.size:
            pairs = np.empty((2, tile.screen.size), np.int64)
        found = screen_tile(tile.screen, tile.error, tile.units, top, phase, fold[own], place[own], rules, tally, pairs)
        rows, columns = pairs[0, :found], pairs[1, :found]
        record(rows, columns, tile.exact(rows, columns), top, phase, fold[own], place[own], rules, tally)
    return tally


@kernel
def to_screen(score: float, units: Units) -> float:
    return units.scale * (score * abs(score) if units.squared else score - units.offset)


@kernel
def _to_score(value: float, units: Units) -> float:
    plain = np.float64(value) * (1 / units.scale)
    return -np.sqrt(0.0 if plain > 0 else -plain) if units.squared else plain + units.offset


@inlined_kernel
def _padded(row: np.ndarray, spare: np.ndarray) -> np.ndarray:
    """The row, with NaN after it up to a whole number of lanes."""
    if len(row) % LANES == 0:
        return row
    for j in range(len(row)):
        spare[j] = row[j]
    return spare


@inlined_kernel
def _mark_above(
    row: np.ndarray, width: int, cutoff: float, units: Units, centre: float, marks: np.ndarray
) -> tuple[int, float, float]:
    """Set a bit for each score above the cutoff. Returns the number of scores, and their moments about the centre."""
    rounded = row.dtype.type
    cutoffs, shift = fill(rounded(cutoff)), fill(rounded(units.offset - centre))
    factor = fill(rounded((-1 if units.squared else 1) / units.scale))
    sums = squares = fill(rounded(0))
    whole = width // LANES
    for word in range(whole):
        values = load(row, word * LANES)
        prefetch(row, word * LANES + _AHEAD)
        marks[word] = values > cutoffs
        deviations = shift - root(values * factor) if units.squared else shift + values * factor
        sums, squares = sums + deviations, squares + deviations * deviations
    if whole < len(row) // LANES:
        marks[whole] = load(row, whole * LANES) > cutoffs
    count, first, second = whole * LANES, float(np.float64(total(sums))), float(np.float64(total(squares)))
    if not 1e-25 < second < np.inf:  # There is a NaN, or the scores are beyond float32's range: go slowly.
        count, first, second = 0, 0.0, 0.0
    for j in range(count, width):
        if row[j] == row[j]:
            deviation = _to_score(row[j], units) - centre
            count, first, second = count + 1, first + deviation, second + deviation * deviation
    return count, first, second


@inlined_kernel
def _mark_between(row: np.ndarray, low: float, high: float, marks: np.ndarray) -> int:
    """Set a bit for each score from ``low`` to ``high``. Returns how many are above that."""
    above, lows, highs = 0, fill(low), fill(high)
    for word in range(len(row) // LANES):
        values = load(row, word * LANES)
        clear = values > highs
        marks[word] |= (values >= lows) ^ clear
        above += set_bits(clear)
    return above


@kernel
def _quick_floor(row: np.ndarray, peaks: np.ndarray) -> float:
    """A value that at least ``len(peaks)`` of the row's scores reach: the least of the maxima of that many groups."""
    peaks[:] = -np.inf
    for start in range(0, len(row) - len(peaks) + 1, len(peaks)):
        group = row[start : start + len(peaks)]
        for k in range(len(peaks)):
            peaks[k] = group[k] if group[k] > peaks[k] else peaks[k]
    return peaks.min()


@kernel
def _mark_fold_best(
    row: np.ndarray, error: float, columns: np.ndarray, folds: np.ndarray, cutoffs: np.ndarray, marks: np.ndarray
) -> None:
    """Set a bit for each column that may be among its fold's best. A cutoff of -inf is first raised from this row."""
    if cutoffs.min() == -np.inf:
        peaks = np.full(len(cutoffs) * LANES, -np.inf, row.dtype)
        for k in range(len(columns)):
            at = np.int64(folds[k]) * LANES
            store(peaks, at, insert_sorted(load(peaks, at), fill(row[columns[k]])))
        for f in range(len(cutoffs)):
            cutoffs[f] = max(cutoffs[f], peaks[(f + 1) * LANES - 1] - 2 * error)
    for k in range(len(columns)):
        if row[columns[k]] >= cutoffs[folds[k]]:
            marks[columns[k] // LANES] |= 1 << (columns[k] % LANES)


@kernel
def screen_tile(
    screen: np.ndarray,
    error: np.ndarray,
    units: Units,
    top: int,
    phase: int,
    fold: np.ndarray,
    place: np.ndarray,
    rules: Rules,
    tally: Tally,
    pairs: np.ndarray,
) -> int:
    """Count what is certain, and put in ``pairs`` the rows and columns left for ``record``. Returns their number.

    The tile starts at probe ``top`` of the block, ``phase`` is the sum of its first probe's and its first
    tester's numbers, and ``fold`` and ``place`` give each column's fold and its place in the order of the ids.
    """
    rounded = screen.dtype.type  # Rounding keeps order, so a rounded bound is still a safe one.
    height, width = screen.shape
    levels, floors, panel_row, fold_floor = rules.levels, rules.floor, rules.panel_row, rules.fold_floor
    above, best_score, sums, testers = tally.above, tally.best_score, tally.sums, tally.testers
    fold_testers, fold_above, fold_best = tally.fold_testers, tally.fold_above, tally.fold_best
    words = np.zeros(-(-width // 64), np.uint64)
    marks = words.view(np.uint16)
    spare = np.full(-(-width // LANES) * LANES, np.nan, screen.dtype)
    highs, peaks = np.empty(levels.shape[1], screen.dtype), np.empty(best_score.shape[1], screen.dtype)
    in_folds = np.flatnonzero(fold >= 0).astype(np.uint32)  # Unsigned, to spare the check for a negative index.
    their_folds = fold[in_folds].astype(np.uint32)
    fold_sizes = np.bincount(their_folds.astype(np.int64), minlength=fold_best.shape[1])
    fold_cutoffs = np.empty(len(fold_sizes), screen.dtype)
    cut, sampled, found = to_screen(rules.cut, units), -phase % rules.stride, 0
    for i in range(height):
        row, probe = _padded(screen[i], spare), top + i
        floor = to_screen(max(best_score[probe, -1], floors[probe]), units)
        if floor == -np.inf:
            floor = np.nextafter(rounded(_quick_floor(row, peaks) - error[i]), rounded(-np.inf))
        cutoff = rounded(min(floor, cut) - error[i])
        count, first, second = _mark_above(row, width, cutoff, units, rules.centre, marks)
        testers[probe] += count
        sums[probe, 0] += first
        sums[probe, 1] += second

        if floor <= cut and not error[i]:  # A tie with the last of the best still gets in, if its id sorts first.
            last = np.uint32(tally.best_tester[probe, -1])
            for j in range(width):
                if np.uint32(place[j]) < last and row[j] >= floor:
                    marks[j // LANES] |= 1 << (j % LANES)
        member = panel_row[probe] if len(in_folds) else -1
        if member >= 0:
            for f in range(len(fold_sizes)):
                least = max(fold_best[member, f, -1], fold_floor[member, f]) + rules.centre
                fold_cutoffs[f] = to_screen(least, units) - error[i]
            _mark_fold_best(row, error[i], in_folds, their_folds, fold_cutoffs, marks)

        # The histogram takes every stride-th pair, along diagonals of the whole matrix.
        j, sampled = sampled, (sampled or rules.stride) - 1
        while j < width:
            marks[j // LANES] |= (row[j] == row[j]) << (j % LANES)
            j += rules.stride
        for level in range(len(highs)):
            value = to_screen(levels[probe, level], units)
            low, highs[level] = rounded(value - error[i]), np.inf
            if low <= cutoff:  # Otherwise every score near the level is above the cutoff, and marked already.
                highs[level] = value + error[i]
                above[probe, level] += _mark_between(row, low, highs[level], marks)

        # List the marked pairs. They will be counted exactly, so take back any that were counted above.
        for at in range(len(words)):
            word = words[at]
            while word:
                j, word = 64 * at + lowest_bit(word), word & (word - np.uint64(1))
                pairs[0, found], pairs[1, found] = i, j
                found += 1
                for level in range(len(highs)):
                    above[probe, level] -= row[j] > highs[level]

        if member < 0:
            continue
        for f in range(len(fold_sizes)):
            fold_testers[member, f] += fold_sizes[f]
        if count < width or highs[0] < np.inf:
            for k in range(len(in_folds)):
                j, f = np.int64(in_folds[k]), their_folds[k]  # type: ignore[assignment]
                fold_testers[member, f] -= row[j] != row[j]
                fold_above[member, f] += row[j] > highs[0] and not marks[j // LANES] >> (j % LANES) & 1
    return found


@kernel
def record(
    rows: np.ndarray,
    columns: np.ndarray,
    scores: np.ndarray,
    top: int,
    phase: int,
    fold: np.ndarray,
    place: np.ndarray,
    rules: Rules,
    tally: Tally,
) -> None:
    """Count the pairs that ``screen_tile`` left, by their exact scores."""
    levels, edges, floor, panel_row = rules.levels, rules.edges, rules.floor, rules.panel_row
    above, tied, histogram, steps, rung = tally.above, tally.tied, tally.histogram, tally.steps, rules.rung
    best_score, best_tester = tally.best_score, tally.best_tester
    fold_above, fold_tied, fold_best = tally.fold_above, tally.fold_tied, tally.fold_best
    for pair in range(len(rows)):
        probe, j, score = top + rows[pair], columns[pair], scores[pair]
        for level in range(levels.shape[1]):
            above[probe, level] += score > levels[probe, level]
            tied[probe, level] += score == levels[probe, level]
        if panel_row[probe] >= 0 and fold[j] >= 0:
            fold_above[panel_row[probe], fold[j]] += score > levels[probe, 0]
            fold_tied[panel_row[probe], fold[j]] += score == levels[probe, 0]
            at = (panel_row[probe] * fold_best.shape[1] + fold[j]) * LANES
            store(fold_best, at, insert_sorted(load(fold_best, at), fill(np.float32(score - rules.centre))))

        if score > rules.cut or (phase + rows[pair] + j) % rules.stride == 0:
            below, span = 0, len(edges)  # A binary search without branches, which would be mispredicted.
            while span > 1:
                below += span // 2 * (edges[below + span // 2] <= score)
                span -= span // 2
            histogram[fold[j], 2 * below + (score >= edges[below]) + (score > edges[below])] += 1
            steps[probe, rung[below] * (score >= edges[below])] += 1

        if score >= best_score[probe, -1] and score > floor[probe]:
            keep_best(best_score, best_tester, probe, score, place[j])


@kernel
def _hide_mates(screen: np.ndarray, mate: np.ndarray, first_tester: int) -> None:
    for i in range(len(screen)):
        if 0 <= mate[i] - first_tester < screen.shape[1]:
            screen[i, mate[i] - first_tester] = np.nan
