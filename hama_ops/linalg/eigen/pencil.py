"""One partition's rows of an eigenproblem, and a preconditioner that needs no set-up.

Unless another is given, that is a Chebyshev polynomial (Saad, 2003, 12.3) that approximates the
inverse of `A - shift M`, scaled by its diagonal, for a shift just under the wanted values. Its
steps need no sums, and cost far less than an iteration of the eigensolver. Its degree grows as the
wanted values turn out to be a smaller part of the spectrum.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from hama_ops.engines.bsp import Peer, State
from hama_ops.kernels.jit import kernel
from hama_ops.linalg.eigen.basis import decide, random_block
from hama_ops.linalg.matrix.numbers import EPS
from hama_ops.linalg.operator import Operator
from hama_ops.linalg.preconditioners.interface import Apply

LANCZOS_STEPS = 12
MAX_DEGREE = 128
DEGREE_FACTOR = 1.5  # times the root of the condition that the polynomial is to cover
CLOSEST = 1e-9  # a shift nearer to the values would magnify their rounding
REVIEW = 5  # iterations between choices of the degree
TINY = 1e-100


@dataclass(frozen=True)
class Pencil:
    """The lowest pairs of `sign * A x = value * M x` are wanted, unless there is a `centre`.

    Then `inverse` is exactly that of `A - sigma M`, and the wanted pairs are those whose
    `1 / (value - sigma)` is farthest from the centre.
    """

    peer: Peer
    stiffness: Operator
    mass: Operator | None
    sign: float
    inverse: Apply | None  # in place of the polynomial
    free: np.ndarray | None  # a column with 0 for each fixed unknown
    scales: np.ndarray | None  # that take vectors to the units in which `inverse` works
    centre: float | None

    async def times_a(self, block: np.ndarray) -> np.ndarray:
        product = await self.stiffness.apply(block)
        return product if self.sign > 0 else np.negative(product, out=product)

    async def times_m(self, block: np.ndarray) -> np.ndarray:
        return block if self.mass is None else await self.mass.apply(block)

    async def ranking(self, block: np.ndarray, masses: np.ndarray) -> np.ndarray:
        """The product whose Rayleigh quotients rank vectors. `masses` is M times the block."""
        if self.centre is None or not block.shape[1]:
            return await self.times_a(block) if block.shape[1] else block.copy()
        return await self.times_m(await self.precondition({}, masses) - self.centre * block)

    async def tune(
        self, state: State, values: np.ndarray, residuals: np.ndarray, scale: float
    ) -> None:
        """Suit the preconditioner to the Ritz values.

        `residuals` are those of the lowest pair, and `scale` is the size of the terms in A x.
        """
        peer, lowest = self.peer, float(values.min())
        masses = 1.0 if self.mass is None else self.mass.diagonal()
        entries = self.sign * self.stiffness.diagonal()
        # How far the lowest value may yet fall. A miss in a stiff row is little energy.
        energies = residuals**2 / masses
        length = math.sqrt(await peer.sum(energies.sum())) + TINY
        fall = await peer.sum((energies / (np.abs(entries / masses - lowest) + length)).sum())
        spread = max(float(np.ptp(values)), float(fall), CLOSEST * scale, TINY)
        moved = not 0.5 < (lowest - state.get("shift", lowest)) / spread < 2
        if moved:
            shift = state["shift"] = lowest - spread
            state["scaling"] = 1 / np.maximum(np.abs(entries - shift * masses), spread * masses)
            state["top"] = await self._top(shift, np.sqrt(state["scaling"]))
        if moved or len(state["history"]) % REVIEW == 0:
            top = state["top"]
            low = min([await self._height(state, state[name]) for name in ("x", "steps")])
            degree = DEGREE_FACTOR * math.sqrt(top / max(low, EPS * top))
            state["degree"] = min(MAX_DEGREE, round(degree))
            state["low"] = top / min(max(2, degree), 2 * MAX_DEGREE) ** 2

    async def _height(self, state: State, block: np.ndarray | None) -> float:
        """Where most of a block's vectors lie in the spectrum of the scaled matrix."""
        if block is None:
            return math.inf
        product = await self.times_a(block) - state["shift"] * await self.times_m(block)
        terms = (block * product).sum(axis=0), (1 / state["scaling"]) @ block**2
        energies, lengths = await self.peer.sum(terms)
        return float(np.median(np.abs(energies) / (lengths + TINY)))

    async def precondition(self, state: State, residuals: np.ndarray) -> np.ndarray:
        if self.inverse is None or not residuals.shape[1]:
            return await self._polynomial(state, residuals) if residuals.shape[1] else residuals
        if self.scales is None:
            block = await self.inverse(residuals)
        else:
            block = await self.inverse(residuals / self.scales) / self.scales
        return block if self.free is None else np.multiply(block, self.free, out=block)

    async def _polynomial(self, state: State, residuals: np.ndarray) -> np.ndarray:
        scaling, low, top = state["scaling"], state["low"], state["top"]
        centre, radius = (top + low) / 2, (top - low) / 2
        current, previous = residuals * (scaling / centre)[:, None], np.zeros_like(residuals)
        rho = radius / centre
        for _ in range(state["degree"] - 1):
            last, rho = rho, 1 / (2 * centre / radius - rho)
            products = await self.stiffness.apply(current), await self.times_m(current)
            factors = self.sign, state["shift"], rho * last, 2 * rho / radius
            _step(previous, current, residuals, *products, scaling, *factors)
            current, previous = previous, current
        return current

    async def _top(self, shift: float, root: np.ndarray) -> float:
        """A bound on the scaled matrix's eigenvalues, from Lanczos steps (Zhou and Li, 2011)."""
        peer = self.peer
        vector, previous = random_block(len(root), 1, peer.index)[:, 0], np.zeros(len(root))
        vector /= math.sqrt(await peer.sum(vector @ vector))
        alphas, betas = [], [0.0]
        for _ in range(LANCZOS_STEPS):
            scaled = root * vector
            product = await self.times_a(scaled) - shift * await self.times_m(scaled)
            product = root * product - betas[-1] * previous
            alphas.append(await peer.sum(product @ vector))
            product -= alphas[-1] * vector
            betas.append(math.sqrt(await peer.sum(product @ product)))
            if betas[-1] < 1e-8:
                break
            vector, previous = product / betas[-1], vector

        def bound() -> float:
            values, vectors = np.linalg.eigh(np.diag(alphas) + np.diag(betas[1:-1], -1))
            return 1.05 * max(1, np.abs(values).max()) + betas[-1] * np.abs(vectors[-1, -3:]).max()

        return float(await decide(peer, bound))


@kernel
def _step(
    previous: np.ndarray,
    current: np.ndarray,
    wanted: np.ndarray,
    by_a: np.ndarray,
    by_m: np.ndarray,
    scaling: np.ndarray,
    sign: float,
    shift: float,
    momentum: float,
    length: float,
) -> None:
    """Write the next iterate over the previous one."""
    for i in range(len(current)):
        factor = length * scaling[i]
        for j in range(current.shape[1]):
            here = current[i, j]
            miss = wanted[i, j] - sign * by_a[i, j] + shift * by_m[i, j]
            previous[i, j] = here + momentum * (here - previous[i, j]) + factor * miss
