"""Check a list that lacks some pairs.

A missing pair counts as never compared. That misleads if the matcher left it out for its score, as in lists of each
search's best matches, or of the scores that pass a threshold.
"""

import logging
import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from riskscale.errors import ImportOptionError
from riskscale.importing.identities import Identities
from riskscale.importing.rows import (
    Pairs,
)
from riskscale.importing.shuffle import (
    Cells,
    Spill,
)
from riskscale.inputs import ids
from riskscale.models import cutoff

log = logging.getLogger("riskscale")
_SAMPLED_SPILLS = 4  # The shape of the scores is judged from so many.
_SMALL = 1 << 22  # A matrix of up to so many cells may lack any number of pairs.
_SPARSEST = 20  # A larger one needs at least one pair in so many.
_BEST_MATCHES = (
    "If these are each search's best matches, pass --format candidates and --gallery-labels. If the pairs were chosen "
    "before they were scored, pass --all-against-all or --no-all-against-all, whichever is true."
)


@dataclass(frozen=True)
class Axes:
    """Who is in each row and in each column of the store."""

    probe_keys: pa.Array
    template_keys: pa.Array
    probes: Identities
    gallery: Identities

    def cells(self, spill: Spill) -> Cells:
        return spill.load(self.probe_keys, self.template_keys)


@dataclass(frozen=True)
class _Mates:
    """Tells the mated pairs from the others."""

    axes: Axes
    subject_of_probe: np.ndarray
    subject_of_template: np.ndarray
    own_column: np.ndarray  # For each probe, the template that is the same sample, or ``ids.ABSENT``.

    @classmethod
    def of(cls, axes: Axes, *, has_self_pairs: bool = False) -> "_Mates":
        subject_of_template, subjects = ids.number(axes.gallery.subject)
        own_column = np.full(len(axes.probe_keys), ids.ABSENT)
        if has_self_pairs:
            own_column = ids.find(axes.probes.full_id, axes.gallery.full_id)
        return cls(axes, ids.find(axes.probes.subject, subjects), subject_of_template, own_column)

    def split(self, spill: Spill) -> tuple[Cells, Cells]:
        """The mated and the non-mated pairs. A sample's comparison with itself is neither."""
        cells = self.axes.cells(spill)
        is_of_one_subject = self.subject_of_probe[cells.row] == self.subject_of_template[cells.column]
        is_self = self.own_column[cells.row] == cells.column
        return cells.take(is_of_one_subject & ~is_self), cells.take(~is_of_one_subject)


def refuse_sparse(scored: list[Spill], axes: Axes) -> None:
    rows = sum(spill.rows for spill in scored)
    cells = len(axes.probe_keys) * len(axes.template_keys)
    if cells > max(_SMALL, _SPARSEST * rows):
        raise ImportOptionError(
            f"{cells - rows:,} of the {cells:,} pairs are missing. An audit needs each probe compared with most of the "
            "gallery, as a verification list is not. If these are each search's best matches, pass --format candidates."
        )


def refuse_best_matches(pairs: Pairs, scored: list[Spill], axes: Axes, missing: int) -> None:
    """Refuse a list that looks like the top L matches of each search.

    Read as a matrix, a search that missed its mate would seem never to have been compared with it, and the miss would
    not count. The signs are that all probes have equally many scores, and some lack their mate or most of the gallery.
    """
    probes = len(axes.probe_keys)
    templates = len(axes.template_keys)
    if missing <= probes:  # No more is missing than each sample's comparison with itself.
        return
    if pairs.is_ranked:
        raise ImportOptionError(f"The list has a column of ranks, and lacks {missing:,} pairs. {_BEST_MATCHES}")
    if sum(spill.rows for spill in scored) % probes:
        return
    scores_of_probe, kept = _count_scores(scored, _Mates.of(axes))
    lacking = kept.probes_without_mate
    length = scores_of_probe[0]
    if (scores_of_probe == length).all() and (lacking or 2 * length < templates):
        raise ImportOptionError(
            f"Every probe has {length:,} scores of {templates:,}, and {lacking:,} lack their mate. {_BEST_MATCHES}"
        )


def _count_scores(scored: list[Spill], mates: _Mates) -> tuple[np.ndarray, cutoff.Kept]:
    """How many scores each probe has, and how many of the mated and the non-mated pairs have one."""
    axes = mates.axes
    probes = len(axes.probe_keys)
    mated = np.zeros(probes, int)
    non_mated = np.zeros(probes, int)
    for spill in scored:
        mated_cells, other_cells = mates.split(spill)
        mated += np.bincount(mated_cells.row, minlength=probes)
        non_mated += np.bincount(other_cells.row, minlength=probes)
    own_templates = ids.count(axes.probes.subject, axes.gallery.subject)
    all_mated = own_templates - (mates.own_column != ids.ABSENT)
    all_non_mated = len(axes.template_keys) - own_templates
    kept = cutoff.Kept(
        mated=int(np.minimum(mated, all_mated).sum()),  # A list may repeat a pair.
        all_mated=int(all_mated.sum()),
        non_mated=int(np.minimum(non_mated, all_non_mated).sum()),
        all_non_mated=int(all_non_mated.sum()),
        probes_without_mate=int(((all_mated > 0) & (mated == 0)).sum()),
    )
    return mated + non_mated, kept


def warn_of_threshold(scored: list[Spill], axes: Axes, direction: bool | None, *, has_self_pairs: bool) -> None:
    """The whole list is counted only if a sample of it has the shape of scores that were cut at a threshold."""
    mates = _Mates.of(axes, has_self_pairs=has_self_pairs)
    sample = [mates.split(spill) for spill in scored[:: math.ceil(len(scored) / _SAMPLED_SPILLS)]]
    mated, non_mated = (np.concatenate([cells.score for cells in kind]) for kind in zip(*sample, strict=True))
    mated = mated[np.isfinite(mated)]
    non_mated = non_mated[np.isfinite(non_mated)]
    if direction is None and len(mated) and len(non_mated):
        direction = bool(np.median(mated) >= np.median(non_mated))
    scores, counts = np.unique(non_mated if direction else -non_mated, return_counts=True)
    if cutoff.may_be_cut(scores, counts):
        _, kept = _count_scores(scored, mates)
        if cutoff.is_cut(scores, counts, kept):
            log.warning("%s", cutoff.warning(kept))
