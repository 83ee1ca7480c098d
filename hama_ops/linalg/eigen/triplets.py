"""The loop of an SVD: the cheapest method whose result passes a check on the matrix itself.

Lanczos on BᵀB goes first, in float32 if the matrix and the tolerance allow, and else in float64.
Its vectors V give U and the values from B V, and the residuals are recomputed in float64. Where
squaring has lost too much, the two-sided iteration goes on from V.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer, State
from hama_ops.linalg.eigen.basis import NOISE, decide, inner, squares, upright
from hama_ops.linalg.eigen.full_columns import join_levelled
from hama_ops.linalg.eigen.lanczos import Lanczos
from hama_ops.linalg.eigen.stopping import EigenVerdict, Goal, rounded
from hama_ops.linalg.eigen.tall import Sides, Tall
from hama_ops.linalg.eigen.two_sided import TwoSided
from hama_ops.linalg.matrix.blocks import Block

FINEST_SINGLE = 4e-6  # the lowest tolerance that float32 is tried for
NEAR = 30  # times the tolerance: from here, a few two-sided iterations are the shorter way


@dataclass(frozen=True)
class _Found:
    u: np.ndarray
    s: np.ndarray
    v: np.ndarray
    residuals: np.ndarray
    ending: str


async def find_triplets(
    peer: Peer, goal: Goal, sides: Sides, dtype: np.dtype, panel: Block, transposed: Block
) -> Outcome:
    """Keeps U, V and the means of A's columns. Tells the verdict, the variances and the scale."""
    tall, mean = await join_levelled(peer, sides, panel, transposed)
    state = peer.restored or {}
    found = await _search(tall, goal, dtype, state)
    u, v = (found.v, found.u) if sides.flipped else (found.u, found.v)
    signs = (await upright(peer, v)).astype(dtype)
    u *= signs
    v *= signs

    shares = np.ones(goal.count)  # of each score's squares, what lies about its mean
    if not sides.centred:
        means = await peer.sum(u.sum(axis=0, dtype=np.float64)) / sides.samples
        shares -= sides.samples * means**2
        level = shares < 0.5  # that cancelled
        shares[level] = await peer.sum(squares(u[:, level] - means[level]))
    verdict = EigenVerdict(found.s, found.residuals, state["history"], found.ending)
    told = verdict, shares * found.s**2, tall.spread, tall.exponent
    return Outcome((u, v, mean.astype(dtype)[:, None]), None if peer.index else told)


async def _search(tall: Tall, goal: Goal, dtype: np.dtype, state: State) -> _Found:
    state.setdefault("single", bool(dtype == np.float32 and goal.tol >= FINEST_SINGLE))
    fallback = TwoSided(tall, goal, state)
    while "small" not in state:
        working = np.dtype(np.float32 if state["single"] else np.float64)
        vectors, ending = await Lanczos(tall, goal, working, state).vectors()
        tall.square = None
        found, error = await _checked(tall, goal, vectors, working, ending)
        if found:
            state.setdefault("history", [])[-1:] = [error]
        if found and (error <= goal.tol or ending == "iteration limit"):
            return found if working == dtype else await _rounded(tall, found, dtype)
        if state["single"] and error > NEAR * goal.tol:
            state["single"] = False
        else:
            await fallback.start(vectors)
    u, s, v, ending = await fallback.triplets()
    return await _rounded(tall, _Found(u, s, v, s, ending), dtype)


async def _checked(
    tall: Tall, goal: Goal, vectors: np.ndarray, dtype: np.dtype, ending: str
) -> tuple[_Found | None, float]:
    """The triplets of these right vectors, and their worst relative residual."""
    peer = tall.peer
    mix, _ = await decide(peer, _in_turn, inner(vectors))
    if mix is None:
        return None, math.inf
    v = (vectors @ mix).astype(dtype, copy=False)
    product = await tall.forth(v)
    mix, lengths = await decide(peer, _in_turn, inner(product))
    if mix is None or lengths is None:
        return None, math.inf
    s = rounded(np.minimum.accumulate(lengths), dtype)
    u = (product @ mix).astype(dtype, copy=False)
    product -= u * s
    forth = squares(product)
    del product
    misses = await tall.back(u) - v * s
    forth, back, along = await peer.sum((forth, squares(misses), v.T @ misses))
    residuals = np.sqrt(np.maximum(forth, back))
    noise = NOISE * (s[0] + tall.offset)
    errors = goal.errors(residuals, s, noise)
    if dtype == np.float32:  # rounding the vectors mixes them with each other, and with little else
        across = np.sqrt(np.maximum(back - squares(along), 0))
        errors = goal.errors(residuals, s, 64 * float(np.finfo(dtype).eps) * s[0])
        errors = np.maximum(errors, goal.errors(across, s, noise))
    error = float(errors.max())
    return _Found(u, s, v, residuals, "converged" if error <= goal.tol else ending), error


def _in_turn(gram: np.ndarray) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Gram-Schmidt on vectors that are nearly orthogonal: their mix and their lengths, or None."""
    lengths = np.sqrt(gram.diagonal())
    if not lengths.all():
        return None, None
    cosines = gram / lengths / lengths[:, None]
    if abs(cosines).sum(axis=0).max() > 1.5:
        return None, None
    factor = np.linalg.cholesky(cosines).T
    return np.linalg.inv(factor) / lengths[:, None], factor.diagonal() * lengths


async def _rounded(tall: Tall, found: _Found, dtype: np.dtype) -> _Found:
    """The triplets in the answer's type, with the residuals that they then have."""
    u, s, v = found.u.astype(dtype), rounded(found.s, dtype), found.v.astype(dtype)
    misses = squares(await tall.forth(v) - u * s), squares(await tall.back(u) - v * s)
    return _Found(u, s, v, np.sqrt(np.maximum(*await tall.peer.sum(misses))), found.ending)
