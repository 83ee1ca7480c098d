"""Test matrices, and the residual as NumPy and SciPy compute it."""

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
import scipy.sparse.linalg as spl

import hama_ops as hama


def public(data, name):
    return sp.csr_array(scipy.io.mmread(data / "systems" / f"{name}.mtx"))


def line(size, wind=0.0):
    """The 1-D Laplacian; with wind it is not symmetric."""
    bands = [-1 - wind, 2.0, -1 + wind]
    return sp.diags_array(bands, offsets=[-1, 0, 1], shape=(size, size), format="csr")


def plate(side, wind=0.0):
    return sp.csr_array(sp.kronsum(line(side, wind), line(side), format="csr"))


def uneven(matrix):
    """The same with a varied diagonal, so that Jacobi's preconditioner matters."""
    scale = sp.diags_array(np.random.default_rng(5).uniform(1, 4, matrix.shape[0]))
    return sp.csr_array(scale @ matrix @ scale)


def floating(side):
    """A plate that nothing holds: singular, with the constant vector as its null space."""
    matrix = plate(side)
    return sp.csr_array(matrix - sp.diags_array(matrix.sum(axis=1)))


def indefinite(side):
    return sp.csr_array(plate(side) - 1.1 * sp.eye_array(side * side))


def fitting(method, side=6):
    """A sparse matrix of the kind that a method is for."""
    if method in ("cg", "cholesky"):
        return uneven(plate(side))
    return uneven(indefinite(side) if method == "minres" else plate(side, wind=0.4))


def noise(*shape):
    return np.random.default_rng(7).standard_normal(shape)


def residual(matrix, b, solution):
    """Of the worst column."""
    x = solution.x.to_numpy().astype(float)
    return np.max(np.linalg.norm(b - matrix @ x, axis=0) / np.linalg.norm(b, axis=0))


def error(matrix, b, solution):
    """Relative to a direct solve, in the worst column."""
    expected = spl.spsolve(sp.csc_array(matrix), b)
    miss = np.linalg.norm(solution.x.to_numpy() - expected, axis=0)
    return np.max(miss / np.linalg.norm(expected, axis=0))


def failed(*operands, match=None, **settings):
    """The partial result of a solve that must fail."""
    with pytest.raises(hama.NotConverged, match=match) as caught:
        hama.solve(*operands, **settings)
    result = caught.value.result
    assert not result.converged
    assert f"({result.reason})" in str(caught.value)
    return result
