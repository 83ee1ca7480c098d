"""Connected components, ignoring direction. A component's label is its smallest id.

Union-find with sampling (Afforest: Sutton, Ben-Nun and Barak, 2018). A partition unites the ends of
its edges in a forest over its own vertices and ghosts, and then the trees of different forests that
share a vertex merge. A first pass takes an edge or two of each vertex, which settles most of a
graph. The second skips the edges into a giant component: those that matter show at their other end.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer
from hama_ops.graph.adjacency import others_of
from hama_ops.graph.algorithms.strong_components import strong_components
from hama_ops.graph.build import Shape
from hama_ops.graph.convert import as_graph
from hama_ops.graph.groups import name_groups
from hama_ops.graph.lasting_labels import as_labels, carry_over
from hama_ops.graph.part import Edges, Part
from hama_ops.graph.running import GraphLike, finish, require_room, run
from hama_ops.graph.union_find import merge, roots, unite
from hama_ops.graph.values import VertexValues
from hama_ops.kernels.intrinsics import empty, prefetch
from hama_ops.kernels.jit import jit
from hama_ops.kernels.positions import renumber
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.ids import take
from hama_ops.parallel.layout import Layout, replicate

HUB_FACTOR = 100  # times the mean degree
SAMPLED_LABELS = 1000
FEW_EDGES = 1 << 17  # among which every worker finds strong components sooner than rounds would
AHEAD = 32  # rows whose first edges are asked for early


def components(
    graph: GraphLike,
    *,
    strong: bool = False,
    start: VertexValues | Mapping[Any, int | str] | None = None,
) -> VertexValues:
    """Label each vertex with its connected component: by default, with the smallest id there.

    Parameters
    ----------
    graph : Graph, table, NetworkX graph or square matrix
    strong : bool
        Two vertices share a component only if a path leads from each to the other.
    start : VertexValues, dict or None
        Earlier labels by id, to be kept. Of several columns, `component` counts. They change no
        component, only its label:

        - A component may keep a label that some of its vertices had.
        - After a split, the label goes with the vertex whose id it is. If there is no such vertex,
          it goes with most of the vertices that had it.
        - After a merge, the label that most of the vertices had wins.
        - The smallest wins a tie, and a component that keeps no label gets its smallest id.

    Returns
    -------
    VertexValues
        The column `component`, with the facts `count`, `largest` and `supersteps`.

    Raises
    ------
    InputError
        If `start` lists a vertex twice, or its labels are neither integers nor strings.

    Examples
    --------
    >>> monday = hama.components(ws.graph([5], [6]))
    >>> hama.components(ws.graph([5, 1], [6, 6]), start=monday).to_dict()
    {1: 5, 5: 5, 6: 5}
    """
    graph = as_graph(graph)
    earlier = None if start is None else as_labels(graph.context, start)
    if strong and graph.directed:
        require_room(graph, "components", vertex=72, ghost=12)
        rules = graph.shape, FEW_EDGES
        found = run(graph, "strong-components", strong_components, rules, graph.outward())
    else:
        require_room(graph, "components", vertex=40, ghost=8)
        found = run(graph, "components", _connect, graph.shape)
    return carry_over(found, earlier) if earlier and found else found


async def _connect(peer: Peer, part: Part, shape: Shape) -> Outcome:
    layout = Layout(peer, shape.splits)
    labels, members = await _label(layout, part, shape.directed)
    groups = await name_groups(layout, part, labels, members)
    facts = {"count": groups.total, "largest": groups.largest, "supersteps": peer.supersteps + 1}
    return finish(peer, part, {"component": take(groups.names, members)}, **facts)


async def _label(layout: Layout, part: Part, directed: bool) -> tuple[np.ndarray, np.ndarray]:
    """Row r is in the component of the position `labels[members[r]]`."""
    peer, halo = layout.peer, await Halo.of(layout, part.needs)
    edges, first = (part.indptr, halo.local(part.sources), part.costs), halo.owned.start
    forest = await halo.vector(np.uint32)
    hubs = int(part.out_degree.max(initial=0)) * len(part) > HUB_FACTOR * len(part.sources)
    sampled = 1 if hubs else 2  # a row's first source is often a hub, which joins many rows

    async def merged(trees: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        ends = await layout.fetch(labels, pairs.ravel())
        return await merge(layout, trees, ends.reshape(-1, 2))

    own = await halo.resident()
    pairs = _sample(edges, first, sampled, own, forest)
    await peer.shared(tuple)  # waits for the others that write to this forest
    pairs = halo.positions(_unite_pairs(pairs, own, forest))
    await peer.shared(tuple)
    labels = halo.positions(roots(forest, np.arange(first, halo.owned.stop, dtype=np.uint32)))
    one_forest = halo.shared and (await peer.placement()).workers == 1
    if not one_forest:
        trees, members = renumber(labels)
        labels = (await merged(trees, pairs)).take(members)
    await peer.tick(None, 0.5)

    giant = await replicate(peer, labels[:: 1 + layout.size // SAMPLED_LABELS].copy(), _commonest)
    rows = np.flatnonzero(labels != giant).astype(np.uint32)
    pairs = halo.positions(_link(edges, first, sampled, rows, forest))
    del edges, halo
    if giant >= 0 and directed:
        # A row leads into the giant if it has more out-edges than the other rows have from it.
        def sources() -> Any:
            found, counts = np.unique(others_of(part.links, rows), return_counts=True)
            return found, counts.astype(np.uint32)

        outside = await layout.reduce(np.zeros(layout.rows, np.uint32), sources)
        rows, ends = _lead_in(part.indptr, part.out_degree, outside, rows, labels, giant)
        ends += np.uint32(layout.first)
        pairs = np.concatenate([pairs, np.stack([ends, np.full_like(ends, giant)], axis=1)])
    trees, others = renumber(labels[rows])
    members = np.full(layout.rows, len(trees), np.uint32)
    members[rows] = others
    if len(rows) < layout.rows:
        trees = np.append(trees, np.uint32(giant))
    if not one_forest:
        del forest
        return await merged(trees, pairs), members
    _unite_pairs(pairs, own, forest)
    await peer.shared(tuple)
    return roots(forest, trees), members


def _commonest(samples: list[np.ndarray]) -> int:
    """The label that most vertices seem to have, or -1."""
    seen, counts = np.unique(np.concatenate(samples), return_counts=True)
    return int(seen[counts.argmax()]) if 2 * counts.max(initial=0) > counts.sum() else -1


@jit
def _sample(
    edges: Edges, first: int, sampled: int, own: tuple[int, int], forest: np.ndarray
) -> np.ndarray:
    """Hang each row below its first source, if that is lower and in this forest's `own` range.
    Returns the other sampled edges. Only a row's own entry changes, so no step need be atomic."""
    indptr, sources, _ = edges
    pairs, count = empty((sampled * (len(indptr) - 1), 2), np.uint32), 0
    for row in range(len(indptr) - 1):
        prefetch(sources, indptr[min(row + AHEAD, len(indptr) - 1)])
        for edge in range(indptr[row], min(indptr[row] + sampled, indptr[row + 1])):
            source = sources[np.uint64(edge)]
            if edge == indptr[row] and own[0] <= source < first + row:
                forest[first + row] = first + row - source
            else:
                pairs[count, 0], pairs[count, 1] = first + row, source
                count += 1
    return pairs[:count]


@jit
def _unite_pairs(pairs: np.ndarray, own: tuple[int, int], forest: np.ndarray) -> np.ndarray:
    """Returns edges that tie in each source of another forest, which is a root when first met."""
    count = 0
    for index in range(len(pairs)):
        prefetch(forest, pairs[min(index + AHEAD, len(pairs) - 1), 1])
        target, source = pairs[index, 0], pairs[index, 1]
        new = not own[0] <= source < own[1] and not forest[source]
        if unite(forest, target, source) and new:
            pairs[count, 0], pairs[count, 1] = target, source
            count += 1
    return pairs[:count].copy()


@jit
def _lead_in(
    indptr: np.ndarray,
    out_degree: np.ndarray,
    outside: np.ndarray,
    rows: np.ndarray,
    labels: np.ndarray,
    giant: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Give the giant's label to the rows whose only edges lead into it, which is most of them.

    Returns the other rows, and those of them that lead into the giant too.
    """
    others, leading = empty(rows.shape, rows.dtype), empty(rows.shape, rows.dtype)
    kept = listed = 0
    for row in rows:
        leads_in = out_degree[row] > outside[row]
        if leads_in and not outside[row] and indptr[row] == indptr[row + 1]:
            labels[row] = giant
        else:
            others[kept] = leading[listed] = row
            kept, listed = kept + 1, listed + leads_in
    return others[:kept], leading[:listed]


@jit
def _link(
    edges: Edges, first: int, sampled: int, rows: np.ndarray, forest: np.ndarray
) -> np.ndarray:
    """Unite the rows with their other sources. Returns the edges that joined two trees."""
    indptr, sources, _ = edges
    pairs, count = empty((min(len(sources), len(forest)), 2), np.uint32), 0
    for row in rows:
        for edge in range(indptr[row] + sampled, indptr[row + 1]):
            if unite(forest, first + row, sources[edge]):
                pairs[count, 0], pairs[count, 1] = first + row, sources[edge]
                count += 1
    return pairs[:count].copy()
