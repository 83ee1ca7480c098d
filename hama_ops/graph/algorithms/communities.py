"""Communities by the Louvain method (Blondel and others, 2008), labelled by their smallest id.

Vertices move to the neighbouring community that raises modularity most. When that stops paying,
each community becomes a vertex of a smaller graph, which is split over the partitions again. A
second pass starts from the first one's result, to free vertices that were merged too early.

Every worker keeps each vertex's community and each community's degree. A superstep proposes moves
for a random batch of the vertices, and sends them to all workers, 24 bytes each. These apply them
in one order, and drop those that earlier ones have spoilt. Direction is ignored, and a loop counts
at both its ends. Vertices without edges stay alone.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp
from numba import njit

from hama_ops.engines.bsp import Outcome, Peer, State
from hama_ops.errors import InputError, positive_number, whole_number
from hama_ops.graph.adjacency import as_csr, stack_up, strengths
from hama_ops.graph.adopting import as_graph
from hama_ops.graph.algorithms.tally import Table, table_for, tally
from hama_ops.graph.owners import look_up, whole
from hama_ops.graph.part import Part
from hama_ops.graph.running import finish, run
from hama_ops.graph.values import VertexValues
from hama_ops.kernels.jit import jit
from hama_ops.linalg.layout import Splits

PASSES = 2
BATCHES = 8
SWEEPS = 24  # at most, over one graph
LEAST_GAIN = 1e-4  # of modularity in a sweep, as a share of what this graph's sweeps have gained
ROUNDING = 1e-12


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
    """The column `community`, with the facts `count` and `modularity`.

    A higher `resolution` gives smaller communities. With `weighted`, all the edges between two
    vertices add up; without, they count once.
    """
    graph = as_graph(graph)
    settings: dict[str, Any] = {
        "weighted": bool(weighted) and graph.use_weights(required=True),
        "resolution": positive_number("resolution", resolution),
        "seed": whole_number("seed", seed),
    }
    rules = _Rules(graph.shape.splits, graph.directed, **settings)
    return run(graph, "communities", _cluster, rules, graph.outward(), **settings)


async def _cluster(peer: Peer, part: Part, outward: Part, rules: _Rules) -> Outcome:
    first, stop = rules.splits[peer.index : peer.index + 2]
    edges, numbers = await _symmetric(peer, part, outward, rules), np.arange(first, stop)
    # `members` maps our vertices to those of the present graph, and `labels` ours of those onward.
    fresh = {"members": numbers, "level": 0, "sweep": 0, "gained": 0.0}
    state = peer.restored or {**fresh, "labels": numbers, "pass": 0}
    while state["pass"] < PASSES:
        links = await _contract(peer, edges, state["members"]) if state["level"] else edges
        labels = await _improve(peer, links, state, rules)
        distinct, compact = await peer.shared(partial(np.unique, labels, return_inverse=True))
        members = compact[state["members"]]
        if len(distinct) < len(labels):
            own = np.arange(*_shares(len(distinct), peer.count)[peer.index : peer.index + 2])
            state |= fresh | {"members": members, "labels": own, "level": state["level"] + 1}
        else:
            state |= fresh | {"labels": members, "pass": state["pass"] + 1}
    labels, order = await whole(peer, state["labels"]), await whole(peer, part.order)
    leaders = await peer.shared(partial(_leaders, labels, order))
    column = await look_up(peer, rules.splits, part.ids, leaders[state["labels"]])
    totals = await whole(peer, edges.sum(axis=1), partial(_totals, labels))
    inside = labels[edges.indices] == np.repeat(state["labels"], np.diff(edges.indptr))
    modularity = await peer.sum(edges.data[inside].sum()) - rules.resolution * (totals**2).sum()
    facts = {"count": len(leaders), "modularity": float(modularity)}
    return finish(peer, part, {"community": column}, **facts)


async def _symmetric(peer: Peer, part: Part, outward: Part, rules: _Rules) -> sp.csr_array:
    """Our rows of the undirected graph's matrix, scaled so that all of it sums to 1."""
    edges, back = (
        as_csr(side, rules.splits[-1], strengths(side) if rules.weighted else None)
        for side in (part, outward)
    )
    edges = (edges + back).astype(np.float64, copy=False)
    if not rules.weighted:
        edges.data[:] = 1
    if not (rules.weighted and rules.directed):  # else the sum has counted loops twice
        rows = np.repeat(np.arange(len(part)) + rules.splits[peer.index], np.diff(edges.indptr))
        edges.data[edges.indices == rows] *= 2
    total = await peer.sum(float(edges.data.sum()))
    if total == np.inf:
        raise InputError("the weights add up to more than a float can hold: scale them down")
    edges.data /= total or 1
    return edges


def _shares(count: int, partitions: int) -> np.ndarray:
    return np.arange(partitions + 1) * count // partitions


async def _contract(peer: Peer, edges: sp.csr_array, members: np.ndarray) -> sp.csr_array:
    """Our share of the rows of the graph that has a vertex for each group of members."""
    groups, count = await whole(peer, members), int(await peer.max(members.max(initial=0))) + 1
    ends = np.repeat(members, np.diff(edges.indptr)), groups[edges.indices]
    merged = sp.csr_array((edges.data, ends), shape=(count, count))
    runs = enumerate(pairwise(_shares(count, peer.count)))
    parcels = {owner: merged[start:stop].tocoo() for owner, (start, stop) in runs}
    del ends, merged
    return stack_up(list((await peer.exchange(parcels)).values()))


async def _improve(peer: Peer, links: sp.csr_array, state: State, rules: _Rules) -> np.ndarray:
    """Sweep over one graph until it stops paying. Returns the community of all its vertices."""
    first = sum((await peer.all_gather(links.shape[0]))[: peer.index])
    degree, table = links.sum(axis=1), table_for(links.indptr)
    degrees, labels = await whole(peer, degree), await whole(peer, state["labels"])
    edges = links.indptr.astype(np.int64), links.indices.astype(np.uint32), links.data
    while state["sweep"] < SWEEPS:
        totals = await peer.shared(partial(_totals, labels, [degrees]))
        books = labels, degrees, totals, rules.resolution
        key = [rules.seed, peer.index, state["pass"], state["level"], state["sweep"]]
        batches = np.random.default_rng(key).integers(BATCHES, size=len(degree))
        gain = 0.0
        for batch in range(BATCHES):
            moves = _propose(edges, first, np.flatnonzero(batches == batch), books, table)
            gain += await whole(peer, moves, partial(_apply_all, books))
        state["gained"] += gain
        state["sweep"] = state["sweep"] + 1 if gain > LEAST_GAIN * state["gained"] else SWEEPS
        state["labels"] = labels[first : first + len(degree)].copy()
        await peer.tick(state, level=state["level"], gain=gain)
    return labels


def _totals(labels: np.ndarray, degrees: list[np.ndarray]) -> np.ndarray:
    return np.bincount(labels, np.concatenate(degrees), len(labels)).astype(np.float64)


def _leaders(labels: np.ndarray, order: np.ndarray) -> np.ndarray:
    by_id = np.argsort(order)
    return by_id[np.unique(labels[by_id], return_index=True)[1]]


def _apply_all(books: tuple[Any, ...], pieces: list[np.ndarray]) -> float:
    return _apply(np.concatenate(pieces), books)


@njit(inline="always")
def _gain(books: tuple[Any, ...], vertex: int, label: int, pull: float) -> float:
    """Half of what a move adds to modularity. `pull` is the edge weight that it brings inside."""
    labels, degrees, totals, resolution = books
    crowd = totals[label] - totals[labels[vertex]] + degrees[vertex]
    return pull - resolution * degrees[vertex] * crowd - ROUNDING * degrees[vertex]


@jit
def _propose(
    edges: tuple[np.ndarray, ...], first: int, rows: np.ndarray, books: Any, table: Table
) -> np.ndarray:
    """The vertex, the new label and the pull of each row's best move."""
    (indptr, others, weights), (_, found, sums), labels = edges, table, books[0]
    moves, count = np.empty((len(rows), 3)), 0
    for row in rows:
        vertex, start, stop = first + row, indptr[row], indptr[row + 1]
        size = tally(others[start:stop], weights[start:stop], labels, table)
        held = best = 0.0
        for edge in range(start, stop):
            held -= weights[edge] * (others[edge] == vertex)  # a loop moves with its vertex
        for index in range(size):
            held += sums[index] * (found[index] == labels[vertex])
        for index in range(size):
            label, pull = np.int64(found[index]), sums[index] - held
            gain = _gain(books, vertex, label, pull)
            if gain > best and label != labels[vertex]:
                best, moves[count, 0], moves[count, 1], moves[count, 2] = gain, vertex, label, pull
        count += best > 0
    return moves[:count]


@jit
def _apply(moves: np.ndarray, books: tuple[Any, ...]) -> float:
    (labels, degrees, totals, _), total = books, 0.0
    for index in range(len(moves)):
        vertex, label, pull = np.int64(moves[index, 0]), np.int64(moves[index, 1]), moves[index, 2]
        gain = _gain(books, vertex, label, pull)
        # A community too small for the pull has been left: two vertices would swap for ever.
        if gain > 0 and totals[label] >= pull * (1 - 1e-9):
            totals[labels[vertex]] -= degrees[vertex]
            totals[label] += degrees[vertex]
            labels[vertex] = label
            total += 2 * gain
    return total
