"""Tables whose columns have types: Parquet, frames, and a .npz with an array for each column."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from hama_ops.errors import InputError
from hama_ops.formats import spans
from hama_ops.formats.arrays import binaries, from_numpy, strings, text
from hama_ops.formats.binary import read_columns
from hama_ops.formats.cells import Cells
from hama_ops.formats.conversion import index_levels, is_list, plain_type, regrouped, with_ranges
from hama_ops.formats.pieces import Piece
from hama_ops.formats.sources import Source, quoted, reported, title
from hama_ops.formats.table import SAMPLE_ROWS, UNNAMED_INDEX, Table, is_numbering, is_numeric

if TYPE_CHECKING:
    from hama_ops.formats.frame_readers import FrameReader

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
            table = with_ranges(table, file.schema_arrow, file.metadata.num_rows, self.first_row)
            columns = {k: _simplified(table[name]) for k, name in self.names.items()}
        return Cells(columns, functools.partial(_row_error, self.source.name, self.first_row))


def _row_error(name: str, first_row: int, row: int, message: str) -> InputError:
    return InputError(f"{name}, row {first_row + row + 1}: {message}")


def _parquet(stream: Any) -> Any:
    from pyarrow import parquet  # slow to import

    return parquet.ParquetFile(stream, pre_buffer=False, page_checksum_verification=True)


def _simple_type(kind: pa.DataType) -> pa.DataType:
    wider = {
        pa.string(): pa.large_string(),
        pa.binary(): pa.large_binary(),
        pa.float16(): pa.float32(),
    }
    return next(
        (wide for narrow, wide in wider.items() if plain_type(kind) == narrow), plain_type(kind)
    )


def _simplified(column: Any) -> Any:
    return column.cast(_simple_type(column.type))


def _table(fields: Sequence[str], index: Sequence[Any], first: Callable, **rest: Any) -> Table:
    """`first(k)` gives the first rows of a column, and is called only if the rule asks for them."""

    @functools.cache
    def sample(k: int) -> list[str]:
        if table.rows and is_list(table.type(k)):
            return [str(length or "") for length in pc.list_value_length(first(k)).to_pylist()]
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
            sizes = [file.metadata.row_group(k).total_byte_size for k in range(len(groups))]
            levels = index_levels(schema, sum(groups))
        if source is sources[0]:
            index, pandas = list(levels), schema.pandas_metadata or {}
        if len(set(schema.names)) < len(schema.names) or not schema.names:
            raise source.error("the columns must have distinct names")
        counting = {name: pa.int64() for name, run in levels.items() if run is not None}
        schemas.append({column.name: _simple_type(column.type) for column in schema} | counting)
        start = first_row = taken = 0
        has_lists = any(map(is_list, schema.types))
        for stop, count in enumerate(groups or [0], 1):
            taken += count
            nbytes = max(taken * len(schema) * 16, has_lists * sum(sizes[start:stop]))
            if nbytes >= spans.PIECE_BYTES or stop >= len(groups):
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


def _cells(name: str, places: Sequence[int], first_row: int, table: pa.Table) -> Cells:
    columns = dict(zip(places, map(_simplified, table.columns), strict=True))
    return Cells(
        columns, functools.partial(_row_error, name, first_row), keeps_strings=name == FRAME
    )


def _in_turn(name: str, places: Sequence[int], parts: Iterable[tuple[Any, int]]) -> Iterator[Piece]:
    """From tables, here or on the workers, with their numbers of rows."""
    first_row = 0
    for part, rows in parts:
        yield Piece(part, functools.partial(_cells, name, places, first_row))
        first_row += rows


def open_arrays(source: Source) -> Table:
    arrays = read_columns(source)
    names = list(arrays)

    @functools.cache
    def column(k: int) -> pa.Array:
        values = arrays[names[k]]
        with reported(source.name):  # NumPy's text may hold what is no character
            convert: Any = {"U": strings, "S": binaries}.get(values.dtype.kind)
            return (
                convert(values.tolist()).cast(pa.large_string()) if convert else from_numpy(values)
            )

    def cells(columns: Sequence[int]) -> Iterator[Piece]:
        whole = pa.Table.from_arrays(list(map(column, columns)), [""] * len(columns))
        tables = regrouped([whole], spans.PIECE_BYTES)
        return _in_turn(source.name, columns, ((table, len(table)) for table in tables))

    return _table(
        names,
        (),
        lambda k: column(k)[:SAMPLE_ROWS],
        name=source.name,
        summary=f"{source.name}: NumPy arrays",
        type=lambda k: column(k).type,
        rows=len(arrays[names[0]]),
        cells=cells,
        # savez puts the arrays that have names in front of the others.
        unplaced=range(names.index("arr_0")) if "arr_0" in names else (),
    )


def frame_table(frame: FrameReader) -> Table:
    def cells(columns: Sequence[int]) -> Iterator[Piece]:
        if frame.in_memory:  # the driver can make a lost piece again, so it needs no spare copy
            parts: Any = ((part, len(part)) for part in frame.tables(columns, spans.PIECE_BYTES))
        else:
            parts = frame.partitions(columns, spans.PIECE_BYTES)
        yield from _in_turn(FRAME, columns, parts)

    def keep(columns: Sequence[int]) -> Table:
        parts = list(frame.partitions(columns, spans.PIECE_BYTES))
        rows = sum(rows for _, rows in parts)
        return replace(table, rows=rows, cells=lambda _: _in_turn(FRAME, columns, parts), keep=None)

    table = _table(
        frame.names,
        frame.index,
        frame.head,
        name=FRAME,
        summary=FRAME,
        type=functools.cache(lambda k: _simple_type(frame.type(k))),
        rows=1 if frame.rows is None else frame.rows,
        cells=cells,
        integer_names=frame.integer_names,
        keep=None if frame.in_memory else keep,
    )
    return table
