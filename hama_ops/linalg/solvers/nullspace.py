"""Singular systems whose null space the user knows, such as a body that nothing holds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hama_ops.errors import InputError, NotConverged
from hama_ops.linalg.direct import qr
from hama_ops.linalg.direct.factors import answer_dtype
from hama_ops.linalg.matrix import Matrix, size_of, split_like
from hama_ops.linalg.properties import real_survey
from hama_ops.linalg.solvers.attempts import Settings
from hama_ops.linalg.solvers.solution import Solution, mapped, plain

DIGITS = 0.5  # the share of A's digits to which it must annihilate the null space


def solve_singular(
    A: Matrix,
    b: Matrix,
    guess: Matrix | None,
    settings: Settings,
    nullspace: Any,
    solve: Callable[[Matrix, Matrix, Matrix | None, Settings], Solution],
) -> Solution:
    """The x that is at right angles to the null space.

    If A is symmetric, b's share of the null space cannot be solved for. Where that share is past
    the tolerance, the failure says so, and carries the x of least residual.
    """
    modes = plain(split_like(A, nullspace, "nullspace")).astype(float).to_dense().persist()
    basis, dtype, load = _basis(A, modes), answer_dtype(A.dtype, b.dtype), plain(b)
    if settings.near_nullspace is None:
        settings = replace(settings, near_nullspace=modes)

    def projected(vectors: Matrix) -> Matrix:
        return (vectors - basis @ (basis.T @ vectors).persist()).astype(dtype).persist()

    rtol = settings.rtol or (1e-5 if dtype == np.float32 else 1e-8)
    sizes = load.norm(axis=0).to_numpy()
    lost = np.zeros(len(sizes))
    if real_survey(A, "A", "solve").symmetric:
        lost = np.linalg.norm((basis.T @ load).to_numpy(), axis=0)
    compatible = (lost <= np.maximum(rtol * sizes / 2, settings.atol / 2)).all()

    def run() -> Solution:
        halved = replace(settings, rtol=rtol / 2, atol=settings.atol / 2)
        return solve(A, projected(load) if lost.any() else load, guess, halved)

    result = mapped(run, projected, A, b)
    misfits = (load - plain(A) @ plain(result.x).astype(float)).norm(axis=0).to_numpy()
    result = replace(result, residual=float(np.max(misfits / np.where(sizes, sizes, 1))))
    if (misfits <= np.maximum(rtol * sizes, settings.atol)).all():
        return result
    cause = (
        f"A does not annihilate the null space closely enough for rtol {rtol:g}"
        if compatible
        else f"b is incompatible: {np.max(lost / np.where(sizes, sizes, 1)):.3g} of it lies in the "
        "null space, where no x can balance it. Take that share out of b"
    )
    raise NotConverged(
        f"{cause}, or use this error's result, the x of least residual (singular)",
        replace(result, reason="singular"),
    )


def _basis(A: Matrix, modes: Matrix) -> Matrix:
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
    return basis
