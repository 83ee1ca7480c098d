import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.vq import kmeans2
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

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
        (lambda m: hama.similarity(m, k=None), "threshold above 0"),
        (lambda m: hama.similarity(m, metric="l2"), "metric must be"),
        (lambda m: hama.similarity(m, threshold=80), "above 1"),
        (lambda m: hama.similarity(m, threshold=np.nan), "threshold must be"),
        (lambda m: hama.similarity(m * 1e200, metric="dot"), "too large"),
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


def scores_of(a, b, metric):
    if metric == "jaccard":
        shared = (a != 0).astype(int) @ (b != 0).T
        return np.where(shared, 1 - cdist(a != 0, b != 0, "jaccard"), 0)
    return cosines(a, b) if metric == "cosine" else a.astype(float) @ b.T


@given(st.data(), st.sampled_from(["cosine", "dot", "jaccard"]), st.booleans())
def test_similarity_with_any_metric_exclusions_and_threshold(ws, data, metric, alone):
    width, density = data.draw(st.sampled_from([(3, 0.7), (40, 0.3), (300, 0.005)]))
    a, b = (sample((data.draw(st.integers(1, 90)), width), "float64", density, s) for s in (1, 2))
    b, form = a if alone else b, st.sampled_from([np.array, sp.csr_array, sp.csr_array])
    seen = sample((len(a), len(b)), "bool", data.draw(st.sampled_from([0, 0.05, 0.9])))
    threshold = data.draw(st.sampled_from([None, -0.31, 0.013, 0.47]))
    k = data.draw(st.sampled_from([1, 4, 70, None if (threshold or 0) > 0 else 2]))
    left, right, exclude = (ws.matrix(data.draw(form)(x), (50, 200)) for x in (a, b, seen))
    settings = {"k": k, "metric": metric, "threshold": threshold}
    result = hama.similarity(left, None if alone else right, exclude=exclude, **settings)
    scores = scores_of(a, b, metric).round(12)
    allowed = (
        ~seen & (scores >= (threshold or -np.inf)) & ~(alone & np.eye(*seen.shape, dtype=bool))
    )
    ours = result.to_numpy()
    check(result, np.where((ours != 0) & allowed, scores, 0), rtol=1e-9)
    for row, own, may in zip(scores, ours.round(12), allowed, strict=True):
        best = np.sort(row[may])[::-1][:k]
        np.testing.assert_allclose(np.sort(own[own != 0])[::-1], best[best != 0], atol=1e-9)


@forms
@pytest.mark.parametrize("k", [5, None])
def test_similarity_merges_panels_of_targets_and_settles_ties(split, monkeypatch, form, k):
    ws, partitions = split
    monkeypatch.setattr(sys.modules[hama.similarity.__module__], "TARGET_BYTES", 3000)
    a, b = sample((20, 6)), sample((400, 6), seed=1)
    left, right = (ws.matrix(form(x), partitions=partitions) for x in (a, b))
    result = hama.similarity(left, right, k=k, metric="dot", threshold=2)
    expected = np.where(a @ b.T >= 2, a @ b.T, 0)
    np.put_along_axis(expected, np.argsort(-expected, 1, "stable")[:, k or 400 :], 0, 1)
    check(result, expected)


def test_a_threshold_of_one_finds_the_duplicates(ws):
    rows = np.random.default_rng(0).random((40, 9), "float32")
    found = hama.similarity(ws.matrix(np.vstack([rows, 3 * rows])), k=None, threshold=1)
    np.testing.assert_array_equal(found.to_numpy(), np.roll(np.eye(80), 40, axis=1))


def test_exclusions_are_matched_by_label_and_a_stored_zero_counts(ws, tmp_path):
    users = ws.matrix([[1.0], [2.0]]).with_labels(["ann", "bob"])
    items = ws.matrix([[1.0], [4.0], [2.0], [3.0]]).with_labels(list("wxyz"))
    seen = ws.matrix(sp.csr_array(([0, 5, 5], ([0, 0, 1], [1, 2, 0]))))
    seen = seen.with_labels(["bob", "cy"], ["z", "x", "gone"])
    found = hama.similarity(users, items, k=3, metric="dot", exclude=seen)
    found.save("picks")
    for result in (found, ws.load("picks")):
        result.write(tmp_path / "picks.csv")
        table = pd.read_csv(tmp_path / "picks.csv")
        assert table.groupby("row")["column"].sum().to_dict() == {"ann": "xzy", "bob": "zyw"}
    for wrong in (seen.T, np.ones((4, 2)), np.ones((2, 3)), np.ones(2)):
        with pytest.raises(hama.InputError, match=r"do not fit|wrong way"):
            hama.similarity(users, items, exclude=wrong)


@pytest.mark.parametrize(("form", "dtype"), [(np.array, "float32"), (sp.csr_array, "float64")])
def test_kmeans_with_bounds_takes_the_steps_of_scikit_learn(split, form, dtype):
    ws, partitions = split
    points = np.maximum(np.random.default_rng(0).normal(size=(3000, 5)), 0).astype(dtype)
    start = np.random.default_rng(1).random((20, 5)).astype(dtype)
    found = hama.kmeans(ws.matrix(form(points), partitions=partitions), 20, start=start, tol=0)
    peer = KMeans(20, init=start.astype(float), tol=0).fit(points.astype(float))
    np.testing.assert_array_equal(found.labels.to_numpy(), peer.labels_)
    np.testing.assert_array_equal(found.predict(form(points)).to_numpy(), peer.labels_)
    np.testing.assert_allclose(found.centers, peer.cluster_centers_, atol=1e-6)


@forms
def test_seeding_on_a_sample_finds_small_and_tight_groups(ws, form):
    random, sizes = np.random.default_rng(0), [9000, 9000, 9000, 3, 2, 1]
    spots = np.array([[0, 1], [0, 2], [3e4, 1], [3e4, 9], [50, 50], [-1e5, 0]])
    points = np.repeat(spots, sizes, axis=0) + random.normal(size=(sum(sizes), 2)) / 1e3
    found = hama.kmeans(ws.matrix(form(points), partitions=3), 6)
    assert sorted(found.sizes) == sorted(sizes)


def test_stored_clusters_predict_by_label(ws):
    points = pd.DataFrame({"x": [0, 0, 9], "y": [9, 9, 0]}, index=["a", "b", "c"])
    found = hama.kmeans(ws.matrix(points), 2, start=points[1:])
    found.save("segments")
    model = ws.load("segments")
    assert (model.sizes.tolist(), model.labels.to_numpy().tolist()) == ([2, 1], [0, 0, 1])
    clusters = model.predict(pd.DataFrame({"y": [1, 8], "x": [8, 1]}, index=["p", "q"]))
    assert (clusters.labels[0].to_pylist(), clusters.to_numpy().tolist()) == (["p", "q"], [1, 0])
    for wrong, message in [
        (points.add_prefix("z"), "labels"),
        ([[1]], "2 col"),
        ([[1, np.nan]], "NaN"),
    ]:
        with pytest.raises(hama.InputError, match=message):
            model.predict(wrong)


def test_the_commands_recommend_and_reuse_models(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("r.csv").write_text("user,item,stars\na,x,5\na,y,4\nb,y,4\nb,z,1\nb,x,5\nc,y,3\n")
    read = "--row user --column item --value stars"
    for command in (
        f"svd r.csv {read} -k 1 --model hama://m --v-output hama://v",
        f"transform hama://m r.csv {read} -o hama://u",
        f"similarity hama://u --other hama://v --metric dot --exclude r.csv {read} -o top.csv",
        "kmeans hama://u -k 2 --model hama://k -o first.csv",
        "predict hama://k hama://u -o again.csv",
        "info k",
    ):
        assert cli(*command.split())[0] == 0, command
    assert pd.read_csv("top.csv").groupby("row")["column"].sum().to_dict() == {"a": "z", "c": "xz"}
    assert Path("first.csv").read_text() == Path("again.csv").read_text()
    for command, message in [
        ("predict hama://m hama://u", "holds the model of an SVD"),
        ("svd hama://u --model m.npy", "not to a file"),
        ("export m m.npy", "is a model"),
    ]:
        status, _, errors = cli(*command.split())
        assert (status, message in errors) == (2, True), errors


@pytest.mark.parametrize(("metric", "dtype"), [("dot", "float32"), ("jaccard", "float64")])
def test_one_triangle_serves_a_dense_matrix_against_itself(three, monkeypatch, metric, dtype):
    splits = 0, 100, 930, 1000  # the middle panel has several tiles
    monkeypatch.setattr(
        sys.modules[hama.similarity.__module__], "_halving_splits", lambda *_: splits
    )
    a, seen = sample((1000, 7), dtype), sample((1000, 1000), "bool", 0.3)
    result = hama.similarity(three.matrix(a), k=4, metric=metric, exclude=sp.csr_array(seen))
    scores = scores_of(a, a, metric).round(12)
    scores[seen | np.eye(1000, dtype=bool)] = -np.inf
    np.put_along_axis(scores, np.argsort(-scores, 1, "stable")[:, 4:], 0, 1)
    check(result, scores.astype(dtype), rtol=1e-9)
