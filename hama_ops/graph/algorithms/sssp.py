"""Shortest paths: the least total weight from a source to each vertex, or infinity.

Without negative weights this is the frontier's own method. With them it is Bellman and Ford's, one
edge a superstep. That could need a superstep for every vertex to expose a negative cycle, so at
doubling intervals the best edges into the vertices are searched for one. Of repeated edges the
lightest counts, an edge without a weight counts 1, and a negative undirected edge is a cycle.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer
from hama_ops.errors import InputError
from hama_ops.graph.adopting import as_graph
from hama_ops.graph.algorithms.bfs import bfs
from hama_ops.graph.algorithms.paths import NEGATIVE_CYCLE, Search, begin, end, resume, search
from hama_ops.graph.frontier import Edges, extended
from hama_ops.graph.owners import whole
from hama_ops.graph.part import Part
from hama_ops.graph.values import VertexValues
from hama_ops.kernels.jit import jit


def sssp(graph: Any, source: Any, *, predecessors: bool = False) -> VertexValues:
    """The column `distance`, with the facts `reached`, `farthest` and `supersteps`.

    `predecessors` adds the column `predecessor`: the smallest id before a vertex on a shortest path
    of fewest edges. The source and the unreachable vertices are their own.
    """
    graph = as_graph(graph)
    if not graph.use_weights():
        return bfs(graph, source, predecessors=predecessors)
    return search(graph, "sssp", _search, source, predecessors)


async def _search(peer: Peer, part: Part, outward: Part, rules: Search) -> Outcome:
    state = peer.restored or await begin(peer, part, rules)
    frontier = await resume(peer, rules, (outward.indptr, outward.sources, outward.costs), state)
    del state
    while rules.shape.negative and await peer.sum(len(frontier.rows)):
        steps = frontier.steps
        due = steps >= 8 and steps.bit_count() == 1
        if steps > rules.shape.splits[-1] or (due and await _cycle(peer, part, frontier.distance)):
            raise InputError(NEGATIVE_CYCLE)
        await frontier.advance()
        await frontier.tick()
    await frontier.settle()
    return await end(peer, part, outward, frontier.state, True, rules)


async def _cycle(peer: Peer, part: Part, distance: np.ndarray) -> bool:
    """Whether edges that each keep or lower a distance form a cycle, on which one lowers it."""
    distances = await whole(peer, distance)
    parents, lowered = np.full(len(part), len(distances)), np.zeros(len(part), bool)
    _best_edges((part.indptr, part.sources, part.costs), distances, distance, parents, lowered)
    return await whole(peer, (parents, lowered), _lowered_on_cycle)


def _lowered_on_cycle(pieces: list[tuple[np.ndarray, np.ndarray]]) -> bool:
    parents, lowered = map(np.concatenate, zip(*pieces, strict=True))
    ancestors = np.append(parents, len(parents))  # the last stands for none
    for _ in range(len(ancestors).bit_length()):
        ancestors = ancestors[ancestors]
    return bool(np.append(lowered, False)[ancestors].any())


@jit
def _best_edges(
    edges: Edges, distances: np.ndarray, own: np.ndarray, parents: np.ndarray, lowered: np.ndarray
) -> None:
    indptr, sources, weights = edges
    for row, best in enumerate(own):
        for edge in range(indptr[row], indptr[row + 1]):
            offer = extended(distances[sources[edge]], weights[edge], True)
            if offer <= best and offer < np.inf:
                best, parents[row] = offer, sources[edge]
        lowered[row] = best < own[row]
