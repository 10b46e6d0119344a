"""Do true strangers raise false alarms as often as enrolled people do when their mates are removed?

FPIR is the strangers' rate. Probes with their mates removed add many more searches, but they can stand in for strangers
only if the two kinds score alike. Strangers who were captured elsewhere, or who were chosen to look alike, do not.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc

from riskscale.analysis.intervals import precision
from riskscale.models.searches import hits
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

    def fpir_and_trials(probes: np.ndarray, threshold: float) -> tuple[float, float]:
        """Both kinds meet the same number of testers here, though in the audit a stranger meets one more."""
        reaching = np.count_nonzero(summary.best_score[probes] >= threshold, axis=1)
        alarms = 1 - hits(reaching, np.zeros_like(reaching), summary.testers[probes], size, 1)
        return precision(np.unique(owner[probes], return_inverse=True)[1], alarms)

    gaps = []
    for threshold in _thresholds(np.fmax(summary.best_score[searched, 0], -np.inf)):
        of_strangers = fpir_and_trials(strangers, threshold)
        of_mated = fpir_and_trials(mated, threshold)
        gaps.append(Gap(threshold, of_strangers[0], of_mated[0], p_value_of_rates(*of_strangers, *of_mated)))
    clearest = min(gaps, key=lambda gap: gap.p_value)
    return clearest if clearest.p_value * len(gaps) < _CHANCE else None


def _thresholds(best_scores: np.ndarray) -> list[float]:
    levels = np.quantile(best_scores, 1 - np.array(_COMPARED_FPIRS), method="higher")
    # Where many searches tie at a level, as at a code for "no match", the next score up is what tells them apart.
    above = [best_scores[best_scores > level].min(initial=np.inf) for level in levels]
    tied = [np.count_nonzero(best_scores == level) > len(best_scores) / 2 for level in levels]
    return np.unique(np.where(tied, above, levels)).tolist()


def p_value_of_rates(first: float, first_trials: float, second: float, second_trials: float) -> float:
    """Two-sided. If the true rates are equal, each event falls on the first side by its share of the trials."""
    share = first_trials / (first_trials + second_trials)
    first_events = first * first_trials
    second_events = second * second_trials
    as_many = betainc(first_events, second_events + 1, share) if first_events else 1.0
    as_few = betainc(second_events, first_events + 1, 1 - share) if second_events else 1.0
    return min(1.0, 2 * float(min(as_many, as_few)))
