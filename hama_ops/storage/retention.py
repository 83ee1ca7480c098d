"""Garbage collection: old versions, and objects that no name lists."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from hama_ops.errors import InputError
from hama_ops.storage.journal import Journal
from hama_ops.storage.ledger import Ledger, passed_over
from hama_ops.storage.records import Head, Version

CHECKPOINT_DAYS = 7


@dataclass(frozen=True)
class Garbage:
    what: str  # a version's URI, or the id of an orphan
    reason: str  # "expired" or "orphan"
    nbytes: int


@dataclass(frozen=True)
class Collected:
    """The result of `Catalog.collect`.

    Attributes
    ----------
    dry_run : bool
        Whether it only reported what would go.
    removed : list
        Each with `what`, a `reason` ("expired" or "orphan") and `nbytes`.
    in_use : list
        Those that it left, because a live process is reading or writing them.

    Examples
    --------
    >>> ws.catalog.collect(dry_run=True).nbytes
    0
    """

    dry_run: bool
    removed: list[Garbage] = field(default_factory=list)
    in_use: list[Garbage] = field(default_factory=list)

    @property
    def nbytes(self) -> int:
        """The size of all that was removed."""
        return sum(garbage.nbytes for garbage in self.removed)


def collect(journal: Journal, keep: int, days: float, dry_run: bool) -> Collected:
    if keep < 1 or not days >= 0:
        raise InputError(f"keep must be 1 or more and days 0 or more, not {keep} and {days}")
    ledger, report = journal.ledger, Collected(dry_run)
    ledger.require_locks()
    objects = set(ledger.store.objects())
    for head in ledger.heads():
        objects -= set(head.versions.values())
        for version in _expired(ledger, head, keep, days):
            with ledger.unused(version.object_id) as unused:
                if unused and not dry_run and not _retire(ledger, version):
                    continue
                garbage = Garbage(version.uri, "expired", version.nbytes)
                (report.removed if unused else report.in_use).append(garbage)
    for version in journal.saved():
        objects.discard(version.object_id)
        if datetime.now(UTC) - version.created >= timedelta(CHECKPOINT_DAYS):
            job = version.meta["job"]["id"]
            nbytes = sum(ref.nbytes for ref in journal.contents(version))
            garbage = Garbage(f"the checkpoint of job {job}", "expired", nbytes)
            (report.removed if journal.remove(version, dry_run) else report.in_use).append(garbage)
    for object_id in sorted(objects):
        with passed_over():
            _collect_orphan(ledger, object_id, report)
    if not dry_run:
        ledger.store.compact()
    return report


def _expired(ledger: Ledger, head: Head, keep: int, days: float) -> list[Version]:
    if len(head.versions) <= keep:
        return []
    versions = ledger.versions(head, list(head.versions))
    now = datetime.now(UTC)
    return [
        version
        for version, successor in list(pairwise(versions))[: max(len(versions) - keep, 0)]
        if days == 0 or (now - successor.created).total_seconds() >= days * 86400
    ]


def _retire(ledger: Ledger, version: Version) -> bool:
    ledger.unlist(version.name, {version.object_id}, spare_current=True)
    return ledger.discard(version.name, version.object_id)


def _collect_orphan(ledger: Ledger, object_id: str, report: Collected) -> None:
    with ledger.unused(object_id) as unused:
        # The listing of heads is out of date by now, so ask the object's own name.
        name = ledger.store.name_of(object_id)
        if name is not None and object_id in ledger.head(name).versions.values():
            return
        nbytes = ledger.store.size(object_id)
        if unused and not report.dry_run:
            if name is None:
                ledger.store.delete(object_id)
            elif not ledger.discard(name, object_id):
                return
        (report.removed if unused else report.in_use).append(Garbage(object_id, "orphan", nbytes))
