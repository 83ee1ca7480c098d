import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.vq import kmeans2
from scipy.spatial.distance import cdist

import hama_ops as hama
from tests.linalg.matrix.support import check, operands, sample, sides
from tests.support import restarting

forms = pytest.mark.parametrize("form", [np.array, sp.csr_array])


def blobs(count=6, size=25):
    random = np.random.default_rng(1)
    truth = random.permutation(np.repeat(np.arange(count), size))
    return 30 * np.eye(count)[truth] + sample((len(truth), count)) / 4, truth


def assert_fixed_point(found, points):
    """Each row is with a nearest centre, and each centre is the mean of its rows."""
    labels, squares = found.labels.to_numpy(), cdist(points, found.centers, "sqeuclidean")
    own = squares[np.arange(len(points)), labels]
    np.testing.assert_allclose(own, squares.min(axis=1), atol=1e-9)
    assert found.inertia == pytest.approx(own.sum(), abs=1e-9)
    assert found.sizes.tolist() == np.bincount(labels, minlength=len(found.sizes)).tolist()
    for label in set(labels):
        np.testing.assert_allclose(found.centers[label], points[labels == label].mean(0), atol=1e-9)


@forms
def test_kmeans_finds_blobs_with_the_same_bits_anywhere(ws, split, form):
    (workspace, partitions), (points, truth) = split, blobs()
    found, again = (
        hama.kmeans(w.matrix(form(points), partitions=partitions), 6, seed=3)
        for w in (workspace, ws)
    )
    assert len(set(zip(found.labels.to_numpy(), truth, strict=True))) == 6
    assert_fixed_point(found, points)
    np.testing.assert_array_equal(found.centers, again.centers)


@forms
def test_kmeans_takes_the_steps_that_scipy_takes(ws, form):
    points = np.maximum(np.random.default_rng(0).normal(size=(300, 4)), 0)
    matrix = ws.matrix(form(points), (70, 3))
    with pytest.raises(hama.NotConverged, match="after 3 iterations") as stopped:
        hama.kmeans(matrix, 5, start=points[:5], max_iterations=3)
    expected, _ = kmeans2(points, points[:5].copy(), iter=3, minit="matrix")
    np.testing.assert_allclose(stopped.value.result.centers, expected, atol=1e-12)


@given(st.data(), st.integers(1, 12), st.integers(1, 3))
def test_kmeans_ends_at_a_fixed_point(ws, data, height, width):
    matrix, array = data.draw(operands(ws, (height, width), st.sampled_from(["bool", "int8"])))
    k = data.draw(st.integers(1, height))
    found = hama.kmeans(matrix - 0 * matrix, k, tol=0, seed=height)
    assert_fixed_point(found, array.astype(float))
    assert np.count_nonzero(found.sizes) == min(k, len(np.unique(array, axis=0)))


@forms
@pytest.mark.parametrize(("scale", "offset"), [(1e200, 0), (1e-200, 0), (1, 1e12)])
def test_kmeans_at_any_scale_and_far_from_the_origin(ws, form, scale, offset):
    points, truth = blobs()
    labels = hama.kmeans(ws.matrix(form(points * scale + offset)), 6).labels.to_numpy()
    assert len(set(zip(labels, truth, strict=True))) == len(set(labels)) == 6


def test_an_empty_cluster_restarts_at_the_furthest_row(ws):
    found = hama.kmeans(ws.matrix([[0.0], [1], [10]], 1), 2, start=[[0], [999]])
    np.testing.assert_allclose(found.centers, [[0.5], [10]])


def test_the_seed_chooses_the_start(ws):
    points = ws.random((60, 2), dtype="float32").persist()
    first, second = (hama.kmeans(points, 7, seed=seed) for seed in (1, 2))
    assert first.centers.dtype == np.float32
    assert first.inertia != second.inertia


def cosines(a, b):
    return np.nan_to_num(1 - cdist(a.astype(float), b.astype(float), "cosine"))


def assert_top(result, expected, k, alone):
    """Any k of the best are right, as rounding may settle near ties either way."""
    ours = result.to_numpy()
    check(result, np.where(ours != 0, expected, 0).astype(result.dtype), rtol=1e-6)
    for i, row in enumerate(expected):
        best = np.sort(np.delete(row, i) if alone else row)[::-1][:k]
        kept = np.r_[ours[i][ours[i] != 0], np.zeros(len(best) - np.count_nonzero(ours[i]))]
        np.testing.assert_allclose(np.sort(kept)[::-1], best, atol=1e-6)
    assert not (alone and ours.diagonal().any())


@given(st.data(), sides.filter(bool), st.integers(1, 9), st.booleans())
def test_similarity_keeps_the_best_cosines(ws, data, width, k, alone):
    kinds = st.sampled_from(["bool", "int8", "float64"])
    (left, a), (right, b) = (
        data.draw(operands(ws, (data.draw(sides), width), kinds)) for _ in range(2)
    )
    result = hama.similarity(left, None if alone else right, k=k)
    assert_top(result, cosines(a, a if alone else b), k, alone)


@forms
def test_similarity_over_several_tiles(split, form):
    ws, partitions = split
    array = sample((1100, 12), "float32", density=0.3)
    result = hama.similarity(ws.matrix(form(array), partitions=partitions), k=3)
    assert result.dtype == np.float32
    assert_top(result, cosines(array, array), 3, alone=True)


@forms
def test_similarity_settles_ties_by_the_lower_row_at_any_scale(ws, form):
    array = np.array([[1e308, 0], [5e-324, 0], [1, 0], [2, 0], [-1, 0], [0, 0]])
    result = hama.similarity(ws.matrix(form(array), 2), k=2).to_scipy()
    assert result.tolil().rows.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1], [0], []]
    assert result.data.tolist() == [1] * 8 + [-1]


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda m: hama.kmeans(m, 4), "3 rows of 3 columns cannot make 4"),
        (lambda m: hama.kmeans(m, 0), "k must be"),
        (lambda m: hama.kmeans(m, 2, tol=-1), "tol"),
        (lambda m: hama.kmeans(m, 2, start=np.ones((2, 2))), "start must be 2 x 3"),
        (lambda m: hama.kmeans(m * np.nan, 2), "NaN"),
        (lambda m: hama.kmeans(m[0], 2), "real matrix"),
        (lambda m: hama.similarity(m * 1j), "real matrix"),
        (lambda m: hama.similarity(m * np.inf), "infinity"),
        (lambda m: hama.similarity(m, m[:, :2]), "differ in length"),
        (lambda m: hama.similarity(m, k=0), "k must be"),
    ],
)
def test_bad_input_is_named(ws, run, message):
    with pytest.raises(hama.InputError, match=message):
        run(ws.identity(3))


def test_the_commands_keep_labels(cli, tmp_path):
    points, out, centers = (tmp_path / f"{name}.csv" for name in ("points", "out", "centers"))
    points.write_text("id,x,y\nann,3.0,4.0\nbob,4.0,3.0\ncy,-90.0,0.0\n")
    status, summary, _ = cli("kmeans", points, "-k", 2, "-o", out, "--centers", centers, "--json")
    assert (status, json.loads(summary)["inertia"]) == (0, pytest.approx(1))
    cluster = pd.read_csv(out, index_col=0)["value"]
    assert cluster["ann"] == cluster["bob"] != cluster["cy"]
    centre = pd.read_csv(centers, index_col=0).loc[cluster["ann"]]
    assert centre.to_dict() == pytest.approx({"x": 3.5, "y": 3.5})

    assert cli("similarity", points, "-k", 1, "-o", out)[0] == 0
    found = pd.read_csv(out).set_index(["row", "column"])["value"].to_dict()
    assert found == pytest.approx({("ann", "bob"): 0.96, ("bob", "ann"): 0.96, ("cy", "ann"): -0.6})


def test_kmeans_goes_on_from_its_state(ws):
    points = ws.matrix(np.random.default_rng(0).random((60, 2)), partitions=3)
    whole = hama.kmeans(points, 4, tol=0)
    with restarting():
        restarted = hama.kmeans(points, 4, tol=0)
    with pytest.raises(hama.NotConverged):
        hama.kmeans(points, 4, tol=0, max_iterations=2)
    with ws.job("another seed") as other:
        hama.kmeans(points, 4, tol=0, seed=1)
    with ws.job("a higher limit") as same:
        resumed = hama.kmeans(points, 4, tol=0)
    assert (other.report.resumed, same.report.resumed) == (None, {"iteration": 2})
    for found in (restarted, resumed):
        assert found.iterations == whole.iterations
        np.testing.assert_array_equal(found.centers, whole.centers)


def test_the_commands_take_files_of_one_column(cli, tmp_path):
    column, out = tmp_path / "column.csv", tmp_path / "out.csv"
    column.write_text("1\n3\n20\n")
    status, summary, _ = cli("kmeans", column, "-k", 2, "--json")
    assert (status, json.loads(summary)["inertia"]) == (0, pytest.approx(2))
    assert cli("multiply", column, column, "-o", out)[0] == 0
    assert float(out.read_text()) == 410


@forms
@pytest.mark.parametrize("far", [1e9, 1e12, 9.97e36])
def test_an_outlier_does_not_merge_the_other_clusters(ws, form, far):
    points = ws.matrix(form([[0.0]] * 50 + [[1.0]] * 30 + [[far]]))
    for start in (None, [[0], [1], [far]], [[0], [0], [far]]):
        found = hama.kmeans(points, 3, start=start, tol=0)
        assert (sorted(found.sizes), found.inertia) == ([1, 30, 50], 0)


def test_first_centres_are_matched_by_column_label(ws):
    points = pd.DataFrame({"x": [0, 0, 9], "y": [9, 9, 0]})
    found = hama.kmeans(ws.matrix(points), 2, start=points[1:][["y", "x"]])
    assert found.labels.to_numpy().tolist() == [0, 0, 1]
