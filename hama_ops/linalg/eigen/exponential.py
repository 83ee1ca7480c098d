"""`hama.expm_multiply`: exp(t A) v from an Arnoldi basis, without forming the exponential.

A basis of powers of A covers a part of t, as large as its error estimate allows (Saad, 1992;
Sidje, 1998), so the work grows with the norm of t A. For a stiff A, a basis of powers of the
inverse of `I - t A / 10` covers all of t in a few tens of solves, whatever that norm is (van den
Eshof and Hochbruck, 2006). Where that does not converge, as for waves, the first way takes over.
Diffusion that is not very stiff needs neither: see series.py.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from numbers import Complex
from typing import Any

import numpy as np
import scipy.linalg

from hama_ops.engines.bsp import Outcome, Peer, run_loop
from hama_ops.engines.dry_run import preparing
from hama_ops.engines.vertex import Persisted
from hama_ops.errors import InputError, NotConverged, Overflow, positive_number, whole_number
from hama_ops.kernels.vectors import ratio
from hama_ops.linalg.direct.factors import answer_dtype, require_memory, square, working_dtype
from hama_ops.linalg.eigen.basis import NOISE, decide
from hama_ops.linalg.eigen.series import series_for, sum_series
from hama_ops.linalg.eigen.stopping import safe_exponent
from hama_ops.linalg.krylov.arnoldi import arnoldi_step, for_complex, multiplier
from hama_ops.linalg.krylov.inner import inner_cg
from hama_ops.linalg.matrix.blocks import Block, to_dense
from hama_ops.linalg.matrix.composing import block_array, diags
from hama_ops.linalg.matrix.grid import column_grid
from hama_ops.linalg.matrix.layout import Splits
from hama_ops.linalg.matrix.matrix import Matrix, MatrixLike, in_order, operands, split_like
from hama_ops.linalg.matrix.numbers import EPS, not_finite, peak, quietly
from hama_ops.linalg.matrix.reblock import every_panel
from hama_ops.linalg.operator import Operator, panels_of
from hama_ops.linalg.preconditioners.amg import amg
from hama_ops.linalg.preconditioners.custom import InOtherOrder
from hama_ops.linalg.preconditioners.factored import factored
from hama_ops.linalg.preconditioners.interface import Apply, joined
from hama_ops.linalg.properties import real_survey, survey
from hama_ops.linalg.solvers.choice import ITERATION, Choice, Step

POWERS, SOLVES = 30, 64  # in a basis, at most
USUAL_SOLVES = 30
POLE = 10
STIFF = 100  # the least `-t A[i, i]` at which solves may pay
COLUMNS = 16  # at a time


@dataclass(frozen=True)
class _Plan:
    splits: Splits
    t: complex
    tol: float
    limit: int  # of steps in time
    dtype: np.dtype  # of the result
    symmetric: bool  # the matrix of the solves is


def expm_multiply(
    A: MatrixLike,
    v: MatrixLike,
    t: complex = 1,
    *,
    tol: float = 1e-10,
    max_iterations: int = 10_000,
) -> Matrix:
    """Compute exp(t A) v without forming the exponential: the solution of x' = A x, x(0) = v.

    Parameters
    ----------
    A : Matrix, array or sparse matrix
        Square, and real or complex.
    v : Matrix or array
        A vector, or several as columns.
    t : float or complex
        The time.
    tol : float
        Each column's estimated error is at most this times its length.
    max_iterations : int
        The most steps in time.

    Returns
    -------
    Matrix
        With the shape of v.

    Raises
    ------
    NotConverged
        If it would take more steps than `max_iterations`.
    InputError
        For NaN or infinity, shapes that do not fit, or a result too large for its type.

    Examples
    --------
    >>> hama.expm_multiply(hama.diags([-1.0, -2.0]), [1.0, 1.0]).to_numpy().round(4)
    array([0.3679, 0.1353])
    """
    if not (isinstance(t, Complex) and math.isfinite(abs(t))):
        raise InputError(f"t must be a number, not {t!r}")
    t = complex(t) if t.imag else float(t.real)
    tol, limit = positive_number("tol", tol), whole_number("max_iterations", max_iterations, 1)
    A = in_order(square(operands(A, *([v] if isinstance(v, Matrix) else []))[0]))
    v, splits = split_like(A, v, "v"), A.grid.layout.rows
    dtype = np.result_type(answer_dtype(A.dtype, v.dtype), t)
    (size, width), results = v.grid.shape, []
    if not size * width:
        return v.astype(dtype)
    require_memory(A, SOLVES * working_dtype(dtype).itemsize * size * min(width, COLUMNS), "expm")
    for start in range(0, width, COLUMNS):
        part = v if width <= COLUMNS else split_like(A, v[:, start : start + COLUMNS], "v")
        panels = _columns(A, part, t, tol, limit, dtype, width)
        results.append(A.derive(column_grid(splits, part.grid.shape[1], dtype, panels), "expm"))
    grid = (block_array([results]) if len(results) > 1 else results[0]).grid
    return A.derive(grid, "expm", v, ndim=v.ndim, labels=(A.labels[0], v.labels[1]), t=str(t))


def _columns(
    A: Matrix, v: Matrix, t: complex, tol: float, limit: int, dtype: np.dtype, width: int
) -> list[Persisted]:
    """The panels of the result for these columns, which are some of `width`."""
    cluster, splits = A.context.cluster, A.grid.layout.rows
    with preparing():
        series, given = series_for(A, t), (panels_of(A), every_panel(v.grid))
    if series:
        summing = [(series, splits, tol, dtype, *own) for own in zip(*given, strict=True)]
        if (finished := run_loop(cluster, "expm", sum_series, summing)).told[0]:
            return finished.kept
    with preparing():
        symmetric, solvers = _solvers(A, t, width)
    plan = _Plan(splits, t, tol, limit, dtype, symmetric)
    arguments = [(plan, *own) for own in zip(*given, *solvers, strict=True)]
    if (finished := run_loop(cluster, "expm", _advance, arguments)).told[0] < 1:
        raise NotConverged(
            f"expm_multiply would take more than {limit} steps, and stopped at "
            f"{finished.told[0]:.2g} of t: raise max_iterations or tol",
            None,
        )
    return finished.kept


def _solvers(A: Matrix, t: complex, width: int) -> tuple[bool, tuple[Any, Any]]:
    """Where solves should be the cheaper way: each partition's part of a preconditioner, and its
    panel if that is not exact. They stay with A, for the next call with this t."""
    none = False, ([None] * A.partitions,) * 2
    if A.dtype.kind == "c" or t.imag:
        return none
    facts = real_survey(A, "A", "expm_multiply")
    mildest, stiffest = sorted([-t.real * facts.least_diagonal, -t.real * facts.most_diagonal])
    if stiffest < STIFF or mildest < -1:
        return none

    def make() -> tuple[bool, tuple[Any, Any]]:
        plain = A.with_labels(None, None).to_sparse().astype(float)
        shifted = diags(plain.diagonal() * 0 + 1) - plain * (t / POLE)
        S = split_like(plain, shifted, "A").persist()
        own = survey(S)
        costs = Choice(S, own, USUAL_SOLVES * width, True, {}).costs(Step("cg"), True)[2]
        product = 3 * ITERATION + width * (sum(A.grid.entries.values()) + POWERS * A.shape[0])
        for step in sorted(costs, key=costs.__getitem__):
            if costs[step] > stiffest * product:
                break
            if step.method == "sparse-lu":
                try:
                    made, definite = factored(S, None, 1.0, 0.0, own.symmetric, exact=True)
                except InputError:
                    continue
                usable = definite or not own.symmetric
                return (own.symmetric, (made.parts, none[1][1])) if usable else none
            if own.symmetric:
                made = amg(S)
                parts = made.parts
                if made.ordering:
                    parts = [
                        (InOtherOrder, *two) for two in zip(parts, made.ordering.parts, strict=True)
                    ]
                return True, (parts, panels_of(S))
        return none

    latest: dict[complex, Any] = A.cached("expm", dict)
    if (found := latest.get(t)) is None:
        latest.clear()
        found = latest[t] = make()
    return found


@quietly
async def _advance(
    peer: Peer, plan: _Plan, panel: Block, v: Block, part: Any, shifted: Block
) -> Outcome:
    """Keeps this partition's rows of the result, and tells the share of t that it has reached."""
    for name, given in (("v", to_dense(v)), ("A", panel)):
        if not math.isfinite(largest := await peer.max(peak(abs(given)))):
            raise not_finite(name)
    exponent = safe_exponent(largest)
    multiply, t = await multiplier(peer, panel, plan.splits, exponent), plan.t * 2.0**-exponent
    x = to_dense(v).astype(working_dtype(plan.dtype))
    state = peer.restored or {"x": x, "left": 1.0, "step": 1.0, "steps": 0}
    if part is not None and not state["steps"]:
        operator = await Operator.join(peer, panel if shifted is None else shifted, plan.splits)
        solve = await _solver(operator, part, exact=shifted is None)
        if (found := await _by_solves(peer, plan, for_complex(solve), x)) is not None:
            state.update(x=found, left=0.0)

    while state["left"] and state["steps"] < plan.limit:
        basis, h, lengths = await _begin(peer, state["x"], POWERS)
        for size in range(1, POWERS + 1):
            await arnoldi_step(peer, multiply, basis, h, size - 1)
            if size == POWERS or (size % 6 == 0 and state["left"] <= state["step"]):
                most, small = (
                    min(state["left"], 2 * state["step"]),
                    t * h[:, : size + 1, : size + 1],
                )
                step, mix = await decide(peer, partial(_step, small, most, plan.tol, size < POWERS))
                if step:
                    break
        state["x"] = (mix[:, None] @ basis[:, :size])[:, 0].T * lengths
        state.update(left=state["left"] - step, step=step, steps=state["steps"] + 1)
        if not math.isfinite(await peer.max(peak(abs(state["x"])))):
            break
        if state["steps"] > 100 and state["left"] > 100 * plan.limit * step:
            break
        await peer.tick(state, 1 - state["left"], iteration=state["steps"])

    x = np.ascontiguousarray(state["x"], plan.dtype)
    if not math.isfinite(await peer.max(peak(abs(x)))):
        raise Overflow(f"exp(t A) v is too large for {plan.dtype}")
    return Outcome(x, 1 - state["left"])


async def _begin(peer: Peer, x: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Bases that start with x's columns, their square Hessenberg matrices, and x's lengths."""
    peaks = await peer.max(abs(x).max(axis=0, initial=0))
    x = x / np.where(peaks, peaks, 1)
    lengths = np.sqrt(await peer.sum((abs(x) ** 2).sum(axis=0)))
    basis = np.zeros((x.shape[1], most + 1, len(x)), x.dtype)
    basis[:, 0] = (x * ratio(1, lengths)).T
    return basis, np.zeros((x.shape[1], most + 1, most + 1), x.dtype), peaks * lengths


def _step(small: np.ndarray, step: float, tol: float, once: bool) -> tuple[float, np.ndarray]:
    """The longest step, up to the one given, that keeps to its share of `tol`; and the bases' mix.

    The weight of the next vector estimates the error.
    """
    while True:
        mix = scipy.linalg.expm(step * small)[:, :, 0]
        sizes = abs(mix[:, :-1]).max(axis=1)
        if ((abs(mix[:, -1]) <= max(tol * step, EPS) * sizes) & (sizes < np.inf)).all():
            return step, mix[:, :-1]
        if once or not step:
            return 0.0, mix[:, :-1]
        step *= 0.8 if step * abs(small).max() < 1e4 else 0.1


async def _solver(operator: Operator, part: Any, exact: bool) -> Apply:
    inverse = await joined(part, operator, True)

    async def solve(b: np.ndarray) -> np.ndarray:
        x, reason = await inner_cg(operator.peer, operator.apply, inverse, b, NOISE, 1000)
        return x * np.nan if reason else x

    return inverse if exact else solve


async def _by_solves(peer: Peer, plan: _Plan, solve: Apply, x: np.ndarray) -> np.ndarray | None:
    """Done once four more solves change the result by less than `tol`."""
    basis, h, lengths = await _begin(peer, x, SOLVES)
    earlier = np.zeros((len(h), 0))
    for size in range(1, SOLVES + 1):
        await arnoldi_step(peer, solve, basis, h, size - 1)
        if not np.isfinite(h).all():
            break
        if size % 4 or size < 8:
            continue
        mix = await decide(peer, partial(_inverted, h[:, :size, :size], plan.symmetric))
        change = np.linalg.norm(
            mix - np.pad(earlier, ((0, 0), (0, size - earlier.shape[1]))), axis=1
        )
        allowed = np.maximum(plan.tol * np.linalg.norm(mix, axis=1), NOISE * (size == SOLVES))
        if size > 8 and (change <= allowed).all() and np.isfinite(allowed).all():
            return (mix[:, None] @ basis[:, :size])[:, 0].T * lengths
        earlier = mix
        await peer.tick(iteration=size)
    return None


def _inverted(hessenbergs: np.ndarray, symmetric: bool) -> np.ndarray:
    """The first column of `exp(POLE (I - inv(H)))`, for each H."""
    mix = np.zeros(hessenbergs.shape[:2], hessenbergs.dtype)
    for h, column in zip(hessenbergs, mix, strict=True):
        size = 1 + len(h.diagonal(-1).nonzero()[0])  # less than all, if the basis is invariant
        h = h[:size, :size]
        if symmetric:  # the stiffest modes are at 0, or by rounding just below it
            values, vectors = np.linalg.eigh((h + h.conj().T) / 2)
            factors = np.exp(POLE * (1 - 1 / np.maximum(values, EPS)))
            column[:size] = vectors @ (factors * vectors[0].conj())
        elif h.any():
            regular = np.linalg.cond(h) < 1 / NOISE
            exponent = POLE * (np.eye(size) - np.linalg.inv(h)) if regular else h * np.nan
            column[:size] = scipy.linalg.expm(exponent)[:, 0]
    return mix
