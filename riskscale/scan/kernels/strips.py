"""A tile's approximate scores, a few rows (a *strip*) at a time.

A tile of float32 or stored scores is an array, and its strips are slices. A tile of int8 or of bits is a ``Product``,
which is never held whole: ``strip_at`` works out one strip in a small buffer, and the caller screens it while it is
still in cache.

Where testers have several templates, the columns of a product are in *layers*, so that the best of each tester is found
many testers at a time. With the testers A (3 templates), B (1), C (2) and D (2):

    A₁ B₁ C₁ D₁ │ A₂ -  C₂ D₂ │ A₃
    the first     the second    left over

A layer has a column for every tester, and a gap scores NaN. Templates that would fill under half a layer are left over.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba.core import types
from numba.extending import overload

from riskscale.scan.kernels import inlined_kernel, inner_kernel, kernel
from riskscale.scan.kernels.instructions import INSTRUCTIONS
from riskscale.scan.kernels.overlap import BitOperands, score_strip
from riskscale.scan.kernels.product import Operands, multiply_block

WORD = 64  # Scores are screened this many at a time. It is a multiple of the templates in any block of a product.
GAP = -1  # In place of a template.
MOST_STRIP_ROWS = max(each.rows for each in INSTRUCTIONS)


class Layers(NamedTuple):
    templates: np.ndarray  # (column,): the template in each, or GAP.
    width: int  # Of a layer: the testers, and gaps up to a whole number of words.
    depth: int  # How many layers there are.
    left_over_testers: np.ndarray  # Whose each template after the layers is.


def in_layers(starts: np.ndarray) -> Layers:
    """Tester ``t`` has the templates from ``starts[t]`` up to ``starts[t + 1]``."""
    template_counts = np.diff(starts)
    tester = np.repeat(np.arange(len(template_counts)), template_counts)
    layer = np.arange(len(tester)) - starts[tester]
    width = _in_whole_words(len(template_counts))
    layers = max(1, int(np.sum(2 * np.bincount(layer) >= width)))

    is_left_over = layer >= layers
    left_over = np.flatnonzero(is_left_over)
    column = layer * width + tester
    column[left_over] = layers * width + np.arange(len(left_over))
    templates = np.full(layers * width + _in_whole_words(len(left_over)), GAP)
    templates[column] = np.arange(len(column))
    return Layers(templates, width, layers, tester[left_over].astype(np.uint32))


def _in_whole_words(columns: int) -> int:
    return -(-columns // WORD) * WORD


class Product(NamedTuple):
    """The scores of some probes against some testers, not yet worked out."""

    operands: Operands | BitOperands
    layers: Layers
    # What is subtracted from each probe's and each column's scores after the product. They are empty if nothing is.
    probe_offsets: np.ndarray
    column_offsets: np.ndarray
    takes_roots: bool  # As in `subtract_offsets`.
    by_template: np.ndarray  # (row of a strip, column): the buffer that is multiplied into.
    by_tester: np.ndarray  # (row of a strip, column of a layer): the same buffer, if each tester has one template.
    shape: tuple[int, int]  # Probes and testers.
    dtype: np.dtype = np.dtype(np.float32)  # Of the scores. Like `shape`, it lets a product stand in for an array.


Screen = np.ndarray | Product


@kernel
def subtract_offsets(tile: np.ndarray, row_offsets: np.ndarray, column_offsets: np.ndarray, takes_roots: bool) -> None:
    """In place. With ``takes_roots``, the tile holds minus the squared distances, which first lose the square."""
    for i in range(len(row_offsets)):
        row = tile[i]
        for j in range(len(row)):
            score = -np.sqrt(np.abs(row[j])) if takes_roots else row[j]
            row[j] = score - (row_offsets[i] + column_offsets[j])


@inlined_kernel
def better(best: float, score: float) -> float:
    """The greater of the two, where NaN is no score. ``or`` would compile to a branch, which is often mispredicted."""
    return score if (score > best) | np.isnan(best) else best


@inner_kernel
def _best_of_layers(by_template: np.ndarray, layers: Layers, by_tester: np.ndarray) -> None:
    for i in range(len(by_tester)):
        best = by_tester[i]
        scores = by_template[i]
        for tester in range(layers.width):
            best[tester] = scores[tester]
        for layer in range(1, layers.depth):
            layer_scores = scores[layer * layers.width :]
            for tester in range(layers.width):
                best[tester] = better(best[tester], layer_scores[tester])
    # With the rows innermost, one update of a tester's best need not wait for the one before.
    first_left_over = layers.depth * layers.width
    for number, owner in enumerate(layers.left_over_testers):
        for i in range(len(by_tester)):
            by_tester[i, owner] = better(by_tester[i, owner], by_template[i, first_left_over + number])


@kernel
def multiply_strip(operands: Operands, strip: int, out: np.ndarray) -> None:
    for group in range(len(operands.template_codes)):
        multiply_block(operands, strip, group, out)


def _work_out_strip(operands: Operands | BitOperands, strip: int, out: np.ndarray) -> None:
    work_out = score_strip if isinstance(operands, BitOperands) else multiply_strip
    work_out(operands, strip, out)


@overload(_work_out_strip, strict=False, jit_options={"forceinline": True})
def _work_out_strip_in_kernel(operands: types.NamedTuple, strip: types.Type, out: types.Type) -> Callable[..., None]:
    work_out = score_strip if operands.instance_class is BitOperands else multiply_strip
    return lambda operands, strip, out: work_out(operands, strip, out)


def _strip_of_product(screen: Product, top: int) -> np.ndarray:
    strip_rows = len(screen.by_template)
    _work_out_strip(screen.operands, top // strip_rows, screen.by_template)
    if len(screen.column_offsets):
        probe_offsets = screen.probe_offsets[top : top + strip_rows]
        subtract_offsets(screen.by_template, probe_offsets, screen.column_offsets, screen.takes_roots)
    if len(screen.layers.templates) > screen.layers.width:
        _best_of_layers(screen.by_template, screen.layers, screen.by_tester)
    return screen.by_tester[: screen.shape[0] - top]


def _strip_of_array(screen: np.ndarray, top: int) -> np.ndarray:
    return screen[top : top + MOST_STRIP_ROWS]


def strip_at(screen: Screen, top: int) -> np.ndarray:
    """The strip that starts at row ``top``, which is where the last one ended. NaN may follow its last column."""
    return _strip_of_product(screen, top) if isinstance(screen, Product) else _strip_of_array(screen, top)


@overload(strip_at, strict=False, jit_options={"forceinline": True})
def _strip_in_kernel(screen: types.Type, top: types.Type) -> Callable[..., np.ndarray]:
    """A kernel that calls ``strip_at`` is compiled for one kind of tile at a time."""
    return _strip_of_array if isinstance(screen, types.Array) else _strip_of_product


@kernel
def as_array(screen: Screen) -> np.ndarray:
    """All of a tile's approximate scores."""
    height, width = screen.shape
    scores = np.empty((height, width), screen.dtype)
    top = 0
    while top < height:
        for row in strip_at(screen, top):
            for j in range(width):
                scores[top, j] = row[j]
            top += 1
    return scores
