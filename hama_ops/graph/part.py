"""One partition of a graph: a range of the renumbered vertices, with the edges into them."""

from __future__ import annotations

from dataclasses import dataclass, fields
from itertools import pairwise

import numpy as np

from hama_ops.engines.bsp import Peer
from hama_ops.graph.ids import Ids
from hama_ops.linalg.layout import Splits

NO_WEIGHTS = np.zeros(0)


@dataclass(frozen=True)
class Part:
    """A vertex has a `number` in the graph, and a `row` here: its number less the part's first.

    Each distinct edge is stored once, with its lightest weight, and in both directions if the graph
    is undirected. Its further copies are kept apart, since most algorithms ignore them.
    """

    ids: Ids
    order: np.ndarray  # each vertex's position among all the graph's ids, sorted
    indptr: np.ndarray  # the edges into a row are indptr[row]:indptr[row + 1]
    sources: np.ndarray  # uint32 numbers, rising within a row
    weights: np.ndarray | None
    repeat_rows: np.ndarray
    repeat_sources: np.ndarray
    repeat_weights: np.ndarray | None
    needs: np.ndarray  # the distinct sources, rising
    out_degree: np.ndarray  # distinct edges

    def __len__(self) -> int:
        return len(self.order)

    def __sizeof__(self) -> int:  # what Dask counts as this object's memory
        return sum(getattr(getattr(self, field.name), "nbytes", 0) for field in fields(self))

    @property
    def costs(self) -> np.ndarray:
        """The weights, empty if there are none, so that one compiled kernel serves both."""
        return NO_WEIGHTS if self.weights is None else self.weights

    def rows(self) -> np.ndarray:
        """The row of each distinct edge."""
        return np.repeat(np.arange(len(self), dtype=np.uint32), np.diff(self.indptr).astype(int))


def offsets(counts: np.ndarray) -> np.ndarray:
    """The `indptr` of rows with these lengths."""
    indptr = np.zeros(len(counts) + 1, np.uint64)
    np.cumsum(counts, dtype=np.uint64, out=indptr[1:])
    return indptr.astype(np.uint32) if indptr[-1] < 2**32 else indptr


async def add_at_owners(
    peer: Peer, splits: Splits, numbers: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """For each vertex of this partition, the sum of what all partitions give for its number.

    `numbers` are distinct and rising. The sum is in partition order.
    """
    ends = np.searchsorted(numbers, splits)
    parcels = {
        owner: (numbers[start:stop], values[start:stop])
        for owner, (start, stop) in enumerate(pairwise(ends))
        if stop > start
    }
    first = splits[peer.index]
    total = np.zeros(splits[peer.index + 1] - first, values.dtype)
    for theirs, amounts in (await peer.exchange(parcels)).values():
        total[theirs - first] += amounts
    return total
