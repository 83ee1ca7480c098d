"""Restarted GMRES, for any square matrix (Saad and Schultz, 1986), preconditioned from the right.

An iteration makes one product, one boundary exchange, and the two sums of classical Gram-Schmidt
done twice.
A basis that the matrix maps onto fewer dimensions shows that it is singular.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import solve_triangular

from hama_ops.kernels.vectors import ratio
from hama_ops.linalg.krylov.arnoldi import extend
from hama_ops.linalg.krylov.iteration import CONDITION, Run

# In the state only during a cycle, and with the columns along their first axis.
CYCLE = "basis", "rotation", "triangle", "estimates", "going", "singular", "used"


async def gmres(run: Run) -> str | None:
    state, precondition = run.state, await run.preconditioner(positive=False)
    while True:
        if "step" not in state:
            await _begin_cycle(run)
        basis, rotation, triangle, estimates, going, singular, used = (state[key] for key in CYCLE)
        for step in range(state["step"], min(triangle.shape[1], run.steps_left)):
            image = run.weighted(
                await run.multiply(await precondition(run.unweighted(basis[:, step].T)))
            )
            above, below = await extend(run.peer, basis[:, : step + 2], image)
            if not np.isfinite(below).all():
                return "breakdown"
            triangle[:, : step + 1, step] = column = _rotate(rotation, above, below)
            singular |= going & ~(CONDITION * column[:, -1] > abs(column).max(axis=1))
            going &= ~singular
            used += going
            estimate = estimates[:, 0] * abs(rotation[:, step + 1, 0])
            estimates[:, step + 1] = np.where(going, estimate, estimates[:, step])
            going &= estimate > state["target"]
            basis[~going, step + 1] = 0
            state["step"] = step + 1
            if not going.any():
                break
            await run.tick(ahead=step + 1)

        mix = np.empty_like(basis[:, 0])
        for at, count in enumerate(used):
            weights = solve_triangular(triangle[at, :count, :count], rotation[at, :count, 0])
            mix[at] = estimates[at, 0] * weights @ basis[at, :count]
        change = await precondition(np.ascontiguousarray(run.unweighted(mix.T)))
        state["correction"] += change
        state["residual"] -= await run.multiply(change)
        for key in CYCLE:
            del state[key]
        del basis
        if await run.done(*estimates.T[1 : state.pop("step") + 1]) or singular.any():
            return "singular" if singular.any() else None


async def _begin_cycle(run: Run) -> None:
    residual = run.weighted(run.state["residual"])
    height, width = residual.shape
    most = min(run.iteration.restart, run.system.problem.splits[-1])
    basis, estimates = np.zeros((width, most + 1, height)), np.zeros((width, most + 1))
    estimates[:, 0] = await run.system.norm(residual)
    basis[:, 0] = (residual * ratio(1, estimates[:, 0])).T
    # For each column, `rotation` turns the Hessenberg matrix into `triangle`.
    rotation, triangle = np.zeros((width, most + 1, most + 1)), np.zeros((width, most, most))
    rotation[:, 0, 0] = 1
    marks = np.ones(width, bool), np.zeros(width, bool), np.zeros(width, int)
    run.state.update(
        zip(CYCLE, (basis, rotation, triangle, estimates, *marks), strict=True), step=0
    )


def _rotate(rotation: np.ndarray, above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Take in a further column of the Hessenberg matrix, and return that of the triangle."""
    step = above.shape[1] - 1
    column = (rotation[:, : step + 1, : step + 1] @ above[:, :, None])[:, :, 0]
    pivot = np.hypot(column[:, step], below)
    cosine, sine = ratio(column[:, step], pivot), ratio(below, pivot)
    rotation[:, step + 1] = -sine[:, None] * rotation[:, step]
    rotation[:, step] *= cosine[:, None]
    rotation[:, step, step + 1], rotation[:, step + 1, step + 1] = sine, cosine
    column[:, step] = pivot
    return column
