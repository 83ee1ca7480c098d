"""What opening and reading a file give back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, runtime_checkable

import numpy as np
import pyarrow as pa

from hama_ops.engines.vertex import COUNT, Persisted, Vertex
from hama_ops.errors import InputError
from hama_ops.formats.bad_rows import NONE, BadRows, in_turn
from hama_ops.settings import log

if TYPE_CHECKING:
    from hama_ops.formats.dense import DenseTable

MAX_SIDE = 2**31 - 1  # rows, columns or vertices that a header or an index may claim
# Every row or vertex takes memory, even if it is empty. A few bytes must not ask for billions.
FREE_ROWS = 50_000_000
ROWS_PER_ENTRY = 100

T = TypeVar("T")


@dataclass(frozen=True)
class Entries:
    """Entries of a sparse matrix, with symmetry written out and repeats left in.

    `rows` and `columns` are int64 indices from 0 (the columns of a vector are all 0), or
    Arrow arrays of ids in every piece of a file that is `labelled`. `count` is for `check`.
    """

    rows: Any
    columns: Any
    values: np.ndarray
    count: int
    bad: BadRows = NONE


@dataclass(frozen=True)
class Rows:
    """The next rows of a dense table, and their labels if it has a column of those with no gap."""

    values: np.ndarray
    labels: pa.Array | None
    count: int
    bad: BadRows = NONE

    def __sizeof__(self) -> int:
        return self.values.nbytes + (0 if self.labels is None else self.labels.nbytes)


@dataclass(frozen=True)
class Slab:
    """A 2-D part of a dense matrix (a vector is n x 1) whose first cell is at [row, column].

    The slabs of a file cover every cell exactly once. `values` may be a read-only view.
    """

    values: np.ndarray
    count: int
    row: int
    column: int


@dataclass(frozen=True)
class Edges:
    """Edges as written, and `vertices` that exist even without an edge.

    The ids of one piece share a kind. Text gives int64 or uint64 if all are plainly written and
    fit. Weights are float64, never NaN, and present if the file is `weighted`.
    """

    sources: Any
    targets: Any
    weights: np.ndarray | None
    vertices: Any
    count: int
    bad: BadRows = NONE


@runtime_checkable
class FilePart(Protocol):
    """A reference to some of a file."""

    def visible(self) -> bool: ...

    def loaded(self) -> FilePart: ...


@dataclass(frozen=True)
class Piece(Generic[T]):
    """A `FilePart` of a file, content in memory, or a table that a worker holds, and the way to
    read it. All but the last pickle."""

    part: Any
    decode: Callable[[Any], T] | None = None

    def visible(self) -> bool:
        """Whether this process can read the bytes that were there when the file was opened."""
        return not isinstance(self.part, FilePart) or self.part.visible()

    def loaded(self) -> Piece[T]:
        """The same piece carrying its content, for a process that cannot see the file."""
        return replace(self, part=self.part.loaded()) if isinstance(self.part, FilePart) else self

    def read(self) -> T:
        if isinstance(self.part, Persisted) and self.decode:
            from hama_ops.engines.dag import compute  # reading a file needs no Dask

            return compute(self.part.cluster, [Vertex(COUNT, self.decode, self.part)])[0]
        return self.decode(self.part) if self.decode else self.part

    def then(self, step: Callable[[T], Any]) -> Piece:
        """The piece that reads as `step` of what this one reads as."""
        return Piece(self.part, partial(_then, self.decode, step) if self.decode else step)


def _then(first: Callable, second: Callable, part: Any) -> Any:
    return second(first(part))


@dataclass(frozen=True)
class Promise:
    """How many rows a header says that its file holds."""

    name: str
    count: int
    noun: str = "entries"
    exact: bool = True  # else only a file with fewer rows is wrong

    def check(self, found: int) -> None:
        if found < self.count or (self.exact and found > self.count):
            fault = "is cut off" if found < self.count else "is too long"
            raise InputError(
                f"{self.name} {fault}: its header promises {self.count:,} {self.noun} and it "
                f"holds {found:,}; fetch the file again, or correct the header"
            )


@dataclass(frozen=True, kw_only=True)
class File:
    """`pieces()` gives at least one piece, in file order. The split depends on the file alone."""

    pieces: Callable[[], Iterator[Piece]]
    summary: str  # one line that says how the file is read
    entries: int  # about how many entries or edges it holds
    promise: Promise | None = None
    repeats: str | None = None  # how the copies of an entry or an edge combine

    def check(self, counts: Sequence[int]) -> None:
        """Refuse a file that is cut off or too long, given the `count` of all that was read."""
        if self.promise:
            self.promise.check(sum(counts))

    def report(self, counts: Sequence[int], found: Sequence[BadRows]) -> dict[str, Any]:
        """After `check`, warn of rows that were skipped. Gives the parameters of the lineage."""
        self.check(counts)
        if not (bad := in_turn(found)).count:
            return {"read": self.summary}
        if bad.count == sum(counts):
            raise InputError(f"every row is bad, so nothing is left to read. {bad.first[0]}")
        skipped = f"skipped {bad.count:,} bad row{'s' * (bad.count > 1)} of {sum(counts):,}"
        log.warning(
            "%s:\n  %s", skipped, "\n  ".join(bad.first + ("...",) * (bad.count > len(bad.first)))
        )
        listed = {"count": bad.count, "first": list(bad.first)}
        return {"read": f"{self.summary}; {skipped}", "bad_rows": listed}


@dataclass(frozen=True, kw_only=True)
class MatrixFile(File):
    """A piece reads as `Entries` if it is sparse, as `Rows` if a dense table, else as `Slab`s."""

    shape: tuple[int, ...] | None  # None for a table, whose content gives the shape
    sparse: bool
    dtype: np.dtype | None  # None where only reading tells, and pieces may differ
    labelled: bool = False  # entries name their row and column by ids
    dense: DenseTable | None = None  # which settles the rest, once its rows are read
    column_labels: pa.Array | None = None  # the header of a dense table whose rows have labels


@dataclass(frozen=True, kw_only=True)
class GraphFile(File):
    """A piece reads as `Edges`."""

    directed: bool
    weighted: bool
    mirrored: bool = False  # it is a matrix, whose mirrored entries are one undirected edge
    weight_question: str = ""  # if it is unweighted because the weights' column is in doubt
    marks: Sequence[str] = ()  # that start the ids of the two sides of a bipartite graph


def run_slabs(values: np.ndarray, start: int, length: int, by_column: bool) -> list[Slab]:
    """Place a run of cells, from cell `start` of a matrix stored in lines of `length` cells."""
    slabs = []
    while len(values):
        line, within = divmod(start, length)
        whole = 0 if within else len(values) // length
        taken = whole * length or min(len(values), length - within)
        block = values[:taken].reshape(whole or 1, -1)
        slabs.append(
            Slab(block.T, taken, within, line) if by_column else Slab(block, taken, line, within)
        )
        values, start = values[taken:], start + taken
    return slabs


def most_rows(entries: int) -> int:
    """The rows or vertices that a sparse file with this many entries may claim."""
    return min(MAX_SIDE, max(FREE_ROWS, ROWS_PER_ENTRY * entries))


def require_size(shape: tuple[int, ...], entries: int | None, error: Callable) -> None:
    """Refuse a header's size that is past the limits. A dense array states no `entries`."""
    if len(shape) not in (1, 2):
        raise error(f"the array has {len(shape)} dimensions, and a matrix has 1 or 2")
    if not 0 <= min(shape) <= max(shape) <= MAX_SIDE:
        raise error(f"the size, {describe(shape)}, is past the limit of {MAX_SIDE:,} a side")
    if entries is not None and shape[0] > most_rows(entries):
        raise error(
            f"the header states {shape[0]:,} rows or vertices, past the limit of "
            f"{most_rows(entries):,} for {entries:,} entries; correct it or, if the numbers are "
            "ids, give the entries alone, as an edge list or with the layout option set to labels"
        )


def describe(shape: tuple[int, ...]) -> str:
    return f"vector of {shape[0]:,}" if len(shape) == 1 else f"{shape[0]:,} x {shape[1]:,}"
