"""Do true strangers raise false alarms as often as enrolled people do when their mates are removed?

FPIR is the strangers' rate. Probes with their mates removed add many more searches, but they can stand in for strangers
only if the two kinds score alike. Strangers who were captured elsewhere, or who were chosen to look alike, do not.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc

from riskscale.analysis.intervals import Precision, precision
from riskscale.models.hypergeometric import hits
from riskscale.summary import ScanSummary

# The two kinds are compared where these shares of all the searches raise an alarm, since they may differ in the tail
# alone, or there may be too few strangers to show a difference there.
_COMPARED_FPIRS = (0.3, 0.1, 0.03, 0.01, 0.003, 0.001)
# How often two kinds that are alike may be told apart. That costs searches, and so widens every interval.
_CHANCE = 0.01


@dataclass(frozen=True)
class Gap:
    """FPIR in each kind of search, at the threshold where a difference is best shown."""

    threshold: float  # Higher is better.
    strangers: float
    mates_removed: float
    p_value: float


def gap_to_strangers(summary: ScanSummary, searched: np.ndarray, owner: np.ndarray, size: int) -> Gap | None:
    """None unless the ``searched`` probes are of both kinds, and the kinds differ by more than chance."""
    strangers = searched & ~summary.has_mate
    mated = searched & summary.has_mate
    if not strangers.any() or not mated.any():
        return None

    peaks = np.fmax(summary.best_score[searched, 0], -np.inf)  # A search may list no tester at all.
    gaps = []
    for threshold in _thresholds_to_compare(peaks):
        of_strangers = _fpir(summary, strangers, owner, size, threshold)
        of_mated = _fpir(summary, mated, owner, size, threshold)
        p_value = p_value_of_rates(of_strangers.rate, of_strangers.trials, of_mated.rate, of_mated.trials)
        gaps.append(Gap(threshold=threshold, strangers=of_strangers.rate, mates_removed=of_mated.rate, p_value=p_value))
    clearest = min(gaps, key=lambda gap: gap.p_value)
    p_value_over_all_thresholds = clearest.p_value * len(gaps)
    return clearest if p_value_over_all_thresholds < _CHANCE else None


def _fpir(summary: ScanSummary, chosen: np.ndarray, owner: np.ndarray, size: int, threshold: float) -> Precision:
    """Both kinds meet the same number of testers here, though in the audit a stranger meets one more."""
    testers_reaching = np.count_nonzero(summary.best_score[chosen] >= threshold, axis=1)
    no_ties = np.zeros_like(testers_reaching)
    chance_of_alarm = 1 - hits(testers_reaching, no_ties, summary.testers[chosen], size, 1)
    _, owner_from_zero = np.unique(owner[chosen], return_inverse=True)
    return precision(owner_from_zero, chance_of_alarm)


def _thresholds_to_compare(best_scores: np.ndarray) -> list[float]:
    thresholds = set()
    for level in np.quantile(best_scores, 1 - np.array(_COMPARED_FPIRS), method="higher"):
        most_searches_tie = np.count_nonzero(best_scores == level) > len(best_scores) / 2
        if most_searches_tie:  # As at a code for "no match". The next score up is what tells them apart.
            next_score_up = best_scores[best_scores > level].min(initial=np.inf)
            thresholds.add(float(next_score_up))
        else:
            thresholds.add(float(level))
    return sorted(thresholds)


def p_value_of_rates(first: float, first_trials: float, second: float, second_trials: float) -> float:
    """Two-sided. If the true rates are equal, each event falls on the first side by its share of the trials.

    So the first side's events are binomial, given the total. The chance of at least a of a + b events, each with a
    chance p, is the incomplete beta function I_p(a, b + 1), which also serves where a and b are not whole.
    """
    first_share = first_trials / (first_trials + second_trials)
    first_events = first * first_trials
    second_events = second * second_trials
    chance_of_as_many = betainc(first_events, second_events + 1, first_share) if first_events else 1.0
    chance_of_as_few = betainc(second_events, first_events + 1, 1 - first_share) if second_events else 1.0
    one_sided = float(min(chance_of_as_many, chance_of_as_few))
    return min(1.0, 2 * one_sided)
