"""Are the pilot's own people among the distractors, under other labels or none? And if so, how many?

A search's *lead* is how far its best distractor is above its fifth to ninth. A person who is among the distractors
tends to have a long one. So the people's templates are searched against the distractors, and so are some of the
distractors themselves, whose leads are those of chance. docs/overlap.md has the method and its accuracy.
"""

import math
from typing import NamedTuple

import numpy as np

from riskscale.models.hypergeometric import hits

SUSPECTS = 4  # The first places of a list, in which a person's own records may be.
DEPTH = 9  # The places after those, up to this one, say what is usual.

# The people are counted beyond these quantiles of the distractors' leads. The last finds a few very clear cases.
_TESTED_QUANTILES = (0.98, 0.998)
_ESTIMATING_QUANTILES = (0.95, *_TESTED_QUANTILES)
CHANCE = 0.01  # How often a clean audit may be flagged, by either count.
_LEAST_SENSITIVITY = 0.05  # A weaker matcher would give an estimate of everyone, from a handful of leads.
_Z95 = 1.96


class Finding(NamedTuple):
    p_value: float
    share: float  # Of the people, who are among the distractors. These three are within 0 and 1.
    low: float
    high: float
    sensitivity: float  # The share of true mates whose lead the test would count.


def usual_scores(lists: np.ndarray) -> np.ndarray:
    """NaN for a list that is too short."""
    later = lists[:, SUSPECTS:DEPTH]
    return np.where(np.isfinite(later), later, np.nan).mean(axis=1)


def leads_by_chance(of_distractors: np.ndarray, of_people: np.ndarray) -> np.ndarray:
    """The distractors' leads, on the people's scale. Scores spread differently if the two were captured differently."""
    own_spread = _spread(of_distractors)
    scale = _spread(of_people) / own_spread if own_spread else 1.0
    return scale * (of_distractors[:, 0] - usual_scores(of_distractors))


def _spread(lists: np.ndarray) -> float:
    """From the third place on, which one other record of a person, or two, leave as it is."""
    return float(np.mean(lists[:, 2] - lists[:, DEPTH - 1]))


def judge_leads(of_people: np.ndarray, by_chance: np.ndarray, of_mates: np.ndarray) -> Finding:
    """From three sets of leads. ``of_mates`` are those that the probes' own mates have."""
    p_values = [_p_value(of_people, by_chance, quantile) for quantile in _TESTED_QUANTILES]
    estimates = [_share(of_people, by_chance, of_mates, quantile) for quantile in _ESTIMATING_QUANTILES]
    share, error = max(estimates, key=lambda estimate: estimate[0] / estimate[1])  # The clearest.
    share, low, high = np.clip([share, share - _Z95 * error, share + _Z95 * error], 0, 1).tolist()
    p_value = min(1.0, len(p_values) * min(p_values))
    return Finding(p_value=p_value, share=share, low=low, high=high, sensitivity=sensitivity(by_chance, of_mates))


def sensitivity(by_chance: np.ndarray, of_mates: np.ndarray) -> float:
    """The share of the mates that are beyond the lowest level at which people are counted."""
    share, _ = _share_over(_level(by_chance, min(_TESTED_QUANTILES)), of_mates)
    return share


def _level(by_chance: np.ndarray, quantile: float) -> float:
    return float(np.quantile(by_chance, quantile, method="higher"))


def _p_value(of_people: np.ndarray, by_chance: np.ndarray, quantile: float) -> float:
    """Fisher's exact test, one-sided: the chance that so many of the long leads fall to the people."""
    level = _level(by_chance, quantile)
    long_of_people = int(np.count_nonzero(of_people > level))
    if not long_of_people:
        return 1.0
    all_long = long_of_people + np.count_nonzero(by_chance > level)
    everyone = len(of_people) + len(by_chance)
    # That is a miss at that rank, in a gallery that draws as many of everyone as there are people.
    no_ties = np.zeros(1, int)
    [fewer_are_drawn] = hits(np.array([all_long]), no_ties, np.array([everyone]), len(of_people) + 1, long_of_people)
    return float(1 - fewer_are_drawn)


def _share(of_people: np.ndarray, by_chance: np.ndarray, of_mates: np.ndarray, quantile: float) -> tuple[float, float]:
    """The share of people who are among the distractors, and its standard error.

    Their excess of long leads is divided by the share of true mates that have so long a lead.
    """
    level = _level(by_chance, quantile)
    seen, seen_variance = _share_over(level, of_people)
    expected, expected_variance = _share_over(level, by_chance)
    of_mates_seen, mates_variance = _share_over(level, of_mates)
    of_mates_seen = max(of_mates_seen, _LEAST_SENSITIVITY)
    share_per_excess = 1 / (of_mates_seen * (1 - expected))
    share = (seen - expected) * share_per_excess
    error_from_counts = math.sqrt(seen_variance + expected_variance) * share_per_excess
    error_from_mates = share * math.sqrt(mates_variance) / of_mates_seen
    return share, math.hypot(error_from_counts, error_from_mates)


def _share_over(level: float, leads: np.ndarray) -> tuple[float, float]:
    """With its binomial variance, which is kept above 0 by one more lead on each side."""
    over = int(np.count_nonzero(leads > level))
    smoothed = (over + 1) / (len(leads) + 2)
    return over / max(1, len(leads)), smoothed * (1 - smoothed) / (len(leads) + 2)
