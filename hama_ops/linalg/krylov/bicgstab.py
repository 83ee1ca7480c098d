"""BiCGStab, for any square matrix (van der Vorst, 1992), preconditioned from the right.

An iteration makes two products, two sums and two boundary exchanges.
The shadow residual is a seeded random vector: the usual choice, b itself, breaks down at once on
many systems with a sparse b. The second half step is never let shrink to nothing, as it would on
a skew matrix (Sleijpen and van der Vorst, 1995).
"""

from __future__ import annotations

import numpy as np

from hama_ops.kernels.vectors import add, combine, dots, ratio
from hama_ops.linalg.krylov.iteration import Run

LEAST_COSINE = 0.7


async def bicgstab(run: Run) -> str | None:
    peer, state, precondition = run.peer, run.state, await run.preconditioner(positive=False)
    correction, residual = state["correction"], state["residual"]
    height, width = residual.shape
    shadow = np.random.default_rng(peer.index).standard_normal((height, 1)).repeat(width, axis=1)
    shadow = run.weighted(shadow)
    if "direction" not in state:
        state.update(direction=residual.copy(), rho=await peer.sum(dots(shadow, residual)))
    direction = state["direction"]

    while True:
        step = await precondition(direction)
        image = await run.multiply(step)
        slope = await peer.sum(dots(shadow, image))
        if not (np.isfinite(alpha := ratio(state["rho"], slope)) & (alpha != 0)).all():
            return "breakdown"
        add(correction, alpha, step)
        add(residual, -alpha, image)

        step = await precondition(residual)
        turned = await run.multiply(step)
        old, new = run.weighted(residual), run.weighted(turned)
        pairs = [(old, old), (old, new), (new, new)]
        pairs += [(shadow, residual), (shadow, turned)]
        sums = await peer.sum(np.array([dots(*pair) for pair in pairs]))
        if not np.isfinite(sums).all():
            return "breakdown"
        length, turned_length = np.sqrt(sums[0]), np.sqrt(sums[2])
        cosine = ratio(sums[1], length * turned_length)
        taken = np.copysign(np.maximum(abs(cosine), LEAST_COSINE), cosine)
        omega = taken * ratio(length, turned_length)
        add(correction, omega, step)
        add(residual, -omega, turned)

        state["rho"] = sums[3] - omega * sums[4]
        beta = ratio(state["rho"], slope * omega)
        combine(beta, direction, -beta * omega, image)
        direction += residual
        if await run.done(length * np.sqrt(abs(1 - 2 * taken * cosine + taken**2))):
            return None
