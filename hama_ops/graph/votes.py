"""A row's sums by its neighbours' labels, in a table that stays in the first-level cache.

An array with an entry for every label would miss the cache at each edge. Here a slot's tag holds
the label below the number of the row's turn, so a new row finds the table empty at no cost.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from hama_ops.kernels.intrinsics import zeros
from hama_ops.kernels.jit import inline

LEAST_SLOTS = 2048  # so that the labels of a short row seldom collide
AHEAD = np.uint64(24)  # edges whose labels are asked for early
_1, _32, _LOW = map(np.uint64, (1, 32, 2**32 - 1))
_MIX = np.uint64(0x9E3779B97F4A7C15)


@inline
def slots_for(degree: Any) -> Any:
    """How much of the table a row uses: a power of 2."""
    slots = np.uint64(LEAST_SLOTS)
    while slots < np.uint64(degree) << _1:
        slots <<= _1
    return slots


@inline
def blank_tags(indptr: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A table for any of these rows."""
    most = np.uint64(0)
    for row in rows:
        most = max(most, np.uint64(indptr[row + _1] - indptr[row]))
    return zeros(slots_for(most + _1), np.uint64)


@inline
def claim(tags: np.ndarray, slots: Any, turn: int, label: Any) -> tuple[Any, bool]:
    """The label's slot in this turn, and whether the label had it already."""
    tag, mask = np.uint64(turn + 1) << _32 | label, slots - _1
    slot = label * _MIX >> _32 & mask
    while (tags[slot] ^ tag) - _1 < _LOW:  # another label of this turn
        slot = slot + _1 & mask
    known = tags[slot] == tag
    tags[slot] = tag
    return slot, known
