"""The best columns of each row of a product, chosen while the product is formed.

Each row has a heap of its k best scores, with the worst on top. The heap starts full of blanks at
the lowest score that counts, so a threshold costs nothing. Scores are held against the top 32 at a
time, and only the few that beat it are looked up among the excluded pairs.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from hama_ops.errors import InputError, Overflow
from hama_ops.kernels.intrinsics import prefetch, trailing_zeros
from hama_ops.kernels.jit import inline, jit
from hama_ops.linalg.matrix.blocks import Block, csr_arrays, frozen, plain, without_zeros
from hama_ops.linalg.matrix.numbers import peak

HEAP_ENTRIES = 1 << 23  # of one vertex
TILE = 384  # rows and columns of a dense product at a time
RUN = 32  # scores that are compared at once
SCANNED = 12  # a sparse row is scanned whole if it has a term for every so many columns
BLANK = -1  # in place of a column. It wins every tie
NEAR_ONE = {"float32": 1e-5, "float64": 1e-10}  # what rounding takes from equal rows' cosine
ONE, AHEAD, LINE = map(np.uint64, (1, 8, 16))

Best = tuple[np.ndarray, np.ndarray]  # each row's heap of scores, and their columns
Arrays = tuple[np.ndarray, ...]
Panel = tuple[Block, int, Block]  # rows, the number of the first, and their skipped entries
Tile = tuple[np.ndarray, tuple[int, int], int, int]  # flat, its shape, and its first row and column


@dataclass(frozen=True)
class Ranking:
    metric: str
    threshold: float
    dtype: np.dtype
    room: float  # bytes for a block of the result

    def best(self, rows: Block, columns: Block, first: int, skipped: Block, k: int) -> Best:
        """The best k of `rows @ columns`, numbered from `first`, but for the `skipped` entries."""
        best, skips = self._heaps(skipped, k)
        sizes, width = self._sizes(rows, columns), columns.shape[1]
        if sp.issparse(rows) and sp.issparse(columns):
            left, right = (tuple(frozen(*csr_arrays(block))) for block in (rows, columns))
            _sparse_best(left, right, *sizes, np.zeros(width + RUN), first, skips, best)
            return best
        for tile, shape, top, start in self._tiles(rows, columns):
            _dense_best(tile, shape, top, sizes[0], sizes[1][start:], first + start, skips, best)
        return best

    def both_ways(self, one: Panel, other: Panel, k: int) -> tuple[Best, Best]:
        """`best` for each of two dense panels of a matrix among the other's rows, from one product.

        They may be the same panel, and half of its product then gives one result.
        """
        (rows, first, skipped), same = one, one[1] == other[1]
        best, skips = self._heaps(skipped, k)
        theirs, their_skips = (best, skips) if same else self._heaps(other[2], k)
        sizes = self._sizes(rows, columns := plain(other[0]).T)
        bars = np.append(theirs[0][:, 0], np.zeros(RUN))
        for tile, shape, top, start in self._tiles(rows, columns, same):
            _dense_best(tile, shape, top, sizes[0], sizes[1][start:], other[1] + start, skips, best)
            if not (same and top == start):
                _best_down(tile, shape, start, bars, first + top, their_skips, theirs)
        return best, theirs

    def _heaps(self, skipped: Block, k: int) -> tuple[Best, Arrays]:
        # What reaches the threshold but for rounding must beat the blanks.
        floor = self.threshold - 4 * float(np.finfo(self.dtype).eps) * abs(self.threshold)
        if self.metric == "cosine":
            floor = min(floor, 1 - NEAR_ONE[self.dtype.name])
        shape = skipped.shape[0], k
        best = np.full(shape, np.nextafter(floor, -np.inf)), np.full(shape, BLANK)
        return best, (skipped.indptr.astype(np.int64), skipped.indices.astype(np.int64))

    def _sizes(self, rows: Block, columns: Block) -> tuple[np.ndarray, np.ndarray]:
        """Of the sets, for Jaccard's index. Dot products that may overflow are refused."""
        most = float(np.finfo(self.dtype).max)
        if self.metric == "dot" and peak(rows) * peak(columns) * rows.shape[1] > most:
            raise Overflow(f"a dot product may be too large for {self.dtype}: scale the rows down")
        if self.metric == "jaccard":
            return rows.sum(axis=1, dtype=float), columns.sum(axis=0, dtype=float)
        return np.empty(0), np.empty(0)

    def _tiles(self, rows: Block, columns: Block, upper: bool = False) -> Iterator[Tile]:
        """The product in squares, row by row. With `upper`, from the diagonal on."""
        side = TILE if rows.shape[1] < TILE else 3 * TILE  # the cache, or else BLAS, decides
        buffer, starts = np.zeros(side**2 + RUN, self.dtype), range(0, columns.shape[1], side)
        strips = [columns[:, start : start + side] for start in starts]
        strips = list(map(plain, strips)) if sp.issparse(rows) else strips
        for top in range(0, rows.shape[0], side):
            band = rows[top : top + side]
            band = band if sp.issparse(band) else plain(band)
            for start, strip in list(zip(starts, strips, strict=True))[upper * top // side :]:
                shape = band.shape[0], strip.shape[1]
                tile = buffer[: math.prod(shape)].reshape(shape)
                if sp.issparse(band) or sp.issparse(strip):
                    tile[:] = band @ strip
                else:
                    np.matmul(band, strip, out=tile)
                yield buffer, shape, top, start

    def every(self, rows: Block, columns: Block, first: int, skipped: Block) -> Block:
        """All that reach the threshold. Rows that fill their heaps get larger ones."""
        waiting, k, blocks, done = np.arange(rows.shape[0]), 32, [], []
        while len(waiting):
            k, full = min(k, columns.shape[1]), []
            for some in np.array_split(waiting, math.ceil(len(waiting) * k / HEAP_ENTRIES)):
                scores, chosen = self.best(rows[some], columns, first, skipped[some], k)
                whole = (chosen[:, 0] == BLANK) | (k == columns.shape[1])
                blocks.append(self._entries((scores[whole], chosen[whole]), skipped.shape[1]))
                done.append(some[whole])
                full.append(some[~whole])
                self._require_room(blocks)
            waiting, k = np.concatenate(full), 8 * k
        return sp.vstack(blocks, format="csr")[np.argsort(np.concatenate(done))]

    def joined(self, blocks: list[Block]) -> Block:
        """Results of `every` for different columns, as one."""
        self._require_room(blocks)
        return sum(blocks[1:], blocks[0])

    def block(self, best: Best, width: int) -> Block:
        return without_zeros(self._entries(best, width))

    def _entries(self, best: Best, width: int) -> Block:
        scores, chosen = best
        stored = (chosen != BLANK) & (scores != 0)
        index = sp.get_index_dtype(maxval=max(scores.size, width))
        indptr = np.r_[0, stored.sum(axis=1).cumsum()].astype(index)
        most = np.inf if self.metric == "dot" else 1
        values = scores[stored].clip(max(self.threshold, -most), most).astype(self.dtype)
        block = sp.csr_array((values, chosen[stored].astype(index), indptr), (len(scores), width))
        block.sort_indices()
        return block

    def _require_room(self, blocks: list[Block]) -> None:
        if sum(block.nnz for block in blocks) * (self.dtype.itemsize + 4) > self.room:
            raise InputError(
                f"the pairs that reach {self.threshold:g} take more than the "
                f"{self.room / 2**20:,.0f} MiB that a worker can give a block: give k, raise the "
                "threshold, or give the matrix more partitions"
            )


def merged(parts: list[Best]) -> Best:
    """The best of several heaps for each row, in the first one's width."""
    best = parts[0][0].copy(), parts[0][1].copy()
    for part in parts[1:]:
        _merge(*frozen(*part), best)
    return best


@intrinsic
def _reaching(_: Any, values: Any, start: Any, bars: Any, at: Any) -> Any:
    """A bit for each of the RUN values from `start` on, which is set if the value reaches its bar.

    `bars` is one number for all, or else an array of float64 that is read from `at` on.
    """

    def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
        def run(kind: Any, array: Any, index: Any) -> Any:
            item = builder.gep(context.make_array(kind)(context, builder, array).data, [index])
            vector = ir.VectorType(context.get_value_type(kind.dtype), RUN)
            return builder.load(builder.bitcast(item, vector.as_pointer()), align=1)

        scores, number = run(values, *given[:2]), ir.IntType(32)
        if isinstance(bars, types.Array):
            limits = run(bars, *given[2:])
            limits = limits if values.dtype == bars.dtype else builder.fptrunc(limits, scores.type)
        else:
            limit = context.cast(builder, given[2], bars, values.dtype)
            limits = builder.insert_element(scores.type(None), limit, number(0))
            limits = builder.shuffle_vector(limits, limits, ir.VectorType(number, RUN)(None))
        bits = builder.bitcast(builder.fcmp_ordered(">=", scores, limits), ir.IntType(RUN))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(values, types.intp, bars, types.intp), generate


@inline
def _offer(best: Best, row: int, score: float, column: int) -> None:
    """Replace the top of a row's heap, if this is better. Of equal scores the lower column is."""
    scores, chosen = best
    if score < scores[row, 0] or (score == scores[row, 0] and column > chosen[row, 0]):
        return
    place, child, size = np.uint64(0), ONE, np.uint64(scores.shape[1])
    while child < size:
        other = min(child + ONE, size - ONE)
        first, second = scores[row, child], scores[row, other]
        child += np.uint64(
            (second < first) | ((second == first) & (chosen[row, other] > chosen[row, child]))
        )
        worse = scores[row, child]
        if score < worse or (score == worse and column > chosen[row, child]):
            break
        scores[row, place], chosen[row, place] = worse, chosen[row, child]
        place, child = child, child + child + ONE
    scores[row, place], chosen[row, place] = score, column


@inline
def _is_skipped(skips: Arrays, row: int, column: int) -> bool:
    indptr, indices = skips
    low, count = indptr[row], indptr[row + 1] - indptr[row]
    while count > 1:
        half = count >> 1
        low += half * (indices[np.uint64(low + half)] <= column)
        count -= half
    return count > 0 and indices[low] == column


@jit
def _merge(scores: np.ndarray, chosen: np.ndarray, best: Best) -> None:
    for row in range(scores.shape[0]):
        for place in range(scores.shape[1]):
            _offer(best, row, scores[row, place], chosen[row, place])


@jit(error_model="numpy")
def _dense_best(
    tile: np.ndarray,
    shape: tuple[int, int],
    top: int,
    row_sizes: np.ndarray,
    column_sizes: np.ndarray,
    first: int,
    skips: Arrays,
    best: Best,
) -> None:
    """`tile` is flat, with RUN numbers to spare. With sizes, it counts the sets' shared members."""
    (height, width), scores = shape, best[0]
    for row in range(top, top + height):
        start = (row - top) * width
        if len(row_sizes):
            size = max(row_sizes[row], 1.0)  # an empty set shares nothing, so 0 / 1 serves
            for column in range(np.uint64(width)):
                at = np.uint64(start) + column
                tile[at] /= size + column_sizes[column] - tile[at]
        for left in range(0, width, RUN):
            hits = _reaching(tile, start + left, scores[row, 0], 0)
            while hits:
                place = left + trailing_zeros(hits)
                hits &= hits - 1
                score = np.float64(tile[start + place])
                better = place < width and score > scores[row, 0]
                if better and not _is_skipped(skips, row, first + place):
                    _offer(best, row, score, first + place)


@jit
def _best_down(
    tile: np.ndarray,
    shape: tuple[int, int],
    start: int,
    bars: np.ndarray,
    first: int,
    skips: Arrays,
    best: Best,
) -> None:
    """`_dense_best` for the tile's columns. No bar is above the top of its column's heap."""
    (height, width), scores = shape, best[0]
    for row in range(height):
        for left in range(0, width, RUN):
            hits = _reaching(tile, row * width + left, bars, start + left)
            while hits:
                place = left + trailing_zeros(hits)
                hits &= hits - 1
                score, heap = np.float64(tile[row * width + place]), start + place
                if place < width and score > scores[heap, 0]:
                    if not _is_skipped(skips, heap, first + row):
                        _offer(best, heap, score, first + row)
                    bars[heap] = scores[heap, 0]


@jit(error_model="numpy")
def _sparse_best(
    left: Arrays,
    right: Arrays,
    row_sizes: np.ndarray,
    column_sizes: np.ndarray,
    sums: np.ndarray,
    first: int,
    skips: Arrays,
    best: Best,
) -> None:
    left_indptr, left_indices, left_values = left
    right_indptr, right_indices, right_values = right
    scores, width, entries = best[0], len(sums) - RUN, np.uint64(len(left_indices))
    for row in range(len(scores)):
        terms = np.int64(0)
        for entry in range(left_indptr[row], left_indptr[row + 1]):
            if entry + AHEAD + AHEAD < entries:
                prefetch(right_indptr, left_indices[entry + AHEAD + AHEAD])
                later = np.uint64(right_indptr[left_indices[entry + AHEAD]])
                for near in (later, later + LINE, later + LINE + LINE):
                    prefetch(right_indices, near)
                    prefetch(right_values, near)
            inner, factor = np.uint64(left_indices[entry]), np.float64(left_values[entry])
            start, stop = right_indptr[inner], right_indptr[inner + ONE]
            terms += np.int64(stop - start)
            for term in range(start, stop):
                sums[right_indices[term]] += factor * right_values[term]

        if SCANNED * terms + scores.shape[1] + skips[0][row + 1] - skips[0][row] > width:
            _dense_best(sums, (1, width), row, row_sizes, column_sizes, first, skips, best)
            for column in range(np.uint64(width)):
                sums[column] = 0
            continue
        # At least k columns score 0, which is not stored. Blanks take their places.
        for place in range(scores.shape[1]):
            scores[row, place] = max(scores[row, place], 0.0)
        for entry in range(left_indptr[row], left_indptr[row + 1]):
            inner = np.uint64(left_indices[entry])
            for term in range(right_indptr[inner], right_indptr[inner + ONE]):
                at = right_indices[term]
                score, sums[at] = sums[at], 0
                if len(row_sizes):
                    score /= row_sizes[row] + column_sizes[at] - score
                better = score >= scores[row, 0] and score > 0
                if better and not _is_skipped(skips, row, first + np.int64(at)):
                    _offer(best, row, score, first + np.int64(at))
