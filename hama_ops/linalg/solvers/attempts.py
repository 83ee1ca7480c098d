"""Tries methods on a real system until one succeeds, and reports honestly if none does."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hama_ops.engines.bsp import run_loop
from hama_ops.engines.vertex import Persisted
from hama_ops.errors import InputError
from hama_ops.linalg.direct.factors import answer_dtype
from hama_ops.linalg.direct.sparse_lu import TooLarge
from hama_ops.linalg.krylov.bicgstab import bicgstab
from hama_ops.linalg.krylov.cg import conjugate_gradients
from hama_ops.linalg.krylov.gmres import gmres
from hama_ops.linalg.krylov.iteration import Iteration, iterate
from hama_ops.linalg.krylov.lsqr import lsqr
from hama_ops.linalg.krylov.minres import minres
from hama_ops.linalg.krylov.system import Problem, Verdict
from hama_ops.linalg.matrix.grid import column_grid
from hama_ops.linalg.matrix.matrix import Matrix
from hama_ops.linalg.matrix.reblock import every_panel
from hama_ops.linalg.operator import panels_of
from hama_ops.linalg.ordering import ordering_of, reordered
from hama_ops.linalg.preconditioners.amg import amg, fieldsplit
from hama_ops.linalg.preconditioners.block_jacobi import block_jacobi
from hama_ops.linalg.preconditioners.custom import InOtherOrder
from hama_ops.linalg.preconditioners.interface import Preconditioner
from hama_ops.linalg.preconditioners.jacobi import Jacobi, Scaling, pointwise
from hama_ops.linalg.properties import Survey
from hama_ops.linalg.solvers.choice import DOUBTS, TOO_LARGE, Choice, Step, lead_method
from hama_ops.linalg.solvers.refinement import DIRECT, refine
from hama_ops.linalg.solvers.solution import Solution, counted, failure, named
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
LAST_RESORT = 10  # times the patience
MULTIGRID_PATIENCE = {"cg": 200, "minres": 100}  # iterations, where "auto" has chosen it


@dataclass(frozen=True)
class SolveSettings:
    rtol: float | None
    atol: float
    method: str
    preconditioner: str | Preconditioner
    limit: int | None
    restart: int
    near_nullspace: Any = None
    solves: int = 1  # that are expected to share what this one sets up


@dataclass(frozen=True)
class Attempts:
    A: Matrix  # only its layout counts, if `functions` are given
    b: Matrix
    guess: Matrix | None
    facts: Survey
    settings: SolveSettings
    functions: Sequence[Any] | None = None  # a matrix-free operator's parts

    @property
    def problem(self) -> Problem:
        (height, width), facts = self.A.shape, self.facts
        splits = tuple(start * width // max(1, height) for start in self.A.grid.layout.rows[:-1])
        dtype = answer_dtype(self.A.dtype, self.b.dtype)
        rtol = self.settings.rtol or (1e-5 if dtype == np.float32 else 1e-8)
        return Problem(
            (*splits, width), facts.largest, facts.exponent, dtype, rtol, self.settings.atol
        )

    def first_success(self) -> tuple[Solution, Verdict]:
        method, limit = self.settings.method, self.settings.limit
        failed: dict[Step, str] = {}
        attempts: list[tuple[Solution, str]] = []
        story: list[str] = []
        for step in self._steps(failed):
            story = story or [step.why]
            try:
                result, verdict = self._attempt(step, "; ".join(story), limit)
            except TooLarge as error:
                if method != "auto":
                    raise InputError(f"{error}: use an iterative method") from None
                failed[step] = TOO_LARGE
                story.append(f"{step.method} was left out, as {TOO_LARGE}")
                continue
            if not (reason := verdict.reason):
                return result, verdict
            failed[step] = reason
            attempts.append((result, reason))
            story.append(_told(result, reason))
            # No other method gets past rounding, or past the limit that the user has set.
            doubted = any(earlier == "singular" for _, earlier in attempts)
            if (reason == "rounding" and not doubted) or (
                limit is not None and reason == "iteration limit"
            ):
                break
            limit = None if limit is None else limit - result.iterations

        result, reason = min(attempts, key=lambda attempt: attempt[0].history[-1])
        # The last of these that a method came to is the cause, whichever x is the best.
        causes = [last for _, last in attempts if last in ("singular", "rounding")]
        reason = [reason, *causes][-1] if limit is None else attempts[-1][1]
        result = replace(result, why="; ".join(story), reason=named(reason))
        raise failure(result, reason, self.problem.rtol, dict.fromkeys(s.method for s in failed))

    def _steps(self, failed: dict[Step, str]) -> Iterator[Step]:
        A, settings = self.A, self.settings
        method = "sparse-lu" if settings.method == "lu" and A.sparse else settings.method
        if self.functions is None:
            width = self.b.grid.shape[1] * settings.solves
            yield from Choice(
                A, self.facts, width, settings.preconditioner == "auto", failed
            ).steps(method)
        elif method != "auto":
            yield Step(method, "it was asked for", "none", last_resort=True)
        else:
            why = f"A is matrix-free and {'' if self.facts.symmetric else 'not '}symmetric"
            yield (first := Step(lead_method(self.facts), why, "none"))
            if first.method != "cg" or failed[first] in DOUBTS:
                yield Step("minres" if first.method == "cg" else "gmres", "", "none", True)

    def _attempt(self, step: Step, why: str, limit: int | None) -> tuple[Solution, Verdict]:
        """What one method reaches from the user's guess."""
        A, b, used = self.A, self.b, None
        problem = replace(self.problem, least_squares=step.method in LEAST_SQUARES)
        most = max(1000, 10 * A.shape[1]) if limit is None else limit
        guesses = [None] * A.partitions if self.guess is None else every_panel(self.guess.grid)
        if step.method in DIRECT:
            plain = b.derive(b.grid, "solve", ndim=2, labels=(None, None))
            blocks, verdict = refine(step.method, problem, A, plain, guesses, most)
        else:
            used = self._preconditioner(step)
            method, patience = ITERATIVE[step.method]
            # A residual can stand still for as many steps as it takes to cross a mesh.
            patience *= (100 + 2 * math.isqrt(A.shape[1])) * LAST_RESORT**step.last_resort
            if step.preconditioner in ("amg", "fieldsplit"):
                patience = MULTIGRID_PATIENCE.get(step.method, 20)
            persist = max(patience, limit or 0) if step.last_resort else patience
            iteration = Iteration(
                method,
                self.facts.symmetric,
                self.settings.restart,
                patience,
                step.budget,
                most,
                persist,
            )
            blocks, verdict = self._iterate(step, problem, iteration, used, guesses)

        grid = column_grid(problem.splits, b.grid.shape[1], problem.dtype, blocks)
        settings = {"method": step.method, "rtol": problem.rtol}
        x = A.derive(
            grid, "solve", b, ndim=b.ndim, labels=(A.grid.labels[1], b.grid.labels[1]), **settings
        )
        name = used.name if used and used.name != "none" else None
        count = len(verdict.history) - 1
        return Solution(
            x, step.method, name, why, count, verdict.residual, verdict.history
        ), verdict

    def _preconditioner(self, step: Step) -> Preconditioner:
        A, facts, chosen = self.A, self.facts, self.settings.preconditioner
        chosen = step.preconditioner if chosen == "auto" else chosen
        if isinstance(chosen, Preconditioner):
            return chosen
        if chosen in ("amg", "fieldsplit"):
            build = amg if chosen == "amg" else fieldsplit
            return build(A, near_nullspace=self.settings.near_nullspace)
        if chosen.startswith("block-jacobi"):
            return block_jacobi(A, exact=chosen.endswith("exact"))
        largest = math.ldexp(facts.largest, facts.exponent) or 1.0
        jacobi = Jacobi(largest, facts.symmetric and not facts.definite)
        made = pointwise(chosen, A.grid.layout.rows, jacobi if chosen == "jacobi" else Scaling())
        square = step.method != "lsqr" and self.functions is None
        return replace(made, ordering=ordering_of(A) if square else None)

    def _iterate(
        self,
        step: Step,
        problem: Problem,
        iteration: Iteration,
        used: Preconditioner,
        guesses: Sequence[Any],
    ) -> tuple[list[Persisted], Verdict]:
        nothing = [None] * self.A.partitions
        parts, orders = used.parts, used.ordering.parts if used.ordering else nothing
        folded: Sequence[Persisted | None] = nothing
        if self.functions is not None:
            panels = self.functions
            if used.ordering:
                parts, orders = (
                    [(InOtherOrder, *two) for two in zip(parts, orders, strict=True)],
                    nothing,
                )
        else:
            A = reordered(self.A, used.ordering)
            panels = panels_of(A)
            # Multigrid's few products would not repay the folding.
            folds = step.method in SYMMETRIC and used.name not in ("amg", "fieldsplit")
            if folds and self.b.grid.shape[1] == 1 and not problem.exponent:
                folded = folded_panels(A) or nothing
        columns = panels, every_panel(self.b.grid), guesses, folded, parts, orders
        arguments = [(problem, iteration, *given) for given in zip(*columns, strict=True)]
        cluster = self.A.context.cluster
        finished = run_loop(cluster, step.method, iterate, arguments, note=used.explain())
        return finished.kept, finished.told[0]


def _told(result: Solution, reason: str) -> str:
    if result.method in DIRECT:
        return f"{result.method} failed ({named(reason)})"
    name, after = result.method, counted(result.iterations)
    if reason == "slow":
        return f"{name} with {result.preconditioner} was left after {after}, as too slow"
    if result.preconditioner not in (None, "jacobi"):
        name += f" with {result.preconditioner}"
    return f"{name} failed after {after} ({named(reason)})"
