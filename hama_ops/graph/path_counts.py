"""From one source: how many shortest paths reach each vertex, and what share of all passes it.

The method is Brandes's (2001). Outward, a vertex's count is the sum of its predecessors' counts.
Back, its credit is the sum of its successors' credits plus 1 / count. Every sum runs over a row of
edges in stored order, so the order in which vertices are visited changes no bit.

Counts outgrow a float across a lattice of 600 x 600. So a wide number is two floats: a value, and
the power of 2 that it is multiplied by. Plain floats are faster, and give the same bits.
"""

from __future__ import annotations

import math

import numpy as np

from hama_ops.errors import InputError
from hama_ops.graph.buckets import distances_from
from hama_ops.graph.part import Edges
from hama_ops.kernels.intrinsics import empty, prefetch, zeros
from hama_ops.kernels.jit import inline, jit

PLAIN = 2.0**900  # the largest count for plain floats
POWER = 256  # the step of a wide number's exponent
STEP = 2.0**POWER
PATIENCE = 1024  # rows that a sweep may find unready, beyond as many as it finishes
AHEAD = 8  # rows whose edges are asked for early
NO_COUNTS = np.zeros((0, 2))
LOST_WEIGHT = "a weight is too small to lengthen a path in floats: raise the smallest weights"
_1 = np.uint64(1)  # with a plain 1, numba would make the positions signed


def add_shares(inward: Edges, outward: Edges, source: int, totals: np.ndarray) -> None:
    """Add to `totals` each vertex's share of the paths from a source, given the whole graph."""
    if len(inward[2]):
        distance = distances_from(outward, source)
        order = by_distance(distance)
    else:
        distance, counts = np.full(len(totals), np.inf), np.zeros(len(totals))
        order, starts = _levels(inward, outward, source, distance, counts)
        if counts.max() < PLAIN:
            _credit_levels(outward, order, starts, counts, totals)
            return
    counts, credits = unknown(len(totals)), unknown(len(totals))
    sweep(inward, order, 0, distance, counts, counts, NO_COUNTS, totals)
    sweep(outward, order[:0:-1].copy(), 0, distance, credits, credits, counts, totals)


def by_distance(distance: np.ndarray) -> np.ndarray:
    """The rows that were reached, nearest first."""
    return np.argsort(distance)[: np.count_nonzero(distance < np.inf)].astype(np.uint32)


def unknown(rows: int) -> np.ndarray:
    """Wide numbers that `sweep` has yet to find."""
    return np.full((rows, 2), np.nan)


@jit(error_model="numpy")
def sweep(
    edges: Edges,
    rows: np.ndarray,
    first: int,
    distance: np.ndarray,
    ghosted: np.ndarray,
    own: np.ndarray,
    counts: np.ndarray,
    totals: np.ndarray,
) -> int:
    """Set the wide counts of rows in `own` or, given those `counts`, their credits and totals.

    `distance` and `ghosted` go by local numbers, of which the rows' own start at `first`. Rows that
    need an unknown ghost stay in order at the end of `rows`. Returns where they start.
    """
    (indptr, others, weights), back = edges, len(counts) > 0
    tried = finished = 0
    while tried < len(rows) and tried - 2 * finished < PATIENCE:
        row = rows[tried]
        here, total, power = distance[np.uint64(first + row)], 0.0, 0.0
        for edge in range(indptr[row], indptr[row + _1]):
            other, step = others[edge], weights[edge] if len(weights) else 1.0
            near, far = (here, distance[other]) if back else (distance[other], here)
            local = np.uint64(other - first)
            if near + step != far or local == row:
                continue
            if near == far:
                raise InputError(LOST_WEIGHT)
            if local < np.uint64(len(own)):
                value, its = own[local, 0], own[local, 1]
            else:
                value, its = ghosted[other, 0], ghosted[other, 1]
            if total == 0 or its == power or np.isnan(value):
                total, power = total + value, its
            elif its > power:
                total, power = _scaled(total, power - its) + value, its
            else:
                total += _scaled(value, its - power)
            if np.isnan(total):
                break
        tried += 1
        if np.isnan(total):
            continue
        finished += 1
        if back:
            total = _scaled(total, power + counts[row, 1]) if total else 0.0
            totals[row] += counts[row, 0] * total
            total, power = total + 1 / counts[row, 0], -counts[row, 1]
        elif total > STEP:
            total, power = total / STEP, power + POWER
        own[row, 0], own[row, 1] = total if here else 1.0, power
    for index in range(tried - 1 if finished < tried else -1, -1, -1):
        if np.isnan(own[rows[index], 0]):
            tried -= 1
            rows[tried] = rows[index]
    return finished


@inline
def _scaled(value: float, power: float) -> float:
    return math.ldexp(value, int(power)) if power else value


@inline
def _row_sum(indptr: np.ndarray, others: np.ndarray, row: int, values: np.ndarray) -> float:
    total = 0.0
    for edge in range(indptr[row], indptr[row + _1]):
        total += values[others[edge]]
    return total


@jit
def _levels(
    inward: Edges, outward: Edges, source: int, distance: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Search breadth first. Returns the rows that were reached, and where each level starts.

    A count is stored once its level is complete, so a sum need not ask for a neighbour's level.
    A large level is found by summing for all unreached rows, in order (Beamer et al., 2012).
    """
    (indptr, sources, _), (out, targets, _), size = inward, outward, len(counts)
    order, starts = empty(size, np.uint32), empty(size + 2, np.uint32)
    sums, depth, low, high, left = empty(size, np.float64), 0, 0, 1, len(sources)
    order[0], starts[0], sums[0], distance[source] = source, 0, 1.0, 0.0
    while low < high:
        depth, end, load = depth + 1, high, 0
        starts[depth] = high
        for index in range(low, high):
            row = order[index]
            counts[row] = sums[index]
            load += int(np.int64(out[row + _1] - out[row]))
            left -= int(np.int64(indptr[row + _1] - indptr[row]))
        if 12 * load > left + size:
            for other in range(np.uint64(size)):
                total = 0.0 if counts[other] else _row_sum(indptr, sources, other, counts)
                if total:
                    order[end], sums[end], distance[other] = other, total, depth
                    end += 1
        else:
            for index in range(low, high):
                for edge in range(out[order[index]], out[order[index] + _1]):
                    if distance[targets[edge]] == np.inf:
                        order[end], distance[targets[edge]] = targets[edge], depth
                        end += 1
            for index in range(high, end):
                prefetch(sources, indptr[order[min(index + AHEAD, end - 1)]])
                sums[index] = _row_sum(indptr, sources, order[index], counts)
        low, high = high, end
    return order[:high], starts[: depth + 1]


@jit(error_model="numpy")
def _credit_levels(
    outward: Edges, order: np.ndarray, starts: np.ndarray, counts: np.ndarray, totals: np.ndarray
) -> None:
    indptr, targets, _ = outward
    credits, sums = zeros(len(counts), np.float64), zeros(len(order), np.float64)
    for depth in range(len(starts) - 2, 0, -1):
        low, high = int(np.int64(starts[depth])), int(np.int64(starts[depth + 1]))
        for index in range(low, high if high < len(order) else low):
            prefetch(targets, indptr[order[min(index + AHEAD, high - 1)]])
            sums[index] = _row_sum(indptr, targets, order[index], credits)
        for index in range(low, high):
            row = order[index]
            totals[row] += counts[row] * sums[index]
            credits[row] = sums[index] + 1 / counts[row]
