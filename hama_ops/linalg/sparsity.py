"""Where a matrix's non-zeros lie, as counts in a small grid of bins. Workers do the counting."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.dag import fetch
from hama_ops.engines.vertex import Vertex
from hama_ops.errors import whole_number
from hama_ops.linalg.blocks import Block
from hama_ops.linalg.layout import Shape
from hama_ops.linalg.matrix import Matrix


def sparsity(matrix: Matrix, bins: int = 256) -> np.ndarray:
    """Counts, at most `bins` a side. Row i of n is in bin `i * len(counts) // n`; columns alike."""
    grid = matrix.grid
    bins = whole_number("bins", bins, least=1)
    counts = np.zeros([min(bins, side) for side in grid.shape], np.int64)
    vertices = [
        Vertex(
            "sparsity",
            _count,
            block,
            grid.layout.ranges(index),
            grid.shape,
            counts.shape,
            place=block.place,
        )
        for index, block in grid.blocks.items()
    ]
    for window, part in filter(None, fetch(matrix.context.cluster, vertices)):
        counts[window] += part
    return counts


def _count(
    block: Block, spans: tuple[slice, slice], shape: Shape, bins: Shape
) -> tuple[tuple[slice, ...], np.ndarray] | None:
    """The bins that a block meets, and its count in each."""
    if block is None:
        return None

    def bin_of(axis: int, positions: np.ndarray) -> np.ndarray:
        # By search, as position * bins can pass 64 bits.
        starts = [-(-step * shape[axis] // bins[axis]) for step in range(1, bins[axis])]
        return np.searchsorted(starts, positions.astype(np.int64) + spans[axis].start, "right")

    (top, bottom), (left, right) = (
        bin_of(axis, np.array([0, block.shape[axis] - 1])) for axis in (0, 1)
    )
    part = np.zeros((bottom + 1 - top, right + 1 - left), np.int64)
    cuts = np.searchsorted(bin_of(0, np.arange(block.shape[0])), np.arange(top, bottom + 2))
    for counts, start, stop in zip(part, cuts, cuts[1:], strict=False):
        band = block[start:stop]
        if sp.issparse(band):
            np.add.at(counts, bin_of(1, band.indices[band.data != 0]) - left, 1)
        else:
            np.add.at(counts, bin_of(1, np.arange(band.shape[1])) - left, (band != 0).sum(axis=0))
    return (slice(top, bottom + 1), slice(left, right + 1)), part
