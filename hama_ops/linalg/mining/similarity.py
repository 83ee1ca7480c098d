"""Cosine similarity: for each row, the k most similar rows, as a sparse matrix.

Rows are scaled to length 1 and multiplied by the transpose, panel by panel. Each vertex keeps the
best k of a row as it forms them, and a tree merges those, so the full product never exists. Every
panel of the second matrix travels once to each worker. Ties go to the lower row. A row of zeros
has similarity 0 with every row, and a similarity of 0 is ranked but not stored.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.stages import tree
from hama_ops.engines.vertex import Vertex
from hama_ops.errors import InputError, whole_number
from hama_ops.kernels.jit import jit
from hama_ops.linalg.matrix.blocks import (
    Block,
    csr_arrays,
    frozen,
    plain,
    transposed,
    values_of,
    with_values,
    without_zeros,
)
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.labels import aligned
from hama_ops.linalg.matrix.layout import BlockLayout, even_splits
from hama_ops.linalg.matrix.matrix import Matrix, operands, size_of
from hama_ops.linalg.matrix.numbers import cast
from hama_ops.linalg.matrix.reblock import every_panel, reblock
from hama_ops.linalg.matrix.reductions import unit_rows
from hama_ops.linalg.mining.points import require_finite, require_points

TILE = 256, 1024  # of a dense product
VERTEX_PAIRS = 1 << 23  # pairs of rows that are worth a vertex of their own
BUSY_VERTICES = 8
VERTEX_ENTRIES = 1 << 23  # of the result

Best = tuple[np.ndarray, np.ndarray]  # each row's scores, falling, and their columns


def similarity(matrix: Any, other: Any = None, *, k: int = 10) -> Matrix:
    """Entry (i, j) is the cosine of rows i and j, if j is among the k rows most like i.

    Row j is one of `other`, or else of the matrix itself, where no row is its own neighbour.

    >>> hama.similarity([[3, 4], [1, 0], [0, 1]], k=1).to_numpy().tolist()
    [[0.0, 0.0, 0.8], [0.6, 0.0, 0.0], [0.8, 0.0, 0.0]]
    """
    left, right = operands(matrix) * 2 if other is None else operands(matrix, other)
    for operand in (left, right):
        require_points(operand, "similarity")
    if left.shape[1] != right.shape[1]:
        raise InputError(
            f"shapes do not fit: the rows of {size_of(left)} and {size_of(right)} differ in length"
        )
    kept = min(whole_number("k", k, least=1), right.shape[0])
    dtype = np.dtype(np.float32 if left.dtype == right.dtype == np.float32 else np.float64)
    layout = _layout(left.grid, right.shape[0], kept)
    queries = _units(reblock(left.grid, BlockLayout(layout.rows, (0, left.shape[1]))), dtype)
    targets = aligned(right.grid, 1, left.grid.labels[1])
    transposes = [
        Vertex("transpose", _transpose, panel, place=panel.place, nbytes=panel.nbytes)
        for panel in _units(reblock(targets, targets.layout.panels()), dtype)
    ]

    grid = Grid(layout, dtype, sparse=True, labels=(left.grid.labels[0], right.grid.labels[0]))
    for i, query in enumerate(queries if kept and left.shape[1] else []):
        shape = layout.block_shape((i, 0))
        partials = [
            Vertex(
                "compare",
                _compare,
                query,
                target,
                kept,
                first,
                layout.rows[i] - first if other is None else -shape[0],
                place=query.place,
                nbytes=16 * shape[0] * kept,
                note="multiply, keeping the top k of each row",
            )
            for first, target in zip(targets.layout.rows, transposes, strict=False)
        ]
        best = tree("merge", _merge, partials, fan_in=4)
        grid.add((i, 0), "top-k", _block, best, shape[1], dtype, entries=shape[0] * kept)
    return left.derive(grid, "similarity", right, k=int(k)).persist()


def _layout(grid: Grid, width: int, k: int) -> BlockLayout:
    """The result's panels. Work grows with the pairs of rows, so small matrices may need more."""
    height = grid.shape[0]
    count = max(
        min(BUSY_VERTICES, height * width // VERTEX_PAIRS), math.ceil(height * k / VERTEX_ENTRIES)
    )
    rows = even_splits(height, count) if count > grid.layout.counts[0] else grid.layout.rows
    return BlockLayout(rows, (0, width))


def _units(grid: Grid, dtype: np.dtype) -> list[Vertex]:
    return [
        Vertex("normalise", _normalise, panel, dtype, place=panel.place, nbytes=panel.nbytes)
        for panel in every_panel(grid)
    ]


def _normalise(panel: Block, dtype: np.dtype) -> Block:
    require_finite(panel)
    return cast(unit_rows(with_values(panel, plain(values_of(panel)))), dtype)


def _transpose(panel: Block) -> Block:
    return transposed(panel) if sp.issparse(panel) else plain(panel.T)


def _compare(rows: Block, columns: Block, k: int, first: int, itself: int) -> Best:
    """The best k columns of `rows @ columns`, numbered from `first`; never (i, i + itself)."""
    height, width = rows.shape[0], columns.shape[1]
    scores, chosen = np.full((height, k), -np.inf), np.zeros((height, k), np.int64)
    if sp.issparse(rows) and sp.issparse(columns):
        arrays = frozen(*csr_arrays(rows), *csr_arrays(columns))
        _sparse_best(*arrays, width, itself, scores, chosen)
        return scores, chosen + first
    for left in range(0, width, TILE[1]):
        strip = columns[:, left : left + TILE[1]]
        for top in range(0, height, TILE[0]):
            span = slice(top, top + TILE[0])
            _dense_best(plain(rows[span] @ strip), left, top + itself, scores[span], chosen[span])
    return scores, chosen + first


def _merge(parts: list[Best]) -> Best:
    """The parts come by rising column, so a stable sort settles ties."""
    scores, chosen = map(np.hstack, zip(*parts, strict=True))
    order = np.argsort(-scores, axis=1, kind="stable")[:, : parts[0][0].shape[1]]
    return np.take_along_axis(scores, order, 1), np.take_along_axis(chosen, order, 1)


def _block(best: Best, width: int, dtype: np.dtype) -> Block:
    scores, chosen = best
    stored = scores > -np.inf
    index = sp.get_index_dtype(maxval=max(scores.size, width))
    indptr = np.r_[0, stored.sum(axis=1).cumsum()].astype(index)
    arrays = scores[stored].clip(-1, 1).astype(dtype), chosen[stored].astype(index), indptr
    block = sp.csr_array(arrays, shape=(len(scores), width))
    block.sort_indices()
    return without_zeros(block)


@jit
def _offer(scores: np.ndarray, chosen: np.ndarray, row: int, score: float, column: int) -> None:
    """Insert into a row's ranking, if it earns a place."""
    place = last = scores.shape[1]
    while place and (
        score > scores[row, place - 1]
        or (score == scores[row, place - 1] and column < chosen[row, place - 1])
    ):
        place -= 1
        if place + 1 < last:
            scores[row, place + 1], chosen[row, place + 1] = scores[row, place], chosen[row, place]
    if place < last:
        scores[row, place], chosen[row, place] = score, column


@jit
def _dense_best(
    tile: np.ndarray, first: int, itself: int, scores: np.ndarray, chosen: np.ndarray
) -> None:
    for row in range(tile.shape[0]):
        bar = scores[row, -1]
        for column in range(tile.shape[1]):
            if tile[row, column] > bar and first + column != row + itself:
                _offer(scores, chosen, row, np.float64(tile[row, column]), first + column)
                bar = scores[row, -1]


@jit
def _sparse_best(
    left_indptr: np.ndarray,
    left_indices: np.ndarray,
    left_values: np.ndarray,
    right_indptr: np.ndarray,
    right_indices: np.ndarray,
    right_values: np.ndarray,
    width: int,
    itself: int,
    scores: np.ndarray,
    chosen: np.ndarray,
) -> None:
    sums, seen_in = np.zeros(width), np.full(width, -1)
    touched = np.empty(width + 1, right_indices.dtype)
    for row in range(len(scores)):
        count = np.uint64(0)
        for entry in range(left_indptr[row], left_indptr[row + 1]):
            inner, factor = left_indices[entry], left_values[entry]
            for term in range(right_indptr[inner], right_indptr[inner + np.uint32(1)]):
                column = touched[count] = right_indices[term]
                count += np.uint64(seen_in[column] != row)
                seen_in[column] = row
                sums[column] += factor * right_values[term]
        for number in range(count):
            column = touched[number]
            if sums[column] >= scores[row, -1] and column != row + itself:
                _offer(scores, chosen, row, sums[column], np.int64(column))
            sums[column] = 0
        for other in range(width):  # rows with nothing in common outrank those that are opposed
            if scores[row, -1] >= 0:
                break
            if seen_in[other] != row and other != row + itself:
                _offer(scores, chosen, row, 0.0, other)
