"""Frames, queries and streams that pass through the driver, a piece at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from hama_ops.engines.ingest import scatter_streamed
from hama_ops.engines.vertex import Persisted
from hama_ops.errors import InputError
from hama_ops.formats.conversion import (
    copied,
    from_pandas,
    from_polars,
    index_levels,
    plain_type,
    regrouped,
    rows_within,
    unpacked,
    with_ranges,
)
from hama_ops.formats.table import SAMPLE_ROWS
from hama_ops.runtime.cluster import Cluster

BATCH_ROWS = 1 << 16
Partition = tuple[Persisted, int]  # a pa.Table on a worker, and its number of rows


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


class ArrowTableReader(FrameReader):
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


class PandasReader(FrameReader):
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
        return pandas_tables(self._frame, places, [self.names[k] for k in places], nbytes)


def pandas_tables(
    frame: Any, places: Sequence[int], names: Sequence[str], nbytes: int
) -> Iterator[pa.Table]:
    sample = frame.iloc[:: max(1, len(frame) // SAMPLE_ROWS)]
    step = rows_within(nbytes, from_pandas(sample, places, names))
    for start in range(0, max(1, len(frame)), step):
        yield copied(from_pandas(frame.iloc[start : start + step], places, names))


class QueryReader(FrameReader):
    """`run(places)` gives batches of those columns, and is called once: a second run might give
    other rows, or use up a stream behind the query. So if its first rows are asked for before the
    columns are chosen, it runs with all of them."""

    def __init__(
        self,
        cluster: Cluster,
        schema: pa.Schema,
        run: Callable[[Sequence[int]], Any],
    ) -> None:
        super().__init__(cluster)
        self._take_schema(schema)
        self._schema, self._run = schema, run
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
        self._start(range(len(self.names)))
        return unpacked(
            pa.concat_tables(self._first).select([self._places.index(k)])[:SAMPLE_ROWS]
        )[0]

    def tables(self, places: Sequence[int], nbytes: int) -> Iterator[pa.Table]:
        rest = self._start(places)
        chosen = list(map(self._places.index, places))
        return regrouped((table.select(chosen) for table in chain(self._first, rest)), nbytes)


def open_stream(value: Any, cluster: Cluster) -> QueryReader:
    try:
        reader = pa.RecordBatchReader.from_stream(value)
    except pa.ArrowInvalid as error:
        raise InputError(f"this {type(value).__name__} is a column, not a table") from error
    return QueryReader(cluster, reader.schema, lambda places: (b.select(places) for b in reader))


def open_polars(query: Any, cluster: Cluster) -> QueryReader:
    import polars

    def run(places: Sequence[int]) -> Any:
        chosen = query.select(polars.nth(places))
        return map(from_polars, chosen.collect_batches(chunk_size=BATCH_ROWS))

    schema = from_polars(polars.DataFrame(schema=query.collect_schema())).schema
    return QueryReader(cluster, schema, run)


def open_duckdb(relation: Any, cluster: Cluster) -> QueryReader:
    def run(places: Sequence[int]) -> Any:
        chosen = relation.project(", ".join(f"#{k + 1}" for k in places))
        for batch in chosen.to_arrow_reader(BATCH_ROWS):
            yield batch.rename_columns([schema.names[k] for k in places])

    schema = relation.limit(0).to_arrow_table().schema
    return QueryReader(cluster, schema, run)


def open_dataset(dataset: Any, cluster: Cluster) -> QueryReader:
    from pyarrow.dataset import ParquetFileFormat, ParquetFragmentScanOptions

    names = dataset.schema.names
    # By default a scan reads whole files ahead of its consumer.
    options: dict[str, Any] = {"batch_readahead": 1, "fragment_readahead": 1, "use_threads": False}
    if isinstance(getattr(dataset, "format", None), ParquetFileFormat):
        options["fragment_scan_options"] = ParquetFragmentScanOptions(pre_buffer=False)

    def run(places: Sequence[int]) -> Iterator[pa.RecordBatch]:
        """A file at a time: a scan that an error leaves unfinished first reads to its end."""
        columns = [names[k] for k in places]
        try:
            fragments = dataset.get_fragments()
        except ValueError:  # of a filtered dataset
            yield from dataset.to_batches(columns, **options)
            return
        for fragment in fragments:
            yield from fragment.to_batches(dataset.schema, columns, **options)

    return QueryReader(cluster, dataset.schema, run)
