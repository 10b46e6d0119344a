"""Is the review still finding duplicates? What the latest verdicts were, and what the next pairs should hold."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from riskscale.findings import Review
from riskscale.review.ledger import HOLDS, LAPSED, OVERRULED, Ledger
from riskscale.review.sheets import DIFFERENT, SAME

_RECENT = 50  # Verdicts. Fewer would be noisy, and more would say too little of where the review has got to.
_NEXT = 100  # Pairs.
_LEAST_SHARE = 0.02  # The count of chance pairs is too rough to put a share nearer than this to 0 or 1.
_WEIGHT_OF_CHANCE = 4  # That count weighs as much as so many verdicts.


class Reaching(NamedTuple):
    """For some strengths: how many pairs reach each, reviewed or not, and how many of those chance would give."""

    found: np.ndarray
    by_chance: np.ndarray  # NaN if it is not known.


def progress(ledger: Ledger, waiting: np.ndarray, reaching: Callable[[np.ndarray], Reaching]) -> Review:
    """``waiting`` has the strengths of the listed pairs, the strongest first."""
    pairs = ledger.pairs()
    statuses = Counter(pair.status for pair in pairs)
    holding = [pair for pair in pairs if pair.status == HOLDS]
    verdicts = Counter(pair.verdict for pair in holding)
    is_same = np.array([pair.verdict == SAME for pair in holding[-_RECENT:]], bool)
    recent_strengths = np.array([pair.strength for pair in holding[-_RECENT:]], float)
    upcoming = waiting[:_NEXT]
    share = _share_of_duplicates(upcoming, reaching)
    share = _corrected(share, is_same, share_foreseen=_share_of_duplicates(recent_strengths, reaching))
    return Review(
        confirmed=verdicts[SAME],
        cleared=verdicts[DIFFERENT],
        lapsed=statuses[LAPSED],
        unused=len(pairs) - statuses[HOLDS] - statuses[LAPSED] - statuses[OVERRULED],
        recent=len(is_same),
        recent_same_share=float(is_same.mean()) if len(is_same) else None,
        next_pairs=len(upcoming),
        expected_in_next=None if share is None else round(share * len(upcoming), 1),
    )


def _share_of_duplicates(strengths: np.ndarray, reaching: Callable[[np.ndarray], Reaching]) -> float | None:
    """By the count of chance pairs, among all the pairs from the strongest of these to the weakest."""
    known = strengths[~np.isnan(strengths)]
    if not len(known):
        return None
    found, by_chance = reaching(np.array([known.max(), known.min()]))
    if np.isnan(by_chance).any():
        return None
    if found[0] == found[1]:  # They are all equally strong, so the stronger ones must speak for them too.
        return float(1 - by_chance[0] / max(1, found[0]))
    share_by_chance = (by_chance[1] - by_chance[0]) / (found[1] - found[0])
    return float(np.clip(1 - share_by_chance, 0, 1))


def _corrected(share: float | None, is_same: np.ndarray, share_foreseen: float | None) -> float | None:
    """Multiply the odds by however much the count of chance pairs was out for the recent verdicts."""
    if share is None or share_foreseen is None:
        return share
    share, share_foreseen = np.clip([share, share_foreseen], _LEAST_SHARE, 1 - _LEAST_SHARE)
    share_seen = (is_same.sum() + _WEIGHT_OF_CHANCE * share_foreseen) / (len(is_same) + _WEIGHT_OF_CHANCE)
    return float(expit(logit(share) + logit(share_seen) - logit(share_foreseen)))
