"""Vertices whose distance has fallen, for searches by weight and for those with many levels.

In a superstep all partitions expand the vertices in one window of distances, nearest first and up
to a budget of edges. Each follows the edges that stay inside it at once, so a path costs a
superstep only where it changes partition. An offer to another partition is 12 bytes, and is sent
only if it beats the earlier offers to that vertex from here.
"""

from __future__ import annotations

import math

import numpy as np

from hama_ops.engines.bsp import Peer, State
from hama_ops.graph.buckets import Buckets, Window
from hama_ops.graph.part import Edges
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.layout import Layout, Splits


class Frontier(Buckets):
    def __init__(
        self, halo: Halo, edges: Edges, bound: np.ndarray, step: float, below: float
    ) -> None:
        super().__init__((edges[0], halo.local(edges[1]), edges[2]), step, below)
        self.steps = 0
        self._peer, self._halo = halo.layout.peer, halo
        # The best offer so far to each target. Where threads share it they take no lock, since a
        # lost write only lets a useless offer by.
        self._bound = bound

    @classmethod
    async def start(
        cls,
        peer: Peer,
        splits: Splits,
        edges: Edges,
        needs: np.ndarray | None = None,
        *,
        step: float = 1.0,
        below: float = np.inf,
    ) -> Frontier:
        """`needs` saves finding the distinct targets. `step` and `below` are those of `Buckets`."""
        halo = await Halo.of(Layout(peer, splits), edges[1] if needs is None else needs)
        return cls(halo, edges, await halo.vector(np.float64, fill=np.inf), step, below)

    @property
    def state(self) -> State:
        return {"distance": self.distance, "rows": self.rows, "steps": self.steps}

    def restore(self, state: State) -> None:
        self.offer(state["rows"], state["distance"][state["rows"]])
        self.distance[:], self.steps = state["distance"], state["steps"]

    async def tick(self, saved: bool = True) -> None:
        """End a superstep. With `saved`, the frontier is the loop's whole state."""
        self.steps += 1
        await self._peer.tick(self.state if saved else None, iteration=self.steps)

    async def advance(self, upward: bool) -> None:
        """Move the whole frontier by exactly one edge. Negative weights need sums rounded up."""
        await self._step(None, 0, upward)

    async def settle(self, saved: bool = True) -> None:
        """Run until no distance can fall. No weight may be negative."""
        while (window := await self._peer.all_reduce(self.propose(), _least))[0] < math.inf:
            await self._step(window, len(self.distance))
            await self.tick(saved)

    async def _step(self, window: Window | None, inside: int, upward: bool = False) -> None:
        own = self._halo.owned.start, inside
        self.offer(*await self._halo.send(*self.expand(window, self._bound, own, upward)))


def _least(left: Window, right: Window) -> Window:
    return min(left[0], right[0]), min(left[1], right[1]), min(left[2], right[2])
