import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spl

import hama_ops as hama
from tests.linalg.solvers.systems import error, failed, noise, public, residual

NONSINGULAR = [
    "1138_bus",
    "LFAT5",
    "bcsstk01",
    "bcsstk13",
    "gr_30_30",
    "olm1000",
    "orsirr_1",
    "west0067",
]
NONSINGULAR += ["tumorAntiAngiogenesis_2"]


@pytest.mark.sampled(4)
@pytest.mark.parametrize("name", NONSINGULAR)
def test_default_settings_solve_every_nonsingular_system(split, data, name):
    workspace, partitions = split
    matrix = public(data, name)
    size = matrix.shape[0]
    b = matrix @ np.ones(size) if partitions == 1 else noise(size)
    A = workspace.read_matrix(data / "systems" / f"{name}.mtx", partitions=partitions)
    solution = hama.solve(A, b)
    assert residual(matrix, b, solution) <= 1e-8
    assert solution.residual == pytest.approx(residual(matrix, b, solution), rel=0.01, abs=1e-11)
    assert error(matrix, b, solution) < 1e-4
    assert len(solution.history) == solution.iterations + 1


@pytest.mark.parametrize("name", ["1138_bus", "bcsstk13"])
def test_cg_takes_as_many_iterations_as_scipy(ws, data, name):
    matrix = public(data, name)
    b, peaks = matrix @ noise(matrix.shape[0]), abs(matrix).max(axis=1).toarray()
    met = []

    def note(x):
        r, norm = b - matrix @ x, np.linalg.norm
        met.append(max(norm(r) / norm(b), norm(r / peaks) / norm(b / peaks)) <= 1e-8)

    spl.cg(matrix, b, rtol=1e-12, M=sp.diags_array(1 / matrix.diagonal()), callback=note)
    solution = hama.solve(ws.matrix(matrix), b, method="cg", preconditioner="jacobi")
    assert 0.9 < solution.iterations / (met.index(True) + 1) < 1.03


@pytest.mark.parametrize("name", ["cryg2500", "zenios"])
def test_singular_systems_are_named(split, data, name):
    workspace, partitions = split
    matrix = public(data, name)
    b = noise(matrix.shape[0])
    result = failed(workspace.matrix(matrix, partitions=partitions), b)
    assert result.reason == "singular"
    assert residual(matrix, b, result) <= 1


def test_a_singular_system_with_solutions_gets_one(ws, data):
    matrix = public(data, "cryg2500")
    b = matrix @ np.ones(2500)
    assert residual(matrix, b, hama.solve(ws.matrix(matrix), b)) <= 1e-8


@pytest.mark.parametrize("preconditioner", ["block-jacobi", "block-jacobi-exact"])
@pytest.mark.parametrize("name", ["bcsstk01", "tumorAntiAngiogenesis_2", "west0067"])
def test_block_jacobi_copes_with_bad_diagonal_blocks(ws, data, name, preconditioner):
    matrix = public(data, name)
    b = noise(matrix.shape[0])
    solution = hama.solve(ws.matrix(matrix, partitions=4), b, preconditioner=preconditioner)
    assert residual(matrix, b, solution) <= 1e-8
