"""Sort a scan's probes into those that count, those that failed and those that are left out."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.analysis.strangers import Gap, gap_to_strangers
from riskscale.errors import NothingToMeasureError
from riskscale.models.searches import NonMatches, Searches
from riskscale.result import Counts
from riskscale.summary import NOT_RETURNED, GallerySummary, ScanSummary, Summary

_MOST_LEFT_OUT = 0.05  # At most this share of the probes is left out for having far fewer testers than the rest.


@dataclass(frozen=True)
class ProbeSet:
    """Masks over the probes of a summary. A mated probe that is neither usable nor failed is left out."""

    summary: Summary
    usable: np.ndarray  # Mated probes with a mated score and enough testers.
    failed: np.ndarray  # Mated probes with no mated score.
    for_fpir: np.ndarray  # The strangers and, unless they score otherwise, the enrolled people without their mates.
    owner: np.ndarray  # For each probe, the number of its subject.
    size: int  # The measured gallery size.
    stranger_gap: Gap | None = None  # If the strangers do score otherwise.
    exact: "ProbeSet | None" = None  # If these are as an index returned them: the same probes, searched exactly.

    @classmethod
    def of(cls, summary: Summary) -> "ProbeSet":
        return cls._of_audit(summary) if summary.has_mates else cls._of_gallery(summary)

    @classmethod
    def _of_gallery(cls, summary: GallerySummary) -> "ProbeSet":
        # Each record is a search without a mate: it counts for FPIR, and for no identification rate.
        probe_count = len(summary.testers)
        return cls(
            summary=summary,
            usable=np.zeros(probe_count, bool),
            failed=np.zeros(probe_count, bool),
            for_fpir=np.ones(probe_count, bool),
            owner=_numbered(summary.probe_subject),
            size=int(summary.testers.min()) + 1,  # The record itself is in the gallery too.
        )

    @classmethod
    def _of_audit(cls, summary: ScanSummary) -> "ProbeSet":
        failed = summary.has_mate & np.isnan(summary.mated_score)
        scored = summary.has_mate & ~failed
        _check_measurable(summary, scored)
        usable = _with_enough_testers(summary.testers, scored)
        least_testers = int(summary.testers[usable].min())
        size = least_testers + 1
        for_fpir = summary.testers >= least_testers
        owner = _numbered(summary.probe_subject)
        probes = cls(
            summary=summary,
            usable=usable,
            failed=failed,
            for_fpir=for_fpir,
            owner=owner,
            size=size,
            stranger_gap=gap_to_strangers(summary, for_fpir, owner, size),
        )
        return probes.by_strangers() if probes.stranger_gap else probes

    @property
    def has_mates(self) -> bool:
        """False for a gallery without labels."""
        return self.summary.has_mates

    @property
    def summary_with_mates(self) -> ScanSummary:
        """The summary, for a question that is only ever put to an audit."""
        if not self.summary.has_mates:
            raise TypeError("A gallery without labels has no mates. Ask has_mates first.")
        return self.summary

    @property
    def strangers(self) -> np.ndarray:
        """The searches for FPIR that are of people who are not enrolled. A gallery's own records are all enrolled."""
        if not self.summary.has_mates:
            return np.zeros_like(self.for_fpir)
        return self.for_fpir & ~self.summary.has_mate

    def by_strangers(self) -> "ProbeSet":
        return replace(self, for_fpir=self.strangers, exact=self.exact and self.exact.by_strangers())

    def among(self, members: np.ndarray) -> "ProbeSet":
        """One group of the probes, which still searches the whole gallery."""
        return replace(
            self,
            usable=self.usable & members,
            failed=self.failed & members,
            for_fpir=self.for_fpir & members,
            exact=self.exact and self.exact.among(members),
        )

    def as_deployed(self) -> "ProbeSet | None":
        """With each mate where the index's list has it, or None without such lists.

        A mate that the list should hold, and lacks, fails at every size. One that it need not hold is beyond its end.
        """
        summary = self.summary
        if not summary.has_mates or summary.returned_place is None or self.exact:
            return None
        is_listed = summary.returned_place != NOT_RETURNED
        worst_place = summary.above + summary.tied
        above_if_unlisted = np.maximum(summary.above, summary.list_length)
        above = np.minimum(np.where(is_listed, summary.returned_place, above_if_unlisted), summary.testers)
        tied = np.where(is_listed, 0, np.maximum(worst_place - above, 0))
        is_dropped = self._dropped_by_index
        deployed = replace(summary, above=above, tied=tied)
        return replace(
            self, summary=deployed, usable=self.usable & ~is_dropped, failed=self.failed | is_dropped, exact=self
        )

    def with_unlisted_mates_failed(self) -> "ProbeSet":
        """As deployed, at worst: a mate that is beyond its list would not be returned in a smaller gallery either."""
        is_unlisted = self.usable & (self.summary_with_mates.returned_place == NOT_RETURNED)
        return replace(self, usable=self.usable & ~is_unlisted, failed=self.failed | is_unlisted)

    def rank_within_lists(self, rank: int) -> int:
        """As deployed, nobody is found beyond the end of a list."""
        return min(rank, self.summary_with_mates.list_length) if self.exact else rank

    @property
    def _dropped_by_index(self) -> np.ndarray:
        """An exact list of the same length would hold the mate, however ties fell, and the index's does not."""
        summary = self.summary_with_mates
        is_within_list = summary.above + summary.tied < summary.list_length
        return self.usable & is_within_list & (summary.returned_place == NOT_RETURNED)

    @cached_property
    def lost_mates(self) -> np.ndarray:
        """Those of them that an exact search puts first."""
        return self._dropped_by_index & (self.summary_with_mates.above == 0)

    def without_own_people(self) -> "ProbeSet | None":
        """As if the distractors that may be a probe's own person were that person. None if there are none."""
        summary = self.summary
        if not summary.has_mates or summary.same_person is None:
            return None
        return replace(self, summary=summary.without_same_person, exact=self.exact and self.exact.without_own_people())

    @cached_property
    def rank_1_hits(self) -> np.ndarray:
        """Each probe's chance of a hit in the measured gallery. It is 0 unless the probe is usable."""
        hits = np.zeros(len(self.usable))
        if self.usable.any():
            hits[self.usable] = self.searches.hits(self.size, 1)
        return hits

    @cached_property
    def searches(self) -> Searches:
        """Those of the usable probes."""
        summary = self.summary_with_mates
        return Searches.of(
            summary.mated_score[self.usable],
            summary.above[self.usable],
            summary.tied[self.usable],
            self._non_matches(self.usable),
            self.size,
            summary.censored[self.usable],
        )

    def non_matches(self, chosen: np.ndarray) -> NonMatches:
        if self.has_mates and np.array_equal(chosen, self.usable):
            return self.searches.non_matches  # They are shared, and so is whatever has been fitted to them.
        return self._non_matches(chosen)

    def _non_matches(self, chosen: np.ndarray) -> NonMatches:
        summary = self.summary
        rows = slice(None) if chosen.all() else chosen  # A slice makes no copy.
        return NonMatches(summary.best_score[rows], summary.testers[rows], summary.histogram)

    @property
    def counted(self) -> np.ndarray:
        """The probes that rates are averaged over."""
        return self.usable | self.failed

    @property
    def scored_share(self) -> float:
        """A failed probe is a miss at every size and rank, so every rate is multiplied by this."""
        return float(self.usable.sum() / self.counted.sum())

    def counts(self) -> Counts:
        return self._counts_of_audit(self.summary) if self.summary.has_mates else self._counts_of_gallery()

    def _counts_of_audit(self, summary: ScanSummary) -> Counts:
        with_too_few_testers = summary.has_mate & ~self.counted
        mated_comparisons = np.count_nonzero(~np.isnan(summary.mated_score))
        return Counts(
            probes=len(summary.has_mate) + summary.left_out,
            mated_probes=int(summary.has_mate.sum()) + summary.left_out,
            non_mated_probes=int((~summary.has_mate).sum()),
            failed_probes=int(self.failed.sum()),
            left_out_probes=int(with_too_few_testers.sum()) + summary.left_out,
            owners=len(np.unique(self.owner[summary.has_mate])),
            gallery_size=self.size,
            comparisons=int(summary.testers.sum() + mated_comparisons),
        )

    def _counts_of_gallery(self) -> Counts:
        sampled_records = len(self.summary.testers)
        pairs_of_records = self.size * (self.size - 1) // 2
        return Counts(
            probes=sampled_records,
            mated_probes=0,
            non_mated_probes=sampled_records,
            failed_probes=0,
            left_out_probes=0,
            owners=0,
            gallery_size=self.size,
            comparisons=pairs_of_records,
        )


def _check_measurable(summary: ScanSummary, scored: np.ndarray) -> None:
    """Refuse a scan that does not give even the rank-1 rate. ``scored`` marks the probes with a mated score."""
    if not scored.any():
        raise NothingToMeasureError(
            f"All {summary.has_mate.sum():,} mated probes failed: their mated scores are NaN, or their vectors or "
            "their mates' are not finite (or zero, under cosine). There is nothing to measure; check the matcher."
        )
    if not summary.testers[scored].any():
        raise NothingToMeasureError("No mated probe has a score against another subject: the gallery size is below 2.")
    tied_with_whole_list = summary.censored & (summary.above == 0)
    if tied_with_whole_list.any():
        raise NothingToMeasureError(
            f"In {tied_with_whole_list.sum():,} searches the mate ties with the whole of its candidate list, so not "
            "even the rank-1 rate is known. Use longer lists."
        )


def _with_enough_testers(testers: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """The measured size goes by the probe with the fewest testers, so a few probes must not drag it down."""
    compared = scored & (testers > 0)
    far_short = compared & (testers < np.median(testers[compared]) / 2)
    are_few = far_short.sum() <= max(1, _MOST_LEFT_OUT * compared.sum())
    return compared & ~far_short if are_few else compared


def _numbered(subjects: np.ndarray) -> np.ndarray:
    """From 0, in the order of their ids, so that resampling does not depend on the order of the rows."""
    encoded = pa.array(subjects.tolist()).dictionary_encode()
    number_of_id = pc.rank(encoded.dictionary).to_numpy().astype(np.int64) - 1
    return number_of_id[encoded.indices.to_numpy()]
