"""The same entries in other blocks: another layout, the transpose, or a loop's panels."""

from __future__ import annotations

import numpy as np

from hama_ops.engines.vertex import Vertex
from hama_ops.linalg.blocks import Block, Part, assemble, cut, or_none, transposed, zeros
from hama_ops.linalg.grid import Grid
from hama_ops.linalg.layout import Layout, Shape, even_splits, length


def reblock(grid: Grid, layout: Layout, stage: str = "reblock") -> Grid:
    if layout == grid.layout:
        return grid
    result = Grid(layout, grid.dtype, grid.sparse)
    shapes = {vertex: grid.layout.block_shape(index) for index, vertex in grid.blocks.items()}
    for index in layout.indices():
        parts, entries = grid.window(*layout.ranges(index))
        if parts:
            parts = [_cut_at_source(part, shapes[part[0]]) for part in parts]
            shape = layout.block_shape(index)
            result.add(index, stage, _join, parts, shape, grid.dtype, grid.sparse, entries=entries)
    return result


def transpose(grid: Grid) -> Grid:
    result = Grid(Layout(grid.layout.columns, grid.layout.rows), grid.dtype, grid.sparse)
    for (i, j), source in grid.blocks.items():
        vertex = Vertex("transpose", transposed, source, place=source.place)
        result.set((j, i), vertex, grid.entries[i, j])
    down, across = grid.layout.counts
    if grid.sparse and across == 1:  # stay in panels: one row of blocks would be one partition
        height, width = result.shape
        return reblock(result, Layout(even_splits(height, down), (0, width)))
    return result


def every_panel(grid: Grid) -> list[Vertex]:
    """A vertex for each partition of a grid that is one block wide, zeros included."""
    return [
        grid.blocks.get(index)
        or Vertex(
            "zeros",
            zeros,
            grid.layout.block_shape(index),
            grid.dtype,
            grid.sparse,
            place=grid.layout.place(index),
        )
        for index in grid.layout.indices()
    ]


def _cut_at_source(part: Part, source_shape: Shape) -> Part:
    """So that only the part travels, not its whole block."""
    source, rows, columns, row, column = part
    height, width = length(rows), length(columns)
    if (height, width) == source_shape:
        return part
    nbytes = source.nbytes * height * width // (source_shape[0] * source_shape[1])
    piece = Vertex("cut", cut, source, rows, columns, place=source.place, nbytes=nbytes)
    return piece, slice(0, height), slice(0, width), row, column


def _join(parts: list[Part], shape: Shape, dtype: np.dtype, sparse: bool) -> Block:
    return or_none(assemble(parts, shape, dtype, sparse))
