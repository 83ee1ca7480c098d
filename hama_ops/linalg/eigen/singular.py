"""`hama.svd`: the largest singular values with their vectors, and principal components."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hama_ops.engines.bsp import run_loop
from hama_ops.engines.context import Context
from hama_ops.engines.dag import persist
from hama_ops.engines.stages import pick
from hama_ops.errors import InputError
from hama_ops.linalg.direct.factors import answer_dtype, require_memory
from hama_ops.linalg.direct.scaling import shifted
from hama_ops.linalg.eigen.stopping import Goal
from hama_ops.linalg.eigen.tall import Sides
from hama_ops.linalg.eigen.triplets import find_triplets
from hama_ops.linalg.eigen.two_sided import BLOCKS, block_width
from hama_ops.linalg.matrix.grid import column_grid
from hama_ops.linalg.matrix.layout import BlockLayout, Splits, choose_layout
from hama_ops.linalg.matrix.matrix import Matrix, MatrixLike, operands
from hama_ops.linalg.matrix.reblock import every_panel, reblock, transpose
from hama_ops.linalg.models import load_matrices, save_model, with_columns
from hama_ops.linalg.operator import panels_of
from hama_ops.storage import Lineage, Reading, Version

WHOLE_SHARE = 4  # a partition with so many entries for each column may hold whole vectors
ARRAYS = "s", "residuals", "explained_variance", "explained_variance_ratio"


@dataclass(frozen=True, eq=False)
class SingularTriplets:
    """The result of `svd`. It unpacks as `u, s, vt`.

    `u * s @ vt` is the best approximation of its rank to A, or to `A - mean` if that was centred.

    Attributes
    ----------
    u, v : Matrix
        The left and the right vectors, as columns, under the labels of A's rows and columns.
    s : numpy.ndarray
        The values, falling.
    residuals : numpy.ndarray
        For each triplet, the larger of `norm(A v - s u)` and `norm(A.T u - s v)`.
    explained_variance, explained_variance_ratio : numpy.ndarray
        The sample variance of A's rows along each right vector, and its share of their whole
        variance.
    mean : Matrix or None
        With `center=True`, the vector of the columns' means.
    iterations : int
        How many it took.
    history : list of float
        The worst relative residual, at each iteration.
    reason : str or None
        Why the search failed, if it did.

    Examples
    --------
    >>> u, s, vt = hama.svd(np.diag([3.0, 2.0, 1.0]), k=2)
    >>> s.round(6), vt.shape
    (array([3., 2.]), (2, 3))
    """

    u: Matrix
    s: np.ndarray
    v: Matrix
    residuals: np.ndarray
    explained_variance: np.ndarray = field(repr=False)
    explained_variance_ratio: np.ndarray = field(repr=False)
    mean: Matrix | None = field(repr=False)
    iterations: int
    history: list[float] = field(repr=False)
    reason: str | None = None

    @property
    def vt(self) -> Matrix:
        """The right vectors, as rows."""
        return self.v.T

    @property
    def converged(self) -> bool:
        """Whether every triplet meets the tolerance."""
        return self.reason is None

    @property
    def lineage(self) -> Lineage:
        """What made the triplets, as the store records it."""
        return self.v.lineage

    def __iter__(self) -> Iterator[Any]:
        return iter((self.u, self.s, self.vt))

    def transform(self, matrix: MatrixLike) -> Matrix:
        """Give rows their coordinates along the right vectors. For A itself they are `u * s`.

        Parameters
        ----------
        matrix : Matrix or array
            Rows with A's columns, which are matched by label if both have labels. A sparse matrix
            may lack some labels.

        Returns
        -------
        Matrix
            The lazy, dense `(matrix - mean) @ v`, under the rows' labels.

        Raises
        ------
        InputError
            If the columns do not fit.

        Examples
        --------
        >>> line = hama.svd([[1, 0], [3, 0], [5, 0]], 1, center=True)
        >>> line.transform([[7, 2]]).to_numpy().round(6)
        array([[4.]])
        """
        v, rows = operands(self.v, matrix)
        rows = with_columns(rows, v.grid.labels[0], v.shape[0])
        if self.mean is None:
            scores = rows @ v
        elif rows.sparse:
            scores = rows @ v - self.mean @ v
        else:
            scores = (rows - self.mean) @ v
        return rows.derive(scores.grid, "transform", v)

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
        >>> version = hama.svd([[3, 0], [0, 4]], 1).save("factors")
        >>> ws.load("factors").s
        array([4.])
        """
        matrices = {"v": self.v, "u": self.u} | ({} if self.mean is None else {"mean": self.mean})
        figures = {key: getattr(self, key) for key in (*ARRAYS, "iterations", "history", "reason")}
        return save_model("svd", name, purpose, matrices, figures)


def load_triplets(context: Context, reading: Reading, lineage: Lineage) -> SingularTriplets:
    fields = {"mean": None, **load_matrices(context, reading, lineage)}
    figures = reading.version.meta["figures"]
    arrays = {key: np.array(figures[key]) for key in ARRAYS}
    arrays["s"] = arrays["s"].astype(reading.version.meta["matrices"]["v"]["dtype"])
    return SingularTriplets(**fields | figures | arrays)


def svd(
    A: MatrixLike,
    k: int | None = None,
    *,
    center: bool = False,
    tol: float | None = None,
    max_iterations: int = 2000,
    seed: int = 0,
) -> SingularTriplets:
    """Find the largest singular values and their vectors.

    Parameters
    ----------
    A : Matrix or array
        Real, and dense or sparse.
    k : int, optional
        How many, up to 1000. By default 6, or all if there are fewer.
    center : bool
        Subtract each column's mean first, which gives principal components. A sparse matrix stays
        sparse, and the entries that it does not store count as zeros.
    tol : float, optional
        Each triplet's residuals are at most `tol` times its value, or down to the rounding of the
        largest value. By default 1e-8, or 1e-5 for float32.
    max_iterations : int
        Give up after this many.
    seed : int
        Chooses the random start.

    Returns
    -------
    SingularTriplets
        In float32 if A is, and else in float64.

    Raises
    ------
    NotConverged
        If the tolerance is not met. Its `result` holds the triplets so far.
    InputError
        If A holds NaN or infinity, or the workers could not hold the vectors.

    Examples
    --------
    >>> u, s, vt = hama.svd([[3, 0], [0, 4], [0, 0]])
    >>> s
    array([4., 3.])
    >>> hama.svd([[0, 0], [4, 0], [0, 2], [4, 2]], center=True).explained_variance_ratio.round(6)
    array([0.8, 0.2])
    """
    [A] = operands(A)
    if A.ndim != 2 or A.dtype.kind == "c":
        raise InputError(f"svd takes a real matrix, and A is {A.describe()}")
    if not isinstance(center, bool | np.bool_):
        raise InputError(f"center must be True or False, not {center!r}")
    dtype, cluster = answer_dtype(A.dtype), A.context.cluster
    tol = (1e-5 if dtype == np.float32 else 1e-8) if tol is None else tol
    goal = Goal.of(min(6, *A.shape) if k is None else k, min(A.shape), tol, seed, max_iterations)
    vectors = min(BLOCKS * block_width(goal.count), *A.shape)
    require_memory(A, 2 * 8 * sum(A.shape) * vectors, f"{goal.count} singular triplets")
    long, short, entries, panels = A.cached("svd panels", lambda: _panels(A))
    sides = Sides(long, short, entries, A.shape[0] < A.shape[1], bool(center))
    finished = run_loop(cluster, "svd", find_triplets, [(goal, sides, dtype, *p) for p in panels])

    parts = 2 + sides.centred
    kept = persist(cluster, [pick(own, i) for own in finished.kept for i in range(parts)], "svd")
    rows, columns = (short, long) if sides.flipped else (long, short)

    def part(index: int, name: str) -> Matrix:
        axis, ndim = min(index, 1), 1 if name == "mean" else 2
        width = goal.count if ndim == 2 else 1
        grid = column_grid((rows, columns)[axis], width, dtype, kept[index::parts])
        settings: dict[str, Any] = {"k": goal.count, "center": sides.centred, "factor": name}
        return A.derive(grid, "svd", ndim=ndim, labels=(A.grid.labels[axis], None), **settings)

    verdict, squares, spread, exponent = finished.told[0]
    with np.errstate(over="ignore"):
        variances = np.ldexp(squares / max(1, sides.samples - 1), -2 * exponent)
    result = SingularTriplets(
        part(0, "u"),
        verdict.unscaled(exponent, dtype),
        part(1, "v"),
        shifted(verdict.residuals, -exponent),
        variances,
        np.minimum(squares / spread, 1) if spread else np.zeros(goal.count),
        part(2, "mean") if center else None,
        len(verdict.history) - 1,
        verdict.history,
        verdict.reason,
    )
    goal.require(result, "svd")
    return result


def _panels(A: Matrix) -> tuple[Splits, Splits, int, list[tuple[Any, Any]]]:
    """The splits of the long and the short side, the entries, and what each partition is given."""
    tall = A.persist() if A.sparse else A  # its entries are then counted
    grid, entries = tall.grid, sum(tall.grid.entries.values())
    if A.shape[0] < A.shape[1]:
        tall = tall.T
        if not A.sparse:
            count = choose_layout(tall.grid.shape, False, shrink=A.context.shrink).counts[0]
            tall = tall.reblock(partitions=max(count, A.partitions))
    else:
        grid = transpose(grid) if A.sparse else grid
    (height, width), count = tall.shape, tall.partitions
    short = tuple(width * p // count for p in range(count + 1))
    transposes: list[Any] = [None] * count
    if A.sparse and count > 1 and WHOLE_SHARE * count * width > entries:
        other = reblock(grid, BlockLayout(short, (0, height)))
        transposes = persist(A.context.cluster, every_panel(other))
    pairs = list(zip(panels_of(tall), transposes, strict=True))
    return tall.grid.layout.rows, short, entries, pairs
