"""Matrices that the workers make. An entry depends on the seed and its position alone, so every
block size and every cluster gives the same matrix."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from hama_ops.linalg.matrix.blocks import Block, cut, or_none
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.layout import Shape, length, meet

STRIP_ENTRIES = 1 << 15  # a sparse matrix is drawn in strips of rows, each from its own stream


@dataclass(frozen=True)
class Random:
    shape: Shape
    density: float | None  # None for a dense matrix
    seed: int
    normal: bool
    dtype: np.dtype

    def __call__(self, rows: slice, columns: slice) -> Block:
        return self._dense(rows, columns) if self.density is None else self._sparse(rows, columns)

    def _dense(self, rows: slice, columns: slice) -> Block:
        """Entry (i, j) is draw number `i * width + j` of one stream."""
        bits = np.random.PCG64(self.seed).advance(rows.start * self.shape[1] + columns.start)
        random = np.random.Generator(bits)
        block = np.empty((length(rows), length(columns)))
        skipped = self.shape[1] - length(columns)
        for run in block if skipped else [block]:
            random.random(out=run)
            bits.advance(skipped)
        return self._values(block)

    def _sparse(self, rows: slice, columns: slice) -> Block:
        height, width = self.shape
        step = math.ceil(min(height, STRIP_ENTRIES / (width * (self.density or 1))))
        strips = []
        for top in range(rows.start - rows.start % step, rows.stop, step):
            random = np.random.default_rng([self.seed, top])
            shape = min(step, height - top), width
            count = random.binomial(math.prod(shape), self.density or 0)
            cells = np.sort(random.choice(math.prod(shape), count, replace=False, shuffle=False))
            index = sp.get_index_dtype(maxval=max(count, *shape))
            indptr = np.searchsorted(cells, np.arange(shape[0] + 1) * width).astype(index)
            arrays = self._values(random.random(count)), (cells % width).astype(index), indptr
            wanted = meet(rows, slice(top, top + shape[0]), -top)
            strips.append(cut(sp.csr_array(arrays, shape=shape), wanted, columns))
        return or_none(sp.vstack(strips, format="csr"))

    def _values(self, uniform: np.ndarray) -> np.ndarray:
        if not self.normal:  # rounding to float32 must not reach 1
            below_one = np.nextafter(self.dtype.type(1), self.dtype.type(0))
            return np.minimum(uniform.astype(self.dtype, copy=False), below_one)
        from scipy.special import ndtri

        # The inverse distribution takes exactly one draw for each entry, unlike NumPy's sampler.
        return ndtri(np.maximum(uniform, 2.0**-54)).astype(self.dtype, copy=False)


@dataclass(frozen=True)
class Stencil:
    """`centre` on the diagonal and -1 between neighbours, on a grid of points in C order."""

    sides: Sequence[int]  # none for a diagonal matrix
    centre: int
    dtype: np.dtype

    @property
    def steps(self) -> list[int]:
        """From a point to its next neighbour along each axis."""
        return [math.prod(self.sides[axis + 1 :]) for axis in range(len(self.sides))]

    def __call__(self, rows: slice, columns: slice) -> Block:
        points = np.arange(rows.start, rows.stop)[:, None]
        sides, steps = np.array(self.sides, int), np.array(self.steps, int)
        offsets = np.r_[-steps, 0, steps[::-1]]
        at, targets = points // steps % sides, points + offsets
        stored = np.hstack([at > 0, np.ones_like(points, bool), (at < sides - 1)[:, ::-1]])
        stored &= (columns.start <= targets) & (targets < columns.stop)
        index = sp.get_index_dtype(maxval=max(stored.size, length(columns)))
        values = np.where(offsets, -1, self.centre).astype(self.dtype)
        arrays = (
            np.broadcast_to(values, stored.shape)[stored],
            (targets[stored] - columns.start).astype(index),
            np.r_[0, stored.sum(axis=1).cumsum()].astype(index),
        )
        return or_none(sp.csr_array(arrays, shape=(length(rows), length(columns))))


def generate(
    stage: str,
    make: Callable[[slice, slice], Block],
    empty: Grid,
    row_entries: float,
    band: int,
) -> Grid:
    """Fill a grid with `make(rows, columns)`. No entry is further than `band` from the diagonal."""
    layout = empty.layout
    for index in layout.indices():
        rows, columns = layout.ranges(index)
        reach = meet(slice(rows.start - band, rows.stop + band), slice(0, layout.shape[1]))
        if length(used := meet(reach, columns, -columns.start)):
            entries = row_entries * length(rows) * length(used) / length(reach)
            box = slice(0, length(rows)), used
            empty.add(index, stage, make, rows, columns, entries=entries, box=box)
    return empty
