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
_NEAR_VERDICT = 0.1  # For a repeated value.
_FAR_VERDICT = 0.5  # For a far one.
_LARGEST = 1e300  # Stands for infinity, which can be neither subtracted nor stored in JSON.


class Limits(NamedTuple):
    """A score at or beyond either of these is a failure code."""

    low: float | None = None
    high: float | None = None

    def failed(self, scores: np.ndarray) -> np.ndarray:
        # Every comparison with NaN is false, so an absent limit takes nothing for a code.
        low = np.nan if self.low is None else self.low
        high = np.nan if self.high is None else self.high
        return (scores <= low) | (scores >= high)

    def within(self, other: Self) -> Self:
        """The limits that take for a code whatever either of the two does."""
        lows = [low for low in (self.low, other.low) if low is not None]
        highs = [high for high in (self.high, other.high) if high is not None]
        return type(self)(low=max(lows, default=None), high=min(highs, default=None))


def limits_of(mated: np.ndarray, non_matches: np.ndarray, method: str) -> Limits:
    """From a sample of one matcher's scores, which holds no NaN."""
    if len(non_matches) < _FEWEST_SCORES:
        return Limits()
    mated = np.clip(mated, -_LARGEST, _LARGEST)
    non_matches = np.clip(non_matches, -_LARGEST, _LARGEST)
    distinct = np.unique(non_matches)
    middle = float(np.quantile(distinct, 0.5, method="lower"))
    spread = float(np.quantile(np.abs(distinct - middle), 0.5, method="higher"))
    if spread == 0:
        return Limits()
    high_end = _End(mated, non_matches, middle, spread)
    mirrored_low_end = _End(-mated, -non_matches, -middle, spread)
    return Limits(low=_low_limit(mirrored_low_end, method), high=_high_limit(high_end))


class _End:
    """The scores above the middle. The low end is examined in a mirror, by negating them all."""

    def __init__(self, mated: np.ndarray, non_matches: np.ndarray, middle: float, spread: float) -> None:
        self.mated = mated
        self.non_matches = non_matches
        self.middle = middle
        self.spread = spread
        scores = np.concatenate([mated, non_matches])
        self.distinct_scores, self.repeats = np.unique(scores[scores > middle], return_counts=True)

    def far_limit(self) -> float | None:
        """There is such a limit even if the sample holds no code, since the rest of the scores may."""
        distances = np.append(self.spread, np.maximum(self.distinct_scores - self.middle, self.spread))
        # The real scores end at the first gap that is wide enough, or else with the last score.
        is_before_gap = np.append(distances[1:] >= _FAR * distances[:-1], True)
        reach = float(distances[is_before_gap][0])
        if reach > _LONGEST_REACH * self.spread:
            return None
        return self.middle + _FAR * reach

    def repeated_low_codes(self) -> list[float]:
        """A real score is hardly ever both far below the others and the same as another."""
        outermost = self.distinct_scores[-_MOST_CODES:]
        is_repeated = self.repeats[-_MOST_CODES:] > 1
        codes = []
        for score in outermost[is_repeated].tolist():
            share_of_mates, share_of_non_matches = self._shares_reaching(score)
            is_verdict = share_of_non_matches - share_of_mates > _NEAR_VERDICT
            if not is_verdict and self._stands_apart(score, self.distinct_scores):
                codes.append(score)
        return codes

    def repeated_high_codes(self) -> list[float]:
        """Mated scores may fill the gap below a high code, so the gap is that to the other non-matches."""
        outermost = self.distinct_scores[-_MOST_CODES:]
        codes = []
        for score in outermost.tolist():
            share_of_mates, share_of_non_matches = self._shares_reaching(score)
            is_common = np.count_nonzero(self.non_matches == score) >= _LEAST_REPEATS
            is_verdict = share_of_mates > share_of_non_matches + _NEAR_VERDICT
            is_top_score = share_of_mates > _MATES_FAVOUR * share_of_non_matches
            if is_common and not is_verdict and not is_top_score and self._stands_apart(score, self.non_matches):
                codes.append(score)
        return codes

    def is_verdict(self, limit: float) -> bool:
        share_of_mates, share_of_non_matches = self._shares_reaching(limit)
        return abs(share_of_mates - share_of_non_matches) > _FAR_VERDICT

    def are_strong_mates(self, limit: float) -> bool:
        """Whether the scores from this limit on are mostly mates', and too varied to be codes."""
        share_of_mates, share_of_non_matches = self._shares_reaching(limit)
        are_varied = int(np.count_nonzero(self.distinct_scores >= limit)) > _MOST_CODES
        return are_varied and share_of_mates > _MATES_FAVOUR * share_of_non_matches

    def _stands_apart(self, score: float, others: np.ndarray) -> bool:
        next_score_down = np.max(others[others < score], initial=self.middle + self.spread)
        reach = next_score_down - self.middle
        return bool(score - self.middle > _NEAR * reach)

    def _shares_reaching(self, score: float) -> tuple[float, float]:
        """Of the mated scores, and of the non-matches."""
        share_of_mates = np.mean(self.mated >= score) if len(self.mated) else 0
        share_of_non_matches = np.mean(self.non_matches >= score)
        return float(share_of_mates), float(share_of_non_matches)


def _low_limit(mirrored_end: _End, method: str) -> float | None:
    mirrored_limits = mirrored_end.repeated_low_codes()
    far_limit = mirrored_end.far_limit()
    # Tail probabilities can use a far value that is a verdict, such as -inf outside a shortlist. Deviations cannot.
    if far_limit is not None and (method == "z" or not mirrored_end.is_verdict(far_limit)):
        mirrored_limits.append(far_limit)
    return -min(mirrored_limits) if mirrored_limits else None


def _high_limit(end: _End) -> float | None:
    limits = end.repeated_high_codes()
    far_limit = end.far_limit()
    if far_limit is not None and not end.is_verdict(far_limit) and not end.are_strong_mates(far_limit):
        limits.append(far_limit)
    return min(limits, default=None)
