"""Kernels on feature vectors: the one exact scoring routine, and the float32 vectors that screen for it."""

import numpy as np

from riskscale.scan.jit import kernel, summing_kernel

COSINE, EUCLIDEAN, DOT = range(3)
METRICS = {"cosine": COSINE, "euclidean": EUCLIDEAN, "dot": DOT}


@kernel
def _term(x: float, y: float, distance: bool) -> float:
    x, y = np.float64(x), np.float64(y)
    return (x - y) * (x - y) if distance else x * y


@kernel
def _total(a: np.ndarray, i: int, b: np.ndarray, j: int, distance: bool) -> float:
    """The order of this sum is written out, so that a duplicate template ties on every processor."""
    width = a.shape[1]
    s0 = s1 = s2 = s3 = 0.0
    for step in range(width // 4):
        k = np.uint64(4 * step)  # Unsigned, to spare the check for a negative index.
        k1, k2, k3 = k + np.uint64(1), k + np.uint64(2), k + np.uint64(3)
        s0 += _term(a[i, k], b[j, k], distance)
        s1 += _term(a[i, k1], b[j, k1], distance)
        s2 += _term(a[i, k2], b[j, k2], distance)
        s3 += _term(a[i, k3], b[j, k3], distance)
    for rest in range(width - width % 4, width):
        s0 += _term(a[i, rest], b[j, rest], distance)
    return (s0 + s1) + (s2 + s3)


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
