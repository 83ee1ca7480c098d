"""The matrix of an SVD inside a loop: B is A or its transpose, whichever is tall, and is centred.

The partitions own B's rows, and ranges of the vectors of its short side. Where those vectors are
short against a partition's entries, each worker holds them whole, and BᵀB x takes one pass over B.
Otherwise the workers also hold the transpose, and a vector has ghosts.

Centring never fills a sparse matrix: the means are taken out of the products. A dense one has them
subtracted tile by tile, so that large means cost no digits.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.bsp import Peer
from hama_ops.kernels import lanes, skinny, spmv
from hama_ops.linalg.direct.stripes import broadcast
from hama_ops.linalg.eigen.basis import shared_sum
from hama_ops.linalg.eigen.stopping import safe_exponent
from hama_ops.linalg.matrix.blocks import Block, csr_arrays, plain
from hama_ops.linalg.matrix.layout import Splits
from hama_ops.linalg.matrix.numbers import cast, not_finite, peak
from hama_ops.linalg.operator import Operator, scaled
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.layout import Layout

LANES = 8  # vectors in a product of `forth` or `back` with a sparse B
TILE_BYTES = 1 << 18  # of a dense panel, that are converted at a time
STRIPE = 512  # rows of BᵀB that are summed at a time


@dataclass(frozen=True)
class Sides:
    long: Splits
    short: Splits
    entries: int
    flipped: bool  # B is the transpose of A
    centred: bool

    @property
    def samples(self) -> int:
        """A's rows."""
        return self.short[-1] if self.flipped else self.long[-1]


class Tall:
    """One partition's rows of B, times `2**exponent`."""

    halo: Halo  # of the short side's vectors
    mean: np.ndarray  # of A's columns: this partition's range of them
    spread: float  # the sum of the squares of A less its means
    offset: float  # the norm of the means that products take out, which limits their accuracy

    def __init__(self, peer: Peer, sides: Sides, panel: Block, exponent: int) -> None:
        self.peer, self.sides, self.panel, self.exponent = peer, sides, panel, exponent
        self.layout = Layout(peer, sides.short)
        self.own = slice(self.layout.first, self.layout.stop)
        self.sparse = sp.issparse(panel)
        self.transpose: Operator | None = None
        self.square: np.ndarray | None = None  # this partition's rows of BᵀB, once it is formed
        self._shift: np.ndarray | None = None  # what the tiles of a dense panel lose
        self._rest: np.ndarray | None = None  # and what the products lose, unless `flipped`
        self._unit = 1.0
        self._buffers: dict[Any, np.ndarray] = {}

    @classmethod
    async def join(cls, peer: Peer, sides: Sides, panel: Block, transposed: Block) -> Tall:
        if not math.isfinite(largest := await peer.max(peak(panel))):
            raise not_finite("A")
        self = cls(peer, sides, panel, exponent := safe_exponent(largest))
        if transposed is not None:
            forth = await Operator.join(peer, panel, sides.short, exponent)
            self.panel, self.halo = forth.panel, forth.halo
            self.transpose = await Operator.join(peer, transposed, sides.long, exponent)
        else:
            self.halo = Halo(self.layout, np.arange(self.layout.size), shared=True)
            if exponent or (self.sparse and panel.dtype not in (np.float32, np.int64)):
                self.panel = scaled(panel, exponent)
            self.panel = self.panel if self.sparse else plain(self.panel)
        await (self._measure_sparse() if self.sparse else self._measure_dense())
        means = sides.samples * await peer.sum(self.mean @ self.mean)
        self.offset = math.sqrt(means) if sides.centred and self.sparse else 0.0
        squares = self.spread + (means if self.sparse or not sides.centred else 0)
        self._unit = 2.0 ** -math.frexp(squares)[1]
        return self

    async def _measure_sparse(self) -> None:
        count, peer = self.sides.samples, self.peer
        by_row = self.sides.flipped or self.transpose  # a row of the panel is a column of A
        panel = self.transpose.panel if self.transpose and not self.sides.flipped else self.panel
        panel = cast(panel, np.float64)
        if by_row:
            self.mean = mean = panel @ np.ones(panel.shape[1]) / count
        else:
            [sums] = await shared_sum(peer, np.ones(panel.shape[0]) @ panel)
            self.mean = (mean := sums / count)[self.own]
        values = plain(panel.data)
        squares, means = await peer.sum((values @ values, count * self.mean @ self.mean))
        self.spread = squares - means
        if self.spread < 1e-3 * squares:  # that cancelled, and differences do not
            lengths = np.diff(panel.indptr)
            columns = np.repeat(np.arange(len(mean)), lengths) if by_row else panel.indices
            gaps = (count if by_row else panel.shape[0]) - np.bincount(columns, None, len(mean))
            self.spread = await peer.sum(np.sum((values - mean[columns]) ** 2) + gaps @ mean**2)
        if self.sides.centred and not self.sides.flipped:
            self._rest = self.mean

    async def _measure_dense(self) -> None:
        """Sums are taken from A's first row, as from the origin they might cancel."""
        count, flipped, panel = self.sides.samples, self.sides.flipped, self.panel
        origin = panel[:, :1] if flipped else await broadcast(self.peer, 0, panel[:1])
        self._shift = origin = origin.astype(np.float64)
        sums, squares = np.zeros(origin.size), 0.0
        for span, tile in self._tiles(np.float64):
            squares += np.vdot(tile, tile)
            if flipped:
                sums[span] = tile @ np.ones(count)
            else:
                sums += np.ones(len(tile)) @ tile
        moved = (sums if flipped else await self.peer.sum(sums)) / count
        own = slice(None) if flipped else self.own
        self.spread = max(0.0, await self.peer.sum(squares - count * moved[own] @ moved[own]))
        self.mean, self._shift = (origin.ravel() + moved)[own], None
        if self.sides.centred:  # in the panel's type, from which subtracting it loses nothing
            shift = origin + moved.reshape(origin.shape)
            self._shift = shift.astype(np.float32) if panel.dtype == np.float32 else shift
            self._rest = None if flipped else ((origin - self._shift).ravel() + moved)[own]

    async def forth(self, block: np.ndarray) -> np.ndarray:
        """B x, in float64."""
        block = await self._levelled(plain(block, np.float64))
        result = np.empty((self.panel.shape[0], block.shape[1]))
        if self.sparse and block.shape[1] >= LANES:
            whole = await self.halo.ghosted(block)
            spmv.wide_product((0,) * LANES, *csr_arrays(self.panel), whole, result)
        elif self.sparse:
            [(span, some)] = in_lanes(block, LANES, np.float64)
            result[:] = (await self._times(self, some))[:, span]
        else:
            whole = await self.halo.ghosted(block)
            for span, tile in self._tiles(np.float64, 8):
                np.matmul(tile, whole, out=result[span])
        if self._rest is not None:
            result -= await self.peer.sum(self._rest @ block)
        return result

    async def back(self, block: np.ndarray) -> np.ndarray:
        """Bᵀ y, in float64."""
        result = np.empty((self.layout.rows, block.shape[1]))
        if self.sparse:
            for span, some in in_lanes(block, LANES, np.float64):
                if self.transpose:
                    found = await self._times(self.transpose, some)
                else:
                    found = await self._summed(lanes.add_transposed_product, some)
                result[:, span] = found[:, : span.stop - span.start]
        else:
            terms = np.zeros((block.shape[1], self.layout.size))
            for span, tile in self._tiles(np.float64, 8):
                terms += plain(block[span], np.float64).T @ tile
            result[:] = (await shared_sum(self.peer, terms))[0].T[self.own]
        if self._rest is not None:
            result -= np.outer(self._rest, await self.peer.sum(block.sum(0, np.float64)))
        return await self._levelled(result)

    async def normal(self, block: np.ndarray, width: int) -> np.ndarray:
        """BᵀB x in the type of x, times a power of two that makes its norm at most 1.

        A pass over B takes `width` vectors.
        """
        block = await self._levelled(block * self._unit)
        result = np.empty_like(block)
        if self.square is not None:
            result[:] = self.square @ await self.halo.spread(plain(block, np.float64))
        else:
            for span, some in in_lanes(block, width, block.dtype):
                result[:, span] = (await self._normal_pass(some))[:, : span.stop - span.start]
        if self._rest is not None:
            shares = await self.peer.sum(self._rest @ block)
            result -= np.outer(self._rest, self.sides.samples * shares)
        return await self._levelled(result)

    async def _normal_pass(self, block: np.ndarray) -> np.ndarray:
        if self.transpose:
            return await self._times(self.transpose, await self._times(self, block))
        whole = await self._whole(self, block)
        if self.sparse:
            return await self._summed(lanes.add_normal_product, whole)
        terms = np.zeros(whole.shape)
        for _, tile in self._tiles(block.dtype, 8):
            terms += skinny.transposed_product(tile, slice(0, len(whole)), whole, normal=True)
        return (await shared_sum(self.peer, terms))[0][self.own]

    async def form_square(self, dtype: np.dtype) -> None:
        """Work BᵀB out for a dense B, in stripes from the diagonal on. `normal` then uses it."""
        size, first, stop = self.layout.size, self.own.start, self.own.stop
        self.square = np.empty((stop - first, size))
        for top in range(0, size, STRIPE):
            end = min(top + STRIPE, size)
            terms = np.zeros((end - top, size - top))
            for _, tile in self._tiles(dtype, 64, top):
                stripe = tile[:, : end - top]
                terms[:, : end - top] += stripe.T @ stripe
                terms[:, end - top :] += stripe.T @ tile[:, end - top :]
            [total] = await shared_sum(self.peer, terms)
            rows = total[max(first - top, 0) : max(stop - top, 0)]
            self.square[max(top - first, 0) :][: len(rows), top:] = rows
            below = total[:, max(first, end) - top : max(stop, end) - top].T
            self.square[len(self.square) - len(below) :, top:end] = below

    async def _levelled(self, block: np.ndarray) -> np.ndarray:
        """If A's rows are the short side, centring A is centring the vectors."""
        if not (self.sides.centred and self.sides.flipped):
            return block
        means = await self.peer.sum(block.sum(axis=0, dtype=np.float64)) / self.sides.samples
        return block - means.astype(block.dtype)

    async def _whole(self, side: Tall | Operator, block: np.ndarray) -> np.ndarray:
        """`Halo.spread`, into one array that lies on cache lines."""
        halo, key = side.halo, (side is self, block.dtype, block.shape[1])
        if key not in self._buffers:
            make = partial(lanes.aligned_zeros, (halo.size, block.shape[1]), block.dtype)
            self._buffers[key] = await self.peer.shared(make) if halo.shared else make()
        await self.peer.barrier()  # others may still be reading it
        self._buffers[key][halo.owned] = block
        await halo.update(self._buffers[key])
        return self._buffers[key]

    async def _times(self, side: Tall | Operator, block: np.ndarray) -> np.ndarray:
        whole = await self._whole(side, block)
        result = np.empty((side.panel.shape[0], block.shape[1]), block.dtype)
        spmv.wide_product((0,) * block.shape[1], *csr_arrays(side.panel), whole, result)
        return result

    async def _summed(self, add_product: Any, block: np.ndarray) -> np.ndarray:
        terms = lanes.aligned_zeros((self.layout.size, block.shape[1]), block.dtype)
        add_product((0,) * block.shape[1], *csr_arrays(self.panel), block, terms)
        return (await shared_sum(self.peer, terms))[0][self.own]

    def _tiles(
        self, dtype: Any, size: int = 1, column: int = 0
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of a dense panel's rows from `column` on, in `size` times the usual bytes."""
        panel, shift = self.panel[:, column:], self._shift
        step = max(64, size * TILE_BYTES // (panel.shape[1] * np.dtype(dtype).itemsize))
        copied = shift is not None or panel.dtype != dtype
        buffer = np.empty((min(step, len(panel)) * copied, panel.shape[1]), dtype)
        for top in range(0, len(panel), step):
            span = slice(top, top + step)
            tile = panel[span]
            if copied:
                tile = buffer[: len(tile)]
                tile[:] = panel[span]
            if shift is not None:
                tile -= (shift[span] if self.sides.flipped else shift[:, column:]).astype(dtype)
            yield span, tile


def in_lanes(block: np.ndarray, width: int, dtype: Any) -> Iterator[tuple[slice, np.ndarray]]:
    """The columns, so many at a time, with zeros to fill the last."""
    for start in range(0, block.shape[1], width):
        some = block[:, start : start + width]
        span = slice(start, start + some.shape[1])
        missing = width - some.shape[1]
        yield span, plain(np.pad(some, ((0, 0), (0, missing))) if missing else some, dtype)
