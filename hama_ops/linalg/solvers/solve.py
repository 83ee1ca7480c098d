"""`hama.solve`: checks its arguments, and brings a system into the form that the methods take."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hama_ops.engines.bsp import run_loop
from hama_ops.engines.dry_run import preparing
from hama_ops.errors import InputError, NotConverged, positive_number, whole_number
from hama_ops.linalg.direct.factors import answer_dtype, square
from hama_ops.linalg.equivalents import Fixed, plain, real_form, real_modes, to_complex, to_real
from hama_ops.linalg.matrix.composing import block_array
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.layout import BlockLayout, even_splits, partition_count
from hama_ops.linalg.matrix.matrix import Matrix, MatrixLike, operands, size_of, split_like
from hama_ops.linalg.matrix.numbers import EPS, not_finite
from hama_ops.linalg.matrix_free import OperatorLike, is_matrix_free, matrix_free, probe
from hama_ops.linalg.preconditioners.custom import from_inverse
from hama_ops.linalg.preconditioners.interface import Preconditioner
from hama_ops.linalg.properties import SYMMETRY_EPSILONS, UNEVEN, Survey, real_survey
from hama_ops.linalg.solvers.attempts import (
    ITERATIVE,
    LEAST_SQUARES,
    SYMMETRIC,
    Attempts,
    SolveSettings,
)
from hama_ops.linalg.solvers.nullspace import solve_singular
from hama_ops.linalg.solvers.refinement import DIRECT
from hama_ops.linalg.solvers.solution import Solution, mapped, misfits
from hama_ops.linalg.solvers.weighted import refit

PRECONDITIONERS = (
    "auto",
    "none",
    "jacobi",
    "amg",
    "fieldsplit",
    "block-jacobi",
    "block-jacobi-exact",
)


def solve(
    A: OperatorLike,
    b: MatrixLike,
    *,
    rtol: float | None = None,
    atol: float = 0.0,
    method: str = "auto",
    preconditioner: str | Preconditioner | OperatorLike | None = "auto",
    x0: MatrixLike | None = None,
    max_iterations: int | None = None,
    restart: int = 30,
    near_nullspace: MatrixLike | None = None,
    nullspace: MatrixLike | None = None,
    fixed: ArrayLike | None = None,
    values: MatrixLike | None = None,
) -> Solution:
    """Solve A x = b, by least squares if A is not square, and check the answer.

    Parameters
    ----------
    A : Matrix, array, sparse matrix, LinearOperator or MatrixFree
        Real or complex. A Matrix keeps its factors and hierarchies for the next solve.
    b : Matrix or array
        A vector, or a matrix with a right-hand side in each column.
    rtol, atol : float
        Each column must reach ``norm(b - A x) <= rtol * norm(b)``, also with each row divided by
        its largest entry, or else ``norm(b - A x) <= atol``. `rtol` is 1e-8 by default, or 1e-5
        where A and b, and therefore x, are in single precision.
    method : str
        "cg", "minres", "gmres", "bicgstab", "lsqr", "cholesky", "lu", "sparse-lu", "qr", "cramer",
        or "auto", which chooses from the matrix and tries others if the first one fails.
    preconditioner : str, Preconditioner, matrix, LinearOperator, MatrixFree or None
        "jacobi", "amg", "fieldsplit", "block-jacobi" or "block-jacobi-exact"; a result of the
        function of that name; or an approximate inverse of A. "auto" chooses by expected cost.
    x0 : Matrix or array, optional
        A starting guess.
    max_iterations : int, optional
        For all methods together. Without it, an iteration gives up when it makes no progress, and
        at the latest after ten times as many steps as x has entries, or 1000.
    restart : int
        The length of GMRES's cycle.
    near_nullspace : Matrix or array, optional
        For multigrid: columns that A maps to almost zero, such as the rigid-body modes.
    nullspace : Matrix or array, optional
        Columns that span the null space of a singular A. x is then orthogonal to them.
    fixed : array of int or bool, optional
        Unknowns with known values (Dirichlet conditions). Their equations are left out.
    values : number or array, optional
        One for each of `fixed`, or for every unknown. The default is 0.

    Returns
    -------
    Solution
        Its `x` is a Matrix on the workers, with the shape of b if A is square.

    Raises
    ------
    NotConverged
        With the best Solution as its `result`.
    InputError
        For NaN or infinity, and for shapes or settings that do not fit.

    Examples
    --------
    >>> s = hama.solve([[4.0, 1.0], [1.0, 3.0]], [5.0, 4.0])
    >>> s.method, s.x.to_numpy().round(6)
    ('cholesky', array([1., 1.]))

    A rod with its ends held at 0 and at 100 degrees:

    >>> s = hama.solve(ws.poisson(5), np.zeros(5), fixed=[0, 4], values=[0.0, 100.0])
    >>> s.x.to_numpy().round(6)
    array([  0.,  25.,  50.,  75., 100.])
    """
    settings = checked_settings(rtol, atol, method, preconditioner, max_iterations, restart)
    settings = replace(settings, near_nullspace=near_nullspace)
    if values is not None and fixed is None:
        raise InputError("values needs fixed, the unknowns that take them")
    if is_matrix_free(A):
        if any(given is not None for given in (fixed, nullspace, near_nullspace)):
            raise InputError("fixed, nullspace and near_nullspace need the entries of A")
        return _solve_matrix_free(A, b, x0, settings)
    A, b, guess = checked_operands(A, b, x0)
    # Checked now, and not only once a model is large enough for multigrid.
    if (rows := getattr(near_nullspace, "shape", A.shape)[:1]) != A.shape[:1]:
        raise InputError(
            f"near_nullspace must have A's {A.shape[0]} rows, and its shape starts {rows}"
        )
    return solve_with(A, b, guess, settings, nullspace, fixed, values)


def checked_settings(
    rtol: Any, atol: Any, method: Any, preconditioner: Any, max_iterations: Any, restart: Any
) -> SolveSettings:
    if preconditioner is None or isinstance(preconditioner, str):
        given = "none" if preconditioner is None else preconditioner
        preconditioner = _one_of("preconditioner", given, PRECONDITIONERS)
    if not (isinstance(atol, Real) and 0 <= float(atol) < math.inf):
        raise InputError(f"atol must be a number from 0 up, not {atol!r}")
    return SolveSettings(
        None if rtol is None else positive_number("rtol", rtol),
        float(atol),
        _one_of("method", method, ("auto", *ITERATIVE, *DIRECT)),
        preconditioner,
        None if max_iterations is None else whole_number("max_iterations", max_iterations),
        whole_number("restart", restart, least=1),
    )


def solve_with(
    A: Matrix,
    b: Matrix,
    guess: Matrix | None,
    settings: SolveSettings,
    nullspace: Any = None,
    fixed: Any = None,
    values: Any = None,
) -> Solution:
    """Of operands that are cut alike."""
    if fixed is not None:
        return _solve_fixed(square(A), b, guess, settings, nullspace, fixed, values)
    if any(given is not None and given.dtype.kind == "c" for given in (A, b, guess)):
        return _solve_complex(A, b, guess, settings, nullspace)
    if nullspace is not None:
        return solve_singular(square(A), b, guess, settings, nullspace, _solve_real)
    return _solve_real(A, b, guess, settings)


def _solve_real(A: Matrix, b: Matrix, guess: Matrix | None, settings: SolveSettings) -> Solution:
    b, facts = split_like(A, b, "b"), real_survey(A, "A", "solve")
    guess = None if guess is None else split_like(A, guess, "x0", axis=1)
    attempts = Attempts(A, b, guess, facts, _fitted(A, facts, settings))
    fitting = settings.method in LEAST_SQUARES or A.shape[0] != A.shape[1]
    weighted = fitting and facts.largest > UNEVEN * facts.faintest_row  # rows could hide others
    try:
        result, verdict = attempts.first_success()
    except NotConverged as error:
        if settings.limit is not None or not weighted:
            raise
        return refit(A, b, error.result, attempts.problem.rtol, solve)
    return (
        refit(A, b, result, attempts.problem.rtol, solve)
        if weighted and not verdict.fits
        else result
    )


def _solve_fixed(
    A: Matrix,
    b: Matrix,
    guess: Matrix | None,
    settings: SolveSettings,
    nullspace: Any,
    fixed: Any,
    values: Any,
) -> Solution:
    held = Fixed.of(A, fixed)
    load, whole = held.reduced(A, b, values)
    guess = None if guess is None else plain(guess) * held.free
    return mapped(partial(solve_with, held.matrix, load, guess, settings, nullspace), whole, A, b)


def _solve_complex(
    A: Matrix, b: Matrix, guess: Matrix | None, settings: SolveSettings, nullspace: Any
) -> Solution:
    dtype, width = np.result_type(answer_dtype(A.dtype, b.dtype), np.complex64), b.grid.shape[1]
    load, start = (None if v is None else plain(v).astype(dtype) for v in (b, guess))
    assert load is not None
    if A.dtype.kind != "c":  # the real and the imaginary parts are solved for side by side
        load, start = (
            None if v is None else block_array([[v.real, v.imag]]) for v in (load, start)
        )
        settings = replace(settings, atol=settings.atol / 2)
        run = partial(solve_with, A, split_like(A, load, "b"), start, settings, nullspace)
        found = mapped(run, lambda x: x[:, :width] + 1j * x[:, width:], A, b)
        return replace(found, residual=float(misfits(A, b, found.x).max()))
    form = real_form(A)
    load = to_real(split_like(A, load * form.turns, "b"))
    start = None if start is None else to_real(start)
    if settings.near_nullspace is not None:
        settings = replace(settings, near_nullspace=real_modes(A, settings.near_nullspace))
    nullspace = None if nullspace is None else real_modes(A, nullspace, "nullspace")
    run = partial(solve_with, form.matrix, load, start, settings, nullspace)
    return mapped(run, to_complex, A, b)


def _solve_matrix_free(given: Any, b: Any, x0: Any, settings: SolveSettings) -> Solution:
    operator, chosen = matrix_free(given), settings.preconditioner
    if settings.method in (*DIRECT, "lsqr") or (
        isinstance(chosen, str) and chosen not in ("auto", "none")
    ):
        raise InputError(
            "a matrix-free A takes cg, minres, gmres or bicgstab, and a preconditioner that is "
            "given as an object, such as hama.amg of a matrix that is close to A"
        )
    [load] = operands(b)
    count = partition_count(10 * operator.size, operator.partitions)
    splits = (
        chosen.splits if isinstance(chosen, Preconditioner) else even_splits(operator.size, count)
    )
    if splits[-1] != operator.size:
        raise InputError("the preconditioner was made for other rows than A has")
    frame = Grid(BlockLayout(splits, (0, operator.size)), operator.dtype, sparse=True)
    A, b, guess = checked_operands(load.derive(frame, "operator", ndim=2), load, x0)
    if any(each is not None and each.dtype.kind == "c" for each in (b, guess)):
        raise InputError("a matrix-free A takes a real b and x0")
    parts = operator.parts(A.context.cluster, splits, "A")
    with preparing():
        size, skew = run_loop(
            A.context.cluster, "survey", probe, [(p, splits) for p in parts]
        ).told[0]
    if not math.isfinite(size):
        raise not_finite("a product with A")
    facts = Survey(True, 1.0, skew <= SYMMETRY_EPSILONS * EPS, size, size, size)
    return Attempts(A, b, guess, facts, _fitted(A, facts, settings), parts).first_success()[0]


def _one_of(setting: str, value: Any, names: Sequence[str]) -> str:
    if (name := str(value).lower().replace("_", "-")) not in names:
        raise InputError(f"{setting} must be one of {', '.join(names)}, not {value!r}")
    return name


def checked_operands(A: Any, b: Any, x0: Any) -> tuple[Matrix, Matrix, Matrix | None]:
    A = operands(A, *(given for given in (b, x0) if isinstance(given, Matrix)))[0]
    if A.ndim != 2 or not all(A.shape):
        raise InputError(f"A must be a matrix with rows and columns, and it is {size_of(A)}")
    b = split_like(A, b, "b")
    if not b.grid.shape[1]:
        raise InputError(f"b must have a column, and it is {size_of(b)}")
    guess = None if x0 is None else split_like(A, x0, "x0", axis=1)
    if guess is not None and guess.grid.shape[1] != b.grid.shape[1]:
        raise InputError(f"shapes do not fit: b is {size_of(b)}, and x0 is {size_of(guess)}")
    return A, b, guess


def _fitted(A: Matrix, facts: Survey, settings: SolveSettings) -> SolveSettings:
    """With a user's own preconditioner wrapped, unless the settings do not suit A."""
    method, chosen, is_square = settings.method, settings.preconditioner, A.shape[0] == A.shape[1]
    if not is_square and method not in ("auto", *LEAST_SQUARES):
        raise InputError(f"{method} needs a square matrix, and A is {size_of(A)}: use lsqr")
    if method in SYMMETRIC and not facts.symmetric:
        raise InputError(f"A is not symmetric, and {method} needs that: let the method be auto")
    name = chosen if isinstance(chosen, str) else None
    if name in ("auto", "none"):
        return settings
    if method in DIRECT:
        raise InputError(f"{method} is a direct method, and takes no preconditioner")
    if name != "jacobi" and (method == "lsqr" or not is_square):
        raise InputError("least squares takes the preconditioner jacobi, or none")
    if isinstance(chosen, Preconditioner):
        chosen.require_fit(A.grid.layout.rows)
        if facts.symmetric and not chosen.symmetric and method in ("auto", *SYMMETRIC):
            raise InputError("A is symmetric, and the preconditioner is not: use gmres or bicgstab")
    elif not name:
        return replace(settings, preconditioner=from_inverse(A, chosen))
    return settings
