"""Locks that the operating system keeps, and frees the moment their holder dies."""

from __future__ import annotations

import fcntl
import os
import socket
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from hama_ops.storage.disk import explained, make_folder
from hama_ops.storage.interfaces import Waiting

# Mount options and file systems with which a flock stays on the machine that takes it.
UNSHARED = {
    *("nolock", "local_lock=flock", "local_lock=all", "locallocks", "nolocks"),  # NFS
    *("localflock", "nobrl"),  # Lustre, SMB
    *("fuse.sshfs", "fuse.s3fs", "fuse.gcsfuse", "fuse.rclone"),
}


@lru_cache(256)
def lock_scope(folder: Path) -> str:
    """This machine's name if others that mount the folder would not see its flocks, else ""."""
    import psutil  # commands that take no lock start sooner without it

    real = folder.resolve()
    mounts = [m for m in psutil.disk_partitions(all=True) if real.is_relative_to(m.mountpoint)]
    # Of mounts on one point, the last hides the others.
    mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    unshared = mount and UNSHARED & {mount.fstype, *mount.opts.split(",")}
    return socket.gethostname() if unshared else ""


class FileLocks:
    """One file per key, under flock."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.url = str(folder)

    def identity(self) -> tuple[str, str]:
        if machine := lock_scope(self.folder):
            return f"flock {machine}", f"file locks that only {machine} sees"
        return "flock", "file locks that every machine sees"

    def acquire(
        self, key: str, *, shared: bool, timeout: float, waiting: Waiting = tuple
    ) -> FileLease | None:
        deadline = time.monotonic() + timeout
        pause = 0.001
        with explained(self.folder):
            make_folder(self.folder)
            while (lease := self._try(self.folder / key, shared)) is None:
                if time.monotonic() >= deadline:
                    break
                waiting()
                time.sleep(pause)
                pause = min(2 * pause, 0.05)
        return lease

    def close(self) -> None:
        """Each lease has its own file, so there is nothing more to close."""

    def _try(self, path: Path, shared: bool) -> FileLease | None:
        while True:
            lease = FileLease(path, shared)
            try:
                fcntl.flock(
                    lease.file, fcntl.LOCK_NB | (fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
                )
            except BlockingIOError:
                lease.file.close()
                return None
            if lease.held():
                return lease
            lease.file.close()  # the last holder unlinked it after we opened it


class FileLease:
    def __init__(self, path: Path, shared: bool) -> None:
        self.path = path
        self.shared = shared
        # A reader needs no right to write, since the file of a stored version stays in place.
        flags = os.O_CREAT | (os.O_RDONLY if shared else os.O_RDWR)
        self.file = os.fdopen(os.open(path, flags, 0o666), "rb", buffering=0)

    def held(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self.file.fileno()), self.path.stat())
        except (FileNotFoundError, ValueError):
            return False

    def release(self) -> None:
        with suppress(OSError, ValueError), self.file:
            if not self.shared and self.held():
                self.path.unlink()
            fcntl.flock(self.file, fcntl.LOCK_UN)  # a forked child may have the file open too
