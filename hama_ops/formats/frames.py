"""Any frame as pieces of Arrow on the workers, with only the columns that are wanted.

A frame in the driver's memory, a query or a stream is sent a piece at a time. The partitions of a
Dask DataFrame, and of our own tables, stay where they are.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from hama_ops.engines.dag import compute, persist, persist_and_compute
from hama_ops.engines.dry_run import preparing
from hama_ops.engines.ingest import scatter_streamed
from hama_ops.engines.stages import pointwise
from hama_ops.engines.vertex import COUNT, Persisted, Recipe, Vertex
from hama_ops.errors import InputError, Unavailable
from hama_ops.formats import spans
from hama_ops.formats.conversion import (
    copied,
    from_pandas,
    index_levels,
    plain_type,
    regrouped,
    rows_within,
    unpacked,
    with_ranges,
)
from hama_ops.formats.table import SAMPLE_ROWS, UNNAMED_INDEX
from hama_ops.runtime.cluster import Cluster
from hama_ops.runtime.dask_frames import PartitionGraph

BATCH_ROWS = 1 << 16
HOOK = "arrow_partitions"  # the method of our own tables: vertices that give a pa.Table each
Partition = tuple[Persisted, int]  # a pa.Table on a worker, and its number of rows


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
) -> list[Persisted]:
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
    return [table for table, _ in frame.partitions(places, piece_bytes or spans.PIECE_BYTES)]


def _reader_of(value: Any) -> Callable[[Any, Cluster], FrameReader] | None:
    def has(*names: str) -> bool:
        return all(hasattr(type(value), name) for name in names)

    if has(HOOK):
        return _OwnTable
    if type(value).__module__.startswith("hama_ops."):  # a Matrix exports Arrow, and is no frame
        return None
    if has("map_partitions", "columns"):
        return _DaskFrame if value.ndim == 2 else None
    if has("iloc"):
        return _PandasFrame if has("columns") else None
    if has("collect_batches"):
        return _polars_query
    if has("sql_query", "to_arrow_reader"):
        return _duckdb_query
    if has("scanner", "head"):
        return _dataset
    if has("projected_schema"):
        return lambda scanner, cluster: _stream(scanner.to_reader(), cluster)
    if isinstance(value, pa.Table | pa.RecordBatch) or has(
        "__arrow_c_stream__", "estimated_size", "columns"
    ):
        return _ArrowTable
    # A column exports the same stream as a table.
    return _stream if has("__arrow_c_stream__") and not (has("dtype") or has("type")) else None


class FrameReader(ABC):
    """A column is known by its place among the `names`, of which some are a pandas `index`."""

    names: list[str]
    index: list[str]
    rows: int | None = None  # if that is known before reading
    integer_names = False
    in_memory = False  # its `tables` can be read again, and are then the same

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    @abstractmethod
    def type(self, k: int) -> pa.DataType: ...

    @abstractmethod
    def head(self, k: int) -> pa.ChunkedArray:
        """The first SAMPLE_ROWS cells of a column."""

    def tables(self, places: Sequence[int], nbytes: int) -> Iterator[pa.Table]:
        """At least one, on the driver."""
        raise NotImplementedError

    def partitions(self, places: Sequence[int], nbytes: int) -> Iterator[Partition]:
        """At least one. A query or a stream can be asked only once."""
        for number, table in enumerate(self.tables(places, nbytes)):
            yield scatter_streamed(self.cluster, table, number), len(table)

    def _take_schema(self, schema: pa.Schema) -> None:
        self.names, self.index = schema.names, list(index_levels(schema, None))
        self._types = list(map(plain_type, schema.types))


class _ArrowTable(FrameReader):
    in_memory = True

    def __init__(self, value: Any, cluster: Cluster) -> None:
        super().__init__(cluster)
        table = pa.table(value)
        self._table = with_ranges(table, table.schema, len(table))
        self._take_schema(self._table.schema)
        self.rows, self.index = len(table), list(index_levels(table.schema, len(table)))

    def type(self, k: int) -> pa.DataType:
        return self._types[k]

    def head(self, k: int) -> pa.ChunkedArray:
        return unpacked(self._table.select([k])[:SAMPLE_ROWS])[0]

    def tables(self, places: Sequence[int], nbytes: int) -> Iterator[pa.Table]:
        chosen = self._table.select(places)
        starts = range(0, max(1, len(chosen)), BATCH_ROWS)
        return regrouped((chosen[start : start + BATCH_ROWS] for start in starts), nbytes)


class _PandasFrame(FrameReader):
    in_memory = True

    def __init__(self, frame: Any, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._frame = frame.copy(deep=False)  # which pandas copies if the user changes theirs
        # The index comes last, as it does in Parquet.
        self.index = [
            f"__index_level_{k}__" if name is None or name in frame.columns else str(name)
            for k, name in enumerate(frame.index.names)
        ]
        counts = self.index == ["__index_level_0__"] and frame.index.dtype.kind in "iu"
        self.names = [*map(str, frame.columns), *([] if counts else self.index)]
        self.rows, self.integer_names = len(frame), frame.columns.dtype.kind in "iu"
        self._dtypes = [*frame.dtypes, *getattr(frame.index, "dtypes", [frame.index.dtype])]

    def type(self, k: int) -> pa.DataType:
        dtype = self._dtypes[k]
        if not isinstance(dtype, np.dtype):
            return from_pandas(self._frame.iloc[:0], [k], [""])[0].type
        return pa.from_numpy_dtype(dtype) if dtype.char in "?bBhHiIlLqQfd" else self.head(k).type

    def head(self, k: int) -> pa.ChunkedArray:
        return from_pandas(self._frame.iloc[:SAMPLE_ROWS], [k], [""])[0]

    def tables(self, places: Sequence[int], nbytes: int) -> Iterator[pa.Table]:
        return _pandas_tables(self._frame, places, [self.names[k] for k in places], nbytes)


def _pandas_tables(
    frame: Any, places: Sequence[int], names: Sequence[str], nbytes: int
) -> Iterator[pa.Table]:
    sample = frame.iloc[:: max(1, len(frame) // SAMPLE_ROWS)]
    step = rows_within(nbytes, from_pandas(sample, places, names))
    for start in range(0, max(1, len(frame)), step):
        yield copied(from_pandas(frame.iloc[start : start + step], places, names))


class _Query(FrameReader):
    """`run(places)` gives batches of those columns, and is called once: a second run might give
    other rows, or use up a stream behind the query. So if its first rows are asked for before the
    columns are chosen, it runs with all of them, unless it has a safe way to `peek`."""

    def __init__(
        self,
        cluster: Cluster,
        schema: pa.Schema,
        run: Callable[[Sequence[int]], Any],
        peek: Callable[[int], pa.Table] | None = None,
    ) -> None:
        super().__init__(cluster)
        self._take_schema(schema)
        self._schema, self._run, self._peek = schema, run, peek
        self._places: list[int] = []
        self._first: list[pa.Table] = []
        self._rest: Iterator[pa.Table] | None = None

    def type(self, k: int) -> pa.DataType:
        return self._types[k]

    def _start(self, places: Sequence[int]) -> Iterator[pa.Table]:
        if self._rest is None:
            self._places = sorted(places)
            self._rest = map(pa.table, self._run(self._places))
            while sum(map(len, self._first)) < SAMPLE_ROWS:
                if (table := next(self._rest, None)) is None:
                    break
                self._first.append(table)
            self._first = self._first or [self._schema.empty_table().select(self._places)]
        return self._rest

    def head(self, k: int) -> pa.ChunkedArray:
        if self._peek:
            return unpacked(self._peek(k))[0]
        self._start(range(len(self.names)))
        return unpacked(
            pa.concat_tables(self._first).select([self._places.index(k)])[:SAMPLE_ROWS]
        )[0]

    def tables(self, places: Sequence[int], nbytes: int) -> Iterator[pa.Table]:
        rest = self._start(places)
        chosen = list(map(self._places.index, places))
        return regrouped((table.select(chosen) for table in chain(self._first, rest)), nbytes)


def _stream(value: Any, cluster: Cluster) -> _Query:
    try:
        reader = pa.RecordBatchReader.from_stream(value)
    except pa.ArrowInvalid as error:
        raise InputError(f"this {type(value).__name__} is a column, not a table") from error
    return _Query(cluster, reader.schema, lambda places: (b.select(places) for b in reader))


def _polars_query(query: Any, cluster: Cluster) -> _Query:
    import polars

    def run(places: Sequence[int]) -> Any:
        return query.select(polars.nth(places)).collect_batches(chunk_size=BATCH_ROWS)

    return _Query(cluster, pa.table(polars.DataFrame(schema=query.collect_schema())).schema, run)


def _duckdb_query(relation: Any, cluster: Cluster) -> _Query:
    def run(places: Sequence[int]) -> Any:
        chosen = relation.project(", ".join(f"#{k + 1}" for k in places))
        for batch in chosen.to_arrow_reader(BATCH_ROWS):
            yield batch.rename_columns([schema.names[k] for k in places])

    schema = relation.limit(0).to_arrow_table().schema
    return _Query(cluster, schema, run)


def _dataset(dataset: Any, cluster: Cluster) -> _Query:
    from pyarrow.dataset import ParquetFileFormat, ParquetFragmentScanOptions

    names = dataset.schema.names
    # By default a scan reads whole files ahead of its consumer.
    options: dict[str, Any] = {"batch_readahead": 1, "fragment_readahead": 1, "use_threads": False}
    if isinstance(getattr(dataset, "format", None), ParquetFileFormat):
        options["fragment_scan_options"] = ParquetFragmentScanOptions(pre_buffer=False)
    return _Query(
        cluster,
        dataset.schema,
        lambda places: dataset.to_batches([names[k] for k in places], **options),
        lambda k: dataset.head(SAMPLE_ROWS, [names[k]], **options),
    )


class _OwnTable(FrameReader):
    def __init__(self, value: Any, cluster: Cluster) -> None:
        super().__init__(cluster)
        with preparing():
            self._parts = persist(cluster, list(getattr(value, HOOK)()))
            self._sizes = compute(cluster, pointwise(COUNT, _size, self._parts))
            self._heads = _heads(
                cluster, lambda some: [self._parts[k] for k in some], len(self._parts), _arrow_head
            )
        self._take_schema(self._heads[0].schema)
        self.rows = sum(rows for rows, _ in self._sizes)

    def type(self, k: int) -> pa.DataType:
        return self._types[k]

    def head(self, k: int) -> pa.ChunkedArray:
        return _first_cells(self._heads, k)

    def partitions(self, places: Sequence[int], nbytes: int) -> Iterator[Partition]:
        chosen = pointwise("rows", partial(_selected, list(places)), self._parts)
        with preparing():
            return _bounded(self.cluster, persist(self.cluster, chosen), self._sizes, nbytes)


class _DaskFrame(_PandasFrame):
    in_memory = False

    def __init__(self, frame: Any, cluster: Cluster) -> None:
        super().__init__(frame._meta, cluster)
        self._lazy, self.rows = frame, None

    def head(self, k: int) -> pa.ChunkedArray:
        return _first_cells(self._first_tables, k)

    @cached_property
    def _first_tables(self) -> list[pa.Table]:
        graph = PartitionGraph(self.cluster, self._lazy)
        head = partial(_pandas_head, self.names)
        if graph.elsewhere:  # whose workers may lack our package
            graph = PartitionGraph(self.cluster, self._lazy.head(SAMPLE_ROWS, -1, compute=False))
            return [head(graph.submit([0])[0].result())]
        with preparing():
            return _heads(self.cluster, partial(self._adopt, graph), len(graph), head)

    def _adopt(self, graph: PartitionGraph, numbers: Sequence[int]) -> list[Persisted]:
        """Dask makes a lost partition again while it is wanted, and the recipe does after that."""
        return [
            Persisted("partition", self.cluster, future, None, recipe=_resubmitted(graph, number))
            for number, future in zip(numbers, graph.submit(numbers), strict=True)
        ]

    def partitions(self, places: Sequence[int], nbytes: int) -> Iterator[Partition]:
        width, names = self._frame.shape[1], [self.names[k] for k in places]
        used = [k for k in places if k < width]
        graph = PartitionGraph(self.cluster, self._lazy[list(self._frame.columns[used])])
        places = [used.index(k) if k < width else k - width + len(used) for k in places]
        if graph.elsewhere:
            futures = graph.submit(range(len(graph)))[::-1]
            frames = (futures.pop().result() for _ in range(len(futures)))
            tables = (t for frame in frames for t in _pandas_tables(frame, places, names, nbytes))
            return ((scatter_streamed(self.cluster, t, k), len(t)) for k, t in enumerate(tables))
        # With no place, Dask converts each partition where it lies.
        rows = pointwise(
            "rows", partial(_converted, places, names), self._adopt(graph, range(len(graph)))
        )
        facts = pointwise(COUNT, _size, rows)
        facts += [] if self.cluster.embedded else pointwise(COUNT, _checksum, rows)
        with preparing():
            held, told = persist_and_compute(self.cluster, rows, facts)
            for number, (table, checksum) in enumerate(zip(held, told[len(held) :], strict=False)):
                table.recipe.function = partial(_unchanged, number, checksum, table.recipe.function)
            return _bounded(self.cluster, held, told[: len(held)], nbytes)


def _resubmitted(graph: PartitionGraph, number: int) -> Recipe:
    return Recipe("partition", supply=lambda: graph.submit([number])[0])


def _heads(
    cluster: Cluster, parts: Callable[[range], Sequence[Vertex]], count: int, head: Callable
) -> list[pa.Table]:
    """The first rows of as many partitions as it takes to fill a sample."""
    found: list[pa.Table] = []
    while len(found) < count and sum(map(len, found)) < SAMPLE_ROWS:
        some = range(len(found), min(count, 8 * len(found) + 1))
        found += compute(cluster, pointwise("head", head, parts(some)))
    return found


def _first_cells(heads: Sequence[pa.Table], k: int) -> pa.ChunkedArray:
    """Each partition types a column of objects by itself."""
    columns = [head[k] for head in heads]
    kind = next((c for c in columns if c.null_count < len(c)), columns[0]).type
    chunks = [chunk for column in columns if column.type == kind for chunk in column.chunks]
    return pa.chunked_array(chunks, kind)[:SAMPLE_ROWS]


def _bounded(
    cluster: Cluster, tables: list[Persisted], sizes: Sequence[tuple[int, int]], nbytes: int
) -> Iterator[Partition]:
    """Partitions that are far larger than a piece are cut, where they lie."""
    cuts: list[tuple[Vertex, int]] = []
    for table, (rows, size) in zip(tables, sizes, strict=True):
        if size <= 2 * nbytes:
            cuts.append((table, rows))
            continue
        step = max(1, rows * nbytes // size)
        cuts += [
            (Vertex("rows", _slice, table, at, step, place=table.place), min(step, rows - at))
            for at in range(0, rows, step)
        ]
    held = persist(cluster, [table for table, _ in cuts])
    return zip(held, [rows for _, rows in cuts], strict=True)


def _slice(table: pa.Table, start: int, count: int) -> pa.Table:
    return copied(table[start : start + count])


def _selected(places: list[int], table: pa.Table) -> pa.Table:
    return unpacked(table.select(places))


def _converted(places: Sequence[int], names: Sequence[str], frame: Any) -> pa.Table:
    return copied(from_pandas(frame, places, names))


def _arrow_head(table: pa.Table) -> pa.Table:
    return copied(unpacked(table[:SAMPLE_ROWS]))


def _pandas_head(names: Sequence[str], frame: Any) -> pa.Table:
    return _converted(range(len(names)), names, frame.iloc[:SAMPLE_ROWS])


def _size(table: pa.Table) -> tuple[int, int]:
    return len(table), table.nbytes


def _checksum(table: pa.Table) -> str:
    total = xxhash.xxh3_128()
    for batch in table.to_batches():
        total.update(batch.serialize())
    return total.hexdigest()


def _unchanged(number: int, checksum: str, make: Any, frame: Any) -> pa.Table:
    """What was made from a lost partition would not fit other rows, or another order."""
    if _checksum(table := make(frame)) != checksum:
        raise Unavailable(
            f"a worker was lost, and partition {number} of the Dask frame came out differently "
            "when it was computed again: run the job again, or write the frame to Parquet first"
        )
    return table
