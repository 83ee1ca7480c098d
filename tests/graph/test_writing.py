"""Results and edges go out, and values come in, in pieces that no process holds together."""

import os
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
from pyarrow import parquet

import hama_ops as hama
from hama_ops.engines.dag import Bound
from hama_ops.formats import folders, spans
from hama_ops.graph.vertex_weights import at_least, read_weights
from hama_ops.runtime.cluster import Cluster
from tests.graph.drawn import edges_of
from tests.support import small_shares

ENDS = (300 * np.random.default_rng(0).random((2, 500)) ** 4).astype(int)
FRAME = pd.DataFrame({"source": ENDS[0], "target": ENDS[1]}).map("v{}".format)
FRAME["weight"] = np.arange(500.0)
IDS = sorted({*FRAME.source, *FRAME.target})
DISTINCT = FRAME.drop_duplicates(["source", "target"])
DEGREES = {v: int((DISTINCT.source == v).sum() + (DISTINCT.target == v).sum()) for v in IDS}


def rows(frame):
    return sorted(frame.itertuples(index=False, name=None))


@pytest.fixture(scope="module")
def graph(three):
    return three.graph(FRAME, partitions=3)


@pytest.fixture(autouse=True)
def in_pieces(graph):
    with small_shares(2500):
        yield


@pytest.mark.parametrize("name", ["d.csv", "d.npz", "d/", "d.csv.gz/"])
def test_a_result_is_written_by_rising_id(graph, tmp_path, name):
    hama.degrees(graph).write(path := f"{tmp_path}/{name}")
    files = sorted((tmp_path / name).glob("part-*")) if name[-1] == "/" else [path]
    assert (len(files) > 1) == (name[-1] == "/")
    read = {"d/": pd.read_parquet, "d.npz": lambda f: pd.DataFrame(dict(np.load(f)))}
    written = pd.concat(map(read.get(name, pd.read_csv), files))
    assert list(written.itertuples(index=False, name=None)) == list(DEGREES.items())


def test_a_result_that_is_in_order_already_is_cut_at_the_right_places(ws, tmp_path):
    hama.degrees(ws.graph(range(500), range(1, 501), partitions=7)).write(tmp_path / "d.csv")
    written = pd.read_csv(tmp_path / "d.csv").to_dict("list")
    assert written == {"id": list(range(501)), "degree": [1, *[2] * 499, 1]}


def test_edges_are_written_in_pieces(graph, three, tmp_path):
    assert edges_of(graph) == rows(FRAME)
    graph.write(f"{tmp_path}/edges/")
    assert rows(pd.read_parquet(tmp_path / "edges")) == rows(FRAME)
    graph.write(tmp_path / "g.e")
    assert (tmp_path / "g.v").read_text().split() == ["vertex_id", *IDS]


@pytest.mark.parametrize("shared", [True, False])
def test_a_folder_replaces_only_an_earlier_result(ws, tmp_path, monkeypatch, shared):
    monkeypatch.setattr(ws.context.cluster, "sees", lambda _: shared)
    folder = tmp_path / "out[1]"
    hama.degrees(ws.graph(FRAME)).write(f"{folder}/")
    small = hama.degrees(ws.graph([1], [2]))
    small.write(folder)
    assert sorted(os.listdir(folder)) == ["_SUCCESS", "part-00000.parquet"]

    with monkeypatch.context() as patch:
        patch.setattr("hama_ops.formats.writers.write_tables_to", lambda *_: os.listdir("/absent"))
        for path in (folder, f"{tmp_path}/new/"):
            with pytest.raises(hama.InputError, match="cannot write"):
                hama.components(ws.graph([5], [6])).write(path)
    assert os.listdir(tmp_path) == ["out[1]"]
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(hama.InputError, match="it holds notes"):
        small.write(folder)
    assert sorted(os.listdir(folder)) == ["_SUCCESS", "notes.txt", "part-00000.parquet"]
    assert parquet.read_table(folder / "part-00000.parquet") == pa.table(
        {"id": [1, 2], "degree": small.to_arrow()["degree"]}
    )


@pytest.mark.parametrize("others", [[], ["_SUCCESS"]])
def test_parts_that_another_tool_wrote_are_not_replaced(ws, tmp_path, others):
    (tmp_path / "part-00000.csv").write_text("1,2\n")
    for name in others:
        (tmp_path / name).touch()
    with pytest.raises(hama.InputError, match="no part of a result"):
        hama.degrees(ws.graph([1], [2])).write(f"{tmp_path}/")
    assert (tmp_path / "part-00000.csv").read_text() == "1,2\n"


@pytest.mark.parametrize("name", ["edges/", "edges.csv/"])
def test_a_folder_that_is_half_replaced_is_not_read(ws, tmp_path, monkeypatch, name):
    ws.graph(FRAME).write(path := f"{tmp_path}/{name}")
    assert ws.read_graph(path).edge_count == len(DISTINCT)
    move = folders.moved
    monkeypatch.setattr(folders, "moved", lambda *a: "00001" not in a[1] and move(*a))
    with pytest.raises(hama.InputError, match="cannot write"):
        ws.graph(FRAME).write(path)
    with pytest.raises(hama.InputError, match="INCOMPLETE"):
        ws.read_graph(path)


def test_workers_write_a_folder_in_s3(graph, three, s3, bucket):
    hama.degrees(graph).write(f"s3://{bucket}/out/")
    graph.write(f"s3://{bucket}/out/")
    keys = [item["Key"] for item in s3.list_objects_v2(Bucket=bucket)["Contents"]]
    assert keys == ["out/_SUCCESS", *(f"out/part-{k:05}.parquet" for k in range(len(keys) - 1))]
    assert three.read_graph(f"s3://{bucket}/out/").edge_count == len(DISTINCT)


def test_weights_are_matched_by_id_in_pieces(graph, three, tmp_path, monkeypatch):
    monkeypatch.setattr(spans, "PIECE_BYTES", 2000)
    FRAME[["source", "weight"]].to_csv(tmp_path / "w.csv", index=False, header=["id", "weight"])
    weights, sums = (
        read_weights(three.context, tmp_path / "w.csv"),
        FRAME.groupby("source").weight.sum(),
    )
    assert weights.to_dict() == sums.to_dict()
    jumps = hama.pagerank(graph, 0, personalization=weights).to_arrow()["rank"]
    np.testing.assert_allclose(jumps, sums.reindex(IDS, fill_value=0) / sums.sum())
    heavy = graph.subgraph(at_least(weights, 400, ""))
    assert heavy.ids().to_pylist() == sorted(sums.index[sums >= 400])


def test_no_task_and_no_fetch_handles_most_of_the_ids(ws, tmp_path, monkeypatch):
    sizes, run, gather = [], Bound.__call__, Cluster.gather

    def noted(value, *inputs):
        sizes.append(max(len(pickle.dumps(each)) for each in (value, inputs)))
        return value

    def calling(bound, *inputs):
        return noted(run(bound, *inputs), *inputs)

    monkeypatch.setattr(Bound, "__call__", calling)
    monkeypatch.setattr(Cluster, "gather", lambda *given: noted(gather(*given)))
    names = np.char.ljust(np.arange(2000).astype(str), 500, "!")
    for k, run_of in enumerate(np.split(np.arange(2000), 8)):
        table = pa.table([names[run_of], names[run_of - 1]], ["source", "target"])
        parquet.write_table(table, tmp_path / f"{k}.parquet")
    with small_shares(250_000), monkeypatch.context() as patch:
        patch.setattr("hama_ops.engines.dag.FEW_PICKS", 0)  # as between workers
        patch.setattr("hama_ops.engines.stages.BAND_BYTES", 100_000)
        patch.setattr("hama_ops.parallel.directory.SAMPLE_STEP", 16)
        graph = ws.read_graph(tmp_path, partitions=8)
        ranks = hama.pagerank(graph, start=hama.degrees(graph))
        ranks.write(tmp_path / "ranks.csv")
        assert graph.to_matrix().sum() == 2000
    assert max(sizes) < 0.6 * 500 * 2000


def test_mapreduce_reads_edges_in_pieces_and_writes_a_folder(graph, tmp_path):
    with small_shares(100):
        pairs = hama.mapreduce(graph, lambda edge: [(edge[0], 1), (edge[1], 1)], sum)
    pairs.write(f"{tmp_path}/counts/")
    assert dict(pd.read_parquet(tmp_path / "counts").to_numpy()) == DEGREES


def test_a_command_writes_a_folder(cli, tmp_path):
    FRAME.to_csv(tmp_path / "g.csv", index=False)
    assert cli("degrees", tmp_path / "g.csv", "-o", f"{tmp_path}/out/")[0] == 0
    assert dict(pd.read_parquet(tmp_path / "out").to_numpy()) == DEGREES
    status, _, error = cli("degrees", tmp_path / "g.csv", "-o", f"{tmp_path}/")
    assert status
    assert "it holds g.csv" in error


def test_a_matrix_and_a_subgraph_need_no_whole_table(graph):
    ends = [np.searchsorted(IDS, FRAME[end].tolist()) for end in ("source", "target")]
    expected = sp.csr_array((FRAME.weight, ends), shape=(len(IDS),) * 2)
    with small_shares(100):
        np.testing.assert_array_equal(graph.to_matrix().to_numpy(), expected.toarray())
    kept = [v for v in IDS if v[-1] != "3"]
    inside = FRAME[FRAME.source.isin(kept) & FRAME.target.isin(kept)]
    part = graph.subgraph(kept * 2)
    assert part.ids().to_pylist() == kept
    assert part.to_matrix().sum() == inside.weight.sum()
    with pytest.raises(hama.InputError, match="holds 'w', which is not a vertex"):
        graph.subgraph([*IDS, "w"])
