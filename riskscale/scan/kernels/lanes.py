"""SIMD operations on sixteen floats (*lanes*) at a time, for use inside numba kernels.

    values = load(row, 32)  # row[32:48]
    mask = values > fill(threshold)  # A uint16, with one bit for each lane.

The compiler will not turn a comparison into a bit mask by itself, nor vectorise a sum whose order is fixed, so these
functions emit LLVM's portable vector instructions directly. Each returns its numba signature and a function that
generates its code. None of them checks bounds.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

LANES = 16
_INDEX = ir.IntType(32)
intrinsic: Any = extending.intrinsic  # Callers leave out the first argument, which a type checker cannot see.


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), LANES))


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    element = builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])
    return builder.bitcast(element, context.get_value_type(Lanes(array_type.dtype)).as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INDEX, LANES), order))


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """The sixteen values from this flat position of a contiguous array."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=1)

    return (Lanes(array.dtype)(array, types.intp), emit) if array.layout == "C" else None


@intrinsic
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=1)

    return (types.none(array, types.intp, Lanes(array.dtype)), emit) if array.layout == "C" else None


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to bring this position into cache. It may lie beyond the array."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *values), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INDEX(0), _INDEX(2), _INDEX(1)])  # For reading, into L2, as data.

    return types.none(array, types.intp), emit


@intrinsic
def fill(_: Any, value: Any) -> Any:
    """The value in every lane."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        empty = ir.Constant(context.get_value_type(Lanes(value)), None)
        return _shuffle(builder, builder.insert_element(empty, values[0], _INDEX(0)), empty, [0] * LANES)

    return Lanes(value)(value), emit


@intrinsic
def widen(_: Any, lanes: Any) -> Any:
    """The same values in float64."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide = context.get_value_type(signature.return_type)
        return values[0] if lanes.dtype == types.float64 else builder.fpext(values[0], wide)

    return Lanes(types.float64)(lanes), emit


@intrinsic
def root(_: Any, lanes: Any) -> Any:
    """The square root of each lane. A negative lane gives 0, and NaN stays NaN."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        [value] = values
        zero, name = ir.Constant(value.type, None), f"llvm.sqrt.v{LANES}f{lanes.dtype.bitwidth}"
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(value.type, [value.type]), name)
        return builder.call(function, [builder.select(builder.fcmp_ordered("<", value, zero), zero, value)])

    return lanes(lanes), emit


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes, added in an order that is the same on every processor."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        [value] = values
        for half in (8, 4, 2, 1):
            value = builder.fadd(value, _shuffle(builder, value, value, [k ^ half for k in range(LANES)]))
        return builder.extract_element(value, _INDEX(0))

    return lanes.dtype(lanes), emit


@intrinsic
def insert_sorted(_: Any, descending: Any, value: Any) -> Any:
    """Insert a value, given as ``fill(value)``, into a descending list, and drop the least. NaN changes nothing."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kept, new = values
        before = _shuffle(builder, kept, new, [LANES, *range(LANES - 1)])
        lesser = builder.select(builder.fcmp_ordered("<", before, new), before, new)
        return builder.select(builder.fcmp_ordered(">", lesser, kept), lesser, kept)

    return descending(descending, descending), emit


def _define(symbol: Callable[..., Any], instruction: Callable[..., Any], result: Any = None) -> None:
    """Make a Python operator on two ``Lanes`` compile to ``instruction(builder, first, second)``."""

    @intrinsic
    def operation(_: Any, first: Any, second: Any) -> Any:
        return (result or first)(first, first), lambda context, builder, _, values: instruction(builder, *values)

    @overload(symbol)
    def _(first, second):  # type: ignore[no-untyped-def]  # numba wants both signatures alike.
        if isinstance(first, Lanes) and first == second:
            return lambda first, second: operation(first, second)
        return None


def _bit_mask(comparison: str, builder: Any, first: Any, second: Any) -> Any:
    return builder.bitcast(builder.fcmp_ordered(comparison, first, second), ir.IntType(LANES))


_define(operator.gt, partial(_bit_mask, ">"), types.uint16)
_define(operator.ge, partial(_bit_mask, ">="), types.uint16)
_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)


@intrinsic
def set_bits(_: Any, word: Any) -> Any:
    return word(word), lambda context, builder, _, values: builder.ctpop(values[0])


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, _, values: builder.cttz(values[0], ir.IntType(1)(0))
