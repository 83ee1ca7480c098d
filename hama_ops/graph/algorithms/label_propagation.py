"""Label propagation, as LDBC Graphalytics defines it (after Raghavan, Albert and Kumara, 2007).

Each vertex starts with its id. In every round all take, at once, the commonest label among their
in- and out-neighbours, and the smallest among equals. A neighbour in both directions counts twice;
loops, repeats and weights do not count. A round moves 8 bytes for each vertex that another worker
reads.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer
from hama_ops.errors import whole_number
from hama_ops.graph.adjacency import neighbours
from hama_ops.graph.adopting import as_graph
from hama_ops.graph.algorithms.tally import Table, table_for, tally
from hama_ops.graph.owners import look_up
from hama_ops.graph.part import Part
from hama_ops.graph.running import finish, run
from hama_ops.graph.values import VertexValues
from hama_ops.kernels.jit import jit
from hama_ops.linalg.layout import Splits


@dataclass(frozen=True)
class _Rules:
    splits: Splits
    iterations: int


def label_propagation(graph: Any, iterations: int = 10) -> VertexValues:
    """The column `label`, an id. The fact `iterations` is lower if the labels stopped changing."""
    graph = as_graph(graph)
    rules = _Rules(graph.shape.splits, whole_number("iterations", iterations))
    return run(
        graph, "label-propagation", _spread, rules, graph.outward(), iterations=rules.iterations
    )


async def _spread(peer: Peer, part: Part, outward: Part, rules: _Rules) -> Outcome:
    first, stop = rules.splits[peer.index : peer.index + 2]
    links = neighbours(part, outward, first, rules.splits[-1])
    boundary, table = await peer.boundary(rules.splits, links[1]), table_for(links[0])
    # The high half compares as the id does, and the low half finds the id in the end.
    own = part.order.astype(np.uint64) << 32 | np.arange(first, stop, dtype=np.uint64)
    state = peer.restored or {"labels": own, "done": 0}
    while state["done"] < rules.iterations:
        changed = _vote(links, await boundary.spread(state["labels"]), table, state["labels"])
        state["done"] += 1
        if not await peer.sum(changed):
            break
        await peer.tick(state, state["done"] / rules.iterations, iteration=state["done"])
    column = await look_up(peer, rules.splits, part.ids, state["labels"].astype(np.uint32))
    return finish(peer, part, {"label": column}, iterations=state["done"])


@jit
def _vote(links: tuple[np.ndarray, ...], labels: np.ndarray, table: Table, own: np.ndarray) -> int:
    (indptr, others, directions), (_, found, votes) = links, table
    changed = 0
    for row in range(len(own)):
        start, stop = indptr[row], indptr[row + 1]
        best, most = own[row], 0.0
        for index in range(tally(others[start:stop], directions[start:stop], labels, table)):
            if votes[index] > most or (votes[index] == most and found[index] < best):
                best, most = found[index], votes[index]
        changed += best != own[row]
        own[row] = best
    return changed
