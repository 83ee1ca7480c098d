"""Products of a CSR matrix, and of its transpose, with a block of vectors that fills a register.

A block is a C-ordered array of exactly `len(lanes)` columns, in float32 or float64, and the sums
are made in that type. One row of it is one load, so eight vectors cost little more than one.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hama_ops.kernels.intrinsics import load_run
from hama_ops.kernels.jit import row_kernel
from hama_ops.kernels.spmv import row_sums

LINE = 64  # bytes


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array that starts on a cache line, so that no short row lies across two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.zeros(size + LINE, np.uint8)
    return room[-room.ctypes.data % LINE :][:size].view(dtype).reshape(shape)


@intrinsic
def _row_spread(_: Any, factors: Any, indices: Any, values: Any, into: Any, *span: Any) -> Any:
    """`into[indices[e]] += values[e] * factors` for e in `range(*span)`. `factors` is a tuple."""
    packed, count, number = types.StarArgTuple.from_types(span), len(factors), ir.IntType(32)

    def generate(context: Any, builder: Any, _: Any, given: Any) -> None:
        vector = ir.VectorType(context.get_value_type(into.dtype), count)
        kinds = indices, values, into
        data = [
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip(kinds, given[1:], strict=False)
        ]
        first, last = (
            context.cast(builder, end, kind, types.intp)
            for end, kind in zip(cgutils.unpack_tuple(builder, given[4]), packed, strict=True)
        )
        run = vector(None)
        for lane, factor in enumerate(cgutils.unpack_tuple(builder, given[0])):
            run = builder.insert_element(run, factor, number(lane))
        with cgutils.for_range(builder, last, start=first) as loop:
            row, value = (
                context.cast(builder, builder.load(builder.gep(at, [loop.index])), kind.dtype, to)
                for at, kind, to in zip(data, kinds, (types.intp, into.dtype), strict=False)
            )
            value = builder.insert_element(vector(None), value, number(0))
            value = builder.shuffle_vector(value, value, ir.VectorType(number, count)(None))
            target = builder.gep(data[2], [builder.mul(row, row.type(count))])
            target = builder.bitcast(target, vector.as_pointer())
            term = builder.fmul(value, run, flags=["contract"])
            total = builder.fadd(builder.load(target, align=4), term, flags=["contract"])
            builder.store(total, target, align=4)

    return types.void(factors, indices, values, into, packed), generate


@row_kernel
def add_normal_product(
    lanes: tuple[int, ...],
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    block: np.ndarray,
    into: np.ndarray,
) -> None:
    """`into += A.T @ (A @ block)`, in one pass over A."""
    for row in range(len(indptr) - 1):
        first, last = indptr[row], indptr[row + 1]
        sums = row_sums(lanes, indices, values, block, first, last, 0)
        _row_spread(sums, indices, values, into, first, last)


@row_kernel
def add_transposed_product(
    lanes: tuple[int, ...],
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    block: np.ndarray,
    into: np.ndarray,
) -> None:
    """`into += A.T @ block`, in float64."""
    for row in range(len(indptr) - 1):
        factors = load_run(lanes, block, row)
        _row_spread(factors, indices, values, into, indptr[row], indptr[row + 1])
