"""`hama.qr`: the reduced QR factorisation of a tall, thin matrix.

TSQR (Demmel, Grigori, Hoemmen and Langou, 2012). Each panel of rows is reduced to a triangle by
Householder reflections, neighbours' triangles are stacked and reduced again, and Q is built on the
way back down. Only triangles travel. Q is orthonormal whatever the rank or the condition of A.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hama_ops.engines.dag import compute, persist
from hama_ops.engines.stages import FAN_IN, pick
from hama_ops.engines.vertex import Vertex
from hama_ops.errors import InputError, Overflow
from hama_ops.kernels.blas import lapack
from hama_ops.linalg.direct.factors import answer_dtype, require_memory
from hama_ops.linalg.matrix.blocks import Block, all_finite, to_dense
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.layout import BlockLayout, choose_layout, even_splits
from hama_ops.linalg.matrix.matrix import Matrix, MatrixLike, operands, size_of
from hama_ops.linalg.matrix.numbers import not_finite
from hama_ops.linalg.matrix.reblock import every_panel, reblock

MAX_COLUMNS = 4096
REFLECTORS = 32  # applied together; a tenth of the columns if that is more
BAND = 512  # rows that change their order in memory at a time, within the cache


class QR(NamedTuple):
    """The result of `qr`, which unpacks as ``q, r``.

    Attributes
    ----------
    q : Matrix
        Orthonormal columns, on the workers, with A's row labels.
    r : numpy.ndarray
        Upper triangular, with no negative entry on its diagonal.

    Examples
    --------
    >>> hama.qr(np.ones((100, 2))).q.shape
    (100, 2)
    """

    q: Matrix
    r: np.ndarray


@dataclass(frozen=True)
class _Reflections:
    """The Q of a stack of blocks, as LAPACK's geqrt leaves it."""

    vectors: np.ndarray
    weights: np.ndarray
    heights: list[int]  # of the blocks


def qr(A: MatrixLike) -> QR:
    """Compute the reduced QR factorisation A = q @ r of a tall matrix, without pivoting.

    Parameters
    ----------
    A : Matrix, array or sparse matrix
        Real or complex, of any rank, with up to 4096 columns.

    Returns
    -------
    QR

    Raises
    ------
    InputError
        For more columns, NaN or infinity, or a q that does not fit the workers' memory.

    Examples
    --------
    >>> q, r = hama.qr([[3.0], [4.0]])
    >>> q.to_numpy().round(6).T, r.round(6)
    (array([[0.6, 0.8]]), array([[5.]]))
    """
    [A] = operands(A)
    if A.ndim != 2:
        raise InputError(f"A must be a matrix, and it is {size_of(A)}")
    (height, width), dtype, cluster = A.shape, answer_dtype(A.dtype), A.context.cluster
    if width > MAX_COLUMNS:
        raise InputError(
            f"qr takes up to {MAX_COLUMNS} columns, as r comes back whole, and A is {size_of(A)}"
        )
    require_memory(A, height * width * dtype.itemsize, "the QR factorisation")
    rows = A.grid.layout.rows
    if A.sparse and (needed := choose_layout((height, width), False).counts[0]) > A.partitions:
        rows = even_splits(height, needed)
    q = Grid(BlockLayout(rows, (0, min(height, width))), dtype, sparse=False)
    if not height * width:
        return QR(A.derive(q, "qr"), np.zeros((q.shape[1], width), dtype))

    panels = every_panel(reblock(A.grid, BlockLayout(rows, (0, width))))
    blocks, triangle = _tree([[panel] for panel in panels], dtype)
    *held, triangle = persist(cluster, [*(pick(block, 0) for block in blocks), triangle], "qr")
    [r] = compute(cluster, [triangle])
    if not all_finite(r):
        raise Overflow(f"the length of a column is too large for {dtype}: scale A down")
    for index, block in enumerate(held):
        q.set((index, 0), block)
    r = r * _signs(r)[:, None] + 0  # adding turns -0.0 into 0.0
    return QR(A.derive(q, "qr", labels=(A.grid.labels[0], None)), r)


def _tree(groups: list[list[Vertex]], dtype: np.dtype) -> tuple[list[Vertex], Vertex]:
    """For each group, a vertex with its members' rows of Q; and R."""
    reduced = [Vertex("qr", _reduce, group, dtype, place=group[0].place) for group in groups]
    triangles = [pick(vertex, 1, "qr-triangle") for vertex in reduced]
    if len(groups) == 1:
        [r] = triangles
        tops = [Vertex("qr-signs", _sign_matrix, r, place=r.place)]
    else:
        above, r = _tree([triangles[i : i + FAN_IN] for i in range(0, len(groups), FAN_IN)], dtype)
        tops = [pick(above[i // FAN_IN], i % FAN_IN) for i in range(len(groups))]
    pairs = zip(reduced, tops, strict=True)
    return [Vertex("qr-expand", _expand, own, top, place=own.place) for own, top in pairs], r


def _reduce(blocks: list[Block], dtype: np.dtype) -> tuple[_Reflections, np.ndarray]:
    heights, width = [block.shape[0] for block in blocks], blocks[0].shape[1]
    stack = to_dense(blocks[0]) if len(blocks) == 1 else np.vstack(blocks)
    if not all_finite(stack):
        raise not_finite("A")
    height = len(stack)
    vectors = _reordered(stack, dtype, "F")
    step = min(max(REFLECTORS, width // 10), height, width)
    weights = np.zeros((step, min(height, width)), dtype, "F")
    work = np.empty(step * width, dtype)
    lapack("geqrt", dtype, height, width, step, vectors, height, weights, step, work)
    return _Reflections(vectors, weights, heights), np.triu(vectors[:width])


def _expand(reduced: tuple[_Reflections, np.ndarray], top: np.ndarray) -> list[np.ndarray]:
    """Q times `top`, cut like the blocks that were stacked."""
    vectors, weights = map(np.asfortranarray, (reduced[0].vectors, reduced[0].weights))
    (step, count), height, width = weights.shape, len(vectors), top.shape[1]
    result = np.zeros((height, width), top.dtype, "F")
    result[: len(top)] = top
    operands = vectors, height, weights, step, result, height, np.empty(step * width, top.dtype)
    lapack("gemqrt", top.dtype, b"L", b"N", height, width, count, step, *operands)
    return np.split(_reordered(result, top.dtype, "C"), np.cumsum(reduced[0].heights)[:-1])


def _reordered(array: np.ndarray, dtype: np.dtype, order: Any) -> np.ndarray:
    result = np.empty(array.shape, dtype, order)
    for start in range(0, len(array), BAND):
        result[start : start + BAND] = array[start : start + BAND]
    return result


def _signs(r: np.ndarray) -> np.ndarray:
    """Flipping by these makes the factors unique, and so the same for any partitioning."""
    return np.where(r.diagonal().real < 0, -1, 1).astype(r.dtype)


def _sign_matrix(r: np.ndarray) -> np.ndarray:
    return np.diag(_signs(r))
