"""Orders the vertices of a road-like graph so that neighbours share a partition.

Cells grow round sample vertices, in one search (Blogel's Voronoi partitioner: Yan, Cheng, Lu and
Ng, 2014). The graph of those cells, a few thousand at most, is laid along a line, in whichever of a
few directions cuts the fewest edges. Each vertex takes its cell's place, averaged with those of its
neighbours, since a path would cross a ragged border again and again. The edges stay where they are.
"""

from __future__ import annotations

from itertools import product

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.bsp import Outcome, Peer
from hama_ops.graph.adjacency import neighbours
from hama_ops.graph.frontier import Frontier
from hama_ops.graph.owners import whole
from hama_ops.graph.part import NO_WEIGHTS, Part
from hama_ops.linalg.layout import Splits

MAX_CELLS = 4096  # a power of two, so that a fraction of it is exact
CELL_SIZE = 32  # at least
CELL_NEIGHBOURS = 32  # on average, at most; a graph with more has no locality to find
LANDMARKS = 5
SMOOTHING = 32  # rounds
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
    own = own.astype(np.int32)
    near, far = np.repeat(own, np.diff(indptr)), (await whole(peer, own))[others]
    border = near != far
    ends = near[border], far[border]
    links = sp.csr_array((np.ones(len(ends[0]), np.int64), ends), shape=(count + 1, count + 1))
    if await peer.max(links.nnz) > CELL_NEIGHBOURS * count:
        return Outcome(told=False)
    links = await peer.sum(links)
    work = await peer.sum(np.bincount(own, np.diff(part.indptr) + 1, count + 1))
    cut, places = await peer.shared(lambda: _line_up(links, work, peer.count))
    if 2 * cut >= await peer.sum(np.count_nonzero((others < first) | (others >= stop))):
        return Outcome(told=False)
    edges = sp.csr_array((np.ones(len(others)), others, indptr), shape=(len(part), splits[-1]))
    keys, boundary = places[own], await peer.boundary(splits, others)
    for _ in range(SMOOTHING):
        keys = (keys + edges @ await boundary.spread(keys)) / (1 + np.diff(indptr))
    return Outcome(keys, True)


def _line_up(links: sp.csr_array, work: np.ndarray, partitions: int) -> tuple[int, np.ndarray]:
    """The edges that the best line cuts, and each cell's place on it, from 0 to 1."""
    from scipy.sparse import csgraph  # slow to import

    _, component = csgraph.connected_components(links)
    lasts = np.cumsum(np.bincount(component)) - 1
    hops = [np.zeros(len(work))]
    # From anywhere, then from cells that are each far from those before.
    for _ in range(1 + LANDMARKS):
        ends = np.lexsort((np.min(hops[2:] or hops[-1:], axis=0), component))[lasts]
        hops.append(csgraph.dijkstra(links, indices=ends, unweighted=True, min_only=True))
    far, pairs, lines = np.transpose(hops[2:]), links.tocoo(), []
    for _ in range(SMOOTHING):
        far = (far + links @ far) / (1 + links.sum(axis=1))[:, None]
    for signs in product((-1, 0, 1), repeat=LANDMARKS):
        if signs > (0,) * LANDMARKS and not sum(signs):
            order, places = np.lexsort(((far * signs).sum(axis=1), component)), np.empty(len(work))
            places[order] = (np.cumsum(work[order]) - work[order] / 2) / work.sum()
            owners = (places * partitions).astype(int)
            lines.append((pairs.data[owners[pairs.row] != owners[pairs.col]].sum(), places))
    return min(lines, key=lambda line: line[0])
