"""Choose the bins of the histogram of non-match scores, before the scan.

Every task must use the same edges, so they come from the mated scores and from a *pilot*: the exact scores of up to 256
probes against 512 testers. Neither depends on how the input is chunked.

The histogram has a bin between each two edges, and one for scores equal to each edge. The forecasts depend on its upper
tail, so that is counted in full. The rest is sampled.
"""

import math
from dataclasses import dataclass

import numpy as np

from riskscale.scan.index import PILOT_RUNS, Probes, Testers
from riskscale.scan.sources import TileSource

SAMPLED_PAIRS = 1 << 22  # The stride is chosen so that about this many scores below the cut are binned.
_LONGEST_STRIDE = 2039  # A prime. Past this, a larger scan samples more scores.
_LEAST_TAIL_ODDS = 256  # At most about one score in this many is above the cut, since each must be scored exactly.
_HUGE = 1e300  # Scores beyond this are left out of quantiles, whose differences could overflow.

# The most edges of each kind, which bounds the size of the histogram.
_NON_MATCH_EDGE_COUNT = 512
_MATED_EDGE_COUNT = 2048
_EVEN_EDGE_COUNT = 256  # Evenly spaced, so that they fill any gap between the non-matches and the mated scores.
_EVEN_FROM = 0.001  # A quantile of the non-matches, since their least may be a sentinel.
_EVEN_TO = 0.99  # A quantile of the mated scores, for the same reason.

_LADDER_SHARES = np.r_[0.97, 0.85, np.geomspace(0.7, 3e-5, 29)]  # Of the non-matches, above each level.
_PRIOR_SCORES = 8  # The like probes count for as much as this many sampled scores.
_PROBES_PER_BOUND = 16  # Like probes are pooled in groups of about this many, or more.
_MOST_BOUNDS = 30  # Between those groups.
_LEAST_POOLED = 0.1  # Added to a group's sampled scores, so that its expected count is never zero.


@dataclass(frozen=True)
class Binning:
    edges: np.ndarray
    cut: float  # Every score above this is counted.
    stride: int  # Of the others, one in this many is.
    centre: float  # A typical non-match score.
    ladder: np.ndarray  # A few of the edges, rising, at which each probe's testers are counted too.

    @property
    def rung(self) -> np.ndarray:
        """For each edge, how many levels of the ladder it reaches."""
        return np.searchsorted(self.ladder, self.edges, side="right")


def non_match_scores(source: TileSource, probes: Probes, testers: Testers, numbers: np.ndarray) -> np.ndarray:
    """The exact non-match scores of a few probes against the testers with these ``numbers``."""
    scores = np.empty((len(probes), len(testers)))
    for tile in source.tiles(probes, source.load(probes), testers):
        rows, columns = np.indices(tile.screen.shape).reshape(2, -1)
        scores[tile.first_probe + rows, tile.first_tester + columns] = tile.exact(rows, columns)
    is_mate = probes.mate[:, None] == numbers
    scores[is_mate] = np.nan
    return scores


def choose_binning(mated: np.ndarray, pilot: np.ndarray, thresholds: np.ndarray, pairs: int) -> Binning:
    """Put edges at the mated scores, since those are where the models ask for the share of non-matches.

    Being quantiles, they resolve the far tail on any scale and are not stretched by sentinel values.
    """
    # Every score above the cut will be binned, and one in `stride` of those below it.
    stride = _stride(pairs)
    cut = _cut(pilot, stride)
    non_match_edges = _quantiles(pilot, _NON_MATCH_EDGE_COUNT)
    mated_edges = _quantiles(mated, _MATED_EDGE_COUNT)

    non_matches = _finite(pilot)
    centre = float(np.median(non_matches)) if len(non_matches) else 0.0  # For sums that do not lose digits.
    ladder = _ladder(non_matches, cut)  # A few edges at which each probe will have counts of its own.
    even_edges = np.empty(0)
    if len(non_matches) and len(_finite(mated_edges)):
        low = np.quantile(non_matches, _EVEN_FROM)
        high = np.quantile(_finite(mated), _EVEN_TO)
        even_edges = np.linspace(low, max(high, cut), _EVEN_EDGE_COUNT)
    edges = np.unique(np.concatenate([non_match_edges, mated_edges, even_edges, thresholds, [cut], ladder]))
    return Binning(edges=edges, cut=cut, stride=stride, centre=centre, ladder=ladder)


def _stride(pairs: int) -> int:
    """A prime, so that the sampled diagonals do not fall in step with the layout of the subjects."""
    stride = min(_LONGEST_STRIDE, math.ceil(pairs / SAMPLED_PAIRS))
    while any(stride % divisor == 0 for divisor in range(2, stride)):
        stride += 1
    return stride


def _cut(pilot: np.ndarray, stride: int) -> float:
    """The score above which every pair is binned."""
    tail_share = 1 / max(_LEAST_TAIL_ODDS, 2 * stride)  # Thousands of sampled scores would still lie above this.
    tail_starts = []
    for run_of_probes in np.array_split(pilot, PILOT_RUNS, axis=0):
        for block in np.array_split(run_of_probes, PILOT_RUNS, axis=1):
            scores = _finite(block)
            if len(scores):
                tail_starts.append(np.quantile(scores, 1 - tail_share, method="lower"))
    if not tail_starts:
        return -math.inf
    # Take the median, so that one group of look-alikes cannot raise the cut and leave the tail short of scores.
    return float(np.quantile(tail_starts, 0.5, method="lower"))


def _ladder(non_matches: np.ndarray, cut: float) -> np.ndarray:
    levels = np.quantile(non_matches, 1 - _LADDER_SHARES, method="higher") if len(non_matches) else np.empty(0)
    just_above_cut = np.nextafter(cut, np.inf)  # So that no step has both counted and sampled scores.
    return np.unique(np.append(levels, just_above_cut))


def _finite(scores: np.ndarray) -> np.ndarray:
    return scores[np.abs(scores) < _HUGE]


def _quantiles(scores: np.ndarray, most: int) -> np.ndarray:
    """Every distinct score if there are few, and otherwise ``most`` of them at even ranks."""
    ordered = np.sort(scores[~np.isnan(scores)])
    distinct = np.unique(ordered)
    if len(distinct) <= most:
        return distinct
    even_ranks = np.linspace(0, len(ordered) - 1, most).round().astype(np.int64)
    return ordered[even_ranks]


def ladder_counts(steps: np.ndarray, testers: np.ndarray, binning: Binning) -> np.ndarray:
    """Each probe's testers at or above each level of the ladder, from its binned scores on each step of the ladder.

    Below the cut only a sample was binned. A probe's few sampled scores say little, so they are combined with those of
    the probes that have a like count above the cut.
    """
    steps_from_top = steps[:, :0:-1]  # Without step 0, which is below every level.
    counts = np.cumsum(steps_from_top, axis=1, dtype=np.int32)[:, ::-1]
    first_above_cut = int(np.searchsorted(binning.ladder, binning.cut, side="right"))
    if binning.stride <= 1 or first_above_cut == len(binning.ladder):
        return counts

    above_cut = counts[:, first_above_cut].copy()
    group = _groups_of_like_probes(above_cut / np.maximum(testers, 1))
    for level in reversed(range(first_above_cut)):
        sampled = counts[:, level] - above_cut
        estimate = above_cut + _count_behind_sample(sampled, testers, group, binning.stride)
        at_next_level = counts[:, level + 1]
        counts[:, level] = np.clip(np.rint(estimate), at_next_level, testers)
    return counts


def _groups_of_like_probes(share_above_cut: np.ndarray) -> np.ndarray:
    """The number of each probe's group. The groups are of about equal size."""
    bound_count = min(_MOST_BOUNDS, len(share_above_cut) // _PROBES_PER_BOUND)
    inner_quantiles = np.linspace(0, 1, bound_count + 2)[1:-1]
    bounds = np.quantile(share_above_cut, inner_quantiles)
    return np.searchsorted(bounds, share_above_cut)


def _count_behind_sample(sampled: np.ndarray, testers: np.ndarray, group: np.ndarray, stride: int) -> np.ndarray:
    """Estimate each probe's number of scores, of which one in ``stride`` was sampled.

    The k sampled scores are taken to be Poisson, with the mean n / stride. The prior on n is gamma, with the shape a
    and the mean m that the probe's group suggests. The posterior mean of n is then (a + k) / (a / m + 1 / stride).
    """
    sampled_in_group = np.bincount(group, weights=sampled) + _LEAST_POOLED
    testers_in_group = np.bincount(group, weights=testers) + 1
    sampled_share = sampled_in_group / testers_in_group
    prior_mean = stride * sampled_share[group] * np.maximum(testers, 1)
    posterior_shape = _PRIOR_SCORES + sampled
    posterior_rate = _PRIOR_SCORES / prior_mean + 1 / stride
    return posterior_shape / posterior_rate
