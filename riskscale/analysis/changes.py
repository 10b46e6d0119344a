"""What changed between two audits? They are compared at one gallery size, so growth is not taken for decay."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.special import ndtri

from riskscale.analysis.base import Analysis
from riskscale.analysis.curves import curve_sizes, scaling
from riskscale.analysis.probes import ProbeSet
from riskscale.data import ids
from riskscale.errors import InputError
from riskscale.result import Comparison, Crossing, Difference

_APART = 0.002  # Curves that never part by more than this do not cross; they coincide.


def comparison(old: Analysis, new: Analysis, sizes: tuple[int, ...] | None, ranks: tuple[int, ...]) -> Comparison:
    sizes = sizes or (min(old.probes.size, new.probes.size),)
    largest = max(*sizes, 1000 * max(old.probes.size, new.probes.size))
    return Comparison(
        tuple(difference(old, new, size, rank) for size in sizes for rank in ranks),
        int((_pairing(old.probes, new.probes) >= 0).sum()),
        tuple(_crossings(old, new, largest)),
        old.probes.size,
        new.probes.size,
        *(scaling(each.estimator, curve_sizes(each.probes.size, largest)) for each in (old, new)),
    )


def _owners(probes: ProbeSet) -> np.ndarray:
    """The owners' ids, in the order in which ``Trials`` numbers them."""
    counted = np.flatnonzero(probes.counted)
    return probes.summary.probe_subject[counted[np.unique(probes.owner[counted], return_index=True)[1]]]


def _pairing(old: ProbeSet, new: ProbeSet) -> np.ndarray:
    return ids.find(*(ids.as_text(_owners(probes), "owner") for probes in (old, new)))


def _shares_of_error(analysis: Analysis, size: int, rank: int) -> np.ndarray:
    trials = analysis.estimator.trials
    totals = np.bincount(trials.owner, trials.searches.hits(size, rank), len(trials.per_owner))
    return (totals - trials.per_owner * totals.sum() / trials.per_owner.sum()) / trials.per_owner.sum()


def paired_deviation(old: np.ndarray, new: np.ndarray, pairing: np.ndarray) -> float:
    """The standard deviation of the difference, when owners are resampled.

    ``old`` and ``new`` hold each owner's part of the error. What an owner adds to both audits cancels.
    """
    together = old[pairing >= 0] @ new[pairing[pairing >= 0]]
    return math.sqrt(max(0.0, old @ old + new @ new - 2 * together) + 1 / len(old) / len(new))


def difference(old: Analysis, new: Analysis, size: int, rank: int, among: int = 1) -> Difference:
    """If this is one ``among`` several comparisons, a measured interval is widened so that all hold together."""
    before, after = (np.array(each.estimator.estimate("recommended", size, rank), float) for each in (old, new))
    if np.isnan(change := float(after[0] - before[0])):
        raise InputError(f"One of the audits has no rank-{rank} rate at a size of {size:,}. Choose another size.")
    if measured := size <= min(old.probes.size, new.probes.size):
        errors = _shares_of_error(old, size, rank), _shares_of_error(new, size, rank)
        down = up = -float(ndtri(0.025 / among)) * paired_deviation(*errors, _pairing(old.probes, new.probes))
    else:
        down = math.hypot(after[0] - after[1], before[2] - before[0])
        up = math.hypot(after[2] - after[0], before[0] - before[1])
    low, high = max(-1.0, change - down), min(1.0, change + up)
    verdict = "worse" if high < 0 else "better" if low > 0 else "no significant change"
    return Difference(size, rank, measured, float(before[0]), float(after[0]), change, low, high, verdict)


def _crossings(old: Analysis, new: Analysis, largest: int) -> Iterator[Crossing]:
    def lead(size: int) -> float:
        before, after = (each.estimator.rate("recommended", size, 1) for each in (old, new))
        return 0.0 if before is None or after is None else after - before

    leads = [(size, lead(size)) for size in np.unique(np.geomspace(2, largest, 60).round().astype(int)).tolist()]
    for (low, first), (high, second) in pairwise(point for point in leads if abs(point[1]) > _APART):
        if first * second < 0:
            while high > max(low + 1, 1.002 * low):
                middle = max(low + 1, math.isqrt(low * high))
                low, high = (middle, high) if lead(middle) * first > 0 else (low, middle)
            yield Crossing(high, "new" if second > 0 else "old", high <= min(old.probes.size, new.probes.size))
