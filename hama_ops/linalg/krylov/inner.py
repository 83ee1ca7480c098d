"""Plain conjugate gradients for use inside another loop, with no state to save."""

from __future__ import annotations

import numpy as np

from hama_ops.engines.bsp import Peer
from hama_ops.kernels.vectors import dots, ratio
from hama_ops.linalg.preconditioners.interface import Apply

FLAT = 1e-12


async def inner_cg(
    peer: Peer, multiply: Apply, precondition: Apply, b: np.ndarray, rtol: float, limit: int
) -> tuple[np.ndarray, str | None]:
    """x, and why it misses `rtol` in the preconditioner's norm, if it does."""
    x, residual, direction = np.zeros_like(b), b.copy(), await precondition(b)
    length = size = await peer.sum(dots(residual, direction))
    goal = rtol**2 * size
    for _ in range(limit):
        if not (going := abs(size) > goal).any():
            return x, None if np.isfinite(size).all() else "breakdown"
        image = await multiply(direction)
        energy = await peer.sum(dots(direction, image))
        if (going & (energy <= FLAT * length)).any():
            return x, "indefinite" if (energy < -1e4 * FLAT * length).any() else "singular"
        step = going * ratio(size, energy)
        x += step * direction
        residual -= step * image
        correction = await precondition(residual)
        last, size = size, await peer.sum(dots(residual, correction))
        direction = correction + ratio(size, last) * direction
        length = size + ratio(size, last) ** 2 * length  # of the direction, squared, in that norm
    return x, "iteration limit"
