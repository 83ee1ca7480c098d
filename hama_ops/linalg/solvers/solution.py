"""What a solve gives back, and how a failure is put into words."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from hama_ops.errors import NotConverged
from hama_ops.linalg.matrix import Matrix

ADVICE = {
    "iteration limit": "raise max_iterations, or go on from this result with x0",
    "stagnation": "try another method or preconditioner, or name a method and max_iterations",
    "rounding": "rounding allows no better at this precision; raise rtol",
    "indefinite": "the matrix is not positive definite; let the method be auto",
    "singular": "the matrix is singular, or within rounding of it; "
    "method lsqr gives the x of least residual",
    "breakdown": "a number vanished or went out of range; scale the system, or try another method",
}


@dataclass(frozen=True)
class Solution:
    x: Matrix
    method: str
    preconditioner: str | None
    why: str  # this method was chosen, and what was tried before it
    iterations: int  # of this method; for a direct one, 1 and its refinements
    residual: float  # norm(b - A x) / norm(b), from this very x; of the worst column
    history: list[float] = field(repr=False)  # what had to reach rtol, from the start on
    reason: str | None = None  # why it failed

    @property
    def converged(self) -> bool:
        return self.reason is None


def named(reason: str) -> str:
    """Users see a residual that rounding holds up as one kind of stagnation."""
    return "stagnation" if reason == "rounding" else reason


def counted(iterations: int) -> str:
    return f"{iterations} iteration{'s' * (iterations != 1)}"


def failure(result: Solution, reason: str, rtol: float, tried: Iterable[str]) -> NotConverged:
    others = " and ".join(method for method in tried if method != result.method)
    return NotConverged(
        f"{result.method} stopped after {counted(result.iterations)} at a residual of "
        f"{result.residual:.3g}, without meeting rtol {rtol:g} ({result.reason})"
        f"{others and f', and {others} did not help'}: {ADVICE[reason]}",
        result,
    )
