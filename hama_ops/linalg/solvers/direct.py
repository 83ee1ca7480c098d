"""Direct methods, checked as the iterative ones are, and refined while that halves the residual.

Sparse LU gathers the matrix on a single worker, and Cramer's rule, for small ones, on several.
All but Cramer's rule leave their factors with the Matrix object, for refinement and later solves.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.linalg import solve_triangular

from hama_ops.engines.bsp import Outcome, Peer, run_loop
from hama_ops.engines.dag import keep, keep_and_fetch
from hama_ops.engines.stages import pick
from hama_ops.engines.vertex import Held, Vertex
from hama_ops.linalg.blocks import Block, to_dense, to_sparse
from hama_ops.linalg.dense import Breakdown, qr, solve_directly
from hama_ops.linalg.grid import column_grid
from hama_ops.linalg.layout import Layout
from hama_ops.linalg.matrix import Matrix, from_value
from hama_ops.linalg.numbers import EPS
from hama_ops.linalg.operator import panels_of, scaled
from hama_ops.linalg.reblock import every_panel, reblock
from hama_ops.linalg.solvers.sparse_lu import Factors, entry_budget, factorise, require_room
from hama_ops.linalg.solvers.system import Problem, System, Verdict
from hama_ops.linalg.survey import survey

MAX_SOLVES = 10


def refine(
    method: str, problem: Problem, A: Matrix, b: Matrix, guess: Sequence[Vertex | None], limit: int
) -> tuple[list[Held], Verdict]:
    """Each partition's block of x, and the verdict on it. `b` is 2-D, and cut like A's rows."""
    cluster, width = A.context.cluster, b.shape[1]
    residual = b if guess[0] is None else None
    history: list[float] = []
    while True:
        changes: Sequence[Vertex | None] = [None] * len(guess)
        broke = None
        if residual is not None and limit:
            try:
                change = DIRECT[method](A, residual).grid
                changes = every_panel(reblock(change, Layout(problem.splits, (0, width))))
            except Breakdown as error:
                broke = error.reason
        blocks = zip(panels_of(A), every_panel(b.grid), guess, changes, strict=True)
        finished = run_loop(cluster, "check", _check, [(problem, *given) for given in blocks])
        verdict: Verdict = finished.told[0]
        history[-1:] = verdict.history
        if not verdict.reason:
            return finished.kept, Verdict(None, verdict.residual, history)

        guess = [pick(both, 0) for both in finished.kept]
        stuck = changes[0] is not None and not history[-1] < history[-2] / 2
        if not (broke or stuck) and len(history) > limit:
            broke = "iteration limit"
        if broke or stuck or len(history) > MAX_SOLVES or verdict.reason == "singular":
            return keep(cluster, guess), Verdict(broke or verdict.reason, verdict.residual, history)
        rows = [pick(both, 1) for both in finished.kept]
        residual = b.derive(column_grid(b.grid.layout.rows, width, np.dtype(float), rows), "check")


async def _check(
    peer: Peer, problem: Problem, panel: Block, b: Block, guess: Block, change: Block
) -> Outcome:
    """Judge `guess + change`. Keeps x if that solves the system, or else x and its residual."""
    system = await System.join(peer, problem, panel, b)
    best = latest = await system.check(await system.start(guess))
    history = [float(best.error.max())]
    if change is not None and history[0] > problem.rtol:
        with np.errstate(all="ignore"):
            x = system.inward(change) + (0 if best.x is None else best.x)
        latest = await system.check(x)
        best = latest if latest.error.max() < history[0] else best
        history.append(float(best.error.max()))
    reason = await system.judge(latest, None)
    x = system.outward(best.x)
    kept = (x, system.outward_residual(best)) if reason else x
    return Outcome(kept, Verdict(reason, float(best.relative.max()), history))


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


def _by_sparse_lu(A: Matrix, b: Matrix) -> Matrix:
    cluster, exponent, panels = A.context.cluster, survey(A).exponent, panels_of(A)

    def make() -> Held | None:
        require_room(sum(A.grid.entries.values()), budget := entry_budget(A))
        factors = Vertex("sparse-lu", _factorise, panels, exponent, budget, place=panels[0].place)
        [held], [found] = keep_and_fetch(cluster, [factors], [Vertex("sparse-lu", bool, factors)])
        return held if found else None

    if (factors := A.cached("sparse-lu", make)) is None:
        raise Breakdown("singular")
    x = Vertex("substitute", _solve, factors, every_panel(b.grid), exponent, place=factors.place)
    return b.derive(column_grid((0, b.shape[0]), b.shape[1], np.dtype(float), [x]), "solve")


def _factorise(panels: list[Block], exponent: int, budget: int) -> Factors | None:
    whole = sp.vstack([to_sparse(panel) for panel in panels], format="csr")
    return factorise(scaled(whole, exponent), False, budget)


def _solve(factors: Factors, blocks: list[Block], exponent: int) -> np.ndarray:
    b = np.vstack([to_dense(block) for block in blocks], dtype=float)
    shifts = np.frexp(abs(b).max(axis=0))[1]
    with np.errstate(all="ignore"):  # an x that is out of range fails its check
        return np.ldexp(factors.solve(np.ldexp(b, -shifts)), shifts + exponent)


DIRECT: dict[str, Callable[[Matrix, Matrix], Matrix]] = {
    **{name: partial(solve_directly, method=name) for name in ("cholesky", "lu", "cramer")},
    "qr": _by_qr,
    "sparse-lu": _by_sparse_lu,
}
