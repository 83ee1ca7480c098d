"""Arrow tables as the input of a MapReduce job."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from hama_ops.engines.vertex import Vertex, place_of
from hama_ops.formats.conversion import copied
from hama_ops.formats.table import UNNAMED_INDEX

SPLITS = 8  # an input is cut into at least so many, unless they would be tiny
SPLIT_RANGE = (1 << 20, 16 << 20)  # bytes of a file
OBJECT_SPLIT_BYTES = 8 << 20
BATCH_ROWS = 1 << 14


def table_splits(tables: Sequence[Vertex], batches: bool) -> list[Vertex]:
    """A split for each table or, where those are few, for each share of one."""
    shares = SPLITS // len(tables)
    if shares <= 1:
        return [Vertex("rows", ArrowSplit, table, batches, place=table.place) for table in tables]
    cuts = [(table, share) for table in tables for share in range(shares)]
    return [
        Vertex("rows", _share, table, share, shares, batches, place=place_of(index, len(cuts)))
        for index, (table, share) in enumerate(cuts)
    ]


def _share(table: pa.Table, share: int, shares: int, batches: bool) -> ArrowSplit:
    step = -(-len(table) // shares)
    return ArrowSplit(copied(table.slice(share * step, step)), batches)


def no_rows(table: pa.Table) -> list[pa.RecordBatch]:
    return [pa.record_batch([pa.nulls(0, kind) for kind in table.schema.types], table.schema.names)]


def without_index(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The row numbers that pandas and Dask add are no part of a row. An index of names is."""
    added = (field for field in batch.schema if UNNAMED_INDEX.fullmatch(field.name))
    return batch.drop_columns([field.name for field in added if pa.types.is_integer(field.type)])


def serialized(table: pa.Table) -> pa.Buffer:
    """As an Arrow IPC stream."""

    def write(sink: pa.NativeFile) -> pa.NativeFile:
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return sink

    data = pa.allocate_buffer(write(pa.MockOutputStream()).size())  # or it would grow by copying
    write(pa.FixedSizeBufferWriter(data))
    return data


def deserialized(data: Any) -> pa.Table:
    """It shares the memory of `data`."""
    return pa.ipc.open_stream(pa.py_buffer(data)).read_all()


class ArrowSplit:
    """A table's batches as they are, or its rows as dictionaries."""

    def __init__(self, table: pa.Table, batches: bool) -> None:
        self.table = table
        self.batches = batches

    def __sizeof__(self) -> int:
        return self.table.nbytes

    def content(self) -> list[Any]:
        return [("rows", self.batches), serialized(self.table).to_pybytes()]

    def __iter__(self) -> Iterator[Any]:
        return records_in(filter(len, self.table.to_batches(BATCH_ROWS)), self.batches)


def records_in(tables: Iterable[pa.RecordBatch], batches: bool) -> Iterator[Any]:
    return iter(tables) if batches else chain.from_iterable(t.to_pylist() for t in tables)
