"""Cramer's rule, as in the HAMA paper: x_i = det(A with b for column i) / det(A).

Each determinant is a pivoted LU, kept as a fraction and a binary logarithm so that it cannot
overflow. They are independent, and vertices share them out. Every vertex needs all of A and the
work grows as n**4, which is why the size is limited.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from hama_ops.engines.dag import compute
from hama_ops.engines.vertex import Vertex, place_of
from hama_ops.errors import InputError
from hama_ops.kernels.blas import lapack
from hama_ops.linalg.direct.determinant import Wide
from hama_ops.linalg.direct.factors import Breakdown, answer_dtype, working_dtype
from hama_ops.linalg.matrix.arrays import from_array
from hama_ops.linalg.matrix.blocks import Block, all_finite, to_dense
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.layout import BlockLayout, even_splits
from hama_ops.linalg.matrix.matrix import Matrix, size_of
from hama_ops.linalg.matrix.numbers import not_finite
from hama_ops.linalg.matrix.reblock import every_panel, reblock

MAX_ROWS = 500
MAX_UNKNOWNS = 5000  # over all right-hand sides
VERTICES = 16


def cramer(A: Matrix, B: Matrix) -> Grid:
    size, width = B.grid.shape
    if size > MAX_ROWS or size * width > MAX_UNKNOWNS:
        raise InputError(
            f"Cramer's rule takes up to {MAX_ROWS} rows and {MAX_UNKNOWNS} unknowns in all, "
            f"and b is {size_of(B)}: use the method lu"
        )
    a, b = _whole(A), _whole(B)
    splits = even_splits(size * width, max(A.partitions, VERTICES * size // MAX_ROWS))
    shares = [range(start, stop) for start, stop in pairwise(splits)]
    vertices = [
        Vertex("cramer", _unknowns, a, b, share, place=place_of(index, len(shares)))
        for index, share in enumerate(shares)
    ]
    x = np.concatenate(compute(A.context.cluster, vertices)).reshape(size, width)
    with np.errstate(over="ignore"):
        x = x.astype(answer_dtype(A.dtype, B.dtype))
    return from_array(A.context.cluster, x, B.grid.layout)


def _whole(matrix: Matrix) -> Vertex:
    layout = BlockLayout(*((0, side) for side in matrix.grid.shape))
    return every_panel(reblock(matrix.grid, layout))[0]


def _unknowns(a: Block, b: Block, share: range) -> np.ndarray:
    """Entries of X, counted along its rows."""
    if not all_finite(a):
        raise not_finite("A")
    dtype = working_dtype(a.dtype, b.dtype)
    a, b = np.array(to_dense(a), dtype, order="F"), to_dense(b)
    below = _determinant(a.copy("F"))
    if not below.fraction:
        raise Breakdown("singular")
    x = np.empty(len(share), dtype)
    for index, unknown in enumerate(share):
        row, column = divmod(unknown, b.shape[1])
        replaced = a.copy("F")
        replaced[:, row] = b[:, column]
        above = _determinant(replaced)
        x[index] = Wide(above.fraction / below.fraction, above.exponent - below.exponent).number()
    return x


def _determinant(scratch: np.ndarray) -> Wide:
    size = len(scratch)
    pivots = np.zeros(size, np.intc)
    lapack("getrf", scratch.dtype, size, size, scratch, max(1, size), pivots)
    return Wide.product(scratch.diagonal(), int(np.sum(pivots != np.arange(1, size + 1))))
