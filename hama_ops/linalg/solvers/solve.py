"""`hama.solve`: checks a system, runs a method, and reports honestly."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hama_ops.engines.bsp import run_loop
from hama_ops.errors import InputError, NotConverged, positive_number, whole_number
from hama_ops.linalg.grid import Grid
from hama_ops.linalg.matrix import Matrix, operands, size_of, split_like
from hama_ops.linalg.operator import panels_of
from hama_ops.linalg.reblock import every_panel
from hama_ops.linalg.solvers.cg import conjugate_gradients
from hama_ops.linalg.solvers.krylov import Problem, iterate
from hama_ops.linalg.survey import survey

ADVICE = {
    "iteration limit": "raise max_iterations, or go on from this result with x0",
    "stagnation": "rounding allows no better at this precision; raise rtol",
    "indefinite": "the matrix is not positive definite",
    "singular": "the matrix is singular, and b is outside its range",
    "breakdown": "a number went out of range",
}


@dataclass(frozen=True)
class Solution:
    x: Matrix
    method: str
    iterations: int
    residual: float  # norm(b - A x) / norm(b), computed from this very x
    history: list[float] = field(repr=False)  # that ratio at the start and after each iteration
    reason: str | None = None  # why it failed

    @property
    def converged(self) -> bool:
        return self.reason is None


def solve(
    A: Any,
    b: Any,
    *,
    rtol: float | None = None,
    method: str = "auto",
    preconditioner: str | None = "auto",
    x0: Any = None,
    max_iterations: int | None = None,
) -> Solution:
    """Solve A x = b until norm(b - A x) <= rtol * norm(b), or raise NotConverged.

    `rtol` is 1e-8 by default, or 1e-5 where A and b, and therefore x, are float32.
    `preconditioner` is "jacobi" (the default) or None. `max_iterations` defaults to ten times the
    number of rows, and at least 1000.
    """
    if method not in ("auto", "cg"):
        raise InputError(f"method must be auto or cg, not {method!r}")
    if preconditioner not in ("auto", "jacobi", "none", None):
        raise InputError(f"preconditioner must be auto, jacobi or None, not {preconditioner!r}")
    A = operands(A, *(v for v in (b, x0) if isinstance(v, Matrix)))[0]
    if A.ndim != 2 or A.shape[0] != A.shape[1]:
        raise InputError(f"A must be square, and it is {size_of(A)}")
    b = split_like(A, b, "b")
    guess = None if x0 is None else split_like(A, x0, "x0")
    for name, operand in (("A", A), ("b", b), ("x0", guess or b)):
        if operand.dtype.kind == "c":
            raise InputError(f"{name} is complex, and the solvers take real numbers")
        if name != "A" and operand.grid.shape[1] != 1:
            raise InputError(f"{name} must be a vector, and it is {size_of(operand)}")
    dtype = np.dtype(np.float32 if A.dtype == b.dtype == np.float32 else np.float64)
    if rtol is None:
        rtol = 1e-5 if dtype == np.float32 else 1e-8
    if max_iterations is None:
        max_iterations = max(1000, 10 * A.shape[0])
    rtol = positive_number("rtol", rtol)
    max_iterations = whole_number("max_iterations", max_iterations)
    facts = survey(A)
    if not facts.finite:
        raise InputError("A holds NaN or infinity")
    if not facts.symmetric:
        raise InputError("A is not symmetric, and CG needs a symmetric positive definite matrix")

    jacobi = preconditioner in ("auto", "jacobi")
    splits = A.grid.layout.rows
    problem = Problem(
        conjugate_gradients, splits, facts.largest, dtype, rtol, max_iterations, jacobi
    )
    guesses = every_panel(guess.grid) if guess else [None] * A.partitions
    blocks = zip(panels_of(A), every_panel(b.grid), guesses, strict=True)
    finished = run_loop(A.context.cluster, "cg", iterate, [(problem, *given) for given in blocks])

    grid = Grid(b.grid.layout, dtype, sparse=False)
    for index, block in enumerate(finished.kept):
        grid.set((index, 0), block)
    x = A.derive(grid, "solve", b, ndim=b.ndim, method="cg", rtol=rtol)
    history, reason = finished.told[0].history, finished.told[0].reason
    solution = Solution(x, "cg", len(history) - 1, history[-1], history, reason)
    if reason:
        raise NotConverged(
            f"CG stopped after {solution.iterations} iterations at a residual of "
            f"{solution.residual:.3g}, above rtol {rtol:g} ({reason}): {ADVICE[reason]}",
            solution,
        )
    return solution
