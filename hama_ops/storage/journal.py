"""Running jobs and their checkpoints, kept in the store so that they outlive a driver.

Both lie under names that users cannot type. A running job is an open draft, whose annotations hold
its progress and a request to cancel it. A checkpoint is a version of the name of its work, so it is
checksummed and published like any other.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from hama_ops.errors import HamaError, InputError
from hama_ops.storage.blocks import Blocks
from hama_ops.storage.draft import drafting
from hama_ops.storage.interfaces import Lease, Locks
from hama_ops.storage.ledger import Ledger
from hama_ops.storage.names import INTERNAL
from hama_ops.storage.notes import Notes
from hama_ops.storage.records import BlockRef, Head, Lineage, Version
from hama_ops.storage.task_cache_store import TaskCacheStore

JOB, CHECKPOINT = f"{INTERNAL}job ", f"{INTERNAL}checkpoint "
LOCK_SECONDS = 10


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint in use: nobody else removes it."""

    version: Version
    blocks: Blocks
    pin: Lease


@dataclass(frozen=True)
class Journal:
    ledger: Ledger
    locks: Locks

    @contextmanager
    def running(self, job: str) -> Iterator[Notes]:
        with drafting(self.ledger, self.locks, JOB + job, LOCK_SECONDS) as draft:
            yield Notes(self.ledger.store, draft.blocks.object_id)

    def checkpoints(self, key: str) -> list[Version]:
        """The checkpoints under a key, oldest first."""
        head = self.ledger.head(CHECKPOINT + key)
        return self.ledger.versions(head, list(head.versions))

    def use(self, version: Version) -> Checkpoint | None:
        """None if it has been removed meanwhile."""
        pin = self.ledger.pin(version.object_id)
        if version.object_id not in self.ledger.head(version.name).versions.values():
            pin.release()
            return None
        return Checkpoint(version, self.task_cache_store(version.object_id).blocks, pin)

    def task_cache_store(self, object_id: str) -> TaskCacheStore:
        return TaskCacheStore(Blocks(self.ledger.store, object_id, "a checkpoint"))

    def contents(self, version: Version) -> list[BlockRef]:
        return list((version.blocks or self.task_cache_store(version.object_id).results()).values())

    def save(
        self,
        key: str,
        meta: dict[str, Any],
        write: Callable[[Blocks], list[BlockRef]],
        object_id: str = "",
    ) -> Checkpoint | None:
        name = CHECKPOINT + key
        with drafting(self.ledger, self.locks, name, LOCK_SECONDS, object_id=object_id) as draft:
            refs = write(draft.blocks)
            lineage = Lineage("checkpoint")
            return self.use(
                draft.publish(kind="checkpoint", meta=meta, blocks=refs, lineage=lineage)
            )

    def remove(self, version: Version, dry_run: bool = False) -> bool:
        """False if a running job uses it."""
        with self.ledger.unused(version.object_id) as unused:
            if unused and not dry_run:
                self.ledger.unlist(version.name, {version.object_id})
                self.ledger.store.delete(version.object_id)
                self.ledger.update(version.name, _forget_if_empty)
            return unused

    def jobs(self) -> list[dict[str, Any]]:
        """The running jobs, then those that can be resumed."""
        running = [
            {**notes["job"], "state": "cancelling" if "cancel" in notes else "running"}
            for record in self._records()
            if "job" in (notes := record.read())
        ]
        busy = {job["id"] for job in running}
        saved = [
            (job, version.created.isoformat(timespec="seconds"))
            for version in self.saved()
            if (job := self._stopped_at(version))
        ]
        for job in running:
            job["checkpoint"] = max((at for of, at in saved if of["id"] == job["id"]), default=None)
        resumable = {
            job["id"]: {**job, "state": "resumable", "checkpoint": at}
            for job, at in saved
            if job["id"] not in busy
        }
        return [*running, *resumable.values()]

    def _stopped_at(self, version: Version) -> dict[str, Any] | None:
        if version.blocks:
            return version.meta["job"]
        count = len(self.contents(version))
        return {**version.meta["job"], "figures": {"vertices": count}} if count else None

    def cancel(self, job: str) -> str:
        """Ask a running job to stop, or remove the checkpoints of one that is not running."""
        for record in self._records(JOB + job):
            record.put("cancel", True)
            return "cancelling"
        if not (versions := [v for v in self.saved() if v.meta["job"]["id"] == job]):
            raise InputError(f"there is no job {job!r}; `hama jobs` lists them")
        if not all(list(map(self.remove, versions))):
            raise HamaError(f"another job has resumed {job!r}: cancel that one first")
        return "removed"

    def saved(self) -> list[Version]:
        return [
            version
            for head in self.ledger.heads(internal=True)
            for version in self.ledger.versions(head, list(head.versions))
        ]

    def _records(self, name: str | None = None) -> Iterator[Notes]:
        for head in self.ledger.heads(internal=True):
            if head.writer and head.name.startswith(JOB) and name in (None, head.name):
                with self.ledger.unused(head.writer) as dead:
                    if dead:  # its driver was killed
                        with suppress(HamaError):
                            self.ledger.discard(head.name, head.writer)
                        continue
                yield Notes(self.ledger.store, head.writer)


def _forget_if_empty(head: Head) -> Head:
    """Nobody cites a checkpoint by number, so its name can go without a trace."""
    return head if head.versions or head.writer else Head(head.name)
