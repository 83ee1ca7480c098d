"""Saving and loading in one line, access that goes around the catalog, and other processes."""

import multiprocessing
import os
import signal
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hama_ops.storage import Catalog, Lineage, open_catalog

SHORT_SESSION = 3


def publish(draft, refs, **fields):
    fields = {"kind": "matrix", "meta": {}, "lineage": Lineage("test"), **fields}
    return draft.publish(blocks=refs, **fields)


def fill(draft, value, size=100):
    """Two different blocks, both made from `value`, so that a mix of versions would show."""
    return [draft.blocks.put(str(i), {"x": np.full(size + i, value)}) for i in range(2)]


def save(catalog, name, value, size=100, **fields):
    with catalog.write(name) as draft:
        return publish(draft, fill(draft, value, size), **fields)


def value_of(reading):
    assert set(reading.version.blocks) == {"0", "1"}
    arrays = [reading.blocks.get(ref)["x"] for ref in reading.version.blocks.values()]
    (value,) = np.unique(np.concatenate(arrays))
    return value


def load(catalog, name):
    with catalog.read(name) as reading:
        return value_of(reading)


def before(target, method, action):
    """Run `action` just before the next call of a method."""
    original = getattr(target, method)

    def once(*args, **kwargs):
        delattr(target, method)
        action()
        return original(*args, **kwargs)

    setattr(target, method, once)


def short_locks(url):
    """ZooKeeper locks that a dead or paused holder loses soon."""
    from hama_ops.storage.zookeeper import ZooKeeperLocks

    return ZooKeeperLocks(url.removeprefix("zookeeper://"), session_timeout=SHORT_SESSION)


@dataclass
class Place:
    store: str
    locks: str | None

    @property
    def is_hbase(self):
        return self.store.startswith("hbase://")

    def open(self, short_session=False):
        catalog = open_catalog(self.store, self.locks)
        if short_session and self.locks:
            catalog.close()
            return Catalog(catalog.store, short_locks(self.locks))
        return catalog

    @contextmanager
    def table(self, name):
        import happybase

        host, port = self.store.removeprefix("hbase://").split(":")
        with closing(happybase.Connection(host, int(port), timeout=60_000)) as connection:
            yield connection.table(name)

    def ids_with_data(self):
        """The objects of which any byte is left."""
        if not self.is_hbase:
            return {path.name for path in Path(self.store).glob("objects/*")}
        keys = b"KeyOnlyFilter()"
        with self.table("hama.blocks.table") as blocks, self.table("hama.versions.table") as rest:
            ids = {row.decode().split(":")[1] for row, _ in blocks.scan(filter=keys)}
            return ids | {row.decode() for row, _ in rest.scan(filter=keys)}

    def change_block(self, ref, change):
        """Replace a small block's bytes by `change(bytes)`, or remove it if that is None."""
        row = f"{ref.checksum}:{ref.object_id}:000000"
        self._change(ref.object_id, f"{ref.checksum}.block", "blocks", row, b"data:", change)

    def change_manifest(self, version, change):
        object_id = version.object_id
        self._change(object_id, "manifest", "versions", object_id, b"manifest:000000", change)

    def _change(self, object_id, file, table_name, row, column, change):
        if not self.is_hbase:
            path = Path(self.store, "objects", object_id, file)
            data = change(path.read_bytes())
            path.unlink() if data is None else path.write_bytes(data)
            return
        with self.table(f"hama.{table_name}.table") as table:
            data = change(table.row(row)[column])
            table.delete(row, [column]) if data is None else table.put(row, {column: data})


class Child:
    """Runs `function(pipe, *args)` in another process."""

    def __init__(self, context, function, args):
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=function, args=(theirs, *args))
        self.process.start()
        theirs.close()

    def hear(self):
        assert self.pipe.poll(90)
        return self.pipe.recv()

    def pause(self):
        os.kill(self.process.pid, signal.SIGSTOP)

    def go(self):
        self.pipe.send("go")
        os.kill(self.process.pid, signal.SIGCONT)

    def join(self):
        self.process.join(90)
        return self.process.exitcode

    def kill(self):
        self.process.kill()
        self.join()


class Processes(ExitStack):
    def start(self, function, *args):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["pytest", "tests.storage.support"])
        child = Child(context, function, args)
        self.callback(child.kill)
        return child


def wait_for_go(pipe):
    pipe.send("ready")
    pipe.recv()
