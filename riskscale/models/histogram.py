"""The pooled distribution of non-match scores."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from riskscale.errors import CannotFitError


@dataclass(frozen=True)
class Histogram:
    """Bin ``2i + 1`` counts the scores equal to ``edges[i]``, and bin ``2i`` those just below it."""

    edges: np.ndarray
    counts: np.ndarray

    @property
    def is_known(self) -> bool:
        return bool(self.counts.any())

    def _require(self) -> None:
        if not self.is_known:
            raise CannotFitError("it needs every non-match score, and candidate lists hold only the best")

    @cached_property
    def _from_bin(self) -> np.ndarray:
        """The share in each bin and those above it, summed from the top to keep the far tail exact."""
        self._require()
        tail = np.append(np.cumsum(self.counts[::-1])[::-1], 0)
        return tail / tail[0]

    def share_above(self, scores: np.ndarray, ties: float = 0.5) -> np.ndarray:
        """1 − N(s). A score inside a bin is taken to halve it."""
        below = np.searchsorted(self.edges, scores)
        on_edge = self.edges[np.minimum(below, len(self.edges) - 1)] == scores
        part = np.where(on_edge, ties, 0.5)
        bins = 2 * below + on_edge
        return part * self._from_bin[bins] + (1 - part) * self._from_bin[bins + 1]

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """The middle of each bin that holds scores, and their number. The two outer bins sit at their edges."""
        self._require()
        ends = np.repeat(np.clip(self.edges, -1e300, 1e300), 2)
        middles = (np.append(ends[0], ends) + np.append(ends, ends[-1])) / 2
        scores, point = np.unique(middles[self.counts > 0], return_inverse=True)
        return scores, np.bincount(point, self.counts[self.counts > 0])

    def normal_scores(self) -> tuple[np.ndarray, np.ndarray]:
        """Those middles, and the quantile of a normal law that each one stands at."""
        scores, counts = self.points()
        return scores, -ndtri((np.cumsum(counts[::-1])[::-1] - counts / 2) / counts.sum())

    def error_rates(self, mated: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """FMR and FNMR with a threshold at, then just above, each edge. A NaN mated score is never accepted."""
        ordered = np.sort(mated[~np.isnan(mated)])
        below = np.column_stack([np.searchsorted(ordered, self.edges, side) for side in ("left", "right")])
        return self._from_bin[1:-1], (below.ravel() + len(mated) - len(ordered)) / len(mated)

    def equal_error_rate(self, mated: np.ndarray) -> float:
        fmr, fnmr = self.error_rates(mated)
        closest = np.argmin(np.abs(fmr - fnmr))
        return float(fmr[closest] + fnmr[closest]) / 2
