"""Breadth-first search: the number of edges from a source to each vertex, or infinity.

Direction-optimising (Beamer, Asanovic and Patterson, 2012). A small frontier marks the targets of
its edges. With a large one, each unreached vertex stops at its first in-neighbour that is reached.
Either way a level moves a bit for each vertex and worker. In a road-like graph, which has few edges
or many levels, partitions do not wait for each level to end. Weights are ignored.
"""

from __future__ import annotations

from collections import defaultdict
from functools import partial, reduce
from itertools import pairwise
from operator import or_
from threading import get_ident
from typing import Any

import numpy as np
from numba import njit

from hama_ops.engines.bsp import Outcome, Peer, State
from hama_ops.graph.adopting import as_graph
from hama_ops.graph.algorithms.paths import Search, begin, end, resume, search
from hama_ops.graph.owners import whole
from hama_ops.graph.part import NO_WEIGHTS, Part
from hama_ops.graph.values import VertexValues
from hama_ops.linalg.layout import Splits

LEVELS = 16
SPARSE = 6  # up to this many edges into a vertex on average, a pull has little to skip
PULL_SHARE = 4  # pull once the frontier has this fraction of the unreached vertices' edges


def bfs(graph: Any, source: Any, *, predecessors: bool = False) -> VertexValues:
    """The column `distance`, with the facts `reached`, `farthest` and `supersteps`.

    `predecessors` adds the column `predecessor`, as in `sssp`.
    """
    return search(as_graph(graph), "bfs", _search, source, predecessors)


async def _search(peer: Peer, part: Part, outward: Part, rules: Search) -> Outcome:
    state = peer.restored or await begin(peer, part, rules)
    splits = rules.shape.splits
    by_level = await peer.sum(len(part.sources)) > SPARSE * splits[-1] and state["steps"] < LEVELS
    if not (by_level and await _levels(peer, part, outward, state, splits)):
        frontier = await resume(peer, rules, (outward.indptr, outward.sources, NO_WEIGHTS), state)
        await frontier.settle()
        state = frontier.state
    return await end(peer, part, outward, state, False, rules)


async def _levels(peer: Peer, part: Part, outward: Part, state: State, splits: Splits) -> bool:
    """Advance the state by whole levels. True if that ends the search."""
    distance, found = state["distance"], np.empty(len(part) + 1, np.uint32)
    reached = distance < np.inf
    # Threads that marked one array would keep taking its lines from each other's caches.
    marks = await peer.shared(lambda: defaultdict(lambda: np.zeros(splits[-1], bool)))
    visit = partial(_visit, part.indptr, outward.indptr, distance, reached)
    rows, level = state["rows"], state["steps"]
    load, unseen = visit(rows, level)[0], len(part.sources)  # the latter an upper bound
    while level < LEVELS:
        load, left = await peer.sum((load, unseen))
        if not load:
            return True
        # A pull also looks at every vertex, which a last few edges are not worth.
        if PULL_SHARE * load > left + 2 * splits[-1]:
            marked = await whole(peer, (np.packbits(reached), len(reached)), _unpack)
            rows = found[: _pull(part.indptr, part.sources, marked, reached, found)]
        else:
            _push(outward.indptr, outward.sources, rows, marks[get_ident()])
            rows = await _newly_marked(peer, splits, marks, reached, found)
        level += 1
        load, seen = visit(rows, level)
        unseen -= seen
        state.update(rows=rows, steps=level)
        await peer.tick(state, iteration=level)
    return False


async def _newly_marked(
    peer: Peer, splits: Splits, marks: dict[int, np.ndarray], reached: np.ndarray, found: np.ndarray
) -> np.ndarray:
    """One partition of each worker sends the worker's marks to their owners."""
    parcels = {}
    if await peer.shared(lambda: peer.index) == peer.index:
        for owner, (start, stop) in enumerate(pairwise(splits)):
            bits = reduce(or_, [np.packbits(marked[start:stop]) for marked in marks.values()])
            if bits.any():
                parcels[owner] = bits
        for marked in marks.values():
            marked.fill(False)
    count = 0
    for bits in (await peer.exchange(parcels)).values():
        count = _list_new(bits, reached, found, count)
    return found[:count]


def _unpack(pieces: list[tuple[np.ndarray, int]]) -> np.ndarray:
    return np.concatenate([np.unpackbits(bits, count=count) for bits, count in pieces])


@njit(nogil=True, cache=True)
def _visit(
    inward: np.ndarray,
    outward: np.ndarray,
    distance: np.ndarray,
    reached: np.ndarray,
    rows: np.ndarray,
    level: int,
) -> tuple[Any, Any]:
    """Returns how many edges leave the rows, and how many enter them."""
    leaving = entering = np.int64(0)
    for row in rows:
        distance[row], reached[row] = level, True
        leaving += np.int64(outward[row + np.uint64(1)] - outward[row])
        entering += np.int64(inward[row + np.uint64(1)] - inward[row])
    return leaving, entering


@njit(nogil=True, cache=True)
def _push(indptr: np.ndarray, targets: np.ndarray, rows: np.ndarray, marked: np.ndarray) -> None:
    for row in rows:
        for edge in range(indptr[row], indptr[row + np.uint64(1)]):
            marked[targets[edge]] = True


@njit(nogil=True, cache=True)
def _list_new(bits: np.ndarray, reached: np.ndarray, found: np.ndarray, count: int) -> int:
    """Append the marked rows that were not yet reached. Returns the new count."""
    for index, byte in enumerate(bits):
        if byte:
            for row in range(8 * index, min(8 * index + 8, len(reached))):
                new = (byte >> (7 - row % 8) & 1) > reached[np.uint64(row)]
                found[np.uint64(count)] = row
                reached[np.uint64(row)] |= new
                count += new
    return count


@njit(nogil=True, cache=True)
def _pull(
    indptr: np.ndarray,
    sources: np.ndarray,
    marked: np.ndarray,
    reached: np.ndarray,
    found: np.ndarray,
) -> int:
    """List the unreached rows with a marked source. Returns their count."""
    count = 0
    for row in range(len(reached)):
        if not reached[row]:
            for edge in range(indptr[row], indptr[row + 1]):
                if marked[sources[edge]]:
                    found[count] = row
                    count += 1
                    break
    return count
