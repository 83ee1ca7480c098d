"""A partition's edges again, in an order for sums over them that keeps to the cache.

A tile joins 65,536 sources to 32,768 rows, so an edge is two 16-bit offsets. Within it the edges go
by source: values are read in order, and added at random into sums that fit the cache. The edges
out of hubs are kept apart, in a form that suits them better.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hama_ops.graph.hubs import Hubs, split_off
from hama_ops.graph.part import Part
from hama_ops.kernels.intrinsics import prefetch
from hama_ops.kernels.jit import inline, jit
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.layout import Splits

ROWS = 1 << 15
LINE, AHEAD = 16, 512  # edges in a cache line, and how far ahead they are asked for


@dataclass(frozen=True)
class Tiles:
    starts: np.ndarray  # of each tile's edges: a line for each band of rows, with its end
    edges: np.ndarray  # source << 16 | row
    hubs: Hubs
    firsts: np.ndarray  # the first source of each column of tiles

    def __sizeof__(self) -> int:
        return sum(array.nbytes for array in (self.starts, self.edges, *self.hubs))

    def add_up(self, values: np.ndarray, sums: np.ndarray) -> None:
        """Set each row's sum of the values of its sources."""
        _add_up(self.starts, self.edges, self.firsts, values, sums)
        self.hubs.add_to(sums, values)

    def local(self, halo: Halo) -> Tiles:
        """For vectors in the halo's numbering. The sums keep their order, and so their bits."""
        if halo.shared or not halo.size:
            return self
        lengths = np.diff(self.starts).ravel()
        columns = np.repeat(np.resize(self.firsts >> 16, len(lengths)), lengths)
        firsts, sources = halo.local(self.firsts), halo.local(columns << 16 | self.edges >> 16)
        edges = (sources - firsts[columns]) << 16 | self.edges & 0xFFFF
        # A hub that the partition does not read may stand for any entry.
        numbers = halo.local(self.hubs.numbers.ravel()).clip(max=halo.size - 1)
        hubs = self.hubs._replace(numbers=numbers.reshape(self.hubs.numbers.shape))
        return Tiles(self.starts, edges, hubs, firsts)


def tile(part: Part, splits: Splits) -> Tiles:
    hubs, indptr, sources = split_off(part, splits)
    starts = np.zeros((-(-len(part) // ROWS), (splits[-1] >> 16) + 2), np.int64)
    edges = np.empty_like(sources)
    for band, line in enumerate(starts):
        _deal(indptr[band * ROWS : (band + 1) * ROWS + 1], sources, line, edges)
        for start, stop in pairwise(line.tolist()):
            edges[start:stop].sort()
    return Tiles(starts, edges, hubs, np.arange(starts.shape[1] - 1, dtype=np.uint32) << 16)


@jit
def _deal(indptr: np.ndarray, sources: np.ndarray, starts: np.ndarray, edges: np.ndarray) -> None:
    for edge in range(indptr[0], indptr[-1]):
        starts[(sources[edge] >> 16) + 1] += 1
    start = starts[0] = np.int64(indptr[0])
    for index in range(1, len(starts)):  # each is its tile's cursor, and ends as the next's start
        starts[index], start = start, start + starts[index]
    for row in range(len(indptr) - 1):
        for edge in range(indptr[row], indptr[row + 1]):
            index = (sources[edge] >> 16) + 1
            edges[starts[index]] = (sources[edge] & 0xFFFF) << 16 | row
            starts[index] += 1


@inline
def _add_edge(edge: np.uint32, given: np.ndarray, rows: np.ndarray) -> None:
    rows[edge & np.uint64(0xFFFF)] += given[edge >> np.uint64(16)]


@jit
def _add_up(
    starts: np.ndarray, edges: np.ndarray, firsts: np.ndarray, values: np.ndarray, sums: np.ndarray
) -> None:
    at = np.uint64
    for band in range(len(starts)):
        rows = sums[band * ROWS : (band + 1) * ROWS]
        for row in range(len(rows)):
            rows[row] = 0.0
        for index in range(starts.shape[1] - 1):
            given = values[firsts[index] :]
            start, stop = at(starts[band, index]), at(starts[band, index + 1])
            while start + at(LINE) <= stop:
                prefetch(edges, start + at(AHEAD))  # the processor's own stops at every page
                for step in range(LINE):
                    _add_edge(edges[start + at(step)], given, rows)
                start += at(LINE)
            for edge in range(start, stop):
                _add_edge(edges[edge], given, rows)
