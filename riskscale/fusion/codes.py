"""Find failure codes: values such as -9999 or 1e38, which a matcher gives where it could not compare two samples.

A code lies beyond all the real scores, across a gap. Distances here are taken from the middle of the distinct non-match
scores. The *spread* is their median distance, and the *reach* is that of the last real score. Higher scores are better.
"""

from typing import NamedTuple, Self

import numpy as np

_FEWEST_SCORES = 20  # Fewer non-matches do not show where the real scores end.
_FAR = 100  # A score that is this many reaches away is a code, however rare it is,
_LONGEST_REACH = 1000  # unless the reach is over this many spreads. Likelihood ratios have such gaps of their own.
_NEAR = 2  # A value that is repeated need be only this many reaches away.
_MOST_CODES = 8  # Repeated values, at each end.
_LEAST_REPEATS = 10  # Fewer non-matches with a perfect score may be real: one sample, enrolled under two names.
_MATES_FAVOUR = 10  # A high value that mates get this many times as often as non-matches is the matcher's top score.
# A failure says nothing about who is who. A value is a verdict, and no code, if the shares of the mates and of the
# non-matches that reach it differ by more than this.
_NEAR_VERDICT = 0.1
_FAR_VERDICT = 0.5
_LARGEST = 1e300  # Stands for infinity, which can be neither subtracted nor stored in JSON.


class Limits(NamedTuple):
    """A score at or beyond either of these is a failure code."""

    low: float | None = None
    high: float | None = None

    def failed(self, scores: np.ndarray) -> np.ndarray:
        low = np.nan if self.low is None else self.low
        high = np.nan if self.high is None else self.high
        return (scores <= low) | (scores >= high)

    def within(self, other: Self) -> Self:
        """The limits that take for a code whatever either of the two does."""
        lows = [low for low in (self.low, other.low) if low is not None]
        highs = [high for high in (self.high, other.high) if high is not None]
        return type(self)(max(lows, default=None), min(highs, default=None))


def limits_of(mated: np.ndarray, non_matches: np.ndarray, method: str) -> Limits:
    """From a sample of one matcher's scores, which holds no NaN."""
    if len(non_matches) < _FEWEST_SCORES:
        return Limits()
    mated = np.clip(mated, -_LARGEST, _LARGEST)
    non_matches = np.clip(non_matches, -_LARGEST, _LARGEST)
    distinct = np.unique(non_matches)
    middle = float(np.quantile(distinct, 0.5, method="lower"))
    spread = float(np.quantile(np.abs(distinct - middle), 0.5, method="higher"))
    if not spread:
        return Limits()
    upper = _End(mated, non_matches, middle, spread)
    lower = _End(-mated, -non_matches, -middle, spread)

    lows = lower.repeated_low()
    # Tail probabilities can use a far value that is a verdict, such as -inf outside a shortlist. Deviations cannot.
    lows += [limit for limit in lower.far() if method == "z" or not lower.is_verdict(limit)]
    highs = upper.repeated_high()
    highs += [limit for limit in upper.far() if not upper.is_verdict(limit) and not upper.are_strong_mates(limit)]
    return Limits(-min(lows) if lows else None, min(highs, default=None))


class _End:
    """One end of the scores. The low end is examined by negating them all."""

    def __init__(self, mated: np.ndarray, non_matches: np.ndarray, middle: float, spread: float) -> None:
        self.mated = mated
        self.non_matches = non_matches
        self.middle = middle
        self.spread = spread
        scores = np.concatenate([mated, non_matches])
        self.values, self.counts = np.unique(scores[scores > middle], return_counts=True)

    def far(self) -> list[float]:
        """The limit for far scores, if any. There is one even if the sample holds no code, since the rest may."""
        reaches = np.append(self.spread, np.maximum(self.values - self.middle, self.spread))
        ends_here = np.append(reaches[1:] >= _FAR * reaches[:-1], True)
        reach = float(reaches[ends_here][0])
        return [self.middle + _FAR * reach] if reach <= _LONGEST_REACH * self.spread else []

    def repeated_low(self) -> list[float]:
        """A real score is hardly ever both far below the others and the same as another."""
        found = []
        for value in self.values[-_MOST_CODES:][self.counts[-_MOST_CODES:] > 1].tolist():
            of_mates, of_others = self._shares(value)
            if of_others - of_mates <= _NEAR_VERDICT and self._stands_apart(value, self.values):
                found.append(value)
        return found

    def repeated_high(self) -> list[float]:
        """Mated scores may fill the gap below a high code, so the gap is that to the other non-matches."""
        found = []
        for value in self.values[-_MOST_CODES:].tolist():
            of_mates, of_others = self._shares(value)
            is_common = np.count_nonzero(self.non_matches == value) >= _LEAST_REPEATS
            is_top_score = of_mates > min(of_others + _NEAR_VERDICT, _MATES_FAVOUR * of_others)
            if is_common and not is_top_score and self._stands_apart(value, self.non_matches):
                found.append(value)
        return found

    def is_verdict(self, limit: float) -> bool:
        of_mates, of_others = self._shares(limit)
        return abs(of_mates - of_others) > _FAR_VERDICT

    def are_strong_mates(self, limit: float) -> bool:
        """Whether the scores from this limit on are mostly mates', and too varied to be codes."""
        of_mates, of_others = self._shares(limit)
        return bool(np.count_nonzero(self.values >= limit) > _MOST_CODES) and of_mates > _MATES_FAVOUR * of_others

    def _stands_apart(self, value: float, scores: np.ndarray) -> bool:
        last = np.max(scores[scores < value], initial=self.middle + self.spread)
        return bool(value - self.middle > _NEAR * (last - self.middle))

    def _shares(self, value: float) -> tuple[float, float]:
        """Of the mated scores and of the non-matches, those that reach the value."""
        of_mates = np.mean(self.mated >= value) if len(self.mated) else 0
        return float(of_mates), float(np.mean(self.non_matches >= value))
