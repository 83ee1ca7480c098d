"""Keeps a worker's whole process at Dask's target for memory, as a plugin of the worker.

Dask spills at once only for the results that it counts. For the rest, such as Python's own 200 MB
and a loop's state, it looks ten times a second, which is too late on a small worker.
"""

from __future__ import annotations

import ctypes
import math
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from distributed import Worker, WorkerPlugin
from distributed.spill import SpillBuffer
from tornado.ioloop import PeriodicCallback

MOST_UNCOUNTED = 0.9  # of the target: with no room at all, each result would go to disk and back
MESSAGE_SHARE = 0.02  # of a worker's limit
IDLE_SECONDS = 10

_lock = threading.Lock()
_pauses: dict[Worker, tuple[Any, int]] = {}  # its own setting, and the members that it seats
_tasks: Counter[str] = Counter()  # of ours, running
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
    data = worker.data
    while isinstance(data, SpillBuffer) and data.fast and data.evict() >= 0:
        pass
    _give_back()


@contextmanager
def watching(worker: Worker) -> Iterator[None]:
    """Around each task of ours. The plugin comes with the first, and leaves a while after the last,
    so that a user's own cluster does not stay changed."""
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
def unpaused(worker: Worker) -> Iterator[None]:
    """For a member of a gang. Paused, it would keep its state and never start its next epoch."""
    manager = worker.memory_manager
    with _lock:
        usual, members = _pauses.get(worker, (manager.memory_pause_fraction, 0))
        _pauses[worker] = usual, members + 1
        manager.memory_pause_fraction = usual and math.inf
    try:
        yield
    finally:
        with _lock:
            if members := _pauses.pop(worker)[1] - 1:
                _pauses[worker] = usual, members
            else:
                manager.memory_pause_fraction = usual


class WorkerMemory(WorkerPlugin):
    name = "hama-headroom"

    def setup(self, worker: Worker) -> None:
        self.worker = worker
        self.usual = worker.state.transfer_message_bytes_limit
        if limit := worker.memory_manager.memory_limit:  # Dask's 50 MB are held several times over
            worker.state.transfer_message_bytes_limit = min(self.usual, MESSAGE_SHARE * limit)
        self.timer = PeriodicCallback(self._leave_if_idle, 1000)
        self.timer.start()

    async def _leave_if_idle(self) -> None:
        address = self.worker.address
        if not _tasks[address] and time.monotonic() > _last_ended[address] + IDLE_SECONDS:
            await self.worker.plugin_remove(self.name)

    def teardown(self, worker: Worker) -> None:
        self.timer.stop()
        worker.state.transfer_message_bytes_limit = self.usual
        if isinstance(worker.data, SpillBuffer):
            worker.data.offset = 0

    def transition(self, key: Any, start: str, finish: str, **kwargs: Any) -> None:
        data, size = self.worker.data, self.worker.monitor.get_process_memory
        if finish not in ("executing", "memory") or not isinstance(data, SpillBuffer):
            return
        if (held := size()) > data.n:
            _give_back()
            held = size()
        data.offset = min(max(0, held - data.fast.total_weight), MOST_UNCOUNTED * data.n)
        while data.fast and data.fast.total_weight + data.offset > data.n and data.evict() >= 0:
            pass
