"""Processor instructions and allocations for compiled kernels, as numba's own code generators."""

from __future__ import annotations

import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _allocator(zeroed: bool) -> Any:
    def typed(_: Any, shape: Any, dtype: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
            from numba.np import arrayobj  # slow to import, and needed only to compile

            parsed = arrayobj._parse_empty_args(context, builder, signature, given)
            array = arrayobj._empty_nd_impl(context, builder, *parsed)
            if zeroed:
                cgutils.memset(builder, array.data, builder.mul(array.itemsize, array.nitems), 0)
            return array._getvalue()

        return types.Array(dtype.dtype, getattr(shape, "count", 1), "C")(shape, dtype), generate

    return intrinsic(typed)


# As NumPy's, which numba would compile as functions of their own, in 0.1 s for each type.
empty, zeros = _allocator(False), _allocator(True)


@intrinsic
def trailing_zeros(_: Any, word: Any) -> Any:
    """The position of the lowest bit that is set."""
    return word(word), lambda _, builder, __, given: builder.cttz(given[0], ir.IntType(1)(1))


@intrinsic
def ones(_: Any, word: Any) -> Any:
    """The number of bits that are set."""
    return word(word), lambda _, builder, __, given: builder.ctpop(given[0])


@intrinsic
def pick(_: Any, condition: Any, yes: Any, no: Any) -> Any:
    """`yes if condition else no` without a branch, for conditions that cannot be guessed."""

    def generate(_: Any, builder: Any, __: Any, given: Any) -> Any:
        chosen = builder.select(*given)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return yes(types.boolean, yes, yes), generate


@intrinsic
def compare_and_swap(_: Any, array: Any, index: Any, old: Any, new: Any) -> Any:
    """In one atomic step, set `array[index]` to `new` if it is `old`. Returns whether it was."""

    def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
        item = builder.gep(context.make_array(array)(context, builder, given[0]).data, [given[1]])
        return builder.extract_value(builder.cmpxchg(item, *given[2:], "monotonic"), 1)

    return types.boolean(array, types.uintp, array.dtype, array.dtype), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` into the cache. Any index is safe."""

    def generate(context: Any, builder: Any, _: Any, given: Any) -> None:
        byte, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        data = context.make_array(array)(context, builder, given[0]).data
        item = builder.gep(data, [context.cast(builder, given[1], index, types.uintp)])
        signature = ir.FunctionType(ir.VoidType(), [byte, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", [byte], signature)
        builder.call(function, [builder.bitcast(item, byte), number(0), number(3), number(1)])

    return types.void(array, index), generate


@intrinsic
def big_endian_word(_: Any, array: Any, index: Any) -> Any:
    """Eight bytes of an array, from any index, as a number that sorts as the bytes do."""

    def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
        start = builder.gep(context.make_array(array)(context, builder, given[0]).data, [given[1]])
        word = builder.load(builder.bitcast(start, ir.IntType(64).as_pointer()), align=1)
        return builder.bswap(word) if sys.byteorder == "little" else word

    return types.uint64(array, types.intp), generate


@intrinsic
def copy_16_bytes(_: Any, target: Any, to: Any, source: Any, start: Any) -> Any:
    """`target[to : to + 16] = source[start : start + 16]`, for arrays of bytes."""

    def generate(context: Any, builder: Any, _: Any, given: Any) -> None:
        def address(kind: Any, array: Any, index: Any) -> Any:
            item = builder.gep(context.make_array(kind)(context, builder, array).data, [index])
            return builder.bitcast(item, ir.VectorType(ir.IntType(8), 16).as_pointer())

        run = builder.load(address(source, *given[2:]), align=1)
        builder.store(run, address(target, *given[:2]), align=1)

    return types.void(target, types.intp, source, types.intp), generate


def _run(context: Any, builder: Any, kind: Any, array: Any, index: Any, length: int) -> Any:
    """A pointer to the `index`-th run of so many float64 numbers in a contiguous array."""
    data = context.make_array(kind)(context, builder, array).data
    item = builder.gep(data, [builder.mul(index, index.type(length))])
    return builder.bitcast(item, ir.VectorType(ir.DoubleType(), length).as_pointer())


@intrinsic
def load_run(_: Any, lanes: Any, array: Any, index: Any) -> Any:
    """`array.reshape(-1, len(lanes))[index]` as a tuple, which no later store can change."""
    result = types.UniTuple(types.float64, len(lanes))

    def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
        run = builder.load(_run(context, builder, array, given[1], given[2], len(lanes)), align=8)
        items = [builder.extract_element(run, ir.IntType(32)(k)) for k in range(len(lanes))]
        return context.make_tuple(builder, result, items)

    return result(lanes, array, types.intp), generate


@intrinsic
def add_run(_: Any, lanes: Any, target: Any, at: Any, factor: Any, source: Any, index: Any) -> Any:
    """`target[at] += factor * source[index]` for such runs, in vector registers."""

    def generate(context: Any, builder: Any, _: Any, given: Any) -> None:
        into = _run(context, builder, target, given[1], given[2], len(lanes))
        run = builder.load(_run(context, builder, source, given[4], given[5], len(lanes)), align=8)
        factors = run.type(None)
        for k in range(len(lanes)):
            factors = builder.insert_element(factors, given[3], ir.IntType(32)(k))
        term = builder.fmul(factors, run, flags=["contract"])
        builder.store(builder.fadd(builder.load(into, align=8), term, flags=["contract"]), into, 8)

    return types.void(lanes, target, types.intp, types.float64, source, types.intp), generate
