"""Orders the vertices of a road-like graph so that neighbours share a partition.

Cells grow round sample vertices, in one search (Blogel's Voronoi partitioner: Yan, Cheng, Lu and
Ng, 2014). The graph of those cells, a few thousand at most, is laid along a line, in whichever of a
few directions cuts the fewest edges. Each vertex takes its cell's place, averaged with those of its
neighbours, since a path would cross a ragged border again and again. The edges stay where they are.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.bsp import Outcome, Peer, run_loop
from hama_ops.engines.placement import room_in
from hama_ops.engines.stages import pointwise
from hama_ops.engines.vertex import Persisted
from hama_ops.graph.adjacency import neighbours
from hama_ops.graph.frontier import Frontier
from hama_ops.graph.part import NO_WEIGHTS, Part
from hama_ops.graph.transpose import transpose
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.layout import Layout, Splits
from hama_ops.runtime.cluster import Cluster

MAX_CELLS = 4096  # a power of two, so that a fraction of it is exact
CELL_SIZE = 32  # at least
CELL_NEIGHBOURS = 32  # on average, at most; a graph with more has no locality to find
LANDMARKS = 5
PROBES, PROBE_DEPTH, PROBE_VERTICES = 64, 16, 1 << 15
PROBE_EDGES = 16  # followed from a vertex, so that one hub does not look like growth
SMOOTHING = 32  # rounds
VERTEX_BYTES, EDGE_BYTES = 120, 40  # that the search holds in memory
GOLDEN = 0.6180339887498949  # its multiples spread evenly, and fall in step with no pattern of ids


def find_keys(
    cluster: Cluster, parts: list[Persisted], splits: Splits, directed: bool, edges: int
) -> list[Persisted] | None:
    """A key from 0 to 1 for each row, if sorting by it would cut far fewer edges."""
    need = VERTEX_BYTES * splits[-1] + EDGE_BYTES * edges * (1 + directed)
    if need > room_in(cluster) * len(cluster.workers()):  # a slower order beats a lost worker
        return None
    if run_loop(cluster, "probe-growth", _expands, [(p, splits, directed) for p in parts]).told[0]:
        return None
    inward = pointwise("drop-ids", _without_ids, parts)  # which a loop would keep in memory
    outward = transpose(inward, splits) if directed else inward
    arguments = [(*sides, splits) for sides in zip(inward, outward, strict=True)]
    keys = run_loop(cluster, "find-locality", arrange, arguments)
    return keys.kept if keys.told[0] else None


def _without_ids(part: Part) -> Part:
    return replace(part, ids=np.zeros(0))


async def _expands(peer: Peer, part: Part, splits: Splits, directed: bool) -> Outcome:
    """Tells whether a small search spreads exponentially, as in a random graph, which has no
    locality to find. Twice as deep, a frontier in a mesh is at most four times as long.

    Nor is there any if the search dies out early: small components take few supersteps anyway.
    """
    first, stop = splits[peer.index : peer.index + 2]
    frontiers = [np.unique(np.arange(PROBES) * GOLDEN % 1 * splits[-1] // 1).astype(np.uint32)]
    while len(frontiers) <= PROBE_DEPTH and 0 < len(frontiers[-1]) < PROBE_VERTICES:
        rows = frontiers[-1][(frontiers[-1] >= first) & (frontiers[-1] < stop)] - first
        edges = part.indptr[rows, None] + np.arange(PROBE_EDGES, dtype=np.uint32)
        near = [part.sources[edges[edges < part.indptr[rows + 1, None]]]]
        if directed:
            near.append(_targets(part, frontiers[-1]) + np.uint32(first))
        found = await peer.all_gather(np.concatenate(near))
        frontiers.append(await peer.shared(partial(_unseen, found, frontiers)))
        telling = len(frontiers) > PROBE_DEPTH // 2 or len(frontiers[-1]) >= PROBE_VERTICES
        if telling and len(frontiers[-1]) > 6 * len(frontiers[len(frontiers) // 2]):
            return Outcome(told=True)
    confined = not len(frontiers[-1]) and 2 * sum(map(len, frontiers)) < splits[-1]
    return Outcome(told=confined)


def _targets(part: Part, sources: np.ndarray) -> np.ndarray:
    """The rows that these lead to, but for hubs. A filter of their low bits skips most edges."""
    maybe = np.zeros(1 << 20, bool)
    maybe[sources % len(maybe)] = True
    edges = np.flatnonzero(maybe.take(part.sources & np.uint32(len(maybe) - 1)))
    found, codes, counts = np.unique(part.sources[edges], return_inverse=True, return_counts=True)
    edges = edges[(np.isin(found, sources) & (counts <= PROBE_EDGES))[codes]]
    return np.searchsorted(part.indptr[1:], edges.astype(part.indptr.dtype), "right").astype(
        np.uint32
    )


def _unseen(found: list[np.ndarray], frontiers: list[np.ndarray]) -> np.ndarray:
    return np.setdiff1d(np.concatenate(found), np.concatenate(frontiers))


async def arrange(peer: Peer, part: Part, outward: Part, splits: Splits) -> Outcome:
    """Keeps a key to sort each vertex by. Tells whether that order would cut far fewer edges."""
    first, stop = splits[peer.index : peer.index + 2]
    indptr, others, _ = neighbours(part, outward, first)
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
    halo = await Halo.of(Layout(peer, splits), others)
    local = halo.local(others)
    near, far = np.repeat(own, np.diff(indptr)), (await halo.ghosted(own))[local]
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
    edges = sp.csr_array((np.ones(len(others)), local, indptr), shape=(len(part), halo.size))
    keys = places[own]
    for _ in range(SMOOTHING):
        keys = (keys + edges @ await halo.spread(keys)) / (1 + np.diff(indptr))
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
