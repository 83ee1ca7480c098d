"""`hama.eigen`: checks a symmetric eigenproblem, and gives it a mass that LOBPCG can work with."""

from __future__ import annotations

import math
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hama_ops.errors import InputError
from hama_ops.linalg.direct.factors import answer_dtype, require_memory, square
from hama_ops.linalg.eigen.basis import NOISE
from hama_ops.linalg.eigen.keeping import keep_with
from hama_ops.linalg.eigen.krylov_schur import krylov_schur
from hama_ops.linalg.eigen.lobpcg import block_width
from hama_ops.linalg.eigen.mass import high_value, is_singular
from hama_ops.linalg.eigen.search import PRECONDITIONERS, Eigenpairs, EigenSearch
from hama_ops.linalg.eigen.stopping import Goal
from hama_ops.linalg.eigen.symmetry import symmetric
from hama_ops.linalg.equivalents import Fixed
from hama_ops.linalg.matrix.composing import diags
from hama_ops.linalg.matrix.matrix import (
    Matrix,
    MatrixLike,
    in_order,
    operands,
    size_of,
    split_like,
)
from hama_ops.linalg.matrix_free import OperatorLike
from hama_ops.linalg.preconditioners.custom import from_inverse
from hama_ops.linalg.preconditioners.interface import Preconditioner
from hama_ops.linalg.properties import survey

SIGNS = {"largest": -1.0, "smallest": 1.0}
BLOCKS = 20  # of vectors that the loop holds at its peak
HEADROOM = 16  # of the cap on a singular pencil's values, over the wanted ones
INFINITE = 1e-11  # a value that is so close to the cap
LANCZOS_ROWS = 2000  # from which it is tried
LANCZOS_ITERATIONS = 40  # before which it has ended or given up


def eigen(
    A: MatrixLike,
    k: int | None = None,
    which: str = "largest",
    *,
    mass: MatrixLike | None = None,
    sigma: float | None = None,
    x0: MatrixLike | None = None,
    fixed: ArrayLike | None = None,
    near_nullspace: MatrixLike | None = None,
    preconditioner: str | Preconditioner | OperatorLike = "auto",
    tol: float = 1e-8,
    max_iterations: int = 2000,
    seed: int = 0,
) -> Eigenpairs:
    """Find a few eigenpairs of a symmetric matrix, A x = value * M x, by LOBPCG or Lanczos.

    Each pair meets ``norm(A x - value * M x) <= tol * abs(value) * norm(M x)``, unless its value
    is so near zero that the residual is down to the rounding of A x. If the masses differ much,
    the unknowns are first scaled to equal masses, so units do not matter.

    Parameters
    ----------
    A : Matrix, array or sparse matrix
        Real and symmetric. It may be indefinite or singular.
    k : int, optional
        How many pairs, up to 1000. By default 6, or all if there are fewer.
    which : {"largest", "smallest"}
        Values count with their signs.
    mass : Matrix or array, optional
        M: symmetric and positive semidefinite, or a vector of lumped masses.
    sigma : float, optional
        Find the values nearest to it, whatever `which` is.
    x0 : Matrix or array, optional
        Guesses at some of the vectors, as columns.
    fixed : array of int or bool, optional
        Unknowns that are held at 0.
    near_nullspace : Matrix or array, optional
        For multigrid, as in `solve`.
    preconditioner : str, Preconditioner, matrix, LinearOperator or MatrixFree
        "chebyshev", "amg", "sparse-lu", or an approximate inverse of A as in `solve`. "auto"
        chooses by expected cost.
    tol : float
        The relative residual that each pair must reach.
    max_iterations : int
        The limit. The same call with a higher one goes on from where it stopped.
    seed : int
        Chooses the random start.

    Returns
    -------
    Eigenpairs

    Raises
    ------
    NotConverged
        With the pairs as they stand as its `result`.
    InputError
        If A is not real, finite and symmetric, or the job does not fit the workers' memory.

    Examples
    --------
    >>> hama.eigen(ws.poisson(3), k=2, which="smallest").values.round(4)
    array([0.5858, 2.    ])
    """
    if not isinstance(which, str) or which.lower() not in SIGNS:
        raise InputError(f"which must be largest or smallest, not {which!r}")
    if sigma is not None and not (isinstance(sigma, Real) and math.isfinite(sigma)):
        raise InputError(f"sigma must be a real number, not {sigma!r}")
    which = which.lower() if sigma is None else f"nearest to {sigma:g}"
    A, *masses = operands(A, *([] if mass is None else [mass]))
    K = symmetric(in_order(square(A)), "A") if A.shape[0] else square(A)
    M = _mass_matrix(K, masses[0]) if masses else None
    size, free = A.shape[0], None
    if fixed is not None:
        held = Fixed.of(K, fixed)
        K, M = held.matrix, None if M is None else Fixed.of(M, held.positions).matrix
        size, free = size - len(np.unique(held.positions)), held.free
    goal = Goal.of(min(6, size) if k is None else k, size, tol, seed, max_iterations)
    require_memory(A, BLOCKS * 8 * size * block_width(goal.count, size), f"{goal.count} eigenpairs")
    dtype = answer_dtype(*(given.dtype for given in (A, *masses)))
    start = None if x0 is None else _guesses(K, x0, goal.count)
    chosen = _checked_preconditioner(K, preconditioner)
    sign = SIGNS.get(which, 1.0)
    search = EigenSearch(K, M, goal, sign, dtype, size, free, start, chosen, K, near_nullspace)
    facts = survey(K)
    indefinite = min(sign * facts.least_diagonal, sign * facts.most_diagonal) < 0
    if sigma is None and indefinite and chosen not in ("auto", "chebyshev"):
        raise InputError(
            f"an inverse of A leads to the values nearest to 0, and A's {which} are not those: "
            "let the preconditioner be auto"
        )

    if sigma is None:
        pairs = _by_lanczos(search) or _with_any_mass(search)
    else:
        pairs = _nearest(search, float(sigma))
    settings: dict[str, Any] = {"k": goal.count, "which": which, "tol": goal.tol}
    vectors = A.derive(pairs.vectors.grid, "eigen", *masses, labels=(A.labels[0], None), **settings)
    goal.require(pairs := replace(pairs, vectors=vectors), "eigen")
    # With unknowns fixed, they are not the pairs of the stored matrix.
    return replace(pairs, stored=keep_with(A, masses, which, pairs)) if fixed is None else pairs


def _mass_matrix(A: Matrix, mass: Matrix) -> Matrix:
    if mass.shape not in (A.shape, A.shape[:1]):
        raise InputError(f"shapes do not fit: A is {size_of(A)}, and mass is {size_of(mass)}")
    M = in_order(diags(mass) if mass.ndim == 1 else mass, A.labels[0])
    same = M.grid.layout.rows == A.grid.layout.rows
    return symmetric(M if same else split_like(A, M, "mass"), "mass")


def _guesses(A: Matrix, x0: Any, count: int) -> Matrix | None:
    """At most `count`, so that some of the block is random and can find what they leave out."""
    given = _plain(split_like(A, x0, "x0"))
    if given.dtype.kind == "c":
        raise InputError("x0 is complex, and eigen takes real numbers")
    given = given[:, None] if given.ndim == 1 else given[:, :count]
    return given if given.shape[1] else None


def _checked_preconditioner(A: Matrix, given: Any) -> str | Preconditioner:
    if isinstance(given, Preconditioner):
        given.require_fit(A.grid.layout.rows)
        return given
    if not isinstance(given, str | None):
        return from_inverse(A, given)
    if (name := str(given).lower().replace("_", "-")) not in PRECONDITIONERS:
        names = ", ".join(PRECONDITIONERS)
        raise InputError(f"preconditioner must be one of {names}, not {given!r}")
    return name


def _by_lanczos(search: EigenSearch) -> Eigenpairs | None:
    """Values that stand out take a fraction of LOBPCG's products. On others it soon gives up."""
    plain = search.M is None and search.free is None and search.start is None and search.A.sparse
    if not plain or search.preconditioner != "auto" or search.may_be_definite:
        return None
    if search.size < LANCZOS_ROWS or search.goal.max_iterations < LANCZOS_ITERATIONS:
        return None
    goal = replace(search.goal, max_iterations=LANCZOS_ITERATIONS)
    pairs = krylov_schur(search.A, goal, "sr" if search.sign > 0 else "lr", search.dtype)
    return pairs if pairs.converged else None


def _nearest(search: EigenSearch, sigma: float) -> Eigenpairs:
    """Below the spectrum, the nearest values are the smallest, which need no factors."""
    if sigma <= 0 and search.may_be_definite:
        pairs = _with_any_mass(search)
        first, last = pairs.values[[0, -1]]
        high = (
            survey(search.A).least_diagonal if search.M is None else high_value(search.A, search.M)
        )
        if not pairs.converged or sigma - first <= last - sigma + NOISE * high:
            return pairs
    elif search.preconditioner not in ("auto", "sparse-lu"):
        raise InputError("a sigma among the values needs sparse-lu: let the preconditioner be auto")
    return _with_any_mass(replace(search, sigma=sigma))


def _with_any_mass(search: EigenSearch) -> Eigenpairs:
    """A singular M gives way to `M + A / cap`. The vectors stay, and each value v becomes
    `v / (1 + v / cap)`, so those of massless unknowns come down from infinity to the cap."""
    A, M, sigma = search.A, search.M, search.sigma
    if M is None or not is_singular(M):
        return _in_even_units(search)
    if search.sign < 0:
        raise InputError(
            "the mass matrix is singular, not positive definite, so the largest values are "
            "infinite: ask for the smallest, or give sigma"
        )
    cap = HEADROOM * max(high_value(A, M), abs(sigma or 0))
    goal = replace(search.goal, tol=search.goal.tol / 2)
    while True:
        blend = (_plain(M).astype(float) + _plain(A).astype(float) / cap).persist()
        blend = split_like(_plain(A), blend, "mass")
        if survey(blend).least_diagonal <= 0 or is_singular(blend):
            raise InputError("A must be positive definite on the unknowns that have no mass")
        capped = replace(search, M=blend, goal=goal, dtype=np.dtype(float))
        if sigma is not None:
            capped = replace(capped, sigma=sigma / (1 + sigma / cap), centre=1 / (cap + sigma))
        pairs = _in_even_units(capped)
        shares = 1 - pairs.values / cap  # of each vector's mass, that is its own
        if pairs.converged and shares.min() < INFINITE:
            raise InputError(
                f"k is {goal.count}, and the singular mass matrix leaves only "
                f"{np.count_nonzero(shares >= INFINITE)} finite values"
            )
        shares = np.maximum(shares, INFINITE)
        values = pairs.values / shares
        if not pairs.converged or values.max() <= cap:
            return _restated(search, pairs, values, pairs.vectors / np.sqrt(shares))
        cap, search = HEADROOM * values.max(), replace(search, start=pairs.vectors)


def _in_even_units(search: EigenSearch) -> Eigenpairs:
    """With the unknowns scaled to masses near 1: the residual's norm would see only the largest."""
    A, M, start = search.A, search.M, search.start
    if M is None or not survey(M).uneven:
        return search.run()
    masses = _plain(M).diagonal().astype(float)
    scales = M.cached("scales", np.exp2(-np.rint(np.log2(masses) / 2)).persist)

    def even(matrix: Matrix) -> Matrix:
        scaled = _plain(matrix).scale_rows(scales).scale_columns(scales)
        return split_like(_plain(A), scaled, "mass").persist()

    start = None if start is None else start.scale_rows(1 / scales)
    pairs = replace(search, A=even(A), M=even(M), start=start, scales=scales).run()
    return _restated(search, pairs, pairs.values, pairs.vectors.scale_rows(scales))


def _restated(search: EigenSearch, pairs: Eigenpairs, values: np.ndarray, x: Matrix) -> Eigenpairs:
    """The pairs of an equivalent pencil, as those of `search`."""
    assert search.M is not None
    values, x = values.astype(search.dtype), x.astype(search.dtype).persist()
    exact = x.astype(float)
    residuals = (_plain(search.A) @ exact - (_plain(search.M) @ exact) * values).norm(axis=0)
    return replace(pairs, values=values, vectors=x, residuals=residuals.to_numpy())


def _plain(matrix: Matrix) -> Matrix:
    return matrix.with_labels(None, None)
