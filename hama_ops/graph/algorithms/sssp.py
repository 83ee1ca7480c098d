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
from hama_ops.graph.algorithms.bfs import bfs
from hama_ops.graph.algorithms.paths import NEGATIVE_CYCLE, Search, end, search, start_at
from hama_ops.graph.convert import as_graph
from hama_ops.graph.frontier import Frontier, extended
from hama_ops.graph.part import Edges, Part
from hama_ops.graph.values import VertexValues
from hama_ops.kernels.jit import jit
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.layout import Layout


def sssp(graph: Any, source: Any, *, predecessors: bool = False) -> VertexValues:
    """The column `distance`, with the facts `reached`, `farthest` and `supersteps`.

    `source` is an id, or a list of them, of which the nearest counts.
    `predecessors` adds the column `predecessor`: the smallest id before a vertex on a shortest path
    of fewest edges. The source and the unreachable vertices are their own.
    """
    graph = as_graph(graph)
    if not graph.use_weights():
        return bfs(graph, source, predecessors=predecessors)
    return search(graph, "sssp", _search, source, predecessors)


async def _search(peer: Peer, part: Part, outward: Part, rules: Search) -> Outcome:
    layout = Layout(peer, rules.shape.splits)
    frontier = await Frontier.start(peer, layout.splits, outward.edges, outward.needs)
    frontier.restore(peer.restored or start_at(part, await rules.sources.rows(peer, part)))
    while rules.shape.negative and await peer.sum(len(frontier.rows)):
        steps = frontier.steps
        due = steps >= 8 and steps.bit_count() == 1
        if steps > layout.size or (due and await _cycle(layout, part, frontier.distance)):
            raise InputError(NEGATIVE_CYCLE)
        await frontier.advance()
        await frontier.tick()
    await frontier.settle()
    return await end(peer, part, outward, frontier.state, True, rules)


async def _cycle(layout: Layout, part: Part, distance: np.ndarray) -> bool:
    """Whether edges that each keep or lower a distance form a cycle, on which one lowers it."""
    halo = await Halo.of(layout, part.needs)
    parents, lowered = halo.local(layout.positions()), np.zeros(len(part), bool)
    edges = part.indptr, halo.local(part.sources), part.costs
    _best_edges(edges, await halo.ghosted(distance), distance, parents, lowered)
    # After more steps than there are vertices, a walk is on a cycle or at a vertex with no parent.
    ancestors = halo.positions(parents)
    for _ in range(layout.size.bit_length()):
        ancestors = await layout.fetch(ancestors, ancestors)
    return bool(await layout.peer.max((await layout.fetch(lowered, ancestors)).any()))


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
