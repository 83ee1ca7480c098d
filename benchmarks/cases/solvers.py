"""The iterative solvers: CG against PETSc, many right-hand sides, and memory."""

from __future__ import annotations

import tracemalloc
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import hama_ops as hama
from benchmarks import inputs
from benchmarks.harness import Bench, Measured, case, measured
from benchmarks.peers import launch

VECTORS = 6  # b, x, the residual, the direction, its product, and the preconditioner


def _check(matrix: sp.csr_array, b: np.ndarray, *answers: np.ndarray) -> None:
    for x in answers:
        residuals = np.linalg.norm(b - matrix @ x, axis=0)
        assert (residuals <= 1.01e-8 * np.linalg.norm(b, axis=0)).all()


def _solve(A: hama.Matrix, b: np.ndarray) -> np.ndarray:
    return hama.solve(A, b, method="cg", preconditioner="jacobi").x.to_numpy()


def _systems() -> Iterator[tuple[str, sp.csr_array, np.ndarray]]:
    for name, make in (
        ("Poisson 100^3", partial(inputs.poisson, 100)),
        ("an unstructured mesh of 500,000 points", partial(inputs.mesh, 500_000, 12, mass=1e-3)),
    ):
        matrix = make()
        yield name, matrix, np.random.default_rng(0).standard_normal(matrix.shape[0])


@case
def cg_petsc(bench: Bench) -> None:
    """Each side's whole solve, over its own count of iterations."""

    def ours(A: hama.Matrix, b: np.ndarray) -> Measured:
        run = measured(partial(hama.solve, A, b, preconditioner=None))
        return Measured(run.answer.x.to_numpy(), run.seconds / run.answer.iterations, run.peak)

    def peer(folder: Path, kind: str) -> Measured:
        (x, facts), seconds, peak = launch.petsc(folder, kind)
        bench.versions["PETSc"] = facts["version"]
        return Measured(x, seconds / facts["iterations"], peak)

    for name, matrix, b in _systems():
        with launch.operands(A=matrix, b=b) as folder:
            for workspace in bench.workspaces():
                bench.compare(
                    f"A CG iteration, {name}",
                    bench.twice_on_processes(0.9),
                    ours=partial(ours, workspace.matrix(matrix), b),
                    peers={f"PETSc {k}": partial(peer, folder, k) for k in ("aij", "sbaij")},
                    check=partial(_check, matrix, b),
                )


@case
def cg_right_hand_sides(bench: Bench) -> None:
    matrix = inputs.mesh(100_000, 45, mass=0.02)
    b = np.random.default_rng(1).standard_normal((matrix.shape[0], 16))

    def one_by_one(A: hama.Matrix, columns: np.ndarray) -> np.ndarray:
        return np.column_stack([_solve(A, column) for column in columns])

    for workspace in bench.workspaces():
        A = workspace.matrix(matrix)
        one_by_one(A, b.T[:1])
        bench.compare(
            f"CG with 16 right-hand sides, {matrix.nnz / matrix.shape[0]:.0f} entries a row",
            0.5,
            ours=partial(_solve, A, b),
            peers={"16 solves of ours": partial(one_by_one, A, b.T)},
            check=partial(_check, matrix, b),
        )


@case
def cg_memory(bench: Bench) -> None:
    """The peak of all that NumPy allocates, from taking the matrix in to the checked answer."""
    matrices = {"Poisson 100^3": inputs.poisson(100), "a mesh": inputs.mesh(500_000, 12, mass=0.1)}
    for name, matrix in matrices.items():
        b = np.random.default_rng(1).standard_normal(matrix.shape[0])
        with hama.connect() as workspace:
            _solve(workspace.matrix(matrix), b)  # compiling takes memory of its own
            tracemalloc.start()
            solution = hama.solve(workspace.matrix(matrix), b, preconditioner="jacobi")
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            _check(matrix, b, solution.x.to_numpy())
        csr = 12 * matrix.nnz + 4 * len(b)
        detail = f"{peak / 1e6:.0f} MB in all, CSR {csr / 1e6:.0f} MB, a vector {b.nbytes / 1e6} MB"
        work = f"CG's peak memory less {VECTORS} vectors, over the CSR bytes, {name}"
        bench.figure(work, (peak - VECTORS * b.nbytes) / csr, 1.5, detail)
