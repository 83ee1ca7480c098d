"""Parts of a matrix by position: ranges, chosen rows or columns, single entries, diagonals."""

from __future__ import annotations

import math
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.vertex import Vertex
from hama_ops.errors import InputError
from hama_ops.formats.arrays import from_numpy
from hama_ops.linalg.matrix.blocks import Block, or_none, zeros
from hama_ops.linalg.matrix.elementwise import convert
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.layout import (
    BlockLayout,
    Shape,
    Splits,
    even_splits,
    groups,
    length,
    overlaps,
)
from hama_ops.linalg.matrix.reblock import transpose

Choice = int | slice | np.ndarray  # a position, a range in steps of 1, or positions


class OutOfRange(InputError, IndexError):
    """An index lies outside the matrix."""


def select(grid: Grid, ndim: int, key: Any) -> tuple[Grid, int]:
    """NumPy's `matrix[key]` and its number of dimensions, which is 0 for a single entry."""
    keys = list(key) if isinstance(key, tuple) else [key]
    if ndim == 1 and sum(k is None for k in keys) == 1 and len(keys) <= 2:
        column, kept = select(grid, 1, tuple(k for k in keys if k is not None))
        return (transpose(column) if keys[0] is None else column), kept + 1
    dots = [position for position, k in enumerate(keys) if k is Ellipsis] or [len(keys)]
    keys[dots[0] : dots[0] + 1] = [slice(None)] * (ndim - sum(k is not Ellipsis for k in keys))
    if len(keys) != ndim:
        raise OutOfRange(f"too many indices for {ndim} dimension{'s' * (ndim > 1)}")
    lists = [_array(k) for k in keys if not isinstance(k, slice | Integral)]
    crossed = len(lists) == 2 and lists[0].shape[1:] == (1,) and lists[1].shape[:-1] in ((), (1,))
    if crossed:  # a column of rows and a row of columns, as np.ix_ makes them
        keys = [array.ravel() for array in lists]
    rows, columns = map(_choice, [*keys, 0], grid.shape, ("row", "column"))
    if len(lists) == 2 and not crossed:
        return _entries(grid, np.asarray(rows), np.asarray(columns)), 1
    ranges = [slice(c, c + 1) if isinstance(c, int) else c for c in (rows, columns)]
    part = _window(grid, *map(_span, ranges, grid.shape))
    for axis, chosen in enumerate(ranges):
        if isinstance(chosen, np.ndarray):
            part = take(part, axis, chosen)
    names = [_labels(*pair) for pair in zip(grid.labels, (rows, columns), strict=True)]
    part.labels, part.ranked = (names[0], names[1]), grid.ranked
    kept = sum(not isinstance(choice, int) for choice in (rows, columns))
    if kept < 2:
        part = convert(part, sparse=False)
    return (transpose(part) if kept == 1 and isinstance(rows, int) else part), kept


def take(grid: Grid, axis: int, positions: np.ndarray) -> Grid:
    """The rows (axis 0) or columns at `positions`, with zeros for -1. Only those travel."""
    splits = [grid.layout.rows, grid.layout.columns]
    sources = np.searchsorted(splits[axis], positions, "right") - 1
    old, splits[axis] = splits[axis], _splits_for(sources, splits[axis])
    result = Grid(BlockLayout(*splits), grid.dtype, grid.sparse)
    for number, (start, stop) in enumerate(pairwise(splits[axis])):
        by_source = list(groups(sources[start:stop]))
        for other in range(len(splits[1 - axis]) - 1):
            pieces, entries = [], 0.0
            for source, where in by_source:
                index = (other, source) if axis else (source, other)
                if block := grid.blocks.get(index):
                    local = positions[start:stop][where] - old[source]
                    share = len(local) / (old[source + 1] - old[source])
                    piece = Vertex("take", _take, block, axis, local, place=block.place)
                    piece.nbytes = int(block.nbytes * share)
                    pieces.append((piece, where))
                    entries += grid.entries[index] * share
            if pieces:
                index = (other, number) if axis else (number, other)
                shape = result.layout.block_shape(index)
                result.add(index, "arrange", _arrange, pieces, axis, shape, entries=entries)
    return result


def diagonal(grid: Grid, offset: int) -> Grid:
    """The entries (i, i + offset) as a column, cut where the matrix's rows are."""
    top, left = max(0, -offset), max(0, offset)
    size = max(0, min(grid.shape[0] - top, grid.shape[1] - left))
    splits = _clipped(grid.layout.rows, slice(top, top + size))
    result = Grid(BlockLayout(splits, (0, 1)), grid.dtype, sparse=False)
    for number, (i, rows, start) in enumerate(overlaps(grid.layout.rows, slice(top, top + size))):
        pieces = []
        span = slice(left + start, left + start + length(rows))
        for j, columns, shift in overlaps(grid.layout.columns, span):
            if block := grid.blocks.get((i, j)):
                local = columns.start - rows.start - shift
                piece = Vertex("diagonal", _diagonal, block, local, place=block.place)
                pieces.append((piece, slice(shift, shift + length(columns))))
        if pieces:
            result.add((number, 0), "arrange", _arrange, pieces, 0, (length(rows), 1))
    return result


def _array(key: Any) -> np.ndarray:
    array = key.to_numpy() if hasattr(key, "to_numpy") else np.asarray(key)
    if isinstance(key, int) and array.dtype == object:
        raise OutOfRange(f"the index {key!r:.60} is beyond any matrix")
    if array.dtype.kind not in "biu" and array.size:
        raise InputError(
            f"an index is an integer, a slice, or a list of integers or booleans, not {key!r:.60}"
        )
    return array if array.dtype.kind in "biu" else array.astype(int)


def _choice(key: Any, size: int, noun: str) -> Choice:
    if isinstance(key, slice):
        try:
            chosen = range(size)[key]
        except (TypeError, ValueError) as error:
            raise InputError(f"cannot use {key}: {error}") from error
        if chosen.step == 1:
            return slice(chosen.start, chosen.start + len(chosen))
        return np.arange(chosen.start, chosen.stop, chosen.step)
    array = _array(key)
    if array.ndim > 1 or (array.dtype == bool and array.shape != (size,)):
        raise OutOfRange(f"an index of shape {array.shape} cannot choose among {size} {noun}s")
    if array.dtype == bool:
        return np.flatnonzero(array)
    for end in (array.min().item(), array.max().item()) if array.size else ():
        if not -size <= end < size:
            raise OutOfRange(f"there is no {noun} {end}: the matrix has {size}, counted from 0")
    array = array.astype(np.int64) % max(size, 1)
    return array if array.ndim else int(array)


def _labels(labels: Any, choice: Choice) -> Any:
    if labels is None or isinstance(choice, int):
        return None
    if isinstance(choice, slice):
        return labels[choice]
    distinct = len(np.unique(choice)) == len(choice)  # a label that repeats would name nothing
    return labels.take(from_numpy(choice)) if distinct else None


def _span(choice: Choice, size: int) -> slice:
    return choice if isinstance(choice, slice) else slice(0, size)


def _clipped(splits: Splits, span: slice) -> Splits:
    return (0, *(s - span.start for s in splits if span.start < s < span.stop), length(span))


def _window(grid: Grid, rows: slice, columns: slice) -> Grid:
    """A range of rows and columns. Each block stays on its worker."""
    layout = BlockLayout(_clipped(grid.layout.rows, rows), _clipped(grid.layout.columns, columns))
    result = Grid(layout, grid.dtype, grid.sparse)
    for index in layout.indices():
        spans = zip(layout.ranges(index), (rows, columns), strict=True)
        window = [slice(span.start + whole.start, span.stop + whole.start) for span, whole in spans]
        for found in grid.overlaps(*window):  # one at most
            vertex = Vertex("slice", _slice, *found.part[:3], place=found.part[0].place)
            result.set(index, vertex, found.entries, found.box)
    return result


def _slice(block: Block, rows: slice, columns: slice) -> Block:
    if block is None or (length(rows), length(columns)) == block.shape:
        return block
    part = block[rows, columns]
    return or_none(part if sp.issparse(part) else part.copy())  # a view would hold the whole


def _splits_for(sources: np.ndarray, splits: Splits) -> Splits:
    """One block for each source block if they come in turn, else blocks no larger than those."""
    changes = np.flatnonzero(np.diff(sources)) + 1
    if len(changes) < len(splits) - 1:
        return (0, *changes.tolist(), len(sources))
    return even_splits(len(sources), math.ceil(len(sources) / max(np.diff(splits))))


def _entries(grid: Grid, rows: np.ndarray, columns: np.ndarray) -> Grid:
    if rows.size != columns.size and 1 not in (rows.size, columns.size):
        raise OutOfRange(
            f"{rows.size} rows and {columns.size} columns do not pair up; "
            "for a sub-matrix, index with np.ix_(rows, columns)"
        )
    rows, columns = np.broadcast_arrays(np.atleast_1d(rows), np.atleast_1d(columns))
    layout, pieces = grid.layout, []
    for (i, j), where in layout.locate(rows, columns):
        if block := grid.blocks.get((i, j)):
            local = rows[where] - layout.rows[i], columns[where] - layout.columns[j]
            pieces.append((Vertex("take", _pick, block, *local, place=block.place), where))
    result = Grid(BlockLayout((0, len(rows)), (0, 1)), grid.dtype, sparse=False)
    result.add((0, 0), "arrange", _arrange, pieces, 0, result.shape)
    return result


def _take(block: Block, axis: int, positions: np.ndarray) -> Block:
    if block is None:
        return None
    return block[:, positions] if axis else block[positions]


def _pick(block: Block, rows: np.ndarray, columns: np.ndarray) -> Block:
    return None if block is None else block[rows, columns][:, None]


def _diagonal(block: Block, offset: int) -> Block:
    return None if block is None else block.diagonal(offset)[:, None].copy()


def _arrange(pieces: list[tuple[Block, Any]], axis: int, shape: Shape) -> Block:
    """A block from pieces, each with the rows or columns that it fills."""
    pieces = [(piece, where) for piece, where in pieces if piece is not None]
    if not pieces:
        return None
    dtype = pieces[0][0].dtype
    if not sp.issparse(pieces[0][0]):
        block = np.zeros(shape, dtype)
        for piece, where in pieces:
            block[(slice(None), where) if axis else where] = piece
        return or_none(block)
    filled = np.concatenate([where for _, where in pieces])
    order = np.full(shape[axis], len(filled))  # what no piece fills takes a last line of zeros
    order[filled] = np.arange(len(filled))
    blank = zeros((shape[0], 1) if axis else (1, shape[1]), dtype, sparse=True)
    joined = (sp.hstack if axis else sp.vstack)([*(p for p, _ in pieces), blank], format="csr")
    block = _take(joined, axis, order)
    block.sort_indices()
    return or_none(block)
