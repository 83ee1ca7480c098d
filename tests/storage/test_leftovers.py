"""Nothing grows for ever: descriptors, HBase's rows, and the files of killed processes."""

import fcntl
import gc
import os
import sys
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest

import hama_ops as hama
from hama_ops.formats.output import replacing
from hama_ops.storage.scratch import scratch_folder
from tests.storage.support import fill, load, save, wait_for_go
from tests.support import eventually


@pytest.mark.sampled(1)
@pytest.mark.parametrize("cluster", ["ws", "three"])
def test_a_loaded_version_is_held_as_long_as_something_needs_it(cluster, request, tmp_path):
    def locks():
        gc.collect()
        return sum(str(tmp_path) in file.path for file in psutil.Process().open_files())

    with hama.connect(store=tmp_path, scheduler=request.getfixturevalue(cluster).client) as ws:
        for number in range(1, 6):
            ws.matrix([number, 1]).save("a")
            assert ws.load("a").sum() == number + 1
        eventually(lambda: locks() == 0)
        lazy = ws.load("a") * 2
        ws.catalog.remove("a")
        assert (locks(), ws.catalog.collect().removed) == (1, [])
        np.testing.assert_array_equal(lazy.to_numpy(), [10, 2])
        del lazy
        eventually(lambda: locks() == 0)
        assert len(ws.catalog.collect().removed) == 1


def test_finished_jobs_leave_no_row_in_hbase(hbase_place):
    def rows():
        with hbase_place.table("hama.admin.table") as table:
            return [row for row, _ in table.scan(row_prefix=b"\x1fjob ")]

    with hbase_place.open() as catalog:
        with hbase_place.table("hama.admin.table") as table:
            table.put(b"\x1fjob of an earlier release", {b"head:record": b""})
        catalog.collect()
        for _ in range(20):  # a name that comes back at once is not hidden by its deletion
            with catalog.journal.running("again"):
                assert rows() == [b"\x1fjob again"]
        assert rows() == []


def test_gc_counts_the_bytes_of_an_unfinished_draft(catalog):
    with catalog.write("a") as draft:
        fill(draft, 1.5, size=1000)
        assert [garbage.nbytes for garbage in catalog.collect().in_use] == [8 * 2001]
    catalog.store.create("f" * 32, "a")
    catalog.store.write_block("f" * 32, "0" * 32, [memoryview(bytes(777))])
    assert catalog.collect(dry_run=True).nbytes == catalog.collect().nbytes == 777


def work_in(pipe, folder):
    with scratch_folder(folder) as spill, replacing(f"{folder}/out.csv") as stream:
        Path(spill, "spilled").write_bytes(b"x")
        stream.write(b"half")
        wait_for_go(pipe)


def test_the_next_run_removes_what_a_killed_one_left(processes, tmp_path):
    def run():
        with dask.config.set({"temporary-directory": str(tmp_path)}), hama.connect(workers=1) as ws:
            ws.matrix([1.0]).write(tmp_path / "x.csv")
        return {name for name in os.listdir(tmp_path) if "hama" in name}

    for name in ("hama-ops", "hama-notes.tmp"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "lock").touch()
    living, killed = (processes.start(work_in, str(tmp_path)) for _ in range(2))
    living.hear(), killed.hear()
    killed.kill()
    assert len(os.listdir(tmp_path)) == 6
    assert len(run()) == 4
    living.go()
    assert living.join() == 0
    assert sorted(path.name for path in tmp_path.glob("*hama*")) == ["hama-notes.tmp", "hama-ops"]
    assert (tmp_path / "out.csv").read_bytes() == b"half"


@pytest.mark.skipif(sys.platform == "darwin", reason="there every test uses the real call")
def test_macos_flushes_the_drive_as_well(local, monkeypatch):
    flushed = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda descriptor, _: flushed.append(os.fstat(descriptor)))
    folder = Path(local.url, "objects", save(local, "a", 1).object_id)
    written = [folder, *folder.iterdir(), *Path(local.url, "names").glob("?" * 32)]
    assert {path.stat().st_ino for path in written} <= {found.st_ino for found in flushed}
    assert load(local, "a") == 1
