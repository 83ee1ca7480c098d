"""The steps that change what a name stands for, and that decide when an object may go.

A name's head lists its versions and names the one draft that may be published next. Locks only
keep writers from wasting work and readers from losing their blocks. Safety rests on the
compare-and-set of the head: whoever takes over from a writer, or deletes its draft, first changes
that entry, and from then on the old writer cannot publish, however long it was paused.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from hama_ops.errors import InputError, Unavailable
from hama_ops.storage import records
from hama_ops.storage.interfaces import Lease, Locks, Store
from hama_ops.storage.names import INTERNAL
from hama_ops.storage.records import Damaged, Head, Version

log = logging.getLogger("hama_ops.storage")


@dataclass(frozen=True)
class Ledger:
    store: Store
    pins: Locks

    def head(self, name: str) -> Head:
        return self._decode(name, self.store.head(name))

    def heads(self, internal: bool = False) -> list[Head]:
        """Those of users' names, or else those of running jobs and checkpoints."""
        heads = []
        for data in self.store.heads():
            with passed_over():
                heads.append(Head.decode(data, f"a name in {self.store.url}"))
        heads = [head for head in heads if head.name.startswith(INTERNAL) == internal]
        return sorted(heads, key=lambda head: head.name)

    def version(self, head: Head, number: int) -> Version:
        data = self.store.manifest(head.versions[number])
        return Version.decode(data, f"'{head.name}@{number}' in {self.store.url}")

    def versions(self, head: Head, numbers: list[int]) -> list[Version]:
        """Read without locks, leaving out what is unreadable or was removed meanwhile."""
        versions = []
        for number in numbers:
            with passed_over():
                try:
                    versions.append(self.version(head, number))
                except Damaged:
                    if number in self.head(head.name).versions:
                        raise
        return versions

    def update(self, name: str, change: Callable[[Head], Head]) -> Head:
        """Apply `change` atomically. It may run again, even on its own result."""
        while True:
            data = self.store.head(name)
            old = self._decode(name, data)
            new = change(old)
            if new == old or self.store.swap(name, data, new.encode()):
                return new

    def unlist(self, name: str, object_ids: set[str], *, spare_current: bool = False) -> Head:
        def without(head: Head) -> Head:
            spared = max(head.versions, default=0) if spare_current else None
            kept = {n: i for n, i in head.versions.items() if i not in object_ids or n == spared}
            return replace(head, versions=kept)

        return self.update(name, without)

    def discard(self, name: str, object_id: str) -> bool:
        """Delete an object unless it is a version, having made sure that it never will be."""
        head = self.update(name, lambda h: replace(h, writer=None) if h.writer == object_id else h)
        if object_id in head.versions.values():
            return False
        self.store.delete(object_id)
        return True

    def require_locks(self, adopt: bool = False) -> None:
        """Refuse locks other than the store's: under them, whatever is in use would look unused.

        With `adopt`, a store that has no locks yet takes these.
        """
        data = self.store.binding()
        if data is None and adopt:
            self.bind(None)
            data = self.store.binding()
        if data is None:
            return
        bound = records.decode(data, f"the locks of {self.store.url}")
        identity, described = self.pins.identity()
        if bound["id"] != identity:
            same = " (since made anew)" * (bound["description"] == described)
            raise InputError(
                f"{self.store.url} is protected by {bound['description']}{same}, and this process "
                f"has {described}; use the store's locks, or move it to these with `hama relock`"
            )

    def bind(self, expected: bytes | None) -> None:
        """Record these locks as the store's, if its record is still `expected`."""
        identity, described = self.pins.identity()
        self.store.bind(expected, records.encode({"id": identity, "description": described}))

    def pin(self, object_id: str) -> Lease:
        """Keep the object from being deleted."""
        self.require_locks()
        lease = self.pins.acquire(object_id, shared=True, timeout=20)
        if lease is None:
            raise Unavailable("that version is being removed; try again, or use another")
        return lease

    @contextmanager
    def unused(self, object_id: str) -> Iterator[bool]:
        """Whether nobody reads or writes the object. If so, nobody can start to meanwhile."""
        self.require_locks()
        lease = self.pins.acquire(object_id, shared=False, timeout=0)
        try:
            yield lease is not None
        finally:
            if lease:
                lease.release()

    def _decode(self, name: str, data: bytes | None) -> Head:
        return Head(name) if data is None else Head.decode(data, f"{name!r} in {self.store.url}")


@contextmanager
def passed_over() -> Iterator[None]:
    """One unreadable record must not hide the rest of a store."""
    try:
        yield
    except (Damaged, InputError) as error:
        log.warning("passed over: %s", error)
