"""Splitting text into fields: the one path that every text format takes.

`records` defines the grammar, a line at a time. `Dialect.cells` lets Arrow split text that is
regular enough to give the same fields, and falls back on `records` for the rest and for errors.
Rows of plain whole numbers go straight to integers.
"""

from __future__ import annotations

import functools
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from hama_ops.errors import InputError
from hama_ops.formats.arrays import binaries, strings
from hama_ops.formats.bad_rows import SHOWN, BadRows
from hama_ops.formats.cells import Cells
from hama_ops.formats.sources import quoted
from hama_ops.formats.spans import Lines, Text, decode

BLANKS = " "  # as a separator: any run of spaces and tabs
MAX_COLUMNS = 1_000_000  # no line is split further, since each field takes memory
RUN_BYTES = 1 << 18
COMPILED_BYTES = 1 << 22  # less text is not worth loading compiled code
_LINE = re.compile(r"\ufeff?([^\r\n]*)(?:\r\n|\r|\n|\Z)")
_BLANK_RUN = re.compile("[ \t]+")
_QUOTED = r'"((?:[^"]|"")*)"'
# A spreadsheet's #N/A or #DIV/0! in the first column starts a bad row, not a comment.
_NO_ERROR_CELL = r"(?!#(?:N/?[AVD]|[A-Z/0]{3,}[!?])(?:[,;|\t\r\n]|$))"


class Record(NamedTuple):
    line: int  # from 0, in the text that was split
    start: int
    fields: list[str]
    comment: str | None = None  # the text of a comment line, which has no fields
    broken: bool = False  # a quote is not closed, or text follows it


Broken = list[tuple[int, Record]]  # each with the start of the text that it is a record of


@functools.cache
def _field_pattern(separator: str) -> re.Pattern[str]:
    end = r"(\r\n|\r|\n|\Z)"
    if separator == BLANKS:
        return re.compile(rf'[ \t]*+(?:{_QUOTED}|(?!")([^ \t\r\n]++))(?:[ \t]*{end}|[ \t])')
    mark, pad = re.escape(separator), " *+" if separator == "\t" else "[ \t]*+"
    other = rf"[^{mark}\r\n]" if len(separator) == 1 else rf"(?:(?!{mark})[^\r\n])"
    return re.compile(rf'{pad}(?:{_QUOTED}{pad}|(?!")({other}*+))(?:{end}|{mark})')


def records(text: str, separator: str, comment: str, quotes: bool = True) -> Iterator[Record]:
    """The rows and comments of a text. Lines that hold only blanks and separators are left out."""
    position = line = 0
    while position < len(text):
        match = _LINE.match(text, position)
        assert match
        content, lines = match[1].strip(" \t"), 1
        position, stop = match.start(1), match.end()
        if content and content[0] in comment and re.match(_NO_ERROR_CELL, content):
            yield Record(line, position, [], content)
        elif quotes and '"' in content:
            if split := _quoted_fields(text, position, separator):
                fields, stop = split
                lines = max(1, text.count("\n", position, stop))
                if any(fields):
                    yield Record(line, position, fields)
            else:
                yield Record(line, position, [content], broken=True)
        else:
            if separator == BLANKS:
                fields = _BLANK_RUN.split(content, MAX_COLUMNS)
            else:
                fields = [field.strip(" \t") for field in match[1].split(separator, MAX_COLUMNS)]
            if any(fields):
                yield Record(line, position, fields)
        position, line = stop, line + lines


def _quoted_fields(text: str, position: int, separator: str) -> tuple[list[str], int] | None:
    fields, pattern = [], _field_pattern(separator)
    while match := pattern.match(text, position):
        fields.append(match[2].rstrip(" \t") if match[1] is None else match[1].replace('""', '"'))
        position = match.end()
        if match[3] is not None or len(fields) > MAX_COLUMNS:
            return fields, position
    return None


def head_records(text: Text, separator: str, comment: str, quotes: bool) -> Iterator[Record]:
    for record in records(decode(text.head), separator, comment, quotes):
        if len(record.fields) > MAX_COLUMNS:
            message = f"a row is past the limit of {MAX_COLUMNS:,} columns; save it as .npy"
            raise text.source.error(message, record.line + 1)
        yield record


def byte_offset(text: Text, record: Record | None) -> int:
    """Where a record of the head starts; for None, where the head ends."""
    if record is None:
        return len(text.head)
    return len(decode(text.head)[: record.start].encode(errors="surrogateescape"))


@dataclass(frozen=True)
class Dialect:
    """How the rows of a file are written."""

    width: int
    separator: str = BLANKS
    comment: str = "#%"
    quotes: bool = False
    decimal: str | None = None  # None where the format leaves no choice
    spare: int = 0  # empty fields that the rows end in
    wary: bool = False  # ids are text, so a line that starts like a comment may be a row
    header: tuple[str, ...] = ()  # which files that were joined repeat among their rows
    header_may_be_row: bool = False
    skip: bool = False  # leave out the lines that are broken

    def cells(self, span: Lines, columns: Sequence[int]) -> Cells:
        """The chosen columns of a span, as strings, or as integers that are written plainly."""
        data = span.read()
        runs, broken = [(0, len(data))], list[tuple[int, Record]]()
        # One odd line must not slow down all the others, nor must finding the line of a bad row.
        parts = [self._split_whole(data, columns)]
        parts = parts if parts[0] or self.skip else [self._split_regular(data, columns)]
        if parts[0] is None:
            runs = list(_short_runs(data, self.quotes))
            parts = [
                self._split_regular(data[start:stop], columns)
                or self._split_any(span, data, start, stop, columns, broken)
                for start, stop in runs
            ]
        heights = [len(part[0]) for part in parts if part]
        found = [
            pa.chunked_array([chunk for part in same for chunk in part.chunks], same[0].type)
            for same in zip(*filter(None, parts), strict=True)
        ]

        def error(row: int, message: str) -> InputError:
            run = bisect_right(list(accumulate(heights)), row)
            start, stop = runs[run]
            rows = self._rows(span, data, start, stop, columns, [])
            return _error(
                span, data, start, next(islice(rows, row - sum(heights[:run]), None)), message
            )

        first = (_error(span, data, *at, self._damage(at[1]) or "") for at in broken[:SHOWN])
        bad = BadRows(len(broken), tuple(map(str, first)))
        return Cells(dict(zip(columns, found, strict=True)), error, self.decimal, bad=bad)

    def may_be_row(self, comment: str) -> bool:
        """Whether a line such as `#python,#rust` could be a row."""
        if not self.wary or not comment[1:2].strip(" \t#%"):
            return False
        return len(next(records(comment, self.separator, "")).fields) == self.width

    def _split_any(
        self,
        span: Lines,
        data: bytes,
        start: int,
        stop: int,
        columns: Sequence[int],
        broken: Broken,
    ) -> list[pa.ChunkedArray]:
        rows = [record.fields for record in self._rows(span, data, start, stop, columns, broken)]
        found = (strings([row[k] for row in rows]).cast(pa.string()) for k in columns)
        return [pa.chunked_array([column]) for column in found]

    def _rows(
        self,
        span: Lines,
        data: bytes,
        start: int,
        stop: int,
        columns: Sequence[int],
        broken: Broken,
    ) -> Iterator[Record]:
        for record in records(decode(data[start:stop]), self.separator, self.comment, self.quotes):
            if self.skip and self._damage(record):
                broken.append((start, record))
            elif fault := self.fault(record, columns):
                raise _error(span, data, start, record, fault)
            elif record.fields and not self.is_header(record.fields):
                yield record

    def is_header(self, fields: Sequence[str]) -> bool:
        return tuple(fields[: self.width]) == self.header

    def fault(self, record: Record, columns: Sequence[int] = ()) -> str | None:
        fields = record.fields
        if record.comment:
            if not self.may_be_row(record.comment):
                return None
            return (
                f"{quoted(record.comment)} may be a comment or a row; set the comment option to "
                f"{record.comment[0]!r} to skip such lines, or to 'none' to read them"
            )
        if damage := self._damage(record):
            hint = "; correct the row, or set the separator or header option"
            return damage + hint * (self.quotes and not record.broken)
        if self.header_may_be_row and self.is_header(fields):
            return (
                "this may be the header again or a row; remove it or, to read it as a row, set "
                "the header option to the number of the header's own line"
            )
        for k in columns:
            if not fields[k].isascii() and re.search("[\udc80-\udcff]", fields[k]):
                return "the text is not UTF-8; set the encoding option, for example to cp1252"
        return None

    def _damage(self, record: Record) -> str | None:
        fields = record.fields
        if record.broken:
            return f"a quote is not closed, or text follows it, in {quoted(fields[0])}"
        if fields and (len(fields) < self.width or any(fields[self.width :])):
            expected = f"{self.width} field{'s' * (self.width != 1)}"
            row = quoted(self.separator.join(fields))
            return f"expected {expected} and found {len(fields)} in {row}"
        return None

    def _split_whole(self, data: bytes, columns: Sequence[int]) -> list[pa.ChunkedArray] | None:
        marks = " \t" if self.separator == BLANKS else self.separator
        simple = len(self.separator) == 1 and not re.search("[0-9.eE+-]", marks + self.comment)
        if len(data) < COMPILED_BYTES or not simple:
            return None
        from hama_ops.formats.digits import whole_numbers

        numbers = whole_numbers(data, self.width, marks.encode())
        if numbers is None:
            return None
        return [pa.chunked_array([numbers[k]]) for k in columns]

    def _split_regular(self, data: bytes, columns: Sequence[int]) -> list[pa.ChunkedArray] | None:
        found = self._split_by_arrow(data, columns)
        if found and self.header:
            names = strings([self.header[k] for k in columns[:2]]).cast(pa.string())
            if pc.any(functools.reduce(pc.and_, map(pc.equal, found, names))).as_py():
                return None
        return found

    def _split_by_arrow(self, data: bytes, columns: Sequence[int]) -> list[pa.ChunkedArray] | None:
        if not data.isascii() and b"\xef\xbb\xbf" in data:
            return None
        if _has_comment(data, self.comment):
            return None
        if len(self.separator) > 1:  # Arrow splits at one character
            if b'"' in data or b"\x1f" in data:
                return None
            single = data.replace(self.separator.encode(), b"\x1f")
            return replace(self, separator="\x1f")._split_by_arrow(single, columns)
        if self.quotes and b'"' in data:
            if self.separator == BLANKS or not _strictly_quoted(data, self.separator):
                return None
            return self._arrow(data, self.separator, columns, quotes=True)
        spaces, tabs = b" " in data, b"\t" in data
        if self.separator != BLANKS:
            padded = spaces or (tabs and self.separator != "\t")
            trim = (lambda column: pc.ascii_trim(column, " \t")) if padded else None
            return self._arrow(data, self.separator, columns, tidy=trim)
        if not (spaces and tabs):
            # Every column is asked for: an empty field anywhere means a run of blanks.
            found = self._arrow(data, "\t" if tabs else " ", range(self.width))
            if found:
                return [found[k] for k in columns]
        return self._arrow(_squeeze(data), " ", columns)

    def _arrow(
        self,
        data: bytes | np.ndarray,
        separator: str,
        columns: Sequence[int],
        quotes: bool = False,
        tidy: Callable[[pa.ChunkedArray], pa.ChunkedArray] | None = None,
    ) -> list[pa.ChunkedArray] | None:
        """Arrow's split, unless a row has another width or may be a line of bare separators."""
        names = [str(k) for k in range(self.width + self.spare)]
        block = max(1 << 20, min(self.width << 15, 1 << 30))
        try:
            table = csv.read_csv(
                pa.BufferReader(pa.py_buffer(data)),
                csv.ReadOptions(column_names=names, use_threads=False, block_size=block),
                csv.ParseOptions(
                    delimiter=separator,
                    quote_char='"' if quotes else False,
                    newlines_in_values=quotes,
                ),
                csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    include_columns=[names[k] for k in columns] + names[self.width :],
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=not (isinstance(data, bytes) and data.isascii()),
                ),
            )
        except pa.ArrowInvalid:
            return None
        found, spare = table.columns[: len(columns)], table.columns[len(columns) :]
        if any(column.null_count < len(column) for column in spare):
            return None
        found = [tidy(column) for column in found] if tidy else found
        if any(column.null_count for column in found):
            if self.separator == BLANKS:  # a run of blanks
                return None
            found = [pc.coalesce(column, strings([""]).cast(pa.string())[0]) for column in found]
        elif not tidy or pc.min(pc.binary_length(found[0])).as_py() != 0:
            return found
        longest = pc.max_element_wise(*map(pc.binary_length, found))
        return found if pc.min(longest).as_py() else None


def _error(span: Lines, data: bytes, start: int, record: Record, message: str) -> InputError:
    """For a record of the text that starts at `start` in a span's data."""
    return span.source.error(message, span.first_line() + data.count(b"\n", 0, start) + record.line)


def _short_runs(data: bytes, quotes: bool) -> Iterator[tuple[int, int]]:
    """Ranges of whole lines, at least one, that do not end between two quotes."""
    start = 0
    while True:
        stop = data.find(b"\n", start + RUN_BYTES) + 1 or len(data)
        odd = quotes and data.count(b'"', start, stop) % 2
        while odd and stop < len(data):
            at, stop = stop, data.find(b"\n", stop) + 1 or len(data)
            odd ^= data.count(b'"', at, stop) % 2
        yield start, stop
        if (start := stop) == len(data):
            return


def _has_comment(data: bytes, marks: str) -> bool:
    if not any(mark.encode() in data for mark in marks):
        return False
    pattern = rf"(?:\A|[\r\n])[ \t]*[{re.escape(marks)}]"
    return pc.match_substring_regex(binaries([data]), pattern)[0].as_py()


def _strictly_quoted(data: bytes, separator: str) -> bool:
    """Whether quotes only enclose whole fields, and no other field has blanks around it."""
    mark = rf"\x{ord(separator):02x}"
    edge = rf'[^"{mark}\r\n \t]'
    field = rf'(?:{_QUOTED}|{edge}(?:[^"{mark}\r\n]*{edge})?)?'
    pattern = rf"\A{field}(?:[{mark}\r\n]{field})*\z"
    return pc.match_substring_regex(binaries([data]), pattern)[0].as_py()


def _squeeze(data: bytes) -> np.ndarray:
    """Leave one space between fields, and none at the ends of lines."""
    text = np.frombuffer(b"\n" + data.replace(b"\t", b" ").replace(b"\r", b"\n") + b"\n", np.uint8)
    keep = text != ord(" ")
    keep[1:] |= keep[:-1] & (text[:-1] != ord("\n"))
    text = text[keep]
    keep = np.ones(len(text), bool)
    keep[:-1] = (text[:-1] != ord(" ")) | (text[1:] != ord("\n"))
    return text[keep]
