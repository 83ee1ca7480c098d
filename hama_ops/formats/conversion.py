"""The columns of other libraries as Arrow tables that own their memory and have a bounded size."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from hama_ops.formats.arrays import from_numpy


def to_column(values: Any) -> pa.ChunkedArray:
    """From a pandas Series or Index, an array or a list. NaN and None become nulls."""
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        try:
            try:
                values = pa.array(values, from_pandas=True)
            except OverflowError:  # Arrow takes Python's integers for int64
                values = pa.array(values, pa.uint64(), from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):  # mixed objects, or complex numbers
            missing = pa.array([_is_missing(item) for item in values], pa.bool_())
            values = pa.array([str(item) for item in values], pa.large_string(), mask=missing)
    return pa.chunked_array([values]) if isinstance(values, pa.Array) else values


def _is_missing(item: Any) -> bool:
    try:
        return pa.scalar(item, from_pandas=True).as_py() is None
    except (pa.ArrowException, OverflowError, TypeError):
        return False


def from_pandas(frame: Any, places: Sequence[int], names: Sequence[str]) -> pa.Table:
    """The places after the last column are the levels of the index."""
    width = frame.shape[1]
    series = (
        frame.iloc[:, k] if k < width else frame.index.get_level_values(k - width) for k in places
    )
    return unpacked(pa.Table.from_arrays(list(map(to_column, series)), list(names)))


def from_polars(frame: Any) -> pa.Table:
    """Arrow has no 128-bit integers. They go as text, since Polars' decimals are too short."""
    wide = [name for name, kind in frame.schema.items() if str(kind) in ("Int128", "UInt128")]
    table = pa.table(frame.cast(dict.fromkeys(wide, str)) if wide else frame)
    for name in wide:
        decimals = table[name].cast(pa.large_string()).cast(pa.decimal256(39))
        table = table.set_column(table.column_names.index(name), name, decimals)
    return table


def is_list(kind: pa.DataType) -> bool:
    return (
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    )


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Without a dictionary or views, of which every slice would carry all the bytes."""
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    views = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return next((plain for view, plain in views.items() if kind == view), kind)


def unpacked(table: pa.Table) -> pa.Table:
    """The table in plain types."""
    columns = []
    for column in table.columns:
        if pa.types.is_dictionary(kind := column.type):  # Arrow cannot take from views
            column = column.cast(pa.dictionary(kind.index_type, plain_type(kind)))
        columns.append(column.cast(plain_type(kind)))
    return pa.Table.from_arrays(columns, table.column_names)


def copied(table: pa.Table) -> pa.Table:
    """A slice would be pickled with all of its array, and the user may change that array."""
    columns = [pa.concat_arrays(c.chunks or [pa.nulls(0, c.type)]) for c in table.columns]
    return pa.Table.from_arrays(columns, table.column_names)


def rows_within(nbytes: int, sample: pa.Table) -> int:
    """How many rows like these fill so many bytes. An id takes eight, however it is stored."""
    each = max(sample.nbytes / max(1, len(sample)), 8 * sample.num_columns, 1)
    return max(1, int(nbytes / each))


def regrouped(tables: Iterable[pa.Table], nbytes: int) -> Iterator[pa.Table]:
    """The rows of at least one table, in at least one of at most about `nbytes`."""
    pending: list[pa.Table] = []
    filled, given = 0.0, False
    for table in map(unpacked, tables):
        most = rows_within(nbytes, table)
        while len(table) >= (room := max(1, round((1 - filled) * most))):
            yield copied(pa.concat_tables([*pending, table[:room]]))
            table, pending, filled, given = table[room:], [], 0.0, True
        pending.append(table)
        filled += len(table) / most
    if filled or not given:
        yield copied(pa.concat_tables(pending))


def index_levels(schema: pa.Schema, rows: int | None) -> dict[str, range | None]:
    """The levels of pandas' index. One that counts has a range in place of a column."""
    levels: dict[str, range | None] = {}
    try:
        for level in (schema.pandas_metadata or {}).get("index_columns", ()):
            if isinstance(level, str):
                levels[level] = None
            elif level["name"] and level["name"] not in schema.names:
                run = range(level["start"], level["stop"], level["step"])
                levels |= {str(level["name"]): run} if len(run) == rows else {}
    except (KeyError, TypeError) as error:
        raise ValueError(f"pandas' metadata lacks {error}") from None  # reported as damage
    return levels


def with_ranges(table: pa.Table, schema: pa.Schema, rows: int, first_row: int = 0) -> pa.Table:
    """Rows of a table of so many, with a column for each level of its index that counts."""
    for name, run in index_levels(schema, rows).items():
        if run is not None:
            values = run.start + run.step * np.arange(first_row, first_row + len(table))
            table = table.append_column(name, from_numpy(values))
    return table
