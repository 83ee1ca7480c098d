"""A table of any format, once it is open: its columns, a sample, and its parts."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa

from hama_ops.errors import InputError
from hama_ops.formats.cells import FORMULA, Cells, is_number
from hama_ops.formats.pieces import Part, Piece
from hama_ops.formats.sources import Source, quoted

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
    ordered: bool = True  # whether the order of the columns means anything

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
            return is_numeric(self.types[k])
        return any(is_number(row[k]) or _AMOUNT.fullmatch(row[k]) for row in self.sample)

    def require(self, columns: Sequence[int], accepts: Callable[[Any], bool], what: str) -> None:
        """Refuse Parquet columns of a type that cannot serve."""
        for k in columns:
            if self.types and not (accepts(self.types[k]) or self.holds_strings(k)):
                raise self.error(f"{self.name(k)} holds {self.types[k]}, which cannot be {what}")

    def require_numbers(self, columns: Sequence[int]) -> None:
        self.require(columns, lambda kind: is_numeric(kind) or kind == pa.bool_(), "values")

    def require_ids(self, columns: Sequence[int]) -> None:
        self.require(columns, pa.types.is_integer, "ids; save them as integers or strings")


def is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def _decode(cells: Callable, columns: Sequence[int], decode: Callable, part: Part) -> Any:
    return decode(cells(part, columns))
