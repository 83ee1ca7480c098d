"""The patterns in which a gang's members talk. Each also agrees on whether the epoch is over.

A few members talk directly, which takes the fewest steps. More go through a tree, so that the
messages of a reduction grow with the members, and not with their square. Members of a tree
that followed different patterns would wait for ever, so users' programs first agree on each call.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any

from hama_ops.runtime.links import Links

FEW = 3
FAN = 4
Subtree = tuple[int, int, Any]  # the first partition, how many, and their combined value
Merge = Callable[[list[Any]], list[Any]]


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

    async def reduce(self, own: list[Any], merge: Merge) -> list[Any]:
        """Every member's items, by rank. `merge` shortens them at each step up the tree."""
        if self._size <= FEW:
            return merge([item for items in await self.gather(own) for item in items])
        return await self._up_and_down(own, merge, lambda items: [items] * self._size)

    async def barrier(self) -> None:
        await self.reduce([], list)

    async def deliver(self, parcels: Mapping[int, Any]) -> dict[int, Any]:
        """Give each parcel to its rank. Returns those for this member, by rank; none is None."""
        targets = [rank for rank in parcels if rank != self._rank]
        if self._size <= FEW:  # an empty message costs less than finding out who has none
            targets = senders = [rank for rank in range(self._size) if rank != self._rank]
            late = self._late()
        else:
            senders = await self._up_and_down([targets], list, _senders)
            late = bool(self.time_is_up)
        heard = await self._links.swap({r: (late, parcels.get(r)) for r in targets}, senders)
        self.time_is_up = late or any(theirs for theirs, _ in heard)
        arrived = {rank: parcel for rank, (_, parcel) in zip(senders, heard, strict=True)}
        arrived[self._rank] = parcels.get(self._rank)
        return {rank: arrived[rank] for rank in sorted(arrived) if arrived[rank] is not None}

    async def _up_and_down(self, own: list[Any], merge: Merge, decide: Merge) -> Any:
        """Rank 0 gets all members' items, merged, and `decide` gives it an answer for each rank."""
        rank, size, swap = self._rank, self._size, self._links.swap
        steps = [FAN**level for level in range(size.bit_length()) if FAN**level < size]

        def children(step: int) -> range:
            below = range(rank + step, min(rank + FAN * step, size), step)
            return below if rank % (FAN * step) == 0 else range(0)

        def parent(step: int) -> list[int]:
            above = rank - rank % (FAN * step)
            return [above] if rank % step == 0 and above != rank else []

        late, items = self._late(), own
        for step in steps:
            if heard := await swap(dict.fromkeys(parent(step), (late, items)), children(step)):
                late = late or any(theirs for theirs, _ in heard)
                items = merge(items + [item for _, more in heard for item in more])
        answers = decide(items) if rank == 0 else []
        for step in reversed(steps):
            sends = {c: (late, answers[c - rank : c - rank + step]) for c in children(step)}
            if heard := await swap(sends, parent(step)):
                [(late, answers)] = heard
        self.time_is_up = late
        return answers[0]


def merge_subtrees(combine: Callable[[Any, Any], Any], subtrees: list[Subtree]) -> list[Subtree]:
    """Combine siblings in the binary tree over partition numbers, as far as both are present.

    The tree is the same however partitions are dealt to members, and so are the bits.
    """
    merged: list[Subtree] = []
    for first, size, value in sorted(subtrees, key=itemgetter(0)):
        while first & size and merged and merged[-1][0] == first - size and merged[-1][1] == size:
            first, size, value = first - size, 2 * size, combine(merged.pop()[2], value)
        merged.append((first, size, value))
    return merged


def _senders(targets: list[list[int]]) -> list[list[int]]:
    senders: list[list[int]] = [[] for _ in targets]
    for sender, theirs in enumerate(targets):
        for target in theirs:
            senders[target].append(sender)
    return senders
