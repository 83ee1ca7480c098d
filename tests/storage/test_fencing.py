"""A writer that is paused, and loses its ZooKeeper lock, cannot publish on either store."""

from dataclasses import replace

import pytest

from hama_ops.errors import Unavailable
from hama_ops.storage.names import digest
from tests.storage.support import before, fill, load, publish, save, wait_for_go

# Where the writer is paused, and what happens meanwhile. At a swap it has already checked its lock.
CASES = [
    ("claim", "writer"),
    ("publish", "nothing"),
    ("publish", "writer"),
    ("swap", "writer"),
    ("swap", "collection"),
]


def paused_writer(pipe, place, name, point):
    with place.open(short_session=True) as catalog:
        try:
            if point == "claim":
                before(catalog.store, "head", lambda: wait_for_go(pipe))
            with catalog.write(name) as draft:
                refs = fill(draft, 2)
                if point == "publish":
                    wait_for_go(pipe)
                elif point == "swap":
                    before(catalog.store, "swap", lambda: wait_for_go(pipe))
                pipe.send(publish(draft, refs).uri)
        except Unavailable as error:
            pipe.send(str(error))


def test_a_writer_that_lost_its_lock_publishes_nothing(place, zookeeper, processes):
    place = replace(place, locks=zookeeper.url)
    with place.open(short_session=True) as catalog:
        # All are paused together, so that their sessions run out together.
        writers = {}
        for point, meanwhile in CASES:
            name = f"{point} {meanwhile}"
            save(catalog, name, 1)
            writers[name] = processes.start(paused_writer, place, name, point)
            assert writers[name].hear() == "ready"
            writers[name].pause()

        def resume(name):
            writers[name].go()
            assert f"the lock on {name!r} was lost" in writers[name].hear()
            assert writers[name].join() == 0

        for name in writers:
            catalog.locks.acquire(f"name-{digest(name)}", shared=False, timeout=30).release()
            if name.endswith("writer"):
                with catalog.write(name) as draft:
                    resume(name)
                    publish(draft, fill(draft, 3))
            else:
                if name.endswith("collection"):
                    assert len(catalog.collect().removed) == 1
                resume(name)
            assert load(catalog, name) == (3 if name.endswith("writer") else 1)
        catalog.collect(days=0)
        assert place.ids_with_data() == {version.object_id for version in catalog.list()}


def test_writers_on_different_lock_services_cannot_both_publish(local, local_place, zookeeper):
    with replace(local_place, locks=zookeeper.url).open() as other, local.write("a") as draft:
        save(other, "a", 2)
        with pytest.raises(Unavailable, match="was lost"):
            publish(draft, fill(draft, 1))
    assert load(local, "a") == 2


def test_a_folder_protects_readers_that_use_another_lock_service(local, local_place, zookeeper):
    save(local, "a", 1)
    with replace(local_place, locks=zookeeper.url).open() as other, other.read("a"):
        save(local, "a", 2)
        assert [garbage.what for garbage in local.collect(days=0).in_use] == ["hama://a@1"]
