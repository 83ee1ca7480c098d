import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import hama_ops as hama
from tests.linalg.solvers.systems import failed, noise


@pytest.mark.parametrize(("form", "method"), [(np.asarray, "qr"), (sp.csr_array, "lsqr")])
@pytest.mark.parametrize("shape", [(60, 4), (12, 40)])
def test_x_is_numpys(split, form, method, shape):
    workspace, partitions = split
    matrix, b = noise(*shape), np.cos(np.arange(shape[0]))
    solution = hama.solve(workspace.matrix(form(matrix), partitions=partitions), b)
    expected = np.linalg.lstsq(matrix, b)[0]
    assert solution.method == method
    np.testing.assert_allclose(solution.x.to_numpy(), expected, atol=1e-7)
    least = np.linalg.norm(b - matrix @ expected) / np.linalg.norm(b)
    assert solution.residual == pytest.approx(least, abs=1e-8)
    assert solution.history[-1] <= 1e-8


@settings(max_examples=20)
@given(
    shape=st.tuples(st.integers(1, 20), st.integers(1, 20)).filter(lambda s: s[0] != s[1]),
    rank=st.integers(1, 20),
    partitions=st.integers(1, 4),
    sparse=st.booleans(),
)
def test_x_is_the_shortest_at_any_rank(ws, shape, rank, partitions, sparse):
    random = np.random.default_rng(rank)
    matrix = random.integers(-3, 4, (shape[0], rank)) @ random.integers(-3, 4, (rank, shape[1]))
    b = random.standard_normal((shape[0], 2))
    A = ws.matrix(sp.csr_array(matrix) if sparse else matrix, partitions=partitions)
    x = hama.solve(A, b, rtol=1e-10).x.to_numpy()
    np.testing.assert_allclose(x, np.linalg.lstsq(matrix, b)[0], atol=1e-7)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_a_column_in_small_units_is_fitted_too(ws, form):
    matrix, b, units = noise(50, 3), np.cos(np.arange(50)), np.array([1e6, 1, 1e-12])
    x = hama.solve(ws.matrix(form(matrix * units), partitions=2), b).x.to_numpy()
    np.testing.assert_allclose(x * units, np.linalg.lstsq(matrix, b)[0], rtol=1e-5)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("dtype", "misfit"), [(np.float64, 1e-7), (np.float32, 1e-4)])
def test_a_close_fit_is_not_refused_for_rounding(ws, form, dtype, misfit):
    matrix = np.vander(np.linspace(0, 1, 80), 5).astype(dtype)
    b = (matrix @ [5, -4, 3, -2, 1] + misfit * noise(80)).astype(dtype)
    x = hama.solve(ws.matrix(form(matrix)), b).x.to_numpy()
    assert x.dtype == dtype
    np.testing.assert_allclose(x, np.linalg.lstsq(matrix.astype(float), b)[0], atol=100 * misfit)


def test_a_fit_that_is_cut_short_fails(ws):
    A = ws.matrix(sp.csr_array(noise(50, 20)))
    assert failed(A, np.cos(np.arange(50)), max_iterations=3).reason == "iteration limit"


def test_lsqr_fits_a_singular_square_system(ws):
    solution = hama.solve(ws.matrix(sp.diags_array([1.0, 0.0])), [1, 1], method="lsqr")
    np.testing.assert_allclose(solution.x.to_numpy(), [1, 0])
    assert solution.residual == pytest.approx(0.5**0.5)
