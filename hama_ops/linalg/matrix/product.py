"""The kernel of a multiply vertex: one block of the result, as a sum of products of blocks.

Infinity and NaN behave as in SciPy and NumPy: an entry that a sparse matrix does not store takes no
part, while a zero of a dense one does. So a sparse block is made dense only against a finite one.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from hama_ops.kernels.blas import gemm
from hama_ops.linalg.matrix.arithmetic import total
from hama_ops.linalg.matrix.blocks import (
    Block,
    Part,
    all_finite,
    assemble,
    entry_count,
    or_none,
    to_dense,
    to_sparse,
    values_of,
)
from hama_ops.linalg.matrix.gustavson import sparse_product
from hama_ops.linalg.matrix.layout import Shape
from hama_ops.linalg.matrix.numbers import cast, exactly, largest, overflow

# The parts of the left factor and of the right, and the length of their common side.
Term = tuple[list[Part], list[Part], int]

# Costs, in multiply-adds of the sparse-by-sparse kernel.
BLAS_COST = 1 / 100
SPARSE_BY_DENSE_COST = 1 / 8
CONVERSION_COST = 1 / 2  # for each entry of a block that changes its form
DENSIFIED_ENTRIES = 1 << 25  # the largest block that is made dense


@dataclass(frozen=True)
class Product:
    """The operands' and the result's kinds."""

    left_dtype: np.dtype
    left_sparse: bool
    right_dtype: np.dtype
    right_sparse: bool
    dtype: np.dtype
    limit: float = math.inf  # on the bytes of a sparse block of the result

    @property
    def sparse(self) -> bool:
        return self.left_sparse and self.right_sparse

    def suits_blas(self, shape: Shape, inner: int, density: float) -> bool:
        """Whether BLAS is the faster way, given the product of the factors' densities."""
        height, width = shape
        converted = [
            height * inner * self.left_sparse,
            inner * width * self.right_sparse,
            height * width * self.sparse,
        ]
        work = height * inner * width
        as_it_is = work * density * (1 if self.sparse else SPARSE_BY_DENSE_COST)
        by_blas = work * BLAS_COST + sum(converted) * CONVERSION_COST
        return not any(converted) or (by_blas < as_it_is and max(converted) <= DENSIFIED_ENTRIES)

    def __call__(self, terms: Sequence[Term], shape: Shape) -> Block:
        pairs = self._pairs(terms, shape)
        with np.errstate(all="ignore"):
            if self.dtype.kind in "iu":
                result = None
                for pair in pairs:
                    result = total([result, self._exact(*pair)], self.dtype, self.sparse)
                return or_none(result)
            return or_none(self._accumulate(pairs, shape, self.dtype))

    def _pairs(self, terms: Sequence[Term], shape: Shape) -> Iterator[tuple[Block, Block]]:
        for left_parts, right_parts, inner in terms:
            left_shape, right_shape = (shape[0], inner), (inner, shape[1])
            left = assemble(left_parts, left_shape, self.left_dtype, self.left_sparse)
            right = assemble(right_parts, right_shape, self.right_dtype, self.right_sparse)
            if left is None and not self.left_sparse and not all_finite(right):
                left = np.zeros(left_shape, self.dtype)
            if right is None and not self.right_sparse and not all_finite(left):
                right = np.zeros(right_shape, self.dtype)
            if entry_count(left) and entry_count(right):
                yield left, right

    def _accumulate(
        self, pairs: Iterator[tuple[Block, Block]], shape: Shape, dtype: np.dtype
    ) -> Block:
        dense = sparse = None
        for left, right in pairs:
            left, right = cast(left, dtype), cast(right, dtype)
            if self._goes_to_blas(left, right):
                # Adding to fresh zeros would fault each page in twice: to read, then to write.
                dense, kept = (np.empty(shape, dtype), 0.0) if dense is None else (dense, 1.0)
                gemm(to_dense(left), to_dense(right), dense, kept=kept)
            elif self.sparse:
                sparse = total([sparse, self._times(left, right)], dtype, sparse=True)
            elif dense is None:
                dense = np.ascontiguousarray(left @ right)
            else:
                dense += left @ right
        if not self.sparse or dense is None:
            return sparse if self.sparse else dense
        return total([to_sparse(dense), sparse], dtype, sparse=True)

    def _goes_to_blas(self, left: Block, right: Block) -> bool:
        (height, inner), width = left.shape, right.shape[1]
        density = entry_count(left) / (height * inner) * entry_count(right) / (inner * width)
        return (
            self.suits_blas((height, width), inner, density)
            and (not self.left_sparse or all_finite(right))
            and (not self.right_sparse or all_finite(left))
        )

    def _exact(self, left: Block, right: Block) -> Block:
        (height, inner), width = left.shape, right.shape[1]
        bound = largest(left) * largest(right) * inner
        if bound <= 2**53:  # float64 holds every partial sum, so BLAS is exact
            block = self._accumulate(iter([(left, right)]), (height, width), np.dtype(np.float64))
            return cast(block, self.dtype)
        if bound * inner > 2**112:  # rounding in the check could hide an overflow
            sizes = abs(cast(left, np.float64)) @ abs(cast(right, np.float64))
            if values_of(sizes).max(initial=0) * inner > 2.0**112:
                raise overflow(self.dtype)
        return exactly(self._times, [left, right], self.dtype, bound)

    def _times(self, left: Block, right: Block) -> Block:
        """Each row of `left` scales and adds rows of `right`."""
        if sp.issparse(left) and sp.issparse(right):
            return sparse_product(left, right, self.limit)
        return left @ right
