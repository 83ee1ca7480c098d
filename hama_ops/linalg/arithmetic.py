"""Sums, differences and multiples of matrices, block by block."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from hama_ops.linalg.blocks import Block, or_none, to_dense, zeros
from hama_ops.linalg.grid import Grid
from hama_ops.linalg.layout import Shape
from hama_ops.linalg.numbers import cast, exactly, largest, overflow, result_dtype
from hama_ops.linalg.reblock import reblock

Operation = Callable[[Any, Any], Any]
Scalar = int | float | complex


def add(left: Grid, right: Grid, subtract: bool = False) -> Grid:
    """The sum is sparse if both are. It has the left layout, unless only the right is dense."""
    layout = right.layout if left.sparse and not right.sparse else left.layout
    left, right = reblock(left, layout), reblock(right, layout)
    dtype = result_dtype(left.dtype, right.dtype, signed=subtract)
    result = Grid(layout, dtype, left.sparse and right.sparse)
    stage, operation = ("subtract", operator.sub) if subtract else ("add", operator.add)
    for index in sorted(left.blocks.keys() | right.blocks.keys()):
        operands = left.blocks.get(index), right.blocks.get(index)
        entries = left.entries.get(index, 0) + right.entries.get(index, 0)
        result.add(
            index, stage, combine, operation, *operands, dtype, result.sparse, entries=entries
        )
    return result


def scale(grid: Grid, factor: Scalar, divide: bool = False) -> Grid:
    if divide and not isinstance(factor, complex):
        factor = float(factor)
    dtype = result_dtype(grid.dtype, factor)
    if dtype.kind in "iu" and int(factor.real) not in range(-(2**63), np.iinfo(dtype).max + 1):
        raise overflow(dtype)
    operation = np.divide if divide else np.multiply
    with np.errstate(all="ignore"):  # as in NumPy, a dense zero times infinity is NaN
        fills = not grid.sparse and operation(dtype.type(0), factor) != 0
    result = Grid(grid.layout, dtype, grid.sparse)
    for index in grid.layout.indices() if fills else grid.blocks:
        shape = grid.layout.block_shape(index)
        arguments = grid.blocks.get(index), operation, factor, dtype, shape if fills else None
        result.add(index, "scale", _scale, *arguments, entries=grid.entries.get(index, 0))
    return result


def combine(
    operation: Operation, left: Block, right: Block, dtype: np.dtype, sparse: bool
) -> Block:
    """The sum or difference of two blocks."""
    if left is None and right is None:
        return None
    shape = (right if left is None else left).shape
    operands = [zeros(shape, dtype, sparse) if block is None else block for block in (left, right)]
    if not sparse:
        operands = list(map(to_dense, operands))
    if dtype.kind in "iu":
        return or_none(exactly(operation, operands, dtype, sum(map(largest, operands))))
    with np.errstate(all="ignore"):
        return or_none(operation(*(cast(operand, dtype) for operand in operands)))


def total(blocks: list[Block], dtype: np.dtype, sparse: bool) -> Block:
    """The sum of blocks of type `dtype`, from left to right."""
    present = [block for block in blocks if block is not None] or [None]
    return reduce(lambda left, right: combine(operator.add, left, right, dtype, sparse), present)


def _scale(
    block: Block, operation: Operation, factor: Scalar, dtype: np.dtype, fill: Shape | None
) -> Block:
    if block is None:
        if fill is None:
            return None
        block = np.zeros(fill, dtype)

    def scaled(block: Block) -> Block:
        if isinstance(block, np.ndarray):
            return operation(block, factor)
        values = operation(block.data, factor)
        return type(block)((values, block.indices, block.indptr), shape=block.shape)

    with np.errstate(all="ignore"):
        if dtype.kind in "iu":
            return or_none(exactly(scaled, [block], dtype, largest(block) * int(abs(factor))))
        return or_none(scaled(cast(block, dtype)))
