"""Tiles from embeddings, screened by an int8 product whose error is bounded by the quantisation's residuals.

With a = â + r and b = b̂ + s, a·b − â·b̂ is r·b + â·s, and so at most ‖r‖‖b‖ + ‖â‖‖s‖ in size.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from riskscale.scan import int8
from riskscale.scan.embeddings import Embeddings, Multiply, Screening
from riskscale.scan.index import Probes, Testers
from riskscale.scan.jit import kernel, summing_kernel
from riskscale.scan.tiles import Tile

WIDTHS = range(96, 16385)  # Narrower products cost less than their rescoring; wider ones could overflow int32.
MOST_RESCORED = 0.035  # Past this share of the pairs, float32 is quicker.
_TINY = 2.0**-60


class Codes(NamedTuple):
    """A vector is ``step * (code - zero)``, but for a residual no longer than ``residual``."""

    codes: np.ndarray
    step: np.ndarray  # NaN for a vector that cannot be compared.
    residual: np.ndarray


@summing_kernel
def quantise(vectors: np.ndarray, width: int, level: int, zero: int) -> Codes:
    """The first ``width`` columns, each row on a scale of its own."""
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


@dataclass(frozen=True)
class Quantised(Embeddings):
    always: bool = False  # Even where it is slower.

    def tiles(self, probes: Probes, loaded: np.ndarray, testers: Testers) -> Iterator[Tile]:
        done = 0
        if (self.always or int8.is_fast()) and int8.exact_level():
            rescored = _Counter()
            for tile in self._tiles(loaded, testers, self._int8_product):
                if tile.first_tester > done:
                    done, share = tile.first_tester, rescored.take() / len(loaded) / (tile.first_tester - done)
                    # Many pairs are rescored at the start of any scan, while the lists of best testers fill.
                    if share > MOST_RESCORED * (1 + 32768 / done) and not self.always:
                        break
                yield replace(tile, exact=rescored.counting(tile.exact))
            else:
                return
        for tile in super().tiles(probes, loaded, testers.span(done, len(testers))):
            yield replace(tile, first_tester=done + tile.first_tester)

    def _int8_product(self, left: Screening) -> Callable[[Screening], tuple[Multiply, np.ndarray]]:
        level, width = int8.exact_level(), self._width
        probes = quantise(left.vectors, width, level, level)

        def shifts(side: Screening, column: int) -> np.ndarray:
            """The halved squares that turn a product into a distance."""
            return (
                side.vectors[:, column].copy() if side.vectors.shape[1] > width else np.zeros(len(side.vectors), "f4")
            )

        own = shifts(left, width)

        def against(right: Screening) -> tuple[Multiply, np.ndarray]:
            templates, bias = quantise(right.vectors, width, level, 0), shifts(right, -1)
            codes = np.ascontiguousarray(templates.codes.view(np.int8).T)

            def multiply(rows: slice, out: np.ndarray) -> np.ndarray:
                int8.product(probes.codes[rows], codes, level, out.view(np.int32))
                dequantise(out, probes.step[rows], own[rows], templates.step, bias)
                return out

            error = probes.residual * right.lengths.max() + (left.lengths + probes.residual) * templates.residual.max()
            return multiply, 1.001 * error + 2.0**-90

        return against


class _Counter:
    def __init__(self) -> None:
        self._pairs = 0

    def counting(self, exact: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Callable[..., np.ndarray]:
        def counted(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            self._pairs += len(rows)
            return exact(rows, columns)

        return counted

    def take(self) -> int:
        pairs, self._pairs = self._pairs, 0
        return pairs
