"""Triangles at each vertex, and the clustering coefficient as LDBC Graphalytics defines it.

Each pair of neighbours is kept once, at the end of lower degree, so a triangle is found once and
hubs have short lists (Schank and Wagner, 2005). The partitions pass their lists round a ring, 4 or
5 bytes for each pair, and each intersects its own with the visitor's. Where all lists are small
against a worker's memory, they visit at once. Loops, repeats and weights do not count.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer
from hama_ops.graph.adjacency import neighbours
from hama_ops.graph.convert import as_graph
from hama_ops.graph.part import Part, join_edges, offsets
from hama_ops.graph.running import GraphLike, finish, other_side, require_room, run
from hama_ops.graph.values import VertexValues
from hama_ops.kernels.intrinsics import empty, prefetch, zeros
from hama_ops.kernels.jit import jit
from hama_ops.kernels.positions import renumber
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.layout import Layout, Splits, replicate

SLOTS = 1 << 14  # in the hash table of one row's neighbours, which so stays in the cache
AHEAD = np.uint64(8)  # pairs whose far end's list is asked for early
Lists = tuple[np.ndarray, np.ndarray, np.ndarray]  # indptr, rising neighbours, and any ways
_1 = np.uint64(1)  # with a plain 1, numba would make the positions signed


@dataclass(frozen=True)
class _Rules:
    splits: Splits
    coefficient: bool


def triangle_count(graph: GraphLike) -> VertexValues:
    """Count the triangles at each vertex. Direction, self-loops and repeats do not count.

    Parameters
    ----------
    graph : Graph
        Or anything that `Workspace.graph` takes.

    Returns
    -------
    VertexValues
        The column `triangles`, with the graph's `total` as a fact.

    Raises
    ------
    InputError
        If the workers' memory is too small for the graph.

    Examples
    --------
    >>> hama.triangle_count(ws.graph([1, 2, 3, 3], [2, 3, 1, 4])).to_dict()
    {1: 1, 2: 1, 3: 1, 4: 0}
    """
    return _run(graph, "triangle-count", coefficient=False)


def clustering_coefficient(graph: GraphLike) -> VertexValues:
    """Compute each vertex's local clustering coefficient, as LDBC Graphalytics defines it.

    Among a vertex's k in- and out-neighbours, it is the share of the k(k - 1) possible directed
    edges that exist, or 0 if k < 2.

    Parameters
    ----------
    graph : Graph
        Or anything that `Workspace.graph` takes.

    Returns
    -------
    VertexValues
        The column `coefficient`, with the fact `average`.

    Raises
    ------
    InputError
        If the workers' memory is too small for the graph.

    Examples
    --------
    >>> hama.clustering_coefficient(ws.graph([1, 2, 3, 3], [2, 3, 1, 4], directed=False)).to_dict()
    {1: 1.0, 2: 1.0, 3: 0.333..., 4: 0.0}
    """
    return _run(graph, "clustering-coefficient", coefficient=True)


def _run(graph: Any, name: str, coefficient: bool) -> VertexValues:
    graph = as_graph(graph)
    require_room(graph, name, vertex=32, ghost=8, edge=13)
    return run(graph, name, _count, _Rules(graph.shape.splits, coefficient), other_side(graph))


async def _count(peer: Peer, part: Part, outward: Part | None, rules: _Rules) -> Outcome:
    splits, layout = rules.splits, Layout(peer, rules.splits)
    degree, own = await _orient(layout, part, outward, rules.coefficient)
    at_once = await layout.is_small(2 + 2 * await peer.sum(len(own[1])) / max(1, layout.size))
    state = peer.restored or {}
    if state.get("at_once") != at_once:
        ends = np.zeros(len(own[1]), np.uint32)  # what is owed to the far end of each pair
        state = {"rows": np.zeros(len(part), np.int64), "ends": ends, "step": 0, "at_once": at_once}
    visitor = await replicate(peer, own, join_edges) if at_once else own
    stride, first, rows = state["step"], 0, (0, layout.rows)
    while (step := state["step"]) < peer.count:
        if at_once:
            rows = layout.rows * step // peer.count, layout.rows * (step + 1) // peer.count
        else:
            passed = await peer.exchange({(peer.index + stride) % peer.count: visitor})
            visitor, first = passed.popitem()[1], splits[(peer.index - step) % peer.count]
        _intersect(own, visitor, first, rows, SLOTS, state["rows"], state["ends"])
        stride, state["step"] = 1, step + 1
        await peer.tick(state, state["step"] / peer.count)

    def owed() -> tuple[np.ndarray, np.ndarray]:
        pairs = np.flatnonzero(state["ends"] != 0)
        positions, indices = renumber(own[1].take(pairs))
        totals = np.zeros(len(positions), np.int64)
        np.add.at(totals, indices, state["ends"].take(pairs).astype(np.int64))
        return positions, totals

    found = await layout.reduce(state["rows"], owed)
    if not rules.coefficient:
        return finish(peer, part, {"triangles": found}, total=await peer.sum(int(found.sum())) // 3)
    share = found * (2 if outward is None else 1) / np.maximum(1, degree * (degree - 1.0))
    average = await peer.sum(float(share.sum())) / max(1, splits[-1])
    return finish(peer, part, {"coefficient": share}, average=average)


async def _orient(
    layout: Layout, part: Part, outward: Part | None, coefficient: bool
) -> tuple[np.ndarray, Lists]:
    indptr, others, ways = neighbours(part, outward, layout.first)
    degree = np.diff(indptr).astype(np.uint32)
    halo = await Halo.of(layout, part.needs if outward is None else others)
    lists = indptr, halo.local(others), ways if coefficient else ways[:0]
    lengths, higher, ways = _higher(lists, halo.owned.start, await halo.ghosted(degree))
    return degree, (offsets(lengths), halo.positions(higher), ways)


@jit
def _higher(lists: Lists, first: int, degree: np.ndarray) -> Lists:
    """Keep the neighbours of higher degree, or else of higher number. Gives each row's length."""
    (indptr, others, ways), size, half = lists, np.uint64(0), np.uint64(32)
    kept = empty(len(others), others.dtype)  # unused pages cost nothing
    their_ways = empty(len(ways), ways.dtype)
    lengths = empty(len(indptr) - 1, np.uint32)
    for row in range(len(lengths)):
        start, rank = size, degree[first + row] << half | np.uint64(first + row)
        for edge in range(indptr[row], indptr[row + 1]):
            kept[size] = others[edge]
            if len(ways):
                their_ways[size] = ways[edge]
            size += np.uint64(degree[others[edge]] << half | others[edge] > rank)
        lengths[row] = size - start
    return lengths, kept[:size], their_ways[:size]


@jit
def _intersect(
    own: Lists,
    visitor: Lists,
    first: int,
    span: tuple[int, int],
    slots: int,
    rows: np.ndarray,
    ends: np.ndarray,
) -> None:
    """Credit each corner of a triangle with the ways of the opposite side, or with 1."""
    (indptr, others, ways), (their_indptr, their_others, their_ways) = own, visitor
    mask, last = np.uint64(slots - 1), np.uint64(len(others) - 1)
    their_rows = np.uint64(len(their_indptr) - 1)
    # By the low bits of a neighbour, its place in the row from 1 up; and the next in that slot.
    marks, chain = zeros(slots, np.uint32), empty(len(others) + 1, np.uint32)
    likely = empty(len(their_others) + 1, np.uint32)  # unused pages cost nothing
    for row in range(span[0], span[1]):
        start, stop = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
        if stop - start <= _1:
            continue
        for edge in range(start, stop):
            chain[edge - start + _1] = marks[others[edge] & mask]
            marks[others[edge] & mask] = edge - start + _1
        for side in range(start, stop):
            prefetch(their_indptr, others[min(side + AHEAD + AHEAD, last)] - first)
            soon = min(np.uint64(others[min(side + AHEAD, last)] - first), their_rows)
            prefetch(their_others, their_indptr[soon])
            middle = np.uint64(others[side] - first)
            if middle >= their_rows:
                continue
            base, count = np.uint64(their_indptr[middle]), np.uint64(0)
            for far in range(np.uint64(their_indptr[middle + _1]) - base):
                likely[count] = far  # without a branch, which would be guessed wrong
                count += np.uint64(marks[their_others[base + far] & mask] != 0)
            here = there = 0
            for index in range(count):
                far = base + likely[index]
                mark = marks[their_others[far] & mask]
                while mark and others[start + mark - _1] != their_others[far]:
                    mark = chain[mark]
                if mark:
                    here += their_ways[far] if len(ways) else 1
                    there += ways[start + mark - _1] if len(ways) else 1
                    ends[start + mark - _1] += ways[side] if len(ways) else 1
            rows[row] += here
            ends[side] += there
        for edge in range(start, stop):
            marks[others[edge] & mask] = 0
