"""MINRES, for symmetric matrices, definite or not (Paige and Saunders, 1975).

An iteration makes one product, two sums and one boundary exchange. The method minimises the
residual in the preconditioner's norm, so the residual itself is carried along to stop on.
A direction that the matrix all but annihilates shows that it is singular, with b outside its range.
"""

from __future__ import annotations

import numpy as np

from hama_ops.kernels.vectors import add, combine, dots, ratio
from hama_ops.linalg.krylov.iteration import CONDITION, Run

# `gram` holds the inner products of the last two directions, in the preconditioner's norm.
SCALARS = "beta", "old_beta", "phi_bar", "cosine", "sine", "delta_bar", "epsilon", "size", "gram"


async def minres(run: Run) -> str | None:
    peer, state, precondition = run.peer, run.state, await run.preconditioner(positive=True)
    residual = state["residual"]
    zero = np.zeros(residual.shape[1])
    if "lanczos" not in state:
        z = await precondition(residual)
        if ((squares := await peer.sum(dots(residual, z))) < 0).any():
            return "preconditioner"
        beta = np.sqrt(squares)
        start = beta, zero, beta, zero - 1, zero, zero, zero, zero + run.size, np.array([zero] * 3)
        state.update(zip(SCALARS, start, strict=True), lanczos=residual.copy(), z=z)
        state.update({key: np.zeros_like(z) for key in ("old_lanczos", "way", "old_way")})

    while True:
        beta, old_beta, phi_bar, cosine, sine, delta_bar, epsilon, size, gram = (
            state[key] for key in SCALARS
        )
        v = state["z"]
        v *= ratio(1, beta)
        lanczos = await run.multiply(v)
        add(lanczos, -ratio(beta, old_beta), state["old_lanczos"])
        alpha = await peer.sum(dots(v, lanczos))
        add(lanczos, -ratio(alpha, beta), state["lanczos"])
        z = await precondition(lanczos)
        old, new = run.weighted(residual), run.weighted(lanczos)
        pairs = (lanczos, z), (old, old), (old, new), (new, new)
        sums = await peer.sum(np.array([dots(*pair) for pair in pairs]))
        if (sums[0] < -1e-8 * (alpha**2 + beta**2 * (old_beta > 0))).any():
            return "preconditioner"
        old_beta, beta = beta, np.sqrt(abs(sums[0]))

        delta, gamma_bar = cosine * delta_bar + sine * alpha, sine * delta_bar - cosine * alpha
        gamma, size = np.hypot(gamma_bar, beta), np.maximum(size, np.hypot(alpha, beta))
        squared = abs(1 + epsilon**2 * gram[0] + 2 * epsilon * delta * gram[1] + delta**2 * gram[2])
        if not (CONDITION * gamma > size * np.sqrt(squared)).all():
            return "singular" if np.isfinite(gamma).all() else "breakdown"
        mixed = -(epsilon * gram[1] + delta * gram[2]) / gamma
        gram = np.array([gram[2], mixed, squared / gamma**2])
        way = state["old_way"]
        combine(-epsilon / gamma, way, -delta / gamma, state["way"])
        add(way, 1 / gamma, v)
        epsilon, delta_bar = sine * beta, -cosine * beta
        cosine, sine = gamma_bar / gamma, beta / gamma
        add(state["correction"], cosine * phi_bar, way)
        kept, weight = sine**2, -cosine * phi_bar / gamma
        combine(kept, residual, weight, lanczos)

        scalars = beta, old_beta, sine * phi_bar, cosine, sine, delta_bar, epsilon, size, gram
        state.update(zip(SCALARS, scalars, strict=True), z=z, way=way, old_way=state["way"])
        state.update(lanczos=lanczos, old_lanczos=state["lanczos"])
        squares = kept**2 * sums[1] + 2 * kept * weight * sums[2] + weight**2 * sums[3]
        if await run.done(np.sqrt(abs(squares))):
            return None
