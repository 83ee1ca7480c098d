"""What a store and a lock service must do. The catalog builds everything else on these."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

from hama_ops.errors import Unavailable
from hama_ops.storage.records import Version

Waiting = Callable[[], object]


class StoreDown(Unavailable):
    """The store was given its time and did not answer."""


class Store(Protocol):
    """Keeps one replaceable head per name, and objects that are written once.

    An object has a random id that is never used again. It holds blocks, a manifest and
    annotations. A store pickles, serves many threads at once, and lets any call be repeated.
    """

    url: str

    def head(self, name: str) -> bytes | None: ...

    def heads(self) -> list[bytes]: ...

    def swap(self, name: str, expected: bytes | None, new: bytes | None) -> bool:
        """Replace the head atomically if it is `expected`. None means absent.

        False may also follow a swap whose reply was lost, so read the head again.
        """

    def binding(self) -> bytes | None:
        """The record of which locks protect this store, if one has been made."""

    def bind(self, expected: bytes | None, new: bytes) -> None:
        """Replace that record atomically if it is `expected`."""

    def compact(self) -> None:
        """Drop what absent heads have left behind."""

    def describe(self, name: str, current: Version | None) -> None:
        """Show other tools what the name stands for. The catalog never reads this back."""

    def create(self, object_id: str, name: str) -> None: ...

    def name_of(self, object_id: str) -> str | None:
        """The name that the object was created for, or None if there is no such object."""

    def objects(self) -> list[str]:
        """Every id with anything stored under it."""

    def size(self, object_id: str) -> int:
        """The bytes of the blocks that have been written."""

    def write_block(self, object_id: str, address: str, parts: Sequence[memoryview]) -> None:
        """Store the parts, joined. One address always gets the same bytes."""

    def read_block(self, object_id: str, address: str, parts: Sequence[memoryview]) -> bool:
        """Fill the parts. False if the block is absent or has another length."""

    def write_manifest(self, version: Version, data: bytes) -> None:
        """Afterwards the whole object is durable."""

    def manifest(self, object_id: str) -> bytes | None: ...

    def annotate(self, object_id: str, key: str, data: bytes) -> None: ...

    def annotations(self, object_id: str) -> list[bytes]: ...

    def delete(self, object_id: str) -> None: ...


class Lease(Protocol):
    """A lock that was granted. It ends when released, or when its holder dies or is cut off."""

    def held(self) -> bool:
        """Ask the service, not a cache."""

    def release(self) -> None:
        """Never fails, and may be repeated."""


class Locks(Protocol):
    """Shared and exclusive locks on keys made of letters, digits and dashes. Not re-entrant."""

    url: str

    def identity(self) -> tuple[str, str]:
        """An id shared by just those who see each other's locks, and a description for people."""

    def acquire(
        self, key: str, *, shared: bool, timeout: float, waiting: Waiting = tuple
    ) -> Lease | None:
        """None if others still hold the key after `timeout` seconds.

        `waiting` is called meanwhile, at least once a second, and may raise to give up.
        """

    def close(self) -> None: ...
