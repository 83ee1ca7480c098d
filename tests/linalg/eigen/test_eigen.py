import logging

import numpy as np
import pytest
import scipy.io
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import hama_ops as hama
from tests.linalg.support import cuts, line, line_values, orthonormal, sample, seeds
from tests.support import restarting

ends = st.sampled_from(["largest", "smallest"])


def dense(a):
    return a.toarray() if sp.issparse(a) else a


def end(values, k, which):
    return np.sort(values)[:: 1 if which == "smallest" else -1][:k]


def verify(a, pairs, expected, mass=None, rtol=1e-9):
    """Checks the pairs by products of its own. The slack is the rounding of a dense solver."""
    x = pairs.vectors.to_numpy()
    eps, mx = np.finfo(x.dtype).eps, x if mass is None else mass @ x
    slack = 200 * np.finfo(float).eps * abs(a).sum(axis=1).max()
    assert_allclose(pairs.values, expected, rtol=max(rtol, 4 * eps), atol=slack)
    assert_allclose(x.T @ mx, np.eye(len(expected)), atol=1000 * eps)
    residuals = np.linalg.norm(a @ x.astype(float) - mx * pairs.values.astype(float), axis=0)
    assert_allclose(pairs.residuals, residuals, rtol=1e-3, atol=slack * abs(x).max())
    if x.dtype == float:
        bound = 1e-8 * abs(pairs.values) * np.linalg.norm(mx, axis=0)
        assert (residuals <= 1.01 * bound + slack * np.linalg.norm(x, axis=0)).all()


def cube(side):
    values = line_values(side)
    matrix = sp.kronsum(sp.kronsum(line(side), line(side)), line(side), format="csr")
    return matrix, np.add.outer(np.add.outer(values, values), values).ravel()


@pytest.mark.parametrize("which", ["largest", "smallest"])
def test_finds_every_copy_of_a_repeated_value(split, which):
    ws, partitions = split
    a, values = cube(7)  # copies: 1, 3, 3, 3
    verify(a, hama.eigen(ws.matrix(a, partitions=partitions), 10, which), end(values, 10, which))


def test_mass_matrix(split):
    ws, partitions = split
    stiffness, mass = line(90), sp.eye_array(90) - line(90) / 6  # linear elements of a string
    values = line_values(90) / (1 - line_values(90) / 6)
    pairs = hama.eigen(ws.matrix(stiffness, partitions=partitions), 4, "smallest", mass=mass)
    verify(stiffness, pairs, values[:4], mass)


@given(
    seeds,
    st.integers(1, 160),
    st.floats(0, 1),
    ends,
    st.sampled_from(["float64", "float32", "int32"]),
    st.sampled_from([1.0, 0.05, 0.003]),
    st.booleans(),
    cuts,
)
def test_like_lapack(ws, seed, size, share, which, dtype, density, weighted, cut):
    a, k = sample(seed, (size, size), dtype, density), 1 + round(share**3 * (size - 1))
    a, root = a + a.T, sample(seed + 1, (size, size), density=0.05)
    mass = np.eye(size) + root @ root.T / 4 if weighted else None
    pairs = hama.eigen(
        ws.matrix(a if density == 1 else sp.csr_array(a), **cut), k, which, mass=mass
    )
    single = dtype == "float32" and not weighted
    assert pairs.values.dtype == pairs.vectors.dtype == ("float32" if single else "float64")
    verify(a, pairs, end(scipy.linalg.eigvalsh(a.astype(float), mass), k, which), mass)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("which", ["largest", "smallest"])
@pytest.mark.parametrize(
    "name",
    ["LFAT5", "bcsstk01", "bcsstk13", "1138_bus", "gr_30_30", "tumorAntiAngiogenesis_2", "zenios"],
)
def test_public_matrices(ws, data, name, which):
    path = data / "systems" / f"{name}.mtx"
    a = sp.csr_array(scipy.io.mmread(path), dtype=float)
    pairs = hama.eigen(ws.read_matrix(path), 6, which)
    if name.startswith("bcsstk") and which == "smallest":  # the inverse's largest keep their digits
        expected = 1 / scipy.sparse.linalg.eigsh(np.linalg.inv(a.toarray()), 6)[0][::-1]
    else:
        used = np.flatnonzero(abs(a).sum(axis=1))  # most rows of zenios are empty
        expected = end(np.linalg.eigvalsh(a[used][:, used].toarray()), 6, which)
    assert_allclose(pairs.values, expected, rtol=1e-8)
    verify(a, pairs, expected, rtol=1e-8)


@pytest.mark.parametrize("size", [30, 200])
@pytest.mark.parametrize("penalty", [1e12, 1e20, 1e30])
def test_a_stiff_support_does_not_hide_the_soft_modes(ws, size, penalty):
    a = line(size + 1).tolil()
    a[0, 0] = penalty
    pairs = hama.eigen(ws.matrix(a), 3, "smallest")
    assert_allclose(pairs.values, line_values(size)[:3], rtol=1e-9)


def test_a_graph_has_a_zero_for_each_component(ws):
    path = line(40).tolil()
    path[0, 0] = path[-1, -1] = 1
    a = sp.block_diag([path] * 4 + [sp.csr_array((3, 3))], format="csr")
    expected = [0] * 7 + [4 * np.sin(np.pi / 80) ** 2] * 2
    verify(a, hama.eigen(ws.matrix(a, partitions=3), 9, "smallest"), expected)


@pytest.mark.parametrize("a", [np.zeros((99, 99)), np.eye(99), np.ones((99, 99))])
@pytest.mark.parametrize("which", ["largest", "smallest"])
def test_flat_spectra(ws, a, which):
    verify(a, hama.eigen(ws.matrix(a), 3, which), end(np.linalg.eigvalsh(a), 3, which))


@pytest.mark.parametrize(
    ("scale", "weight"), [(1e300, 1), (1e-300, 1), (1e-200, 1e100), (1, 1e-12)]
)
def test_any_scale(ws, scale, weight):
    pairs = hama.eigen(ws.matrix(scale * line(80)), 2, "smallest", mass=weight * sp.eye_array(80))
    assert_allclose(pairs.values, line_values(80)[:2] * (scale / weight), rtol=1e-10)
    assert_allclose(np.linalg.norm(pairs.vectors.to_numpy(), axis=0), weight**-0.5)
    assert (pairs.residuals > 0).all()
    assert (pairs.residuals <= 1e-8 * line_values(80)[:2] * scale / weight**0.5).all()


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_symmetric_only_up_to_rounding(ws, form):
    root = sample(0, (100, 100))
    a = (root @ root.T).astype(np.float32)
    a = np.triu(a) + np.tril(np.nextafter(a, np.float32(np.inf)), -1)
    expected = np.linalg.eigvalsh((a.astype(float) + a.T) / 2)[:3]
    assert_allclose(hama.eigen(ws.matrix(form(a)), 3, "smallest").values, expected, rtol=1e-6)


def test_one_value_that_barely_stands_out(ws):
    values = np.ones(50_000)
    values[777] += 2e-7
    A = ws.matrix(sp.diags_array(values))
    assert_allclose([hama.eigen(A, 1).values[0], hama.svd(A, 1).s[0]], values[777], rtol=1e-12)


def test_many_more_zeros_than_the_block_holds(ws):
    random = np.random.default_rng(1)
    edges = (random.random((150, 150)) < 0.004) * 10 ** random.uniform(-2, 2, (150, 150))
    a = np.diag((edges + edges.T).sum(axis=1)) - edges - edges.T
    verify(a, hama.eigen(ws.matrix(sp.csr_array(a)), 6, "smallest"), np.zeros(6))


def test_a_cluster_wider_than_the_block(ws):
    values = np.repeat([1.0, 2.0, 3.0], 40) + 2e-7 * np.random.default_rng(0).random(120)
    q = orthonormal(0, 120, 120)
    a = q * values @ q.T
    verify(a, hama.eigen(ws.matrix(a), 3, "smallest"), np.sort(values)[:3], rtol=2e-8)


def test_a_diagonal_matrix_is_sorted(ws):
    assert_array_equal(hama.eigen(ws.matrix(np.diag([2, 7, -9, 4])), 2).values, [7, 4])


def test_same_bits_on_any_cluster_and_same_signs_in_any_partitions(ws, three):
    a = line(100) + sp.diags_array(np.linspace(0, 30, 100))
    one, other, whole = (
        hama.eigen(w.matrix(a, partitions=count), 2).vectors.to_numpy()
        for w, count in ((ws, 4), (three, 4), (ws, 1))
    )
    assert_array_equal(one, other)
    assert_allclose(one, whole, atol=1e-6)


def test_resumes_to_the_same_bits(ws):
    A = ws.matrix(line(70), partitions=2)
    expected = hama.eigen(A, 2, "smallest", tol=1e-4)
    with restarting():
        resumed = hama.eigen(A, 2, "smallest", tol=1e-4)
    assert resumed.history == expected.history
    assert_array_equal(resumed.vectors.to_numpy(), expected.vectors.to_numpy())


def test_goes_on_with_a_higher_limit(ws):
    A = ws.matrix(line(150), partitions=2)
    expected = hama.eigen(A, 2, "smallest")
    with pytest.raises(hama.NotConverged):
        hama.eigen(A, 2, "smallest", max_iterations=4)
    assert hama.eigen(A, 2, "smallest").history == expected.history


def test_a_failure_brings_the_partial_result(ws):
    a = line(500)
    with pytest.raises(hama.NotConverged, match="iteration limit") as caught:
        hama.eigen(ws.matrix(a), 2, "smallest", max_iterations=2)
    partial = caught.value.result
    x = partial.vectors.to_numpy()
    assert (partial.converged, partial.iterations) == (False, 2)
    assert_allclose(partial.residuals, np.linalg.norm(a @ x - x * partial.values, axis=0))


@pytest.mark.parametrize(
    ("a", "options", "message"),
    [
        ([[2, 3], [0, 1]], {}, "not symmetric"),
        ([[1, 2, 3]], {}, "square"),
        ([[np.nan]], {}, "NaN"),
        ([[1j]], {}, "complex"),
        (np.eye(3), {"k": 4}, "at most 3"),
        (np.eye(3), {"k": 0}, "1 or more"),
        (sp.eye_array(1001), {"k": 1001}, "at most 1000"),
        (np.eye(3), {"which": "LM"}, "largest or smallest"),
        (np.eye(3), {"tol": 0}, "above 0"),
        (np.eye(3), {"mass": np.eye(2)}, "shapes do not fit"),
        (np.eye(2), {"mass": [[1, 1], [0, 1]]}, "mass is not symmetric"),
        (np.eye(2), {"mass": np.diag([1, 0])}, "positive definite"),
        (np.eye(2), {"mass": np.ones((2, 2))}, "positive definite"),
        (np.eye(2), {"mass": [[1, 2], [2, 1]]}, "positive definite"),
        (line(200), {"mass": line(200) - 0.1 * sp.eye_array(200)}, "positive definite"),
        (line(200), {"mass": 3.9 * sp.eye_array(200) - line(200), "which": "smallest"}, "definite"),
    ],
)
def test_refusals(ws, a, options, message):
    with pytest.raises(hama.InputError, match=message):
        hama.eigen(ws.matrix(a), **options)


def test_labels(ws):
    A = ws.matrix([[0.0, 2.0], [4.0, 0.0]]).with_labels(["a", "b"], ["b", "a"])
    mass = ws.matrix(np.diag([8.0, 1.0])).with_labels(["b", "a"], ["b", "a"])
    pairs = hama.eigen(A, mass=mass)
    assert_allclose(pairs.values, [2, 0.5])
    assert pairs.vectors.labels[0].to_pylist() == ["a", "b"]


def test_pairs_are_kept_with_a_stored_matrix(ws):
    uri = ws.matrix(line(9)).save("string").uri
    assert hama.eigen(2 * ws.load(uri), 2).stored is None
    assert ws.catalog.annotations(uri) == {}
    pairs = hama.eigen(ws.load("string"), 2, "smallest")
    note = ws.catalog.annotations(uri)["eigenpairs"]
    assert_allclose(note["values"], line_values(9)[:2])
    assert (note["which"], note["vectors"]) == ("smallest", pairs.stored)
    assert_array_equal(ws.load(note["vectors"]).to_numpy(), pairs.vectors.to_numpy())


def test_pairs_under_other_labels_are_not_kept(ws):
    uri = ws.matrix([[1.0, 2.0], [2.0, 1.0]]).save("relabelled").uri  # its values are 3 and -1
    pairs = hama.eigen(ws.load(uri).with_labels(["a", "b"], ["b", "a"]))
    assert_allclose(pairs.values, [3, 1])
    assert pairs.stored is None
    assert ws.catalog.annotations(uri) == {}


def test_a_store_that_refuses_does_not_fail_the_job(ws, monkeypatch, caplog):
    def refuse(*_, **__):
        raise PermissionError("read-only")

    ws.matrix(line(9)).save("guarded")
    A = ws.load("guarded")
    monkeypatch.setattr(ws.catalog, "write", refuse)
    with caplog.at_level(logging.WARNING):
        pairs = hama.eigen(A, 2, "smallest")
    assert_allclose(pairs.values, line_values(9)[:2])
    assert pairs.stored is None
    assert "not kept" in caplog.text


@pytest.mark.sampled(3)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("which", ["largest", "smallest"])
def test_lanczos_finds_every_copy_of_values_that_stand_out(split, which, dtype):
    ws, partitions = split
    entries = sp.random_array((800, 800), density=0.01, rng=0)
    block = entries + entries.T + sp.diags_array(np.pad([9.0, -9, 12, -12], (0, 796)))
    a = sp.block_diag([block] * 3, "csr").astype(dtype)
    values = np.linalg.eigvalsh(a[:800, :800].toarray().astype(float)).repeat(3)
    pairs = hama.eigen(ws.matrix(a, partitions=partitions), 5, which)
    x, tol = pairs.vectors.to_numpy().astype(float), 1e-8 if dtype is np.float64 else 1e-6
    assert (pairs.preconditioners, pairs.vectors.dtype) == ((), dtype)
    np.testing.assert_allclose(
        pairs.values, values[:5] if which == "smallest" else values[:-6:-1], tol
    )
    np.testing.assert_allclose(x.T @ x, np.eye(5), atol=tol)
    residuals = np.linalg.norm(a @ x - x * pairs.values, axis=0)
    np.testing.assert_allclose(pairs.residuals, residuals, 1e-3, 1e-13)
    assert (residuals <= tol * abs(pairs.values)).all()


def test_lanczos_leaves_crowded_values_to_lobpcg(ws):
    pairs = hama.eigen(ws.poisson((50, 50)), 3)
    line = 2 - 2 * np.cos(np.pi * np.arange(1, 51) / 51)
    np.testing.assert_allclose(pairs.values, np.sort(np.add.outer(line, line), None)[:-4:-1])
    assert pairs.preconditioners == ("chebyshev",)
