"""Map each matcher's scores to a common scale, on which they are weighted and added.

A map is a rising line through some knots, which goes on straight beyond them. So it can be deployed anywhere.
Scores here have been negated if they are distances, so higher is always better.
"""

from dataclasses import dataclass, replace

import numpy as np

from riskscale.errors import InputError
from riskscale.fusion.codes import Limits

_KNOTS = 250
_SLOPE_COUNT = 30  # The best non-matches, which give the slope beyond the last knot.
_FITTED_PAIRS = 50_000  # The logistic weights see this many of the highest non-matches, and as many of the others.
_STRONGEST_EVIDENCE = 100  # A greater value would only unsettle the logistic regression.
# These keep the squares of scores, a score times a slope, and a sum of values as float32, from overflowing.
_LARGEST_FITTED = 1e150
_LARGEST_SCORE = 1e200
_LARGEST_VALUE = 1e30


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
        scores = np.clip(scores, -_LARGEST_SCORE, _LARGEST_SCORE)
        below = np.minimum(scores - self.scores[0], 0)
        above = np.maximum(scores - self.scores[-1], 0)
        values = np.interp(scores, self.scores, self.values) + self.slopes[0] * below + self.slopes[1] * above
        return np.where(np.isnan(scores), self.if_missing, np.clip(values, -_LARGEST_VALUE, _LARGEST_VALUE))


def in_order(non_matches: np.ndarray) -> np.ndarray:
    """Those that a map can be fitted to, rising."""
    return np.sort(non_matches[np.abs(non_matches) < _LARGEST_FITTED])


def fitted(matcher: Matcher, ordered: np.ndarray, method: str) -> Matcher:
    """``ordered`` is a sample of non-match scores, from ``in_order``."""
    if not len(ordered) or ordered[0] == ordered[-1]:
        raise InputError(f"The non-match scores of {matcher.name} are all equal, or missing. Leave it out.")
    if method == "z":
        slope = 1 / float(ordered.std())
        return replace(matcher, scores=(float(ordered.mean()),), values=(0.0,), slopes=(slope, slope))
    ranks = np.geomspace(1, len(ordered), _KNOTS).round().astype(int)
    knots = np.unique(ordered[-ranks])
    return replace(
        matcher,
        scores=tuple(knots.tolist()),
        values=tuple(tail_values(ordered, knots).tolist()),
        slopes=(0.0, _last_slope(ordered)),
        if_missing=1.0,
    )


def tail_values(ordered: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Minus the logarithm of the share of non-matches above each score, with ties counting half."""
    reaching = len(ordered) - np.searchsorted(ordered, scores, "left")
    above = len(ordered) - np.searchsorted(ordered, scores, "right")
    return -np.log((reaching + above) / 2 / len(ordered))


def _last_slope(ordered: np.ndarray) -> float:
    """Beyond the highest, non-matches are taken to thin out exponentially, as the best few do."""
    best = min(_SLOPE_COUNT, 1 + len(ordered) // 4)
    runner_up = ordered[ordered < ordered[-1]][-1]  # The best few may all be tied.
    start = min(ordered[-best - 1], runner_up)
    return float(np.log(2) / np.median(ordered[ordered > start] - start))


def logistic_weights(mated: np.ndarray, non_matches: np.ndarray) -> np.ndarray:
    """From mapped scores, with a column for each matcher. They average 1, so that all folds share one scale."""
    from sklearn.linear_model import LogisticRegression  # It is slow to import.

    matchers = mated.shape[1]
    if len(mated) < 2 * matchers or not len(non_matches):
        raise InputError("There are too few mated probes to fit logistic weights. Use --method tail.")
    # Every high non-match is kept. The others are thinned, and each one that is left stands for several.
    order = np.argsort(-non_matches.sum(axis=1), kind="stable")
    step = 1 + len(order) // _FITTED_PAIRS
    high = non_matches[order[:_FITTED_PAIRS]]
    low = non_matches[order[_FITTED_PAIRS::step]]
    pairs = np.minimum(np.vstack([mated, high, low]), _STRONGEST_EVIDENCE)
    counts = [len(mated), len(high), len(low)]
    model = LogisticRegression(solver="newton-cholesky")
    model.fit(pairs, np.repeat([1, 0, 0], counts), sample_weight=np.repeat([1, 1, step], counts))
    weights = np.maximum(model.coef_[0], 0)
    return weights / weights.mean() if weights.any() else np.ones(matchers)
