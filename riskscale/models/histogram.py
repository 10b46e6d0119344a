"""The pooled distribution of non-match scores."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Histogram:
    """Bin ``2i + 1`` counts the scores equal to ``edges[i]``, and bin ``2i`` those just below it."""

    edges: np.ndarray
    counts: np.ndarray

    @cached_property
    def _from_bin(self) -> np.ndarray:
        """The share in each bin and those above it, summed from the top to keep the far tail exact."""
        tail = np.append(np.cumsum(self.counts[::-1])[::-1], 0)
        return tail / tail[0]

    def share_above(self, scores: np.ndarray, ties: float = 0.5) -> np.ndarray:
        """1 − N(s). A score inside a bin is taken to halve it."""
        below = np.searchsorted(self.edges, scores)
        on_edge = self.edges[np.minimum(below, len(self.edges) - 1)] == scores
        part = np.where(on_edge, ties, 0.5)
        bins = 2 * below + on_edge
        return part * self._from_bin[bins] + (1 - part) * self._from_bin[bins + 1]

    def error_rates(self, mated: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """FMR and FNMR with a threshold at, then just above, each edge. A NaN mated score is never accepted."""
        ordered = np.sort(mated[~np.isnan(mated)])
        below = np.column_stack([np.searchsorted(ordered, self.edges, side) for side in ("left", "right")])
        return self._from_bin[1:-1], (below.ravel() + len(mated) - len(ordered)) / len(mated)

    def equal_error_rate(self, mated: np.ndarray) -> float:
        fmr, fnmr = self.error_rates(mated)
        closest = np.argmin(np.abs(fmr - fnmr))
        return float(fmr[closest] + fnmr[closest]) / 2
