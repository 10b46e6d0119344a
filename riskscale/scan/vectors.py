"""Kernels on feature vectors: the one exact scoring routine, and the float32 vectors that screen for it."""

import numpy as np

from riskscale.scan.jit import inlined_kernel, kernel, summing_kernel
from riskscale.scan.lanes import LANES, fill, load, total, widen

COSINE, EUCLIDEAN, DOT = range(3)
METRICS = {"cosine": COSINE, "euclidean": EUCLIDEAN, "dot": DOT}


@inlined_kernel
def _total(a: np.ndarray, i: int, b: np.ndarray, j: int, distance: bool) -> float:
    """The order of this sum is fixed, so that a duplicate template ties on every processor."""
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
    rows: np.ndarray,
    testers: np.ndarray,
) -> np.ndarray:
    """The float64 score of each pair, by the tester's best template. Distances are negated."""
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
