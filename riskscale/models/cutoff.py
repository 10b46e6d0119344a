"""Tell whether a matcher kept only the scores that pass a threshold, as ``bozorth3 -T`` does.

A pair that is missing from such scores was compared, and scored badly. To take it for a pair that was never compared
drops the misses, and shrinks the gallery. Two signs together show it: mates are kept more often than non-mates, and
the non-mated scores crowd against their worst value, where those of a matcher would thin out.
"""

import math
from dataclasses import dataclass

import numpy as np

_STANDARD_ERRORS = 3
_FEW_SCORES = 30  # So few non-mated scores show no shape.
# The span of the worst quarter of the scores, over that of the third quarter, is about 3 for a bell, 1 for even
# scores, 0.7 for the better half of a bell, and 0.4 for a far tail.
_MOST_SPAN = 1.4
_MOST_SPAN_WITH_EVERY_MATE = 0.8  # Lists of trials also keep every mate and only some of the non-mates.
_NATURAL_ENDS = (0.0, -1.0)  # Scores may crowd against a similarity of 0, or a distance of 1, by their nature.


@dataclass(frozen=True)
class Kept:
    """How many of the pairs that there could be have a score."""

    mated: int
    all_mated: int
    non_mated: int
    all_non_mated: int
    probes_without_mate: int  # Their subjects are enrolled.

    @property
    def favours_mates(self) -> bool:
        if not self.all_mated or not self.all_non_mated:
            return False
        share = (self.mated + self.non_mated) / (self.all_mated + self.all_non_mated)
        standard_error = math.sqrt(share * (1 - share) * (1 / self.all_mated + 1 / self.all_non_mated))
        lead = self.mated / self.all_mated - self.non_mated / self.all_non_mated
        return lead > _STANDARD_ERRORS * standard_error


def may_be_cut(scores: np.ndarray, counts: np.ndarray, *, has_every_mate: bool = False) -> bool:
    """Whether the non-mated scores fit a threshold. They are distinct and rising, and higher is better."""
    if counts.sum() < _FEW_SCORES:
        return not has_every_mate
    shares = np.cumsum(counts) / counts.sum()
    worst = scores[0]
    first_quartile, median, third_quartile = scores[np.searchsorted(shares, [0.25, 0.5, 0.75])]
    third_span = third_quartile - median
    to_natural_end = min(abs(worst - end) for end in _NATURAL_ENDS)
    if to_natural_end <= (third_span if has_every_mate else 0):
        return False
    most_span = _MOST_SPAN_WITH_EVERY_MATE if has_every_mate else _MOST_SPAN
    return bool(first_quartile - worst <= most_span * third_span)


def is_cut(scores: np.ndarray, counts: np.ndarray, kept: Kept) -> bool:
    return kept.favours_mates and may_be_cut(scores, counts, has_every_mate=not kept.probes_without_mate)


def warning(kept: Kept) -> str:
    message = (
        "Only the scores that pass a threshold seem to be listed. An unlisted pair counts as never compared, "
        "so the gallery's size and the rates will be wrong"
    )
    if kept.probes_without_mate:
        message += f", and {kept.probes_without_mate:,} probes whose mates are unlisted should count as misses"
    return (
        f"{message}. Import the list with --format candidates and --gallery-labels, a file of every enrolled id. "
        "Give each search that returned nothing a row with no candidate and no score."
    )
