"""Round vectors to 8-bit integers (*codes*), and lay them out as ``product`` reads them.

Each vector has a unit of its own, which is as fine as these limits allow:

- With VNNI, no code is beyond ±127.
- Without it, none is beyond ±90, since two products are added in 16 bits: 2 × (90 + 90) × 90 < 2¹⁵. And the squares of
  a run's codes sum to a little under 2¹⁵. By the Cauchy-Schwarz inequality, so does the product of any two such runs.
"""

import math
from typing import NamedTuple

import numpy as np

from riskscale.scan.kernels import inlined_kernel, inner_kernel, summing_kernel
from riskscale.scan.kernels.instructions import Instructions

MOST_FEATURES = 16384  # More could overflow sums of 32 bits.
LONGEST_RUN = 64  # Features. Shorter runs allow finer units, but each run costs some time to start and to end.
_CACHE_LINE = 64  # Bytes. A register that lies across two lines takes twice as long to load or store.

_TINY = 2.0**-60  # A vector with no value this large is rounded to zero, so that the inverse of a unit is finite.
_ALL_BUT_SIGN = 0x7FFFFFFF  # Of the bits of a float32.
_SUM_MARGIN = 1.001  # A factor on the length of a vector's rounding error, since that is summed in float32.
_VALUE_MARGIN = 1e-4  # In units. It covers the rounding of one scaled value to float32.
# Rounding seldom lengthens a run by more than this factor. If it does, the unit grows by it.
_ROOM_FOR_ROUNDING = 1.005


class Limits(NamedTuple):
    """How vectors of one width are rounded for one set of instructions."""

    runs: int
    run_features: int  # The last run is filled up with zeros.
    largest_code: int
    largest_sum: int  # Of the squares of a run's codes.
    dropped_bits: int  # From each run's sum, so that the total of the runs fits as well.

    @property
    def run_error(self) -> int:
        """The most that a run's sum changes when those bits are rounded off."""
        return 2**self.dropped_bits // 2


def limits_of(instructions: Instructions, width: int) -> Limits:
    has_short_sums = instructions.sum_bits == 16
    runs = math.ceil(width / LONGEST_RUN) if has_short_sums else 1
    steps = math.ceil(width / runs / instructions.depth)
    dropped_bits = math.ceil(math.log2(runs))
    return Limits(
        runs=runs,
        run_features=steps * instructions.depth,
        largest_code=90 if has_short_sums else 127,
        largest_sum=2 ** (instructions.sum_bits - 1) - 2**dropped_bits,
        dropped_bits=dropped_bits,
    )


class Codes(NamedTuple):
    """Each vector is ``unit * codes``, with an error no longer than ``residual``."""

    codes: np.ndarray  # (vector, run × feature)
    unit: np.ndarray  # NaN for a vector that cannot be compared.
    residual: np.ndarray


@inlined_kernel
def _largest_magnitude(values: np.ndarray) -> float:
    """Without their signs, floats are ordered as their bits are, and NaN comes last."""
    bits = values.view(np.int32)
    largest_bits = np.int32(0)
    for k in range(len(bits)):
        largest_bits = max(largest_bits, np.int32(bits[k] & _ALL_BUT_SIGN))
    return np.int32(largest_bits).view(np.float32)  # type: ignore[return-value]


@inner_kernel
def _largest_sum_of_squares(values: np.ndarray, run_features: int) -> float:
    """Of any run. For codes it is exact up to 2²⁴, and so wherever it is near a limit."""
    largest = np.float32(0)
    for start in range(0, len(values), run_features):
        run = values[start : start + run_features]
        squares = np.float32(0)
        for k in range(len(run)):
            squares += np.float32(run[k]) * np.float32(run[k])
        largest = max(largest, squares)
    return largest  # type: ignore[return-value]


@inner_kernel
def _round(values: np.ndarray, unit: float, codes: np.ndarray) -> float:
    """Write the nearest codes, and return a bound on the length of the error that this makes."""
    inverse_unit = np.float32(1 / unit)
    squared_error = np.float32(0)
    for k in range(len(values)):
        scaled = values[k] * inverse_unit
        rounded = np.rint(scaled)
        codes[k] = np.int32(rounded)
        squared_error += (scaled - rounded) * (scaled - rounded)
    return unit * (_SUM_MARGIN * np.sqrt(squared_error) + _VALUE_MARGIN * np.sqrt(len(values)))


@summing_kernel
def quantise(vectors: np.ndarray, width: int, limits: Limits) -> Codes:
    """Round the first ``width`` columns of float32 vectors."""
    codes = np.zeros((len(vectors), limits.runs * limits.run_features), np.int8)
    units = np.zeros(len(vectors), np.float32)
    residuals = np.zeros(len(vectors))
    can_overflow = limits.run_features * limits.largest_code**2 > limits.largest_sum
    for i in range(len(vectors)):
        values = vectors[i][:width]
        largest = _largest_magnitude(values)
        if np.isnan(largest):
            units[i] = np.nan
            continue
        if largest < _TINY:
            residuals[i] = _TINY * width
            continue

        units[i] = largest / limits.largest_code
        if can_overflow:
            longest_run = np.sqrt(_largest_sum_of_squares(values, limits.run_features))
            units[i] = max(units[i], _ROOM_FOR_ROUNDING * longest_run / np.sqrt(limits.largest_sum))
        residuals[i] = _round(values, units[i], codes[i])
        while can_overflow and _largest_sum_of_squares(codes[i], limits.run_features) > limits.largest_sum:
            units[i] *= _ROOM_FOR_ROUNDING
            residuals[i] = _round(values, units[i], codes[i])
    return Codes(codes, units, residuals)


def aligned(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """An empty array that starts on a line of the cache."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def _by_step(codes: np.ndarray, instructions: Instructions, limits: Limits, together: int) -> np.ndarray:
    """A view as (block of vectors, run, step, vector), in which an element holds the codes that one step takes."""
    lanes = codes.view(f"u{instructions.depth}")
    steps = limits.run_features // instructions.depth
    return lanes.reshape(-1, together, limits.runs, steps).transpose(0, 2, 3, 1)


def _as_words(lanes: np.ndarray) -> np.ndarray:
    """Unsigned lanes of 16 or 32 bits, each repeated to fill 32."""
    words = np.ascontiguousarray(lanes, np.uint32)
    return words | (words << 16) if lanes.itemsize == 2 else words


def probe_layout(codes: np.ndarray, instructions: Instructions, limits: Limits) -> tuple[np.ndarray, np.ndarray]:
    """The words and the starts of ``Operands``, from the codes of a whole number of strips."""
    words = _as_words(_by_step(codes, instructions, limits, instructions.rows))
    by_run = codes.reshape(-1, instructions.rows, limits.runs, limits.run_features)
    added_by_raising = limits.largest_code * by_run.sum(axis=3, dtype=np.int32)
    starts = limits.run_error - added_by_raising  # Dropping bits then rounds to the nearest, and not down.
    wrapped_starts = starts.astype(f"u{instructions.depth}")
    return words, _as_words(wrapped_starts.transpose(0, 2, 1))


def template_layout(codes: np.ndarray, instructions: Instructions, limits: Limits) -> np.ndarray:
    """The codes of ``Operands``, from those of a whole number of groups."""
    raised = codes.view(np.uint8) + np.uint8(limits.largest_code)
    by_step = _by_step(raised, instructions, limits, instructions.columns)
    laid_out = aligned(by_step.shape, by_step.dtype.type)
    laid_out[:] = by_step
    return laid_out.view(np.uint8)
