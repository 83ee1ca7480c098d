"""Undirected graphs inside a loop, and the smaller ones that have a vertex for each group."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hama_ops.engines.bsp import Peer
from hama_ops.graph.adjacency import as_csr, keep_edges, strengths
from hama_ops.graph.part import NO_WEIGHTS, Edges, Part, offsets
from hama_ops.kernels.jit import jit
from hama_ops.kernels.positions import locate, renumber
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.layout import Layout, Splits

GRAIN = 1 << 17  # vertices and edges for each partition of a smaller graph, at least


class Level(NamedTuple):
    """A partition's rows. Each edge is at both its ends, and loops show only in `degree`."""

    splits: Splits
    edges: Edges
    degree: np.ndarray


def undirected(layout: Layout, part: Part, outward: Part | None, weighted: bool) -> Level:
    """With weights, all the edges between two vertices add up. Without, they count once."""
    both = as_csr(part, layout.size, strengths(part) if weighted else None)
    if outward is not None:
        both = both + as_csr(outward, layout.size, strengths(outward) if weighted else None)
    indptr, others = offsets(np.diff(both.indptr)), both.indices.astype(np.uint32, copy=False)
    loops = others == np.repeat(layout.positions(), np.diff(both.indptr))
    degree = both.sum(axis=1) if weighted else np.diff(indptr).astype(float)
    if not loops.any():
        return Level(layout.splits, (indptr, others, both.data if weighted else NO_WEIGHTS), degree)
    if outward is None or not weighted:  # else the sum has counted a loop at both its ends
        degree[others[loops] - layout.first] += both.data[loops] if weighted else 1
    indptr, others, weights = keep_edges(indptr, ~loops, others, both.data)
    return Level(layout.splits, (indptr, others, weights if weighted else NO_WEIGHTS), degree)


async def number_labels(layout: Layout, labels: np.ndarray) -> tuple[np.ndarray, int]:
    """The labels, which are positions, counted from 0 without gaps; and how many there are."""
    present, indices = renumber(labels)
    used = np.zeros(layout.rows, bool)
    used[(await layout.send(present))[0]] = True
    numbers = await Layout.of_rows(layout.peer, int(np.count_nonzero(used)))
    own = np.cumsum(used, dtype=np.uint32) + np.uint32(numbers.first) - used
    return (await layout.fetch(own, present)).take(indices), numbers.size


async def group_rows(halo: Halo, level: Level, groups: np.ndarray) -> list[np.ndarray]:
    """This partition's share of each group: rising groups, degrees, and edges to other groups."""
    (indptr, others, weights), ghosted = level.edges, await halo.ghosted(groups)
    keys, *edges = _merge_rows(groups, (indptr, ghosted.take(halo.local(others)), weights))
    return [keys, np.bincount(locate(keys, groups), level.degree).astype(float), *edges]


async def contract(peer: Peer, shares: list[np.ndarray], count: int) -> Level:
    """The graph of `count` groups. It empties `shares`, from `group_rows`, to free their memory.

    A small graph goes to few partitions, since those see each other's changes only late.
    """
    busy = min(peer.count, 1 + await peer.sum(len(shares[0]) + len(shares[3])) // GRAIN)
    layout = Layout(
        peer, [-(-p * busy // peer.count) * count // busy for p in range(peer.count + 1)]
    )
    nothing, sending = [c[:0].copy() for c in shares], peer.exchange(_parcels(layout, *shares))
    shares.clear()
    inbox = [nothing, *(await sending).values()]
    keys, degrees, lengths, others, weights = map(np.concatenate, zip(*inbox, strict=True))
    del inbox
    _, indptr, others, weights = _merge_rows(keys, (offsets(lengths), others, weights))
    degree = np.bincount(keys - layout.first, degrees, layout.rows).astype(float)
    return Level(layout.splits, (indptr, others, weights), degree)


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


def _merge_rows(keys: np.ndarray, edges: Edges) -> tuple[np.ndarray, ...]:
    """Add up the rows of each key, without loops. Gives the rising keys, and their edges."""
    distinct, places = renumber(keys)
    order = places.astype(np.uint64) << 32 | np.arange(len(keys), dtype=np.uint64)
    order.sort()
    columns, compact = renumber(edges[1])
    lengths, *merged = _add_rows(distinct, order, columns, (edges[0], compact, edges[2]))
    return distinct, offsets(lengths), *merged


@jit
def _add_rows(
    keys: np.ndarray, order: np.ndarray, columns: np.ndarray, edges: Edges
) -> tuple[np.ndarray, ...]:
    """`order` has each row below its key's index, and the edges lead to indices of `columns`."""
    indptr, compact, weights = edges
    others, sums = np.empty(len(compact), np.uint32), np.empty(len(compact))
    lengths, ends = np.zeros(len(keys), np.uint32), np.zeros(len(columns), np.int64)
    count = 0
    for item in order:
        key, row = item >> np.uint64(32), np.uint32(item)
        start = count - lengths[key]
        for edge in range(indptr[row], indptr[row + 1]):
            column, weight = compact[edge], weights[edge] if len(weights) else 1.0
            if ends[column] > start:  # the key's row has this column already
                sums[np.uint64(ends[column] - 1)] += weight
            elif columns[column] != keys[key]:
                others[count], sums[count] = columns[column], weight
                ends[column] = count = count + 1
        lengths[key] = count - start
    return lengths, others[:count], sums[:count]
