"""Products of the rows of a CSR matrix with one vector, or with several side by side."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hama_ops.kernels.intrinsics import empty
from hama_ops.kernels.jit import row_kernel


@row_kernel
def row_peaks(indptr: np.ndarray, values: np.ndarray) -> np.ndarray:
    peaks = empty(len(indptr) - 1, np.float64)
    for row in range(len(peaks)):
        peak = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            peak = max(peak, abs(np.float64(values[entry])))
        peaks[row] = peak
    return peaks


@row_kernel
def product(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, whole: np.ndarray, into: np.ndarray
) -> None:
    for row in range(len(into)):
        total = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            total += values[entry] * whole[indices[entry]]
        into[row] = total


@intrinsic
def row_sums(_: Any, lanes: Any, *given: Any) -> Any:
    """`sum(values[e] * x[indices[e], column:][: len(lanes)] for e in range(first, last))`, given
    `indices, values, x, first, last, column`, as a tuple. Only the length of `lanes` counts.

    Numba would keep the sums in memory. This keeps them in vector registers, in the type of x.
    """
    packed, result = (
        types.StarArgTuple.from_types(given),
        types.UniTuple(given[2].dtype, len(lanes)),
    )
    number = ir.IntType(32)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(context.get_value_type(result.dtype), len(lanes))
        items = list(zip(packed, cgutils.unpack_tuple(builder, arguments[1]), strict=True))
        indices, values, x = (
            context.make_array(kind)(context, builder, item) for kind, item in items[:3]
        )
        first, last, column = (context.cast(builder, v, k, types.intp) for k, v in items[3:])
        stride = builder.extract_value(x.shape, 1) if len(lanes) > 1 else first.type(1)

        def item(array: Any, index: Any, kind: Any, wanted: Any) -> Any:
            loaded = builder.load(builder.gep(array.data, [index]))
            return context.cast(builder, loaded, kind.dtype, wanted)

        total = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, last, start=first) as loop:
            row = item(indices, loop.index, packed[0], types.intp)
            value = item(values, loop.index, packed[1], result.dtype)
            value = builder.insert_element(vector(None), value, number(0))
            value = builder.shuffle_vector(value, value, ir.VectorType(number, len(lanes))(None))
            source = builder.gep(x.data, [builder.add(builder.mul(row, stride), column)])
            source = builder.load(builder.bitcast(source, vector.as_pointer()), align=4)
            term = builder.fmul(value, source, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        sums = [builder.extract_element(builder.load(total), number(k)) for k in range(len(lanes))]
        return context.make_tuple(builder, result, sums)

    return result(lanes, packed), generate


def lanes_for(width: int) -> tuple[int, ...]:
    """As many lanes as fit so many vectors. A kernel is compiled for each such length."""
    return (0,) * min(16, width // 4 * 4 or 2)


@row_kernel
def wide_product(
    lanes: tuple[int, ...],
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    whole: np.ndarray,
    into: np.ndarray,
) -> None:
    """For two or more vectors. The last lanes of a row may overlap those before them."""
    width = whole.shape[1]
    for row in range(len(into)):
        for start in range(0, width, len(lanes)):
            column = min(start, width - len(lanes))
            sums = row_sums(lanes, indices, values, whole, indptr[row], indptr[row + 1], column)
            for lane in range(len(lanes)):
                into[row, np.uint64(column + lane)] = sums[lane]
