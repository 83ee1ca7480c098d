"""k-means: a cluster number for each row, and the clusters' centres.

Greedy k-means++ (Arthur and Vassilvitskii, 2007) picks the first centres, and Lloyd's iteration
moves them until

    sum of the centres' squared moves <= tol * mean variance of the columns.

An iteration sums one k x d array over the partitions; picking a centre takes three collectives.
A cluster that loses all its rows restarts at the row that is furthest from its centre. It stays
empty only if there are fewer than k distinct rows. Ties go to the lower cluster number.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer, run_loop
from hama_ops.engines.fingerprint import ITERATION_LIMIT
from hama_ops.errors import InputError, NotConverged, whole_number
from hama_ops.linalg.matrix.blocks import Block, plain, to_dense
from hama_ops.linalg.matrix.grid import column_grid
from hama_ops.linalg.matrix.labels import aligned
from hama_ops.linalg.matrix.matrix import Matrix, operands
from hama_ops.linalg.mining.points import Points, require_finite, require_points
from hama_ops.linalg.operator import panels_of

MAX_CENTRE_ENTRIES = 1 << 27


@dataclass(frozen=True, eq=False)
class Clusters:
    labels: Matrix  # each row's cluster, from 0
    centers: np.ndarray = field(repr=False)  # k x d
    sizes: np.ndarray
    inertia: float  # the sum of the rows' squared distances to their centres
    iterations: int
    converged: bool


@dataclass(frozen=True)
class _Settings:
    k: int
    height: int
    seed: int
    tol: float
    max_iterations: int = field(metadata=ITERATION_LIMIT)


def kmeans(
    matrix: Any,
    k: int,
    *,
    seed: int = 0,
    tol: float = 1e-4,
    max_iterations: int = 300,
    start: Any = None,
) -> Clusters:
    """Cluster the rows of a dense or sparse matrix. `start` replaces the seeded first centres.

    With `tol=0` it goes on until no row changes its cluster.

    >>> hama.kmeans([[0, 0], [0, 2], [9, 0]], 2, start=[[0, 0], [9, 9]]).centers.tolist()
    [[0.0, 1.0], [9.0, 0.0]]
    """
    [matrix] = operands(matrix)
    require_points(matrix, "kmeans")
    (height, width), k = matrix.shape, whole_number("k", k, least=1)
    if k > height or not width:
        raise InputError(f"{height} rows of {width} columns cannot make {k} clusters")
    if k * width > MAX_CENTRE_ENTRIES:
        raise InputError(
            f"{k} centres of {width} columns are more than the {MAX_CENTRE_ENTRIES:,} entries "
            "that each partition may hold: lower k, or reduce the columns with hama.svd"
        )
    if not (isinstance(tol, Real) and 0 <= float(tol) < math.inf):
        raise InputError(f"tol must be a number, 0 or more, not {tol!r}")
    limit = whole_number("max_iterations", max_iterations)
    settings = _Settings(k, height, whole_number("seed", seed), float(tol), limit)
    start = None if start is None else _first_centres(matrix, start, k)

    arguments = [(settings, panel, start) for panel in panels_of(matrix)]
    finished = run_loop(matrix.context.cluster, "kmeans", _cluster, arguments)
    grid = column_grid(matrix.grid.layout.rows, 1, np.dtype(np.int64), finished.kept)
    labels = matrix.derive(
        grid, "kmeans", ndim=1, labels=(matrix.grid.labels[0], None), k=k, seed=seed
    )
    centres, *figures = finished.told[0]
    dtype = np.float32 if matrix.dtype == np.float32 else np.float64
    result = Clusters(labels, centres.astype(dtype), *figures)
    if not result.converged:
        advice = "raise max_iterations or tol"
        raise NotConverged(f"k-means still moves after {limit} iterations: {advice}", result)
    return result


def _first_centres(matrix: Matrix, start: Any, k: int) -> np.ndarray:
    _, start = operands(matrix, start)
    require_points(start, "start")
    if start.shape != (k, matrix.shape[1]):
        raise InputError(f"start must be {k} x {matrix.shape[1]}, and is {start.describe()}")
    start = start.derive(aligned(start.grid, 1, matrix.grid.labels[1]), "reindex")
    require_finite(centres := start.to_numpy().astype(np.float64))
    return centres


async def _cluster(peer: Peer, settings: _Settings, panel: Block, start: Block) -> Outcome:
    points, k = await Points.of(peer, panel, settings.height), settings.k
    variance = await peer.sum(points.squares.sum()) / (settings.height * panel.shape[1])
    state = peer.restored
    if state is None:
        if start is None:
            centres = await _seed(peer, points, settings)
        else:
            centres = np.ldexp(start, -points.exponent)
        state = {"centres": centres, "iterations": 0}
    centres, iterations = plain(state["centres"]), state["iterations"]
    calm = 0  # iterations in a row that met the tolerance

    while True:
        labels = points.nearest(centres)
        sums, sizes = await peer.sum(points.totals(labels, k))
        # An empty cluster gets one more iteration, to restart in.
        if calm > (not sizes.all()) or iterations >= settings.max_iterations:
            break
        moved = np.where(sizes[:, None], sums / np.maximum(sizes, 1)[:, None], centres)
        if len(empty := np.flatnonzero(sizes == 0)):
            strays = await _furthest(peer, points, points.errors(moved, labels), len(empty))
            moved[empty[: len(strays)]] = strays
        shift = float(np.sum((moved - centres) ** 2))
        centres, iterations = moved, iterations + 1
        calm = calm + 1 if shift <= settings.tol * variance else 0
        if not calm:
            state = {"centres": centres, "iterations": iterations}
            spent = iterations == settings.max_iterations  # a higher limit goes on from here
            await peer.tick(state, None, final=spent, iteration=iterations)

    inertia = await peer.sum(points.errors(centres, labels).sum())
    with np.errstate(over="ignore"):
        inertia = float(np.ldexp(inertia, 2 * points.exponent))
    centres = np.ldexp(centres, points.exponent)
    told = centres, sizes, inertia, iterations, calm > 0
    return Outcome(labels[:, None], None if peer.index else told)


async def _seed(peer: Peer, points: Points, settings: _Settings) -> np.ndarray:
    """Each next centre is the best of a few rows, drawn in proportion to squared distance."""
    random = np.random.default_rng(settings.seed)
    centres = [(await _draw(peer, points, np.ones(len(points.squares)), random.random(1)))[0]]
    closest = points.distances(np.array(centres))[0]
    while len(centres) < settings.k:
        draws = random.random(2 + int(math.log(settings.k)))
        candidates = await _draw(peer, points, closest, draws)
        distances = points.distances(candidates)
        np.minimum(distances, closest, out=distances)
        best = np.argmin(await peer.sum(distances.sum(axis=1)))
        centres.append(candidates[best])
        closest = distances[best]
        await peer.tick(None, None, centres=len(centres))
    return np.array(centres)


async def _draw(peer: Peer, points: Points, weights: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """The rows at these fractions of the whole matrix's running weight."""
    running = np.cumsum(weights)
    ends = np.cumsum([0, *await peer.all_gather(float(running[-1]))])
    targets = draws * ends[-1]
    mine = np.searchsorted(ends[1:-1], targets, "right") == peer.index
    chosen = np.searchsorted(running[:-1], targets[mine] - ends[peer.index], "right")
    rows = np.empty((len(draws), points.rows.shape[1]))
    for where, found in await peer.all_gather((mine, points.rows[chosen])):
        rows[where] = to_dense(found)
    return rows


async def _furthest(peer: Peer, points: Points, errors: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` rows that lie furthest from their centres, by more than rounding."""
    order = np.argsort(-errors, kind="stable")[:count]
    rows = to_dense(points.rows[order]).astype(np.float64)
    apart = errors[order] > rows**2 @ np.where(points.gappy, 1e-13, 1e-26)
    offers = await peer.all_gather((errors[order][apart], rows[apart]))
    errors, rows = map(np.concatenate, zip(*offers, strict=True))
    return rows[np.argsort(-errors, kind="stable")[:count]]
