"""On clusters of their own: one with little memory, and one that loses a worker."""

import os
import signal
from importlib import import_module
from pathlib import Path

import pyarrow as pa
import pytest
from dask.sizeof import sizeof

import hama_ops as hama
from hama_ops.engines.mapreduce import runs
from hama_ops.runtime import local_cluster

LIMIT = 400 << 20


@pytest.mark.long
@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads the peak from /proc")
def test_a_shuffle_larger_than_memory(monkeypatch):
    monkeypatch.setattr(local_cluster, "MEMORY_LIMIT", 2 * LIMIT)
    monkeypatch.setattr(import_module("hama_ops.programs.records"), "SPLITS", 48)

    def blobs(number):  # half of all goes to one key
        for index in range(200):
            yield index % 2 and index, bytes([number]) * 100_000

    def peak():
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) << 10

    with hama.connect(workers=2) as ws:
        result = hama.mapreduce(range(48), blobs, lambda values: sum(blob[-1] for blob in values))
        total = sum(range(48))
        assert result.to_dict() == dict.fromkeys(range(1, 200, 2), total) | {0: 100 * total}
        assert result.figures["shuffled_bytes"] > 2 * LIMIT
        assert max(ws.client.run(peak).values()) < 0.95 * LIMIT


def test_a_lost_worker_costs_only_its_own_maps(tmp_path, monkeypatch):
    monkeypatch.setattr(import_module("hama_ops.programs.files"), "SPLIT_RANGE", (2, 2))
    (tmp_path / "in.txt").write_text("".join(f"{n}\n" for n in range(8)))

    def map_(line):
        hama.count("lines")
        with open(tmp_path / "calls", "a") as calls:
            calls.write(line)
        yield int(line) % 2, int(line)

    def reduce(key, values):
        if key == 0 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return sum(values)

    with hama.connect(workers=2) as ws:
        result = hama.mapreduce(tmp_path / "in.txt", map_, reduce)
        assert (result.to_dict(), result.counters) == ({0: 12, 1: 16}, {"lines": 8})
        assert 8 < len((tmp_path / "calls").read_text()) < 16
        del result
        assert_tables_survive(ws, tmp_path / "in.txt")


def assert_tables_survive(ws, numbers):
    """One worker dies in a map, and then one that holds a part of the result."""

    def table(line):
        if line == "7" and not numbers.with_name("also killed").exists():
            numbers.with_name("also killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return pa.table({"key": [int(line) % 4], "value": [int(line)]})

    result = hama.mapreduce(numbers, table, "sum", partitions=4)
    holders = ws.client.who_has([table.future for table in result.arrow_partitions()])
    [holder, *_] = next(iter(holders.values()))
    os.kill(ws.client.run(os.getpid, workers=[holder])[holder], signal.SIGKILL)
    assert result.to_dict() == {0: 4, 1: 6, 2: 8, 3: 10}


def test_a_landed_run_does_not_count_toward_its_reducers_inputs():
    run = runs.write_pairs([(0, bytes(1 << 20))], buffer=1 << 30)
    assert sizeof(runs.land(run)) < 1000 < 1 << 20 < sizeof(run)
