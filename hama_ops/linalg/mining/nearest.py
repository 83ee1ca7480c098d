"""Each row's nearest centre, kept up to date while the centres move.

Distances come from |x|² - 2 x.c + |c|² in float32, with a bound on their rounding. A row whose two
nearest centres that bound cannot tell apart is settled in float64, or from differences. So a label
depends on the row and the centres alone, and ties go to the lower centre.

A row also keeps its slack: by how much its centre is nearer than any other. The centres' moves use
the slack up, and the row is not looked at until none is left (Hamerly, 2010).
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from hama_ops.kernels import spmv
from hama_ops.kernels.jit import jit, kernel
from hama_ops.kernels.lanes import aligned_zeros
from hama_ops.linalg.eigen.basis import squares
from hama_ops.linalg.matrix.blocks import frozen, longest_row
from hama_ops.linalg.matrix.numbers import EPS
from hama_ops.linalg.mining.points import Points

TILE = 1 << 17  # numbers that are worked on at a time, so that they stay in the cache
PAIRS = 1 << 20  # of rows and centres, whose differences are taken at a time
LANES = (0,) * 16  # centres in a sparse product
FEW = 50  # if at most one row in so many is in doubt, differences are the shorter way
FAR = 1e35  # a squared length beyond that of any row, near the end of float32's range
FAINT = 1e-35  # what underflow may take from a distance


class Centres:
    """What all of a worker's partitions read. Dense rows are measured from `origin`, since from a
    distant one the terms of a distance would cancel. None is for sparse rows."""

    def __init__(self, values: np.ndarray, origin: np.ndarray | None) -> None:
        [self.values], self.origin = frozen(values), origin
        self._offsets = values if origin is None else values - origin
        self.squares = squares(self._offsets.T)
        self.far = ~(self.squares < FAR)
        self.single = self._factors(np.float32)

    @classmethod
    def first(cls, values: np.ndarray, sparse: bool) -> Centres:
        """With an origin in their midst, which no outlier moves."""
        return cls(values, None if sparse else np.median(values, axis=0))

    @cached_property
    def double(self) -> np.ndarray:
        return self._factors(np.float64)

    def _factors(self, dtype: type) -> np.ndarray:
        offsets = np.where(self.far[:, None], 0, self._offsets) if self.far.any() else self._offsets
        if self.origin is not None:
            return (-2 * offsets).astype(dtype)
        count, width = offsets.shape
        factors = aligned_zeros((width, count + -count % len(LANES)), dtype)
        np.multiply(offsets.T, -2, out=factors[:, :count], casting="same_kind")
        return factors


class Nearest:
    def __init__(self, points: Points, count: int) -> None:
        self.points = points
        self.labels = np.zeros(points.height, np.uint32)
        self.changed = np.ones(count, bool)  # clusters that gained or lost rows. The user clears it
        self._slack = np.zeros(points.height)
        self._terms = longest_row(points.rows) if points.sparse else points.width
        self._squares = points.errors(np.zeros((1, points.width))) if points.sparse else np.empty(0)

    def update(self, centres: Centres, moves: np.ndarray | None = None) -> None:
        """`moves` says how far each centre has moved since the last call. None is any distance."""
        which = self.points.every
        if moves is not None:
            others = np.full(len(moves), moves.max())
            others[moves.argmax()] = np.sort(moves)[-2:][0]
            which = np.empty_like(which)
            which = which[: _spend((moves + others) * (1 + 1e-9), self.labels, self._slack, which)]
        which = self._by_products(centres, centres.single, which)
        if len(which) * FEW > self.points.height > TILE // len(self.changed):
            which = self._by_products(centres, centres.double, which)
        count = len(self.changed)
        for start in range(0, len(which), step := max(1, PAIRS // count)):
            some = which[start : start + step]
            pairs = np.tile(np.arange(count, dtype=np.uint32), len(some)), np.repeat(some, count)
            labels = self.points.errors(centres.values, *pairs).reshape(-1, count).argmin(axis=1)
            moved = labels != self.labels[some]
            self.changed[labels[moved]] = self.changed[self.labels[some[moved]]] = True
            self.labels[some] = labels

    def _by_products(self, centres: Centres, factors: np.ndarray, which: np.ndarray) -> np.ndarray:
        """Label these rows, and return those that remain in doubt."""
        points, count, dtype = self.points, len(self.changed), factors.dtype
        # Of |x|² + |c|². The second term covers the rounding of the differences.
        share = (
            0.6 * (self._terms + 16) * float(np.finfo(dtype).eps) + 4 * (points.width + 16) * EPS
        )
        lows = np.where(centres.far, FAR / 4, centres.squares * (1 - share)).astype(dtype)
        margins = np.where(centres.far, np.inf, centres.squares * 2 * share)
        step = min(max(TILE // (count + points.width * (not points.sparse)), 128), 8192)
        for start in range(0, len(which), step):
            some = which[start : start + step]
            if points.sparse:
                found, lengths = np.empty((len(some), factors.shape[1]), dtype), self._squares[some]
                _sparse_products(LANES, *points.arrays, some, factors, found)
                products = np.ascontiguousarray(found[:, :count].T)
            else:
                tile, lengths = np.empty((len(some), points.width), dtype), np.empty(len(some))
                _gather(*points.arrays, some, centres.origin, tile, lengths)
                products = factors @ tile.T
            best = np.full((2, len(some)), np.inf, dtype)
            winners = np.zeros(len(some), np.uint32)
            _two_lowest(products, lows, *best, winners)
            state = self.labels, self._slack, self.changed
            _settle(*best, winners, lengths, share, margins, some, *state)
        return which[self._slack[which] <= 0]


@jit
def _spend(costs: np.ndarray, labels: np.ndarray, slack: np.ndarray, spent: np.ndarray) -> np.int64:
    """Take each row's cost from its slack, list the rows that have none left, and count them."""
    count = np.uint64(0)
    for row in range(len(labels)):
        slack[row] -= costs[labels[row]]
        spent[count] = row
        count += np.uint64(not slack[row] > 0)
    return np.int64(count)


@kernel
def _gather(
    rows: np.ndarray, which: np.ndarray, origin: np.ndarray, tile: np.ndarray, lengths: np.ndarray
) -> None:
    for at in range(len(which)):
        row, total = which[at], 0.0
        for column in range(rows.shape[1]):
            tile[at, column] = offset = rows[row, column] - origin[column]
            total += offset * offset
        lengths[at] = total


@jit
def _sparse_products(
    lanes: tuple[int, ...],
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    which: np.ndarray,
    factors: np.ndarray,
    into: np.ndarray,
) -> None:
    for at in range(len(which)):
        first, last = indptr[which[at]], indptr[which[at] + np.uint64(1)]
        for column in range(0, factors.shape[1], len(lanes)):
            sums = spmv.row_sums(lanes, indices, values, factors, first, last, column)
            for lane in range(len(lanes)):
                into[at, np.uint64(column + lane)] = sums[lane]


@jit
def _two_lowest(
    products: np.ndarray,
    lows: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    winners: np.ndarray,
) -> None:
    """`products` has a row for each centre, so that one instruction serves several points.

    Four centres share each load and store of the results.
    """
    last, never = len(lows) - 1, lows.dtype.type(np.inf)
    for centre in range(0, len(lows), 4):
        b, c, d = min(centre + 1, last), min(centre + 2, last), min(centre + 3, last)
        added = (
            lows[centre],
            lows[b] if b > centre else never,
            lows[c] if c > b else never,
            lows[d] if d > c else never,
        )
        for_a, for_b, for_c, for_d = products[centre], products[b], products[c], products[d]
        for at in range(len(first)):
            found = for_a[at], for_b[at], for_c[at], for_d[at]
            best, next_best, winner = first[at], second[at], winners[at]
            for step in range(4):
                score = found[step] + added[step]
                loser = score if score > best else best
                next_best = loser if loser < next_best else next_best
                winner = np.uint32(centre + step) if score < best else winner
                best = score if score < best else best
            first[at], second[at], winners[at] = best, next_best, winner


@jit(error_model="numpy")
def _settle(
    first: np.ndarray,
    second: np.ndarray,
    winners: np.ndarray,
    lengths: np.ndarray,
    share: float,
    margins: np.ndarray,
    which: np.ndarray,
    labels: np.ndarray,
    slack: np.ndarray,
    changed: np.ndarray,
) -> None:
    for at in range(len(which)):
        row, winner = which[at], winners[at]
        most = first[at] + lengths[at] * (1 + share) + margins[winner] + FAINT
        least = second[at] + lengths[at] * (1 - share) - FAINT
        slack[row] = np.sqrt(least) - np.sqrt(most) if least > most else 0.0
        if least > most and winner != labels[row]:
            changed[winner] = changed[labels[row]] = True
            labels[row] = winner
