"""Dense factorisations, eigenpairs and singular values."""

from __future__ import annotations

import warnings
from functools import partial, reduce
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg

import hama_ops as hama
from benchmarks import inputs
from benchmarks.harness import Bench, case, installed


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


def _box(cells: tuple[int, ...]) -> tuple[Any, Any]:
    """Multilinear elements on unit cells: the mass, and the integrals of du/dx_i times dv/dx_j."""

    def line(count: int, element: list[list[float]]) -> sp.csr_array:
        ends = [sp.eye_array(count, count + 1, k=k) for k in (0, 1)]
        return sum(element[a][b] * ends[a].T @ ends[b] for a in (0, 1) for b in (0, 1))

    forms = {
        (False, False): [[1 / 3, 1 / 6], [1 / 6, 1 / 3]],
        (True, False): [[-0.5, -0.5], [0.5, 0.5]],
        (False, True): [[-0.5, 0.5], [-0.5, 0.5]],
        (True, True): [[1, -1], [-1, 1]],
    }

    def integral(i: int, j: int) -> sp.csr_array:
        lines = [line(count, forms[axis == i, axis == j]) for axis, count in enumerate(cells)]
        return reduce(partial(sp.kron, format="csr"), lines)

    return integral(-1, -1), integral


def plate(size: float) -> tuple[Any, Any, None]:
    """A membrane that is held all round: K, M, and no motions."""
    cells = round(401 * size**0.5), round(501 * size**0.5)
    mass, integral = _box(cells)
    inner = np.flatnonzero(np.pad(np.ones((cells[0] - 1, cells[1] - 1)), 1))
    stiffness = integral(0, 0) + integral(1, 1)
    return stiffness[inner][:, inner], mass[inner][:, inner], None


def beam(size: float) -> tuple[Any, Any, np.ndarray]:
    """An elastic cantilever with a Poisson's ratio of 0.3: K, M, and its rigid motions."""
    cells = tuple(round(count * size ** (1 / 3)) for count in (100, 12, 15))
    (mass, integral), lame, shear = _box(cells), 0.3 / (1.3 * 0.4), 1 / 2.6
    laplacian = sum(integral(i, i) for i in range(3))
    stiffness = sum(
        sp.kron(
            lame * integral(i, j) + shear * (integral(j, i) + (i == j) * laplacian),
            sp.coo_array(([1.0], ([i], [j])), (3, 3)),
            "csr",
        )
        for i in range(3)
        for j in range(3)
    )
    points = np.indices([count + 1 for count in cells]).reshape(3, -1).T
    motions = [np.tile(axis, len(points)) for axis in np.eye(3)]
    motions += [np.cross(axis, points).ravel() for axis in np.eye(3)]
    free = slice(3 * (cells[1] + 1) * (cells[2] + 1), None)
    mass = sp.kron(mass, sp.eye_array(3), "csr")
    return stiffness[free, free], mass[free, free], np.column_stack(motions)[free]


def _modes(bench: Bench, name: str, K: Any, M: Any, motions: np.ndarray | None) -> None:
    pyamg, count = installed("pyamg", "pyamg"), 10
    K, M = (sp.csr_array((m.data, m.indices.astype("i"), m.indptr.astype("i"))) for m in (K, M))
    with hama.connect():
        values = hama.eigen(K, count, "smallest", mass=M, near_nullspace=motions).values
    allowed = 1e-8 * values[-1] * M.sum(axis=1).mean() ** 0.5  # as for our highest pair

    def ours(A: hama.Matrix, mass: hama.Matrix) -> tuple[np.ndarray, np.ndarray]:
        pairs = hama.eigen(A, count, "smallest", mass=mass, near_nullspace=motions)
        return pairs.values, pairs.vectors.to_numpy()

    def multigrid() -> tuple[np.ndarray, np.ndarray]:
        blocks = K if motions is None else K.tobsr((3, 3))
        inverse = pyamg.smoothed_aggregation_solver(blocks, B=motions).aspreconditioner()
        start = np.random.default_rng(0).standard_normal((K.shape[0], count + 2))
        with warnings.catch_warnings(action="ignore"):  # of the two spare vectors
            return scipy.sparse.linalg.lobpcg(
                K, start, B=M, M=inverse, tol=allowed, largest=False, maxiter=200
            )

    def check(ours: tuple[np.ndarray, np.ndarray], theirs: tuple[np.ndarray, np.ndarray]) -> None:
        np.testing.assert_allclose(ours[0], np.sort(theirs[0])[:count], rtol=1e-7)

    def shift_invert() -> tuple[np.ndarray, np.ndarray]:
        return scipy.sparse.linalg.eigsh(K, count, M, sigma=0, tol=1e-8)

    for workspace in bench.workspaces():
        bench.compare(
            f"10 lowest modes of a {name}, {K.shape[0]:,} unknowns",
            0.7,
            ours=ours,
            peers={"eigsh with sigma": shift_invert, "pyamg with LOBPCG": multigrid},
            check=check,
            prepare=partial(lambda w: (w.matrix(K), w.matrix(M)), workspace),
        )


@case
def modes_plate(bench: Bench) -> None:
    _modes(bench, "plate", *plate(bench.size))


@case
def modes_beam(bench: Bench) -> None:
    _modes(bench, "beam", *beam(bench.size))
