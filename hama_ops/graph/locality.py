"""Orders the vertices of a road-like graph so that neighbours share a partition.

Cells grow round sample vertices, in one search (Blogel's Voronoi partitioner: Yan, Cheng, Lu and
Ng, 2014). The graph of those cells, a few thousand at most, is halved again and again between two
of its far ends. The edges stay where they are, and only integers decide the order.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.bsp import Outcome, Peer
from hama_ops.graph.adjacency import neighbours
from hama_ops.graph.frontier import Frontier
from hama_ops.graph.owners import whole
from hama_ops.graph.part import NO_WEIGHTS, Part
from hama_ops.linalg.layout import Splits

MAX_CELLS = 4096  # a power of two, so that a fraction of it is exact
CELL_SIZE = 16  # at least
GOLDEN = 0.6180339887498949  # its multiples spread evenly, and fall in step with no pattern of ids


async def arrange(peer: Peer, part: Part, outward: Part, splits: Splits) -> Outcome:
    """Keeps a key to sort each vertex by. Tells whether that order would cut far fewer edges."""
    first, stop = splits[peer.index : peer.index + 2]
    indptr, others, _ = neighbours(part, outward, first, splits[-1])
    count = min(MAX_CELLS, max(peer.count, splits[-1] // CELL_SIZE))
    seeds = (np.arange(count) * GOLDEN % 1 * splits[-1]).astype(np.int64)
    mine = np.flatnonzero((seeds >= first) & (seeds < stop))
    frontier = await Frontier.start(peer, splits, (indptr, others, NO_WEIGHTS))
    # A distance's whole part counts the edges, and its fraction names the cell.
    frontier.offer((seeds[mine] - first).astype(np.uint32), mine / MAX_CELLS)
    await frontier.settle(saved=False)
    # Small components without a seed make one last cell.
    own = np.where(np.isinf(frontier.distance), count, np.modf(frontier.distance)[0] * MAX_CELLS)
    own, cells = own.astype(np.int32), await whole(peer, own.astype(np.int32))
    near, far = np.repeat(own, np.diff(indptr)), cells[others]
    border = near != far
    ends = near[border], far[border]
    links = sp.csr_array((np.ones(len(ends[0]), np.int64), ends), shape=(count + 1, count + 1))
    links = await peer.sum(links)
    work = await peer.sum(np.bincount(own, np.diff(part.indptr) + 1, count + 1))
    keys, owners = await peer.shared(lambda: _plan(links, work, peer.count))
    before = await peer.sum(np.count_nonzero((others < first) | (others >= stop)))
    after = await peer.sum(np.count_nonzero(owners[ends[0]] != owners[ends[1]]))
    return Outcome(keys[own], bool(2 * after < before))


def _plan(links: sp.csr_array, work: np.ndarray, partitions: int) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's position in the new order, and its partition."""
    groups = _halve(links, work, np.arange(len(work)), partitions)
    keys, owners = np.empty((2, len(work)), np.uint16)
    keys[np.concatenate(groups)] = np.arange(len(work))
    owners[np.concatenate(groups)] = np.repeat(np.arange(partitions), list(map(len, groups)))
    return keys, owners


def _halve(
    links: sp.csr_array, work: np.ndarray, cells: np.ndarray, partitions: int
) -> list[np.ndarray]:
    if len(cells):
        cells = cells[_end_to_end(links[cells][:, cells])]
    if partitions == 1:
        return [cells]
    half = partitions // 2
    cut = np.searchsorted(np.cumsum(work[cells]), work[cells].sum() * half / partitions)
    return _halve(links, work, cells[:cut], half) + _halve(
        links, work, cells[cut:], partitions - half
    )


def _end_to_end(links: sp.csr_array) -> np.ndarray:
    """The cells by component, and within each from one far end to the other."""
    from scipy.sparse import csgraph  # slow to import

    _, component = csgraph.connected_components(links)
    lasts = np.cumsum(np.bincount(component)) - 1
    hops = [np.zeros(len(component))]
    for _ in range(3):  # from anywhere, from the farthest cell, and from the farthest from that
        ends = np.lexsort((hops[-1], component))[lasts]
        hops.append(csgraph.dijkstra(links, indices=ends, unweighted=True, min_only=True))
    return np.lexsort((hops[2], hops[2] - hops[3], component))
