"""Distributed vectors with ghosts: copies of the entries that a partition reads and others own.

A `Halo` is PETSc's star forest (Zhang et al., 2022). A vector is a NumPy array in the halo's local
numbering, which keeps the order of positions: lower ghosts, the partition's own entries, higher
ghosts. So sorted rows stay sorted, and a kernel needs to know only `halo.owned`.

    halo = await Halo.of(layout, columns)
    columns = halo.local(columns)
    x = await halo.vector(np.float64)
    x[halo.owned] = ...
    await halo.update(x)  # now x[columns] can be read

Where a worker's partitions would hold most of a vector between them, they share one array as long
as the whole of it. Local numbers are then positions, so nothing is renumbered, or copied within a
worker. The backing changes no result.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Awaitable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from hama_ops.engines.bsp.member import Member, Request
from hama_ops.kernels.positions import distinct, locate
from hama_ops.parallel.layout import Layout

Index = slice | np.ndarray
Entries = tuple[int, Index]  # which of a member's partitions, and where in its vector
RUN_DENSITY = 0.75  # above this share of a range, taking all of it beats picking entries
CRAMPED_DENSITY = 0.25  # where memory is short: a list of entries costs 8 bytes each, at both ends


class Halo:
    """One partition's side of it. All partitions must await each call."""

    def __init__(self, layout: Layout, needs: np.ndarray, shared: bool) -> None:
        self.layout = layout
        self.shared = shared
        self.size, self.owned = layout.size, slice(layout.first, layout.stop)
        self._needs = needs
        self._readers: dict[int, Index] | None = None
        self._routes: Routes | None = None
        self._spares: list[np.ndarray] = []
        if not shared:
            runs = _runs_by_owner(layout, needs) | {layout.peer.index: self.owned}
            pieces = {owner: _listed(runs[owner], layout.size) for owner in sorted(runs)}
            self._positions = np.concatenate(list(pieces.values()))
            self._needs, self.size = needs[:0].copy(), len(self._positions)
            self._ghosts = dict(layout.runs(self._positions))
            self._ghosts.pop(layout.peer.index, None)
            start = sum(len(piece) for owner, piece in pieces.items() if owner < layout.peer.index)
            self.owned = slice(start, start + layout.rows)

    @classmethod
    async def of(cls, layout: Layout, needs: np.ndarray) -> Halo:
        """`needs` holds the positions that this partition reads, in any order and with repeats."""
        return cls(layout, needs, await should_share(layout, needs))

    def local(self, positions: np.ndarray) -> np.ndarray:
        """The local number of each needed or owned position. It may be the array itself."""
        return positions if self.shared else locate(self._positions, positions)

    def positions(self, local: np.ndarray) -> np.ndarray:
        """The inverse of `local`."""
        return local if self.shared else self._positions[local]

    async def resident(self) -> tuple[int, int]:
        """A range of local numbers whose owners all use this partition's arrays."""
        here, splits = (await self.layout.peer.placement()).partitions, self.layout.splits
        if self.shared and here[-1] - here[0] < len(here):
            return splits[here[0]], splits[here[-1] + 1]
        return self.owned.start, self.owned.stop

    async def vector(self, dtype: Any, *width: int, fill: float = 0) -> np.ndarray:
        """A vector, or `width` of them side by side. Write only to `[owned]`."""
        shape = self.size, *width
        make = partial(np.full, shape, fill, dtype) if fill else partial(np.zeros, shape, dtype)
        return await self.layout.peer.shared(make) if self.shared else make()

    async def update(self, vector: np.ndarray) -> None:
        """Copy the owners' entries of a `vector` to their ghosts.

        Others may read it from here on: await some other call before writing to it again.
        """
        self._routes = self._routes or await self._plan()
        await Request(
            _update, (self._routes, vector if self.shared else vector[self.owned], vector)
        )

    async def ghosted(self, owned: np.ndarray) -> np.ndarray:
        """A new, updated vector with these entries of the partition's own."""
        vector = await self.vector(owned.dtype, *owned.shape[1:])
        vector[self.owned] = owned
        await self.update(vector)
        return vector

    async def spread(self, owned: np.ndarray) -> np.ndarray:
        """`ghosted`, for loops: it reuses its arrays, so is readable only until the next call."""
        spares = self._spares
        if not spares or (spares[0].dtype, spares[0].shape[1:]) != (owned.dtype, owned.shape[1:]):
            spares[:] = [
                await self.vector(owned.dtype, *owned.shape[1:]) for _ in range(1 + self.shared)
            ]
        spares.reverse()  # a slower partition may still be reading the last shared one
        spares[0][self.owned] = owned
        await self.update(spares[0])
        return spares[0]

    def reduce(self, terms: np.ndarray, combine: np.ufunc = np.add) -> Awaitable[np.ndarray]:
        """The partition's own entries of `terms`, combined with their ghosts in partition order.

        `terms` is an array of `size` rows that is the caller's alone, unlike a `vector`. Entries
        that the partition does not need must be neutral to `combine`.
        """
        # Copied before the wait, so that each partition's `terms` can go.
        parcels = {owner: terms[index].copy() for owner, index in self._ghosts.items()}
        return self._reduce(terms[self.owned].copy(), parcels, combine)

    async def _reduce(self, total: np.ndarray, parcels: Any, combine: np.ufunc) -> np.ndarray:
        readers = await self._find_readers()
        for reader, terms in (await self.layout.peer.exchange(parcels)).items():
            if isinstance(rows := readers[reader], slice):
                combine(total[rows], terms, out=total[rows])
            else:
                total[rows] = combine(total.take(rows, 0), terms)
        return total

    def send(self, local: np.ndarray, *columns: np.ndarray) -> Awaitable[list[np.ndarray]]:
        """`Layout.send`, to the owners of these local numbers."""
        return self.layout.send(self.positions(local), *columns)

    @cached_property
    def _ghosts(self) -> dict[int, Index]:
        """By owner, the local numbers of its entries. A shared backing seldom needs them."""
        return _runs_by_owner(self.layout, self._needs)

    async def _find_readers(self) -> dict[int, Index]:
        """By partition, which of this one's rows it has ghosts of."""
        if self._readers is None:
            wanted = {}
            for owner, index in self._ghosts.items():
                run = index if self.shared else _as_run(self._positions[index])
                first = self.layout.splits[owner]
                wanted[owner] = (
                    slice(run.start - first, run.stop - first)
                    if isinstance(run, slice)
                    else run - first
                )
            self._readers = await self.layout.peer.exchange(wanted)
        return self._readers

    async def _plan(self) -> Routes:
        peer = self.layout.peer
        if not self.shared:
            return await Request(_plan_local, (await self._find_readers(), self._ghosts))
        if (await peer.placement()).workers == 1:
            return Routes()
        # Marked in each partition's own turn, as `needs` may have to be read from disk.
        needed = await self.vector(bool)
        needed[self._needs] = True
        density = CRAMPED_DENSITY if peer.cramped else RUN_DENSITY
        return await Request(_plan_shared, (self.layout.splits, needed, density))


async def should_share(layout: Layout, needs: np.ndarray, bytes_each: int = 8) -> bool:
    """Whether a whole vector on each worker is shorter than its partitions' own vectors together,
    or at most twice as long and small against the memory limit."""
    workers, small = (await layout.peer.placement()).workers, await layout.is_small(bytes_each)
    if workers <= 1 + small:
        return True
    if layout.peer.cramped and await layout.is_small(bytes_each / 4):
        return True  # renumbering would copy what is on disk
    ghosts = sum(_length(run) for run in _runs_by_owner(layout, needs).values())
    return (layout.size + await layout.peer.sum(ghosts)) * (1 + small) >= workers * layout.size


def _runs_by_owner(layout: Layout, needs: np.ndarray) -> dict[int, Index]:
    """The needed positions of each other partition."""
    rising = distinct(needs)
    runs = layout.runs(rising).items()
    return {owner: _as_run(rising[run]) for owner, run in runs if owner != layout.peer.index}


def _as_run(rising: np.ndarray, density: float = RUN_DENSITY) -> Index:
    start, stop = int(rising[0]), int(rising[-1]) + 1
    return slice(start, stop) if len(rising) >= density * (stop - start) else rising


def _length(index: Index) -> int:
    return index.stop - index.start if isinstance(index, slice) else len(index)


def _listed(index: Index, size: int) -> np.ndarray:
    dtype = np.uint32 if size < 2**32 else np.int64
    if isinstance(index, slice):
        return np.arange(index.start, index.stop, dtype=dtype)
    return index.astype(dtype, copy=False)


@dataclass
class Routes:
    """What one member does in an update, for all its partitions."""

    copies: list[tuple[Entries, Entries]] = field(default_factory=list)  # from, to
    sends: dict[int, list[Entries]] = field(default_factory=lambda: defaultdict(list))  # by rank
    receives: dict[int, list[Entries]] = field(default_factory=lambda: defaultdict(list))


async def _plan_local(member: Member, values: list[Any]) -> list[Routes]:
    """Both ends list the entries of a message by owner, and then by reader."""
    routes, slots = Routes(), {index: slot for slot, index in enumerate(member.partitions)}
    for owner, rank in enumerate(member.owners):
        if rank != member.rank:
            for slot, (_, ghosts) in enumerate(values):
                if owner in ghosts:
                    routes.receives[rank].append((slot, ghosts[owner]))
            continue
        for reader, index in values[slots[owner]][0].items():
            if reader in slots:
                ghosts = values[slots[reader]][1]
                routes.copies.append(((slots[owner], index), (slots[reader], ghosts[owner])))
            else:
                routes.sends[member.owners[reader]].append((slots[owner], index))
    return [routes] * len(values)


async def _plan_shared(member: Member, values: list[Any]) -> list[Routes]:
    (splits, needed, density), routes = values[0], Routes()
    spans: list[list[int]] = []  # of consecutive partitions of one rank
    for rank, start, stop in zip(member.owners, splits, splits[1:], strict=False):
        if spans and spans[-1][0] == rank:
            spans[-1][2] = stop
        else:
            spans.append([rank, start, stop])
    for rank, start, stop in spans:
        if rank != member.rank and needed[start:stop].any():
            run = _as_run(np.flatnonzero(needed[start:stop]) + start, density)
            routes.receives[rank].append((0, run))
    routes.sends = await member.collectives.deliver(routes.receives)
    return [routes] * len(values)


async def _update(
    member: Member, values: list[tuple[Routes, np.ndarray, np.ndarray]]
) -> list[None]:
    """Each partition gives the array that routes read from, and the one that they write to."""

    def read(slot: int, index: Index) -> np.ndarray:
        vector = values[slot][1]
        return vector[index] if isinstance(index, slice) else vector.take(index, 0)

    routes = values[0][0]
    for source, (slot, index) in routes.copies:
        values[slot][2][index] = read(*source)
    sends = {rank: [read(*entries) for entries in route] for rank, route in routes.sends.items()}
    arrived = await member.links.swap(sends, list(routes.receives))
    for route, pieces in zip(routes.receives.values(), arrived, strict=True):
        for (slot, index), piece in zip(route, pieces, strict=True):
            values[slot][2][index] = piece
    return [None] * len(values)
