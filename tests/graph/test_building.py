"""Getting a graph in and out: ids, pieces, partitions, conversions, files and the store."""

import sys
from dataclasses import replace
from decimal import Decimal

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp

import hama_ops as hama
from hama_ops.engines.dag import compute
from hama_ops.formats import spans
from hama_ops.graph import convert
from hama_ops.graph.build import generators
from hama_ops.graph.vertex_weights import read_weights
from tests.graph.drawn import edges_of
from tests.support import small_shares


def parts_of(graph):
    return compute(graph.context.cluster, graph.parts())


@pytest.mark.parametrize(
    ("rows", "ids"),
    [
        (["9007199254740992,9007199254740993"], [2**53, 2**53 + 1]),
        (["007,7", "7,07"], ["007", "07", "7"]),
        ([f"{-(2**63)},-1", f"0,{2**63 - 1}"], [-(2**63), -1, 0, 2**63 - 1]),
        (["1,2"] * 9 + [f"2,{2**64 - 1}"], [1, 2, 2**64 - 1]),
        (["-1,2"] * 9 + [f"2,{2**63}"], ["-1", "2", str(2**63)]),
        (["10,9"] * 9 + ["9,x"], ["10", "9", "x"]),
        ([f"1,{2**64}"], ["1", str(2**64)]),
        (["NA,nan", "null,Zürich"], ["NA", "Zürich", "nan", "null"]),
    ],
)
def test_ids_come_back_as_written_from_any_pieces(ws, tmp_path, monkeypatch, rows, ids):
    monkeypatch.setattr(spans, "PIECE_BYTES", 24)
    (tmp_path / "g.csv").write_text("\n".join(["src,dst", *rows]))
    graph = ws.read_graph(tmp_path / "g.csv", partitions=2)
    assert list(hama.degrees(graph).to_dict()) == ids
    assert sorted(f"{u},{v}" for u, v in edges_of(graph)) == sorted(rows)


@pytest.mark.parametrize(
    ("sources", "targets", "ids"),
    [
        (np.array([2**64 - 1], np.uint64), np.array([3], np.int8), [3, 2**64 - 1]),
        ([2**63], [-1], ["-1", str(2**63)]),
        (pd.Series([1.0]), pa.array([2]), [1, 2]),
        (pa.chunked_array([["b"], []], pa.string()), np.array(["a"]), ["a", "b"]),
        (pd.Series(["b"], dtype="category"), pa.array(["a"]).dictionary_encode(), ["a", "b"]),
    ],
)
def test_columns_of_any_type(ws, sources, targets, ids):
    assert ws.graph(sources, targets).ids().to_pylist() == ids


@pytest.mark.parametrize("directed", [True, False])
def test_many_pieces_give_the_same_graph_as_one(ws, tmp_path, monkeypatch, directed):
    rows = np.random.default_rng(0).integers(0, 20, (300, 3))
    np.savetxt(tmp_path / "g.txt", rows[::-1], "%d")
    whole = ws.graph(*rows.T, directed=directed, partitions=3)
    monkeypatch.setattr(spans, "PIECE_BYTES", 200)
    monkeypatch.setattr(convert, "PIECE_EDGES", 70)
    pairs = [tuple(row[:2] if directed else sorted(row[:2])) for row in rows.tolist()]
    assert (whole.edge_count, whole.shape.repeats) == (len(set(pairs)), 300 - len(set(pairs)))
    for graph in (
        ws.read_graph(tmp_path / "g.txt", directed=directed, partitions=3),
        ws.graph(*rows.T, directed=directed, partitions=3),
    ):
        assert graph.shape == whole.shape
        np.testing.assert_equal(*(list(map(vars, parts_of(g))) for g in (graph, whole)))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([1, 2], [2]), {}, "2 sources and 1 targets"),
        (([1], [2], [np.nan]), {}, "edge 0 is NaN"),
        (([1], [2], ["heavy"]), {}, "real numbers"),
        (([1], [2], [1, 2]), {}, "weights of shape"),
        (([1.5], [2]), {}, "holds 1.5"),
        ((np.array([2.0**53]), [2]), {}, "an id is an integer, a string"),
        ((pa.array(["a", None]), [1, 2]), {}, "holds None"),
        (([1], [2]), {"partitions": 0}, "partitions"),
        (([1], [2]), {"weight": [3]}, "did you mean weights"),
        (([(1, 2)],), {}, "not from one list"),
        ((np.ones((3, 2)),), {}, "must be square"),
        ((np.array([[np.nan]]),), {}, r"\[0, 0\] is NaN"),
        ((np.eye(2) * 1j,), {}, "complex"),
        ((np.eye(2),), {"vertices": [4, 4]}, "its own id"),
        ((pa.table({"a": [1]}),), {}, "two columns of ids"),
        ((pa.table({"a": [1], "b": [2]}),), {"source": "c"}, "columns are 'a', 'b'"),
        ((pd.DataFrame({"a": [1], "b": [2], "c": [np.nan]}),), {}, "NaN"),
        ((pa.table({"id": [1], "a": [2], "b": [3]}),), {}, "set the source option"),
        ((pa.table({"a": [1], "b": [2], "road": ["x"], "km": [3]}),), {}, "set the source option"),
        (([0], [1], np.ma.array([-9.0], mask=[1])), {}, "missing"),
        ((np.ma.array([-9], mask=[1]), [1]), {}, "masked"),
        ((nx.Graph([(7, "7")]),), {}, "written alike"),
        ((nx.grid_2d_graph(2, 2),), {}, "an id is an integer, a string"),
        ((nx.path_graph(2),), {"weight": "km"}, "no edge has the attribute 'km'"),
    ],
)
def test_bad_input_is_named(ws, arguments, options, message):
    with pytest.raises(hama.InputError, match=message):
        ws.graph(*arguments, **options)


def test_tables(ws):
    columns = {"id": [9], "To": ["b"], "From": ["a"], "cost": [2.5], "toll": [4]}
    for table in (pa.table(columns), pd.DataFrame(columns)):
        assert edges_of(ws.graph(table)) == [("a", "b", 2.5)]
        assert edges_of(ws.graph(table, source="To", target="From", weight="toll")) == [
            ("b", "a", 4)
        ]
    assert edges_of(ws.graph(pd.DataFrame([[1, 2, 3]]), weight=False)) == [(1, 2)]


def test_decimals_are_weights(ws):
    assert edges_of(ws.graph(pa.table({"a": [1], "b": [2], "km": [Decimal("2.5")]}))) == [
        (1, 2, 2.5)
    ]


def test_new_ids_keep_the_edges_of_a_labelled_matrix(ws):
    matrix = ws.matrix([[1, 0], [0, 0]]).with_labels(["a", "b"], ["b", "a"])
    assert edges_of(ws.graph(matrix, vertices=[7, 8])) == [(7, 8, 1)]


def test_networkx_keeps_direction_repeats_and_lone_nodes(ws):
    given = nx.MultiGraph([(1, 2, {"weight": 3}), (2, 1)])
    given.add_node(5)
    graph = ws.graph(given)
    assert not graph.directed
    assert graph.to_matrix().to_numpy().tolist() == [[0, 4, 0], [4, 0, 0], [0, 0, 0]]
    assert hama.sssp(ws.graph(given, directed=True), 2).to_dict() == {1: 1, 2: 0, 5: np.inf}


def test_a_matrix_is_accepted_for_a_graph(split):
    workspace, partitions = split
    stored = sp.csr_array(([0.0, 2.0], ([0, 1], [1, 3])), shape=(9, 9))
    matrix = workspace.matrix(stored, partitions=partitions)
    for source in (matrix, stored, workspace.graph(matrix, partitions=partitions).to_matrix()):
        assert list(hama.sssp(source, 0).to_dict().values()) == [0, 0, np.inf, 2] + [np.inf] * 5


def test_labels_and_string_ids_are_the_same(ws):
    matrix = ws.matrix(np.array([[1, 0, 2], [0, 0, 3]])).with_labels(["b", "a"], ["c", "d", "b"])
    back = ws.graph(matrix).to_matrix()
    assert back.labels[0].to_pylist() == ["a", "b", "c", "d"]
    assert back.to_numpy()[:2].tolist() == [[0, 3, 0, 0], [0, 2, 1, 0]]


def test_partitions_share_the_edges_of_a_skewed_graph(ws):
    graph = ws.rmat(14, partitions=7)
    sizes = [len(part.sources) for part in parts_of(graph)]
    assert max(sizes) < 1.1 * np.mean(sizes)
    both = parts_of(graph) + parts_of(graph.reverse())
    assert sum(map(sys.getsizeof, both)) <= 16 * graph.edge_count


@pytest.mark.parametrize("directed", [False, True])
def test_a_shuffled_grid_is_partitioned_by_locality(ws, directed):
    random = np.random.default_rng(0)
    ids = random.permutation(100**2).reshape(100, 100)
    ends = np.array([np.append(ids[:, :-1], ids[:-1]), np.append(ids[:, 1:], ids[1:])])
    weights = random.integers(1, 256, ends.shape[1])
    graph = ws.graph(*ends, weights, directed=directed, partitions=4)
    paths = hama.sssp(graph, ids[0, 0])
    matrix = sp.csr_array((weights, tuple(ends)), shape=(ids.size, ids.size))
    expected = sp.csgraph.dijkstra(matrix, directed, ids[0, 0])
    np.testing.assert_array_equal(paths.to_arrow()["distance"], expected)
    assert paths.supersteps < 198 / 10
    assert max(np.diff(graph.shape.splits)) < 1.05 * ids.size / 4


def test_one_hub_leaves_a_path_in_order(ws):
    ids = np.random.default_rng(0).permutation(20_040)
    path, leaves = ids[:20_000], ids[20_000:]
    ends = np.append(path[:-1], [path[7000]] * 40), np.append(path[1:], leaves)
    hops = hama.bfs(ws.graph(*ends, directed=False, partitions=2), path[0])
    assert hops.farthest == 19_999
    assert hops.supersteps < 20  # in the order of the ids, it takes 10,000


def test_no_locality_is_sought_in_a_random_graph(ws):
    with ws.job("build") as job:
        ws.graph(*np.random.default_rng(0).integers(200_000, size=(2, 200_000)), partitions=2)
    assert "probe-growth-epoch" in job.report.stages
    assert "find-locality-epoch" not in job.report.stages


def _shapes():
    random = np.random.default_rng(0)
    path = random.permutation(600)
    yield "random", random.integers(300, size=(2, 4000))
    yield "skewed", (2000 * random.random((2, 4000)) ** 6).astype(int)
    yield "road", np.array([path[:-1], path[1:]])


@pytest.mark.sampled(2)
@pytest.mark.parametrize("ends", [pytest.param(ends, id=name) for name, ends in _shapes()])
@pytest.mark.parametrize("kind", [int, str])
def test_a_split_directory_gives_the_same_graph(ws, three, monkeypatch, ends, kind):
    columns = (ends * 10**12).astype(kind)
    whole = ws.graph(*columns, partitions=4)
    assert edges_of(whole) == sorted(zip(*columns.tolist(), strict=True))
    monkeypatch.setattr(convert, "PIECE_EDGES", ends.shape[1] // 3)
    for workspace in (ws, three) if kind is str else (ws,):
        with small_shares(ends.shape[1] * 6):
            graph = workspace.graph(*columns, partitions=4)
        assert graph.shape == whole.shape
        np.testing.assert_equal(*(list(map(vars, parts_of(g))) for g in (graph, whole)))


def test_one_small_table_of_ids_gives_the_same_graph(ws, monkeypatch):
    columns = np.random.default_rng(0).integers(20, size=(2, 3300))
    monkeypatch.setattr(convert, "PIECE_EDGES", 100)
    for ends in (columns, columns.astype(str)):
        with small_shares(1000, whole=1):
            assert edges_of(ws.graph(*ends)) == sorted(zip(*ends.tolist(), strict=True))


def test_the_default_split_counts_vertices(ws):
    assert ws.graph([0], [1], vertices=np.arange(1_100_000)).partitions == 4


@pytest.mark.parametrize(
    ("targets", "message"),
    [(range(900), "needs about .* set partitions to 8 or more"), ([0] * 900, "900 edges into it")],
)
def test_partitions_that_cannot_be_built_are_refused(ws, monkeypatch, targets, message):
    [worker] = ws.context.cluster.workers()
    monkeypatch.setattr(ws.context.cluster, "workers", lambda **_: [replace(worker, memory=20_000)])
    with pytest.raises(hama.InputError, match=message):
        ws.graph(range(900), targets, partitions=2)


def test_generators(ws, monkeypatch):
    monkeypatch.setattr(generators, "PIECE", 1000)
    assert edges_of(ws.grid(2, 2)) == sorted(nx.DiGraph(nx.cycle_graph([0, 1, 3, 2])).edges)
    shuffled = nx.Graph(edges_of(ws.grid(3, 7, shuffle=True)))
    assert sorted(shuffled) == list(range(21))
    assert nx.is_isomorphic(shuffled, nx.grid_2d_graph(3, 7))
    assert sum(abs(u - v) in (1, 7) for u, v in shuffled.edges) < 16
    assert ws.grid(50, 50).edge_count == 2 * 50 * 49
    edges = edges_of(ws.rmat(8, weights=(2, 4), seed=1))
    assert edges == edges_of(ws.rmat(8, weights=(2, 4), seed=1, partitions=3))
    assert edges != edges_of(ws.rmat(8, weights=(2, 4), seed=2))
    sources, targets, weights = np.transpose(edges).astype(int)
    assert set(weights) == {2, 3, 4}
    # The share of loops, and of each hub's edges, follows from the quadrants' chances.
    assert len(edges) == pytest.approx(4096 * (1 - 0.62**8), rel=0.01)
    for ends in (sources, targets):
        assert np.bincount(ends).max() == pytest.approx(4096 * (0.76**8 - 0.57**8), rel=0.15)
    for make in (lambda: ws.rmat(40), lambda: ws.grid(0, 1), lambda: ws.rmat(3, weights=(2, 1))):
        with pytest.raises(hama.InputError):
            make()


@pytest.mark.parametrize("ids", [[-4, 2, 7, 10**18], ["source", "id", 'a "b" c', "#=d"]])
@pytest.mark.parametrize(("name", "directed"), [("g.e", False), ("g.e.gz", True)])
def test_ldbc_files_lose_nothing(ws, tmp_path, ids, name, directed):
    a, b, c, _ = ids
    graph = ws.graph([a, b, a, c], [b, a, b, c], [0.1, 2, 3, 4], vertices=ids, directed=directed)
    with pytest.raises(hama.InputError, match="would lose 1 of the vertices"):
        graph.write(tmp_path / "g.csv")
    assert not list(tmp_path.iterdir())
    graph.write(tmp_path / name)
    back = ws.read_graph(tmp_path / name)
    assert back.shape == graph.shape
    assert back.ids() == graph.ids()
    assert (back.to_matrix().to_numpy() == graph.to_matrix().to_numpy()).all()


@pytest.mark.parametrize("ids", [[-4, 2, 10**18], [1, 2, 2**64 - 1], ["007", "7", " é,\n"]])
@pytest.mark.parametrize("ending", ["csv", "tsv", "txt", "parquet", "npz"])
def test_every_table_that_a_graph_writes_reads_back(ws, tmp_path, monkeypatch, ids, ending):
    monkeypatch.setattr(spans, "PIECE_BYTES", 96)
    a, b, c = ids
    ws.graph([a, b, c, c, a], [b, c, a, c, b], [0.1, 2, 3, 0, 5]).write(tmp_path / f"g.{ending}")
    back = ws.read_graph(tmp_path / f"g.{ending}")
    assert edges_of(back) == sorted([(a, b, 0.1), (b, c, 2), (c, a, 3), (c, c, 0), (a, b, 5)])


@pytest.mark.parametrize(
    ("odd", "name", "cause"),
    [
        ("", "g.parquet", "empty"),
        ("", "g.e", "empty"),
        ("a\0", "g.npz", "NUL"),
        ("a\0", "g.csv", "NUL"),
    ],
)
def test_an_id_that_would_not_read_back_is_not_written(ws, tmp_path, odd, name, cause):
    with pytest.raises(hama.InputError, match=cause):
        ws.graph([odd], ["a"]).write(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ([1], "one length"),
        ([[1, 2]], "one dimension"),
        ([None, 1], "holds object"),
        ([0.5, 1], "is not an id"),
        (["a\udc80", "b"], "damaged"),
    ],
)
def test_arrays_that_are_no_edges_are_refused(ws, tmp_path, target, cause):
    np.savez(tmp_path / "g.npz", source=[1, 2], target=target)
    with pytest.raises(hama.InputError, match=cause):
        ws.read_graph(tmp_path / "g.npz")


def test_arrays_go_by_their_names(ws, tmp_path):
    np.savez(path := tmp_path / "g.npz", data=[7, 8], row=[0, 1], col=[1, 2])
    assert edges_of(ws.read_graph(path)) == [(0, 1), (1, 2)]
    assert edges_of(ws.read_graph(path, weight="data")) == [(0, 1, 7), (1, 2, 8)]
    np.savez(path, share=[3, 4], id=[1, 2])
    assert read_weights(ws.context, str(path)).to_dict() == {1: 3, 2: 4}


def test_a_table_holds_an_undirected_edge_both_ways(ws):
    assert edges_of(ws.graph([1, 2], [2, 2], directed=False)) == [(1, 2), (2, 1), (2, 2)]


def test_graphs_and_results_are_stored(split):
    workspace, partitions = split
    graph = workspace.graph(list("abbc"), list("bccd"), [1, 5, -2, 1], partitions=partitions)
    graph.save("graph")
    loaded = workspace.load("graph")
    assert (loaded.shape, edges_of(loaded)) == (graph.shape, edges_of(graph))
    hama.sssp(loaded, "b", predecessors=True).save("paths")
    paths = workspace.load("paths")
    assert paths.to_arrow().to_pydict() == {
        "id": list("abcd"),
        "distance": [np.inf, 0, -2, -1],
        "predecessor": list("abbc"),
    }
    assert (paths.reached, paths.top(2)) == (3, [("c", -2), ("d", -1)])


def test_a_notebook_shows_ids_as_text(ws):
    graph = ws.graph(["<script>"], ["a&b"])
    page = hama.components(graph)._repr_html_()
    assert "<td>a&amp;b</td><td>&lt;script&gt;</td>" in page
    assert "<script>" not in page
    assert "<td>2</td><td>1</td>" in graph._repr_html_()


def test_a_notebook_shows_the_nearest_vertices_that_were_reached(ws):
    page = hama.bfs(ws.graph([1, 3], [2, 1]), 1)._repr_html_()
    assert "<td>2</td><td>1" in page
    assert "<td>3</td>" not in page
