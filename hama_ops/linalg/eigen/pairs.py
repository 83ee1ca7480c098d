"""`hama.eigen`: checks a symmetric eigenproblem, runs LOBPCG, and keeps the pairs."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hama_ops.engines.bsp import run_loop
from hama_ops.errors import InputError
from hama_ops.linalg.direct.factors import answer_dtype, require_memory, square
from hama_ops.linalg.direct.scaling import shifted
from hama_ops.linalg.eigen.keeping import keep_with
from hama_ops.linalg.eigen.lobpcg import Problem, block_width, lobpcg
from hama_ops.linalg.eigen.ritz import require_definite
from hama_ops.linalg.eigen.stopping import Goal, Verdict, safe_exponent
from hama_ops.linalg.eigen.symmetry import symmetric
from hama_ops.linalg.grid import column_grid
from hama_ops.linalg.matrix import Matrix, in_order, operands, size_of
from hama_ops.linalg.operator import panels_of
from hama_ops.linalg.properties import survey
from hama_ops.linalg.reblock import every_panel, reblock

SIGNS = {"largest": -1.0, "smallest": 1.0}
MASS_SEARCH = Goal(count=1, tol=1e-4, seed=0, max_iterations=15, resumable=False)
BLOCKS = 16  # of vectors that the loop holds at its peak


@dataclass(frozen=True)
class Eigenpairs:
    values: np.ndarray  # the most extreme first
    vectors: Matrix  # a column for each value; orthonormal, in the mass matrix if there is one
    residuals: np.ndarray  # norm(A x - value * M x), computed from these very numbers
    iterations: int
    history: list[float] = field(repr=False)  # the worst relative residual, at each iteration
    reason: str | None = None  # why it failed
    stored: str | None = None  # where the vectors are, if they were kept with a stored matrix

    @property
    def converged(self) -> bool:
        return self.reason is None


def eigen(
    A: Any,
    k: int | None = None,
    which: str = "largest",
    *,
    mass: Any = None,
    tol: float = 1e-8,
    max_iterations: int = 2000,
    seed: int = 0,
) -> Eigenpairs:
    """The `k` "largest" or "smallest" solutions of A x = value * M x, or NotConverged.

    A is symmetric, and `mass`, if given, is positive definite. Values count with their signs.
    `k` is 6 by default, or all if there are fewer. Each pair meets

        norm(A x - value * M x) <= tol * abs(value) * norm(M x)

    unless its value is so near zero that the residual is down to the rounding of A x. If the
    masses differ much, the unknowns are first scaled to equal masses, so units do not matter.
    """
    if not isinstance(which, str) or which.lower() not in SIGNS:
        raise InputError(f"which must be largest or smallest, not {which!r}")
    which = which.lower()
    A, *masses = operands(A, *([] if mass is None else [mass]))
    size = square(A).shape[0]
    goal = Goal.of(min(6, size) if k is None else k, size, tol, seed, max_iterations)
    require_memory(A, BLOCKS * 8 * size * block_width(goal.count, size), f"{goal.count} eigenpairs")
    if masses and masses[0].shape != A.shape:
        raise InputError(f"shapes do not fit: A is {size_of(A)}, and mass is {size_of(masses[0])}")

    stiffness = symmetric(in_order(A), "A")
    M = symmetric(in_order(masses[0], A.labels[0]), "mass") if masses else None
    dtype = answer_dtype(*(given.dtype for given in (A, *masses)))
    if M is not None and survey(M).uneven:
        pairs = _in_even_units(stiffness, M, goal, which, dtype)
    else:
        pairs = _pairs(stiffness, None if M is None else _definite(M), goal, which, dtype)
    goal.require(pairs, "eigen")
    return replace(pairs, stored=keep_with(A, masses, which, pairs))


def _pairs(A: Matrix, M: Matrix | None, goal: Goal, which: str, dtype: np.dtype) -> Eigenpairs:
    layout = A.grid.layout.panels()
    a_shift, m_shift = safe_exponent(survey(A).largest), 0
    mass_panels: list[Any] = [None] * A.partitions
    if M is not None:
        mass_panels = every_panel(reblock(M.grid, layout))
        m_shift = safe_exponent(survey(M).largest)
    problem = Problem(goal, layout.rows, SIGNS[which], (a_shift, m_shift), dtype)
    arguments = [(problem, *both) for both in zip(panels_of(A), mass_panels, strict=True)]
    finished = run_loop(A.context.cluster, "eigen", lobpcg, arguments)

    verdict: Verdict = finished.told[0]
    grid = column_grid(layout.rows, goal.count, dtype, finished.kept)
    sources, labels = [] if M is None else [M], (A.labels[0], None)
    return Eigenpairs(
        verdict.unscaled(a_shift - m_shift, dtype),
        A.derive(grid, "eigen", *sources, labels=labels, k=goal.count, which=which, tol=goal.tol),
        shifted(verdict.residuals, m_shift // 2 - a_shift),
        len(verdict.history) - 1,
        verdict.history,
        verdict.reason,
    )


def _in_even_units(A: Matrix, M: Matrix, goal: Goal, which: str, dtype: np.dtype) -> Eigenpairs:
    """With the unknowns scaled to masses near 1: the residual's norm would see only the largest."""
    require_definite(survey(M).least_diagonal > 0)
    masses = M.diagonal().astype(float)
    scales = M.cached("scales", np.exp2(-np.rint(np.log2(masses) / 2)).persist)

    def even(matrix: Matrix) -> Matrix:
        return matrix.scale_rows(scales).scale_columns(scales).persist()

    pairs = _pairs(even(A), M.cached("even", lambda: _definite(even(M))), goal, which, dtype)
    x = pairs.vectors.scale_rows(scales).astype(dtype).persist()
    exact = x.astype(float)
    residuals = (A @ exact - (M @ exact) * pairs.values).norm(axis=0).to_numpy()
    vectors = A.derive(x.grid, "eigen", M, k=goal.count, which=which, tol=goal.tol)
    return replace(pairs, vectors=vectors, residuals=residuals)


def _definite(M: Matrix) -> Matrix:
    """M, unless a short search finds a direction without mass, which the loop might never meet."""

    def search() -> bool:
        if M.sparse and M.nnz == M.shape[0]:  # it is diagonal
            return True
        lowest = _pairs(M, None, MASS_SEARCH, "smallest", np.dtype(float))
        return bool(lowest.values[0] > (lowest.residuals[0] if lowest.converged else 0))

    require_definite(survey(M).least_diagonal > 0 and M.cached("definite", search))
    return M
