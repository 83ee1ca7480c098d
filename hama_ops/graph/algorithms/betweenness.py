"""Betweenness: the shortest paths between other vertices that pass through each.

It is summed over the paths from a sample of sources, and scaled up (Brandes and Pich, 2007). Where
the whole graph is small against a worker's memory, each worker takes a copy and the partitions
divide the sources, so no search sends anything. Otherwise all partitions search from one source at
a time, on the shared frontier, and count paths as far as their ghosts are known. Both ways add the
same terms in the same order.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer
from hama_ops.errors import InputError, whole_number
from hama_ops.graph.algorithms.bfs import hops
from hama_ops.graph.algorithms.paths import start_at
from hama_ops.graph.build import Shape
from hama_ops.graph.convert import as_graph
from hama_ops.graph.frontier import Frontier
from hama_ops.graph.lookup import Sources
from hama_ops.graph.part import Edges, Part, join_edges
from hama_ops.graph.path_counts import NO_COUNTS, add_shares, by_distance, sweep, unknown
from hama_ops.graph.running import GraphLike, finish, require_room, run
from hama_ops.graph.values import VertexValues
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.layout import Layout, replicate

BATCH = 4  # sources whose shares are added up before they join the totals
LEAST_PARTITIONS = 8  # that divide the sources, once there is this much work:
LONG_WORK = 1 << 22  # sources times edges


@dataclass(frozen=True)
class _Rules:
    shape: Shape
    samples: int
    sources: Sources | None
    seed: int
    weighted: bool
    normalized: bool


def betweenness(
    graph: GraphLike,
    samples: int | None = 64,
    *,
    seed: int = 0,
    sources: Iterable[int | str] | None = None,
    weighted: bool = False,
    normalized: bool = False,
) -> VertexValues:
    """Estimate how many shortest paths pass through each vertex.

    For each pair of other vertices, a vertex gets its share of their shortest paths. Pairs are
    ordered if the graph is directed. The estimate counts the paths from a sample of the vertices,
    and is scaled up so that it is unbiased.

    Parameters
    ----------
    graph : Graph
        Or anything that `Workspace.graph` takes.
    samples : int or None
        How many vertices to start from. With None, or at least as many as the graph has, the result
        is exact.
    seed : int
        Chooses the sample, which is the same for any partitions.
    sources : iterable of ids, optional
        The sample itself, in place of `samples` and `seed`.
    weighted : bool
        Take weights for lengths; of repeated edges the lightest counts. Otherwise weights are
        ignored, and every edge has length 1.
    normalized : bool
        Divide by the number of pairs, as NetworkX does by default.

    Returns
    -------
    VertexValues
        The column `betweenness`, with the facts `samples` and `exact`.

    Raises
    ------
    InputError
        If a source is not a vertex, or `weighted` meets a weight that is not finite and above 0.

    Examples
    --------
    >>> path = ws.graph([1, 2, 3], [2, 3, 4], directed=False)
    >>> hama.betweenness(path).to_dict()
    {1: 0.0, 2: 2.0, 3: 2.0, 4: 0.0}
    """
    graph = as_graph(graph)
    count, given = graph.vertex_count, None if sources is None else Sources.of(graph, sources)
    samples = count if samples is None else min(count, whole_number("samples", samples, least=1))
    samples = len(given.names) if given else samples
    settings: dict[str, Any] = {
        "seed": whole_number("seed", seed),
        "weighted": bool(weighted) and graph.use_weights(required=True),
        "normalized": bool(normalized),
    }
    require_room(graph, "betweenness", vertex=96, ghost=52)
    long = samples > BATCH and samples * graph.edge_count >= LONG_WORK
    each = -(-LEAST_PARTITIONS // graph.partitions) if long else 1
    splits = 0, *np.repeat(graph.shape.splits[1:], each).tolist()
    rules = _Rules(replace(graph.shape, splits=splits), samples, given, **settings)
    outward = graph.outward()
    return run(graph, "betweenness", _rate, rules, outward, each=each, samples=samples, **settings)


async def _rate(peer: Peer, part: Part, outward: Part, rules: _Rules) -> Outcome:
    layout = Layout(peer, rules.shape.splits)
    if rules.weighted:
        _require_lengths(part.costs, layout.size)
    sources = await _sources(layout, part, rules)
    sides = [side.edges if rules.weighted else side.links for side in (part, outward)]
    edge_bytes = 2 * rules.shape.edges * (12 if rules.weighted else 4) / max(1, layout.size)
    # A copy saves so much that it may take four times the usual share.
    if await layout.is_small((edge_bytes + 8 * peer.count + 64) / 4):
        whole = [await replicate(peer, e, join_edges) for e in sides[: 1 + rules.shape.directed]]
        step, add = BATCH * peer.count, partial(_add_apart, layout, whole[0], whole[-1])
    else:
        halo = await Halo.of(layout, np.concatenate([part.needs, outward.needs]))
        local = [(indptr, halo.local(others), weights) for indptr, others, weights in sides]
        step, add = BATCH, partial(_add_together, halo, local, part, outward, rules)
    state = peer.restored or {"totals": np.zeros(len(part)), "done": 0}
    while state["done"] < len(sources):
        await add(sources[state["done"] : state["done"] + step], state["totals"])
        state["done"] = min(len(sources), state["done"] + step)
        await peer.tick(state, state["done"] / len(sources), sources=state["done"])
    column = {"betweenness": state["totals"] * _scale(layout, sources, rules)}
    return finish(peer, part, column, samples=len(sources), exact=len(sources) == layout.size)


def _require_lengths(weights: np.ndarray, vertices: int) -> None:
    if (bad := weights[(weights <= 0) | (weights == np.inf)]).size:
        raise InputError(f"weighted needs finite weights above 0, and one is {bad[0]:g}")
    if float(weights.max(initial=0)) * vertices == np.inf:
        raise InputError("the weights of a path may add up to more than a float holds: scale them")


async def _sources(layout: Layout, part: Part, rules: _Rules) -> np.ndarray:
    """Their positions, rising."""
    if rules.sources:
        own = await rules.sources.rows(layout.peer, part) + np.uint32(layout.first)
    else:
        random = np.random.default_rng(rules.seed)
        places = await layout.peer.shared(lambda: random.choice(layout.size, rules.samples, False))
        own = layout.positions()[np.isin(part.order, places)]
    return await replicate(layout.peer, np.unique(own))


async def _add_apart(
    layout: Layout, inward: Edges, outward: Edges, sources: np.ndarray, totals: np.ndarray
) -> None:
    """Each partition takes a batch of the sources through the whole graph."""
    shares, peer = np.zeros(layout.size), layout.peer
    for source in (batch := sources[BATCH * peer.index :][:BATCH].tolist()):
        add_shares(inward, outward, source, shares)
    parcels = dict(enumerate(np.split(shares, layout.splits[1:-1]))) if batch else {}
    for terms in (await peer.exchange(parcels)).values():
        totals += terms


async def _add_together(
    halo: Halo,
    local: list[Edges],
    part: Part,
    outward: Part,
    rules: _Rules,
    sources: np.ndarray,
    totals: np.ndarray,
) -> None:
    """All partitions take one batch through their own rows."""
    layout, peer, shares = halo.layout, halo.layout.peer, np.zeros(len(totals))
    for source in sources:
        start = np.flatnonzero(layout.positions() == source).astype(np.uint32)
        if rules.weighted:
            frontier = await Frontier.start(peer, layout.splits, outward.edges, outward.needs)
            frontier.restore(start_at(part, start))
            await frontier.settle(saved=False)
            own = frontier.distance
            del frontier
        else:
            own = (await hops(peer, rules.shape, part, outward, start))["distance"]
        order, distance, counts = by_distance(own), await halo.ghosted(own), NO_COUNTS
        for edges, rows in zip(local, (order, order[len(start) :][::-1].copy()), strict=True):
            found = unknown(len(own))
            while await peer.sum(len(rows)):
                known = await halo.spread(found)
                done = sweep(edges, rows, halo.owned.start, distance, known, found, counts, shares)
                rows = rows[done:]
                await peer.tick()
            counts = found
    totals += shares


def _scale(layout: Layout, sources: np.ndarray, rules: _Rules) -> np.ndarray:
    """Each row's sum is over the sources but itself, which stand for all other vertices."""
    sampled = len(sources) - np.isin(layout.positions(), sources)
    if rules.normalized:
        return 1 / np.maximum(1.0, sampled * (layout.size - 2.0))
    return (layout.size - 1) / np.maximum(1, sampled) / (2 - rules.shape.directed)
