"""The histogram of the non-match scores, and the error rates that follow from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from riskscale.errors import CannotFitError
from riskscale.models.clamps import without_infinities


@dataclass(frozen=True)
class Histogram:
    """The non-match scores of all probes, pooled.

    Bin ``2i + 1`` counts the scores equal to ``edges[i]``, and bin ``2i`` those between that edge and the one below.
    """

    edges: np.ndarray
    counts: np.ndarray

    @property
    def is_known(self) -> bool:
        return bool(self.counts.any())

    def share_above(self, scores: np.ndarray, ties: float = 0.5) -> np.ndarray:
        """The share of non-matches above each score. Those equal to it count as ``ties``, and those in its bin half."""
        edges_below = np.searchsorted(self.edges, scores)
        next_edge = self.edges[np.minimum(edges_below, len(self.edges) - 1)]
        is_on_edge = next_edge == scores
        bins = 2 * edges_below + is_on_edge
        part_of_bin = np.where(is_on_edge, ties, 0.5)
        return self._share_beyond(bins, part_of_bin)

    def share_reaching(self, scores: np.ndarray) -> np.ndarray:
        """The share of non-matches at or above each score. Within a bin, scores are taken to be evenly spread."""
        edges_below = np.searchsorted(self.edges, scores)
        padded_edges = without_infinities(np.r_[self.edges[0], self.edges, self.edges[-1]])
        lower_edge = padded_edges[edges_below]
        upper_edge = padded_edges[edges_below + 1]
        with np.errstate(invalid="ignore", divide="ignore"):  # The two outer bins have no width.
            part_of_bin = np.nan_to_num((upper_edge - scores) / (upper_edge - lower_edge))
        return self._share_beyond(2 * edges_below, np.clip(part_of_bin, 0, 1))

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """The middle of each bin that holds scores, and their number. The two outer bins sit at their edges."""
        self._require_known()
        boundaries = np.repeat(without_infinities(self.edges), 2)
        lower_ends = np.append(boundaries[0], boundaries)
        upper_ends = np.append(boundaries, boundaries[-1])
        middles = (lower_ends + upper_ends) / 2
        has_scores = self.counts > 0
        distinct_middles, point_of_bin = np.unique(middles[has_scores], return_inverse=True)
        return distinct_middles, np.bincount(point_of_bin, self.counts[has_scores])

    def error_rates(self, mated: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """FMR and FNMR with a threshold at, then just above, each edge. A NaN mated score is never accepted."""
        rising_mated = np.sort(mated[~np.isnan(mated)])
        failures = len(mated) - len(rising_mated)
        below_edge = np.searchsorted(rising_mated, self.edges, "left")
        up_to_edge = np.searchsorted(rising_mated, self.edges, "right")
        rejected = np.column_stack([below_edge, up_to_edge]).ravel() + failures
        fmr = self._share_from_bin[1:-1]
        fnmr = rejected / len(mated)
        return fmr, fnmr

    def equal_error_rate(self, mated: np.ndarray) -> float:
        """``(FMR + FNMR) / 2``, at the threshold where the two are closest."""
        fmr, fnmr = self.error_rates(mated)
        closest = np.argmin(np.abs(fmr - fnmr))
        return float(fmr[closest] + fnmr[closest]) / 2

    def _require_known(self) -> None:
        if not self.is_known:
            raise CannotFitError("it needs every non-match score, and candidate lists hold only the best")

    @cached_property
    def _share_from_bin(self) -> np.ndarray:
        """The share in each bin and those above it, summed from the top to keep the far tail exact."""
        self._require_known()
        count_from_bin = np.append(np.cumsum(self.counts[::-1])[::-1], 0)
        total = count_from_bin[0]
        return count_from_bin / total

    def _share_beyond(self, bins: np.ndarray, part_of_bin: np.ndarray) -> np.ndarray:
        """The share of non-matches in the given part of each bin, and in all the higher bins."""
        with_bin = self._share_from_bin[bins]
        without_bin = self._share_from_bin[bins + 1]
        return part_of_bin * with_bin + (1 - part_of_bin) * without_bin
