"""Matrices made of other matrices, on the workers: `block_array` and `diags`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from hama_ops.errors import InputError
from hama_ops.linalg.matrix import elementwise
from hama_ops.linalg.matrix.blocks import Block, to_dense, without_zeros
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.layout import BlockLayout, Splits
from hama_ops.linalg.matrix.matrix import Matrix, MatrixLike, operands, size_of
from hama_ops.linalg.matrix.numbers import result_dtype
from hama_ops.linalg.matrix.reblock import reblock


def block_array(blocks: Sequence[Sequence[MatrixLike | None]]) -> Matrix:
    """Build a matrix from blocks on the workers, as `scipy.sparse.block_array` does.

    Parameters
    ----------
    blocks : list of lists
        Each row of blocks. None is a block of zeros, and a vector is one column.

    Returns
    -------
    Matrix
        Lazy and without labels. It is dense only if every block is given and dense.

    Raises
    ------
    InputError
        If the shapes do not fit, or a row or column of blocks is all None.

    Examples
    --------
    >>> B = ws.matrix([[3.0, 4.0]])
    >>> hama.block_array([[ws.identity(2), B.T], [B, None]]).to_numpy()
    array([[1., 0., 3.],
           [0., 1., 4.],
           [3., 4., 0.]])
    """
    if not (blocks and all(isinstance(row, list | tuple) for row in blocks)):
        raise InputError("blocks must be a list of rows, each a list of matrices or None")
    if len({len(row) for row in blocks}) > 1:
        raise InputError("every row of blocks must have as many blocks: put None for zeros")
    given = {
        (i, j): block
        for i, row in enumerate(blocks)
        for j, block in enumerate(row)
        if block is not None
    }
    found = dict(zip(given, operands(*given.values()), strict=True))
    rows, columns = (
        [_splits(found, axis, number) for number in range(count)]
        for axis, count in enumerate((len(blocks), len(blocks[0])))
    )
    sparse = len(found) < len(rows) * len(columns) or any(m.sparse for m in found.values())
    dtype = result_dtype(*(matrix.dtype for matrix in found.values()))
    grid = Grid(BlockLayout(_joined(rows), _joined(columns)), dtype, sparse)
    for (i, j), matrix in found.items():
        part = reblock(
            elementwise.convert(matrix.grid, dtype, sparse), BlockLayout(rows[i], columns[j])
        )
        down, across = len(_joined(rows[:i])) - 1, len(_joined(columns[:j])) - 1
        for (k, m), vertex in part.blocks.items():
            grid.set((down + k, across + m), vertex, part.entries[k, m], part.boxes.get((k, m)))
    first, *others = found.values()
    return first.derive(grid, "block_array", *others, ndim=2).reblock()


def diags(values: MatrixLike) -> Matrix:
    """Build a sparse diagonal matrix on the workers.

    Parameters
    ----------
    values : Matrix or array
        The diagonal, as a vector. Its labels go to both sides.

    Returns
    -------
    Matrix
        Lazy.

    Raises
    ------
    InputError
        If `values` is not a vector.

    Examples
    --------
    >>> hama.diags([1.0, 2.0]).to_numpy()
    array([[1., 0.],
           [0., 2.]])
    """
    [vector] = operands(values)
    if vector.ndim != 1:
        raise InputError(f"diags takes a vector, not {size_of(vector)}")
    rows, size = vector.grid.layout.rows, vector.shape[0]
    grid = Grid(BlockLayout(rows, (0, size)), vector.dtype, sparse=True)
    for (i, _), block in vector.grid.blocks.items():
        count = rows[i + 1] - rows[i]
        box = slice(0, count), slice(rows[i], rows[i + 1])
        grid.add((i, 0), "diags", _diagonal_panel, block, rows[i], size, entries=count, box=box)
    return vector.derive(
        grid, "diags", ndim=2, labels=(vector.grid.labels[0], vector.grid.labels[0])
    )


def _splits(found: dict[tuple[int, int], Matrix], axis: int, number: int) -> Splits:
    """How a row or a column of blocks is cut: as its most finely cut member."""
    noun = ("row", "column")[axis]
    layouts = [matrix.grid.layout for place, matrix in found.items() if place[axis] == number]
    if not layouts:
        raise InputError(f"{noun} {number} of the blocks is all None, so its size is unknown")
    if len(sizes := {layout.shape[axis] for layout in layouts}) > 1:
        listed = " and ".join(map(str, sorted(sizes)))
        raise InputError(f"shapes do not fit: the blocks of {noun} {number} have {listed} {noun}s")
    return max(((layout.rows, layout.columns)[axis] for layout in layouts), key=len)


def _joined(parts: Sequence[Splits]) -> Splits:
    joined = [0]
    for splits in parts:
        joined += [joined[-1] + stop for stop in splits[1:] if stop]
    return tuple(joined)


def _diagonal_panel(block: Block, first: int, size: int) -> Block:
    if block is None:
        return None
    values = to_dense(block)[:, 0]
    steps = np.arange(len(values) + 1, dtype=np.int32)
    return without_zeros(sp.csr_array((values, first + steps[:-1], steps), (len(values), size)))
