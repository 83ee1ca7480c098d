"""One partition of a graph: a range of the renumbered vertices, with the edges into them."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from hama_ops.kernels.jit import FEW_ITEMS, jit
from hama_ops.kernels.positions import locate
from hama_ops.parallel.ids import Ids

NO_WEIGHTS = np.zeros(0)
Edges = tuple[np.ndarray, np.ndarray, np.ndarray]  # indptr, the other ends, and weights or none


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

    @property
    def repeat_costs(self) -> np.ndarray:
        return NO_WEIGHTS if self.repeat_weights is None else self.repeat_weights

    @property
    def edges(self) -> Edges:
        return self.indptr, self.sources, self.costs

    @property
    def links(self) -> Edges:
        """The edges without their weights."""
        return self.indptr, self.sources, NO_WEIGHTS

    def compact(self, *columns: np.ndarray) -> tuple[int, list[np.ndarray]]:
        """A length for scratch arrays with an entry for each source, and columns of sources as
        indices into those. The length is at most twice the number of edges."""
        length = int(self.needs[-1]) + 1 if len(self.needs) else 0
        if length <= 2 * len(self.sources):
            return length, list(columns)
        return len(self.needs), [locate(self.needs, column) for column in columns]

    def emptied(self) -> Part:
        """A part of the same kind without rows."""
        arrays: dict[str, Any] = {
            name: None if a is None else a[:0] for name, a in vars(self).items()
        }
        return replace(Part(**arrays), indptr=self.indptr[:1])

    def rows(self) -> np.ndarray:
        """The row of each distinct edge."""
        return np.repeat(np.arange(len(self), dtype=np.uint32), np.diff(self.indptr).astype(int))


def offsets(counts: np.ndarray) -> np.ndarray:
    """The `indptr` of rows with these lengths."""
    indptr = np.zeros(len(counts) + 1, np.uint64)
    np.cumsum(counts, dtype=np.uint64, out=indptr[1:])
    return indptr.astype(np.uint32) if indptr[-1] < 2**32 else indptr


def join_edges(pieces: list[Edges]) -> Edges:
    """The rows of all pieces, one after another."""
    if len(full := [piece for piece in pieces if len(piece[0]) > 1]) == 1:
        return full[0]
    indptrs, others, weights = zip(*pieces, strict=True)
    lengths = np.concatenate([np.diff(indptr) for indptr in indptrs])
    return offsets(lengths), np.concatenate(others), np.concatenate(weights)


def tally(numbers: np.ndarray, length: int) -> np.ndarray:
    """How often each number occurs. NumPy's `bincount` would widen them all first."""
    if len(numbers) < FEW_ITEMS:
        return np.bincount(numbers.astype(np.intp), minlength=length).astype(np.uint32)
    counts = np.zeros(length, np.uint32)
    _tally(numbers, counts)
    return counts


@jit
def _tally(numbers: np.ndarray, counts: np.ndarray) -> None:
    for number in numbers:
        counts[number] += 1
