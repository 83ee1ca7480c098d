"""MapReduce whose maps return tables, against plain Python and DuckDB."""

import math
import statistics
from collections import defaultdict
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from importlib import import_module
from uuid import UUID

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hama_ops as hama
from hama_ops.engines.mapreduce import MapReduceJob, keys, resuming
from hama_ops.engines.mapreduce.tasks import map_split
from hama_ops.errors import Overflow
from hama_ops.programs.aggregation import shuffle
from hama_ops.programs.aggregation.rules import Aggregation
from hama_ops.programs.batches import deserialized
from tests.support import small_shares

SALES = pa.table({"shop": list("abab"), "item": list("xxxy"), "price": [1, 2, 4, None]})
POOLS = [
    ["", "a", "a\0", "é", "a long common prefix 1", "a long common prefix 2"],
    ["user-", "user-7", "user-12345678", "user-12345679", "user-é"],
    [-(2**63), -1, 0, 2**63 - 1],
    [-math.inf, 0.0, 0.5],
    [False, True],
    [b"", b"\0", b"\xff"],
    [date(1969, 1, 1), date(2020, 1, 1)],
    [datetime(1960, 1, 1), datetime(2020, 1, 1, 12)],
    [Decimal("-1.5"), Decimal("10.25")],
]
PLAIN = {"sum": sum, "count": len, "min": min, "max": max, "mean": statistics.fmean}


def same(batch):
    return batch


def fold(table, how, **options):
    return hama.mapreduce(table, same, how, batches=True, **options)


@pytest.fixture
def tiny(monkeypatch):
    """Many windows, runs and reducers, and runs on disk."""
    monkeypatch.setattr(shuffle, "WINDOW_BYTES", 200)
    monkeypatch.setattr(shuffle, "SAMPLE_BYTES", 200)
    monkeypatch.setattr("hama_ops.engines.mapreduce.buffer_bytes", lambda workers: 600)
    with small_shares(4000):
        yield


@settings(max_examples=15)
@given(st.randoms(use_true_random=True), st.lists(st.sampled_from(POOLS), min_size=1, max_size=3))
def test_keys_of_any_type_with_nulls(here, tiny, random, pools):
    rows = [
        (*(random.choice([None, *pool]) for pool in pools), random.choice([None, -3, 1, 2**40]))
        for _ in range(random.randint(1, 120))
    ]
    groups = defaultdict(list)
    for *key, value in rows:
        groups[tuple(key) if key[1:] else key[0]] += [value] * (value is not None)

    def as_table(some):  # each batch infers its own types, which may be null
        columns = list(zip(*some, strict=True))
        names = [f"k{k}" for k in range(len(pools))] + list(PLAIN)
        return pa.table([*columns[:-1], *[columns[-1]] * len(PLAIN)], names)

    result = hama.mapreduce(rows, as_table, {how: how for how in PLAIN}, batches=True, **here)
    assert list(result) == [
        (key, tuple(f(values) if values or f is len else None for f in PLAIN.values()))
        for key, values in sorted(groups.items(), key=lambda pair: keys.rank(pair[0]))
    ]
    assert (len(result), result.figures["mapped_pairs"]) == (len(groups), len(rows))


def test_partitioned_files_on_any_cluster_are_duckdbs(ws, three, tmp_path, monkeypatch):
    monkeypatch.setattr(import_module("hama_ops.programs.files"), "SPLIT_RANGE", (1, 1))
    random = np.random.default_rng(0)
    names = pa.array([f"user-{k}" for k in random.zipf(1.3, 40_000) % 5000]).dictionary_encode()
    amounts = pa.array(random.normal(size=40_000), mask=random.random(40_000) < 0.1)
    table = pa.table({"day": np.arange(40_000) % 4, "user": names, "unused": names, "x": amounts})
    pq.write_to_dataset(table, tmp_path, ["day"])
    query = f"select user, day, sum(x) from '{tmp_path}/*/*.parquet' group by all order by 1, 2"
    expected = duckdb.sql(query).fetchall()
    options = {"columns": ["user", "day", "x"]}
    near = fold(tmp_path, "sum", workspace=ws, **options)
    far = fold(tmp_path, sum, combine=sum, partitions=7, workspace=three, **options)
    assert far.to_arrow() == near.to_arrow()  # to the bit
    assert [key for key, _ in far] == [row[:2] for row in expected]
    assert [value for _, value in far] == pytest.approx([row[2] for row in expected], abs=1e-9)
    assert near.figures["moved_bytes"] == 0 < far.figures["moved_bytes"]


@pytest.mark.parametrize(
    ("values", "kind", "how", "expected"),
    [
        ([127] * 9, pa.int8(), "sum", 1143),
        ([2**62] * 9 + [-(2**62)] * 8 + [1], pa.int64(), "sum", 2**62 + 1),
        ([2**63, 2**63 - 1], pa.uint64(), "sum", 2**64 - 1),
        ([2**63 - 1] * 20, pa.int64(), "mean", 2.0**63),
        ([2**64 - 1, 1], pa.uint64(), "max", 2**64 - 1),
        ([True, True, False], pa.bool_(), "sum", 2),
        ([Decimal("9.99")] * 20, pa.decimal128(3, 2), "sum", Decimal("199.80")),
        ([2.0**24, 1.0], pa.float32(), "sum", 2**24 + 1),
        ([math.nan, 1.0, 2.0], pa.float64(), "min", 1),
        (["b", None, "a"], pa.string(), "min", "a"),
        ([date(2020, 1, 1), date(2021, 1, 1)], pa.date32(), "max", date(2021, 1, 1)),
        ([timedelta(1), timedelta(2)], pa.duration("s"), "max", timedelta(2)),
        ([None, 1], pa.int64(), len, 2),
        ([None, 1], pa.int64(), np.mean, 1),
    ],
)
def test_values_lose_nothing(here, values, kind, how, expected):
    table = pa.table({"k": [0] * len(values), "v": pa.array(values, kind)})
    assert fold(table, how, **here).to_dict() == {0: expected}


def test_a_maps_checkpoint_serves_only_its_own_aggregation():
    def job(how):
        rules = Aggregation.of(how, None, None, None)
        sink = partial(shuffle.TableSink, rules)
        return MapReduceJob(same, list, 1, 1 << 20, sink=sink, sink_settings=repr(rules))

    stored = resuming._form(job("sum")).encode(map_split(job("sum"), [SALES]))
    run, _ = resuming._form(job(sum)).decode(stored).tables
    assert deserialized(run.read())["price"].to_pylist() == [5, 2, None]
    for other in ("max", list):
        with pytest.raises(hama.HamaError):
            resuming._form(job(other)).decode(stored)


def test_odd_keys(here):
    floats = fold(pa.table({"k": [math.nan, 0.0, -0.0, -math.nan, None] * 9}), "count", **here)
    assert floats.to_arrow()["count"].to_pylist() == [9, 18, 18]
    ids = pa.array([UUID(int=k % 2).bytes for k in range(17)], pa.uuid())
    assert list(fold(pa.table({"k": ids}), "count", **here)) == [(UUID(int=0), 9), (UUID(int=1), 8)]


@pytest.mark.parametrize("values", [[2**62] * 2, [-(2**62)] * 99, [Decimal(10**38 - 1)] * 3])
def test_a_sum_that_does_not_fit_is_an_error(here, values):
    with pytest.raises(Overflow, match="a sum of the column 'v' does not fit"):
        fold(pa.table({"k": [0] * len(values), "v": values}), "sum", **here)


def test_the_ways_to_name_keys_and_values(here):
    sums = {("a", "x"): 5, ("b", "x"): 2, ("b", "y"): None}
    assert fold(SALES, "sum", **here).to_dict() == sums
    assert fold(SALES, {"price": sum}, key="item", **here).to_dict() == {"x": 7, "y": None}
    assert fold(SALES, "max", key="shop", **here).to_dict() == {"a": ("x", 4), "b": ("y", 2)}
    ends = ["item", "shop"]
    counts = fold(SALES, "count", columns=ends, key=ends, **here)
    assert counts.top(2) == [(("x", "a"), 2), (("x", "b"), 1)]
    assert counts.schema.names == ["item", "shop", "count"]
    # Any other job gets the rows as pairs, and a named aggregation takes pairs too.
    assert fold(SALES, list, **here).to_dict()["a", "x"] == [1, 4]
    assert fold(SALES, "sum", partition=lambda key, count: 0, **here).to_dict() == sums
    means = hama.mapreduce(SALES, lambda row: [(row["shop"], row["price"])], "mean", **here)
    assert means.to_dict() == {"a": 2.5, "b": 2}


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_arrow,
        lambda batch: batch.to_pandas().query("price > 0"),
        lambda batch: batch.to_pandas().groupby(["shop", "item"]).sum(),
    ],
)
def test_a_map_may_return_another_librarys_frame(here, convert):
    table = pa.concat_tables([SALES[::-1]] * 20)
    found = hama.mapreduce(table, convert, "sum", key=["shop", "item"], batches=True, **here)
    assert (found.to_dict()["a", "x"], found.to_dict()["b", "x"]) == (100, 40)


def test_the_names_of_a_frames_rows_are_neither_key_nor_value(here, tmp_path):
    frame = pd.DataFrame({"event": [7, 9, 4], "k": ["a", "a", "b"], "v": [1, 2, 5]})
    frame.set_index("event").to_parquet(file := tmp_path / "events.parquet")
    job = partial(hama.mapreduce, file, lambda b: b.to_pandas(), "sum", batches=True, **here)
    assert job(key="k").to_dict() == {"a": 3, "b": 5}
    with pytest.raises(hama.HamaError, match="has the index event"):
        job()


def test_sources(three, tmp_path):
    paths = [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    for path, half in zip(paths, (SALES[:2], SALES[2:]), strict=True):
        pq.write_table(half, path)
    names = list(map(str, paths))
    first = fold(SALES, "sum", workspace=three)
    frames = dd.read_parquet(names), pl.from_arrow(SALES), duckdb.from_arrow(SALES)
    for source in (paths, names, hama.files(names), first, *frames):
        found = fold(source, "sum", columns=["shop", "price"], workspace=three)
        assert found.to_dict() == {"a": 5, "b": 2}
    assert fold(paths, "count", workspace=three).lineage.inputs == names
    listed = hama.mapreduce(names, lambda name: pq.read_table(name), "max", workspace=three)
    assert listed.top(1) == [(("a", "x"), 4)]


@pytest.mark.parametrize("columnar", [True, False])
def test_a_result_is_a_table(where, tmp_path, columnar):
    ws, table = where["workspace"], SALES[:3].rename_columns(["key_0", "key_1", "value"])
    result = fold(table, "sum" if columnar else lambda values: sum(values), **where)
    expected = {"key_0": ["a", "b"], "key_1": ["x", "x"], "value": [5, 2]}
    result.save("sums")
    for each in (result, ws.load("sums")):
        assert pa.table(each).to_pydict() == each.to_pandas().to_dict("list") == expected
        assert list(each) == [(("a", "x"), 5), (("b", "x"), 2)]
    assert sorted(result.to_dask().compute()["value"]) == [2, 5]
    for name in (f"{tmp_path}/sums.parquet", f"{tmp_path}/sums/"):
        result.write(name)
        assert pd.read_parquet(name).to_dict("list") == expected
    assert hama.sssp(ws.graph(result), "a").to_dict() == {"a": 0, "b": math.inf, "x": 5}
    assert ws.matrix(result, row="key_0", column="key_1", value="value").sum() == 7


def test_keys_that_are_not_all_tuples_of_one_length_stay_one_column(here):
    for odd in [(1, 2, 3), 7]:
        result = hama.mapreduce([(1, 2), odd], lambda key: [(key, 1)], sum, partitions=9, **here)
        assert "[1, 2]" in result.to_arrow()["key"].to_pylist()


def test_nothing_left_keeps_its_columns(here):
    result = hama.mapreduce(SALES, lambda batch: batch[:0], "mean", batches=True, **here)
    assert (list(result), result.top(), result.schema.names) == ([], [], SALES.column_names)


def test_an_empty_input_keeps_its_columns(ws, tmp_path):
    pq.write_table(SALES[:0], file := tmp_path / "none.parquet")
    schema = fold(SALES, "sum", workspace=ws).schema
    for source in (SALES[:0], file, fold(SALES[:0], "sum", workspace=ws)):
        assert fold(source, "sum", workspace=ws).to_arrow() == schema.empty_table()
    chosen = ["item", "price"]
    assert fold(file, "sum", columns=chosen, workspace=ws).schema.names == chosen
    assert not hama.mapreduce(file, lambda _: 1 / 0, sum, batches=True, workspace=ws, debug=True)


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"reduce": "median"}, "no aggregation 'median'"),
        ({"reduce": {"price": sorted}}, "must give each column one of"),
        ({"reduce": {"cost": "sum"}}, "no column 'cost'. Its columns are shop, item, price"),
        ({"reduce": "count", "combine": "count"}, "cannot combine"),
        ({"key": "shop"}, "the sum of the column 'item', which holds string"),
        ({"columns": ["shop"]}, "needs a column for the key and one for the value"),
        ({"columns": ["cost"]}, "no column 'cost'"),
        ({"map": lambda b: pa.table({"n": b["price"], "key": b["price"]})}, "put the key first"),
        ({"map": lambda b: pa.table({"k": [[1]], "v": [1]})}, "lists or structs"),
        ({"map": lambda b: b if b["price"][0].is_valid else [(1, 1)]}, "gave pairs"),
        ({"map": lambda b: b.select([0 if b["price"][0].is_valid else 1, 2])}, "same columns"),
        ({"map": lambda b: pa.table({"k": [b["price"][0].as_py() or "a"], "v": [1]})}, "together"),
    ],
)
def test_mistakes_are_named(here, job, message):
    with pytest.raises(hama.InputError, match=message):
        hama.mapreduce(SALES, **{"map": same, "reduce": "sum", **job}, batches=True, **here)
