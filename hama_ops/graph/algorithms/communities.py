"""Communities by the Leiden method (Traag, Waltman and van Eck, 2019), labelled by smallest id.

Vertices move to the neighbouring community that raises modularity most, and only those beside a
move are tried again. Then each community is refined into connected groups, and each group becomes a
vertex of a smaller graph. The vertices of the last graph are the communities, so each is connected.
A second pass starts from the first one's result.

A label is a position, whose owner keeps the community's total degree. A partition moves a random
batch of its vertices at a time. It sees its own moves at once and others' after the batch, and
fetches the totals of just the communities that the batch touches. Direction is ignored, and a loop
counts at both its ends. Vertices without edges stay alone.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer, State
from hama_ops.errors import InputError, positive_number, whole_number
from hama_ops.graph.coarsening import Level, contract, group_rows, number_labels, undirected
from hama_ops.graph.convert import as_graph
from hama_ops.graph.groups import name_groups
from hama_ops.graph.part import Edges, Part
from hama_ops.graph.running import finish, require_room, run
from hama_ops.graph.traversal import VertexSubset, edge_map
from hama_ops.graph.values import VertexValues
from hama_ops.kernels.jit import jit
from hama_ops.kernels.positions import renumber
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.ids import take
from hama_ops.parallel.layout import Layout, Splits

PASSES = 2
BATCHES = 4
SWEEPS = 24  # at most, over one graph
LEAST_GAIN = 1e-3  # of modularity in a sweep
ROUNDING = 1e-12
NONE = np.iinfo(np.uint32).max


@dataclass(frozen=True)
class _Rules:
    splits: Splits
    directed: bool
    weighted: bool
    resolution: float
    seed: int


def communities(
    graph: Any, *, seed: int = 0, resolution: float = 1.0, weighted: bool = False
) -> VertexValues:
    """The columns `community` and its `size`, with the facts `count`, `largest` and `modularity`.

    A higher `resolution` gives smaller communities. With `weighted`, all the edges between two
    vertices add up; without, they count once.
    """
    graph = as_graph(graph)
    settings: dict[str, Any] = {
        "weighted": bool(weighted) and graph.use_weights(required=True),
        "resolution": positive_number("resolution", resolution),
        "seed": whole_number("seed", seed),
    }
    require_room(graph, "communities", vertex=56, ghost=12, edge=16)
    rules = _Rules(graph.shape.splits, graph.directed, **settings)
    return run(graph, "communities", _cluster, rules, graph.outward(), **settings)


async def _cluster(peer: Peer, part: Part, outward: Part, rules: _Rules) -> Outcome:
    layout = Layout(peer, rules.splits)
    # `members` maps the rows of the first graph to the vertices of the present one, which is
    # `coarse` or else the first. `labels` maps the rows of the present one to communities.
    state = peer.restored or {"pass": 0, "members": layout.positions(), "coarse": None, "step": 0}
    while True:
        if state["coarse"]:
            level = Level(*state["coarse"])
        else:
            level = undirected(layout, part, outward if rules.directed else None, rules.weighted)
            state["weight"] = await peer.sum(float(level.degree.sum()))
            if state["weight"] == np.inf:
                raise InputError("the weights add up to more than a float holds: scale them down")
        if "labels" not in state:  # a pass starts from the last one's communities
            state["labels"], state["members"] = state["members"], layout.positions()
        present, found = Layout(peer, level.splits), await _group(peer, level, state, rules)
        if not found:
            state["members"] = _spread(state["members"], present.size, layout.size)
            if state["pass"] == PASSES - 1:
                break
        del level  # before the smaller graph is made
        state["coarse"] = None
        if found:
            await _coarsen(present, state, *found)
        else:
            state["pass"] += 1
            del state["labels"]
        del found
        await peer.tick(state)
    weight = state["weight"] or 1
    cut = level.edges[2].sum() if len(level.edges[2]) else len(level.edges[1])
    loss = cut / weight + rules.resolution * ((level.degree / weight) ** 2).sum()
    modularity = float(bool(state["weight"]) - await peer.sum(loss))
    labels, members = renumber(state["members"])
    del level, state
    groups = await name_groups(layout, part, labels, members)
    columns = {"community": take(groups.names, members), "size": groups.sizes[members].astype(int)}
    facts = {"count": groups.total, "largest": groups.largest, "modularity": modularity}
    return finish(peer, part, columns, **facts)


async def _group(peer: Peer, level: Level, state: State, rules: _Rules) -> tuple[Any, ...]:
    """Move and refine. Gives what `_coarsen` takes, or nothing if no group has two vertices."""
    layout = Layout(peer, level.splits)
    halo = await Halo.of(layout, level.edges[1])
    mover = _Mover(halo, await halo.vector(np.uint32), level, state, rules)
    await mover.improve()
    groups, count = await number_labels(layout, await mover.refine())
    del mover
    # Partitions may miss a merge by chance. A small graph gets another try, in one partition.
    if count == layout.size and (state["coarse"] or peer.count == 1):
        return ()
    return groups, count, await group_rows(halo, level, groups)


async def _coarsen(
    layout: Layout, state: State, groups: np.ndarray, count: int, shares: list[np.ndarray]
) -> None:
    """Put the graph of the groups in the state."""
    coarse = await contract(layout.peer, shares, count)
    labels, communities = await number_labels(layout, state["labels"])
    labels = _spread(labels, communities, count)
    rows, labels = await Layout(layout.peer, coarse.splits).send(groups, labels)
    state["labels"] = np.empty(len(coarse.degree), np.uint32)
    state["labels"][rows] = labels
    state |= {"coarse": tuple(coarse), "members": await layout.fetch(groups, state["members"])}


def _spread(labels: np.ndarray, count: int, size: int) -> np.ndarray:
    """Labels below `count` as positions all over `size`, so that each partition keeps a share."""
    return (labels.astype(np.uint64) * size // max(count, 1)).astype(np.uint32)


class _Mover:
    """Moves the vertices of one graph."""

    def __init__(
        self, halo: Halo, ghosted: np.ndarray, level: Level, state: State, rules: _Rules
    ) -> None:
        self.ghosted = ghosted  # the labels as a batch starts
        self.halo, self.layout, self.level, self.state = halo, halo.layout, level, state
        self.edges = level.edges[0], halo.local(level.edges[1]), level.edges[2]
        self.scale = rules.resolution, state["weight"] or 1.0
        self.seed = rules.seed
        self.alone = len(set(level.splits)) <= 2  # one partition has the whole graph

    def batches(self, rows: np.ndarray) -> list[np.ndarray]:
        self.state["step"] += 1
        random = np.random.default_rng([self.seed, self.layout.peer.index, self.state["step"]])
        if self.alone:
            return [random.permutation(rows)]
        drawn = random.integers(BATCHES, size=len(rows), dtype=np.uint8)
        return [rows[drawn == batch] for batch in range(BATCHES)]

    def degrees(self) -> tuple[np.ndarray, np.ndarray]:
        """The communities that this partition has rows of, and those rows' degree in each."""
        present, indices = renumber(self.state["labels"])
        return present, np.bincount(indices, self.level.degree).astype(float)

    async def improve(self) -> None:
        """Sweep until that stops paying."""
        layout, state, labels = self.layout, self.state, self.state["labels"]
        everyone = VertexSubset.everyone(layout)
        if "sweep" not in state:
            totals = await layout.reduce(np.zeros(layout.rows), self.degrees)
            state |= {"sweep": 0, "totals": totals, "active": everyone.bits}
            del totals
        while state["sweep"] < SWEEPS:
            before, gain = labels.copy(), 0.0
            for rows in self.batches(VertexSubset(layout, state["active"]).rows()):
                gain += (await self.move(rows, labels, state["totals"]))[0]
            if (gain := await layout.peer.sum(gain)) < LEAST_GAIN:
                break
            moved = VertexSubset.of(layout, np.flatnonzero(labels != before))
            beside = await edge_map(self.level.edges, self.level.edges, moved, everyone)
            state |= {"sweep": state["sweep"] + 1, "active": (beside or moved).bits}
            await layout.peer.tick(state, vertices=layout.size, gain=gain)
        del state["sweep"], state["totals"], state["active"]

    async def refine(self) -> np.ndarray:
        """Each vertex that is still alone may join a group of its community, by an edge."""
        layout, (indptr, others, _) = self.layout, self.edges
        self.ghosted[self.halo.owned] = communities = self.state["labels"]
        await self.halo.update(self.ghosted)
        inside = self.ghosted.take(others) == np.repeat(communities, np.diff(indptr).astype(int))
        await layout.peer.shared(tuple)  # waits for the others that read `ghosted`
        labels, totals = layout.positions(), self.level.degree.copy()
        single = np.ones(layout.rows, bool)
        for rows in self.batches(np.arange(layout.rows, dtype=np.uint32)):
            single[(await self.move(rows[single[rows]], labels, totals, inside))[1]] = False
        return labels

    async def move(
        self, rows: np.ndarray, labels: np.ndarray, totals: np.ndarray, inside: Any = None
    ) -> tuple[float, np.ndarray]:
        """Move a batch. Returns the gain, and the rows of the totals that anyone changed.

        In refining, `inside` marks the edges within a community.
        """
        first, refining = self.halo.owned.start, inside is not None
        self.ghosted[self.halo.owned] = labels
        if refining:  # no other partition may join a vertex while it might leave
            self.ghosted[self.halo.owned][rows] = NONE
        await self.halo.update(self.ghosted)
        inside = inside if refining else np.zeros(0, bool)
        near, seen = renumber(_look(self.edges, first, rows, labels, self.ghosted, inside))
        known = await self.layout.fetch(totals, near)
        books = near, known.copy(), np.zeros(len(near), bool)
        gain = _move(
            self.edges, first, rows, self.level.degree, seen, books, labels, self.scale, refining
        )
        changed = np.flatnonzero(books[2])
        sending = self.layout.send(near[changed], books[1][changed] - known[changed])
        del near, seen, known, books, changed
        changed, amounts = await sending
        np.add.at(totals, changed, amounts)
        return gain, changed


@jit
def _look(
    edges: Edges,
    first: int,
    rows: np.ndarray,
    labels: np.ndarray,
    ghosted: np.ndarray,
    inside: np.ndarray,
) -> np.ndarray:
    """The label of each row, followed by those of its neighbours.

    With `inside`, a neighbour that the row may not join seems to have the row's own label.
    """
    (indptr, others, _), count = edges, len(rows)
    for row in rows:
        count += indptr[row + 1] - indptr[row]
    seen, at = np.empty(count, np.uint32), 0
    for row in rows:
        own = seen[at] = labels[row]
        at += 1
        for edge in range(indptr[row], indptr[row + 1]):
            label = ghosted[others[edge]]
            if len(inside):
                local = np.uint64(others[edge] - first)
                label = labels[local] if local < len(labels) else label
                label = label if inside[edge] and label != NONE else own
            seen[np.uint64(at)] = label
            at += 1
    return seen


@jit
def _move(
    edges: Edges,
    first: int,
    rows: np.ndarray,
    degree: np.ndarray,
    seen: np.ndarray,
    books: tuple[np.ndarray, ...],
    labels: np.ndarray,
    scale: tuple[float, float],
    refining: bool,
) -> float:
    """Move each row to its best community. `seen` holds what `_look` saw, as indices of `books`."""
    (indptr, others, weights), (near, totals, changed), (resolution, weight) = edges, books, scale
    pulls, moved = np.zeros(len(near)), np.full(len(degree), NONE, np.uint32)
    gained, at = 0.0, np.uint64(0)
    for row in rows:
        start, size = np.uint64(indptr[row]), np.uint64(indptr[row + 1] - indptr[row])
        own, head = seen[at], at + np.uint64(1)
        at = head + size
        if refining and changed[own]:  # another vertex has joined it
            continue
        for step in range(size):
            label, local = seen[head + step], np.uint64(others[start + step] - first)
            if local < len(moved) and moved[local] != NONE and not (refining and label == own):
                label = seen[head + step] = moved[local]
            pulls[label] += weights[start + step] if len(weights) else 1.0
        price = resolution * (degree[row] / weight)  # of each unit of a community's degree
        stay = (0.0 if refining else pulls[own]) - price * (totals[own] - degree[row])
        best, most, pulls[own] = own, stay + ROUNDING * degree[row], -np.inf
        for step in range(size):
            label = seen[head + step]
            if pulls[label] - price * totals[label] > most and pulls[label] > 0:
                best, most = label, pulls[label] - price * totals[label]
            pulls[label] = 0.0
        pulls[own] = 0.0
        if best != own:
            totals[own] -= degree[row]
            totals[best] += degree[row]
            changed[own] = changed[best] = True
            labels[row], moved[row] = near[best], best
            gained += 2 * ((most - stay) / weight)
    return gained
