"""Takes the means out of the columns that a sparse matrix stores in full, which fills nothing.

Centring inside the products loses digits where a mean is far above the spread, as a timestamp's
is. Only a full column can have such a mean, since one entry that is not stored spreads as far.
"""

from __future__ import annotations

import numpy as np

from hama_ops.engines.bsp import Peer
from hama_ops.linalg.eigen.tall import Sides, Tall
from hama_ops.linalg.matrix.blocks import Block, with_values

LARGE_MEANS = 1e3  # their squares, over the spread


async def join_levelled(
    peer: Peer, sides: Sides, panel: Block, transposed: Block
) -> tuple[Tall, np.ndarray]:
    """`Tall.join`, and this partition's range of the means of A's columns, in A's own scale."""
    tall = await Tall.join(peer, sides, panel, transposed)
    means = np.ldexp(tall.mean, -tall.exponent)
    if tall.offset**2 <= LARGE_MEANS * tall.spread:
        return tall, means
    by_row = panel if sides.flipped else transposed  # its rows are this partition's columns of A
    if by_row is None:
        stored = (await peer.sum(np.bincount(panel.indices, minlength=panel.shape[1])))[tall.own]
    else:
        stored = np.diff(by_row.indptr)
    first = (sides.long if sides.flipped else sides.short)[peer.index]
    taken = np.where(full := stored == sides.samples, means, 0)
    found = await peer.all_gather((first + np.flatnonzero(full), means[full]))
    columns, shifts = map(np.concatenate, zip(*found, strict=True))
    if not len(columns):
        return tall, means
    del tall

    def levelled(block: Block) -> Block:
        if block is None:
            return None
        own = np.arange(first, first + len(stored))
        where = own.repeat(stored) if block is by_row else block.indices
        at = np.searchsorted(columns[:-1], where)
        return with_values(block, block.data - np.where(columns[at] == where, shifts[at], 0))

    tall = await Tall.join(peer, sides, levelled(panel), levelled(transposed))
    return tall, taken + np.ldexp(tall.mean, -tall.exponent)
