"""SIMD operations on sixteen floats (*lanes*) at a time, for use inside numba kernels.

    values = load(row, 32)  # row[32:48]
    mask = values > fill(threshold)  # A uint16, with one bit for each lane.

The compiler will not turn a comparison into a bit mask by itself, nor vectorise a sum whose order is fixed, so these
functions emit LLVM's portable vector instructions directly. None of them checks bounds.

Each *intrinsic* runs while a kernel is compiled. It is given the types of its arguments, and returns its signature and
a function ``emit``, which writes its instructions. If it returns None, it does not take arguments of those types.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context, Signature, signature
from numba.extending import models, overload, register_model

LANES = 16
_INT32 = ir.IntType(32)
# The arguments of llvm.prefetch that follow the address.
_FOR_READING = _INT32(0)
_INTO_L2 = _INT32(2)
_AS_DATA = _INT32(1)

Arguments = Sequence[ir.Value]
Emit = Callable[[BaseContext, ir.IRBuilder, Signature, Arguments], ir.Value | None]
Definition = tuple[Signature, Emit]
Instruction = Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]

# An intrinsic is defined on types but called with values, less its first argument. A type checker cannot follow that.
intrinsic: Any = extending.intrinsic


class Lanes(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    """Tells numba that ``Lanes`` is an LLVM vector."""

    def __init__(self, manager: DataModelManager, lanes_type: Lanes) -> None:
        element_type = manager.lookup(lanes_type.dtype).get_value_type()
        super().__init__(manager, lanes_type, ir.VectorType(element_type, LANES))


def _address(
    context: BaseContext, builder: ir.IRBuilder, array_type: types.Array, array: ir.Value, offset: ir.Value
) -> ir.Value:
    """A pointer to the lanes that start at this flat position of the array."""
    first_element = context.make_array(array_type)(context, builder, array).data
    element_at_offset = builder.gep(first_element, [offset])
    vector_type = context.get_value_type(Lanes(array_type.dtype))
    return builder.bitcast(element_at_offset, vector_type.as_pointer())


def _shuffle(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, order: list[int]) -> ir.Value:
    """The lanes at the positions ``order``, where those of ``second`` are numbered after those of ``first``."""
    positions = ir.Constant(ir.VectorType(_INT32, LANES), order)
    return builder.shuffle_vector(first, second, positions)


def _name_for(function: str, lanes: ir.Value) -> str:
    """Such as ``llvm.sqrt.v16f32``."""
    return f"{function}.v{LANES}{lanes.type.element.intrinsic_name}"


def repeated(builder: ir.IRBuilder, value: ir.Value, lanes: int) -> ir.Value:
    """A vector with this value in every lane."""
    zeros = ir.Constant(ir.VectorType(value.type, lanes), None)
    in_first_lane = builder.insert_element(zeros, value, _INT32(0))
    first_lane_everywhere = ir.Constant(ir.VectorType(_INT32, lanes), None)
    return builder.shuffle_vector(in_first_lane, zeros, first_lane_everywhere)


def declared(builder: ir.IRBuilder, name: str, result_type: ir.Type, arguments: Arguments) -> ir.Value:
    """Call one of LLVM's own functions."""
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)


@intrinsic
def load(_: Context, array_type: types.Array, offset_type: types.Integer) -> Definition | None:
    """The sixteen values from this flat position of a contiguous array."""
    if array_type.layout != "C":
        return None

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Arguments) -> ir.Value:
        array, offset = arguments
        address = _address(context, builder, array_type, array, offset)
        return builder.load(address, align=1)

    return signature(Lanes(array_type.dtype), array_type, types.intp), emit


@intrinsic
def store(_: Context, array_type: types.Array, offset_type: types.Integer, lanes_type: Lanes) -> Definition | None:
    """Write sixteen values at this flat position of a contiguous array."""
    if array_type.layout != "C":
        return None

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Arguments) -> None:
        array, offset, lanes = arguments
        address = _address(context, builder, array_type, array, offset)
        builder.store(lanes, address, align=1)

    return signature(types.none, array_type, types.intp, Lanes(array_type.dtype)), emit


@intrinsic
def prefetch(_: Context, array_type: types.Array, offset_type: types.Integer) -> Definition:
    """Start to bring this position into cache. It may lie beyond the array."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Arguments) -> None:
        array, offset = arguments
        address = _address(context, builder, array_type, array, offset)
        untyped_address = builder.bitcast(address, cgutils.voidptr_t)
        declared(builder, "llvm.prefetch.p0", ir.VoidType(), [untyped_address, _FOR_READING, _INTO_L2, _AS_DATA])

    return signature(types.none, array_type, types.intp), emit


@intrinsic
def fill(_: Context, value_type: types.Float) -> Definition:
    """The value in every lane."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Arguments) -> ir.Value:
        [value] = arguments
        return repeated(builder, value, LANES)

    return signature(Lanes(value_type), value_type), emit


@intrinsic
def widen(_: Context, lanes_type: Lanes) -> Definition:
    """The same values in float64."""
    wide_type = Lanes(types.float64)

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Arguments) -> ir.Value:
        [lanes] = arguments
        if lanes_type == wide_type:
            return lanes
        return builder.fpext(lanes, context.get_value_type(wide_type))

    return signature(wide_type, lanes_type), emit


@intrinsic
def root(_: Context, lanes_type: Lanes) -> Definition:
    """The square root of each lane. A negative lane gives 0, and NaN stays NaN."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Arguments) -> ir.Value:
        [lanes] = arguments
        zeros = ir.Constant(lanes.type, None)
        is_negative = builder.fcmp_ordered("<", lanes, zeros)
        clamped = builder.select(is_negative, zeros, lanes)
        return declared(builder, _name_for("llvm.sqrt", lanes), lanes.type, [clamped])

    return signature(lanes_type, lanes_type), emit


@intrinsic
def multiply_add(_: Context, lanes_type: Lanes, factor_type: Lanes, term_type: Lanes) -> Definition:
    """``lanes * factor + term``, in one instruction where there is one. So the last bit depends on the processor."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Arguments) -> ir.Value:
        lanes = arguments[0]
        return declared(builder, _name_for("llvm.fmuladd", lanes), lanes.type, arguments)

    return signature(lanes_type, lanes_type, lanes_type, lanes_type), emit


@intrinsic
def total(_: Context, lanes_type: Lanes) -> Definition:
    """The sum of the lanes, added in an order that is the same on every processor."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Arguments) -> ir.Value:
        [sums] = arguments
        for distance in (8, 4, 2, 1):  # Each round adds the lanes in pairs, until every lane holds the whole sum.
            partners = [lane ^ distance for lane in range(LANES)]
            sums = builder.fadd(sums, _shuffle(builder, sums, sums, partners))
        return builder.extract_element(sums, _INT32(0))

    return signature(lanes_type.dtype, lanes_type), emit


@intrinsic
def insert_sorted(_: Context, list_type: Lanes, value_type: Lanes) -> Definition:
    """Insert a value, given as ``fill(value)``, into a descending list, and drop the least. NaN changes nothing."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Arguments) -> ir.Value:
        descending, new = arguments
        # Lane k becomes max(descending[k], min(descending[k - 1], new)). The first lane has only `new` before it.
        previous = _shuffle(builder, descending, new, [LANES, *range(LANES - 1)])
        is_after_new = builder.fcmp_ordered("<", previous, new)
        candidate = builder.select(is_after_new, previous, new)
        is_displaced = builder.fcmp_ordered(">", candidate, descending)
        return builder.select(is_displaced, candidate, descending)

    return signature(list_type, list_type, list_type), emit


def _define_operator(
    python_operator: Callable[..., object], instruction: Instruction, result_type: types.Type | None = None
) -> None:
    """Make a Python operator on two ``Lanes`` compile to the instruction. By default, the result is ``Lanes`` too."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Arguments) -> ir.Value:
        first, second = arguments
        return instruction(builder, first, second)

    @intrinsic
    def operation(_: Context, first_type: Lanes, second_type: Lanes) -> Definition:
        return signature(result_type or first_type, first_type, first_type), emit

    @overload(python_operator)
    def _(first, second):  # type: ignore[no-untyped-def]  # numba wants both signatures alike.
        if isinstance(first, Lanes) and first == second:
            return lambda first, second: operation(first, second)
        return None


def _bit_mask(comparison: str, builder: ir.IRBuilder, first: ir.Value, second: ir.Value) -> ir.Value:
    flag_of_each_lane = builder.fcmp_ordered(comparison, first, second)
    return builder.bitcast(flag_of_each_lane, ir.IntType(LANES))


_define_operator(operator.gt, partial(_bit_mask, ">"), types.uint16)
_define_operator(operator.ge, partial(_bit_mask, ">="), types.uint16)
_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)


@intrinsic
def put_marks(_: Context, words_type: types.Array, step_type: types.Integer, mask_type: types.Integer) -> Definition:
    """Write the mask of one comparison into an array of wider words, as its ``step``-th sixteen bits."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Arguments) -> None:
        words, step, mask = arguments
        first_word = context.make_array(words_type)(context, builder, words).data
        first_mask = builder.bitcast(first_word, mask.type.as_pointer())
        builder.store(mask, builder.gep(first_mask, [step]))

    return signature(types.none, words_type, types.intp, types.uint16), emit


@intrinsic
def set_bits(_: Context, word_type: types.Integer) -> Definition:
    """How many bits are set."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Arguments) -> ir.Value:
        [word] = arguments
        return builder.ctpop(word)  # Counts the bits that are set.

    return signature(types.int64, types.uint64), emit


@intrinsic
def lowest_bit(_: Context, word_type: types.Integer) -> Definition:
    """The position of the lowest bit that is set."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Arguments) -> ir.Value:
        [word] = arguments
        is_undefined_for_zero = cgutils.false_bit
        return builder.cttz(word, is_undefined_for_zero)  # Counts the trailing zeros.

    return signature(types.int64, types.uint64), emit


@intrinsic
def without_lowest_bit(_: Context, word_type: types.Integer) -> Definition:
    """``word & (word - 1)``, which clears the lowest bit that is set."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Arguments) -> ir.Value:
        [word] = arguments
        one_less = builder.sub(word, word.type(1))
        return builder.and_(word, one_less)

    return signature(types.uint64, types.uint64), emit
