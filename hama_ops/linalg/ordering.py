"""Reorders a mesh's unknowns so that neighbours share a partition, and lie close in memory.

The order is that of a breadth-first search from a far end (Cuthill and McKee, 1969), which
partition 0 makes. It searches the nodes themselves if the matrix is small. Otherwise cells of
neighbouring nodes grow round sample nodes, in all partitions at once, and it searches the cells.
A node's unknowns stay together, and the partitions keep their sizes.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.bsp import Outcome, Peer, run_loop
from hama_ops.engines.vertex import Persisted
from hama_ops.kernels.csr import INDEX, Csr
from hama_ops.kernels.intrinsics import empty, zeros
from hama_ops.kernels.jit import jit
from hama_ops.linalg.matrix.blocks import Block, csr_arrays, to_dense, unsigned
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.layout import Splits
from hama_ops.linalg.matrix.matrix import Matrix
from hama_ops.linalg.operator import panels_of
from hama_ops.linalg.properties import survey
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.layout import Layout
from hama_ops.parallel.rows import send_rows

LEAST_ENTRIES = 30_000  # a smaller matrix is quick in any order
LOCAL = 32  # rows over their mean reach from the diagonal, in an order that will do
QUICK = 60  # iterations, which take less time in any order than reordering does
ENTRY_BYTES = 100  # of the workers' memory, of which A and its hierarchy then take under half
LEAST_DEPTH = 12  # of a search. A graph that is crossed in fewer steps has no locality to find.
SEARCHED_LINKS = 1 << 23  # at most, so partition 0 needs about 100 MB
LEAST_CELL, MOST_CELLS = 32, 1 << 16


class Permutation(NamedTuple):
    """A partition's share of an Ordering."""

    splits: Splits
    targets: np.ndarray  # the new position of each row

    async def forward(self, peer: Peer, vectors: Block) -> np.ndarray:
        rows, arrived = await Layout(peer, self.splits).send(self.targets, to_dense(vectors))
        result = np.empty_like(arrived)
        result[rows] = arrived
        return result

    async def backward(self, peer: Peer, vectors: np.ndarray) -> np.ndarray:
        return await Layout(peer, self.splits).fetch(vectors, self.targets)


@dataclass(frozen=True, eq=False)
class Ordering:
    parts: list[Persisted]
    depth: int  # about how many links it takes to cross the mesh


def has_room(A: Matrix) -> bool:
    """Whether the workers could hold a reordered copy of A, and a multigrid hierarchy."""
    limits = [worker.memory for worker in A.context.cluster.workers()]
    return not all(limits) or ENTRY_BYTES * sum(A.grid.entries.values()) <= sum(limits)


def ordering_of(A: Matrix, block_size: int | None = None) -> Ordering | None:
    """A better order for a square matrix, if it needs one and there is one."""
    facts, hops = survey(A), A.shape[0] / max(1.0, survey(A).reach)
    if not A.sparse or sum(A.grid.entries.values()) < LEAST_ENTRIES or hops >= LOCAL:
        return None
    if facts.hubs or facts.damped_iterations < QUICK or not has_room(A):
        return None
    block = block_size or facts.block_size

    def find() -> Ordering | None:
        arguments = [(panel, A.grid.layout.rows, block, facts.symmetric) for panel in panels_of(A)]
        found = run_loop(A.context.cluster, "order", _find, arguments)
        better = found.told[0] >= max(LEAST_DEPTH, 3 * hops)
        return Ordering(found.kept, found.told[0]) if better else None

    return A.cached(("ordering", block), find)


def reordered(A: Matrix, ordering: Ordering | None) -> Matrix:
    """For loops alone: its rows are not sorted."""

    def make() -> Matrix:
        assert ordering
        arguments = list(
            zip(panels_of(A if A.sparse else A.to_sparse()), ordering.parts, strict=True)
        )
        moved = run_loop(A.context.cluster, "reorder", _permute, arguments)
        grid = Grid(A.grid.layout.panels(), np.dtype(float), sparse=True)
        for index, (panel, entries) in enumerate(zip(moved.kept, moved.told, strict=True)):
            grid.set((index, 0), panel, entries)
        return A.derive(grid, "reorder", labels=(None, None))

    return A.cached(ordering, make) if ordering else A


async def _permute(peer: Peer, panel: Block, permutation: Permutation) -> Outcome:
    layout, (indptr, indices, values) = Layout(peer, permutation.splits), csr_arrays(panel)
    halo = await Halo.of(layout, indices)
    columns = _taken(await halo.ghosted(permutation.targets), halo.local(indices))
    numbers, rows = await send_rows(layout, permutation.targets, Csr.of(indptr, columns, values))
    places = np.empty_like(numbers)
    places[numbers] = np.arange(len(numbers))
    indptr, indices, values = rows.take(places)
    arrays = values[:, 0], indices.view(np.int32), indptr.view(np.int32)
    return Outcome(sp.csr_array(arrays, shape=panel.shape), len(indices))


async def _find(peer: Peer, panel: Block, splits: Splits, block: int, symmetric: bool) -> Outcome:
    rows, nodes = Layout(peer, splits), Layout(peer, [-(-split // block) for split in splits])
    indptr, others = (each.astype(INDEX, copy=False) for each in csr_arrays(panel)[:2])
    if block > 1:
        indptr, others = _node_links(indptr, others, nodes.first * block - rows.first, block)
    if await peer.sum(len(others)) <= SEARCHED_LINKS:
        places, depth = await _order_nodes(nodes, indptr, others, symmetric)
    else:
        places, depth = await _order_by_cells(nodes, indptr, others)
    if block > 1:
        node, unknown = np.divmod(rows.positions(), block)
        places = await nodes.fetch(places, node) * block + unknown
    return Outcome(Permutation(splits, places), depth)


async def _order_nodes(
    nodes: Layout, indptr: np.ndarray, others: np.ndarray, symmetric: bool
) -> tuple[np.ndarray, int]:
    """The new position of each of the partition's nodes, and the depth of the search."""
    answers = {}
    if parts := (await nodes.peer.exchange({0: (np.diff(indptr), others)})).values():
        lengths, others = map(np.concatenate, zip(*parts, strict=True))
        indptr = np.r_[INDEX(0), np.cumsum(lengths, dtype=INDEX)]
        places, depth = _search(*((indptr, others) if symmetric else _both_ways(indptr, others)))
        answers = {p: (own, depth) for p, own in enumerate(np.split(places, nodes.splits[1:-1]))}
    return (await nodes.peer.exchange(answers))[0]


async def _order_by_cells(
    nodes: Layout, indptr: np.ndarray, others: np.ndarray
) -> tuple[np.ndarray, int]:
    peer, spacing = nodes.peer, max(LEAST_CELL, -(-nodes.size // MOST_CELLS))
    count = -(-nodes.size // spacing)  # one more takes what no cell reaches
    halo = await Halo.of(nodes, others)
    others, cells = halo.local(others), await halo.vector(INDEX, fill=count)
    cell, offset = np.divmod(nodes.positions(), spacing)
    seeds = offset == (cell * INDEX(2654435769) >> 8) % spacing  # in step with no grid
    own, waiting, rounds = np.where(seeds, cell, count).astype(INDEX), np.flatnonzero(~seeds), 0
    while True:
        cells[halo.owned] = own
        await halo.update(cells)
        before, waiting = len(waiting), _grow(indptr, others, cells, count, waiting, own)
        if not await peer.sum(before - len(waiting)):
            break
        rounds += 1
    sample = np.arange(0, nodes.rows, max(1, nodes.size * 4 // SEARCHED_LINKS))
    pairs = own[sample], _other_cells(indptr, others, cells, count, sample, own)
    answers = {}
    sizes = await peer.sum(np.bincount(own, minlength=count + 1))
    if parts := (await peer.exchange({0: pairs})).values():
        ends = tuple(map(np.concatenate, zip(*parts, strict=True)))
        links = sp.csr_array((np.ones(len(ends[0]), bool), ends), (count + 1, count + 1))
        places, depth = _search(*_both_ways(links.indptr, links.indices))
        order = np.argsort(places)
        starts = (np.cumsum(sizes[order]) - sizes[order])[places].astype(INDEX)
        answers = dict.fromkeys(range(peer.count), (starts, depth * max(1, rounds // 2)))
    starts, depth = (await peer.exchange(answers))[0]
    keys, origins = await nodes.send(np.minimum(starts[own], nodes.size - 1), nodes.positions())
    arrived = await Layout.of_rows(peer, len(origins))
    rows, found = await nodes.send(origins[np.argsort(keys, kind="stable")], arrived.positions())
    own[rows] = found
    return own, depth


def _both_ways(indptr: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    size = len(indptr) - 1
    arrays = np.ones(len(others), bool), others.astype(np.int32), indptr.astype(np.int32)
    links = sp.csr_array(arrays, (size, size))
    links = links + links.T
    return unsigned(links.indptr), unsigned(links.indices)


@jit
def _taken(table: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """NumPy would first widen the indices."""
    result = empty(len(indices), table.dtype)
    for at, index in enumerate(indices):
        result[at] = table[index]
    return result


@jit
def _node_links(
    indptr: np.ndarray, indices: np.ndarray, first_row: int, block: int
) -> tuple[np.ndarray, np.ndarray]:
    """A node's links are those of its first row."""
    rows = range(first_row, len(indptr) - 1, block)
    ends, others, count = zeros(len(rows) + 1, INDEX), empty(len(indices), INDEX), 0
    for node, row in enumerate(rows):
        for entry in range(indptr[row], indptr[row + 1]):
            others[count] = indices[entry] // INDEX(block)
            count += count == ends[node] or others[count] != others[count - 1]
        ends[node + 1] = count
    return ends, others[:count].copy()


@jit
def _search(indptr: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, int]:
    """Each node's place, and the greatest depth. A component is searched from any node, and then
    from the last one that this reaches."""
    size = len(indptr) - 1
    queue, passes = empty(size + 1, INDEX), zeros(size, np.uint8)
    done = deepest = 0
    unplaced = 0
    while done < size:  # a link may be one way, so a search need not come back to its start
        while passes[unplaced] == 2:
            unplaced += 1
        start = unplaced
        for turn in range(1, 3):
            queue[done], passes[start] = start, turn
            head, tail, level_end, depth = done, done + 1, done + 1, 0
            while head < tail:
                node = queue[head]
                for entry in range(indptr[node], indptr[node + 1]):
                    queue[tail] = other = others[entry]
                    tail += passes[other] < turn
                    passes[other] = max(turn, passes[other])
                head += 1
                if head == level_end:
                    level_end, depth = tail, depth + 1
            start = int(queue[tail - 1])
        done, deepest = tail, max(deepest, depth)
    places = empty(size, INDEX)
    for place in range(size):
        places[queue[place]] = place
    return places, deepest


@jit
def _grow(
    indptr: np.ndarray,
    others: np.ndarray,
    cells: np.ndarray,
    none: int,
    waiting: np.ndarray,
    own: np.ndarray,
) -> np.ndarray:
    """Each waiting node joins the cell of its first neighbour that has one. Returns the rest."""
    count = 0
    for node in waiting:
        for entry in range(indptr[node], indptr[node + 1]):
            if cells[others[entry]] != none:
                own[node] = cells[others[entry]]
                break
        else:
            waiting[count] = node
            count += 1
    return waiting[:count]


@jit
def _other_cells(
    indptr: np.ndarray,
    others: np.ndarray,
    cells: np.ndarray,
    none: int,
    sample: np.ndarray,
    own: np.ndarray,
) -> np.ndarray:
    """For each sampled node, a cell that it borders on, or else its own."""
    found = own[sample]
    for at, node in enumerate(sample):
        for entry in range(indptr[node], indptr[node + 1]):
            cell = cells[others[entry]]
            if own[node] != none and own[node] != cell != none:
                found[at] = cell
                break
    return found
