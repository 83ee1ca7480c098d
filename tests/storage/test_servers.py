"""HBase and ZooKeeper themselves: their tables, restarts, crashes and silence."""

import pickle
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from hama_ops.errors import HamaError, Unavailable
from hama_ops.storage import open_catalog
from tests.storage.support import fill, load, publish, save, short_locks, wait_for_go


@pytest.fixture
def catalog(hbase_place, hbase, zookeeper):
    with hbase_place.open() as catalog:
        yield catalog
    hbase.start()
    zookeeper.start()


def test_other_tools_see_the_tables_of_the_paper(catalog, hbase_place):
    meta = {"rows": 3, "columns": 4, "type": "sparse"}
    version = save(catalog, "stiffness", 1, meta=meta, purpose="bridge")
    with hbase_place.table("hama.admin.table") as admin:
        assert admin.row("stiffness", ["path", "attribute"]) == {
            b"path:": version.object_id.encode(),
            b"attribute:created_date": version.created.isoformat().encode(),
            b"attribute:owner": version.owner.encode(),
            b"attribute:purpose": b"bridge",
        }
        with hbase_place.table("hama.versions.table") as versions:
            assert versions.row(version.object_id, ["alias", "attribute"]) == {
                b"alias:name": b"stiffness",
                b"attribute:rows": b"3",
                b"attribute:columns": b"4",
                b"attribute:type": b"sparse",
            }
        catalog.remove("stiffness")
        assert admin.row("stiffness", ["path", "attribute"]) == {}


def test_a_request_that_hbase_refuses_is_not_retried(catalog):
    save(catalog, "a", 1)
    with pytest.raises(HamaError, match=r"refused a request: .*too large"):
        catalog.annotate("a", "big", "x" * 11 * 2**20)


def test_a_job_goes_on_across_a_restart_of_the_gateway(catalog, hbase):
    halfway, killed = threading.Event(), threading.Event()

    def put(index):
        if index == 4:  # the other thread is in the middle of a block
            halfway.set()
            killed.wait()
        return draft.blocks.put(str(index), {"x": np.full(2**20 + 1, index)})

    with catalog.write("a") as draft, ThreadPoolExecutor(2) as pool:
        catalog.store.gateway.patience = 120  # a loaded machine starts Java slowly
        refs = pool.map(put, range(8))
        halfway.wait(60)
        hbase.kill("gateway")
        killed.set()
        hbase.start()
        publish(draft, refs)
    with catalog.read("a") as reading:
        for index in range(8):
            found = reading.blocks.get(reading.version.blocks[str(index)])["x"]
            assert np.array_equal(found, np.full(2**20 + 1, index))


def test_locks_survive_a_restart_of_zookeeper_and_a_failed_release_is_made_up(catalog, zookeeper):
    with catalog.write("a") as draft:
        other = catalog.locks.acquire("other", shared=False, timeout=0)
        zookeeper.kill()
        other.release()
        zookeeper.start()
        publish(draft, fill(draft, 1))
    assert load(catalog, "a") == 1
    catalog.locks.acquire("other", shared=False, timeout=10).release()


def paused_reader(pipe, url):
    locks = short_locks(url)
    lease = locks.acquire("read-again", shared=True, timeout=0)
    wait_for_go(pipe)
    while not lease.held():
        time.sleep(0.01)
    wait_for_go(pipe)


def test_a_reader_takes_its_lock_again_after_a_long_pause(zookeeper, processes):
    reader = processes.start(paused_reader, zookeeper.url)
    reader.hear()
    reader.pause()
    with closing(short_locks(zookeeper.url)) as locks:
        locks.acquire("read-again", shared=False, timeout=30).release()
        reader.go()
        reader.hear()
        assert locks.acquire("read-again", shared=False, timeout=0) is None


def test_zookeeper_is_left_clean(hbase_place, zookeeper):
    with open_catalog(hbase_place.store, f"{zookeeper.url}/team/locks") as catalog:
        catalog.relock()
        save(catalog, "a", 1)
        with catalog.read("a") as reading:
            assert catalog.locks.client.get_children("/team/locks") == [reading.version.object_id]
        assert catalog.locks.client.get_children("/team/locks") == []


@pytest.mark.long
def test_a_dead_server_gives_a_clear_error_in_time_and_loses_nothing(
    catalog, hbase, zookeeper, tmp_path
):
    """Every kind of silence is tried at once, since each takes its full time."""
    kept = save(catalog, "kept", 1, size=2**20)
    cut_short = catalog.write("kept")
    draft = cut_short.__enter__()
    fill(draft, 2)
    save(catalog, "last", 3)
    catalog.annotate("last", "acknowledged", True)
    hbase.kill("server")

    def go_on_writing():
        try:
            fill(draft, 4)
        except Unavailable as error:
            cut_short.__exit__(type(error), error, None)
            raise

    def write(store, locks, name):
        with open_catalog(store, locks) as other:
            save(other, name, 5)

    def failure(action, *args):
        began = time.monotonic()
        with pytest.raises(Unavailable) as caught:
            action(*args)
        assert time.monotonic() - began < 30
        message = str(pickle.loads(pickle.dumps(caught.value)))
        assert "\n" not in message
        return message

    with (
        socket.socket() as refusing,
        socket.create_server(("127.0.0.1", 0)) as mute,
        ThreadPoolExecutor(6) as pool,
    ):
        refusing.bind(("127.0.0.1", 0))
        failures = [(hbase.url, pool.submit(failure, go_on_writing))]
        for port in (refusing.getsockname()[1], mute.getsockname()[1]):
            store, locks = f"hbase://127.0.0.1:{port}", f"zookeeper://127.0.0.1:{port}"
            failures.append((store, pool.submit(failure, write, store, zookeeper.url, str(port))))
            failures.append((locks, pool.submit(failure, write, f"{tmp_path}/{port}", locks, "a")))
        for url, message in failures:
            assert f"{url} does not answer" in message.result()

    hbase.kill()
    hbase.start()
    assert catalog.annotations("last") == {"acknowledged": True}
    assert (catalog.history("kept"), load(catalog, "kept"), load(catalog, "last")) == ([kept], 1, 3)
    assert [garbage.what for garbage in catalog.collect().removed] == [draft.blocks.object_id]
