"""Stops a user's function whose task was cancelled. Dask would let it run to its end, if any."""

from __future__ import annotations

import ctypes
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from distributed import Reschedule, Worker

from hama_ops.errors import ProgramError
from hama_ops.runtime import internals
from hama_ops.runtime.ownership import is_library

_threads: dict[int, bool] = {}  # those that run our tasks, and whether each was interrupted
_watched: WeakSet[Worker] = WeakSet()
_lock = threading.Lock()


class Interrupt(BaseException):
    """Like Ctrl-C, it passes a user's `except Exception`."""


def interrupted() -> bool:
    """If so, this thread's task may have skipped some of its work."""
    return _threads.get(threading.get_ident(), False)


def run_interruptible(worker: Worker, function: Callable[..., Any], *arguments: Any) -> Any:
    thread = threading.get_ident()
    with _lock:
        _threads[thread] = False
        if worker not in _watched:
            _watched.add(worker)
            worker.loop.add_callback(worker.loop.call_later, 1, _watch, worker)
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
    except (SystemExit, KeyboardInterrupt) as error:  # Dask would let these end the worker
        raise ProgramError(f"a function raised {error!r} on a worker") from error
    raise Reschedule  # Dask drops the task, unless it is wanted again by now


def _watch(worker: Worker) -> None:
    """Once a second, for as long as tasks of ours run."""
    with _lock:
        for thread in internals.cancelled_threads(worker):
            if thread in _threads and _in_users_code(thread):
                _threads[thread] = True
                send = ctypes.pythonapi.PyThreadState_SetAsyncExc
                send(ctypes.c_ulong(thread), ctypes.py_object(Interrupt))
        if _threads:
            worker.loop.call_later(1, _watch, worker)
        else:
            _watched.discard(worker)


def _in_users_code(thread: int) -> bool:
    """Our own vertices are short, and are left to finish what they write."""
    frames = traceback.walk_stack(sys._current_frames()[thread])
    return not all(is_library(frame.f_code.co_filename) for frame, _ in frames)
