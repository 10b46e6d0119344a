"""Read one matcher's exact scores of some probes against some subjects, each by its best template."""

from dataclasses import dataclass, replace

import numpy as np

from riskscale.fusion.codes import Limits
from riskscale.scan.binning import non_match_scores
from riskscale.scan.index import NO_MATE, Index, Probes, Testers
from riskscale.scan.sources import TileSource

_TEMPLATES_AT_ONCE = 2048  # With a block's probes, a few million scores.


@dataclass(frozen=True)
class Block:
    source: TileSource
    probes: Probes  # Each one's mate is a position among these testers, or NO_MATE.
    testers: Testers

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        """The scores, and which probes were compared with their mates."""
        every_tester = np.arange(len(self.testers))
        scores = non_match_scores(self.source, self.probes, self.testers, every_tester)
        loaded_probes = self.source.load(self.probes)
        mated_scores, met_mate = self.source.mated(self.probes, loaded_probes, self.testers)
        # So far, the cell of each probe's own subject is empty.
        scores[met_mate, self.probes.mate[met_mate]] = mated_scores[met_mate]
        return scores, met_mate

    def without_codes(self, scores: np.ndarray, limits: Limits) -> np.ndarray:
        """The scores that ``read`` gave, as they would be with NaN in place of each failure code."""
        has_high_code = Limits(high=limits.high).failed(scores).any(axis=0)
        real_scores = np.where(limits.failed(scores), np.nan, scores)
        # A high code for one template hides the real scores of the subject's others.
        has_several_templates = np.diff(self.testers.starts) > 1
        hidden_columns = np.flatnonzero(has_high_code & has_several_templates)
        real_scores[:, hidden_columns] = self._best_real_scores(self.testers.take(hidden_columns), limits)
        return real_scores

    def _best_real_scores(self, testers: Testers, limits: Limits) -> np.ndarray:
        """Score each template on its own, and keep each subject's best that is no failure code."""
        subject_of_template = np.repeat(np.arange(len(testers)), np.diff(testers.starts))
        single_templates = replace(testers, starts=np.arange(len(subject_of_template) + 1))
        # No score is then set apart as a mate's.
        probes_without_mates = replace(self.probes, mate=np.full(len(self.probes), NO_MATE))

        best_by_subject = np.full((len(testers), len(self.probes)), np.nan)
        for first, stop in single_templates.cuts(_TEMPLATES_AT_ONCE):
            templates = single_templates.span(first, stop)
            scores = non_match_scores(self.source, probes_without_mates, templates, np.arange(first, stop))
            scores = np.where(limits.failed(scores), np.nan, scores)
            np.fmax.at(best_by_subject, subject_of_template[first:stop], scores.T)
        return best_by_subject.T


def blocks_of(sources: list[TileSource], indexes: list[Index], rows: np.ndarray, subjects: np.ndarray) -> list[Block]:
    """The same block of each matcher. The indexes must be lined up, and ``subjects`` must rise."""
    mate_in_gallery = indexes[0].probes.mate[rows]
    is_in_block = np.isin(mate_in_gallery, subjects)
    mate_in_block = np.where(is_in_block, np.searchsorted(subjects, mate_in_gallery), NO_MATE)
    blocks = []
    for source, index in zip(sources, indexes, strict=True):
        probes = replace(index.probes.take(rows), mate=mate_in_block)
        blocks.append(Block(source=source, probes=probes, testers=index.testers.take(subjects)))
    return blocks
