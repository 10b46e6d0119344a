"""Tiles from embeddings: a float32 matrix product made in cache and never stored.

Tiles from embeddings, screened by an int8 product whose error is bounded by the quantisation's residuals.

With a = â + r and b = b̂ + s, a·b − â·b̂ is r·b + â·s, and so at most ‖r‖‖b‖ + ‖â‖‖s‖ in size.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from riskscale.data.arrays import StoredArray
from riskscale.scan.index import Probes, Testers
from riskscale.scan.kernels import int8
from riskscale.scan.kernels.lanes import LANES
from riskscale.scan.kernels.tally import Units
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
from riskscale.scan.sources import Tile

# Rows that are a power of two apart compete for the same sets of the cache, which slows the product.
TILE_PROBES, TILE_TEMPLATES = 1024, 2048 + LANES
_SLAB_VALUES = 1 << 22


class Screening(NamedTuple):
    vectors: np.ndarray
    lengths: np.ndarray


Multiply = Callable[[slice, np.ndarray], np.ndarray]  # Some probes by the templates, into a buffer.
# Given the probes and then some templates: how to multiply them, and each probe's error beyond float32's own.
Product = Callable[[Screening], Callable[[Screening], tuple[Multiply, np.ndarray | float]]]


def _float32_product(left: Screening) -> Callable[[Screening], tuple[Multiply, float]]:
    return lambda right: (lambda rows, out: np.matmul(left.vectors[rows], right.vectors.T, out=out), 0.0)


@dataclass(frozen=True)
class Embeddings:
    samples: StoredArray
    gallery: tuple[StoredArray, ...]
    metric: int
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

    def with_gallery(self, gallery: tuple[StoredArray, ...]) -> Self:
        return replace(self, gallery=gallery)

    def load(self, probes: Probes) -> np.ndarray:
        return self._vectors(self.samples, probes.rows)

    def mated(self, probes: Probes, loaded: np.ndarray, mates: Testers) -> tuple[np.ndarray, np.ndarray]:
        best, compared = np.full(len(probes), np.nan), np.zeros(len(probes), bool)
        probe_norms = norms(loaded, self.metric)
        for first, stop in mates.cuts(self.slab_templates):
            slab = mates.span(first, stop)
            vectors = self._vectors(self.gallery[0], slab.rows)
            having = np.flatnonzero((first <= probes.mate) & (probes.mate < stop))
            pairs = replace(slab, rows=np.arange(len(vectors))).take(probes.mate[having] - first)
            probe = np.repeat(having, np.diff(pairs.starts))
            counts = probes.sample[probe] != pairs.sample
            singly = np.arange(len(vectors) + 1)
            scores = exact_scores(
                loaded, probe_norms, vectors, norms(vectors, self.metric), singly, self.metric,
                probe[counts], pairs.rows[counts],
            )  # fmt: skip
            np.fmax.at(best, probe[counts], scores)
            compared[probe[counts]] = True
        return best, compared

    def tiles(self, probes: Probes, loaded: np.ndarray, testers: Testers) -> Iterator[Tile]:
        return self._tiles(loaded, testers, _float32_product)

    def _tiles(self, loaded: np.ndarray, testers: Testers, product: Product) -> Iterator[Tile]:
        probe_norms = norms(loaded, self.metric)
        centre, buffer, last_scale = self._centre(loaded, probe_norms), np.empty(0, np.float32), 0.0
        for first, stop in testers.cuts(self.slab_templates):
            slab = testers.span(first, stop)
            vectors = self._vectors(self.gallery[0], slab.rows)
            slab_norms = norms(vectors, self.metric)
            if (scale := self._scale(np.concatenate([probe_norms, slab_norms]))) != last_scale:
                left, last_scale = self._screening(loaded, probe_norms, centre, scale, 0), scale
                against, units = product(left), self._units(scale)
            for low, high in slab.cuts(TILE_TEMPLATES):
                starts = slab.starts[low : high + 1]
                columns = slice(starts[0], starts[-1])
                right = self._screening(vectors[columns], slab_norms[columns], centre, scale, 1)
                (multiply, error), width = against(right), len(right.vectors)
                slack = self._slack(left.lengths, right.lengths.max(), scale) + error
                if len(buffer) < TILE_PROBES * width:
                    buffer = np.empty(TILE_PROBES * width, np.float32)
                for top in range(0, len(loaded), TILE_PROBES):
                    rows = slice(top, top + TILE_PROBES)
                    out = buffer[: len(loaded[rows]) * width].reshape(-1, width)
                    exact = partial(
                        exact_scores, loaded[rows], probe_norms[rows], vectors, slab_norms, starts, self.metric
                    )
                    yield Tile(
                        top, first + low, per_tester(multiply(rows, out), starts - starts[0]), slack[rows], units, exact
                    )

    def _vectors(self, array: StoredArray, rows: np.ndarray) -> np.ndarray:
        dtype = np.result_type(array.dtype, np.float32).newbyteorder("=")
        return np.ascontiguousarray(array.read(rows), dtype).reshape(len(rows), self._width)

    def _centre(self, vectors: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Distances do not depend on the origin, and float32 loses least when it is among the vectors."""
        some = np.flatnonzero(~np.isnan(lengths))[:128]
        if self.metric == DOT or not len(some):
            return np.zeros(self._width)
        return np.median(vectors[some] * self._factors(lengths[some])[:, None], axis=0)

    def _factors(self, lengths: np.ndarray) -> np.ndarray:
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
        self, vectors: np.ndarray, lengths: np.ndarray, centre: np.ndarray, scale: float, side: int
    ) -> Screening:
        half_square_at = -1 if self.metric == DOT else side
        return Screening(*screening_vectors(vectors, self._factors(lengths), centre, scale, half_square_at))

    def _slack(self, probe_lengths: np.ndarray, longest: float, scale: float) -> np.ndarray:
        """A sum of n float32 products, in any order, errs by at most γ(n) times the sum of their sizes."""
        terms = self._width + 8  # Two more columns, and the rounding of the factors themselves.
        sizes = probe_lengths * longest if self.metric == DOT else (probe_lengths + longest) ** 2 / 2
        float64_error = terms * 2.0**-50 * scale * scale if self.metric == COSINE else 0.0
        underflow = terms * 2.0**-120 * (1 + probe_lengths + longest)
        return terms / (2**24 - terms) * sizes + float64_error + underflow


WIDTHS = range(96, 16385)  # Narrower products cost less than their rescoring; wider ones could overflow int32.
MOST_RESCORED = 0.035  # Past this share of the pairs, float32 is quicker.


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
