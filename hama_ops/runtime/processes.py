"""The worker processes of a private cluster: started, replaced when they die, and stopped."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Container
from contextlib import suppress
from typing import IO, Any

from hama_ops.errors import Unavailable
from hama_ops.runtime.watchdog import is_stopped

START_SECONDS = 120
LEFT = 75  # the exit status of a worker that retired, or could not join

_pipes: weakref.WeakSet[IO[bytes]] = weakref.WeakSet()


def _close_pipes() -> None:
    """A forked child of the driver must not keep the workers alive."""
    for pipe in _pipes:
        pipe.close()


os.register_at_fork(after_in_child=_close_pipes)


class Processes:
    def __init__(self, count: int) -> None:
        self._processes = [_spawn() for _ in range(count)]  # they import while the scheduler starts
        self._closing = threading.Event()
        self._keeper: threading.Thread | None = None

    def join(self, orders: Any, members: Callable[[], Container[int]]) -> None:
        """Hand out the settings, and wait until `members` has every process id."""
        for process in self._processes:
            _instruct(process, orders)
        deadline = time.monotonic() + START_SECONDS
        while not all(process.pid in members() for process in self._processes):
            if any(p.poll() is not None for p in self._processes) or time.monotonic() > deadline:
                raise Unavailable(f"could not start {len(self._processes)} worker processes")
            time.sleep(0.01)
        self._keeper = threading.Thread(target=self._keep, args=(orders, members), daemon=True)
        self._keeper.start()

    def _keep(self, orders: Any, members: Callable[[], Container[int]]) -> None:
        failures = 0  # of replacements, in a row: each doubles the pause
        while not self._closing.wait(min(0.2 * 2**failures, 30)):
            if all(process.pid in members() for process in self._processes):
                failures = 0
            for index, process in enumerate(self._processes):
                if process.poll() is None and process.pid not in members():
                    if is_stopped(process.pid):  # the scheduler gave it up for frozen
                        process.kill()
                elif process.returncode not in (None, LEFT):
                    failures = min(failures + (process.returncode > 0), 8)
                    with suppress(OSError):  # memory may be short: the next round tries again
                        self._processes[index] = _spawn()
                        _stop(process)
                        _instruct(self._processes[index], orders)

    def close(self) -> None:
        self._closing.set()
        if self._keeper:
            self._keeper.join()
        while self._processes:
            _stop(self._processes.pop())


def _spawn() -> subprocess.Popen[bytes]:
    # Unlike multiprocessing, a module of our own never runs the caller's script again.
    # Its own session keeps Ctrl-C for the driver, which ends the workers in order.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "hama_ops.runtime.worker_process"],
        stdin=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(os.path.abspath(p) for p in sys.path)},
        start_new_session=True,
    )


def _instruct(process: subprocess.Popen[bytes], orders: Any) -> None:
    assert process.stdin
    _pipes.add(process.stdin)
    with suppress(BrokenPipeError):  # it has died, which its keeper will see
        process.stdin.write(pickle.dumps(orders))  # a pipe keeps a key off the disk
        process.stdin.flush()


def _stop(process: subprocess.Popen[bytes]) -> None:
    try:
        process.communicate(timeout=2)  # closes the pipe, which is the signal to leave
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
