"""Arrow tables as the input of a MapReduce job."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import chain
from typing import Any

import pyarrow as pa

from hama_ops.errors import InputError
from hama_ops.formats.table import UNNAMED_INDEX

SPLITS = 8  # an input is cut into at least so many, unless they would be tiny
SPLIT_RANGE = (1 << 20, 16 << 20)  # bytes of a file
OBJECT_SPLIT_BYTES = 8 << 20
BATCH_ROWS = 1 << 14


def pieces_of(source: Any) -> Iterator[bytes]:
    if hasattr(source, "__arrow_c_stream__"):
        try:
            reader = pa.RecordBatchReader.from_stream(source)
        except pa.ArrowInvalid as error:
            raise InputError("this is a column, not a table: pass its values as a list") from error
    else:
        reader = pa.table(source).to_reader()
    most = max(1, -(-len(source) // SPLITS)) if isinstance(source, Sized) else 1 << 62
    pending: list[pa.RecordBatch] = []
    for batch in map(without_index, filter(len, reader)):
        rows = max(1, min(most, len(batch) * OBJECT_SPLIT_BYTES // max(1, batch.nbytes)))
        for start in range(0, len(batch), rows):
            pending.append(batch.slice(start, rows))
            if sum(map(len, pending)) >= most or sum(b.nbytes for b in pending) >= SPLIT_RANGE[0]:
                yield serialized(pending)
                pending = []
    if pending:
        yield serialized(pending)


def without_index(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The row numbers that pandas and Dask add are no part of a row. An index of names is."""
    added = (field for field in batch.schema if UNNAMED_INDEX.fullmatch(field.name))
    return batch.drop_columns([field.name for field in added if pa.types.is_integer(field.type)])


def serialized(batches: Sequence[pa.RecordBatch]) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batches[0].schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


class ArrowSplit:
    """Arrow batches as they are, or their rows as dictionaries."""

    def __init__(self, data: bytes, batches: bool) -> None:
        self.data = data
        self.batches = batches

    def content(self) -> list[Any]:
        return [("rows", self.batches), self.data]

    def __iter__(self) -> Iterator[Any]:
        tables = pa.ipc.open_stream(self.data).read_all().to_batches(BATCH_ROWS)
        return records_in(tables, self.batches)


def records_in(tables: Iterable[pa.RecordBatch], batches: bool) -> Iterator[Any]:
    return iter(tables) if batches else chain.from_iterable(t.to_pylist() for t in tables)
