"""The patterns in which a gang's members talk. Each also agrees on whether the epoch is over.

A few members talk directly, which takes the fewest steps. More go through a tree, so that the
messages of a reduction grow with the members, and not with their square. Members of a tree
that followed different patterns would wait for ever, so users' programs first agree on each call.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from hama_ops.runtime.links import Links

FEW = 3
FAN = 4


class Collectives:
    def __init__(self, links: Links, rank: int, size: int, late: Callable[[], bool]) -> None:
        self.time_is_up: bool | None = None  # as the last pattern found: is any member `late`?
        self._links = links
        self._rank = rank
        self._size = size
        self._late = late

    async def gather(self, own: Any) -> list[Any]:
        """Every member's value, by rank, in log2(members) rounds (Bruck et al., 1997)."""
        rank, size = self._rank, self._size
        known = [(self._late(), own)]  # of the ranks from ours upward
        while (have := len(known)) < size:
            sends = {(rank - have) % size: known[: size - have]}
            [more] = await self._links.swap(sends, [(rank + have) % size])
            known += more
        self.time_is_up = any(late for late, _ in known)
        return [known[other - rank][1] for other in range(size)]

    async def reduce(self, own: Any, fold: Callable[[list[Any]], Any]) -> Any:
        """`fold` of every member's value, by rank."""
        if self._size <= FEW:
            return fold(await self.gather(own))
        return await self._consult(own, lambda values: [fold(values)] * self._size)

    async def barrier(self) -> None:
        await self.reduce(None, len)

    async def deliver(self, parcels: Mapping[int, Any]) -> dict[int, Any]:
        """Give each parcel to its rank. Returns those for this member, by rank; none is None."""
        targets = [rank for rank in parcels if rank != self._rank]
        if self._size <= FEW:  # an empty message costs less than finding out who has none
            targets = senders = [rank for rank in range(self._size) if rank != self._rank]
            late = self._late()
        else:
            senders = await self._consult(targets, _senders)
            late = bool(self.time_is_up)
        heard = await self._links.swap({r: (late, parcels.get(r)) for r in targets}, senders)
        self.time_is_up = late or any(theirs for theirs, _ in heard)
        arrived = {rank: parcel for rank, (_, parcel) in zip(senders, heard, strict=True)}
        arrived[self._rank] = parcels.get(self._rank)
        return {rank: arrived[rank] for rank in sorted(arrived) if arrived[rank] is not None}

    async def _consult(self, own: Any, decide: Callable[[list[Any]], list[Any]]) -> Any:
        """Rank 0 gets every member's value, and `decide` gives it an answer for each."""
        rank, size, swap = self._rank, self._size, self._links.swap
        steps = [FAN**level for level in range(size.bit_length()) if FAN**level < size]

        def children(step: int) -> range:
            below = range(rank + step, min(rank + FAN * step, size), step)
            return below if rank % (FAN * step) == 0 else range(0)

        def parent(step: int) -> list[int]:
            above = rank - rank % (FAN * step)
            return [above] if rank % step == 0 and above != rank else []

        known = [(self._late(), own)]  # of the ranks from ours upward
        for step in steps:
            for more in await swap(dict.fromkeys(parent(step), known), children(step)):
                known += more
        late = any(theirs for theirs, _ in known)
        answers = decide([value for _, value in known]) if rank == 0 else []
        for step in reversed(steps):
            sends = {c: (late, answers[c - rank : c - rank + step]) for c in children(step)}
            if heard := await swap(sends, parent(step)):
                [(late, answers)] = heard
        self.time_is_up = late
        return answers[0]


def _senders(targets: list[list[int]]) -> list[list[int]]:
    senders: list[list[int]] = [[] for _ in targets]
    for sender, theirs in enumerate(targets):
        for target in theirs:
            senders[target].append(sender)
    return senders
