"""The inputs of a MapReduce job, cut into splits. The cuts depend on the input alone."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from itertools import islice
from typing import Any

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.mapreduce.runs import batched, weigh
from hama_ops.engines.user_errors import brief
from hama_ops.engines.vertex import Vertex
from hama_ops.errors import InputError
from hama_ops.formats.frames import arrow_partitions, is_frame
from hama_ops.graph import exporting
from hama_ops.graph.graph import Graph
from hama_ops.graph.part import Part
from hama_ops.graph.values import Shard, VertexValues
from hama_ops.kernels.positions import locate
from hama_ops.linalg.matrix.matrix import Matrix
from hama_ops.parallel.ids import Ids, take
from hama_ops.programs.batches import BATCH_ROWS, OBJECT_SPLIT_BYTES, SPLITS, no_rows, table_splits
from hama_ops.programs.copies import private
from hama_ops.programs.files import Files, file_splits, files
from hama_ops.programs.pairs import Pairs, TablePairs
from hama_ops.programs.pregel.results import ObjectValues
from hama_ops.programs.runner import Runner
from hama_ops.storage import Lineage


def splits_of(
    runner: Runner, source: Any, batches: bool, columns: list[str] | None, blank: bool
) -> tuple[list[Any], Lineage]:
    """Iterables of records, or vertices that give them, and where they come from.

    With `blank` an empty table gives a batch without rows, so that the map still names its columns.
    """
    if isinstance(source, str) and source.startswith("hama://"):
        raise InputError(f"load what is stored first: pass workspace.load({source!r})")
    if isinstance(source, str | os.PathLike) or _lists_files(source, batches):
        source = files(source)
    if isinstance(source, Files):
        return file_splits(runner, source, batches, columns, blank)
    if isinstance(source, Pairs | ObjectValues):
        runner.inherit(source.runner)
    resident = isinstance(source, Pairs | Matrix | Graph | VertexValues)
    # A job's own result has facts, and its first column is its value.
    joined = isinstance(source, VertexValues) and len(source.columns) > 1 and not source.facts
    as_rows = columns or joined or not resident or (batches and isinstance(source, TablePairs))
    if as_rows and is_frame(source):
        parts = arrow_partitions(runner.cluster, source, columns, OBJECT_SPLIT_BYTES)
        lineage = source.lineage if resident else Lineage("records")
        if blank and not any(rows for _, rows in parts):
            return [Vertex("rows", no_rows, parts[0][0])], lineage
        return table_splits([table for table, _ in parts], batches), lineage
    if columns:
        raise InputError(f"columns chooses among a table's, and {brief(source)} is no table")
    kind = type(source)
    if resident:
        splits, lineage = _resident_splits(source), source.lineage
    elif hasattr(kind, "dtypes") and (hasattr(kind, "columns") or hasattr(kind, "data_vars")):
        # Iterating over it would give the names of its columns.
        raise InputError(f"Arrow cannot read this {kind.__name__}: convert it to pandas or Arrow")
    elif hasattr(kind, "__arrow_c_stream__") or hasattr(kind, "__arrow_c_array__"):
        raise InputError("this is a column, not a table: pass its values as a list")
    elif isinstance(source, Iterable) and not isinstance(source, bytes):
        lineage = Lineage("records")
        sent = _held(runner, (runner.pickled("a record", some) for some in _chunks(source)))
        splits = [Vertex("records", _Pickled, v, place=v.place) for v in sent]
    else:
        raise InputError(f"cannot read records from {brief(source)}: give a path or an iterable")
    if batches:
        splits = [Vertex("records", _Batched, split, place=split.place) for split in splits]
    return splits, lineage


def _lists_files(source: Any, batches: bool) -> bool:
    """Any other list, of strings too, is a list of records."""

    def is_file(item: Any) -> bool:
        parquet = batches and isinstance(item, str) and item.endswith(".parquet")
        return parquet or isinstance(item, os.PathLike)

    return isinstance(source, list | tuple) and bool(source) and all(map(is_file, source))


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
