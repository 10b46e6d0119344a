"""Sort a scan's probes into those that count, those that failed and those that are left out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.analysis.strangers import Gap, gap_to_strangers
from riskscale.errors import InputError, Notice
from riskscale.models.searches import NonMatches, Searches
from riskscale.result import Counts
from riskscale.summary import ScanSummary
from riskscale.text.wording import percent

_FEW = 0.05  # At most this share of the probes is left out for having far fewer testers than the rest.
_NAMED = 3  # The most probes that a warning names.


@dataclass(frozen=True)
class ProbeSet:
    """Masks over the probes of a summary. A mated probe that is neither usable nor failed is left out."""

    summary: ScanSummary
    usable: np.ndarray  # Mated probes with a mated score and enough testers.
    failed: np.ndarray  # Mated probes with no mated score.
    for_fpir: np.ndarray  # The strangers and, unless they score otherwise, the mated probes with their mates removed.
    owner: np.ndarray  # For each probe, the number of its subject.
    size: int  # The measured gallery size.
    stranger_gap: Gap | None = None  # If the strangers do score otherwise.

    @classmethod
    def of(cls, summary: ScanSummary) -> "ProbeSet":
        if summary.set_aside is not None:  # A gallery searched against itself has no mated probes.
            none, size = ~summary.has_mate, int(summary.testers.min()) + 1
            return cls(summary, none, none, summary.has_mate, _numbered(summary.probe_subject), size)
        failed = summary.has_mate & np.isnan(summary.mated_score)
        scored = summary.has_mate & ~failed
        if not scored.any():
            raise InputError(
                f"All {failed.sum():,} mated probes failed: their mated scores are NaN, or their vectors or their "
                "mates' are not finite (or zero, under cosine). There is nothing to measure; check the matcher."
            )
        usable = scored & (summary.testers > 0)
        if not usable.any():
            raise InputError("No mated probe has a score against another subject: the gallery size is below 2.")
        short = usable & (summary.testers < np.median(summary.testers[usable]) / 2)
        if short.sum() <= max(1, _FEW * usable.sum()):
            usable &= ~short
        if unknown := int((summary.censored & (summary.above == 0)).sum()):
            raise InputError(
                f"In {unknown:,} searches the mate ties with the whole of its candidate list, so not even the rank-1 "
                "rate is known. Use longer lists."
            )
        least = int(summary.testers[usable].min())
        searched = summary.testers >= least
        owner = _numbered(summary.probe_subject)
        gap = gap_to_strangers(summary, searched, owner, least + 1)
        probes = cls(summary, usable, failed, searched, owner, least + 1, gap)
        return probes.by_strangers() if gap else probes

    @property
    def strangers(self) -> np.ndarray:
        """The searches for FPIR that are of people who are not enrolled."""
        return self.for_fpir & ~self.summary.has_mate

    def by_strangers(self) -> "ProbeSet":
        return replace(self, for_fpir=self.strangers)

    @property
    def has_mates(self) -> bool:
        return self.summary.set_aside is None

    @cached_property
    def searches(self) -> Searches:
        s, kept = self.summary, self.usable
        return Searches.of(
            s.mated_score[kept], s.above[kept], s.tied[kept], self._non_matches(kept), self.size, s.censored[kept]
        )

    def non_matches(self, chosen: np.ndarray) -> NonMatches:
        return self.searches.non_matches if np.array_equal(chosen, self.usable) else self._non_matches(chosen)

    def _non_matches(self, chosen: np.ndarray) -> NonMatches:
        s, rows = self.summary, slice(None) if chosen.all() else chosen
        return NonMatches(s.best_score[rows], s.testers[rows], s.histogram)

    @property
    def counted(self) -> np.ndarray:
        """The probes that rates are averaged over."""
        return self.usable | self.failed

    @property
    def share(self) -> float:
        """A failed probe is a miss at every size and rank, so every rate is multiplied by this."""
        return float(self.usable.sum() / self.counted.sum())

    def counts(self) -> Counts:
        s = self.summary
        if not self.has_mates:
            return Counts(len(s.testers), 0, len(s.testers), 0, 0, 0, self.size, self.size * (self.size - 1) // 2)
        return Counts(
            probes=len(s.has_mate) + s.left_out,
            mated_probes=int(s.has_mate.sum()) + s.left_out,
            non_mated_probes=int((~s.has_mate).sum()),
            failed_probes=int(self.failed.sum()),
            left_out_probes=int((s.has_mate & ~self.counted).sum()) + s.left_out,
            owners=len(np.unique(self.owner[s.has_mate])),
            gallery_size=self.size,
            comparisons=int(s.testers.sum() + (~np.isnan(s.mated_score)).sum()),
        )

    def notices(self) -> list[Notice]:
        s, counts = self.summary, self.counts()
        notices = list(s.notices)
        if counts.failed_probes:
            message = f"{counts.failed_probes:,} mated probes have no mated score, and count as misses everywhere."
            notices.append(Notice("failed-probes", message))
        if empty := int((~s.has_mate & ~self.for_fpir).sum()):
            message = f"{empty:,} non-mated probes failed or met too few testers, and are left out of open-set rates."
            notices.append(Notice("failed-non-mated-probes", message))
        if missing := int(s.missing[s.testers > 0].sum()):
            notices.append(self._missing_comparisons(missing))
        if s.left_out:
            message = f"{s.left_out:,} probes have no mate but those that --ignore-same rules out, and are left out."
            notices.append(Notice("no-other-mate", message))
        if short := counts.left_out_probes - s.left_out:
            message = f"{short:,} mated probes met far fewer testers than the rest, and are left out."
            notices.append(Notice("few-testers", f"{message} {self._named(s.has_mate & ~self.counted)}", message))
        if not s.histogram.is_known:
            message = (
                f"The input is candidate lists, and {s.censored.sum():,} mates lie at or beyond the end of theirs. The "
                "EER, backtests, and the ranks, sizes and models that need more than the lists hold are withheld."
            )
            notices.append(Notice("candidate-lists", message))
        return [*notices, *self._about_strangers()]

    def _missing_comparisons(self, missing: int) -> Notice:
        message = (
            f"{missing:,} non-mated comparisons failed or were not made. Each probe counts only the testers "
            f"that it met, and the measured gallery size is the least of those, plus one: {self.size:,}."
        )
        usual_size = int(np.median(self.summary.testers[self.usable])) + 1
        if usual_size == self.size:
            return Notice("missing-comparisons", message)
        message += f" Most probes would allow {usual_size:,}: compare the others again, or take them out."
        short = self.usable & (self.summary.testers + 1 < usual_size)
        return Notice("missing-comparisons", f"{message} {self._named(short)}", message)

    def _named(self, probes: np.ndarray) -> str:
        """A sentence on those of these probes that met the fewest testers."""
        s = self.summary
        rows = np.flatnonzero(probes)
        fewest = rows[np.lexsort((s.probe_id[rows], s.testers[rows]))][:_NAMED]
        names = [
            f"{s.testers[row]:,} by probe {str(s.probe_id[row])!r} of subject {str(s.probe_subject[row])!r}"
            for row in fewest
        ]
        return f"The fewest testers met are {', '.join(names)}."

    def _about_strangers(self) -> Iterator[Notice]:
        if (gap := self.stranger_gap) is None:
            return
        yield Notice(
            "strangers-differ",
            f"At a threshold of {self.summary.settings.sign * gap.threshold:.6g}, {percent(gap.strangers, 1)} of the "
            f"searches for true strangers raise a false alarm, but {percent(gap.mates_removed, 1)} of those for "
            "enrolled people with their mates removed. That is more than chance, so FPIR, the thresholds and the gates "
            f"go by the {self.strangers.sum():,} searches for strangers alone. "
            "More of them would narrow the intervals.",
        )


def _numbered(subjects: np.ndarray) -> np.ndarray:
    """In the order of their ids, so that resampling does not depend on the order of the rows."""
    encoded = pa.array(subjects.tolist()).dictionary_encode()
    return pc.rank(encoded.dictionary).to_numpy().astype(np.int64)[encoded.indices.to_numpy()] - 1
