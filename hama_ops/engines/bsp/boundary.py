"""Boundary exchange: each worker receives the entries of a split vector that its partitions read.

The partitions of a worker share one array as long as the whole vector, so kernels index it by
global position and nothing is copied inside a process. Pages that no partition touches are never
backed by memory.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hama_ops.engines.bsp.member import Member, Request

Positions = slice | np.ndarray
RUN_DENSITY = 0.75  # above this share of a range, sending all of it beats picking entries


@dataclass(frozen=True)
class Routes:
    """By rank: the positions to send, and those to fill from what arrives."""

    sends: dict[int, list[Positions]]
    receives: dict[int, list[Positions]]


class Boundary:
    def __init__(
        self,
        shared: Callable[[Callable[[], Any]], Awaitable[Any]],
        routes: Routes,
        splits: Sequence[int],
        index: int,
    ) -> None:
        self.owned = slice(splits[index], splits[index + 1])
        self._shared = shared
        self._routes = routes
        self._length = splits[-1]
        self._spares: list[np.ndarray] = []

    def vector(self, dtype: Any, *width: int) -> Awaitable[np.ndarray]:
        """A zeroed vector, or `width` of them side by side. Write only to `[owned]`."""
        return self._shared(lambda: np.zeros((self._length, *width), dtype))

    def refresh(self, vector: np.ndarray) -> Awaitable[None]:
        """Bring the needed entries of a `vector` up to date.

        Others read it from here on: await some other call before writing to it again.
        """
        return Request(_refresh, (self._routes, vector))

    async def spread(self, owned: np.ndarray) -> np.ndarray:
        """A whole vector from each partition's entries, readable until the next `spread`."""
        spares = self._spares
        if not spares or (spares[0].dtype, spares[0].shape[1:]) != (owned.dtype, owned.shape[1:]):
            spares[:] = [await self.vector(owned.dtype, *owned.shape[1:]) for _ in range(2)]
        spares.reverse()  # a slower partition may still be reading the last one
        spares[0][self.owned] = owned
        await self.refresh(spares[0])
        return spares[0]


async def blank_marks(member: Member, lengths: list[int]) -> list[np.ndarray | None]:
    """For the positions that a member's partitions read. A lone member has them all."""
    return [np.zeros(lengths[0], bool) if member.size > 1 else None] * len(lengths)


async def plan_boundary(member: Member, values: list[Any]) -> list[Routes]:
    receives: dict[int, list[Positions]] = defaultdict(list)
    if member.size > 1:
        splits, needed = values[0]
        for owner, start, stop in zip(member.owners, splits, splits[1:], strict=False):
            if owner != member.rank and needed[start:stop].any():
                _add(receives[owner], np.flatnonzero(needed[start:stop]) + start)
    sends = await member.collectives.deliver(receives)
    return [Routes(sends, dict(receives))] * len(values)


def _add(route: list[Positions], positions: np.ndarray) -> None:
    """Append to a route, joining with its last part where that makes one array to send."""
    start, stop = int(positions[0]), int(positions[-1]) + 1
    last = route[-1] if route else None
    if len(positions) < RUN_DENSITY * (stop - start):
        if isinstance(last, np.ndarray):
            route[-1] = np.concatenate([last, positions])
        else:
            route.append(positions)
    elif isinstance(last, slice) and last.stop == start:
        route[-1] = slice(last.start, stop)
    else:
        route.append(slice(start, stop))


async def _refresh(member: Member, values: list[tuple[Routes, np.ndarray]]) -> list[None]:
    routes, vector = values[0]
    sends = {rank: [vector[part] for part in route] for rank, route in routes.sends.items()}
    arrived = await member.links.swap(sends, list(routes.receives))
    for route, pieces in zip(routes.receives.values(), arrived, strict=True):
        for part, piece in zip(route, pieces, strict=True):
            vector[part] = piece
    return [None] * len(values)
