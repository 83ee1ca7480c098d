"""A store in a folder."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hama_ops.errors import Unavailable
from hama_ops.storage.disk import FULL, explained, make_folder, sync_folder, write_file
from hama_ops.storage.file_locks import FileLocks
from hama_ops.storage.names import digest
from hama_ops.storage.records import Version

# Anything else in the folder is not ours, and is neither read nor collected.
ID = "[0-9a-f]" * 32

# Removing a version rewrites its head, so a full disk could never be emptied without these bytes.
RESERVE = 64 << 10


class LocalStore:
    """Fills `Store`. The folder is created by the first write."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.url = str(folder)
        self.locks = FileLocks(folder / "locks")
        self._reserve = folder / "names" / "reserve"

    def head(self, name: str) -> bytes | None:
        return self._read(self.folder / "names" / digest(name))

    def heads(self) -> list[bytes]:
        return self._read_all(self.folder / "names", ID)

    def swap(self, name: str, expected: bytes | None, new: bytes | None) -> bool:
        return self._swap(self.folder / "names" / digest(name), repr(name), expected, new)

    def binding(self) -> bytes | None:
        return self._read(self.folder / "names" / "locks")

    def bind(self, expected: bytes | None, new: bytes) -> None:
        self._swap(self.folder / "names" / "locks", "the store's locks", expected, new)

    def compact(self) -> None:
        """An absent head has no file."""

    def describe(self, name: str, current: Version | None) -> None:
        """Heads and manifests are text already."""

    def create(self, object_id: str, name: str) -> None:
        with explained(self.folder):
            make_folder(self._object(object_id))
            write_file(self._object(object_id) / "name", [name.encode()])
            self._fill_reserve()

    def name_of(self, object_id: str) -> str | None:
        name = self._read(self._object(object_id) / "name")
        return None if name is None else name.decode(errors="replace")

    def objects(self) -> list[str]:
        with explained(self.folder):
            return [path.name for path in (self.folder / "objects").glob(ID)]

    def size(self, object_id: str) -> int:
        total = 0
        with explained(self.folder):
            for path in self._object(object_id).glob("*.block*"):  # half-written ones too
                with suppress(FileNotFoundError):
                    total += path.stat().st_size
        return total

    def write_block(self, object_id: str, address: str, parts: Sequence[memoryview]) -> None:
        with explained(self.folder):
            write_file(self._object(object_id) / f"{address}.block", parts)

    def read_block(self, object_id: str, address: str, parts: Sequence[memoryview]) -> bool:
        path = self._object(object_id) / f"{address}.block"
        with explained(self.folder), suppress(FileNotFoundError), path.open("rb") as file:
            return os.fstat(file.fileno()).st_size == sum(map(len, parts)) and all(
                file.readinto(part) == len(part) for part in parts
            )
        return False

    def write_manifest(self, version: Version, data: bytes) -> None:
        self._write(version.object_id, "manifest", data)

    def manifest(self, object_id: str) -> bytes | None:
        return self._read(self._object(object_id) / "manifest")

    def annotate(self, object_id: str, key: str, data: bytes) -> None:
        self._write(object_id, f"{digest(key)}.note", data)

    def annotations(self, object_id: str) -> list[bytes]:
        return self._read_all(self._object(object_id), f"{ID}.note")

    def delete(self, object_id: str) -> None:
        folder = self._object(object_id)
        with explained(self.folder):
            # A cancelled job's workers may still add a file, until the folder itself is gone.
            for _ in range(5):
                shutil.rmtree(folder, ignore_errors=True)
            if folder.exists():
                shutil.rmtree(folder)
        self._fill_reserve()

    def _swap(self, path: Path, what: str, expected: bytes | None, new: bytes | None) -> bool:
        guard = self.locks.acquire(f"swap-{path.name}", shared=False, timeout=20)
        if guard is None:
            raise Unavailable(f"a stalled process is changing {what}; resume it or end it")
        try:
            if self._read(path) != expected:
                return False
            with explained(self.folder):
                make_folder(path.parent)
                if new is None:
                    path.unlink(missing_ok=True)
                else:
                    self._write_head(path, new, shrinks=len(new) < len(expected or b""))
                sync_folder(path.parent)
            return True
        finally:
            guard.release()

    def _object(self, object_id: str) -> Path:
        return self.folder / "objects" / object_id

    def _fill_reserve(self) -> None:
        with suppress(OSError):
            if not self._reserve.exists():
                write_file(self._reserve, [os.urandom(RESERVE)])  # zeros might be compressed

    def _write_head(self, path: Path, data: bytes, shrinks: bool) -> None:
        try:
            write_file(path, [data])
        except OSError as error:
            if error.errno not in FULL or not shrinks:
                raise
            self._reserve.unlink(missing_ok=True)
            write_file(path, [data])

    def _write(self, object_id: str, file: str, data: bytes) -> None:
        with explained(self.folder):
            write_file(self._object(object_id) / file, [data])
            sync_folder(self._object(object_id))

    def _read(self, path: Path) -> bytes | None:
        with explained(self.folder), suppress(FileNotFoundError):
            return path.read_bytes()
        return None

    def _read_all(self, folder: Path, pattern: str) -> list[bytes]:
        with explained(self.folder), suppress(FileNotFoundError):
            found = [self._read(path) for path in folder.iterdir() if path.match(pattern)]
            return [data for data in found if data is not None]
        return []
