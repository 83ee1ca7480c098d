"""What every lock service must do. Each test runs on file locks and on ZooKeeper."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from hama_ops.storage.file_locks import FileLocks
from hama_ops.storage.zookeeper import ZooKeeperLocks
from tests.storage.support import short_locks, wait_for_go


def connect(url, dies=False):
    if "://" not in url:
        return FileLocks(Path(url))
    return short_locks(url) if dies else ZooKeeperLocks(url.removeprefix("zookeeper://"))


@pytest.fixture(params=["file", "zookeeper"])
def url(request, tmp_path):
    return str(tmp_path) if request.param == "file" else request.getfixturevalue("zookeeper").url


@pytest.fixture
def locks(url):
    with closing(connect(url)) as locks:
        yield locks


@pytest.fixture
def key():
    return uuid.uuid4().hex


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("second", [True, False])
def test_only_shared_locks_go_together(locks, key, first, second):
    held = locks.acquire(key, shared=first, timeout=0)
    other = locks.acquire(key, shared=second, timeout=0)
    assert (other is not None) == (first and second)
    assert held.held()
    for lease in filter(None, [held, other, held]):
        lease.release()
        assert not lease.held()
    locks.acquire(key, shared=False, timeout=0).release()


def test_releasing_twice_does_not_free_the_next_holder(locks, key):
    first = locks.acquire(key, shared=False, timeout=0)
    first.release()
    second = locks.acquire(key, shared=False, timeout=0)
    first.release()
    assert second.held()
    assert locks.acquire(key, shared=True, timeout=0) is None
    second.release()


def test_a_waiter_gives_up_at_its_deadline_and_then_blocks_nobody(locks, key):
    reader = locks.acquire(key, shared=True, timeout=0)
    began = time.monotonic()
    assert locks.acquire(key, shared=False, timeout=0.3) is None
    assert time.monotonic() - began >= 0.3
    locks.acquire(key, shared=True, timeout=0).release()
    reader.release()


def test_eight_contenders_lose_no_update(url, key, tmp_path):
    counter = tmp_path / "counter"
    counter.write_text("0")

    def count(_):
        with closing(connect(url)) as locks:
            for _ in range(10):
                lease = locks.acquire(key, shared=False, timeout=60)
                seen = int(counter.read_text())
                assert lease.held()
                counter.write_text(str(seen + 1))
                lease.release()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(count, range(8)))
    assert counter.read_text() == "80"


def test_many_keys_are_held_at_once(locks, key):
    with ExitStack() as stack:
        leases = [locks.acquire(f"{key}-{i}", shared=True, timeout=0) for i in range(200)]
        for lease in leases:
            stack.callback(lease.release)
        assert all(lease.held() for lease in leases)


def hold(pipe, url, key, shared):
    lease = connect(url, dies=True).acquire(key, shared=shared, timeout=0)
    wait_for_go(pipe)
    pipe.send(lease.held())


def test_killed_holders_free_the_lock(locks, url, key, processes):
    holders = {f"{key}-{s}": processes.start(hold, url, f"{key}-{s}", s) for s in (True, False)}
    for held, holder in holders.items():
        holder.hear()
        assert locks.acquire(held, shared=False, timeout=0) is None
        holder.kill()
    for held in holders:
        locks.acquire(held, shared=False, timeout=30).release()


def test_a_paused_holder_knows_whether_it_lost_the_lock(locks, url, key, processes):
    """The system keeps a paused process's file lock. ZooKeeper ends its session."""
    expires = "://" in url
    holder = processes.start(hold, url, key, False)
    holder.hear()
    holder.pause()
    lease = locks.acquire(key, shared=False, timeout=30 if expires else 0.2)
    holder.go()
    assert (lease is not None, holder.hear()) == (expires, not expires)


def test_a_waiter_can_give_up_and_leaves_no_claim(locks, key):
    def give_up():
        raise KeyboardInterrupt

    held = locks.acquire(key, shared=False, timeout=0)
    with pytest.raises(KeyboardInterrupt):
        locks.acquire(key, shared=False, timeout=60, waiting=give_up)
    held.release()
    locks.acquire(key, shared=False, timeout=0).release()
