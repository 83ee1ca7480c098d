"""`hama.eigs`: a few eigenpairs of any square matrix, by Krylov-Schur iteration (Stewart, 2001).

An iteration fills an Arnoldi basis, and shrinks it to the best Schur vectors. One starting vector
leads to only one copy of a repeated value. So converged vectors are locked, and the search goes on
from a new random one, until the best value that it finds is clearly not wanted.

On a symmetric matrix this is thick-restart Lanczos, which `hama.eigen` tries first. It then
gives up as soon as it is slow.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg

from hama_ops.engines.bsp import Outcome, Peer, State, run_loop
from hama_ops.errors import InputError
from hama_ops.linalg.direct.factors import answer_dtype, require_memory, square, working_dtype
from hama_ops.linalg.eigen.basis import NOISE, decide, random_block, row_weights, upright
from hama_ops.linalg.eigen.search import Eigenpairs
from hama_ops.linalg.eigen.stopping import EigenVerdict, Goal, rounded, safe_exponent
from hama_ops.linalg.krylov.arnoldi import arnoldi_step, extend, multiplier
from hama_ops.linalg.matrix.blocks import Block
from hama_ops.linalg.matrix.grid import column_grid
from hama_ops.linalg.matrix.layout import Splits
from hama_ops.linalg.matrix.matrix import Matrix, MatrixLike, in_order
from hama_ops.linalg.matrix.numbers import EPS, not_finite, peak
from hama_ops.linalg.operator import panels_of
from hama_ops.linalg.properties import UNEVEN

ENDS = {"largest": "lm", "rightmost": "lr", "leftmost": "sr"}  # with SciPy's names
MARGIN = 10  # of the estimates under `tol`, as each locking leaves an error
TIE = 1e-7  # between magnitudes, within which the rightmost value wins: 1 comes before -1


@dataclass(frozen=True)
class _Plan:
    goal: Goal
    splits: Splits
    which: str
    most: int  # vectors in the basis
    dtype: np.dtype  # of the results, which is real only for a symmetric matrix

    @property
    def symmetric(self) -> bool:
        return self.dtype.kind == "f"

    def scores(self, values: np.ndarray) -> np.ndarray:
        if self.which == "lm":
            return abs(values) + TIE * values.real
        return values.real if self.which == "lr" else -values.real


def eigs(
    A: MatrixLike,
    k: int | None = None,
    which: str = "largest",
    *,
    tol: float = 1e-8,
    max_iterations: int = 2000,
    seed: int = 0,
) -> Eigenpairs:
    """Find a few eigenpairs of any square matrix, A x = value * x, by Krylov-Schur iteration.

    Parameters
    ----------
    A : Matrix, array or sparse matrix
        Real or complex.
    k : int, optional
        How many pairs. By default 6, or all if there are fewer.
    which : {"largest", "rightmost", "leftmost"}
        Largest in magnitude, or by real part. SciPy's "LM", "LR" and "SR" mean the same.
    tol : float
        Each pair has ``norm(A x - value * x) <= tol * abs(value)``, or is down to rounding.
    max_iterations : int
        How many times the basis may be filled.
    seed : int
        Chooses the random start.

    Returns
    -------
    Eigenpairs
        Values and vectors are complex, and each vector has length 1.

    Raises
    ------
    NotConverged
        With the pairs as they stand as its `result`.
    InputError
        If A is not square and finite, or the job does not fit the workers' memory.

    Examples
    --------
    The stationary distribution of a Markov chain:

    >>> P = ws.matrix([[0.9, 0.1], [0.5, 0.5]])
    >>> x = hama.eigs(P.T, k=1).vectors.to_numpy()[:, 0].real
    >>> (x / x.sum()).round(3)
    array([0.833, 0.167])
    """
    if (end := ENDS.get(str(which).lower(), str(which).lower())) not in ENDS.values():
        raise InputError(f"which must be largest, rightmost or leftmost, not {which!r}")
    A = in_order(square(A))
    size = A.shape[0]
    goal = Goal.of(min(6, size) if k is None else k, size, tol, seed, max_iterations)
    nbytes = 2 * working_dtype(A.dtype).itemsize * size * _basis_size(goal, size)
    require_memory(A, nbytes, f"{goal.count} eigenpairs")
    pairs = krylov_schur(A, goal, end, np.result_type(answer_dtype(A.dtype), np.complex64))
    settings: dict[str, Any] = {"k": goal.count, "which": which, "tol": goal.tol}
    vectors = A.derive(pairs.vectors.grid, "eigs", labels=(A.labels[0], None), **settings)
    goal.require(pairs := replace(pairs, vectors=vectors), "eigs")
    return pairs


def _basis_size(goal: Goal, size: int) -> int:
    most = max(40, 3 * goal.count + 10)
    return size if size <= 2 * most else most


def krylov_schur(A: Matrix, goal: Goal, end: str, dtype: np.dtype) -> Eigenpairs:
    splits, stage = A.grid.layout.rows, "eigen" if dtype.kind == "f" else "eigs"
    plan = _Plan(goal, splits, end, _basis_size(goal, splits[-1]), dtype)
    arguments = [(plan, panel) for panel in panels_of(A)]
    finished = run_loop(A.context.cluster, stage, _krylov_schur, arguments)
    verdict, exponent = finished.told[0]
    return Eigenpairs(
        verdict.unscaled(exponent, np.finfo(dtype).dtype).view(dtype),
        A.derive(column_grid(splits, goal.count, dtype, finished.kept), stage, labels=(None, None)),
        np.ldexp(verdict.residuals, -exponent),
        len(verdict.history) - 1,
        verdict.history,
        verdict.reason,
    )


async def _krylov_schur(peer: Peer, plan: _Plan, panel: Block) -> Outcome:
    goal, most, rows, dtype = plan.goal, plan.most, panel.shape[0], working_dtype(panel.dtype)
    sizes = abs(panel) if dtype.kind == "c" else panel
    if not math.isfinite(largest := await peer.max(peak(sizes))):
        raise not_finite("A")
    exponent, whole = safe_exponent(largest), most == plan.splits[-1]
    multiply = await multiplier(peer, panel, plan.splits, exponent)
    state = peer.restored or {
        "basis": np.zeros((1, most + 1, rows), dtype),
        "h": np.zeros((1, most + 1, most), dtype),
        "kept": 0,
        "draws": 0,
        "locked": -math.inf,  # the sum of the locked values' scores
    }
    basis, h = state["basis"], state["h"]
    if not state["draws"]:
        await _draw(peer, state, goal.seed, 0)

    while True:
        for step in range(state["kept"], most):
            near = step - 1 if plan.symmetric and step > state["kept"] else 0
            if await arnoldi_step(peer, multiply, basis, h, step, near) and step + 1 < most:
                await _draw(peer, state, goal.seed, step + 1)
        t, q, values, (wanted, spare, kept) = await decide(peer, partial(_schur, plan, h[0, :most]))
        misses, scores, norm = h[0, most] @ q * (not whole), plan.scores(values), abs(t).max()
        least = np.sort(scores[:wanted])[::-1][: goal.count]
        size = abs(values[:wanted]).min()
        error = goal.errors(np.linalg.norm(misses[:wanted]), size / MARGIN, EPS * norm)
        better = least.sum() > state["locked"] + max(goal.tol * abs(least).sum(), NOISE * norm)
        if not better and not whole:
            gap = least[-1] - scores[wanted]
            doubt = np.linalg.norm(misses[wanted:spare])
            error = max(error, goal.errors(doubt, abs(values[wanted]), max(gap / 100, EPS * norm)))
        errors, sure = np.array([error]), whole or not better
        ending = await goal.judge(peer, state, errors, -float(least.sum()), sure)
        if ending := ending or "slow" * (plan.symmetric and _is_slow(state["history"])):
            break
        if lock := error <= goal.tol:
            kept, state["locked"] = wanted, least.sum()
            state.pop("best", None)
        basis[0, :kept], basis[0, kept] = q[:, :kept].T @ basis[0, :most], basis[0, most]
        h[:] = 0
        h[0, :kept, :kept], h[0, kept, :kept] = t[:kept, :kept], misses[:kept] * (not lock)
        if lock or not misses.any():
            await _draw(peer, state, goal.seed, kept)
        state["kept"] = kept
        await goal.tick(peer, state)

    values, mix = await decide(peer, partial(_pairs, plan, t[:wanted, :wanted], NOISE * norm))
    x = (q[:, :wanted].T @ basis[0, :most]).T @ mix
    x = x * (await upright(peer, x)).conj()

    async def residuals(x: np.ndarray) -> np.ndarray:
        return np.sqrt(await peer.sum((abs(await multiply(x) - x * values) ** 2).sum(axis=0)))

    # One stiff row must not excuse the errors of vectors that keep clear of it.
    weights = await row_weights(peer, sizes * 2.0**exponent if exponent else sizes)
    terms = await peer.sum(weights @ abs(x) ** 2)
    noise = (
        NOISE * math.sqrt(most) * np.minimum(norm, UNEVEN * np.sqrt(terms)) * (not plan.symmetric)
    )
    worst = float(goal.errors(norms := await residuals(x), abs(values), noise).max())
    if ending == "converged":
        ending, state["history"][-1] = "stagnation" if worst > goal.tol else ending, worst
    if plan.dtype != x.dtype:
        values = rounded(values, plan.dtype) if plan.symmetric else values
        norms = await residuals((x := x.astype(plan.dtype)).astype(values.dtype))
    verdict = EigenVerdict(values.view(float), norms, state["history"], ending)
    return Outcome(x, None if peer.index else (verdict, exponent))


def _is_slow(history: list[float]) -> bool:
    """Less than a digit for two iterations, after the first three."""
    return len(history) > 3 and max(min(history), EPS) > 10 ** (1 - len(history) / 2)


async def _draw(peer: Peer, state: State, seed: int, place: int) -> None:
    state["draws"] += 1
    noise = random_block(state["basis"].shape[2], 1, seed, peer.index, state["draws"])
    await extend(peer, state["basis"][:, : place + 1], noise)


def _schur(plan: _Plan, h: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[int]]:
    """The Schur form and its diagonal, which starts with the wanted values, then the next best,
    then the others to keep; and where these end. A real matrix's pairs are never parted."""
    t, q = scipy.linalg.schur(h)
    reorder = scipy.linalg.get_lapack_funcs("trsen", (t,))
    ends: list[int] = []
    while True:
        values = (t if t.dtype.kind == "c" else scipy.linalg.rsf2csf(t, q)[0]).diagonal()
        if len(ends) == 3:
            return t, q, values, ends
        first = ends[-1] if ends else 0
        more = (plan.goal.count, 1, (len(t) - first) // 2 - 2)[len(ends)]
        chosen = np.arange(len(t)) < first
        chosen[first + np.argsort(-plan.scores(values[first:]), kind="stable")[: max(0, more)]] = 1
        t, q, *_, end, _, _, _ = reorder(chosen, t, q, job="N")
        ends.append(end + bool(0 < end < len(t) and t[end, end - 1]))


def _pairs(plan: _Plan, t: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """The wanted eigenpairs of a Schur form. Copies of a value get orthonormal vectors, if any."""
    if plan.symmetric:
        values, vectors = np.linalg.eigh((t + t.T) / 2)
        order = np.argsort(-plan.scores(values), kind="stable")[: plan.goal.count]
        return values[order], vectors[:, order]
    values, vectors = (each.astype(complex) for each in np.linalg.eig(t))
    order = np.lexsort((-values.imag, -plan.scores(values)))
    values, vectors = values[order], vectors[:, order]
    allowed = np.maximum(plan.goal.tol * abs(values), noise) / 2
    for first, copies in enumerate(abs(values - values[:, None]) <= allowed):
        if (count := copies.sum()) > 1 and copies.argmax() == first:
            _, sizes, right = np.linalg.svd(t - values[first] * np.eye(len(t)))
            if sizes[-count] <= allowed[first]:
                vectors[:, copies] = right[-count:].conj().T
    return values[: plan.goal.count], vectors[:, : plan.goal.count]
