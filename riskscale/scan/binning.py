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

SAMPLED_PAIRS = 1 << 22
_LONGEST_STRIDE = 2039
_LADDER_SHARES = np.r_[0.97, 0.85, np.geomspace(0.7, 3e-5, 29)]  # Of the non-matches, above each level.
_PRIOR_SCORES = 8  # The like probes count for as much as this many sampled scores.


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


def pilot_scores(source: TileSource, probes: Probes, testers: Testers, numbers: np.ndarray) -> np.ndarray:
    """The exact non-match scores of a few probes against the testers with these ``numbers``."""
    scores = np.empty((len(probes), len(testers)))
    for tile in source.tiles(probes, source.load(probes), testers):
        rows, columns = np.indices(tile.screen.shape).reshape(2, -1)
        scores[tile.first_probe + rows, tile.first_tester + columns] = tile.exact(rows, columns)
    scores[probes.mate[:, None] == numbers] = np.nan
    return scores


def choose_binning(mated: np.ndarray, pilot: np.ndarray, thresholds: np.ndarray, pairs: int) -> Binning:
    """Put edges at the mated scores, since those are where the models ask for the share of non-matches.

    Being quantiles, they resolve the far tail on any scale and are not stretched by sentinel values.
    """
    stride = _stride(pairs)
    tail = 1 / max(256, 2 * stride)  # Thousands of sampled scores would still lie above this.
    runs = [part for band in np.array_split(pilot, PILOT_RUNS) for part in np.array_split(band, PILOT_RUNS, 1)]
    tails = [np.quantile(_finite(run), 1 - tail, method="lower") for run in runs if len(_finite(run))]
    # Take the median, so that one group of look-alikes cannot raise the cut and leave the tail short of scores.
    cut = float(np.quantile(tails, 0.5, method="lower")) if tails else -math.inf
    non_match, match = _quantiles(pilot, 512), _quantiles(mated, 2048)
    centre = float(np.median(_finite(pilot))) if tails else 0.0
    grid = np.empty(0)
    if tails and len(_finite(match)):
        low, high = np.quantile(_finite(pilot), 0.001), np.quantile(_finite(mated), 0.99)
        grid = np.linspace(low, max(high, cut), 256)
    ladder = np.quantile(_finite(pilot), 1 - _LADDER_SHARES, method="higher") if tails else np.empty(0)
    ladder = np.unique(np.append(ladder, np.nextafter(cut, np.inf)))  # So no step has both counted and sampled scores.
    edges = np.unique(np.concatenate([non_match, match, grid, thresholds, [cut], ladder]))
    return Binning(edges, cut, stride, centre, ladder)


def ladder_counts(steps: np.ndarray, testers: np.ndarray, binning: Binning) -> np.ndarray:
    """Each probe's testers at or above each level of the ladder, from its binned scores on each step of the ladder.

    Below the cut only a sample was binned. A probe's few sampled scores say little, so they are combined with those of
    the probes that have a like count above the cut (a Poisson count, with a gamma prior).
    """
    counts = np.cumsum(steps[:, :0:-1], axis=1, dtype=np.int32)[:, ::-1]
    first_counted = int(np.searchsorted(binning.ladder, binning.cut, side="right"))
    if binning.stride > 1 and first_counted < len(binning.ladder):
        counted = counts[:, first_counted].copy()
        share = counted / np.maximum(testers, 1)
        bounds = np.quantile(share, np.linspace(0, 1, 2 + min(30, len(share) // 16))[1:-1])
        alike = np.searchsorted(bounds, share)
        for level in reversed(range(first_counted)):
            sampled = counts[:, level] - counted
            pooled = (np.bincount(alike, sampled) + 0.1) / (np.bincount(alike, testers) + 1)
            expected = binning.stride * pooled[alike] * np.maximum(testers, 1)
            found = counted + (_PRIOR_SCORES + sampled) / (_PRIOR_SCORES / expected + 1 / binning.stride)
            counts[:, level] = np.clip(np.rint(found), counts[:, level + 1], testers)
    return counts


def _finite(values: np.ndarray) -> np.ndarray:
    return values[np.abs(values) < 1e300]


def _quantiles(values: np.ndarray, most: int) -> np.ndarray:
    ordered = np.sort(values[~np.isnan(values)])
    if len(distinct := np.unique(ordered)) <= most:
        return distinct
    return ordered[np.linspace(0, len(ordered) - 1, most).round().astype(np.int64)]


def _stride(pairs: int) -> int:
    """A prime, so that the sampled diagonals do not fall in step with the layout of the subjects."""
    stride = min(_LONGEST_STRIDE, -(-pairs // SAMPLED_PAIRS))
    while any(stride % divisor == 0 for divisor in range(2, stride)):
        stride += 1
    return stride
