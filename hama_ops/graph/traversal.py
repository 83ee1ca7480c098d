"""Sets of vertices, and the step from a set to its neighbours (Ligra: Shun and Blelloch, 2013).

`edge_map` chooses the direction of each step (Beamer, Asanovic and Patterson, 2012). A small
frontier pushes: it marks the targets of its edges. With a large one each candidate pulls: it stops
at its first in-neighbour that is in the frontier. Either way a step moves a bit for each vertex and
worker. Where even that is much for a worker, the frontier sends its targets to their owners.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from operator import or_
from threading import get_ident
from typing import Any

import numpy as np

from hama_ops.graph.adjacency import others_of
from hama_ops.graph.part import Edges
from hama_ops.kernels.intrinsics import ones, trailing_zeros
from hama_ops.kernels.jit import inline, jit
from hama_ops.parallel.layout import Layout, replicate

PULL_SHARE = 4  # pull once the frontier has this fraction of the candidates' edges
ALL = 2**64 - 1
_1, _6, _63 = map(np.uint64, (1, 6, 63))  # with a plain integer, numba would make the result signed


@dataclass(frozen=True)
class VertexSubset:
    """A partition's share of a set of vertices, as a bit for each.

    The 64-bit words start at multiples of 64 in positions, so those of partitions join unshifted.
    """

    layout: Layout
    bits: np.ndarray

    @classmethod
    def of(cls, layout: Layout, rows: np.ndarray) -> VertexSubset:
        words = _words(layout.first, layout.stop)
        bits = np.zeros(words.stop - words.start, np.uint64)
        _insert(bits, layout.first % 64, rows.astype(np.uint32, copy=False))
        return cls(layout, bits)

    @classmethod
    def everyone(cls, layout: Layout) -> VertexSubset:
        bits = ~cls.of(layout, np.zeros(0)).bits
        bits[:1] &= ALL << layout.first % 64 & ALL
        bits[-1:] &= ALL >> -layout.stop % 64
        return cls(layout, bits)

    def __sub__(self, other: VertexSubset) -> VertexSubset:
        return VertexSubset(self.layout, self.bits & ~other.bits)

    def rows(self) -> np.ndarray:
        flags = np.zeros(self.layout.rows, bool)
        self.fill(flags, True)
        return np.flatnonzero(flags).astype(np.uint32)

    def fill(self, column: np.ndarray, value: Any) -> None:
        """`column[self.rows()] = value`."""
        _fill(self.bits, self.layout.first % 64, column, value)


async def edge_map(
    inward: Edges, outward: Edges | None, frontier: VertexSubset, among: VertexSubset
) -> VertexSubset | None:
    """The vertices of `among` that an edge leads to from `frontier`. None if it has no edges.

    Without `outward` edges every step pulls, which takes a bit for each vertex on each worker.
    """
    layout, peer, shift = frontier.layout, frontier.layout.peer, frontier.layout.first % 64
    own = _degree(frontier.bits, shift, outward[0]) if outward else np.count_nonzero(frontier.bits)
    load, left = await peer.sum((own, _rough_degree(among.bits, shift, inward[0])))
    if not load:
        return None
    if outward and not await layout.is_small(1):  # a bit for each of several threads
        [rows] = await layout.send(others_of(outward, frontier.rows()))
        return VertexSubset(layout, VertexSubset.of(layout, rows).bits & among.bits)
    found, blank = np.zeros_like(among.bits), partial(np.zeros, -(-layout.size // 64), np.uint64)
    spans = [_words(*ends) for ends in pairwise(layout.splits)]
    # A pull also looks at every vertex, which a last few edges are not worth.
    if not outward or PULL_SHARE * load > left + 2 * layout.size:
        whole = await replicate(peer, frontier.bits, partial(_join, blank, spans))
        _pull(among.bits, shift, inward[0], inward[1], whole, found)
        return VertexSubset(layout, found)
    # Threads that marked one array would keep taking its lines from each other's caches.
    leader, marks = await peer.shared(lambda: (peer.index, defaultdict(blank)))
    _push(frontier.bits, shift, outward[0], outward[1], marks[get_ident()])
    await peer.shared(tuple)  # waits for this worker's other partitions
    parcels = {}
    if peer.index == leader:
        marked = reduce(or_, marks.values())
        parcels = {
            o: marked[span] for o, span in enumerate(spans) if np.count_nonzero(marked[span])
        }
    found = reduce(or_, (await peer.exchange(parcels)).values(), found)
    return VertexSubset(layout, found & among.bits)


def _words(first: int, stop: int) -> slice:
    """Those that cover a range of positions. Its neighbours may share the first and the last."""
    return slice(first // 64, -(-stop // 64))


def _join(blank: Any, spans: list[slice], pieces: list[np.ndarray]) -> np.ndarray:
    whole = blank()
    for span, bits in zip(spans, pieces, strict=True):
        whole[span] |= bits
    return whole


@inline
def _lowest(index: int, word: Any, shift: int) -> tuple[Any, Any]:
    """The row of a word's lowest bit, and the word without that bit."""
    return np.uint64(64 * index - shift + np.int64(trailing_zeros(word))), word & word - _1


@jit
def _insert(bits: np.ndarray, shift: int, rows: np.ndarray) -> None:
    for row in rows:
        bits[np.uint64(row + shift) >> _6] |= _1 << (np.uint64(row + shift) & _63)


@jit
def _fill(bits: np.ndarray, shift: int, column: np.ndarray, value: Any) -> None:
    for index, word in enumerate(bits):
        while word:
            row, word = _lowest(index, word, shift)
            column[row] = value


@jit
def _degree(bits: np.ndarray, shift: int, indptr: np.ndarray) -> Any:
    total = np.int64(0)
    for index, word in enumerate(bits):
        while word:
            row, word = _lowest(index, word, shift)
            total += np.int64(indptr[row + _1] - indptr[row])
    return total


@jit
def _rough_degree(bits: np.ndarray, shift: int, indptr: np.ndarray) -> float:
    """`_degree`, as if the vertices of a word had equal shares of its edges."""
    total = 0.0
    for index, word in enumerate(bits):
        start, stop = max(0, 64 * index - shift), min(64 * index + 64 - shift, len(indptr) - 1)
        total += (indptr[stop] - indptr[start]) * (ones(word) / max(1, stop - start))
    return total


@jit
def _push(
    bits: np.ndarray, shift: int, indptr: np.ndarray, targets: np.ndarray, marked: np.ndarray
) -> None:
    for index, word in enumerate(bits):
        while word:
            row, word = _lowest(index, word, shift)
            for edge in range(indptr[row], indptr[row + _1]):
                marked[targets[edge] >> _6] |= _1 << (targets[edge] & _63)


@jit
def _pull(
    among: np.ndarray,
    shift: int,
    indptr: np.ndarray,
    sources: np.ndarray,
    frontier: np.ndarray,
    found: np.ndarray,
) -> None:
    for index, word in enumerate(among):
        while word:
            row, rest = _lowest(index, word, shift)
            for edge in range(indptr[row], indptr[row + _1]):
                if frontier[sources[edge] >> _6] & _1 << (sources[edge] & _63):
                    found[index] |= word ^ rest
                    break
            word = rest
