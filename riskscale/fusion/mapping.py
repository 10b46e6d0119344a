"""Map each matcher's scores to a common scale, on which they are weighted and added.

A map is a rising line through some knots, which goes on straight beyond them. So it can be deployed anywhere.
Scores here have been negated if they are distances, so higher is always better.
"""

from dataclasses import dataclass, replace

import numpy as np

from riskscale.errors import InputError

FOLDS = 5  # Of owners, for the logistic weights.
_KNOTS, _SLOPE_COUNT = 250, 30
_FITTED_PAIRS = 50_000
_LARGEST = 1e30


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

    def mapped(self, scores: np.ndarray) -> np.ndarray:
        scores = np.clip(scores, -1e200, 1e200)
        below, above = np.minimum(scores - self.scores[0], 0), np.maximum(scores - self.scores[-1], 0)
        values = np.interp(scores, self.scores, self.values) + self.slopes[0] * below + self.slopes[1] * above
        return np.where(np.isnan(scores), self.if_missing, np.clip(values, -_LARGEST, _LARGEST))


def fitted(matcher: Matcher, non_matches: np.ndarray, method: str) -> Matcher:
    ordered = np.sort(non_matches[np.abs(non_matches) < 1e150])
    if len(ordered) < 2 or ordered[0] == ordered[-1]:
        raise InputError(f"The non-match scores of {matcher.name} are all equal, or missing. Leave it out.")
    if method == "z":
        slope = 1 / float(ordered.std())
        return replace(matcher, scores=(float(ordered.mean()),), values=(0.0,), slopes=(slope, slope))

    # Minus the logarithm of the share of non-matches above each knot, with ties counting half.
    count = len(ordered)
    knots = np.unique(ordered[-np.geomspace(1, count, _KNOTS).round().astype(int)])
    reaching, above = (count - np.searchsorted(ordered, knots, side) for side in ("left", "right"))
    values = -np.log((reaching + above) / 2 / count)
    # Beyond the highest, non-matches are taken to thin out exponentially, as the best few do.
    start = min(ordered[-min(_SLOPE_COUNT, 1 + count // 4) - 1], ordered[np.searchsorted(ordered, ordered[-1]) - 1])
    slope = np.log(2) / float(np.median(ordered[ordered > start] - start))
    matcher = replace(matcher, scores=tuple(knots.tolist()), values=tuple(values.tolist()))
    return replace(matcher, slopes=(0.0, float(slope)), if_missing=1.0)


def logistic_weights(mated: np.ndarray, non_matches: np.ndarray) -> np.ndarray:
    """From mapped scores, with a column for each matcher. They average 1, so that all folds share one scale."""
    from sklearn.linear_model import LogisticRegression  # It is slow to import.

    if len(mated) < 2 * mated.shape[1] or not len(non_matches):
        raise InputError("There are too few mated probes to fit logistic weights. Use --method tail.")
    # Every high non-match is kept, and the others are thinned.
    order = np.argsort(-non_matches.sum(axis=1), kind="stable")
    step = 1 + len(order) // _FITTED_PAIRS
    high, low = order[:_FITTED_PAIRS], order[_FITTED_PAIRS::step]
    pairs, counts = np.vstack([mated, non_matches[high], non_matches[low]]), [len(mated), len(high), len(low)]
    model = LogisticRegression(solver="newton-cholesky")
    model.fit(np.minimum(pairs, 100), np.repeat([1, 0, 0], counts), np.repeat([1, 1, step], counts))
    weights = np.maximum(model.coef_[0], 0)
    return weights / weights.mean() if weights.any() else weights + 1
