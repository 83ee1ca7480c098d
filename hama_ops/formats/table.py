"""A table from any file or frame, once it is open: its columns, a sample, and its parts."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from hama_ops.errors import InputError
from hama_ops.formats.cells import FORMULA, Cells, is_number
from hama_ops.formats.id_kinds import kind_of_type
from hama_ops.formats.pieces import Piece
from hama_ops.formats.sources import quoted

Column = str | int  # a name, or a number from 1
SAMPLE_ROWS = 200
# What pandas and Dask call an index that has no name, in Parquet and after reading it from CSV.
UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__|Unnamed: 0(\.\d+)?")

# Meant as a number, such as $5 or 1 234: its column must be refused, not passed over as text.
_AMOUNT = re.compile(r"[-($€£]*\d+([\s',.]\d{3})*([.,]\d+)?\s?[%)$€£]?")


@dataclass(frozen=True, kw_only=True)
class Table:
    name: str  # for messages
    summary: str
    names: list[str]  # empty where a column has none
    headed: bool = True  # False where the columns are only numbered
    data: list[int]  # the columns that are no frame's index, in the order that the writer had
    unplaced: Sequence[int] = ()  # those whose place in that order is lost, as a partition's is
    outer: Sequence[int] = ()  # partitions that the path itself names: neither data nor index
    sample: Callable[[int], list[str]]  # a column's first cells as text, or their lists' lengths
    type: Callable[[int], pa.DataType | None] = lambda _: None  # where it is declared
    rows: int  # an estimate, for text and for a frame that has not run
    cells: Callable[[Sequence[int]], Iterator[Piece[Cells]]]  # of the columns given
    comments: list[str] = field(default_factory=list)  # those above the data
    separator: str | None = None  # of text
    integer_names: bool = False  # of a pandas frame, in which a number is then a name
    # Of a frame that can be read only once: the table in which these columns can be read again.
    keep: Callable[[Sequence[int]], Table] | None = None

    @property
    def width(self) -> int:
        return len(self.names)

    @property
    def index(self) -> list[int]:
        return sorted({*range(self.width)} - {*self.data, *self.outer})

    def error(self, message: str) -> InputError:
        return InputError(f"{self.name}: {message}")

    def question(self, doubt: str, remedy: str) -> InputError:
        listed = [self.heading(k) for k in range(min(self.width, 20))] + ["..."] * (self.width > 20)
        return self.error(f"{doubt}; {remedy}. The columns are {', '.join(listed)}")

    def pieces(self, columns: Sequence[int], decode: Callable[[Cells], Any]) -> Iterator[Piece]:
        return (piece.then(decode) for piece in self.cells(columns))

    def label(self, k: int) -> str:
        if re.search("[\udc80-\udcff]", name := self.names[k]):
            raise self.error("the header is not UTF-8; set the encoding option")
        return re.sub(f"^'({FORMULA})", r"\1", name) if self.separator else name

    def column(self, choice: Column, role: str) -> int:
        """The place of the column that an option names."""
        wanted = str(choice).strip()
        for same in (str, str.casefold) if isinstance(choice, str) or self.integer_names else ():
            found = [k for k, name in enumerate(self.names) if same(name.strip()) == same(wanted)]
            if len(found) > 1:
                raise self.question(f"two columns are named {quoted(wanted)}", "give a number")
            if found:
                return found[0]
        if wanted.isdecimal() and 1 <= int(wanted) <= self.width and not self.integer_names:
            return int(wanted) - 1
        remedy = f"set the {role} option to a name" + ", or a number from 1" * (
            not self.integer_names
        )
        raise self.question(f"there is no {role} column {quoted(wanted)}", remedy)

    def heading(self, k: int) -> str:
        return quoted(self.names[k]) if self.names[k] else f"column {k + 1}"

    def is_text(self, k: int) -> bool:
        """Whether only its cells can tell what a column holds."""
        return self.type(k) in (None, pa.large_string())

    def has_numbers(self, k: int) -> bool:
        if not self.is_text(k):
            return is_numeric(self.type(k))
        return any(is_number(cell) or _AMOUNT.fullmatch(cell) for cell in self.sample(k))

    def require(self, columns: Sequence[int], other: Callable[[Any], Any], what: str) -> None:
        """Refuse columns whose type is neither text, a number nor one that `other` is true of."""
        for k in columns:
            kind = self.type(k)
            usual = self.is_text(k) or is_numeric(kind) or pa.types.is_null(kind)
            if self.rows and not (usual or other(kind)):
                raise self.error(f"{self.heading(k)} holds {kind}, which cannot be {what}")

    def require_numbers(self, columns: Sequence[int]) -> None:
        self.require(columns, pa.types.is_boolean, "values")

    def require_ids(self, columns: Sequence[int]) -> None:
        self.require(columns, kind_of_type, "ids; save them as integers or strings")


def is_numeric(kind: pa.DataType | None) -> bool:
    tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal
    return kind is not None and any(test(kind) for test in tests)


def is_numbering(names: Sequence[str]) -> bool:
    """Whether these are the names that pandas, Spark, Arrow or NumPy give to unnamed columns."""
    return all(name in (f"{k}", f"_c{k}", f"f{k}", f"arr_{k}") for k, name in enumerate(names))
