"""Strongly connected components. A component's label is its smallest id.

A vertex has two colours: a pivot that reaches it, and one that it reaches. If they are the same, it
is in that pivot's component; and an edge between vertices of different colours is in none.
The first pivot is likely to be in a giant component, and searches breadth first (Slota,
Rajamanickam and Madduri, 2014). In each further round every vertex left is a pivot with a random
priority, and the lowest wins. That cuts a chain of components at random places, so the rounds are
logarithmic in its length. Once few edges are left, SciPy finishes on a copy of them.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.bsp import Outcome, Peer, State
from hama_ops.graph.adjacency import edges_of, keep_edges, others_of
from hama_ops.graph.algorithms.bfs import hops
from hama_ops.graph.build import Shape
from hama_ops.graph.frontier import Frontier
from hama_ops.graph.groups import name_groups
from hama_ops.graph.part import NO_WEIGHTS, Edges, Part, offsets
from hama_ops.graph.running import finish
from hama_ops.kernels.positions import renumber
from hama_ops.parallel.ids import take
from hama_ops.parallel.layout import Layout, replicate

NO_PIVOT = 2**32 - 1  # which is no position


async def strong_components(
    peer: Peer, part: Part, outward: Part, rules: tuple[Shape, int]
) -> Outcome:
    """`rules` ends with the number of edges that are few."""
    (shape, few), sides = rules, [outward.links, part.links]
    layout = Layout(peer, shape.splits)
    state = peer.restored or await _first(layout, part, outward, shape, few)
    colours = state["colours"]
    while True:
        rows = state["rows"]  # those whose component is unknown
        lengths = sides[1][0].take(rows + 1) - sides[1][0].take(rows)
        if await peer.sum(int(lengths.sum())) <= few:
            break
        sides = [await _within_colours(layout, edges, rows, colours) for edges in sides]
        random = np.random.default_rng([peer.index, state["round"]])
        # A float holds 53 bits: the priority, above the position.
        pivots = random.integers(2**21, size=len(rows)) * 2.0**32 + (layout.first + rows)
        for side, edges in enumerate(sides):
            frontier = await Frontier.start(peer, layout.splits, edges, step=0.0)
            frontier.offer(rows, pivots)
            await frontier.settle(saved=False)
            colours[rows, side] = frontier.distance[rows].astype(np.int64) % 2**32
        state |= {"rows": rows[colours[rows, 0] != colours[rows, 1]], "round": state["round"] + 1}
        await peer.tick(state, iteration=state["round"])
    colours[rows, 0] = positions = rows + np.uint32(layout.first)
    ends = np.stack([others_of(sides[1], rows), positions.repeat(lengths.astype(int))])
    left, lowest = await replicate(peer, ends, _finish)
    own = layout.runs(left).get(peer.index, slice(0))
    # An end that was done has no edges into it here, and so is alone.
    joined = left[own] != lowest[own]
    colours[left[own][joined] - layout.first, 0] = lowest[own][joined]
    labels, members = renumber(colours[:, 0].copy())
    groups = await name_groups(layout, part, labels, members)
    facts = {"count": groups.total, "largest": groups.largest, "supersteps": state["round"]}
    return finish(peer, part, {"component": take(groups.names, members)}, **facts)


async def _first(layout: Layout, part: Part, outward: Part, shape: Shape, few: int) -> State:
    """The colours from one pivot: the vertex with the most paths of two edges through it."""
    paths = np.diff(part.indptr) * part.out_degree.astype(np.float32)
    colours, pivot = np.full((layout.rows, 2), NO_PIVOT, np.uint32), NO_PIVOT
    done = np.zeros(layout.rows, bool)
    if shape.edges > few:
        own = (paths.max(), layout.first + int(paths.argmax())) if layout.rows else (-1.0, -1)
        _, pivot = await layout.peer.all_reduce(own, max)
        start, done = np.flatnonzero(layout.positions() == pivot).astype(np.uint32), ~done
        for side, parts in enumerate([(part, outward), (outward, part)]):
            reached = (await hops(layout.peer, shape, *parts, start, step=0.0))["distance"] < np.inf
            np.copyto(colours[:, side], np.uint32(pivot), where=reached)
            done &= reached
    alone = np.flatnonzero(paths == 0)  # no path leads through these, so no cycle does
    colours[alone], done[alone] = (alone + layout.first)[:, None], True
    return {"colours": colours, "rows": np.flatnonzero(~done).astype(np.uint32), "round": 1}


async def _within_colours(
    layout: Layout, edges: Edges, rows: np.ndarray, colours: np.ndarray
) -> Edges:
    """The edges of these rows whose ends have the same colours."""
    (indptr, others, _), both = edges_of(edges, rows), colours.view(np.uint64).ravel()
    same = await layout.fetch(both, others) == both[rows].repeat(np.diff(indptr).astype(int))
    indptr, others = keep_edges(indptr, same, others)
    lengths = np.zeros(layout.rows, indptr.dtype)
    lengths[rows] = np.diff(indptr)
    return offsets(lengths), others, NO_WEIGHTS


def _finish(pieces: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The rising ends of these edges, and the lowest in each one's component."""
    left, ends = renumber(np.concatenate(pieces, axis=1).ravel())
    if not len(left):
        return left, left
    from scipy.sparse import csgraph  # slow to import

    shape, ends = (len(left), len(left)), ends.view(np.int32).reshape(2, -1)
    matrix = sp.csr_array((np.ones(ends.shape[1]), tuple(ends)), shape)
    count, labels = csgraph.connected_components(matrix, connection="strong")
    lowest = np.full(count, NO_PIVOT, np.uint32)
    np.minimum.at(lowest, labels, left)
    return left, lowest[labels]
