"""Approximate scores of embeddings, each with a proven bound on its error.

``InFloat32`` multiplies with BLAS, and ``InInt8`` rounds the vectors further, which is quicker but rougher. Both work
in a ``Frame`` that makes every metric a matrix product.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from riskscale.scan.kernels.codes import Codes, aligned, limits_of, probe_layout, quantise, template_layout
from riskscale.scan.kernels.instructions import INSTRUCTIONS, Instructions
from riskscale.scan.kernels.lanes import LANES
from riskscale.scan.kernels.product import Operands
from riskscale.scan.kernels.strips import GAP, WORD, Product, Screen, in_layers, subtract_offsets
from riskscale.scan.kernels.tally import Units
from riskscale.scan.kernels.vectors import (
    COSINE,
    DOT,
    EUCLIDEAN,
    NO_HALF_SQUARE,
    Vectors,
    per_tester,
    screening_vectors,
)

TILE_PROBES = 1024  # In float32.
# Not a power of two: rows that far apart compete for the same lines of cache, which slows the product.
TILE_TEMPLATES = 2048 + LANES
_MOST_TILE_SCORES = 1 << 22  # A tester is never split, so a float32 tile with a very large one takes fewer probes.
# An int8 tile is wide, since each row costs some time to start. But every strip reads the codes of all its templates,
# which should therefore stay in the second cache.
_INT8_TILE_TEMPLATES = 4096
_TILE_CODES = 1 << 19  # Bytes.
_CENTRING_PROBES = 128  # Their median is the centre.
_LONGEST_EXPONENT = 50  # Of two. The longest vector is scaled to this, which leaves float32 room to square it.
_LEAST_LENGTH = 1e-130  # Keeps the square of the scale within float64.
_MARGIN = 1.001  # A factor on the error of the codes, since their product is scaled in float32.
_UNDERFLOW = 2.0**-90  # The most that is lost if the product of two units underflows.
_PROBES = 0  # The sides of a product.
_TEMPLATES = 1


class Scaled(NamedTuple):
    """Vectors in a frame."""

    values: np.ndarray  # float32, with the extra columns of `screening_vectors`.
    lengths: np.ndarray
    shifts: np.ndarray  # What the extra columns add to each of the vector's products.
    offsets: np.ndarray


class Approximation(NamedTuple):
    """The scores of some probes, from ``first_probe`` on, and a bound on the error of each probe's."""

    first_probe: int
    screen: Screen
    error: np.ndarray


@dataclass(frozen=True)
class Frame:
    """The origin and the scale at which vectors are multiplied.

    Except under the dot metric, a pair's product is made minus half of its squared distance. For unit vectors, that is
    the cosine less 1. Distances do not depend on the origin, and rounding loses least when that is among the vectors.
    """

    metric: int
    is_normalised: bool
    centre: np.ndarray
    scale: float  # A power of two.

    @classmethod
    def around(cls, probes: Vectors, metric: int, *, is_normalised: bool) -> Self:
        some = np.flatnonzero(~np.isnan(probes.norms))[:_CENTRING_PROBES]
        centre = np.zeros(probes.values.shape[1])
        if metric != DOT and len(some):
            centre = np.median(probes.values[some] * _factors(probes.norms[some], metric)[:, None], axis=0)
        return cls(metric, is_normalised, centre, scale_for(probes, metric))

    @property
    def width(self) -> int:
        return len(self.centre)

    @property
    def subtracts_offsets_later(self) -> bool:
        """Under cosine, the product subtracts them itself."""
        return self.is_normalised and self.metric != COSINE

    @property
    def takes_roots(self) -> bool:
        """Offsets are subtracted from distances, and not from their squares."""
        return self.is_normalised and self.metric == EUCLIDEAN

    @property
    def units(self) -> Units:
        squared_scale = self.scale * self.scale
        if self.metric != EUCLIDEAN:
            return Units(squared_scale, offset=float(self.metric == COSINE))
        if self.takes_roots:
            return Units(math.sqrt(squared_scale / 2))
        return Units(squared_scale / 2, squared=True)

    def scaled(self, vectors: Vectors, side: int) -> Scaled:
        factors = _factors(vectors.norms, self.metric)
        half_square_at = NO_HALF_SQUARE if self.metric == DOT else side
        values, lengths = screening_vectors(vectors.values, factors, self.centre, self.scale, half_square_at)
        shifts = np.zeros(len(values), np.float32) if self.metric == DOT else values[:, self.width + side]
        if self.is_normalised and self.metric == COSINE:
            shifts -= self.units.scale * vectors.offsets
        return Scaled(values, lengths, shifts, vectors.offsets)

    def later_offsets(self, vectors: Scaled) -> np.ndarray:
        """In the units of a tile."""
        return (self.units.scale * vectors.offsets).astype(np.float32)

    def error(self, probes: Scaled, templates: Scaled) -> np.ndarray:
        """Each probe's bound for float32, in the units of a tile.

        A float32 sum of n products errs by at most γ(n) = n / (2²⁴ − n) times the sum of their sizes.
        """
        longest = templates.lengths.max()
        terms = self.width + 8  # Two more columns, and the rounding of the factors themselves.
        sizes = probes.lengths * longest if self.metric == DOT else (probes.lengths + longest) ** 2 / 2
        float32_error = terms / (2**24 - terms) * sizes
        float64_error = terms * 2.0**-50 * self.scale * self.scale if self.metric == COSINE else 0.0
        underflow = terms * 2.0**-120 * (1 + probes.lengths + longest)
        error = float32_error + float64_error + underflow
        if not self.is_normalised:
            return error

        if self.takes_roots:  # Two roots differ by at most the root of the difference.
            error = np.sqrt(error)
        # The rest allows for rounding in the root and in the subtraction.
        offset_sizes = np.abs(probes.offsets) + np.abs(templates.offsets).max()
        return 1.25 * error + terms * 2.0**-23 * self.units.scale * offset_sizes


def scale_for(vectors: Vectors, metric: int) -> float:
    """The greatest scale at which neither these vectors nor their offsets can overflow."""
    offset_sizes = np.abs(vectors.offsets)
    offsets_as_lengths = np.sqrt(offset_sizes) if metric == DOT else offset_sizes
    lengths = np.fmax(vectors.norms, offsets_as_lengths)
    longest = 1.0 if metric == COSINE else np.fmax.reduce(lengths, initial=_LEAST_LENGTH)
    _, exponent = math.frexp(longest)
    return 2.0 ** (_LONGEST_EXPONENT - exponent)


def _factors(norms: np.ndarray, metric: int) -> np.ndarray:
    """What to multiply each vector by: 1, or for cosine 1 / length. It is NaN if the vector cannot be compared."""
    return 1 / norms if metric == COSINE else np.where(np.isnan(norms), np.nan, 1.0)


class InFloat32:
    """Multiplies some probes by one set of templates after another. Each tile overwrites the one before."""

    def __init__(self, frame: Frame, probes: Vectors) -> None:
        self.frame = frame
        self.tile_templates = TILE_TEMPLATES
        self._probes = frame.scaled(probes, _PROBES)
        self._buffer = np.empty(0, np.float32)

    def against(self, vectors: Vectors, starts: np.ndarray) -> Iterator[Approximation]:
        """Tester ``t`` has the templates from ``starts[t]`` up to ``starts[t + 1]``."""
        frame = self.frame
        templates = frame.scaled(vectors, _TEMPLATES)
        error = frame.error(self._probes, templates)
        width = len(templates.values)
        height = min(TILE_PROBES, max(1, _MOST_TILE_SCORES // width))
        if len(self._buffer) < height * width:
            self._buffer = np.empty(height * width, np.float32)
        for top in range(0, len(error), height):
            rows = slice(top, top + height)
            probes = self._probes.values[rows]
            scores = self._buffer[: len(probes) * width].reshape(-1, width)
            np.matmul(probes, templates.values.T, out=scores)
            if frame.subtracts_offsets_later:
                probe_offsets = frame.later_offsets(self._probes)[rows]
                subtract_offsets(scores, probe_offsets, frame.later_offsets(templates), frame.takes_roots)
            yield Approximation(top, per_tester(scores, starts), error[rows])


class InInt8:
    """The same, but one tile has all the probes, and its scores are worked out only as they are screened."""

    def __init__(self, frame: Frame, probes: Vectors, instructions: Instructions) -> None:
        self.frame = frame
        self.tile_templates = min(_INT8_TILE_TEMPLATES, WORD * max(1, _TILE_CODES // frame.width // WORD))
        self._instructions = instructions
        self._limits = limits_of(instructions, frame.width)
        self._probes = frame.scaled(probes, _PROBES)

        count = len(probes.values)
        in_whole_strips = np.append(np.arange(count), np.full(-count % instructions.rows, GAP))
        codes, self._probe_shift = self._rounded(self._probes, in_whole_strips)
        self._probe_words, self._probe_starts = probe_layout(codes.codes, instructions, self._limits)
        self._probe_unit = codes.unit * 2**self._limits.dropped_bits
        error_of_total = self._limits.runs * self._limits.run_error
        self._probe_error_of_total = error_of_total * np.nan_to_num(codes.unit[:count].astype(np.float64))
        self._probe_residual = codes.residual[:count]

    def against(self, vectors: Vectors, starts: np.ndarray) -> Iterator[Approximation]:
        frame = self.frame
        templates = frame.scaled(vectors, _TEMPLATES)
        layers = in_layers(starts)
        codes, shifts = self._rounded(templates, layers.templates)
        operands = Operands(
            instructions=INSTRUCTIONS.index(self._instructions),
            dropped_bits=self._limits.dropped_bits,
            probe_words=self._probe_words,
            probe_starts=self._probe_starts,
            probe_unit=self._probe_unit,
            probe_shift=self._probe_shift,
            template_codes=template_layout(codes.codes, self._instructions, self._limits),
            template_unit=codes.unit,
            template_shift=shifts,
        )
        probe_offsets = column_offsets = np.empty(0, np.float32)
        if frame.subtracts_offsets_later:
            probe_offsets = frame.later_offsets(self._probes)
            column_offsets = frame.later_offsets(templates)[layers.templates]
        by_template = self._strip(len(layers.templates))
        product = Product(
            operands=operands,
            layers=layers,
            probe_offsets=probe_offsets,
            column_offsets=column_offsets,
            takes_roots=frame.takes_roots,
            by_template=by_template,
            by_tester=by_template if len(layers.templates) == layers.width else self._strip(layers.width),
            shape=(len(self._probe_residual), len(starts) - 1),
        )
        yield Approximation(0, product, frame.error(self._probes, templates) + self._rounding(templates, codes))

    def _rounded(self, vectors: Scaled, order: np.ndarray) -> tuple[Codes, np.ndarray]:
        """The codes and the shifts of the vectors at these positions. A GAP gives NaN scores."""
        codes, unit, residual = quantise(vectors.values, self.frame.width, self._limits)
        shifts = vectors.shifts
        if self.frame.takes_roots:  # So that a score is the distance between the two rounded vectors.
            squared_lengths = np.einsum("ij,ij->i", codes, codes, dtype=np.float64) * np.square(unit, dtype=np.float64)
            shifts = (-squared_lengths / 2).astype(np.float32)
        unit = np.where(order == GAP, np.float32(np.nan), unit[order])
        return Codes(codes.take(order, axis=0), unit, residual[order]), shifts[order]

    def _rounding(self, templates: Scaled, codes: Codes) -> np.ndarray:
        """Each probe's bound on the error from rounding to codes, which gives a = â + r and b = b̂ + s.

        a·b − â·b̂ is r·b + â·s, and so at most ‖r‖‖b‖ + ‖â‖‖s‖. ‖a − b‖ and ‖â − b̂‖ differ by at most ‖r‖ + ‖s‖.
        The bits that are dropped from the sums add a little more.
        """
        from_dropped_bits = self._probe_error_of_total * np.fmax.reduce(codes.unit, initial=0) + _UNDERFLOW
        if self.frame.takes_roots:  # A tile holds the root of half the squared distance.
            from_codes = (self._probe_residual + codes.residual.max()) / math.sqrt(2)
            return _MARGIN * (from_codes + np.sqrt(from_dropped_bits))
        rounded_lengths = self._probes.lengths + self._probe_residual
        from_codes = self._probe_residual * templates.lengths.max() + rounded_lengths * codes.residual.max()
        return _MARGIN * (from_codes + from_dropped_bits)

    def _strip(self, columns: int) -> np.ndarray:
        return aligned((self._instructions.rows, columns + LANES), np.float32)
