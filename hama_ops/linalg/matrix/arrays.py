"""Grids from arrays in the driver's memory, and back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import partial
from numbers import Integral
from operator import itemgetter, methodcaller
from typing import Any

import numpy as np
import scipy.sparse as sp
from dask.system import CPU_COUNT
from dask.task_spec import Task

from hama_ops.engines.dag import compute, persist, scatter, stream
from hama_ops.engines.vertex import COUNT, Persisted, Vertex
from hama_ops.errors import InputError
from hama_ops.linalg.matrix.blocks import (
    Block,
    assemble_or_zeros,
    box_of,
    entry_count,
    longest_row,
    or_none,
    to_dense,
    to_sparse,
    zeros,
)
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.layout import BlockLayout, Index, Shape, length
from hama_ops.linalg.matrix.numbers import cast, exactly, largest, overflow, storable
from hama_ops.runtime.cluster import Cluster, new_token

FETCH_BYTES = 256 << 20  # how much the driver fetches at a time
THREADED_ENTRIES = 1 << 20  # a larger array is copied by several threads
COPIERS = 8


def as_array(value: Any) -> Block:
    """A vector as a 1-D array, or a matrix in the form of a block. It may share with `value`."""
    if sp.issparse(value):
        array = _canonical(value) if value.ndim == 2 else _sparse_vector(value)
    elif np.ma.is_masked(value):
        raise InputError("a matrix cannot have masked entries: fill them first")
    else:
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise InputError(f"this is not a matrix: {error}") from error
        if array.dtype.kind == "f" and (isinstance(value, list | tuple) or _has_integers(value)):
            array = _unrounded(value, array)
    if array.ndim not in (1, 2):
        kind = f"{array.ndim} dimensions" if array.ndim else f"a {type(value).__name__}"
        raise InputError(f"expected a matrix or a vector, and got {kind}")
    return cast(array, storable(array.dtype))


def _sparse_vector(value: Any) -> np.ndarray:
    if value.ndim != 1:
        raise InputError(f"expected a matrix or a vector, and got {value.ndim} dimensions")
    return _canonical(value.reshape(1, value.shape[0])).toarray()[0]


def _has_integers(frame: Any) -> bool:
    dtypes = frame.dtypes if hasattr(frame, "iloc") and frame.ndim == 2 else ()
    return len(dtypes) > 0 and all(dtype.kind in "iu" for dtype in dtypes)


def _unrounded(items: Any, array: np.ndarray) -> np.ndarray:
    """NumPy makes floats of integers if some are int64 and some uint64."""
    if np.abs(array).max(initial=0) >= 2**53:
        exact = np.array(items.astype(object) if _has_integers(items) else items, object)
        if all(isinstance(item, Integral) for item in exact.flat):
            if exact.max() < 2**63:
                return exact.astype(np.int64)
            if array.min() < 0:
                raise overflow(np.dtype(np.int64))
            return exact.astype(np.uint64)
    return array


def from_entries(rows: Any, columns: Any, values: np.ndarray, shape: Shape, dtype: Any) -> Block:
    """A sparse block in which repeated entries are added."""
    index = sp.get_index_dtype(maxval=max(len(values), *shape))
    where = rows.astype(index, copy=False), columns.astype(index, copy=False)

    def build(values: np.ndarray) -> Block:
        return sp.csr_array((values, where), shape=shape)

    if dtype.kind in "iu":
        return exactly(build, [values], dtype, largest(values) * len(values))
    return build(cast(values, dtype))


def _canonical(matrix: Any) -> Block:
    dtype = storable(matrix.dtype)
    if matrix.format == "csr":
        # A new object, since SciPy keeps its verdict when someone assigns other indices.
        matrix = sp.csr_array((matrix.data, matrix.indices, matrix.indptr), matrix.shape)
        if matrix.has_canonical_format:
            return matrix
    entries = matrix.tocoo()
    return from_entries(entries.row, entries.col, entries.data, entries.shape, dtype)


def from_array(cluster: Cluster, array: Block, layout: BlockLayout) -> Grid:
    """A resident copy of a 2-D array, so that the caller may go on changing its own."""
    grid = Grid(layout, array.dtype, sp.issparse(array))

    def copy_row(i: int) -> dict[Index, Block]:
        panel, across = _rows_of(array, layout.ranges((i, 0))[0]), range(layout.counts[1])
        row = [panel] if len(across) == 1 else [panel[:, layout.ranges((i, j))[1]] for j in across]
        return {(i, j): _own(row[j]) for j in across if entry_count(or_none(row[j]))}

    with ThreadPoolExecutor(min(CPU_COUNT, COPIERS)) as copiers:
        each = copiers.map if array.size > THREADED_ENTRIES else map
        rows = list(each(copy_row, range(layout.counts[0])))
    blocks = {index: block for row in rows for index, block in row.items()}
    held = scatter(cluster, "input", list(blocks.values()), list(map(layout.place, blocks)))
    for (index, block), vertex in zip(blocks.items(), held, strict=True):
        grid.set(index, vertex, entry_count(block), box_of(block))
    grid.longest_row = max(map(longest_row, blocks.values()), default=0)
    return grid


def _rows_of(array: Block, rows: slice) -> Block:
    """A view, where SciPy's slice would be a slow copy."""
    if not sp.issparse(array):
        return array[rows]
    indptr = array.indptr[rows.start : rows.stop + 1]
    view = sp.csr_array((length(rows), array.shape[1]), dtype=array.dtype)
    view.indptr = indptr - indptr[0]  # assigned, as the constructor copies a small part of an array
    stored = slice(indptr[0], indptr[-1])
    view.data, view.indices = array.data[stored], array.indices[stored]
    return view


def _own(block: Block) -> Block:
    if not sp.issparse(block):
        return np.array(block, order="C")
    index = sp.get_index_dtype(maxval=max(block.nnz, *block.shape))
    arrays = block.data.copy(), block.indices.astype(index), block.indptr.astype(index)
    return sp.csr_array(arrays, shape=block.shape)


def adopt(cluster: Cluster, array: Any) -> Grid:
    """A dask.array, computed on our cluster in its own chunks."""
    if array.ndim not in (1, 2):
        raise InputError(f"expected a matrix or a vector, and got {array.ndim} dimensions")
    if np.isnan(array.size):
        raise InputError("the dask.array has unknown chunks: call its compute_chunk_sizes() first")
    rows, columns = ((0, *np.cumsum(c).tolist()) for c in (*array.chunks, (1,))[:2])
    chunks = BlockLayout(rows, columns)
    # Filtering a dask.array leaves chunks without rows.
    layout = BlockLayout(*((0, *sorted({*splits} - {0} or {0})) for splits in (rows, columns)))
    dtype = storable(array.dtype)
    futures = cluster.compute(_in_place(cluster, array).to_delayed().ravel())
    filled = [
        Persisted("chunk", cluster, future, None)
        for index, future in zip(chunks.indices(), futures, strict=True)
        if all(chunks.block_shape(index))
    ]
    # The chunks are asked, since a dask.array often takes sparse ones for NumPy's.
    unsure = [chunk for chunk in persist(cluster, filled) if chunk.future.type is not np.ndarray]
    counts = compute(cluster, [Vertex(COUNT, _stored, chunk) for chunk in unsure])
    entries = {chunk: n for chunk, n in zip(unsure, counts, strict=True) if n is not None}
    sparse = bool(entries) if filled else sp.issparse(array._meta)
    grid = Grid(layout, dtype, sparse and array.ndim == 2)
    for index, chunk in zip(layout.indices(), filled, strict=False):
        count = entries.get(chunk, np.inf)
        grid.add(index, "adopt", _adopt, chunk, dtype, grid.sparse, entries=count)
    return grid.persisted(cluster)


def _stored(chunk: Any) -> int | None:
    return chunk.nnz if sp.issparse(chunk) else None


def _adopt(chunk: Any, dtype: np.dtype, sparse: bool) -> Block:
    block = cast(as_array(chunk), dtype)
    block = to_sparse(block) if sparse else to_dense(block)
    return or_none(_own(block[:, None] if block.ndim == 1 else block))


def to_dask(cluster: Cluster, grid: Grid, ndim: int) -> Any:
    """A resident grid as a dask.array."""
    import dask.array
    from dask.base import get_scheduler

    shares_workers = getattr(get_scheduler(), "__self__", None) is cluster.client
    name, tasks = f"matrix-{new_token()}", {}
    for index in grid.layout.indices():
        key, block = (name, *index[:ndim]), grid.blocks.get(index)
        if not isinstance(block, Persisted):
            shape = grid.layout.block_shape(index)
            empty = partial(sp.csr_array if grid.sparse else np.zeros, shape, dtype=grid.dtype)
            tasks[key] = _chunk_task(key, Task(None, empty), ndim)
        elif shares_workers:
            tasks[key] = _chunk_task(key, cluster.share(block.future), ndim)
        else:
            tasks[key] = Task(key, _Fetch(block, ndim))
    chunks = [tuple(np.diff(s).tolist()) for s in (grid.layout.rows, grid.layout.columns)]
    meta = _chunk(zeros((0, 1), grid.dtype, grid.sparse), ndim)
    return dask.array.Array(tasks, name, tuple(chunks[:ndim]), meta=meta)


class _Fetch:
    """Brings a block to the driver. Sent to another process, it carries the block."""

    def __init__(self, block: Persisted, ndim: int) -> None:
        self.block = block
        self.ndim = ndim

    def __call__(self) -> Block:
        return _chunk(compute(self.block.cluster, [self.block])[0], self.ndim)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (copy, self())

    def __dask_tokenize__(self) -> Any:
        return self.block.future.key


def _in_place(cluster: Cluster, array: Any) -> Any:
    """The dask.array, with its chunks of this cluster's matrices taken where they lie.

    Fetching them while the same client sends the graph would deadlock on the client's lock.
    """
    from dask.highlevelgraph import HighLevelGraph

    def direct(key: Any, task: Any) -> Any:
        fetcher = getattr(task, "func", None)
        if not isinstance(fetcher, _Fetch) or fetcher.block.cluster is not cluster:
            return task
        return _chunk_task(key, persist(cluster, [fetcher.block])[0].future, fetcher.ndim)

    layers = {
        name: {key: direct(key, task) for key, task in layer.items()}
        if str(name).startswith("matrix-")
        else layer
        for name, layer in array.dask.layers.items()
    }
    graph = HighLevelGraph(layers, array.dask.dependencies)
    return type(array)(graph, array.name, array.chunks, meta=array._meta)


def _chunk_task(key: Any, block: Any, ndim: int) -> Task:
    """As `_chunk`, for the user's own graph, which may run on workers that lack our package."""
    column = block if ndim == 2 else Task(None, itemgetter((slice(None), 0)), block)
    return Task(key, methodcaller("copy"), column)


def _chunk(block: Block, ndim: int) -> Block:
    """A copy, as the user's own functions may change it."""
    return (block if ndim == 2 else block[:, 0]).copy()


def panels(cluster: Cluster, grid: Grid, label: str) -> Iterator[Block]:
    """The rows of a resident grid, one row of blocks at a time."""
    blocks = _blocks(cluster, [grid.blocks[index] for index in sorted(grid.blocks)], label)
    layout = grid.layout.panels()
    for index in layout.indices():
        rows, columns = layout.ranges(index)
        parts = [(next(blocks), *part[1:]) for part in grid.window(rows, columns)[0]]
        yield assemble_or_zeros(parts, (length(rows), length(columns)), grid.dtype, grid.sparse)


def gather_dense(cluster: Cluster, grid: Grid) -> np.ndarray:
    whole = np.zeros(grid.shape, grid.dtype)  # first, so that too large a matrix fails at once
    blocks = _blocks(cluster, persist(cluster, list(grid.blocks.values())), "fetch")
    for index, block in zip(grid.blocks, blocks, strict=True):
        if block is not None:
            whole[grid.layout.ranges(index)] = to_dense(block)
    return whole


def _blocks(cluster: Cluster, vertices: Sequence[Vertex], label: str) -> Iterator[Block]:
    largest_bytes = max([1, *(vertex.nbytes for vertex in vertices)])
    return stream(cluster, vertices, label, max(1, FETCH_BYTES // largest_bytes))
