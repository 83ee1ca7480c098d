import csv
import gzip
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from importlib import import_module
from uuid import UUID

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import hama_ops as hama
from hama_ops.engines import mapreduce as engine
from hama_ops.engines.mapreduce import grouping, keys, runs, tasks
from hama_ops.errors import ProgramError

files = import_module("hama_ops.programs.files")
KEYS = st.recursive(
    st.none() | st.integers(-3, 3) | st.sampled_from([1.0, 2.5, True, b"a", "a", "é", ""]),
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=2),
    max_leaves=3,
)


def words(line):
    for word in line.split():
        yield word, 1


def itself(record):
    yield record, 1


def pair(record):
    yield record


@pytest.fixture
def tiny(monkeypatch):
    """Buffers so small that everything spills, and merges take several passes."""
    monkeypatch.setattr(engine, "buffer_bytes", lambda workers: 600)
    for module in (runs, tasks, grouping):
        monkeypatch.setattr(module, "FRAME_BYTES", 300)
    monkeypatch.setattr(tasks, "COMBINE_BYTES", 1000)


def test_word_count_of_a_real_file(data, where):
    path = data / "graphs/wiki-Vote.txt"
    counts = hama.mapreduce(path, words, sum, combine=sum, **where)
    expected = Counter(path.read_text().split())
    assert list(counts) == sorted(expected.items())
    assert counts.top(3) == sorted(expected.items(), key=lambda p: (-p[1], p[0]))[:3]
    assert counts.figures["records"] == len(path.read_text().splitlines())
    assert counts.figures["mapped_pairs"] == expected.total()


@given(st.lists(st.tuples(KEYS, st.integers()), max_size=150), st.integers(1, 4))
def test_values_come_grouped_and_in_order_through_any_spills(here, tiny, pairs, partitions):
    expected = defaultdict(list)
    for key, value in pairs:
        expected[key].append(value)
    assert hama.mapreduce(pairs, pair, partitions=partitions, **here).to_dict() == expected
    for fold in (sum, min):
        made = hama.mapreduce(iter(pairs), pair, fold, combine=fold, partitions=partitions, **here)
        assert made.to_dict() == {key: fold(values) for key, values in expected.items()}


def test_one_key_with_more_values_than_memory(here, tiny):
    def reduce(values):
        return type(values).__name__, len(values), sum(values), values[-1], values[700:703], values

    result = hama.mapreduce(range(2000), lambda n: [("all", n)], reduce, **here)
    everything = list(range(2000))
    assert list(result) == [("all", ("Values", 2000, 1999000, 1999, [700, 701, 702], everything))]
    assert result.figures["spilled_bytes"] > 0


def test_sums_have_the_same_bits_on_any_cluster(ws, three, monkeypatch):
    monkeypatch.setattr(import_module("hama_ops.programs.records"), "SPLITS", 24)
    values = np.random.default_rng(0).normal(size=3000).tolist()

    def run(**options):
        return hama.mapreduce(values, lambda x: [(int(x), x)], sum, combine=sum, **options)

    far = run(workspace=three)
    assert list(far) == list(run(workspace=ws, debug=True))
    with dask.config.set({"hama.mapreduce.preshuffle": False}):
        assert far.figures["shuffled_bytes"] < run(workspace=three).figures["shuffled_bytes"] / 2


def test_reducers_go_to_their_input(three):
    def moved():
        job = {"partitions": 3, "partition": lambda key, count: key, "workspace": three}
        return hama.mapreduce([0], lambda _: [(2, "x" * 999)], **job).figures["moved_bytes"]

    assert moved() == 0
    with dask.config.set({"hama.mapreduce.preshuffle": False}):
        assert moved() > 999


def test_keys_partition_alike_in_every_process():
    made = "['a', b'a', None, 7, 2.5, ('a', None), frozenset('abc'), datetime.date(2020, 1, 2)]"
    code = f"import datetime, hama_ops.engines.mapreduce.keys as k; print(*k.digests({made}))"
    output = subprocess.check_output([sys.executable, "-c", code], env={"PYTHONHASHSEED": "7"})
    mine = ["a", b"a", None, 7, 2.5, ("a", None), frozenset("abc"), date(2020, 1, 2)]
    assert list(map(int, output.split())) == keys.digests(mine).tolist()
    assert min(Counter(keys.digests(range(0, 6400, 8)) % 8).values()) > 50


def test_equal_keys_are_one_key(where):
    @dataclass(frozen=True)
    class Point:
        x: int

    noon = datetime(2020, 1, 1, 12, tzinfo=UTC)
    same = [
        [1, 1.0, True, np.int64(1), np.float32(1), Decimal(1)],
        [float("nan"), float("nan")],
        [noon, noon.astimezone(timezone(timedelta(hours=2)))],
        ["s", np.str_("s")],
        [Point(1), Point(1)],
    ]
    result = list(hama.mapreduce([key for keys in same for key in keys], itself, sum, **where))
    assert sorted(count for _, count in result) == [2, 2, 2, 2, 6]
    assert (Point(1), 2) in result


TEXT = "café au lait\n\nau\tlait  \nlast"


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        (TEXT + "\n").replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("\n", "\r").encode(),
        gzip.compress(TEXT.encode()),
    ],
    ids=["plain", "Windows", "old Mac", "gzip"],
)
def test_text_as_people_save_it_cut_anywhere(here, tmp_path, monkeypatch, content):
    (tmp_path / "a.txt").write_bytes(content)
    for size in (1, 5, 14, 99):
        monkeypatch.setattr(files, "SPLIT_RANGE", (size, size))
        lines = hama.mapreduce(tmp_path / "a.txt", lambda line: [(0, line)], **here)
        assert list(lines) == [(0, TEXT.split("\n"))]


def test_many_files_their_names_and_encodings(where, tmp_path):
    (tmp_path / "a").write_text("é x\n", "latin-1")
    (tmp_path / "b").write_text("x\n")
    (tmp_path / "empty").write_text("")
    named = hama.files(tmp_path, encoding="latin-1", named=True)
    index = hama.mapreduce(named, lambda r: [(w, r[0][-1]) for w in r[1].split()], **where)
    assert index.to_dict() == {"é": ["a"], "x": ["a", "b"]}
    with pytest.raises(hama.InputError, match="a, line 1: the text is not UTF-8"):
        hama.mapreduce(tmp_path, words, **where)
    nothing = hama.mapreduce(tmp_path / "empty", words, **where)
    assert (list(nothing), nothing.top(), nothing.to_arrow().num_rows) == ([], [], 0)


def test_tables(where, tmp_path):
    table = pa.table({"k": list("abab") * 5, "v": range(20)})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=6)
    for source in (
        table,
        table.to_reader(),
        pd.DataFrame(table.to_pydict()),
        tmp_path / "t.parquet",
    ):
        sums = hama.mapreduce(source, lambda row: [(row["k"], row["v"])], sum, **where)
        assert sums.to_dict() == {"a": 90, "b": 100}
    rows = hama.mapreduce(table, lambda batch: [(0, batch.num_rows)], sum, batches=True, **where)
    assert rows.to_dict() == {0: 20}


def test_our_own_objects_are_sources(split):
    ws, partitions = split
    options = {"debug": partitions == 1}

    def records(source):
        return [record for record, _ in hama.mapreduce(source, itself, **options)]

    graph = ws.graph(["a", "b"], ["b", "c"], [1.0, 2.0], partitions=partitions)
    assert records(graph) == [("a", "b", 1.0), ("b", "c", 2.0)]
    assert records(hama.pagerank(graph, iterations=0)) == [(name, 1 / 3) for name in "abc"]
    ws.matrix(sp.csr_array([[0, 5], [7, 0]]), block_size=1).save("for-mapreduce")
    assert records(ws.load("for-mapreduce")) == [(0, 1, 5), (1, 0, 7)]
    first = hama.mapreduce(["x y", "y"], words, sum, workspace=ws, **options)
    assert records(first) == [("x", 1), ("y", 2)]


def test_a_joined_table_gives_its_rows(ws):
    def records(source):
        return hama.mapreduce(source, lambda record: [(0, record)], debug=True).to_dict()[0]

    graph = ws.graph(["a"], ["b"])
    hops = hama.bfs(graph, "a", predecessors=True)
    table = hama.join(degree=hama.degrees(graph), hops=hops)
    table.save("joined for mapreduce")
    rows = [{"id": "a", "degree": 1, "hops": 0}, {"id": "b", "degree": 1, "hops": 1}]
    assert records(table) == records(ws.load("joined for mapreduce")) == rows
    assert records(table[table.hops > 0]) == rows[1:]
    assert records(hops) == records(table["hops"]) == [("a", 0), ("b", 1)]


def test_counters_and_a_reduce_that_yields(where):
    def map_(n):
        hama.count("odd" if n % 2 else "even")
        yield n % 3, n

    def reduce(key, values):
        hama.count("sum", sum(values))
        yield from (("big", value) for value in values if value > 7)

    result = hama.mapreduce(range(10), map_, reduce, **where)
    assert sorted(result) == [("big", 8), ("big", 9)]
    assert result.counters == {"even": 5, "odd": 5, "sum": 45}
    with pytest.raises(hama.InputError, match="several values"):
        result.to_dict()
    with pytest.raises(hama.InputError, match="inside the functions"):
        hama.count("late")


def test_results_are_written_and_stored(where, tmp_path):
    values = {"a": {3, 1}, "b": (2**70, None, b"x"), "c,d": {1: [0.5]}}
    result = hama.mapreduce(values, pair, lambda found: found[0], **where)
    result.write(tmp_path / "out.csv")
    with open(tmp_path / "out.csv") as file:
        rows = list(csv.reader(file))
    assert (rows[0], rows[1], rows[3]) == (
        ["key", "value"],
        ["a", "[1, 3]"],
        ["c,d", '{"1": [0.5]}'],
    )
    result.save("pairs")
    assert list(where["workspace"].load("pairs")) == list(values.items())
    with pytest.raises(hama.InputError, match="cannot store a range"):
        hama.mapreduce([1], itself, lambda _: range(3), **where).save("pairs")


def test_uuids_stay_ids(ws, here, tmp_path):
    a, b = UUID(int=1), UUID(int=2)
    result = hama.mapreduce({a: b}, pair, min, **here)
    assert result.to_arrow().to_pylist() == [{"key": a, "value": b}]
    result.write(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().split() == ["key,value", f"{a},{b}"]
    edges = hama.mapreduce([(a, b)], itself, sum, partitions=3, **here)
    assert hama.degrees(ws.graph(edges)).to_dict() == {a: 1, b: 1}


def stop(record):
    return next(iter([]))


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"map": lambda line: ("ab", "cd")}, "yield each pair"),
        ({"map": lambda line: line.split()}, r"must give \(key, value\) pairs, and gave 'ab'"),
        ({"map": lambda line: [(1, 2, 3)]}, "pairs"),
        ({"map": lambda line: [([1], 2)]}, "cannot be a key"),
        ({"map": lambda line: [(object(), 2)]}, "cannot be a key"),
        ({"map": lambda line: [(1, (x for x in line))]}, "cannot be pickled"),
        ({"map": stop}, "StopIteration"),
        ({"map": words, "partition": lambda key, count: count}, "from 0 to 0"),
        ({"map": words, "combine": words}, "not yield"),
        ({"map": words, "reduce": lambda key, values: 1 / 0}, "reduce failed on the key 'ab'"),
        ({"map": words, "combine": lambda values: 1 / 0}, "combine failed on the key 'ab'"),
        ({"map": None}, "must be a function"),
    ],
)
def test_mistakes_are_named(here, job, message):
    with pytest.raises(hama.HamaError, match=message):
        hama.mapreduce(["ab ab"], **job, **here)


def test_an_error_names_the_line_of_the_file(where, tmp_path):
    (tmp_path / "n.txt").write_text("1\n2\nthree\n4\n")
    with pytest.raises(ProgramError, match=r"on 'three' at .*n.txt, line 3 .*ValueError"):
        hama.mapreduce(tmp_path / "n.txt", lambda line: [(int(line), 1)], **where)


def test_a_full_disk_is_a_clear_error(here, tiny, monkeypatch):
    monkeypatch.setattr(runs._Room, "segment", None)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: open("/dev/full", "wb", 0))  # noqa: SIM115
    with pytest.raises(hama.HamaError, match=r"cannot write the shuffle.*No space left"):
        hama.mapreduce(range(5000), itself, **here)


def test_times_are_keys_to_the_nanosecond(here):
    noon = datetime(2020, 1, 1, 12)
    same = [
        [pd.Timedelta(1, "ns"), np.timedelta64(1, "ns")],
        [pd.Timedelta(2, "ns")],
        [timedelta(seconds=1), np.timedelta64(1, "s"), np.timedelta64(10**9, "ns")],
        [noon, pd.Timestamp(noon), np.datetime64(noon, "s"), np.datetime64(noon, "ns")],
        [pd.Timestamp(noon) + pd.Timedelta(1, "ns"), np.datetime64(noon, "ns") + 1],
        [noon.date(), np.datetime64(noon, "D")],
        [pd.NaT, np.datetime64("NaT")],
        [None],
        [np.timedelta64(1, "Y"), np.timedelta64(12, "M")],
        [2, np.longdouble(2)],
    ]
    assert [len(set(map(keys.rank, equal))) for equal in same] == [1] * len(same)
    assert len({keys.rank(equal[0]) for equal in same}) == len(same)
    spans = [pd.Timedelta(n, "ns") for n in (2, 1, 2)]
    assert list(hama.mapreduce(spans, itself, sum, **here)) == [(spans[1], 1), (spans[0], 2)]


def test_values_are_weighed_through_slots_and_queues():
    @dataclass(slots=True)
    class Holder:
        array: np.ndarray

    assert runs.weigh(deque([Holder(np.zeros(10**5))])) >= 8 * 10**5
