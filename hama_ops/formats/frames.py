"""Any frame as pieces of Arrow on the workers, with only the columns that are wanted.

A frame in the driver's memory, a query or a stream is sent a piece at a time. The partitions of a
Dask DataFrame, and of our own tables, stay where they are.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from hama_ops.errors import InputError
from hama_ops.formats import spans
from hama_ops.formats.conversion import from_polars
from hama_ops.formats.frame_readers import (
    ArrowTableReader,
    FrameReader,
    PandasReader,
    Partition,
    open_dataset,
    open_duckdb,
    open_polars,
    open_stream,
)
from hama_ops.formats.resident_frames import HOOK, DaskReader, OwnTableReader
from hama_ops.formats.table import UNNAMED_INDEX
from hama_ops.runtime.cluster import Cluster


def is_frame(value: Any) -> bool:
    """Whether this is a table of Dask, pandas, Polars, DuckDB or Arrow, or one of ours."""
    return _reader_of(value) is not None


def open_frame(value: Any, cluster: Cluster) -> FrameReader:
    """Learn the frame's columns, without running it."""
    reader = _reader_of(value)
    assert reader
    return reader(value, cluster)


def arrow_partitions(
    cluster: Cluster,
    value: Any,
    columns: Sequence[str] | None = None,
    piece_bytes: int | None = None,
) -> list[Partition]:
    """The frame's rows in order, as at least one pa.Table of at most about `piece_bytes`.

    By default it has every column, and then any index that does more than number the rows.
    """
    frame = open_frame(value, cluster)
    if unknown := [name for name in columns or () if name not in frame.names]:
        names = ", ".join(map(repr, frame.names))
        raise InputError(f"the frame has no column {unknown[0]!r}. The columns are {names}")
    places = [frame.names.index(name) for name in columns or ()] or [
        k
        for k, name in enumerate(frame.names)
        if not (UNNAMED_INDEX.fullmatch(name) and pa.types.is_integer(frame.type(k)))
    ]
    return list(frame.partitions(places, piece_bytes or spans.PIECE_BYTES))


def _reader_of(value: Any) -> Callable[[Any, Cluster], FrameReader] | None:
    def has(*names: str) -> bool:
        return all(hasattr(type(value), name) for name in names)

    if has(HOOK):
        return OwnTableReader
    if type(value).__module__.startswith("hama_ops."):  # a Matrix exports Arrow, and is no frame
        return None
    if has("map_partitions", "columns"):
        return DaskReader if value.ndim == 2 else None
    if has("iloc"):
        return PandasReader if has("columns") else None
    if has("collect_batches"):
        return open_polars
    if has("sql_query", "to_arrow_reader"):
        return open_duckdb
    if has("scanner", "head"):
        return open_dataset
    if has("projected_schema"):
        return lambda scanner, cluster: open_stream(scanner.to_reader(), cluster)
    if has("__arrow_c_stream__", "estimated_size", "columns"):
        return lambda frame, cluster: ArrowTableReader(from_polars(frame), cluster)
    if isinstance(value, pa.Table | pa.RecordBatch):
        return ArrowTableReader
    # A column exports the same stream as a table.
    return open_stream if has("__arrow_c_stream__") and not (has("dtype") or has("type")) else None
