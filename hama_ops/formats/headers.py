"""What the first lines of a delimited file show: its separator, title, header and decimal mark."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from hama_ops.errors import InputError
from hama_ops.formats.cells import is_number
from hama_ops.formats.sources import quoted
from hama_ops.formats.spans import Text, decode
from hama_ops.formats.table import SAMPLE_ROWS
from hama_ops.formats.tokens import BLANKS, Record, head_records

SEPARATORS = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "bar", BLANKS: "space"}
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

    @classmethod
    def among(cls, given: dict[str, Any], opener: Callable, what: str) -> Options:
        """From the keywords that `opener` does not take itself."""
        known = [*(opener.__kwdefaults__ or ()), *vars(cls())]
        if unknown := given.keys() - known:
            name, names = quoted(min(unknown)), ", ".join(known)
            raise InputError(f"{what} has no option {name}; its options are {names}")
        return cls(**given)

    @property
    def marks(self) -> str:
        if self.comment is None:
            return "#%"
        return "" if self.comment.lower() == "none" else self.comment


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
            if len(rows) >= SAMPLE_ROWS or (fields > _SAMPLE_FIELDS and len(rows) >= 12):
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
        if not re.fullmatch(r'[^"\r\n\0]|[!#-/:-@[-`{-~]+', mark) or not mark.isascii():
            names = ", ".join(SEPARATORS.values())
            message = f"the separator must be one ASCII character, marks such as '::', or {names}"
            raise text.source.error(message)
        return mark
    if told := re.match(rb"(?i)(?:\xef\xbb\xbf)?sep=([\t -!#-~])\r?\n", text.head):
        return told[1].decode()
    scores = {BLANKS: 0}  # how many rows each separator splits alike
    for mark in "\t;,|":
        rows = sample(text, mark, options.marks)[0] if mark.encode() in text.head else []
        if widths := [len(row.fields) for row in rows if len(row.fields) > 1]:
            named = any(is_header(row.fields) for row in rows[:_TITLE_ROWS])
            if named or 2 * len(widths) >= len(rows):
                scores[mark] = _usual(widths)[1]
    best, agreeing = max(scores.items(), key=lambda item: item[1])
    if best != BLANKS and _has_spaced_header(text, options, best, is_header):
        return BLANKS
    if best == ";" and scores.get(",") == agreeing:
        fields = sample(text, best, options.marks)[0][-1].fields
        if any(re.search(r",\S", field) and not is_number(field) for field in fields):
            raise text.source.error("rows split alike at ';' and at ','; set the separator option")
    if best == options.decimal == "," and b'"' not in text.head:
        return ";" if b";" in text.head else BLANKS
    if best in ",\t" and _blanks_fit(text, options, best, agreeing):
        return BLANKS
    return best


def _has_spaced_header(text: Text, options: Options, rival: str, is_header: IsHeader) -> bool:
    """Whether a header such as `source target` shows that the rival is only a part of some ids."""
    rows = [row.fields for row in sample(text, BLANKS, options.marks)[0]]
    if not rows or rival in "".join(rows[0]):
        return False
    return is_header(rows[0][:2]) and all(len(row) == len(rows[0]) for row in rows)


def _blanks_fit(text: Text, options: Options, rival: str, agreeing: int) -> bool:
    """Whether tabs are mixed with spaces between numbers, or commas are only decimal marks."""
    rows = sample(text, BLANKS, options.marks)[0]
    width, count = _usual([len(row.fields) for row in rows])
    if width == 1 or count < agreeing:
        return False
    if len(re.findall(rb"(?m)\t-?\d{1,3}(?: \d{3})+(?:[.,]\d+)?\r?$", text.head)) >= count:
        return False  # the spaces may be thousands marks
    body = [row.fields for row in rows[len(rows) // 2 :]]
    if all(is_number(field) for fields in body for field in fields):
        return True
    in_numbers = all(is_number(field) for fields in body for field in fields if "," in field)
    return rival == "," and width > 2 and in_numbers and text.source.ending != ".csv"


def _numeric_columns(rows: Sequence[Record], width: int) -> list[int]:
    """The columns in which most rows have a number."""
    return [k for k in range(width) if 2 * sum(is_number(r.fields[k]) for r in rows) >= len(rows)]


def find_header(
    text: Text, rows: list[Record], options: Options, is_header: IsHeader
) -> tuple[int, list[str] | None, int]:
    """The table's width, its column names if it has any, and how many rows are above its data."""
    header = options.header
    if header is not None and not isinstance(header, bool):
        at = next((k for k, row in enumerate(rows) if row.line + 1 == header), None)
        if at is None:
            raise text.source.error(f"the header option names line {header}, which holds no names")
        return _with_header(text, rows, at)
    width = _usual([len(row.fields) for row in rows])[0]
    fitting = [row for row in rows if len(row.fields) == width]
    filled = max(map(_filled, fitting))
    if header is False:
        return filled, None, 0
    numeric = _numeric_columns(fitting[len(fitting) // 2 :], filled)

    def is_full(row: Record) -> bool:
        return len(row.fields) == width and _filled(row) == filled

    def is_data(row: Record) -> bool:
        if not numeric:
            return is_full(row)
        if len(row.fields) >= filled and any(is_number(row.fields[k]) for k in numeric):
            return True
        return not is_full(row) and bool(re.match(r"[-+]?\.?\d", row.fields[0]))

    named = next((k for k, row in enumerate(rows[:_TITLE_ROWS]) if is_header(row.fields)), None)
    if named is not None:
        if header is None and any(map(is_data, rows[:named])):
            raise _unclear(text, rows[named])
        return _with_header(text, rows, named)
    if header:
        return _with_header(
            text, rows, next(k for k, row in enumerate(rows) if len(row.fields) == width)
        )
    if rows[0].fields == ["", *map(str, range(width - 1))]:  # pandas, with its index
        return _with_header(text, rows, 0)
    first = next((k for k, row in enumerate(rows) if is_data(row)), 0)
    if wordy := [k for k in range(first) if is_full(rows[k])]:  # text above the numbers
        top = rows[wordy[0]].fields
        below = (row.fields for row in rows[wordy[0] + 1 :] if row.fields != top)
        later = {field for fields in below for field in fields[:2] if field}
        if later.intersection(top[:2]) or all(_MISSING.fullmatch(top[k]) for k in numeric):
            first = wordy[0]  # ids that occur again, or a row whose numbers are damaged
        elif len(wordy) > 1:
            raise _unclear(text, rows[wordy[-1]])
        else:
            return _with_header(text, rows, wordy[0])
    elif first and _has_row_names(text, rows, first - 1):
        return _with_header(text, rows, first - 1)
    elif len(rows) > 10 and _is_worded(text, rows[0], rows[1:]):
        message = "this may be a title or a row; set the header option to true or false"
        raise text.source.error(message, rows[0].line + 1)
    # With no header to go by, only a line above numbers is surely a title.
    return filled, None, first if 0 in numeric else 0


def _is_worded(text: Text, top: Record, rest: list[Record]) -> bool:
    """Whether a line such as `Edges 2024` has as many words as the rows below have numbers."""
    if any(len(row.fields) != len(top.fields) for row in rest):
        return False
    spaced = decode(text.head).startswith(" ".join(top.fields), top.start)
    numbers = all(is_number(field) for row in rest for field in row.fields[:2])
    return spaced and numbers and not all(map(is_number, top.fields[:2]))


def _unclear(text: Text, row: Record) -> InputError:
    message = (
        "this looks like a header, but rows come before it; set the header option to "
        f"{row.line + 1} to skip them, or to false to read every line as a row"
    )
    return text.source.error(message, row.line + 1)


def _has_row_names(text: Text, rows: list[Record], at: int) -> bool:
    """R starts each row with a quoted name, for which its header has no column."""
    head, pair = decode(text.head), rows[at : at + 2]
    widths = [len(row.fields) for row in pair if head[row.start] == '"']
    return len(widths) == 2 and widths[1] == widths[0] + 1 and pair[1].fields[0] == "1"


def _with_header(text: Text, rows: list[Record], at: int) -> tuple[int, list[str], int]:
    names = [""] * _has_row_names(text, rows, at) + rows[at].fields[: _filled(rows[at])]
    return len(names), names, at + 1


def find_decimal(
    text: Text, rows: Sequence[Sequence[str]], separator: str, given: str | None
) -> str:
    """A comma, if it stands where no thousands mark could and no number has a point."""
    if given not in (None, ".", ","):
        raise text.source.error(f"the decimal option must be '.' or ',', not {quoted(str(given))}")
    if given:
        return given
    numbers = [field for row in rows for field in row if is_number(field)]
    marked = [field for field in numbers if "," in field or "." in field]
    unclear = [field for field in marked if re.fullmatch(r"\D?[1-9]\d{0,2}[.,]\d{3}", field)]
    if separator == ";" and marked and unclear == marked and "." in marked[0]:
        raise text.source.error(
            f"the point in {quoted(marked[0])} may be a decimal or a thousands mark; set the "
            "decimal option to '.', or save the file without thousands marks"
        )
    commas = all(field.count(",") == 1 and "." not in field for field in marked)
    return "," if commas and unclear != marked and separator != "," else "."
