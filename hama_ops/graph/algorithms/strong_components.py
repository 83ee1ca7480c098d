"""Strongly connected components. A component's label is its smallest id.

A vertex has two colours: a pivot that reaches it, and one that it reaches. If they are the same, it
is in that pivot's component; and an edge between vertices of different colours is in none.
The first pivot is likely to be in a giant component, and searches breadth first (Slota,
Rajamanickam and Madduri, 2014). In each further round every vertex left is a pivot with a random
priority, and the lowest wins. That cuts a chain of components at random places, so the rounds are
logarithmic in its length.
"""

from __future__ import annotations

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer
from hama_ops.graph.adjacency import keep_edges, others_of
from hama_ops.graph.algorithms.bfs import hops
from hama_ops.graph.build import Shape
from hama_ops.graph.frontier import Frontier
from hama_ops.graph.groups import name_groups
from hama_ops.graph.part import NO_WEIGHTS, Edges, Part
from hama_ops.graph.running import finish
from hama_ops.kernels.positions import renumber
from hama_ops.parallel.ids import take
from hama_ops.parallel.layout import Layout

NO_PIVOT = -1, -2  # they differ, so that a vertex with neither colour is not done


async def strong_components(peer: Peer, part: Part, outward: Part, shape: Shape) -> Outcome:
    layout, sides = Layout(peer, shape.splits), [outward.links, part.links]
    state = peer.restored or {"colours": await _first(layout, part, outward, shape), "round": 1}
    colours = state["colours"]
    while await peer.sum(len(rows := np.flatnonzero(colours[:, 0] != colours[:, 1]))):
        sides = [await _within_colours(layout, edges, rows, colours) for edges in sides]
        random = np.random.default_rng([peer.index, state["round"]])
        # A float holds 53 bits: the priority, above the position.
        pivots = random.integers(2**21, size=len(rows)) * 2.0**32 + (layout.first + rows)
        for side, edges in enumerate(sides):
            frontier = await Frontier.start(peer, layout.splits, edges, step=0.0)
            frontier.offer(rows.astype(np.uint32), pivots)
            await frontier.settle(saved=False)
            colours[rows, side] = frontier.distance[rows].astype(np.int64) % 2**32
        state["round"] += 1
        await peer.tick(state, iteration=state["round"])
    labels, members = renumber(colours[:, 0].astype(np.uint32))
    groups = await name_groups(layout, part, labels, members)
    facts = {"count": groups.total, "largest": groups.largest, "supersteps": state["round"]}
    return finish(peer, part, {"component": take(groups.names, members)}, **facts)


async def _first(layout: Layout, part: Part, outward: Part, shape: Shape) -> np.ndarray:
    """The colours from one pivot: the vertex with the most paths of two edges through it."""
    paths = np.diff(part.indptr) * part.out_degree.astype(float)
    own = (paths.max(), layout.first + int(paths.argmax())) if layout.rows else (-1.0, -1)
    _, pivot = await layout.peer.all_reduce(own, max)
    start = np.flatnonzero(layout.positions() == pivot).astype(np.uint32)
    colours = np.empty((layout.rows, 2), np.int64)
    for side, parts in enumerate([(part, outward), (outward, part)]):
        distance = (await hops(layout.peer, shape, *parts, start, step=0.0))["distance"]
        colours[:, side] = np.where(distance < np.inf, pivot, NO_PIVOT[side])
    return colours


async def _within_colours(
    layout: Layout, edges: Edges, rows: np.ndarray, colours: np.ndarray
) -> Edges:
    """The edges of these rows whose ends have the same colours."""
    degrees = np.zeros(layout.rows, np.int64)
    degrees[rows] = np.diff(edges[0])[rows]
    others = others_of(edges, rows.astype(np.uint32))
    same = await layout.fetch(colours, others) == np.repeat(colours, degrees, axis=0)
    indptr, others = keep_edges(np.append(0, degrees.cumsum()), same[:, 0] & same[:, 1], others)
    return indptr, others, NO_WEIGHTS
