import json
import sys

import numpy as np
import pytest
import scipy.sparse as sp

import hama_ops as hama
from hama_ops.linalg.matrix import plans


def test_multiply_has_the_same_bits_on_both_engines(split, monkeypatch):
    ws, partitions = split
    monkeypatch.setattr(plans, "RUN_BYTES", 300)  # so that a block has a tree of partial sums
    random = np.random.default_rng(0)
    dense, sparse = random.normal(size=(7, 30)), sp.random_array((30, 7), density=0.2, rng=random)
    for a, b in [
        (dense, dense.T),
        (sparse.T, sparse),
        (dense, np.ones(30)),
        (0 * sparse.T, sparse),
    ]:
        left, right = ws.matrix(a, partitions=partitions), ws.matrix(b, block_size=5)
        product = hama.multiply(left, right, "block", engine="mapreduce")
        expected = hama.multiply(left, right, "block", engine="dag").to_numpy()
        np.testing.assert_array_equal(product.to_numpy(), expected)
        np.testing.assert_allclose(expected, sp.csr_array(a) @ (b.toarray() if b is sparse else b))


def test_multiply_on_mapreduce_says_so_and_keeps_integers_exact(ws):
    big = ws.matrix(np.array([[2**32]]))
    product = hama.multiply(big, big, engine="MapReduce")
    assert "engine: mapreduce" in product.explain()
    with pytest.raises(OverflowError):
        product.to_numpy()


def test_pagerank_is_the_same_on_both_engines(split):
    ws, partitions = split
    random = np.random.default_rng(1)
    edges = *random.integers(0, 30, (2, 60)), random.integers(0, 4, 60)
    graph = ws.graph(*edges, vertices=[99], partitions=partitions)
    personal = {"personalization": {99: 1, edges[0][0]: 3}, "start": {99: 5}, "weighted": True}
    for settings in ({"damping": 0.3, "tol": 1e-2}, {"iterations": 2, **personal}):
        looped, shuffled = (
            hama.pagerank(graph, engine=e, **settings) for e in ("bsp", "mapreduce")
        )
        assert shuffled.to_dict() == pytest.approx(looped.to_dict(), rel=1e-12)
        assert shuffled.history == pytest.approx(looped.history)


def test_pagerank_on_mapreduce_at_its_edges(ws):
    graph = ws.graph(["a"], ["b"])
    with pytest.raises(hama.NotConverged):
        hama.pagerank(graph, max_iterations=1, engine="mapreduce")
    assert hama.pagerank(ws.graph([], []), engine="mapreduce").to_dict() == {}
    assert hama.explain(lambda: hama.pagerank(graph, engine="mapreduce")).engine == "mapreduce"


PLUGIN = """
calls = []

def multiply(left, right, method):
    calls.append(left.shape)
    return left.to_numpy() @ right.to_numpy()

def suits(operation, left, right, method):
    return left.shape == (1, 1)
"""


def install(folder, patch, entry):
    """What pip leaves behind for a package with one entry point."""
    (folder / "outside_engine.py").write_text(PLUGIN)
    (about := folder / "outside_engine-1.0.dist-info").mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: outside-engine\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text(f"[hama_ops.engines]\n{entry}\n")
    patch.syspath_prepend(folder)


def test_an_engine_from_outside_plugs_in_and_out(ws, cli, tmp_path):
    a = ws.matrix([[1, 2], [3, 4]])
    np.save(file := tmp_path / "a.npy", np.eye(3))
    with pytest.MonkeyPatch.context() as patch:
        install(tmp_path, patch, "local = outside_engine")
        assert hama.multiply(a, a, engine="local").to_numpy().tolist() == [[7, 10], [15, 22]]
        assert (a @ a).to_numpy()[0, 0] == 7
        assert (ws.matrix([[3]]) @ np.array([[2]])).to_numpy() == 6
        status, out, _ = cli("multiply", file, file, "--engine", "local", "--json")
        assert (status, json.loads(out)["shape"]) == (0, [3, 3])
        assert sys.modules.pop("outside_engine").calls == [(2, 2), (1, 1), (3, 3)]
        with pytest.raises(hama.InputError, match=r"choose from auto, bsp, mapreduce$"):
            hama.pagerank(ws.graph([1], [2]), engine="local")
    with pytest.raises(
        hama.InputError, match=r"no engine 'local': choose from auto, dag, mapreduce$"
    ):
        hama.multiply(a, a, engine="local")


def test_a_broken_engine_stops_no_other(ws, tmp_path, monkeypatch):
    install(tmp_path, monkeypatch, "broken = no_such_engine")
    a = ws.matrix([[2]])
    with pytest.warns(UserWarning, match="does not load"):
        assert (a @ a).to_numpy() == 4
    with pytest.raises(hama.InputError, match="does not load"):
        hama.multiply(a, a, engine="broken")
