"""Undirected graphs inside a loop, and the smaller ones that have a vertex for each group."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hama_ops.engines.bsp import Peer
from hama_ops.graph.adjacency import as_csr, keep_edges, loops, neighbours, strengths
from hama_ops.graph.part import NO_WEIGHTS, Edges, Part, offsets
from hama_ops.kernels.intrinsics import empty, prefetch, zeros
from hama_ops.kernels.jit import jit
from hama_ops.kernels.positions import locate, renumber
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.layout import Layout, Splits

BINS = 64  # for each partition, in the histogram of work by which a smaller graph is split
AHEAD = 8  # rows whose edges are asked for early
_1, _32 = np.uint64(1), np.uint64(32)  # with a plain integer, numba would make the result signed


class Level(NamedTuple):
    """A partition's rows. Each edge is at both its ends, and loops show only in `degree`."""

    splits: Splits
    edges: Edges
    degree: np.ndarray


def undirected(layout: Layout, part: Part, outward: Part | None, weighted: bool) -> Level:
    """With weights, all the edges between two vertices add up. Without, they count once."""
    if not weighted:
        indptr, others, _ = neighbours(part, outward, layout.first)
        degree = np.diff(indptr).astype(float)
        degree[loops(part, layout.first)] += 2
        return Level(layout.splits, (indptr, others, NO_WEIGHTS), degree)
    both = as_csr(part, layout.size, strengths(part))
    if outward is not None:
        both = both + as_csr(outward, layout.size, strengths(outward))
    indptr, others = offsets(np.diff(both.indptr)), both.indices.astype(np.uint32, copy=False)
    looped, degree = others == np.repeat(layout.positions(), np.diff(both.indptr)), both.sum(axis=1)
    if not looped.any():
        return Level(layout.splits, (indptr, others, both.data), degree)
    if outward is None:  # else the sum has counted a loop at both its ends
        degree[others[looped] - layout.first] += both.data[looped]
    indptr, others, weights = keep_edges(indptr, ~looped, others, both.data)
    return Level(layout.splits, (indptr, others, weights), degree)


async def number_groups(layout: Layout, roots: np.ndarray) -> tuple[np.ndarray, int]:
    """Each row's group, counted from 0, given a position in it; and how many groups there are."""
    leading = roots == layout.positions()
    numbers = await Layout.of_rows(layout.peer, int(np.count_nonzero(leading)))
    own = np.cumsum(leading, dtype=np.uint32) + np.uint32(numbers.first) - leading
    return await layout.gather(own, roots), numbers.size


async def group_rows(
    halo: Halo, edges: Edges, degree: np.ndarray, groups: np.ndarray, count: int
) -> list[np.ndarray]:
    """This partition's share of each group: rising groups, degrees, and edges to other groups.

    `edges` lead to the halo's local numbers.
    """
    keys, merged = merge_rows(groups, edges, await halo.ghosted(groups), count)
    return [keys, np.bincount(locate(keys, groups), degree).astype(float), *merged]


async def contract(peer: Peer, shares: list[np.ndarray], count: int, grain: int) -> Level:
    """The graph of `count` groups. It empties `shares`, from `group_rows`, to free their memory.

    A partition gets at least `grain` vertices and edges, or else none.
    """
    bins = max(1, min(count, BINS * peer.count))
    binned = shares[0].astype(np.int64) * bins // max(1, count)
    work = np.cumsum(await peer.sum(np.bincount(binned, np.diff(shares[2]) + 1, bins)))
    del binned
    busy = min(peer.count, 1 + int(work[-1]) // grain)
    cuts = np.searchsorted(work, work[-1] * np.arange(1, busy) / busy) + 1
    ends = [0, *(-(-cuts * count // bins)).tolist(), count]
    layout = Layout(peer, [ends[-(-p * busy // peer.count)] for p in range(peer.count + 1)])
    nothing, sending = [c[:0].copy() for c in shares], peer.exchange(_parcels(layout, *shares))
    shares.clear()
    inbox = [nothing, *(await sending).values()]
    keys, degrees, lengths, others, weights = map(np.concatenate, zip(*inbox, strict=True))
    del inbox
    _, edges = merge_rows(keys, (offsets(lengths), others, weights), None, count)
    degree = np.bincount(keys - layout.first, degrees, layout.rows).astype(float)
    return Level(layout.splits, edges, degree)


def _parcels(
    layout: Layout, keys: np.ndarray, degrees: np.ndarray, indptr: np.ndarray, *edges: np.ndarray
) -> dict[int, tuple[np.ndarray, ...]]:
    """Copies, so that each can be freed as soon as it has been sent."""
    parcels = {}
    for owner, run in layout.runs(keys).items():
        ends = indptr[run.start : run.stop + 1]
        theirs = (column[ends[0] : ends[-1]].copy() for column in edges)
        parcels[owner] = keys[run].copy(), degrees[run].copy(), np.diff(ends), *theirs
    return parcels


def merge_rows(
    keys: np.ndarray, edges: Edges, groups: np.ndarray | None, count: int
) -> tuple[np.ndarray, Edges]:
    """Add up the rows of each key, without loops. Gives the rising keys, and their edges.

    An edge leads to one of `count` keys: the entry of `groups` at its end, or else that end itself.
    """
    indptr, others, weights = edges
    if groups is not None:
        others = groups.take(others)
    order = keys.astype(np.uint64) << 32 | np.arange(len(keys), dtype=np.uint64)
    order.sort()
    names = np.zeros(0, np.uint32)
    if count > len(others):  # an entry for each key would be more than this partition's share
        names, others = renumber(others)
    distinct, lengths, others, weights = _add_rows(order, (indptr, others, weights), names, count)
    return distinct, (offsets(lengths), others, weights)


@jit
def _add_rows(
    order: np.ndarray, edges: Edges, names: np.ndarray, count: int
) -> tuple[np.ndarray, ...]:
    """`order` has each row below its key. The edges lead to keys, or to indices of any `names`."""
    indptr, columns, weights = edges
    others, sums = empty(len(columns) + 1, np.uint32), empty(len(columns) + 1, np.float64)
    keys, lengths = empty(len(order), np.uint32), empty(len(order), np.uint32)
    width = len(names) if count > len(columns) else count
    # Of each column, its place in `others` from 1 up. Those of earlier keys are up to `start`.
    places, size, start, found = zeros(width, indptr.dtype), np.uint64(0), np.uint64(0), 0
    for index in range(len(order)):
        key, row = np.uint32(order[index] >> _32), np.uint32(order[index])
        prefetch(indptr, np.uint32(order[min(index + 2 * AHEAD, len(order) - 1)]))
        prefetch(columns, indptr[np.uint32(order[min(index + AHEAD, len(order) - 1)])])
        if not found or key != keys[found - 1]:
            keys[found], start = key, size
            found += 1
        for edge in range(indptr[row], indptr[row + _1]):
            column, weight = columns[edge], weights[edge] if len(weights) else 1.0
            name = names[column] if len(names) else column
            # Without branches, which would be guessed wrong. A loop's place is used again.
            known = places[column] > start
            place = np.uint64(places[column]) - _1 if known else size
            sums[size] = 0.0
            others[place], sums[place] = name, sums[place] + weight
            places[column] = (place + _1) * np.uint64(name != key)
            size += np.uint64(not known) * np.uint64(name != key)
        lengths[found - 1] = size - start
    return keys[:found].copy(), lengths[:found], others[:size], sums[:size]
