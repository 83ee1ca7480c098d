"""Writing a file so that it appears whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import IO

from hama_ops.errors import InputError
from hama_ops.formats.sources import compressed, ending, file_system, is_url, reported, shown


def local_path(path: str) -> str | None:
    """Where a local file lies, through any links; None for a URL."""
    path = path.removeprefix("file://")
    return None if is_url(path) else os.path.realpath(os.path.expanduser(path))


def require_writable(path: str, size: int = 0) -> None:
    fault = None
    with reported(path, "write"):
        if (target := local_path(path)) is None:
            file_system(path)
        elif not os.path.isdir(folder := os.path.dirname(target)):
            fault = f"there is no folder {shown(folder)}"
        elif os.path.exists(target) and not os.path.isfile(target):
            fault = "it is a folder or a device"
        elif not os.access(folder, os.W_OK | os.X_OK):
            fault = f"the folder {shown(folder)} is not writable"
        elif os.path.exists(target) and not os.access(target, os.W_OK):
            fault = "the file is read-only"
        elif size > (free := shutil.disk_usage(folder).free):
            fault = f"it needs {size:,} bytes and the disk has {free:,} free"
    if fault:
        raise InputError(f"cannot write {shown(path)}: {fault}")


@contextmanager
def replacing(path: str) -> Iterator[IO[bytes]]:
    """A stream, compressed as the name asks, that takes the file's place once it is complete."""
    system, target = (None, local) if (local := local_path(path)) else file_system(path)
    folder, slash, _ = target.rpartition("/" if system else os.sep)
    draft = f"{folder}{slash}.hama-{secrets.token_hex(8)}.tmp"
    compression = ending(path)[1]
    try:
        with system.open(draft, "wb") if system else open(draft, "xb") as raw:
            if not system and os.path.exists(target):
                shutil.copymode(target, draft)
            with compressed(raw, compression, "wb") if compression else nullcontext(raw) as stream:
                yield stream
        if system:
            system.mv(draft, target)
        else:
            with open(draft, "ab") as written:
                os.fsync(written.fileno())
            os.replace(draft, target)
    except BaseException:
        with suppress(OSError):
            (system.rm if system else os.unlink)(draft)
        raise
