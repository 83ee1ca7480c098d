"""Tables as users give them, through to a job's answer."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import scipy.sparse as sp

import hama_ops as hama
from hama_ops.airflow import samples


@pytest.fixture
def csv(file):
    return lambda lines: file(lines.replace(" / ", "\n") + "\n")


def component_count(graph):
    return len(set(hama.components(graph).to_dict().values()))


def test_headers_are_no_edges(ws, csv):
    assert (
        ws.read_graph(csv("follower,followee / ann,bo / bo,cy / cy,ann / di,ann")).vertex_count == 4
    )
    graph = ws.read_graph(csv(":START_ID,role,:END_ID,:TYPE / p1,lead,m1,IN / p2,lead,m2,IN"))
    assert (graph.vertex_count, component_count(graph)) == (4, 2)
    path = csv("LINK,A,B,time / 0,10,20,6 / 1,20,30,4 / 2,30,10,5")
    assert component_count(ws.read_graph(path, source="A", target="B")) == 1


def sum_weights(vertex, messages):
    for _, weight in vertex.edges:
        vertex.value += weight
    vertex.vote_to_halt()


def test_only_a_job_that_uses_weights_asks_for_them(ws, csv):
    path = csv("src,dst,timestamp / a,b,1700000000 / b,c,1700000050")
    graph = ws.read_graph(path)
    graph.save("in-doubt")
    assert hama.bfs(graph, "a").to_dict()["c"] == 2
    assert hama.sssp(ws.read_graph(path, weight=False), "a").to_dict()["c"] == 2
    question = r"weight=False.*'(timestamp|ts)'"
    for same in (ws.load("in-doubt"), graph.reverse(), graph.subgraph(["a"]), pd.read_csv(path)):
        with pytest.raises(hama.InputError, match=question):
            hama.sssp(same, "a")
    for job in (
        graph.to_matrix,
        lambda: hama.pagerank(graph, weighted=True),
        lambda: hama.communities(graph, weighted=True),
        lambda: hama.pregel(graph, sum_weights, 0.0),
        lambda: hama.pregel(ws.read_graph(csv("a,b,ts / 1,2,3")), sum_weights, 0.0, compiled=True),
    ):
        with pytest.raises(hama.InputError, match=question):
            job()


def test_gephis_direction(ws, csv):
    path = csv("Source,Target,Type,Weight / a,b,Undirected,2 / b,c,Undirected,3")
    for graph in (ws.read_graph(path), ws.graph(pd.read_csv(path))):
        assert hama.sssp(graph, "c").to_dict() == {"a": 5, "b": 3, "c": 0}


def test_mirrored_entries_are_one_edge(ws, tmp_path):
    array = sp.csr_array([[0, 0.9, 0.5], [np.nextafter(0.9, 1), 0, 0], [0.75, 0, 0]])
    sp.save_npz(tmp_path / "g.npz", array)
    for graph in (
        ws.graph(array, directed=False),
        ws.read_graph(tmp_path / "g.npz", directed=False),
    ):
        assert graph.to_matrix().to_numpy().tolist() == [[0, 0.9, 0.5], [0.9, 0, 0], [0.5, 0, 0]]
    near = hama.similarity(ws.matrix(np.random.default_rng(0).random((60, 7))), k=20)
    assert ws.graph(near, directed=False).to_matrix().to_numpy().max() <= 1


def test_a_frame_is_read_as_its_file_is(ws):
    frame = pd.DataFrame({"user_id": [5, 9, 9], "item_id": [7, 7, 8], "rating": [4.5, 2, 1]})
    for given in (frame, pa.table(frame), dd.from_pandas(frame, 2)):
        with pytest.raises(hama.InputError, match="layout option"):
            ws.matrix(given)
        assert ws.matrix(given, layout="labels").to_numpy().tolist() == [[4.5, 0], [2, 1]]
        assert np.array_equal(ws.matrix(given, layout="dense").to_numpy(), frame)
    turned = ws.matrix(frame.astype({"item_id": str}), row="item_id", column=1, value="rating")
    assert turned.to_numpy().tolist() == [[4.5, 2], [0, 1]]
    assert ws.matrix(frame[["rating"]]).shape == (3, 1)
    nullable = pd.DataFrame({"p": [1], "q": [2.5]}).convert_dtypes()
    assert ws.matrix(nullable).to_numpy().tolist() == [[1, 2.5]]
    vector = ws.matrix(pd.DataFrame({"id": ["x", "y"], "load": [1.0, 2.0]}))
    assert (vector.to_numpy().tolist(), vector.labels[0].to_pylist()) == ([1, 2], ["x", "y"])


def test_dasks_index_is_no_feature(ws, tmp_path):
    frame = pd.DataFrame(np.arange(16).reshape(4, 4) / 2, columns=list("abcd"))
    lazy = dd.from_pandas(frame, 2).reset_index(drop=True)  # each partition counts from 0
    lazy.to_parquet(tmp_path / "parquet")
    lazy.to_csv(tmp_path / "text")
    for found in (ws.read_matrix(tmp_path / "parquet"), ws.read_matrix(tmp_path / "text")):
        assert np.array_equal(found.to_numpy(), frame)
        assert found.labels == (None, None)


def test_the_columns_of_entries_as_flags(cli, csv, tmp_path):
    path, out = csv("n,who,what,stars / 7,0,1,4.5 / 8,1,0,2"), tmp_path / "out.npy"
    flags = "--row", "who", "--column", 3, "--value", "stars"
    assert cli("multiply", path, path, *flags, "-o", out)[0] == 0
    assert np.load(out).tolist() == [[9, 0], [0, 9]]


def test_labels_are_never_dropped(ws, tmp_path):
    vector = ws.matrix([1.0, 2.0]).with_labels(["b", "a"])
    for ending in ("npy", "npz", "mtx.gz"):
        with pytest.raises(hama.InputError, match=r"\.parquet.*with_labels\(None, None\)"):
            vector.write(tmp_path / f"x.{ending}")
    assert not list(tmp_path.glob("x.*"))
    vector.with_labels(None, None).write(tmp_path / "x.npy")
    assert np.load(tmp_path / "x.npy").tolist() == [1, 2]
    for names in (["p", "q"], ["2024", "2023"]):
        ws.matrix([[1, 2], [3, 4]]).with_labels(None, names).write(tmp_path / "a.csv")
        assert pd.read_csv(tmp_path / "a.csv")[names].to_numpy().tolist() == [[1, 2], [3, 4]]
        assert ws.read_matrix(tmp_path / "a.csv").to_numpy().tolist() == [[1, 2], [3, 4]]


def test_a_command_asks_about_labels_before_the_work(cli, file, tmp_path):
    a, b = file(",p,q\np,2,0\nq,0,4\n", "a.csv"), file("id,value\nq,8\np,2\n", "b.csv")
    out, plot = tmp_path / "x.npy", tmp_path / "x.png"
    refusal = cli("solve", a, b, "-o", out, "--plot", plot)
    assert "--drop-labels" in str(refusal)
    assert not plot.exists()
    assert cli("solve", a, b, "-o", out, "--drop-labels")[0] == 0
    assert np.load(out).tolist() == pytest.approx([1, 2])
    assert (
        cli("import", a, "labelled")[0] == cli("export", "labelled", out, "--drop-labels")[0] == 0
    )
    assert np.load(out).tolist() == [[2, 0], [0, 4]]


def test_mapreduce_gets_the_rows_of_any_frame(ws, tmp_path):
    frame = pd.DataFrame({"day": [1, 1, 2], "key": ["a", "b", "a"]})
    lazy = dd.from_pandas(frame, 2)
    lazy.to_parquet(tmp_path / "rows", partition_on=["day"])
    expected = {(("day", day), ("key", key)): 1 for day, key in frame.itertuples(index=False)}
    for source in (lazy, frame.iloc[[2, 0, 1]], ds.dataset(pa.table(frame)), tmp_path / "rows"):
        counts = hama.mapreduce(source, lambda row: [(tuple(sorted(row.items())), 1)], sum)
        assert counts.to_dict() == expected


def test_a_graph_is_no_matrix(ws):
    graph, square = ws.graph([0], [1]), ws.identity(2)
    for job in (
        lambda: ws.matrix(graph),
        lambda: ws.read_matrix(graph),
        lambda: hama.solve(graph, [1, 1]),
        lambda: hama.solve(square, graph),
        lambda: hama.eigen(graph, k=1),
        lambda: hama.multiply(square, graph),
    ):
        with pytest.raises(hama.InputError, match="Graph"):
            job()
    graph.save("no-matrix")
    with pytest.raises(hama.InputError, match="holds a graph, not a matrix"):
        samples.poisson_matrix(ws, "hama://no-matrix", "a", 3)  # the first task of a bundled DAG
