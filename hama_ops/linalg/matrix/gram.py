"""The kernel of a multiply vertex whose block is Bᵀ B: one triangle, from the blocks of B."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hama_ops.kernels.blas import syrk
from hama_ops.kernels.jit import jit
from hama_ops.linalg.matrix.blocks import (
    Block,
    all_finite,
    assemble,
    csr_arrays,
    entry_count,
    frozen,
    or_none,
    to_dense,
    to_sparse,
    transposed,
)
from hama_ops.linalg.matrix.layout import Shape
from hama_ops.linalg.matrix.numbers import cast, largest
from hama_ops.linalg.matrix.product import Product, Term

BLAS_DENSITY = 0.15  # of a sparse block, from which it is faster made dense
BAND_ENTRIES = 1 << 20  # that are made dense at a time
MIRROR_ROWS = 128


@dataclass(frozen=True)
class Gram(Product):
    """For real types. The sums are dense, so a sparse result must be small. Terms need no left."""

    def __call__(self, terms: Sequence[Term], shape: Shape) -> Block:
        size = shape[0]
        found = (
            assemble(parts, (inner, size), self.right_dtype, self.sparse)
            for _, parts, inner in terms
        )
        blocks = [block for block in found if entry_count(block)]
        dtype = self.dtype if self.dtype.kind == "f" else np.dtype(np.float64)
        if self.dtype.kind != "f" and sum(largest(b) ** 2 * b.shape[0] for b in blocks) > 2**53:
            return super().__call__(list(map(_with_left, blocks)), shape)  # float64 would round
        sums, step = np.zeros(shape, dtype), max(256, BAND_ENTRIES // size)
        for block in blocks:
            height = block.shape[0]
            if not self.sparse and block.dtype == dtype:
                syrk(block, sums)
            elif not self.sparse or (
                block.nnz > BLAS_DENSITY * height * size and all_finite(block)
            ):
                for top in range(0, height, step):
                    syrk(to_dense(cast(block[top : top + step], dtype)), sums)
            else:
                _add_outer_products(*frozen(*csr_arrays(cast(block, dtype))), sums)
        _mirror(sums)
        return or_none(cast(to_sparse(sums) if self.sparse else sums, self.dtype))


def _with_left(block: Block) -> Term:
    rows, columns = (slice(0, side) for side in block.shape)
    return [(transposed(block), columns, rows, 0, 0)], [(block, rows, columns, 0, 0)], rows.stop


def _mirror(square: np.ndarray) -> None:
    """Copy the upper triangle to the lower, in bands that fit the cache."""
    for top in range(0, len(square), MIRROR_ROWS):
        band = slice(top, top + MIRROR_ROWS)
        square[band, :top] = square[:top, band].T
        square[band, band] += np.triu(square[band, band], 1).T


@jit
def _add_outer_products(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, sums: np.ndarray
) -> None:
    """The upper triangle of each row's product with itself."""
    for row in range(len(indptr) - 1):
        stop = np.uint64(indptr[row + 1])
        for entry in range(np.uint64(indptr[row]), stop):
            column, factor = indices[entry], values[entry]
            for other in range(entry, stop):
                sums[column, indices[other]] += factor * values[other]
