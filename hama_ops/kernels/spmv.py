"""Products of the rows of a CSR matrix with one vector, or with several side by side."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hama_ops.kernels.jit import row_kernel


@row_kernel
def row_peaks(indptr: np.ndarray, values: np.ndarray) -> np.ndarray:
    peaks = np.empty(len(indptr) - 1)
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


@intrinsic(prefer_literal=True)
def _tile(_: Any, width: Any, *given: Any) -> Any:
    """`into[at:][:width] = sum(values[e] * whole[indices[e], column:][:width] for e in entries)`.

    Numba would keep the sums in memory. This keeps them in vector registers.
    """
    if not isinstance(width, types.IntegerLiteral):
        return None
    packed = types.StarArgTuple.from_types(given)
    lanes = ir.VectorType(ir.DoubleType(), width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        items = list(zip(packed, cgutils.unpack_tuple(builder, arguments[1]), strict=True))
        indices, values, whole, into = (
            context.make_array(kind)(context, builder, item) for kind, item in items[:4]
        )
        first, last, column, at = (context.cast(builder, v, k, types.intp) for k, v in items[4:])
        stride = builder.extract_value(whole.shape, 1)

        def item(array: Any, index: Any, kind: Any, wanted: Any) -> Any:
            loaded = builder.load(builder.gep(array.data, [index]))
            return context.cast(builder, loaded, kind.dtype, wanted)

        def span(array: Any, index: Any) -> Any:
            return builder.bitcast(builder.gep(array.data, [index]), lanes.as_pointer())

        total = cgutils.alloca_once_value(builder, lanes(None))
        with cgutils.for_range(builder, last, start=first) as loop:
            row = item(indices, loop.index, packed[0], types.intp)
            value = item(values, loop.index, packed[1], types.float64)
            value = builder.insert_element(lanes(None), value, ir.IntType(32)(0))
            value = builder.shuffle_vector(
                value, value, ir.VectorType(ir.IntType(32), lanes.count)(None)
            )
            source = span(whole, builder.add(builder.mul(row, stride), column))
            term = builder.fmul(value, builder.load(source, align=8), flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        builder.store(builder.load(total), span(into, at), align=8)

    return types.void(width, packed), generate


@row_kernel
def wide_product(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, whole: np.ndarray, into: np.ndarray
) -> None:
    """For two or more vectors. The last tile of a row may overlap the one before it."""
    width = whole.shape[1]
    step = 16 if width >= 16 else 8 if width >= 8 else 4 if width >= 4 else 2
    for row in range(len(into)):
        first, last = indptr[row], indptr[row + 1]
        for start in range(0, width, step):
            column = min(start, width - step)
            at = row * width + column
            if step == 16:
                _tile(16, indices, values, whole, into, first, last, column, at)
            elif step == 8:
                _tile(8, indices, values, whole, into, first, last, column, at)
            elif step == 4:
                _tile(4, indices, values, whole, into, first, last, column, at)
            else:
                _tile(2, indices, values, whole, into, first, last, column, at)
