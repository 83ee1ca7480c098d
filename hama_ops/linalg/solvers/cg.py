"""Conjugate gradients, for symmetric positive definite matrices.

The textbook method with a diagonal preconditioner (Shewchuk, 1994, B3). An iteration makes three
passes over memory, two sums, and one exchange of the boundary entries of the direction.
A direction of zero or negative curvature ends it: the matrix is singular or indefinite.
"""

from __future__ import annotations

import math

import numpy as np

from hama_ops.linalg.operator import kernel
from hama_ops.linalg.solvers.krylov import Run


async def conjugate_gradients(run: Run) -> str | None:
    peer, state, operator, scaling = run.peer, run.state, run.operator, run.inverse_diagonal
    correction, residual = state["correction"], state["residual"]
    whole = await operator.boundary.vector(np.float64)
    direction = whole[operator.boundary.owned]
    product = np.zeros_like(residual)
    if "direction" in state:
        direction[:] = state["direction"]
    else:
        _, state["rho"] = await peer.sum(_descend(residual, product, 0.0, scaling))
        _advance(correction, direction, residual, 0.0, 0.0, scaling)
    state["direction"] = direction

    while True:
        await operator.boundary.refresh(whole)
        curvature = await peer.sum(operator.product(whole, product, direction))
        if not 0 < curvature < math.inf:
            return "indefinite" if curvature < 0 else "singular" if curvature == 0 else "breakdown"
        alpha = state["rho"] / curvature
        squares, rho = await peer.sum(_descend(residual, product, alpha, scaling))
        if not (state["rho"] > 0 and math.isfinite(rho)):
            return "breakdown"
        _advance(correction, direction, residual, alpha, rho / state["rho"], scaling)
        state["rho"] = rho
        if await run.done(math.sqrt(squares)):
            return None


@kernel
def _descend(
    residual: np.ndarray, product: np.ndarray, alpha: float, scaling: np.ndarray | None
) -> tuple[float, float]:
    """r -= alpha q. Returns r.r and r.z, where z is the preconditioned residual."""
    squares = rho = 0.0
    for index in range(len(residual)):
        value = residual[index] - alpha * product[index]
        residual[index] = value
        squares += value * value
        if scaling is not None:
            rho += value * value * scaling[index]
    return squares, squares if scaling is None else rho


@kernel
def _advance(
    correction: np.ndarray,
    direction: np.ndarray,
    residual: np.ndarray,
    alpha: float,
    beta: float,
    scaling: np.ndarray | None,
) -> None:
    """x += alpha p, then p = z + beta p."""
    for index in range(len(residual)):
        correction[index] += alpha * direction[index]
        z = residual[index] if scaling is None else residual[index] * scaling[index]
        direction[index] = z + beta * direction[index]
