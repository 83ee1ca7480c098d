"""Blocked Cholesky: `A = L U` with U the conjugate transpose of L, in half the time of LU.

The right-looking method (Golub and Van Loan, 4.2). It reads the upper triangle alone, and stores
both factors so that substitution is the same as for LU. A step broadcasts one stripe. A pivot that
is not positive means that the matrix is not positive definite.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import cython_blas

from hama_ops.kernels.blas import call, gemm, lapack
from hama_ops.linalg.direct.stripes import Stripes


def factorise_stripe(stripe: np.ndarray, start: int) -> np.ndarray | None:
    """Factorise in place from column `start` on. Gives pivots that swap nothing, or None."""
    height, size = stripe.shape
    corner, rest = stripe[:, start : start + height], stripe[:, start + height :]
    if lapack("potrf", stripe.dtype, b"L", height, corner, size):
        return None
    if not np.isfinite(corner.diagonal()).all():  # OpenBLAS takes NaN for positive
        return None
    shape = rest.shape[1], height, 1.0, corner, size, rest, size
    call(cython_blas, "trsm", stripe.dtype, b"R", b"L", b"C", b"N", *shape)
    corner[:] = np.triu(corner) + np.triu(corner, 1).conj().T
    return np.arange(1, height + 1, dtype=np.intc)


def eliminate(
    stripes: Stripes, partition: int, rows: np.ndarray, step: int, top: np.ndarray, _: np.ndarray
) -> None:
    """Update a partition's rows with `top`, the factorised stripe from its diagonal on."""
    span = stripes.span(step)
    for later in stripes.owned(partition, step + 1):
        stripe, start = rows[stripes.local(later)], stripes.span(later).start
        right = top[:, start - span.start :]
        stripe[:, span] = right[:, : len(stripe)].conj().T
        gemm(stripe[:, span], right, stripe[:, start:], -1.0)
