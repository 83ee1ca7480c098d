"""Connected components, ignoring direction. A component's label is its smallest id.

Union-find with sampling (Afforest: Sutton, Ben-Nun and Barak, 2018). Every worker keeps a label for
each vertex. The first round joins each vertex to one neighbour, which settles most of a graph. In
each further round a partition runs union-find over its edges between different labels, and sends
all workers the joins that this finds: at most one for each vertex, and commonly in one round.
It skips the edges into a giant label, since those that matter show in their sources' out-degrees.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numba import njit

from hama_ops.engines.bsp import Outcome, Peer
from hama_ops.graph.adopting import as_graph
from hama_ops.graph.owners import add_at_owners, whole
from hama_ops.graph.part import Part
from hama_ops.graph.running import finish, run
from hama_ops.graph.values import VertexValues
from hama_ops.kernels.jit import jit
from hama_ops.linalg.layout import Splits
from hama_ops.parallel.ids import Ids, concatenate, take


def components(graph: Any) -> VertexValues:
    """The column `component`, with the facts `count`, `largest` and `supersteps`."""
    graph = as_graph(graph)
    return run(graph, "components", _connect, graph.shape.splits)


async def _connect(peer: Peer, part: Part, splits: Splits) -> Outcome:
    owned = slice(*splits[peer.index : peer.index + 2])
    state = peer.restored or {"links": _sample(part.indptr, part.sources, owned.start), "steps": 1}
    (labels, roots), steps = await whole(peer, state["links"], _link), state["steps"]
    while True:
        rows, known = await _skip_giant(peer, part, splits, labels, owned)
        joins = np.empty((len(part) + 1, 2), np.uint32)
        count = _scan(part.indptr, part.sources, rows, labels, owned.start, len(roots), joins)
        found = np.concatenate([known, joins[:count]])
        labels, roots = await whole(peer, found, partial(_join, labels, roots))
        steps += 1
        if not await peer.sum(count == len(joins)):
            break
        await peer.tick({"links": roots[labels[owned]], "steps": steps}, iteration=steps)
    leaders, largest = await whole(peer, part.order, partial(_lead, labels, len(roots)))
    ours = np.flatnonzero((leaders >= owned.start) & (leaders < owned.stop))
    names = await whole(peer, (ours, take(part.ids, leaders[ours] - owned.start)), _by_label)
    column = take(names, labels[owned])
    facts = {"count": len(roots), "largest": largest, "supersteps": steps}
    return finish(peer, part, {"component": column}, **facts)


async def _skip_giant(
    peer: Peer, part: Part, splits: Splits, labels: np.ndarray, owned: slice
) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose edges must be read, and the joins that the other rows' edges make."""
    giant, own = await peer.shared(partial(_giant, labels)), labels[owned]
    if giant is None:
        return np.arange(len(part)), np.zeros((0, 2), np.uint32)
    rows = np.flatnonzero(own != giant)
    sources = np.unique(_sources_of(part.indptr, part.sources, rows), return_counts=True)
    elsewhere = await add_at_owners(peer, splits, lambda: sources, sources[1].dtype)
    touching = own[rows[part.out_degree[rows] > elsewhere[rows]]]
    return rows, np.stack([touching, np.full_like(touching, giant)], axis=1)


def _giant(labels: np.ndarray) -> int | None:
    """The label that most vertices seem to have."""
    seen, counts = np.unique(labels[:: 1 + len(labels) // 1000], return_counts=True)
    return seen[counts.argmax()] if 2 * counts.max(initial=0) > counts.sum() else None


def _link(pieces: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Labels that count from 0, and a vertex with each label."""
    links = np.concatenate(pieces)
    numbers = np.arange(len(links), dtype=np.uint32)
    return _merge(len(links), numbers, links)


def _join(labels: np.ndarray, roots: np.ndarray, pieces: list[np.ndarray]) -> tuple[Any, ...]:
    merged, kept = _merge(len(roots), *np.concatenate(pieces).T.copy())
    return merged.take(labels), roots[kept]


def _by_label(pieces: list[tuple[np.ndarray, Ids]]) -> Ids:
    labels, ids = zip(*pieces, strict=True)
    return take(concatenate(ids), np.argsort(np.concatenate(labels), kind="stable"))


def _lead(labels: np.ndarray, count: int, orders: list[np.ndarray]) -> tuple[np.ndarray, int]:
    leaders, sizes = _leaders(labels, count, np.concatenate(orders))
    return leaders, int(sizes.max(initial=0))


@njit(inline="always")
def _unite(parents: np.ndarray, left: int, right: int) -> bool:
    """Rem's algorithm. A parent is never above its child. Returns whether two sets were joined."""
    while parents[left] != parents[right]:
        if parents[left] < parents[right]:
            left, right = right, left
        above, parents[left] = parents[left], parents[right]
        if above == left:
            return True
        left = above
    return False


@jit
def _sample(indptr: np.ndarray, sources: np.ndarray, first: int) -> np.ndarray:
    links = np.empty(len(indptr) - 1, np.uint32)
    for row in range(len(links)):
        links[row] = sources[indptr[row]] if indptr[row] < indptr[row + 1] else first + row
    return links


@jit
def _sources_of(indptr: np.ndarray, sources: np.ndarray, rows: np.ndarray) -> np.ndarray:
    found, count = np.empty(len(sources), np.uint32), 0  # only the pages in use cost memory
    for row in rows:
        for edge in range(indptr[row], indptr[row + 1]):
            found[count] = sources[edge]
            count += 1
    return found[:count]


@jit
def _merge(count: int, lefts: np.ndarray, rights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    labels, roots, found = np.empty(count, np.uint32), np.empty(count, np.uint32), 0
    for item in range(count):
        labels[item] = item
    for index, left in enumerate(lefts):
        _unite(labels, left, rights[index])
    for item, parent in enumerate(labels):
        labels[item] = found if parent == item else labels[parent]
        roots[found] = item
        found += parent == item
    return labels, roots[:found]


@jit
def _scan(
    indptr: np.ndarray,
    sources: np.ndarray,
    rows: np.ndarray,
    labels: np.ndarray,
    first: int,
    count: int,
    joins: np.ndarray,
) -> int:
    """List pairs of labels that edges join, without cycles, until there is no room."""
    parents, found = np.empty(count, np.uint32), 0
    for label in range(count):
        parents[label] = label
    for row in rows:
        own = labels[first + row]
        for edge in range(indptr[row], indptr[row + 1]):
            other = labels[sources[edge]]
            if other != own and _unite(parents, own, other):
                joins[found, 0], joins[found, 1] = own, other
                found += 1
                if found == len(joins):
                    return found
    return found


@jit
def _leaders(labels: np.ndarray, count: int, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each label, the vertex with the smallest id, and the number of vertices."""
    leaders, sizes = np.empty(count, np.uint32), np.zeros(count, np.uint32)
    for number, label in enumerate(labels):
        if not sizes[label] or order[number] < order[leaders[label]]:
            leaders[label] = number
        sizes[label] += 1
    return leaders, sizes
