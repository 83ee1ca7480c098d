"""One core for each vertex: BLAS starts no threads of its own while ours run.

OpenBLAS has one limit for the whole process, which may be the user's, and threadpoolctl lets only
the thread that set it lift it. So one thread of ours does both, for the first vertex in and the
last one out. MKL and OpenMP have a limit for each thread, which each vertex sets for itself.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from hama_ops.runtime import internals

_lock = threading.Lock()
_running = 0
_keeper = ThreadPoolExecutor(1, "hama-blas-limit")
_process_limit = ExitStack()


def _start_anew() -> None:
    """A forked child has none of its parent's threads."""
    global _lock, _running, _keeper
    _lock, _running, _keeper = threading.Lock(), 0, ThreadPoolExecutor(1, "hama-blas-limit")
    internals.renew_offload_thread()


os.register_at_fork(after_in_child=_start_anew)


@cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401  SciPy has its own BLAS, found only once it is loaded
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def queued_seconds() -> float:
    """How long this thread has been ready to run and had no core. Only Linux tells."""
    try:
        return int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9
    except OSError:
        return 0.0


def limit_this_thread() -> AbstractContextManager[Any]:
    """For a thread that a vertex starts."""
    return _libraries().limit(limits=1)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    global _running
    with _lock:
        if _running == 0:
            _keeper.submit(lambda: _process_limit.enter_context(limit_this_thread())).result()
        _running += 1
    try:
        with limit_this_thread():
            yield
    finally:
        with _lock:
            _running -= 1
            if _running == 0:
                _keeper.submit(_process_limit.close).result()
