"""Durable files, and disk errors in words."""

from __future__ import annotations

import errno
import fcntl
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hama_ops.errors import HamaError
from hama_ops.settings import default_store

FULL = (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = {
            **dict.fromkeys(FULL, "free some space (`hama gc` may help) or choose another store"),
            errno.EMFILE: "close what is no longer needed, or raise `ulimit -n`",
            errno.ENOENT: "it was removed meanwhile, or this machine does not share the folder",
        }.get(error.errno or 0, "check the folder or choose another store")
        raise HamaError(f"cannot use {folder}: {error.strerror}; {advice}") from error


def make_folder(folder: Path) -> None:
    """Create it durably, with its parents. Only the default store ignores the umask."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(0o700 if str(folder) == default_store() else 0o777, exist_ok=True)
        sync_folder(folder.parent)


def write_file(path: Path, parts: Iterable[bytes | memoryview]) -> None:
    """Write aside, sync, then rename: `path` is whole or as it was."""
    aside = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with aside.open("xb") as file:
            file.writelines(parts)
            file.flush()
            sync(file.fileno())
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


def sync(descriptor: int) -> None:
    """Wait until the disk has it. On macOS, fsync leaves it in the drive's own cache."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):  # as on SMB
                raise
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)
