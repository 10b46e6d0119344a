"""Tiles from embeddings. Each tile is one matrix product, which is counted while it is in cache and never stored.

``Embeddings`` multiplies in float32, and ``Quantised`` in int8, which is faster but rougher. Both give a proven bound
on each score's error, so the scan knows which pairs to score again exactly, and both lead to the same counts.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from riskscale.scan.index import Probes, Testers
from riskscale.scan.kernels import int8
from riskscale.scan.kernels.cohort import subtract_offsets
from riskscale.scan.kernels.lanes import LANES
from riskscale.scan.kernels.tally import Tile, Units
from riskscale.scan.kernels.vectors import (
    COSINE,
    DOT,
    EUCLIDEAN,
    dequantise,
    exact_scores,
    norms,
    per_tester,
    quantise,
    screening_vectors,
)
from riskscale.scan.sources.pairs import mated_pairs
from riskscale.storage.arrays import StoredArray

# The width avoids a power of two: rows that far apart compete for the same lines of cache, which slows the product.
TILE_PROBES, TILE_TEMPLATES = 1024, 2048 + LANES
_MOST_TILE_SCORES = 1 << 22  # A tester is never split, so a tile with a very large one takes fewer probes.
_SLAB_VALUES = 1 << 22
WIDTHS = range(96, 16385)  # For int8. With fewer features it saves no time, and with more it could overflow int32.
MOST_RESCORED = 0.035  # If int8 leaves more than this share of the pairs to be scored exactly, float32 is quicker.
_PROBES, _TEMPLATES = range(2)  # The sides of a product.


class Screening(NamedTuple):
    """Probes or templates, made ready for the approximate product."""

    vectors: np.ndarray
    lengths: np.ndarray
    int8: Any = None  # Only ``Quantised`` has these two: the vectors as ``Codes``,
    half_squares: Any = None  # and the terms that turn their product into a distance.


@dataclass(frozen=True)
class _InMemory:
    """Vectors that a source can read as it would a stored array."""

    values: np.ndarray

    def __getattr__(self, name: str) -> Any:
        return getattr(self.values, "shape" if name == "chunks" else name)

    def read(self, rows: np.ndarray) -> np.ndarray:
        return self.values[rows]


@dataclass(frozen=True)
class Embeddings:
    """``samples`` holds the probes. ``gallery`` is the same array, or a copy of it that is sorted by tester.

    For normalised scores, ``offsets`` has a value for each sample, and ``gallery`` ends with those of its own.
    """

    samples: StoredArray
    gallery: tuple[StoredArray, ...]
    metric: int
    offsets: StoredArray | None = None
    gallery_axis = 0

    @property
    def block_probes(self) -> int:
        return min(16384, max(16, 2 * _SLAB_VALUES // self._width))

    @property
    def slab_templates(self) -> int:
        rows = self.gallery[0].chunks[0]
        wanted = min(1 << 16, max(1, _SLAB_VALUES // self._width))
        return min(rows, 4 * wanted) * max(1, wanted // rows)

    @property
    def cost(self) -> float:
        return max(0.25, self._width / 128)

    @property
    def _width(self) -> int:
        return math.prod(self.samples.shape[1:])

    def load(self, probes: Probes) -> np.ndarray:
        return self.vectors(self.samples, probes.rows)

    def mated(self, probes: Probes, loaded: np.ndarray, mates: Testers) -> tuple[np.ndarray, np.ndarray]:
        best, compared = np.full(len(probes), np.nan), np.zeros(len(probes), bool)
        probe_norms, probe_offsets = norms(loaded, self.metric), self._offsets(self.offsets, probes.rows)
        for first, stop in mates.cuts(self.slab_templates):
            slab = mates.span(first, stop)
            vectors = self.vectors(self.gallery[0], slab.rows)
            slab_norms = norms(vectors, self.metric)
            offsets = self._offsets(self.gallery[-1], slab.rows)
            singly = np.arange(len(vectors) + 1)
            for probe, template in mated_pairs(probes, slab, first):
                scores = exact_scores(
                    loaded, probe_norms, vectors, slab_norms, singly, self.metric,
                    probe_offsets, offsets, probe, template,
                )  # fmt: skip
                np.fmax.at(best, probe, scores)
                compared[probe] = True
        return best, compared

    def tiles(self, probes: Probes, loaded: np.ndarray, testers: Testers) -> Iterator[Tile]:
        probe_norms, probe_offsets = norms(loaded, self.metric), self._offsets(self.offsets, probes.rows)
        centre, buffer, last_scale = self._centre(loaded, probe_norms), np.empty(0, np.float32), 0.0
        for first, stop in testers.cuts(self.slab_templates):
            slab = testers.span(first, stop)
            vectors, offsets = self.vectors(self.gallery[0], slab.rows), self._offsets(self.gallery[-1], slab.rows)
            slab_norms = norms(vectors, self.metric)
            if (scale := self._scale(np.concatenate([probe_norms, slab_norms]))) != last_scale:
                left, last_scale = self._screening(loaded, probe_norms, probe_offsets, centre, scale, _PROBES), scale
            for low, high in slab.cuts(TILE_TEMPLATES):
                starts = slab.starts[low : high + 1]
                own = slice(starts[0], starts[-1])
                right = self._screening(vectors[own], slab_norms[own], offsets[own], centre, scale, _TEMPLATES)
                error, units, width = self._error(left, right, scale), self._units(scale), len(right.vectors)
                if self.offsets:
                    error, units = self._after_offsets(error, units, np.abs(probe_offsets) + np.abs(offsets[own]).max())
                height = min(TILE_PROBES, max(1, _MOST_TILE_SCORES // width))
                if len(buffer) < height * width:
                    buffer = np.empty(height * width, np.float32)
                for top in range(0, len(loaded), height):
                    rows = slice(top, top + height)
                    out = buffer[: len(loaded[rows]) * width].reshape(-1, width)
                    self._multiply(left, rows, right, out)
                    if self.offsets and self.metric != COSINE:  # Under cosine, the product has subtracted them.
                        scaled = ((units.scale * each).astype("f4") for each in (probe_offsets[rows], offsets[own]))
                        subtract_offsets(out, *scaled, self.metric == EUCLIDEAN)
                    exact = partial(
                        exact_scores, loaded[rows], probe_norms[rows], vectors, slab_norms, starts, self.metric,
                        probe_offsets[rows], offsets,
                    )  # fmt: skip
                    yield Tile(top, first + low, per_tester(out, starts - starts[0]), error[rows], units, exact)

    def between(self, down: np.ndarray, across: np.ndarray) -> Iterator[Tile]:
        """The tiles of two sets of vectors that are in memory."""
        held: Any = _InMemory(across)
        each = np.arange(len(across))
        columns, rows = Testers(each, np.arange(len(across) + 1), each), Probes(*[np.arange(len(down))] * 3)
        return replace(self, samples=held, gallery=(held,)).tiles(rows, down, columns)

    def _offsets(self, array: StoredArray | None, rows: np.ndarray) -> np.ndarray:
        return array.read(rows) if self.offsets and array else np.zeros(len(rows))

    def _after_offsets(self, error: np.ndarray, units: Units, sizes: np.ndarray) -> tuple[np.ndarray, Units]:
        """Roots differ by at most the root of the difference. The rest allows for rounding in the subtraction."""
        if units.squared:
            error, units = np.sqrt(error), Units(math.sqrt(units.scale))
        return 1.25 * error + (self._width + 8) * 2.0**-23 * units.scale * sizes, units

    def _multiply(self, left: Screening, rows: slice, right: Screening, out: np.ndarray) -> None:
        np.matmul(left.vectors[rows], right.vectors.T, out=out)

    def vectors(self, array: StoredArray, rows: np.ndarray) -> np.ndarray:
        dtype = np.result_type(array.dtype, np.float32).newbyteorder("=")
        return np.ascontiguousarray(array.read(rows), dtype).reshape(len(rows), self._width)

    def _centre(self, vectors: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Distances do not depend on the origin, and float32 loses least when it is among the vectors."""
        some = np.flatnonzero(~np.isnan(lengths))[:128]
        if self.metric == DOT or not len(some):
            return np.zeros(self._width)
        return np.median(vectors[some] * self._factors(lengths[some])[:, None], axis=0)

    def _factors(self, lengths: np.ndarray) -> np.ndarray:
        """What to multiply each vector by: 1, or for cosine 1 / length. It is NaN if the vector cannot be compared."""
        return 1 / lengths if self.metric == COSINE else lengths * 0 + 1

    def _scale(self, lengths: np.ndarray) -> float:
        """A power of two that puts the longest vector near the top of float32's range, with room to square it."""
        longest = 1.0 if self.metric == COSINE else np.fmax.reduce(lengths, initial=1e-130)
        return 2.0 ** (50 - math.frexp(longest)[1])

    def _units(self, scale: float) -> Units:
        # The cosine of two unit vectors is 1 minus half of their squared distance.
        if self.metric == EUCLIDEAN:
            return Units(scale * scale / 2, 0.0, True)
        return Units(scale * scale, float(self.metric == COSINE), False)

    def _screening(
        self, vectors: np.ndarray, lengths: np.ndarray, offsets: np.ndarray, centre: np.ndarray, scale: float, side: int
    ) -> Screening:
        half_square_at = -1 if self.metric == DOT else side
        found = Screening(*screening_vectors(vectors, self._factors(lengths), centre, scale, half_square_at))
        if self.offsets and self.metric == COSINE:
            found.vectors[:, self._width + side] -= scale * scale * offsets
        return found

    def _error(self, left: Screening, right: Screening, scale: float) -> np.ndarray:
        """Each probe's error bound. A float32 sum of n products errs by at most γ(n) times the sum of their sizes."""
        probe_lengths, longest = left.lengths, right.lengths.max()
        terms = self._width + 8  # Two more columns, and the rounding of the factors themselves.
        sizes = probe_lengths * longest if self.metric == DOT else (probe_lengths + longest) ** 2 / 2
        float64_error = terms * 2.0**-50 * scale * scale if self.metric == COSINE else 0.0
        underflow = terms * 2.0**-120 * (1 + probe_lengths + longest)
        return terms / (2**24 - terms) * sizes + float64_error + underflow


@dataclass(frozen=True)
class Quantised(Embeddings):
    """Multiplies in int8 if this processor gains by it, and goes over to float32 if too many pairs need rescoring."""

    always: bool = False  # Even where it is slower.

    def tiles(self, probes: Probes, loaded: np.ndarray, testers: Testers) -> Iterator[Tile]:
        done = 0
        if (self.always or int8.is_fast()) and int8.exact_level():
            rescored: list[int] = []
            for tile in super().tiles(probes, loaded, testers):
                if tile.first_tester > done:
                    done, share = tile.first_tester, sum(rescored) / len(loaded) / (tile.first_tester - done)
                    rescored.clear()
                    # Many pairs are rescored at the start of any scan, while the lists of best testers fill.
                    if share > MOST_RESCORED * (1 + 32768 / done) and not self.always:
                        break
                yield replace(tile, exact=partial(_counted, tile.exact, rescored))
            else:
                return
        in_float32 = Embeddings(self.samples, self.gallery, self.metric, self.offsets)
        for tile in in_float32.tiles(probes, loaded, testers.span(done, len(testers))):
            yield replace(tile, first_tester=done + tile.first_tester)

    def _screening(
        self, vectors: np.ndarray, lengths: np.ndarray, offsets: np.ndarray, centre: np.ndarray, scale: float, side: int
    ) -> Screening:
        floats, level = super()._screening(vectors, lengths, offsets, centre, scale, side), int8.exact_level()
        rounded = quantise(floats.vectors, self._width, level, level if side == _PROBES else 0)
        if side == _TEMPLATES:  # The product takes unsigned rows and signed columns.
            rounded = rounded._replace(codes=np.ascontiguousarray(rounded.codes.view(np.int8).T))
        halves = np.zeros(len(vectors), "f4") if self.metric == DOT else floats.vectors[:, self._width + side].copy()
        return floats._replace(int8=rounded, half_squares=halves)

    def _multiply(self, left: Screening, rows: slice, right: Screening, out: np.ndarray) -> None:
        int8.product(left.int8.codes[rows], right.int8.codes, int8.exact_level(), out.view(np.int32))
        dequantise(out, left.int8.step[rows], left.half_squares[rows], right.int8.step, right.half_squares)

    def _error(self, left: Screening, right: Screening, scale: float) -> np.ndarray:
        """If rounding gives a = â + r and b = b̂ + s, then a·b − â·b̂ is r·b + â·s: at most ‖r‖‖b‖ + ‖â‖‖s‖."""
        residual = left.int8.residual
        rounding = residual * right.lengths.max() + (left.lengths + residual) * right.int8.residual.max()
        return super()._error(left, right, scale) + (1.001 * rounding + 2.0**-90)


def _counted(exact: Callable[..., np.ndarray], counts: list[int], rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    counts.append(len(rows))
    return exact(rows, columns)
