"""The leading right singular vectors of a tall B, as eigenvectors of BᵀB.

Block Lanczos with full reorthogonalisation and thick restarts (Wu and Simon, 2000). Only vectors of
the short side are kept, and in float32 if that is asked for. A narrow block needs the fewest
products, but finds no more copies of a value than it has vectors, so it is widened if it finds that
many. For a dense B, BᵀB is formed once that is cheaper than going on without it.

Squaring loses the values that are small against the largest. The caller checks the result on B.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from hama_ops.engines.bsp import State
from hama_ops.kernels import skinny
from hama_ops.linalg.direct.stripes import broadcast
from hama_ops.linalg.eigen.basis import decide, extension, inner, random_block
from hama_ops.linalg.eigen.stopping import Goal
from hama_ops.linalg.eigen.tall import Tall, in_lanes

SPARE_BLOCKS = 16  # in a full basis
FIRST_BLOCKS = 4  # before any residual counts: see Goal.explored
DIRECT = 320  # columns, up to which LAPACK is faster on a BᵀB that has been formed
SHORT = 4096  # columns, below which a step costs more than its vectors
LARGEST_SQUARE = 8192  # columns
MARGIN = 0.7  # of the tolerance. The rest is left for rounding


@dataclass
class Lanczos:
    """`state` has this partition's rows of the basis Q, and the upper triangle of QᵀBᵀBQ."""

    tall: Tall
    goal: Goal
    dtype: np.dtype
    state: State

    async def vectors(self) -> tuple[np.ndarray, str]:
        """This partition's rows of the vectors, and why the search ended."""
        state, count, tall = self.state, self.goal.count, self.tall
        block = state.get("block") or self._lanes
        while True:
            state["block"], size = block, tall.layout.size
            if size <= self._capacity + block or (size <= DIRECT and self._square_pays(0)):
                return await self._directly(), "converged"
            vectors, values, residuals, ending = await self._search()
            if ending != "converged" or not _may_lack_copies(values, residuals, block, self.goal):
                return vectors, ending
            block = min(4 * block, math.ceil(count / self._lanes) * self._lanes)

    @property
    def _lanes(self) -> int:
        """Vectors in a pass over B. More need fewer passes, but a larger basis."""
        sides = self.tall.sides
        if not self.tall.sparse:
            return 64 // self.dtype.itemsize
        each = sides.entries / sides.short[-1]
        return 8 if each > 100 or sides.short[-1] < SHORT else 4 if each > 25 else 2

    @property
    def _capacity(self) -> int:
        count, block = self.goal.count, self.state["block"]
        return count + max(count + 4 * block, min(SPARE_BLOCKS * block, 4 * count + 256))

    @property
    def _first_steps(self) -> int:
        return max(FIRST_BLOCKS, math.ceil(self.goal.count / self.state["block"]) + 2)

    def _square_pays(self, steps: int) -> bool:
        """Whether to form BᵀB, if a search is not half done after so many steps.

        Costs are in operations for each entry of B.
        """
        size = self.tall.layout.size
        step = 4.5 * self.state["block"] * (1 - size / self.tall.sides.long[-1])  # what is saved
        pays = (2 * steps + 3 * self._first_steps) * step >= size
        return pays and not self.tall.sparse and size <= LARGEST_SQUARE

    async def _directly(self) -> np.ndarray:
        tall, size = self.tall, self.tall.layout.size
        if not tall.sparse:
            await tall.form_square(self.dtype)
        rows = await tall.normal(np.eye(tall.layout.rows, size, tall.own.start), 8)
        pieces, vectors = list((await tall.peer.exchange({0: rows})).values()), None
        if pieces:
            vectors = np.linalg.eigh(np.vstack(pieces))[1][:, : -self.goal.count - 1 : -1].copy()
        return (await broadcast(tall.peer, 0, vectors))[tall.own].copy()

    async def _search(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, str]:
        state, goal, peer = self.state, self.goal, self.tall.peer
        count, block, capacity = goal.count, state["block"], self._capacity
        if "basis" in state:
            state.update(basis=state["basis"].copy(), projected=state["projected"].copy())
        else:
            await self._start()
        basis, eps = state["basis"], float(np.finfo(self.dtype).eps)
        while True:
            size = state["size"]
            full = size + block > capacity
            keep = count + (capacity - count) // 3 if full else count
            ritz = partial(_ritz, state["projected"][:size, :size], keep)
            values, mixes, residuals = await decide(peer, ritz, state["coupling"])
            lost = 16 * eps * values[0]  # no more steps would tell a value below this from 0
            errors = goal.errors(residuals / MARGIN, values, np.where(values < lost, lost, 0))
            mixes = mixes.astype(self.dtype)
            if ending := await goal.judge(peer, state, errors, -float(values[:count].sum()), True):
                del state["basis"], state["projected"]
                vectors = basis[:, :size] @ mixes[:, :count]
                return vectors, values[:count], residuals[:count], ending
            if state["history"][-1] ** 2 > goal.tol and self._square_pays(state["steps"]):
                state["squared"] = True
            if full:
                basis[:, :keep] = basis[:, :size] @ mixes
                basis[:, keep : keep + block] = basis[:, size : size + block]
                state["projected"] = np.diag(np.pad(values, (0, capacity - keep)))
                state.update(size=keep, coupled=0)
            await self._extend(min(self._steps_to_check(), (capacity - state["size"]) // block))
            await goal.tick(peer, state)

    async def _start(self) -> None:
        state, rows, peer = self.state, self.tall.layout.rows, self.tall.peer
        block, capacity = state["block"], self._capacity
        basis = np.zeros((rows, capacity + block), self.dtype)
        state.update(basis=basis, projected=np.zeros((capacity, capacity)))
        state.update(size=0, coupled=0, steps=0, best=[math.inf, math.inf])
        state["squared"] = self._square_pays(0)
        first = random_block(rows, block, self.goal.seed, peer.index).astype(self.dtype)
        await self._append(first)
        await self._extend(self._first_steps)

    async def _extend(self, steps: int) -> None:
        """The next block always waits beyond the first `size` vectors."""
        state, tall, block, basis = self.state, self.tall, self.state["block"], self.state["basis"]
        for _ in range(steps):
            if tall.square is None and state["squared"]:
                await tall.form_square(self.dtype)
            start, stop = state["size"], state["size"] + block
            product = await tall.normal(basis[:, start:stop], self._lanes)
            near = slice(state["coupled"], stop)  # the others' shares are only rounding
            state["projected"][near, start:stop] = await self._project_out(near, product)
            state.update(size=stop, coupled=start, steps=state["steps"] + 1)
            state["coupling"] = inner(product)
            await self._append(product)

    async def _append(self, block: np.ndarray) -> None:
        state, size = self.state, self.state["size"]
        project = partial(self._project_out, slice(0, size))
        further = await extension(self.tall.peer, project, block, self.goal.seed, state)
        state["basis"][:, size : size + block.shape[1]] = further

    async def _project_out(self, columns: slice, block: np.ndarray) -> np.ndarray:
        """Take the share of those vectors of the basis out of `block`, and return it."""
        basis, runs = self.state["basis"], list(in_lanes(block, self._lanes, self.dtype))
        terms = [skinny.transposed_product(basis, columns, some) for _, some in runs]
        shares = await self.tall.peer.sum(np.hstack(terms))
        for span, some in runs:
            skinny.subtract(basis, columns, shares[:, span].astype(self.dtype, order="C"), some)
            if len(runs) > 1:  # a lone run is the block itself
                block[:, span] = some
        return shares

    def _steps_to_check(self) -> int:
        """Balances the small eigenproblems against the steps that come after convergence."""
        state, sides = self.state, self.tall.sides
        size, short = state["size"], sides.short[-1]
        entries = short**2 if state["squared"] else sides.entries
        step = 3e5 + (entries + short * size) * (2 if self.tall.sparse else 1)  # about nanoseconds
        check = 1e5 + size**2 * (60 + size / 4)
        return math.ceil(math.sqrt(2 * state["steps"] * check / step))


def _ritz(projected: np.ndarray, keep: int, coupling: np.ndarray) -> tuple[np.ndarray, ...]:
    """The largest values, their mixes of the basis, and their residuals' norms."""
    values, mixes = np.linalg.eigh(projected, "U")
    values, mixes = values[::-1][:keep], mixes[:, ::-1][:, :keep]
    last = mixes[-len(coupling) :]
    return values, mixes, np.sqrt(abs(np.einsum("ij,ij->j", last, coupling @ last)))


def _may_lack_copies(values: np.ndarray, residuals: np.ndarray, block: int, goal: Goal) -> bool:
    """Whether a block's worth of values may be equal, and a further copy would move the rest."""
    slack = 4 * (residuals + min(goal.tol, 1e-5) * values)
    return any(
        values[first] - values[first + block - 1] <= slack[first : first + block].max()
        and values[first] - values[-1] > goal.tol * values[-1]
        for first in range(len(values) - block)
    )
