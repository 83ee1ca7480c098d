"""The inputs of a MapReduce job, cut into splits. The cuts depend on the input alone."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from itertools import chain, islice
from typing import Any

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.mapreduce.runs import batched, weigh
from hama_ops.engines.user_errors import brief
from hama_ops.engines.vertex import Vertex
from hama_ops.errors import InputError
from hama_ops.graph import exporting
from hama_ops.graph.graph import Graph
from hama_ops.graph.part import Part
from hama_ops.graph.values import Shard, VertexValues
from hama_ops.kernels.positions import locate
from hama_ops.linalg.matrix.matrix import Matrix
from hama_ops.parallel.ids import Ids, take
from hama_ops.programs.batches import BATCH_ROWS, OBJECT_SPLIT_BYTES, SPLITS, ArrowSplit, pieces_of
from hama_ops.programs.copies import private
from hama_ops.programs.files import Files, file_splits, files
from hama_ops.programs.pairs import Pairs
from hama_ops.programs.pregel.results import ObjectValues
from hama_ops.programs.runner import Runner
from hama_ops.storage import Lineage


def splits_of(runner: Runner, source: Any, batches: bool) -> tuple[list[Any], Lineage]:
    """Iterables of records, or vertices that give them, and where they come from."""
    if isinstance(source, str) and source.startswith("hama://"):
        raise InputError(f"load what is stored first: pass workspace.load({source!r})")
    if isinstance(source, str | os.PathLike):
        source = files(source)
    if isinstance(source, Files):
        return file_splits(runner, source, batches)
    if isinstance(source, Pairs | ObjectValues):
        runner.inherit(source.runner)
    if isinstance(source, Pairs | Matrix | Graph | VertexValues):
        splits, lineage = _resident_splits(source), source.lineage
    elif (frames := _frames(source)) is not None:
        tables = chain.from_iterable(map(pieces_of, frames))
        rows = [
            Vertex("rows", ArrowSplit, t, batches, place=t.place) for t in _held(runner, tables)
        ]
        return rows, Lineage("records")
    elif isinstance(source, Iterable) and not isinstance(source, bytes):
        lineage = Lineage("records")
        sent = _held(runner, (runner.pickled("a record", some) for some in _chunks(source)))
        splits = [Vertex("records", _Pickled, v, place=v.place) for v in sent]
    else:
        raise InputError(f"cannot read records from {brief(source)}: give a path or an iterable")
    if batches:
        splits = [Vertex("records", _Batched, split, place=split.place) for split in splits]
    return splits, lineage


def _frames(source: Any) -> Iterable[Any] | None:
    """A frame as tables that Arrow takes. Iterating over it would give its column names."""
    kind = type(source)
    if hasattr(kind, "map_partitions") and hasattr(kind, "columns"):
        return (part.compute() for part in source.persist().partitions)
    if hasattr(kind, "__arrow_c_stream__") or hasattr(kind, "__arrow_c_array__"):
        return [source]
    if hasattr(kind, "scanner"):  # a dataset of pyarrow
        return [source.scanner().to_reader()]
    if hasattr(kind, "dtypes") and (hasattr(kind, "columns") or hasattr(kind, "data_vars")):
        raise InputError(f"Arrow cannot read this {kind.__name__}: convert it to pandas or Arrow")
    return None


def _held(runner: Runner, values: Iterable[Any]) -> list[Vertex]:
    """Each value goes to a worker before the next is made, so the driver never holds them all."""
    return [runner.hold_streamed(value, index) for index, value in enumerate(values)]


class _Pickled:
    """As bytes, a split is one piece to Dask, and a map that changes a record changes a copy."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    def __sizeof__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator[Any]:
        return iter(pickle.loads(self.data))


class _Batched:
    def __init__(self, records: Iterable[Any]) -> None:
        self.records = records

    def __iter__(self) -> Iterator[list[Any]]:
        return batched(self.records, BATCH_ROWS)


def _chunks(source: Iterable[Any]) -> Iterator[list[Any]]:
    most = -(-len(source) // SPLITS) if isinstance(source, Sized) else BATCH_ROWS
    records = iter(source.items() if isinstance(source, Mapping) else source)
    chunk: list[Any] = []
    weight, step = 0, 1
    while some := list(islice(records, min(step, most - len(chunk)))):
        chunk += some
        each = 8 + weigh(some[-1])
        weight += len(some) * each
        step = max(1, min(2 * step + 1, OBJECT_SPLIT_BYTES // 32 // each))
        if weight >= OBJECT_SPLIT_BYTES or len(chunk) == most:
            yield chunk
            chunk, weight = [], 0
    if chunk:
        yield chunk


def _resident_splits(source: Pairs | Matrix | Graph | VertexValues) -> list[Vertex]:
    def split(read: Callable[..., Any], part: Vertex, *arguments: Any) -> Vertex:
        return Vertex("records", _Resident, read, part, *arguments, place=part.place)

    if isinstance(source, Pairs):
        return source.splits()
    if isinstance(source, ObjectValues):
        return [split(_objects, shard) for shard in source.objects]
    if isinstance(source, VertexValues):
        return [split(_values, shard) for shard in source.shards]
    if isinstance(source, Matrix):
        layout, blocks = source.grid.layout, sorted(source.grid.blocks.items())
        return [split(_entries, b, layout.rows[i], layout.columns[j]) for (i, j), b in blocks]
    given = zip(source.parts(), exporting.source_ids(source), source.shape.splits, strict=False)
    return [split(_edges, part, ids, first, source.directed) for part, ids, first in given]


class _Resident:
    """The rows of the columns that `read(*arguments)` gives, as tuples of Python values."""

    def __init__(self, read: Callable[..., list[Any]], *arguments: Any) -> None:
        self.read = read
        self.arguments = arguments

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        columns = self.read(*self.arguments)
        for start in range(0, len(columns[0]), BATCH_ROWS):
            some = [column[start : start + BATCH_ROWS] for column in columns]
            lists = [c.tolist() if isinstance(c, np.ndarray) else c.to_pylist() for c in some]
            yield from zip(*lists, strict=True)


def _values(shard: Shard) -> list[Any]:
    return [shard.ids, shard.values]


def _objects(shard: Shard) -> list[Any]:
    return [shard.ids, private(shard.columns["value"])]


def _entries(block: Any, top: int, left: int) -> list[Any]:
    if block is None:
        return [()]
    rows, columns, values = sp.find(block)
    return [rows.astype(int) + top, columns.astype(int) + left, values]


def _edges(part: Part, needed: Ids, first: int, directed: bool) -> list[Any]:
    rows = part.rows()
    once = slice(None) if directed else part.sources <= rows + first
    ends = [take(needed, locate(part.needs, part.sources[once])), take(part.ids, rows[once])]
    return ends if part.weights is None else [*ends, part.weights[once]]
