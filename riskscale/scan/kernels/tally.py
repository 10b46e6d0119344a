"""The scan of one tile, in two steps.

``sift`` looks at every quick score in branch-free loops, counts those that are clearly above a level, and
picks out the few that need a closer look. ``record`` takes those with their exact scores.

Tallies: start one, fill it from tiles, and merge two of them.
"""

from typing import NamedTuple

import numpy as np

from riskscale.scan.kernels import inlined_kernel, kernel
from riskscale.scan.kernels.lanes import (
    LANES,
    fill,
    load,
    lowest_bit,
    prefetch,
    root,
    set_bits,
    store,
    total,
    with_entrant,
)
from riskscale.summary import FOLDS

_AHEAD = 2048  # Scores. A tile does not fit in the nearer caches.


class Units(NamedTuple):
    """A tile holds ``scale * (score - offset)`` or, if ``squared``, ``scale * score * |score|``."""

    scale: float = 1.0
    offset: float = 0.0
    squared: bool = False


class Rules(NamedTuple):
    """What to count, for a block of probes."""

    levels: np.ndarray  # (probe, level): the mated score, then each threshold.
    floor: np.ndarray  # (probe,): no score up to this can be among its best.
    panel_row: np.ndarray  # (probe,): its row in the fold arrays, or -1.
    fold_floor: np.ndarray  # (panel probe, fold): as `floor`, in the units of `Tally.fold_best`.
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
    best_tester: np.ndarray  # (probe, best): places in the order of the ids; -1 where empty.
    histogram: np.ndarray  # (fold + 1, bin); the last row is for testers in no fold.
    fold_testers: np.ndarray  # (panel probe, fold)
    fold_above: np.ndarray
    fold_tied: np.ndarray
    fold_best: np.ndarray  # (panel probe, fold, best): exact scores less the centre, in float32.


@kernel
def _to_screen(score: float, units: Units) -> float:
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
    row: np.ndarray, width: int, gate: float, units: Units, centre: float, marks: np.ndarray
) -> tuple[int, float, float]:
    """Set a bit for each score above the gate. Returns the number of scores, and their moments about the centre."""
    rounded = row.dtype.type
    gates, shift = fill(rounded(gate)), fill(rounded(units.offset - centre))
    factor = fill(rounded((-1 if units.squared else 1) / units.scale))
    sums = squares = fill(rounded(0))
    whole = width // LANES
    for word in range(whole):
        values = load(row, word * LANES)
        prefetch(row, word * LANES + _AHEAD)
        marks[word] = values > gates
        deviations = shift - root(values * factor) if units.squared else shift + values * factor
        sums, squares = sums + deviations, squares + deviations * deviations
    if whole < len(row) // LANES:
        marks[whole] = load(row, whole * LANES) > gates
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
    """A value that at least ``len(peaks)`` of the row reach: the least of that many groups' maxima."""
    peaks[:] = -np.inf
    for start in range(0, len(row) - len(peaks) + 1, len(peaks)):
        group = row[start : start + len(peaks)]
        for k in range(len(peaks)):
            peaks[k] = group[k] if group[k] > peaks[k] else peaks[k]
    return peaks.min()


@kernel
def _mark_fold_entrants(
    row: np.ndarray, slack: float, columns: np.ndarray, folds: np.ndarray, gates: np.ndarray, marks: np.ndarray
) -> None:
    """Set a bit for each of these columns that reaches its fold's gate. The row itself sets any gate that is -inf."""
    if gates.min() == -np.inf:
        peaks = np.full(len(gates) * LANES, -np.inf, row.dtype)
        for k in range(len(columns)):
            at = np.int64(folds[k]) * LANES
            store(peaks, at, with_entrant(load(peaks, at), fill(row[columns[k]])))
        for f in range(len(gates)):
            gates[f] = max(gates[f], peaks[(f + 1) * LANES - 1] - 2 * slack)
    for k in range(len(columns)):
        if row[columns[k]] >= gates[folds[k]]:
            marks[columns[k] // LANES] |= 1 << (columns[k] % LANES)


@kernel
def hide_mates(screen: np.ndarray, mate: np.ndarray, first_tester: int) -> None:
    for i in range(len(screen)):
        if 0 <= mate[i] - first_tester < screen.shape[1]:
            screen[i, mate[i] - first_tester] = np.nan


@kernel
def sift(
    screen: np.ndarray,
    slack: np.ndarray,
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
    rounded = screen.dtype.type  # Rounding is monotone, so a rounded bound still errs on the safe side.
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
    fold_gates = np.empty(len(fold_sizes), screen.dtype)
    cut, sampled, found = _to_screen(rules.cut, units), -phase % rules.stride, 0
    for i in range(height):
        row, probe = _padded(screen[i], spare), top + i
        floor = _to_screen(max(best_score[probe, -1], floors[probe]), units)
        if floor == -np.inf:
            floor = np.nextafter(rounded(_quick_floor(row, peaks) - slack[i]), rounded(-np.inf))
        gate = rounded(min(floor, cut) - slack[i])
        count, first, second = _mark_above(row, width, gate, units, rules.centre, marks)
        testers[probe] += count
        sums[probe, 0] += first
        sums[probe, 1] += second

        if floor <= cut and not slack[i]:  # The gate shuts out ties with the last of the best, which an id may win.
            last = np.uint32(tally.best_tester[probe, -1])
            for j in range(width):
                if np.uint32(place[j]) < last and row[j] >= floor:
                    marks[j // LANES] |= 1 << (j % LANES)
        member = panel_row[probe] if len(in_folds) else -1
        if member >= 0:
            for f in range(len(fold_sizes)):
                least = max(fold_best[member, f, -1], fold_floor[member, f]) + rules.centre
                fold_gates[f] = _to_screen(least, units) - slack[i]
            _mark_fold_entrants(row, slack[i], in_folds, their_folds, fold_gates, marks)

        j, sampled = sampled, (sampled or rules.stride) - 1
        while j < width:
            marks[j // LANES] |= (row[j] == row[j]) << (j % LANES)
            j += rules.stride
        for level in range(len(highs)):
            value = _to_screen(levels[probe, level], units)
            low, highs[level] = rounded(value - slack[i]), np.inf
            if low <= gate:  # Most levels are above the gate, and all that reaches those is marked already.
                highs[level] = value + slack[i]
                above[probe, level] += _mark_between(row, low, highs[level], marks)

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
    """Count the pairs that ``sift`` left, by their exact scores."""
    levels, edges, floor, panel_row = rules.levels, rules.edges, rules.floor, rules.panel_row
    above, tied, histogram = tally.above, tally.tied, tally.histogram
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
            store(fold_best, at, with_entrant(load(fold_best, at), fill(np.float32(score - rules.centre))))

        if score > rules.cut or (phase + rows[pair] + j) % rules.stride == 0:
            below, span = 0, len(edges)  # A binary search without branches, which would be mispredicted.
            while span > 1:
                below += span // 2 * (edges[below + span // 2] <= score)
                span -= span // 2
            histogram[fold[j], 2 * below + (score >= edges[below]) + (score > edges[below])] += 1

        if score >= best_score[probe, -1] and score > floor[probe]:
            keep_best(best_score, best_tester, probe, score, place[j])


@inlined_kernel
def _leads(score: float, tester: int, other_score: float, other: int) -> bool:
    return score > other_score or (score == other_score and tester < other)


@inlined_kernel
def keep_best(scores: np.ndarray, testers: np.ndarray, probe: int, score: float, tester: int) -> bool:
    """Put a score in its place in a probe's falling list, if it has one. At a tie, the lesser tester leads."""
    k = scores.shape[1] - 1
    if not _leads(score, tester, scores[probe, k], testers[probe, k]):
        return False
    while k and _leads(score, tester, scores[probe, k - 1], testers[probe, k - 1]):
        scores[probe, k], testers[probe, k] = scores[probe, k - 1], testers[probe, k - 1]
        k -= 1
    scores[probe, k], testers[probe, k] = score, tester
    return True


BEST = 32
FOLD_BEST = LANES


def empty_tally(rules: Rules) -> Tally:
    probes, panel = len(rules.levels), (int((rules.panel_row >= 0).sum()), FOLDS)
    return Tally(
        testers=np.zeros(probes, np.int64),
        above=np.zeros(rules.levels.shape, np.int64),
        tied=np.zeros(rules.levels.shape, np.int64),
        sums=np.zeros((probes, 2)),
        best_score=np.full((probes, BEST), -np.inf),
        best_tester=np.full((probes, BEST), -1, np.int32),
        histogram=np.zeros((FOLDS + 1, 2 * len(rules.edges) + 1), np.int64),
        fold_testers=np.zeros(panel, np.int16),
        fold_above=np.zeros(panel, np.int16),
        fold_tied=np.zeros(panel, np.int16),
        fold_best=np.full((*panel, FOLD_BEST), -np.inf, np.float32),
    )


def merge(first: Tally, second: Tally) -> Tally:
    """Add to ``first`` the same probes' tally against another run of testers."""
    merge_best(first.best_score, first.best_tester, second.best_score, second.best_tester)
    merge_fold_best(first.fold_best.reshape(-1), second.fold_best.reshape(-1))
    with np.errstate(invalid="ignore", over="ignore"):  # Infinite scores have no moments.
        for name in set(Tally._fields) - {"best_score", "best_tester", "fold_best"}:
            getattr(first, name).__iadd__(getattr(second, name))
    return first


@kernel
def merge_best(scores: np.ndarray, testers: np.ndarray, later: np.ndarray, later_testers: np.ndarray) -> None:
    for probe in range(len(scores)):
        for k in range(BEST):
            if not keep_best(scores, testers, probe, later[probe, k], later_testers[probe, k]):
                break


@kernel
def merge_fold_best(lists: np.ndarray, others: np.ndarray) -> None:
    for start in range(0, len(lists), LANES):
        kept = load(lists, start)
        for k in range(start, start + LANES):
            kept = with_entrant(kept, fill(others[k]))
        store(lists, start, kept)
