"""What all iterative solvers share: scaling, the stopping rule, and the check of the answer.

A method finds a correction to x from the true residual, and stops on its own estimate. The
residual is then computed afresh from x, rounded to the type in which the user gets it. Only

    norm(b - A x) <= rtol * norm(b)

counts as success. Otherwise the method starts again from there, while that still helps.
A and b are scaled by powers of two, which is exact, so that no sum overflows or vanishes.
"""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer, State
from hama_ops.errors import InputError
from hama_ops.linalg.blocks import Block, or_none, to_dense
from hama_ops.linalg.layout import Splits
from hama_ops.linalg.operator import Operator, dot

PATIENCE = 3  # restarts that may fail to cut the true residual by a tenth
SAFE_EXPONENT = 200  # a matrix within 2**200 of 1 needs no scaled copy


@dataclass(frozen=True)
class Problem:
    # Improves `state["correction"]` until `Run.done`, or returns the reason why it cannot.
    method: Callable[[Run], Awaitable[str | None]]
    splits: Splits
    largest: float  # of the matrix's entries
    dtype: np.dtype  # of x
    rtol: float
    max_iterations: int = field(compare=False)
    jacobi: bool


@dataclass(frozen=True)
class Verdict:
    reason: str | None  # None on success
    history: list[float]


@dataclass
class Run:
    """One partition's view of a solve. A method keeps in `state` what it needs to be resumed."""

    peer: Peer
    problem: Problem
    operator: Operator
    inverse_diagonal: np.ndarray | None
    norm: float  # of b
    state: State

    async def done(self, residual: float) -> bool:
        """End an iteration with an estimate of the residual's norm. True if the method is done."""
        history, target = self.state["history"], self.state["target"]
        history.append(relative := residual / self.norm)
        if not relative > target or len(history) > self.problem.max_iterations:
            return True
        start = max(history[0], relative)
        fraction = math.log(start / relative) / math.log(start / target)
        await self.peer.tick(self.state, fraction, iteration=len(history) - 1, residual=relative)
        return False


async def iterate(peer: Peer, problem: Problem, panel: Block, b: Block, guess: Block) -> Outcome:
    """The loop's program. Keeps this partition's block of x; partition 0 tells the Verdict."""
    b = _column(b)
    x = np.zeros_like(b) if guess is None else _column(guess)
    largest = await peer.max(np.array([np.abs(b).max(initial=0), np.abs(x).max(initial=0)]))
    for name, size in zip(("b", "x0"), largest, strict=True):
        if not math.isfinite(size):
            raise InputError(f"{name} holds NaN or infinity")
    if largest[0] == 0:
        return Outcome(None, Verdict(None, [0.0]))

    matrix_shift = -math.frexp(problem.largest)[1]
    matrix_shift *= abs(matrix_shift) > SAFE_EXPONENT
    b_shift = -math.frexp(largest[0])[1]
    x_shift = b_shift - matrix_shift
    b = np.ldexp(b, b_shift)
    operator = await Operator.join(peer, panel, problem.splits, matrix_shift)
    state = peer.restored or {
        "x": _shifted(x, x_shift),
        "history": [],
        "best": math.inf,
        "stale": 0,
    }
    scaling = _inverse_diagonal(operator) if problem.jacobi else None
    run = Run(peer, problem, operator, scaling, math.sqrt(await peer.sum(dot(b, b))), state)

    reason = None
    while True:
        if "correction" in run.state:
            reason = await problem.method(run)
            state["x"] = state["x"] + run.state["correction"]
        x = _shifted(state["x"], -x_shift, problem.dtype)
        residual = b - await operator.apply(_shifted(x, x_shift))
        relative = math.sqrt(await peer.sum(dot(residual, residual))) / run.norm
        history = state["history"]
        history[-1:] = [relative]
        stale = 0 if relative < 0.9 * state["best"] else state["stale"] + 1
        reason = None if relative <= problem.rtol else reason or _give_up(problem, history, stale)
        if reason or relative <= problem.rtol:
            return Outcome(or_none(x[:, None]), None if peer.index else Verdict(reason, history))
        state = run.state = {
            "x": _shifted(x, x_shift),
            "history": history,
            "best": min(relative, state["best"]),
            "stale": stale,
            # The estimate has proved too hopeful if this is not the first start.
            "target": problem.rtol if len(history) == 1 else problem.rtol / 4,
            "correction": np.zeros_like(residual),
            "residual": residual,
        }


def _give_up(problem: Problem, history: list[float], stale: int) -> str | None:
    if not math.isfinite(history[-1]):
        return "breakdown"
    if len(history) > problem.max_iterations:
        return "iteration limit"
    return "stagnation" if stale >= PATIENCE else None


def _column(block: Block) -> np.ndarray:
    return to_dense(block).astype(np.float64).ravel()


def _shifted(vector: np.ndarray, shift: int, dtype: np.dtype | type = np.float64) -> np.ndarray:
    with np.errstate(all="ignore"):  # an x that is out of range fails the check of its residual
        return np.ldexp(vector, shift, dtype=np.float64).astype(dtype, copy=False)


def _inverse_diagonal(operator: Operator) -> np.ndarray:
    diagonal = np.abs(operator.diagonal())
    return 1 / np.where(diagonal > np.finfo(float).tiny, diagonal, 1.0)
