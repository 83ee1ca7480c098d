"""Delimited text and Parquet, in one or many files, as one kind of table."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa

from hama_ops.errors import InputError
from hama_ops.formats import spans
from hama_ops.formats.arrays import text as as_text
from hama_ops.formats.cells import FORMULA, Cells, is_number
from hama_ops.formats.headers import (
    SEPARATORS,
    IsHeader,
    Options,
    find_decimal,
    find_header,
    find_separator,
    sample,
)
from hama_ops.formats.pieces import Part, Piece
from hama_ops.formats.sources import Source, quoted, refuse_options, title
from hama_ops.formats.spans import Text
from hama_ops.formats.tokens import BLANKS, Dialect, Record, byte_offset, records

Column = str | int  # a name, or a number from 1

# Meant as a number, such as $5 or 1 234: its column must be refused, not passed over as text.
_AMOUNT = re.compile(r"[-($€£]*\d+([\s',.]\d{3})*([.,]\d+)?\s?[%)$€£]?")


@dataclass(frozen=True)
class Table:
    sources: list[Source]
    summary: str
    width: int
    names: list[str] | None
    sample: list[list[str]]  # the first rows, as text
    rows: int  # about how many there are
    parts: Callable[[Sequence[int]], Iterator[Part]]  # given the columns that will be read
    cells: Callable[[Any, Sequence[int]], Cells]
    comments: list[str] = field(default_factory=list)  # those above the data
    separator: str | None = None
    types: list[pa.DataType] | None = None  # where the file declares them
    counts: list[int] | None = None  # the rows of each part, where the file declares them

    def error(self, message: str) -> InputError:
        return self.sources[0].error(message)

    def pieces(self, columns: Sequence[int], decode: Callable[[Cells], Any]) -> Iterator[Piece]:
        return (self.piece(part, columns, decode) for part in self.parts(columns))

    def piece(self, part: Part, columns: Sequence[int], decode: Callable[[Cells], Any]) -> Piece:
        return Piece(part, partial(_decode, self.cells, columns, decode))

    def label(self, k: int) -> str:
        name = self.names[k] if self.names else ""
        if re.search("[\udc80-\udcff]", name):
            raise self.error("the header is not UTF-8; set the encoding option")
        return re.sub(f"^'({FORMULA})", r"\1", name) if self.separator else name

    def column(self, choice: Column, role: str) -> int:
        """The place of the column that an option names."""
        names, wanted = self.names or [], str(choice).strip()
        for same in (str, str.casefold):
            found = [k for k, name in enumerate(names) if same(name) == same(wanted)]
            if found and isinstance(choice, str):
                return found[0]
        if wanted.isdecimal() and 1 <= int(wanted) <= self.width:
            return int(wanted) - 1
        known = f" or one of {', '.join(map(quoted, names[:12]))}" if names else ""
        raise self.error(
            f"there is no {role} column {quoted(wanted)}; give 1 to {self.width}{known}"
        )

    def name(self, k: int) -> str:
        return quoted(self.names[k]) if self.names else f"column {k + 1}"

    def holds_strings(self, k: int) -> bool:
        return self.types is not None and self.types[k] == pa.large_string()

    def has_numbers(self, k: int) -> bool:
        if self.types and not self.holds_strings(k):
            return _is_numeric(self.types[k])
        return any(is_number(row[k]) or _AMOUNT.fullmatch(row[k]) for row in self.sample)

    def require(self, columns: Sequence[int], accepts: Callable[[Any], bool], what: str) -> None:
        """Refuse Parquet columns of a type that cannot serve."""
        for k in columns:
            if self.types and not (accepts(self.types[k]) or self.holds_strings(k)):
                raise self.error(f"{self.name(k)} holds {self.types[k]}, which cannot be {what}")

    def require_numbers(self, columns: Sequence[int]) -> None:
        self.require(columns, lambda kind: _is_numeric(kind) or kind == pa.bool_(), "values")

    def require_ids(self, columns: Sequence[int]) -> None:
        self.require(columns, pa.types.is_integer, "ids; save them as integers or strings")


def _is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def _decode(cells: Callable, columns: Sequence[int], decode: Callable, part: Part) -> Any:
    return decode(cells(part, columns))


def open_table(sources: list[Source], options: Options, is_header: IsHeader) -> Table:
    for source in sources:
        if source.kind != sources[0].kind:
            raise source.error(f"this part is not of the same format as {sources[0].name}")
    if sources[0].kind == "parquet":
        refuse_options(sources[0], "Parquet", **vars(options))
        return _open_parquet(sources)
    if sources[0].kind != "text":
        raise sources[0].error("expected a text or Parquet file")
    return _open_delimited(sources, options, is_header)


def _open_delimited(sources: list[Source], options: Options, is_header: IsHeader) -> Table:
    if not re.fullmatch(r"[!#-~]*", options.marks):
        raise sources[0].error("the comment option must be ASCII characters that start a comment")
    for skipped, source in enumerate(sources):  # noqa: B007
        text = Text(source, options.encoding)
        separator = find_separator(text, options, is_header)
        rows, comments = sample(text, separator, options.marks)
        if rows:
            break
    else:
        hint = (
            "; if its rows start with # or %, set the comment option to 'none'" if comments else ""
        )
        raise sources[0].error(f"the file holds no rows{hint}")
    width, names, above = find_header(text, rows, options, is_header)
    body = [row.fields[:width] for row in rows[above:] if len(row.fields) >= width]
    for later in sources[skipped + 1 :]:
        if body:
            break
        more = sample(Text(later, options.encoding), separator, options.marks)[0]
        body = [row.fields[:width] for row in more if len(row.fields) >= width]
        body = body[body[:1] == [names] :]
    header, may_be_row = _repeats(names, body, options)
    body = [row for row in body if row != names] if header else body
    wary = options.comment is None and not all(is_number(row[0]) for row in body)
    decimal = find_decimal(text, body, separator, options.decimal)
    first = rows[above] if above < len(rows) else None
    spare = max(0, len(first.fields) - width) if first and separator != BLANKS else 0
    dialect = Dialect(
        width, separator, options.marks, True, decimal, spare, wary, header, may_be_row
    )
    comments = [record for record in comments if not first or record.line < first.line]
    if names is None and options.header is None and comments:
        names = _commented_header(comments[-1], dialect, is_header)
        comments = comments[: len(comments) - bool(names)] if wary else comments
    for record in comments:
        if (not above or record.line > rows[above - 1].line) and (fault := dialect.fault(record)):
            raise source.error(fault, record.line + 1)
    start = byte_offset(text, first)

    def parts(columns: Sequence[int]) -> Iterator[Part]:
        yield from text.spans(start, quotes=True)
        for later in sources[skipped + 1 :]:
            part = Text(later, options.encoding)
            at = _start_of_part(part, dialect, names, is_header, body[:1])
            yield from part.spans(at, quotes=True)

    notes = [f"{SEPARATORS.get(separator, repr(separator))}-separated"]
    if separator == BLANKS:
        notes = ["separated by spaces or tabs"]
    notes.append("with a header" if names else "no header")
    if titles := above - bool(names and above):
        notes.append(f"{titles} title line{'s' * (titles > 1)} skipped")
    notes += ["decimal comma"] * (decimal == ",")
    size = text.size + sum(s.size * (4 if s.compression else 1) for s in sources[skipped + 1 :])
    lines = text.head.count(b"\n", start) + (not text.head.endswith(b"\n"))
    return Table(
        sources,
        f"{title(sources)}: {', '.join(notes)}",
        width,
        names,
        body,
        (size - start) * lines // max(len(text.head) - start, 1),
        parts,
        dialect.cells,
        [record.comment for record in comments if record.comment],
        separator,
    )


def _repeats(
    names: list[str] | None, body: list[list[str]], options: Options
) -> tuple[tuple[str, ...], bool]:
    """A header to look for among the rows, and whether a row could well be written the same."""
    rows = [row for row in body if row != names]
    words = [k for k, name in enumerate(names or ()) if not is_number(name)]
    if not (names and words) or re.search("[\udc80-\udcff]", "".join(names)):
        return (), False
    if rows and any(all(is_number(row[k]) for row in rows) for k in words):
        return tuple(names), False
    return ((), False) if type(options.header) is int else (tuple(names), True)


def _commented_header(record: Record, dialect: Dialect, is_header: IsHeader) -> list[str] | None:
    """`# source target weight`, as NumPy and SNAP write a header."""
    line = (record.comment or "").lstrip(dialect.comment)
    names = next((row.fields for row in records(line, dialect.separator, "")), [])
    return names if len(names) == dialect.width and is_header(names) else None


def _start_of_part(
    text: Text,
    dialect: Dialect,
    names: list[str] | None,
    is_header: IsHeader,
    like: list[list[str]],
) -> int:
    """Where the rows of a later part start: it may repeat the header, or leave it out."""
    rows = sample(text, dialect.separator, dialect.comment)[0]
    if not rows:
        return 0
    wanted = [name.casefold() for name in names or ()]
    found = [name.casefold() for name in rows[0].fields[: dialect.width]]
    if found == wanted:
        return byte_offset(text, rows[1] if len(rows) > 1 else None)
    wordy = any(all(map(is_number, row)) for row in like) and not any(map(is_number, found))
    if sorted(found) == sorted(wanted) or is_header(found) or (names and wordy):
        raise text.source.error("the header differs from the first part's", rows[0].line + 1)
    return 0


@dataclass(frozen=True)
class RowGroups:
    """Some columns of some row groups of a Parquet file."""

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


def _open_parquet(sources: list[Source]) -> Table:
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
                batch = next(file.iter_batches(20, use_threads=False))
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
    if not (_is_numeric(kind) or kind == pa.large_string()):
        return [""] * len(column)
    return [value or "" for value in as_text(column).to_pylist()]
