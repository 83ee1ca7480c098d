"""Sorting, finding and grouping positions: whole numbers from 0 up, in arrays of any integer type.

No scratch array here is longer than a few times its input, however far the positions spread.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from hama_ops.kernels.intrinsics import empty, ones, trailing_zeros, zeros
from hama_ops.kernels.jit import inline, jit

BITMAP_SLACK = 64  # positions within this many times their count are marked, not sorted
_1, _6, _63 = map(np.uint64, (1, 6, 63))  # with a plain integer, numba would make the result signed


def distinct(positions: np.ndarray) -> np.ndarray:
    """The positions in rising order, each once. It is the array itself if that is so already."""
    return positions if is_rising(positions) else _distinct(positions, np.zeros(0, np.uint32))


def renumber(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `distinct` positions, and the index of each position among them."""
    indices = np.empty(len(positions), np.uint32)
    return _distinct(positions, indices) if len(positions) else positions, indices


def _distinct(positions: np.ndarray, indices: np.ndarray) -> np.ndarray:
    low = positions.min()
    if (span := int(positions.max()) - int(low) + 1) <= BITMAP_SLACK * len(positions):
        return rank_in_bitmap(positions, low, span, indices)
    ordered = np.sort(positions)
    table = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    _locate(table, positions, indices)
    return table


@jit
def is_rising(positions: np.ndarray) -> bool:
    index = 1
    while index < len(positions) and positions[index - 1] < positions[index]:
        index += 1
    return index >= len(positions)


@jit
def rank_in_bitmap(values: np.ndarray, low: Any, span: int, ranks: np.ndarray) -> np.ndarray:
    """Returns the distinct values, and sets as many of their `ranks` as there is room for.

    With a bit for each of the `span` values from `low` up, the table fits the cache.
    """
    words, base = zeros(span // 64 + 1, np.uint64), np.uint64(low)
    for index in range(len(values)):
        offset = np.uint64(values[index]) - base
        words[offset >> _6] |= _1 << (offset & _63)
    before, count = empty(len(words), np.uint32), 0
    for index, word in enumerate(words):
        before[index] = count
        count += int(ones(word))
    for index in range(len(ranks)):
        offset = np.uint64(values[index]) - base
        ranks[index] = before[offset >> _6] + ones(
            words[offset >> _6] & (_1 << (offset & _63)) - _1
        )
    found, count = empty(count, values.dtype), 0
    for index, word in enumerate(words):
        while word:
            found[count] = base + np.uint64(64 * index) + trailing_zeros(word)
            word &= word - _1
            count += 1
    return found


def locate(table: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """`np.searchsorted` in a `distinct` table, in about constant time each, and in their type."""
    found = np.zeros_like(positions)
    if len(table):
        _locate(table, positions, found)
    return found


@jit
def _locate(table: np.ndarray, positions: np.ndarray, found: np.ndarray) -> None:
    """Buckets of equal width narrow each search to a few entries."""
    low, high, shift = np.int64(table[0]), np.int64(table[-1]), 0
    while (high - low) >> shift > 2 * len(table):
        shift += 1
    starts = zeros(((high - low) >> shift) + 2, np.uint32)
    for position in table:
        starts[np.uint64((np.int64(position) - low) >> shift) + _1] += 1
    for bucket in range(1, len(starts)):
        starts[bucket] += starts[bucket - 1]
    for index in range(len(found)):
        position = np.int64(positions[index])
        slot = np.uint64((min(max(position, low), high) - low) >> shift)
        at, size = np.uint64(starts[slot]), np.uint64(starts[slot + _1] - starts[slot])
        while size > _1:
            at += (size >> _1) * np.uint64(np.int64(table[at + (size >> _1)]) <= position)
            size -= size >> _1
        found[index] = at + np.uint64(np.int64(table[at]) < position)


@inline
def owner_of(splits: np.ndarray, position: Any) -> int:
    """The last range that starts at or before the position, so never an empty one."""
    owner, span = 0, len(splits) - 1
    while span > 1:
        half = span // 2
        owner += half * (splits[owner + half] <= position)
        span -= half
    return owner


@jit
def group_by_owner(splits: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, ...]:
    """A stable counting sort: the order, the rows at their owners, and each owner's first."""
    owners, starts = empty(len(positions), np.uint16), zeros(len(splits) + 1, np.int64)
    owner = 0
    for index, position in enumerate(positions):
        if not splits[owner] <= position < splits[owner + 1]:  # positions often come in runs
            owner = owner_of(splits, position)
        owners[index] = owner
        starts[owner + 2] += 1
    for owner in range(len(splits)):
        starts[owner + 1] += starts[owner]
    order, rows = empty(len(positions), np.intp), empty(positions.shape, positions.dtype)
    for index, home in enumerate(owners):
        place = np.uint64(starts[home + 1])
        starts[home + 1] += 1
        order[place], rows[place] = index, positions[index] - splits[home]
    return order, rows, starts[:-1]
