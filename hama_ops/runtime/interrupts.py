"""Stops a user's function whose task was cancelled. Dask would let it run to its end, if any."""

from __future__ import annotations

import ctypes
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from distributed import Reschedule, Worker
from tornado.ioloop import PeriodicCallback

from hama_ops.runtime.ownership import is_library

NAME = "hama-interrupts"

_threads: dict[int, bool] = {}  # those that run our tasks, and whether each was interrupted
_lock = threading.Lock()


class Interrupt(BaseException):
    """Like Ctrl-C, it passes a user's `except Exception`."""


def interrupted() -> bool:
    """If so, this thread's task may have skipped some of its work."""
    return _threads.get(threading.get_ident(), False)


def run_interruptible(worker: Worker, function: Callable[..., Any], *arguments: Any) -> Any:
    if NAME not in worker.periodic_callbacks:
        worker.loop.add_callback(_start, worker)
    thread = threading.get_ident()
    _threads[thread] = False
    try:
        try:
            result = function(*arguments)
        finally:
            with _lock:  # none is sent after this, so none is left for Dask's own code
                spoilt = _threads.pop(thread)
        if not spoilt:
            return result
    except Interrupt:
        _threads.pop(thread, None)
    raise Reschedule  # Dask drops the task, unless it is wanted again by now


def _start(worker: Worker) -> None:
    if NAME not in worker.periodic_callbacks:
        worker.periodic_callbacks[NAME] = PeriodicCallback(lambda: _interrupt(worker), 1000)
        worker.periodic_callbacks[NAME].start()


def _interrupt(worker: Worker) -> None:
    cancelled = {task.key for task in worker.state.executing if task.state == "cancelled"}
    for thread, key in worker.active_threads.copy().items():
        with _lock:
            if key in cancelled and thread in _threads and _in_users_code(thread):
                _threads[thread] = True
                send = ctypes.pythonapi.PyThreadState_SetAsyncExc
                send(ctypes.c_ulong(thread), ctypes.py_object(Interrupt))


def _in_users_code(thread: int) -> bool:
    """Our own vertices are short, and are left to finish what they write."""
    frames = traceback.walk_stack(sys._current_frames()[thread])
    return not all(is_library(frame.f_code.co_filename) for frame, _ in frames)
