"""`eigen` on models of vibration: preconditioners, shifts, supports and every kind of mass."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg as spl
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import hama_ops as hama
from benchmarks.systems import cantilever
from hama_ops.linalg.direct.sparse_lu import TooLarge
from hama_ops.linalg.eigen import search
from tests.linalg.eigen.test_eigen import cube, verify
from tests.linalg.support import line, line_values, sample, seeds
from tests.support import restarting

INVERSES = pytest.mark.parametrize("preconditioner", ["amg", "sparse-lu"])


def membrane(side, free=False):
    string = line(side).tolil()
    string[0, 0] = string[-1, -1] = 2 - free
    values = 4 * np.sin(np.pi * np.arange(side) / (2 * side)) ** 2 if free else line_values(side)
    return sp.kronsum(string, string, "csr"), np.sort(np.add.outer(values, values), axis=None)


@pytest.mark.sampled(2)
@INVERSES
def test_a_beam_with_mass(split, preconditioner):
    ws, partitions = split
    K, M, motions = cantilever(0.012)
    A = ws.matrix(K * 2e11, partitions=partitions)
    options = {"near_nullspace": motions, "preconditioner": preconditioner}
    pairs = hama.eigen(A, 5, "smallest", mass=M * 7800, **options)
    expected = np.sort(spl.eigsh(K, 5, M, sigma=0)[0]) * 2e11 / 7800
    verify(K * 2e11, pairs, expected, M * 7800)
    assert pairs.iterations < 50


@pytest.mark.sampled(3)
@INVERSES
@pytest.mark.parametrize("kind", ["free", "penalty", "shuffled", "negative", "units"])
def test_an_inverse_keeps_the_hard_cases(ws, preconditioner, kind):
    a, values = membrane(80 if kind == "shuffled" else 24, free=kind == "free")
    size, mass, sign = a.shape[0], None, -1 if kind == "negative" else 1
    if kind == "penalty":
        a = sp.block_array([[a, -sp.eye_array(size, 9)], [-sp.eye_array(9, size), 1e30 * line(9)]])
    elif kind == "shuffled":
        order = np.random.default_rng(0).permutation(size)
        a = a[order][:, order]
    elif kind == "units":
        units = sp.diags_array(10.0 ** (3 * (np.arange(size) // 200)))
        a, mass = units @ a @ units, units @ units
    A, which = ws.matrix(sign * a, partitions=2), "smallest" if sign > 0 else "largest"
    pairs = hama.eigen(A, 6, which, mass=mass, preconditioner=preconditioner)
    assert_allclose(pairs.values, sign * values[:6], rtol=1e-10, atol=1e-13)
    verify(sign * a, pairs, sign * values[:6], mass)
    assert pairs.iterations < 50


def test_a_preconditioner_of_ones_own(ws):
    a, values = membrane(20)
    A, exact = ws.matrix(a), spl.LinearOperator(a.shape, spl.factorized(a.tocsc()))
    for own in (hama.amg(A), hama.block_jacobi(A), exact):
        verify(a, hama.eigen(A, 3, "smallest", preconditioner=own), values[:3])


def test_auto_leaves_an_inverse_that_does_not_help(ws, monkeypatch):
    monkeypatch.setattr(search.EigenSearch, "_choices", lambda _: [("amg", 30), ("chebyshev", 0)])
    a, values = membrane(24)
    for shift in (-1.0, 300.0):  # indefinite with a positive diagonal; a tight cluster
        pairs = hama.eigen(ws.matrix(a + shift * sp.eye_array(576)), 3, "smallest")
        assert_allclose(pairs.values, values[:3] + shift, rtol=1e-10)
        assert pairs.preconditioners == ("amg", "chebyshev")
        assert len(pairs.history) == pairs.iterations + 1 < 50


def test_auto_factorises_a_long_string(ws):
    pairs = hama.eigen(ws.matrix(line(5000)), 4, "smallest")
    assert_allclose(pairs.values, line_values(5000)[:4], rtol=1e-9)
    assert pairs.preconditioners == ("sparse-lu",)


@pytest.mark.parametrize(("place", "offset"), [(1, 0), (20, 1e-9), (20, 0.013), (171, 0)])
def test_sigma_finds_every_copy_even_on_a_value(ws, place, offset):
    a, values = cube(7)
    sigma = np.sort(values)[place] + offset
    pairs = hama.eigen(ws.matrix(a, partitions=3), 9, sigma=sigma)
    assert_allclose(np.sort(abs(pairs.values - sigma)), np.sort(abs(values - sigma))[:9], atol=1e-9)
    verify(a, pairs, pairs.values)


@settings(max_examples=15)
@given(seeds, st.integers(2, 130), st.floats(-6, 6), st.sampled_from(["none", "lumped", "holes"]))
def test_sigma_and_fixed_like_lapack(ws, seed, size, sigma, kind):
    random, a = np.random.default_rng(seed), sample(seed, (size, size), density=0.05)
    a = a @ a.T + np.diag(random.random(size) + 0.1) if kind == "holes" else a + a.T
    masses = random.uniform(0.1, 3, size) if kind != "none" else np.ones(size)
    masses[2::2] *= kind != "holes"
    free = np.r_[True, random.random(size - 1) < 0.9]
    values = scipy.linalg.eigvals(a[free][:, free], np.diag(masses[free])).real
    values = np.sort(values)[: np.count_nonzero(masses[free])]
    k, mass = min(5, len(values)), None if kind == "none" else masses
    A = ws.matrix(sp.csr_array(a), partitions=2)
    pairs = hama.eigen(A, k, mass=mass, sigma=sigma, fixed=~free)
    assert_allclose(np.sort(abs(pairs.values - sigma)), np.sort(abs(values - sigma))[:k], atol=1e-8)
    x = pairs.vectors.to_numpy()
    assert not x[~free].any()
    assert_allclose((a @ x - masses[:, None] * x * pairs.values)[free], 0, atol=1e-6)


def test_a_sigma_far_above_the_values(ws):
    verify(line(900), hama.eigen(ws.matrix(line(900)), 2, sigma=1e20), line_values(900)[-2:])


def test_a_sigma_below_the_values_needs_no_factors(ws, monkeypatch):
    def refuse(*_):
        raise TooLarge("they are too large")

    monkeypatch.setattr(search, "factored", refuse)
    a, values = membrane(12, free=True)
    for k in (1, 4):
        verify(a, hama.eigen(ws.matrix(a), k, sigma=0), values[:k])
    with pytest.raises(hama.InputError, match="sigma needs a factorisation"):
        hama.eigen(ws.matrix(a), 4, sigma=1)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("preconditioner", ["chebyshev", "amg", "sparse-lu"])
@pytest.mark.parametrize("free", [False, True])
def test_massless_unknowns_still_carry_load(ws, preconditioner, free):
    """Beads on a weightless string: 20 springs in a row are one of a twentieth the stiffness."""
    a, masses = line(199).tolil(), 1.0 * (np.arange(199) % 20 == 19)
    a[0, 0] = a[-1, -1] = 2 - free
    expected = 4 * np.sin(np.pi * np.arange(9) / 18) ** 2 if free else line_values(9)
    A = ws.matrix(a, partitions=2)
    pairs = hama.eigen(A, 9, "smallest", mass=masses, preconditioner=preconditioner)
    verify(a.tocsr(), pairs, expected / 20, sp.diags_array(masses))
    with pytest.raises(hama.InputError, match="only 9 finite"):
        hama.eigen(A, 10, "smallest", mass=masses, preconditioner=preconditioner)


def test_a_singular_mass_with_a_full_diagonal_and_very_light_masses(ws):
    weights = np.r_[1, 1e-3, 1e-6, np.ones(47)]
    K, M = line(100), sp.kron(sp.diags_array(weights), np.ones((2, 2)), "csr")
    expected = 1 / scipy.linalg.eigvalsh(M.toarray(), K.toarray())[:49:-1]
    for k in (4, 50):
        verify(K, hama.eigen(ws.matrix(K), k, "smallest", mass=M), expected[:k], M, rtol=1e-7)


@pytest.mark.parametrize("preconditioner", ["chebyshev", "amg", "sparse-lu"])
def test_fixed_unknowns_bring_no_modes_of_their_own(ws, preconditioner):
    a, _ = membrane(22, free=True)
    edge = np.flatnonzero(np.pad(np.zeros((20, 20)), 1, constant_values=1))
    masses = np.where(np.isin(np.arange(484), edge), 1e3, 1.0)
    A = ws.matrix(a, partitions=3)
    pairs = hama.eigen(A, 4, "smallest", mass=masses, fixed=edge, preconditioner=preconditioner)
    assert_allclose(pairs.values, membrane(20)[1][:4], rtol=1e-10)
    assert not pairs.vectors.to_numpy()[edge].any()


@pytest.mark.parametrize("preconditioner", ["chebyshev", "amg"])
def test_guesses_save_time_and_wrong_ones_hide_nothing(ws, preconditioner):
    A = ws.matrix(line(400), partitions=2)
    cold = hama.eigen(A, 4, "smallest", preconditioner=preconditioner)
    exact = np.sin(np.pi * np.outer(np.arange(1, 401), np.arange(1, 13)) / 401)
    for guess in (exact[:, 1:], np.zeros(400), exact[:, [0, 0]] * 1e200, cold.vectors):
        pairs = hama.eigen(A, 4, "smallest", x0=guess, preconditioner=preconditioner)
        verify(line(400), pairs, line_values(400)[:4])
    assert pairs.iterations < cold.iterations


@pytest.mark.parametrize("options", [{"preconditioner": "amg"}, {"sigma": 1.0}], ids=str)
def test_same_bits_on_any_cluster_and_after_a_restart(ws, three, options):
    a, _ = membrane(20)

    def bits(workspace):
        A = workspace.matrix(a, partitions=7)
        return hama.eigen(A, 2, "smallest", tol=1e-4, **options).vectors.to_numpy()

    assert_array_equal(bits(three), expected := bits(ws))
    with restarting():
        assert_array_equal(bits(ws), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigma": np.nan}, "sigma must be"),
        ({"sigma": 1, "preconditioner": "amg"}, "needs sparse-lu"),
        ({"which": "largest", "preconditioner": "amg"}, "nearest to 0"),
        ({"preconditioner": "ilu"}, "must be one of"),
        ({"x0": np.ones(3)}, "x0 is"),
        ({"x0": np.full(99, np.inf)}, "x0 holds"),
        ({"fixed": [99]}, "fixed must lie"),
        ({"fixed": range(97), "k": 3}, "at most 2"),
        ({"mass": -np.ones(99)}, "positive definite"),
        ({"mass": np.ones(5)}, "shapes do not fit"),
    ],
)
def test_refusals(ws, options, message):
    with pytest.raises(hama.InputError, match=message):
        hama.eigen(ws.matrix(line(99)), **{"which": "smallest", **options})
