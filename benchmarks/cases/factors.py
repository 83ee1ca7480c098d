"""Dense factorisations, eigenpairs and singular values."""

from __future__ import annotations

import warnings
from functools import partial

import numpy as np
import scipy.linalg
import scipy.sparse.linalg

import hama_ops as hama
from benchmarks import inputs
from benchmarks.harness import Bench, case


def _fresh(workspace: hama.Workspace, matrix: np.ndarray) -> tuple[hama.Matrix]:
    """A new Matrix for each run, as factors stay with the old one."""
    return (workspace.matrix(matrix),)


def _solve(bench: Bench, work: str, matrix: np.ndarray) -> None:
    b = np.random.default_rng(1).standard_normal(len(matrix))

    def check(*answers: np.ndarray) -> None:
        for x in answers:
            assert np.linalg.norm(b - matrix @ x) <= 1e-8 * np.linalg.norm(b)

    for workspace in bench.workspaces():
        bench.compare(
            work,
            1.5,
            ours=lambda A: hama.solve(A, b).x.to_numpy(),
            peers={"scipy.linalg.solve": lambda: scipy.linalg.solve(matrix, b)},
            check=check,
            prepare=partial(_fresh, workspace, matrix),
        )


@case
def dense_solve(bench: Bench) -> None:
    matrix = np.random.default_rng(0).standard_normal((6000, 6000))
    _solve(bench, "Dense solve, n = 6000", matrix)


@case
def dense_solve_definite(bench: Bench) -> None:
    matrix = np.random.default_rng(0).standard_normal((6000, 6000))
    matrix = matrix + matrix.T + 250 * np.eye(6000)
    _solve(bench, "Dense solve, positive definite, n = 6000", matrix)


@case
def inverse(bench: Bench) -> None:
    matrix = np.random.default_rng(0).standard_normal((4000, 4000))

    def check(ours: hama.Matrix, theirs: np.ndarray) -> None:
        np.testing.assert_allclose(ours.to_numpy(), theirs, atol=1e-8 * abs(theirs).max())

    for workspace in bench.workspaces():
        bench.compare(
            "Inverse, n = 4000",
            None,
            ours=hama.inv,
            peers={"scipy.linalg.inv": lambda: scipy.linalg.inv(matrix)},
            check=check,
            prepare=partial(_fresh, workspace, matrix),
        )


@case
def qr(bench: Bench) -> None:
    matrix = np.random.default_rng(0).standard_normal((400_000, 64))

    def check(ours: tuple[hama.Matrix, np.ndarray], theirs: tuple[np.ndarray, np.ndarray]) -> None:
        signs = np.sign(theirs[1].diagonal())
        np.testing.assert_allclose(ours[0].to_numpy(), theirs[0] * signs, atol=1e-12)
        np.testing.assert_allclose(ours[1], theirs[1] * signs[:, None], atol=1e-9)

    for workspace in bench.workspaces():
        bench.compare(
            "QR, 400,000 x 64",
            None,
            ours=partial(hama.qr, workspace.matrix(matrix)),
            peers={"scipy.linalg.qr": lambda: scipy.linalg.qr(matrix, mode="economic")},
            check=check,
        )


@case
def svd(bench: Bench) -> None:
    matrix = np.random.default_rng(0).standard_normal((20_000, 2000))  # a nearly flat spectrum

    def check(ours: hama.SingularTriplets, theirs: tuple[np.ndarray, ...]) -> None:
        np.testing.assert_allclose(ours.s, np.sort(theirs[1])[::-1], rtol=1e-10)

    for workspace in bench.workspaces():
        bench.compare(
            "10 singular triplets, 20,000 x 2000",
            None,
            ours=partial(hama.svd, k=10),
            peers={
                "scipy.sparse.linalg.svds": lambda: scipy.sparse.linalg.svds(
                    matrix, 10, tol=1e-4, rng=0
                )
            },
            check=check,
            prepare=partial(_fresh, workspace, matrix),
        )


@case
def eigen(bench: Bench) -> None:
    side, count = 50, 10
    matrix = inputs.poisson(side)
    line = 2 - 2 * np.cos(np.pi * np.arange(1, side + 1) / (side + 1))
    exact = np.sort(np.add.outer(np.add.outer(line, line), line), axis=None)[:count]
    allowed = 1e-8 * exact[-1]  # the loosest residual that our default allows any of the pairs

    def ours(A: hama.Matrix) -> tuple[np.ndarray, np.ndarray]:
        pairs = hama.eigen(A, count, "smallest")
        return pairs.values, pairs.vectors.to_numpy()

    def peer() -> tuple[np.ndarray, np.ndarray]:
        start = np.random.default_rng(0).standard_normal((matrix.shape[0], count))
        with warnings.catch_warnings(action="ignore"):  # of the drift that `check` allows for
            return scipy.sparse.linalg.lobpcg(
                matrix, start, tol=allowed, largest=False, maxiter=5000
            )

    def check(*answers: tuple[np.ndarray, np.ndarray]) -> None:
        # The peer stops once each pair has been within the tolerance, and some have drifted since.
        for (values, vectors), slack in zip(answers, (1, 100), strict=True):
            np.testing.assert_allclose(values, exact, rtol=1e-9)
            residuals = np.linalg.norm(matrix @ vectors - vectors * values, axis=0)
            assert residuals.max() <= slack * allowed

    for workspace in bench.workspaces():
        bench.compare(
            "10 smallest eigenpairs, Poisson 50^3",
            1.0,
            ours=ours,
            peers={"scipy.sparse.linalg.lobpcg": peer},
            check=check,
            prepare=partial(_fresh, workspace, matrix),
        )
