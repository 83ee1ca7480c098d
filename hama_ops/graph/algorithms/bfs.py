"""Breadth-first search: the number of edges from a source to each vertex, or infinity.

Each level is one `edge_map`. In a road-like graph, which has few edges or many levels, partitions
do not wait for each level to end, and use the `Frontier` of shortest paths. Weights are ignored.

Turning a directed graph's edges round costs more than a search without them, in which every level
pulls. So the first search of a graph with many edges tries that.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer, State
from hama_ops.graph.algorithms.paths import Search, end, search, start_at
from hama_ops.graph.build import Shape
from hama_ops.graph.convert import as_graph
from hama_ops.graph.frontier import Frontier
from hama_ops.graph.part import Part
from hama_ops.graph.running import GraphLike
from hama_ops.graph.traversal import VertexSubset, edge_map
from hama_ops.graph.values import VertexValues
from hama_ops.parallel.layout import Layout

LEVELS = 16
SPARSE = 6  # up to this many edges into a vertex on average, a pull has little to skip


def bfs(
    graph: GraphLike,
    source: int | str | Iterable[int | str] | VertexValues,
    *,
    predecessors: bool = False,
    max_depth: int | None = None,
    missing_ok: bool = False,
) -> VertexValues:
    """Count the edges from a source to each vertex.

    Parameters
    ----------
    graph : Graph, table, NetworkX graph or square matrix
    source : id, list of ids, or VertexValues of booleans
        Of several, the nearest counts.
    predecessors : bool
        Add the column `predecessor`, as in `sssp`.
    max_depth : int, optional
        Vertices more edges away stay unreached.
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
        If a source is not a vertex.

    Examples
    --------
    >>> hama.bfs(ws.graph([1, 2], [2, 3]), [1, 9], max_depth=1, missing_ok=True).to_dict()
    {1: 0.0, 2: 1.0, 3: inf}
    """
    graph = as_graph(graph)
    start = partial(search, graph, "bfs", _search, source, predecessors, max_depth, missing_ok)
    first = graph.directed and not (graph.has_cached("outward") or graph.has_cached("searched"))
    if first and graph.edge_count > SPARSE * graph.vertex_count:
        graph.cached("searched", bool)
        if (found := start(inward_only=True)).facts["supersteps"] < LEVELS:
            return found
    return start()


async def _search(peer: Peer, part: Part, outward: Part | None, rules: Search) -> Outcome:
    start = peer.restored or await rules.sources.rows(peer, part)
    state = await hops(peer, rules.shape, part, outward, start, rules.max_depth, saved=True)
    # Without weights, the tree of paths needs no out-edges.
    return await end(peer, part, part, state, False, rules)


async def hops(
    peer: Peer,
    shape: Shape,
    inward: Part,
    outward: Part | None,
    start: np.ndarray | State,
    max_depth: int | None = None,
    saved: bool = False,
    step: float = 1.0,
) -> State:
    """Search from some rows, or go on from a state that was `saved`. The result has `distance`.

    With a `step` of 0 it only tells which rows are reached, and so expands none of them twice.
    Without `outward` it stops after `LEVELS` steps.
    """
    layout = Layout(peer, shape.splits)
    depth = layout.size if max_depth is None else min(max_depth, layout.size)
    if isinstance(start, np.ndarray):
        dense = shape.edges * (2 - shape.directed) > SPARSE * layout.size
        start = (
            {"levels": [VertexSubset.of(layout, start).bits]} if dense else start_at(inward, start)
        )
    if "levels" in start:
        levels = [VertexSubset(layout, bits) for bits in start["levels"]]
        ended = await _add_levels(inward, outward, levels, min(depth, LEVELS), saved)
        distance = np.full(len(inward), np.inf)
        for number, level in enumerate(levels):
            level.fill(distance, number)
        start = {"distance": distance, "steps": len(levels) - 1}
        if ended or depth <= LEVELS or outward is None:
            return start
        start["rows"] = levels[-1].rows()
    assert outward is not None
    frontier = await Frontier.start(
        peer, shape.splits, outward.links, outward.needs, step=step, below=depth + 1
    )
    frontier.restore(start)
    await frontier.settle(saved)
    return frontier.state


async def _add_levels(
    inward: Part, outward: Part | None, levels: list[VertexSubset], depth: int, saved: bool
) -> bool:
    """Append further levels, up to `depth`. True if that ends the search."""
    unreached = VertexSubset.everyone(levels[0].layout)
    for level in levels:
        unreached -= level
    links = None if outward is None else outward.links
    while len(levels) <= depth:
        if (found := await edge_map(inward.links, links, levels[-1], unreached)) is None:
            return True
        unreached -= found
        levels.append(found)
        state = {"levels": [level.bits for level in levels]} if saved else None
        await found.layout.peer.tick(state, iteration=len(levels) - 1)
    return False
