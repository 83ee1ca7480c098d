"""A partition's edges out of hubs, in an order for sums that keeps to the first-level cache.

In a power-law graph a few sources have most of the edges, and each partition numbers those first.
They form groups of 4096, whose values fit that cache. Within a group, rows go by falling length and
are summed eight at a time (sliced ELLPACK; Kreutzer et al., 2014), with a 16-bit index for an edge.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hama_ops.graph.part import Part, offsets
from hama_ops.kernels.intrinsics import prefetch, zeros
from hama_ops.kernels.jit import inline, jit
from hama_ops.kernels.positions import locate
from hama_ops.parallel.layout import Splits

GROUP = 4096  # also the index that pads a short row, whose value is 0
GROUPS = 16
ABREAST = 8
AHEAD = 256  # words or rows that are asked for early
GAIN = 2  # a group is worth its rows only with this many times its share of the edges


class Hubs(NamedTuple):
    numbers: np.ndarray  # a line for each group
    firsts: np.ndarray  # each group's first slice of eight rows, and the end
    rows: np.ndarray  # a line for each slice
    steps: np.ndarray  # each slice's first line of `edges`, and the end
    edges: np.ndarray  # a line holds the next index of each row of a slice

    def add_to(self, sums: np.ndarray, values: np.ndarray) -> None:
        """Add to each row the values of its sources among the hubs."""
        _add(*self[:-1], self.edges.view(np.uint64), values, sums)


def split_off(part: Part, splits: Splits) -> tuple[Hubs, np.ndarray, np.ndarray]:
    """The edges out of hubs, and the `indptr` and `sources` of the others."""
    width = min(GROUP // (len(splits) - 1), int(np.diff(splits).min()) // GROUPS)
    leading = np.add.outer(splits[:-1], np.arange(width)).ravel()
    numbers = np.add.outer(width * np.arange(GROUPS), leading).astype(np.uint32)
    # For each source, its group from 1 up above its index; 0 if it is no hub.
    codes = np.add.outer(np.arange(1, GROUPS + 1) << 16, np.arange(len(leading)))
    read = np.append(part.needs, splits[-1])[locate(part.needs, numbers.ravel())] == numbers.ravel()
    length, (hubs_read, sources) = part.compact(numbers.ravel()[read], part.sources)
    slots = np.zeros(length, np.uint32)
    slots[hubs_read] = codes.ravel()[read]
    counts = np.zeros((len(part), GROUPS + 1), np.uint32)
    _count(part.indptr, sources, slots, counts)

    fair = len(part.sources) * len(leading) / splits[-1]
    groups = int(np.append(counts.sum(axis=0)[1:] > GAIN * fair, False).argmin())
    slots[hubs_read[slots[hubs_read] >> 16 > groups]] = 0
    indptr = offsets(counts[:, 0] + counts[:, groups + 1 :].sum(axis=1))
    cursors = np.zeros((len(part), groups + 1), np.int64)
    firsts, rows, steps = [0], [np.zeros(0, int)], [np.zeros(1, int)]
    for group in range(1, groups + 1):
        lengths = counts[:, group].astype(np.uint16)
        order = np.argsort(~lengths, kind="stable")[: np.count_nonzero(lengths)]
        longest = lengths[order[::ABREAST]]
        steps.append(steps[-1][-1] + np.cumsum(longest, dtype=int))
        starts = np.add.outer(ABREAST * (steps[-1] - longest), np.arange(ABREAST))
        cursors[order, group] = starts.ravel()[: len(order)]
        rows.append(np.pad(order, (0, -len(order) % ABREAST)))
        firsts.append(firsts[-1] + len(longest))
    edges = np.full((steps[-1][-1], ABREAST), GROUP, np.uint16)
    others = np.empty(indptr[-1], np.uint32)
    _deal(part.indptr, part.sources, sources, slots, cursors, edges.ravel(), others)
    lines = np.concatenate(rows).astype(np.uint32).reshape(-1, ABREAST)
    hubs = Hubs(numbers[:groups], np.array(firsts), lines, np.concatenate(steps), edges)
    return hubs, indptr, others


@jit
def _count(indptr: np.ndarray, sources: np.ndarray, slots: np.ndarray, counts: np.ndarray) -> None:
    for row in range(len(counts)):
        for edge in range(indptr[row], indptr[row + 1]):
            counts[row, slots[sources[edge]] >> np.uint64(16)] += 1


@jit
def _deal(
    indptr: np.ndarray,
    sources: np.ndarray,
    compact: np.ndarray,
    slots: np.ndarray,
    cursors: np.ndarray,
    edges: np.ndarray,
    others: np.ndarray,
) -> None:
    other = 0
    for row in range(len(cursors)):
        for edge in range(indptr[row], indptr[row + 1]):
            slot = slots[compact[edge]]
            group = slot >> np.uint64(16)
            if group:
                edges[cursors[row, group]] = slot & 0xFFFF
                cursors[row, group] += ABREAST
            else:
                others[other] = sources[edge]
                other += 1


@inline
def _four(sums: tuple[float, ...], near: np.ndarray, word: np.uint64) -> tuple[float, ...]:
    """One load gives four indices, as loads are what limits the speed."""
    low, bits = np.uint64(0xFFFF), np.uint64(16)
    return (
        sums[0] + near[word & low],
        sums[1] + near[word >> bits & low],
        sums[2] + near[word >> bits >> bits & low],
        sums[3] + near[word >> bits >> bits >> bits],
    )


@jit
def _add(
    numbers: np.ndarray,
    firsts: np.ndarray,
    rows: np.ndarray,
    steps: np.ndarray,
    words: np.ndarray,
    values: np.ndarray,
    sums: np.ndarray,
) -> None:
    near, flat, at = zeros(GROUP + 1, np.float64), words.ravel(), np.uint64
    for group in range(len(numbers)):
        for index in range(numbers.shape[1]):
            near[index] = values[numbers[group, index]]
        for piece in range(at(firsts[group]), at(firsts[group + 1])):
            left = right = 0.0, 0.0, 0.0, 0.0
            prefetch(rows, piece * at(ABREAST) + at(AHEAD))
            for step in range(at(steps[piece]), at(steps[piece + at(1)])):
                prefetch(flat, step + step + at(AHEAD))
                left = _four(left, near, flat[step + step])
                right = _four(right, near, flat[step + step + at(1)])
            for lane in range(4):
                sums[rows[piece, lane]] += left[lane]
                sums[rows[piece, lane + 4]] += right[lane]
