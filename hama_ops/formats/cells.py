"""From the cells of a text or Parquet table to ids and numbers. A cell is read whole or refused."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hama_ops.errors import InputError
from hama_ops.formats.arrays import from_numpy, layout, text, to_numpy
from hama_ops.formats.bad_rows import NONE, SHOWN, BadRows, interleaved
from hama_ops.formats.conversion import is_list
from hama_ops.formats.id_kinds import INTEGERS, as_kind, common_kind, kind_of_type
from hama_ops.formats.sources import quoted

T = TypeVar("T")

# Text that a spreadsheet would run, after any apostrophes. Writers add one and readers take it off.
FORMULA = r"'*(?:=|[-+@\t\r](?s:.*)[(|!])"
NO_WEIGHT = "is not a weight; correct it, or turn weights off"

_UNSIGNED = r"(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[ed][-+]?[0-9]+)?|inf|infinity|nan)"
_REAL = rf"[-+]?{_UNSIGNED}"
_COMPLEX = rf"\(?(?:{_REAL}[-+]|[-+])?{_UNSIGNED}j\)?"
_GROUPED = r"[1-9]\d{0,2}(?:(?:,\d{3})+(?:\.\d+)?|(?:\.\d{3})+(?:,\d+)?)"
_LOCAL = rf"[-+]?(?:\d+,\d+(?:e[-+]?\d+)?|{_GROUPED})"
_NUMBER = re.compile(f"{_REAL}|{_COMPLEX}|{_LOCAL}", re.IGNORECASE)
_MINUS = "\N{MINUS SIGN}"


def is_number(field: str) -> bool:
    """Whether a field is meant as a number, with a decimal point or comma."""
    field = field.replace(_MINUS, "-").strip()
    return bool(_NUMBER.fullmatch(field))


def is_plain(field: str) -> bool:
    return bool(re.fullmatch("0|-?[1-9][0-9]*", field))


def are_years(fields: Sequence[str]) -> bool:
    """Whether a row could head a column for each year."""
    in_order = sorted(set(fields)) in (list(fields), list(fields)[::-1])
    return in_order and all(re.fullmatch(r"(18|19|20|21)\d\d", field) for field in fields)


def _is_text(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def _plain_integers(column: pa.ChunkedArray, kind: pa.DataType) -> np.ndarray | None:
    """The column as integers, if they fit and each would be written just as it is."""
    if _is_text(column) and len(column) and not is_plain(column[0].as_py()):
        return None  # a cast that fails is slow
    try:
        values = to_numpy(column.cast(kind))
    except pa.ArrowInvalid:
        return None
    # Arrow also takes 007, -0 and 0x1f: all have a 0 in front, and more than one character.
    for chunk in column.chunks if _is_text(column) else ():
        offsets, data = layout(chunk)
        first = data.take(offsets[:-1])
        odd = np.flatnonzero(first <= ord("0"))
        signed = first[odd] == ord("-")
        zero = data[offsets[odd] + signed] == ord("0")
        if (zero & (offsets[odd + 1] - offsets[odd] > 1)).any():
            return None
    return values


class _Rejected(Exception):
    """Carries a mask of the rows to skip, and the error of any one."""


def without_bad_rows(skip: bool, decode: Callable[[Cells], T], cells: Cells) -> tuple[T, BadRows]:
    """`decode` of the rows that it takes, if the others are to be skipped."""
    bad, cells = cells.bad, replace(cells, skip=skip)
    while True:
        try:
            return decode(cells), bad
        except _Rejected as rejected:
            mask, error = rejected.args
            rows = np.flatnonzero(mask)
            first = tuple(str(error(row)) for row in rows[:SHOWN].tolist())
            bad, cells = interleaved(bad, BadRows(len(rows), first)), cells.without(mask)


def counted(skip: bool, decode: Callable[[Cells], Any], cells: Cells) -> Any:
    """The same for what has a `count` of the table's rows, and a place for the `bad` ones."""
    content, bad = without_bad_rows(skip, decode, cells)
    return replace(content, count=content.count + bad.count, bad=bad)


@dataclass(frozen=True)
class Cells:
    """Columns by their place in the file, and the error that names the line of a row."""

    columns: dict[int, pa.ChunkedArray]
    error: Callable[[int, str], InputError]
    decimal: str | None = None
    keeps_strings: bool = False  # as in a frame, where "7" is no integer
    skip: bool = False
    bad: BadRows = NONE  # lines that could not be split, and were skipped

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def without(self, mask: np.ndarray) -> Cells:
        kept, rows = from_numpy(~mask), np.flatnonzero(~mask)
        columns = {k: column.filter(kept) for k, column in self.columns.items()}
        return replace(
            self, columns=columns, error=lambda row, why: self.error(int(rows[row]), why)
        )

    def refuse(self, bad: np.ndarray, k: int, fault: str) -> None:
        """Raise for the first bad row, showing its cell in column `k`.

        This is for rows that hold good data which we cannot read so. Those are never skipped.
        """
        if bad.any():
            raise self._fault(k, fault, int(bad.argmax()))

    def reject(self, bad: np.ndarray, k: int, fault: str) -> None:
        """As `refuse`, for rows that may be skipped."""
        if self.skip and bad.any():
            raise _Rejected(bad, lambda row: self._fault(k, fault, row))
        self.refuse(bad, k, fault)

    def _fault(self, k: int, fault: str, row: int) -> InputError:
        value = self.columns[k][row].as_py()
        if value in (None, ""):
            return self.error(row, f"column {k + 1} is empty{' or NaN' * self.keeps_strings}")
        return self.error(row, f"{quoted(str(value))} in column {k + 1} {fault}")

    def _column(self, k: int) -> pa.ChunkedArray:
        column = self.columns[k]
        if column.null_count:
            self.reject(to_numpy(column.is_null()), k, "is empty")
        return column.cast(pa.int64()) if pa.types.is_null(column.type) else column

    def _filled(self, k: int) -> pa.ChunkedArray:
        """A file's cell of text is missing if it is empty."""
        column = self._column(k)
        if _is_text(column) and not self.keeps_strings:
            self.reject(to_numpy(pc.binary_length(column)) == 0, k, "is empty")
        return column

    def ids(self, *places: int) -> list[Any]:
        """Columns of ids of one kind. Text that is all plain integers gives integers."""
        columns = [self._id_column(k) for k in places]
        kinds = {kind_of_type(column.type) or "" for column in columns}
        if not kinds <= {"string", *INTEGERS}:
            return [as_kind(column, common_kind(kinds)) for column in columns]
        kept = self.keeps_strings and "string" in kinds
        for kind in () if kept else (pa.int64(), pa.uint64()):
            found = []
            for column in columns:
                if (values := _plain_integers(column, kind)) is None:
                    break
                found.append(values)
            else:
                return found
        return list(map(self._as_text, columns))

    def _id_column(self, k: int) -> pa.ChunkedArray:
        column = self._filled(k)
        if pa.types.is_floating(column.type):  # as pandas makes integers of which some are missing
            values = to_numpy(column)
            fault = "is not an id; save ids as integers or strings"
            self.reject(np.isnan(values), k, fault)
            exact = np.abs(values) < 2.0 ** (np.finfo(values.dtype).nmant + 1)
            self.refuse(~exact | (values != np.floor(values)), k, fault)
            return column.cast(pa.int64())
        if not kind_of_type(column.type):  # objects of pandas, beyond its first rows
            self.refuse(np.ones(len(column), bool), k, "is not an id")
            return pa.chunked_array([], pa.int64())
        return column

    def texts(self, k: int) -> pa.Array:
        """A column of ids as text."""
        return self._as_text(self._id_column(k))

    def _as_text(self, ids: pa.ChunkedArray) -> pa.Array:
        column = text(ids)
        if self.decimal and pc.any(pc.starts_with(column, "'")).as_py():
            return pc.replace_substring_regex(column, f"^'({FORMULA})", r"\1")
        return column

    def labels(self, k: int, untyped: bool) -> pa.Array:
        """As `ids`, but in Arrow, and a column that is declared as strings stays so."""
        if not untyped and _is_text(self.columns[k]):
            return self.texts(k)
        [ids] = self.ids(k)
        return from_numpy(ids) if isinstance(ids, np.ndarray) else ids

    def indices(self, k: int, first: int, size: int, what: str, hint: str = "") -> np.ndarray:
        """Indices that count from `first`, as indices from 0. A `hint` says they may be names."""
        if (values := _plain_integers(self._filled(k), pa.int64())) is None:
            if pa.types.is_floating(self.columns[k].type):
                self.reject(np.isnan(to_numpy(self.columns[k])), k, "is not an integer")
            if hint:
                self.refuse(_matches(text(self.columns[k]), "^0[0-9]"), k, f"starts with 0{hint}")
            values = self.integers(k)
        if len(values) and not first <= values.min() <= values.max() < first + size:
            fault = f"is not a {what} from {first} to {first + size - 1:,}{hint}"
            self.refuse((values < first) | (values >= first + size), k, fault)
        values -= first
        return values

    def integers(self, k: int, dtype: Any = np.int64) -> np.ndarray:
        """Whole numbers, exactly, in any spelling: 12, +12, 12.0 or 1.2e1."""
        column = self._column(k)
        values = _plain_integers(column, pa.from_numpy_dtype(dtype))
        if values is not None:
            return values
        spelled = self._respelled(k)
        with suppress(pa.ArrowInvalid):
            short = pc.replace_substring_regex(spelled, r"^\+|\.0*$", "")
            return to_numpy(short.cast(pa.from_numpy_dtype(dtype)))
        self.refuse(~np.isfinite(to_numpy(spelled.cast(pa.float64()))), k, "is not an integer")
        self.refuse(_matches(spelled, "e[-+]?0*[1-9][0-9]{3}"), k, "is not an integer")
        exact = [Decimal(value) for value in spelled.to_pylist()]
        self.refuse(np.array([value != int(value) for value in exact]), k, "is not an integer")
        limits = np.iinfo(dtype)
        outside = np.array([not limits.min <= value <= limits.max for value in exact])
        self.refuse(outside, k, f"does not fit {limits.dtype}")
        return np.array([int(value) for value in exact], dtype)

    def reals(self, k: int) -> np.ndarray:
        column = self._column(k)
        if not _is_text(column):
            return to_numpy(column.cast(pa.float64(), safe=False))
        values = None
        if self.decimal != ",":
            with suppress(pa.ArrowInvalid):
                values = to_numpy(column.cast(pa.float64()))
        if values is None or not np.isfinite(values).all():
            spelled = self._respelled(k)
            values = to_numpy(spelled.cast(pa.float64()))
            overflow = np.isinf(values) & ~_matches(spelled, "inf")
            self.refuse(overflow, k, "is too large for float64")
        return values

    def weights(self, k: int) -> np.ndarray:
        values = self.reals(k)
        self.reject(np.isnan(values), k, NO_WEIGHT)
        return values

    def numbers(self, k: int) -> np.ndarray:
        """Values of no declared type: integers if all are written so, else real or complex."""
        column = self._column(k)
        if pa.types.is_decimal(column.type):
            return self.reals(k) if column.type.scale else self.integers(k)
        if not _is_text(column):
            return to_numpy(column) if len(column) else np.zeros(0)
        if len(column) and "." not in column[0].as_py():
            for kind in (pa.int64(), pa.uint64()):
                if (values := _plain_integers(column, kind)) is not None:
                    return values
            if _matches(column, f"^[-+{_MINUS}]?[0-9]+$").all():
                with suppress(InputError):
                    return self.integers(k)
                signed = _matches(column, f"^[-{_MINUS}]").any()
                return self.integers(k, np.int64 if signed else np.uint64)
        if len(column) and "j" in column[0].as_py():
            spelled = self._respelled(k, f"{_REAL}|{_COMPLEX}").to_pylist()
            return np.array([complex(value) for value in spelled])
        return self.reals(k)

    def block(self, places: Sequence[int]) -> np.ndarray:
        """Columns of numbers side by side."""
        columns = [self._column(k) for k in places]
        if len({column.type for column in columns}) == 1:
            # As one long column, a wide table takes few calls.
            stacked = pa.chunked_array([chunk for column in columns for chunk in column.chunks])
            with suppress(InputError):
                long = Cells({0: stacked}, lambda *_: InputError(), self.decimal)
                return long.numbers(0).reshape(len(places), len(self)).T
        values = [self.numbers(k) for k in places]
        if {column.dtype.kind for column in values} == {"i", "u"}:  # NumPy would round to floats
            signed = any((column < 0).any() for column in values)
            values = [self.integers(k, np.int64 if signed else np.uint64) for k in places]
        return np.stack(values).T

    def lists(self, k: int, length: int) -> np.ndarray:
        """A column of lists of numbers, as rows."""
        column = self._column(k)
        fault = f"is not a list of {length:,} numbers"
        if not is_list(column.type):
            self.reject(np.ones(len(column), bool), k, fault)
        self.reject(to_numpy(pc.list_value_length(column)) != length, k, fault)
        items = pc.list_flatten(column)
        if items.null_count:
            gaps = to_numpy(items.is_null()).reshape(-1, length)
            self.reject(np.count_nonzero(gaps, axis=1) > 0, k, fault)
        items = items.cast(pa.float64()) if pa.types.is_decimal(items.type) else items
        return to_numpy(items).reshape(-1, length)

    def _respelled(self, k: int, pattern: str = _REAL) -> pa.Array:
        """The column in the one spelling that Arrow and Python read."""
        column = pc.ascii_lower(pc.ascii_trim(text(self.columns[k]), " \t"))
        column = pc.replace_substring(column, _MINUS, "-")
        if self.decimal == ",":
            fault = "has a point, but the decimal mark is a comma; set the decimal option"
            self.refuse(_matches(column, r"\."), k, fault)
            column = pc.replace_substring(column, ",", ".")
        bad = ~_matches(column, f"^(?:{pattern})$")
        if bad.any():
            first = column.filter(from_numpy(bad))[0].as_py()
            comma = self.decimal == "." and re.fullmatch(r"[-+]?\d+,\d+(e[-+]?\d+)?", first)
            hint = "; if the comma is a decimal mark, set the decimal option to ','"
            fault = "is not a number" + (hint if comma else "")
            if self.skip:  # such as 1,234.5: it is a number, and leaving it out would lose data
                self.refuse(bad & _matches(column, f"^(?:{_COMPLEX}|{_LOCAL})$"), k, fault)
            self.reject(bad, k, fault)
        return pc.replace_substring(column, "d", "e")


def _matches(column: pa.Array | pa.ChunkedArray, pattern: str) -> np.ndarray:
    return to_numpy(pc.match_substring_regex(column, pattern))
