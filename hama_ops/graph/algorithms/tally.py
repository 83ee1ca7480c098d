"""Adds up a vertex's edges by the label at their other end, in a hash table that fits the cache."""

from __future__ import annotations

from typing import Any

import numpy as np

from hama_ops.kernels.jit import jit

Table = tuple[np.ndarray, np.ndarray, np.ndarray]  # slots, and the distinct labels with their sums


def table_for(indptr: np.ndarray) -> Table:
    widest = int(np.diff(indptr).max(initial=0))
    return np.empty(4 * widest + 2, np.int64), np.empty(widest, np.uint64), np.empty(widest)


@jit
def tally(others: np.ndarray, amounts: np.ndarray, labels: np.ndarray, table: Table) -> int:
    """Fill the table, in the order in which labels first appear. Returns how many there are."""
    slots, found, sums = table
    bits, count = 1, 0
    while 1 << bits < 2 * len(others):
        bits += 1
    for index in range(1 << bits):
        slots[index] = -1
    for edge, other in enumerate(others):
        label = np.uint64(labels[other])
        slot: Any = np.int64(label * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits))
        while slots[slot] >= 0 and found[slots[slot]] != label:
            slot = (slot + 1) & ((1 << bits) - 1)
        if slots[slot] < 0:
            slots[slot], found[count], sums[count] = count, label, 0.0
            count += 1
        sums[slots[slot]] += amounts[edge]
    return count
