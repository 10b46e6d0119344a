"""What the scan counts for a block of probes: the input (``Tile``, ``Rules``), the result (``Tally``), and merging.

Tallies of the same probes against different testers merge exactly, in any order: counts add, and lists of best testers
are joined. That is what lets the scan be split into tasks.

The fields named ``fold_*`` repeat the counts for small random groups of testers (folds), for a sample of the probes
(the panel). Backtests use them to forecast from a small gallery and check against the whole.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from riskscale.scan.kernels import inlined_kernel, kernel
from riskscale.scan.kernels.lanes import (
    LANES,
    fill,
    insert_sorted,
    load,
    store,
)
from riskscale.summary import FOLDS

BEST, FOLD_BEST = 32, LANES  # How many of a probe's best scores are kept: in all, and in each fold.


class Units(NamedTuple):
    """How a tile's values relate to scores.

    A value is ``scale * (score - offset)`` or, if ``squared``, ``scale * score * |score|``.
    """

    scale: float = 1.0
    offset: float = 0.0
    squared: bool = False


@dataclass(frozen=True)
class Tile:
    """Approximate scores (``screen``) of some probes against some testers. Higher is better, and NaN means no
    comparison.

    Each is within its row's ``error`` of the true score, which ``exact(rows, columns)`` gives in float64. The scan asks
    for that wherever the difference could matter.
    """

    first_probe: int
    first_tester: int
    screen: np.ndarray
    error: np.ndarray
    units: Units
    exact: Callable[[np.ndarray, np.ndarray], np.ndarray]


class Rules(NamedTuple):
    """What to count, for a block of probes."""

    levels: np.ndarray  # (probe, level): the mated score, then each threshold.
    floor: np.ndarray  # (probe,): only a score above this can be among its best.
    panel_row: np.ndarray  # (probe,): its row in the fold arrays, or -1.
    fold_floor: np.ndarray  # (panel probe, fold): as `floor`, in the units of `Tally.fold_best`.
    edges: np.ndarray  # Of the histogram.
    cut: float  # Every score above this is binned, and one in `stride` of the others.
    stride: int
    centre: float  # Scores are summed as deviations from this, for accuracy.


class Tally(NamedTuple):
    """What has been counted so far, for a block of probes."""

    testers: np.ndarray  # (probe,)
    above: np.ndarray  # (probe, level)
    tied: np.ndarray  # (probe, level)
    sums: np.ndarray  # (probe, 2): of deviations from the centre, and of their squares.
    best_score: np.ndarray  # (probe, best), descending; -inf where empty.
    best_tester: np.ndarray  # (probe, best): places in the order of the ids; -1 where empty.
    histogram: np.ndarray  # (fold + 1, bin); the last row is for testers in no fold.
    fold_testers: np.ndarray  # (panel probe, fold)
    fold_above: np.ndarray
    fold_tied: np.ndarray
    fold_best: np.ndarray  # (panel probe, fold, best): exact scores less the centre, in float32.


@inlined_kernel
def _ranks_before(score: float, tester: int, other_score: float, other: int) -> bool:
    return score > other_score or (score == other_score and tester < other)


@inlined_kernel
def keep_best(scores: np.ndarray, testers: np.ndarray, probe: int, score: float, tester: int) -> bool:
    """Insert a score into a probe's descending list, and say whether it made the list. Ties go to the lesser id."""
    k = scores.shape[1] - 1
    if not _ranks_before(score, tester, scores[probe, k], testers[probe, k]):
        return False
    while k and _ranks_before(score, tester, scores[probe, k - 1], testers[probe, k - 1]):
        scores[probe, k], testers[probe, k] = scores[probe, k - 1], testers[probe, k - 1]
        k -= 1
    scores[probe, k], testers[probe, k] = score, tester
    return True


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
            kept = insert_sorted(kept, fill(others[k]))
        store(lists, start, kept)
