"""Compiled loops on feature vectors.

``exact_scores`` is the definition of a score: float64, summed in a fixed order. It is too slow for every pair, so
``screening_vectors`` prepares float32 copies, whose matrix product gives approximate scores.
"""

from typing import NamedTuple

import numpy as np

from riskscale.scan.kernels import inlined_kernel, kernel, summing_kernel
from riskscale.scan.kernels.lanes import LANES, fill, load, prefetch, total, widen
from riskscale.scan.kernels.strips import better

# The metrics go by number, since a kernel compares numbers faster than text.
COSINE = 0
EUCLIDEAN = 1
DOT = 2
METRICS = {"cosine": COSINE, "euclidean": EUCLIDEAN, "dot": DOT}
HAMMING = 3  # It is not for vectors of numbers, but for binary codes, which have kernels of their own.

LENGTH_LIMIT = 1e150  # Only shorter vectors can be compared. Their products and squared distances fit in float64.
NO_HALF_SQUARE = -1  # For `screening_vectors`, where the product of a pair is to be left as it is.
_PAIRS_AHEAD = 4  # The vectors of listed pairs are seldom in the nearest caches, so they are asked for this early.
_PREFETCHED_STEPS = 8


class Vectors(NamedTuple):
    """Probes or templates."""

    values: np.ndarray
    norms: np.ndarray  # NaN for a vector that cannot be compared.
    offsets: np.ndarray  # Zeros, unless the scores are normalised.

    def take(self, rows: slice) -> "Vectors":
        return Vectors(self.values[rows], self.norms[rows], self.offsets[rows])


@inlined_kernel
def _product_or_squared_distance(left: np.ndarray, i: int, right: np.ndarray, j: int, is_distance: bool) -> float:
    """Σ xy, or Σ (x − y)², for x in ``left[i]`` and y in ``right[j]``. A fixed order makes duplicate templates tie."""
    width = left.shape[1]
    lane_sums = fill(0.0)
    for step in range(width // LANES):
        xs = widen(load(left, i * width + step * LANES))
        ys = widen(load(right, j * width + step * LANES))
        terms = (xs - ys) * (xs - ys) if is_distance else xs * ys
        lane_sums = lane_sums + terms
    whole_sum = total(lane_sums)
    for k in range(width - width % LANES, width):  # The features that do not fill a set of lanes.
        x = np.float64(left[i, k])
        y = np.float64(right[j, k])
        whole_sum += (x - y) * (x - y) if is_distance else x * y
    return whole_sum


@kernel
def norms(vectors: np.ndarray, metric: int) -> np.ndarray:
    """Each vector's length, or NaN if it cannot be compared."""
    lengths = np.empty(len(vectors))
    for i in range(len(vectors)):
        length = np.sqrt(_product_or_squared_distance(vectors, i, vectors, i, is_distance=False))
        is_comparable = length < LENGTH_LIMIT and (length > 0 or metric != COSINE)
        lengths[i] = length if is_comparable else np.nan
    return lengths


@inlined_kernel
def _prefetch_start(vectors: np.ndarray, row: int) -> None:
    """The processor fetches the rest of a long vector by itself."""
    for step in range(_PREFETCHED_STEPS):
        prefetch(vectors, row * vectors.shape[1] + step * LANES)


@kernel
def exact_scores(
    probes: Vectors, templates: Vectors, starts: np.ndarray, metric: int, rows: np.ndarray, testers: np.ndarray
) -> np.ndarray:
    """The float64 score of each pair, by the tester's best template, less the offsets. Distances are negated."""
    best_scores = np.full(len(rows), np.nan)
    for pair in range(len(rows)):
        probe = rows[pair]
        tester = testers[pair]
        later = min(pair + _PAIRS_AHEAD, len(rows) - 1)
        _prefetch_start(templates.values, starts[testers[later]])
        _prefetch_start(probes.values, rows[later])
        for template in range(starts[tester], starts[tester + 1]):
            norm_product = probes.norms[probe] * templates.norms[template]
            if np.isnan(norm_product):  # One of the two cannot be compared.
                continue
            if metric == EUCLIDEAN:
                square = _product_or_squared_distance(probes.values, probe, templates.values, template, True)
                score = -np.sqrt(square)
            else:
                product = _product_or_squared_distance(probes.values, probe, templates.values, template, False)
                score = product / (norm_product if metric == COSINE else 1.0)
            score -= probes.offsets[probe] + templates.offsets[template]
            is_no_better = score <= best_scores[pair]  # False for the first score, since the best is then NaN.
            if not is_no_better:
                best_scores[pair] = score
    return best_scores


@summing_kernel
def screening_vectors(
    vectors: np.ndarray, factors: np.ndarray, centre: np.ndarray, scale: float, half_square_at: int
) -> tuple[np.ndarray, np.ndarray]:
    """``scale * (factor * vector - centre)`` in float32, and its length. A NaN factor gives a row of NaN.

    With ``half_square_at`` 0 for probes and 1 for templates, two more columns turn the product of a pair into minus
    half of its squared distance: (x, −‖x‖²/2, 1) · (y, 1, −‖y‖²/2) = −‖x − y‖²/2. ``NO_HALF_SQUARE`` adds none.
    """
    count, width = vectors.shape
    has_half_square = half_square_at != NO_HALF_SQUARE
    extra_columns = 2 if has_half_square else 0
    scaled = np.empty((count, width + extra_columns), np.float32)
    lengths = np.zeros(count)
    for i in range(count):
        factor = factors[i]
        vector = vectors[i]
        scaled_vector = scaled[i]
        squared_length = 0.0
        for k in range(width):
            value = (vector[k] * factor - centre[k]) * scale
            scaled_vector[k] = value
            squared_length += value * value
        if has_half_square:
            scaled_vector[width + 1 - half_square_at] = 1  # It picks up the other side's half square in a product.
            scaled_vector[width + half_square_at] = -0.5 * squared_length
        if not np.isnan(factor):
            lengths[i] = np.sqrt(squared_length)
    return scaled, lengths


@kernel
def _best_of_templates(scores: np.ndarray, starts: np.ndarray) -> np.ndarray:
    testers = len(starts) - 1
    best_scores = np.empty((len(scores), testers), scores.dtype)
    for probe in range(len(scores)):
        for tester in range(testers):
            best = scores[probe, starts[tester]]
            for template in range(starts[tester] + 1, starts[tester + 1]):
                best = better(best, scores[probe, template])
            best_scores[probe, tester] = best
    return best_scores


def per_tester(scores: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """A tester with several templates counts once, by its best score."""
    has_one_template_each = scores.shape[1] == len(starts) - 1
    return scores if has_one_template_each else _best_of_templates(scores, starts)
