"""The ids that a partition of a Pregel job knows, and how it finds the vertices of others."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from hama_ops.engines.user_errors import blaming, brief
from hama_ops.errors import InputError
from hama_ops.graph.groups import sorted_positions
from hama_ops.graph.part import Part
from hama_ops.parallel.halo import Halo, should_share
from hama_ops.parallel.ids import Ids, bisect, concatenate, factorize, take, to_arrow
from hama_ops.parallel.layout import Layout, replicate

ID_BYTES = 64  # about, for a Python object and its place in a list


class IdTable:
    """Ids with their vertices' positions."""

    def __init__(self, ids: Ids, positions: np.ndarray | None = None) -> None:
        self.ids = ids
        self._positions = np.arange(len(ids), dtype=np.uint32) if positions is None else positions

    @cached_property
    def names(self) -> list[Any]:
        return to_arrow(self.ids).to_pylist()

    @cached_property
    def positions(self) -> dict[Any, int]:
        return dict(zip(self.names, self._positions.tolist(), strict=True))

    @cached_property
    def ordered(self) -> tuple[np.ndarray, np.ndarray]:
        """Integer ids in rising order, and their positions."""
        order = self.ids.argsort()
        return self.ids[order], self._positions[order]

    def find(self, ids: Ids) -> np.ndarray:
        """The position of each, or -1."""
        if not isinstance(ids, np.ndarray):
            return np.array([self.positions.get(name, -1) for name in ids.to_pylist()], np.int64)
        rising, positions = self.ordered
        places = np.searchsorted(rising, ids).clip(max=len(rising) - 1)
        return np.where(rising[places] == ids, positions[places].astype(np.int64), -1)


class KnownIds:
    """Those of a partition's vertices and their out-neighbours, in a halo's local numbering.

    Where that takes little memory, a worker's partitions share all the graph's ids instead.
    """

    def __init__(self, halo: Halo, outward: Part, table: IdTable) -> None:
        self.table, self.complete = table, len(table.ids) == halo.layout.size
        self.targets = halo.local(outward.sources)
        self._layout, self._part = halo.layout, outward
        self._directory: tuple[IdTable, Ids, np.ndarray] | None = None

    @classmethod
    async def of(cls, layout: Layout, outward: Part) -> KnownIds:
        small = await layout.is_small(ID_BYTES)
        halo = Halo(
            layout, outward.needs, small or await should_share(layout, outward.needs, ID_BYTES)
        )
        if halo.shared:
            table = await replicate(layout.peer, outward.ids, lambda ids: IdTable(concatenate(ids)))
        else:
            positions = halo.positions(np.arange(halo.size))
            table = IdTable(await layout.fetch(outward.ids, positions), positions)
        return cls(halo, outward, table)

    async def find(self, ids: Ids, senders: Any, superstep: int) -> np.ndarray:
        """The positions of ids that the rows `senders` sent to. All partitions must call this."""
        peer = self._layout.peer
        share, splitters, holders = self._directory = self._directory or await self._sort_ids()
        wanted, indices = factorize(ids)
        owners = holders[bisect(splitters, wanted)]
        parcels = {o: take(wanted, np.flatnonzero(owners == o)) for o in np.unique(owners).tolist()}
        asked = await peer.exchange(parcels)
        answers = await peer.exchange({asker: share.find(some) for asker, some in asked.items()})
        found = np.concatenate([np.zeros(0, np.int64), *answers.values()])[indices]
        if (found < 0).any():
            lost = int(found.argmin())
            sender = to_arrow(self._part.ids)[int(senders[lost])].as_py()
            with blaming("compute", lambda: f"at vertex {brief(sender)} in superstep {superstep}"):
                raise no_such_vertex(to_arrow(ids)[lost].as_py())
        return found

    async def _sort_ids(self) -> tuple[IdTable, Ids, np.ndarray]:
        """This partition's range of the sorted ids, the ids that start the others, and whose."""
        layout, positions = self._layout, await sorted_positions(self._layout, self._part)
        share = IdTable(await layout.fetch(self._part.ids, positions), positions)
        firsts = await replicate(
            layout.peer, take(share.ids, np.arange(layout.rows)[:1]), concatenate
        )
        return (
            share,
            take(firsts, np.arange(1, len(firsts))),
            np.flatnonzero(np.diff(layout.splits)),
        )


def no_such_vertex(target: Any) -> InputError:
    return InputError(f"there is no vertex {brief(target)} to send to")
