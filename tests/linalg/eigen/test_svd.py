import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import hama_ops as hama
from tests.linalg.support import cuts, orthonormal, sample, seeds
from tests.support import restarting


def verify(a, found, expected):
    u, s, v = (np.asarray(x, float) for x in (found.u.to_numpy(), found.s, found.v.to_numpy()))
    eps = np.finfo(found.s.dtype).eps
    slack = 200 * eps * expected[0]
    assert_allclose(s, expected, rtol=1e-9, atol=slack)
    for basis in u, v:
        assert_allclose(basis.T @ basis, np.eye(len(s)), atol=500 * eps)
    residuals = np.maximum(*(np.linalg.norm(m, axis=0) for m in (a @ v - u * s, a.T @ u - v * s)))
    assert (residuals <= 1.01e-8 * s + slack).all()
    assert_allclose(found.residuals, residuals, rtol=1e-3, atol=2e-15 * expected[0])


def with_values(values, height):
    return orthonormal(0, height, len(values)) * values @ orthonormal(1, *[len(values)] * 2)


def test_a_slowly_falling_spectrum(split):
    ws, partitions = split
    values = 1 / np.log(np.arange(3, 123))
    a = with_values(values, 300)
    verify(a, hama.svd(ws.matrix(a, partitions=partitions), 5), values[:5])


def test_more_partitions_than_columns(split):
    ws, partitions = split
    a = sample(0, (40, 3))
    u, s, vt = hama.svd(ws.matrix(a, partitions=partitions))
    assert_allclose(u.to_numpy() * s @ vt.to_numpy(), a, atol=1e-13)


@given(
    seeds,
    st.tuples(st.integers(1, 150), st.integers(1, 150)),
    st.floats(0, 1),
    st.sampled_from(["float64", "float32", "int8"]),
    st.sampled_from([1.0, 0.05, 0.001]),
    cuts,
)
def test_like_lapack(ws, seed, shape, share, dtype, density, cut):
    a, k = sample(seed, shape, dtype, density), 1 + round(share**3 * (min(shape) - 1))
    found = hama.svd(ws.matrix(a if density == 1 else sp.csr_array(a), **cut), k)
    assert found.u.dtype == found.s.dtype == ("float32" if dtype == "float32" else "float64")
    verify(a, found, np.linalg.svdvals(a.astype(float))[:k])


@pytest.mark.parametrize(
    "values",
    [
        np.linspace(1, 0.99, 150),
        np.repeat([3.0, 2.0, 1.0], [6, 4, 140]),
        np.append([5.0, 1.0], np.zeros(148)),
        0.02 ** np.arange(150),
        np.zeros(150),
    ],
    ids=["nearly flat", "repeated", "rank 2", "steep", "zero"],
)
def test_hard_spectra(ws, values):
    a = with_values(values, 200)
    verify(a, hama.svd(ws.matrix(a, partitions=2), 8), values[:8])


@pytest.mark.parametrize("scale", [1e300, 1e-300])
def test_any_scale(ws, scale):
    a = sample(0, (60, 50))
    assert_allclose(hama.svd(ws.matrix(scale * a), 3).s, scale * np.linalg.svdvals(a)[:3])


def test_the_seed_alone_decides_the_bits(ws, three):
    a = sample(0, (60, 40))
    one, other, reseeded = (
        hama.svd(w.matrix(a, partitions=4), 2, seed=seed).u.to_numpy()
        for w, seed in ((ws, 1), (three, 1), (ws, 2))
    )
    assert_array_equal(one, other)
    assert not np.array_equal(one, reseeded)
    assert_allclose(one, reseeded, atol=1e-6)


def test_resumes_to_the_same_bits(ws):
    A = ws.matrix(sample(0, (80, 60)), partitions=2)
    expected = hama.svd(A, 2, tol=1e-4)
    assert expected.iterations > 6  # so that the bases fill up and shrink
    with restarting():
        assert_array_equal(hama.svd(A, 2, tol=1e-4).u.to_numpy(), expected.u.to_numpy())


def test_a_failure_brings_the_partial_result(ws):
    with pytest.raises(hama.NotConverged, match="iteration limit") as caught:
        hama.svd(ws.matrix(sample(0, (90, 80))), 3, max_iterations=1)
    assert caught.value.result.u.shape == (90, 3)
    assert caught.value.result.residuals.min() > 1e-3


@pytest.mark.parametrize(
    ("a", "message"),
    [([[1, 2], [3, np.inf]], "NaN"), ([[1j]], "real"), ([1, 2], "matrix"), ([[1, 2]], "at most 1")],
)
def test_refusals(ws, a, message):
    with pytest.raises(hama.InputError, match=message):
        hama.svd(ws.matrix(a), 2)
