"""Sums and differences of matrices, block by block."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from hama_ops.linalg.matrix.blocks import Block, or_none, to_dense, zeros
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.layout import hull
from hama_ops.linalg.matrix.numbers import cast, exactly, largest, result_dtype
from hama_ops.linalg.matrix.reblock import reblock

Operation = Callable[[Any, Any], Any]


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
        box = hull([grid.box(index) for grid in (left, right) if index in grid.blocks])
        arguments = operation, *operands, dtype, result.sparse
        result.add(index, stage, combine, *arguments, entries=entries, box=box)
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
