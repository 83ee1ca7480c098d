"""Singular systems whose null space the user knows, such as a body that nothing holds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hama_ops.errors import InputError, NotConverged
from hama_ops.linalg.direct import qr
from hama_ops.linalg.direct.factors import answer_dtype
from hama_ops.linalg.equivalents import plain
from hama_ops.linalg.krylov.measures import ROUNDINGS
from hama_ops.linalg.matrix.matrix import Matrix, size_of, split_like
from hama_ops.linalg.properties import real_survey
from hama_ops.linalg.solvers.attempts import SolveSettings
from hama_ops.linalg.solvers.solution import Solution, mapped, misfits

DIGITS = 0.5  # the share of A's digits to which it must annihilate the null space


def solve_singular(
    A: Matrix,
    b: Matrix,
    guess: Matrix | None,
    settings: SolveSettings,
    nullspace: Any,
    solve: Callable[[Matrix, Matrix, Matrix | None, SolveSettings], Solution],
) -> Solution:
    """The x that is at right angles to the null space.

    If A is symmetric, b's share of the null space cannot be solved for. Where that share is past
    the tolerance, the failure says so, and carries the x of least residual.
    """
    modes, basis = A.latest("nullspace", (nullspace,), lambda: _basis(A, nullspace))
    dtype, load = answer_dtype(A.dtype, b.dtype), plain(b)
    rtol = settings.rtol or (1e-5 if dtype == np.float32 else 1e-8)
    symmetric = real_survey(A, "A", "solve").symmetric
    if settings.near_nullspace is None:
        settings = replace(settings, near_nullspace=modes)

    def projected(vectors: Matrix) -> Matrix:
        return (vectors - basis @ (basis.T @ vectors).persist()).astype(dtype).persist()

    def run() -> Solution:
        halved = replace(settings, rtol=rtol / 2, atol=settings.atol / 2)
        return solve(A, projected(load) if symmetric else load, guess, halved)

    result = mapped(run, projected, A, b)
    x = plain(result.x).astype(float)
    relative, sizes = misfits(A, b, x), load.norm(axis=0).to_numpy()
    result = replace(result, residual=float(relative.max()))
    # Against the rows that each vector covers, which may be in far smaller units than the others.
    terms = rtol * abs(load) + ROUNDINGS * np.finfo(dtype).eps * (abs(plain(A)) @ abs(x))
    lost, allowed = abs((modes.T @ load).to_numpy()), (abs(modes.T) @ terms).to_numpy()
    balanced = (lost <= allowed).all(axis=0) | (not symmetric)
    if ((balanced & (relative <= rtol)) | (relative * sizes <= settings.atol)).all():
        return result
    cause = f"A does not annihilate the null space closely enough for rtol {rtol:g}. Raise that"
    if not balanced.all() or (symmetric and (lost > allowed / 4).any()):
        cause = (
            f"b is incompatible: its share of a null vector is {lost.max():.3g}, which no x can "
            "balance. Take that share out of b"
        )
    raise NotConverged(
        f"{cause}, or use this error's result, the x of least residual (singular)",
        replace(result, reason="singular"),
    )


def _basis(A: Matrix, nullspace: Any) -> tuple[Matrix, Matrix]:
    """The vectors as given, and orthonormal."""
    modes = plain(split_like(A, nullspace, "nullspace")).astype(float).to_dense().persist()
    if modes.shape[1] > modes.shape[0]:
        raise InputError(f"nullspace must have a column for each vector, and is {size_of(modes)}")
    basis, triangle = qr(modes)
    if not (triangle.diagonal() > 1e-10 * np.linalg.norm(triangle, axis=0)).all():
        raise InputError("the columns of nullspace must be independent")
    images, terms = (
        (m @ v).norm(axis=0).to_numpy() for m, v in ((plain(A), basis), (abs(plain(A)), abs(basis)))
    )
    if (images > np.finfo(answer_dtype(A.dtype)).eps ** DIGITS * terms).any():
        raise InputError(
            "A times nullspace is not zero; for motions that merely cost little, use near_nullspace"
        )
    return modes, basis
