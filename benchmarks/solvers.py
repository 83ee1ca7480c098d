"""The iterative solvers: many right-hand sides, an unstructured matrix, and memory."""

from __future__ import annotations

import tracemalloc
from functools import partial

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.spatial import KDTree

import hama_ops as hama
from benchmarks import inputs
from benchmarks.harness import Bench, case

VECTORS = 6  # b, x, the residual, the direction, its product, and the preconditioner


def mesh(size: int, neighbours: int, mass: float) -> sp.csr_array:
    """Random points in a cube, with springs of random stiffness to the nearest, in band order."""
    random = np.random.default_rng(0)
    points = random.random((size, 3))
    nearest = KDTree(points).query(points, neighbours + 1, workers=-1)[1][:, 1:]
    where = np.arange(size, dtype=np.int32).repeat(neighbours), nearest.ravel().astype(np.int32)
    springs = sp.csr_array((random.uniform(0.1, 1, nearest.size), where), shape=(size, size))
    springs += springs.T
    matrix = sp.csr_array(sp.diags_array(springs.sum(axis=1) + mass) - springs)
    order = reverse_cuthill_mckee(matrix, symmetric_mode=True)
    return matrix[order][:, order].sorted_indices()


def _check(matrix: sp.csr_array, b: np.ndarray, *answers: np.ndarray) -> None:
    for x in answers:
        residuals = np.linalg.norm(b - matrix @ x, axis=0)
        assert (residuals <= 1.01e-8 * np.linalg.norm(b, axis=0)).all()


def _solve(A: hama.Matrix, b: np.ndarray, preconditioner: str | None = "auto") -> np.ndarray:
    return hama.solve(A, b, method="cg", preconditioner=preconditioner).x.to_numpy()


@case
def cg_unstructured(bench: Bench) -> None:
    matrix = mesh(500_000, 12, mass=1e-3)
    b = np.random.default_rng(1).standard_normal(matrix.shape[0])
    for workspace in bench.workspaces():
        bench.compare(
            "CG, an unstructured mesh of 500,000 points, to 1e-8",
            "scipy.sparse.linalg.cg",
            0.7,
            ours=partial(_solve, workspace.matrix(matrix), b, None),
            peer=lambda: scipy.sparse.linalg.cg(matrix, b, rtol=1e-8)[0],
            check=partial(_check, matrix, b),
        )


@case
def cg_right_hand_sides(bench: Bench) -> None:
    matrix = mesh(100_000, 45, mass=0.02)
    b = np.random.default_rng(1).standard_normal((matrix.shape[0], 16))

    def one_by_one(A: hama.Matrix, columns: np.ndarray) -> np.ndarray:
        return np.column_stack([_solve(A, column) for column in columns])

    for workspace in bench.workspaces():
        A = workspace.matrix(matrix)
        one_by_one(A, b.T[:1])
        bench.compare(
            f"CG with 16 right-hand sides, {matrix.nnz / matrix.shape[0]:.0f} entries a row",
            "16 solves of ours",
            0.5,
            ours=partial(_solve, A, b),
            peer=partial(one_by_one, A, b.T),
            check=partial(_check, matrix, b),
        )


@case
def cg_memory(bench: Bench) -> None:
    """The peak of all that NumPy allocates, from taking the matrix in to the checked answer."""
    matrices = {"Poisson 100^3": inputs.poisson(100), "a mesh": mesh(500_000, 12, mass=0.1)}
    for name, matrix in matrices.items():
        b = np.random.default_rng(1).standard_normal(matrix.shape[0])
        with hama.connect() as workspace:
            _solve(workspace.matrix(matrix), b)  # compiling takes memory of its own
            tracemalloc.start()
            solution = hama.solve(workspace.matrix(matrix), b)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            _check(matrix, b, solution.x.to_numpy())
        csr = 12 * matrix.nnz + 4 * len(b)
        detail = f"{peak / 1e6:.0f} MB in all, CSR {csr / 1e6:.0f} MB, a vector {b.nbytes / 1e6} MB"
        work = f"CG's peak memory less {VECTORS} vectors, over the CSR bytes, {name}"
        bench.figure(work, (peak - VECTORS * b.nbytes) / csr, 1.5, detail)
