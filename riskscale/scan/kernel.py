"""The scan of one tile, in two steps.

``sift`` looks at every quick score in branch-free loops, counts those that are clearly above a level, and
picks out the few that need a closer look. ``record`` takes those with their exact scores.
"""

from typing import NamedTuple

import numpy as np

from riskscale.scan.jit import kernel, summing_kernel
from riskscale.scan.tiles import Units


class Rules(NamedTuple):
    """What to count, for a block of probes."""

    levels: np.ndarray  # (probe, level): the mated score, then each threshold.
    panel_row: np.ndarray  # (probe,): its row in the fold arrays, or -1.
    edges: np.ndarray  # Of the histogram.
    cut: float  # Every score above this is binned, and one in `stride` of the others.
    stride: int
    centre: float  # Moments are summed about this.


class Tally(NamedTuple):
    """What has been counted so far, for a block of probes."""

    testers: np.ndarray  # (probe,)
    above: np.ndarray  # (probe, level)
    tied: np.ndarray  # (probe, level)
    sums: np.ndarray  # (probe, 2): of deviations from the centre, and of their squares.
    best_score: np.ndarray  # (probe, best), falling; -inf where empty.
    best_tester: np.ndarray  # (probe, best); -1 where empty.
    histogram: np.ndarray  # (fold + 1, bin); the last row is for testers in no fold.
    fold_testers: np.ndarray  # (panel probe, fold)
    fold_above: np.ndarray
    fold_tied: np.ndarray
    fold_best: np.ndarray  # (panel probe, fold, best), from the quick scores.


@kernel
def _to_screen(score: float, units: Units) -> float:
    return units.scale * (score * abs(score) if units.squared else score - units.offset)


@kernel
def _to_score(value: float, units: Units) -> float:
    plain = np.float64(value) * (1 / units.scale)
    return -np.sqrt(max(-plain, 0.0)) if units.squared else plain + units.offset


@summing_kernel
def _moments(row: np.ndarray, units: Units, centre: float) -> tuple[int, float, float]:
    count, total, squares = 0, 0.0, 0.0
    for j in range(len(row)):
        present = row[j] == row[j]
        deviation = _to_score(row[j], units) - centre if present else 0.0
        count += present
        total += deviation
        squares += deviation * deviation
    return count, total, squares


@kernel
def _count(row: np.ndarray, low: float, high: float) -> tuple[np.int32, np.int32]:
    """How many are above ``high``, and how many are from ``low`` to ``high``."""
    above = reaching = np.int32(0)
    for j in range(len(row)):
        above = np.int32(above + np.int32(row[j] > high))
        reaching = np.int32(reaching + np.int32(row[j] >= low))
    return above, reaching - above


@kernel
def _quick_floor(row: np.ndarray, peaks: np.ndarray) -> float:
    """A value that at least ``len(peaks)`` of the row reach: the least of that many groups' maxima."""
    peaks[:] = -np.inf
    for start in range(0, len(row) - len(peaks) + 1, len(peaks)):
        group = row[start : start + len(peaks)]
        for k in range(len(peaks)):
            peaks[k] = group[k] if group[k] > peaks[k] else peaks[k]
    return peaks.min()


@kernel
def sift(
    screen: np.ndarray,
    slack: np.ndarray,
    units: Units,
    top: int,
    phase: int,
    fold: np.ndarray,
    rules: Rules,
    tally: Tally,
) -> tuple[np.ndarray, np.ndarray]:
    """Count what is certain, and return the rows and columns of the pairs that are left for ``record``.

    The tile starts at probe ``top`` of the block, ``phase`` is the sum of its first probe's and its first
    tester's numbers, and ``fold`` gives each column's fold.
    """
    rounded = screen.dtype.type  # Rounding is monotone, so a rounded bound still errs on the safe side.
    height, width = screen.shape
    levels, above, best_score, sums, testers = (
        rules.levels,
        tally.above,
        tally.best_score,
        tally.sums,
        tally.testers,
    )
    fold_testers, fold_above, fold_best = tally.fold_testers, tally.fold_above, tally.fold_best
    rows, columns = np.empty(screen.size, np.int64), np.empty(screen.size, np.int64)
    marks = np.zeros(-(-width // 8) * 8, np.uint8)
    words = marks.view(np.uint64)
    highs, peaks = np.empty(levels.shape[1], screen.dtype), np.empty(best_score.shape[1], screen.dtype)
    in_folds = np.flatnonzero(fold >= 0)
    found = 0
    for i in range(height):
        row, probe = screen[i], top + i
        count, total, squares = _moments(row, units, rules.centre)
        testers[probe] += count
        sums[probe, 0] += total
        sums[probe, 1] += squares

        floor = _to_screen(best_score[probe, -1], units)
        if floor == -np.inf:
            floor = np.nextafter(rounded(_quick_floor(row, peaks) - slack[i]), rounded(-np.inf))
        gate = rounded(min(floor, _to_screen(rules.cut, units)) - slack[i])
        for j in range(width):
            marks[j] = row[j] > gate
        for j in range(-(phase + i) % rules.stride, width, rules.stride):
            marks[j] = row[j] == row[j]
        for level in range(len(highs)):
            value = _to_screen(levels[probe, level], units)
            low, high = rounded(value - slack[i]), rounded(value + slack[i])
            clear, near = _count(row, low, high)
            above[probe, level] += clear
            highs[level] = high
            if near:
                for j in range(width):
                    marks[j] |= (row[j] >= low) & (row[j] <= high)

        for word in range(len(words)):
            if words[word]:
                first = found
                for j in range(8 * word, min(8 * word + 8, width)):
                    columns[found] = j
                    found += marks[j]
                for pair in range(first, found):
                    rows[pair] = i
                    for level in range(len(highs)):
                        above[probe, level] -= row[columns[pair]] > highs[level]

        member = rules.panel_row[probe]
        if member < 0:
            continue
        for j in in_folds:  # type: ignore[assignment]
            if row[j] == row[j]:
                f, score, k = fold[j], _to_score(row[j], units), fold_best.shape[2] - 1
                fold_testers[member, f] += 1
                fold_above[member, f] += (row[j] > highs[0]) & (marks[j] == 0)
                if score > fold_best[member, f, k]:
                    while k and score > fold_best[member, f, k - 1]:
                        fold_best[member, f, k] = fold_best[member, f, k - 1]
                        k -= 1
                    fold_best[member, f, k] = score
    return rows[:found], columns[:found]


@kernel
def record(
    rows: np.ndarray,
    columns: np.ndarray,
    scores: np.ndarray,
    top: int,
    first_tester: int,
    phase: int,
    fold: np.ndarray,
    rules: Rules,
    tally: Tally,
) -> None:
    """Count the pairs that ``sift`` left, by their exact scores."""
    levels, edges, panel_row = rules.levels, rules.edges, rules.panel_row
    above, tied, histogram = tally.above, tally.tied, tally.histogram
    best_score, best_tester = tally.best_score, tally.best_tester
    fold_above, fold_tied = tally.fold_above, tally.fold_tied
    for pair in range(len(rows)):
        probe, j, score = top + rows[pair], columns[pair], scores[pair]
        for level in range(levels.shape[1]):
            above[probe, level] += score > levels[probe, level]
            tied[probe, level] += score == levels[probe, level]
        if panel_row[probe] >= 0 and fold[j] >= 0:
            fold_above[panel_row[probe], fold[j]] += score > levels[probe, 0]
            fold_tied[panel_row[probe], fold[j]] += score == levels[probe, 0]

        if score > rules.cut or (phase + rows[pair] + j) % rules.stride == 0:
            below, span = 0, len(edges)  # A binary search without branches, which would be mispredicted.
            while span > 1:
                below += span // 2 * (edges[below + span // 2] <= score)
                span -= span // 2
            histogram[fold[j], 2 * below + (score >= edges[below]) + (score > edges[below])] += 1

        k = best_score.shape[1] - 1
        if score > best_score[probe, k]:
            while k and score > best_score[probe, k - 1]:
                best_score[probe, k], best_tester[probe, k] = (
                    best_score[probe, k - 1],
                    best_tester[probe, k - 1],
                )
                k -= 1
            best_score[probe, k], best_tester[probe, k] = score, first_tester + j
