"""A table that the workers hold in pieces, as Arrow, pandas or Dask."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate
from operator import attrgetter
from typing import TYPE_CHECKING

import pyarrow as pa

from hama_ops.engines.context import Context
from hama_ops.engines.dag import compute, persist, persist_and_compute, stream
from hama_ops.engines.stages import pointwise
from hama_ops.engines.vertex import COUNT, Vertex
from hama_ops.errors import InputError
from hama_ops.parallel.dask_layer import ResidentLayer

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd


class Exports:
    """The ways out of any class that has a `context` and `_arrow_tables`."""

    context: Context

    def _arrow_tables(self) -> Sequence[Vertex]:
        """The rows in order, as one or more small Arrow tables of one schema."""
        raise NotImplementedError

    def _fetched(self) -> pa.Table:
        return pa.concat_tables(compute(self.context.cluster, self._arrow_tables(), "fetch"))

    def _any_table(self) -> Vertex:
        """The cheapest table that has the schema."""
        return self._arrow_tables()[0]

    @cached_property
    def schema(self) -> pa.Schema:
        """The names and Arrow types of the exported columns."""
        asking = pointwise(COUNT, attrgetter("schema"), [self._any_table()])
        return compute(self.context.cluster, asking)[0]

    def to_arrow(self) -> pa.Table:
        """Bring all the rows to the driver, as an Arrow table.

        Returns
        -------
        pyarrow.Table

        Examples
        --------
        >>> hama.degrees(ws.graph(["a"], ["b"])).to_arrow().to_pydict()
        {'id': ['a', 'b'], 'degree': [1, 1]}
        """
        return self._fetched()

    def to_pandas(self) -> pd.DataFrame:
        """Bring all the rows to the driver, as a pandas DataFrame.

        Integers and booleans of which some are missing get pandas' nullable types, so no digit
        is lost.

        Returns
        -------
        pandas.DataFrame
            The columns of `to_arrow`, with rows numbered from 0.

        Raises
        ------
        InputError
            If pandas is not installed.

        Examples
        --------
        >>> hama.degrees(ws.graph(["a"], ["b"])).to_pandas()
          id  degree
        0  a       1
        1  b       1
        """
        _require_pandas()
        table = self.to_arrow()
        return _frame(_with_nulls(table), 0, table)

    def to_dask_dataframe(self) -> dd.DataFrame:
        """The rows as a Dask DataFrame, whose partitions stay on the workers.

        The workspace's client computes on them where they lie. Any other scheduler, such as Dask's
        default threads, fetches each partition when it needs it.

        Returns
        -------
        dask.dataframe.DataFrame
            The rows and types of `to_pandas`, in partitions of about 16 MB.

        Raises
        ------
        InputError
            If pandas is not installed.

        Examples
        --------
        >>> frame = hama.degrees(ws.graph(["a"], ["b"])).to_dask_dataframe()
        >>> int(ws.client.compute(frame.degree.sum()).result())
        2
        """
        _require_pandas()
        from dask.dataframe import from_graph

        cluster, tables = self.context.cluster, self._arrow_tables()
        held, told = persist_and_compute(cluster, tables, pointwise(COUNT, _describe, tables))
        lengths, nulls = zip(*told, strict=True)
        convert = partial(_frame, set().union(*nulls))
        frames = [
            Vertex("to-pandas", convert, first, table, place=table.place)
            for first, table in zip([0, *accumulate(lengths)], held, strict=False)
        ]
        tasks = ResidentLayer(persist(cluster, frames))
        meta = convert(0, self.schema.empty_table())
        return from_graph(tasks, meta, (None,) * (len(tasks) + 1), list(tasks), "table")

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """For pyarrow, polars and DuckDB. The driver holds one piece at a time."""

        def batches() -> Iterator[pa.RecordBatch]:  # nothing runs for one who only reads the schema
            cluster = self.context.cluster
            for table in stream(cluster, self._arrow_tables(), "fetch", 1):
                yield from table.to_batches()

        reader = pa.RecordBatchReader.from_batches(self.schema, batches())
        return reader.__arrow_c_stream__(requested_schema)


def _require_pandas() -> None:
    try:
        import pandas  # noqa: F401
    except ModuleNotFoundError as error:
        raise InputError("a DataFrame needs pandas: run `pip install pandas`") from error


def _with_nulls(table: pa.Table) -> set[int]:
    return {place for place, column in enumerate(table.columns) if column.null_count}


def _describe(table: pa.Table) -> tuple[int, set[int]]:
    return len(table), _with_nulls(table)


def _frame(nullable: Collection[int], first: int, table: pa.Table) -> pd.DataFrame:
    import pandas as pd

    frame = table.to_pandas()
    for place in nullable:  # Arrow would make floats of integers, and objects of booleans
        column = table[place]
        if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
            dtype = pd.array(column[:0].to_numpy()).dtype
            frame.isetitem(place, dtype.__from_arrow__(column))
    return frame.set_axis(pd.RangeIndex(first, first + len(frame)))
