"""A partition's handle on the rest of its loop."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from hama_ops.engines.bsp.collectives import merge_subtrees
from hama_ops.engines.bsp.member import Member, Request, State, Tick
from hama_ops.errors import InputError


class Placement(NamedTuple):
    """Where a loop runs. It may choose how data is held, but must not change a result."""

    workers: int
    memory: float  # the lowest limit of any of them
    partitions: list[int]  # those on this worker


class Peer:
    """One of `count` partitions. What it sends belongs to the receivers: it must not change it."""

    def __init__(
        self, index: int, count: int, restored: State | None, cramped: bool = False
    ) -> None:
        self.index = index
        self.count = count
        self.restored = restored  # the state to go on from, or None at a fresh start
        self.cramped = cramped  # the partitions do not all fit in memory
        self.supersteps = 0  # since this start
        self._placement: Placement | None = None
        self._outbox: dict[int, list[Any]] = defaultdict(list)

    def tick(
        self,
        state: State | Callable[[], State | None] | None = None,
        fraction: float | None = None,
        *,
        final: bool = False,
        **figures: float,
    ) -> Awaitable[None]:
        """End a superstep: the one point at which a loop reports, pauses or is saved.

        `state` is all that the program needs to go on from here, or None if it cannot. It may
        also be a function that gives that, which is called only when the state is really saved.
        `fraction` and `figures`, from partition 0, are shown as progress. `final` says that the
        program is about to give up at its limit: the state is kept for a run with a higher one.
        """
        self.supersteps += 1
        return Request(Member.tick, Tick(state, fraction, figures, final))

    def barrier(self) -> Awaitable[Any]:
        return Request(_barrier, None)

    def all_gather(self, value: Any) -> Awaitable[list[Any]]:
        """Every partition's value, in partition order."""
        return Request(_all_gather, value)

    def all_reduce(self, value: Any, combine: Callable[[Any, Any], Any]) -> Awaitable[Any]:
        """The values, joined by an associative `combine` in an order that no cluster changes."""
        return Request(_all_reduce, (value, combine))

    def sum(self, value: Any) -> Awaitable[Any]:
        """The sum of numbers or arrays. Tuples are summed item by item."""
        return self.all_reduce(value, _add_items if type(value) is tuple else operator.add)

    def max(self, value: Any) -> Awaitable[Any]:
        return self.all_reduce(value, np.maximum)

    def min(self, value: Any) -> Awaitable[Any]:
        return self.all_reduce(value, np.minimum)

    def exchange(self, parcels: Mapping[int, Any]) -> Awaitable[dict[int, Any]]:
        """Give each parcel to its partition. Returns those for this one, by rising sender."""
        for target in parcels:
            if target not in range(self.count):
                raise InputError(f"there is no partition {target!r}: the loop has {self.count}")
        return Request(_exchange, parcels)

    def send(self, target: int, message: Any) -> None:
        """Queue a message for the next `sync`."""
        self._outbox[target].append(message)

    async def sync(self) -> list[Any]:
        """Deliver what was sent. Returns this partition's messages, by sender, then as sent."""
        outbox, self._outbox = self._outbox, defaultdict(list)
        return [message for batch in (await self.exchange(outbox)).values() for message in batch]

    def shared(self, make: Callable[[], Any]) -> Awaitable[Any]:
        """One result of `make()` for all the partitions of a worker."""
        return Request(_shared, make)

    async def placement(self) -> Placement:
        self._placement = self._placement or await Request(_placement, None)
        return self._placement


def _add_items(left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(operator.add, left, right))


def _own_copy(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_own_copy, value))
    return value.copy() if isinstance(value, np.ndarray) else value


async def _barrier(member: Member, values: list[None]) -> list[None]:
    await member.collectives.barrier()
    return values


async def _all_gather(member: Member, values: list[Any]) -> list[list[Any]]:
    gathered = member.in_order(await member.collectives.gather(values))
    return [gathered.copy() for _ in values]


async def _all_reduce(member: Member, values: list[Any]) -> list[Any]:
    combine = values[0][1]
    merge = partial(merge_subtrees, combine)
    leaves = [(index, 1, own[0]) for index, own in zip(member.partitions, values, strict=True)]
    subtrees = await member.collectives.reduce(merge(leaves), merge)
    total = reduce(combine, [value for _, _, value in subtrees])
    return [_own_copy(total) for _ in values]


async def _exchange(member: Member, values: list[Mapping[int, Any]]) -> list[dict[int, Any]]:
    bags: dict[int, list[tuple[int, int, Any]]] = defaultdict(list)
    for sender, parcels in zip(member.partitions, values, strict=True):
        for target, parcel in parcels.items():
            bags[member.owners[target]].append((sender, target, parcel))
    inboxes: dict[int, dict[int, Any]] = {index: {} for index in member.partitions}
    arrived = [item for bag in (await member.collectives.deliver(bags)).values() for item in bag]
    for sender, target, parcel in sorted(arrived, key=operator.itemgetter(0)):
        inboxes[target][sender] = parcel
    return list(inboxes.values())


async def _placement(member: Member, values: list[None]) -> list[Placement]:
    return [Placement(member.size, member.memory, member.partitions)] * len(values)


async def _shared(member: Member, values: list[Callable[[], Any]]) -> list[Any]:
    return [values[0]()] * len(values)
