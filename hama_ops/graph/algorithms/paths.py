"""What breadth-first search and shortest paths share: their start, result and tree of paths."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer, State
from hama_ops.engines.bsp.loop import Program
from hama_ops.errors import InputError, whole_number
from hama_ops.graph.adjacency import keep_edges
from hama_ops.graph.buckets import extended
from hama_ops.graph.build import Shape
from hama_ops.graph.frontier import Frontier
from hama_ops.graph.graph import Graph
from hama_ops.graph.lookup import Sources
from hama_ops.graph.part import NO_WEIGHTS, Edges, Part
from hama_ops.graph.running import also_from, finish, require_room, run
from hama_ops.graph.values import VertexValues
from hama_ops.kernels.intrinsics import empty
from hama_ops.kernels.jit import jit
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.layout import Layout

NEGATIVE_CYCLE = "a cycle of negative weight is reachable from the source, so no path is shortest"
HUGE = 2.0**969  # no finite weight takes a distance below this to infinity


@dataclass(frozen=True)
class Search:
    shape: Shape
    sources: Sources
    predecessors: bool
    max_depth: int | None


def search(
    graph: Graph,
    name: str,
    program: Program,
    source: Any,
    predecessors: bool,
    max_depth: int | None,
    missing_ok: bool,
    inward_only: bool = False,
) -> VertexValues:
    depth = None if max_depth is None else whole_number("max_depth", max_depth)
    rules = Search(graph.shape, Sources.of(graph, source, missing_ok), bool(predecessors), depth)
    require_room(graph, name, vertex=40, ghost=12)
    names = rules.sources.names
    settings = {"source": names.tolist()[0]} if len(names) == 1 else {"sources": len(names)}
    settings |= {} if depth is None else {"max_depth": depth}
    outward = [None] * graph.partitions if inward_only else graph.outward()
    return also_from(run(graph, name, program, rules, outward, **settings), source)


def start_at(part: Part, rows: np.ndarray) -> State:
    """The state of a frontier that holds just these rows."""
    distance = np.full(len(part), np.inf)
    distance[rows] = 0
    return {"distance": distance, "rows": rows, "steps": 0}


async def end(
    peer: Peer, part: Part, outward: Part, state: State, weighted: bool, rules: Search
) -> Outcome:
    layout, distance = Layout(peer, rules.shape.splits), state["distance"]
    lows, highs, counts = zip(*await peer.all_gather(_extent(distance)), strict=True)
    if min(lows) == -np.inf:
        raise InputError("the weights of a path add up to minus infinity")
    farthest, reached = max(highs), sum(counts)
    if weighted and farthest > HUGE and await _overflows(layout, part, distance):
        raise InputError("the weights of a path add up to more than a float holds: scale them down")
    columns = {"distance": distance}
    if rules.predecessors:
        parents = await _parents(layout, part, outward, distance, weighted, rules)
        columns["predecessor"] = await layout.fetch(part.ids, parents)
    facts = {"reached": reached, "farthest": farthest, "supersteps": state["steps"]}
    return finish(peer, part, columns, **facts)


async def _overflows(layout: Layout, part: Part, distance: np.ndarray) -> bool:
    """Whether a finite edge leads from a reached vertex to one that seems unreachable."""
    open_edges = np.isfinite(await layout.fetch(distance, part.sources)) & np.isfinite(part.costs)
    return bool(await layout.peer.sum(int(np.isinf(distance[part.rows()[open_edges]]).sum())))


async def _parents(
    layout: Layout, part: Part, outward: Part, distance: np.ndarray, weighted: bool, rules: Search
) -> np.ndarray:
    """Of the shortest paths those with fewest edges, so that edges of weight 0 make no cycle."""
    halo = await Halo.of(layout, part.needs)
    hops = distances = await halo.ghosted(distance)
    if weighted:
        hops = await halo.ghosted(await _fewest_edges(layout, outward, distance, rules))
    parents, order = halo.local(layout.positions()), await halo.ghosted(part.order)
    edges = part.indptr, halo.local(part.sources), part.costs if weighted else NO_WEIGHTS
    _choose(edges, distances, hops, order, parents, rules.shape.negative)
    return halo.positions(parents)


async def _fewest_edges(
    layout: Layout, outward: Part, distance: np.ndarray, rules: Search
) -> np.ndarray:
    """Of any shortest path to each row."""
    halo = await Halo.of(layout, outward.needs)
    out = outward.indptr, halo.local(outward.sources), outward.costs
    tight = _tight(out, distance, await halo.ghosted(distance), rules.shape.negative)
    indptr, targets = keep_edges(outward.indptr, tight, outward.sources)
    tree = await Frontier.start(layout.peer, layout.splits, (indptr, targets, NO_WEIGHTS))
    rows = await rules.sources.rows(layout.peer, outward)
    tree.restore(start_at(outward, rows[distance[rows] == 0]))  # one source may undercut another
    await tree.settle(saved=False)
    if (np.isinf(tree.distance) != np.isinf(distance)).any():  # a cycle is only just negative
        raise InputError(NEGATIVE_CYCLE)
    return tree.distance


@jit(fastmath={"nnan", "nsz", "reassoc"})  # so that it is vectorised
def _extent(distance: np.ndarray) -> tuple[float, float, int]:
    least, most, reached = 0.0, 0.0, 0
    for row in range(len(distance)):
        value = distance[row]
        least, most = min(least, value), max(most, value if value < np.inf else 0.0)
        reached += value < np.inf
    return least, most, reached


@jit
def _tight(out: Edges, own: np.ndarray, distances: np.ndarray, upward: bool) -> np.ndarray:
    """Which out-edges lie on a shortest path."""
    indptr, targets, weights = out
    tight = empty(len(targets), np.bool_)
    for row, here in enumerate(own):
        for edge in range(indptr[row], indptr[row + 1]):
            tight[edge] = extended(here, weights[edge], upward) == distances[targets[edge]] < np.inf
    return tight


@jit
def _choose(
    edges: Edges,
    distances: np.ndarray,
    hops: np.ndarray,
    order: np.ndarray,
    parents: np.ndarray,
    upward: bool,
) -> None:
    """`parents` starts as the rows' own local numbers."""
    indptr, sources, weights = edges
    for row, own in enumerate(parents):
        for edge in range(indptr[row], indptr[row + 1]):
            other = sources[edge]
            if (
                hops[other] + 1 == hops[own] < np.inf
                and (
                    not len(weights)
                    or extended(distances[other], weights[edge], upward) == distances[own]
                )
                and (parents[row] == own or order[other] < order[parents[row]])
            ):
                parents[row] = other
