"""Communities by the Leiden method (Traag, Waltman and van Eck, 2019), labelled by smallest id.

Vertices move to the neighbouring community that raises modularity most. Then each community is
refined into connected groups, and each group becomes a vertex of a smaller graph. The vertices of
the last graph are the communities, so each is connected.

While the graph is large, all partitions work on it, and the groups are a community's connected
pieces: finer groups would leave nearly all edges for the next graph. Once it is small, one
partition runs the whole method on it. Direction is ignored, and a loop counts at both its ends.
Vertices without edges stay alone.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer, State
from hama_ops.errors import InputError, positive_number, whole_number
from hama_ops.graph.coarsening import Level, contract, group_rows, number_groups, undirected
from hama_ops.graph.convert import as_graph
from hama_ops.graph.groups import name_groups
from hama_ops.graph.leiden import leiden
from hama_ops.graph.moving import Scale, improve
from hama_ops.graph.part import Part, join_edges
from hama_ops.graph.running import GraphLike, finish, other_side, require_room, run
from hama_ops.graph.union_find import pieces
from hama_ops.graph.values import VertexValues
from hama_ops.kernels.positions import renumber
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.ids import take
from hama_ops.parallel.layout import Layout, Splits

PASSES = 2  # the second starts from the first one's result, to correct single vertices
LEAST_LOSS = 0.05  # nearer to a modularity of 1, too few lie on a border for that to pay
GRAIN = 1 << 17  # vertices and edges that one partition takes alone


@dataclass(frozen=True)
class _Rules:
    splits: Splits
    grain: int
    weighted: bool
    resolution: float
    seed: int


def communities(
    graph: GraphLike, *, seed: int = 0, resolution: float = 1.0, weighted: bool = False
) -> VertexValues:
    """Find communities by the Leiden method, ignoring direction. Each is connected.

    Parameters
    ----------
    graph : Graph
        Or anything that `Workspace.graph` takes.
    seed : int
        The same seed and partitions give the same communities.
    resolution : float
        A higher one gives smaller communities.
    weighted : bool
        Add up the weights of the edges between two vertices. Otherwise those count once.

    Returns
    -------
    VertexValues
        The columns `community`, which is its smallest id, and `size`, with the facts `count`,
        `largest` and `modularity`.

    Raises
    ------
    InputError
        If the workers' memory is too small for the graph, or `weighted` finds no usable weights.

    Examples
    --------
    >>> two_triangles = ws.graph([1, 2, 3, 3, 4, 5, 6], [2, 3, 1, 4, 5, 6, 4])
    >>> hama.communities(two_triangles).to_arrow()["community"].to_pylist()
    [1, 1, 1, 4, 4, 4]
    """
    graph = as_graph(graph)
    settings: dict[str, Any] = {
        "weighted": bool(weighted) and graph.use_weights(required=True),
        "resolution": positive_number("resolution", resolution),
        "seed": whole_number("seed", seed),
    }
    require_room(graph, "communities", vertex=56, ghost=12, edge=16)
    rules = _Rules(graph.shape.splits, GRAIN, **settings)
    return run(graph, "communities", _cluster, rules, other_side(graph), **settings)


async def _cluster(peer: Peer, part: Part, outward: Part | None, rules: _Rules) -> Outcome:
    layout = Layout(peer, rules.splits)
    # The present graph is `coarse`, or else the first. `groups` has, for each graph before it, the
    # vertex of the next graph that each row went into, and the splits of that graph.
    state = peer.restored or {"pass": 1, "groups": [], "coarse": None, "step": 0}
    while True:
        if state["coarse"]:
            level = Level(*state["coarse"])
        else:
            level = undirected(layout, part, outward, rules.weighted)
            state["weight"] = await peer.sum(float(level.degree.sum()))
            if state["weight"] == np.inf:
                raise InputError("the weights add up to more than a float holds: scale them down")
        present, scale = Layout(peer, level.splits), (rules.resolution, state["weight"] or 1.0)
        if present.size + await peer.sum(len(level.edges[1])) <= rules.grain:
            members, count, loss = await _finish_alone(present, level, scale, rules.seed)
        else:
            members, count, shares = await _group(present, level, state, scale, rules.seed)
            loss = _loss(level, scale)
            if shares:
                del level  # before the smaller graph is made
                state["coarse"] = None
                state["coarse"] = tuple(await contract(peer, shares, count, rules.grain))
                state["groups"].append((members, state["coarse"][0]))
                del members
                await peer.tick(state)
                continue
        loss = float(await peer.sum(loss))
        last = state["pass"] == PASSES or not state["groups"] or loss < LEAST_LOSS
        del level
        state["coarse"] = None
        while state["groups"]:
            groups, splits = state["groups"].pop()
            members = await Layout(peer, splits).gather(members, groups)
            del groups
        # As positions all over the graph, so that each partition keeps a share of the labels.
        members = (members.astype(np.uint64) * layout.size // max(count, 1)).astype(np.uint32)
        if last:
            break
        state |= {"pass": state["pass"] + 1, "labels": members}
    modularity = bool(state["weight"]) - loss
    labels, members = renumber(members)
    named = await name_groups(layout, part, labels, members)
    columns = {"community": take(named.names, members), "size": named.sizes.astype(int)[members]}
    facts = {"count": named.total, "largest": named.largest, "modularity": modularity}
    return finish(peer, part, columns, **facts)


async def _group(
    layout: Layout, level: Level, state: State, scale: Scale, seed: int
) -> tuple[np.ndarray, int, list[np.ndarray]]:
    """Each row's group, how many there are, and any `group_rows`: none if all rows stay alone."""
    indptr, others, weights = level.edges
    while True:
        gain = await improve(layout, level, state, scale, seed)
        halo = await Halo.of(layout, others)
        edges = indptr, halo.local(others), weights
        groups, count = await number_groups(layout, await pieces(halo, edges, state.pop("labels")))
        if count < layout.size:
            return groups, count, await group_rows(halo, edges, level.degree, groups, count)
        if not gain:  # else vertices of two partitions only swapped labels, and get another try
            return groups, count, []


async def _finish_alone(
    layout: Layout, level: Level, scale: Scale, seed: int
) -> tuple[np.ndarray, int, float]:
    """Each row's community, how many there are, and this partition's term of the `_loss`."""
    peer, answers, loss = layout.peer, {}, 0.0
    if inbox := await peer.exchange({0: (level.edges, level.degree)}):
        edges, degrees = zip(*inbox.values(), strict=True)
        whole = Level((0, layout.size), join_edges(list(edges)), np.concatenate(degrees))
        members, last = leiden(whole, scale, np.random.default_rng(seed))
        shares, loss = np.split(members, layout.splits[1:-1]), _loss(last, scale)
        answers = {index: (share, len(last.degree)) for index, share in enumerate(shares)}
    members, count = (await peer.exchange(answers))[0]
    return members, count, loss


def _loss(level: Level, scale: Scale) -> float:
    """What these vertices take from a modularity of 1, if each is a community."""
    (_, others, weights), (resolution, total) = level.edges, scale
    cut = weights.sum() if len(weights) else len(others)
    return cut / total + resolution * ((level.degree / total) ** 2).sum()
