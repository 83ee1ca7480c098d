"""Names and their versions, over any store and any locks."""

from __future__ import annotations

import builtins
import difflib
import re
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Self

from hama_ops.errors import InputError
from hama_ops.storage import records, retention
from hama_ops.storage.blocks import Blocks
from hama_ops.storage.draft import Draft, drafting
from hama_ops.storage.interfaces import Locks, Store, Waiting
from hama_ops.storage.journal import Journal
from hama_ops.storage.ledger import Ledger
from hama_ops.storage.names import SCHEME, parse_name, plain_name
from hama_ops.storage.notes import Notes
from hama_ops.storage.records import BlockRef, Head, Version


class _Pin:
    """One lock for all readings of a version. It is released with the last reference to it."""

    def __init__(self, ledger: Ledger, object_id: str) -> None:
        self.lease = ledger.pin(object_id)
        self.release = weakref.finalize(self, self.lease.release)


class Reading:
    """A version whose blocks stay in the store until this is closed, or `blocks` is dropped."""

    def __init__(self, version: Version, blocks: Blocks, pin: _Pin) -> None:
        self.version = version
        self.blocks = blocks
        self._held = weakref.finalize(blocks, id, pin)  # holds the pin until it has run

    def close(self) -> None:
        self._held()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Catalog:
    """Wherever a name is read, `NAME`, `NAME@N` and their `hama://` forms are accepted."""

    def __init__(self, store: Store, locks: Locks, pins: Locks | None = None) -> None:
        """`locks` order the writers, and also protect what is in use unless `pins` does."""
        self.store = store
        self.locks = locks
        self.url = store.url
        self._ledger = Ledger(store, pins or locks)
        self.journal = Journal(self._ledger, locks)
        self._pins: weakref.WeakValueDictionary[str, _Pin] = weakref.WeakValueDictionary()

    def write(
        self, name: str, *, timeout: float = 300, waiting: Waiting = tuple
    ) -> AbstractContextManager[Draft]:
        """Become the name's one writer. Leaving without publishing removes what was written.

        `waiting` is called again and again if another writer keeps the name for long.
        """
        return drafting(self._ledger, self.locks, plain_name(name), timeout, waiting)

    def read(self, name: str) -> Reading:
        while True:
            head, number = self._find(name)
            object_id = head.versions[number]
            pin = self._pins.get(object_id)
            if pin is None or not pin.lease.held():
                pin = self._pins[object_id] = _Pin(self._ledger, object_id)
            # It may have been removed before the pin took hold.
            if number in self._ledger.head(head.name).versions:
                version = self._ledger.version(head, number)
                return Reading(version, Blocks(self.store, object_id, version.uri), pin)

    def names(self) -> builtins.list[str]:
        return [head.name for head in self._ledger.heads() if head.versions]

    def list(self) -> builtins.list[Version]:
        """The current version of every name, by name."""
        return [
            version
            for head in self._ledger.heads()
            for version in self._ledger.versions(head, list(head.versions)[-1:])
        ]

    def history(self, name: str) -> builtins.list[Version]:
        """The versions that are kept, oldest first."""
        head, _ = self._find(name)
        return self._ledger.versions(head, list(head.versions))

    def remove(self, name: str) -> None:
        """Remove a name, or one version. Blocks still being read stay until the next collection."""
        head, number = self._find(name)
        self._ledger.require_locks()
        whole = parse_name(name)[1] is None
        doomed = set(head.versions.values()) if whole else {head.versions[number]}
        head = self._ledger.unlist(head.name, doomed)
        for object_id in doomed:
            with self._ledger.unused(object_id) as unused:
                if unused:
                    self.store.delete(object_id)
        current = self._ledger.versions(head, list(head.versions)[-1:])
        self.store.describe(head.name, current[0] if current else None)

    def collect(
        self, *, keep: int = 1, days: float = 7, dry_run: bool = False
    ) -> retention.Collected:
        """Remove orphans, and versions replaced `days` ago or more, beyond the newest `keep`."""
        return retention.collect(self.journal, keep, days, dry_run)

    def relock(self, force: bool = False) -> str:
        """Make this catalog's locks the store's, and describe them. Stop all jobs first."""
        heads = [*self._ledger.heads(), *self._ledger.heads(internal=True)]
        if not force and (drafts := sum(head.writer is not None for head in heads)):
            raise InputError(
                f"{self.url} has unfinished jobs or drafts ({drafts}); let them end and run "
                "`hama gc` with the old locks or, if those are gone and nothing runs, use --force"
            )
        self._ledger.bind(self.store.binding())
        self._ledger.require_locks()
        return self._ledger.pins.identity()[1]

    def copy(self, name: str, other: Catalog, new_name: str | None = None) -> Version:
        """Publish a version, with its lineage and annotations, in `other`, block by block."""
        with self.read(name) as source, other.write(new_name or source.version.name) as draft:
            version = source.version

            def move(ref: BlockRef) -> BlockRef:
                return draft.blocks.put(ref.key, source.blocks.get(ref))

            with ThreadPoolExecutor(2) as pool:  # one block is read while another is written
                refs = list(pool.map(move, version.blocks.values()))
            notes, inputs = self._annotations(version), version.lineage.inputs
            if other.url != self.url:
                notes, inputs = _located(notes, self.url), _located(inputs, self.url)
            for key, value in notes.items():
                Notes(other.store, draft.blocks.object_id).put(key, value)
            return draft.publish(
                kind=version.kind,
                meta=version.meta,
                blocks=refs,
                lineage=replace(version.lineage, inputs=inputs),
                purpose=version.purpose,
            )

    def annotate(self, name: str, key: str, value: Any) -> None:
        """Keep JSON that was learnt later, such as eigenvalues, with a version."""
        with self.read(name) as reading:
            Notes(self.store, reading.version.object_id).put(key, value)

    def annotations(self, name: str) -> dict[str, Any]:
        with self.read(name) as reading:
            return self._annotations(reading.version)

    def close(self) -> None:
        """End every reading, and close connections."""
        self.locks.close()
        for pin in list(self._pins.values()):
            pin.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _annotations(self, version: Version) -> dict[str, Any]:
        stored = self.store.annotations(version.object_id)
        return dict(sorted(records.decode(data, f"a note on {version.uri}") for data in stored))

    def _find(self, text: str) -> tuple[Head, int]:
        name, number = parse_name(text)
        head = self._ledger.head(name)
        if not head.versions:
            raise InputError(f"nothing is stored as {name!r} in {self.url}; {self._hint(name)}")
        if number is None:
            return head, max(head.versions)
        if number not in head.versions:
            newest = ", ".join(map(str, list(head.versions)[-10:]))
            raise InputError(f"{name!r} has no version {number}; the newest kept are {newest}")
        return head, number

    def _hint(self, name: str) -> str:
        names = {known.casefold(): known for known in self.names()}
        close = difflib.get_close_matches(name.casefold(), names, n=1)
        return f"did you mean {names[close[0]]!r}?" if close else "`hama ls` lists what is"


def _located(value: Any, store: str) -> Any:
    """JSON in which each version's URI says its store. Elsewhere it may mean something else."""
    if isinstance(value, dict):
        return {key: _located(item, store) for key, item in value.items()}
    if isinstance(value, list):
        return [_located(item, store) for item in value]
    if isinstance(value, str) and re.fullmatch(f"{SCHEME}.*@[0-9]+", value):
        return f"{value} in {store}"
    return value
