"""Forward and back substitution with resident factors, for any number of right-hand sides.

The right-hand sides are dealt like the factors. In a step, one partition finishes its stripe of the
answer and broadcasts it, and all take its share out of their own rows.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cython_blas

from hama_ops.engines.bsp import Outcome, Peer, State, run_loop
from hama_ops.engines.stages import pick
from hama_ops.kernels.blas import call, gemm
from hama_ops.linalg.direct.factors import DenseFactors, FactorPlan, answer_dtype, working_dtype
from hama_ops.linalg.direct.scaling import infinity_norm, shifted
from hama_ops.linalg.direct.stripes import Share, broadcast, collect, deal
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.layout import BlockLayout
from hama_ops.linalg.matrix.matrix import Matrix


@dataclass(frozen=True)
class Substituted:
    grid: Grid
    norm: float  # the infinity norm of the answer to the scaled system
    finite: bool


def substitute(A: Matrix, factors: DenseFactors, B: Matrix | None) -> Substituted:
    """X with A X = B, in B's blocks. None stands for the identity, in A's blocks."""
    stripes, like = factors.plan.stripes, (A if B is None else B).grid
    grid = Grid(like.layout, answer_dtype(A.dtype, like.dtype), sparse=False)
    shares = [None] * stripes.partitions if B is None else stripes.shares(like)
    arguments = [
        (factors.plan, grid.layout, grid.dtype, part, share)
        for part, share in zip(factors.parts, shares, strict=True)
    ]
    finished = run_loop(A.context.cluster, "substitute", _substitute, arguments)
    for index in grid.layout.indices():
        grid.set(index, pick(finished.kept[stripes.home(grid.layout, index)], index))
    finite = all(finite for _, finite in finished.told)
    return Substituted(grid.persisted(A.context.cluster), finished.told[0][0], finite)


async def _substitute(
    peer: Peer,
    plan: FactorPlan,
    layout: BlockLayout,
    dtype: np.dtype,
    part: State,
    share: Share | None,
) -> Outcome:
    stripes, me, factors = plan.stripes, peer.index, part["rows"]
    positions = stripes.positions(me)
    state = peer.restored or {"step": 0}
    if "x" not in state and share is None:
        # The inverse of the scaled matrix, whose norm shows its condition. R is applied last.
        state["x"] = np.zeros(factors.shape, plan.dtype)
        state["x"][np.arange(len(positions)), positions] = 1
    elif "x" not in state and share is not None:
        b = await deal(peer, stripes, layout, share, working_dtype(dtype))
        state["x"] = shifted(b, part["row_shifts"][:, None])
    answer = state["x"] = np.require(state["x"], requirements=["C", "A", "W"])
    x = answer.view(plan.dtype)  # to real factors, a complex column is two real ones

    for step in range(state["step"], 2 * stripes.count):
        forward = step < stripes.count
        stripe = step if forward else 2 * stripes.count - 1 - step
        span, owner = stripes.span(stripe), stripes.owner(stripe)
        live = x[:, : span.stop] if forward and share is None else x  # the rest is still zero
        done = None
        if me == owner:
            mine = stripes.local(stripe)
            unit = not forward and plan.method == "lu"
            live[mine] = done = _divided(factors[mine, span], live[mine], forward, unit)
        done = await broadcast(peer, owner, done)
        edge = stripes.above(me, stripe + forward)
        rest = slice(edge, None) if forward else slice(edge)
        gemm(factors[rest, span], done, live[rest], -1.0)
        state["step"] = step + 1
        await peer.tick(state, (step + 1) / (2 * stripes.count))

    norm = await infinity_norm(peer, answer)
    targets = part["order"][positions]
    shifts = part["column_shifts"][targets, None]
    if share is None:
        row_shifts = np.zeros(stripes.size, np.intc)
        row_shifts[positions] = part["row_shifts"]
        row_shifts = await peer.sum(row_shifts)
        shifts = shifts + row_shifts if row_shifts.any() else shifts
    with np.errstate(over="ignore"):
        answer = (shifted(answer, shifts) if shifts.any() else answer).astype(dtype, copy=False)
    blocks = await collect(peer, stripes, layout, answer, targets)
    return Outcome(blocks, (norm, bool(np.isfinite(answer).all())))


def _divided(corner: np.ndarray, rows: np.ndarray, lower: bool, unit: bool) -> np.ndarray:
    """The inverse of a triangle of `corner`, times `rows`."""
    corner, result = np.ascontiguousarray(corner), rows.copy()
    height, width = result.shape
    if width:
        flags = b"R", b"U" if lower else b"L", b"N", b"U" if unit else b"N"
        operands = corner, height, result, width
        call(cython_blas, "trsm", result.dtype, *flags, width, height, 1.0, *operands)
    return result
