"""Which partition owns which positions of a distributed vector, and how to reach those owners.

These calls take any positions, and plan nothing. For positions that stay the same from superstep
to superstep, a `Halo` is faster. All partitions must make each call, even with nothing to give.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from hama_ops.engines.bsp import Peer
from hama_ops.kernels.positions import group_by_owner, is_rising, renumber
from hama_ops.parallel.ids import Ids, concatenate, take

Splits = tuple[int, ...]  # 0, the start of each further range, and the length

SMALL_SHARE = 1 / 32  # of a worker's memory limit
FEW = 4  # workers, that may each take all of a vector to read their share of it
WAVE = 4  # partitions that send at a time, where memory is short


class Layout:
    """Partition p owns the positions `splits[p]:splits[p + 1]`, as its rows 0, 1, 2, ..."""

    def __init__(self, peer: Peer, splits: Sequence[int]) -> None:
        self.peer = peer
        self.splits: Splits = tuple(splits)
        self.size = self.splits[-1]
        self.first, self.stop = self.splits[peer.index : peer.index + 2]
        self.rows = self.stop - self.first
        self._splits = np.array(splits, np.int64)

    @classmethod
    async def of_rows(cls, peer: Peer, rows: int) -> Layout:
        """From the number of rows of each partition."""
        return cls(peer, [0, *np.cumsum(await peer.all_gather(rows)).tolist()])

    def positions(self) -> np.ndarray:
        """Those of this partition's rows."""
        return np.arange(self.first, self.stop, dtype=np.uint32 if self.size < 2**32 else np.int64)

    def runs(self, rising: np.ndarray) -> dict[int, slice]:
        """By owner, its run within positions that never fall."""
        return _runs(np.searchsorted(rising, self._splits.astype(rising.dtype)))

    async def is_small(self, bytes_each: float) -> bool:
        """Whether every worker can spare this much for each position of the whole vector."""
        return self.size * bytes_each <= SMALL_SHARE * (await self.peer.placement()).memory

    def parcels(self, positions: np.ndarray, *columns: np.ndarray) -> dict[int, list[np.ndarray]]:
        """By owner, its rows among the positions and its items of each column, in their order."""
        if not len(positions):
            return {}
        order, rows, starts = group_by_owner(self._splits, positions)
        grouped = [rows, *(column.take(order, 0) for column in columns)]
        return {owner: [each[run] for each in grouped] for owner, run in _runs(starts).items()}

    async def send(self, positions: np.ndarray, *columns: np.ndarray) -> list[np.ndarray]:
        """Give the owner of each position its item of each column.

        Returns the rows and the columns that came here, by sender and then as sent.
        """
        sending = self.peer.exchange(self.parcels(positions, *columns))
        nothing = [column[:0].copy() for column in (positions, *columns)]
        del positions, columns
        inbox = list((await sending).values()) or [nothing]
        return inbox[0] if len(inbox) == 1 else list(map(np.concatenate, zip(*inbox, strict=True)))

    async def fetch(self, owned: Ids, positions: np.ndarray) -> Ids:
        """The entries at these positions, of a vector of numbers or ids. Each is sent once."""
        wanted, indices = (positions, None) if is_rising(positions) else renumber(positions)
        runs = self.runs(wanted).items()
        asked = await self.peer.exchange({owner: wanted[run] for owner, run in runs})
        answers = {asker: take(owned, theirs - self.first) for asker, theirs in asked.items()}
        del asked, positions, wanted
        found = concatenate([owned[:0], *(await self.peer.exchange(answers)).values()])
        return found if indices is None else take(found, indices)

    async def gather(self, owned: Ids, positions: np.ndarray) -> Ids:
        """`fetch`, for about as many positions as rows. A small vector is copied whole instead."""
        few = (await self.peer.placement()).workers <= FEW
        if few and isinstance(owned, np.ndarray) and await self.is_small(owned.itemsize):
            return (await replicate(self.peer, owned)).take(positions)
        return await self.fetch(owned, positions)

    async def reduce(
        self,
        owned: np.ndarray,
        give: Callable[[], tuple[np.ndarray, np.ndarray]],
        combine: np.ufunc = np.add,
    ) -> np.ndarray:
        """Combine into `owned`, in partition order, what all partitions give for its positions.

        `give()` returns positions that never fall, and their values. It is a function so that,
        where memory is short, only a few partitions hold theirs at a time.
        """
        peer = self.peer

        def parcels(positions: np.ndarray, values: np.ndarray) -> dict[int, Any]:
            return {o: (positions[run], values[run]) for o, run in self.runs(positions).items()}

        def absorb(inbox: dict[int, Any]) -> None:
            for positions, values in inbox.values():
                combine.at(owned, positions - self.first, values)

        size = WAVE if peer.cramped else peer.count
        for wave in range(peer.count)[::size]:
            absorb(await peer.exchange(parcels(*give()) if 0 <= peer.index - wave < size else {}))
        return owned


async def replicate(peer: Peer, own: Any, join: Callable[[list[Any]], Any] = np.concatenate) -> Any:
    """`join` of what every partition gives, computed once on each worker and shared there.

    Every worker holds all of it, so it is for what is small.
    """
    pieces = await peer.all_gather(own)
    return await peer.shared(lambda: join(pieces))


def _runs(starts: np.ndarray) -> dict[int, slice]:
    return {owner: slice(a, b) for owner, (a, b) in enumerate(pairwise(starts.tolist())) if a < b}
