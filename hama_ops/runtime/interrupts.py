"""Stops a user's function whose task was cancelled. Dask would let it run to its end, if any."""

from __future__ import annotations

import ctypes
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from distributed import Worker
from tornado.ioloop import PeriodicCallback

from hama_ops.errors import Cancelled
from hama_ops.runtime.ownership import is_library

NAME = "hama-interrupts"

_ours: set[int] = set()  # the threads that run our tasks
_lock = threading.Lock()


@contextmanager
def interruptible(worker: Worker) -> Iterator[None]:
    """Around each task of ours."""
    if NAME not in worker.periodic_callbacks:
        worker.loop.add_callback(_start, worker)
    thread = threading.get_ident()
    _ours.add(thread)
    try:
        yield
    finally:
        with _lock:  # so that no interrupt is left for Dask's own code
            _ours.discard(thread)
            _raise_in(thread, None)


def _start(worker: Worker) -> None:
    if NAME not in worker.periodic_callbacks:
        worker.periodic_callbacks[NAME] = PeriodicCallback(lambda: _interrupt(worker), 1000)
        worker.periodic_callbacks[NAME].start()


def _interrupt(worker: Worker) -> None:
    cancelled = {task.key for task in worker.state.executing if task.state == "cancelled"}
    for thread, key in worker.active_threads.copy().items():
        with _lock:
            if key in cancelled and thread in _ours and _in_users_code(thread):
                _raise_in(thread, Cancelled)


def _in_users_code(thread: int) -> bool:
    """Our own vertices are short, and are left to finish what they write."""
    frames = traceback.walk_stack(sys._current_frames()[thread])
    return not all(is_library(frame.f_code.co_filename) for frame, _ in frames)


def _raise_in(thread: int, error: type[BaseException] | None) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(
        ctypes.c_ulong(thread), error and ctypes.py_object(error)
    )
