"""Single blocks, and cutting and joining them.

A block is a 2-D NumPy array, or a CSR array with sorted indices and no repeats. None stands for a
block of zeros. Blocks are shared between vertices and never changed.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import scipy.sparse as sp

from hama_ops.linalg.matrix.layout import Box, Shape, length

Block = Any
# A block, the rows and the columns to take from it, and the row and column at which they go.
Part = tuple[Block, slice, slice, int, int]


def values_of(block: Block) -> np.ndarray:
    """The stored values."""
    return block.data if sp.issparse(block) else block


def entry_count(block: Block) -> int:
    return 0 if block is None else int(values_of(block).size)


def longest_row(block: Block) -> int:
    """The most entries in a row of a sparse block. 0 for any other block."""
    return int(np.diff(block.indptr).max(initial=0)) if sp.issparse(block) else 0


def box_of(block: Block) -> Box | None:
    """The rows and columns that a sparse block's entries span. None for any other block."""
    if not (sp.issparse(block) and block.nnz):
        return None
    first, last = np.searchsorted(block.indptr, np.array([1, block.nnz], block.indptr.dtype))
    columns = slice(int(block.indices.min()), int(block.indices.max()) + 1)
    return slice(int(first) - 1, int(last)), columns


def with_values(block: Block, values: np.ndarray) -> Block:
    """A block with other values in the stored places."""
    if sp.issparse(block):
        return sp.csr_array((values, block.indices, block.indptr), shape=block.shape)
    return values


def plain(values: np.ndarray, dtype: Any = None) -> np.ndarray:
    """Aligned and in row order. A transfer may change either, and NumPy's sums round by them."""
    return np.require(values, dtype, ["C", "A"])


def without_zeros(block: Block) -> Block:
    """A block that stores no zero if it is sparse, or None if it holds nothing."""
    if sp.issparse(block) and not block.data.all():
        block = block.copy()
        block.eliminate_zeros()
    return or_none(block)


def best_first(block: Block) -> Block:
    """For tables only, as its indices are not sorted: each row's entries by falling value."""
    rows = np.repeat(np.arange(block.shape[0]), np.diff(block.indptr))
    order = np.lexsort((-block.data, rows))
    return sp.csr_array((block.data[order], block.indices[order], block.indptr), shape=block.shape)


def all_finite(block: Block) -> bool:
    return block is None or bool(np.isfinite(values_of(block)).all())


def zeros(shape: Shape, dtype: np.dtype, sparse: bool) -> Block:
    return sp.csr_array(shape, dtype=dtype) if sparse else np.zeros(shape, dtype)


def or_none(block: Block) -> Block:
    """None in place of a block with nothing to store. A dense -0.0 is something."""
    if block is None or sp.issparse(block):
        return block if entry_count(block) else None
    if block[:1].any() or block.any():  # the first row nearly always settles it
        return block
    signed = block.dtype.kind in "fc" and (np.signbit(block.real) | np.signbit(block.imag)).any()
    return block if signed else None


def to_dense(block: Block) -> np.ndarray:
    return block.toarray() if sp.issparse(block) else block


def to_sparse(block: Block) -> Block:
    """The non-zeros of a block. SciPy's own conversion goes through COO, at four times the cost."""
    if sp.issparse(block):
        return block
    stored = block != 0
    index = sp.get_index_dtype(maxval=max(block.size, *block.shape))
    indptr = np.zeros(len(block) + 1, index)
    np.cumsum(np.count_nonzero(stored, axis=1), out=indptr[1:])
    indices = np.broadcast_to(np.arange(block.shape[1], dtype=index), block.shape)[stored]
    return sp.csr_array((block[stored], indices, indptr), shape=block.shape)


def unsigned(indices: np.ndarray) -> np.ndarray:
    """Indices for compiled kernels, which test every signed index for wrap-around."""
    return indices.view(f"u{indices.itemsize}")


def csr_arrays(block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return unsigned(block.indptr), unsigned(block.indices), block.data


def frozen(*arrays: np.ndarray) -> list[np.ndarray]:
    """Aligned, read-only views: numba compiles a kernel anew for each other state of an array."""
    views = [plain(array).view() for array in arrays]
    for view in views:
        view.flags.writeable = False
    return views


def transposed(block: Block) -> Block:
    if block is None:
        return None
    return block.T.tocsr() if sp.issparse(block) else block.T


def cut(block: Block, rows: slice, columns: slice) -> Block:
    if block is None or (length(rows), length(columns)) == block.shape:
        return block
    return block[rows, columns]


def assemble(parts: Sequence[Part], shape: Shape, dtype: np.dtype, sparse: bool) -> Block:
    """One block from parts that lie on a grid, in row order. None if they are all empty."""
    pieces = [
        (row, column, cut(block, rows, columns))
        for block, rows, columns, row, column in parts
        if block is not None
    ]
    if not pieces:
        return None
    if pieces[0][2].shape == shape:
        return pieces[0][2]
    if not sparse:
        whole = np.zeros(shape, dtype)
        for row, column, piece in pieces:
            whole[row : row + piece.shape[0], column : column + piece.shape[1]] = piece
        return whole
    bands = [
        (row, _stack([(column, piece) for _, column, piece in band], shape[1], axis=1))
        for row, band in groupby(pieces, itemgetter(0))
    ]
    return _stack(bands, shape[0], axis=0)


def assemble_or_zeros(parts: Sequence[Part], shape: Shape, dtype: np.dtype, sparse: bool) -> Block:
    block = assemble(parts, shape, dtype, sparse)
    return zeros(shape, dtype, sparse) if block is None else block


def _stack(pieces: list[tuple[int, Block]], size: int, axis: int) -> Block:
    """Join sparse pieces, each at its offset along `axis`, with zeros in the gaps."""
    first = pieces[0][1]
    joined, end = [], 0
    for offset, piece in [*pieces, (size, None)]:
        if offset > end:
            gap = (offset - end, first.shape[1]) if axis == 0 else (first.shape[0], offset - end)
            joined.append(zeros(gap, first.dtype, sparse=True))
        if piece is not None:
            joined.append(piece)
            end = offset + piece.shape[axis]
    return first if len(joined) == 1 else (sp.hstack if axis else sp.vstack)(joined, format="csr")
