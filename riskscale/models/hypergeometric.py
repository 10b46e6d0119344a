"""The exact chance of a hit in any gallery up to the measured one, which needs no model.

If 3 of a probe's 1,000 testers beat its mate, the mate comes first among 100 of them when none of the 3 is drawn, and
that chance is hypergeometric. A *winner* is a tester that beats the mate.
"""

import numpy as np
from scipy.special import betainc

_LONGEST_SUM = 1 << 18  # Over more counts of winners than this, an integral takes the place of the sum.
_HOPELESS_MARGIN = 40  # If this many winners more than twice the rank are drawn on average, a hit is below 1e-15.


def hits(above: np.ndarray, tied: np.ndarray, testers: np.ndarray, size: int, rank: int) -> np.ndarray:
    """Each probe's chance of a hit among ``size - 1`` of its testers. Its place among ties is uniform."""
    hit_chance = np.ones(len(above))
    may_miss = np.flatnonzero((above + tied >= rank) & (rank < size))
    if not len(may_miss):
        return hit_chance

    # Probes with the same number of testers share one table of chances.
    may_miss = may_miss[np.argsort(testers[may_miss], kind="stable")]
    tester_counts, group_starts = np.unique(testers[may_miss], return_index=True)
    for tester_count, probes in zip(tester_counts.tolist(), np.split(may_miss, group_starts[1:]), strict=True):
        drawn = min(size - 1, tester_count)
        hit_chance[probes] = _mean_over_ties(above[probes], tied[probes], tester_count, drawn, rank)
    return np.clip(hit_chance, 0, 1)


def _mean_over_ties(above: np.ndarray, tied: np.ndarray, testers: int, drawn: int, rank: int) -> np.ndarray:
    """The mean chance of a hit, over every count of winners from ``above`` to ``above + tied``."""
    first_and_stop = np.array([above, above + tied + 1], np.int64)
    hopeless_winners = (2 * rank + _HOPELESS_MARGIN) * testers // drawn
    most_winners = int(min(first_and_stop.max() - 1, hopeless_winners))
    if most_winners > _LONGEST_SUM:
        summed_hits = _integrated_hits(first_and_stop, testers, drawn, rank)
    else:
        hit_by_count = 1 - _miss_by_count(testers, drawn, rank, most_winners)
        hits_below_count = np.append(0, np.cumsum(hit_by_count))
        summed_hits = hits_below_count[np.minimum(first_and_stop, most_winners + 1)]
    hits_before_first, hits_before_stop = summed_hits
    return (hits_before_stop - hits_before_first) / (tied.astype(np.int64) + 1)


def _miss_by_count(testers: int, drawn: int, rank: int, most_winners: int) -> np.ndarray:
    """For 0 to ``most_winners`` among ``testers``: the chance that ``rank`` or more of them are drawn.

    That is the hypergeometric tail. It is the chance that the rank-th best tester drawn is a winner, so it is summed
    over that tester's place in the order of merit.
    """
    miss_chance = np.zeros(most_winners + 1)
    if rank > min(most_winners, drawn):
        return miss_chance
    worst_place = testers - drawn + rank
    last_place = min(most_winners, worst_place)
    miss_chance[rank : last_place + 1] = np.cumsum(_place_chances(testers, drawn, rank, last_place))
    miss_chance[worst_place:] = 1
    return np.minimum(miss_chance, 1)


def _place_chances(testers: int, drawn: int, rank: int, last_place: int) -> np.ndarray:
    """For each place from ``rank`` to ``last_place``, the chance that the rank-th best tester drawn has it among all.

    ``P(place) = C(place − 1, rank − 1) C(testers − place, drawn − rank) / C(testers, drawn)``
    """
    already_drawn = np.arange(rank)
    log_first_chance = np.log((drawn - already_drawn) / (testers - already_drawn)).sum()
    place = np.arange(rank, last_place, dtype=np.float64)
    ratio_to_next = place * (testers - place - drawn + rank) / ((place - rank + 1) * (testers - place))
    log_ratio_to_first = np.concatenate([[0], np.cumsum(np.log(ratio_to_next))])
    return np.exp(log_first_chance + log_ratio_to_first)


def _integrated_hits(winners: np.ndarray, testers: int, drawn: int, rank: int) -> np.ndarray:
    """The chances of a hit, summed over every count below ``winners``, when very few of the testers are drawn.

    It integrates a binomial whose risk is corrected for drawing without replacement, and errs by (drawn/testers)².
    With ``I`` the incomplete beta function and ``b = drawn − rank + 1``, a hit has the chance ``1 − I(p; rank, b)``.
    Its integral from 0 to ``p`` is ``p (1 − I(p; rank, b)) + rank / (drawn + 1) × I(p; rank + 1, b)``.
    """
    effective_testers = testers - (drawn - 1) / 2
    corrected_risk = (winners - rank / 2) / effective_testers
    risk = np.clip(corrected_risk, 0, 1)
    hit_chance = 1 - betainc(rank, drawn - rank + 1, risk)
    integral = risk * hit_chance + rank / (drawn + 1) * betainc(rank + 1, drawn - rank + 1, risk)

    # The correction can make a risk negative. The chance of a hit goes on there as 1, or at rank 1 as 1 − drawn × p.
    negative_risk = np.minimum(corrected_risk, 0)
    integral += negative_risk
    if rank == 1:
        integral -= drawn * negative_risk**2 / 2
    return effective_testers * integral
