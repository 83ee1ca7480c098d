"""The prolongator P and the restriction R of a level.

P is the modes, cut up by aggregate and then smoothed by a step of Jacobi's method. R is its
transpose where the level is close to symmetric. Under convection that would make the coarse matrix
like central differences, on which no sweep is stable, so there R is left unsmoothed.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from hama_ops.kernels import spmv
from hama_ops.kernels.csr import INDEX, Csr
from hama_ops.linalg.preconditioners.multigrid import aggregation
from hama_ops.linalg.preconditioners.multigrid.aggregation import NONE
from hama_ops.linalg.preconditioners.multigrid.level import LevelRows, Transfer
from hama_ops.parallel.layout import Layout
from hama_ops.parallel.rows import private_halo

STALLED = 0.8  # the share of rows that a coarsening leaves, past which it is no use
MOST_FILL = 120  # the mean square of P's row lengths, past which hubs would fill the coarse level
MOST_SKEW = 0.2  # of a row, with the diagonal scaled to one
# Of the step that smooths P, over the largest eigenvalue or a bound on it.
DAMPING, SKEW_DAMPING = 1.5, 4 / 3
POWER_STEPS = 5


async def transfer(rows: LevelRows, entries: int, symmetric: bool) -> Transfer:
    halo, matrix, modes = rows.halo, rows.matrix, rows.modes
    peer, first, width = halo.layout.peer, halo.owned.start, modes.shape[1]
    scales = np.where(rows.held, 0, 1 / np.sqrt(abs(rows.diagonal)))
    if scalar := width == rows.block_size == 1:
        signed = await halo.ghosted(scales * np.sign(modes[:, 0]))
        links, tops = aggregation.strengths(*matrix, first, signed)
        groups, count = aggregation.aggregate(*matrix[:2], links, tops, first, tops > 0)
        coarse_modes = np.ones((count, 1))
    else:
        nodes = halo.layout.positions() // rows.block_size
        nodes -= nodes[:1].sum(dtype=nodes.dtype)
        graph = aggregation.node_strengths(*matrix, first, await halo.ghosted(scales), nodes)
        groups, count = aggregation.aggregate(*graph, 0, np.bincount(nodes, ~rows.held) > 0)
        groups, modes = np.where(rows.held, NONE, groups[nodes]).astype(np.int32), modes.copy()
        coarse_modes = aggregation.orthonormalise(modes, groups, count)

    if await peer.sum(count * width) > STALLED * halo.layout.size:  # the sweeps must do alone
        groups, count, coarse_modes = np.full_like(groups, NONE), 0, coarse_modes[:0]
    aggregates = await Layout.of_rows(peer, count)
    groups = await halo.ghosted(np.where(groups == NONE, NONE, groups + aggregates.first))
    modes = await halo.ghosted(modes * (groups[halo.owned, None] != NONE))
    skew = not symmetric and await _skew(rows, scales) > MOST_SKEW
    damping = SKEW_DAMPING if skew else DAMPING
    if scalar:
        steps = aggregation.filtered_jacobi(*matrix, first, links, tops, modes[:, 0], damping)
        del links
    else:
        steps = await _jacobi(rows, scales, damping)
    prolongator = _times(
        matrix._replace(values=steps), aggregation.tentative(groups, modes), aggregates
    )
    del steps
    groups, modes = groups[halo.owned], modes[halo.owned]
    fill = np.square(np.diff(prolongator.indptr), dtype=float) @ np.diff(matrix.indptr)
    if await peer.sum(fill) > MOST_FILL * entries:
        prolongator = aggregation.tentative(groups, modes)
    restriction = prolongator.values
    if skew:
        lengths = np.diff(prolongator.indptr)
        own = prolongator.indices == groups.repeat(lengths)
        restriction = modes.repeat(lengths, axis=0) * own[:, None]
    # Rounded as the cycle will hold them, or the coarse matrix would belong to others.
    for values in (prolongator.values, restriction):
        values[:] = values.astype(np.float32)
    return Transfer(prolongator, restriction, aggregates, coarse_modes)


async def _jacobi(rows: LevelRows, scales: np.ndarray, damping: float) -> np.ndarray:
    """The entries of `I - damping / rho inv(D) A`, where rho is the largest eigenvalue."""
    halo, matrix = rows.halo, rows.matrix
    vector = np.random.default_rng(halo.layout.peer.index).standard_normal(len(scales))
    for _ in range(POWER_STEPS):
        image = scales * await _product(rows, scales * vector)
        before, after = await halo.layout.peer.sum((vector @ vector, image @ image))
        vector = image / (np.sqrt(after) or 1)
    largest = max(1.0, 1.2 * np.sqrt(after / (before or 1)))  # the steps fall short of it
    return aggregation.jacobi(*matrix, halo.owned.start, damping / largest * scales**2)


async def _skew(rows: LevelRows, scales: np.ndarray) -> float:
    """The most that a row's product with random signs differs from its column's."""
    halo, (indptr, indices, values) = rows.halo, rows.matrix
    vector = scales * np.random.default_rng(halo.layout.peer.index).choice([-1, 1], len(scales))
    arrays = values[:, 0], indices.view(np.int32), indptr.view(np.int32)
    columns = await halo.reduce(vector @ sp.csr_array(arrays, (len(scales), halo.size)))
    difference = scales * abs(await _product(rows, vector) - columns)
    return await halo.layout.peer.max(difference.max(initial=0))


async def _product(rows: LevelRows, vector: np.ndarray) -> np.ndarray:
    (indptr, indices, values), image = rows.matrix, np.empty(len(vector))
    spmv.product(indptr, indices, values.ravel(), await rows.halo.ghosted(vector), image)
    return image


def _times(left: Csr, right: Csr, columns: Layout) -> Csr:
    """Of a `right` whose columns are positions, as the product's are."""
    halo, _, local = private_halo(columns, right.indices)
    product = left.times(right._replace(indices=local), halo.size)
    return product._replace(indices=halo.positions(product.indices).astype(INDEX, copy=False))
