"""`hama.solve`: checks a system, tries methods until one succeeds, and reports honestly."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hama_ops.engines.bsp import run_loop
from hama_ops.engines.vertex import Held, Vertex
from hama_ops.errors import InputError, NotConverged, positive_number, whole_number
from hama_ops.linalg.direct.factors import answer_dtype
from hama_ops.linalg.direct.sparse_lu import TooLarge
from hama_ops.linalg.grid import column_grid
from hama_ops.linalg.krylov.bicgstab import bicgstab
from hama_ops.linalg.krylov.cg import conjugate_gradients
from hama_ops.linalg.krylov.gmres import gmres
from hama_ops.linalg.krylov.iteration import Iteration, iterate
from hama_ops.linalg.krylov.lsqr import lsqr
from hama_ops.linalg.krylov.minres import minres
from hama_ops.linalg.krylov.system import Problem, Verdict
from hama_ops.linalg.matrix import Matrix, operands, size_of, split_like
from hama_ops.linalg.operator import panels_of
from hama_ops.linalg.preconditioners.block_jacobi import BlockJacobi, block_jacobi
from hama_ops.linalg.properties import UNEVEN, Survey, real_survey
from hama_ops.linalg.reblock import every_panel
from hama_ops.linalg.solvers.choice import TOO_LARGE, Step, steps
from hama_ops.linalg.solvers.refinement import DIRECT, refine
from hama_ops.linalg.solvers.solution import Solution, counted, failure, named
from hama_ops.linalg.solvers.weighted import refit
from hama_ops.linalg.symmetric_formats import folded_panels

# With each, its patience over that of the others. CG's residual may rise for long and still win.
ITERATIVE = {
    "cg": (conjugate_gradients, 50),
    "minres": (minres, 1),
    "gmres": (gmres, 1),
    "bicgstab": (bicgstab, 1),
    "lsqr": (lsqr, 1),
}
SYMMETRIC = "cg", "minres", "cholesky"
LEAST_SQUARES = "lsqr", "qr"
PRECONDITIONERS = "auto", "none", "jacobi", "block-jacobi", "block-jacobi-exact"
LAST_RESORT = 10  # times the patience


def solve(
    A: Any,
    b: Any,
    *,
    rtol: float | None = None,
    method: str = "auto",
    preconditioner: str | BlockJacobi | None = "auto",
    x0: Any = None,
    max_iterations: int | None = None,
    restart: int = 30,
) -> Solution:
    """Solve A x = b until norm(b - A x) <= rtol * norm(b), or raise NotConverged.

    That must also hold with each row divided by its largest entry, so units hide no equation.
    `b` is a vector, or a matrix whose every column must meet it. If A is not square, x has the
    least residual. `rtol` is 1e-8 by default, or 1e-5 where A and b, and therefore x, are float32.

    `method` is "cg", "minres", "gmres", "bicgstab", "lsqr", "cholesky", "lu", "sparse-lu", "qr",
    "cramer", or "auto", which chooses from the matrix and tries others if the first one fails.
    `preconditioner` is "jacobi", "block-jacobi", "block-jacobi-exact", a result of `block_jacobi`,
    or None; "auto" is Jacobi, and None for LSQR. `restart` is the length of GMRES's cycle.

    An iteration gives up when it makes no progress, and at the latest after ten times as many steps
    as x has entries, or 1000. `max_iterations` replaces that limit, for all methods together, and
    makes a method that was asked for by name go on until it is reached.
    """
    method = _one_of("method", method, ("auto", *ITERATIVE, *DIRECT))
    if not isinstance(preconditioner, BlockJacobi):
        given = "none" if preconditioner is None else preconditioner
        preconditioner = _one_of("preconditioner", given, PRECONDITIONERS)
    rtol = None if rtol is None else positive_number("rtol", rtol)
    limit = None if max_iterations is None else whole_number("max_iterations", max_iterations)
    restart = whole_number("restart", restart, least=1)
    A, b, guess = _operands(A, b, x0)
    facts = real_survey(A, "A", "solve")
    _require_fit(A, facts, method, preconditioner)

    dtype = answer_dtype(A.dtype, b.dtype)
    rtol = rtol or (1e-5 if dtype == np.float32 else 1e-8)
    height, width = A.shape
    splits = tuple(start * width // max(1, height) for start in A.grid.layout.rows[:-1])
    problem = Problem((*splits, width), facts.largest, facts.exponent, dtype, rtol)
    guesses = [None] * A.partitions if guess is None else every_panel(guess.grid)
    task = _Task(A, b, guesses, facts, problem, preconditioner, restart)

    try:
        result, fits = _first_success(task, method, limit)
    except NotConverged as error:
        if limit is not None or not task.weighted(method):
            raise
        result, fits = error.result, False
    if fits or not task.weighted(method):
        return result
    return refit(A, b, result, rtol, solve)


def _first_success(task: _Task, method: str, limit: int | None) -> tuple[Solution, bool]:
    """Also gives whether the residual is small, rather than only least."""
    A, facts, rtol = task.A, task.facts, task.problem.rtol
    failed: dict[str, str] = {}
    asked = "sparse-lu" if method == "lu" and A.sparse else method
    chosen = [Step(asked, "it was asked for", last_resort=True)]
    attempts: list[tuple[Solution, str]] = []
    story: list[str] = []
    for step in steps(A, facts, failed) if method == "auto" else chosen:
        story = story or [step.why]
        try:
            result, verdict = task.attempt(step, "; ".join(story), limit)
        except TooLarge as error:
            if method != "auto":
                raise InputError(f"{error}: use an iterative method") from None
            failed[step.method] = TOO_LARGE
            story.append(f"{step.method} was left out, as {TOO_LARGE}")
            continue
        if not (reason := verdict.reason):
            return result, verdict.fits
        failed[step.method] = reason
        attempts.append((result, reason))
        after = "" if step.method in DIRECT else f" after {counted(result.iterations)}"
        story.append(f"{step.method} failed{after} ({named(reason)})")
        # No other method gets past rounding, or past the limit that the user has set.
        if reason == "rounding" or (limit is not None and reason == "iteration limit"):
            break
        limit = None if limit is None else limit - result.iterations

    result, reason = min(attempts, key=lambda attempt: attempt[0].history[-1])
    # The last of these that a method came to is the cause, whichever x is the best.
    causes = [last for _, last in attempts if last in ("singular", "rounding")]
    reason = [reason, *causes][-1] if limit is None else attempts[-1][1]
    raise failure(replace(result, why="; ".join(story), reason=named(reason)), reason, rtol, failed)


def _one_of(setting: str, value: Any, names: Sequence[str]) -> str:
    if (name := str(value).lower().replace("_", "-")) not in names:
        raise InputError(f"{setting} must be one of {', '.join(names)}, not {value!r}")
    return name


def _operands(A: Any, b: Any, x0: Any) -> tuple[Matrix, Matrix, Matrix | None]:
    A = operands(A, *(given for given in (b, x0) if isinstance(given, Matrix)))[0]
    if A.ndim != 2 or not all(A.shape):
        raise InputError(f"A must be a matrix with rows and columns, and it is {size_of(A)}")
    b = split_like(A, b, "b")
    if not b.grid.shape[1]:
        raise InputError(f"b must have a column, and it is {size_of(b)}")
    guess = None if x0 is None else split_like(A, x0, "x0", axis=1)
    if guess is not None and guess.grid.shape[1] != b.grid.shape[1]:
        raise InputError(f"shapes do not fit: b is {size_of(b)}, and x0 is {size_of(guess)}")
    for name, vectors in (("b", b), ("x0", guess)):
        if vectors is not None and vectors.dtype.kind == "c":
            raise InputError(f"{name} is complex, and solve takes real numbers")
    return A, b, guess


def _require_fit(A: Matrix, facts: Survey, method: str, preconditioner: str | BlockJacobi) -> None:
    square = A.shape[0] == A.shape[1]
    if not square and method not in ("auto", *LEAST_SQUARES):
        raise InputError(f"{method} needs a square matrix, and A is {size_of(A)}: use lsqr")
    if method in SYMMETRIC and not facts.symmetric:
        raise InputError(f"A is not symmetric, and {method} needs that: let the method be auto")
    if preconditioner in ("auto", "none"):
        return
    if method in DIRECT:
        raise InputError(f"{method} is a direct method, and takes no preconditioner")
    if preconditioner != "jacobi" and (method == "lsqr" or not square):
        raise InputError("least squares takes the preconditioner jacobi, or none")
    if isinstance(preconditioner, BlockJacobi):
        if preconditioner.splits != A.grid.layout.rows:
            raise InputError("the preconditioner was made for other rows or partitions than A has")
        if facts.symmetric and not preconditioner.symmetric and method in ("auto", *SYMMETRIC):
            raise InputError("A is symmetric, and the preconditioner is not: use gmres or bicgstab")


@dataclass(frozen=True)
class _Task:
    A: Matrix
    b: Matrix
    guesses: Sequence[Vertex | None]
    facts: Survey
    problem: Problem
    preconditioner: str | BlockJacobi
    restart: int

    def weighted(self, method: str) -> bool:
        """Whether this is least squares, with rows that could hide others."""
        fitting = method in LEAST_SQUARES or self.A.shape[0] != self.A.shape[1]
        return fitting and self.facts.largest > UNEVEN * self.facts.faintest_row

    def attempt(self, step: Step, why: str, limit: int | None) -> tuple[Solution, Verdict]:
        """What one method reaches from the user's guess."""
        A, b = self.A, self.b
        problem = replace(self.problem, least_squares=step.method in LEAST_SQUARES)
        most = max(1000, 10 * A.shape[1]) if limit is None else limit
        name = None
        if step.method in DIRECT:
            plain = b.derive(b.grid, "solve", ndim=2, labels=(None, None))
            blocks, verdict = refine(step.method, problem, A, plain, self.guesses, most)
        else:
            name, factors = self._preconditioner(step)
            method, patience = ITERATIVE[step.method]
            # A residual can stand still for as many steps as it takes to cross a mesh.
            patience *= (100 + 2 * math.isqrt(A.shape[1])) * LAST_RESORT**step.last_resort
            persist = max(patience, limit or 0) if step.last_resort else patience
            kind = self.facts.symmetric, self.facts.symmetric and self.facts.least_diagonal <= 0
            jacobi = name == "jacobi"
            iteration = Iteration(method, jacobi, *kind, self.restart, patience, most, persist)
            blocks, verdict = self._iterate(step.method, problem, iteration, factors)

        grid = column_grid(problem.splits, b.grid.shape[1], problem.dtype, blocks)
        settings = {"method": step.method, "rtol": problem.rtol}
        x = A.derive(grid, "solve", b, ndim=b.ndim, labels=(A.labels[1], b.labels[1]), **settings)
        count = len(verdict.history) - 1
        result = Solution(x, step.method, name, why, count, verdict.residual, verdict.history)
        return result, verdict

    def _preconditioner(self, step: Step) -> tuple[str | None, Sequence[Held | None]]:
        chosen = self.preconditioner
        if chosen == "auto":
            chosen = "jacobi" if step.jacobi or step.method != "lsqr" else "none"
        if chosen in ("none", "jacobi"):
            return None if chosen == "none" else "jacobi", [None] * self.A.partitions
        if isinstance(chosen, str):
            chosen = block_jacobi(self.A, exact=chosen.endswith("exact"))
        return chosen.name, chosen.parts

    def _iterate(
        self, stage: str, problem: Problem, iteration: Iteration, factors: Sequence[Held | None]
    ) -> tuple[list[Held], Verdict]:
        A = self.A
        folds = stage in SYMMETRIC and self.b.grid.shape[1] == 1 and not problem.exponent
        folded: Sequence[Held | None] = [None] * A.partitions
        if folds:
            folded = folded_panels(A) or folded
        columns = panels_of(A), every_panel(self.b.grid), self.guesses, folded, factors
        arguments = [(problem, iteration, *given) for given in zip(*columns, strict=True)]
        finished = run_loop(A.context.cluster, stage, iterate, arguments)
        return finished.kept, finished.told[0]
