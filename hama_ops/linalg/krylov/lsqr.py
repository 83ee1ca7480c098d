"""LSQR, for the x that makes norm(b - A x) least, with A of any shape (Paige and Saunders, 1982).

An iteration makes a product with A and one with its transpose, each with an exchange and a sum.
From zero and with no preconditioner it finds the shortest such x. Jacobi's preconditioner scales
the columns of A to one length.
"""

from __future__ import annotations

import numpy as np

from hama_ops.kernels.vectors import add, combine, dots, ratio
from hama_ops.linalg.krylov.iteration import Run
from hama_ops.linalg.preconditioners.jacobi import Jacobi


async def lsqr(run: Run) -> str | None:
    peer, state, system = run.peer, run.state, run.system
    jacobi = isinstance(run.part, Jacobi)
    inverse_lengths = ratio(1, system.lengths)
    scaling = inverse_lengths if jacobi else 1.0
    slants = inverse_lengths * system.lengths**jacobi
    u = state["residual"]

    async def bidiagonalise(v: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Bring u to length 1, and find the next v. Also gives what `System` makes of A^T u."""
        beta = await system.norm(u)
        np.multiply(u, ratio(1, beta), out=u)
        combine(-beta, v, np.ones_like(beta), await run.operator.apply_transposed(u) * scaling)
        gradient = v * slants
        alpha, slant = np.sqrt(await peer.sum(np.array([dots(v, v), dots(gradient, gradient)])))
        v *= ratio(1, alpha)
        return beta, alpha, slant

    if "v" not in state:
        v = np.zeros_like(state["correction"])
        beta, alpha, _ = await bidiagonalise(v)
        state.update(v=v, way=v * scaling, alpha=alpha, rho_bar=alpha, phi_bar=beta)
    v, way = state["v"], state["way"]

    while True:
        one = np.ones_like(state["alpha"])
        combine(-state["alpha"], u, one, await run.multiply(v * scaling))
        beta, alpha, slant = await bidiagonalise(v)
        rho = np.hypot(state["rho_bar"], beta)
        cosine, sine = ratio(state["rho_bar"], rho), ratio(beta, rho)
        add(state["correction"], ratio(cosine * state["phi_bar"], rho), way)
        combine(-ratio(sine * alpha, rho), way, one, v * scaling)
        state.update(alpha=alpha, rho_bar=-cosine * alpha, phi_bar=sine * state["phi_bar"])
        misfit = state["phi_bar"] * state["bias"]
        if await run.done(np.minimum(misfit, slant * abs(cosine) * state["norms"])):
            return None
