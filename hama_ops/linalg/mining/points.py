"""A matrix whose rows are points: their exact distances to centres, and their sums by cluster."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from hama_ops.errors import InputError
from hama_ops.kernels.jit import jit, kernel
from hama_ops.linalg.matrix.blocks import (
    Block,
    all_finite,
    csr_arrays,
    frozen,
    values_of,
    with_values,
)
from hama_ops.linalg.matrix.matrix import Matrix
from hama_ops.linalg.matrix.numbers import cast

ONE = np.uint64(1)


def require_points(matrix: Matrix, algorithm: str) -> None:
    if matrix.ndim != 2 or matrix.dtype.kind == "c":
        raise InputError(f"{algorithm} needs a real matrix, and this is {matrix.describe()}")


def require_finite(panel: Block) -> None:
    if not all_finite(panel):
        raise InputError("the matrix holds NaN or infinity: drop or fill those rows first")


class Points:
    """Rows, used in place. All arithmetic here is in float64.

    `gappy` marks the columns that some row of a sparse matrix does not store.
    """

    def __init__(self, panel: Block, exponent: int = 0) -> None:
        self.sparse = sp.issparse(panel)
        if exponent:
            panel = with_values(panel, np.ldexp(values_of(panel), exponent, dtype=np.float64))
        if self.sparse and panel.dtype != np.float32:
            panel = cast(panel, np.float64)
        self.rows, (self.height, self.width) = panel, panel.shape
        self.arrays = frozen(*csr_arrays(panel)) if self.sparse else frozen(panel)
        self.gappy = np.zeros(self.width, bool)
        if self.sparse:
            self.gappy = np.bincount(panel.indices, minlength=self.width) < self.height

    @cached_property
    def every(self) -> np.ndarray:
        return np.arange(self.height, dtype=np.uint32 if self.height < 2**32 else np.uint64)

    def errors(
        self, centres: np.ndarray, labels: np.ndarray | None = None, which: np.ndarray | None = None
    ) -> np.ndarray:
        """Squared distances from differences, which do not cancel: of row `which[i]`, or else of
        every row, to centre `labels[i]`, or else to the first."""
        which = self.every if which is None else which
        labels = np.zeros(len(which), np.uint32) if labels is None else labels
        result, [centres] = np.empty(len(which)), frozen(centres)
        if self.sparse:
            unstored = np.einsum("ij,ij,j->i", centres, centres, self.gappy.astype(float))
            _sparse_errors(*self.arrays, self.gappy, centres, unstored, which, labels, result)
        else:
            _dense_errors(*self.arrays, centres, which, labels, result)
        return result

    def add_up(
        self, labels: np.ndarray, changed: np.ndarray, sums: np.ndarray, sizes: np.ndarray
    ) -> None:
        """Work out anew the sum and the number of the rows of each `changed` cluster."""
        if changed.any():
            sums[changed], sizes[changed] = 0, 0
            (_sparse_sums if self.sparse else _dense_sums)(
                *self.arrays, labels, changed, sums, sizes
            )

    def total(self) -> np.ndarray:
        """The sum of all rows, as a matrix of one row."""
        sums, labels = np.zeros((1, self.width)), np.zeros(self.height, np.uint32)
        self.add_up(labels, np.ones(1, bool), sums, np.zeros(1, np.int64))
        return sums


@kernel
def _dense_errors(
    rows: np.ndarray, centres: np.ndarray, which: np.ndarray, labels: np.ndarray, into: np.ndarray
) -> None:
    for pair in range(len(into)):
        row, label, total = which[pair], labels[pair], 0.0
        for column in range(rows.shape[1]):
            gap = rows[row, column] - centres[label, column]
            total += gap * gap
        into[pair] = total


@jit
def _sparse_errors(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    gappy: np.ndarray,
    centres: np.ndarray,
    unstored: np.ndarray,
    which: np.ndarray,
    labels: np.ndarray,
    into: np.ndarray,
) -> None:
    for pair in range(len(into)):
        row, label, total, met = which[pair], labels[pair], 0.0, 0.0
        for entry in range(indptr[row], indptr[row + ONE]):
            facing = centres[label, indices[entry]]
            total += (values[entry] - facing) * (values[entry] - facing)
            met += facing * facing * gappy[indices[entry]]
        into[pair] = total + max(unstored[label] - met, 0.0)


@jit
def _dense_sums(
    rows: np.ndarray, labels: np.ndarray, changed: np.ndarray, sums: np.ndarray, sizes: np.ndarray
) -> None:
    for row in range(len(labels)):
        label = labels[row]
        if changed[label]:
            sizes[label] += 1
            for column in range(rows.shape[1]):
                sums[label, column] += rows[row, column]


@jit
def _sparse_sums(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    labels: np.ndarray,
    changed: np.ndarray,
    sums: np.ndarray,
    sizes: np.ndarray,
) -> None:
    for row in range(len(labels)):
        label = labels[row]
        if changed[label]:
            sizes[label] += 1
            for entry in range(indptr[row], indptr[row + 1]):
                sums[label, indices[entry]] += values[entry]
