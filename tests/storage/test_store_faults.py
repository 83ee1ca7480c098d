"""What every store must do under races and faults. Each test runs on a folder and on HBase."""

import itertools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from hama_ops.errors import HamaError, InputError, Unavailable
from hama_ops.storage import Damaged
from tests.storage.support import before, fill, load, publish, save, value_of, wait_for_go


def race(pipe, place, value):
    with place.open() as catalog:
        wait_for_go(pipe)
        pipe.send(save(catalog, "a", value).number)


def test_eight_racing_writers_each_publish_a_whole_version(catalog, place, processes):
    writers = [processes.start(race, place, value) for value in range(8)]
    assert [writer.hear() for writer in writers] == ["ready"] * 8
    for writer in writers:
        writer.go()
    numbers = [writer.hear() for writer in writers]
    assert sorted(numbers) == list(range(1, 9))
    assert [load(catalog, f"a@{number}") for number in numbers] == list(range(8))


def test_one_of_eight_racing_swaps_wins(catalog):
    store, start = catalog.store, threading.Barrier(8)

    def swap(expected, new):
        start.wait()
        return store.swap("a", expected, new)

    expected = None
    with ThreadPoolExecutor(8) as pool:
        for turn in range(5):
            offers = [f"{turn} {i}".encode() for i in range(8)]
            won = list(pool.map(swap, [expected] * 8, offers))
            assert sum(won) == 1
            expected = offers[won.index(True)]
            assert store.head("a") == expected
    assert store.swap("a", expected, None)
    assert (store.head("a"), store.heads()) == (None, [])


def test_a_second_writer_gives_up_at_its_deadline(catalog):
    with (
        catalog.write("a"),
        pytest.raises(Unavailable, match="still writing 'a'"),
        catalog.write("a", timeout=0.1),
    ):
        pass


def test_a_reader_sees_the_old_version_until_the_commit(catalog, place):
    save(catalog, "a", 1)
    seen = []
    with place.open() as other, catalog.write("a") as draft:

        def look():
            seen.append((other.collect(days=0).removed, load(other, "a")))

        before(catalog.store, "write_manifest", look)
        before(catalog.store, "swap", look)
        publish(draft, fill(draft, 2))
        assert seen == [([], 1), ([], 1)]
        assert load(other, "a") == 2


def test_a_reader_whose_version_is_collected_before_its_lock_gets_the_new_one(catalog, place):
    save(catalog, "a", 1)
    with place.open() as other:

        def replace():
            save(other, "a", 2)
            assert len(other.collect(days=0).removed) == 1

        before(catalog.locks, "acquire", replace)
        assert load(catalog, "a") == 2


def test_collection_spares_what_is_published_after_it_listed_the_names(catalog, place):
    with place.open() as other:
        writing = other.write("a")
        draft = writing.__enter__()

        def finish():
            publish(draft, fill(draft, 1))
            writing.__exit__(None, None, None)

        before(catalog.locks, "acquire", finish)
        assert catalog.collect().removed == []
    assert load(catalog, "a") == 1


def test_collection_spares_a_version_that_has_become_current_again(catalog, place):
    save(catalog, "a", 1)
    save(catalog, "a", 2)
    with place.open() as other:
        before(catalog.locks, "acquire", lambda: other.remove("a@2"))
        assert catalog.collect(days=0).removed == []
    assert load(catalog, "a") == 1


def test_readers_writers_and_collectors_at_full_speed(catalog, place):
    save(catalog, "a", 1)
    done = threading.Event()

    def repeat(action):
        with place.open() as own:
            action(own)
            while not done.is_set():
                action(own)

    def read(own):
        with own.read("a") as reading:
            assert value_of(reading) == reading.version.number

    with ThreadPoolExecutor(3) as pool:
        others = [pool.submit(repeat, act) for act in (read, read, lambda c: c.collect(days=0))]
        try:
            for value in range(2, 14):
                last = save(catalog, "a", value)
        finally:
            done.set()
    for other in others:
        other.result()
    catalog.collect(days=0)
    assert place.ids_with_data() == {last.object_id}


def die_at(pipe, place, step):
    """A step is a request to HBase, or a sync or rename on disk."""
    catalog = place.open(short_session=True)
    steps = itertools.count()

    def counted(original):
        def call(*args):
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return original(*args)

        return call

    if place.is_hbase:
        catalog.store.check()
        catalog.store.gateway.call = counted(catalog.store.gateway.call)
    else:
        os.fsync, os.replace = counted(os.fsync), counted(os.replace)
    save(catalog, f"step {step}", 2)
    catalog.close()


def test_a_writer_killed_at_each_step_leaves_the_old_version_or_the_new(catalog, place, processes):
    values = []
    for step in itertools.count():
        save(catalog, f"step {step}", 1)
        status = processes.start(die_at, place, step).join()
        values.append(load(catalog, f"step {step}"))
        if status == 0:
            break
        assert status == -signal.SIGKILL
    assert values == sorted(values)
    assert values.count(1) > 10
    assert values.count(2) > 1
    for step in range(len(values)):
        with catalog.write(f"step {step}", timeout=30):  # the dead writer's locks have ended
            pass
    assert catalog.collect(days=0).in_use == []
    assert place.ids_with_data() == {version.object_id for version in catalog.list()}
    assert [load(catalog, f"step {step}") for step in range(len(values))] == values


@pytest.mark.parametrize("reply", [False, Unavailable("lost"), KeyboardInterrupt()], ids=repr)
def test_a_commit_whose_reply_is_lost_stands_once(catalog, monkeypatch, reply):
    swap = catalog.store.swap

    def lossy(*args):
        monkeypatch.undo()
        assert swap(*args)
        if reply:
            raise reply
        return False

    with suppress(Unavailable, KeyboardInterrupt), catalog.write("a") as draft:
        refs = fill(draft, 1)
        monkeypatch.setattr(catalog.store, "swap", lossy)
        assert publish(draft, refs).number == 1
    assert (draft.version is None) == bool(reply)
    assert (len(catalog.history("a")), load(catalog, "a")) == (1, 1)


def test_a_put_after_the_draft_has_gone_leaves_nothing(catalog, place):
    with catalog.write("a") as draft:
        pass
    with pytest.raises(HamaError, match=r"removed.* meanwhile"):
        fill(draft, 1)
    assert place.ids_with_data() == set()


DAMAGE = {
    "missing": lambda data: None,
    "zeros": lambda data: bytes(len(data)),
    "one bit": lambda data: data[:-2] + bytes([data[-2] ^ 1]) + data[-1:],
    "cut off": lambda data: data[:-1],
    "longer": lambda data: data + b" ",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_block_is_an_error(catalog, place, damage):
    place.change_block(save(catalog, "a", 1).blocks["1"], DAMAGE[damage])
    with pytest.raises(Damaged, match="block '1' of hama://a@1"):
        load(catalog, "a")
    with pytest.raises(Damaged):
        catalog.copy("a", catalog, "b")
    assert [version.name for version in catalog.list()] == ["a"]


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_manifest_is_an_error_and_hides_nothing_else(catalog, place, damage, caplog):
    place.change_manifest(save(catalog, "a", 1), DAMAGE[damage])
    kept = save(catalog, "b", 2)
    assert catalog.list() == [kept]
    assert "'a@1'" in caplog.text
    assert catalog.collect(days=0).removed == []
    with pytest.raises(Damaged, match="'a@1'"):
        catalog.read("a")
    catalog.remove("a")
    assert place.ids_with_data() == {kept.object_id}


def test_a_damaged_head_does_not_turn_its_versions_into_orphans(catalog):
    save(catalog, "a", 1)
    head = catalog.store.head("a")
    assert catalog.store.swap("a", head, head[:-1])
    with pytest.raises(Damaged, match="'a'"):
        catalog.read("a")
    assert catalog.collect(days=0).removed == []
    assert catalog.store.swap("a", head[:-1], head)
    assert load(catalog, "a") == 1


def test_a_newer_format_is_refused_by_name(catalog, place):
    place.change_manifest(save(catalog, "a", 1), lambda data: b"hama-ops 3 anything")
    with pytest.raises(InputError, match=r"'a@1'.* stored format 3.*upgrade"):
        catalog.read("a")
