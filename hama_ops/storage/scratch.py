"""Temporary files and folders that do not outlive a killed process for long.

The owner holds a flock on each. Whoever next makes one in the same place removes those that nobody
holds. Where the file system has no flock, nothing is removed.
"""

from __future__ import annotations

import fcntl
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hama_ops.storage.file_locks import lock_scope
from hama_ops.storage.names import digest

CROWDED = 1000  # entries: a process lists a larger folder once, and not for each file it writes
_crowded: set[Path] = set()


@contextmanager
def scratch_file(within: str) -> Iterator[tuple[Path, int]]:
    """A new hidden file and its descriptor. Rename the file to keep it."""
    with _scratch(Path(within), ".hama-", is_folder=False) as made:
        yield made


@contextmanager
def scratch_folder(within: str | None = None) -> Iterator[str]:
    """A new private folder, by default among the system's temporary files."""
    parent = Path(within or tempfile.gettempdir()).absolute()
    with _scratch(parent, "hama-", is_folder=True) as (path, _):
        yield str(path)


@contextmanager
def _scratch(parent: Path, prefix: str, is_folder: bool) -> Iterator[tuple[Path, int]]:
    if machine := lock_scope(parent):  # another machine's files would all look abandoned
        prefix += f"{digest(machine)[:6]}-"
    remove: Callable[[Path], None] = _remove_folder if is_folder else os.unlink
    lock_name = "lock" if is_folder else ""  # NFS shares no lock on a folder itself
    for path in _listed(parent, prefix):
        with suppress(OSError):
            if path.lstat().st_uid == os.geteuid():
                with open(path / lock_name, "rb") as lock:
                    fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    remove(path)
    while True:
        path = parent / f"{prefix}{secrets.token_hex(8)}.tmp"
        try:
            if is_folder:
                path.mkdir(0o700)
            with open(path / lock_name, "xb") as lock:
                with suppress(OSError):
                    fcntl.flock(lock, fcntl.LOCK_EX)
                if path.exists():  # or else it was taken for abandoned before it was locked
                    yield path, lock.fileno()
                    return
        finally:
            with suppress(OSError):
                remove(path)


def _remove_folder(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)


def _listed(parent: Path, prefix: str) -> list[Path]:
    names: list[str] = []
    if parent not in _crowded:
        with suppress(OSError):
            names = os.listdir(parent)
    if len(names) > CROWDED:
        _crowded.add(parent)
    ours = re.compile(rf"{re.escape(prefix)}[0-9a-f]{{16}}\.tmp")
    return [parent / name for name in names if ours.fullmatch(name)]
