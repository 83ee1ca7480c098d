"""Servers that outlive the command that started them, and can be ended by another."""

from __future__ import annotations

import fcntl
import os
import random
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import psutil

from hama_ops.errors import InputError, Unavailable

LOOPBACK = "127.0.0.1"
# Below those that the system hands out: a connection could take one before a slow server does.
SPARE_PORTS = range(20_000, 30_000)

_children: list[subprocess.Popen[bytes]] = []  # kept so that Python does not warn of them


@dataclass(frozen=True)
class Process:
    """A process that we started. Its fields are JSON, and `Process(**fields)` finds it again."""

    name: str
    pid: int
    started: float  # seconds since 1970
    uptime: float  # the same moment in seconds since boot
    log: str

    @classmethod
    def start(
        cls,
        name: str,
        command: Sequence[str],
        log: Path,
        *,
        env: Mapping[str, str] | None = None,
        prepare: Callable[[], None] = lambda: None,
    ) -> Process:
        """Run it in the log's folder and in its own session, away from the terminal's Ctrl-C.

        It inherits a lock on the log's name, since two servers on one folder would ruin the
        data. `prepare` runs first, once it is certain that no other is running there.
        """
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.with_suffix(".lock").open("wb") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"{name} already runs in {log.parent}; stop it first") from None
            prepare()
            if log.exists():
                log.replace(log.with_suffix(".previous.log"))
            with log.open("wb") as output:
                child = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    cwd=log.parent,
                    env=env,
                    start_new_session=True,
                    pass_fds=[lock.fileno()],
                )
        _children.append(child)
        started = psutil.Process(child.pid).create_time()
        return cls(name, child.pid, started, started - psutil.boot_time(), str(log))

    def find(self) -> psutil.Process | None:
        """The running process, unless it has ended or its pid now belongs to another."""
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.pid)
            started = process.create_time()
            # Setting the clock shifts one of the two; which one depends on the system.
            drift = min(
                abs(started - self.started), abs(started - psutil.boot_time() - self.uptime)
            )
            if drift < 0.005 and _running(process):
                return process
        return None

    def alive(self) -> bool:
        return self.find() is not None

    def require_alive(self) -> None:
        if not self.alive():
            raise Unavailable(f"{self.name} ended while starting; see {self.log}")

    def wait_until(self, answers: Callable[[], bool], timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while not answers():
            self.require_alive()
            if time.monotonic() > deadline:
                raise Unavailable(f"{self.name} did not answer in {timeout:g} s; see {self.log}")
            time.sleep(0.1)

    def stop(self, grace: float = 30) -> None:
        """End it and its descendants: by SIGTERM, then after `grace` seconds by SIGKILL."""
        process = self.find()
        if process is None:
            self._end_orphans()
            return
        family = [process]
        with suppress(psutil.NoSuchProcess):
            family += process.children(recursive=True)
            if grace > 0:
                process.terminate()
                process.resume()  # a stopped process would not see the signal
        _wait([process], grace)
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        _wait(family, 10)
        _children[:] = [child for child in _children if child.poll() is None]
        self._end_orphans()

    def _end_orphans(self) -> None:
        """Its forks outlive it if it is killed. They are known by the lock that they inherited."""
        path = Path(self.log).with_suffix(".lock")
        with suppress(FileNotFoundError), path.open("rb") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                orphans = [p for p in psutil.process_iter() if self._left(p, path.resolve())]
                for orphan in orphans:
                    with suppress(psutil.NoSuchProcess):
                        orphan.kill()
                _wait(orphans, 10)

    def _left(self, process: psutil.Process, lock: Path) -> bool:
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == self.pid != process.pid:
                return any(file.path == str(lock) for file in process.open_files())
        return False


def inherited_environment() -> dict[str, str]:
    """With it a server imports what this process can, though it runs in another folder."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


def free_ports(count: int) -> list[int]:
    """Distinct loopback ports that nothing listens on at this moment."""
    drawn = random.SystemRandom().sample(SPARE_PORTS, 100 * count)
    return list(islice(filter(is_free, drawn), count))


def is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def require_free(port: int, purpose: str) -> None:
    """Checked before a start, so that another program's answer is not taken for our server's."""
    if not is_free(port):
        raise InputError(f"port {port} for {purpose} is taken or not allowed; choose another")


def _running(process: psutil.Process) -> bool:
    try:
        # A JVM's first thread is a zombie while the others still hold its ports and files.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.NoSuchProcess:
        return False


def _wait(processes: list[psutil.Process], timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while any(map(_running, processes)) and time.monotonic() < deadline:
        time.sleep(0.02)
