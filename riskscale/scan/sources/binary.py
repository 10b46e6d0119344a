"""Tiles from binary codes, which are compared by Hamming distance.

Without masks or offsets, a tile's scores are whole numbers that float32 holds exactly. Its error is then zero, and the
scan counts ties without scoring them again.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from riskscale.inputs.bits import Packing, packing_of
from riskscale.inputs.schema import Input
from riskscale.scan.kernels import overlap
from riskscale.scan.kernels.codes import aligned
from riskscale.scan.kernels.hamming import exact_distances
from riskscale.scan.kernels.lanes import LANES
from riskscale.scan.kernels.overlap import GROUP_TEMPLATES, STRIP_PROBES, BitOperands, Overlaps, by_step
from riskscale.scan.kernels.strips import GAP, WORD, Product, as_array, in_layers
from riskscale.scan.kernels.tally import Tile, Units
from riskscale.scan.kernels.vectors import Vectors
from riskscale.scan.sources.features import Features, Slab
from riskscale.storage.arrays import StoredArray

_WORD_BYTES = 8
# A tile is wide, since each row costs some time to start. But every strip reads all of its templates, which should
# therefore stay in the second cache.
_TILE_TEMPLATES = 4096
_TILE_BYTES = 1 << 18
_ARRAY_PROBES = 1024  # In a tile that is held whole.
_COST_OF_SCREENING = 0.15  # In the units of `cost`.
_COST_OF_BYTE = 0.004
_OVERLAPS_WITH_MASKS = 3  # Two for the bits that differ, and one for those that are valid.
_ROUNDING = 2.0**-22  # Of the sizes of a score and its offsets. It allows for four operations in float32.


class _Side(NamedTuple):
    """Probes or templates, laid out for ``overlap``."""

    differing: np.ndarray
    valid: np.ndarray
    shift: np.ndarray  # NaN for a gap or a failed capture.


@dataclass(frozen=True)
class BinaryCodes(Features):
    """With masks, ``masks`` goes with ``samples``, and the second array of ``gallery`` with its first."""

    _: KW_ONLY
    packing: Packing
    masks: StoredArray | None = None

    @property
    def bits(self) -> int:
        return math.prod(self.samples.shape[1:]) * self.packing.codes.bits

    @property
    def cost(self) -> float:
        return _COST_OF_SCREENING + _COST_OF_BYTE * self._counted_bytes

    @property
    def width(self) -> int:
        saved_bytes = math.prod(self.samples.shape[1:]) * self.samples.dtype.itemsize
        return math.ceil(saved_bytes * (2 if self.masks else 1) / 4)

    @property
    def _code_bytes(self) -> int:
        return math.ceil(self.bits / 8)

    @property
    def _code_words(self) -> int:
        return math.ceil(self._code_bytes / _WORD_BYTES)

    @property
    def _counted_bytes(self) -> int:
        return self._code_bytes * (_OVERLAPS_WITH_MASKS if self.masks else 1)

    def vectors(self, array: StoredArray, rows: np.ndarray) -> np.ndarray:
        masks = self.gallery[1] if self.masks and array is self.gallery[0] else self.masks
        return self._packed(array.read(rows), masks.read(rows) if masks else None)

    def vectors_of(self, other: Input) -> np.ndarray:
        self.packing.check_same(packing_of(other))
        source = replace(self, packing=replace(self.packing, name=other.name))
        return source._packed(other.variables[other.main].whole(), other.mask.whole() if other.mask else None)

    def _packed(self, codes: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        """From the values as they are saved to the rows that ``kernels.hamming`` describes."""
        packing = self.packing
        code_bytes, is_failed = packing.packed(packing.codes, codes.reshape(len(codes), -1))
        vectors = np.zeros((len(codes), self._code_words * (1 if masks is None else 2) + 1), np.uint64)
        valid_bits = np.full(len(codes), self.bits)
        if masks is not None:
            assert packing.masks is not None
            mask_bytes, _ = packing.packed(packing.masks, masks.reshape(len(masks), -1))
            self._mask_bytes(vectors)[:] = mask_bytes
            code_bytes = code_bytes & mask_bytes
            valid_bits = np.bitwise_count(vectors).sum(axis=1)
        self._bytes(vectors)[:] = code_bytes
        vectors[:, -1] = valid_bits
        vectors[is_failed] = 0
        return vectors

    def lengths(self, vectors: np.ndarray) -> np.ndarray:
        """As if each valid bit were ±1."""
        valid_bits = vectors[:, -1]
        return np.where(valid_bits > 0, np.sqrt(valid_bits), np.nan)

    def arrays_between(self, down: np.ndarray, across: np.ndarray) -> Iterator[Tile]:
        for top in range(0, len(down), _ARRAY_PROBES):
            for tile in self.between(down[top : top + _ARRAY_PROBES], across):
                yield replace(tile, first_probe=top, screen=as_array(tile.screen))

    def _exact(
        self, probes: Vectors, templates: Vectors, starts: np.ndarray, rows: np.ndarray, testers: np.ndarray
    ) -> np.ndarray:
        return exact_distances(probes, templates, starts, self.masks is not None, rows, testers)

    def _tiles(self, searching: Vectors, slabs: Iterable[Slab]) -> Iterator[Tile]:
        count = len(searching.values)
        in_whole_strips = np.append(np.arange(count), np.full(-count % STRIP_PROBES, GAP))
        probes = self._laid_out(searching, in_whole_strips, are_probes=True)
        tile_templates = min(_TILE_TEMPLATES, WORD * max(1, _TILE_BYTES // self._counted_bytes // WORD))
        for slab in slabs:
            for first_tester, templates, starts in slab.cuts(tile_templates):
                product = self._product(searching, probes, templates, starts)
                exact = partial(self._exact, searching, templates, starts)
                yield Tile(0, first_tester, product, self._error(searching, templates), Units(), exact)

    def _product(self, searching: Vectors, probes: _Side, templates: Vectors, starts: np.ndarray) -> Product:
        layers = in_layers(starts)
        columns = len(layers.templates)
        operands = self._operands(probes, self._laid_out(templates, layers.templates, are_probes=False))
        probe_offsets = column_offsets = np.empty(0, np.float32)
        if self.offsets:
            probe_offsets = searching.offsets.astype(np.float32)
            column_offsets = templates.offsets.astype(np.float32)[layers.templates]
        by_template = _strip(columns)
        return Product(
            operands=operands,
            layers=layers,
            probe_offsets=probe_offsets,
            column_offsets=column_offsets,
            takes_roots=False,
            by_template=by_template,
            by_tester=by_template if columns == layers.width else _strip(layers.width),
            shape=(len(searching.values), len(starts) - 1),
        )

    def _operands(self, probes: _Side, templates: _Side) -> BitOperands:
        tables = overlap.lookup_tables()
        unit = np.float32(-1 if self.masks else 2)
        valid_counts = _strip(len(templates.shift))
        return BitOperands(
            differing=Overlaps(unit, tables, probes.differing, probes.shift, templates.differing, templates.shift),
            valid=Overlaps(np.float32(1), tables, probes.valid, probes.shift, templates.valid, templates.shift),
            valid_counts=valid_counts if self.masks else valid_counts[:0],
        )

    def _laid_out(self, vectors: Vectors, order: np.ndarray, *, are_probes: bool) -> _Side:
        """The codes at these positions."""
        together = STRIP_PROBES if are_probes else GROUP_TEMPLATES
        values = vectors.values[order]
        ones = self._bytes(values)
        shift = np.zeros(len(order), np.float32)
        shift[(order == GAP) | np.isnan(vectors.norms[order])] = np.nan
        if not self.masks:
            shift -= np.bitwise_count(values[:, :-1]).sum(axis=1, dtype=np.float32)
            laid_out = by_step(ones, together)
            return _Side(differing=laid_out, valid=laid_out, shift=shift)

        # Two valid bits differ where a probe's one meets a template's zero, or its zero a template's one.
        valid = self._mask_bytes(values)
        zeros = valid & ~ones
        differing = np.hstack([ones, zeros] if are_probes else [zeros, ones])
        return _Side(differing=by_step(differing, together), valid=by_step(valid, together), shift=shift)

    def _error(self, probes: Vectors, templates: Vectors) -> np.ndarray:
        if not self.masks and not self.offsets:
            return np.zeros(len(probes.values))
        greatest_distance = 1 if self.masks else self.bits
        return _ROUNDING * (greatest_distance + np.abs(probes.offsets) + np.abs(templates.offsets).max())

    def _bytes(self, vectors: np.ndarray) -> np.ndarray:
        """A view of the codes."""
        return vectors.view(np.uint8)[:, : self._code_bytes]

    def _mask_bytes(self, vectors: np.ndarray) -> np.ndarray:
        first = self._code_words * _WORD_BYTES
        return vectors.view(np.uint8)[:, first : first + self._code_bytes]


def _strip(columns: int) -> np.ndarray:
    return aligned((STRIP_PROBES, columns + LANES), np.float32)
