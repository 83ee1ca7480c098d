"""The loop that LU and Cholesky share, and the factors that it leaves on the workers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer, State, run_loop
from hama_ops.engines.vertex import Persisted
from hama_ops.errors import InputError
from hama_ops.linalg.direct import cholesky, lu
from hama_ops.linalg.direct.scaling import equilibrate, extremes, infinity_norm
from hama_ops.linalg.direct.stripes import Share, Stripes, broadcast, deal
from hama_ops.linalg.matrix.layout import BlockLayout
from hama_ops.linalg.matrix.matrix import Matrix, operands, size_of

METHODS: dict[str, Any] = {"lu": lu, "cholesky": cholesky}


class Breakdown(InputError):
    """A matrix has no such factorisation. `reason` is "singular" or "indefinite"."""

    def __init__(self, reason: str, message: str = "") -> None:
        words = "singular" if reason == "singular" else "not positive definite"
        super().__init__(message or f"the matrix is {words}")
        self.reason = reason

    def __reduce__(self) -> tuple[Any, ...]:
        return Breakdown, (self.reason, str(self))


@dataclass(frozen=True)
class FactorPlan:
    method: str
    stripes: Stripes
    layout: BlockLayout  # of the matrix
    dtype: np.dtype


@dataclass(frozen=True)
class DenseFactors:
    """`(R A C)[:, order] = L U`, where the diagonal matrices R and C hold powers of two."""

    plan: FactorPlan
    parts: list[Persisted]  # each a State with its partition's `rows` of L and U
    diagonal: np.ndarray  # of L
    swaps: int
    exponent: int  # of the determinant of R C
    norm: float  # the infinity norm of R A C


def square(A: Any) -> Matrix:
    [A] = operands(A)
    if A.ndim != 2 or A.shape[0] != A.shape[1]:
        raise InputError(f"A must be square, and it is {size_of(A)}")
    return A


def working_dtype(*dtypes: np.dtype) -> np.dtype:
    """Arithmetic is in double precision, whatever the operands hold."""
    return np.dtype(complex if any(dtype.kind == "c" for dtype in dtypes) else float)


def answer_dtype(*dtypes: np.dtype) -> np.dtype:
    single = all(dtype.char in "fF" for dtype in dtypes)
    return np.result_type(*dtypes) if single else working_dtype(*dtypes)


def require_memory(A: Matrix, nbytes: int, work: str) -> None:
    """Refuse at once what the workers could never hold."""
    limits = [worker.memory for worker in A.context.cluster.workers()]
    if all(limits) and nbytes > sum(limits):
        raise InputError(
            f"{work} of {size_of(A)} needs {nbytes / 2**30:,.1f} GiB, and the workers have "
            f"{sum(limits) / 2**30:,.1f} GiB in all: add workers"
        )


def factorise(A: Matrix, method: str) -> DenseFactors:
    """The factors of a square matrix, made once for each Matrix object."""
    known: dict[str, DenseFactors | None] = A.cached("factors", dict)
    if method not in known:  # outside `cached`, whose work a mere explanation of a job would run
        known[method] = _factorise(A, method)
    if (factors := known[method]) is None:
        raise Breakdown("singular" if method == "lu" else "indefinite")
    return factors


def _factorise(A: Matrix, method: str) -> DenseFactors | None:
    plan = FactorPlan(method, Stripes.of(A), A.grid.layout, working_dtype(A.dtype))
    require_memory(A, A.shape[0] ** 2 * plan.dtype.itemsize, "a dense factorisation")
    arguments = [(plan, share) for share in plan.stripes.shares(A.grid)]
    finished = run_loop(A.context.cluster, method, _eliminate, arguments)
    return finished.told[0] and DenseFactors(plan, finished.kept, *finished.told[0])


async def _eliminate(peer: Peer, plan: FactorPlan, share: Share) -> Outcome:
    stripes, method = plan.stripes, METHODS[plan.method]
    state = peer.restored or await _begin(peer, plan, share)
    rows = state["rows"] = np.require(state["rows"], requirements=["C", "A", "W"])
    order, diagonal = state["order"], state["diagonal"]

    def lead(step: int) -> tuple[np.ndarray, np.ndarray] | None:
        stripe, start = rows[stripes.local(step)], stripes.span(step).start
        pivots = method.factorise_stripe(stripe, start)
        return None if pivots is None else (stripe[:, start:].copy(), pivots)

    for step in range(state["step"], stripes.count):
        span, owner = stripes.span(step), stripes.owner(step)
        led = await broadcast(peer, owner, lead(step) if peer.index == owner else None)
        if led is None:
            return Outcome()
        top, pivots = led
        method.eliminate(stripes, peer.index, rows, step, top, pivots)
        diagonal[span] = top.diagonal()
        for here, there in enumerate((pivots + (span.start - 1)).tolist(), span.start):
            order[here], order[there] = order[there], order[here]
            state["swaps"] += here != there
        state["step"] = step + 1
        await peer.tick(state, 1 - (1 - span.stop / stripes.size) ** 3, rows=span.stop)
    exponent = await peer.sum(int(state["row_shifts"].sum())) + int(state["column_shifts"].sum())
    facts = diagonal, state["swaps"], exponent, state["norm"]
    return Outcome(state, None if peer.index else facts)


async def _begin(peer: Peer, plan: FactorPlan, share: Share) -> State:
    rows, size = await deal(peer, plan.stripes, plan.layout, share, plan.dtype), plan.stripes.size
    if plan.method == "lu":
        shifts = await equilibrate(peer, rows)
    else:  # scaling would change no digit of Cholesky's factors
        await extremes(peer, rows)
        shifts = np.zeros(len(rows), np.intc), np.zeros(size, np.intc)
    return {
        "step": 0,
        "rows": rows,
        "row_shifts": shifts[0],
        "column_shifts": shifts[1],
        "norm": await infinity_norm(peer, rows),
        "order": np.arange(size),
        "swaps": 0,
        "diagonal": np.zeros(size, plan.dtype),
    }
