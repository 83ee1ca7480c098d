"""Blocked LU with partial pivoting: `A[:, order] = L U`, where U has a unit diagonal.

This is LAPACK's right-looking method on the transpose (Golub and Van Loan, 3.4). Each pivot is the
largest entry of its whole row, across all blocks, and one partition holds that row, so the search
costs no message. A step broadcasts one stripe. A row with no pivot left means a singular matrix.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import cython_blas, cython_lapack

from hama_ops.kernels.blas import call, gemm, lapack
from hama_ops.linalg.direct.stripes import Stripes


def factorise_stripe(stripe: np.ndarray, start: int) -> np.ndarray | None:
    """Factorise in place from column `start` on. Gives LAPACK's pivots, or None if one is 0."""
    height, size = stripe.shape
    pivots = np.zeros(height, np.intc)
    if lapack("getrf", stripe.dtype, size - start, height, stripe[:, start:], size, pivots):
        return None
    return pivots


def eliminate(
    stripes: Stripes,
    partition: int,
    rows: np.ndarray,
    step: int,
    top: np.ndarray,
    pivots: np.ndarray,
) -> None:
    """Update a partition's rows with `top`, the factorised stripe from its diagonal on."""
    span, size = stripes.span(step), stripes.size
    _swap(rows[: stripes.above(partition, step)], span.start, pivots)
    below = rows[stripes.above(partition, step + 1) :]
    _swap(below, span.start, pivots)
    if len(below):
        height, left = len(top), below[:, span]
        shape = height, len(below), 1.0, top, top.shape[1], left, size
        call(cython_blas, "trsm", rows.dtype, b"L", b"L", b"N", b"U", *shape)
        gemm(left, top[:, height:], below[:, span.stop :], -1.0)


def _swap(rows: np.ndarray, start: int, pivots: np.ndarray) -> None:
    if rows.size:
        columns = len(rows), rows[:, start:], rows.shape[1]
        call(cython_lapack, "laswp", rows.dtype, *columns, 1, len(pivots), pivots, 1)
