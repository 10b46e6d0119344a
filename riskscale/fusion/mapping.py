"""Map each matcher's scores to a common scale, on which they are weighted and added.

A map is a rising line through some knots, which goes on straight beyond them. So it can be deployed anywhere.
Scores here have been negated if they are distances, so higher is always better.
"""

from dataclasses import dataclass, replace

import numpy as np

from riskscale.errors import InputError
from riskscale.fusion.codes import Limits

_KNOTS = 250  # At geometrically spaced places from the best non-match, so that they are densest in the tail.
_SLOPE_COUNT = 30  # The best non-matches, which give the slope beyond the last knot.
_FITTED_PAIRS = 50_000  # The logistic weights see this many of the highest non-matches, and as many of the others.
_STRONGEST_EVIDENCE = 100  # A greater value would only unsettle the logistic regression.
_MEAN_TAIL_VALUE = 1.0  # The share above a non-match is uniform, so minus its logarithm has this mean.
_LARGEST_FITTED = 1e150  # The square of a greater score might overflow.
_LARGEST_MAPPED = 1e200  # So might a greater score times a slope,
_LARGEST_VALUE = 1e30  # and a sum of greater values, as float32.


@dataclass(frozen=True)
class Matcher:
    name: str
    metric: str | None
    higher_is_better: bool
    scores: tuple[float, ...] = ()  # The knots.
    values: tuple[float, ...] = ()
    slopes: tuple[float, float] = (0.0, 0.0)  # Below the first knot, and above the last.
    if_missing: float = 0.0  # The mean value of a non-match, which favours nobody.
    weight: float = 1.0
    missing: int = 0  # Comparisons that failed or were not made.
    failure_codes: int = 0  # Scores that were beyond the limits, and so counted as missing.
    limits: Limits = Limits()  # noqa: RUF009 (It is a tuple.)
    fitted_without_codes: bool = False

    def mapped(self, scores: np.ndarray) -> np.ndarray:
        """Failure codes must have been made NaN."""
        scores = np.clip(scores, -_LARGEST_MAPPED, _LARGEST_MAPPED)
        slope_below, slope_above = self.slopes
        below_first_knot = np.minimum(scores - self.scores[0], 0)
        above_last_knot = np.maximum(scores - self.scores[-1], 0)
        values = np.interp(scores, self.scores, self.values)
        values += slope_below * below_first_knot
        values += slope_above * above_last_knot
        values = np.clip(values, -_LARGEST_VALUE, _LARGEST_VALUE)
        return np.where(np.isnan(scores), self.if_missing, values)


def in_order(non_matches: np.ndarray) -> np.ndarray:
    """Those that a map can be fitted to, rising."""
    is_usable = np.abs(non_matches) < _LARGEST_FITTED  # NaN is not.
    return np.sort(non_matches[is_usable])


def fitted(matcher: Matcher, non_matches: np.ndarray, method: str) -> Matcher:
    """``non_matches`` is a sorted sample of those scores, from ``in_order``."""
    if not len(non_matches) or non_matches[0] == non_matches[-1]:
        raise InputError(f"The non-match scores of {matcher.name} are all equal, or missing. Leave it out.")
    if method == "z":
        return _with_z_map(matcher, non_matches)
    return _with_tail_map(matcher, non_matches)


def _with_z_map(matcher: Matcher, non_matches: np.ndarray) -> Matcher:
    """``value = (score − mean) / deviation``, which is a line through one knot."""
    mean = float(non_matches.mean())
    slope = 1 / float(non_matches.std())
    return replace(matcher, scores=(mean,), values=(0.0,), slopes=(slope, slope))


def _with_tail_map(matcher: Matcher, non_matches: np.ndarray) -> Matcher:
    """``value = −log(share of the non-matches above the score)``"""
    places_from_top = np.geomspace(1, len(non_matches), _KNOTS).round().astype(int)
    knots = np.unique(non_matches[-places_from_top])
    return replace(
        matcher,
        scores=tuple(knots.tolist()),
        values=tuple(tail_values(non_matches, knots).tolist()),
        slopes=(0.0, _last_slope(non_matches)),
        if_missing=_MEAN_TAIL_VALUE,
    )


def tail_values(non_matches: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Minus the logarithm of the share of non-matches above each score, with ties counting half."""
    at_or_above = len(non_matches) - np.searchsorted(non_matches, scores, "left")
    above = len(non_matches) - np.searchsorted(non_matches, scores, "right")
    share_above = (at_or_above + above) / 2 / len(non_matches)
    return -np.log(share_above)


def _last_slope(non_matches: np.ndarray) -> float:
    """Beyond the highest, non-matches are taken to thin out exponentially, as the best few do.

    The rate of an exponential law is ``log 2 / median``.
    """
    best_count = min(_SLOPE_COUNT, 1 + len(non_matches) // 4)
    just_below_best = non_matches[-best_count - 1]
    second_distinct_score = non_matches[non_matches < non_matches[-1]][-1]  # The best few may all be tied.
    tail_start = min(just_below_best, second_distinct_score)
    excesses = non_matches[non_matches > tail_start] - tail_start
    exponential_rate = np.log(2) / np.median(excesses)
    return float(exponential_rate)


def logistic_weights(mated: np.ndarray, non_matches: np.ndarray) -> np.ndarray:
    """From mapped scores, with a column for each matcher. They average 1, so that all folds share one scale."""
    from sklearn.linear_model import LogisticRegression  # It is slow to import.

    matcher_count = mated.shape[1]
    if len(mated) < 2 * matcher_count or not len(non_matches):
        raise InputError("There are too few mated probes to fit logistic weights. Use --method tail.")

    # Every high non-match is kept. The others are thinned, and each one that is left stands for several.
    highest_first = np.argsort(-non_matches.sum(axis=1), kind="stable")
    stride = 1 + len(highest_first) // _FITTED_PAIRS
    high_non_matches = non_matches[highest_first[:_FITTED_PAIRS]]
    thinned_non_matches = non_matches[highest_first[_FITTED_PAIRS::stride]]

    groups = [mated, high_non_matches, thinned_non_matches]
    group_sizes = [len(group) for group in groups]
    evidence = np.minimum(np.vstack(groups), _STRONGEST_EVIDENCE)
    is_mated = np.repeat([1, 0, 0], group_sizes)
    pairs_stood_for = np.repeat([1, 1, stride], group_sizes)
    regression = LogisticRegression(solver="newton-cholesky")
    regression.fit(evidence, is_mated, sample_weight=pairs_stood_for)

    weights = np.maximum(regression.coef_[0], 0)
    if not weights.any():
        return np.ones(matcher_count)
    return weights / weights.mean()
