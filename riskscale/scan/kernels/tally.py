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
from riskscale.scan.kernels.codes import aligned
from riskscale.scan.kernels.lanes import LANES, fill, insert_sorted, load, store
from riskscale.scan.kernels.strips import Screen
from riskscale.summary import FOLDS, NO_TESTER

BEST = 32  # How many of a probe's best scores are kept.
FOLD_BEST = LANES  # The same in each fold. One SIMD operation then inserts a score into the list.
NOT_IN_PANEL = -1  # The `panel_row` of a probe that takes no part in the backtests.
_LISTS = ("best_score", "best_tester", "fold_best")  # The fields of a tally that merge by joining. The others add.


class Units(NamedTuple):
    """How a tile's values relate to scores.

    A value is ``scale * (score - offset)`` or, if ``squared``, ``scale * score * |score|``.
    """

    scale: float = 1.0
    offset: float = 0.0
    squared: bool = False


@inlined_kernel
def to_screen(score: float, units: Units) -> float:
    return units.scale * (score * abs(score) if units.squared else score - units.offset)


@dataclass(frozen=True)
class Tile:
    """Approximate scores (``screen``) of some probes against some testers. Higher is better, and NaN means no
    comparison.

    Each is within its row's ``error`` of the true score, which ``exact(rows, columns)`` gives in float64. The scan asks
    for that wherever the difference could matter.
    """

    first_probe: int
    first_tester: int
    screen: Screen
    error: np.ndarray
    units: Units
    exact: Callable[[np.ndarray, np.ndarray], np.ndarray]


class Rules(NamedTuple):
    """What to count, for a block of probes."""

    levels: np.ndarray  # (probe, level): the mated score, then each threshold.
    floor: np.ndarray  # (probe,): only a score above this can be among its best.
    panel_row: np.ndarray  # (probe,): its row in the fold arrays, or NOT_IN_PANEL.
    fold_floor: np.ndarray  # (panel probe, fold): as `floor`, in the units of `Tally.fold_best`. `record` raises it.
    edges: np.ndarray  # Of the histogram.
    rung: np.ndarray  # (edge,): how many levels of the ladder it reaches.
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
    best_tester: np.ndarray  # (probe, best): places in the order of the ids, or NO_TESTER.
    histogram: np.ndarray  # (fold + 1, bin); the last row is for testers in no fold.
    steps: np.ndarray  # (probe, rung): the binned scores again, by how many levels of the ladder they reach.
    fold_testers: np.ndarray  # (panel probe, fold)
    fold_above: np.ndarray
    fold_tied: np.ndarray
    fold_best: np.ndarray  # (panel probe, fold, best): exact scores less the centre, in float32.


@inlined_kernel
def _ranks_before(score: float, tester: int, other_score: float, other_tester: int) -> bool:
    return score > other_score or (score == other_score and tester < other_tester)


@inlined_kernel
def keep_best(scores: np.ndarray, testers: np.ndarray, probe: int, score: float, tester: int) -> bool:
    """Insert a score into a probe's descending list, and say whether it made the list. Ties go to the lesser id."""
    place = scores.shape[1] - 1
    if not _ranks_before(score, tester, scores[probe, place], testers[probe, place]):
        return False
    while place != 0 and _ranks_before(score, tester, scores[probe, place - 1], testers[probe, place - 1]):
        scores[probe, place] = scores[probe, place - 1]
        testers[probe, place] = testers[probe, place - 1]
        place -= 1
    scores[probe, place] = score
    testers[probe, place] = tester
    return True


def empty_tally(rules: Rules) -> Tally:
    probes = len(rules.levels)
    panel_probes = int((rules.panel_row != NOT_IN_PANEL).sum())
    by_fold = (panel_probes, FOLDS)
    bins = 2 * len(rules.edges) + 1  # One below each edge, one at it, and one above them all.
    fold_best = aligned((*by_fold, FOLD_BEST), np.float32)  # Each list is then one line of the cache.
    fold_best[:] = -np.inf
    return Tally(
        testers=np.zeros(probes, np.int64),
        above=np.zeros(rules.levels.shape, np.int64),
        tied=np.zeros(rules.levels.shape, np.int64),
        sums=np.zeros((probes, 2)),
        best_score=np.full((probes, BEST), -np.inf),
        best_tester=np.full((probes, BEST), NO_TESTER, np.int32),
        histogram=np.zeros((FOLDS + 1, bins), np.int64),
        steps=np.zeros((probes, rules.rung[-1] + 1), np.int32),
        fold_testers=np.zeros(by_fold, np.int16),
        fold_above=np.zeros(by_fold, np.int16),
        fold_tied=np.zeros(by_fold, np.int16),
        fold_best=fold_best,
    )


def merge(first: Tally, second: Tally) -> Tally:
    """Add to ``first`` the same probes' tally against another run of testers."""
    merge_best(first.best_score, first.best_tester, second.best_score, second.best_tester)
    merge_fold_best(first.fold_best.reshape(-1), second.fold_best.reshape(-1))
    with np.errstate(invalid="ignore", over="ignore"):  # Infinite scores have no moments.
        for name in Tally._fields:
            if name not in _LISTS:
                counts = getattr(first, name)
                np.add(counts, getattr(second, name), out=counts)
    return first


@kernel
def merge_best(scores: np.ndarray, testers: np.ndarray, other_scores: np.ndarray, other_testers: np.ndarray) -> None:
    """Merge each probe's other list of best testers into its first, in place."""
    for probe in range(len(scores)):
        for place in range(BEST):
            is_kept = keep_best(scores, testers, probe, other_scores[probe, place], other_testers[probe, place])
            if not is_kept:  # The rest of that list is worse still.
                break


@kernel
def merge_fold_best(lists: np.ndarray, other_lists: np.ndarray) -> None:
    """The same for lists of scores alone. Each array is flat, with one descending list after another."""
    for start in range(0, len(lists), FOLD_BEST):
        best = load(lists, start)
        for position in range(start, start + FOLD_BEST):
            best = insert_sorted(best, fill(other_lists[position]))
        store(lists, start, best)
