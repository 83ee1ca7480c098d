"""Keeps a worker's whole process at Dask's target for memory, as a plugin of the worker.

Dask spills at once only for the results that it counts. For the rest, such as Python's own 200 MB
and a loop's state, it looks ten times a second, which is too late on a small worker. This
changes a worker's settings, so it is done only on our own clusters, or if the user asks. Elsewhere
our tasks make room for themselves, by spilling results of our own.
"""

from __future__ import annotations

import ctypes
import math
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from distributed import Worker, WorkerPlugin, get_worker
from tornado.ioloop import PeriodicCallback

from hama_ops.runtime import internals
from hama_ops.runtime.release import PLUGIN
from hama_ops.runtime.task_metrics import JOB_DIGITS

MOST_UNCOUNTED = 0.9  # of the target: with no room at all, each result would go to disk and back
MESSAGE_SHARE = 0.02  # of a worker's limit
NEAR_PAUSE = 0.95  # of the size at which a worker pauses
IDLE_SECONDS = 10
SPILL_SECONDS = 60  # a closing worker never answers

_lock = threading.Lock()
_pauses: dict[Worker, tuple[Any, int]] = {}  # its own setting, and how many gangs it is in
_tasks: Counter[str] = Counter()  # of ours, running
_jobs: deque[str] = deque(maxlen=1000)  # the latest that ran tasks in this process
_last_ended: dict[str, float] = {}
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it, or needs it


def _give_back() -> None:
    """Return freed memory to the system."""
    if pyarrow := sys.modules.get("pyarrow"):
        pyarrow.default_memory_pool().release_unused()
    if _trim:
        _trim(0)


def spill_all(worker: Worker) -> None:
    """On the worker's event loop, before a loop that streams its partitions."""
    internals.spill_all(worker)
    _give_back()


def give_back_if_full() -> None:
    """Within a task, between steps that each take much memory."""
    worker = get_worker()
    if worker.monitor.get_process_memory() > internals.spill_target(worker):
        _give_back()


def may_pause(worker: Worker) -> bool:
    """Whether the worker might start no further task, even with its freed memory given back."""
    size, most = worker.monitor.get_process_memory, NEAR_PAUSE * internals.pause_bytes(worker)
    if size() > most:
        _give_back()
    return bool(size() > most)


@contextmanager
def managed(worker: Worker) -> Iterator[None]:
    """Around a task. The plugin comes with the first, and leaves a while after the last."""
    with _lock:
        _tasks[worker.address] += 1
    # In the driver's process, most of the memory may be the user's.
    if WorkerMemory.name not in worker.plugins and not worker.address.startswith("inproc:"):
        worker.loop.add_callback(worker.plugin_add, WorkerMemory())
    try:
        yield
    finally:
        with _lock:
            _tasks[worker.address] -= 1
            _last_ended[worker.address] = time.monotonic()


@contextmanager
def making_room(worker: Worker) -> Iterator[None]:
    """Around a task, on a worker whose settings and other results are not ours to touch."""
    if (job := _job_of(worker.get_current_task())) not in _jobs:
        _jobs.append(job)
    _make_room(worker)
    yield
    _make_room(worker)


def _make_room(worker: Worker) -> None:
    size, target = worker.monitor.get_process_memory, internals.spill_target(worker)
    if worker.address.startswith("inproc:") or size() <= target:
        return
    _give_back()
    if (excess := size() - target) > 0:
        done = threading.Event()
        worker.loop.add_callback(internals.spill_chosen, worker, excess, _is_ours)
        worker.loop.add_callback(done.set)
        done.wait(SPILL_SECONDS)
        _give_back()


def _job_of(key: Any) -> str:
    return str(key[0]).rpartition("-")[2][:JOB_DIGITS] if isinstance(key, tuple) else ""


def _is_ours(key: Any, value: Any) -> bool:
    return type(value).__module__.startswith("hama_ops.") or (_job_of(key) or None) in _jobs


@contextmanager
def unpaused(worker: Worker) -> Iterator[None]:
    """For a member of a gang. Paused, it would keep its state and never start its next epoch."""
    if not _tasks[worker.address]:  # its memory is not ours to manage
        yield
        return
    with _lock:
        usual = internals.swap_pause_fraction(worker, lambda usual: usual and math.inf)
        usual, members = _pauses.get(worker, (usual, 0))
        _pauses[worker] = usual, members + 1
    try:
        yield
    finally:
        with _lock:
            if members := _pauses.pop(worker)[1] - 1:
                _pauses[worker] = usual, members
            else:
                internals.swap_pause_fraction(worker, lambda _: usual)


class WorkerMemory(WorkerPlugin):
    name = f"{PLUGIN}-memory"

    def setup(self, worker: Worker) -> None:
        self.worker = worker
        # Dask's 50 MB are held several times over.
        most = MESSAGE_SHARE * (worker.memory_manager.memory_limit or math.inf)
        self.usual = internals.swap_message_limit(worker, lambda usual: min(usual, most))
        self.timer = PeriodicCallback(self._leave_if_idle, 1000)
        self.timer.start()

    async def _leave_if_idle(self) -> None:
        address = self.worker.address
        if not _tasks[address] and time.monotonic() > _last_ended[address] + IDLE_SECONDS:
            await self.worker.plugin_remove(self.name)

    def teardown(self, worker: Worker) -> None:
        self.timer.stop()
        internals.swap_message_limit(worker, lambda _: self.usual)
        internals.spill_to_target(worker, lambda *_: 0)

    def transition(self, key: Any, start: str, finish: str, **kwargs: Any) -> None:
        if finish in ("executing", "memory"):
            internals.spill_to_target(self.worker, self._uncounted)

    def _uncounted(self, counted: float, target: float) -> float:
        size = self.worker.monitor.get_process_memory
        if (held := size()) > target:
            _give_back()
            held = size()
        return min(max(0, held - counted), MOST_UNCOUNTED * target)
