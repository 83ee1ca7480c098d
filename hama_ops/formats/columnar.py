"""Tables whose columns have types: Parquet, and a .npz with an array for each column."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from hama_ops.errors import InputError
from hama_ops.formats import spans
from hama_ops.formats.arrays import from_numpy, strings
from hama_ops.formats.arrays import text as as_text
from hama_ops.formats.binary import read_columns
from hama_ops.formats.cells import Cells
from hama_ops.formats.pieces import Part
from hama_ops.formats.sources import Source, reported, title
from hama_ops.formats.table import Table, is_numeric

_SAMPLE_ROWS = 20


@dataclass(frozen=True)
class RowGroups:
    """Some columns of some row groups of a Parquet file, or the `table` that they hold."""

    source: Source
    groups: range
    first_row: int
    names: Sequence[str] = ()
    table: pa.Table | None = field(default=None, repr=False)

    def visible(self) -> bool:
        return self.table is not None or self.source.visible()

    def loaded(self) -> RowGroups:
        if self.table is not None:
            return self
        with self.source.open() as stream:
            file = _parquet(stream)
            table = file.read_row_groups(self.groups, self.names, use_threads=False)
            columns = [_simplified(table[name]) for name in self.names]
        return replace(self, table=pa.Table.from_arrays(columns, self.names))

    def cells(self, columns: Sequence[int]) -> Cells:
        table = self.loaded().table
        assert table is not None

        def error(row: int, message: str) -> InputError:
            return InputError(f"{self.source.name}, row {self.first_row + row + 1}: {message}")

        return Cells(dict(zip(columns, table.columns, strict=True)), error)


def _parquet(stream: Any) -> Any:
    from pyarrow import parquet  # slow to import

    return parquet.ParquetFile(stream, pre_buffer=False, page_checksum_verification=True)


def _simple_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _simple_type(kind.value_type)
    if pa.types.is_decimal(kind):
        return pa.int64() if kind.scale == 0 else pa.float64()
    if kind in (pa.string(), pa.string_view(), pa.binary(), pa.large_binary()):
        return pa.large_string()
    return pa.float32() if kind == pa.float16() else kind


def _simplified(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(_simple_type(column.type))


def open_parquet(sources: list[Source]) -> Table:
    sizes = []
    rows: list[list[str]] = []
    for source in sources:
        with source.open() as stream:
            file = _parquet(stream)
            if source is sources[0]:
                schema = file.schema_arrow
            columns = [(column.name, _simple_type(column.type)) for column in file.schema_arrow]
            if set(columns) != {(column.name, _simple_type(column.type)) for column in schema}:
                raise source.error(f"the columns differ from those of {sources[0].name}")
            sizes.append([file.metadata.row_group(k).num_rows for k in range(file.num_row_groups)])
            if not rows and file.metadata.num_rows:
                batch = next(file.iter_batches(_SAMPLE_ROWS, use_threads=False))
                rows = [_preview(batch[name]) for name in schema.names]
    if len(set(schema.names)) < len(schema.names) or not schema.names:
        raise sources[0].error("the columns must have distinct names")

    cuts, counts = [], []
    for source, groups in zip(sources, sizes, strict=True):
        start = first_row = taken = 0
        for stop, count in enumerate(groups or [0], 1):
            taken += count
            if taken * len(schema) * 16 >= spans.PIECE_BYTES or stop >= len(groups):
                cuts.append(RowGroups(source, range(start, min(stop, len(groups))), first_row))
                counts.append(taken)
                start, first_row, taken = stop, first_row + taken, 0

    def parts(columns: Sequence[int]) -> Iterator[Part]:
        return (replace(cut, names=[schema.names[k] for k in columns]) for cut in cuts)

    return Table(
        sources,
        f"{title(sources)}: Parquet",
        len(schema.names),
        [re.sub(r"^__index_level_\d+__$", "", name) for name in schema.names],
        [list(row) for row in zip(*rows, strict=True)],
        sum(map(sum, sizes)),
        parts,
        RowGroups.cells,
        types=[_simple_type(column.type) for column in schema],
        counts=counts,
    )


def _preview(column: pa.Array) -> list[str]:
    kind = _simple_type(column.type)
    if not (is_numeric(kind) or kind == pa.large_string()):
        return [""] * len(column)
    return [value or "" for value in as_text(column).to_pylist()]


def open_arrays(source: Source) -> Table:
    """The archive is read whole, and its parts carry their rows."""
    arrays = read_columns(source)
    names, rows = list(arrays), len(next(iter(arrays.values())))
    step = max(1, spans.PIECE_BYTES // (16 * len(names)))

    def cut(start: int, stop: int, chosen: Sequence[str]) -> RowGroups:
        runs = [arrays[name][start:stop] for name in chosen]
        with reported(source.name):  # NumPy's text may hold what is no character
            columns = [strings(r.tolist()) if r.dtype.kind == "U" else from_numpy(r) for r in runs]
        return RowGroups(source, range(0), start, chosen, pa.Table.from_arrays(columns, chosen))

    def parts(columns: Sequence[int]) -> Iterator[Part]:
        chosen = [names[k] for k in columns]
        return (cut(start, start + step, chosen) for start in range(0, max(rows, 1), step))

    head = cut(0, _SAMPLE_ROWS, names).table
    assert head is not None
    return Table(
        [source],
        f"{source.name}: NumPy arrays",
        len(names),
        names,
        [list(row) for row in zip(*map(_preview, head.columns), strict=True)],
        rows,
        parts,
        RowGroups.cells,
        types=head.schema.types,
        ordered=False,
    )
