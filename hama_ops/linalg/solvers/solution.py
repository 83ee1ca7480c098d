"""What a solve gives back, and how a failure is put into words."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from hama_ops.errors import NotConverged
from hama_ops.kernels.vectors import ratio
from hama_ops.linalg.equivalents import plain
from hama_ops.linalg.matrix.matrix import Matrix

ADVICE = {
    "iteration limit": "raise max_iterations, or go on from this result with x0",
    "stagnation": "try another method or preconditioner, or name a method and max_iterations",
    "rounding": "rounding allows no better at this precision; raise rtol",
    "indefinite": "the matrix is not positive definite; let the method be auto",
    "singular": "the matrix is singular, or within rounding of it, and b is not in its range, as "
    "when the loads on a body that nothing holds do not balance; give fixed or nullspace, or "
    "method lsqr for the x of least residual",
    "preconditioner": "the preconditioner is unstable for this matrix, or is not positive "
    "definite, as cg and minres need; try another",
    "slow": "raise max_iterations, or try another preconditioner",
    "breakdown": "a number vanished or went out of range; scale the system, or try another method",
}


@dataclass(frozen=True)
class Solution:
    """The result of `solve`: x, and how it was found.

    Attributes
    ----------
    x : Matrix
        The solution, on the workers, with A's column labels.
    method : str
        The method that gave x.
    preconditioner : str or None
        The preconditioner that the method used.
    why : str
        Why that method was chosen, and what failed before it.
    iterations : int
        Of that method. A direct method counts 1, and 1 for each refinement.
    residual : float
        ``norm(b - A x) / norm(b)`` of the worst column, recomputed from x.
    history : list of float
        What had to reach `rtol`, at the start and after each iteration.
    reason : str or None
        After a failure: "iteration limit", "stagnation", "breakdown", "indefinite" or "singular".

    Examples
    --------
    >>> s = hama.solve(ws.poisson(100), np.ones(100), method="cg")
    >>> s.converged, s.iterations, s.residual < 1e-8
    (True, 50, True)
    """

    x: Matrix
    method: str
    preconditioner: str | None
    why: str
    iterations: int
    residual: float
    history: list[float] = field(repr=False)
    reason: str | None = None

    @property
    def converged(self) -> bool:
        """Whether x meets the tolerance. It is False only in the `result` of a `NotConverged`."""
        return self.reason is None


def named(reason: str) -> str:
    """The reasons that users see are fewer than the messages."""
    coarse = {"rounding": "stagnation", "slow": "stagnation", "preconditioner": "breakdown"}
    return coarse.get(reason, reason)


def misfits(A: Matrix, b: Matrix, x: Matrix) -> np.ndarray:
    """`norm(b - A x) / norm(b)` for each column, computed in double precision."""
    b, x = plain(b), plain(x).astype(np.result_type(x.dtype, float))
    return ratio(*(each.norm(axis=0).to_numpy() for each in (b - plain(A) @ x, b)))


def mapped(
    run: Callable[[], Solution], back: Callable[[Matrix], Matrix], A: Matrix, b: Matrix
) -> Solution:
    """The solution of A x = b, from that of an equivalent system; also within a failure."""

    def restored(found: Solution) -> Solution:
        grid, labels = back(plain(found.x)).persist().grid, (A.grid.labels[1], b.grid.labels[1])
        x = A.derive(grid, "solve", b, ndim=b.ndim, labels=labels, **found.x.lineage.parameters)
        return replace(found, x=x)

    try:
        return restored(run())
    except NotConverged as error:
        raise NotConverged(str(error), restored(error.result)) from None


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
