"""Least squares whose rows have very different weights, such as constraints by a penalty.

Rounding in a heavy row's residual swamps what the light rows add to `A^T r`, so no test of x alone
can tell a right fit from a wrong one. The augmented system makes r an unknown (Bjorck, 1967), and
is then solved and checked as any square system is:

    r + A x = b
    A^T r   = 0
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hama_ops.errors import NotConverged
from hama_ops.linalg.equivalents import plain
from hama_ops.linalg.matrix.composing import block_array, diags
from hama_ops.linalg.matrix.matrix import Matrix
from hama_ops.linalg.solvers.solution import Solution, misfits


def refit(
    A: Matrix, b: Matrix, first: Solution, rtol: float, solve: Callable[..., Solution]
) -> Solution:
    """Check the x of `first`, and improve it if need be."""
    A, b, x = (plain(each).astype(float) for each in (A, b, first.x))

    def answer(found: Solution, x: Matrix, how: str) -> Solution:
        x = x.astype(first.x.dtype).persist()
        grid = replace(x.grid, labels=first.x.grid.labels)
        return replace(
            first,
            x=Matrix(x.context, grid, first.x.ndim, first.x.lineage),
            why=f"{first.why}; as the rows differ much in size, {found.method} went on {how}",
            iterations=first.iterations + found.iterations,
            residual=float(misfits(A, b, x).max()),
            history=first.history + found.history[1:],
            reason=found.reason,
        )

    height, width = A.shape
    if height <= width:  # where every equation can be met, their weights do not matter
        peaks = A.norm(np.inf, axis=1)
        weights = (1 / (peaks + (peaks == 0))).persist()
        found = solve(A.scale_rows(weights), b.scale_rows(weights), rtol=rtol, method="lsqr")
        if found.residual <= rtol:
            return answer(found, found.x, "with rows of one size")

    system = block_array([[diags(b[:, 0] * 0 + 1), A], [A.T, None]])
    load, guess = block_array([[b], [x * 0]]), block_array([[b - A @ x], [x]])
    how = "with the augmented system"
    try:
        found = solve(system, load, rtol=rtol, x0=guess)
    except NotConverged as error:
        result = answer(error.result, error.result.x[height:], how)
        raise NotConverged(f"{how}, {error}", result) from None
    return answer(found, found.x[height:], how)
