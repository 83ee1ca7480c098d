"""Triangles at each vertex, and the clustering coefficient as LDBC Graphalytics defines it.

Each pair of neighbours is kept once, at the end of lower degree, so a triangle is found once and
hubs have short lists (Schank and Wagner, 2005). The partitions pass their lists round a ring, 5
bytes for each pair, and each intersects its own with the visitor's. Loops, repeats and weights do
not count.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer
from hama_ops.graph.adjacency import keep_edges, neighbours
from hama_ops.graph.convert import as_graph
from hama_ops.graph.part import Part
from hama_ops.graph.running import finish, require_room, run
from hama_ops.graph.values import VertexValues
from hama_ops.kernels.jit import jit
from hama_ops.kernels.positions import renumber
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.layout import Layout, Splits

SLOTS = 1 << 21  # at most, in the hash table of one row's neighbours
Lists = tuple[np.ndarray, ...]  # indptr, rising neighbours, and what each pair counts


@dataclass(frozen=True)
class _Rules:
    splits: Splits
    coefficient: bool


def triangle_count(graph: Any) -> VertexValues:
    """The column `triangles`, ignoring direction, and the graph's `total`."""
    return _run(graph, "triangle-count", coefficient=False)


def clustering_coefficient(graph: Any) -> VertexValues:
    """The column `coefficient`, and its `average`.

    Among a vertex's k in- and out-neighbours, it is the share of the k(k - 1) possible directed
    edges that exist, or 0 if k < 2.
    """
    return _run(graph, "clustering-coefficient", coefficient=True)


def _run(graph: Any, name: str, coefficient: bool) -> VertexValues:
    graph = as_graph(graph)
    require_room(graph, name, vertex=32, ghost=8, edge=13)
    return run(graph, name, _count, _Rules(graph.shape.splits, coefficient), graph.outward())


async def _count(peer: Peer, part: Part, outward: Part, rules: _Rules) -> Outcome:
    splits, layout = rules.splits, Layout(peer, rules.splits)
    degree, own = await _orient(layout, part, outward, rules.coefficient)
    state = peer.restored or {
        "rows": np.zeros(len(part), np.int64),
        "ends": np.zeros(len(own[1]), np.int64),  # what is owed to the far end of each pair
        "step": 0,
    }
    visitor, stride = own, state["step"]
    while state["step"] < peer.count:
        [visitor] = (await peer.exchange({(peer.index + stride) % peer.count: visitor})).values()
        first = splits[(peer.index - state["step"]) % peer.count]
        _intersect(own, visitor, first, layout.size, SLOTS, state["rows"], state["ends"])
        stride, state["step"] = 1, state["step"] + 1
        await peer.tick(state, state["step"] / peer.count)

    def owed() -> tuple[np.ndarray, np.ndarray]:
        pairs = np.flatnonzero(state["ends"])
        positions, indices = renumber(own[1][pairs])
        totals = np.zeros(len(positions), np.int64)
        np.add.at(totals, indices, state["ends"][pairs])
        return positions, totals

    found = await layout.reduce(state["rows"], owed)
    if not rules.coefficient:
        return finish(peer, part, {"triangles": found}, total=await peer.sum(int(found.sum())) // 3)
    share = found / np.maximum(1, degree * (degree - 1.0))
    average = await peer.sum(float(share.sum())) / max(1, splits[-1])
    return finish(peer, part, {"coefficient": share}, average=average)


async def _orient(
    layout: Layout, part: Part, outward: Part, coefficient: bool
) -> tuple[np.ndarray, Lists]:
    indptr, others, directions = neighbours(part, outward, layout.first, layout.size)
    degree = np.diff(indptr).astype(np.int64)
    rank = degree.astype(np.uint64) << 32 | layout.positions()
    halo = await Halo.of(layout, others)
    higher = (await halo.ghosted(rank)).take(halo.local(others)) > np.repeat(rank, degree)
    counts = directions if coefficient else np.ones_like(directions)
    return degree, keep_edges(indptr, higher, others, counts)


@jit
def _intersect(
    own: Lists, visitor: Lists, first: int, size: int, most: int, rows: np.ndarray, ends: np.ndarray
) -> None:
    """Credit each corner of a triangle with what the opposite side counts."""
    (indptr, others, counts), (their_indptr, their_others, their_counts) = own, visitor
    one, mask, exact = np.uint64(1), np.uint64(most - 1), size <= most
    # By the low bits of a neighbour, its place in the row from 1 up; and the next in that slot.
    marks, chain = np.zeros(min(size, most), np.uint32), np.empty(len(others) + 1, np.uint32)
    for row in range(len(rows)):
        start, stop, marked = np.uint64(indptr[row]), np.uint64(indptr[row + 1]), False
        for side in range(start, stop):
            middle = np.uint64(others[side] - first)
            if middle >= np.uint64(len(their_indptr) - 1):
                continue
            if not marked:
                marked = True
                for edge in range(start, stop):
                    chain[edge - start + one] = marks[others[edge] & mask]
                    marks[others[edge] & mask] = edge - start + one
            here = there = 0
            for far in range(their_indptr[middle], their_indptr[middle + one]):
                mark = marks[their_others[far] & mask]
                while mark:
                    if exact or others[start + mark - one] == their_others[far]:
                        here += their_counts[far]
                        there += counts[start + mark - one]
                        ends[start + mark - one] += counts[side]
                        break
                    mark = chain[mark]
            rows[row] += here
            ends[side] += there
        if marked:
            for edge in range(start, stop):
                marks[others[edge] & mask] = 0
