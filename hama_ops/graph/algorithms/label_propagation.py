"""Label propagation, as LDBC Graphalytics defines it (after Raghavan, Albert and Kumara, 2007).

Each vertex starts with its id. In every round all take, at once, the commonest label among their
in- and out-neighbours, and the smallest among equals. A neighbour in both directions counts twice;
loops, repeats and weights do not count. A round moves 4 bytes for each ghost.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer
from hama_ops.errors import whole_number
from hama_ops.graph.adjacency import neighbours
from hama_ops.graph.convert import as_graph
from hama_ops.graph.groups import sorted_positions
from hama_ops.graph.part import Part
from hama_ops.graph.running import finish, require_room, run
from hama_ops.graph.values import VertexValues
from hama_ops.kernels.jit import jit
from hama_ops.kernels.positions import renumber
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.layout import Layout, Splits


@dataclass(frozen=True)
class _Rules:
    splits: Splits
    iterations: int


def label_propagation(graph: Any, iterations: int = 10) -> VertexValues:
    """The column `label`, an id. The fact `iterations` is lower if the labels stopped changing."""
    graph = as_graph(graph)
    require_room(graph, "label_propagation", vertex=24, ghost=8, edge=10)
    rules = _Rules(graph.shape.splits, whole_number("iterations", iterations))
    return run(
        graph, "label-propagation", _spread, rules, graph.outward(), iterations=rules.iterations
    )


async def _spread(peer: Peer, part: Part, outward: Part, rules: _Rules) -> Outcome:
    layout = Layout(peer, rules.splits)
    indptr, others, directions = neighbours(part, outward, layout.first, layout.size)
    halo = await Halo.of(layout, others)
    others = halo.local(others)
    # A label is an id's place among the sorted ids, so labels compare as ids do.
    state = peer.restored or {"labels": part.order.copy(), "done": 0}
    while state["done"] < rules.iterations:
        labels = await halo.spread(state["labels"])
        changed = _vote(indptr, *renumber(labels.take(others)), directions, state["labels"])
        state["done"] += 1
        if not await peer.sum(changed):
            break
        await peer.tick(state, state["done"] / rules.iterations, iteration=state["done"])
    positions = await layout.fetch(await sorted_positions(layout, part), state["labels"])
    column = await layout.fetch(part.ids, positions)
    return finish(peer, part, {"label": column}, iterations=state["done"])


@jit
def _vote(
    indptr: np.ndarray, labels: np.ndarray, seen: np.ndarray, amounts: np.ndarray, own: np.ndarray
) -> int:
    """`seen` has the label at the other end of each edge, as an index into the rising `labels`."""
    votes, changed, half = np.zeros(len(labels), np.uint32), 0, np.uint64(32)
    for row in range(len(own)):
        best = np.uint64(0)  # the votes above the inverted index, so the smaller label wins a tie
        for edge in range(indptr[row], indptr[row + 1]):
            votes[seen[edge]] += amounts[edge]
            best = max(best, np.uint64(votes[seen[edge]]) << half | np.uint32(~seen[edge]))
        for edge in range(indptr[row], indptr[row + 1]):
            votes[seen[edge]] = 0
        if best:
            changed += own[row] != labels[np.uint32(~best)]
            own[row] = labels[np.uint32(~best)]
    return changed
