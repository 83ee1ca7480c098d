"""Breadth-first search: the number of edges from a source to each vertex, or infinity.

Direction-optimising (Beamer, Asanovic and Patterson, 2012). A small frontier marks the targets of
its edges. With a large one, each unreached vertex stops at its first in-neighbour that is reached.
Either way a level moves a bit for each vertex and worker. In a road-like graph, which has few edges
or many levels, partitions do not wait for each level to end. Weights are ignored.
"""

from __future__ import annotations

from collections import defaultdict
from functools import reduce
from itertools import pairwise
from operator import or_
from threading import get_ident
from typing import Any

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer
from hama_ops.graph.adopting import as_graph
from hama_ops.graph.algorithms.paths import Search, begin, end, resume, search
from hama_ops.graph.owners import whole
from hama_ops.graph.part import NO_WEIGHTS, Part
from hama_ops.graph.running import find_source
from hama_ops.graph.traversal import Span, bit_of, lowest
from hama_ops.graph.values import VertexValues
from hama_ops.kernels.jit import jit
from hama_ops.linalg.layout import Splits

LEVELS = 16
SPARSE = 6  # up to this many edges into a vertex on average, a pull has little to skip
PULL_SHARE = 4  # pull once the frontier has this fraction of the unreached vertices' edges
_1 = np.uint64(1)


def bfs(graph: Any, source: Any, *, predecessors: bool = False) -> VertexValues:
    """The column `distance`, with the facts `reached`, `farthest` and `supersteps`.

    `predecessors` adds the column `predecessor`, as in `sssp`.
    """
    return search(as_graph(graph), "bfs", _search, source, predecessors)


async def _search(peer: Peer, part: Part, outward: Part, rules: Search) -> Outcome:
    shape, state = rules.shape, peer.restored
    span = Span(*shape.splits[peer.index : peer.index + 2])
    if not state and shape.edges * (2 - shape.directed) > SPARSE * shape.splits[-1]:
        state = {"levels": [span.some(await find_source(peer, part, rules.source))]}
    state, ended = state or await begin(peer, part, rules), False
    if levels := state.get("levels"):
        ended = await _advance(peer, part, outward, levels, shape.splits)
        _distances(np.array(levels), span.shift, distance := np.empty(len(part)))
        state = {"distance": distance, "steps": len(levels) - 1}
        state["rows"] = None if ended else np.flatnonzero(distance == LEVELS).astype(np.uint32)
    if not ended:
        frontier = await resume(peer, rules, (outward.indptr, outward.sources, NO_WEIGHTS), state)
        await frontier.settle()
        state = frontier.state
    return await end(peer, part, outward, state, False, rules)


async def _advance(
    peer: Peer, part: Part, outward: Part, levels: list[np.ndarray], splits: Splits
) -> bool:
    """Append the bits of each further level. True if that ends the search."""
    span, whole_span = Span(*splits[peer.index : peer.index + 2]), Span(0, splits[-1])
    unreached = span.others(levels)
    # Threads that marked one array would keep taking its lines from each other's caches.
    leader, marks = await peer.shared(lambda: (peer.index, defaultdict(whole_span.zeros)))
    unseen = len(part.sources)  # the edges into unreached rows, or more
    while len(levels) <= LEVELS:
        load, seen = _degrees(levels[-1], span.shift, outward.indptr, part.indptr)
        unseen -= seen
        load, left = await peer.sum((load, unseen))
        if not load:
            return True
        bits = span.zeros()
        # A pull also looks at every vertex, which a last few edges are not worth.
        if PULL_SHARE * load > left + 2 * splits[-1]:
            unmarked = await whole(peer, (span, unreached), whole_span.join)
            _pull(unreached, span.shift, part.indptr, part.sources, unmarked, bits)
        else:
            _push(levels[-1], span.shift, outward.indptr, outward.sources, marks[get_ident()])
            await peer.shared(tuple)  # waits for this worker's other partitions
            parcels = _by_owner(marks, splits) if peer.index == leader else {}
            bits = reduce(or_, (await peer.exchange(parcels)).values(), bits) & unreached
        unreached = unreached ^ bits
        levels.append(bits)
        await peer.tick({"levels": levels}, iteration=len(levels) - 1)
    return False


def _by_owner(marks: dict[int, np.ndarray], splits: Splits) -> dict[int, np.ndarray]:
    """Take the marks of all of a worker's threads."""
    marked = reduce(or_, marks.values())
    marks.clear()
    pieces = (marked[Span(*ends).words] for ends in pairwise(splits))
    return {owner: bits for owner, bits in enumerate(pieces) if np.count_nonzero(bits)}


@jit
def _degrees(bits: np.ndarray, shift: int, one: np.ndarray, other: np.ndarray) -> tuple[Any, Any]:
    """The rows' edges by each of two `indptr`."""
    first = second = np.int64(0)
    for index, word in enumerate(bits):
        while word:
            row, word = lowest(index, word, shift)
            first += np.int64(one[row + _1] - one[row])
            second += np.int64(other[row + _1] - other[row])
    return first, second


@jit
def _distances(levels: np.ndarray, shift: int, distance: np.ndarray) -> None:
    for index in range(len(distance)):
        distance[index] = np.inf
    for level, bits in enumerate(levels):
        for index, word in enumerate(bits):
            while word:
                row, word = lowest(index, word, shift)
                distance[row] = level


@jit
def _push(
    bits: np.ndarray, shift: int, indptr: np.ndarray, targets: np.ndarray, marked: np.ndarray
) -> None:
    for index, word in enumerate(bits):
        while word:
            row, word = lowest(index, word, shift)
            for edge in range(indptr[row], indptr[row + _1]):
                place, bit = bit_of(targets[edge])
                marked[place] |= bit


@jit
def _pull(
    unreached: np.ndarray,
    shift: int,
    indptr: np.ndarray,
    sources: np.ndarray,
    unmarked: np.ndarray,
    found: np.ndarray,
) -> None:
    """Find the unreached rows that have a source which is reached."""
    for index, word in enumerate(unreached):
        while word:
            row, rest = lowest(index, word, shift)
            for edge in range(indptr[row], indptr[row + _1]):
                place, bit = bit_of(sources[edge])
                if not unmarked[place] & bit:
                    found[index] |= word ^ rest
                    break
            word = rest
