"""The driver's hold on a private cluster's worker processes, which one fork server starts.

Importing the libraries takes a second, so the server does it once, for all workers and for their
replacements. This module imports little, so that a command can start the server first.
"""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import IO, Any

import psutil

from hama_ops.errors import Unavailable

START_SECONDS = 120

_pipes: weakref.WeakSet[IO[bytes]] = weakref.WeakSet()
_early: list[subprocess.Popen[bytes]] = []


def _close_pipes() -> None:
    """A forked child of the driver must not keep the workers alive."""
    for pipe in _pipes:
        pipe.close()


os.register_at_fork(after_in_child=_close_pipes)


def start_early() -> None:
    """Let the next cluster's fork server import while this process does."""
    _early.append(_spawn())


class Processes:
    def __init__(self, count: int) -> None:
        self._count = count
        self._server = _early.pop() if _early else _spawn()
        self._closing = threading.Event()
        self._keeper: threading.Thread | None = None

    def join(self, orders: Any, members: Callable[[], Collection[int]]) -> None:
        """Hand out the settings, and wait until `members` has each worker's process id."""
        _instruct(self._server, self._count, orders)
        deadline = time.monotonic() + START_SECONDS
        while len(members()) < self._count:
            if self._server.poll() is not None or time.monotonic() > deadline:
                raise Unavailable(f"could not start {self._count} worker processes")
            time.sleep(0.005)
        self._keeper = threading.Thread(target=self._keep, args=(orders, members), daemon=True)
        self._keeper.start()

    def _keep(self, orders: Any, members: Callable[[], Collection[int]]) -> None:
        while not self._closing.wait(0.2):
            # Memory may be short, or a process has just ended: the next round tries again.
            with suppress(OSError, psutil.Error):
                if self._server.poll():  # it was killed, and its workers would not be replaced
                    _stop(self._server)
                    self._server = _spawn()
                    _instruct(self._server, self._count, orders)
                elif len(members()) < self._count and self._server.returncode is None:
                    for worker in psutil.Process(self._server.pid).children():
                        if worker.pid not in members() and is_stopped(worker.pid):
                            worker.kill()  # the scheduler gave it up for frozen

    def close(self) -> None:
        self._closing.set()
        if self._keeper:
            self._keeper.join()
        _stop(self._server)


def is_stopped(pid: int, kill: bool = False) -> bool:
    """A nanny that kills its own worker then starts it again."""
    with suppress(psutil.Error):
        if (stopped := psutil.Process(pid).status() == psutil.STATUS_STOPPED) and kill:
            psutil.Process(pid).kill()
        return stopped
    return False


def _spawn() -> subprocess.Popen[bytes]:
    # Unlike multiprocessing, a module of our own never runs the caller's script again.
    # Its own session keeps Ctrl-C for the driver, which ends the workers in order.
    server = subprocess.Popen(
        [sys.executable, "-P", "-m", "hama_ops.fork_server"],
        stdin=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(os.path.abspath(p) for p in sys.path)},
        start_new_session=True,
    )
    assert server.stdin
    _pipes.add(server.stdin)
    return server


def _instruct(server: subprocess.Popen[bytes], count: int, orders: Any) -> None:
    assert server.stdin
    with suppress(BrokenPipeError):  # it has died, which its keeper will see
        server.stdin.write(pickle.dumps((count, *orders)))  # a pipe keeps a key off the disk
        server.stdin.flush()


def _stop(server: subprocess.Popen[bytes]) -> None:
    assert server.stdin
    if server.returncode:  # first, or its workers would take us for dead and remove the folder
        _kill(server)
    with suppress(BrokenPipeError):
        server.stdin.close()  # the signal to leave
    with suppress(subprocess.TimeoutExpired):
        server.wait(2)
    if server.returncode != 0:  # a worker is frozen
        _kill(server)


def _kill(server: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(server.pid, signal.SIGKILL)
    server.wait()
