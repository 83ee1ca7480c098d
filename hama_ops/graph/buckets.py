"""One partition's vertices that wait to be expanded, taken nearest first through buckets.

A window of distances is cut into equal buckets (delta-stepping: Meyer and Sanders, 2003). The rows
of a bucket are expanded together, and again if that lowers them. A window starts at the nearest
row, and ends a stride past the last window. The stride follows the work, so that a bucket has few
rows whatever the weights are. It also shortens while many rows have to be expanded again.
"""

from __future__ import annotations

import math

import numpy as np

from hama_ops.graph.part import Edges
from hama_ops.kernels.intrinsics import pick, prefetch, zeros
from hama_ops.kernels.jit import inline, jit

BUCKETS = 1024
FIRST_STRIDE = 0.25  # of an edge of median weight
TRIFLE = 1 << 11  # edges
GROWTH, SLOW_GROWTH = 4, 1.4  # of the stride from one window to the next, at most
SAMPLE = 255
# A larger budget saves supersteps, but expands more vertices before their distance is final.
LEAST_BUDGET = 1 << 17
BUDGET_SHARE = 16
WASTE, WASTE_SHARE = 1 << 13, 8  # so many edges of a window, or such a part, may be read again
AHEAD = 8  # rows whose edges are asked for early
LONGEST = 1e300
Window = tuple[float, float, float]  # the lowest distance, the last window's end, and the stride
_1 = np.uint64(1)  # with a plain 1, numba would make the positions signed


class Buckets:
    """An edge without a weight adds `step`, and only distances `below` that limit count."""

    def __init__(self, edges: Edges, step: float = 1.0, below: float = math.inf) -> None:
        rows = len(edges[0]) - 1
        self.edges, self._rules = edges, (float(step), float(below))
        self.distance = np.full(rows, np.inf)
        self.budget = max(LEAST_BUDGET, len(edges[1]) // BUDGET_SHARE)  # edges in a window
        self._waits, self._queue = np.zeros(rows, np.uint8), np.empty(rows + 1, np.uint32)
        self._expanded = np.zeros(rows, np.uint8)
        self._room = np.empty(0, np.uint32), np.empty(0), np.empty((0, 2), np.uint32)
        self._size, self._widest = 0, _widest(edges[0])
        self._end, self._stride = -math.inf, math.inf

    @property
    def rows(self) -> np.ndarray:
        """Those that wait."""
        return self._queue[: self._size]

    def offer(self, rows: np.ndarray, distances: np.ndarray) -> None:
        """Lower the distances of rows, where these are lower."""
        self._size = _offer(self.distance, self._waits, self._queue, self._size, rows, distances)

    def propose(self) -> Window:
        """The next window. Partitions take the least of each number."""
        waiting, weights = self.distance.take(self.rows), self.edges[2]
        if self._end == -math.inf and self._size:
            sample = weights[:: 1 + len(weights) // SAMPLE] if len(weights) else self._rules[:1]
            usual = sorted(float(weight) for weight in sample if 0 < weight < math.inf)
            stride = FIRST_STRIDE * usual[len(usual) // 2] if usual else np.ptp(waiting) / BUCKETS
            self._stride = min(float(stride) or 1.0, LONGEST)
        return float(waiting.min(initial=np.inf)), self._end, self._stride

    def expand(
        self, window: Window | None, bound: np.ndarray, own: tuple[int, int], upward: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Expand the rows in a window, within the budget; or else all that wait.

        Edges to the `own` (first, count) targets are followed at once. Returns the other targets
        and the offers to them, where those beat their `bound`. They last until the next call.
        """
        lowest, start, stride = window or (0.0, 0.0, math.inf)
        start, count = max(lowest, start), len(self.edges[1])
        budget = min(count, self.budget) if window else count
        if len(self._room[0]) <= (room := budget + self._widest):  # unused pages cost nothing
            entries = np.empty((len(self._queue) + room + 1, 2), np.uint32)
            self._room = np.empty(room + 1, np.uint32), np.empty(room + 1), entries
        held = self.distance, self._waits, self._expanded, self._queue
        limits = lowest, BUCKETS / max(start - lowest + stride, 1 / LONGEST), *self._rules
        self._size, sent, work, again, farthest = _expand(
            self.edges, held, self._size, bound, own, budget, limits, self._room, upward
        )
        waste = max(WASTE, work / WASTE_SHARE) / (1 + again)
        # Waste shows some supersteps late, so a stride with much work grows slowly.
        growth = max(
            0.5, min(GROWTH, SLOW_GROWTH + TRIFLE / (1 + work), self.budget / (1 + work), waste)
        )
        self._end = start + stride
        if work > budget:
            self._end, growth = farthest, 1.0 if farthest == lowest else 0.5
            if farthest > start:
                growth = min(waste, 1) * (farthest - start) / stride
        elif not self._size:  # the window was no limit, so a longer one would tell nothing
            growth = min(growth, 1.0) if work else growth
        self._stride = min(stride * growth, LONGEST) or stride
        return self._room[0][:sent], self._room[1][:sent]


def distances_from(edges: Edges, source: int) -> np.ndarray:
    """Within one piece that holds the whole graph. No weight may be negative."""
    buckets = Buckets(edges)
    buckets.offer(np.array([source], np.uint32), np.zeros(1))
    while len(buckets.rows):
        buckets.expand(buckets.propose(), buckets.distance, (0, len(buckets.distance)))
    return buckets.distance


@inline
def extended(distance: float, weight: float, upward: bool) -> float:
    """The sum. Rounded upward, no cycle can lower a distance unless it is truly negative."""
    total = distance + weight
    if upward:
        added = total - distance
        if (distance - (total - added)) + (weight - added) > 0:  # what rounding lost, exactly
            return np.nextafter(total, np.inf)
    return total


@jit
def _offer(
    distance: np.ndarray,
    waits: np.ndarray,
    queue: np.ndarray,
    size: int,
    rows: np.ndarray,
    offers: np.ndarray,
) -> int:
    for index, row in enumerate(rows):
        prefetch(distance, rows[min(index + 2 * AHEAD, len(rows) - 1)])
        lower, queue[np.uint64(size)] = offers[index] < distance[row], row
        distance[row] = min(distance[row], offers[index])
        size += lower > waits[row]
        waits[row] |= lower
    return size


@inline
def _file(entries: np.ndarray, heads: np.ndarray, count: np.uint64, row: int, place: float) -> None:
    """Make entry `count` the head of its bucket's list. The last bucket is past the window."""
    bucket = np.uint64(min(place, BUCKETS) if place > 0 else 0.0)
    entries[count, 0], entries[count, 1], heads[bucket] = row, heads[bucket], count


@jit
def _expand(
    edges: Edges,
    held: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    size: int,
    bound: np.ndarray,
    own: tuple[int, int],
    budget: int,
    limits: tuple[float, float, float, float],
    room: tuple[np.ndarray, np.ndarray, np.ndarray],
    upward: bool,
) -> tuple[int, int, int, int, float]:
    """Counts the rows left, offers sent, edges read and those read before; and how far it got."""
    (indptr, targets, weights), (distance, waits, expanded, queue) = edges, held
    (lowest, scale, step, below), first, rows = limits, np.uint64(own[0]), np.uint64(own[1])
    # A row has an entry for each time that its distance fell. Entry 0 ends a list.
    numbers, offers, entries = room
    heads, count, zero = zeros(BUCKETS + 1, np.uint32), np.uint64(0), np.uint64(0)
    for index in range(size):
        count += _1
        _file(entries, heads, count, queue[index], (distance[queue[index]] - lowest) * scale)
    bucket, work, again, sent, farthest = 0, 0, 0, zero, lowest
    while bucket < BUCKETS and work <= budget:
        entry, heads[bucket], size = heads[bucket], 0, 0
        if not entry:
            bucket += 1
            continue
        while entry:
            row, entry = entries[entry, 0], entries[entry, 1]
            prefetch(indptr, row)
            prefetch(distance, row)
            queue[np.uint64(size)], size, waits[row] = row, size + waits[row], 0
        # The offers are listed, sifted and then made, in plain loops whose reads can overlap.
        listed = sifted = sent
        for index in range(size):
            row, soon = queue[index], indptr[queue[min(index + AHEAD, size - 1)]]
            if work > budget:
                waits[row] = 1
                continue
            prefetch(targets, soon)
            prefetch(weights, soon)
            here, start, stop = distance[row], indptr[row], indptr[row + _1]
            work, farthest = work + int(np.int64(stop - start)), max(farthest, here)
            again, expanded[row] = again + expanded[row] * np.int64(stop - start), 1
            for edge in range(start, stop):
                numbers[listed] = targets[edge]
                offers[listed] = extended(here, weights[edge] if len(weights) else step, upward)
                listed += _1
        for index in range(sent, listed):
            later = np.uint64(numbers[min(index + np.uint64(3 * AHEAD), listed - _1)])
            prefetch(distance, pick(later - first < rows, later - first, zero))
            prefetch(bound, pick(later - first < rows, zero, later))
            target, offer = np.uint64(numbers[index]), offers[index]
            inside = target - first < rows
            near = distance[pick(inside, target - first, zero)]
            known = pick(inside, near, bound[pick(inside, zero, target)])
            numbers[sifted], offers[sifted] = target, offer
            sifted += np.uint64((offer < known) & (offer < below))
        for index in range(sent, sifted):
            target, offer = np.uint64(numbers[index]), offers[index]
            if target - first >= rows:
                numbers[sent], offers[sent] = target, offer
                sent += np.uint64(offer < bound[target])
                bound[target] = min(bound[target], offer)
            elif offer < distance[target - first]:
                distance[target - first], waits[target - first] = offer, 1
                count += _1
                _file(entries, heads, count, target - first, (offer - lowest) * scale)
    size = 0
    for index in range(_1, count + _1):
        row = entries[index, 0]
        queue[np.uint64(size)], size, waits[row] = row, size + waits[row], 0
    for index in range(size):
        waits[queue[index]] = 1
    return size, int(sent), work, again, farthest


@jit
def _widest(indptr: np.ndarray) -> int:
    most = indptr[0] - indptr[0]
    for row in range(len(indptr) - 1):
        most = max(most, indptr[row + 1] - indptr[row])
    return int(np.int64(most))
