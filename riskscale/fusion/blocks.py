"""Read one matcher's exact scores of some probes against some subjects, each by its best template."""

from dataclasses import dataclass, replace

import numpy as np

from riskscale.fusion.codes import Limits
from riskscale.scan.binning import pilot_scores
from riskscale.scan.index import Index, Probes, Testers
from riskscale.scan.sources import TileSource

_TEMPLATES_AT_ONCE = 2048  # With a block's probes, a few million scores.


@dataclass(frozen=True)
class Block:
    source: TileSource
    probes: Probes  # Each one's mate is a position among these testers, or -1.
    testers: Testers

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        """The scores, and which probes were compared with their mates."""
        scores = pilot_scores(self.source, self.probes, self.testers, np.arange(len(self.testers)))
        mated, has_mate = self.source.mated(self.probes, self.source.load(self.probes), self.testers)
        scores[has_mate, self.probes.mate[has_mate]] = mated[has_mate]
        return scores, has_mate

    def without_codes(self, scores: np.ndarray, limits: Limits) -> np.ndarray:
        """The scores that ``read`` gave, as they would be with NaN in place of each failure code."""
        has_several = np.diff(self.testers.starts) > 1
        is_hidden = Limits(high=limits.high).failed(scores).any(axis=0) & has_several
        scores = np.where(limits.failed(scores), np.nan, scores)
        # A high code for one template hides the real scores of the subject's others.
        columns = np.flatnonzero(is_hidden)
        scores[:, columns] = self._best_real_scores(self.testers.take(columns), limits)
        return scores

    def _best_real_scores(self, testers: Testers, limits: Limits) -> np.ndarray:
        best = np.full((len(testers), len(self.probes)), np.nan)
        tester = np.repeat(np.arange(len(testers)), np.diff(testers.starts))
        singly = replace(testers, starts=np.arange(len(tester) + 1))
        strangers = replace(self.probes, mate=np.full(len(self.probes), -1))
        for first, stop in singly.cuts(_TEMPLATES_AT_ONCE):
            scores = pilot_scores(self.source, strangers, singly.span(first, stop), np.arange(first, stop))
            np.fmax.at(best, tester[first:stop], np.where(limits.failed(scores), np.nan, scores).T)
        return best.T


def blocks_of(sources: list[TileSource], indexes: list[Index], rows: np.ndarray, subjects: np.ndarray) -> list[Block]:
    """The same block of each matcher. The indexes must be lined up, and ``subjects`` must rise."""
    mate = indexes[0].probes.mate[rows]
    mate = np.where(np.isin(mate, subjects), np.searchsorted(subjects, mate), -1)
    return [
        Block(source, replace(index.probes.take(rows), mate=mate), index.testers.take(subjects))
        for source, index in zip(sources, indexes, strict=True)
    ]
