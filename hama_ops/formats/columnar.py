"""Tables whose columns have types: Parquet, frames, and a .npz with an array for each column."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from hama_ops.errors import InputError
from hama_ops.formats import spans
from hama_ops.formats.arrays import binaries, from_numpy, strings, text
from hama_ops.formats.binary import read_columns
from hama_ops.formats.cells import Cells
from hama_ops.formats.pieces import Piece
from hama_ops.formats.sources import Source, quoted, reported, title
from hama_ops.formats.table import SAMPLE_ROWS, UNNAMED_INDEX, Table, is_numbering, is_numeric

FRAME = "the frame"


@dataclass(frozen=True)
class RowGroups:
    """Some columns of some row groups of a Parquet file."""

    source: Source
    first_row: int
    count: int
    groups: range
    names: dict[int, str] = field(default_factory=dict)  # by their place in the table
    cells: Cells | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return self.count

    def visible(self) -> bool:
        return self.cells is not None or self.source.visible()

    def loaded(self) -> RowGroups:
        return replace(self, cells=self.read())

    def read(self) -> Cells:
        if self.cells is not None:
            return self.cells
        with self.source.open() as stream:
            file = _parquet(stream)
            table = file.read_row_groups(self.groups, [*self.names.values()], use_threads=False)
            table = _with_ranges(table, file.schema_arrow, file.metadata.num_rows, self.first_row)
            columns = {k: _simplified(table[name]) for k, name in self.names.items()}
        return Cells(columns, functools.partial(_row_error, self.source.name, self.first_row))


def _row_error(name: str, first_row: int, row: int, message: str) -> InputError:
    return InputError(f"{name}, row {first_row + row + 1}: {message}")


def _parquet(stream: Any) -> Any:
    from pyarrow import parquet  # slow to import

    return parquet.ParquetFile(stream, pre_buffer=False, page_checksum_verification=True)


def _index(schema: pa.Schema, rows: int) -> dict[str, range | None]:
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


def _with_ranges(table: pa.Table, schema: pa.Schema, rows: int, first_row: int = 0) -> pa.Table:
    for name, run in _index(schema, rows).items():
        if run is not None:
            values = run.start + run.step * np.arange(first_row, first_row + len(table))
            table = table.append_column(name, from_numpy(values))
    return table


def _simple_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _simple_type(kind.value_type)
    if kind in (pa.string(), pa.string_view()):
        return pa.large_string()
    if kind in (pa.binary(), pa.binary_view()):
        return pa.large_binary()
    return pa.float32() if kind == pa.float16() else kind


def _simplified(column: Any) -> Any:
    return column.cast(_simple_type(column.type))


def _table(fields: Sequence[str], index: Sequence[Any], first: Callable, **rest: Any) -> Table:
    """`first(k)` gives the first rows of a column, and is called only if the rule asks for them."""

    @functools.cache
    def sample(k: int) -> list[str]:
        readable = table.rows and (table.is_text(k) or is_numeric(table.type(k)))
        cells = text(first(k)).cast(pa.large_binary()).to_pylist() if readable else []
        return [spans.decode(cell or b"") for cell in cells]

    names = ["" if UNNAMED_INDEX.fullmatch(name) else name for name in fields]
    data = [k for k, name in enumerate(names) if name and name not in index]
    headed = not is_numbering([names[k] for k in data])
    table = Table(names=names, headed=headed, data=data, sample=sample, **rest)
    return table


def open_parquet(sources: list[Source]) -> tuple[Table, list[str]]:
    """Also gives the columns of the pandas frame that was written, partition columns included."""
    schemas, cuts = [], []
    for source in sources:
        with source.open() as stream:
            file = _parquet(stream)
            schema = file.schema_arrow
            groups = [file.metadata.row_group(k).num_rows for k in range(file.num_row_groups)]
            levels = _index(schema, sum(groups))
        if source is sources[0]:
            index, pandas = list(levels), schema.pandas_metadata or {}
        if len(set(schema.names)) < len(schema.names) or not schema.names:
            raise source.error("the columns must have distinct names")
        counting = {name: pa.int64() for name, run in levels.items() if run is not None}
        schemas.append({column.name: _simple_type(column.type) for column in schema} | counting)
        start = first_row = taken = 0
        for stop, count in enumerate(groups or [0], 1):
            taken += count
            if taken * len(schema) * 16 >= spans.PIECE_BYTES or stop >= len(groups):
                run = range(start, min(stop, len(groups)))
                cuts.append(RowGroups(source, first_row, taken, run))
                start, first_row, taken = stop, first_row + taken, 0
    cuts = [cut for cut in cuts if cut.count] or cuts[:1]
    types = schemas[sources.index(cuts[0].source)]
    names = [name for name in types if all(name in schema for schema in schemas)]
    for source, schema in zip(sources, schemas, strict=True):
        if odd := [name for name in {*schema} - {*names} if not UNNAMED_INDEX.fullmatch(name)]:
            raise source.error(f"the column {quoted(min(odd))} is not in every part")

    def cells(columns: Sequence[int]) -> Iterator[Piece]:
        chosen = {k: names[k] for k in columns}
        for source, schema in zip(sources, schemas, strict=True):
            for name in chosen.values():
                kinds = {schema[name], types[name]} - {pa.null()}
                if len(kinds) > 1 and not all(map(is_numeric, kinds)):
                    raise source.error(f"{quoted(name)} holds {schema[name]}, not {types[name]}")
        return (Piece(replace(cut, names=chosen), RowGroups.read) for cut in cuts)

    def first(k: int) -> Any:
        cut = replace(cuts[0], names={k: names[k]})
        with cut.source.open() as stream:
            batch = next(_parquet(stream).iter_batches(SAMPLE_ROWS, cut.groups, [names[k]]))
        return batch[0] if batch.num_columns else cut.read().columns[k][:SAMPLE_ROWS]

    table = _table(
        names,
        index,
        first,
        name=sources[0].name,
        summary=f"{title(sources)}: Parquet",
        type=lambda k: types[names[k]],
        rows=sum(cut.count for cut in cuts),
        cells=cells,
    )
    return table, [column.get("field_name") for column in pandas.get("columns", ())]


def _held(name: str, names: list[str], rows: int, column: Callable, **rest: Any) -> Table:
    """Columns in the driver's memory, whose pieces carry their rows."""

    def cells(columns: Sequence[int]) -> Iterator[Piece]:
        step = max(1, spans.PIECE_BYTES // (8 * len(columns)))
        for start in range(0, max(rows, 1), step):
            runs = {k: _copy(column(k)[start : start + step]) for k in columns}
            error = functools.partial(_row_error, name, start)
            yield Piece(Cells(runs, error, keeps_strings=name == FRAME))

    rest = {"summary": name, "type": lambda k: column(k).type, "index": (), **rest}
    return _table(
        names, first=lambda k: column(k)[:SAMPLE_ROWS], name=name, rows=rows, cells=cells, **rest
    )


def _copy(run: pa.ChunkedArray) -> pa.ChunkedArray:
    """A slice would be pickled with all of its array."""
    return pa.chunked_array([pa.concat_arrays(run.chunks or [pa.nulls(0, run.type)])])


def open_arrays(source: Source) -> Table:
    arrays = read_columns(source)
    names = list(arrays)

    @functools.cache
    def column(k: int) -> pa.ChunkedArray:
        values = arrays[names[k]]
        with reported(source.name):  # NumPy's text may hold what is no character
            convert: Any = {"U": strings, "S": binaries}.get(values.dtype.kind)
            return pa.chunked_array([convert(values.tolist()) if convert else from_numpy(values)])

    # savez puts the arrays that have names in front of the others.
    unplaced = range(names.index("arr_0")) if "arr_0" in names else ()
    rows, summary = len(arrays[names[0]]), f"{source.name}: NumPy arrays"
    return _held(source.name, names, rows, column, summary=summary, unplaced=unplaced)


def is_dask_frame(value: Any) -> bool:
    return hasattr(type(value), "map_partitions") and hasattr(type(value), "columns")


def is_frame(value: Any) -> bool:
    """A frame of pandas or Dask, or a table that Arrow can take, as those of Polars and DuckDB."""
    kind = type(value)
    exported = hasattr(kind, "__arrow_c_stream__") or hasattr(kind, "iloc")
    tabular = exported and hasattr(kind, "columns")
    return tabular or is_dask_frame(value) or isinstance(value, pa.RecordBatchReader)


def open_frame(frame: Any) -> Table:
    frame = frame.compute() if is_dask_frame(frame) else frame
    if not hasattr(frame, "iloc"):
        arrow = pa.table(frame)
        index = list(_index(arrow.schema, len(arrow)))
        arrow = _with_ranges(arrow, arrow.schema, len(arrow))
        column = functools.cache(lambda k: _simplified(arrow.column(k)))
        kinds = list(map(_simple_type, arrow.schema.types))
        return _held(
            FRAME, arrow.column_names, len(arrow), column, index=index, type=kinds.__getitem__
        )
    # The index comes last, as it does in Parquet.
    width, dtypes, names = frame.shape[1], list(frame.dtypes), list(map(str, frame.columns))
    levels = [
        "" if name is None or name in frame.columns else str(name) for name in frame.index.names
    ]
    counts = levels == [""] and frame.index.dtype.kind in "iu"

    @functools.cache
    def series(k: int) -> pa.ChunkedArray:
        values = frame.iloc[:, k] if k < width else frame.index.get_level_values(k - width)
        try:
            found = pa.array(values)
        except (pa.ArrowException, OverflowError, TypeError):  # mixed objects, or complex numbers
            found = pa.array(
                np.array([str(item) for item in values]), mask=np.asarray(values.isna())
            )
        return _simplified(pa.chunked_array([found]) if isinstance(found, pa.Array) else found)

    def kind(k: int) -> pa.DataType:
        plain = k < width and isinstance(dtypes[k], np.dtype) and dtypes[k].char in "?bBhHiIlLqQfd"
        return pa.from_numpy_dtype(dtypes[k]) if plain else series(k).type

    about = {"index": levels, "type": kind, "integer_names": frame.columns.dtype.kind in "iu"}
    return _held(FRAME, names + levels * (not counts), len(frame), series, **about)
