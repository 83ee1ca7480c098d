"""Writing a file so that it appears whole or not at all."""

from __future__ import annotations

import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import IO, Any

from hama_ops.errors import InputError
from hama_ops.formats.sources import compressed, ending, file_system, is_url, reported, shown
from hama_ops.storage.disk import sync
from hama_ops.storage.names import digest
from hama_ops.storage.scratch import scratch_file


def local_path(path: str) -> str | None:
    """Where a local file lies, through any links; None for a URL."""
    path = path.removeprefix("file://")
    return None if is_url(path) else os.path.realpath(os.path.expanduser(path))


def require_writable(path: str, size: int = 0) -> None:
    fault = None
    with reported(path, "write"):
        if (target := local_path(path)) is None:
            _remote_target(path)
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
    local, compression = local_path(path), ending(path)[1]
    with (
        _replacing_local(local) if local else _replacing_remote(path) as raw,
        compressed(raw, compression, "wb") if compression else nullcontext(raw) as stream,
    ):
        yield stream


@contextmanager
def _replacing_local(target: str) -> Iterator[IO[bytes]]:
    with scratch_file(os.path.dirname(target)) as (draft, descriptor):
        if os.path.exists(target):
            shutil.copymode(target, draft)
        with open(descriptor, "wb", closefd=False) as raw:
            yield raw
        sync(descriptor)
        os.replace(draft, target)


def _remote_target(url: str) -> tuple[Any, str]:
    """The file system and the path. Moving a file onto a folder would put it inside."""
    system, target = file_system(url)
    if system.isdir(target):
        raise InputError(f"cannot write {shown(url)}: it is a folder")
    return system, target


@contextmanager
def _replacing_remote(url: str) -> Iterator[IO[bytes]]:
    system, target = _remote_target(url)
    folder, slash, name = target.rpartition("/")
    prefix = f"{folder}{slash}.hama-{digest(name)[:16]}-"
    draft, old = (f"{prefix}{secrets.token_hex(8)}.tmp" for _ in range(2))
    try:
        with system.open(draft, "wb") as raw:
            yield raw
        if not moved(system, draft, target):  # HDFS renames onto no file that exists
            aside = moved(system, target, old)
            try:
                if not (aside and moved(system, draft, target)):
                    raise OSError("the server refused to put the new file in its place")
            except BaseException:
                if aside:
                    moved(system, old, target)
                raise
    except BaseException:
        with suppress(OSError):
            system.rm_file(draft)
        raise
    # The old file, and the drafts of earlier writers of this name that were killed.
    with suppress(OSError):
        for leftover in system.glob(f"{glob.escape(prefix)}*.tmp"):
            system.rm_file(leftover)


def moved(system: Any, source: str, target: str) -> bool:
    from fsspec import AbstractFileSystem

    if type(system).mv is AbstractFileSystem.mv:  # which would take a * or [ for a pattern
        system.cp_file(source, target)
        system.rm_file(source)
        return True
    system.mv(source, target)
    system.invalidate_cache()
    return not system.exists(source)  # fsspec does not pass on a server's refusal
