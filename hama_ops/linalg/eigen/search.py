"""Runs LOBPCG with the preconditioner that should be quickest, and with another if it is not.

Costs are in the unit of solvers/choice.py. Each preconditioner but the last has a budget, the cost
of the next one, which goes on from the vectors found so far.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hama_ops.engines.bsp import run_loop
from hama_ops.errors import InputError
from hama_ops.linalg.direct.scaling import shifted
from hama_ops.linalg.direct.sparse_lu import TooLarge
from hama_ops.linalg.eigen.lobpcg import EigenProblem, block_width, lobpcg
from hama_ops.linalg.eigen.stopping import EigenVerdict, Goal, safe_exponent
from hama_ops.linalg.matrix.grid import column_grid
from hama_ops.linalg.matrix.matrix import Matrix, split_like
from hama_ops.linalg.matrix.reblock import every_panel
from hama_ops.linalg.operator import panels_of
from hama_ops.linalg.ordering import ordering_of, reordered
from hama_ops.linalg.preconditioners.amg import amg
from hama_ops.linalg.preconditioners.factored import factored
from hama_ops.linalg.preconditioners.interface import Preconditioner
from hama_ops.linalg.properties import survey
from hama_ops.linalg.solvers.choice import ITERATION, Choice, Step

PRECONDITIONERS = "auto", "chebyshev", "amg", "sparse-lu"
ITERATIONS = {"chebyshev": 20, "amg": 20, "sparse-lu": 15}  # that a healthy problem takes
DENSE = 40  # an iteration's work on each entry of the block
SERIAL = 2  # on the cost of factors, as the other partitions wait for them
SUMS = 20  # an iteration's fixed cost, over that of a Krylov method's


@dataclass(frozen=True)
class Eigenpairs:
    """The result of `eigen` or `eigs`.

    Attributes
    ----------
    values : numpy.ndarray
        The most extreme first, or rising if they are those nearest to `sigma`.
    vectors : Matrix
        A column for each value, on the workers. Those of `eigen` are orthonormal in the mass.
    residuals : numpy.ndarray
        ``norm(A x - value * M x)`` of each pair, recomputed from these numbers.
    iterations : int
        How many it took.
    history : list of float
        The worst relative residual at each iteration.
    reason : str or None
        After a failure: "iteration limit" or "stagnation".
    stored : str or None
        If A came from the store, the URI of the vectors that `eigen` kept with it.
    preconditioners : tuple of str
        Those that `eigen` used, in turn. Lanczos uses none.

    Examples
    --------
    >>> modes = hama.eigen(ws.poisson(3), k=1, which="smallest")
    >>> modes.vectors.to_numpy().round(4).T
    array([[0.5   , 0.7071, 0.5   ]])
    """

    values: np.ndarray
    vectors: Matrix
    residuals: np.ndarray
    iterations: int
    history: list[float] = field(repr=False)
    reason: str | None = None
    stored: str | None = None
    preconditioners: tuple[str, ...] = ()

    @property
    def converged(self) -> bool:
        """Whether every pair meets `tol`. It is False only in the `result` of a `NotConverged`."""
        return self.reason is None


@dataclass(frozen=True)
class EigenSearch:
    """A pencil with a positive definite mass. All matrices have their rows cut alike."""

    A: Matrix
    M: Matrix | None
    goal: Goal
    sign: float  # the lowest values of `sign * A` are wanted, unless there is a sigma
    dtype: np.dtype
    size: int  # the unknowns that are not fixed
    free: Matrix | None
    start: Matrix | None
    preconditioner: str | Preconditioner
    stiffness: Matrix  # A in the user's units, for which a preconditioner is made
    near_nullspace: Any
    sigma: float | None = None
    centre: float = 0.0  # the wanted `1 / (value - sigma)` are those farthest from it
    scales: Matrix | None = None  # that take vectors to the user's units

    @property
    def exponents(self) -> tuple[int, int]:
        masses = 1.0 if self.M is None else survey(self.M).largest
        return safe_exponent(survey(self.A).largest), safe_exponent(masses)

    @property
    def may_be_definite(self) -> bool:
        facts = survey(self.stiffness)
        return min(self.sign * facts.least_diagonal, self.sign * facts.most_diagonal) > 0

    def run(self) -> Eigenpairs:
        if self.sigma is not None:
            try:
                return self._iterate(self._factors(self.sigma)[0], 0)
            except TooLarge as error:
                raise InputError(f"sigma needs a factorisation, and {error}") from None
        search = self
        history: list[float] = []
        used: tuple[str, ...] = ()
        for choice, budget in self._choices():
            if (made := self._made(choice)) is None and choice != "chebyshev":
                continue
            pairs = search._iterate(made, budget)
            history, used = history[:-1] + pairs.history, used + pairs.preconditioners
            left = self.goal.max_iterations - len(history) + 1
            if not budget or pairs.reason in (None, "iteration limit"):
                break
            search = replace(
                self, start=pairs.vectors, goal=replace(self.goal, max_iterations=left)
            )
        return replace(pairs, iterations=len(history) - 1, history=history, preconditioners=used)

    def _choices(self) -> list[tuple[Any, int]]:
        """Preconditioners in turn, each with its budget of iterations."""
        A, width = self.stiffness, block_width(self.goal.count, self.size)
        if self.preconditioner != "auto":
            return [(self.preconditioner, 0)]
        if width == self.size or not (A.sparse and self.may_be_definite):
            return [("chebyshev", 0)]
        steps, _, others = Choice(A, survey(A), width, True, {}).costs(Step("cg"), True)
        entries, serial = sum(A.grid.entries.values()), min(SERIAL, A.partitions)
        masses = 0 if self.M is None else sum(self.M.grid.entries.values())
        outer = SUMS * ITERATION + width * (DENSE * self.size + entries + masses)
        # Each product of a block costs about a third of so many single ones.
        costs = {"chebyshev": 2 * steps * (ITERATION + width * (entries + masses) / 3)}
        for step, cost in others.items():
            direct = step.method == "sparse-lu"
            costs[step.method if direct else step.preconditioner] = cost * (serial if direct else 1)
        costs = {
            name: costs[name] + count * outer for name, count in ITERATIONS.items() if name in costs
        }
        order = sorted(costs, key=costs.__getitem__)
        choices = [
            (name, int(ITERATIONS[name] * (1 + costs[after] / costs[name])))
            for name, after in zip(order, [*order[1:], "chebyshev"], strict=True)
        ]
        return [*choices[: len(choices) - (order[-1] == "chebyshev")], ("chebyshev", 0)]

    def _made(self, choice: str | Preconditioner) -> Preconditioner | None:
        """None for Chebyshev's, which the loop makes, and for factors that are of no use."""
        if isinstance(choice, Preconditioner):
            return choice
        if choice == "amg":
            return amg(self.stiffness, near_nullspace=self.near_nullspace)
        if choice == "chebyshev":
            return None
        try:
            made, definite = self._factors(0.0)
        except TooLarge:
            if self.preconditioner == "auto":
                return None
            raise
        if not definite and self.preconditioner != "auto":
            raise InputError("sparse-lu needs a definite A, or a sigma near the wanted values")
        return made if definite else None

    def _factors(self, sigma: float) -> tuple[Preconditioner, bool]:
        a_shift, m_shift = self.exponents
        shift = float(shifted(np.array(sigma), a_shift - m_shift))
        return factored(self.A, self.M, self.sign, shift, True, self.exponents)

    def _iterate(self, made: Preconditioner | None, budget: int) -> Eigenpairs:
        A, goal, (a_shift, m_shift) = self.A, self.goal, self.exponents
        splits, nothing = A.grid.layout.rows, [None] * A.partitions
        ordering = made.ordering if made else ordering_of(self.stiffness)
        name = made.name if made else "chebyshev"
        centre = float(shifted(np.array(self.centre), m_shift - a_shift))
        problem = EigenProblem(
            goal,
            splits,
            self.size,
            self.sign,
            self.exponents,
            self.dtype,
            None if self.sigma is None else centre,
            budget,
        )
        vectors = self.free, self.start, None if name == "sparse-lu" else self.scales
        columns = (
            panels_of(reordered(A, ordering)),
            nothing if self.M is None else panels_of(reordered(self.M, ordering)),
            made.parts if made else nothing,
            ordering.parts if ordering else nothing,
            *(nothing if v is None else every_panel(split_like(A, v, "x0").grid) for v in vectors),
        )
        arguments = [(problem, *own) for own in zip(*columns, strict=True)]
        note = made.explain() if made else f"preconditioner: {name}"
        finished = run_loop(A.context.cluster, "eigen", lobpcg, arguments, note=note)

        verdict: EigenVerdict = finished.told[0]
        grid = column_grid(splits, goal.count, self.dtype, finished.kept)
        return Eigenpairs(
            verdict.unscaled(a_shift - m_shift, self.dtype),
            A.derive(grid, "eigen", labels=(None, None)),
            shifted(verdict.residuals, m_shift // 2 - a_shift),
            len(verdict.history) - 1,
            verdict.history,
            verdict.reason,
            preconditioners=(name,),
        )
