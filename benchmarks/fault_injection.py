"""Slowing down a worker or a rank of our own, and killing one."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

import psutil

import hama_ops as hama


def worker_pids(workspace: hama.Workspace) -> list[int]:
    by_address = workspace.client.run(os.getpid)
    return [by_address[worker.address] for worker in workspace.context.cluster.workers()]


@contextmanager
def overloaded(pids: Sequence[int]) -> Iterator[None]:
    """Give each of two processes a core, and have three busy ones share the second's."""
    allowed = os.sched_getaffinity(0)
    cores = sorted(allowed)[:2]
    with ExitStack() as stack:
        for pid, core in zip(pids, cores, strict=True):
            _pin(pid, {core})
            stack.callback(_pin, pid, allowed)
        for _ in range(3):
            command = [sys.executable, "-S", "-c", "while True: pass"]
            # A session each, since Linux may share a core between sessions, not processes.
            hog = stack.enter_context(subprocess.Popen(command, start_new_session=True))
            stack.callback(hog.kill)
            os.sched_setaffinity(hog.pid, {cores[1]})
        yield


def _pin(pid: int, cores: set[int]) -> None:
    with suppress(psutil.NoSuchProcess):
        for thread in psutil.Process(pid).threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, cores)


@contextmanager
def killed(pid: int, after: float) -> Iterator[None]:
    """Kill the process so many seconds into the block, unless the block has ended by then."""
    timer = threading.Timer(after, psutil.Process(pid).send_signal, [signal.SIGKILL])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
