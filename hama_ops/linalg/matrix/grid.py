"""A matrix as the engines see it: a vertex for each block that may hold something."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hama_ops.engines.dag import compute, persist, persist_and_compute
from hama_ops.engines.vertex import COUNT, Persisted, Vertex
from hama_ops.linalg.matrix.blocks import Block, Part, box_of, entry_count, longest_row
from hama_ops.linalg.matrix.layout import (
    BlockLayout,
    Box,
    Index,
    Shape,
    Splits,
    hull,
    length,
    meet,
    overlaps,
)
from hama_ops.runtime.cluster import Cluster

# Of the rows and of the columns: distinct Arrow strings, a PartitionedColumn of many, or None.
Labels = tuple[Any, Any]


class Overlap(NamedTuple):
    """What one block gives to a window."""

    part: Part
    block_shape: Shape
    entries: float
    box: Box  # where in the window they can lie


@dataclass
class Grid:
    """Filled with `add` by whoever makes it, and never changed afterwards."""

    layout: BlockLayout
    dtype: np.dtype
    sparse: bool
    blocks: dict[Index, Vertex] = field(default_factory=dict)
    entries: dict[Index, int] = field(default_factory=dict)  # stored values; a forecast while lazy
    # Where a sparse block's entries can lie, if that is known. Plans skip the rest of a band.
    boxes: dict[Index, Box] = field(default_factory=dict)
    labels: Labels = (None, None)
    longest_row: int | None = None  # within any sparse block, if it has been measured
    ranked: bool = False  # a table of its entries lists each row's from the largest down
    transpose_of: Grid | None = None  # lets a product use those blocks where they lie

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def resident(self) -> bool:
        return all(isinstance(vertex, Persisted) for vertex in self.blocks.values())

    @property
    def density(self) -> float:
        return sum(self.entries.values()) / max(1, self.shape[0] * self.shape[1])

    def nbytes(self, shape: Shape, entries: float) -> int:
        """The size of a block of this kind."""
        if self.sparse:
            return int(entries * (self.dtype.itemsize + 4) + 4 * shape[0])
        return shape[0] * shape[1] * self.dtype.itemsize

    def add(
        self,
        index: Index,
        stage: str,
        function: Callable[..., Any],
        *arguments: Any,
        entries: float = np.inf,
        note: str = "",
        box: Box | None = None,
    ) -> None:
        """Define a block as `function(*arguments)`, with about `entries` stored values."""
        vertex = Vertex(stage, function, *arguments, place=self.layout.place(index), note=note)
        self.set(index, vertex, entries, box)

    def set(
        self, index: Index, vertex: Vertex, entries: float = np.inf, box: Box | None = None
    ) -> None:
        shape = self.layout.block_shape(index)
        if area := shape[0] * shape[1]:
            self.blocks[index] = vertex
            self.entries[index] = int(min(entries, area)) if self.sparse else area
            vertex.nbytes = self.nbytes(shape, self.entries[index])
            if box and self.sparse:
                self.boxes[index] = box

    def box(self, index: Index) -> Box:
        """The rows and columns of a block outside which it stores nothing."""
        height, width = self.layout.block_shape(index)
        return self.boxes.get(index) or (slice(0, height), slice(0, width))

    def window(self, rows: slice, columns: slice) -> tuple[list[Part], float]:
        """The parts, for `assemble`, of a range of rows and columns, and about how many entries."""
        found = list(self.overlaps(rows, columns))
        return [overlap.part for overlap in found], sum(overlap.entries for overlap in found)

    def extent(self, rows: slice, columns: slice) -> Box | None:
        """Where in a window its entries can lie, or None if it has none."""
        boxes = [overlap.box for overlap in self.overlaps(rows, columns)]
        return hull(boxes) if boxes else None

    def overlaps(self, rows: slice, columns: slice) -> Iterator[Overlap]:
        across = list(overlaps(self.layout.columns, columns))
        for i, part_rows, row in overlaps(self.layout.rows, rows):
            for j, part_columns, column in across:
                if (i, j) not in self.blocks:
                    continue
                box = self.box((i, j))
                used_rows = meet(box[0], part_rows, row - part_rows.start)
                used_columns = meet(box[1], part_columns, column - part_columns.start)
                if area := length(used_rows) * length(used_columns):
                    part = self.blocks[i, j], part_rows, part_columns, row, column
                    entries = self.entries[i, j] * area / (length(box[0]) * length(box[1]))
                    shape = self.layout.block_shape((i, j))
                    yield Overlap(part, shape, entries, (used_rows, used_columns))

    def persisted(self, cluster: Cluster, label: str = "") -> Grid:
        """The same matrix computed and held by the workers, without its empty blocks."""
        if self.resident:
            return self
        vertices = list(self.blocks.values())
        if self.sparse:
            held, measures = persist_and_compute(
                cluster, vertices, list(map(_counter, vertices)), label
            )
        else:  # Dask tells most results' types, which saves half of the tasks
            held = persist(cluster, vertices, label)
            unsure = [block for block in held if block.future.type is not np.ndarray]
            found = dict(zip(unsure, compute(cluster, list(map(_counter, unsure))), strict=True))
            measures = [found.get(block, (np.inf, None, 0)) for block in held]
        result = Grid(self.layout, self.dtype, self.sparse, labels=self.labels, ranked=self.ranked)
        for index, vertex, (count, box, _) in zip(self.blocks, held, measures, strict=True):
            if count:
                result.set(index, vertex, count, box)
        result.longest_row = max((longest for *_, longest in measures), default=0)
        return result


def _counter(block: Vertex) -> Vertex:
    return Vertex(COUNT, _measure, block, place=block.place)


def _measure(block: Block) -> tuple[int, Box | None, int]:
    return entry_count(block), box_of(block), longest_row(block)


def column_grid(splits: Splits, width: int, dtype: np.dtype, panels: Sequence[Vertex]) -> Grid:
    """The vectors that a loop's partitions kept. A partition without rows gives no block."""
    grid = Grid(BlockLayout(tuple(dict.fromkeys(splits)), (0, width)), dtype, sparse=False)
    filled = [panel for p, panel in enumerate(panels) if splits[p] < splits[p + 1]]
    for index, panel in enumerate(filled):
        grid.set((index, 0), panel)
    return grid
