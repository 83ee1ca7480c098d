"""Disjoint sets of positions: within an array that threads may share, and across partitions.

A forest holds how far below each item its parent is, so a zeroed array has every item alone, and
the root of a set is its lowest item.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from hama_ops.graph.part import Edges
from hama_ops.kernels.intrinsics import compare_and_swap, empty, prefetch, zeros
from hama_ops.kernels.jit import inline, jit
from hama_ops.kernels.positions import distinct, locate, renumber
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.layout import Layout, replicate

BLOCK = 256  # edges
FEW_PAIRS = 1 << 17  # every worker joins this many sooner than one more round would end


@inline
def _root(forest: np.ndarray, item: Any) -> Any:
    """Halves the path on the way. Any ancestor is a right parent, so threads need no lock."""
    at = np.uint64(item)
    while True:
        step = forest[at]
        if not step:
            return at
        further = forest[at - step]
        if further:
            forest[at] = step + further
        at -= step + further


@inline
def unite(forest: np.ndarray, left: Any, right: Any) -> bool:
    """Returns whether this call joined two sets."""
    while True:
        low, high = _root(forest, left), _root(forest, right)
        if low == high:
            return False
        if compare_and_swap(forest, max(low, high), 0, max(low, high) - min(low, high)):
            return True


@jit
def roots(forest: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Replace the items by their roots."""
    for index in range(len(items)):
        items[index] = _root(forest, items[index])
    return items


async def pieces(halo: Halo, edges: Edges, colours: np.ndarray) -> np.ndarray:
    """For each row, the lowest position that it reaches through vertices of its own colour.

    `edges` lead to the halo's local numbers, and each is at both its ends.
    """
    layout, peer = halo.layout, halo.layout.peer
    colours, forest = await halo.ghosted(colours), await halo.vector(np.uint32)
    own = await halo.resident()
    pairs = halo.positions(_unite_alike(edges, halo.owned.start, own, colours, forest))
    await peer.shared(tuple)  # waits for the others that write to this forest
    items = np.arange(halo.owned.start, halo.owned.stop, dtype=np.uint32)
    labels = halo.positions(roots(forest, items))
    if halo.shared and (await peer.placement()).workers == 1:  # there is one forest
        return labels
    del colours, forest, items
    pairs = (await layout.gather(labels, pairs.ravel())).reshape(-1, 2)
    trees, members = renumber(labels)
    return (await merge(layout, trees, pairs)).take(members)


@jit
def _unite_alike(
    edges: Edges, first: int, own: tuple[int, int], colours: np.ndarray, forest: np.ndarray
) -> np.ndarray:
    """Returns the edges into other forests than that of the range `own`, which the caller joins."""
    indptr, others, _ = edges
    pairs, count = empty((len(others), 2), np.uint32), 0  # unused pages cost nothing
    lower = empty(BLOCK + 1, np.uint32)
    for row in range(len(indptr) - 1):
        item, start, stop = np.uint64(first + row), indptr[row], int(np.int64(indptr[row + 1]))
        for block in range(start, stop, BLOCK):
            size = np.uint64(0)  # listed without a branch, so that the reads of colours overlap
            for edge in range(np.uint64(block), np.uint64(min(block + BLOCK, stop))):
                other = min(np.uint64(others[edge]), item)
                lower[size] = other
                size += np.uint64((colours[other] == colours[item]) & (other < item))
                prefetch(forest, other)
            for index in range(size):
                if unite(forest, item, lower[index]) and not own[0] <= lower[index] < own[1]:
                    pairs[count, 0], pairs[count, 1] = item, lower[index]
                    count += 1
    return pairs[:count].copy()


async def merge(layout: Layout, labels: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Each label's lowest equal, where the `pairs` of all partitions say which positions are equal.

    In a round each position hooks to the lowest that it is paired with, and pointers jump to their
    roots (Shiloach and Vishkin, 1982). The number of rounds is logarithmic.
    """
    peer = layout.peer
    while count := await peer.sum(len(pairs := _stars(pairs))):
        if count <= FEW_PAIRS:
            highs, lows = (await replicate(peer, pairs, lambda p: _stars(np.concatenate(p)))).T
            found = locate(highs.copy(), labels).clip(max=len(highs) - 1)
            return np.where(highs[found] == labels, lows[found], labels)
        rows, lows = await layout.send(pairs[:, 0].copy(), pairs[:, 1])
        parents = layout.positions()
        np.minimum.at(parents, rows, lows)
        rows = distinct(rows)
        while await peer.sum(len(rows)):
            above = await layout.fetch(parents, lows := parents[rows])
            parents[rows], rows = above, rows[above != lows]
        pairs = (await layout.fetch(parents, pairs.ravel())).reshape(-1, 2)
        labels = await layout.fetch(parents, labels)
        del parents, lows
        await peer.tick()
    return labels


def _stars(pairs: np.ndarray) -> np.ndarray:
    """The fewest pairs that make the same sets: each position, rising, with the lowest of its."""
    return _span(*renumber(pairs.ravel())) if len(pairs) else pairs


@jit
def _span(positions: np.ndarray, ends: np.ndarray) -> np.ndarray:
    forest, count = zeros(len(positions), np.uint32), 0
    for index in range(0, len(ends), 2):
        count += unite(forest, ends[index], ends[index + 1])
    stars, count = empty((count, 2), np.uint32), 0
    for item, position in enumerate(positions):
        if forest[item]:
            stars[count, 0], stars[count, 1] = position, positions[_root(forest, item)]
            count += 1
    return stars
