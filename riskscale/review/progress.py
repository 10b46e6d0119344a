"""Is the review still finding duplicates? What the latest verdicts were, and what the next pairs should hold."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit

from riskscale.findings import Review
from riskscale.review.ledger import HOLDS, LAPSED, OVERRULED, Ledger
from riskscale.review.sheets import DIFFERENT, SAME

_RECENT = 50  # Verdicts. Fewer would be noisy, and more would say too little of where the review has got to.
_NEXT = 100  # Pairs.
_LEAST_SHARE = 0.02  # The count of chance pairs is too rough to put a share nearer than this to 0 or 1.
_WEIGHT_OF_CHANCE = 4  # That count weighs as much as so many verdicts.

_LEAST_FOR_TREND = 10  # Verdicts.
_MEMORY = 100  # A verdict weighs 1/e as much once so many have followed it.
# The prior of the trend: any odds, which fall to about a third each time that a pair's place doubles.
_USUAL_LINE = np.array([0, -1.5])
_LINE_DEVIATIONS = np.array([3, 1])


class Reaching(NamedTuple):
    """For some strengths: how many pairs reach each, reviewed or not, and how many of those chance would give."""

    found: np.ndarray
    by_chance: np.ndarray  # NaN if it is not known.


Counts = Callable[[np.ndarray], Reaching]


def progress(ledger: Ledger, waiting: np.ndarray, reaching: Counts) -> Review:
    """``waiting`` has the strengths of the listed pairs, the strongest first."""
    pairs = ledger.pairs()
    statuses = Counter(pair.status for pair in pairs)
    holding = [pair for pair in pairs if pair.status == HOLDS]
    verdicts = Counter(pair.verdict for pair in holding)
    is_same = np.array([pair.verdict == SAME for pair in holding], bool)
    strengths = np.array([pair.strength for pair in holding], float)
    upcoming = waiting[:_NEXT]
    share = _expected_share(upcoming, strengths, is_same, reaching)
    recent = is_same[-_RECENT:]
    return Review(
        confirmed=verdicts[SAME],
        cleared=verdicts[DIFFERENT],
        lapsed=statuses[LAPSED],
        unused=len(pairs) - statuses[HOLDS] - statuses[LAPSED] - statuses[OVERRULED],
        recent=len(recent),
        recent_same_share=float(recent.mean()) if len(recent) else None,
        next_pairs=len(upcoming),
        expected_in_next=None if share is None else round(share * len(upcoming), 1),
    )


def by_chance_among_waiting(waiting: np.ndarray, reviewed: np.ndarray, reaching: Counts) -> np.ndarray:
    """For each listed pair, how many down to it chance would give. Both arguments are strengths, and the first falls.

    The count of all chance pairs rises from one pair to the next. Its rises at the reviewed pairs are taken off.
    """
    strengths = np.concatenate([waiting, reviewed])
    strongest_first = np.argsort(-strengths, kind="stable")
    is_waiting = strongest_first < len(waiting)
    of_all = reaching(strengths[strongest_first]).by_chance
    rises = np.diff(of_all, prepend=0)
    return (of_all - np.cumsum(np.where(is_waiting, 0, rises)))[is_waiting].clip(0)


def _expected_share(upcoming: np.ndarray, reviewed: np.ndarray, is_same: np.ndarray, reaching: Counts) -> float | None:
    """The mean of two estimates, whose errors tend to cancel: by the count of chance pairs, and by the verdicts' trend.

    ``upcoming`` and ``reviewed`` are strengths. That of a reviewed pair may be NaN.
    """
    by_chance = _share_of_duplicates(upcoming, reaching)
    by_chance = _corrected(by_chance, is_same[-_RECENT:], _share_of_duplicates(reviewed[-_RECENT:], reaching))
    is_known = ~np.isnan(reviewed)
    if not len(upcoming) or is_known.sum() < _LEAST_FOR_TREND:
        return by_chance
    by_trend = _share_by_trend(reaching(upcoming).found, reaching(reviewed[is_known]).found, is_same[is_known])
    return by_trend if by_chance is None else (by_chance + by_trend) / 2


def _share_by_trend(upcoming_places: np.ndarray, reviewed_places: np.ndarray, is_same: np.ndarray) -> float:
    """A logistic regression of the verdicts on the logarithm of each pair's place. The latest weigh most."""
    upcoming, reviewed = (np.log(np.maximum(places, 1)) for places in (upcoming_places, reviewed_places))
    centre = reviewed[-_RECENT:].mean()
    later_verdicts = np.arange(len(is_same))[::-1]
    weights = np.exp(-later_verdicts / _MEMORY)

    def minus_log_posterior(line: np.ndarray) -> float:
        log_odds = line[0] + line[1] * (reviewed - centre)
        log_likelihood = weights @ log_expit(np.where(is_same, log_odds, -log_odds))
        return float(np.sum(((line - _USUAL_LINE) / _LINE_DEVIATIONS) ** 2) / 2 - log_likelihood)

    intercept, slope = minimize(minus_log_posterior, _USUAL_LINE).x
    return float(expit(intercept + slope * (upcoming - centre)).mean())


def _share_of_duplicates(strengths: np.ndarray, reaching: Counts) -> float | None:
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
