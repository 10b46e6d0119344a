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

from riskscale.direction import Direction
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
_MOST_MISFIT = 1.0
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
        shift_by_chance = _STANDARD_ERRORS * error
        log_stretch_by_chance = shift_by_chance / math.sqrt(2)
        misfit_of_shift = (abs(self.shift) - shift_by_chance) / _MOST_SHIFT
        misfit_of_stretch = (abs(math.log(self.stretch)) - log_stretch_by_chance) / math.log(_MOST_STRETCH)
        return min(max(misfit_of_shift, misfit_of_stretch, 0), _NO_FIT)


def drift_of(matcher: Matcher, ordered: np.ndarray, method: str) -> Drift:
    """``ordered`` is a sample of non-match scores, rising."""
    is_code = matcher.limits.failed(ordered)
    if is_code.mean() < 0.5:  # Otherwise the scale has moved past a limit.
        ordered = ordered[~is_code]
    shows_stretch = len(ordered) >= _FEWEST_SCORES and ordered[0] < ordered[-1]
    if method == "z":
        z_scores = matcher.mapped(ordered)
        stretch = float(z_scores.std()) if shows_stretch else 1.0
        return Drift(shift=float(z_scores.mean()), stretch=stretch)
    shares_above = _SHARES[_SHARES * len(ordered) >= _FEWEST_ABOVE] if shows_stretch else np.array([0.5])
    return _drift_of_tail_map(matcher, ordered, shares_above)


def _drift_of_tail_map(matcher: Matcher, ordered: np.ndarray, shares_above: np.ndarray) -> Drift:
    """Fit ``z by the map = shift + stretch × z by the sample``, at the scores that have these shares above them."""
    scores = np.unique(np.quantile(ordered, 1 - shares_above, method="lower"))
    z_by_sample = _as_z_scores(tail_values(ordered, scores))
    z_by_map = _as_z_scores(matcher.mapped(scores))
    if len(scores) == 1:
        return Drift(shift=float(z_by_map[0] - z_by_sample[0]))
    stretch, shift = np.polyfit(z_by_sample, z_by_map, 1)
    return Drift(shift=float(shift), stretch=float(stretch))


def _as_z_scores(minus_log_share_above: np.ndarray) -> np.ndarray:
    """The standard normal scores that have the same shares above them."""
    return -ndtri_exp(-minus_log_share_above)


def misfit(given: Fusion, matcher: Matcher, ordered: np.ndarray, people: int) -> float:
    """Of some non-matches to one of the given matchers. ``people`` are on the side of the sample that has fewer."""
    if not len(ordered):
        return 0.0
    drift = drift_of(matcher, ordered, given.method)
    people_in_mapping = min(given.probes, given.subjects)
    standard_error = math.sqrt(1 / people + 1 / people_in_mapping)
    plain_misfit = drift.misfit(standard_error)

    # If failure codes in the old scores could explain the drift, it is at worst a warning.
    may_be_inflated = given.method == "z" and not matcher.fitted_without_codes
    drift_if_inflated = Drift(drift.shift, drift.stretch * _INFLATION)
    if may_be_inflated and drift_if_inflated.misfit(standard_error) <= _MOST_MISFIT:
        return min(plain_misfit, _MOST_MISFIT)
    return plain_misfit


def check_mapping(given: Fusion, inputs: list[Input], samples: list[Sample], people: int) -> Iterator[Notice]:
    """Raise if the mapping does not fit the inputs, and warn if it fits them badly."""
    misfit_by_input_and_matcher = np.array(
        [_misfits(given, data, sample, people) for data, sample in zip(inputs, samples, strict=True)]
    )
    _refuse_wrong_order(misfit_by_input_and_matcher, samples)
    misfits = misfit_by_input_and_matcher.diagonal()
    if misfits.max() > _MOST_MISFIT:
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


def _refuse_wrong_order(misfit_by_input_and_matcher: np.ndarray, samples: list[Sample]) -> None:
    """Raise if the inputs would fit clearly better in another order."""
    misfits_as_given = misfit_by_input_and_matcher.diagonal()
    matcher_numbers, best_order = linear_sum_assignment(misfit_by_input_and_matcher.T)
    worst_if_reordered = misfit_by_input_and_matcher[best_order, matcher_numbers].max()
    avoids_refusal = misfits_as_given.max() > _MOST_MISFIT and worst_if_reordered <= _MOST_MISFIT
    avoids_several_warnings = np.count_nonzero(misfits_as_given > MILD) > 1 and worst_if_reordered <= MILD
    if avoids_refusal or avoids_several_warnings:
        names = ", ".join(samples[number].matcher.name for number in best_order)
        raise InputError(f"The inputs' scores fit --mapping only in another order. Give them in this order: {names}.")


def _misfits(given: Fusion, data: Input, sample: Sample, people: int) -> list[float]:
    """Of one input to each of the given matchers."""
    misfits = []
    for matcher in given.matchers:
        if may_be(data, matcher) and matcher.metric == sample.matcher.metric:
            misfits.append(misfit(given, matcher, _non_matches_as_read_by(matcher, sample), people))
        else:
            misfits.append(_NO_FIT)
    return misfits


def _non_matches_as_read_by(matcher: Matcher, sample: Sample) -> np.ndarray:
    """The sample's non-matches, rising, as they would be if its input had this matcher's direction."""
    if matcher.higher_is_better == sample.matcher.higher_is_better:
        return sample.non_matches
    users_scores = Direction(sample.matcher.higher_is_better).to_user(sample.non_matches)
    falling_scores = Direction(matcher.higher_is_better).from_user(users_scores)
    return falling_scores[::-1]


def _described(given: Fusion, number: int, sample: Sample) -> str:
    old_matcher = given.matchers[number]
    if given.method == "z":
        typical_before = old_matcher.scores[0]  # The only knot is the mean.
        typical_now = float(sample.non_matches.mean())
    else:
        value_of_median = -math.log(0.5)  # A score is mapped to −log of the share of non-matches above it.
        typical_before = float(np.interp(value_of_median, old_matcher.values, old_matcher.scores))
        typical_now = float(np.median(sample.non_matches))
    direction = Direction(old_matcher.higher_is_better)
    shown_before = direction.to_user(typical_before)
    shown_now = direction.to_user(typical_now)
    change = f"a typical one was {shown_before:.4g} and is now {shown_now:.4g}"

    drift = drift_of(old_matcher, sample.non_matches, given.method)
    if abs(drift.shift) < _MOST_SHIFT:  # Scores that have left the map's range have no stretch that means anything.
        change += f", and they spread {drift.stretch:.2g} times as widely"
    name = sample.matcher.name
    return f"The non-match scores of {name} differ from those of {old_matcher.name} in --mapping: {change}."


def _other_doubts(old_matcher: Matcher, sample: Sample) -> Iterator[Notice]:
    name = sample.matcher.name
    has_code_as_knot = Limits(high=sample.matcher.limits.high).failed(np.array(old_matcher.scores)).any()
    if len(np.unique(sample.non_matches)) < 2:
        message = f"The non-match scores of {name} are all equal, or missing, so --mapping could not be checked."
        yield Notice("mapping-not-checked", message)
    elif has_code_as_knot and not old_matcher.fitted_without_codes:
        message = f"--mapping was fitted to high failure codes of {name}, which weakens it. Fit a new one without it."
        yield Notice("mapping-of-codes", message)


def _names_out_of_order(given: Fusion, samples: list[Sample]) -> Iterator[Notice]:
    """The scores cannot show a swap of two matchers that have one scale."""
    old_names = [PurePosixPath(matcher.name).name for matcher in given.matchers]
    new_names = [PurePosixPath(sample.matcher.name).name for sample in samples]
    if old_names != new_names and sorted(old_names) == sorted(new_names):
        yield Notice("mapping-order", f"--mapping was fitted to {', '.join(old_names)}. Check the inputs' order.")
