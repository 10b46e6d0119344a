"""Do some owners miss more than others, beyond what luck would give? See docs/reports.md, "Owners at risk"."""

from typing import NamedTuple

import numpy as np

from riskscale.analysis.base import Analysis
from riskscale.analysis.probes import ProbeSet

_SHUFFLES = 499  # With the order that was seen they make 500, so the p-value is a multiple of 0.002.
_SHUFFLED_PROBES = 20_000  # At most this many take part, which bounds the cost.
_TIE_TOLERANCE = 1e-9  # Values that differ by less than this count as equal.


class OwnerEffect(NamedTuple):
    """Both are None unless several owners have several probes, some of which miss."""

    correlation: float | None  # Between the misses of one owner's searches.
    p_value: float | None  # The chance of owners differing as much by luck alone.


class _MissesByOwner(NamedTuple):
    misses: np.ndarray  # Each probe's chance of a miss at rank 1, with one owner's probes next to one another.
    starts: np.ndarray  # Where each owner's probes begin.
    probes_per_owner: np.ndarray


def owner_effect(analysis: Analysis) -> OwnerEffect:
    misses, starts, probes_per_owner = _misses_of_repeated_owners(analysis.probes)
    if len(probes_per_owner) < 2 or np.ptp(misses) < _TIE_TOLERANCE:
        return OwnerEffect(correlation=None, p_value=None)
    centred_misses = misses - misses.mean()
    seed = analysis.probes.summary.settings.seed
    return OwnerEffect(
        correlation=_intraclass_correlation(centred_misses, starts, probes_per_owner),
        p_value=_p_value_by_shuffling(centred_misses, starts, probes_per_owner, seed),
    )


def _misses_of_repeated_owners(probes: ProbeSet) -> _MissesByOwner:
    """Of the owners with several probes. The order does not depend on that of the input's rows."""
    miss_chances = 1 - probes.rank_1_hits
    owner_has_several = np.bincount(probes.owner, weights=probes.counted) > 1
    takes_part = probes.counted & owner_has_several[probes.owner]
    misses = miss_chances[takes_part]
    owner = probes.owner[takes_part]
    by_owner = np.lexsort((misses, owner))[:_SHUFFLED_PROBES]
    _, starts, probes_per_owner = np.unique(owner[by_owner], return_index=True, return_counts=True)
    return _MissesByOwner(misses=misses[by_owner], starts=starts, probes_per_owner=probes_per_owner)


def _squares_between_owners(centred_misses: np.ndarray, starts: np.ndarray, probes_per_owner: np.ndarray) -> float:
    """The sum of squares between owners: Σ (an owner's total)² / its probes."""
    total_per_owner = np.add.reduceat(centred_misses, starts)
    return float((total_per_owner**2 / probes_per_owner).sum())


def _intraclass_correlation(centred_misses: np.ndarray, starts: np.ndarray, probes_per_owner: np.ndarray) -> float:
    """By a one-way analysis of variance: (B − W) / (B + (n₀ − 1) · W), held within 0 and 1.

    B and W are the mean squares between and within owners. For k owners with n probes each and N in all,
    n₀ = (N − Σn² / N) / (k − 1).
    """
    probes = len(centred_misses)
    owners = len(probes_per_owner)
    squares_between = _squares_between_owners(centred_misses, starts, probes_per_owner)
    squares_within = centred_misses @ centred_misses - squares_between
    mean_square_between = squares_between / (owners - 1)
    mean_square_within = squares_within / (probes - owners)
    typical_probes = (probes - probes_per_owner @ probes_per_owner / probes) / (owners - 1)
    excess = mean_square_between - mean_square_within
    correlation = excess / (mean_square_between + (typical_probes - 1) * mean_square_within)
    return float(np.clip(correlation, 0, 1))


def _p_value_by_shuffling(
    centred_misses: np.ndarray, starts: np.ndarray, probes_per_owner: np.ndarray, seed: int
) -> float:
    """(1 + the shuffles of misses among probes in which owners differ as much) / (1 + all the shuffles)."""
    rng = np.random.default_rng(seed)
    observed = _squares_between_owners(centred_misses, starts, probes_per_owner)
    as_extreme = 0
    for _ in range(_SHUFFLES):
        shuffled = _squares_between_owners(rng.permutation(centred_misses), starts, probes_per_owner)
        if shuffled >= observed - _TIE_TOLERANCE:
            as_extreme += 1
    return (1 + as_extreme) / (1 + _SHUFFLES)
