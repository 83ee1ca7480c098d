"""Singular triplets to full accuracy, however steeply the values fall.

Block Krylov iteration (Musco and Musco, 2015) in float64. Orthonormal bases U and V grow with
`B V = U S`, and the SVD of the small S gives the triplets, so B is never squared. Full bases
restart from the best vectors and their predecessors (Stathopoulos, 2007). An iteration multiplies
a block of more than k vectors by B and one by its transpose.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from hama_ops.engines.bsp import State
from hama_ops.linalg.eigen.basis import NOISE, decide, extension, project_out, random_block, squares
from hama_ops.linalg.eigen.stopping import Goal
from hama_ops.linalg.eigen.tall import Tall

BLOCKS = 6  # in a full basis


def block_width(count: int) -> int:
    return (count + 5) // 4 * 4  # at least two spare; products go fastest in fours


@dataclass
class TwoSided:
    """`state` has this partition's rows of U and V, and S as "small"."""

    tall: Tall
    goal: Goal
    state: State

    async def start(self, guesses: np.ndarray) -> None:
        goal, tall = self.goal, self.tall
        width = min(block_width(goal.count), tall.layout.size)
        spare = random_block(len(guesses), width - goal.count, goal.seed, tall.peer.index)
        self.state["best"] = [np.inf, np.inf]
        await self._begin(np.hstack([guesses, spare]))

    async def triplets(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, str]:
        """U, the values, V, and why the search ended."""
        tall, goal, state, peer = self.tall, self.goal, self.state, self.tall.peer
        side, count = tall.layout.size, goal.count
        width = min(block_width(count), side)
        most = min(BLOCKS * width, side)
        while True:
            left, values, right = await decide(peer, partial(np.linalg.svd, state["small"]))
            u, v, s = state["u"] @ left[:, :width], state["v"] @ right[:width].T, values[:width]
            residuals, noise = await tall.back(u) - v * s, NOISE * (s[0] + tall.offset)
            errors = goal.errors(np.sqrt(await peer.sum(squares(residuals))), s, noise)
            drifted = False
            explored = len(values) == side or goal.explored(state)
            if explored and errors[:count].max() <= goal.tol:  # B V = U S only up to rounding
                norms = np.sqrt(await peer.sum(squares(await tall.forth(v) - u * s)))
                errors, drifted = np.maximum(errors, goal.errors(norms, s, noise)), True
            if ending := await goal.judge(peer, state, errors, -float(s[:count].sum()), explored):
                return u[:, :count], s[:count], v[:, :count], ending
            active = np.flatnonzero((errors > goal.tol) | (not explored))
            if drifted or len(values) == side:
                await self._begin(v)
            else:
                best = right[:width].T
                if most < side and len(values) + len(active) > most:
                    await self._restart(right[: 2 * width].T)
                    best = np.eye(len(state["small"]), width)
                state["previous"] = best
                await self._grow(residuals.take(active[: side - len(state["small"])], axis=1))
            await goal.tick(peer, state)

    async def _begin(self, block: np.ndarray) -> None:
        u = np.zeros((self.tall.panel.shape[0], 0))
        self.state.update(u=u, v=block[:, :0], small=np.zeros((0, 0)), previous=None)
        await self._grow(block)

    async def _grow(self, block: np.ndarray) -> None:
        state, peer = self.state, self.tall.peer
        block = await self._extension(state["v"], block)
        product = await self.tall.forth(block)
        further = await self._extension(state["u"], product.copy())
        state["u"], state["v"] = np.hstack([state["u"], further]), np.hstack([state["v"], block])
        above = np.pad(state["small"], ((0, block.shape[1]), (0, 0)))
        state["small"] = np.hstack([above, await peer.sum(state["u"].T @ product)])

    async def _extension(self, basis: np.ndarray, block: np.ndarray) -> np.ndarray:
        project = partial(project_out, self.tall.peer, basis, basis)
        return await extension(self.tall.peer, project, block, self.goal.seed, self.state)

    async def _restart(self, best: np.ndarray) -> None:
        """Keep the mixes `best` of V, first and in order, and the best of an iteration before."""
        state = self.state

        def shrink() -> tuple[np.ndarray, ...]:
            previous = np.pad(state["previous"], ((0, len(best) - len(state["previous"])), (0, 0)))
            right = np.linalg.qr(np.hstack([best, previous]))[0]
            return *np.linalg.qr(state["small"] @ right), right

        left, state["small"], right = await decide(self.tall.peer, shrink)
        state["u"], state["v"] = state["u"] @ left, state["v"] @ right
