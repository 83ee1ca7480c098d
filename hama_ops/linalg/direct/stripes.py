"""A dense matrix inside a loop: stripes of rows, dealt to the partitions in turn.

Elimination finishes the top rows first, and dealing keeps every partition busy to the end. Each
partition stacks its stripes in one row-major array, which LAPACK sees as columns of the transpose.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hama_ops.engines.bsp import Peer
from hama_ops.linalg.matrix.blocks import Block, or_none, to_dense
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.layout import BlockLayout, Index, choose_layout, length, overlaps
from hama_ops.linalg.matrix.matrix import Matrix

HEIGHT = 192  # higher stripes multiply faster, but one partition alone factorises each
MOST_PARTITIONS = 64  # that a small block_size can cause

Share = Sequence[tuple[Index, Block]]  # the blocks of a grid that one partition brings


@dataclass(frozen=True)
class Stripes:
    size: int  # rows in all
    height: int
    partitions: int

    @classmethod
    def of(cls, matrix: Matrix) -> Stripes:
        size = matrix.shape[0]
        as_dense = choose_layout((size, size), sparse=False).counts[0]
        partitions = max(as_dense, min(matrix.partitions, MOST_PARTITIONS))
        return cls(size, max(1, min(HEIGHT, math.ceil(size / (2 * partitions)))), partitions)

    @property
    def count(self) -> int:
        return math.ceil(self.size / self.height)

    def owner(self, stripe: int) -> int:
        return stripe % self.partitions

    def span(self, stripe: int) -> slice:
        """A stripe's rows in the matrix."""
        return slice(stripe * self.height, min(self.size, (stripe + 1) * self.height))

    def local(self, stripe: int) -> slice:
        """A stripe's rows in its owner's array."""
        start = stripe // self.partitions * self.height
        return slice(start, start + length(self.span(stripe)))

    def owned(self, partition: int, first: int = 0) -> range:
        """A partition's stripes, from stripe `first` on."""
        return range(first + (partition - first) % self.partitions, self.count, self.partitions)

    def above(self, partition: int, stripe: int) -> int:
        """How many of a partition's rows lie above a stripe."""
        return sum(length(self.span(s)) for s in range(partition, stripe, self.partitions))

    def positions(self, partition: int) -> np.ndarray:
        """The number in the matrix of each of a partition's rows."""
        rows = np.arange(self.size)
        return rows[rows // self.height % self.partitions == partition]

    def home(self, layout: BlockLayout, index: Index) -> int:
        """The partition beside which a block lies."""
        return int(layout.place(index) * self.partitions)

    def shares(self, grid: Grid) -> list[Share]:
        shares: list[list[tuple[Index, Block]]] = [[] for _ in range(self.partitions)]
        for index, vertex in grid.blocks.items():
            shares[self.home(grid.layout, index)].append((index, vertex))
        return list(shares)


async def deal(
    peer: Peer, stripes: Stripes, layout: BlockLayout, share: Share, dtype: np.dtype
) -> np.ndarray:
    """This partition's stripes of a matrix, in an array of its own."""
    rows = np.zeros((stripes.above(peer.index, stripes.count), layout.shape[1]), dtype)
    splits = (*range(0, stripes.size, stripes.height), stripes.size)
    turns = min(8, int(await peer.max(len(share))))  # so that little is in transit at a time
    for turn in range(turns):
        parcels = defaultdict(list)
        for index, block in share[turn::turns]:
            span, columns = layout.ranges(index)
            for stripe, part, offset in overlaps(splits, span) if block is not None else ():
                piece = block[offset : offset + length(part)]
                parcels[stripes.owner(stripe)].append((stripe, part, columns, piece))
        for parcel in (await peer.exchange(parcels)).values():
            for stripe, part, columns, piece in parcel:
                rows[stripes.local(stripe)][part, columns] = to_dense(piece)
    return rows


async def collect(
    peer: Peer, stripes: Stripes, layout: BlockLayout, rows: np.ndarray, targets: np.ndarray
) -> dict[Index, Block]:
    """The blocks at home in this partition, of the matrix in which `rows` are rows `targets`."""
    blocks = {
        index: np.empty(layout.block_shape(index), rows.dtype)
        for index in layout.indices()
        if stripes.home(layout, index) == peer.index
    }
    parcels = defaultdict(list)
    for index in layout.indices():
        span, columns = layout.ranges(index)
        if len(chosen := np.flatnonzero((span.start <= targets) & (targets < span.stop))):
            piece = index, targets[chosen] - span.start, rows[chosen, columns]
            parcels[stripes.home(layout, index)].append(piece)
    for parcel in (await peer.exchange(parcels)).values():
        for index, where, values in parcel:
            blocks[index][where] = values
    return {index: or_none(block) for index, block in blocks.items()}


async def broadcast(peer: Peer, sender: int, value: Any) -> Any:
    """The sender's value, for all to read."""
    return (await peer.all_gather(value if peer.index == sender else None))[sender]
