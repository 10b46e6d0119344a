"""What changed between two audits. They are compared at one gallery size, so growth is not taken for decay."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
from scipy.special import ndtri

from riskscale.analysis.curves import curve_sizes, scaling
from riskscale.analysis.probes import Sample
from riskscale.analysis.rates import Analysis
from riskscale.audit.folder import AuditFolder
from riskscale.audit.questions import Questions
from riskscale.data import ids
from riskscale.errors import InputError
from riskscale.options import PathLike
from riskscale.result import Comparison, Crossing, Difference
from riskscale.runtime.location import Location

_APART = 0.002  # Curves that never part by more than this do not cross; they coincide.


def analysis_of(folder: Location) -> Analysis:
    return Analysis(Sample.of(AuditFolder(folder).summary()))


def compare(
    old: PathLike,
    new: PathLike,
    *,
    sizes: Iterable[float] | None = None,
    ranks: Iterable[float] = (1,),
    figure: PathLike | None = None,
) -> Comparison:
    """Compare two finished audits at each of ``sizes``, by default the largest that both have measured.

    ``figure`` names a new PNG file for the two scaling curves.
    """
    if (target := None if figure is None else Location.of(figure)) and (target.stamp() or target.files()):
        raise InputError(f"{target} exists. Choose another --figure.")
    questions, both = Questions.of(sizes, ranks), [analysis_of(Location.of(folder)) for folder in (old, new)]
    first, second = both
    asked = questions.sizes or (min(first.sample.size, second.sample.size),)
    largest = max(*asked, 1000 * max(first.sample.size, second.sample.size))
    curves = [scaling(each.estimator, curve_sizes(each.sample.size, largest)) for each in both]
    found = Comparison(
        tuple(difference(first, second, size, rank) for size in asked for rank in questions.ranks),
        int((_pairing(first.sample, second.sample) >= 0).sum()),
        tuple(_crossings(first, second, largest)),
        first.sample.size,
        second.sample.size,
        *curves,
    )
    if target:
        from riskscale.report import (
            figures,  # Matplotlib is slow to import.
            style,
        )

        target.write(style.render(figures.comparison, found, "png"))
    return found


def _owners(sample: Sample) -> np.ndarray:
    """In the order of their numbers among the trials."""
    counted = np.flatnonzero(sample.counted)
    return sample.summary.probe_subject[counted[np.unique(sample.owner[counted], return_index=True)[1]]]


def _pairing(old: Sample, new: Sample) -> np.ndarray:
    return ids.find(*(ids.as_text(_owners(sample), "owner") for sample in (old, new)))


def _shares_of_error(analysis: Analysis, size: int, rank: int) -> np.ndarray:
    trials = analysis.estimator.trials
    totals = np.bincount(trials.owner, trials.evidence.hits(size, rank), len(trials.searches))
    return (totals - trials.searches * totals.sum() / trials.searches.sum()) / trials.searches.sum()


def paired_deviation(old: np.ndarray, new: np.ndarray, pairing: np.ndarray) -> float:
    """Of the difference, when owners are resampled. What an owner adds to the error of both audits cancels."""
    together = old[pairing >= 0] @ new[pairing[pairing >= 0]]
    return math.sqrt(max(0.0, old @ old + new @ new - 2 * together) + 1 / len(old) / len(new))


def difference(old: Analysis, new: Analysis, size: int, rank: int, among: int = 1) -> Difference:
    """If this is one ``among`` several comparisons, a measured interval is widened so that all hold together."""
    before, after = (np.array(each.estimator.estimate("recommended", size, rank), float) for each in (old, new))
    if np.isnan(change := float(after[0] - before[0])):
        raise InputError(f"One of the audits has no rank-{rank} rate at a size of {size:,}. Choose another size.")
    if measured := size <= min(old.sample.size, new.sample.size):
        errors = _shares_of_error(old, size, rank), _shares_of_error(new, size, rank)
        down = up = -float(ndtri(0.025 / among)) * paired_deviation(*errors, _pairing(old.sample, new.sample))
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
            yield Crossing(high, "new" if second > 0 else "old", high <= min(old.sample.size, new.sample.size))
