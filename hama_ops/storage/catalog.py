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
from hama_ops.storage.retention import Collected


class _Pin:
    """One lock for all readings of a version. It is released with the last reference to it."""

    def __init__(self, ledger: Ledger, object_id: str) -> None:
        self.lease = ledger.pin(object_id)
        self.release = weakref.finalize(self, self.lease.release)


class Reading:
    """An open version, whose blocks stay in the store until it is closed or `blocks` is dropped.

    Attributes
    ----------
    version : Version
        What was opened.
    blocks : Blocks
        ``blocks.get(version.blocks[key])`` gives a block, as a dict of checked arrays.

    Examples
    --------
    >>> version = ws.matrix([1.0, 2.0]).save("two numbers")
    >>> with ws.catalog.read("two numbers") as reading:
    ...     blocks = [reading.blocks.get(ref) for ref in reading.version.blocks.values()]
    """

    def __init__(self, version: Version, blocks: Blocks, pin: _Pin) -> None:
        self.version = version
        self.blocks = blocks
        self._held = weakref.finalize(blocks, id, pin)  # holds the pin until it has run

    def close(self) -> None:
        """Let the version be removed again.

        Examples
        --------
        >>> version = ws.identity(2).save("held")
        >>> ws.catalog.read("held").close()
        """
        self._held()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Catalog:
    """The names in a store, and their versions: `ws.catalog`, or from `open_catalog`.

    It needs no cluster. A name may start with "hama://". Any call raises `Unavailable` if the store
    or its locks do not answer.

    Attributes
    ----------
    url : str
        The store's folder or address.

    Examples
    --------
    >>> version = ws.identity(2).save("catalogued")
    >>> "catalogued" in ws.catalog.names()
    True
    """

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
        """Become a name's one writer, to store blocks of your own.

        A block is a dict of NumPy arrays. `save` is the way to store a matrix or a graph.

        Parameters
        ----------
        name : str
            The name to publish under.
        timeout : float
            How many seconds to wait for another writer.
        waiting : callable
            Called again and again during a long wait.

        Returns
        -------
        context manager
            It gives a `Draft`. Leaving without publishing removes what was written.

        Raises
        ------
        Unavailable
            If another writer still has the name after `timeout`.

        Examples
        --------
        >>> from hama_ops.storage import Lineage
        >>> with ws.catalog.write("own blocks") as draft:
        ...     block = draft.blocks.put("0", {"x": np.ones(3)})
        ...     v = draft.publish(kind="mine", meta={}, blocks=[block], lineage=Lineage("test"))
        """
        return drafting(self._ledger, self.locks, plain_name(name), timeout, waiting)

    def read(self, name: str) -> Reading:
        """Open a version, which is then safe from removal until it is closed.

        Parameters
        ----------
        name : str
            "NAME", or "NAME@VERSION".

        Returns
        -------
        Reading

        Raises
        ------
        InputError
            If there is no such name or version.

        Examples
        --------
        >>> version = ws.identity(2).save("opened")
        >>> with ws.catalog.read("opened") as reading:
        ...     print(reading.version.kind)
        matrix
        """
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
        """List the stored names.

        Returns
        -------
        list of str

        Examples
        --------
        >>> "never saved" in ws.catalog.names()
        False
        """
        return [head.name for head in self._ledger.heads() if head.versions]

    def list(self) -> builtins.list[Version]:
        """List the current version of every name, by name.

        Returns
        -------
        list of Version

        Examples
        --------
        >>> sizes = {version.name: version.nbytes for version in ws.catalog.list()}
        """
        return [
            version
            for head in self._ledger.heads()
            for version in self._ledger.versions(head, list(head.versions)[-1:])
        ]

    def history(self, name: str) -> builtins.list[Version]:
        """List a name's versions that are still kept, oldest first.

        Parameters
        ----------
        name : str
            A stored name.

        Returns
        -------
        list of Version

        Raises
        ------
        InputError
            If there is no such name or version.

        Examples
        --------
        >>> first, second = ws.identity(2).save("twice"), ws.identity(3).save("twice")
        >>> [version.number for version in ws.catalog.history("twice")]
        [1, 2]
        """
        head, _ = self._find(name)
        return self._ledger.versions(head, list(head.versions))

    def remove(self, name: str) -> None:
        """Remove a name or a version. Blocks that are being read stay until the next `collect`.

        Parameters
        ----------
        name : str
            "NAME" for all its versions, or "NAME@VERSION" for one.

        Raises
        ------
        InputError
            If there is no such name or version.

        Examples
        --------
        >>> version = ws.identity(2).save("mistake")
        >>> ws.catalog.remove("mistake")
        """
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

    def collect(self, *, keep: int = 1, days: float = 7, dry_run: bool = False) -> Collected:
        """Remove old versions, old checkpoints and what dead writers left, as `hama gc` does.

        Parameters
        ----------
        keep : int
            How many of each name's newest versions always stay.
        days : float
            Remove a version only if it was replaced at least this long ago.
        dry_run : bool
            Only report what would go.

        Returns
        -------
        Collected

        Raises
        ------
        InputError
            If `keep` is below 1, or `days` is negative.

        Examples
        --------
        >>> ws.catalog.collect(keep=3, days=30, dry_run=True).removed
        []
        """
        return retention.collect(self.journal, keep, days, dry_run)

    def relock(self, force: bool = False) -> str:
        """Move the store to this catalog's locks, as `hama relock` does. Stop all jobs first.

        Parameters
        ----------
        force : bool
            Go on although there are unfinished drafts.

        Returns
        -------
        str
            A description of the locks.

        Raises
        ------
        InputError
            If there are unfinished jobs or drafts.

        Examples
        --------
        >>> from hama_ops.storage import open_catalog
        >>> with open_catalog("moved") as catalog:
        ...     locks = catalog.relock()
        """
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
        """Publish a version in another store, with its lineage and annotations.

        Parameters
        ----------
        name : str
            "NAME", or "NAME@VERSION".
        other : Catalog
            Where the copy goes. It may be this catalog.
        new_name : str, optional
            The name of the copy, if it differs.

        Returns
        -------
        Version
            The copy, with the next number of its name.

        Raises
        ------
        InputError
            If there is no such name or version.

        Examples
        --------
        >>> version = ws.identity(2).save("original")
        >>> ws.catalog.copy("original", ws.catalog, "duplicate").uri
        'hama://duplicate@1'
        """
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

    def annotate(self, name: str, key: str, value: object) -> None:
        """Keep a note with a version, such as the result of a later check.

        Parameters
        ----------
        name : str
            "NAME", or "NAME@VERSION".
        key : str
            A note with the same key is replaced.
        value : object
            Anything that fits JSON.

        Raises
        ------
        InputError
            If there is no such name or version.

        Examples
        --------
        >>> version = ws.identity(2).save("reviewed")
        >>> ws.catalog.annotate("reviewed", "checked", {"by": "me"})
        """
        with self.read(name) as reading:
            Notes(self.store, reading.version.object_id).put(key, value)

    def annotations(self, name: str) -> dict[str, Any]:
        """Read the notes that are kept with a version.

        Parameters
        ----------
        name : str
            "NAME", or "NAME@VERSION".

        Returns
        -------
        dict
            Each note, by its key.

        Raises
        ------
        InputError
            If there is no such name or version.

        Examples
        --------
        >>> version = ws.identity(2).save("noted")
        >>> ws.catalog.annotate("noted", "rank", 2)
        >>> ws.catalog.annotations("noted")
        {'rank': 2}
        """
        with self.read(name) as reading:
            return self._annotations(reading.version)

    def close(self) -> None:
        """End every reading, and close connections. A workspace closes its own catalog.

        Examples
        --------
        >>> from hama_ops.storage import open_catalog
        >>> open_catalog("results").close()
        """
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
