"""The loop that builds a hierarchy: `A_coarse = R A P`, level after level.

Every number and order follows from the matrix and its partitions, so any cluster gives the same
bits. A level makes about twenty exchanges. As levels shrink they move to fewer partitions, and the
last is inverted as a dense matrix.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.bsp import Outcome, Peer
from hama_ops.kernels.csr import INDEX, Csr
from hama_ops.kernels.intrinsics import zeros
from hama_ops.kernels.jit import row_kernel
from hama_ops.linalg.matrix.blocks import Block, csr_arrays, to_dense, to_sparse
from hama_ops.linalg.matrix.layout import Splits
from hama_ops.linalg.matrix.numbers import not_finite, quietly
from hama_ops.linalg.operator import scaled
from hama_ops.linalg.ordering import Permutation
from hama_ops.linalg.preconditioners.multigrid.cycle import (
    Arrays,
    Hierarchy,
    MultigridLevel,
    Smoother,
    smoother,
)
from hama_ops.linalg.preconditioners.multigrid.level import NULL, LevelRows, Transfer
from hama_ops.linalg.preconditioners.multigrid.transfer import transfer
from hama_ops.parallel.halo import Halo
from hama_ops.parallel.layout import Layout
from hama_ops.parallel.rows import ghosted_rows, private_halo, send_rows, summed

COARSEST = 300  # rows
SINGULAR = 30 * NULL  # for an eigenvalue of the last level, in the same scale
MOST_MERGED = 4  # thin partitions that become one
PARTITION_ENTRIES = 100_000  # fewer take less time than a partition's exchanges


@dataclass(frozen=True)
class SetUp:
    splits: Splits
    exponent: int
    sign: float  # of most of the diagonal
    block_size: int  # unknowns of a node, which are in consecutive rows
    symmetric: bool


class LevelSize(NamedTuple):
    rows: int
    entries: int
    partitions: int
    ghosts: int  # numbers that pass between partitions in a cycle, for each vector


@quietly
async def set_up(
    peer: Peer,
    plan: SetUp,
    panel: Block,
    modes: Block,
    permutation: Permutation | None,
    earlier: Hierarchy | None,
) -> Outcome:
    """Keeps the Hierarchy, and tells its LevelSizes. An `earlier` one lends its transfers."""
    layout, panel = Layout(peer, plan.splits), scaled(to_sparse(panel), plan.exponent)
    modes = await _modes(layout, modes, permutation, plan.block_size)
    matrix = Csr.of(*csr_arrays(panel if plan.sign > 0 else -panel))
    rows = LevelRows.of(layout, matrix, None, plan.block_size, modes)
    del panel, modes, matrix
    levels: list[MultigridLevel] = []
    sizes: list[LevelSize] = []
    while True:
        halo, layout = rows.halo, rows.halo.layout
        entries, active = await peer.sum((len(rows.matrix.indices), int(layout.rows > 0)))
        if layout.splits[1] == layout.size <= COARSEST:
            break
        if earlier:
            way = _lent(peer, earlier.levels[len(levels)])
        else:
            way = await transfer(rows, entries, plan.symmetric)
        coarse, matrix, modes = await _galerkin(rows, way, merge=not earlier)
        coarse_halo, coarse_ghosts, *transfers = _for_the_cycle(way, coarse)
        del way
        sweeps = _sweeps(rows, plan.symmetric)
        level = MultigridLevel(
            layout.splits, rows.ghosts, sweeps, coarse.splits, coarse_ghosts, *transfers
        )
        weights = _coarse_weights(*level.prolongator, rows.weights, coarse_halo.size)
        del rows
        weights = await coarse_halo.reduce(weights)
        rows = LevelRows.of(coarse, matrix, weights, modes.shape[1], modes)
        del matrix
        ghosts = await peer.sum(halo.size - layout.rows + coarse_halo.size - coarse.rows)
        sizes.append(LevelSize(layout.size, entries, active, 2 * ghosts))
        levels.append(level)
        await peer.tick(level=len(levels))
    sizes += [LevelSize(layout.size, entries, active, 0)] * (layout.size > 0)
    return Outcome(Hierarchy(levels, _inverse(rows), plan.sign), None if peer.index else sizes)


async def _modes(
    layout: Layout, given: Block, permutation: Permutation | None, block_size: int
) -> np.ndarray:
    """The user's, or else a constant for each unknown of a node."""
    if given is None:
        return np.eye(block_size).take(layout.positions() % block_size, axis=0)
    modes = np.array(to_dense(given), float, order="C")
    if permutation:
        modes = await permutation.forward(layout.peer, modes)
    sizes = await layout.peer.max(abs(modes).max(axis=0, initial=0))
    if not np.isfinite(sizes).all():
        raise not_finite("near_nullspace")
    return modes / np.where(sizes, sizes, 1)


async def _galerkin(rows: LevelRows, way: Transfer, merge: bool) -> tuple[Layout, Csr, np.ndarray]:
    """The next level's layout, and the partition's rows of its matrix and its modes."""
    peer, width, nodes = way.aggregates.peer, way.modes.shape[1], way.aggregates
    ghosted = await ghosted_rows(rows.halo, way.prolongator)
    halo, _, local = private_halo(nodes, ghosted.indices)
    ghosted = ghosted._replace(indices=local)
    own = local[slice(*ghosted.indptr[[rows.halo.owned.start, rows.halo.owned.stop]])]
    product = rows.matrix.times(ghosted, halo.size)
    del ghosted
    restriction = Csr(way.prolongator.indptr, own, way.restriction).transposed(halo.size)
    del local, own
    product = restriction.times(product, halo.size)
    del restriction
    product = product._replace(indices=halo.positions(product.indices))
    if merge:
        entries, touched = await peer.sum((product.values.size, halo.size))
        nodes = _merged(nodes, entries, touched, width)
    arriving = send_rows(nodes, halo.positions(np.arange(halo.size)), product)
    del product
    matrix = summed(nodes.rows, *await arriving)
    _, modes = await nodes.send(way.aggregates.positions(), way.modes.reshape(-1, width, width))
    layout = Layout(peer, [width * split for split in nodes.splits])
    return layout, matrix.expanded(width) if width > 1 else matrix, modes.reshape(-1, width)


def _merged(nodes: Layout, entries: int, touched: int, width: int) -> Layout:
    """The first of each few neighbouring partitions takes the nodes of them all.

    Partitions that have `touched` far more nodes than they own are too thin to hold aggregates.
    """
    counts = np.diff(nodes.splits)
    filled, merged = np.flatnonzero(counts), np.zeros_like(counts)
    thinness = np.clip(touched // max(1, nodes.size) - 1, 1, MOST_MERGED)
    wanted = min(len(filled) // thinness, entries // PARTITION_ENTRIES)
    if wanted <= 1 or nodes.size * width <= COARSEST:
        merged[0] = nodes.size
    else:
        for group in np.array_split(filled, wanted):
            merged[group[0]] = counts[group].sum()
    return Layout(nodes.peer, [0, *accumulate(merged.tolist())])


def _for_the_cycle(way: Transfer, coarse: Layout) -> tuple[Halo, np.ndarray, Arrays, Arrays]:
    """The halo of the coarse vectors, its ghosts, and P and R in its numbers."""
    indptr, columns, values = way.prolongator.expanded(1)
    halo, ghosts, columns = private_halo(coarse, columns)
    restriction = prolongator = indptr, columns, values.astype(np.float32).ravel()
    if way.restriction is not way.prolongator.values:
        restriction = indptr, columns, way.restriction.astype(np.float32).ravel()
    return halo, ghosts, prolongator, restriction


def _sweeps(rows: LevelRows, symmetric: bool) -> Smoother:
    # A support of the other sign must not cost CG or MINRES a definite preconditioner.
    diagonal = np.where(rows.held & symmetric, abs(rows.diagonal), rows.diagonal)
    return smoother(rows.matrix, rows.halo.owned.start, diagonal, NULL * rows.weights)


@row_kernel
def _coarse_weights(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, weights: np.ndarray, size: int
) -> np.ndarray:
    coarse = zeros(size, np.float64)
    for row, weight in enumerate(weights):
        for entry in range(indptr[row], indptr[row + 1]):
            coarse[indices[entry]] += weight * values[entry] * values[entry]
    return coarse


def _lent(peer: Peer, level: MultigridLevel) -> Transfer:
    """An earlier transfer, as if each coarse unknown were an aggregate."""
    coarse = Layout(peer, level.coarse_splits)
    indptr, indices, values = level.prolongator
    positions = Halo(coarse, level.coarse_ghosts, shared=False).positions(indices)
    prolongator = Csr.of(indptr, positions.astype(INDEX), values)
    same = np.array_equal(values, level.restriction[2])
    restriction = prolongator.values if same else level.restriction[2].astype(float)[:, None]
    return Transfer(prolongator, restriction, coarse, np.ones((coarse.rows, 1)))


def _inverse(rows: LevelRows) -> np.ndarray:
    """A null vector counts as the softest of the others, so a semidefinite matrix gets a definite
    inverse that does not blow rounding up."""
    (indptr, indices, values), size = rows.matrix, rows.matrix.rows
    scales = np.where(rows.weights > 0, rows.weights, 1) ** -0.5
    matrix = sp.csr_array((values[:, 0], indices, indptr), (size, size)).toarray()
    matrix = np.nan_to_num(matrix * scales * scales[:, None], posinf=0, neginf=0)
    with suppress(np.linalg.LinAlgError):
        if abs(inverse := np.linalg.inv(matrix)).max(initial=0) * size * SINGULAR < 1:
            return inverse * scales * scales[:, None]
    left, sizes, right = np.linalg.svd(matrix)
    null = sizes < SINGULAR
    left[:, null], sizes[null] = right[null].T, sizes[~null].min(initial=1)
    return (right.T / sizes) @ left.T * scales * scales[:, None]
