"""A partition's edges as a SciPy matrix, with a row for each of its vertices."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from hama_ops.errors import InputError
from hama_ops.graph.part import Part, offsets


def total_weights(part: Part) -> np.ndarray:
    """The weight of each distinct edge, with its repeats added."""
    if not len(part.repeat_costs):
        return part.costs
    keys = part.rows().astype(np.uint64) << 32 | part.sources
    repeats = part.repeat_rows.astype(np.uint64) << 32 | part.repeat_sources
    weights = part.costs.copy()
    np.add.at(weights, np.searchsorted(keys, repeats), part.repeat_costs)
    return weights


def require_strengths(part: Part) -> None:
    """For algorithms to which a weight is an amount."""
    for weights in (part.costs, part.repeat_costs):
        if (bad := weights[(weights < 0) | (weights == np.inf)]).size:
            raise InputError(f"weighted needs finite weights, 0 or more, and one is {bad[0]:g}")


def strengths(part: Part) -> np.ndarray:
    require_strengths(part)
    return total_weights(part)


def as_csr(part: Part, count: int, values: np.ndarray | None = None) -> sp.csr_array:
    """Ones in a byte each, unless `values` are given. It shares memory: do not change it."""
    values = np.ones(len(part.sources), np.uint8) if values is None else values
    indices = part.sources, part.indptr
    narrow = max(count, len(values)) < 2**31
    signed = [a.view(np.int32) if narrow else a.astype(np.int64) for a in indices]
    return sp.csr_array((values, *signed), shape=(len(part), count))


def neighbours(inward: Part, outward: Part, first: int, count: int) -> tuple[np.ndarray, ...]:
    """Without direction or loops: indptr, neighbours, and how many ways each is linked."""
    both = as_csr(inward, count) + as_csr(outward, count)
    rows = np.repeat(np.arange(first, first + len(inward), dtype=np.uint32), np.diff(both.indptr))
    return keep_edges(both.indptr, both.indices != rows, both.indices.astype(np.uint32), both.data)


def keep_edges(
    indptr: np.ndarray, kept: np.ndarray, *columns: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The indptr and the columns of the edges that are marked."""
    return offsets(kept)[indptr], *(column[kept] for column in columns)
