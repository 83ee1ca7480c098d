"""Core numbers: the largest k for which a vertex is in a subgraph where all have k neighbours.

Peeling (Seidman, 1983): remove the vertices with at most k neighbours left, and raise k when there
are none. A partition follows the removals inside it at once; each other edge costs one message of 4
bytes in the whole run. Direction, loops, repeats and weights do not count.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer
from hama_ops.graph.adjacency import neighbours
from hama_ops.graph.convert import as_graph
from hama_ops.graph.part import Part
from hama_ops.graph.running import finish, require_room, run
from hama_ops.graph.values import VertexValues
from hama_ops.kernels.jit import jit
from hama_ops.parallel.layout import Layout, Splits


def k_core(graph: Any) -> VertexValues:
    """The column `core`, and the `largest`. The k-core is the vertices with `core` >= k."""
    graph = as_graph(graph)
    require_room(graph, "k_core", vertex=32, ghost=0, edge=10)
    return run(graph, "k-core", _decompose, graph.shape.splits, graph.outward())


async def _decompose(peer: Peer, part: Part, outward: Part, splits: Splits) -> Outcome:
    layout, first, none = Layout(peer, splits), splits[peer.index], splits[-1]
    indptr, others, _ = neighbours(part, outward, first, splits[-1])
    state = peer.restored or {
        "degree": np.diff(indptr).astype(np.int64),
        "core": np.full(len(part), -1),
        "k": 0,
    }
    degree, core = state["degree"], state["core"]
    alive, outbox = np.flatnonzero(core < 0), np.empty_like(others)
    while (least := await peer.min(degree[alive].min(initial=none))) < none:
        state["k"] = k = max(state["k"], int(least))
        sent = _peel(indptr, others, first, alive, k, degree, core, outbox)
        [rows] = await layout.send(outbox[:sent])
        np.subtract.at(degree, rows, 1)
        alive = alive[core[alive] < 0]
        await peer.tick(state, 1 - len(alive) / max(1, len(part)), k=k)
    return finish(peer, part, {"core": core}, largest=state["k"])


@jit
def _peel(
    indptr: np.ndarray,
    others: np.ndarray,
    first: int,
    alive: np.ndarray,
    k: int,
    degree: np.ndarray,
    core: np.ndarray,
    outbox: np.ndarray,
) -> int:
    """Remove what can be. Returns how many vertices elsewhere the outbox tells of a loss."""
    stack, size, sent = np.empty(len(alive), np.int64), 0, 0
    for row in alive:
        if degree[row] <= k:
            core[row], stack[size] = k, row
            size += 1
    while size:
        size -= 1
        for edge in range(indptr[stack[size]], indptr[stack[size] + 1]):
            row = others[edge] - first
            if not 0 <= row < len(core):
                outbox[sent] = others[edge]
                sent += 1
            elif core[row] < 0:
                degree[row] -= 1
                if degree[row] <= k:
                    core[row], stack[size] = k, row
                    size += 1
    return sent
