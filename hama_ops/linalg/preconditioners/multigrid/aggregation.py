"""One partition's part in a coarsening: strong links, aggregates, and the tentative prolongator.

Rows come in local numbers, with the partition's own columns from `first` on. An aggregate lies
within one partition. A row that its diagonal holds in place, as a boundary's does, is in none.
"""

from __future__ import annotations

import numpy as np

from hama_ops.kernels.csr import INDEX, Csr
from hama_ops.kernels.intrinsics import empty, zeros
from hama_ops.kernels.jit import row_kernel

STRONG = (
    0.26  # a link's share of the strongest. A stretched bilinear element has false ones of 1/4.
)
HELD = 0.1  # a row's other entries together, over its diagonal
DEPENDENT = 1e-20  # the squared share of a mode that is left when earlier modes are taken out
NONE = -1


@row_kernel
def diagonal_of(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, first: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's diagonal entry, and whether that holds the row in place."""
    diagonal, held = zeros(len(indptr) - 1, np.float64), empty(len(indptr) - 1, np.bool_)
    for row in range(len(diagonal)):
        own = others = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            mine = indices[entry] == first + row
            own += values[entry, 0] if mine else 0.0
            others += 0.0 if mine else abs(values[entry, 0])
        diagonal[row], held[row] = own, not 0 < HELD * abs(own) < others
    return diagonal, held


@row_kernel
def strengths(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, first: int, scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How hard each entry pulls its row along, with the diagonal scaled to one, and each row's
    strongest. `scales` is one over the root of each diagonal entry, or 0 for a held row."""
    links, tops = empty(len(indices), np.float32), zeros(len(indptr) - 1, np.float32)
    for row in range(len(tops)):
        scale, top = -scales[first + row], np.float32(0)
        for entry in range(indptr[row], indptr[row + 1]):
            links[entry] = link = np.float32(values[entry, 0] * scale * scales[indices[entry]])
            top = max(top, link)
        tops[row] = top
    return links, tops


@row_kernel
def node_strengths(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    first: int,
    scales: np.ndarray,
    nodes: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """The same between the partition's nodes, by the norms of the blocks. `nodes` has each row's.

    Returns a CSR matrix of the links, and each node's strongest.
    """
    rows, count = len(nodes), np.int64(nodes[-1]) + 1 if len(nodes) else 0
    ends, sums, tops = zeros(count + 1, INDEX), zeros(count, np.float64), zeros(count, np.float32)
    others, links = empty(len(indices) + 1, INDEX), empty(len(indices), np.float32)
    filled = np.uint64(0)
    for row in range(rows):
        node = nodes[row]
        for entry in range(indptr[row], indptr[row + 1]):
            own = np.uint64(indices[entry] - first)
            square = (values[entry, 0] * scales[first + row] * scales[indices[entry]]) ** 2
            if own < rows and square and nodes[own] != node:
                other = others[filled] = nodes[own]
                filled += np.uint64(sums[other] == 0)
                sums[other] += square
        if row + 1 == rows or nodes[row + 1] != node:
            for at in range(np.uint64(ends[node]), filled):
                links[at], sums[others[at]] = np.sqrt(sums[others[at]]), 0
                tops[node] = max(tops[node], links[at])
            ends[node + 1] = filled
    return ends, others[:filled], links[:filled], tops


@row_kernel
def aggregate(
    indptr: np.ndarray,
    indices: np.ndarray,
    links: np.ndarray,
    tops: np.ndarray,
    first: int,
    free: np.ndarray,
) -> tuple[np.ndarray, int]:
    """Each `free` node's aggregate, and their number.

    A node whose strong neighbours are all still free starts one with them. The other nodes follow
    their strongest link into an aggregate, or start one.
    """
    rows, count = len(tops), 0
    groups = np.full(rows, NONE, np.int32)
    for row in range(rows):
        if groups[row] != NONE or not free[row]:
            continue
        found = 0
        for entry in range(indptr[row], indptr[row + 1]):
            own = np.uint64(indices[entry] - first)
            if own < rows and links[entry] > STRONG * max(tops[row], tops[own]):
                found += 1
                if groups[own] != NONE:
                    found = 0
                    break
        if found:
            for entry in range(indptr[row], indptr[row + 1]):
                own = np.uint64(indices[entry] - first)
                if own < rows and links[entry] > STRONG * max(tops[row], tops[own]):
                    groups[own] = count
            groups[row], count = count, count + 1
    final = groups.copy()
    for row in range(rows):
        if final[row] != NONE or not free[row]:
            continue
        best, most = NONE, 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            own = np.uint64(indices[entry] - first)
            if own < rows and links[entry] > STRONG * tops[row]:
                # A chain of followers would make a long aggregate, so they are the last choice.
                pull = links[entry] * (1.0 if groups[own] != NONE else 1e-3)
                if final[own] != NONE and pull > most:
                    best, most = final[own], pull
        if best == NONE:
            best, count = count, count + 1
            groups[row] = best
        final[row] = best
    return final, count


@row_kernel
def orthonormalise(modes: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Make the modes orthonormal within each aggregate, in place. Returns the coarse modes."""
    width = modes.shape[1]
    coarse, before = zeros((count, width, width), np.float64), zeros((count, width), np.float64)
    for row, group in enumerate(groups):
        for mode in range(width if group != NONE else 0):
            before[group, mode] += modes[row, mode] ** 2
    for mode in range(width):
        shares = zeros((count, width), np.float64)
        for row, group in enumerate(groups):
            for later in range(mode, width if group != NONE else 0):
                shares[group, later] += modes[row, mode] * modes[row, later]
        inverse = zeros(count, np.float64)
        for group in range(count):
            if shares[group, mode] > DEPENDENT * before[group, mode]:
                inverse[group] = 1 / np.sqrt(shares[group, mode])
            for later in range(mode, width):
                coarse[group, mode, later] = shares[group, later] * inverse[group]
        for row, group in enumerate(groups):
            if group != NONE:
                modes[row, mode] *= inverse[group]
                for later in range(mode + 1, width):
                    modes[row, later] -= modes[row, mode] * coarse[group, mode, later]
    return coarse.reshape(count * width, width)


def tentative(groups: np.ndarray, modes: np.ndarray) -> Csr:
    """The prolongator that is the modes themselves, cut up by aggregate."""
    placed = groups != NONE
    indptr = np.zeros(len(groups) + 1, INDEX)
    np.cumsum(placed, out=indptr[1:])
    return Csr.of(indptr, groups[placed], modes.compress(placed, axis=0))


@row_kernel
def filtered_jacobi(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    first: int,
    links: np.ndarray,
    tops: np.ndarray,
    mode: np.ndarray,
    damping: float,
) -> np.ndarray:
    """The entries of `I - damping inv(D) A`, where weak links have moved into the diagonal so that
    A still treats the one `mode` alike, and D holds the rows' sums of magnitudes."""
    result = zeros((len(indices), 1), np.float64)
    for row in range(len(tops)):
        if not (tops[row] and mode[first + row]):
            for entry in range(indptr[row], indptr[row + 1]):
                result[entry, 0] = indices[entry] == first + row
            continue
        lumped, total, own, least = 0.0, 0.0, indptr[row], STRONG * tops[row]
        for entry in range(indptr[row], indptr[row + 1]):
            term, kept = values[entry, 0] * mode[indices[entry]], links[entry] > least
            own = entry if indices[entry] == first + row else own
            total += abs(term) if kept else 0.0
            lumped += 0.0 if kept else term
        scale = -damping * abs(mode[first + row]) / (total + abs(lumped))
        for entry in range(indptr[row], indptr[row + 1]):
            result[entry, 0] = scale * values[entry, 0] if links[entry] > least else 0.0
        result[own, 0] = 1 + scale * lumped / mode[first + row]
    return result


@row_kernel
def jacobi(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, first: int, factors: np.ndarray
) -> np.ndarray:
    """The entries of `I - diag(factors) A`."""
    result = empty((len(indices), 1), np.float64)
    for row in range(len(factors)):
        for entry in range(indptr[row], indptr[row + 1]):
            result[entry, 0] = (indices[entry] == first + row) - factors[row] * values[entry, 0]
    return result
