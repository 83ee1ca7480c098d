"""What is particular to a folder, and to opening a catalog."""

import errno
import itertools
import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from hama_ops.errors import HamaError, InputError
from hama_ops.storage import Damaged, open_catalog
from tests.storage.support import load, save


@pytest.mark.parametrize(
    "name", ["", " a", "a\n", "a\x1b[0m", "\udcff", "x" * 201, "a@", "a@1", "a@1@2", "hama://"]
)
def test_a_bad_name_is_refused_before_anything_is_written(local, name):
    with pytest.raises(InputError) as caught:
        local.write(name)
    assert str(caught.value).isprintable()
    assert not Path(local.url).exists()


@pytest.mark.parametrize(
    ("store", "locks", "cause"),
    [
        ("", None, "neither a folder"),
        (__file__, None, "neither a folder"),
        ("s3://bucket", None, "neither a folder"),
        ("hbase:/host:9090", None, "neither a folder"),
        ("hbase://host:99999", "zookeeper://host", "neither a folder"),
        ("hbase://host:9090", None, "needs locks.*HAMA_LOCKS"),
        ("hbase://host:9090", "host:2181", "zookeeper://HOST:PORT"),
        ("folder", "zookeeper://a:1,b:x", "zookeeper://HOST:PORT"),
    ],
)
def test_bad_settings_are_refused(store, locks, cause):
    with pytest.raises(InputError, match=cause):
        open_catalog(store, locks)


def test_opening_connects_to_nothing():
    with open_catalog("HBASE://host/", "zookeeper://a:1, b/team") as catalog:
        assert (catalog.url, catalog.locks.url) == ("hbase://host:9090", "zookeeper://a:1,b/team")


def test_the_import_is_light_and_a_missing_extra_is_named():
    script = """
import sys
from hama_ops.storage import open_catalog
assert not {"happybase", "kazoo", "scipy", "dask"} & set(sys.modules)
sys.modules["happybase"] = None
open_catalog("hbase://host", "zookeeper://host")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'need happybase; run `pip install ".[hbase]"`' in done.stderr


def test_only_the_default_store_is_private(tmp_path, monkeypatch):
    monkeypatch.setenv("HAMA_HOME", str(tmp_path / "home"))
    previous = os.umask(0o002)
    try:
        for folder in ("home/store", "team"):
            save(open_catalog(str(tmp_path / folder)), "a", 1)
    finally:
        os.umask(previous)
    assert stat.S_IMODE((tmp_path / "home/store").stat().st_mode) == 0o700
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "team").glob("**/*")}
    assert modes == {0o775, 0o664}


def test_looking_creates_nothing_and_collection_leaves_foreign_files(local):
    assert (local.list(), local.collect().removed) == ([], [])
    assert not Path(local.url).exists()
    foreign = Path(local.url, "objects", "notes")
    foreign.mkdir(parents=True)
    assert local.collect().removed == []
    assert foreign.exists()


def test_a_worker_without_the_folder_says_so(local):
    with local.write("a") as draft:
        assert draft.blocks.visible()
        shutil.rmtree(local.url)
        assert not draft.blocks.visible()
        with pytest.raises(HamaError, match="does not share the folder"):
            draft.blocks.put("0", {"x": np.ones(1)})


def test_thousands_of_readings_of_a_version_share_one_file(local):
    save(local, "a", 1)
    before = len(os.listdir("/dev/fd"))
    readings = [local.read("a") for _ in range(2000)]
    assert len(os.listdir("/dev/fd")) <= before + 1
    local.remove("a")
    assert readings[-1].blocks.visible()
    local.close()
    assert len(open_catalog(local.url).collect().removed) == 1


def test_a_disk_that_fills_at_any_write_keeps_the_previous_version(local, monkeypatch):
    kept = save(local, "a", 1)
    sync = os.fsync
    for room in itertools.count():
        writes = itertools.count()

        def sync_or_fail(descriptor, room=room, writes=writes):
            if stat.S_ISREG(os.fstat(descriptor).st_mode) and next(writes) >= room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            sync(descriptor)

        monkeypatch.setattr(os, "fsync", sync_or_fail)
        try:
            save(local, "a", 2)
            break
        except HamaError as error:
            message = str(error)
        monkeypatch.undo()
        assert "No space left on device; free some space" in message
        assert (local.history("a"), load(local, "a")) == ([kept], 1)
        local.collect()
        assert local.store.objects() == [kept.object_id]
    assert room >= 6


def test_a_full_disk_can_be_emptied(local, monkeypatch):
    save(local, "a", 1)

    def full_until_the_reserve_goes(descriptor):
        if Path(local.url, "names/reserve").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full_until_the_reserve_goes)
    with pytest.raises(HamaError, match="No space"):  # a save must not use the reserve up
        save(local, "a", 2)
    local.remove("a")
    assert local.store.objects() == []
    assert Path(local.url, "names/reserve").exists()


def test_everything_is_synced_before_the_name_points_at_it(local, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    folder = Path(local.url, "objects", save(local, "a", 1).object_id)
    (head,) = Path(local.url, "names").glob("?" * 32)
    assert synced[-3:] == [path.stat().st_ino for path in (folder, head, head.parent)]
    assert {path.stat().st_ino for path in [folder.parent, *folder.iterdir()]} <= set(synced)


def record(value):
    body = json.dumps(value).encode()
    return b"hama-ops 1 " + xxhash.xxh3_128_hexdigest(body).encode() + b"\n" + body


def test_format_1_written_from_its_description_opens(local):
    """Every later release must pass this unchanged."""
    object_id, data = "0123456789abcdef" * 2, b"\x01\x00\x02\x00\x03\x00\x04\x01" + b"\x01"
    checksum = xxhash.xxh3_128_hexdigest(data)
    manifest = {
        **{"name": "abc", "number": 2, "kind": "values", "meta": {"rows": 2}, "purpose": ""},
        **{"created": "2026-01-02T03:04:05+00:00", "owner": "me", "object_id": object_id},
        "lineage": {"operation": "import", "parameters": {}, "inputs": ["a.npy"]},
        "blocks": [["0.0", checksum, [["x", "<i2", [2, 2]], ["flag", "|b1", []]]]],
    }
    files = {
        "names/ba7816bf8f01cfea414140de5dae2223": record(  # SHA-256 of "abc", from FIPS 180
            {"name": "abc", "versions": {"2": object_id}, "last": 2, "writer": None}
        ),
        f"objects/{object_id}/name": b"abc",
        f"objects/{object_id}/manifest": record(manifest),
        f"objects/{object_id}/{checksum}.block": data,
        f"objects/{object_id}/ba7816bf8f01cfea414140de5dae2223.note": record(["abc", [0.5]]),
    }
    for file, content in files.items():
        Path(local.url, file).parent.mkdir(parents=True, exist_ok=True)
        Path(local.url, file).write_bytes(content)
    with local.read("abc") as reading:
        arrays = reading.blocks.get(reading.version.blocks["0.0"])
    assert (arrays["x"].tolist(), arrays["flag"].item()) == ([[1, 2], [3, 260]], True)
    assert local.annotations("abc@2") == {"abc": [0.5]}

    manifest["blocks"] = [["0.0", checksum, [["x", "|O", [1]]]]]
    Path(local.url, "objects", object_id, "manifest").write_bytes(record(manifest))
    with pytest.raises(Damaged, match="not numeric"):
        local.read("abc")


def test_only_numbers_are_stored(local):
    with local.write("a") as draft, pytest.raises(InputError, match="not object"):
        draft.blocks.put("0", {"x": np.array([{}])})


@pytest.mark.parametrize("retention", [{"keep": 0}, {"days": -1}, {"days": float("nan")}])
def test_a_senseless_retention_is_refused(local, retention):
    with pytest.raises(InputError, match="keep must be"):
        local.collect(**retention)


ACTIONS = st.sampled_from(["save", "save", "remove", "read", "close", "collect"])


@given(steps=st.lists(st.tuples(ACTIONS, st.sampled_from("aA")), min_size=8, max_size=25))
def test_random_histories_match_a_dictionary(tmp_path_factory, steps):
    kept, last, readings = {"a": [], "A": []}, {"a": 0, "A": 0}, {}
    with open_catalog(str(tmp_path_factory.mktemp("store"))) as catalog:
        for action, name in steps:
            if action == "save":
                last[name] += 1
                kept[name].append(last[name])
                save(catalog, name, last[name])
            elif action == "collect":
                catalog.collect(days=0)
                for each, numbers in kept.items():
                    kept[each] = [n for n in numbers if n == numbers[-1] or (each, n) in readings]
            elif action == "close" and readings:
                readings.popitem()[1].close()
            elif action == "remove" and kept[name]:
                catalog.remove(name)
                kept[name] = []
            elif action == "read" and kept[name] and (name, kept[name][-1]) not in readings:
                readings[name, kept[name][-1]] = catalog.read(name)
            stored = {v.name: [h.number for h in catalog.history(v.name)] for v in catalog.list()}
            assert stored == {each: numbers for each, numbers in kept.items() if numbers}
            for (_, number), reading in readings.items():
                assert reading.blocks.get(reading.version.blocks["0"])["x"][0] == number
