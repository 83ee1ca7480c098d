"""A matrix as the engines see it: a vertex for each block that may hold something."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hama_ops.engines.dag import keep_and_fetch
from hama_ops.engines.vertex import Held, Vertex
from hama_ops.linalg.blocks import Part, entry_count
from hama_ops.linalg.layout import Index, Layout, Shape, length, overlaps
from hama_ops.runtime.cluster import Cluster


@dataclass
class Grid:
    """Filled with `add` by whoever makes it, and never changed afterwards."""

    layout: Layout
    dtype: np.dtype
    sparse: bool
    blocks: dict[Index, Vertex] = field(default_factory=dict)
    entries: dict[Index, int] = field(default_factory=dict)  # stored values; a forecast while lazy

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def resident(self) -> bool:
        return all(isinstance(vertex, Held) for vertex in self.blocks.values())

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
    ) -> None:
        """Define a block as `function(*arguments)`, with about `entries` stored values."""
        place = self.layout.place(index)
        self.set(index, Vertex(stage, function, *arguments, place=place, note=note), entries)

    def set(self, index: Index, vertex: Vertex, entries: float = np.inf) -> None:
        shape = self.layout.block_shape(index)
        if area := shape[0] * shape[1]:
            self.blocks[index] = vertex
            self.entries[index] = int(min(entries, area)) if self.sparse else area
            vertex.nbytes = self.nbytes(shape, self.entries[index])

    def window(self, rows: slice, columns: slice) -> tuple[list[Part], float]:
        """The parts, for `assemble`, of a range of rows and columns, and about how many entries."""
        parts: list[Part] = []
        entries = 0.0
        across = list(overlaps(self.layout.columns, columns))
        for i, part_rows, row in overlaps(self.layout.rows, rows):
            for j, part_columns, column in across:
                if (i, j) in self.blocks:
                    parts.append((self.blocks[i, j], part_rows, part_columns, row, column))
                    height, width = self.layout.block_shape((i, j))
                    share = length(part_rows) * length(part_columns) / (height * width)
                    entries += self.entries[i, j] * share
        return parts, entries

    def persisted(self, cluster: Cluster, label: str = "") -> Grid:
        """The same matrix computed and held by the workers, without its empty blocks."""
        if self.resident:
            return self
        vertices = list(self.blocks.values())
        counters = [Vertex("count", entry_count, v, place=v.place) for v in vertices]
        held, counts = keep_and_fetch(cluster, vertices, counters, label)
        result = Grid(self.layout, self.dtype, self.sparse)
        for index, vertex, count in zip(self.blocks, held, counts, strict=True):
            if count:
                result.set(index, vertex, count)
        return result
