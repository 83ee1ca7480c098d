"""Restarted GMRES, for any square matrix (Saad and Schultz, 1986), preconditioned from the right.

An iteration makes one product, one boundary exchange, and the two sums of classical Gram-Schmidt
done twice. The basis is not part of the state: a resumed solve repeats the cycle that it was in.
A basis that the matrix maps onto fewer dimensions shows that it is singular.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import solve_triangular

from hama_ops.linalg.solvers.krylov import CONDITION, Run
from hama_ops.linalg.solvers.vectors import ratio


async def gmres(run: Run) -> str | None:
    peer, state, precondition = run.peer, run.state, run.preconditioner(positive=False)
    height, width = state["residual"].shape
    most = min(run.iteration.restart, run.system.problem.splits[-1])
    basis = np.empty((width, most + 1, height))

    while True:
        norm = await run.system.norm(state["residual"])
        basis[:, 0] = (state["residual"] * ratio(1, norm)).T
        # For each column, `rotation` turns the Hessenberg matrix into `triangle`.
        rotation, triangle = np.zeros((width, most + 1, most + 1)), np.zeros((width, most, most))
        rotation[:, 0, 0] = 1
        going, singular, used = np.ones(width, bool), np.zeros(width, bool), np.zeros(width, int)
        estimates = [norm]
        for step in range(min(most, run.steps_left)):
            known = basis[:, : step + 1]
            image = await run.multiply(precondition(known[:, step].T))
            fresh = np.ascontiguousarray(image.T)[:, None]
            first = await peer.sum(fresh @ known.mT)
            fresh -= first @ known
            second, squares = await peer.sum((fresh @ known.mT, (fresh @ fresh.mT).ravel()))
            fresh -= second @ known
            if not np.isfinite(squares).all():
                return "breakdown"
            length = np.sqrt(abs(squares - (second @ second.mT).ravel()))
            np.multiply(fresh[:, 0], ratio(going, length)[:, None], out=basis[:, step + 1])

            column = _rotate(rotation, (first + second)[:, 0], length)
            triangle[:, : step + 1, step] = column
            singular |= going & ~(CONDITION * column[:, -1] > abs(column).max(axis=1))
            going &= ~singular
            used += going
            estimates.append(np.where(going, norm * abs(rotation[:, step + 1, 0]), estimates[-1]))
            going &= estimates[-1] > state["target"]
            if not going.any():
                break
            await run.tick()

        mix = np.empty((width, height))
        for at, count in enumerate(used):
            weights = solve_triangular(triangle[at, :count, :count], rotation[at, :count, 0])
            mix[at] = norm[at] * weights @ basis[at, :count]
        change = precondition(np.ascontiguousarray(mix.T))
        state["correction"] += change
        state["residual"] -= await run.multiply(change)
        if await run.done(*estimates[1:]) or singular.any():
            return "singular" if singular.any() else None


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
