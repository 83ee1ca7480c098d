import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA, TruncatedSVD

import hama_ops as hama
from tests.linalg.support import cuts, orthonormal, sample, seeds
from tests.support import restarting


def verify(a, found, expected, tol=None):
    u, s, v = (np.asarray(x, float) for x in (found.u.to_numpy(), found.s, found.v.to_numpy()))
    eps = np.finfo(found.s.dtype).eps
    slack = 200 * eps * expected[0]
    assert_allclose(s, expected, rtol=1e-9, atol=slack)
    for basis in u, v:
        assert_allclose(basis.T @ basis, np.eye(len(s)), atol=500 * eps)
    residuals = np.maximum(*(np.linalg.norm(m, axis=0) for m in (a @ v - u * s, a.T @ u - v * s)))
    tol = tol or (1e-5 if found.s.dtype == np.float32 else 1e-8)
    assert (residuals <= 1.01 * tol * s + slack / 2).all()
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
    a = sp.csr_array(sample(0, (200, 140)))
    one, other, reseeded = (
        hama.svd(w.matrix(a, partitions=4), 2, seed=seed).u.to_numpy()
        for w, seed in ((ws, 1), (three, 1), (ws, 2))
    )
    assert_array_equal(one, other)
    assert not np.array_equal(one, reseeded)
    assert_allclose(one, reseeded, atol=1e-6)


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    "values", [np.linspace(1, 0.5, 180), np.r_[1e7, np.linspace(1, 0, 179)]], ids=["flat", "steep"]
)
def test_resumes_to_the_same_bits(ws, values):
    A = ws.matrix(sp.csr_array(with_values(values, 200)), partitions=2)
    expected = hama.svd(A, 2)
    assert expected.iterations > 3
    with restarting():
        assert_array_equal(hama.svd(A, 2).u.to_numpy(), expected.u.to_numpy())


def test_a_failure_brings_the_partial_result(ws):
    with pytest.raises(hama.NotConverged, match="iteration limit") as caught:
        hama.svd(ws.matrix(sp.csr_array(sample(0, (400, 300)))), 3, max_iterations=0)
    assert caught.value.result.u.shape == (400, 3)
    assert caught.value.result.residuals.min() > 1e-3


@pytest.mark.parametrize(
    ("a", "message"),
    [([[1, 2], [3, np.inf]], "NaN"), ([[1j]], "real"), ([1, 2], "matrix"), ([[1, 2]], "at most 1")],
)
def test_refusals(ws, a, message):
    with pytest.raises(hama.InputError, match=message):
        hama.svd(ws.matrix(a), 2)


def ratings(shape, density, dtype="float64"):
    random = np.random.default_rng(0)
    popular = density * 2 * random.random(shape[1])
    return (random.integers(1, 6, shape) * (random.random(shape) < popular)).astype(dtype)


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("shape", "density", "dtype", "center"),
    [
        ((900, 200), 0.2, "float32", True),  # whole vectors
        ((200, 900), 0.2, "float64", True),
        ((300, 260), 0.02, "float32", True),  # ghosts, and a transposed copy
        ((260, 300), 0.02, "float64", False),
        ((600, 560), None, "float32", True),  # dense: products, and then stripes of the square
        ((560, 600), None, "float64", True),
        ((900, 30), None, "uint8", False),  # LAPACK on the square
    ],
)
def test_like_scikit_learn_with_the_same_bits_anywhere(ws, three, shape, density, dtype, center):
    a = ratings(shape, density or 0.4, dtype)
    given = sp.csr_array(a) if density else a
    found, far = (hama.svd(w.matrix(given, partitions=7), 5, center=center) for w in (ws, three))
    assert_array_equal(far.u.to_numpy(), found.u.to_numpy())
    a = a.astype(float)
    centred = a - center * a.mean(axis=0)
    s = np.linalg.svdvals(centred)[:5]
    if center and dtype == "float32" and not density:  # its residuals are of a rounded difference
        assert_allclose(found.s, s, rtol=1e-6)
    else:
        verify(centred, found, s)
    peer = (PCA(5, svd_solver="full") if center else TruncatedSVD(5, algorithm="arpack")).fit(a)
    assert_allclose(found.explained_variance_ratio, peer.explained_variance_ratio_, rtol=1e-4)
    scores = found.transform(given[:50]).to_numpy()
    assert_allclose(abs(scores), abs(peer.transform(a[:50])), atol=1e-3 * s[0])
    assert_allclose(scores, found.u.to_numpy()[:50] * found.s, atol=1e-5 * s[0])
    assert_allclose(found.explained_variance, peer.transform(a).var(axis=0, ddof=1), rtol=1e-4)


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize("shape", [(300, 20), (20, 300)])
def test_large_means_do_not_spoil_the_components(ws, form, shape):
    a = ratings(shape, 0.3)
    a[:, 0] += 2.0**30
    found, peer = (
        hama.svd(ws.matrix(form(a), partitions=2), 3, center=True),
        PCA(3, svd_solver="full"),
    )
    peer.fit(a)
    assert_allclose(found.explained_variance, peer.explained_variance_, rtol=1e-6)
    assert_allclose(found.explained_variance_ratio, peer.explained_variance_ratio_, rtol=1e-6)
    assert_allclose(found.mean.to_numpy(), peer.mean_, rtol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "values",
    [
        np.r_[[3.0] * 11, np.linspace(2, 1, 389)],
        np.r_[1e4, np.linspace(1, 0.1, 399)],
        np.r_[1 + 1e-4, np.ones(399)],
        np.r_[5.0, 1.0, np.zeros(398)],
        0.3 ** np.arange(400) * (np.arange(400) < 40),
    ],
    ids=["more copies than a block", "one huge", "one just larger", "rank 2", "steep"],
)
def test_spectra_that_mislead_lanczos(ws, monkeypatch, values, dtype):
    monkeypatch.setattr("hama_ops.linalg.eigen.lanczos.SHORT", 0)  # for the narrowest block
    a = sp.diags_array(np.random.default_rng(0).permutation(values), dtype=dtype)
    found = hama.svd(ws.matrix(a), 14)
    verify(a.toarray().astype(float), found, values[:14].astype(dtype))
    assert_allclose(found.s, values[:14], rtol=1e-6, atol=1e-13)


def test_float32_meets_a_finer_tolerance(ws):
    a = ratings((400, 200), 0.2, "float32")
    found = hama.svd(ws.matrix(sp.csr_array(a)), 4, tol=1e-10)
    assert (found.residuals < 2e-7 * found.s[0]).all()


def test_a_model_is_stored_and_matches_columns_by_label(split):
    ws, partitions = split
    a, names = ratings((30, 4), 0.4, "float32"), list("abcd")
    a[0, 1] = 0
    A = ws.matrix(a, partitions=partitions).with_labels([f"u{i}" for i in range(30)], names)
    found = hama.svd(A, 2, center=True)
    uri = found.save("tastes").uri
    model = ws.load("tastes")
    for name in ("s", "residuals", "explained_variance", "explained_variance_ratio"):
        assert_array_equal(getattr(model, name), getattr(found, name), strict=True)
    assert_array_equal(model.u.to_numpy(), found.u.to_numpy())
    assert model.u.labels[0].to_pylist()[-1] == "u29"
    new = ws.matrix(a[:1, [3, 0, 2]]).with_labels(["new"], ["d", "a", "c"])
    scores = model.transform(new.to_sparse())
    assert (scores.labels[0].to_pylist(), scores.lineage.inputs) == (["new"], [uri])
    assert_allclose(scores.to_numpy(), found.u.to_numpy()[:1] * found.s, atol=1e-5)
    for wrong in (new, new.with_labels(None, ["d", "a", "z"]).to_sparse(), a[:, :3]):
        with pytest.raises(hama.InputError, match="do not fit"):
            model.transform(wrong)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_dense_matrix_with_clear_leaders_needs_no_square(ws, monkeypatch, dtype):
    monkeypatch.delattr("hama_ops.linalg.eigen.tall.Tall.form_square")
    a = (sample(0, (1003, 4)) @ sample(1, (4, 901)) + sample(2, (1003, 901))).astype(dtype)
    found = hama.svd(ws.matrix(a, partitions=2), 3)
    verify(a.astype(float), found, np.linalg.svdvals(a.astype(float))[:3])
