"""The product of two sparse blocks, row by row (Gustavson, 1978), with each row born sorted.

The usual accumulator, as wide as the matrix, misses the cache at every term and leaves the columns
in no order. Here a row's columns are marked in a bitmap, 64 times smaller. Two summary levels lead
to the marks in rising order, and counting the marks below a column gives its place in the result.
On a regular grid most rows are the row before, moved along, and reuse its places. Where both
factors' rows are, the terms' columns need not even be read.
Terms are added in the order of the left row, as in SciPy, and sums that are zero are not stored.
"""

from __future__ import annotations

import math

import numpy as np
import scipy.sparse as sp

from hama_ops.errors import InputError
from hama_ops.kernels.intrinsics import ones, prefetch, trailing_zeros
from hama_ops.kernels.jit import jit
from hama_ops.linalg.matrix.blocks import Block, csr_arrays, frozen, unsigned

SMALL = 1 << 16  # terms and columns: below this, loading compiled code costs more than it saves
FIRST_ROOM = 1 << 24  # entries. Terms may far outnumber the entries, so the result grows as needed

ZERO, ONE, SHIFT, MASK = map(np.uint64, (0, 1, 6, 63))
AHEAD, LINE = map(np.uint64, (12, 8))  # entries of the left block, and values in a cache line
YES, NO = 1, 2  # whether a row of the right block is the row before, moved; 0 if not yet known
Arrays = tuple[np.ndarray, ...]


def sparse_product(left: Block, right: Block, limit: float = math.inf) -> Block:
    """`left @ right` for CSR blocks of one type. It is refused on passing `limit` bytes."""
    height, width = left.shape[0], right.shape[1]
    if left.nnz + width < SMALL and np.diff(right.indptr)[left.indices].sum() < SMALL:
        block = left @ right
        block.sort_indices()
        return block
    operands = tuple(frozen(*csr_arrays(left))), tuple(frozen(*csr_arrays(right)))
    marks = tuple(np.zeros((width >> shift) + 1, np.uint64) for shift in (6, 12, 18))
    # No row has more terms than `right` has entries, and untouched pages cost nothing.
    terms, slots = np.empty((2, right.nnz), np.uint32 if width < 2**32 else np.uint64)
    words, places = np.empty((2, len(marks[0]) + 3), terms.dtype)
    moved = np.zeros(right.shape[0], np.uint8)
    scratch = terms, np.empty(right.nnz, left.dtype), slots, words, places, moved
    indptr = np.zeros(height + 1, np.uint64)
    expected = left.nnz * right.nnz // right.shape[0] * 9 // 8
    most = limit / (left.dtype.itemsize + 4)
    room = int(min(expected, height * width, FIRST_ROOM, most)) + 1
    indices = np.empty(room, sp.get_index_dtype(maxval=width))
    values = np.empty(room, left.dtype)
    row = 0
    while (
        row := _rows(*operands, marks, scratch, row, indptr, unsigned(indices), values)
    ) < height:
        if room >= most:
            raise InputError(
                f"a block of the product fills in to more than the {limit / 2**20:,.0f} MiB that a "
                "worker can give it: persist() both operands, so that the product can be measured "
                "and split, or give them more partitions"
            )
        room = int(min(room * 3 // 2 + 1024, most + 1))
        for array in (indices, values):
            array.resize(room, refcheck=False)
    for array in (indices, values):
        array.resize(indptr[-1], refcheck=False)
    index = sp.get_index_dtype(maxval=max(len(values), height, width))
    arrays = values, indices.astype(index, copy=False), indptr.astype(index)
    block = sp.csr_array(arrays, shape=(height, width))
    if not values.all():
        block.eliminate_zeros()
    return block


@jit
def _is_moved(indptr: np.ndarray, indices: np.ndarray, row: np.uint64) -> bool:
    """Whether a row, not the first, has the columns of the row before, each one further on."""
    start, stop = np.uint64(indptr[row]), np.uint64(indptr[row + ONE])
    count = stop - start
    if count != start - np.uint64(indptr[row - ONE]):
        return False
    while start < stop and indices[start] == indices[start - count] + ONE:
        start += ONE
    return start == stop


@jit
def _rows(
    left: Arrays,
    right: Arrays,
    marks: Arrays,
    scratch: Arrays,
    first: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
) -> int:
    """Fill rows from `first` on, and return the first for which there is no room."""
    left_indptr, left_indices, left_values = left
    right_indptr, right_indices, right_values = right
    low, middle, top = marks
    columns, products, slots, words, places, moved = scratch
    entries = np.uint64(len(left_indices))
    terms = ZERO
    for row in range(first, len(indptr) - 1):
        known = row > first and _is_moved(left_indptr, left_indices, np.uint64(row))
        for entry in range(left_indptr[row], left_indptr[row + 1]):
            inner = np.uint64(left_indices[entry])
            if known and not moved[inner]:
                moved[inner] = YES if _is_moved(right_indptr, right_indices, inner) else NO
            if not (known := known and moved[inner] == YES):
                break
        if known:
            start = indptr[row]
            count = start - indptr[row - 1]
            if start + count > len(values):
                return row
            for k in range(start, start + count):
                indices[k], values[k] = indices[k - count] + ONE, 0
            slot = ZERO
            for entry in range(left_indptr[row], left_indptr[row + 1]):
                inner, factor = np.uint64(left_indices[entry]), left_values[entry]
                for term in range(right_indptr[inner], right_indptr[inner + ONE]):
                    values[start + slots[slot]] += factor * right_values[term]
                    slot += ONE
            indptr[row + 1] = start + count
            terms = ZERO  # `columns` no longer holds the last row's
            continue

        terms, before = ZERO, terms
        some, every = ZERO, ~ZERO  # bits of the moves from the last row's terms
        for entry in range(left_indptr[row], left_indptr[row + 1]):
            if entry + AHEAD + AHEAD < entries:
                prefetch(right_indptr, left_indices[entry + AHEAD + AHEAD])
                later = np.uint64(right_indptr[left_indices[entry + AHEAD]])
                for near in (later, later + LINE):
                    prefetch(right_indices, near)
                    prefetch(right_values, near)
            inner, factor = np.uint64(left_indices[entry]), left_values[entry]
            for term in range(right_indptr[inner], right_indptr[inner + ONE]):
                column = np.uint64(right_indices[term])
                move = column - np.uint64(columns[terms])
                some, every = some | move, every & move
                columns[terms], products[terms] = column, factor * right_values[term]
                terms += ONE

        if terms == before and some == every:
            start = indptr[row]
            count = start - indptr[row - 1]
            if start + count > len(values):
                return row
            for k in range(start, start + count):
                indices[k], values[k] = indices[k - count] + some, 0
            for term in range(terms):
                values[start + slots[term]] += products[term]
            indptr[row + 1] = start + count
            continue

        for term in range(terms):
            column = np.uint64(columns[term])
            word = column >> SHIFT
            group = word >> SHIFT
            low[word] |= ONE << (column & MASK)
            middle[group] |= ONE << (word & MASK)
            top[group >> SHIFT] |= ONE << (group & MASK)
        marked = ZERO
        for region in range(np.uint64(len(top)) if terms else ZERO):
            groups, top[region] = top[region], ZERO
            while groups:
                group = region << SHIFT | trailing_zeros(groups)
                groups &= groups - ONE
                bits, middle[group] = middle[group], ZERO
                at, marked = marked, marked + ones(bits)
                # Writing three, needed or not, saves a branch that cannot be predicted.
                for _ in range(3):
                    words[at] = group << SHIFT | trailing_zeros(bits | ONE << MASK)
                    at, bits = at + ONE, bits & (bits - ONE)
                while bits:
                    words[at] = group << SHIFT | trailing_zeros(bits)
                    at, bits = at + ONE, bits & (bits - ONE)

        start = stop = indptr[row]
        for k in range(marked):
            places[words[k]] = stop - start
            stop += ones(low[words[k]])
        fits = stop <= len(values)
        if fits:
            for k in range(start, stop):
                values[k] = 0
            for term in range(terms):
                column = np.uint64(columns[term])
                word = column >> SHIFT
                at = places[word] + ones(low[word] & ((ONE << (column & MASK)) - ONE))
                slots[term], indices[start + at] = at, column
                values[start + at] += products[term]
        for k in range(marked):
            low[words[k]] = ZERO
        if not fits:
            return row
        indptr[row + 1] = stop
    return len(indptr) - 1
