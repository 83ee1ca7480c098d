"""A partition's share of a hierarchy, and the V-cycle that applies it.

Each level makes a Gauss-Seidel sweep forward on the way down and one backward on the way up, so the
cycle is symmetric. A sweep sees other partitions' unknowns as they were before it. A level costs
two passes over its matrix and four exchanges, or none once it lies in a single partition.

Entries are float32, which only steers the iteration. Vectors are float64, so their range is safe.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from hama_ops.kernels.csr import INDEX, Csr
from hama_ops.kernels.intrinsics import empty, zeros
from hama_ops.kernels.jit import row_kernel
from hama_ops.kernels.spmv import row_sums
from hama_ops.linalg.matrix.layout import Splits
from hama_ops.linalg.operator import Operator
from hama_ops.linalg.preconditioners.interface import Apply
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.layout import Layout

LANES = 4  # vectors that a sweep takes at a time, if there are several
Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]  # of a CSR matrix, in local numbers


class Smoother(NamedTuple):
    """`A = D (lower + I + upper)`, where `lower` holds only earlier unknowns of the partition."""

    lower: Arrays
    upper: Arrays
    inverse_diagonal: np.ndarray  # 0 for an unknown in the null space


class MultigridLevel(NamedTuple):
    splits: Splits
    ghosts: np.ndarray
    smoother: Smoother
    coarse_splits: Splits
    coarse_ghosts: np.ndarray
    prolongator: Arrays
    restriction: Arrays  # transposed, and on the prolongator's pattern


class Hierarchy(NamedTuple):
    levels: list[MultigridLevel]
    inverse: np.ndarray  # of the coarsest matrix, which partition 0 holds
    sign: float  # the levels are those of `sign * A`

    async def join(self, operator: Operator, positive: bool) -> Apply:
        def halo(splits: Splits, ghosts: np.ndarray, alone: bool) -> Any:
            layout = Layout(operator.peer, splits)
            return _NoHalo(layout.rows) if alone else Halo(layout, ghosts, shared=False)

        halos = []
        for level in self.levels:
            alone = level.splits[1] == level.splits[-1]
            coarse = halo(level.coarse_splits, level.coarse_ghosts, alone)
            halos.append((halo(level.splits, level.ghosts, alone), coarse))

        async def apply(residuals: np.ndarray) -> np.ndarray:
            width = residuals.shape[1]
            if spare := -width % LANES if width > 1 else 0:
                residuals = np.pad(residuals, ((0, 0), (0, spare)))
            x = await self._cycle(halos, 0, np.ascontiguousarray(residuals))
            return np.ascontiguousarray((x if positive or self.sign > 0 else -x)[:, :width])

        return apply

    async def _cycle(self, halos: list[tuple[Halo, Halo]], depth: int, r: np.ndarray) -> np.ndarray:
        if depth == len(halos):
            return self.inverse @ r
        level, (halo, coarse) = self.levels[depth], halos[depth]
        if isinstance(halo, _NoHalo) and not len(r):
            return r
        lower, upper, inverse_diagonal = level.smoother
        lanes, first = (0,) * min(r.shape[1], LANES), halo.owned.start
        x, terms = np.empty((halo.size, r.shape[1])), np.zeros((coarse.size, r.shape[1]))
        _forward(lanes, lower, inverse_diagonal, r, x, first)
        await halo.update(x)
        _restrict(lanes, upper, inverse_diagonal, level.restriction, x, terms)
        error = await coarse.ghosted(
            await self._cycle(halos, depth + 1, await coarse.reduce(terms))
        )
        _prolong(lanes, level.prolongator, error, x, first)
        await halo.update(x)
        _backward(lanes, lower, upper, inverse_diagonal, r, x, first)
        return x[halo.owned]


class _NoHalo:
    """For a level that lies in one partition: the others need not even wait for it."""

    def __init__(self, size: int) -> None:
        self.size, self.owned = size, slice(0, size)

    async def update(self, vector: np.ndarray) -> np.ndarray:
        return vector

    ghosted = reduce = update


def smoother(matrix: Csr, first: int, diagonal: np.ndarray, floors: np.ndarray) -> Smoother:
    """Of rows whose own columns start at `first`. A diagonal under its floor is only rounding."""
    *arrays, inverse_diagonal = _split(*matrix, first, diagonal, floors)
    return Smoother(tuple(arrays[:3]), tuple(arrays[3:]), inverse_diagonal)


@row_kernel
def _split(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    first: int,
    diagonal: np.ndarray,
    floors: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """A diagonal is raised where other partitions would outweigh it, so that the sweeps still
    converge (Baker, Falgout, Kolev and Yang, 2011)."""
    rows = len(diagonal)
    below, above = zeros(rows + 1, INDEX), zeros(rows + 1, INDEX)
    inverse, excess = zeros(rows, np.float64), zeros(rows, np.float32)
    for row in range(rows):
        earlier, other, foreign, total, size = 0, 0, 0.0, 0.0, abs(diagonal[row])
        if size >= floors[row]:
            for entry in range(indptr[row], indptr[row + 1]):
                own, value = np.uint64(indices[entry] - first), abs(values[entry, 0])
                earlier += (own < row) & (value != 0)
                other += (own > row) & (value != 0)
                total += value
                foreign += value * (own >= rows)
            if not size:  # any pivot keeps the sweep regular
                size = total if total else 1.0
            inverse[row] = math.copysign(1 / max(size, 0.6 * (size + foreign)), diagonal[row])
            if abs(diagonal[row] * inverse[row] - 1) > 1e-9:
                excess[row] = diagonal[row] * inverse[row] - 1
                other += 1
        if not inverse[row]:
            earlier = other = 0
        below[row + 1], above[row + 1] = below[row] + earlier, above[row] + other
    lower, lower_values = empty(below[-1], INDEX), empty(below[-1], np.float32)
    upper, upper_values = empty(above[-1], INDEX), empty(above[-1], np.float32)
    for row in range(rows):
        if not inverse[row]:
            continue
        # The unknown that a sweep has just changed comes last, so the other terms need not wait.
        low, high = np.uint64(below[row]), np.uint64(above[row + 1])
        for entry in range(indptr[row], indptr[row + 1]):
            own, value = np.uint64(indices[entry] - first), values[entry, 0]
            if value and own < row:
                lower[low], lower_values[low] = indices[entry], value * inverse[row]
                low += np.uint64(1)
            elif value and own > row:
                high -= np.uint64(1)
                upper[high], upper_values[high] = indices[entry], value * inverse[row]
        if excess[row]:
            upper[above[row]], upper_values[above[row]] = first + row, excess[row]
    return below, lower, lower_values, above, upper, upper_values, inverse


@njit(inline="always")
def _row(lanes: tuple[int, ...], matrix: Arrays, x: np.ndarray, row: int, column: int) -> Any:
    indptr, indices, values = matrix
    return row_sums(lanes, indices, values, x, indptr[row], indptr[row + np.uint64(1)], column)


@njit(inline="always")
def _columns(lanes: tuple[int, ...], x: np.ndarray) -> Any:
    """Where each group of lanes starts. For one vector, the compiler knows that too."""
    return range(
        np.uint64(0), np.uint64(x.shape[1] if len(lanes) > 1 else 1), np.uint64(len(lanes))
    )


@row_kernel
def _forward(
    lanes: tuple[int, ...],
    lower: Arrays,
    inverse_diagonal: np.ndarray,
    r: np.ndarray,
    x: np.ndarray,
    first: int,
) -> None:
    """From x = 0."""
    for row in range(np.uint64(len(r))):
        for column in _columns(lanes, r):
            sums = _row(lanes, lower, x, row, column)
            for lane in range(len(lanes)):
                at = column + np.uint64(lane)
                x[np.uint64(first) + row, at] = inverse_diagonal[row] * r[row, at] - sums[lane]


@row_kernel
def _restrict(
    lanes: tuple[int, ...],
    upper: Arrays,
    inverse_diagonal: np.ndarray,
    restriction: Arrays,
    x: np.ndarray,
    coarse: np.ndarray,
) -> None:
    """Add `R (r - A x)` to `coarse`. After a forward sweep, the residual is `-D upper x`."""
    indptr, indices, values = restriction
    for row in range(np.uint64(len(inverse_diagonal))):
        scale = -1 / inverse_diagonal[row] if inverse_diagonal[row] else 0.0
        for column in _columns(lanes, x):
            sums = _row(lanes, upper, x, row, column)
            for entry in range(indptr[row], indptr[row + np.uint64(1)]):
                for lane in range(len(lanes)):
                    at = column + np.uint64(lane)
                    coarse[indices[entry], at] += values[entry] * (scale * sums[lane])


@row_kernel
def _prolong(
    lanes: tuple[int, ...], prolongator: Arrays, coarse: np.ndarray, x: np.ndarray, first: int
) -> None:
    for row in range(np.uint64(len(prolongator[0]) - 1)):
        for column in _columns(lanes, x):
            sums = _row(lanes, prolongator, coarse, row, column)
            for lane in range(len(lanes)):
                x[np.uint64(first) + row, column + np.uint64(lane)] += sums[lane]


@row_kernel
def _backward(
    lanes: tuple[int, ...],
    lower: Arrays,
    upper: Arrays,
    inverse_diagonal: np.ndarray,
    r: np.ndarray,
    x: np.ndarray,
    first: int,
) -> None:
    for step in range(len(r)):
        row = np.uint64(len(r) - 1 - step)
        for column in _columns(lanes, r):
            old, new = _row(lanes, lower, x, row, column), _row(lanes, upper, x, row, column)
            for lane in range(len(lanes)):
                at = column + np.uint64(lane)
                rest = inverse_diagonal[row] * r[row, at] - old[lane]
                x[np.uint64(first) + row, at] = rest - new[lane]
