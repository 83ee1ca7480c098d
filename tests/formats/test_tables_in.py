"""Frames and files as graphs and matrices: kinds of ids, repeats, two sides, bad rows and lists."""

import json
import uuid
from bisect import bisect_right
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import hama_ops as hama
from hama_ops.formats import spans
from hama_ops.formats.arrays import text
from hama_ops.jobs.lookup import look_up
from hama_ops.parallel import ids as id_columns
from hama_ops.parallel import shuffle
from tests.formats.test_frames import LIBRARIES, ROWS


@pytest.fixture
def pieces(monkeypatch):
    """A few for 600 rows."""
    monkeypatch.setattr(spans, "PIECE_BYTES", 6000)


def cells(matrix):
    """{(row label, column label): value}"""
    rows, columns = (labels.to_pylist() for labels in matrix.labels)
    return {(rows[i], columns[j]): v for (i, j), v in matrix.to_scipy().todok().items()}


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_library_gives_the_same_graph_and_matrix(ws, pieces, library):
    rows = ROWS.assign(item=ROWS.item % 7 + 1)
    sums = rows.groupby(["user", "item"]).stars.sum()
    matrix = ws.matrix(LIBRARIES[library](rows), row="user", column="item", value="stars")
    assert cells(matrix) == sums.to_dict()
    ends = {"source": "user", "target": "item", "weight": "stars"}
    graph = ws.graph(LIBRARIES[library](rows), **ends, bipartite=True, repeats="sum")
    assert cells(graph.to_matrix()) == {(f"user:{u}", f"item:{i}"): v for (u, i), v in sums.items()}


# Five of each, rising.
UUIDS = [uuid.UUID(int=k * (2**128 // 5) + 10) for k in range(5)]
KINDS = {
    "uuid": pa.array([u.bytes for u in UUIDS], pa.uuid()),
    "binary": pa.array([b"\x00", b"\x00\x00", b"7", b"a\\x41,", b"\xff"], pa.large_binary()),
    "binary(2)": pa.array([b"\x00\x01", b"07", b"ab", b"\x80\x00", b"\xff\xff"], pa.binary(2)),
    "decimal(38,2)": pa.array(
        map(Decimal, ["-3.5", "0", "2.56", "7", "1e30"]), pa.decimal128(38, 2)
    ),
}


@pytest.mark.sampled(2)
@pytest.mark.parametrize("kind", KINDS)
def test_ids_come_back_as_written(three, tmp_path, kind):
    ids, names = KINDS[kind], KINDS[kind].to_pylist()
    table = pa.table({"src": ids.take([4, 2, 1]), "dst": ids.take([2, 0, 3])})
    pq.write_table(table, tmp_path / "edges.parquet", row_group_size=1)
    three.read_graph(tmp_path / "edges.parquet", partitions=3).save("typed")
    graph = three.load("typed")
    assert graph.ids().equals(ids)
    hama.components(graph).save("typed-parts")
    parts = three.load("typed-parts")
    assert parts.to_dict() == {name: names[k % 2] for k, name in enumerate(names)}
    assert parts.loc[names[3]] == names[1]
    parts.write(tmp_path / "parts.parquet")
    assert pq.read_table(tmp_path / "parts.parquet")["id"].to_pylist() == names
    parts.write(tmp_path / "parts.csv")
    spelled = pd.read_csv(tmp_path / "parts.csv", dtype=str).id[4]
    for source in (names[4], spelled):
        assert hama.bfs(graph, source).to_dict()[names[0]] == 2
        assert look_up(three.catalog, "typed-parts", [source]).table[1].to_pylist() == names[:1]
    assert graph.subgraph(names[:3]).edge_count == 1


def pass_on(vertex, messages):
    if vertex.superstep == 0:
        vertex.send(UUIDS[0], 1.0)
    vertex.value += sum(messages)
    vertex.vote_to_halt()


@pytest.mark.parametrize("kind", KINDS)
def test_ids_as_objects_and_as_labels(ws, kind):
    names = KINDS[kind].to_pylist()
    frame = pd.DataFrame({"row": names[::-1], "column": names[:2] * 2 + names[:1], "value": 2})
    for graph in (ws.graph(frame), ws.graph(list(frame.row), frame.column)):
        assert graph.ids().to_pylist() == names
    ws.matrix(frame, layout="labels").save("typed-labels")
    assert cells(ws.load("typed-labels")) == {(r, c): 2 for r, c, _ in frame.itertuples(False)}
    assert graph.to_matrix().labels[0].to_pylist() == names
    ranks = hama.pagerank(graph, personalization={names[0]: 1})
    assert ranks.top(1)[0][0] == names[0]
    parts = hama.components(graph)
    assert parts.top(1) == [(names[1], names[1])]
    assert list(parts[parts == names[1]].to_dict()) == [names[1], names[3]]
    assert parts.value_counts().to_dict() == {names[0]: 3, names[1]: 2}
    assert ws.graph(parts).edge_count == ws.graph(parts.to_dask()).edge_count == 5
    if kind == "uuid":
        assert hama.pregel(graph, pass_on, 0.0, debug=True).to_dict()[UUIDS[0]] == 5


@given(
    st.one_of(
        st.lists(st.binary(max_size=10), min_size=1),
        st.lists(st.uuids(), min_size=1),
        st.lists(st.decimals(-(10**25), 10**25, places=3), min_size=1),
    )
)
def test_ids_sort_and_read_back_from_their_text(items):
    ids = id_columns.as_ids(items, "ids")
    distinct, places = id_columns.factorize(ids)
    assert distinct.to_pylist() == sorted(set(items))
    assert id_columns.search(distinct, text(ids)).tolist() == places.tolist()


RULES = ["sum", "max", "min", "mean", "last"]
DRAWN = pd.DataFrame(np.random.default_rng(0).integers(1, 9, (600, 3)), columns=["a", "b", "w"])


@pytest.mark.parametrize("rule", RULES)
def test_repeats_combine(ws, pieces, tmp_path, rule):
    DRAWN.to_parquet(tmp_path / "rows.parquet", row_group_size=150)
    expected = DRAWN.groupby(["a", "b"]).w.agg(rule)
    for table in (DRAWN, tmp_path / "rows.parquet"):
        assert cells(ws.matrix(table, layout="labels", repeats=rule)) == expected.to_dict()
    graph = ws.graph(DRAWN.a, DRAWN.b, DRAWN.w, repeats=rule, partitions=2)
    assert np.array_equal(graph.to_matrix().to_numpy(), expected.unstack(fill_value=0))
    low, high = np.minimum(DRAWN.a, DRAWN.b), np.maximum(DRAWN.a, DRAWN.b)
    upper = DRAWN.w.groupby([low, high]).agg(rule).unstack(fill_value=0).to_numpy()
    found = ws.graph(DRAWN, directed=False, repeats=rule).to_matrix().to_numpy()
    assert np.array_equal(found, upper + np.triu(upper, 1).T)


def test_repeats_without_weights_and_in_other_formats(ws, file):
    assert ws.graph([1, 1, 2], [2, 2, 1], repeats="sum").to_matrix().to_numpy()[0, 1] == 2
    assert not ws.graph([1, 1], [2, 2], repeats="last").weighted
    market = file("%%MatrixMarket matrix coordinate integer general\n2 2 2\n1 2 5\n1 2 2\n")
    assert ws.read_matrix(market, repeats="mean").to_numpy()[0, 1] == 3.5
    for cause, job in {
        "one of sum, max": lambda: ws.graph([1], [2], repeats="first"),
        "weight=False": lambda: ws.read_graph(file("src,dst,ts\n1,2,3\n"), repeats="sum"),
        "inf and -inf": lambda: ws.graph([1, 1], [2, 2], [np.inf, -np.inf], repeats="sum"),
        "dense table": lambda: ws.matrix(pd.DataFrame(np.eye(4)), repeats="max"),
    }.items():
        with pytest.raises(hama.InputError, match=cause):
            job()


def test_the_sides_of_a_bipartite_graph_stay_apart(ws, file):
    expected = {"user:1": "item:2", "user:2": "item:1", "item:1": "item:1", "item:2": "item:2"}
    sides = "user", "item"
    for graph in (
        ws.read_graph(file("user,item\n1,2\n2,1\n"), bipartite=True),
        ws.read_graph(file("1 2\n2 1\n"), bipartite=sides),
        ws.graph([1, 2], [2, 1], bipartite=sides),
        ws.graph(
            ws.matrix(ROWS[:2].assign(user=[1, 2], item=[2, 1]), row=1, column=3, value=4),
            bipartite=sides,
        ),
    ):
        assert hama.components(graph).to_dict() == expected
    wide = ws.graph(sp.csr_array([[0, 3.0]]), bipartite=True)
    assert wide.ids().to_pylist() == ["column:0", "column:1", "row:0"]
    assert ws.graph([1], [1], bipartite=True, vertices=["target:5"]).vertex_count == 3
    with pytest.raises(hama.InputError, match="as 'source:5' or 'target:5'"):
        ws.graph([1], [1], bipartite=True, vertices=[5])


DIRTY = 'src,dst,weight\n1,2,5\n,3,1\n2,3\n3,4,n/a\n4,5,2\n"5,6,1\n5,,1\n6,7,1,9\n7,8,3\n'


@pytest.mark.parametrize("small", [False, True])
def test_bad_lines_are_skipped_and_reported(ws, file, caplog, request, small):
    if small:
        request.getfixturevalue("small_pieces")
    path = file(DIRTY)
    with pytest.raises(hama.InputError, match=r"line \d"):
        ws.read_graph(path)
    graph = ws.read_graph(path, on_bad_rows="skip")
    assert graph.ids().to_pylist() == [1, 2, 4, 5, 7, 8]
    matrix = ws.read_matrix(path, layout="labels", on_bad_rows="skip")
    assert cells(matrix) == {(1, 2): 5, (4, 5): 2, (7, 8): 3}
    for bad in (graph.bad_rows, matrix.bad_rows):
        assert bad.count == 6
        lines = [message.split(": ")[0] for message in bad.first]
        assert lines == [f"{path}, line {line}" for line in (3, 4, 5, 7, 8)]
    assert "skipped 6 bad rows of 9" in caplog.text
    assert "'n/a' in column 3 is not a number" in caplog.text


def test_null_ids_are_skipped_in_frames_and_columns(ws, pieces, tmp_path):
    frame = DRAWN.assign(a=DRAWN.a.where(DRAWN.index % 250 != 249))  # which makes floats of them
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=150)
    expected = ws.graph(frame.dropna()).to_matrix().to_numpy()
    for rows in (
        [frame],
        [dd.from_pandas(frame, 3)],
        [tmp_path / "rows.parquet"],
        frame.T.to_numpy(),
    ):
        graph = ws.graph(*rows, on_bad_rows="skip")
        assert np.array_equal(graph.to_matrix().to_numpy(), expected)
        assert graph.shape.id_kind == "int64"
        assert [message.split(", ")[1][:7] for message in graph.bad_rows.first] == [
            "row 250",
            "row 500",
        ]
    dense = pd.DataFrame({"id": ["x", None, "z"], "p": [1.0, 2, 3], "q": [4, 5, None]})
    assert cells(ws.matrix(dense, layout="dense", on_bad_rows="skip")) == {
        ("x", "p"): 1,
        ("x", "q"): 4,
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("src,dst,weight\n1,2,x\n", "every row is bad"),
        ("src\tdst\tweight\n1\t2\t1.5\n1\t3\t1,234.5\n", "line 3: '1,234.5'"),
        (b"src,dst\na,b\n\xe9,c\n", "set the encoding option"),
        ("src,dst\na,b\n#rust,go\n", "comment or a row"),
    ],
)
def test_rows_that_hold_good_data_are_never_skipped(ws, file, content, cause):
    with pytest.raises(hama.InputError, match=cause):
        ws.read_graph(file(content), on_bad_rows="skip")


def test_lists_of_paths(ws, file):
    first, second = file("callee\n2\n", "caller=1/a.csv"), file("callee\n4\n", "caller=3/a.csv")
    graph = ws.read_graph([str(first), second.parent])
    assert hama.components(graph).to_dict() == {1: 1, 2: 1, 3: 3, 4: 3}
    assert graph.lineage.inputs == [str(first), str(second.parent)]
    assert ws.matrix([file("3,4\n", "2.csv"), file("1,2\n", "1.csv")]).to_numpy()[0, 0] == 3
    for paths, cause in (([first, first.parent], "named twice"), ([], "empty")):
        with pytest.raises(hama.InputError, match=cause):
            ws.read_graph(paths)


VECTORS = np.random.default_rng(1).random((600, 4), np.float32)
EMBEDDED = pd.DataFrame({"title": "t", "doc_id": np.arange(600)[::-1] * 3, "e": list(VECTORS)})


def test_a_column_of_embeddings(ws, pieces, tmp_path, monkeypatch):
    fixed = pa.table(EMBEDDED).set_column(
        2, "e", pa.FixedSizeListArray.from_arrays(VECTORS.ravel(), 4)
    )
    pq.write_table(pa.table(EMBEDDED), path := tmp_path / "e.parquet", row_group_size=150)
    monkeypatch.setattr(shuffle, "SHARE_BYTES", 3000)  # so the labels stay on the workers
    others = (LIBRARIES[name](EMBEDDED) for name in ("pandas", "lazy polars", "duckdb"))
    for table in (fixed, path, dd.read_parquet(path), *others):
        matrix = ws.matrix(table)
        assert matrix.dtype == np.float32
        assert np.array_equal(matrix.to_numpy(), VECTORS)
        assert matrix.labels[0].to_pylist() == list(EMBEDDED.doc_id)
    with pytest.raises(hama.InputError, match="label that repeats"):
        ws.matrix(fixed, row="title", value="e")
    assert ws.matrix(fixed.select(["e"])).labels == (None, None)
    with pytest.raises(hama.InputError, match="several columns hold lists"):
        ws.matrix(fixed.append_column("f", fixed["e"]))


def test_an_embedding_of_another_length_is_a_bad_row(ws):
    table = pa.table({"id": list("abcde"), "e": [[1, 2], [3], None, [4, None], [5, 6]]})
    with pytest.raises(hama.InputError, match=r"row 2: '\[3\]' .* not a list of 2 numbers"):
        ws.matrix(table[:2].take([0, 1, 0]))
    matrix = ws.matrix(table, on_bad_rows="skip")
    assert (matrix.to_numpy().tolist(), matrix.labels[0].to_pylist()) == (
        [[1, 2], [5, 6]],
        ["a", "e"],
    )


@pytest.mark.parametrize("many", [False, True])
def test_integer_labels_stay_integers(ws, pieces, tmp_path, monkeypatch, many):
    if many:
        monkeypatch.setattr(shuffle, "SHARE_BYTES", 3000)
    frame = pd.DataFrame({"user": 10**12 - np.arange(600), "item": DRAWN.a, "stars": 1.5})
    expected = {(user, item): stars for user, item, stars in frame.itertuples(False)}
    matrix = ws.matrix(frame, row="user", column="item")
    matrix.save("integer-labels")
    assert cells(ws.load("integer-labels")) == expected
    for name in ("r.csv", "r.parquet"):
        matrix.write(tmp_path / name)
        assert cells(ws.read_matrix(tmp_path / name, layout="labels")) == expected
    assert pq.read_schema(tmp_path / name).types[:2] == [pa.int64()] * 2
    as_text = ws.matrix(np.arange(600.0)).with_labels(list(map(str, frame.user[::-1])))
    assert np.array_equal((matrix.sum(axis=1) + as_text).to_numpy(), 600.5 - np.arange(600))


def test_the_options_as_flags(cli, file, ws):
    path = file("user,item,stars\n1,1,2\n1,1,5\n,2,1\n")
    options = "--repeats", "max", "--on-bad-rows", "skip"
    status, out, err = cli("import", path, "g", "--graph", "--bipartite", *options, "--json")
    assert status == 0
    assert "skipped 1 bad row of 3" in json.loads(out)["read"][0]
    assert "line 4: column 1 is empty" in err
    assert cells(ws.load("g").to_matrix()) == {("user:1", "item:1"): 5}
    assert cli("import", path, "r", "--row", "user", "--column", "item", *options)[0] == 0
    assert cells(ws.load("r")) == {(1, 1): 5}


@given(
    st.sampled_from(["", "https://example.org/"]),
    st.lists(st.text("a\0é", max_size=24), min_size=3),
)
def test_strings_are_taken_and_placed_as_python_does(prefix, items):
    items = [prefix + item for item in items]
    ids, positions = id_columns.as_ids(items, "ids")[1:], np.arange(len(items) - 1)[::-2]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(id_columns, "COMPILED_TAKE", 1)
        assert id_columns.take(ids, positions).to_pylist() == items[:0:-2]
    splitters = sorted(items[::2])
    for listed in (items, [*items, "h", "z"]):
        found = id_columns.bisect(pa.array(splitters, ids.type), pa.array(listed, ids.type))
        assert found.tolist() == [bisect_right(splitters, item) for item in listed]
