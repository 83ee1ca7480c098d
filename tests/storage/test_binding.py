"""A store knows its locks. Under any others, whatever is in use would look like garbage."""

import json
from collections import namedtuple
from pathlib import Path

import pytest

from hama_ops.errors import InputError
from hama_ops.stack import doctor
from hama_ops.storage import file_locks, open_catalog
from tests.storage.support import fill, load, publish, save

Mount = namedtuple("Mount", "mountpoint fstype opts")


@pytest.fixture
def mounted(monkeypatch, tmp_path):
    """Makes this process a machine that has mounted the test's folder in some way."""

    def mount(machine, fstype, options):
        mounts = [Mount("/", "ext4", "rw"), Mount(str(tmp_path), fstype, options)]
        monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
        monkeypatch.setattr("socket.gethostname", lambda: machine)
        file_locks.lock_scope.cache_clear()

    yield mount
    file_locks.lock_scope.cache_clear()


def test_another_zookeeper_path_cannot_take_a_live_draft(hbase_place, cli):
    wrong = "--store", hbase_place.store, "--locks", f"{hbase_place.locks}/other"
    with hbase_place.open() as catalog:
        save(catalog, "a", 1)
        with catalog.write("a") as draft:
            refs = fill(draft, 2)
            for command in (["gc"], ["rm", "a"], ["info", "a"], ["copy", "a", "--as", "b"]):
                to = ["--to", hbase_place.store] * ("copy" in command)
                status, _, error = cli(*command, *wrong, *to)
                assert (status, f"by locks in {hbase_place.locks}," in error) == (2, True)
            assert "unfinished" in cli("relock", *wrong)[2]
            publish(draft, refs)
        assert load(catalog, "a") == 2

        assert cli("relock", *wrong)[0] == 0
        assert cli("gc", "--days", 0, *wrong)[0] == 0
        with pytest.raises(InputError, match="/other, and this process"):
            save(catalog, "a", 3)


def test_another_spelling_of_the_same_zookeeper_is_accepted(hbase_place):
    with hbase_place.open() as catalog:
        save(catalog, "a", 1)
    spelling = hbase_place.locks.replace("127.0.0.1", "localhost") + "/hama"
    with open_catalog(hbase_place.store, spelling) as catalog:
        assert load(catalog, "a") == 1


@pytest.mark.parametrize(
    "mount", [("nfs", "rw,nolock"), ("nfs4", "local_lock=all"), ("fuse.sshfs", "rw")]
)
def test_a_mount_with_local_flocks_serves_one_machine(local, mounted, mount, cli):
    mounted("one", *mount)
    save(local, "a", 1)
    assert load(local, "a") == 1
    for other in (mount, ("ext4", "rw")):
        mounted("two", *other)
        with pytest.raises(InputError, match="file locks that only one sees"):
            local.collect()
    assert cli("relock", "--store", local.url)[0] == 0
    mounted("three", "nfs4", "rw,local_lock=none")
    assert load(local, "a") == 1
    mounted("one", *mount)
    with pytest.raises(InputError, match="this process has file locks that only one sees"):
        local.remove("a")


def test_only_a_writer_gives_an_old_store_its_locks(local):
    save(local, "a", 1)
    Path(local.url, "names/locks").unlink()
    assert (load(local, "a"), local.collect().removed, local.store.binding()) == (1, [], None)
    save(local, "a", 2)
    assert local.store.binding()


def test_doctor_tries_a_lock_from_the_workers(apart, cli, monkeypatch, tmp_path):
    def result():
        where = "--scheduler", apart.address, "--store", tmp_path
        checks = json.loads(cli("doctor", *where, "--json")[1])["checks"]
        return {check["check"]: check["result"] for check in checks}["shared locks"]

    monkeypatch.setattr(doctor, "_ports", str)
    assert result() == "ok"
    monkeypatch.setattr("fcntl.flock", lambda *_: None)  # as on a mount that keeps them to itself
    assert result() == "problem"
