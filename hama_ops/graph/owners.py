"""Within a loop: ways for a partition to reach the owners of other vertices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numba import njit

from hama_ops.engines.bsp import Peer
from hama_ops.graph.part import NO_WEIGHTS
from hama_ops.kernels.jit import jit
from hama_ops.linalg.layout import Splits
from hama_ops.parallel.ids import Ids, concatenate, factorize, take

WAVE = 4  # partitions that give at a time, where memory is short


async def whole(peer: Peer, owned: Any, join: Callable[[list[Any]], Any] = np.concatenate) -> Any:
    """`join` of what every partition gives, computed once on each worker and shared there."""
    pieces = await peer.all_gather(owned)
    return await peer.shared(lambda: join(pieces))


async def deliver(
    peer: Peer, splits: Splits, numbers: np.ndarray, values: np.ndarray = NO_WEIGHTS
) -> tuple[np.ndarray, np.ndarray]:
    """Send numbers in any order, with a float each or none. Returns the rows and floats for us."""
    rows, grouped, ends = np.empty_like(numbers), np.empty_like(values), [0]
    if len(numbers):
        ends = _group(np.array(splits), numbers, values, rows, grouped).tolist()
    parcels = {owner: (rows[run], grouped[run]) for owner, run in _runs(ends)}
    inbox = [*(await peer.exchange(parcels)).values()] or [(rows[:0], grouped[:0])]
    return np.concatenate([r for r, _ in inbox]), np.concatenate([v for _, v in inbox])


async def look_up(peer: Peer, splits: Splits, column: Ids, numbers: np.ndarray) -> Ids:
    """What the owners' columns hold for these numbers."""
    distinct, positions = factorize(numbers.astype(np.int64))
    runs = _runs(np.searchsorted(distinct, splits).tolist())
    asked = await peer.exchange({owner: distinct[run] - splits[owner] for owner, run in runs})
    answers = await peer.exchange({asker: take(column, rows) for asker, rows in asked.items()})
    return take(concatenate([column[:0], *answers.values()]), positions)


async def add_at_owners(
    peer: Peer, splits: Splits, give: Callable[[], tuple[np.ndarray, np.ndarray]], dtype: Any
) -> np.ndarray:
    """For each vertex of this partition, the sum of what all partitions give for its number.

    `give()` returns distinct, rising numbers and their values. The sum is in partition order. Where
    memory is short, the partitions give in waves.
    """
    first = splits[peer.index]
    total = np.zeros(splits[peer.index + 1] - first, dtype)

    def add(parcels: dict[int, Any]) -> None:  # apart, so that no name keeps a parcel alive
        for numbers, values in parcels.values():
            total[numbers - first] += values

    size = WAVE if peer.cramped else peer.count
    for wave in range(0, peer.count, size):
        mine = wave <= peer.index < wave + size
        add(await peer.exchange(_by_owner(splits, *give()) if mine else {}))
    return total


def _by_owner(splits: Splits, numbers: np.ndarray, values: np.ndarray) -> dict[int, Any]:
    runs = _runs(np.searchsorted(numbers, splits).tolist())
    return {owner: (numbers[run], values[run]) for owner, run in runs}


def _runs(ends: Sequence[int]) -> list[tuple[int, slice]]:
    return [(owner, slice(*run)) for owner, run in enumerate(pairwise(ends)) if run[0] < run[1]]


@njit(forceinline=True)
def _owner(splits: np.ndarray, number: int) -> int:
    owner, span = 0, len(splits) - 1
    while span > 1:
        half = span // 2
        owner += half * (splits[owner + half] <= number)
        span -= half
    return owner


@jit
def find_owners(splits: np.ndarray, numbers: np.ndarray, owners: np.ndarray) -> None:
    for index, number in enumerate(numbers):
        owners[index] = _owner(splits, number)


@jit
def _group(
    splits: np.ndarray,
    numbers: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    grouped: np.ndarray,
) -> np.ndarray:
    """A counting sort by owner. Returns where each owner's run starts."""
    owners, ends = np.empty(len(numbers), np.uint16), np.zeros(len(splits) + 1, np.int64)
    owner = 0
    for index, number in enumerate(numbers):
        if not splits[owner] <= number < splits[owner + 1]:  # a row's targets rise, so often it is
            owner = _owner(splits, number)
        owners[index] = owner
        ends[owner + 2] += 1
    for owner in range(len(splits)):
        ends[owner + 1] += ends[owner]
    for index, home in enumerate(owners):
        place = ends[home + 1]
        ends[home + 1] += 1
        rows[place] = numbers[index] - splits[home]
        if len(values):
            grouped[place] = values[index]
    return ends[:-1]
