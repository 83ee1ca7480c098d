"""The main job from the command line, on public files, against SciPy and NetworkX."""

import csv
import json

import networkx as nx
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp


@pytest.fixture(params=["default", "7 partitions on 3 processes", "a scheduler started apart"])
def where(request):
    if request.param == "default":
        return []
    if request.param == "a scheduler started apart":
        return ["--scheduler", request.getfixturevalue("apart").address, "--partitions", 2]
    return ["--workers", 3, "--partitions", 7]


def test_pagerank_matches_networkx(cli, data, tmp_path, where):
    edges, output = data / "graphs/wiki-Vote.txt", tmp_path / "r.csv"
    status, out, _ = cli("pagerank", edges, "-o", output, "--json", *where)
    assert (status, json.loads(out)["vertices"], json.loads(out)["edges"]) == (0, 7115, 103689)
    graph = nx.read_edgelist(edges, create_using=nx.DiGraph)
    expected = nx.pagerank(graph, tol=1e-15, max_iter=500)
    header, *rows = csv.reader(output.read_text().splitlines())
    assert header == ["id", "rank"]
    assert sorted(id_ for id_, _ in rows) == sorted(expected)
    assert sum(abs(float(rank) - expected[id_]) for id_, rank in rows) < 1e-7


@pytest.mark.parametrize("name", ["1138_bus", pytest.param("bcsstk13", marks=pytest.mark.long)])
def test_solve_reaches_a_true_residual(cli, data, tmp_path, where, name):
    path = data / f"systems/{name}.mtx"
    matrix = scipy.io.mmread(path)
    b = matrix @ np.ones(matrix.shape[0])
    np.save(tmp_path / "b.npy", b)
    status, out, _ = cli(
        "solve", path, tmp_path / "b.npy", "-o", tmp_path / "x.npy", "--json", *where
    )
    assert (status, json.loads(out)["method"]) == (0, "cg")
    assert np.linalg.norm(b - matrix @ np.load(tmp_path / "x.npy")) <= 1e-8 * np.linalg.norm(b)


def test_multiply_matches_scipy(cli, data, tmp_path, where):
    path = data / "systems/cryg2500.mtx"
    assert cli("multiply", path, path, "-o", tmp_path / "c.npz", *where)[0] == 0
    matrix = sp.csr_array(scipy.io.mmread(path))
    error = abs(sp.load_npz(tmp_path / "c.npz") - matrix @ matrix)
    assert (error - 1e-14 * (abs(matrix) @ abs(matrix))).max() <= 0
