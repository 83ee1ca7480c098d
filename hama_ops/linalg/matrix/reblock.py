"""The same entries in other blocks: another layout, the transpose, or a loop's panels."""

from __future__ import annotations

import numpy as np

from hama_ops.engines.vertex import Persisted, Vertex
from hama_ops.linalg.matrix.blocks import Block, Part, assemble, cut, or_none, transposed, zeros
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.layout import BlockLayout, Index, Shape, even_splits, length


def reblock(grid: Grid, layout: BlockLayout, stage: str = "reblock") -> Grid:
    if layout == grid.layout:
        return grid
    result = Grid(layout, grid.dtype, grid.sparse, labels=grid.labels, ranked=grid.ranked)
    for index in layout.indices():
        window = layout.ranges(index)
        if found := collect(grid, *window, stage, layout.place(index)):
            result.set(index, *found, grid.extent(*window))
    return result


def collect(
    grid: Grid, rows: slice, columns: slice, stage: str, place: float
) -> tuple[Vertex, float] | None:
    """A vertex that gives a window as one block, and about how many entries. None if empty."""
    parts, entries = [], 0.0
    for found in grid.overlaps(rows, columns):
        source, part_rows, part_columns, row, column = found.part
        if (size := (length(part_rows), length(part_columns))) != found.block_shape:
            # Cut where the block lies, so that only the part travels.
            source = Vertex("cut", cut, source, part_rows, part_columns, place=source.place)
            source.nbytes = grid.nbytes(size, found.entries)
        parts.append((source, slice(0, size[0]), slice(0, size[1]), row, column))
        entries += found.entries
    if not parts:
        return None
    shape = length(rows), length(columns)
    vertex = Vertex(stage, _join, parts, shape, grid.dtype, grid.sparse, place=place)
    vertex.nbytes = grid.nbytes(shape, entries)
    return vertex, entries


def transpose_blocks(grid: Grid) -> Grid:
    """The transpose, with each block where it was."""
    layout = BlockLayout(grid.layout.columns, grid.layout.rows)
    result = Grid(layout, grid.dtype, grid.sparse, labels=grid.labels[::-1])
    for (i, j), source in grid.blocks.items():
        vertex = Vertex("transpose", transposed, source, place=source.place)
        result.set((j, i), vertex, grid.entries[i, j], grid.box((i, j))[::-1])
    return result


def transpose(grid: Grid) -> Grid:
    result, (down, across) = transpose_blocks(grid), grid.layout.counts
    if grid.sparse and across == 1:  # stay in panels: one row of blocks would be one partition
        height, width = result.shape
        result = reblock(result, BlockLayout(even_splits(height, down), (0, width)))
    result.transpose_of = grid
    return result


def every_panel(grid: Grid) -> list[Vertex]:
    """A vertex for each partition of a grid that is one block wide, zeros included."""

    def panel(index: Index) -> Vertex:
        block = grid.blocks.get(index)
        if isinstance(block, Persisted):
            return block
        kind = grid.layout.block_shape(index), grid.dtype, grid.sparse
        place, nbytes = grid.layout.place(index), block.nbytes if block else 0
        return Vertex("panel", _or_zeros, block, *kind, place=place, nbytes=nbytes)

    return list(map(panel, grid.layout.indices()))


def _or_zeros(block: Block, shape: Shape, dtype: np.dtype, sparse: bool) -> Block:
    """A lazy block may turn out to be empty."""
    return zeros(shape, dtype, sparse) if block is None else block


def _join(parts: list[Part], shape: Shape, dtype: np.dtype, sparse: bool) -> Block:
    return or_none(assemble(parts, shape, dtype, sparse))
