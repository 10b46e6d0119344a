"""How far do two audits err together? Owners with the same id in both are paired, which narrows an interval.

When owners are resampled, the error in a figure is a sum with one part for each owner, and its variance is the sum of
the parts' squares. The functions here give those parts.
"""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from riskscale.analysis.base import Analysis
from riskscale.analysis.false_alarms import FalseAlarms
from riskscale.analysis.intervals import Z95
from riskscale.analysis.probes import ProbeSet
from riskscale.inputs import ids
from riskscale.models.clamps import NEARLY_ZERO

_NO_PARTNER = -1  # What ``ids.find`` gives for an id that is absent.


@dataclass(frozen=True)
class PairedErrors:
    """Each owner's part of the error in one figure, in each of two audits."""

    old: np.ndarray
    new: np.ndarray
    partner: np.ndarray  # For each old owner, its place in ``new``, or ``_NO_PARTNER``.

    @property
    def covariance(self) -> float:
        """Σ old · new, over the owners that are in both audits."""
        is_in_both = self.partner != _NO_PARTNER
        return self.old[is_in_both] @ self.new[self.partner[is_in_both]]

    @property
    def correlation(self) -> float:
        old_deviation = math.sqrt(self.old @ self.old)
        new_deviation = math.sqrt(self.new @ self.new)
        return self.covariance / max(old_deviation * new_deviation, NEARLY_ZERO)

    @property
    def deviation_of_change(self) -> float:
        """√(Σ old² + Σ new² − 2 · covariance + 1 / (old owners · new owners)).

        What an owner adds to both audits cancels. The last term allows for one owner changing, even if none did.
        """
        variance = self.old @ self.old + self.new @ self.new - 2 * self.covariance
        variance_from_one_owner = 1 / len(self.old) / len(self.new)
        return math.sqrt(max(0.0, variance) + variance_from_one_owner)


def partners(old: ProbeSet, new: ProbeSet, *, everyone: bool = False) -> np.ndarray:
    """For each old owner, its number in the new audit. With ``everyone``, subjects without a mate count too."""
    return ids.find(_owner_ids(old, everyone), among=_owner_ids(new, everyone))


def shared_owners(old: ProbeSet, new: ProbeSet, *, everyone: bool = False) -> int:
    is_in_both = partners(old, new, everyone=everyone) != _NO_PARTNER
    return int(is_in_both.sum())


def _owner_ids(probes: ProbeSet, everyone: bool) -> pa.Array:
    """In the order of the owners' numbers."""
    rows = np.arange(len(probes.owner)) if everyone else np.flatnonzero(probes.counted)
    _, first_of_owner = np.unique(probes.owner[rows], return_index=True)
    return ids.as_text(probes.summary.probe_subject[rows[first_of_owner]], "owner")


def parts_of_rate_error(analysis: Analysis, size: int, rank: int) -> np.ndarray:
    """For each owner, (its hits − its searches · the identification rate) / all searches."""
    rank = analysis.probes.rank_within_lists(rank)
    trials = analysis.estimator.trials
    measured_size = analysis.probes.size
    hits = trials.searches.hits(min(size, measured_size), rank)
    if size > measured_size:
        forecast_rate = analysis.estimator.rate("recommended", size, rank) or 0
        hits = hits * analysis.open_set.survival(rank, forecast_rate)
    hits_per_owner = np.bincount(trials.owner, weights=hits, minlength=trials.owners)
    all_searches = trials.per_owner.sum()
    expected_per_owner = trials.per_owner * hits_per_owner.sum() / all_searches
    return (hits_per_owner - expected_per_owner) / all_searches


def parts_of_fpir_error(analysis: Analysis, size: int, threshold: float) -> np.ndarray:
    """For each subject, up to the measured size. The threshold is in the summary's units."""
    alarm_chances = analysis.open_set.alarms.chances(threshold, size).least
    return _parts_of_error_in_mean(analysis.probes, analysis.probes.for_fpir, alarm_chances)


def parts_of_fnir_error(analysis: Analysis, size: int, target_fpir: float) -> np.ndarray:
    """For each subject, up to the measured size: its part by misses + dFNIR/dFPIR · its part by false alarms.

    False alarms count because they push up the threshold that gives the target.
    """
    probes = analysis.probes
    threshold = analysis.open_set.alarms.once(FalseAlarms.threshold_for, target_fpir, size)
    if threshold is None:
        return np.zeros(probes.owner.max() + 1)
    miss_chances = np.ones(len(probes.owner))
    miss_chances[probes.usable] -= analysis.open_set.successes(probes.summary.level(threshold), size, rank=1)
    by_misses = _parts_of_error_in_mean(probes, probes.counted, miss_chances[probes.counted])
    by_alarms = parts_of_fpir_error(analysis, size, threshold)
    fpir_deviation = float(np.linalg.norm(by_alarms))
    return by_misses + _fnir_per_fpir(analysis, size, target_fpir, threshold, fpir_deviation) * by_alarms


def _fnir_per_fpir(analysis: Analysis, size: int, target_fpir: float, threshold: float, fpir_deviation: float) -> float:
    """The width of FNIR's range over the threshold's 95% interval, divided by the width of FPIR's 95% interval."""
    open_set = analysis.open_set
    lenient, strict = open_set.alarms.threshold_range(target_fpir, size, threshold)
    fnir_if_lenient = open_set.fnir(lenient, size, rank=1).rate or 0
    fnir_if_strict = open_set.fnir(strict, size, rank=1).rate or 0
    fpir_of_one_alarm = 1 / len(open_set.alarms.owner)
    fpir_width = 2 * Z95 * max(fpir_deviation, fpir_of_one_alarm)
    return (fnir_if_strict - fnir_if_lenient) / fpir_width


def _parts_of_error_in_mean(probes: ProbeSet, chosen: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each subject, Σ(value − mean) over its chosen probes, divided by the number of all the chosen probes."""
    subjects = probes.owner.max() + 1
    excess_per_subject = np.bincount(probes.owner[chosen], weights=values - values.mean(), minlength=subjects)
    return excess_per_subject / len(values)
