"""Breadth-first search: the number of edges from a source to each vertex, or infinity.

Direction-optimising (Beamer, Asanovic and Patterson, 2012). A small frontier pushes along its
out-edges. A large one is sent to every worker, a bit for each vertex, and each unreached vertex
stops at its first in-neighbour in it. In a road-like graph, which has few edges or many
levels, partitions do not wait for each level to end. Weights are ignored.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import njit

from hama_ops.engines.bsp import Outcome, Peer
from hama_ops.graph.adopting import as_graph
from hama_ops.graph.algorithms.paths import Search, begin, end, search
from hama_ops.graph.owners import whole
from hama_ops.graph.part import NO_WEIGHTS, Part
from hama_ops.graph.values import VertexValues

LEVELS = 16
SPARSE = 6  # up to this many edges into a vertex on average, a pull has little to skip
PULL_SHARE = 20  # pull once the frontier has this fraction of the unreached vertices' edges


def bfs(graph: Any, source: Any, *, predecessors: bool = False) -> VertexValues:
    """The column `distance`, with the facts `reached`, `farthest` and `supersteps`.

    `predecessors` adds the column `predecessor`, as in `sssp`.
    """
    return search(as_graph(graph), "bfs", _search, source, predecessors)


async def _search(peer: Peer, part: Part, outward: Part, rules: Search) -> Outcome:
    frontier = await begin(peer, part, (outward.indptr, outward.sources, NO_WEIGHTS), rules)
    unseen = len(part.sources)  # an upper bound
    dense = await peer.sum(unseen) > SPARSE * rules.shape.splits[-1]
    while dense and frontier.steps < LEVELS:
        load, left = await peer.sum((frontier.load(), unseen))
        if not load:
            break
        # A pull also looks at every vertex, which a last few edges are not worth.
        if load * PULL_SHARE > max(left, rules.shape.splits[-1]):
            level = frontier.distance == frontier.steps
            marked = await whole(peer, (np.packbits(level), len(level)), _unpack)
            found = np.empty(len(part), np.uint32)
            count, unseen = _pull(part.indptr, part.sources, marked, frontier.distance, found)
            frontier.clear()
            frontier.offer(found[:count], np.full(count, frontier.steps + 1.0))
        else:
            await frontier.advance()
        await frontier.tick()
    await frontier.settle()
    return await end(peer, part, outward, frontier, False, rules)


def _unpack(pieces: list[tuple[np.ndarray, int]]) -> np.ndarray:
    return np.concatenate([np.unpackbits(bits, count=count) for bits, count in pieces])


@njit(nogil=True, cache=True)
def _pull(
    indptr: np.ndarray,
    sources: np.ndarray,
    marked: np.ndarray,
    distance: np.ndarray,
    found: np.ndarray,
) -> tuple[int, Any]:
    """List the unreached rows with a marked source. Returns their count, and the others' edges."""
    count, unseen = 0, np.int64(0)
    for row in range(len(distance)):
        if distance[row] == np.inf:
            for edge in range(indptr[row], indptr[row + 1]):
                if marked[sources[edge]]:
                    found[count] = row
                    count += 1
                    break
            else:
                unseen += np.int64(indptr[row + 1] - indptr[row])
    return count, unseen
