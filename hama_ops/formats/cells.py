"""From the cells of a text or Parquet table to ids and numbers. A cell is read whole or refused."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hama_ops.errors import InputError
from hama_ops.formats.arrays import from_numpy, layout, text, to_numpy
from hama_ops.formats.sources import quoted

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


@dataclass(frozen=True)
class Cells:
    """Columns by their place in the file, and the error that names the line of a row."""

    columns: dict[int, pa.ChunkedArray]
    error: Callable[[int, str], InputError]
    decimal: str | None = None
    keeps_strings: bool = False  # as in a frame, where "7" is no integer

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def refuse(self, bad: np.ndarray, k: int, fault: str) -> None:
        """Raise for the first bad row, showing its cell in column `k`."""
        if bad.any():
            row = int(bad.argmax())
            value = self.columns[k][row].as_py()
            if value in (None, ""):
                raise self.error(row, f"column {k + 1} is empty{' or NaN' * self.keeps_strings}")
            raise self.error(row, f"{quoted(str(value))} in column {k + 1} {fault}")

    def _column(self, k: int) -> pa.ChunkedArray:
        column = self.columns[k]
        if column.null_count:
            self.refuse(to_numpy(column.is_null()), k, "is empty")
        return column

    def ids(self, *places: int) -> list[Any]:
        """Columns of ids in one type: int64, uint64 or strings."""
        columns = [self._id_column(k) for k in places]
        kept = self.keeps_strings and any(map(_is_text, columns))
        for kind in () if kept else (pa.int64(), pa.uint64()):
            found = []
            for column in columns:
                if (values := _plain_integers(column, kind)) is None:
                    break
                found.append(values)
            else:
                return found
        return [self.labels(k) for k in places]

    def _id_column(self, k: int) -> pa.ChunkedArray:
        """As integers, whole decimals or text."""
        column = self._column(k)
        if pa.types.is_floating(column.type):
            values = to_numpy(column)
            exact = np.abs(values) < 2.0 ** (np.finfo(values.dtype).nmant + 1)
            fault = "is not an id; save ids as integers or strings"
            self.refuse(~exact | (values != np.floor(values)), k, fault)
            return column.cast(pa.int64())
        try:
            if pa.types.is_decimal(column.type):
                return column.cast(pa.decimal256(76, 0))
            return (
                column
                if pa.types.is_integer(column.type) or _is_text(column)
                else column.cast(pa.large_string())
            )
        except pa.ArrowInvalid:
            raise self.error(
                0, f"the ids in column {k + 1} must be whole numbers or UTF-8"
            ) from None

    def labels(self, k: int) -> pa.Array:
        column = text(self._id_column(k))
        if not self.keeps_strings:
            self.refuse(to_numpy(pc.binary_length(column)) == 0, k, "is empty")
        if self.decimal and pc.any(pc.starts_with(column, "'")).as_py():
            return pc.replace_substring_regex(column, f"^'({FORMULA})", r"\1")
        return column

    def indices(self, k: int, first: int, size: int, what: str, hint: str = "") -> np.ndarray:
        """Indices that count from `first`, as indices from 0. A `hint` says they may be names."""
        if (values := _plain_integers(self._column(k), pa.int64())) is None:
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
        self.refuse(np.isnan(values), k, NO_WEIGHT)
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
            self.refuse(bad, k, "is not a number" + (hint if comma else ""))
        return pc.replace_substring(column, "d", "e")


def _matches(column: pa.Array | pa.ChunkedArray, pattern: str) -> np.ndarray:
    return to_numpy(pc.match_substring_regex(column, pattern))
