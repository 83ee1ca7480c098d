"""Conjugate gradients, for symmetric positive definite matrices.

The textbook method with a preconditioner (Shewchuk, 1994, B3). An iteration makes one product,
two sums, and one exchange of the boundary entries of the direction.
A direction of negative curvature shows that the matrix is indefinite, and one of next to none that
it is singular, with b outside its range.
"""

from __future__ import annotations

import numpy as np

from hama_ops.kernels.intrinsics import zeros
from hama_ops.kernels.jit import row_kernel
from hama_ops.kernels.vectors import add_lanes, dots, lanes_of
from hama_ops.linalg.krylov.iteration import CONDITION, Run
from hama_ops.linalg.preconditioners.jacobi import Scaling

FAULTS = None, "breakdown", "indefinite", "singular", "preconditioner"


async def conjugate_gradients(run: Run) -> str | None:
    peer, state, halo = run.peer, run.state, run.operator.halo
    correction, residual = state["correction"], state["residual"]
    width = residual.shape[1]
    precondition = await run.preconditioner(positive=True)
    fused = isinstance(precondition, Scaling)
    scaling = precondition.factors if isinstance(precondition, Scaling) else None
    if scaling is not None and width > 1:
        scaling = np.repeat(scaling, width, axis=1)
    whole = await halo.vector(np.float64, width)
    direction, product = whole[halo.owned], np.zeros_like(residual)

    async def step(alpha: np.ndarray) -> np.ndarray:
        sums, z = _descend(residual, product, alpha, scaling), residual
        if run.weights is not None:
            sums[0] = dots(weighted := run.weighted(residual), weighted)
        if not fused:
            z = await precondition(residual)
            sums[1] = dots(residual, z)
        squares, rho = await peer.sum(sums)
        beta = rho / state["rho"]
        _advance(correction, direction, z, alpha, beta, scaling)
        # The direction's squared length, in the norm of the preconditioner.
        state["rho"], state["length"] = rho, rho + beta * beta * state["length"]
        return np.sqrt(squares)

    if "direction" in state:
        direction[:] = state["direction"]
    else:
        state.update(rho=np.ones(width), length=np.zeros(width), size=np.full(width, run.size))
        await step(np.zeros(width))
    state["direction"] = direction

    while True:
        await halo.update(whole)
        await run.product(whole, product)
        curvature = await peer.sum(dots(direction, product))
        alpha = np.empty(width)
        fault = _step_length(curvature, state["rho"], state["length"], state["size"], alpha)
        if fault:
            return FAULTS[fault]
        if await run.done(await step(alpha)):
            return None


@row_kernel
def _step_length(
    curvature: np.ndarray, rho: np.ndarray, length: np.ndarray, size: np.ndarray, alpha: np.ndarray
) -> int:
    """Sets `alpha`, and raises `size` to the largest Rayleigh quotient so far. Returns a fault."""
    for column in range(len(rho)):
        quotient = curvature[column] / length[column]
        if not (rho[column] > 0 and abs(quotient) < np.inf):
            return 4 if rho[column] < 0 else 1
        size[column] = max(size[column], quotient)
        if CONDITION * quotient <= size[column]:
            return 2 if CONDITION * quotient < -size[column] else 3
        alpha[column] = rho[column] / curvature[column]
    return 0


@row_kernel
def _descend(
    residual: np.ndarray, product: np.ndarray, alpha: np.ndarray, scaling: np.ndarray | None
) -> np.ndarray:
    """r -= alpha q. Returns r.r and r.z, where z is the scaled residual."""
    r, q, a = residual.ravel(), product.ravel(), lanes_of(alpha)
    sums = zeros((2, len(alpha)), np.float64)
    d = r if scaling is None else scaling.ravel()
    squares, rho = zeros(len(a), np.float64), zeros(len(a), np.float64)
    for start in range(0, len(r), len(a)):
        for lane in range(min(len(a), len(r) - start)):
            at = np.uint64(start + lane)
            r[at] = value = r[at] - a[lane] * q[at]
            squares[lane] += value * value
            if scaling is not None:
                rho[lane] += value * value * d[at]
    add_lanes(squares, sums[0])
    add_lanes(squares if scaling is None else rho, sums[1])
    return sums


@row_kernel
def _advance(
    correction: np.ndarray,
    direction: np.ndarray,
    residual: np.ndarray,
    alpha: np.ndarray,
    beta: np.ndarray,
    scaling: np.ndarray | None,
) -> None:
    """x += alpha p, then p = z + beta p."""
    x, p, r = correction.ravel(), direction.ravel(), residual.ravel()
    d = r if scaling is None else scaling.ravel()
    a, b = lanes_of(alpha), lanes_of(beta)
    for start in range(0, len(r), len(a)):
        for lane in range(min(len(a), len(r) - start)):
            at = np.uint64(start + lane)
            old, z = p[at], r[at] if scaling is None else r[at] * d[at]
            x[at] += a[lane] * old
            p[at] = z + b[lane] * old
