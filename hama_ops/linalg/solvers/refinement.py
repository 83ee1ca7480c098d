"""Direct methods, checked as the iterative ones are, and refined while that halves the residual.

Sparse LU gathers the matrix on a single worker, and Cramer's rule, for small ones, on several.
All but Cramer's rule leave their factors with the Matrix object, for refinement and later solves.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import solve_triangular

from hama_ops.engines.bsp import Outcome, Peer, run_loop
from hama_ops.engines.dag import persist, persist_and_compute
from hama_ops.engines.stages import pick
from hama_ops.engines.vertex import Persisted, Vertex
from hama_ops.linalg.direct import Breakdown, qr, solve_directly
from hama_ops.linalg.direct.sparse_lu import (
    SparseFactors,
    entry_budget,
    require_room,
    stable_factors,
)
from hama_ops.linalg.krylov.system import Problem, System, Verdict, corrected
from hama_ops.linalg.matrix.blocks import Block, to_dense, to_sparse
from hama_ops.linalg.matrix.grid import column_grid
from hama_ops.linalg.matrix.layout import BlockLayout
from hama_ops.linalg.matrix.matrix import Matrix, from_value
from hama_ops.linalg.matrix.numbers import EPS
from hama_ops.linalg.matrix.reblock import every_panel, reblock
from hama_ops.linalg.operator import panels_of, scaled
from hama_ops.linalg.properties import survey

Method = Callable[[Matrix, Matrix], Matrix]

MAX_SOLVES = 16
MAX_RESCALINGS = 6
PIVOTING = "lu", "sparse-lu", "cramer"


def refine(
    method: str, problem: Problem, A: Matrix, b: Matrix, guess: Sequence[Vertex | None], limit: int
) -> tuple[list[Persisted], Verdict]:
    """Each partition's block of x, and the verdict on it. `b` is 2-D, and cut like A's rows."""
    cluster, width, nothing = A.context.cluster, b.shape[1], [None] * len(guess)
    solver: Callable[[Matrix], Matrix] = partial(DIRECT[method], A)
    residual, rescalings = b, 0
    x: Sequence[Vertex | None] = nothing
    history: list[float] = []

    def as_matrix(kept: list[Persisted], item: int) -> Matrix:
        rows = [pick(each, item) for each in kept]
        return b.derive(column_grid(b.grid.layout.rows, width, np.dtype(float), rows), "check")

    while True:
        changes: Sequence[Vertex | None] = nothing
        broke = None
        try:
            if limit:
                change = solver(residual).grid
                changes = every_panel(reblock(change, BlockLayout(problem.splits, (0, width))))
        except Breakdown as error:
            broke = error.reason
        blocks = zip(panels_of(A), every_panel(b.grid), guess, x, changes, strict=True)
        finished = run_loop(cluster, "check", _check, [(problem, *given) for given in blocks])
        verdict, mixed = finished.told[0]
        history[-1:] = verdict.history
        if not verdict.reason:
            return finished.kept, replace(verdict, history=history)

        guess, x = nothing, [pick(each, 0) for each in finished.kept]
        residual = as_matrix(finished.kept, 1)
        stuck = changes[0] is not None and not history[-1] < history[-2] / 2
        if stuck and mixed and method in PIVOTING and rescalings < MAX_RESCALINGS:
            solver = _rescaled(DIRECT[method], A, as_matrix(finished.kept, 2))
            stuck, rescalings = False, rescalings + 1
        if not (broke or stuck) and len(history) > limit:
            broke = "iteration limit"
        if broke or stuck or len(history) > MAX_SOLVES:
            return persist(cluster, x), replace(
                verdict, reason=broke or verdict.reason, history=history
            )


async def _check(
    peer: Peer, problem: Problem, panel: Block, b: Block, guess: Block, x: Block, change: Block
) -> Outcome:
    """Judge `x + change`. Keeps that if it solves the system, or else what refining it needs.

    The user's `guess` stands only where it leaves no residual at all.
    """
    system = await System.join(peer, problem, panel, b)
    best = latest = await system.check(await system.start(x if guess is None else guess))
    history = [float(best.error.max())]
    if change is not None and history[0] > 0:
        change = system.inward(change)
        if guess is not None and best.x is not None:
            change[:, best.error == 0] = best.x[:, best.error == 0]
        latest = await system.check(corrected(None if x is None else best.x, change))
        latest = await system.with_drift(latest, change)
        mixed = len(latest.measures.ratios) > 2 and np.isfinite(latest.error).all()
        if system.solved(latest).all() or latest.error.max() < history[0] or mixed:
            best = latest
        history.append(float(best.error.max()))
    reason = system.judge(latest, None)
    kept: Any = system.outward(best.x)
    mixed = len(best.measures.ratios) > 2
    if reason:
        worst, weights = [best.measures.ratios[-1].argmax()], best.measures.weights
        weights = None if weights is None else weights[:, worst * len(best.error)]
        kept = kept, system.outward_residual(best), weights
    return Outcome(kept, (system.verdict(best, reason, history), mixed))


def _rescaled(method: Method, A: Matrix, weights: Matrix) -> Callable[[Matrix], Matrix]:
    """A solver that chooses its pivots by the sizes of the rows' terms, not of their entries."""
    rows = weights[:, 0].persist()
    weighted = A.with_labels(None, None).scale_rows(rows)
    columns = (1 / weighted.norm(np.inf, axis=0)).persist()
    weighted = weighted.scale_columns(columns).persist()
    return lambda b: method(weighted, b.scale_rows(rows)).scale_rows(columns)


def _by_qr(A: Matrix, b: Matrix) -> Matrix:
    """The x of least residual, and the shortest of them if there are several."""
    tall = A.shape[0] >= A.shape[1]
    q, r = A.cached("qr", lambda: qr((A if tall else A.T).astype(float).with_labels(None, None)))
    right = (q.T @ b if tall else b).to_numpy().astype(float)
    sizes = abs(r).max(axis=0)
    with np.errstate(all="ignore"):
        if sizes.all() and np.linalg.cond(r / sizes) * EPS * len(r) < 0.01:
            small = solve_triangular(r, right, trans=not tall, check_finite=False)
        else:
            small = np.linalg.pinv(r if tall else r.T, rtol=EPS * max(A.shape)) @ right
    return from_value(A.context, small) if tall else q @ small


def sparse_factors(A: Matrix) -> Persisted | None:
    """On one worker, for as long as A lives. None if A is singular."""
    cluster, facts, panels = A.context.cluster, survey(A), panels_of(A)

    def make() -> Persisted | None:
        require_room(sum(A.grid.entries.values()), budget := entry_budget(A))
        given = panels, facts.exponent, facts.symmetric, budget
        factors = Vertex("sparse-lu", _factorise, *given, place=panels[0].place)
        [held], [found] = persist_and_compute(
            cluster, [factors], [Vertex("sparse-lu", bool, factors)]
        )
        return held if found else None

    return A.cached("sparse-lu", make)


def _by_sparse_lu(A: Matrix, b: Matrix) -> Matrix:
    if (factors := sparse_factors(A)) is None:
        raise Breakdown("singular")
    given = factors, every_panel(b.grid), survey(A).exponent
    x = Vertex("substitute", _solve, *given, place=factors.place)
    return b.derive(column_grid((0, b.shape[0]), b.shape[1], np.dtype(float), [x]), "solve")


def _factorise(
    panels: list[Block], exponent: int, symmetric: bool, budget: int
) -> SparseFactors | None:
    whole = sp.vstack([to_sparse(panel) for panel in panels], format="csr")
    return stable_factors(scaled(whole, exponent), symmetric, budget)


def _solve(factors: SparseFactors, blocks: list[Block], exponent: int) -> np.ndarray:
    b = np.vstack([to_dense(block) for block in blocks], dtype=float)
    shifts = np.frexp(abs(b).max(axis=0))[1]
    with np.errstate(all="ignore"):  # an x that is out of range fails its check
        return np.ldexp(factors.solve(np.ldexp(b, -shifts)), shifts + exponent)


DIRECT: dict[str, Method] = {
    **{name: partial(solve_directly, method=name) for name in ("cholesky", "lu", "cramer")},
    "qr": _by_qr,
    "sparse-lu": _by_sparse_lu,
}
