"""Count the bits that are set in both of two binary codes (their *overlap*), summed in registers.

An overlap is to bits what a product is to numbers, and Hamming distances follow from it:

    differing bits = bits set in the probe + bits set in the template − 2 × overlap

One call of ``count_block`` scores a strip of 4 probes against a *group* of 64 templates. A *step* takes the next byte
of each code, and every template has a lane of 8 bits to itself. Both sides are stored as the steps read them:

    probes      [strip][step][probe]      bytes
    templates   [group][step][template]   bytes

Arm, and x86 from Ice Lake and Zen 4 on, count the bits of every lane in one instruction. AVX2 cannot, but it can look
up every lane in a table of 16 bytes. So there a probe's byte picks two tables, which hold the overlap of its low and of
its high four bits with each of the 16 values that a template can have in their place.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature, signature

from riskscale.scan.kernels import kernel
from riskscale.scan.kernels.codes import aligned
from riskscale.scan.kernels.instructions import features
from riskscale.scan.kernels.lanes import Arguments, Definition, declared, intrinsic, repeated
from riskscale.scan.kernels.product import EmittedArray

STRIP_PROBES = 4  # Their sums take half of the registers of AVX2, and the operands need the rest.
GROUP_TEMPLATES = 64
_RUN_STEPS = 31  # A step adds up to 8 to a lane, so a lane must be emptied after this many.
_TABLE_LANES = 32  # One instruction of AVX2 looks up so many.
_BYTE = ir.IntType(8)
_INT32 = ir.IntType(32)
_FLOAT = ir.FloatType()


class Overlaps(NamedTuple):
    """A value is ``unit * overlap + probe_shift + template_shift``."""

    unit: np.float32
    tables: np.ndarray  # From `lookup_tables`.
    probe_bytes: np.ndarray  # (strip, step, probe)
    probe_shift: np.ndarray  # (strip × probe,)
    template_bytes: np.ndarray  # (group, step, template)
    template_shift: np.ndarray  # (group × template,)


class BitOperands(NamedTuple):
    """A score is the value of ``differing`` or, with masks, that divided by the value of ``valid``."""

    differing: Overlaps  # Negated, so that higher is better.
    valid: Overlaps
    valid_counts: np.ndarray  # (row of a strip, column): a buffer, which has no rows unless there are masks.


def lookup_tables() -> np.ndarray:
    """As (four bits of a probe, lane). There are none if this processor has a quicker way to count, or no other."""
    if "avx2" not in features() or "avx512bitalg" in features():
        return np.empty((0, _TABLE_LANES), np.uint8)
    tables = aligned((16, _TABLE_LANES), np.uint8)
    of_template = np.arange(_TABLE_LANES) % 16  # Each half of a register is looked up in a table of its own.
    tables[:] = np.bitwise_count(np.arange(16)[:, None] & of_template)
    return tables


def by_step(code_bytes: np.ndarray, together: int) -> np.ndarray:
    """From (code, byte) to (strip or group, step, code). The codes must fill whole strips or groups."""
    in_blocks = code_bytes.reshape(-1, together, code_bytes.shape[1])
    laid_out = aligned((len(in_blocks), code_bytes.shape[1], together), np.uint8)
    laid_out[:] = in_blocks.transpose(0, 2, 1)
    return laid_out


@kernel
def score_strip(operands: BitOperands, strip: int, out: np.ndarray) -> None:
    _count_strip(operands.differing, strip, out)
    if len(operands.valid_counts):
        _count_strip(operands.valid, strip, operands.valid_counts)
        for i in range(len(out)):
            scores = out[i]
            valid_counts = operands.valid_counts[i]
            for j in range(len(operands.valid.template_shift)):
                scores[j] /= valid_counts[j]  # With no valid bit in common, that is 0 / 0, or NaN.


@kernel
def _count_strip(overlaps: Overlaps, strip: int, out: np.ndarray) -> None:
    for group in range(len(overlaps.template_bytes)):
        count_block(overlaps, strip, group, out)


@intrinsic
def count_block(
    _: Context, overlaps_type: types.NamedTuple, strip_type: types.Integer, group_type: types.Integer, out_type: Any
) -> Definition:
    """Write the values of one strip of probes against one group of templates, into that group's columns of ``out``."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Arguments) -> None:
        overlaps, strip, group, out = arguments
        unit, *values = cgutils.unpack_tuple(builder, overlaps)
        arrays = {
            name: EmittedArray(context, builder, array_type, value)
            for name, array_type, value in zip(Overlaps._fields[1:], overlaps_type[1:], values, strict=True)
        }
        arrays["out"] = EmittedArray(context, builder, out_type, out)
        table_count, _lanes = arrays["tables"].shape
        has_tables = builder.icmp_signed(">", table_count, table_count.type(0))
        with builder.if_else(has_tables) as (with_tables, without_tables):
            with with_tables:
                if "avx2" in features():
                    _LookedUp(builder, arrays, strip, group).emit(unit)
            with without_tables:
                _Counted(builder, arrays, strip, group).emit(unit)

    return signature(types.none, overlaps_type, types.intp, types.intp, out_type), emit


class _Counted:
    """Writes the instructions of ``count_block``. Its Python loops run once, and so are unrolled in the result."""

    lanes = GROUP_TEMPLATES  # Of a vector, which LLVM splits into as many registers as it takes.

    def __init__(
        self, builder: ir.IRBuilder, arrays: dict[str, EmittedArray], strip: ir.Value, group: ir.Value
    ) -> None:
        self.builder = builder
        self.arrays = arrays
        self.strip = strip
        self.group = group
        self.bytes_type = ir.VectorType(_BYTE, self.lanes)
        self.totals_type = ir.VectorType(_INT32, self.lanes)
        self.values_type = ir.VectorType(_FLOAT, self.lanes)
        self.first_columns = range(0, GROUP_TEMPLATES, self.lanes)  # Of the vectors that lie across a group.

    def emit(self, unit: ir.Value) -> None:
        builder = self.builder
        totals = self._zeroed_variables(self.totals_type)
        _, steps, _ = self.arrays["probe_bytes"].shape
        run_steps = steps.type(_RUN_STEPS)
        with cgutils.for_range_slice(builder, steps.type(0), steps, run_steps) as (first_step, _):
            steps_left = builder.sub(steps, first_step)
            steps_in_run = builder.select(builder.icmp_signed("<", steps_left, run_steps), steps_left, run_steps)
            for total, sums in zip(totals, self._sums_of_run(first_step, steps_in_run), strict=True):
                self._add(total, builder.zext(builder.load(sums), self.totals_type))
        self._store_values(totals, unit)

    def _sums_of_run(self, first_step: ir.Value, steps: ir.Value) -> list[ir.Value]:
        builder = self.builder
        sums = self._zeroed_variables(self.bytes_type)
        builder.assume(builder.icmp_signed(">", steps, steps.type(0)))
        with cgutils.for_range(builder, steps) as loop:
            step = builder.add(first_step, loop.index)
            templates = [
                self._load(self.arrays["template_bytes"].pointer(self.group, step, column), self.bytes_type)
                for column in self.first_columns
            ]
            overlaps = []
            for row in range(STRIP_PROBES):
                probe = builder.load(self.arrays["probe_bytes"].pointer(self.strip, step, row))
                overlaps += [self._overlap(probe, vector) for vector in templates]
            for variable, overlap in zip(sums, overlaps, strict=True):
                self._add(variable, overlap)
        return sums

    def _overlap(self, probe: ir.Value, templates: ir.Value) -> ir.Value:
        """Of one byte with each lane."""
        set_in_both = self.builder.and_(repeated(self.builder, probe, self.lanes), templates)
        return declared(self.builder, f"llvm.ctpop.v{self.lanes}i8", self.bytes_type, [set_in_both])

    def _store_values(self, totals: list[ir.Value], unit: ir.Value) -> None:
        builder = self.builder
        units = repeated(builder, unit, self.lanes)
        first_probe = builder.mul(self.strip, cgutils.intp_t(STRIP_PROBES))
        first_template = builder.mul(self.group, cgutils.intp_t(GROUP_TEMPLATES))
        for number, total in enumerate(totals):
            row, vector = divmod(number, len(self.first_columns))
            probe = builder.add(first_probe, cgutils.intp_t(row))
            column = builder.add(first_template, cgutils.intp_t(self.first_columns[vector]))
            probe_shift = repeated(builder, builder.load(self.arrays["probe_shift"].pointer(probe)), self.lanes)
            template_shifts = self._load(self.arrays["template_shift"].pointer(column), self.values_type)
            overlap = builder.sitofp(builder.load(total), self.values_type)
            shifts = builder.fadd(probe_shift, template_shifts)
            values = declared(builder, f"llvm.fmuladd.v{self.lanes}f32", self.values_type, [overlap, units, shifts])
            out = builder.bitcast(self.arrays["out"].pointer(row, column), self.values_type.as_pointer())
            builder.store(values, out, align=1)

    def _zeroed_variables(self, vector_type: ir.VectorType) -> list[ir.Value]:
        """A place for each vector of each probe, which the compiler turns into a register if it has one to spare."""
        count = STRIP_PROBES * len(self.first_columns)
        return [cgutils.alloca_once_value(self.builder, ir.Constant(vector_type, None)) for _ in range(count)]

    def _add(self, variable: ir.Value, value: ir.Value) -> None:
        self.builder.store(self.builder.add(self.builder.load(variable), value), variable)

    def _load(self, pointer: ir.Value, vector_type: ir.VectorType) -> ir.Value:
        return self.builder.load(self.builder.bitcast(pointer, vector_type.as_pointer()), align=1)


class _LookedUp(_Counted):
    """The same with tables. LLVM sees that the halves of a byte are needed several times, and splits each once."""

    lanes = _TABLE_LANES

    def _overlap(self, probe: ir.Value, templates: ir.Value) -> ir.Value:
        builder = self.builder
        overlaps = []
        for probe_half, template_halves in zip(self._halves(probe), self._halves(templates), strict=True):
            table_number = builder.zext(probe_half, cgutils.intp_t)
            first_table = builder.bitcast(self.arrays["tables"].pointer(0, 0), self.bytes_type.as_pointer())
            table = builder.load(builder.gep(first_table, [table_number]), align=1)
            overlaps.append(declared(builder, "llvm.x86.avx2.pshuf.b", self.bytes_type, [table, template_halves]))
        return builder.add(*overlaps)

    def _halves(self, value: ir.Value) -> tuple[ir.Value, ir.Value]:
        """The low and the high four bits of a byte, or of each lane."""
        low = self.builder.and_(value, ir.Constant(value.type, 0x0F))
        high = self.builder.lshr(value, ir.Constant(value.type, 4))
        return low, high
