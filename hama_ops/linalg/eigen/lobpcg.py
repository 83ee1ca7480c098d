"""The loop that finds the lowest eigenpairs of a symmetric pencil.

LOBPCG (Knyazev, 2001) on an orthonormal basis (Duersch, Shao, Yang and Gu, 2018). An iteration
takes the best vectors from the present ones, their last steps and their preconditioned residuals.
The block is wider than the number of pairs wanted, so each copy of a repeated value is found.
Products are never updated, always recomputed, so the residual that is tested is the true one.
An iteration makes a few small sums, and one boundary exchange for each product.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer, State
from hama_ops.kernels.blas import gemm
from hama_ops.linalg.blocks import Block
from hama_ops.linalg.eigen.basis import (
    NOISE,
    decide,
    project_out,
    random_block,
    squares,
    upright,
    whitening,
)
from hama_ops.linalg.eigen.pencil import Pencil
from hama_ops.linalg.eigen.ritz import ROUNDED, require_definite, ritz_vectors
from hama_ops.linalg.eigen.stopping import Goal, Verdict, rounded
from hama_ops.linalg.layout import Splits
from hama_ops.linalg.operator import Operator

TINY = 64  # rows up to which the block is the whole space
STIFF = 1000
SLOW = 20  # iterations that do not gain a digit
WIDEST = 160  # columns, and
MOST_ENTRIES = 1 << 22  # entries, up to which a block grows
BAND = 256  # rows at a time


@dataclass(frozen=True)
class Problem:
    goal: Goal
    splits: Splits
    sign: float
    exponents: tuple[int, int]  # that scale A and M
    dtype: np.dtype  # of the vectors


def block_width(count: int, size: int) -> int:
    width = (count + max(3, count // 4) + 3) // 4 * 4  # products go fastest in fours
    return size if size <= max(TINY, 3 * width) else width


async def lobpcg(peer: Peer, problem: Problem, panel: Block, mass_panel: Block) -> Outcome:
    """Keeps this partition's rows of the vectors; partition 0 tells the Verdict."""
    goal, splits, (a_shift, m_shift) = problem.goal, problem.splits, problem.exponents
    stiffness = await Operator.join(peer, panel, splits, a_shift)
    mass = None if mass_panel is None else await Operator.join(peer, mass_panel, splits, m_shift)
    pencil = Pencil(peer, stiffness, mass, problem.sign)
    weights = await _row_weights(peer, stiffness.panel)
    handicap = NOISE / 4 * np.sqrt(weights)[:, None]
    state = peer.restored or {"x": await _start(pencil, goal, splits, weights), "steps": None}

    while True:
        x = state["x"]
        ax, mx = await pencil.times_a(x), await pencil.times_m(x)
        xax, xmx = await peer.sum((x.T @ ax, x.T @ mx))
        values = xax.diagonal() / xmx.diagonal()
        residuals = ax - mx * values
        terms = squares(residuals), squares(mx), np.einsum("i,ij,ij->j", weights, x, x)
        norms, lengths, noise = np.sqrt(await peer.sum(terms))
        errors = goal.errors(norms, np.abs(values) * lengths, NOISE * noise)
        whole = x.shape[1] == splits[-1]
        explored = whole or goal.explored(state)
        if ending := await goal.judge(
            peer, state, errors, float(values[: goal.count].sum()), explored
        ):
            break
        noise = noise / lengths
        accuracy = np.maximum(goal.tol * np.abs(values), NOISE * noise)[: goal.count].min()
        basis = x[:, :0]
        if not whole:
            active = np.flatnonzero((errors > goal.tol) | (not explored))
            await pencil.tune(state, values, residuals[:, values.argmin()], noise.min())
            basis = await pencil.precondition(state, residuals.take(active, axis=1))
            if state["steps"] is not None:
                basis = np.hstack([basis, state["steps"].take(active, axis=1)])
            await project_out(peer, x, mx, basis)
            basis = await _whitened(pencil, basis)
        products, grams = await pencil.times_a(basis), await pencil.times_m(basis)
        across = x.T @ products
        # A new direction must win by more than rounding. Otherwise rough new copies of a value
        # that is repeated many times would keep displacing the finished ones.
        products += basis * handicap
        best = partial(_best_mix, xax, xmx, _next_width(state, splits[-1]), accuracy)
        mix = await decide(peer, best, across, basis.T @ products, x.T @ grams, basis.T @ grams)
        state["steps"] = basis @ mix[x.shape[1] :]
        state["x"] = state["steps"].copy()
        gemm(x, mix[: x.shape[1]], state["x"])
        await goal.tick(peer, state)

    order = np.argsort(values[: goal.count], kind="stable")
    x, values = x.take(order, axis=1), values[order]
    x = np.ldexp(x * await upright(peer, x), m_shift // 2).astype(problem.dtype)
    # The residuals of the very numbers that the user gets.
    given = np.ldexp(x, -m_shift // 2, dtype=float)
    values = rounded(values, problem.dtype)
    residuals = await pencil.times_a(given) - await pencil.times_m(given) * values
    norms = np.sqrt(await peer.sum(squares(residuals)))
    verdict = Verdict(problem.sign * values + 0.0, norms, state["history"], ending)
    return Outcome(x, None if peer.index else verdict)


async def _row_weights(peer: Peer, panel: Block) -> np.ndarray:
    """The square of each row's sum of magnitudes, which sets the scale of rounding in that row.

    A norm of the whole matrix would let one stiff spring hide the errors of all soft ones.
    """
    step = BAND if isinstance(panel, np.ndarray) else BAND**2
    sums = np.zeros(panel.shape[0])
    for start in range(0, len(sums), step):
        sums[start : start + step] = abs(panel[start : start + step]).sum(axis=1, dtype=float)
    logarithms, count = await peer.sum((np.log(sums[sums > 0]).sum(), np.count_nonzero(sums)))
    return np.where(sums > 0, sums, np.exp(logarithms / max(1, count))) ** 2


async def _start(pencil: Pencil, goal: Goal, splits: Splits, weights: np.ndarray) -> np.ndarray:
    index, size = pencil.peer.index, splits[-1]
    rows, width = splits[index + 1] - splits[index], block_width(goal.count, size)
    whole = width == size
    x = np.eye(rows, size, splits[index]) if whole else random_block(rows, width, goal.seed, index)
    masses = np.ones(rows) if pencil.mass is None else pencil.mass.diagonal()
    x /= np.sqrt(masses)[:, None]
    if not whole:
        # A row that its own diagonal holds far above the rest, like a support, has no low mode.
        sums = np.sqrt(weights)
        typical = np.exp(await pencil.peer.sum(np.log(sums / masses).sum()) / size)
        held = (2 * pencil.sign * pencil.stiffness.diagonal() - sums) / masses / (STIFF * typical)
        if await pencil.peer.sum(np.count_nonzero(held <= 1)) >= 2 * width:
            x /= np.maximum(held, 1)[:, None]
    if pencil.mass or not whole:
        x = await _whitened(pencil, x, least=NOISE)
    terms = x.T @ await pencil.times_a(x), x.T @ await pencil.times_m(x)
    error = goal.tol * (await pencil.peer.min(weights.min())) ** 0.5 if whole else np.inf
    best = partial(ritz_vectors, known=width, wanted=width, error=error)
    return x @ await decide(pencil.peer, best, *terms)


def _next_width(state: State, size: int) -> int:
    """A slow block doubles, while it is small: its edge may lie inside a cluster of values."""
    history, width = state["history"], state["x"].shape[1]
    slow = len(history) % SLOW == 0 and min(history) > min(history[: 1 - SLOW]) / 10
    return 2 * width if slow and 2 * width <= min(WIDEST, MOST_ENTRIES // size) else width


async def _whitened(pencil: Pencil, block: np.ndarray, least: float = ROUNDED) -> np.ndarray:
    mix, independence = await decide(pencil.peer, whitening, block.T @ await pencil.times_m(block))
    require_definite(independence > least)
    return block @ mix


def _best_mix(
    xax: np.ndarray, xmx: np.ndarray, width: int, error: float, *parts: np.ndarray
) -> np.ndarray:
    stiffness, gram = (
        np.block([[corner, side], [side.T, rest]])
        for corner, side, rest in ((xax, *parts[:2]), (xmx, *parts[2:]))
    )
    return ritz_vectors(stiffness, gram, len(xax), width, error)
