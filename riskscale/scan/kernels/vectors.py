"""Compiled loops on feature vectors.

``exact_scores`` is the definition of a score: float64, summed in a fixed order. It is too slow for every pair, so
``screening_vectors`` and ``quantise`` prepare float32 and int8 copies, whose matrix product gives approximate scores.
"""

from typing import NamedTuple

import numpy as np

from riskscale.scan.kernels import inlined_kernel, kernel, summing_kernel
from riskscale.scan.kernels.lanes import LANES, fill, load, total, widen

COSINE, EUCLIDEAN, DOT = range(3)
METRICS = {"cosine": COSINE, "euclidean": EUCLIDEAN, "dot": DOT}


@inlined_kernel
def _total(a: np.ndarray, i: int, b: np.ndarray, j: int, distance: bool) -> float:
    """The product of ``a[i]`` and ``b[j]``, or their squared distance. A fixed order makes duplicate templates tie."""
    width, sums = a.shape[1], fill(0.0)
    for step in range(width // LANES):
        x, y = widen(load(a, i * width + step * LANES)), widen(load(b, j * width + step * LANES))
        sums = sums + ((x - y) * (x - y) if distance else x * y)
    result = total(sums)
    for k in range(width - width % LANES, width):
        u, v = np.float64(a[i, k]), np.float64(b[j, k])
        result += (u - v) * (u - v) if distance else u * v
    return result


@kernel
def norms(vectors: np.ndarray, metric: int) -> np.ndarray:
    """Each vector's length, or NaN if it cannot be compared."""
    result = np.empty(len(vectors))
    for i in range(len(vectors)):
        norm = np.sqrt(_total(vectors, i, vectors, i, False))
        result[i] = norm if norm < 1e150 and (norm > 0 or metric != COSINE) else np.nan
    return result


@kernel
def exact_scores(
    probes: np.ndarray,
    probe_norms: np.ndarray,
    templates: np.ndarray,
    template_norms: np.ndarray,
    starts: np.ndarray,
    metric: int,
    probe_offsets: np.ndarray,
    template_offsets: np.ndarray,
    rows: np.ndarray,
    testers: np.ndarray,
) -> np.ndarray:
    """The float64 score of each pair, by the tester's best template, less the offsets. Distances are negated."""
    result = np.full(len(rows), np.nan)
    for pair in range(len(rows)):
        i = rows[pair]
        for j in range(starts[testers[pair]], starts[testers[pair] + 1]):
            lengths = probe_norms[i] * template_norms[j]
            if lengths != lengths:
                continue
            if metric == EUCLIDEAN:
                score = -np.sqrt(_total(probes, i, templates, j, True))
            else:
                score = _total(probes, i, templates, j, False) / (lengths if metric == COSINE else 1.0)
            score -= probe_offsets[i] + template_offsets[j]
            if not score <= result[pair]:
                result[pair] = score
    return result


@summing_kernel
def screening_vectors(
    vectors: np.ndarray, factors: np.ndarray, centre: np.ndarray, scale: float, half_square_at: int
) -> tuple[np.ndarray, np.ndarray]:
    """``scale * (factor * vector - centre)`` in float32, and its length. A NaN factor gives a row of NaN.

    With ``half_square_at`` 0 for probes and 1 for templates, two more columns turn the product of a pair
    into minus half of its squared distance. With -1 there are none.
    """
    count, width = vectors.shape
    result = np.ones((count, width + (2 if half_square_at >= 0 else 0)), np.float32)
    lengths = np.zeros(count)
    for i in range(count):
        square, factor, vector, row = 0.0, factors[i], vectors[i], result[i]
        for k in range(width):
            value = (vector[k] * factor - centre[k]) * scale
            row[k] = value
            square += value * value
        if half_square_at >= 0:
            row[width + half_square_at] = -0.5 * square
        if factor == factor:
            lengths[i] = np.sqrt(square)
    return result, lengths


_TINY = 2.0**-60


class Codes(NamedTuple):
    """Vectors as 8-bit integers. Each is ``step * (code - zero)``, with an error no longer than ``residual``."""

    codes: np.ndarray
    step: np.ndarray  # NaN for a vector that cannot be compared.
    residual: np.ndarray


@summing_kernel
def quantise(vectors: np.ndarray, width: int, level: int, zero: int) -> Codes:
    """Round the first ``width`` columns to integers within ``zero`` ± ``level``, each row on a scale of its own."""
    codes, steps = np.empty((len(vectors), width), np.uint8), np.empty(len(vectors), np.float32)
    residuals = np.zeros(len(vectors))
    for i in range(len(vectors)):
        row, out, peak = vectors[i], codes[i], np.int32(0)
        bits = row.view(np.int32)
        for k in range(width):  # Without their signs, floats are ordered as their bits are, and NaN comes last.
            peak = max(peak, np.int32(bits[k] & 0x7FFFFFFF))
        largest = np.int32(peak).view(np.float32)
        if not largest >= _TINY:
            out[:], steps[i] = zero, largest * 0
            residuals[i] = _TINY * width if largest == largest else 0
            continue
        steps[i] = largest / level
        inverse, square = np.float32(1 / steps[i]), np.float32(0)
        for k in range(width):
            scaled = row[k] * inverse
            rounded = np.rint(scaled)
            out[k] = np.int32(rounded) + zero
            square += (scaled - rounded) * (scaled - rounded)
        # The margins cover the rounding of that sum, and of each scaled value.
        residuals[i] = steps[i] * (1.001 * np.sqrt(square) + 1e-4 * np.sqrt(width))
    return Codes(codes, steps, residuals)


@kernel
def dequantise(tile: np.ndarray, steps: np.ndarray, shifts: np.ndarray, across: np.ndarray, bias: np.ndarray) -> None:
    """Turn the int32 products that a float32 tile holds into quick scores, in place."""
    for i in range(len(tile)):
        row, step, shift = tile[i], steps[i], shifts[i]
        for j in range(len(row)):
            row[j] = np.float32(np.float32(row[j]).view(np.int32)) * (step * across[j]) + (shift + bias[j])


@kernel
def _best_of_templates(scores: np.ndarray, starts: np.ndarray) -> np.ndarray:
    best = np.empty((len(scores), len(starts) - 1), scores.dtype)
    for i in range(len(scores)):
        for tester in range(len(starts) - 1):
            value = scores[i, starts[tester]]
            for template in range(starts[tester] + 1, starts[tester + 1]):
                if scores[i, template] > value or value != value:
                    value = scores[i, template]
            best[i, tester] = value
    return best


def per_tester(scores: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """A tester with several templates counts once, by its best score."""
    return scores if scores.shape[1] == len(starts) - 1 else _best_of_templates(scores, starts)
