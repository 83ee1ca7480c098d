"""`hama.svd`: the largest singular values, with their vectors.

Randomized block Krylov iteration (Musco and Musco, 2015), which starts like the randomized SVD of
Halko, Martinsson and Tropp but goes on until each triplet's residual is small, so a slowly falling
spectrum costs iterations and not digits. Orthonormal bases U and V grow with `A V = U B`, and the
SVD of the small B gives the triplets. A is never squared. Full bases restart from the best vectors
and their predecessors (Stathopoulos, 2007). An iteration multiplies one block by A and one by its
transpose, of which the workers hold a copy.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer, State, run_loop
from hama_ops.engines.dag import persist
from hama_ops.engines.stages import pick
from hama_ops.errors import HamaError, InputError
from hama_ops.linalg.direct.factors import answer_dtype, require_memory
from hama_ops.linalg.direct.scaling import shifted
from hama_ops.linalg.eigen.basis import (
    NOISE,
    decide,
    project_out,
    random_block,
    squares,
    upright,
    whitening,
)
from hama_ops.linalg.eigen.stopping import EigenVerdict, Goal, rounded, safe_exponent
from hama_ops.linalg.matrix.blocks import Block
from hama_ops.linalg.matrix.grid import column_grid
from hama_ops.linalg.matrix.layout import BlockLayout, Splits
from hama_ops.linalg.matrix.matrix import Matrix, operands
from hama_ops.linalg.matrix.numbers import EPS, not_finite, peak
from hama_ops.linalg.matrix.reblock import every_panel, reblock, transpose
from hama_ops.linalg.operator import Operator, panels_of

BLOCKS = 6  # in a full basis
PASSES = 10  # of orthogonalisation; two or three are the rule


@dataclass(frozen=True)
class SingularTriplets:
    """`u @ diag(s) @ v.T` is the best approximation of its rank. It unpacks as `u, s, vt`."""

    u: Matrix
    s: np.ndarray  # falling
    v: Matrix
    residuals: np.ndarray  # the larger of norm(A v - s u) and norm(A.T u - s v)
    iterations: int
    history: list[float] = field(repr=False)  # the worst relative residual, at each iteration
    reason: str | None = None  # why it failed

    @property
    def vt(self) -> Matrix:
        return self.v.T

    @property
    def converged(self) -> bool:
        return self.reason is None

    def __iter__(self) -> Any:
        return iter((self.u, self.s, self.vt))


@dataclass(frozen=True)
class _Problem:
    goal: Goal
    rows: Splits
    columns: Splits
    dtype: np.dtype


def svd(
    A: Any, k: int | None = None, *, tol: float = 1e-8, max_iterations: int = 2000, seed: int = 0
) -> SingularTriplets:
    """The `k` largest singular triplets, or NotConverged. `k` is 6 by default, or all if fewer.

    Each has residuals of at most `tol` times its value, or down to the rounding of the largest.
    """
    [A] = operands(A)
    if A.ndim != 2 or A.dtype.kind == "c":
        raise InputError(f"svd takes a real matrix, and A is {A.describe()}")
    (height, width), cluster, count = A.shape, A.context.cluster, A.partitions
    goal = Goal.of(min(6, *A.shape) if k is None else k, min(A.shape), tol, seed, max_iterations)
    vectors = min(BLOCKS * _block_width(goal.count), *A.shape)
    require_memory(A, 2 * 8 * (height + width) * vectors, f"{goal.count} singular triplets")
    rows, columns = A.grid.layout.rows, tuple(width * p // count for p in range(count + 1))
    panels = panels_of(A)

    def transposed_panels() -> Any:
        return persist(
            cluster, every_panel(reblock(transpose(A.grid), BlockLayout(columns, (0, height))))
        )

    problem = _Problem(goal, rows, columns, answer_dtype(A.dtype))
    both = zip(panels, A.cached("svd panels", transposed_panels), strict=True)
    finished = run_loop(cluster, "svd", _triplets, [(problem, *pair) for pair in both])

    verdict, exponent = finished.told[0]
    sides = persist(cluster, [pick(part, side) for part in finished.kept for side in (0, 1)], "svd")
    u, v = (
        column_grid(splits, goal.count, problem.dtype, sides[side::2])
        for side, splits in enumerate((rows, columns))
    )
    result = SingularTriplets(
        A.derive(u, "svd", k=goal.count, factor="u", labels=(A.grid.labels[0], None)),
        verdict.unscaled(exponent, problem.dtype),
        A.derive(v, "svd", k=goal.count, factor="v", labels=(A.grid.labels[1], None)),
        shifted(verdict.residuals, -exponent),
        len(verdict.history) - 1,
        verdict.history,
        verdict.reason,
    )
    goal.require(result, "svd")
    return result


def _block_width(count: int) -> int:
    return (count + 5) // 4 * 4  # at least two spare; products go fastest in fours


async def _triplets(peer: Peer, problem: _Problem, panel: Block, transposed: Block) -> Outcome:
    goal, largest = problem.goal, await peer.max(peak(panel))
    if not math.isfinite(largest):
        raise not_finite("A")
    exponent = safe_exponent(largest)
    forth = await Operator.join(peer, panel, problem.columns, exponent)
    back = await Operator.join(peer, transposed, problem.rows, exponent)
    if wide := problem.rows[-1] < problem.columns[-1]:  # V must be the basis that fills up first
        forth, back = back, forth
    side = min(problem.rows[-1], problem.columns[-1])
    width = min(_block_width(goal.count), side)
    space = _Space(peer, forth, goal.seed, min(BLOCKS * width, side), peer.restored or {})
    state = space.state
    if "b" not in state:
        await space.start(random_block(back.panel.shape[0], width, goal.seed, peer.index))

    while True:
        left, values, right = await decide(peer, partial(np.linalg.svd, state["b"]))
        u, v, s = state["u"] @ left[:, :width], state["v"] @ right[:width].T, values[:width]
        residuals = await back.apply(u) - v * s
        norms = np.sqrt(await peer.sum(squares(residuals)))
        errors = goal.errors(norms, s, NOISE * s[0])
        drifted = False
        explored = len(values) == side or goal.explored(state)
        if explored and errors[: goal.count].max() <= goal.tol:  # A V = U B only up to rounding
            norms = np.sqrt(await peer.sum(squares(await forth.apply(v) - u * s)))
            errors, drifted = np.maximum(errors, goal.errors(norms, s, NOISE * s[0])), True
        if ending := await goal.judge(peer, state, errors, -float(s[: goal.count].sum()), explored):
            break
        active = np.flatnonzero((errors > goal.tol) | (not explored))
        if drifted or len(values) == side:
            await space.start(v)
        else:
            best = right[:width].T
            if space.most < side and len(values) + len(active) > space.most:
                await space.restart(right[: 2 * width].T)
                best = np.eye(len(state["b"]), width)
            state["previous"] = best
            await space.grow(residuals.take(active[: side - len(state["b"])], axis=1))
        await goal.tick(peer, state)

    signs = await upright(peer, u if wide else v)
    u, v = ((vectors * signs)[:, : goal.count].astype(problem.dtype) for vectors in (u, v))
    s = rounded(s[: goal.count], problem.dtype)
    misses = squares(await forth.apply(v) - u * s), squares(await back.apply(u) - v * s)
    verdict = EigenVerdict(
        s, np.sqrt(np.maximum(*await peer.sum(misses))), state["history"], ending
    )
    return Outcome((v, u) if wide else (u, v), None if peer.index else (verdict, exponent))


@dataclass
class _Space:
    """This partition's rows of U and V, and B, in `state`."""

    peer: Peer
    operator: Operator
    seed: int
    most: int  # columns
    state: State

    async def start(self, block: np.ndarray) -> None:
        rows = self.operator.panel.shape[0]
        self.state.update(u=np.zeros((rows, 0)), v=block[:, :0], b=np.zeros((0, 0)), previous=None)
        await self.grow(block)

    async def grow(self, block: np.ndarray) -> None:
        state = self.state
        block = await self._orthonormal(state["v"], block)
        product = await self.operator.apply(block)
        state["u"] = np.hstack([state["u"], await self._orthonormal(state["u"], product.copy())])
        state["v"] = np.hstack([state["v"], block])
        above = np.pad(state["b"], ((0, block.shape[1]), (0, 0)))
        state["b"] = np.hstack([above, await self.peer.sum(state["u"].T @ product)])

    async def restart(self, best: np.ndarray) -> None:
        """Keep the mixes `best` of V, first and in order, and the best of an iteration before."""
        state = self.state

        def shrink() -> tuple[np.ndarray, ...]:
            previous = np.pad(state["previous"], ((0, len(best) - len(state["previous"])), (0, 0)))
            right = np.linalg.qr(np.hstack([best, previous]))[0]
            return *np.linalg.qr(state["b"] @ right), right

        left, state["b"], right = await decide(self.peer, shrink)
        state["u"], state["v"] = state["u"] @ left, state["v"] @ right

    async def _orthonormal(self, basis: np.ndarray, block: np.ndarray) -> np.ndarray:
        """As many further basis vectors as `block` has columns, which cover it. It is used up."""
        peer = self.peer
        for _ in range(PASSES):
            shares = await project_out(peer, basis, basis, block)
            gram = await peer.sum(block.T @ block)
            mix, independence = await decide(peer, partial(whitening, gram))
            kept, lost = gram.diagonal(), squares(shares)
            if independence > 0.1 and (kept > lost).all():
                return block @ mix
            if independence < 1e-12 or (kept < 1e-24 * lost).any():
                # Too few directions. Noise as small as rounding supplies random ones.
                scale = np.where(kept + lost > 0, EPS * np.sqrt(kept + lost), 1)
                count = self.state["draws"] = self.state.get("draws", 0) + 1
                noise = random_block(*block.shape, self.seed, peer.index, count)
                noise *= scale / np.sqrt(await peer.sum(squares(noise)))
                block += noise
                mix, _ = await decide(peer, whitening, block.T @ block)
            block = block @ mix
        raise HamaError("svd could not extend its basis: try another seed")
