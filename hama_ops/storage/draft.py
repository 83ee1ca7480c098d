"""A version in the making."""

from __future__ import annotations

import getpass
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from hama_ops.errors import HamaError, Unavailable
from hama_ops.storage.blocks import Blocks
from hama_ops.storage.interfaces import Lease, Locks, StoreDown, Waiting
from hama_ops.storage.ledger import Ledger, log
from hama_ops.storage.names import INTERNAL, digest
from hama_ops.storage.records import BlockRef, Head, Lineage, Version


class Draft:
    """A version in the making, from `Catalog.write`.

    Attributes
    ----------
    blocks : Blocks
        ``blocks.put(key, arrays)`` writes a block, and gives a reference to it for `publish`. It
        pickles, so workers can write too.

    Examples
    --------
    >>> with ws.catalog.write("abandoned") as draft:
    ...     block = draft.blocks.put("0", {"x": np.ones(3)})
    >>> "abandoned" in ws.catalog.names()
    False
    """

    def __init__(self, ledger: Ledger, name: str, lease: Lease, object_id: str) -> None:
        self.name = name
        self.blocks = Blocks(ledger.store, object_id, f"the draft of {name!r}")
        self.version: Version | None = None
        self._ledger = ledger
        self._lease = lease

    def publish(
        self,
        *,
        kind: str,
        meta: dict[str, Any],
        blocks: Iterable[BlockRef],
        lineage: Lineage,
        purpose: str = "",
    ) -> Version:
        """Make the blocks the name's next version, in one atomic and durable step.

        Parameters
        ----------
        kind : str
            What the blocks hold.
        meta : dict
            What a reader needs to know of them, as values that fit JSON.
        blocks : iterable
            What `blocks.put` gave for each block.
        lineage : Lineage
            What made them.
        purpose : str
            A note to keep with the version.

        Returns
        -------
        Version

        Raises
        ------
        Unavailable
            If the lock on the name was lost. Nothing is published then.

        Examples
        --------
        >>> from hama_ops.storage import Lineage
        >>> with ws.catalog.write("published") as draft:
        ...     block = draft.blocks.put("0", {"x": np.ones(3)})
        ...     v = draft.publish(kind="mine", meta={}, blocks=[block], lineage=Lineage("test"))
        >>> v.uri
        'hama://published@1'
        """
        object_id, store = self.blocks.object_id, self._ledger.store
        if self.version is not None:
            raise ValueError("a draft is published once")
        refs: dict[str, BlockRef] = {}
        for ref in blocks:
            if ref.object_id != object_id or refs.setdefault(ref.key, ref) != ref:
                raise ValueError(f"block {ref.key!r} is listed twice, or was put in another draft")
        number = self._fenced(self._ledger.head(self.name)).last + 1
        now = datetime.now(UTC)
        manifest = Version(
            self.name, number, kind, meta, refs, now, _owner(), purpose, lineage, object_id
        ).encode()
        version = Version.decode(manifest, self.blocks.label)  # just as readers will see it
        store.write_manifest(version, manifest)

        def commit(head: Head) -> Head:
            if head.versions.get(number) == object_id:  # it went through, and the reply was lost
                return head
            return Head(self.name, {**self._fenced(head).versions, number: object_id}, number)

        self._ledger.update(self.name, commit)
        self.version = version
        if not self.name.startswith(INTERNAL):
            with suppress(HamaError):  # the version stands, whatever becomes of its description
                store.describe(self.name, version)
        return version

    def _claim(self, head: Head) -> Head:
        # Checked between reading the head and swapping it, so a late claim displaces nobody.
        if not self._lease.held():
            raise self._lost()
        return replace(head, writer=self.blocks.object_id)

    def _fenced(self, head: Head) -> Head:
        if head.writer != self.blocks.object_id or not self._lease.held():
            raise self._lost()
        return head

    def _lost(self) -> Unavailable:
        return Unavailable(
            f"the lock on {self.name!r} was lost while this process was paused or cut off, "
            "so nothing was published; run the job again"
        )


@contextmanager
def drafting(
    ledger: Ledger,
    locks: Locks,
    name: str,
    timeout: float,
    waiting: Waiting = tuple,
    object_id: str = "",
) -> Iterator[Draft]:
    ledger.require_locks(adopt=True)
    with ExitStack() as stack:
        lease = _writer_lock(locks, name, timeout, waiting)
        stack.callback(lease.release)
        object_id = object_id or uuid.uuid4().hex
        draft = Draft(ledger, name, lease, object_id)
        pin = ledger.pin(object_id)
        stack.callback(pin.release)
        answering = True
        try:
            ledger.update(name, draft._claim)
            ledger.store.create(object_id, name)
            yield draft
        except StoreDown:
            answering = False  # asking again would only double the wait
            raise
        finally:
            if draft.version is None and answering:
                with suppress(HamaError):  # what cannot be removed now is an orphan to collect
                    ledger.discard(name, object_id)
                    pin.release()
                    with ledger.unused(object_id):  # an exclusive holder takes the lock's traces
                        pass


def _writer_lock(locks: Locks, name: str, timeout: float, waiting: Waiting) -> Lease:
    key = f"name-{digest(name)}"
    quietly = min(timeout, 3)
    lease = locks.acquire(key, shared=False, timeout=quietly)
    if lease is None and timeout > quietly:
        log.warning("waiting up to %g s for another job that is writing %r", timeout, name)
        lease = locks.acquire(key, shared=False, timeout=timeout - quietly, waiting=waiting)
    if lease is None:
        raise Unavailable(
            f"another job is still writing {name!r} after {timeout:g} s; "
            "try again when it ends, or choose another name"
        )
    return lease


def _owner() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run under an id that has no name
        return str(os.getuid())
