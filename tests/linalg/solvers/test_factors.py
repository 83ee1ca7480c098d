import numpy as np
import pytest
import scipy.sparse as sp

import hama_ops as hama
from hama_ops.engines.dag import compute
from hama_ops.linalg.direct import sparse_lu
from hama_ops.linalg.preconditioners import block_jacobi
from tests.linalg.solvers.systems import fitting, floating, indefinite, noise, plate, residual


def inverses(A, exact):
    """Of each partition's preconditioner."""
    parts = compute(A.context.cluster, hama.block_jacobi(A, exact).parts)
    return [factors.solve(np.eye(len(factors.rows))) for (factors,) in parts]


@pytest.mark.parametrize("method", ["cg", "gmres"])
def test_the_factors_are_those_of_the_diagonal_blocks(ws, method):
    matrix = fitting(method)
    A, blocks = ws.matrix(matrix, partitions=2), [matrix[:18, :18], matrix[18:, 18:]]
    for block, exact, incomplete in zip(blocks, inverses(A, True), inverses(A, False), strict=True):
        np.testing.assert_allclose(exact @ block, np.eye(18), atol=1e-12)
        # What defines ILU(0): L U equals the block wherever that has an entry.
        np.testing.assert_allclose(np.linalg.inv(incomplete)[block.nonzero()], block.data)


KERSHAW = [[3, -2, 0, 2], [-2, 3, -2, 0], [0, -2, 3, -2], [2, 0, -2, 3]]  # a negative pivot


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    "matrix", [KERSHAW, floating(4), indefinite(4), -plate(4), [[0, 1], [1, 0]], [[0, 0], [0, 0]]]
)
def test_a_symmetric_matrix_gets_a_positive_definite_preconditioner(ws, matrix, exact):
    [inverse] = inverses(ws.matrix(sp.csr_array(matrix)), exact)
    np.testing.assert_allclose(inverse, inverse.T, atol=1e-10 * abs(inverse).max())
    assert np.linalg.eigvalsh(inverse)[0] > 0


@pytest.mark.parametrize("method", ["cg", "bicgstab"])
def test_a_stronger_preconditioner_takes_fewer_iterations(split, method):
    workspace, partitions = split
    matrix, b = fitting(method, 21), noise(441, 2)
    A, counts = workspace.matrix(matrix, partitions=partitions), []
    for name in ("jacobi", "block-jacobi", "block-jacobi-exact"):
        solution = hama.solve(A, b, preconditioner=name)
        assert (solution.method, solution.preconditioner) == (method, name)
        assert residual(matrix, b, solution) <= 1e-8
        counts.append(solution.iterations)
    assert counts[0] > counts[1] > counts[2]


def test_a_preconditioner_is_set_up_once_and_serves_other_matrices(ws):
    A = ws.matrix(plate(10), partitions=2)
    made = hama.block_jacobi(A, exact=True)
    assert hama.block_jacobi(A, exact=True) is made
    later, b = sp.csr_array(plate(10) + 0.01 * sp.eye_array(100)), noise(100)
    solution = hama.solve(ws.matrix(later, partitions=2), b, preconditioner=made)
    assert residual(later, b, solution) <= 1e-8
    assert solution.iterations < hama.solve(ws.matrix(later), b).iterations / 2
    with pytest.raises(hama.InputError, match="other rows or partitions"):
        hama.solve(ws.matrix(later, partitions=3), b, preconditioner=made)
    skew = hama.block_jacobi(ws.matrix(plate(10, wind=0.2), partitions=2))
    with pytest.raises(hama.InputError, match="the preconditioner is not"):
        hama.solve(A, b, preconditioner=skew)


def test_exact_blocks_that_might_not_fit_are_refused(ws, monkeypatch):
    monkeypatch.setattr(block_jacobi, "entry_budget", lambda A, sharers: 3000)
    with pytest.raises(hama.InputError, match="use block-jacobi, or more partitions"):
        hama.block_jacobi(ws.matrix(plate(20)), exact=True)


@pytest.mark.parametrize("symmetric", [False, True])
def test_the_forecast_of_the_factors_is_a_close_bound(symmetric):
    matrix = plate(30, wind=0 if symmetric else 3)
    factors = sparse_lu.factorise(matrix, symmetric, 10**9)
    entries = factors.lower.nnz + factors.upper.nnz
    with pytest.raises(sparse_lu.TooLarge):
        sparse_lu.factorise(matrix, symmetric, entries - 1)
    assert sparse_lu.factorise(matrix, symmetric, entries if symmetric else 2 * entries)
