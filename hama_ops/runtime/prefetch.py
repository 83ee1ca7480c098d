"""Reads a worker's next block from the store while it computes on the last (the paper's HPMR).

Each reading task starts the read of the one that its worker should run next, in the background. A
worker holds at most a few such blocks, and not for long, in case the guess was wrong.
"""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import dask
from dask.order import order
from dask.task_spec import Task, TaskRef
from distributed import get_worker

from hama_ops.runtime import internals

AHEAD = 2
KEEP_SECONDS = 60

_lock = threading.Lock()
_pool = ThreadPoolExecutor(AHEAD, "hama-prefetch")
_started: dict[Any, tuple[Future[Any], threading.Timer]] = {}


def _start_anew() -> None:
    """A forked child has none of its parent's threads."""
    global _lock, _pool, _started
    _lock, _pool, _started = threading.Lock(), ThreadPoolExecutor(AHEAD, "hama-prefetch"), {}


os.register_at_fork(after_in_child=_start_anew)


def chained(tasks: Mapping[Any, Task], readers: Mapping[Any, str | None]) -> dict[Any, Task]:
    """The tasks of `readers`, given with their workers, each told of those that follow it."""
    if len(readers) < 2 or not dask.config.get("hama.prefetch", True):
        return {}
    dependencies = {key: task.dependencies & tasks.keys() for key, task in tasks.items()}
    plain = {key: Task(key, id, *map(TaskRef, needs)) for key, needs in dependencies.items()}
    queues: dict[str | None, list[Any]] = defaultdict(list)
    for key in sorted(readers, key=order(plain).__getitem__):  # as the scheduler will order them
        queues[readers[key]].append((key, tasks[key].func))
    return {
        key: Task(key, partial(_read, key, function, queue[index + 1 : index + 1 + AHEAD]))
        for queue in queues.values()
        for index, (key, function) in enumerate(queue)
    }


def _read(key: Any, own: Callable[[], Any], following: Sequence[tuple[Any, Any]]) -> Any:
    worker = get_worker()
    with _lock:
        early = _take(key)
        for next_key, function in following:
            if internals.is_ready(worker, next_key) and next_key not in _started:
                if len(_started) >= AHEAD * worker.state.nthreads:
                    _take(next(iter(_started)))
                timer = threading.Timer(KEEP_SECONDS, _expire, [next_key])
                timer.daemon = True
                timer.start()
                _started[next_key] = _pool.submit(function), timer
    return early.result() if early else own()


def _take(key: Any) -> Future[Any] | None:
    future, timer = _started.pop(key, (None, None))
    if timer:
        timer.cancel()
    return future


def _expire(key: Any) -> None:
    with _lock:
        _take(key)
