"""What breadth-first search and shortest paths share: their start, result and tree of paths."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer, State
from hama_ops.engines.bsp.loop import Program
from hama_ops.errors import InputError
from hama_ops.graph.adjacency import keep_edges
from hama_ops.graph.build import Shape
from hama_ops.graph.frontier import Edges, Frontier, extended
from hama_ops.graph.graph import Graph
from hama_ops.graph.owners import look_up, whole
from hama_ops.graph.part import NO_WEIGHTS, Part
from hama_ops.graph.running import Source, find_source, finish, run
from hama_ops.graph.values import VertexValues
from hama_ops.kernels.jit import jit

NEGATIVE_CYCLE = "a cycle of negative weight is reachable from the source, so no path is shortest"
HUGE = 2.0**969  # no finite weight takes a distance below this to infinity


@dataclass(frozen=True)
class Search:
    shape: Shape
    source: Source
    predecessors: bool


def search(
    graph: Graph, name: str, program: Program, source: Any, predecessors: bool
) -> VertexValues:
    rules = Search(graph.shape, Source.of(graph, source), bool(predecessors))
    return run(graph, name, program, rules, graph.outward(), source=rules.source.name)


async def begin(peer: Peer, part: Part, rules: Search) -> State:
    """The state of a frontier that holds just the source."""
    rows = await find_source(peer, part, rules.source)
    distance = np.full(len(part), np.inf)
    distance[rows] = 0
    return {"distance": distance, "rows": rows, "steps": 0}


async def resume(peer: Peer, rules: Search, edges: Edges, state: State) -> Frontier:
    frontier = await Frontier.start(peer, rules.shape.splits, edges)
    frontier.restore(state)
    return frontier


async def end(
    peer: Peer, part: Part, outward: Part, state: State, weighted: bool, rules: Search
) -> Outcome:
    distance = state["distance"]
    lows, highs, counts = zip(*await peer.all_gather(_extent(distance)), strict=True)
    if min(lows) == -np.inf:
        raise InputError("the weights of a path add up to minus infinity")
    farthest, reached = max(highs), sum(counts)
    if weighted and farthest > HUGE and await _overflows(peer, part, distance):
        raise InputError("the weights of a path add up to more than a float holds: scale them down")
    columns = {"distance": distance}
    if rules.predecessors:
        parents = await _parents(peer, part, outward, distance, weighted, rules)
        columns["predecessor"] = await look_up(peer, rules.shape.splits, part.ids, parents)
    facts = {"reached": reached, "farthest": farthest, "supersteps": state["steps"]}
    return finish(peer, part, columns, **facts)


async def _overflows(peer: Peer, part: Part, distance: np.ndarray) -> bool:
    """Whether a finite edge leads from a reached vertex to one that seems unreachable."""
    open_edges = np.isfinite((await whole(peer, distance))[part.sources]) & np.isfinite(part.costs)
    return bool(await peer.sum(int(np.isinf(distance[part.rows()[open_edges]]).sum())))


async def _parents(
    peer: Peer, part: Part, outward: Part, distance: np.ndarray, weighted: bool, rules: Search
) -> np.ndarray:
    """Of the shortest paths those with fewest edges, so that edges of weight 0 make no cycle."""
    hops = distances = await whole(peer, distance)
    upward = rules.shape.negative
    if weighted:
        out = outward.indptr, outward.sources, outward.costs
        tight = _tight(out, distance, distances, upward)
        indptr, targets = keep_edges(outward.indptr, tight, outward.sources)
        start = await begin(peer, part, rules)
        tree = await resume(peer, rules, (indptr, targets, NO_WEIGHTS), start)
        await tree.settle(saved=False)
        if (np.isinf(tree.distance) != np.isinf(distance)).any():  # only just negative
            raise InputError(NEGATIVE_CYCLE)
        hops = await whole(peer, tree.distance)
    first, order = rules.shape.splits[peer.index], await whole(peer, part.order)
    parents = np.arange(first, first + len(part), dtype=np.uint32)
    edges = part.indptr, part.sources, part.costs if weighted else NO_WEIGHTS
    _choose(edges, distances, hops, order, parents, upward)
    return parents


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
    tight = np.empty(len(targets), np.bool_)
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
    """`parents` starts as the rows' own numbers."""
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
