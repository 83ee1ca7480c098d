"""What the first lines of a delimited file show: its separator, title, header and decimal mark."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hama_ops.formats.cells import is_number
from hama_ops.formats.sources import quoted
from hama_ops.formats.spans import Text
from hama_ops.formats.tokens import BLANKS, Record, head_records

SEPARATORS = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "bar", BLANKS: "space"}
_SAMPLE_ROWS = 200
_SAMPLE_FIELDS = 5000
_TITLE_ROWS = 30
_MISSING = re.compile(r"|na|n/a|null|none|-+|\?|#.*|[-+(\u2212$€£]?[.\d].*", re.IGNORECASE)

IsHeader = Callable[[Sequence[str]], bool]


@dataclass(frozen=True)
class Options:
    """What the user says of a delimited file. None leaves it to the file."""

    header: bool | int | None = None
    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    comment: str | None = None

    @property
    def marks(self) -> str:
        return "#%" if self.comment is None else self.comment


def sample(text: Text, separator: str, marks: str) -> tuple[list[Record], list[Record]]:
    """The first rows, and the comments above and among them."""
    rows: list[Record] = []
    comments = []
    fields = 0
    for record in head_records(text, separator, marks, quotes=True):
        if record.comment:
            comments.append(record)
        elif rows or not re.fullmatch("sep=.?", separator.join(record.fields), re.IGNORECASE):
            rows.append(record)
            fields += len(record.fields)
            if len(rows) >= _SAMPLE_ROWS or (fields > _SAMPLE_FIELDS and len(rows) >= 12):
                break
    return rows, comments


def _filled(row: Record) -> int:
    """The width of a row without its empty fields at the end."""
    return max(k for k, field in enumerate(row.fields) if field) + 1


def _usual(widths: Sequence[int]) -> tuple[int, int]:
    """The commonest width, the widest of equals, and how many rows have it."""
    return max(Counter(widths).items(), key=lambda item: item[::-1])


def find_separator(text: Text, options: Options, is_header: IsHeader) -> str:
    if options.separator is not None:
        spelled = {name: mark for mark, name in SEPARATORS.items()} | {"\\t": "\t"}
        mark = spelled.get(options.separator.lower(), options.separator)
        if len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0':
            names = ", ".join(SEPARATORS.values())
            raise text.source.error(f"the separator must be one ASCII character or one of {names}")
        return mark
    if told := re.match(rb"(?i)(?:\xef\xbb\xbf)?sep=([\t -!#-~])\r?\n", text.head):
        return told[1].decode()
    best, agreeing = BLANKS, 0
    for mark in "\t;,|":
        rows = sample(text, mark, options.marks)[0] if mark.encode() in text.head else []
        if widths := [len(row.fields) for row in rows if len(row.fields) > 1]:
            named = any(is_header(row.fields) for row in rows[:_TITLE_ROWS])
            count = _usual(widths)[1]
            if count > agreeing and (named or 2 * len(widths) >= len(rows)):
                best, agreeing = mark, count
    if best == options.decimal == "," and b'"' not in text.head:
        return ";" if b";" in text.head else BLANKS
    if best in ",\t" and _blanks_fit(text, options, best, agreeing):
        return BLANKS
    return best


def _blanks_fit(text: Text, options: Options, rival: str, agreeing: int) -> bool:
    """Whether tabs are mixed with spaces between numbers, or commas are only decimal marks."""
    rows = sample(text, BLANKS, options.marks)[0]
    width, count = _usual([len(row.fields) for row in rows])
    if width == 1 or count < agreeing:
        return False
    body = [row.fields for row in rows[len(rows) // 2 :]]
    if all(is_number(field) for fields in body for field in fields):
        return True
    in_numbers = all(is_number(field) for fields in body for field in fields if "," in field)
    return rival == "," and width > 2 and in_numbers and text.source.ending != ".csv"


def numeric_columns(rows: Sequence[Sequence[str]], width: int) -> list[int]:
    """The columns in which most of the given rows have a number."""
    return [
        k for k in range(width) if 2 * sum(is_number(row[k]) for row in rows) >= max(len(rows), 1)
    ]


def find_header(
    text: Text, rows: list[Record], options: Options, is_header: IsHeader
) -> tuple[int, list[str] | None, int]:
    """The table's width, its column names if it has any, and how many rows are above its data."""
    header = options.header
    if header is not None and not isinstance(header, bool):
        at = next((k for k, row in enumerate(rows) if row.line + 1 == header), None)
        if at is None:
            raise text.source.error(f"the header option names line {header}, which holds no names")
        return _with_header(rows, at)
    width = _usual([len(row.fields) for row in rows])[0]
    full = [row.fields for row in rows if len(row.fields) == width]
    numeric = numeric_columns(full[len(full) // 2 :], width)
    filled = max(_filled(row) for row in rows if len(row.fields) == width)
    if header is False:
        return filled, None, 0

    def is_data(row: Record) -> bool:
        if not numeric:
            return _filled(row) >= filled
        if is_number(row.fields[0]):
            return True
        return _filled(row) >= filled and any(
            is_number(row.fields[k]) for k in numeric if k < filled
        )

    named = next((k for k, row in enumerate(rows[:_TITLE_ROWS]) if is_header(row.fields)), None)
    if named is not None:
        if not any(map(is_data, rows[:named])):
            return _with_header(rows, named)
        if header is None:
            line = rows[named].line + 1
            message = (
                f"this looks like a header, but rows come before it; set the header option to "
                f"{line} to skip them, or to false to read every line as a row"
            )
            raise text.source.error(message, line)
    if header:
        return _with_header(rows, next(k for k, row in enumerate(rows) if _filled(row) >= filled))
    if rows[0].fields == ["", *map(str, range(width - 1))]:  # pandas, with its index
        return _with_header(rows, 0)
    first = next((k for k, row in enumerate(rows) if is_data(row)), 0)
    if first == 0:
        return filled, None, 0
    above = rows[first - 1].fields
    if numeric and _filled(rows[first - 1]) >= filled:
        seen = {field for row in rows[first:] for field in row.fields}
        damaged = all(_MISSING.fullmatch(above[k]) for k in numeric if k < filled)
        if not damaged and (0 in numeric or not seen.intersection(filter(None, above[:2]))):
            return _with_header(rows, first - 1)
        first -= 1
    elif len(above) == width - 1 and text.head.splitlines()[rows[first - 1].line][:1] == b'"':
        return width, ["", *above], first  # R names no column for its row names
    # With no header to go by, only a line above numbers is surely a title.
    return filled, None, first if 0 in numeric else 0


def _with_header(rows: list[Record], at: int) -> tuple[int, list[str], int]:
    names, body = rows[at].fields, rows[at + 1 :]
    width = _filled(rows[at])
    numbered = all(row.fields[0] == str(k) for k, row in enumerate(body, 1))
    if len(body) > 2 and numbered and all(_filled(row) == len(names) + 1 for row in body):
        return width + 1, ["", *names], at + 1
    return width, names[:width], at + 1


def find_decimal(
    text: Text, rows: Sequence[Sequence[str]], separator: str, given: str | None
) -> str:
    """A comma, if it stands where no thousands mark could and no number has a point."""
    if given not in (None, ".", ","):
        raise text.source.error(f"the decimal option must be '.' or ',', not {quoted(str(given))}")
    if given:
        return given
    numbers = [field for row in rows for field in row if is_number(field)]
    telling = any(
        field.count(",") == 1 and not re.fullmatch(r"\D?[1-9]\d{0,2},\d{3}", field)
        for field in numbers
    )
    return "," if telling and separator != "," and "." not in "".join(numbers) else "."
