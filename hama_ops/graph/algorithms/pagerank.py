"""PageRank, as LDBC Graphalytics defines it: ranks sum to 1, and sinks give theirs to all.

Power iteration that pulls: a vertex adds up the shares of its in-neighbours, so no two threads
write to one place. A superstep moves 8 bytes for each vertex that another worker reads, and makes
one sum. Repeated edges count once, and a self-loop is an edge like any other.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from numbers import Real

import numpy as np
from numba import njit

from hama_ops.engines.bsp import Outcome, Peer, run_loop
from hama_ops.engines.origin import derived
from hama_ops.errors import InputError, NotConverged, positive_number, whole_number
from hama_ops.graph.graph import Graph
from hama_ops.graph.part import Part
from hama_ops.graph.values import Shard, VertexValues
from hama_ops.linalg.layout import Splits

UNDAMPED_ITERATIONS = 10_000


@dataclass(frozen=True)
class _Rules:
    splits: Splits
    damping: float
    tol: float | None  # None for a fixed count
    iterations: int = field(compare=False)


def pagerank(
    graph: Graph,
    damping: float = 0.85,
    *,
    tol: float | None = None,
    iterations: int | None = None,
    max_iterations: int | None = None,
) -> VertexValues:
    """Iterate until sum(abs(new - old)) <= tol (default 1e-8), or exactly `iterations` times.

    The result has `iterations`, `converged`, `residual` (the last change) and `history`.
    `max_iterations` defaults to what the damping needs in the worst case.
    """
    if not isinstance(graph, Graph):
        raise InputError(f"pagerank takes a Graph, not a {type(graph).__name__}")
    if not isinstance(damping, Real) or not 0 <= float(damping) <= 1:
        raise InputError(f"damping must be a number from 0 to 1, not {damping!r}")
    if iterations is None:
        tol = positive_number("tol", 1e-8 if tol is None else tol)
        if max_iterations is None:
            max_iterations = _worst_case(damping, tol)
        limit = whole_number("max_iterations", max_iterations, least=1)
    elif tol is None and max_iterations is None:
        limit = whole_number("iterations", iterations)
    else:
        raise InputError("iterations fixes the count: leave out tol and max_iterations")
    rules = _Rules(graph.shape.splits, float(damping), tol, limit)
    finished = run_loop(
        graph.context.cluster, "pagerank", _iterate, [(part, rules) for part in graph.parts()]
    )
    history = finished.told[0]
    residual = history[-1] if history else 0.0
    converged = tol is None or residual <= tol
    facts = {"iterations": len(history), "converged": converged, "residual": residual}
    lineage = derived("pagerank", graph.lineage, damping=damping, tol=tol, iterations=iterations)
    result = VertexValues(
        graph.context,
        finished.kept,
        ["rank"],
        graph.vertex_count,
        lineage,
        {**facts, "history": history},
    )
    if not converged:
        raise NotConverged(
            f"PageRank still changed by {residual:.3g} after {limit} iterations, above tol "
            f"{tol:g}: raise max_iterations or tol",
            result,
        )
    return result


def _worst_case(damping: float, tol: float) -> int:
    """The change starts at 2 or less, and shrinks by `damping` in each iteration."""
    if damping == 1:
        return UNDAMPED_ITERATIONS
    return 10 + max(0, math.ceil(math.log(tol / 2, damping))) if damping else 10


async def _iterate(peer: Peer, part: Part, rules: _Rules) -> Outcome:
    count, damping = max(1, rules.splits[-1]), rules.damping
    state = peer.restored or {"rank": np.full(len(part), 1 / count), "history": []}
    rank, history = state["rank"], state["history"]
    boundary = await peer.boundary(rules.splits, part.needs)
    # Two vectors of shares: the next is written while other partitions still read the last.
    shares, next_shares = await boundary.vector(np.float64), await boundary.vector(np.float64)
    sunk = await peer.sum(_share(rank, part.out_degree, shares[boundary.owned]))

    while len(history) < rules.iterations:
        await boundary.refresh(shares)
        base = (1 - damping + damping * sunk) / count
        change = _pull(part.indptr, part.sources, shares, base, damping, rank)
        sunk = _share(rank, part.out_degree, next_shares[boundary.owned])
        change, sunk = await peer.sum((change, sunk))
        shares, next_shares = next_shares, shares
        history.append(change)
        if rules.tol is not None and change <= rules.tol:
            break
        done = len(history) / rules.iterations
        await peer.tick(state, done, iteration=len(history), residual=change)
    return Outcome(Shard(part.ids, part.order, {"rank": rank}), None if peer.index else history)


@njit(nogil=True, cache=True, error_model="numpy")
def _share(rank: np.ndarray, out_degree: np.ndarray, shares: np.ndarray) -> float:
    """Set what each vertex gives along an edge. Returns the rank of the sinks."""
    sunk = 0.0
    for row in range(len(rank)):
        if out_degree[row]:
            shares[row] = rank[row] / out_degree[row]
        else:
            sunk += rank[row]
    return sunk


@njit(nogil=True, cache=True, fastmath={"contract"})
def _pull(
    indptr: np.ndarray,
    sources: np.ndarray,
    shares: np.ndarray,
    base: float,
    damping: float,
    rank: np.ndarray,
) -> float:
    """Replace the ranks. Returns how much they changed."""
    change = 0.0
    for row in range(len(rank)):
        total = 0.0
        for edge in range(indptr[row], indptr[row + 1]):
            total += shares[sources[edge]]
        value = base + damping * total
        change += abs(value - rank[row])
        rank[row] = value
    return change
