import math
from fractions import Fraction

import numpy as np
import pytest
import scipy.io
import scipy.linalg
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import hama_ops as hama
from hama_ops.linalg.direct import Breakdown, solve_directly
from tests.linalg.support import cuts, line, sample, seeds
from tests.support import restarting

METHODS = ["lu", "cholesky", "cramer"]
dtypes = st.sampled_from(["float64", "float32", "int32", "complex128", "complex64"])


def system(seed, size, method, dtype="float64", density=1.0):
    a = sample(seed, (size, size), dtype, density)
    if method == "cholesky":
        a = a + a.conj().T
    # A heavy entry in each row makes it regular. Off the diagonal, it forces pivoting.
    order = np.arange(size) if method == "cholesky" else np.roll(np.arange(size), size // 2)
    a[np.arange(size), order] = np.abs(a).sum(axis=1) + 1
    return a


@pytest.mark.parametrize("method", METHODS)
def test_solves_on_any_cluster(split, method):
    ws, partitions = split
    a, b = system(0, 45, method), sample(1, (45, 3))
    x = solve_directly(ws.matrix(a, partitions=partitions), ws.matrix(b), method)
    assert_allclose(x.to_numpy(), scipy.linalg.solve(a, b), atol=1e-14)


@given(
    seeds,
    st.integers(1, 60),
    st.sampled_from([(), (1,), (5,)]),
    st.sampled_from(METHODS),
    st.tuples(dtypes, dtypes),
    st.sampled_from([1.0, 0.05]),
    st.tuples(cuts, cuts),
)
def test_solves_like_numpy(ws, seed, size, width, method, kinds, density, splits):
    a, b = system(seed, size, method, kinds[0], density), sample(seed + 1, (size, *width), kinds[1])
    A = ws.matrix(a if density == 1 else sp.csr_array(a), **splits[0])
    x = solve_directly(A, ws.matrix(b, **splits[1]), method).to_numpy()
    expected = np.linalg.solve(a, b)
    assert (x.shape, x.dtype) == (expected.shape, expected.dtype)
    assert_allclose(x, expected, atol=100 * np.finfo(x.dtype).eps * abs(expected).max())


def test_pivots_across_blocks(split):
    a = np.kron([[1e-18, 1], [1, 1]], np.eye(2))
    ws = split[0]
    x = solve_directly(ws.matrix(a, block_size=2), ws.matrix(np.arange(1.0, 5)), "lu")
    assert_allclose(x.to_numpy(), [2, 2, 1, 2], rtol=1e-15)


@pytest.mark.parametrize(
    ("name", "method"),
    [("west0067", "lu"), ("tumorAntiAngiogenesis_2", "lu"), ("bcsstk13", "cholesky")],
)
def test_public_systems(ws, data, name, method):
    a = sp.csr_array(scipy.io.mmread(data / "systems" / f"{name}.mtx"))
    b = a @ np.ones(a.shape[0])
    x = solve_directly(ws.matrix(a, partitions=3), ws.matrix(b), method).to_numpy()
    assert np.linalg.norm(b - a @ x) <= 1e-13 * np.linalg.norm(b)


def test_a_second_solve_only_substitutes(ws, monkeypatch):
    a = system(0, 20, "lu")
    A = ws.matrix(a)
    solve_directly(A, ws.matrix(np.ones(20)), "lu")
    monkeypatch.delattr("hama_ops.linalg.direct.factors.run_loop")
    assert_allclose(a @ solve_directly(A, ws.matrix(a[0]), "lu").to_numpy(), a[0])
    assert hama.det(A) == pytest.approx(np.linalg.det(a))


@pytest.mark.parametrize("method", ["lu", "cholesky"])
def test_same_bits_on_any_cluster(ws, three, method):
    a, b = system(3, 150, method), sample(4, (150, 2))
    one, other = (
        solve_directly(w.matrix(a, partitions=4), w.matrix(b), method).to_numpy()
        for w in (ws, three)
    )
    assert_array_equal(one, other)


def test_resumes_to_the_same_bits(ws):
    a = sample(5, (6, 6)) * np.logspace(-5, 5, 6)
    expected = hama.inv(ws.matrix(a, partitions=2)).to_numpy()
    with restarting():
        assert_array_equal(hama.inv(ws.matrix(a, partitions=2)).to_numpy(), expected)


@pytest.mark.parametrize(
    ("method", "reason"), [("lu", "singular"), ("cramer", "singular"), ("cholesky", "indefinite")]
)
def test_breakdowns_are_named(split, method, reason):
    ws, partitions = split
    A = ws.matrix(np.diag([1.0] * 8 + [0.0]), partitions=partitions)
    with pytest.raises(Breakdown) as caught:
        solve_directly(A, ws.matrix(np.ones(9)), method)
    assert caught.value.reason == reason


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_refuses_what_is_not_a_number(ws, method, bad):
    with pytest.raises(hama.InputError, match="NaN or infinity"):
        solve_directly(ws.matrix([[1, 0], [bad, 1]]), ws.matrix([1.0, 1.0]), method)


def test_limits_are_refused_at_once(ws):
    with pytest.raises(hama.InputError, match="up to 500 rows"):
        solve_directly(ws.matrix(line(501)), ws.matrix(np.ones(501)), "cramer")
    for work in hama.inv, hama.det:
        with pytest.raises(hama.InputError, match="GiB"):
            work(ws.matrix(sp.eye_array(2_000_000)))
        with pytest.raises(hama.InputError, match="must be square"):
            work(ws.matrix(np.ones((2, 3))))


def test_cramer_survives_determinants_out_of_range(ws):
    a = 1e100 * system(0, 30, "lu")
    x = solve_directly(ws.matrix(a), ws.matrix(a @ np.arange(30)), "cramer")
    assert_allclose(x.to_numpy(), np.arange(30), atol=1e-12)


def test_inverse_and_determinant_on_any_cluster(split):
    ws, partitions = split
    a = sample(6, (50, 50))
    A = ws.matrix(a, partitions=partitions)
    assert_allclose(hama.inv(A).to_numpy(), np.linalg.inv(a), atol=1e-11)
    assert hama.det(A) == pytest.approx(np.linalg.det(a), rel=1e-11)


@given(seeds, st.integers(1, 50), dtypes, st.sampled_from([1.0, 0.05]), cuts)
def test_inverse_and_determinant_like_numpy(ws, seed, size, dtype, density, cut):
    a = system(seed, size, "lu", dtype, density)
    A = ws.matrix(a if density == 1 else sp.csr_array(a), **cut)
    inverse, expected = hama.inv(A).to_numpy(), np.linalg.inv(a)
    assert inverse.dtype == expected.dtype
    assert_allclose(inverse, expected, atol=100 * np.finfo(inverse.dtype).eps * abs(expected).max())
    wide = a.astype(np.result_type(a, float))
    assert_allclose(hama.slogdet(A), np.linalg.slogdet(wide), atol=1e-11)


@given(seeds, st.integers(2, 40), st.integers(1, 3), st.booleans())
def test_a_singular_matrix_has_no_inverse(ws, seed, size, lack, whole):
    factors = sample(seed, (2, size, max(0, size - lack)), "int64" if whole else "float64")
    with pytest.raises(hama.InputError, match="singular"):
        hama.inv(ws.matrix(factors[0] @ factors[1].T, partitions=2))


def test_an_ill_conditioned_matrix_has_one(ws):
    inverse = hama.inv(ws.matrix(scipy.linalg.hilbert(10))).to_numpy()
    assert_allclose(inverse, scipy.linalg.invhilbert(10), rtol=1e-3)


def test_units_do_not_matter(ws):
    random, a = np.random.default_rng(7), sample(7, (20, 20))
    rows, columns = 2.0 ** random.integers(-450, 450, (2, 20))
    A = ws.matrix(rows[:, None] * a * columns, partitions=3)
    assert_allclose(columns[:, None] * hama.inv(A).to_numpy() * rows, np.linalg.inv(a), atol=1e-11)
    logarithm = np.linalg.slogdet(a)[1] + np.log(rows).sum() + np.log(columns).sum()
    assert hama.slogdet(A).logabsdet == pytest.approx(logarithm, abs=1e-9)
    assert hama.det(ws.matrix([[1e-200, 1e200], [0, 1]])) == 1e-200


def test_an_inverse_out_of_range_is_refused(ws):
    with pytest.raises(OverflowError, match="float32"):
        hama.inv(ws.matrix(np.float32([[1e-40]])))


def test_determinants_known_exactly(ws):
    assert hama.det(ws.matrix([[0, 1], [1, 0]])) == -1
    assert hama.det(ws.matrix([[1, 2], [2, 4]])) == 0
    assert hama.slogdet(ws.matrix(np.zeros((3, 3)))) == (0, -math.inf)
    assert hama.det(ws.matrix(np.zeros((0, 0)))) == 1
    assert hama.det(ws.matrix(line(700))) == pytest.approx(701, rel=1e-10)
    assert hama.det(ws.matrix(scipy.linalg.hilbert(4))) == pytest.approx(Fraction(1, 6048000))


@pytest.mark.parametrize("scale", [1e10, 1e-10])
def test_a_determinant_out_of_range_points_to_slogdet(ws, scale):
    A = ws.matrix(-scale * np.eye(41))
    with pytest.raises(hama.InputError, match="use slogdet"):
        hama.det(A)
    assert hama.slogdet(A) == pytest.approx((-1, 41 * math.log(scale)))


def test_labels(ws):
    A = ws.matrix([[0.0, 2.0], [4.0, 0.0]]).with_labels(["a", "b"], ["b", "a"])
    assert hama.det(A) == 8  # a diagonal matrix, with its columns listed in another order
    inverse = hama.inv(A).reindex(["a", "b"], ["a", "b"])
    assert_array_equal(inverse.to_numpy(), np.diag([0.5, 0.25]))
    assert hama.det(A.with_labels(["a", "b"], ["x", "y"])) == -8


@pytest.mark.parametrize(
    ("corner", "expected"), [([[2, 2], [2, 2]], 0), ([[1, 1], [1 + 2**-40, 1]], -(2**-40))]
)
def test_a_large_determinant_is_not_taken_for_that_of_a_definite_matrix(ws, corner, expected):
    a = np.eye(1000)
    a[:2, :2] = corner
    assert hama.det(ws.matrix(a)) == pytest.approx(expected, rel=1e-3, abs=0)
