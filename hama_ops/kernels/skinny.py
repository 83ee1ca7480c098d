"""Products of a dense matrix, and of its transpose, with a block of a few vectors.

BLAS first copies the matrix into a form of its own, which for so few vectors takes longer than the
arithmetic. These read it in place, four rows at a time. Blocks are as in lanes.py, and have the
matrix's type. The matrix is C-ordered, and its columns from `first` on take part.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hama_ops.kernels.jit import jit
from hama_ops.kernels.lanes import aligned_zeros

ROWS = 4  # at a time
RUN = 512  # rows whose sum is made in the matrix's type, before it joins one in float64


def _over_columns(gathers: bool) -> Any:
    """With M as ROWS rows of the matrix from `row` on, of which the last may repeat:
    `few[:] = M @ block` if it `gathers`, and else `block += M.T @ few`."""

    def typed(_: Any, lanes: Any, matrix: Any, row: Any, first: Any, block: Any, few: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, given: Any) -> None:
            vector = ir.VectorType(context.get_value_type(matrix.dtype), len(lanes))
            source, many, own = (
                context.make_array(kind)(context, builder, given[at])
                for kind, at in ((matrix, 1), (block, 4), (few, 5))
            )
            height, width = cgutils.unpack_tuple(builder, source.shape)
            last, number, starts = builder.sub(height, height.type(1)), ir.IntType(32), []
            for step in range(ROWS):
                at = builder.add(given[2], last.type(step))
                at = builder.select(builder.icmp_signed("<", at, last), at, last)
                starts.append(
                    builder.gep(source.data, [builder.add(builder.mul(at, width), given[3])])
                )

            def run(array: Any, index: Any) -> Any:
                return builder.gep(builder.bitcast(array.data, vector.as_pointer()), [index])

            def plus(total: Any, start: Any, column: Any, factors: Any) -> Any:
                entry = builder.load(builder.gep(start, [column]))
                entry = builder.insert_element(vector(None), entry, number(0))
                entry = builder.shuffle_vector(
                    entry, entry, ir.VectorType(number, len(lanes))(None)
                )
                term = builder.fmul(entry, factors, flags=["contract"])
                return builder.fadd(total, term, flags=["contract"])

            places = [run(own, last.type(step)) for step in range(ROWS)]
            values = [vector(None) if gathers else builder.load(at, align=4) for at in places]
            registers = [cgutils.alloca_once_value(builder, value) for value in values]
            with cgutils.for_range(builder, builder.extract_value(many.shape, 0)) as loop:
                facing = builder.load(run(many, loop.index), align=4)
                for start, held in zip(starts, registers, strict=True):
                    if gathers:
                        builder.store(plus(builder.load(held), start, loop.index, facing), held)
                    else:
                        facing = plus(facing, start, loop.index, builder.load(held))
                if not gathers:
                    builder.store(facing, run(many, loop.index), align=4)
            for held, at in zip(registers, places, strict=True) if gathers else ():
                builder.store(builder.load(held), at, align=4)

        return types.void(lanes, matrix, types.intp, types.intp, block, few), generate

    return intrinsic(typed)


_gather, _spread = _over_columns(True), _over_columns(False)


@jit
def _subtract(
    lanes: tuple[int, ...],
    matrix: np.ndarray,
    first: int,
    block: np.ndarray,
    few: np.ndarray,
    into: np.ndarray,
) -> None:
    """`into -= matrix @ block`. `few` is room for ROWS rows of a block."""
    for row in range(0, len(matrix), ROWS):
        _gather(lanes, matrix, row, first, block, few)
        for step in range(np.uint64(min(ROWS, len(matrix) - row))):
            for lane in range(len(lanes)):
                into[np.uint64(row) + step, lane] -= few[step, lane]


@jit
def _add_transposed(
    lanes: tuple[int, ...],
    matrix: np.ndarray,
    first: int,
    block: np.ndarray,
    normal: bool,
    few: np.ndarray,
    sums: np.ndarray,
    into: np.ndarray,
) -> None:
    """`into += matrix.T @ block`, or if `normal`, `matrix.T @ (matrix @ block)` in one pass.

    `into` is float64. `sums` is a block of zeros of that shape, and `few` is room as above.
    """
    for row in range(0, len(matrix), ROWS):
        count = min(ROWS, len(matrix) - row)
        if normal:
            _gather(lanes, matrix, row, first, block, few)
        else:
            for step in range(count):
                for lane in range(len(lanes)):
                    few[step, lane] = block[np.uint64(row + step), lane]
        for step in range(count, ROWS):
            for lane in range(len(lanes)):
                few[step, lane] = 0
        _spread(lanes, matrix, row, first, sums, few)
        if (row + ROWS) % RUN == 0 or row + ROWS >= len(matrix):
            for column in range(len(sums)):
                for lane in range(len(lanes)):
                    into[column, lane] += sums[column, lane]
                    sums[column, lane] = 0


def transposed_product(
    matrix: np.ndarray, columns: slice, block: np.ndarray, normal: bool = False
) -> np.ndarray:
    """`M.T @ block` in float64, or if `normal`, `M.T @ M @ block`. M is those columns."""
    shape, lanes = (columns.stop - columns.start, block.shape[1]), (0,) * block.shape[1]
    few, sums = np.empty((ROWS, len(lanes)), block.dtype), aligned_zeros(shape, block.dtype)
    into = np.zeros(shape)
    _add_transposed(lanes, matrix, columns.start, block, normal, few, sums, into)
    return into


def subtract(matrix: np.ndarray, columns: slice, block: np.ndarray, into: np.ndarray) -> None:
    """`into -= matrix[:, columns] @ block`."""
    few = np.empty((ROWS, block.shape[1]), block.dtype)
    _subtract((0,) * block.shape[1], matrix, columns.start, block, few, into)
