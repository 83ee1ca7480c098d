"""Results as tables, against pandas on the same rows."""

import operator

import duckdb
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import hama_ops as hama
from hama_ops.engines.dag import scatter
from hama_ops.graph.tables.shard import Shard
from hama_ops.graph.vertex_weights import at_least
from hama_ops.parallel.ids import as_ids
from hama_ops.runtime.cluster import Cluster
from hama_ops.storage import Lineage
from tests.graph.drawn import edges_of
from tests.support import small_shares

ENDS = (200 * np.random.default_rng(1).random((2, 260)) ** 3).astype(int)
EDGES = pd.DataFrame({"source": ENDS[0], "target": ENDS[1]}).map("v{}".format)
EDGES = EDGES.assign(weight=np.arange(260.0) % 9)
NETWORK = nx.from_pandas_edgelist(EDGES, create_using=nx.DiGraph)
CORE = NETWORK.subgraph(v for v, degree in NETWORK.degree if degree <= 6)
PARTS = {v: min(part) for part in nx.weakly_connected_components(CORE) for v in part}
ROWS = [
    {"id": v, "degree": NETWORK.degree[v], "inner": dict(CORE.degree).get(v), "part": PARTS.get(v)}
    for v in sorted(NETWORK)
]


def table_of(ws, rows, shards=1, dtype=np.int64):
    """A result with these values by id, dealt out at random."""
    ids = sorted(rows)
    values = np.array([rows[id_] for id_ in ids], dtype)
    whole = Shard(as_ids(ids, "ids"), np.arange(len(ids), dtype=np.uint32), {"x": values})
    dealt = np.array_split(np.random.default_rng(len(ids)).permutation(len(ids)), shards)
    held = scatter(ws.context.cluster, "rows", list(map(whole.take, dealt)))
    return hama.VertexValues(ws.context, held, ["x"], len(ids), Lineage("test"), {})


def rows_of(table):
    arrow = table.to_arrow()
    assert len(table) == len(arrow)
    return arrow.to_pylist()


@pytest.fixture(scope="module")
def graph(three, tmp_path_factory):
    EDGES.to_csv(path := tmp_path_factory.mktemp("edges") / "edges.csv", index=False)
    return three.read_graph(path, partitions=7)


@pytest.fixture(scope="module")
def table(graph):
    with small_shares(2000):
        degrees = hama.degrees(graph)
        core = graph.subgraph(degrees <= 6, partitions=2)
        return hama.join(degrees, inner=hama.degrees(core), part=hama.components(core))


def test_a_graph_and_its_subgraph_join_with_nulls(table):
    assert rows_of(table) == ROWS
    assert table.schema.types == [pa.large_string(), pa.int64(), pa.int64(), pa.large_string()]
    assert None in table["inner"].to_dict().values()


small = st.dictionaries(st.integers(-3, 12), st.integers(2**62, 2**62 + 2), max_size=9)


@settings(max_examples=12)
@given(small, small, st.sampled_from(["outer", "inner", "left"]), st.sampled_from([40, 10**6]))
def test_join_is_that_of_dicts(ws, left, right, how, share):
    ids = {"outer": {*left, *right}, "inner": left.keys() & right, "left": left}[how]
    with small_shares(share):
        joined = hama.join(a=table_of(ws, left, 2), b=table_of(ws, right, 3), how=how)
        expected = [{"id": k, "a": left.get(k), "b": right.get(k)} for k in sorted(ids)]
        assert rows_of(joined) == expected


def test_an_id_is_its_text(ws):
    numbers, names = table_of(ws, {7: 1, 10: 2}), table_of(ws, {"7": 3, "007": 4})
    assert hama.join(a=names, b=numbers).to_arrow().to_pydict() == {
        "id": ["007", "10", "7"],
        "a": [4, None, 3],
        "b": [None, 2, 1],
    }
    assert hama.join(a=numbers, b=names, how="left")["b"].to_dict() == {7: 3, 10: None}
    assert (numbers.loc["7"], names.loc[7]) == (1, 3)


@pytest.mark.parametrize("compare", ["lt", "le", "gt", "ge", "eq", "ne"])
def test_comparisons_are_exact(ws, compare):
    compare = getattr(operator, compare)
    signed, unsigned = {1: -1, 2: 2**62 + 1, 3: 2**62}, {1: 2**64 - 1, 2: 2**62, 3: 2**62, 4: 0}
    a, b = table_of(ws, signed), table_of(ws, unsigned, 2, np.uint64)
    assert compare(a, b).to_dict() == {k: compare(signed[k], unsigned[k]) for k in signed} | {
        4: None
    }
    assert compare(np.int64(2**62), a).to_dict() == {k: compare(2**62, signed[k]) for k in signed}


def test_masks_follow_sql(table):
    frame = pa.Table.from_pylist(ROWS)  # noqa: F841 - the query reads it
    masks = {
        'not ("inner" > 1) or degree > 9': ~(table.inner > 1) | (table.degree > 9),
        'part = id and "inner" < degree': (table.part == table["id"])
        & (table.inner < table.degree),
        "part not in ('v10', 'v11')": ~table.part.isin(["v10", "v11"]),
        '"inner" is null': table.inner.isna(),
    }
    for where, mask in masks.items():
        with small_shares(600):
            found = rows_of(table[mask])
        assert found == pa.table(duckdb.sql(f"from frame where {where} order by id")).to_pylist()
        assert 0 < len(found) < len(ROWS)


def test_loc(table):
    by_id = {row["id"]: row for row in ROWS}
    assert rows_of(table.loc[["v3", "v0", "v10", "v3"]]) == [by_id[v] for v in ("v3", "v0", "v10")]
    assert {"id": "v0", **table.loc["v0"]} == by_id["v0"]
    assert table.loc["v0", "degree"] == table.degree.loc["v0"] == NETWORK.degree["v0"]
    assert rows_of(table.loc[[], ["part"]]) == []
    with pytest.raises(KeyError, match=r"^'w' is not in the table, nor are 1 more"):
        table.loc[["v0", "w", 5]]


def test_value_counts(table, ws):
    with small_shares(300):
        counts = table.value_counts("part")
    assert counts.to_dict() == pd.Series(PARTS).value_counts().to_dict()
    reals = table_of(ws, dict(enumerate([np.inf, -1.5, 0.0, -0.0, np.nan, -7, np.inf])), 2, float)
    assert list(reals.value_counts().to_dict().items()) == [(-7, 1), (-1.5, 1), (0, 2), (np.inf, 2)]
    assert reals.value_counts().loc[np.inf] == 2
    assert (reals > 0).value_counts().to_dict() == {False: 5, True: 2}


def test_fillna(table):
    filled = table.fillna({"inner": -1, "part": "hub"})
    assert rows_of(filled) == [r if r["part"] else r | {"inner": -1, "part": "hub"} for r in ROWS]


def test_frames_and_streams(table, three, monkeypatch):
    expected = pd.DataFrame(ROWS).astype({"inner": "Int64"})
    assert_frame_equal(table.to_pandas(), expected)
    with small_shares(3000):
        frame = table.to_dask()
        batches = list(pa.RecordBatchReader.from_stream(table))
    assert len(batches) == frame.npartitions > 3
    assert pa.Table.from_batches(batches).to_pylist() == pl.DataFrame(table).to_dicts() == ROWS
    assert duckdb.from_arrow(table).fetchall() == [tuple(row.values()) for row in ROWS]
    assert_frame_equal(frame.compute(), expected)
    monkeypatch.setattr(Cluster, "gather", None)  # nothing comes through the driver
    total = three.client.compute(frame[frame.degree > 1].inner.sum()).result()
    assert total == expected[expected.degree > 1].inner.sum()


def test_a_table_is_saved_with_what_made_each_column(table, graph, three, monkeypatch):
    monkeypatch.setattr("hama_ops.graph.tables.stored.BLOCK_BYTES", 500)
    with small_shares(3000):
        version = table[table.degree > 1].save("joined")
        loaded = three.load("joined")
        assert rows_of(loaded) == [row for row in ROWS if row["degree"] > 1]
        assert rows_of(hama.join(table.degree, loaded[["inner", "part"]]))[0] == ROWS[0]
    assert version.lineage.inputs == graph.lineage.inputs != []
    assert version.lineage.parameters["where"] == "degree > 1"
    steps = version.lineage.parameters["sources"]
    assert [step["operation"] for step in steps.values()] == ["degrees", "degrees", "components"]
    table.loc[["v3", "v0"]].save("asked")
    assert list(three.load("asked").to_dict()) == ["v0", "v3"]


@pytest.mark.parametrize("directed", [True, False])
def test_edges_are_kept_by_weight(ws, directed):
    graph = ws.graph(EDGES, directed=directed, partitions=3)
    kept = EDGES.query("2 <= weight <= 5")
    light = graph.subgraph(min_weight=2, max_weight=5)
    assert light.vertex_count == len(NETWORK)
    both = graph.subgraph(ids := [*kept.source, *kept.target], min_weight=2, max_weight=5)
    assert edges_of(both) == edges_of(ws.graph(kept, directed=directed))
    assert (light.edge_count, both.vertex_count) == (both.edge_count, len(set(ids)))


def test_a_null_chooses_no_vertex_and_is_no_amount(graph, table):
    assert graph.subgraph(table.inner >= 0).ids().to_pylist() == sorted(CORE)
    assert at_least(table.inner >= 0, None, "").to_dict() == {v: v in CORE or None for v in NETWORK}
    ranks = hama.pagerank(graph, personalization=table.inner).to_dict()
    expected = nx.pagerank(NETWORK, personalization=dict(CORE.degree), tol=1e-12, max_iter=999)
    assert ranks == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: t > 1, "pick one"),
        (lambda t: t.part > 1, "1 does not fit a column of text"),
        (lambda t: t.degree == "1", "'1' does not fit a column of int64"),
        (lambda t: t.degree < t.part, "cannot compare int64 with text"),
        (lambda t: 1 < t.degree < 5, "neither true nor false"),
        (lambda t: t.degree > 1 & t.degree, "brackets"),
        (lambda t: t[t.degree], "must hold booleans"),
        (lambda t: t["v0"], "no column 'v0'.*loc"),
        (lambda t: t.fillna({"inner": 0.5}), "holds int64"),
        (lambda t: hama.join(t, degree=t), "two columns would be named 'degree'"),
        (lambda t: hama.join(a=t, b={}), "not a dict"),
    ],
)
def test_refusals(table, call, message):
    with pytest.raises(hama.InputError, match=message):
        call(table)
