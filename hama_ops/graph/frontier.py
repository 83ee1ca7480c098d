"""Vertices whose distance has fallen, for searches by weight and for those with many levels.

A partition keeps its frontier in a heap. In a superstep it expands the nearest vertices, up to a
budget of edges (rho-stepping: Dong, Gu, Sun and Zhang, 2021), and follows edges that stay inside
it at once, so a path costs a superstep only where it changes partition. An offer to another
partition is 12 bytes, and is sent only if it beats the earlier offers to that vertex from here.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import njit

from hama_ops.engines.bsp import Peer, State
from hama_ops.graph.part import Edges
from hama_ops.kernels.jit import jit
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.layout import Layout, Splits

# A larger budget saves supersteps, but expands more vertices before their distance is final.
LEAST_BUDGET = 1 << 17
BUDGET_SHARE = 16
SOLE_BUDGET = 1 << 24  # one partition wastes nothing, and stops only to report

Heap = tuple[np.ndarray, np.ndarray, np.ndarray]  # keys, their rows, each row's position or 0


class Frontier:
    def __init__(self, halo: Halo, edges: Edges, bound: np.ndarray, step: float) -> None:
        rows = halo.layout.rows
        self.distance = np.full(rows, np.inf)
        self.steps = 0
        self._peer, self._halo, self._step = halo.layout.peer, halo, step
        self._edges = edges[0], halo.local(edges[1]), edges[2]
        self._heap = np.empty(rows + 1), np.empty(rows + 1, np.uint32), np.zeros(rows, np.uint32)
        self._size = 0
        # The best offer so far to each target. Where threads share it they take no lock, since a
        # lost write only lets a useless offer by.
        self._bound = bound
        self._widest = _widest(edges[0])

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
        """`needs` saves finding the distinct targets. An edge without a weight adds `step`, and
        only distances `below` that limit are offered."""
        halo = await Halo.of(Layout(peer, splits), edges[1] if needs is None else needs)
        return cls(halo, edges, await halo.vector(np.float64, fill=below), step)

    @property
    def rows(self) -> np.ndarray:
        """Those that wait to be expanded. A vertex without edges never does."""
        return self._heap[1][1 : self._size + 1]

    @property
    def state(self) -> State:
        return {"distance": self.distance, "rows": self.rows, "steps": self.steps}

    def offer(self, rows: np.ndarray, distances: np.ndarray) -> None:
        """Lower the distances of this partition's rows, where these are lower."""
        self._size = _offer(self._edges[0], self.distance, self._heap, self._size, rows, distances)

    def restore(self, state: State) -> None:
        self.offer(state["rows"], state["distance"][state["rows"]])
        self.distance[:], self.steps = state["distance"], state["steps"]

    async def tick(self, saved: bool = True) -> None:
        """End a superstep. With `saved`, the frontier is the loop's whole state."""
        self.steps += 1
        await self._peer.tick(self.state if saved else None, iteration=self.steps)

    async def advance(self, upward: bool) -> None:
        """Move the whole frontier by exactly one edge. Negative weights need sums rounded up."""
        await self._expand(_load(self._edges[0], self.rows), inside=0, upward=upward)

    async def settle(self, saved: bool = True) -> None:
        """Run until no distance can fall. No weight may be negative."""
        budget = max(LEAST_BUDGET, len(self._edges[1]) // BUDGET_SHARE)
        while await self._peer.sum(self._size):
            await self._expand(budget if self._peer.count > 1 else SOLE_BUDGET, len(self.distance))
            await self.tick(saved)

    async def _expand(self, budget: int, inside: int, upward: bool = False) -> None:
        room = min(len(self._edges[1]), budget + self._widest)
        numbers, offers = np.empty(room, np.uint32), np.empty(room)
        own = self._halo.owned.start, inside
        self._size, sent = _expand(
            self._edges,
            self.distance,
            self._heap,
            self._size,
            self._bound,
            own,
            budget,
            (numbers, offers),
            self._step,
            upward,
        )
        self.offer(*await self._halo.send(numbers[:sent], offers[:sent]))


def distances_from(edges: Edges, source: int) -> np.ndarray:
    """Within one piece that holds the whole graph. No weight may be negative."""
    rows = len(edges[0]) - 1
    distance, outbox = np.full(rows, np.inf), (np.empty(0, np.uint32), np.empty(0))
    heap = np.empty(rows + 1), np.empty(rows + 1, np.uint32), np.zeros(rows, np.uint32)
    size = _offer(edges[0], distance, heap, 0, np.array([source], np.uint32), np.zeros(1))
    _expand(edges, distance, heap, size, distance.copy(), (0, rows), 2**62, outbox, 1.0, False)
    return distance


_0, _1 = np.uint64(0), np.uint64(1)  # with a plain 1, numba would make the positions signed


@njit(forceinline=True)
def extended(distance: float, weight: float, upward: bool) -> float:
    """The sum. Rounded upward, no cycle can lower a distance unless it is truly negative."""
    total = distance + weight
    if upward:
        added = total - distance
        if (distance - (total - added)) + (weight - added) > 0:  # what rounding lost, exactly
            return np.nextafter(total, np.inf)
    return total


@njit
def _degree(indptr: np.ndarray, row: Any) -> Any:
    return np.int64(indptr[row + _1] - indptr[row])


@njit(forceinline=True)
def _lower(
    keys: np.ndarray, rows: np.ndarray, places: np.ndarray, size: int, row: int, key: float
) -> int:
    """Add a row to the binary heap, whose top is at 1, or lower its key. Returns the size."""
    hole = np.uint64(places[row])
    if hole == _0:
        size += 1
        hole = np.uint64(size)
    _rise(keys, rows, places, hole, row, key)
    return size


@njit(forceinline=True)
def _rise(
    keys: np.ndarray, rows: np.ndarray, places: np.ndarray, hole: np.uint64, row: int, key: float
) -> None:
    while hole > _1 and keys[hole >> _1] > key:
        keys[hole], rows[hole] = keys[hole >> _1], rows[hole >> _1]
        places[rows[hole]] = hole
        hole >>= _1
    keys[hole], rows[hole], places[row] = key, row, hole


@jit
def _offer(
    indptr: np.ndarray,
    distance: np.ndarray,
    heap: Heap,
    size: int,
    targets: np.ndarray,
    offers: np.ndarray,
) -> int:
    keys, rows, places = heap
    for index, row in enumerate(targets):
        if offers[index] < distance[row]:
            distance[row] = offers[index]
            if _degree(indptr, row):
                size = _lower(keys, rows, places, size, row, offers[index])
    return size


@jit
def _expand(
    edges: Edges,
    distance: np.ndarray,
    heap: Heap,
    size: int,
    bound: np.ndarray,
    own: tuple[int, int],
    budget: int,
    outbox: tuple[np.ndarray, np.ndarray],
    step: float,
    upward: bool,
) -> tuple[int, int]:
    """Dijkstra's method on the `own` (first, count) local numbers. Returns both new sizes."""
    (indptr, targets, weights), (keys, rows, places), (numbers, offers) = edges, heap, outbox
    sent = 0
    while size and budget > 0:
        here, row = keys[1], rows[1]
        # Sink the hole to a leaf, which needs no branch, and fill it with the last entry.
        hole, last = _1, np.uint64(size)
        while hole << _1 < last:
            child = hole << _1
            child += np.uint64(keys[child + _1] < keys[child])
            keys[hole], rows[hole] = keys[child], rows[child]
            places[rows[hole]] = hole
            hole = child
        if hole != last:
            _rise(keys, rows, places, hole, rows[last], keys[last])
        places[row] = 0
        size -= 1
        budget -= _degree(indptr, row)
        for edge in range(indptr[row], indptr[row + _1]):
            target = targets[edge]
            offer = extended(here, weights[edge] if len(weights) else step, upward)
            if offer < bound[target]:
                bound[target] = offer
                other = np.uint64(target - own[0])
                if other >= np.uint64(own[1]):
                    numbers[sent], offers[sent] = target, offer
                    sent += 1
                elif offer < distance[other]:
                    distance[other] = offer
                    if _degree(indptr, other):
                        size = _lower(keys, rows, places, size, other, offer)
    return size, sent


@jit
def _load(indptr: np.ndarray, rows: np.ndarray) -> int:
    total = 0
    for row in rows:
        total += _degree(indptr, row)
    return total


@jit
def _widest(indptr: np.ndarray) -> Any:
    most = indptr[0] - indptr[0]
    for row in range(len(indptr) - 1):
        most = max(most, indptr[row + 1] - indptr[row])
    return np.int64(most)
