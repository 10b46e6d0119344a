"""Tallies: start one, fill it from tiles, and merge two of them."""

from collections.abc import Iterable

import numpy as np

from riskscale.scan.index import FOLDS
from riskscale.scan.kernel import Rules, Tally, record, sift
from riskscale.scan.tiles import Tile

BEST = 32
FOLD_BEST = 8


def tally_tiles(
    tiles: Iterable[Tile],
    rules: Rules,
    mate: np.ndarray,
    fold: np.ndarray,
    first_probe: int,
    first_tester: int,
) -> Tally:
    """Scan a block of probes against a run of testers. The last two arguments place them in the whole audit."""
    tally = _empty(rules)
    for tile in tiles:
        height, width = tile.screen.shape
        top, left = tile.first_probe, first_tester + tile.first_tester
        own = mate[top : top + height] - left
        having = np.flatnonzero((own >= 0) & (own < width))
        tile.screen[having, own[having]] = np.nan
        phase, folds = first_probe + top + left, fold[tile.first_tester : tile.first_tester + width]
        rows, columns = sift(tile.screen, tile.slack, tile.units, top, phase, folds, rules, tally)
        record(rows, columns, tile.exact(rows, columns), top, left, phase, folds, rules, tally)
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
        fold_best=np.full((*panel, FOLD_BEST), -np.inf),
    )


def merge(first: Tally, second: Tally) -> Tally:
    """The tally of the same probes against both runs of testers. Among equal scores, the earlier tester leads."""
    scores = np.concatenate([first.best_score, second.best_score], axis=1)
    testers = np.concatenate([first.best_tester, second.best_tester], axis=1)
    order = np.lexsort((testers, -scores), axis=1)[:, :BEST]
    in_folds = np.sort(np.concatenate([first.fold_best, second.fold_best], axis=2), axis=2)
    lists = {
        "best_score": np.take_along_axis(scores, order, axis=1),
        "best_tester": np.take_along_axis(testers, order, axis=1),
        "fold_best": in_folds[:, :, : -FOLD_BEST - 1 : -1],
    }
    with np.errstate(invalid="ignore", over="ignore"):  # Infinite scores have no moments.
        sums = {name: getattr(first, name) + getattr(second, name) for name in Tally._fields if name not in lists}
    return Tally(**lists, **sums)
