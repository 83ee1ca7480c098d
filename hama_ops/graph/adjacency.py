"""A partition's edges as a SciPy matrix, with a row for each of its vertices."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from hama_ops.errors import InputError
from hama_ops.graph.part import Edges, Part, offsets
from hama_ops.kernels.intrinsics import empty, prefetch
from hama_ops.kernels.jit import jit

NO_WAYS = np.zeros(0, np.uint8)
_1 = np.uint64(1)  # with a plain 1, numba would make the positions signed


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


def neighbours(inward: Part, outward: Part | None, first: int) -> tuple[np.ndarray, ...]:
    """Without direction or loops: indptr, neighbours, and how many ways each is linked.

    An undirected graph has no `outward`, and gets no ways. It may get its own arrays: keep them so.
    """
    if outward is None and not len(loops(inward, first)):
        return inward.indptr, inward.sources, NO_WAYS
    lengths, others, ways = _unite_rows(inward.links, (outward or inward).links, first)
    return offsets(lengths), others, NO_WAYS if outward is None else ways


def loops(part: Part, first: int) -> np.ndarray:
    """The rows that have an edge to themselves."""
    return _loops(part.indptr, part.sources, first)


def edges_of(edges: Edges, rows: np.ndarray) -> Edges:
    """Those of some rows, in their order."""
    indptr, _, weights = edges
    lengths = indptr[1:].take(rows) - indptr.take(rows)
    if len(weights):
        weights = _entries(indptr, weights, rows)
    return offsets(lengths), others_of(edges, rows), weights


def others_of(edges: Edges, rows: np.ndarray) -> np.ndarray:
    """The other end of each edge of these rows."""
    return _entries(edges[0], edges[1], rows)


def keep_edges(
    indptr: np.ndarray, kept: np.ndarray, *columns: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The indptr and the columns of the edges that are marked."""
    return offsets(kept)[indptr], *(column[kept] for column in columns)


@jit
def _entries(indptr: np.ndarray, column: np.ndarray, rows: np.ndarray) -> np.ndarray:
    count = np.uint64(0)
    for row in rows:
        count += np.uint64(indptr[row + _1] - indptr[row])
    found, count = empty(count, column.dtype), np.uint64(0)
    for index, row in enumerate(rows):
        prefetch(column, indptr[rows[min(index + 8, len(rows) - 1)]])
        for edge in range(indptr[row], indptr[row + _1]):
            found[count] = column[edge]
            count += _1
    return found


@jit
def _loops(indptr: np.ndarray, sources: np.ndarray, first: int) -> np.ndarray:
    """Few edges come from a row near their own, so whole blocks are ruled out in vector steps."""
    found, count, rows = empty(len(indptr) - 1, np.uint32), 0, len(indptr) - 1
    for block in range(0, rows, 32):
        end, low, near = min(block + 32, rows), np.uint32(first + block), np.uint32(0)
        for edge in range(indptr[block], indptr[end]):
            near |= np.uint32(np.uint32(sources[edge] - low) < np.uint32(32))
        for row in range(block, end if near else block):
            for edge in range(indptr[row], indptr[row + 1]):
                if sources[edge] == first + row:
                    found[count] = row
                    count += 1
    return found[:count].copy()


@jit
def _unite_rows(inward: Edges, outward: Edges, first: int) -> tuple[np.ndarray, ...]:
    """Merge each row's two rising lists, without its loop, and without a branch to guess."""
    (indptr, sources, _), (out, targets, _) = inward, outward
    room, end = len(sources) + len(targets), np.uint32(2**32 - 1)  # which is no vertex
    others, ways = empty(room, np.uint32), empty(room, np.uint8)  # unused pages cost nothing
    lengths, size = empty(len(indptr) - 1, np.uint32), np.uint64(0)
    for row in range(len(lengths)):
        left, right, start = np.uint64(indptr[row]), np.uint64(out[row]), size
        lefts, rights = np.uint64(indptr[row + 1]), np.uint64(out[row + 1])
        while (left < lefts) | (right < rights):
            source = sources[left] if left < lefts else end
            target = targets[right] if right < rights else end
            others[size], ways[size] = min(source, target), 1 + (source == target)
            size += np.uint64(min(source, target) != first + row)
            left, right = left + np.uint64(source <= target), right + np.uint64(target <= source)
        lengths[row] = size - start
    return lengths, others[:size], ways[:size]
