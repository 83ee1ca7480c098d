"""Core numbers: the largest k for which a vertex is in a subgraph where all have k neighbours.

Peeling (Seidman, 1983): remove the vertices with at most k neighbours left, and raise k when there
are none. A partition follows the removals inside it at once; each other edge costs one message of 4
bytes in the whole run. Where most edges lead to other partitions, that takes thousands of small
supersteps. So one partition peels such a graph alone, if it is small against a worker's memory.
Direction, loops, repeats and weights do not count.
"""

from __future__ import annotations

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer
from hama_ops.graph.adjacency import neighbours
from hama_ops.graph.convert import as_graph
from hama_ops.graph.part import NO_WEIGHTS, Edges, Part, join_edges
from hama_ops.graph.running import GraphLike, finish, other_side, require_room, run
from hama_ops.graph.values import VertexValues
from hama_ops.kernels.intrinsics import prefetch
from hama_ops.kernels.jit import jit
from hama_ops.parallel.layout import Layout, Splits

ALONE_EDGES = 1 << 26  # at most, counted at both ends
ALONE_CUT = 0.1  # the share of them that lead to other partitions, at least
SAMPLE_STEP = 61
AHEAD = 8  # rows whose edges are asked for early
NONE = 2**32 - 1
NO_ROWS = np.zeros(0, np.uint32)
_1 = np.uint64(1)  # with a plain 1, numba would make the positions signed


def k_core(graph: GraphLike) -> VertexValues:
    """Find each vertex's core number: the largest k whose k-core holds it.

    The k-core is the largest subgraph in which every vertex has k neighbours or more. Direction,
    self-loops, repeats and weights do not count.

    Parameters
    ----------
    graph : Graph
        Or anything that `Workspace.graph` takes.

    Returns
    -------
    VertexValues
        The column `core`, with the fact `largest`.

    Raises
    ------
    InputError
        If the workers' memory is too small for the graph.

    Examples
    --------
    >>> hama.k_core(ws.graph([1, 2, 3, 3], [2, 3, 1, 4])).to_dict()
    {1: 2, 2: 2, 3: 2, 4: 1}
    """
    graph = as_graph(graph)
    require_room(graph, "k_core", vertex=32, ghost=0, edge=10)
    return run(graph, "k-core", _decompose, (graph.shape.splits, ALONE_EDGES), other_side(graph))


async def _decompose(
    peer: Peer, part: Part, outward: Part | None, rules: tuple[Splits, int]
) -> Outcome:
    layout, most = Layout(peer, rules[0]), rules[1]
    indptr, others = neighbours(part, outward, layout.first)[:2]
    edges, sample = (indptr, others, NO_WEIGHTS), others[::SAMPLE_STEP]
    cut = SAMPLE_STEP * int(np.count_nonzero(sample - np.uint32(layout.first) >= layout.rows))
    count, cut = await peer.sum((len(edges[1]), cut))
    alone = peer.count == 1 or cut >= ALONE_CUT * count
    if alone and count <= most and await layout.is_small(5 + count / max(1, layout.size)):
        core = await _peel_alone(layout, edges)
    else:
        core = await _peel_together(layout, edges)
    largest = int(await peer.max(core.max(initial=0)))
    return finish(peer, part, {"core": core.astype(np.int64)}, largest=largest)


async def _peel_alone(layout: Layout, edges: Edges) -> np.ndarray:
    answers = {}
    if inbox := await layout.peer.exchange({0: edges}):
        peeler = _Peeler(join_edges(list(inbox.values())), 0)
        del inbox
        k = -1
        while (k := peeler.least_above(k)) < NONE:
            peeler.peel(k)
        answers = dict(enumerate(np.split(peeler.degree, layout.splits[1:-1])))
    return (await layout.peer.exchange(answers))[0]


async def _peel_together(layout: Layout, edges: Edges) -> np.ndarray:
    peer, peeler = layout.peer, _Peeler(edges, layout.first)
    state = peer.restored or {"degree": peeler.degree, "k": -1}
    peeler.degree = state["degree"]
    while (k := int(await peer.min(peeler.least_above(state["k"])))) < NONE:
        outbox = peeler.peel(k)
        while await peer.sum(len(outbox)):
            outbox = peeler.peel(k, *await layout.send(outbox))
            await peer.tick()
        state["k"] = k
        await peer.tick(state, 1 - len(peeler.alive) / max(1, layout.rows), k=k)
    return peeler.degree


class _Peeler:
    """A row's degree counts its neighbours that are left, and stops falling at its core number."""

    def __init__(self, edges: Edges, first: int) -> None:
        self.edges, self.first = edges, first
        self.degree = np.diff(edges[0]).astype(np.uint32)
        self.alive = np.arange(len(self.degree), dtype=np.uint32)
        # Only the pages in use cost memory.
        self._room = np.empty(len(self.degree) + 1, np.uint32), np.empty_like(edges[1])

    def least_above(self, k: int) -> int:
        """Forget the rows of the cores up to k. Returns the least degree of the others."""
        count, least = _survive(self.alive, self.degree, k)
        self.alive = self.alive[:count]
        return least

    def peel(self, k: int, losses: np.ndarray | None = None) -> np.ndarray:
        """Start on k, or go on with rows that have lost a neighbour. Returns such positions."""
        given = (self.alive, NO_ROWS) if losses is None else (NO_ROWS, losses)
        return _peel(self.edges, self.first, k, *given, self.degree, *self._room)


@jit
def _survive(alive: np.ndarray, degree: np.ndarray, k: int) -> tuple[int, int]:
    count, least = np.uint64(0), NONE
    for row in alive:
        alive[count] = row
        count += np.uint64(degree[row] > k)
        least = min(least, degree[row] if degree[row] > k else NONE)
    return int(count), least


@jit
def _peel(
    edges: Edges,
    first: int,
    k: int,
    alive: np.ndarray,
    losses: np.ndarray,
    degree: np.ndarray,
    queue: np.ndarray,
    outbox: np.ndarray,
) -> np.ndarray:
    """Rows join the queue without a branch, which would be guessed wrong."""
    (indptr, others, _), at, size, sent = edges, np.uint64(0), np.uint64(0), np.uint64(0)
    for row in alive:
        queue[size] = row
        size += np.uint64(degree[row] == k)
    for row in losses:
        left, queue[size] = degree[row], row
        degree[row], size = left - (left > k), size + np.uint64(left == k + 1)
    while at < size:
        prefetch(indptr, queue[min(at + np.uint64(2 * AHEAD), size - _1)])
        prefetch(others, indptr[queue[min(at + np.uint64(AHEAD), size - _1)]])
        for edge in range(indptr[queue[at]], indptr[queue[at] + _1]):
            other = np.uint64(others[edge] - first)
            if other < np.uint64(len(degree)):
                left, queue[size] = degree[other], other
                degree[other], size = left - (left > k), size + np.uint64(left == k + 1)
            else:
                outbox[sent] = others[edge]
                sent += _1
        at += _1
    return outbox[:sent]
