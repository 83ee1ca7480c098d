"""Louvain's local moving: each vertex goes to the neighbouring community that gains most.

A label is a position, and its owner keeps the community's total degree. A partition moves a batch
of its vertices at a time. It sees its own moves at once, and others' after the batch. Only the
vertices beside a move are tried again.

Where labels and totals are small against a worker's memory, each worker has them all, and hears of
every move. Otherwise a partition fetches those that its batch touches. The moves are the same.
"""

from __future__ import annotations

from collections import defaultdict
from functools import partial
from threading import get_ident
from typing import NamedTuple

import numpy as np

from hama_ops.engines.bsp import State
from hama_ops.graph.adjacency import edges_of
from hama_ops.graph.coarsening import Level
from hama_ops.graph.part import Edges
from hama_ops.graph.traversal import VertexSubset, edge_map
from hama_ops.graph.votes import AHEAD, blank_tags, claim, slots_for
from hama_ops.kernels.intrinsics import empty, pick, prefetch, zeros
from hama_ops.kernels.jit import jit
from hama_ops.kernels.positions import renumber
from hama_ops.parallel.layout import Layout, replicate

BATCHES = 4
RUN = 64  # rows in a row that go to one batch, at most
SWEEPS = 32  # at most, over one graph
LEAST_GAIN = 3e-4  # of modularity in a sweep
LEAST_SHARE = 0.02  # of what the sweeps before it gained
SLIGHT = 0.01  # of a pull
TIES = np.uint64(4)  # among which the smallest community is sought
ROUNDING = 1e-12
Scale = tuple[float, float]  # the resolution, and the sum of all degrees
_1 = np.uint64(1)  # with a plain 1, numba would make the positions signed


class Moves(NamedTuple):
    rows: np.ndarray
    labels: np.ndarray  # those that the rows left, and then those that they joined
    amounts: np.ndarray  # what that adds to each label's total
    gain: float


def move(
    edges: Edges,
    degree: np.ndarray,
    rows: np.ndarray,
    selves: np.ndarray,
    books: tuple[np.ndarray, np.ndarray, np.ndarray],
    scale: Scale,
    window: tuple[int, int, int] = (0, 0, 0),
    singles: bool = False,
) -> Moves:
    """Move rows in turn. `books` has the labels, the totals, and as many zeros for scratch.

    The edges and `selves` index the labels, but those in the `window` (first, count, shift) are
    further on by its shift. Only the labels of `selves` change. With `singles` each row starts
    alone, and stays once another has joined it.
    """
    turns, left, gain = _move(edges, degree, rows, selves, books, scale, window, singles)
    rows, labels = rows.take(turns), np.concatenate([left, books[0].take(selves.take(turns))])
    amounts = degree.take(rows)
    return Moves(rows, labels, np.concatenate([-amounts, amounts]), gain)


def has_stalled(gain: float, before: float, least: float = LEAST_GAIN) -> bool:
    """Whether further sweeps would not pay, given the gain of the last and of those before it."""
    return gain < max(least, LEAST_SHARE * before)


async def improve(layout: Layout, level: Level, state: State, scale: Scale, seed: int) -> float:
    """Sweep over `state["labels"]`, or from every vertex alone, until that stops paying.

    Returns the gain, as each partition saw it.
    """
    peer, everyone = layout.peer, VertexSubset.everyone(layout)
    if "labels" not in state:
        state |= {"labels": layout.positions(), "totals": level.degree.copy()}
    if "totals" not in state:

        def degrees() -> tuple[np.ndarray, np.ndarray]:
            present, indices = renumber(state["labels"])
            return present, np.bincount(indices, level.degree).astype(float)

        state["totals"] = await layout.reduce(np.zeros(layout.rows), degrees)
    if "sweep" not in state:
        state |= {"sweep": 0, "gain": 0.0, "active": everyone.bits}
    step = partial(_move_fetched, layout, level, scale, state["labels"], state["totals"])
    if await layout.is_small(6 + 2 * len((await peer.placement()).partitions)):
        books = await replicate(peer, (state["labels"], state["totals"]), _Books)
        state["labels"] = books.labels[layout.size :][layout.first : layout.stop]
        state["totals"] = books.totals[layout.first : layout.stop]
        step = partial(books.move, layout, level, scale)
    gain = 0.0
    while state["sweep"] < SWEEPS:
        state["step"] += 1
        random = np.random.default_rng([seed, peer.index, state["step"]])
        rows = VertexSubset(layout, state["active"]).rows()
        moves = [await step(batch) for batch in _batches(rows, random)]
        gain = await peer.sum(sum(gain for _, gain in moves))
        if has_stalled(gain, state["gain"]):
            break
        moved = VertexSubset.of(layout, np.concatenate([rows for rows, _ in moves]))
        del rows, moves
        beside = await edge_map(level.edges, level.edges, moved, everyone)
        state |= {"sweep": state["sweep"] + 1, "active": (beside or moved).bits}
        state["gain"] += gain
        await peer.tick(state, vertices=layout.size, gain=gain)
    del state["sweep"], state["active"], state["totals"]
    return state.pop("gain") + gain


def _batches(rows: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    """Runs of rows are dealt in turn, so batches have equal work and read their edges in order."""
    run = min(RUN, 1 + len(rows) // (RUN * BATCHES))
    body, tail = np.split(rows, [len(rows) - len(rows) % (run * BATCHES)])
    runs = body.reshape(-1, BATCHES, run)
    return [np.append(runs[:, k], tail[k::BATCHES]) for k in random.permutation(BATCHES)]


class _Books:
    """All labels and totals, for the partitions of one worker."""

    def __init__(self, pieces: list[tuple[np.ndarray, np.ndarray]]) -> None:
        labels, totals = zip(*pieces, strict=True)
        # As the batch began, and again for each owner to change.
        self.labels, self.totals = np.concatenate(labels * 2), np.concatenate(totals)
        self._zeros: dict[int, np.ndarray] = defaultdict(partial(np.zeros, len(self.totals)))

    async def move(
        self, layout: Layout, level: Level, scale: Scale, rows: np.ndarray
    ) -> tuple[np.ndarray, float]:
        books = self.labels, self.totals, self._zeros[get_ident()]
        selves, window = rows + np.int64(layout.size + layout.first), (layout.first, layout.rows)
        moves = move(level.edges, level.degree, rows, selves, books, scale, (*window, layout.size))
        await replicate(layout.peer, (layout.first, *moves[:3]), self._enter)
        return moves.rows, moves.gain

    def _enter(self, moves: list[tuple[int, np.ndarray, np.ndarray, np.ndarray]]) -> None:
        for first, rows, labels, amounts in moves:
            _enter(self.labels[first:], self.totals, rows, labels, amounts)


async def _move_fetched(
    layout: Layout,
    level: Level,
    scale: Scale,
    labels: np.ndarray,
    totals: np.ndarray,
    rows: np.ndarray,
) -> tuple[np.ndarray, float]:
    indptr, others, weights = edges_of(level.edges, rows)
    needs, others = renumber(np.concatenate([rows + np.uint32(layout.first), others]))
    near, seen = renumber(await layout.fetch(labels, needs))
    del needs
    books = seen, await layout.fetch(totals, near), np.zeros(len(near))
    edges, selves = (indptr, others[len(rows) :], weights), others[: len(rows)].astype(np.int64)
    turns = np.arange(len(rows), dtype=np.uint32)
    moves = move(edges, level.degree[rows], turns, selves, books, scale)
    rows, touched, gain = rows[moves.rows], near[moves.labels], moves.gain
    labels[rows] = touched[len(rows) :]
    sending = layout.send(touched, moves.amounts)
    del indptr, others, weights, near, seen, books, edges, selves, turns, moves, touched
    np.add.at(totals, *await sending)
    return rows, gain


@jit
def _enter(
    own: np.ndarray, totals: np.ndarray, rows: np.ndarray, labels: np.ndarray, amounts: np.ndarray
) -> None:
    for index in range(len(rows)):
        own[rows[index]] = labels[len(rows) + index]
    for index in range(len(labels)):
        totals[labels[index]] += amounts[index]


@jit(error_model="numpy")
def _move(
    edges: Edges,
    degree: np.ndarray,
    rows: np.ndarray,
    selves: np.ndarray,
    books: tuple[np.ndarray, np.ndarray, np.ndarray],
    scale: Scale,
    window: tuple[int, int, int],
    singles: bool,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Returns the turns at which a row moved, the labels that those left, and the gain."""
    (indptr, others, weights), (labels, totals, changes) = edges, books
    first, count, shift = np.uint64(window[0]), np.uint64(window[1]), np.uint64(window[2])
    tags, last = blank_tags(indptr, rows), np.uint64(len(others) - 1)
    nothing = np.uint64(len(tags))  # a slot whose pull stays 0
    pulls, seen = zeros(len(tags) + 1, np.float64), empty(len(tags), np.uint32)
    turns, left = empty(len(rows), np.uint32), empty(len(rows), np.uint32)
    moved, gained = 0, 0.0
    for turn in range(len(rows)):
        row, own = rows[turn], labels[np.uint64(selves[turn])]
        if singles and changes[own]:
            continue
        soon = min(turn + 8, len(rows) - 1)
        prefetch(others, indptr[rows[soon]])
        prefetch(totals, labels[np.uint64(selves[soon])])
        prefetch(changes, labels[np.uint64(selves[soon])])
        start, stop = np.uint64(indptr[row]), np.uint64(indptr[row + _1])
        slots, distinct = slots_for(stop - start + _1), np.uint64(0)
        home = claim(tags, slots, turn, own)[0]
        pulls[home] = 0.0
        # These loops have no branches to guess wrong, so their reads from memory overlap.
        for edge in range(start, stop):
            prefetch(labels, others[min(edge + AHEAD, last)])
            other = np.uint64(others[edge])
            label = labels[other + shift * np.uint64(other - first < count)]
            slot, known = claim(tags, slots, turn, label)
            pull = pulls[pick(known, slot, nothing)]
            pulls[slot] = pull + (weights[edge] if len(weights) else 1.0)
            seen[distinct] = slot
            distinct += np.uint64(not known)
        strongest, top = 0.0, home
        for index in range(distinct):
            pull = pulls[seen[index]]
            top, strongest = (
                pick(pull > strongest, np.uint64(seen[index]), top),
                max(strongest, pull),
            )
        price = scale[0] * (degree[row] / scale[1])  # of each unit of a community's degree
        stay = pulls[home] - price * (totals[own] + changes[own] - degree[row])
        best, most = own, stay + ROUNDING * degree[row]
        if strongest <= most or not strongest:
            continue
        # A pull that is below what the strongest gains needs no look at its total.
        label, kept = np.uint32(tags[top]), np.uint64(0)
        cost = price * (totals[label] + changes[label])
        floor = min(strongest, max(most, strongest - cost))
        for index in range(distinct):
            slot = seen[kept] = seen[index]
            kept += np.uint64((pulls[slot] >= floor) & (pulls[slot] > 0))
        # Where even the strongest costs next to nothing, the totals only break a tie.
        for index in range(min(kept, TIES) if cost < SLIGHT * strongest else kept):
            label = np.uint32(tags[seen[index]])
            gain = pulls[seen[index]] - price * (totals[label] + changes[label])
            best, most = pick(gain > most, label, best), max(most, gain)
        if best != own:
            changes[own] -= degree[row]
            changes[best] += degree[row]
            labels[np.uint64(selves[turn])], turns[moved], left[moved] = best, turn, own
            moved, gained = moved + 1, gained + 2 * ((most - stay) / scale[1])
    for index in range(moved):
        changes[left[index]] = changes[labels[np.uint64(selves[turns[index]])]] = 0.0
    return turns[:moved], left[:moved], gained
