"""Frames of every library reach the workers whole, in bounded pieces, and only once."""

import pickle

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import hama_ops as hama
from hama_ops.engines.dag import compute
from hama_ops.engines.vertex import Vertex
from hama_ops.formats.conversion import copied
from hama_ops.formats.frames import arrow_partitions, is_frame, open_frame

ROWS = pd.DataFrame(
    {
        "user": [f"u{k * 7 % 50}" for k in range(600)],
        "kind": pd.Categorical(["a", "b", "c"] * 200),
        "item": np.arange(600) % 41,
        "stars": np.arange(600) % 5 + 0.5,
    }
)


class OnlyAStream:
    def __init__(self, table):
        self.reader = table.to_reader(70)

    def __arrow_c_stream__(self, requested_schema=None):
        return self.reader.__arrow_c_stream__(requested_schema)


class Resident:
    def __init__(self, table):
        self.table = table

    def arrow_partitions(self):
        return [Vertex("rows", copied, self.table[start:][:250]) for start in (600, 0, 250, 500)]


LIBRARIES = {
    "pandas": lambda frame: frame,
    "dask": lambda frame: dd.from_pandas(frame, 3, sort=False),
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "duckdb": lambda frame: duckdb.connect().from_arrow(pa.table(frame).to_reader(70)),
    "table": pa.table,
    "reader": lambda frame: pa.table(frame).to_reader(70),
    "dataset": lambda frame: ds.dataset(pa.table(frame)),
    "filtered": lambda frame: ds.dataset(pa.table(frame)).filter(ds.field("stars") > 0),
    "scanner": lambda frame: ds.dataset(pa.table(frame)).scanner(),
    "stream": lambda frame: OnlyAStream(pa.table(frame)),
    "ours": lambda frame: Resident(pa.table(frame)),
}


def fetched(workspace, frame, *arguments):
    cluster = workspace.context.cluster
    return compute(cluster, [table for table, _ in arrow_partitions(cluster, frame, *arguments)])


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_wanted_columns_arrive_in_order_and_in_small_pieces(ws, library):
    make = LIBRARIES[library]
    tables = fetched(ws, make(ROWS), ["stars", "user", "kind"], 2000)
    assert pa.concat_tables(tables).to_pydict() == ROWS[["stars", "user", "kind"]].to_dict("list")
    assert max(len(pickle.dumps(table)) for table in tables) <= 5000
    [empty, *_] = fetched(ws, make(ROWS[:0]))
    assert (len(empty), empty.column_names) == (0, list(ROWS))


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_look_at_the_first_rows_loses_none(ws, library):
    frame = open_frame(LIBRARIES[library](ROWS), ws.context.cluster)
    assert frame.head(0).to_pylist() == list(ROWS.user[:200])
    assert sum(rows for _, rows in frame.partitions([2], 1 << 20)) == 600


def test_an_index_is_a_column_unless_it_numbers_the_rows(ws):
    for make in (LIBRARIES["pandas"], LIBRARIES["dask"], pa.table):
        assert fetched(ws, make(ROWS.iloc[[5, 1, 2]]))[0].column_names == list(ROWS)
        tables = fetched(ws, make(ROWS.set_index("user")), ["user"])
        assert pa.concat_tables(tables)["user"].to_pylist() == list(ROWS.user)
    with pytest.raises(hama.InputError, match=r"no column 'usr'.*'user', 'kind'"):
        fetched(ws, ROWS, ["usr"])


def test_a_dataset_gives_the_columns_of_its_folders(ws, tmp_path):
    ROWS.to_parquet(tmp_path, partition_cols=["kind"])
    [table] = fetched(ws, ds.dataset(tmp_path, partitioning="hive"), ["kind"])
    assert table["kind"].to_pylist() == sorted(ROWS.kind)


def test_columns_and_matrices_are_no_frames(ws):
    columns = ROWS.user, pl.Series([1]), pa.chunked_array([[1]]), dd.from_pandas(ROWS, 1).user
    assert not any(map(is_frame, [*columns, np.eye(2), ws.identity(2), "a.csv"]))


def test_a_dask_frame_is_computed_wherever_its_data_lies(ws, three):
    lazy = dd.from_pandas(ROWS, 4)
    expected = ROWS.groupby("user").stars.sum().to_dict()
    for frame in (lazy, three.client.persist(lazy), ws.client.persist(lazy)):
        sums = frame.groupby("user").stars.sum(split_out=3).reset_index()
        for workspace in (ws, three):
            found = pa.concat_tables(fetched(workspace, sums)).to_pydict()
            assert dict(zip(found["user"], found["stars"], strict=True)) == expected


def test_the_widest_integers_of_polars_are_no_obstacle(ws):
    wide = pl.Series([2**127 - 1, -(2**127)], dtype=pl.Int128)
    eager = pl.DataFrame({"source": [1, 2], "target": [2, 3], "hash_id": wide})
    for frame in (eager, eager.lazy()):
        assert hama.degrees(ws.graph(frame)).to_dict() == {1: 1, 2: 2, 3: 1}
        assert fetched(ws, frame, ["hash_id"])[0][0].to_pylist() == wide.to_list()


def test_pythons_integers_stay_integers_up_to_64_bits(ws):
    edges = pd.DataFrame({"source": [2**63 + 1], "target": [5]}, dtype=object)
    assert hama.degrees(ws.graph(edges)).to_dict() == {5: 1, 2**63 + 1: 1}
