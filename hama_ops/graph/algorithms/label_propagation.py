"""Label propagation, as LDBC Graphalytics defines it (after Raghavan, Albert and Kumara, 2007).

Each vertex starts with its id. In every round all take, at once, the commonest label among their
in- and out-neighbours, and the smallest among equals. A neighbour in both directions counts twice;
loops, repeats and weights do not count. A round moves 4 bytes for each ghost. Once few labels
change, only the vertices beside those vote again.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer
from hama_ops.errors import whole_number
from hama_ops.graph.adjacency import neighbours
from hama_ops.graph.convert import as_graph
from hama_ops.graph.groups import sorted_positions
from hama_ops.graph.part import NO_WEIGHTS, Part
from hama_ops.graph.running import GraphLike, finish, other_side, require_room, run
from hama_ops.graph.traversal import VertexSubset, edge_map
from hama_ops.graph.values import VertexValues
from hama_ops.graph.votes import AHEAD, blank_tags, claim, slots_for
from hama_ops.kernels.intrinsics import empty, prefetch, zeros
from hama_ops.kernels.jit import jit
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.layout import Layout, Splits

FEW = 1 / 8  # of the vertices
_1, _32 = np.uint64(1), np.uint64(32)  # with a plain integer, numba would make the result signed


@dataclass(frozen=True)
class _Rules:
    splits: Splits
    iterations: int


def label_propagation(graph: GraphLike, iterations: int = 10) -> VertexValues:
    """Find communities by label propagation, as LDBC Graphalytics defines it.

    Each vertex starts with its id. In each round, all take the commonest label among their in- and
    out-neighbours, and the smallest among equals.

    Parameters
    ----------
    graph : Graph
        Or anything that `Workspace.graph` takes.
    iterations : int
        The number of rounds.

    Returns
    -------
    VertexValues
        The column `label`. The fact `iterations` is lower if the labels stopped changing.

    Raises
    ------
    InputError
        If the workers' memory is too small for the graph.

    Examples
    --------
    >>> hama.label_propagation(ws.graph([1, 2, 3, 3], [2, 3, 1, 4])).to_dict()
    {1: 1, 2: 1, 3: 1, 4: 1}
    """
    graph = as_graph(graph)
    require_room(graph, "label_propagation", vertex=24, ghost=8, edge=10)
    rules = _Rules(graph.shape.splits, whole_number("iterations", iterations))
    return run(
        graph, "label-propagation", _spread, rules, other_side(graph), iterations=rules.iterations
    )


async def _spread(peer: Peer, part: Part, outward: Part | None, rules: _Rules) -> Outcome:
    layout = Layout(peer, rules.splits)
    indptr, others, ways = neighbours(part, outward, layout.first)
    halo = await Halo.of(layout, part.needs if outward is None else others)
    links, local = (indptr, others, NO_WEIGHTS), halo.local(others)
    # A label is an id's place among the sorted ids, so labels compare as ids do.
    state = peer.restored or {"labels": part.order.copy(), "done": 0}
    rows = everyone = np.arange(layout.rows, dtype=np.uint32)
    while state["done"] < rules.iterations:
        labels = await halo.spread(state["labels"])
        changed = _vote(indptr, local, ways, rows, labels, state["labels"])
        state["done"] += 1
        if not (count := await peer.sum(len(changed))):
            break
        rows = everyone
        if count < FEW * layout.size and state["done"] < rules.iterations:
            subsets = VertexSubset.of(layout, changed), VertexSubset.everyone(layout)
            rows = (await edge_map(links, links, *subsets) or subsets[0]).rows()
        await peer.tick(state, state["done"] / rules.iterations, iteration=state["done"])
    positions = await layout.gather(await sorted_positions(layout, part), state["labels"])
    column = await layout.gather(part.ids, positions)
    return finish(peer, part, {"label": column}, iterations=state["done"])


@jit
def _vote(
    indptr: np.ndarray,
    others: np.ndarray,
    ways: np.ndarray,
    rows: np.ndarray,
    labels: np.ndarray,
    own: np.ndarray,
) -> np.ndarray:
    """Set the `own` labels of these rows. Returns the rows that changed."""
    tags, last = blank_tags(indptr, rows), np.uint64(len(others) - 1)
    votes, changed, count = zeros(len(tags), np.uint64), empty(len(rows), np.uint32), 0
    for turn, row in enumerate(rows):
        start, stop = np.uint64(indptr[row]), np.uint64(indptr[row + _1])
        # The votes above the inverted label, so that the smaller label wins a tie.
        slots, best = slots_for(stop - start), np.uint64(np.uint32(~own[row]))
        for edge in range(start, stop):
            prefetch(labels, others[min(edge + AHEAD, last)])
            label = labels[others[edge]]
            slot, known = claim(tags, slots, turn, label)
            votes[slot] = votes[slot] * np.uint64(known) + (ways[edge] if len(ways) else _1)
            best = max(best, votes[slot] << _32 | np.uint32(~label))
        changed[count] = row
        count += own[row] != np.uint32(~best)
        own[row] = np.uint32(~best)
    return changed[:count]
