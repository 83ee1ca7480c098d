import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import hama_ops as hama
from tests.linalg.support import cuts, sample, seeds


def verify(a, factors):
    q, r = factors.q.to_numpy(), factors.r
    eps, side = np.finfo(q.dtype).eps, min(a.shape)
    assert (q.shape, r.shape) == ((len(a), side), (side, a.shape[1]))
    assert_array_equal(r, np.triu(r))
    assert (r.diagonal().real >= 0).all()
    assert_allclose(q.conj().T @ q, np.eye(side), atol=50 * eps)
    assert_allclose(q @ r, a, atol=100 * eps * abs(a).max(initial=0))


def test_matches_lapack(split):
    ws, partitions = split
    a = sample(0, (1500, 40))
    q, r = hama.qr(ws.matrix(a, partitions=partitions))
    expected_q, expected_r = scipy.linalg.qr(a, mode="economic")
    signs = np.sign(expected_r.diagonal())
    assert_allclose(q.to_numpy(), expected_q * signs, atol=1e-14)
    assert_allclose(r, expected_r * signs[:, None], atol=1e-12)


@given(
    seeds,
    st.tuples(st.integers(1, 90), st.integers(1, 40)),
    st.sampled_from(["float64", "float32", "int16", "complex128"]),
    st.sampled_from([1.0, 0.02]),
    cuts,
)
def test_any_shape_and_type(ws, seed, shape, dtype, density, cut):
    a = sample(seed, shape, dtype, density)
    factors = hama.qr(ws.matrix(a if density == 1 else sp.csr_array(a), **cut))
    assert factors.q.dtype == factors.r.dtype == ("float64" if dtype == "int16" else dtype)
    verify(a, factors)


@pytest.mark.parametrize(
    "a",
    [
        np.zeros((80, 3)),
        np.ones((80, 4)),
        np.vander(np.linspace(0, 1, 80), 30),
        1e300 * sample(0, (80, 3)),
        1e-300 * sample(0, (80, 3)),
        np.zeros((80, 0)),
    ],
    ids=["zeros", "rank 1", "ill conditioned", "huge", "tiny", "no columns"],
)
def test_any_rank_and_scale(ws, a):
    verify(a, hama.qr(ws.matrix(a, partitions=10)))


def test_three_levels(ws):
    a = sample(1, (140, 3))
    verify(a, hama.qr(ws.matrix(a, partitions=70)))


def test_refusals(ws):
    with pytest.raises(hama.InputError, match="NaN"):
        hama.qr(ws.matrix([[1.0], [np.nan]]))
    with pytest.raises(hama.InputError, match="4096 columns"):
        hama.qr(ws.matrix(sp.eye_array(5000)))
    with pytest.raises(hama.InputError, match="must be a matrix"):
        hama.qr(ws.matrix([1.0, 2.0]))
    with pytest.raises(OverflowError):
        hama.qr(ws.matrix(np.full((9, 1), 3e38, np.float32)))
