"""Where a matrix's non-zeros lie, as counts in a small grid of bins. Workers do the counting."""

from __future__ import annotations

import numpy as np

from hama_ops.engines.dag import compute
from hama_ops.engines.vertex import Vertex
from hama_ops.errors import whole_number
from hama_ops.kernels.bins import count_in, edges_in
from hama_ops.linalg.matrix.blocks import Block
from hama_ops.linalg.matrix.layout import Shape
from hama_ops.linalg.matrix.matrix import Matrix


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
    for window, part in filter(None, compute(matrix.context.cluster, vertices)):
        counts[window] += part
    return counts


def _count(
    block: Block, spans: tuple[slice, slice], shape: Shape, bins: Shape
) -> tuple[tuple[slice, ...], np.ndarray] | None:
    """The bins that a block meets, and its count in each."""
    if block is None:
        return None
    (down, rows), (across, columns) = map(edges_in, spans, shape, bins)
    return (down, across), count_in(block, rows, columns)
