"""Matrix Market: https://math.nist.gov/MatrixMarket/formats.html"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, islice

import numpy as np

from hama_ops.formats.cells import Cells
from hama_ops.formats.pieces import (
    Entries,
    MatrixFile,
    Piece,
    Promise,
    Slab,
    describe,
    require_size,
    run_slabs,
)
from hama_ops.formats.sources import quoted
from hama_ops.formats.spans import Lines, Text, decode
from hama_ops.formats.tokens import BLANKS, Dialect, byte_offset, head_records

_FIELDS = {
    "real": np.float64,
    "double": np.float64,
    "integer": np.int64,
    "unsigned-integer": np.uint64,
    "complex": np.complex128,
    "pattern": np.float64,
}
_BANNER = {
    "object": ("matrix", "vector"),
    "format": ("coordinate", "array"),
    "field": tuple(_FIELDS),
    "symmetry": ("general", "symmetric", "skew-symmetric", "hermitian"),
}
_CLASHES = [
    ("array", "pattern"),
    ("pattern", "skew-symmetric"),
    ("unsigned-integer", "skew-symmetric"),
    *(("vector", symmetry) for symmetry in _BANNER["symmetry"][1:]),
]


def is_market(text: Text) -> bool:
    marked = re.search(rb"(?im)^(\xef\xbb\xbf)?[ \t]*%+[ \t]*MatrixMarket\s", text.head[:4096])
    return bool(marked) or text.source.ending in (".mtx", ".mm")


@dataclass(frozen=True)
class Header:
    shape: tuple[int, ...]
    sparse: bool
    field: str
    symmetry: str
    count: int  # lines of entries
    start: int  # the offset of the first
    upper: bool = False  # a symmetric file that lists the upper triangle, against the custom

    @property
    def summary(self) -> str:
        form = "coordinate" if self.sparse else "array"
        return f"Matrix Market {form} {self.field} {self.symmetry}, {describe(self.shape)}"

    @property
    def indices(self) -> int:
        return len(self.shape) if self.sparse else 0

    def cells(self, span: Lines) -> Cells:
        width = self.indices + {"pattern": 0, "complex": 2}.get(self.field, 1)
        return Dialect(width).cells(span, range(width))

    def values(self, cells: Cells) -> np.ndarray:
        k, dtype = self.indices, _FIELDS[self.field]
        if self.field == "pattern":
            return np.ones(len(cells))
        if self.field == "complex":
            return np.column_stack([cells.reals(k), cells.reals(k + 1)]).view(dtype).ravel()
        if dtype == np.float64:
            return cells.reals(k)
        values = cells.integers(k, dtype)
        if self.symmetry == "skew-symmetric":
            cells.refuse(values == np.iinfo(np.int64).min, k, "has no opposite in int64")
        return values

    def mirrored(self, values: np.ndarray) -> np.ndarray:
        if self.symmetry == "skew-symmetric":
            return -values
        return values.conj() if self.symmetry == "hermitian" else values

    def listed(self, cells: Cells) -> Entries:
        """The entries that a coordinate file lists, without their mirror images."""
        rows = cells.indices(0, 1, self.shape[0], "row")
        vector = len(self.shape) == 1
        columns = np.zeros_like(rows) if vector else cells.indices(1, 1, self.shape[1], "column")
        values = self.values(cells)
        if self.symmetry != "general":
            stray = rows > columns if self.upper else rows < columns
            if stray.any():
                message = (
                    f"a {self.symmetry} file lists one triangle, and this entry is in the other; "
                    "if the file lists the whole matrix, write general in its banner"
                )
                raise cells.error(int(stray.argmax()), message)
        if self.symmetry == "skew-symmetric":
            fault = "is on the diagonal of a skew-symmetric matrix, which must be zero"
            cells.refuse((rows == columns) & (values != 0), 2, fault)
        return Entries(rows, columns, values, len(rows))

    def entries(self, span: Lines) -> Entries:
        return self.expanded(self.listed(self.cells(span)))

    def expanded(self, listed: Entries) -> Entries:
        if self.symmetry == "general":
            return listed
        off = listed.rows != listed.columns
        return Entries(
            np.concatenate([listed.rows, listed.columns[off]]),
            np.concatenate([listed.columns, listed.rows[off]]),
            np.concatenate([listed.values, self.mirrored(listed.values[off])]),
            listed.count,
        )

    def slabs(self, start: int, span: Lines) -> list[Slab]:
        """Values go down the columns: all of each, or its part of the lower triangle."""
        values, n = self.values(self.cells(span)), self.shape[0]
        if self.symmetry == "general":
            return run_slabs(values, start, n, by_column=True)
        skew = self.symmetry == "skew-symmetric"
        slabs = []
        if skew and span.start == self.start:
            slabs = [Slab(np.zeros((1, 1), values.dtype), 0, k, k) for k in range(n)]
        ends = np.cumsum(np.arange(n - skew, 0, -1))
        while len(values):
            column = int(np.searchsorted(ends, start, side="right"))
            left = int(ends[column]) - start
            run, row = values[:left], n - left
            slabs.append(Slab(run[:, None], len(run), row, column))
            diagonal = int(row == column)
            if len(run) > diagonal:
                slabs.append(Slab(self.mirrored(run[None, diagonal:]), 0, column, row + diagonal))
            values, start = values[left:], start + len(run)
        return slabs


def _banner(text: Text) -> list[str]:
    first = next(head_records(text, BLANKS, "", quotes=False), None)
    if first is None:
        raise text.source.error("the file is empty")
    match = re.fullmatch(r"%+ ?matrixmarket (.*)", " ".join(first.fields).lower())
    if not match:
        example = "%%MatrixMarket matrix coordinate real general"
        found = quoted(decode(text.head)[first.start :].splitlines()[0])
        raise text.source.error(f"expected a banner like {example!r}, not {found}", first.line + 1)
    words = match[1].split()
    if len(words) != len(_BANNER):
        message = "the banner must give four words: the object, format, field and symmetry"
        raise text.source.error(message, first.line + 1)
    for word, (role, known) in zip(words, _BANNER.items(), strict=True):
        if word not in known:
            message = f"the banner's {role} is {quoted(word)}, not one of {', '.join(known)}"
            raise text.source.error(message, first.line + 1)
    for one, other in _CLASHES:
        if one in words and other in words:
            raise text.source.error(f"the banner cannot say {one} and {other}", first.line + 1)
    return words


def read_header(text: Text) -> Header:
    thing, form, field, symmetry = _banner(text)
    rows = (row for row in head_records(text, BLANKS, "#%", quotes=False) if row.fields)
    sizes = next(rows, None)
    if sizes is None:
        raise text.source.error("the file is cut off before the line that gives its size")
    error = partial(text.source.error, line=sizes.line + 1)
    sparse = form == "coordinate"
    names = (["rows", "columns"] if thing == "matrix" else ["length"]) + ["entries"] * sparse
    line = " ".join(sizes.fields)
    if len(sizes.fields) != len(names) or not re.fullmatch(r"([0-9]{1,30}( |$))+", line):
        raise error(f"expected the size as whole numbers ({', '.join(names)}), not {quoted(line)}")
    numbers = tuple(map(int, sizes.fields))
    shape = numbers[: len(names) - sparse]
    require_size(shape, None, error)
    if symmetry != "general" and shape[0] != shape[1]:
        raise error(f"a {symmetry} matrix must be square, not {describe(shape)}")
    count = numbers[-1] if sparse else math.prod(shape)
    if not sparse and symmetry != "general":
        count = (count + (-shape[0] if symmetry == "skew-symmetric" else shape[0])) // 2
    require_room(text, count, "entries", sizes.line + 1)
    require_size(shape, count, error)
    body = list(islice(rows, 1000))
    pairs = (re.match(r"([0-9]{1,18}) ([0-9]{1,18})\b", " ".join(row.fields)) for row in body)
    steps = (int(pair[2]) - int(pair[1]) for pair in pairs if pair)
    upper = next(filter(None, steps), 0) > 0
    return Header(shape, sparse, field, symmetry, count, byte_offset(text, (*body, None)[0]), upper)


def require_room(text: Text, count: int, noun: str, line: int) -> None:
    """Refuse at once a header that promises more lines than the file has bytes for."""
    packed = text.source.compression and not text.whole
    if count > (text.source.size * 10**5 if packed else text.size // 2):
        message = (
            f"the header promises {count:,} {noun}, too many for a file of "
            f"{text.source.size:,} bytes; it is cut off, or the header is wrong"
        )
        raise text.source.error(message, line)


def open_market(text: Text) -> MatrixFile:
    header = read_header(text)
    promise = Promise(text.source.name, header.count)
    if not header.sparse:
        # A value's place follows from the number of values before it.
        counts = [len(header.cells(span)) for span in text.spans(header.start)]
        promise.check(sum(counts))

    def pieces() -> Iterator[Piece]:
        spans = text.spans(header.start)
        if header.sparse:
            return (Piece(span, header.entries) for span in spans)
        starts = zip(spans, accumulate(counts, initial=0), strict=False)
        return (Piece(span, partial(header.slabs, start)) for span, start in starts)

    listed = header.count * (1 if header.symmetry == "general" else 2)
    return MatrixFile(
        pieces=pieces,
        summary=f"{text.source.name}: {header.summary}",
        entries=listed if header.sparse else math.prod(header.shape),
        promise=promise if header.sparse else None,
        shape=header.shape,
        sparse=header.sparse,
        dtype=np.dtype(_FIELDS[header.field]),
    )
