"""The product of probes and templates as 8-bit integers (*codes*), summed in registers.

One call of ``multiply_block`` scores a few probes against a *group* of templates. With AVX2, that is 6 by 32:

                             templates 0 to 15             templates 16 to 31
                           ┌──────┬──────┬───┬──────┐    ┌──────┬───┬──────┐
     one step of codes     │ a b  │ a b  │ … │ a b  │    │ a b  │ … │ a b  │    2 registers, loaded
                           └──────┴──────┴───┴──────┘    └──────┴───┴──────┘
     probe 0 │ x y x y │     +ax+by +ax+by  …  +ax+by      +ax+by  …  +ax+by
     probe 1 │ x y x y │     +ax+by +ax+by  …  +ax+by      +ax+by  …  +ax+by    12 registers of sums
        ⋮                                                                       that stay where they are
     probe 5 │ x y x y │     +ax+by +ax+by  …  +ax+by      +ax+by  …  +ax+by
               a word, copied to every lane

A *step* takes the next two features (a b of a template, x y of a probe), or the next four with VNNI. Both sides are
stored in the order in which the steps read them:

    probes      [strip][run][step][probe]               words of 32 bits
    templates   [group][run][step][template][feature]   bytes

The instruction wants one side unsigned, so a template's codes are raised by a constant. A probe's sums start at minus
what that adds. Without VNNI the sums have 16 bits, and may wrap on the way. ``codes`` keeps each *run* of features so
short that its true sum fits, so wrapping does no harm. To add up the runs, each first drops its last few bits.

Last, the sums are scaled to float32 scores, while they are still in registers.
"""

from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature, signature

from riskscale.scan.kernels.instructions import INSTRUCTIONS, REGISTERS_ACROSS, Instructions, available
from riskscale.scan.kernels.lanes import Arguments, Definition, declared, intrinsic, repeated

_INT32 = ir.IntType(32)
_FLOAT = ir.FloatType()
Registers = list[list[ir.Value]]  # For each probe of a block, those that lie across it.


class Operands(NamedTuple):
    """A score is ``probe_unit * template_unit * (the total of their runs) + probe_shift + template_shift``."""

    instructions: int  # Their position in INSTRUCTIONS.
    dropped_bits: int  # From each run's sum.
    probe_words: np.ndarray  # (strip, run, step, probe)
    probe_starts: np.ndarray  # (strip, run, probe): what the sums start from.
    probe_unit: np.ndarray  # (strip × probe,)
    probe_shift: np.ndarray
    template_codes: np.ndarray  # (group, run, step, template × feature)
    template_unit: np.ndarray  # (group × template,)
    template_shift: np.ndarray


@intrinsic
def multiply_block(
    _: Context, operands_type: types.NamedTuple, strip_type: types.Integer, group_type: types.Integer, out_type: Any
) -> Definition:
    """Score one strip of probes against one group of templates, into that group's columns of ``out``."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Arguments) -> None:
        operands, strip, group, out = arguments
        number, dropped_bits, *values = cgutils.unpack_tuple(builder, operands)
        arrays = {
            name: EmittedArray(context, builder, array_type, value)
            for name, array_type, value in zip(Operands._fields[2:], operands_type[2:], values, strict=True)
        }
        arrays["out"] = EmittedArray(context, builder, out_type, out)
        for instructions in available():
            is_chosen = builder.icmp_signed("==", number, number.type(INSTRUCTIONS.index(instructions)))
            with builder.if_then(is_chosen):
                _Block(builder, instructions, arrays, strip, group).emit(dropped_bits)

    return signature(types.none, operands_type, types.intp, types.intp, out_type), emit


class EmittedArray:
    """An array, as the instructions that are being written see it. Nothing checks bounds."""

    def __init__(self, context: BaseContext, builder: ir.IRBuilder, array_type: types.Array, value: ir.Value) -> None:
        self._context = context
        self._builder = builder
        self._type = array_type
        self._fields = context.make_array(array_type)(context, builder, value)
        self.shape = cgutils.unpack_tuple(builder, self._fields.shape)

    def pointer(self, *position: ir.Value | int) -> ir.Value:
        indices = [cgutils.intp_t(each) if isinstance(each, int) else each for each in position]
        return cgutils.get_item_pointer(self._context, self._builder, self._type, self._fields, indices)


class _Block:
    """Writes the instructions of ``multiply_block``. Its Python loops run once, and so are unrolled in the result."""

    def __init__(
        self,
        builder: ir.IRBuilder,
        instructions: Instructions,
        arrays: dict[str, EmittedArray],
        strip: ir.Value,
        group: ir.Value,
    ) -> None:
        self.builder = builder
        self.instructions = instructions
        self.arrays = arrays
        self.strip = strip
        self.group = group
        self.sums_type = ir.VectorType(ir.IntType(instructions.sum_bits), instructions.lanes)
        self.scores_type = ir.VectorType(_FLOAT, instructions.lanes)

    def emit(self, dropped_bits: ir.Value) -> None:
        has_short_sums = self.instructions.sum_bits == 16
        totals = self._sum_of_all_runs(dropped_bits) if has_short_sums else self._sum_of_run(cgutils.intp_t(0))
        self._store_scores(totals)

    def _sum_of_all_runs(self, dropped_bits: ir.Value) -> Registers:
        builder = self.builder
        bits = repeated(builder, builder.trunc(dropped_bits, self.sums_type.element), self.instructions.lanes)
        zeros = ir.Constant(self.sums_type, None)
        totals = self._variables([zeros] * self.instructions.rows)
        _, runs, _, _ = self.arrays["probe_words"].shape
        with self._loop(runs) as run:
            for row_totals, row_sums in zip(totals, self._sum_of_run(run.index), strict=True):
                for total, sums in zip(row_totals, row_sums, strict=True):
                    shortened = builder.ashr(sums, bits)
                    builder.store(builder.add(builder.load(total), shortened), total)
        return self._values(totals)

    def _sum_of_run(self, run: ir.Value) -> Registers:
        builder = self.builder
        starts = self.arrays["probe_starts"].pointer(self.strip, run, 0)
        sums = self._variables([self._word_in_every_lane(starts, row) for row in range(self.instructions.rows)])
        _, _, steps, _ = self.arrays["probe_words"].shape
        with self._loop(steps) as step:
            words = self.arrays["probe_words"].pointer(self.strip, run, step.index, 0)
            codes = self.arrays["template_codes"].pointer(self.group, run, step.index, 0)
            templates = self._across(codes, self.sums_type)
            for row, row_sums in enumerate(sums):
                probe = self._word_in_every_lane(words, row)
                for variable, template in zip(row_sums, templates, strict=True):
                    builder.store(self._multiply_add(builder.load(variable), template, probe), variable)
        return self._values(sums)

    def _multiply_add(self, sums: ir.Value, unsigned: ir.Value, signed: ir.Value) -> ir.Value:
        builder = self.builder
        name = self.instructions.intrinsic
        if self.instructions.sum_bits == 32:  # VNNI adds to the sums itself.
            return declared(builder, name, sums.type, [sums, unsigned, signed])
        bytes_type = ir.VectorType(ir.IntType(8), self.instructions.register_bits // 8)
        operands = [builder.bitcast(unsigned, bytes_type), builder.bitcast(signed, bytes_type)]
        return builder.add(sums, declared(builder, name, sums.type, operands))

    def _store_scores(self, totals: Registers) -> None:
        builder = self.builder
        first_row = builder.mul(self.strip, cgutils.intp_t(self.instructions.rows))
        first_column = builder.mul(self.group, cgutils.intp_t(self.instructions.columns))
        template_units = self._across(self.arrays["template_unit"].pointer(first_column), self.scores_type)
        template_shifts = self._across(self.arrays["template_shift"].pointer(first_column), self.scores_type)
        for row, row_totals in enumerate(totals):
            probe = builder.add(first_row, cgutils.intp_t(row))
            probe_unit = self._float_in_every_lane(self.arrays["probe_unit"].pointer(probe))
            probe_shift = self._float_in_every_lane(self.arrays["probe_shift"].pointer(probe))
            out = self.arrays["out"].pointer(row, first_column)
            for register, total in enumerate(row_totals):
                product = builder.sitofp(total, self.scores_type)
                unit = builder.fmul(probe_unit, template_units[register])
                shift = builder.fadd(probe_shift, template_shifts[register])
                scaled = builder.fmul(product, unit, flags=["contract"])  # The two may become one instruction.
                scores = builder.fadd(scaled, shift, flags=["contract"])
                builder.store(scores, self._register_at(out, self.scores_type, register), align=1)

    def _loop(self, count: ir.Value) -> AbstractContextManager[cgutils.Loop]:
        """It runs at least once. Allowing for no turn at all would make LLVM move registers to memory."""
        self.builder.assume(self.builder.icmp_signed(">", count, count.type(0)))
        return cgutils.for_range(self.builder, count)

    def _variables(self, first_of_row: list[ir.Value]) -> Registers:
        """Places for the sums, which the compiler turns into registers."""
        return [
            [cgutils.alloca_once_value(self.builder, first) for _ in range(REGISTERS_ACROSS)] for first in first_of_row
        ]

    def _values(self, variables: Registers) -> Registers:
        return [[self.builder.load(variable) for variable in row] for row in variables]

    def _register_at(self, pointer: ir.Value, vector_type: ir.VectorType, register: int) -> ir.Value:
        first_register = self.builder.bitcast(pointer, vector_type.as_pointer())
        return self.builder.gep(first_register, [_INT32(register)])

    def _across(self, pointer: ir.Value, vector_type: ir.VectorType) -> list[ir.Value]:
        """A lane for each template of the group."""
        pointers = [self._register_at(pointer, vector_type, register) for register in range(REGISTERS_ACROSS)]
        return [self.builder.load(each, align=1) for each in pointers]

    def _word_in_every_lane(self, words: ir.Value, row: int) -> ir.Value:
        """A word holds a lane of 16 bits twice, since a processor can spread a word as it loads it, but not less."""
        word = self.builder.load(self.builder.gep(words, [_INT32(row)]))
        register = repeated(self.builder, word, self.instructions.register_bits // 32)
        return self.builder.bitcast(register, self.sums_type)

    def _float_in_every_lane(self, pointer: ir.Value) -> ir.Value:
        return repeated(self.builder, self.builder.load(pointer), self.instructions.lanes)
