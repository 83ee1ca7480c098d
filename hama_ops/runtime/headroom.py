"""Keeps a worker's whole process at Dask's target for memory, as a plugin of the worker.

Dask spills at once only for the results that it counts. For the rest, such as Python's own 200 MB
and a loop's state, it looks ten times a second, which is too late on a small worker.
"""

from __future__ import annotations

import ctypes
import sys
from typing import Any

from distributed import Worker, WorkerPlugin
from distributed.spill import SpillBuffer

MOST_UNCOUNTED = 0.9  # of the target: with no room at all, each result would go to disk and back

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it, or needs it


def give_back() -> None:
    """Return freed memory to the system."""
    if pyarrow := sys.modules.get("pyarrow"):
        pyarrow.default_memory_pool().release_unused()
    if _trim:
        _trim(0)


def watch(worker: Worker) -> None:
    """From a task. Registered with the scheduler, it would stop workers that lack hama-ops."""
    if Headroom.name not in worker.plugins:
        worker.loop.add_callback(worker.plugin_add, Headroom())


class Headroom(WorkerPlugin):
    name = "hama-headroom"

    def setup(self, worker: Worker) -> None:
        self.worker = worker

    def transition(self, key: Any, start: str, finish: str, **kwargs: Any) -> None:
        data, size = self.worker.data, self.worker.monitor.get_process_memory
        if finish not in ("executing", "memory") or not isinstance(data, SpillBuffer):
            return
        if (held := size()) > data.n:
            give_back()
            held = size()
        data.offset = min(max(0, held - data.fast.total_weight), MOST_UNCOUNTED * data.n)
        while data.fast and data.fast.total_weight + data.offset > data.n and data.evict() >= 0:
            pass
