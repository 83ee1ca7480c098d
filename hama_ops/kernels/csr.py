"""Rearranging and multiplying the rows of CSR matrices whose entries may be small dense blocks.

Rows need not be sorted. A kernel is compiled for each shape of block, which it learns from the
lengths of tuples, so that its innermost loops are unrolled.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hama_ops.kernels.intrinsics import add_run, empty, load_run, zeros
from hama_ops.kernels.jit import row_kernel

INDEX = np.uint32
FIRST_ROOM = 1 << 14  # entries of a product, from whose rows its size is then foreseen
ONE = np.uint64(1)


class Csr(NamedTuple):
    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray  # a row for each entry

    @classmethod
    def of(cls, indptr: np.ndarray, indices: np.ndarray, values: np.ndarray) -> Csr:
        """In the types and the state that the kernels are compiled for."""
        wanted = zip((indptr, indices, values), (INDEX, INDEX, np.float64), strict=True)
        indptr, indices, values = (
            np.require(given, kind, ["C", "A", "W"]) for given, kind in wanted
        )
        return cls(indptr, indices, values[:, None] if values.ndim == 1 else values)

    @property
    def rows(self) -> int:
        return len(self.indptr) - 1

    def take(self, rows: np.ndarray) -> Csr:
        return Csr(*_take(*self, rows.astype(INDEX, copy=False)))

    def transposed(self, columns: int) -> Csr:
        """The blocks change places, and stay as they are."""
        return Csr(*_transposed(*self, columns))

    def expanded(self, height: int) -> Csr:
        """With a single number in each entry, from blocks of so many rows."""
        if self.values.shape[1] == 1:
            return self
        return Csr(*_expanded(*self, height))

    def times(self, right: Csr, columns: int) -> Csr:
        """The product, in which two entries multiply to their outer product. Zeros are skipped."""
        height, width = self.values.shape[1], right.values.shape[1]
        operands = (0,) * height, (0,) * width, *self, *right
        scratch = np.zeros((columns, height * width)), np.zeros(columns, INDEX)
        indptr, row, room = np.zeros(self.rows + 1, INDEX), 0, columns + FIRST_ROOM
        indices, values = np.empty(0, INDEX), np.empty((0, height * width))
        while row < self.rows:
            indices, values = (_grown(each, indptr[row], room) for each in (indices, values))
            row = _times(*operands, *scratch, row, indptr, indices, values)
            room = columns + int(1.1 * indptr[row] * min(self.rows / max(row, 1), 256))
        for each in (indices, values):
            each.resize((int(indptr[-1]), *each.shape[1:]), refcheck=False)
        return Csr(indptr, indices, values)


def _grown(array: np.ndarray, used: int, room: int) -> np.ndarray:
    larger = np.empty((room, *array.shape[1:]), array.dtype)
    larger[:used] = array[:used]
    return larger


def stacked(parts: Sequence[Csr]) -> Csr:
    if len(filled := [part for part in parts if part.rows] or parts[:1]) == 1:
        return Csr.of(*filled[0])
    starts = np.cumsum([0, *(len(part.indices) for part in filled)], dtype=INDEX)
    ends = [part.indptr[1:] + start for part, start in zip(filled, starts, strict=False)]
    _, indices, values = zip(*filled, strict=True)
    return Csr(*map(np.concatenate, ([starts[:1], *ends], indices, values)))


@row_kernel
def _take(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, ...]:
    ends = zeros(len(rows) + 1, INDEX)
    for at, row in enumerate(rows):
        ends[at + 1] = ends[at] + indptr[row + ONE] - indptr[row]
    width = np.uint64(values.shape[1])
    columns, taken = empty(ends[-1], INDEX), empty((ends[-1], values.shape[1]), np.float64)
    source, target = values.ravel(), taken.ravel()
    for at, row in enumerate(rows):
        here, there, count = np.uint64(ends[at]), np.uint64(indptr[row]), ends[at + 1] - ends[at]
        for step in range(np.uint64(count)):
            columns[here + step] = indices[there + step]
        for step in range(count * width):
            target[here * width + step] = source[there * width + step]
    return ends, columns, taken


@row_kernel
def _transposed(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, columns: int
) -> tuple[np.ndarray, ...]:
    ends = zeros(columns + 2, INDEX)
    for column in indices:
        ends[column + ONE + ONE] += 1
    for column in range(columns):
        ends[column + 2] += ends[column + 1]
    rows, moved = empty(len(indices), INDEX), empty(values.shape, np.float64)
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            at = ends[indices[entry] + ONE]
            ends[indices[entry] + ONE] += 1
            rows[at], moved[at, 0] = row, values[entry, 0]
            for item in range(1, values.shape[1]):
                moved[at, item] = values[entry, item]
    return ends[:-1], rows, moved


@row_kernel
def _expanded(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, height: int
) -> tuple[np.ndarray, ...]:
    width, at = values.shape[1] // height, np.uint64(0)
    ends = zeros((len(indptr) - 1) * height + 1, INDEX)
    columns, numbers = empty(values.size, INDEX), empty((values.size, 1), np.float64)
    for row in range(len(ends) - 1):
        for entry in range(indptr[row // height], indptr[row // height + 1]):
            for item in range(width):
                columns[at] = indices[entry] * width + item
                numbers[at, 0] = values[entry, np.uint64(row % height * width + item)]
                at += ONE
        ends[row + 1] = at
    return ends, columns, numbers


@row_kernel
def _times(
    down: tuple[int, ...],
    across: tuple[int, ...],
    left_indptr: np.ndarray,
    left_indices: np.ndarray,
    left_values: np.ndarray,
    right_indptr: np.ndarray,
    right_indices: np.ndarray,
    right_values: np.ndarray,
    sums: np.ndarray,
    seen: np.ndarray,
    first: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
) -> int:
    """Gustavson's method, from row `first` up to the first that might not fit, which it returns.

    No branch depends on whether a column is new to the row.
    """
    height, area = len(down), np.uint64(len(down) * len(across))
    totals, results = sums.ravel(), values.ravel()
    for row in range(first, len(indptr) - 1):
        end, stamp = np.uint64(indptr[row]), INDEX(row + 1)
        if end + len(seen) >= len(indices):
            return row
        for entry in range(np.uint64(left_indptr[row]), np.uint64(left_indptr[row + 1])):
            factors = load_run(down, left_values, entry)
            if height == 1 and factors[0] == 0:
                continue
            inner = left_indices[entry]
            for term in range(np.uint64(right_indptr[inner]), np.uint64(right_indptr[inner + ONE])):
                indices[end] = column = right_indices[term]
                end += np.uint64(seen[column] != stamp)
                seen[column] = stamp
                for i in range(height):
                    add_run(across, sums, column * height + i, factors[i], right_values, term)
        for at in range(np.uint64(indptr[row]), end):
            start = indices[at] * area
            for item in range(area):
                results[at * area + item], totals[start + item] = totals[start + item], 0
        indptr[row + 1] = end
    return len(indptr) - 1
