"""The loop that finds the lowest eigenpairs of a symmetric pencil, or those nearest to a shift.

LOBPCG (Knyazev, 2001) on an orthonormal basis (Duersch, Shao, Yang and Gu, 2018). An iteration
takes the best vectors from the present ones, their last steps and their preconditioned residuals.
The block is wider than the number of pairs wanted, so each copy of a repeated value is found.
Products are never updated, always recomputed, so the residual that is tested is the true one.
An iteration makes a few small sums, and one boundary exchange for each product.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.bsp import Outcome, Peer, State
from hama_ops.kernels.blas import gemm
from hama_ops.kernels.intrinsics import zeros
from hama_ops.kernels.jit import kernel
from hama_ops.kernels.vectors import ratio
from hama_ops.linalg.eigen.basis import (
    NOISE,
    cross_products,
    decide,
    project_out,
    random_block,
    row_weights,
    squares,
    upright,
    whitening,
)
from hama_ops.linalg.eigen.pencil import Pencil
from hama_ops.linalg.eigen.ritz import ROUNDED, require_definite, ritz_vectors
from hama_ops.linalg.eigen.stopping import EXPLORING, EigenVerdict, Goal, rounded
from hama_ops.linalg.matrix.blocks import Block, to_dense
from hama_ops.linalg.matrix.layout import Splits
from hama_ops.linalg.matrix.numbers import not_finite
from hama_ops.linalg.operator import Operator
from hama_ops.linalg.ordering import Permutation
from hama_ops.linalg.preconditioners.interface import joined
from hama_ops.parallel.layout import Layout

TINY = 64  # rows up to which the block is the whole space
STIFF = 1000
SLOW = 20  # iterations that do not gain a digit
WIDEST = 160  # columns, and
MOST_ENTRIES = 1 << 22  # entries, up to which a block grows
SPARE = 1e-2  # the relative residual at which a vector that is not wanted may rest
APART = 1e-3  # the independence of a basis that can be used as it is
REVIEW = 8  # iterations between looks at the budget


@dataclass(frozen=True)
class EigenProblem:
    goal: Goal
    splits: Splits
    size: int  # the unknowns that are not fixed
    sign: float
    exponents: tuple[int, int]  # that scale A and M
    dtype: np.dtype  # of the vectors
    centre: float | None  # see Pencil
    budget: int  # if not 0, it stops as "slow" once it seems to need so many more iterations


def block_width(count: int, size: int) -> int:
    width = (count + max(3, count // 4) + 3) // 4 * 4  # products go fastest in fours
    return size if size <= max(TINY, 3 * width) else width


async def lobpcg(
    peer: Peer,
    problem: EigenProblem,
    panel: Block,
    mass_panel: Block,
    part: Any,
    permutation: Permutation | None,
    *given: Block,
) -> Outcome:
    """Keeps this partition's rows of the vectors; partition 0 tells the Verdict.

    `given` are its rows of Search's `free`, `start` and `scales`, in the user's order.
    """
    goal, splits, (a_shift, m_shift) = problem.goal, problem.splits, problem.exponents
    free, guesses, scales = [await _inward(peer, permutation, each) for each in given]

    async def operators() -> tuple[Operator, Operator | None]:
        a = await Operator.join(peer, panel, splits, a_shift)
        m = None if mass_panel is None else await Operator.join(peer, mass_panel, splits, m_shift)
        return a, m

    stiffness, mass = await operators()
    inverse = None if part is None else await joined(part, stiffness, True)
    pencil = Pencil(peer, stiffness, mass, problem.sign, inverse, free, scales, problem.centre)
    for_x = pencil
    if inverse is not None and sp.issparse(panel):  # a halo's arrays last while the width does
        stiffness, mass = await operators()
        for_x = replace(pencil, stiffness=stiffness, mass=mass)
    weights = await row_weights(peer, stiffness.panel)
    interior, count = problem.centre is not None, goal.count
    state = peer.restored or {"x": await _start(pencil, problem, weights, guesses), "steps": None}

    while True:
        x = state["x"]
        ax, mx = await for_x.times_a(x), await for_x.times_m(x)
        xax, xmx = await peer.sum((cross_products(x, ax), cross_products(x, mx)))
        values = ranks = xax.diagonal() / xmx.diagonal()
        if interior:
            xax = await peer.sum(cross_products(x, await pencil.ranking(x, mx)))
            ranks = -abs(xax.diagonal())
        residuals, terms = _residuals(x, ax, mx, values, weights)
        norms, lengths, noise = np.sqrt(await peer.sum(terms))
        errors = goal.errors(norms, np.abs(values) * lengths, NOISE * noise)
        whole = x.shape[1] == problem.size
        explored = whole or goal.explored(state)
        if guesses is not None and not whole:
            # Guesses may be exact and yet not the wanted pairs. The next pair must be clear too.
            gap = abs(values[count] - values[count - 1]) * lengths[count]
            explored &= bool(norms[count] <= gap / 100 or errors[count] <= 100 * goal.tol)
        ending = await goal.judge(peer, state, errors, float(ranks[:count].sum()), explored)
        noise = noise / lengths
        negative = inverse is not None and (values < -100 * NOISE * noise).any()
        if ending or (ending := _outlook(problem, state["history"], negative)):
            break
        accuracy = np.maximum(goal.tol * np.abs(values), NOISE * noise)[:count].min()
        basis = x[:, :0]
        if not whole:
            # The spare vectors only shield the wanted ones, for which a few digits do.
            spare = np.arange(len(errors)) > count
            wanted = errors > np.where(spare & (inverse is not None), SPARE, goal.tol)
            active = np.flatnonzero(wanted | (len(state["history"]) <= EXPLORING))
            if inverse is None:
                await pencil.tune(state, values, residuals[:, values.argmin()], noise.min())
            basis = await pencil.precondition(state, residuals.take(active, axis=1))
            if state["steps"] is not None:
                basis = np.hstack([basis, state["steps"].take(active, axis=1)])
        basis, grams, gram, white = await _apart(pencil, x, mx, basis)
        products = await pencil.ranking(basis, grams)
        across = cross_products(x, products)
        if not interior:
            _handicap(products, basis, weights)
        width = _next_width(state, problem.size)
        best = partial(_best_mix, xax, xmx, gram, white, width, accuracy, interior)
        mix = await decide(
            peer, best, across, cross_products(basis, products), cross_products(x, grams)
        )
        state["steps"] = basis @ mix[x.shape[1] :]
        state["x"] = state["steps"].copy()
        gemm(x, mix[: x.shape[1]], state["x"])
        del basis, grams, products
        await goal.tick(peer, state)

    order = np.argsort(values[:count], kind="stable")
    x, values = x.take(order, axis=1), values[order]
    x = np.ldexp(x, m_shift // 2).astype(problem.dtype)
    # The residuals of the very numbers that the user gets.
    exact = np.ldexp(x, -m_shift // 2, dtype=float)
    values = rounded(values, problem.dtype)
    residuals = await pencil.times_a(exact) - await pencil.times_m(exact) * values
    norms = np.sqrt(await peer.sum(squares(residuals)))
    x = await permutation.backward(peer, x) if permutation else x
    x = (x * await upright(peer, x) + 0.0).astype(problem.dtype, copy=False)
    verdict = EigenVerdict(problem.sign * values + 0.0, norms, state["history"], ending)
    return Outcome(x, None if peer.index else verdict)


async def _inward(peer: Peer, permutation: Permutation | None, given: Block) -> np.ndarray | None:
    if given is None:
        return None
    given = to_dense(given).astype(float)
    return await permutation.forward(peer, given) if permutation else given


def _outlook(problem: EigenProblem, history: list[float], negative: bool) -> str | None:
    """Whether to leave for another preconditioner. No inverse of A leads to a `negative` value."""
    count, budget = len(history) - 1, problem.budget
    if not budget or not (negative or (count > REVIEW and count % REVIEW == 0)):
        return None
    earlier, now = min(history[count // 4 : count // 2 + 1]), min(history[count // 4 :])
    left = math.log(max(now / problem.goal.tol, 1)) * (count - count // 2)
    return "slow" if negative or left > budget * math.log(earlier / (now or earlier) or 1) else None


@kernel
def _residuals(
    x: np.ndarray, ax: np.ndarray, mx: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """They overwrite `ax`. With them, the squared norms of each, of M x, and of its rounding."""
    terms = zeros((3, len(values)), np.float64)
    for i in range(len(x)):
        for j in range(len(values)):
            ax[i, j] -= values[j] * mx[i, j]
            terms[0, j] += ax[i, j] ** 2
            terms[1, j] += mx[i, j] ** 2
            terms[2, j] += weights[i] * x[i, j] ** 2
    return ax, terms


@kernel
def _handicap(products: np.ndarray, basis: np.ndarray, weights: np.ndarray) -> None:
    """A new direction must win by more than rounding. Otherwise rough new copies of a value that
    is repeated many times would keep displacing the finished ones."""
    for i in range(len(basis)):
        factor = NOISE / 4 * math.sqrt(weights[i])
        for j in range(basis.shape[1]):
            products[i, j] += factor * basis[i, j]


async def _start(
    pencil: Pencil, problem: EigenProblem, weights: np.ndarray, guesses: np.ndarray | None
) -> np.ndarray:
    peer, goal, size, rows = pencil.peer, problem.goal, problem.size, len(weights)
    width = block_width(goal.count, size)
    free = np.ones(rows, bool) if pencil.free is None else pencil.free[:, 0] > 0
    if whole := width == size:
        count, x = int(free.sum()), np.zeros((rows, size))
        x[free] = np.eye(count, size, (await Layout.of_rows(peer, count)).first)
    else:
        x = random_block(rows, width, goal.seed, peer.index) * free[:, None]
    masses = np.ones(rows) if pencil.mass is None else pencil.mass.diagonal()
    x /= np.sqrt(masses)[:, None]
    if not whole:
        # A row that its own diagonal holds far above the rest, like a support, has no low mode.
        sums = np.sqrt(weights)
        typical = np.exp(await peer.sum(np.log(sums / masses)[free].sum()) / size)
        held = (2 * pencil.sign * pencil.stiffness.diagonal() - sums) / masses / (STIFF * typical)
        if await peer.sum(np.count_nonzero(free & (held <= 1))) >= 2 * width:
            x /= np.maximum(held, 1)[:, None]
    guessed = x[:, :0]
    if guesses is not None and not whole:
        sizes = await peer.max(abs(guesses).max(axis=0, initial=0))
        if not np.isfinite(sizes).all():
            raise not_finite("x0")
        guessed = await _whitened(pencil, guesses * free[:, None] * ratio(1, sizes))
        await project_out(peer, guessed, await pencil.times_m(guessed), x)
    if pencil.inverse is not None and not whole:
        # It clears stiff rows too, unless a null space swamps all else.
        smooth = await pencil.precondition({}, await pencil.times_m(x))
        mix, independence = await decide(
            peer, whitening, cross_products(smooth, await pencil.times_m(smooth))
        )
        x = smooth @ mix if independence > APART**4 else x
    if pencil.mass or not whole:
        x = await _whitened(pencil, x, least=NOISE)
    x = np.hstack([x, guessed])
    mx = await pencil.times_m(x)
    terms = cross_products(x, await pencil.ranking(x, mx)), cross_products(x, mx)
    error = goal.tol * (await peer.min(weights.min(initial=np.inf))) ** 0.5 if whole else np.inf
    outer = problem.centre is not None
    best = partial(ritz_vectors, known=width, wanted=width, error=error, outer=outer)
    return x @ await decide(peer, best, *terms)


def _next_width(state: State, size: int) -> int:
    """A slow block doubles, while it is small: its edge may lie inside a cluster of values."""
    history, width = state["history"], state["x"].shape[1]
    slow = len(history) % SLOW == 0 and min(history) > min(history[: 1 - SLOW]) / 10
    return 2 * width if slow and 2 * width <= min(WIDEST, MOST_ENTRIES // size) else width


async def _whitened(pencil: Pencil, block: np.ndarray, least: float = ROUNDED) -> np.ndarray:
    mix, independence = await decide(
        pencil.peer, whitening, cross_products(block, await pencil.times_m(block))
    )
    require_definite(independence > least)
    return block @ mix


async def _apart(
    pencil: Pencil, x: np.ndarray, mx: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The basis without its share of x, M times it, its Gram matrix, and a mix that whitens it.

    Only a basis that is far from independent needs to be whitened itself, in a second pass.
    """
    for first in (True, False):
        shares = await project_out(pencil.peer, x, mx, basis)
        grams = await pencil.times_m(basis)
        gram = await pencil.peer.sum(cross_products(basis, grams))
        if first:
            white, independence = await decide(pencil.peer, partial(whitening, gram))
            require_definite(independence > ROUNDED)
            if independence > APART and (gram.diagonal() > APART**2 * squares(shares)).all():
                return basis, grams, gram, white
            basis = basis @ white
    return basis, grams, gram, np.eye(len(gram))


def _best_mix(
    xax: np.ndarray,
    xmx: np.ndarray,
    gram: np.ndarray,
    white: np.ndarray,
    width: int,
    error: float,
    outer: bool,
    *parts: np.ndarray,
) -> np.ndarray:
    stiffness, gram = (
        np.block([[corner, side @ white], [(side @ white).T, white.T @ rest @ white]])
        for corner, side, rest in ((xax, *parts[:2]), (xmx, parts[2], gram))
    )
    mix = ritz_vectors(stiffness, gram, len(xax), width, error, outer)
    mix[len(xax) :] = white @ mix[len(xax) :]
    return mix
