"""Delimited text, in one or many files, as a table."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow.compute as pc

from hama_ops.formats.arrays import strings, to_numpy
from hama_ops.formats.arrays import text as as_text
from hama_ops.formats.cells import is_number
from hama_ops.formats.headers import (
    SEPARATORS,
    IsHeader,
    Options,
    find_decimal,
    find_header,
    find_separator,
    sample,
)
from hama_ops.formats.pieces import Piece
from hama_ops.formats.sources import Source, quoted, title
from hama_ops.formats.spans import Lines, Text
from hama_ops.formats.table import UNNAMED_INDEX, Table, is_numbering
from hama_ops.formats.tokens import BLANKS, Dialect, Record, byte_offset, records


def open_delimited(
    sources: list[Source], options: Options, is_header: IsHeader, ids: Sequence[int], skip: bool
) -> Table:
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
        width, separator, options.marks, True, decimal, spare, wary, header, may_be_row, skip
    )
    comments = [record for record in comments if not first or record.line < first.line]
    if names is None and options.header is None and comments:
        names = _commented_header(comments[-1], dialect, is_header)
        comments = comments[: len(comments) - bool(names)] if wary else comments
    for record in comments:
        if (not above or record.line > rows[above - 1].line) and (fault := dialect.fault(record)):
            raise source.error(fault, record.line + 1)
    start = byte_offset(text, first)

    def spans() -> Iterator[Lines]:
        yield from text.spans(start, quotes=True)
        for later in sources[skipped + 1 :]:
            part = Text(later, options.encoding)
            at = _start_of_part(part, dialect, names, is_header, body)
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
    if text.whole and len(rows) < 12:  # all were sampled, so comments need not count
        lines = len(rows) - above
    known = ["" if UNNAMED_INDEX.fullmatch(name) else name for name in names or [""] * width]
    data = list(range(next((k for k in range(width) if known[k]), 0), width))  # after any index
    table = Table(
        name=sources[0].name,
        summary=f"{title(sources)}: {', '.join(notes)}",
        names=known,
        headed=names is not None and not is_numbering([known[k] for k in data]),
        data=data,
        sample=lambda k: [row[k] for row in body],
        rows=(size - start) * lines // max(len(text.head) - start, 1),
        cells=lambda columns: (Piece(s, partial(dialect.cells, columns=columns)) for s in spans()),
        comments=[record.comment for record in comments if record.comment],
        separator=separator,
    )
    ids = [k for k in ids if 0 <= k < width]
    unsaid = first and names is None and options.header is None and len(ids) == 2
    if unsaid and body and not any(map(is_number, body[0])) and not _is_a_row(table, body, ids):
        raise source.error(
            f"{quoted(separator.join(body[0]))} may be a header or a row; set the header option "
            "to true or false",
            rows[above].line + 1,
        )
    return table


def _is_a_row(table: Table, body: list[list[str]], ids: list[int]) -> bool:
    """Whether a first row of text is the only one, or has an id that another row has too."""
    top = [body[0][k] for k in ids]
    others = (ends for row in body if (ends := [row[k] for k in ids]) != top)
    if any(name in top for ends in others for name in ends):
        return True
    count, wanted = 0, strings(top)
    for piece in table.cells(ids):
        cells = piece.read()
        ends = [as_text(cells.columns[k]) for k in ids]
        again = pc.or_(*(pc.is_in(end, wanted) for end in ends))
        differs = pc.or_(*map(pc.not_equal, ends, wanted))  # joined files repeat their header
        if to_numpy(pc.and_(again, differs)).any():
            return True
        count += len(cells)
    return count == 1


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
    # Text is a header here too, if the rows of both parts have numbers below it.
    below = [row.fields for row in rows[1:]]
    numbers = any(all(map(is_number, cells)) for cells in zip(*like, *below, strict=False))
    numeric = (numbers and below) or (names and like and all(map(is_number, like[0])))
    wordy = numeric and not any(map(is_number, found))
    if sorted(found) == sorted(wanted) or is_header(found) or wordy:
        raise text.source.error("the header differs from the first part's", rows[0].line + 1)
    return 0
