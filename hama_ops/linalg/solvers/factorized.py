"""`hama.factorized`: many solves with one matrix, as in time stepping."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from hama_ops.engines.dag import fuse, persist
from hama_ops.engines.vertex import Persisted, Vertex, ancestry, peak_bytes
from hama_ops.errors import HamaError, InputError
from hama_ops.linalg.direct.factors import answer_dtype, square
from hama_ops.linalg.direct.sparse_lu import SparseFactors, TooLarge
from hama_ops.linalg.equivalents import Fixed, plain
from hama_ops.linalg.krylov.measures import MIXED, subtract
from hama_ops.linalg.matrix.blocks import Block, to_dense
from hama_ops.linalg.matrix.grid import column_grid
from hama_ops.linalg.matrix.layout import BlockLayout
from hama_ops.linalg.matrix.matrix import Matrix, MatrixLike
from hama_ops.linalg.matrix.numbers import EPS
from hama_ops.linalg.matrix.reblock import every_panel, reblock
from hama_ops.linalg.matrix_free import OperatorLike
from hama_ops.linalg.operator import panels_of, row_peaks
from hama_ops.linalg.preconditioners.interface import Preconditioner
from hama_ops.linalg.properties import real_survey
from hama_ops.linalg.solvers.attempts import SolveSettings
from hama_ops.linalg.solvers.choice import prefers_lu
from hama_ops.linalg.solvers.refinement import sparse_factors
from hama_ops.linalg.solvers.solve import checked_operands, checked_settings, solve_with

SOLVES = 100  # that the set-up is expected to serve
ONE_TASK_ROWS = 1 << 18  # up to which a right-hand side travels with its task
ONE_TASK_BYTES = 1 << 26  # up to which that task also does the lazy work behind it


class _Unsure(HamaError):
    """The quick solve did not plainly pass its check."""


class Factorized:
    """A solver for one matrix, from `factorized`. Call it with each right-hand side.

    Examples
    --------
    >>> step = hama.factorized(ws.poisson(3), fixed=[0])
    >>> step(np.zeros(3), values=3.0).to_numpy().round(6)
    array([3., 2., 1.])
    """

    def __init__(self, A: Matrix, settings: SolveSettings, nullspace: Any, fixed: Any) -> None:
        self._A, self._settings, self._nullspace = A, settings, nullspace
        self._fixed = None if fixed is None else Fixed.of(A, fixed)
        self._matrix = A = self._fixed.matrix if self._fixed else A
        self._whole: tuple[Persisted, Persisted] | None = None
        usual = nullspace is None and settings.preconditioner == "auto" and not settings.atol
        if usual and A.sparse and A.dtype == float and A.shape[0] <= ONE_TASK_ROWS:
            facts, method = real_survey(A, "A", "factorized"), settings.method
            direct = prefers_lu(A, facts, SOLVES) if method == "auto" else method.endswith("lu")
            if direct and not facts.exponent:
                self._whole = _gathered(A)

    def __call__(
        self, b: MatrixLike, *, values: MatrixLike | None = None, x0: MatrixLike | None = None
    ) -> Matrix:
        """Solve A x = b, and check x as `solve` does.

        Parameters
        ----------
        b : Matrix or array
            A vector, or a matrix with a right-hand side in each column.
        values : number or array, optional
            The values of the fixed unknowns. The default is 0.
        x0 : Matrix or array, optional
            A starting guess for an iterative method.

        Returns
        -------
        Matrix
            x, on the workers.

        Raises
        ------
        NotConverged, InputError
            As `solve` does.

        Examples
        --------
        >>> hama.factorized(ws.poisson(3))([1.0, 0.0, 1.0]).to_numpy().round(6)
        array([1., 1., 1.])
        """
        if self._fixed is None:
            if values is not None:
                raise InputError("values needs fixed, the unknowns that take them")
            return self._solve(b, x0)
        A, b, guess = checked_operands(self._A, b, x0)
        load, whole = self._fixed.reduced(A, b, values)
        x = whole(
            plain(self._solve(load, None if guess is None else plain(guess) * self._fixed.free))
        )
        return A.derive(
            x.grid, "solve", b, ndim=b.ndim, labels=(A.grid.labels[1], b.grid.labels[1])
        )

    def _solve(self, b: Any, x0: Any) -> Matrix:
        if self._whole and (x := self._in_one_task(b, *self._whole)) is not None:
            return x
        operands = checked_operands(self._matrix, b, x0)
        return solve_with(*operands, self._settings, self._nullspace).x

    def _in_one_task(self, b: Any, factors: Persisted, rows: Persisted) -> Matrix | None:
        """The lazy work behind b, the substitution and its check, in one round of tasks."""
        A, size = self._matrix, self._A.shape[0]
        if not isinstance(b, Matrix | np.ndarray) or b.ndim not in (1, 2) or 0 in b.shape:
            return None
        if b.shape[0] != size or b.dtype.kind not in "fiu":
            return None
        width, sources = (*b.shape, 1)[1], [b] if isinstance(b, Matrix) else []
        if isinstance(b, np.ndarray):
            load: Any = b.reshape(size, width).astype(float)
        elif b.context is A.context and all(names is None for names in b.grid.labels):
            [load] = every_panel(reblock(b.grid, BlockLayout((0, size), (0, width))))
        else:
            return None
        rtol = self._settings.rtol or 1e-8
        step = Vertex("substitute", _checked_solve, factors, rows, load, rtol, place=factors.place)
        try:
            blocks = persist(A.context.cluster, [fuse(step) if _is_light(step) else step])
        except _Unsure:
            return None
        grid = column_grid((0, size), width, answer_dtype(A.dtype), blocks)
        settings = {"method": "sparse-lu", "rtol": rtol}
        return A.derive(
            grid, "solve", *sources, ndim=b.ndim, labels=(A.grid.labels[1], None), **settings
        )


def factorized(
    A: MatrixLike,
    *,
    rtol: float | None = None,
    atol: float = 0.0,
    method: str = "auto",
    preconditioner: str | Preconditioner | OperatorLike | None = "auto",
    near_nullspace: MatrixLike | None = None,
    nullspace: MatrixLike | None = None,
    fixed: ArrayLike | None = None,
) -> Factorized:
    """Prepare to solve A x = b for many b in turn, as in time stepping.

    Sparse LU factors or a multigrid hierarchy, whichever makes a hundred solves cheaper, stay on
    the workers.

    Parameters
    ----------
    A : Matrix, array or sparse matrix
        Square.
    rtol, atol, method, preconditioner, near_nullspace, nullspace : optional
        As for `solve`.
    fixed : array of int or bool, optional
        Unknowns with known values, which each call gives as `step(b, values=g)`.

    Returns
    -------
    Factorized
        A function `step(b)` that gives x as a Matrix.

    Raises
    ------
    InputError
        If A is not square, or a setting is wrong.

    Examples
    --------
    Ten backward Euler steps of the heat equation:

    >>> step = hama.factorized(ws.identity(3) + 0.1 * ws.poisson(3))
    >>> x = np.array([0.0, 1.0, 0.0])
    >>> for _ in range(10):
    ...     x = step(x)
    >>> x.to_numpy().round(2)
    array([0.18, 0.31, 0.18])
    """
    settings = checked_settings(rtol, atol, method, preconditioner, None, 30)
    A = square(A).persist()
    if near_nullspace is not None:  # on the workers once, and not at each step
        near_nullspace = checked_operands(A, near_nullspace, None)[1].persist()
    settings = replace(settings, near_nullspace=near_nullspace, solves=SOLVES)
    return Factorized(A, settings, nullspace, fixed)


def _gathered(A: Matrix) -> tuple[Persisted, Persisted] | None:
    """The factors, and beside them A with its rows' largest entries."""
    try:
        factors = sparse_factors(A)
    except TooLarge:
        return None
    if factors is None:
        return None
    rows = Vertex("sparse-lu", _with_peaks, panels_of(A), place=factors.place)
    return factors, persist(A.context.cluster, [rows])[0]


def _is_light(step: Vertex) -> bool:
    work = [vertex for vertex in ancestry([step]) if not isinstance(vertex, Persisted)]
    return sum(map(peak_bytes, work)) < ONE_TASK_BYTES


def _with_peaks(panels: list[Block]) -> tuple[Block, np.ndarray]:
    whole = sp.vstack(panels, format="csr") if len(panels) > 1 else panels[0]
    return whole, row_peaks(whole)


def _checked_solve(
    factors: SparseFactors, rows: tuple[Block, np.ndarray], b: Block, rtol: float
) -> np.ndarray:
    """x, if it passes in every norm of measures.py with no question of units or of rounding."""
    (matrix, peaks), b = rows, np.array(to_dense(b), float, order="C")
    x, loads, jumps = factors.solve(b), abs(b), np.zeros(b.shape[1])
    with np.errstate(all="ignore"):
        subtract(matrix, x, peaks, b, terms := loads.copy(), jumps)
        weights: list[Any] = [1.0, 1 / peaks[:, None]]
        if jumps.max() > MIXED:
            weights.append(1 / np.where(terms, terms, 1))
        floor = abs(b) + EPS * terms  # a residual can be zero by accident
        for weight in weights:
            misfit, load = (np.linalg.norm(weight * each, axis=0) for each in (floor, loads))
            if not (
                (misfit <= rtol * load) & (load < np.inf) & ((load > 0) | ~loads.any(axis=0))
            ).all():
                raise _Unsure("the answer needs refining")
    return x
