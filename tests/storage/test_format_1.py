"""A store that the first release wrote must open, whole, for ever: in its folder, and in HBase.

The expected values follow from how the store was made, and never from hama-ops.
"""

import shutil
import tarfile
from collections import Counter

import networkx as nx
import numpy as np
import pytest

import hama_ops as hama
from hama_ops import cli
from hama_ops.jobs.lookup import look_up
from hama_ops.storage import open_catalog

VERSIONS = [
    *("complex@1", "components@1", "counts@1", "dense@1", "dense@2", "directed@1", "line@1"),
    *("line.v1.eigenvectors@1", "paths@1", "ranks@1", "team/labelled@1", "undirected@1"),
    "vector@1",
]
EDGES = [
    *((10 * i, 10 * ((i + 1) % 300), 1 + i % 5) for i in range(300)),
    *((10 * i, 10 * (i * i % 17), 2 + i % 3) for i in range(300)),
    (0, 10, 9),
]
IDS = [*range(0, 3000, 10), 99999]
FRIENDS = [("007", "7"), ("São", "a"), ("a", "b"), ("a", "c"), ("b", "c")]
COMPONENTS = {"007": "007", "7": "007", "São": "São", "a": "São", "b": "São", "c": "São"}
LINE = 2 * np.eye(40) - np.eye(40, k=1) - np.eye(40, k=-1)


@pytest.fixture(scope="module")
def folder(data, tmp_path_factory):
    where = tmp_path_factory.mktemp("format-1")
    with tarfile.open(data / "store-format-1.tar.gz") as archive:
        archive.extractall(where, filter="data")
    return where / "store"


@pytest.fixture(scope="module", params=["folder", "folder on processes", "hbase"])
def old(request, folder, tmp_path_factory):
    """A workspace on the old store."""
    where = {"store": shutil.copytree(folder, tmp_path_factory.mktemp("copy") / "store")}
    if request.param == "hbase":
        hbase, zookeeper = map(request.getfixturevalue, ("hbase", "zookeeper"))
        where = {"store": hbase.url, "locks": zookeeper.url}
        with open_catalog(hbase.url, zookeeper.url) as catalog:
            for name in {version.partition("@")[0] for version in VERSIONS}:
                catalog.store.swap(name, catalog.store.head(name), None)  # other tests' names
        for version in VERSIONS:
            to = ["--to", hbase.url, "--to-locks", zookeeper.url]
            assert cli.run(["copy", version, "--from", str(folder), *to]) == 0
    client = request.getfixturevalue("three" if "processes" in request.param else "ws").client
    with hama.connect(**where, scheduler=client) as workspace:
        yield workspace


def network():
    graph = nx.DiGraph()
    graph.add_nodes_from(IDS)
    graph.add_weighted_edges_from(sorted(EDGES, key=lambda edge: -edge[2]))  # the lightest stays
    return graph


def ranks():
    links = nx.to_numpy_array(network(), IDS, weight=None)
    links[-1] = 1  # the lone vertex leads everywhere
    steps = (links / links.sum(axis=1, keepdims=True)).T
    found = np.linalg.solve(np.eye(301) - 0.85 * steps, np.full(301, 0.15 / 301))
    return pytest.approx(dict(zip(IDS, found, strict=True)), abs=1e-7)


def distances():
    return nx.single_source_dijkstra_path_length(network(), 0) | {99999: np.inf}


def written_edges(graph, tmp_path):
    graph.write(tmp_path / "graph.e")
    rows = map(str.split, (tmp_path / "graph.e").read_text("utf-8").splitlines())
    return [row for row in rows if row[0] != "source"]  # text ids get a header


def test_every_version_is_listed_and_none_is_garbage(folder):
    with open_catalog(str(folder)) as catalog:
        found = [version.uri for name in catalog.names() for version in catalog.history(name)]
        assert found == [f"hama://{version}" for version in VERSIONS]
        assert catalog.collect(keep=2, dry_run=True).removed == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dense", np.arange(35).reshape(7, 5) / 4),
        ("dense@1", np.arange(35).reshape(7, 5) / 2),
        ("vector", np.arange(6, dtype=np.float32)),
        ("complex", np.array([[1 + 2j, 0], [3, -1j]])),
        ("line", LINE),
        ("team/labelled", np.array([[2**53 + 1, 0, 0], [0, 0, -7]])),
    ],
)
def test_matrices(old, name, expected):
    matrix = old.load(name)
    np.testing.assert_array_equal(matrix.to_numpy(), expected, strict=True)
    assert matrix.sparse == (name in ("line", "team/labelled"))


def test_labels(old):
    labels = [side.to_pylist() for side in old.load("team/labelled").labels]
    assert labels == [["Zürich", "007"], ["x", "y", "z"]]


def test_eigenpairs(old):
    note, angles = old.catalog.annotations("line")["eigenpairs"], np.array([1, 2]) * np.pi / 41
    np.testing.assert_allclose(note["values"], 2 - 2 * np.cos(angles))
    assert note["vectors"].startswith("hama://line.v1.eigenvectors@1")
    waves = np.sin(np.outer(np.arange(1, 41), angles)) * np.sqrt(2 / 41)
    vectors = old.load("line.v1.eigenvectors").to_numpy()
    np.testing.assert_allclose(vectors * np.sign(vectors[0]), waves, atol=1e-9)
    assert old.catalog.history("line.v1.eigenvectors")[0].lineage.operation == "eigen"


def test_the_directed_graph(old, tmp_path):
    graph = old.load("directed")
    assert (graph.directed, graph.weighted, graph.edge_count) == (True, True, 600)
    assert graph.ids().to_pylist() == IDS
    edges = [(int(a), int(b), float(w)) for a, b, w in written_edges(graph, tmp_path)]
    assert Counter(edges) == Counter(EDGES)
    summed = np.zeros((301, 301))
    for source, target, weight in EDGES:
        summed[source // 10, target // 10] += weight
    np.testing.assert_array_equal(graph.to_matrix().to_numpy(), summed)


def test_jobs_run_on_the_directed_graph(old):
    graph = old.load("directed")
    assert hama.pagerank(graph).to_dict() == ranks()
    assert hama.pagerank(graph, start=old.load("ranks")).iterations <= 2
    assert hama.sssp(graph, 0).to_dict() == distances()
    assert hama.degrees(graph, "out").to_dict() == dict(network().out_degree)
    assert hama.degrees(graph.reverse(), "out").to_dict() == dict(network().in_degree)
    assert graph.subgraph(IDS[:20]).edge_count == network().subgraph(IDS[:20]).size()


def test_the_undirected_graph(old, tmp_path):
    graph = old.load("undirected")
    assert (graph.directed, graph.weighted, graph.edge_count) == (False, False, 5)
    assert sorted(map(sorted, written_edges(graph, tmp_path))) == sorted(map(list, FRIENDS))
    assert hama.components(graph).to_dict() == COMPONENTS


def test_values(old):
    assert old.load("components").to_dict() == COMPONENTS
    assert old.load("ranks").to_dict() == ranks()
    assert old.load("ranks").converged
    paths, graph, far = old.load("paths").to_arrow().to_pylist(), network(), distances()
    assert [(row["id"], row["distance"]) for row in paths] == sorted(far.items())
    for row in paths[1:-1]:
        before = row["predecessor"]
        assert far[before] + graph[before][row["id"]]["weight"] == row["distance"]


def test_pairs(old):
    assert list(old.load("counts")) == sorted(
        Counter(["to", "be", "or", "not", "to", "be"]).items()
    )


def test_what_was_loaded_is_saved_again(old):
    for name in ("directed", "paths"):
        old.load(name).save(f"{name} again")
    assert hama.sssp(old.load("directed again"), 0).to_dict() == distances()
    assert old.load("paths again").to_dict() == distances()


def test_ids_are_looked_up(old):
    def found(name, *ids):
        answer = look_up(old.catalog, name, ids)
        return answer.cells(), answer.missing

    assert found("components", "c", "07", "7") == ([("c", "São"), ("7", "007")], ["07"])
    assert found("paths", "99999") == ([(99999, np.inf, 99999)], [])
    assert found("team/labelled", "Zürich") == ([("Zürich", "x", 2**53 + 1)], [])
    assert found("counts", "to", "is") == ([("to", 2)], ["is"])
    assert old.load("paths").loc[[2990, 10]].to_dict() == {v: distances()[v] for v in (2990, 10)}
