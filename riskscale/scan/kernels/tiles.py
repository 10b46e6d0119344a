"""Count the scores of a tile into a tally.

A tile's scores are approximate, and exact ones cost far more. So there are two steps:

1. ``screen_tile`` looks at every approximate score. It counts those that are clear, and lists the other pairs.
2. ``record`` counts the listed pairs by their exact scores. Typically they are a few pairs in a thousand.

The counts are therefore exactly those of float64, however the work was tiled.
"""

from collections.abc import Iterable
from functools import partial

import numpy as np

from riskscale.scan.kernels import inlined_kernel, kernel
from riskscale.scan.kernels.lanes import LANES, fill, insert_sorted, load, prefetch, store
from riskscale.scan.kernels.marks import in_batches
from riskscale.scan.kernels.screening import Placing, screen_tile
from riskscale.scan.kernels.tally import Rules, Tally, Tile, empty_tally, keep_best
from riskscale.summary import FOLDS

_LISTS_AHEAD = 16  # How many of the folds' lists are on their way from memory, since they are too many for the cache.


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
    tally = empty_tally(rules)
    # These rise as the lists fill. Screening could read the ends of the lists, but those are far apart in memory.
    rules = rules._replace(fold_floor=rules.fold_floor.copy())
    for tile in tiles:
        height, width = tile.screen.shape
        probes = slice(tile.first_probe, tile.first_probe + height)
        testers = slice(tile.first_tester, tile.first_tester + width)
        left = first_tester + tile.first_tester
        placing = Placing(
            first_probe=tile.first_probe,
            phase=first_probe + tile.first_probe + left,
            mate=mate[probes] - np.int64(left),
            fold=fold[testers],
            place=place[testers],
        )
        list_pairs = partial(screen_tile, tile.screen, tile.error, tile.units, placing, rules, tally)
        for rows, columns in in_batches(tile, list_pairs):
            record(rows, columns, tile.exact(rows, columns), placing, rules, tally)
    return tally


@kernel
def record(
    rows: np.ndarray, columns: np.ndarray, scores: np.ndarray, placing: Placing, rules: Rules, tally: Tally
) -> None:
    """Count the pairs that ``screen_tile`` listed, by their exact scores.

    Which lists a pair enters is close to random, and a branch that is mispredicted costs more than the work. So one
    pass notes the pairs that each list takes, without a branch, and each list then has a loop of its own.
    """
    for_folds = np.empty(len(rows), np.uint32)
    for_histogram = np.empty(len(rows), np.uint32)
    for_best = np.empty(len(rows), np.uint32)
    fold_count = histogram_count = best_count = 0
    stride = np.uint32(rules.stride)
    phase = placing.phase % rules.stride
    for pair in range(len(rows)):
        probe = np.uint64(placing.first_probe + rows[pair])
        column = np.uint64(columns[pair])
        score = scores[pair]
        for level in range(rules.levels.shape[1]):
            tally.above[probe, level] += score > rules.levels[probe, level]
            tally.tied[probe, level] += score == rules.levels[probe, level]

        for_folds[fold_count] = pair
        fold_count += (rules.panel_row[probe] >= 0) & (placing.fold[column] >= 0)
        is_sampled = np.uint32(phase + rows[pair] + columns[pair]) % stride == 0
        for_histogram[histogram_count] = pair
        histogram_count += (score > rules.cut) | is_sampled
        for_best[best_count] = pair
        best_count += (score >= tally.best_score[probe, -1]) & (score > rules.floor[probe])

    _record_in_folds(for_folds[:fold_count], rows, columns, scores, placing, rules, tally)
    _record_in_histogram(for_histogram[:histogram_count], rows, columns, scores, placing, rules, tally)
    for pair in for_best[:best_count]:
        probe = placing.first_probe + rows[pair]
        keep_best(tally.best_score, tally.best_tester, probe, scores[pair], placing.place[columns[pair]])


@inlined_kernel
def _record_in_folds(
    chosen: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    scores: np.ndarray,
    placing: Placing,
    rules: Rules,
    tally: Tally,
) -> None:
    list_starts = np.empty(len(chosen), np.int64)
    deviations = np.empty(len(chosen), np.float32)
    entering = 0
    for pair in chosen:
        probe = np.uint64(placing.first_probe + rows[pair])
        panel_row = np.uint64(rules.panel_row[probe])
        fold = np.uint64(placing.fold[columns[pair]])
        score = scores[pair]
        tally.fold_above[panel_row, fold] += score > rules.levels[probe, 0]
        tally.fold_tied[panel_row, fold] += score == rules.levels[probe, 0]
        list_starts[entering] = (np.int64(panel_row) * FOLDS + np.int64(fold)) * LANES
        deviations[entering] = score - rules.centre
        entering += deviations[entering] >= rules.fold_floor[panel_row, fold]

    floors = rules.fold_floor.reshape(-1)
    lists = tally.fold_best.reshape(-1)
    for number in range(entering):
        prefetch(lists, list_starts[min(number + _LISTS_AHEAD, entering - 1)])
        start = list_starts[number]
        store(lists, start, insert_sorted(load(lists, start), fill(deviations[number])))
        floors[start // LANES] = max(floors[start // LANES], lists[start + LANES - 1])


@inlined_kernel
def _record_in_histogram(
    chosen: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    scores: np.ndarray,
    placing: Placing,
    rules: Rules,
    tally: Tally,
) -> None:
    last_edges = _last_edges_reached(rules.edges, scores, chosen)
    for position, pair in enumerate(chosen):
        edge = last_edges[position]
        is_reached = scores[pair] >= rules.edges[edge]
        is_passed = scores[pair] > rules.edges[edge]
        # Bins alternate: the scores below an edge, and then those equal to it.
        tally.histogram[placing.fold[columns[pair]], 2 * edge + is_reached + is_passed] += 1
        tally.steps[placing.first_probe + rows[pair], rules.rung[edge] * is_reached] += 1


@inlined_kernel
def _last_edges_reached(edges: np.ndarray, scores: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """For each chosen score, or 0 if it reaches none. The binary searches go in step, so none waits for a load."""
    found = np.zeros(len(chosen), np.uint32)
    span = len(edges)
    while span > 1:
        half = np.uint32(span // 2)
        for position in range(len(chosen)):
            found[position] += half * np.uint32(edges[found[position] + half] <= scores[chosen[position]])
        span -= span // 2
    return found
