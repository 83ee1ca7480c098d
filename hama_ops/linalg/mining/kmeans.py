"""k-means: a cluster number for each row, and the clusters' centres.

Lloyd's iteration moves the first centres until

    sum of the centres' squared moves <= tol * mean variance of the columns.

An iteration sums one k x d array over the partitions. A cluster that loses all its rows restarts at
the row that is furthest from its centre. It stays empty only if there are fewer than k distinct
rows. Ties go to the lower cluster number.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer, run_loop
from hama_ops.engines.context import Context
from hama_ops.engines.dag import scatter
from hama_ops.engines.fingerprint import ITERATION_LIMIT
from hama_ops.engines.vertex import Vertex
from hama_ops.errors import InputError, NotConverged, whole_number
from hama_ops.linalg.eigen.basis import shared_sum, squares
from hama_ops.linalg.eigen.stopping import safe_exponent
from hama_ops.linalg.matrix.blocks import Block, plain, to_dense
from hama_ops.linalg.matrix.grid import column_grid
from hama_ops.linalg.matrix.labels import aligned
from hama_ops.linalg.matrix.matrix import Matrix, MatrixLike, operands
from hama_ops.linalg.matrix.numbers import peak
from hama_ops.linalg.matrix.reblock import every_panel, reblock
from hama_ops.linalg.mining.nearest import Centres, Nearest
from hama_ops.linalg.mining.points import Points, require_finite, require_points
from hama_ops.linalg.mining.seeding import first_centres
from hama_ops.linalg.models import load_matrices, save_model, with_columns
from hama_ops.linalg.operator import panels_of
from hama_ops.storage import Lineage, Reading, Version

MAX_CENTRE_ENTRIES = 1 << 27
FIGURES = "sizes", "inertia", "iterations", "converged"


@dataclass(frozen=True, eq=False)
class Clusters:
    """The result of `kmeans`.

    Attributes
    ----------
    labels : Matrix
        A vector of each row's cluster, from 0, under the rows' labels.
    centers : numpy.ndarray
        A row for each cluster.
    sizes : numpy.ndarray
        The number of rows in each cluster.
    inertia : float
        The sum of the rows' squared distances to their centres.
    iterations : int
        How many it took.
    converged : bool
        False only in the `result` of a `NotConverged`.

    Examples
    --------
    >>> hama.kmeans([[0.0, 0.0], [0.0, 2.0], [9.0, 0.0]], 2, start=[[0, 0], [9, 9]]).sizes
    array([2, 1])
    """

    labels: Matrix
    centers: np.ndarray = field(repr=False)
    sizes: np.ndarray
    inertia: float
    iterations: int
    converged: bool
    _columns: Any = field(repr=False)  # their labels

    @property
    def lineage(self) -> Lineage:
        """What made the clusters, as the store records it."""
        return self.labels.lineage

    def predict(self, matrix: MatrixLike) -> Matrix:
        """Find the nearest centre of each row. Ties go to the lower one.

        Parameters
        ----------
        matrix : Matrix or array
            Rows with the columns that were clustered, which are matched by label if both have
            labels. A sparse matrix may lack some labels.

        Returns
        -------
        Matrix
            A vector of cluster numbers that stays on the workers, under the rows' labels.

        Raises
        ------
        InputError
            If the columns do not fit, or a row holds NaN or infinity.

        Examples
        --------
        >>> found = hama.kmeans([[0], [1], [9]], 2, start=[[0], [9]])
        >>> found.predict([[7], [2]]).to_numpy()
        array([1, 0])
        """
        own, rows = operands(self.labels, matrix)
        rows = with_columns(rows, self._columns, self.centers.shape[1])
        [centres] = scatter(rows.context.cluster, "centres", [self.centers.astype(np.float64)])
        found = [
            Vertex("predict", _predict, panel, centres, place=panel.place)
            for panel in every_panel(reblock(rows.grid, rows.grid.layout.panels()))
        ]
        return _as_labels(rows, found, "predict", own).persist()

    def save(self, name: str, purpose: str = "") -> Version:
        """Publish all of this as the next version of a name, which `ws.load` opens.

        Parameters
        ----------
        name : str
            The name in the workspace's store.
        purpose : str
            Free text that is kept with the version.

        Returns
        -------
        Version

        Examples
        --------
        >>> version = hama.kmeans([[0], [1], [9]], 2, start=[[0], [9]]).save("segments")
        >>> ws.load("segments").centers.tolist()
        [[0.5], [9.0]]
        """
        _, centres = operands(self.labels, self.centers)
        centres = centres.derive(centres.grid, "centres", labels=(None, self._columns))
        figures = {key: getattr(self, key) for key in FIGURES}
        matrices = {"labels": self.labels, "centers": centres}
        return save_model("kmeans", name, purpose, matrices, figures)


def load_clusters(context: Context, reading: Reading, lineage: Lineage) -> Clusters:
    parts = load_matrices(context, reading, lineage)
    sizes, inertia, iterations, converged = map(reading.version.meta["figures"].get, FIGURES)
    labels, centres = parts["labels"], parts["centers"]
    figures = np.array(sizes), inertia, iterations, converged
    return Clusters(labels, centres.to_numpy(), *figures, centres.grid.labels[1])


@dataclass(frozen=True)
class _Settings:
    k: int
    height: int
    seed: int
    tol: float
    dtype: np.dtype
    max_iterations: int = field(metadata=ITERATION_LIMIT)


def kmeans(
    matrix: MatrixLike,
    k: int,
    *,
    seed: int = 0,
    tol: float = 1e-4,
    max_iterations: int = 300,
    start: MatrixLike | None = None,
) -> Clusters:
    """Cluster the rows of a matrix.

    Parameters
    ----------
    matrix : Matrix or array
        Real, and dense or sparse.
    k : int
        The number of clusters.
    seed : int
        Chooses the first centres.
    tol : float
        Stop when the centres' squared moves add up to at most this times the columns' mean
        variance. With 0, stop when no row changes its cluster.
    max_iterations : int
        Give up after this many.
    start : Matrix or array, optional
        The first centres, in place of seeded ones. Labelled columns are matched by label.

    Returns
    -------
    Clusters

    Raises
    ------
    NotConverged
        If the centres still move at the limit. Its `result` holds the clusters so far.
    InputError
        If there are fewer than `k` rows, or one holds NaN or infinity.

    Examples
    --------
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
    dtype = np.dtype(np.float32 if matrix.dtype == np.float32 else np.float64)
    settings = _Settings(k, height, whole_number("seed", seed), float(tol), dtype, limit)
    given = None if start is None else _given_centres(matrix, start, k)

    arguments = [(settings, panel, given) for panel in panels_of(matrix)]
    finished = run_loop(matrix.context.cluster, "kmeans", _cluster, arguments)
    labels = _as_labels(matrix, finished.kept, "kmeans", k=k, seed=seed)
    result = Clusters(labels, *finished.told[0], matrix.grid.labels[1])
    if not result.converged:
        advice = "raise max_iterations or tol"
        raise NotConverged(f"k-means still moves after {limit} iterations: {advice}", result)
    return result


def _as_labels(
    rows: Matrix, panels: Any, operation: str, *others: Matrix, **settings: Any
) -> Matrix:
    grid = column_grid(rows.grid.layout.rows, 1, np.dtype(np.int64), panels)
    grid = replace(grid, labels=(rows.grid.labels[0], None))
    return rows.derive(grid, operation, *others, ndim=1, **settings)


def _given_centres(matrix: Matrix, start: Any, k: int) -> np.ndarray:
    _, start = operands(matrix, start)
    require_points(start, "start")
    if start.shape != (k, matrix.shape[1]):
        raise InputError(f"start must be {k} x {matrix.shape[1]}, and is {start.describe()}")
    start = start.derive(aligned(start.grid, 1, matrix.grid.labels[1]), "reindex")
    require_finite(centres := start.to_numpy().astype(np.float64))
    return centres


def _exponent(largest: float) -> int:
    require_finite(np.array([largest]))
    return safe_exponent(largest)


def _predict(panel: Block, centres: np.ndarray) -> np.ndarray:
    exponent = _exponent(float(np.maximum(peak(panel), peak(centres))))
    nearest = Nearest(points := Points(panel, exponent), len(centres))
    nearest.update(Centres.first(np.ldexp(centres, exponent), points.sparse))
    return nearest.labels.astype(np.int64)[:, None]


async def _cluster(peer: Peer, settings: _Settings, panel: Block, start: Block) -> Outcome:
    k, height, exponent = settings.k, settings.height, _exponent(await peer.max(peak(panel)))
    points = Points(panel, exponent)
    points.gappy = await peer.max(points.gappy)
    spreads = points.errors(await peer.sum(points.total()) / height)
    variance = await peer.sum(spreads.sum()) / (height * points.width)
    nearest = Nearest(points, k)
    if state := peer.restored:
        start = plain(state["centres"])
    elif start is None:
        start = await first_centres(peer, nearest, spreads, height, settings.seed)
    else:
        start = np.ldexp(start, exponent)
    del spreads
    centres, moves = await peer.shared(partial(Centres.first, start, points.sparse)), None
    iterations = state["iterations"] if state else 0
    own = np.zeros((k, points.width)), np.zeros(k, np.int64)
    calm = 0  # iterations in a row that met the tolerance

    def step(sums: np.ndarray, sizes: np.ndarray, strays: Any) -> tuple[Centres, np.ndarray]:
        values, empty = sums / np.maximum(sizes, 1)[:, None], np.flatnonzero(sizes == 0)
        values[empty] = centres.values[empty]
        if strays is not None:
            values[empty[: len(strays)]] = strays
        if settings.dtype == np.float32:  # so that the labels are those of the centres as returned
            values = _scaled(_scaled(values, -exponent).astype(np.float32), exponent)
        return Centres(values, centres.origin), np.sqrt(squares((values - centres.values).T))

    while True:
        nearest.update(centres, moves)
        points.add_up(nearest.labels, nearest.changed, *own)
        nearest.changed[:] = False
        sums, sizes = await shared_sum(peer, own[0].copy(), own[1].copy())
        # An empty cluster gets one more iteration, to restart in.
        if calm > (not sizes.all()) or iterations >= settings.max_iterations:
            break
        strays = None
        if empty := np.count_nonzero(sizes == 0):
            errors = points.errors(sums / np.maximum(sizes, 1)[:, None], nearest.labels)
            strays = await _furthest(peer, points, errors, int(empty))
        centres, moves = await peer.shared(partial(step, sums, sizes, strays))
        iterations += 1
        calm = calm + 1 if moves @ moves <= settings.tol * variance else 0
        if not calm:
            state = {"centres": centres.values, "iterations": iterations}
            spent = iterations == settings.max_iterations  # a higher limit goes on from here
            await peer.tick(state, None, final=spent, iteration=iterations)

    inertia = await peer.sum(points.errors(centres.values, nearest.labels).sum())
    kept = nearest.labels.astype(np.int64)[:, None]
    if peer.index:
        return Outcome(kept)
    with np.errstate(over="ignore"):
        inertia = float(np.ldexp(inertia, -2 * exponent))
    values = _scaled(centres.values, -exponent).astype(settings.dtype)
    return Outcome(kept, (values, np.array(sizes), inertia, iterations, calm > 0))


def _scaled(values: np.ndarray, exponent: int) -> np.ndarray:
    return np.ldexp(values, exponent, dtype=np.float64) if exponent else plain(values, np.float64)


async def _furthest(peer: Peer, points: Points, errors: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` rows that lie furthest from their centres, by more than rounding."""
    order = np.argsort(-errors, kind="stable")[:count]
    rows = to_dense(points.rows[order]).astype(np.float64)
    apart = errors[order] > rows**2 @ np.where(points.gappy, 1e-13, 1e-26)
    offers = await peer.all_gather((errors[order][apart], rows[apart]))
    errors, rows = map(np.concatenate, zip(*offers, strict=True))
    return rows[np.argsort(-errors, kind="stable")[:count]]
