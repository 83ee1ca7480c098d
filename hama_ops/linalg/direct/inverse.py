"""Direct solves and `hama.inv`."""

from __future__ import annotations

import numpy as np

from hama_ops.errors import Overflow
from hama_ops.linalg.direct.cramer import cramer
from hama_ops.linalg.direct.factors import (
    Breakdown,
    factorise,
    require_memory,
    square,
    working_dtype,
)
from hama_ops.linalg.direct.substitution import substitute
from hama_ops.linalg.matrix.matrix import Matrix, MatrixLike
from hama_ops.linalg.matrix.numbers import EPS

# Rounding turns a singular matrix into one whose condition is about 1 / eps, or a little less.
MAX_CONDITION = 0.1 / EPS


def solve_directly(A: Matrix, B: Matrix, method: str) -> Matrix:
    """X with A X = B, in B's shape and blocks, by "cholesky", "lu" or "cramer"; or a Breakdown.

    The factors stay with A, so a further call only substitutes. Cholesky reads the upper triangle.
    Only a pivot that fails is a Breakdown: the caller must check the shapes and the residual.
    """
    grid = cramer(A, B) if method == "cramer" else substitute(A, factorise(A, method), B).grid
    return A.derive(grid, "solve", B, ndim=B.ndim, method=method)


def inv(A: MatrixLike) -> Matrix:
    """Compute the dense inverse by LU. To solve a system, `solve` is faster and more accurate.

    Parameters
    ----------
    A : Matrix, array or sparse matrix
        Square.

    Returns
    -------
    Matrix
        Dense, on the workers, with A's row and column labels swapped.

    Raises
    ------
    InputError
        If A is not square and finite, is singular or within rounding of it, or is too large for
        the workers' memory.

    Examples
    --------
    >>> hama.inv([[1.0, 2.0], [3.0, 4.0]]).to_numpy().round(6)
    array([[-2. ,  1. ],
           [ 1.5, -0.5]])
    """
    A = square(A)
    require_memory(A, 4 * A.shape[0] ** 2 * working_dtype(A.dtype).itemsize, "the inverse")
    try:
        factors = factorise(A, "lu")
    except Breakdown:
        raise Breakdown("singular", "the matrix is singular, so it has no inverse") from None
    inverse = substitute(A, factors, None)
    if not (condition := factors.norm * inverse.norm) < MAX_CONDITION:
        raise Breakdown(
            "singular",
            f"the matrix is singular to working precision (its condition number is "
            f"{np.nan_to_num(condition, nan=np.inf):.1e}), so it has no usable inverse",
        )
    if not inverse.finite:
        raise Overflow(f"the inverse has entries too large for {inverse.grid.dtype}: scale A up")
    return A.derive(inverse.grid, "inverse", labels=A.grid.labels[::-1])
