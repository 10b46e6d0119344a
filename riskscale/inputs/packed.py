"""Tell bytes that hold eight bits each from bytes that hold one number each, such as pixels or quantised embeddings.

Among packed bits, no place in a byte differs from another. Among numbers, two that are alike agree in their high four
bits far more often than in their low four. So the two halves are compared, in several kinds of pair that may be alike.
"""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

_MOST_ROWS = 512
_MOST_COLUMNS = 512
_LEAST_VALUES = 512  # Fewer show nothing.
_LEAST_DISTINCT = 9  # Even the sparsest packed codes have so many values: zero, and each bit alone.
_LEAST_LOG_RATIO = 0.04  # Halves whose rates of agreement are within about 4% are alike.
_SIGNIFICANCE = 5e-4  # So are those whose difference the columns do not bear out.


class Bytes(Enum):
    PACKED_BITS = auto()
    NUMBERS = auto()
    UNCLEAR = auto()


class _Agreements(NamedTuple):
    """For each column, how many pairs of bytes agree in their high halves alone, and in their low halves alone."""

    high: np.ndarray
    low: np.ndarray


def what_bytes_hold(sample: np.ndarray) -> Bytes:
    """``sample`` is uint8, as (row, column)."""
    first_column = max(0, sample.shape[1] - _MOST_COLUMNS) // 2  # The edge of a picture is often blank.
    some = sample[:_MOST_ROWS, first_column : first_column + _MOST_COLUMNS]
    if some.size < _LEAST_VALUES or min(some.shape) < 2:
        return Bytes.UNCLEAR
    leanings = [_leaning(agreements) for agreements in _agreements(some)]
    if max(leanings) > 0:
        return Bytes.NUMBERS
    is_varied = len(np.unique(some)) >= _LEAST_DISTINCT
    return Bytes.PACKED_BITS if is_varied and not any(leanings) else Bytes.UNCLEAR


def _agreements(sample: np.ndarray) -> Iterator[_Agreements]:
    """Of each byte with the same one of all rows, with the one beside it, and with the same one of the nearest row."""
    yield _within_columns(sample)
    yield _between(sample, np.roll(sample, 1, axis=1))
    signs = np.unpackbits(sample, axis=1).astype(np.float32) - 0.5
    likeness = signs @ signs.T  # By Hamming distance, which favours neither half.
    np.fill_diagonal(likeness, -np.inf)
    yield _between(sample, sample[likeness.argmax(axis=1)])


def _within_columns(sample: np.ndarray) -> _Agreements:
    counts = np.array([np.bincount(column, minlength=256) for column in sample.T])
    by_halves = counts.reshape(-1, 16, 16)  # (column, high half, low half)
    equal_pairs = (counts**2).sum(axis=1)
    return _Agreements(
        high=(by_halves.sum(axis=2) ** 2).sum(axis=1) - equal_pairs,
        low=(by_halves.sum(axis=1) ** 2).sum(axis=1) - equal_pairs,
    )


def _between(first: np.ndarray, second: np.ndarray) -> _Agreements:
    high_agrees = first >> 4 == second >> 4
    low_agrees = first & 0x0F == second & 0x0F
    return _Agreements(high=(high_agrees & ~low_agrees).sum(axis=0), low=(low_agrees & ~high_agrees).sum(axis=0))


def _leaning(agreements: _Agreements) -> int:
    """1 if the high halves clearly agree more often, -1 if the low ones do, and else 0. It is a t-test over columns."""
    is_telling = agreements.high + agreements.low > 0
    log_ratios = np.log((agreements.high[is_telling] + 1) / (agreements.low[is_telling] + 1))
    if len(log_ratios) < 2:
        return 0
    standard_error = log_ratios.std(ddof=1) / np.sqrt(len(log_ratios))
    by_chance = standard_error * stdtrit(len(log_ratios) - 1, 1 - _SIGNIFICANCE)
    mean = log_ratios.mean()
    return int(np.sign(mean)) if abs(mean) > max(_LEAST_LOG_RATIO, by_chance) else 0
