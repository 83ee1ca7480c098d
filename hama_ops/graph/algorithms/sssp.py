"""Shortest paths: the least total weight from a source to each vertex, or infinity.

This is the frontier's own method or, with negative weights or a limit on a path's edges, Bellman
and Ford's, one edge a superstep. That could need a superstep for every vertex to expose a negative
cycle, so at doubling intervals the best edges into the vertices are searched for one. Of repeated
edges the lightest counts, an edge without a weight counts 1, and a negative undirected edge is a
cycle.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer
from hama_ops.errors import InputError
from hama_ops.graph.algorithms.bfs import bfs
from hama_ops.graph.algorithms.paths import NEGATIVE_CYCLE, Search, end, search, start_at
from hama_ops.graph.buckets import extended
from hama_ops.graph.convert import as_graph
from hama_ops.graph.frontier import Frontier
from hama_ops.graph.part import Edges, Part
from hama_ops.graph.running import GraphLike
from hama_ops.graph.values import VertexValues
from hama_ops.kernels.jit import jit
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.layout import Layout


def sssp(
    graph: GraphLike,
    source: int | str | Iterable[int | str] | VertexValues,
    *,
    predecessors: bool = False,
    max_depth: int | None = None,
    missing_ok: bool = False,
) -> VertexValues:
    """Find the least total weight from a source to each vertex. Without weights it is `bfs`.

    Parameters
    ----------
    graph : Graph, table, NetworkX graph or square matrix
    source : id, list of ids, or VertexValues of booleans
        Of several, the nearest counts.
    predecessors : bool
        Add the column `predecessor`: the smallest id before a vertex on a shortest path of fewest
        edges. The sources and the unreachable vertices are their own.
    max_depth : int, optional
        Only paths of at most this many edges count.
    missing_ok : bool
        Ignore sources that are not in the graph. If none is left, no vertex is reached.

    Returns
    -------
    VertexValues
        The column `distance`, which is infinity where no path leads, with the facts `reached`,
        `farthest` and `supersteps`.

    Raises
    ------
    InputError
        If a source is not a vertex, or reaches a cycle of negative weight. Or if `max_depth`
        comes with `predecessors` on a graph with weights, where such paths form no tree.

    Examples
    --------
    >>> g = ws.graph(["a", "a", "b"], ["b", "c", "c"], [1, 5, 2])
    >>> hama.sssp(g, "a").to_dict(), hama.sssp(g, "a", max_depth=1).to_dict()
    ({'a': 0.0, 'b': 1.0, 'c': 3.0}, {'a': 0.0, 'b': 1.0, 'c': 5.0})
    """
    graph = as_graph(graph)
    if not graph.use_weights():
        return bfs(
            graph, source, predecessors=predecessors, max_depth=max_depth, missing_ok=missing_ok
        )
    if predecessors and max_depth is not None:
        raise InputError(
            "give predecessors or max_depth, not both: with weights, the best paths of a limited "
            "number of edges form no tree"
        )
    return search(graph, "sssp", _search, source, predecessors, max_depth, missing_ok)


async def _search(peer: Peer, part: Part, outward: Part, rules: Search) -> Outcome:
    layout, negative = Layout(peer, rules.shape.splits), rules.shape.negative
    frontier = await Frontier.start(peer, layout.splits, outward.edges, outward.needs)
    frontier.restore(peer.restored or start_at(part, await rules.sources.rows(peer, part)))
    if rules.max_depth is not None and rules.max_depth < layout.size:  # no path is longer
        while frontier.steps < rules.max_depth and await peer.sum(len(frontier.rows)):
            await frontier.advance(upward=negative)
            await frontier.tick()
        return await end(peer, part, outward, frontier.state, True, rules)
    while negative and await peer.sum(len(frontier.rows)):
        steps = frontier.steps
        due = steps >= 8 and steps.bit_count() == 1
        if steps > layout.size or (due and await _cycle(layout, part, frontier.distance)):
            raise InputError(NEGATIVE_CYCLE)
        await frontier.advance(upward=True)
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
