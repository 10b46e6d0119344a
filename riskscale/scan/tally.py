"""Tallies: start one, fill it from tiles, and merge two of them."""

from collections.abc import Iterable

import numpy as np

from riskscale.scan.index import FOLDS
from riskscale.scan.jit import kernel
from riskscale.scan.kernel import Rules, Tally, hide_mates, keep_best, record, sift
from riskscale.scan.lanes import LANES, fill, load, store, with_entrant
from riskscale.scan.tiles import Tile

BEST = 32
FOLD_BEST = LANES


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
    tally, pairs = _empty(rules), np.empty((2, 0), np.int64)
    for tile in tiles:
        top, left = tile.first_probe, first_tester + tile.first_tester
        hide_mates(tile.screen, mate[top:], left)
        phase, own = first_probe + top + left, slice(tile.first_tester, tile.first_tester + tile.screen.shape[1])
        if pairs.shape[1] < tile.screen.size:
            pairs = np.empty((2, tile.screen.size), np.int64)
        found = sift(tile.screen, tile.slack, tile.units, top, phase, fold[own], place[own], rules, tally, pairs)
        rows, columns = pairs[0, :found], pairs[1, :found]
        record(rows, columns, tile.exact(rows, columns), top, phase, fold[own], place[own], rules, tally)
    return tally


def _empty(rules: Rules) -> Tally:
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
