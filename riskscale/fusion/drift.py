"""Check that a recorded mapping fits new scores, by what it makes of their non-matches.

A map says where its matcher's non-matches lay. New ones are put on that scale, in standard deviations, where they
should have a *shift* of 0 and a *stretch* of 1. A map of tail probabilities is read as that of a normal distribution.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import ndtri_exp

from riskscale.errors import InputError, Notice
from riskscale.fusion.codes import Limits
from riskscale.fusion.mapping import Matcher, tail_values
from riskscale.fusion.matchers import may_be
from riskscale.fusion.record import Fusion
from riskscale.fusion.sampling import Sample
from riskscale.inputs.schema import Input

# An input is refused beyond either of these, once chance is allowed for. There, its *misfit* is 1.
_MOST_SHIFT = 1.0
_MOST_STRETCH = 1.5
MILD = 0.25  # A misfit above this is worth a warning.
_STANDARD_ERRORS = 2  # The allowance for chance, if all the variation were between people.
_INFLATION = 2.5  # A few failure codes can have inflated this much the deviation of a z map that was fitted to them.
_FEWEST_SCORES = 20  # Fewer show no stretch.
_SHARES = np.geomspace(0.9, 0.001, 20)  # Of the non-matches, above the scores at which tail maps are compared.
_FEWEST_ABOVE = 5  # A share that is fewer scores than this is passed over.
_NO_FIT = 1e6  # Stands for an infinite misfit, in the search for the right order.


@dataclass(frozen=True)
class Drift:
    shift: float
    stretch: float = 1.0

    def misfit(self, error: float) -> float:
        """``error`` is the standard error of the shift. That of the stretch's logarithm is √2 times smaller."""
        if self.stretch <= 0:
            return _NO_FIT
        chance = _STANDARD_ERRORS * error
        by_shift = (abs(self.shift) - chance) / _MOST_SHIFT
        by_stretch = (abs(math.log(self.stretch)) - chance / math.sqrt(2)) / math.log(_MOST_STRETCH)
        return min(max(by_shift, by_stretch, 0), _NO_FIT)


def drift_of(matcher: Matcher, ordered: np.ndarray, method: str) -> Drift:
    """``ordered`` is a sample of non-match scores, rising."""
    is_code = matcher.limits.failed(ordered)
    if is_code.mean() < 0.5:  # Otherwise the scale has moved past a limit.
        ordered = ordered[~is_code]
    shows_stretch = len(ordered) >= _FEWEST_SCORES and ordered[0] < ordered[-1]
    if method == "z":
        values = matcher.mapped(ordered)
        return Drift(float(values.mean()), float(values.std()) if shows_stretch else 1.0)
    shares = _SHARES[_SHARES * len(ordered) >= _FEWEST_ABOVE] if shows_stretch else [0.5]
    scores = np.unique(np.quantile(ordered, np.subtract(1, shares), method="lower"))
    own = -ndtri_exp(-tail_values(ordered, scores))
    mapped = -ndtri_exp(-matcher.mapped(scores))
    if len(scores) == 1:
        return Drift(float(mapped[0] - own[0]))
    stretch, shift = np.polyfit(own, mapped, 1)
    return Drift(float(shift), float(stretch))


def misfit(given: Fusion, matcher: Matcher, ordered: np.ndarray, people: int) -> float:
    """Of some non-matches to one of the given matchers. ``people`` are on the side of the sample that has fewer."""
    if not len(ordered):
        return 0.0
    drift = drift_of(matcher, ordered, given.method)
    error = math.sqrt(1 / people + 1 / min(given.probes, given.subjects))
    found = drift.misfit(error)
    may_be_inflated = given.method == "z" and not matcher.fitted_without_codes
    if may_be_inflated and Drift(drift.shift, drift.stretch * _INFLATION).misfit(error) <= 1:
        return min(found, 1.0)
    return found


def check_mapping(given: Fusion, inputs: list[Input], samples: list[Sample], people: int) -> Iterator[Notice]:
    """Raise if the mapping does not fit the inputs, and warn if it fits them badly."""
    table = np.array([_misfits(given, data, sample, people) for data, sample in zip(inputs, samples, strict=True)])
    misfits = table.diagonal()
    _, order = linear_sum_assignment(table.T)  # The input that best suits each matcher.
    reordered = table[order, np.arange(len(order))].max()
    must_refuse = misfits.max() > 1
    if (must_refuse and reordered <= 1) or (np.count_nonzero(misfits > MILD) > 1 and reordered <= MILD):
        names = ", ".join(samples[number].matcher.name for number in order)
        raise InputError(f"The inputs' scores fit --mapping only in another order. Give them in this order: {names}.")
    if must_refuse:
        worst = int(misfits.argmax())
        raise InputError(
            f"{_described(given, worst, samples[worst])} Check that it is that matcher's. If the matcher or its scale "
            "has changed, or the mapping was fitted to failure codes, fuse without --mapping and set thresholds anew."
        )
    for number, sample in enumerate(samples):
        if misfits[number] > MILD:
            remedy = "Thresholds on the fused scores may have drifted too. To fit a new mapping, drop --mapping."
            yield Notice("mapping-drift", f"{_described(given, number, sample)} {remedy}")
        yield from _other_doubts(given.matchers[number], sample)
    yield from _names_out_of_order(given, samples)


def _misfits(given: Fusion, data: Input, sample: Sample, people: int) -> list[float]:
    """Of one input to each of the given matchers."""
    found = []
    for matcher in given.matchers:
        if not may_be(data, matcher) or matcher.metric != sample.matcher.metric:
            found.append(_NO_FIT)
        elif matcher.higher_is_better == sample.matcher.higher_is_better:
            found.append(misfit(given, matcher, sample.non_matches, people))
        else:
            found.append(misfit(given, matcher, -sample.non_matches[::-1], people))
    return found


def _described(given: Fusion, number: int, sample: Sample) -> str:
    old = given.matchers[number]
    drift = drift_of(old, sample.non_matches, given.method)
    if given.method == "z":
        before = old.scores[0]
        now = sample.non_matches.mean()
    else:
        before = np.interp(math.log(2), old.values, old.scores)
        now = np.median(sample.non_matches)
    sign = 1 if old.higher_is_better else -1
    # Scores that have left the map's range have no stretch that means anything.
    spread = f", and they spread {drift.stretch:.2g} times as widely" if abs(drift.shift) < _MOST_SHIFT else ""
    return (
        f"The non-match scores of {sample.matcher.name} differ from those of {old.name} in --mapping: "
        f"a typical one was {sign * before:.4g} and is now {sign * now:.4g}{spread}."
    )


def _other_doubts(old: Matcher, sample: Sample) -> Iterator[Notice]:
    name = sample.matcher.name
    if len(np.unique(sample.non_matches)) < 2:
        message = f"The non-match scores of {name} are all equal, or missing, so --mapping could not be checked."
        yield Notice("mapping-not-checked", message)
    elif not old.fitted_without_codes and Limits(high=sample.matcher.limits.high).failed(np.array(old.scores)).any():
        message = f"--mapping was fitted to high failure codes of {name}, which weakens it. Fit a new one without it."
        yield Notice("mapping-of-codes", message)


def _names_out_of_order(given: Fusion, samples: list[Sample]) -> Iterator[Notice]:
    """The scores cannot show a swap of two matchers that have one scale."""
    before = [PurePosixPath(matcher.name).name for matcher in given.matchers]
    now = [PurePosixPath(sample.matcher.name).name for sample in samples]
    if before != now and sorted(before) == sorted(now):
        yield Notice("mapping-order", f"--mapping was fitted to {', '.join(before)}. Check the inputs' order.")
