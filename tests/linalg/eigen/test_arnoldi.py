"""`eigs` and `expm_multiply`, against dense LAPACK, SciPy and closed forms."""

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg as spl
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import hama_ops as hama
from hama_ops.linalg.eigen import exponential
from tests.linalg.support import cuts, line, line_values, sample, seeds
from tests.support import restarting

SCORES = {"largest": abs, "rightmost": np.real, "leftmost": lambda values: -values.real}


def verify(a, pairs, which="largest"):
    x, score = pairs.vectors.to_numpy(), SCORES[which]
    expected = np.sort(score(np.linalg.eigvals(sp.csr_array(a).toarray())))[::-1]
    assert_allclose(score(pairs.values), expected[: x.shape[1]], rtol=1e-6, atol=1e-9)
    assert_allclose(np.linalg.norm(x, axis=0), 1)
    residuals = np.linalg.norm(a @ x - x * pairs.values, axis=0)
    assert_allclose(pairs.residuals, residuals, atol=1e-13)
    assert (residuals <= 1e-8 * abs(pairs.values) + 1e-11).all()
    return x


def chain(size, seed=0):
    moves = abs(sample(seed, (size, size), density=0.05)) + np.roll(np.eye(size), 1, axis=1)
    return sp.csr_array(moves / moves.sum(axis=1, keepdims=True))


def close(found, expected, rtol=1e-9):
    errors = np.linalg.norm(found.to_numpy() - expected, axis=0)
    assert (errors <= rtol * np.linalg.norm(expected, axis=0)).all()


def test_a_markov_chains_steady_state(split):
    ws, partitions = split
    p = chain(150)
    x = verify(p.T, hama.eigs(ws.matrix(p, partitions=partitions).T, 1))[:, 0]
    assert_allclose(x / x.sum(), np.linalg.matrix_power(p.toarray(), 512)[0], rtol=1e-6)


def test_each_closed_class_has_its_own_steady_state(ws):
    p = sp.block_diag([chain(40)] * 3 + [chain(30, 1)], format="csr").T
    x = verify(p, hama.eigs(ws.matrix(p, partitions=2), 5))
    assert_allclose(x[:, :4].conj().T @ x[:, :4], np.eye(4), atol=1e-8)


def test_a_periodic_chain_gives_1_before_minus_1(ws):
    p = sp.block_array([[None, chain(60)], [chain(60, 1), None]])
    assert_allclose(hama.eigs(ws.matrix(p), 1).values, [1])


@settings(max_examples=10)
@given(
    seeds,
    st.integers(1, 130),
    st.integers(1, 7),
    st.sampled_from(list(SCORES)),
    st.sampled_from(["float64", "complex128", "int32"]),
    cuts,
)
def test_eigs_like_lapack(ws, seed, size, k, which, dtype, cut):
    a = sample(seed, (size, size), dtype)
    verify(a, hama.eigs(ws.matrix(a, **cut), min(k, size), which), which)


@pytest.mark.parametrize("a", [np.zeros((99, 99)), np.eye(99), np.ones((99, 99))])
def test_eigs_of_flat_spectra(ws, a):
    assert np.linalg.matrix_rank(verify(a, hama.eigs(ws.matrix(a), 3))) == 3


@pytest.mark.parametrize(("scale", "dtype"), [(1e-250, "d"), (1e250, "d"), (1, "f")])
def test_eigs_in_any_scale_and_precision(ws, scale, dtype):
    pairs = hama.eigs(ws.matrix((chain(90) * scale).astype(dtype)), 1, "LM")
    assert pairs.values.dtype == pairs.vectors.dtype == dtype.upper()
    assert_allclose(pairs.values, [scale], rtol=1e-6)


def test_eigs_fails_honestly(ws):
    with pytest.raises(hama.NotConverged, match="iteration limit"):
        hama.eigs(ws.matrix(line(2000)), 2, max_iterations=1)
    with pytest.raises(hama.NotConverged):  # all is lost in the rounding of one entry
        hama.eigs(ws.matrix(sp.block_diag([line(99), [[1e30]]])), 2, "leftmost", max_iterations=9)


@settings(max_examples=15)
@given(
    seeds,
    st.integers(1, 90),
    st.sampled_from([(), (1,), (3,), (18,)]),
    st.sampled_from([0, 1e-3, 1, -2.5, 6j]),
    st.lists(st.sampled_from(["float64", "complex128", "int32"]), min_size=2, max_size=2),
    cuts,
)
def test_expm_like_lapack(ws, seed, size, columns, t, dtypes, cut):
    a, v = sample(seed, (size, size), dtypes[0], 0.2), sample(seed, (size, *columns), dtypes[1])
    found = hama.expm_multiply(ws.matrix(sp.csr_array(a), **cut), v, t)
    assert found.shape == v.shape
    close(found, scipy.linalg.expm(t * a.astype(complex)) @ v, 1e-8)


@pytest.mark.parametrize("t", [50, 1e5, 3e7])
def test_heat_however_stiff(split, t):
    ws, partitions = split
    v, sine = (
        sample(0, (2000, 2)) * [1e200, 1j],
        lambda x: scipy.fft.dst(x, 1, axis=0, norm="ortho"),
    )
    expected = sine(np.exp(-t * line_values(2000))[:, None] * sine(v))
    A = ws.matrix(-line(2000), partitions=partitions)
    found = hama.expm_multiply(A, v, t, max_iterations=20)
    close(found / [1e200, 1], expected / [1e200, 1], 1e-7)


@pytest.mark.parametrize("mode", [0, 150])
@pytest.mark.parametrize(("sign", "t"), [(-1, 1e-3), (-1, 300), (1, -300)])
def test_diffusion_keeps_its_digits_even_where_it_fades(split, sign, t, mode):
    """Mode 150 fades to 1e-8 of its length, far below what a series could resolve."""
    ws, partitions = split
    v = np.sin(np.pi * (mode + 1) * np.arange(1, 2001) / 2001)
    with ws.job("diffusion") as job:
        found = hama.expm_multiply(ws.matrix(sign * line(2000), partitions=partitions), v, t)
    close(found, np.exp(-abs(t) * line_values(2000)[mode]) * v, 1e-6 if mode else 1e-11)
    assert mode or job.report.supersteps <= 20 + 7 * (4 * abs(t)) ** 0.5


def test_heat_by_multigrid_where_factors_do_not_fit(ws, monkeypatch):
    def refuse(*_, **__):
        raise hama.InputError("too large")

    monkeypatch.setattr(exponential, "factored", refuse)
    a, v = -sp.kronsum(line(40), line(40)), sample(0, (40, 40))
    decay = scipy.linalg.expm(-900 * line(40).toarray())
    found = hama.expm_multiply(ws.matrix(a, partitions=2), v.ravel(), 900, max_iterations=1)
    close(found, (decay @ v @ decay).ravel())


@pytest.mark.parametrize("kind", ["convection", "waves", "penalty", "growth"])
def test_expm_of_other_stiff_systems(ws, kind):
    heat, v = -1e3 * line(200), np.c_[np.cos(np.arange(200) ** 2), np.zeros(200)]
    shift = sp.eye_array(200, k=1) - sp.eye_array(200, k=-1)
    a = {
        "convection": heat + 30 * shift,
        "waves": sp.diags_array(-1500.0 * (np.arange(200) == 0)) + 200 * shift,
        "penalty": heat,
        "growth": heat + 90 * sp.eye_array(200),
    }[kind]
    expected = spl.expm_multiply(a.tocsr(), v)
    if kind == "penalty":
        a = sp.block_diag([a, [[-1e30]]])
        v, expected = np.r_[v, [[1, 0]]], np.r_[expected, [[0, 0]]]
    close(hama.expm_multiply(ws.matrix(a), v), expected)


def test_same_bits_on_any_cluster_and_after_a_restart(ws, three):
    def bits(workspace):
        A = workspace.matrix(chain(100), partitions=7)
        found = hama.eigs(A, 2, tol=1e-3).vectors, hama.expm_multiply(A, np.eye(100, 1), 40j)
        return np.hstack([each.to_numpy() for each in found])

    assert_array_equal(bits(three), expected := bits(ws))
    with restarting():
        assert_array_equal(bits(ws), expected)


def test_refusals(ws):
    A, v = ws.matrix(line(99)), np.ones(99)
    for call, message in [
        (lambda: hama.eigs(A, which="SM"), "which must be"),
        (lambda: hama.eigs(A[:, :5]), "square"),
        (lambda: hama.eigs(A * np.nan), "NaN"),
        (lambda: hama.expm_multiply(A, v[:5]), "shapes do not fit"),
        (lambda: hama.expm_multiply(A, v * np.nan), "v holds NaN"),
        (lambda: hama.expm_multiply(A, v, np.inf), "t must be"),
        (lambda: hama.expm_multiply(A, v, 400), "too large"),
    ]:
        with pytest.raises(hama.InputError, match=message):
            call()
    with pytest.raises(hama.NotConverged, match="more than 10000 steps"):
        hama.expm_multiply(A, v, 1e12j)
