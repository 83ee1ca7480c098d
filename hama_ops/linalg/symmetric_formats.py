"""Panels of a sparse symmetric matrix in about half the bytes, for products with one vector.

Such a product waits on memory, and each entry below the diagonal can stand for its mirror image.
A folded panel only steers an iteration: answers are checked against the panel itself, so a matrix
that is symmetric only up to rounding is still solved as it was given.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hama_ops.engines.dag import persist
from hama_ops.engines.vertex import Persisted
from hama_ops.kernels.intrinsics import prefetch
from hama_ops.kernels.jit import row_kernel
from hama_ops.linalg.matrix.blocks import Block, unsigned
from hama_ops.linalg.matrix.matrix import Matrix
from hama_ops.linalg.operator import over_panels

LEAST_ENTRIES = 500_000  # a smaller matrix stays in the cache as it is
BAND = 2**16 - 1  # how far from the diagonal a Triangle reaches
WINDOW = 2**8  # rows of a Triangle that are sorted together
AHEAD = np.uint64(256)  # entries or rows that a Triangle asks for early
STRETCH = 2**7  # rows that take all their Diagonals before the next do, within the cache


class Diagonals(NamedTuple):
    """For a stencil or a band: whole diagonals need no indices, and use vector instructions."""

    first_row: int
    distances: np.ndarray  # from the main diagonal, rising from 0
    starts: np.ndarray  # in `values`, where the entry (r, r - d) is at `start + r - first_row`
    values: np.ndarray

    def product(self, whole: np.ndarray, into: np.ndarray) -> None:
        _diagonals_product(*self, whole, into)


class Triangle(NamedTuple):
    """For a mesh: the entries near the diagonal whose mirror images are in the same panel.

    Rows are sorted by length in windows, so that the processor foresees where each one ends.
    """

    first_row: int
    inverse_diagonal: np.ndarray  # so that Jacobi's preconditioner needs no vector of its own
    order: np.ndarray  # each row's place in its window
    lengths: np.ndarray
    distances: np.ndarray  # of each entry from the diagonal
    values: np.ndarray
    # The other entries, as they are.
    outer_rows: np.ndarray
    outer_ends: np.ndarray
    outer_columns: np.ndarray
    outer_values: np.ndarray

    def product(self, whole: np.ndarray, into: np.ndarray) -> None:
        _triangle_product(*self, whole, into)


Folded = Diagonals | Triangle


def folded_panels(matrix: Matrix) -> list[Persisted] | None:
    """For each panel its Folded form, or None where there is none that pays."""
    if not matrix.sparse or sum(matrix.grid.entries.values()) < LEAST_ENTRIES:
        return None
    cluster = matrix.context.cluster
    return matrix.cached("folded", lambda: persist(cluster, over_panels(matrix, "fold", fold)))


def fold(panel: Block, first_row: int) -> Folded | None:
    """It takes at most half the panel's bytes, not counting a Triangle's diagonal."""
    budget = (panel.indptr.nbytes + panel.indices.nbytes + panel.data.nbytes) // 2
    return _diagonals(panel, first_row, budget) or _triangle(panel, first_row, budget)


def _narrowed(values: np.ndarray) -> np.ndarray:
    """In fewer bytes, if that changes none: stencils and graph Laplacians hold small integers."""
    for dtype in (np.int8, np.float32):
        with np.errstate(all="ignore"):
            if ((narrow := values.astype(dtype)) == values).all():
                return narrow
    return values


def _positions(panel: Block, first_row: int) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's row in the panel, and how far below the diagonal it is."""
    rows = np.arange(panel.shape[0], dtype=panel.indices.dtype).repeat(np.diff(panel.indptr))
    return rows, rows + first_row - panel.indices


def _diagonals(panel: Block, first_row: int, budget: int) -> Diagonals | None:
    rows, below = _positions(panel, first_row)
    apart: np.ndarray = np.abs(below)
    used = np.zeros(apart.max(initial=0) + 1, bool)
    used[apart] = used[0] = True
    distances = np.flatnonzero(used)
    lengths = panel.shape[0] + distances  # the last rows' mirror images lie in later panels
    if lengths.sum() * panel.dtype.itemsize > budget:
        return None
    starts, values = np.zeros(len(used), np.intp), np.zeros(lengths.sum(), panel.dtype)
    starts[distances] = np.cumsum(lengths) - lengths
    places = starts[apart]
    places += rows - np.minimum(below, 0)
    values[places] = panel.data
    return Diagonals(first_row, distances, starts[distances], _narrowed(values))


def _triangle(panel: Block, first_row: int, budget: int) -> Triangle | None:
    height, (rows, below) = panel.shape[0], _positions(panel, first_row)
    outer = (below > BAND) | (below < -BAND) | (below > rows)
    outer |= panel.indices >= first_row + height
    # Each is narrowed or dropped at once, or making the triangle would take more than solving.
    inner, below = ~outer & (below > 0), below.astype(np.uint16)
    counts = [np.bincount(rows[chosen], minlength=height) for chosen in (inner, outer)]
    del rows
    order, lengths, near = _by_length(inner, counts[0])
    outer_rows, outer_lengths, far = _by_length(outer, counts[1])
    distances = below[near]
    del below, inner, outer
    filled, index = outer_lengths > 0, unsigned(panel.indices).dtype
    arrays = (
        (order % WINDOW).astype(np.uint8),
        lengths.astype(np.uint16),
        distances,
        _narrowed(panel.data[near]),
        outer_rows[filled].astype(index),
        np.cumsum(outer_lengths[filled]).astype(index),
        unsigned(panel.indices[far]),
        panel.data[far],
    )
    if sum(array.nbytes for array in arrays) > budget:
        return None
    with np.errstate(divide="ignore", over="ignore"):
        return Triangle(first_row, 1 / panel.diagonal(first_row).astype(float), *arrays)


def _by_length(chosen: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, ...]:
    """The rows in their new order, how many chosen entries each has, and where those are."""
    index: Any = np.int32 if len(chosen) < 2**31 else np.int64
    order = np.lexsort((counts, np.arange(len(counts)) // WINDOW))
    moves = (np.cumsum(counts)[order] - np.cumsum(counts[order])).astype(index)
    entries = np.flatnonzero(chosen).astype(index)
    ranks = np.arange(len(entries), dtype=index)
    ranks += moves.repeat(counts[order])
    return order, counts[order], entries[ranks]


@row_kernel
def _diagonals_product(
    first_row: int,
    distances: np.ndarray,
    starts: np.ndarray,
    values: np.ndarray,
    whole: np.ndarray,
    into: np.ndarray,
) -> None:
    at = np.uint64  # `left` wraps around, and back again when a row is added
    for first in range(0, len(into), STRETCH):
        last = min(first + STRETCH, len(into))
        for row in range(at(first), at(last)):
            into[row] = values[row] * whole[at(first_row) + row]
        for index in range(1, len(distances)):
            distance = distances[index]
            below, above = at(starts[index]), at(starts[index] + distance)
            left, right = at(first_row - distance), at(first_row + distance)
            # The matrix ends to the left of the rows before `top`, and to the right from `foot`.
            top, foot = distance - first_row, len(whole) - first_row - distance
            if top <= first and last <= foot:
                for row in range(at(first), at(last)):
                    total = into[row] + values[below + row] * whole[left + row]
                    into[row] = total + values[above + row] * whole[right + row]
                continue
            for row in range(at(max(first, top)), at(last)):
                into[row] += values[below + row] * whole[left + row]
            for row in range(at(first), at(max(0, min(last, foot)))):
                into[row] += values[above + row] * whole[right + row]


@row_kernel
def _triangle_product(
    first_row: int,
    inverse_diagonal: np.ndarray,
    order: np.ndarray,
    lengths: np.ndarray,
    distances: np.ndarray,
    values: np.ndarray,
    outer_rows: np.ndarray,
    outer_ends: np.ndarray,
    outer_columns: np.ndarray,
    outer_values: np.ndarray,
    whole: np.ndarray,
    into: np.ndarray,
) -> None:
    owned, entry, one = whole[first_row:], np.uint64(0), np.uint64(1)
    for window in range(0, len(into), WINDOW):
        first, last = np.uint64(window), np.uint64(min(window + WINDOW, len(into)))
        for row in range(first, last):  # mirror images reach this window and earlier ones
            into[row] = owned[row] / inverse_diagonal[row]
        for place in range(first, last):
            row, end = first + order[place], entry + lengths[place]
            own, total = owned[row], 0.0
            prefetch(values, entry + AHEAD)
            prefetch(distances, entry + AHEAD + AHEAD)
            prefetch(owned, place + AHEAD)
            prefetch(into, place + AHEAD)
            prefetch(inverse_diagonal, place + AHEAD)
            while entry < end:
                column, value = row - distances[entry], values[entry]
                total += value * owned[column]
                into[column] += value * own
                entry += one
            into[row] += total
    entry = np.uint64(0)
    for place in range(len(outer_rows)):
        total = 0.0
        prefetch(outer_values, entry + AHEAD)
        prefetch(outer_columns, entry + AHEAD)
        while entry < outer_ends[place]:
            total += outer_values[entry] * whole[outer_columns[entry]]
            entry += one
        into[outer_rows[place]] += total
