"""One core for each vertex: BLAS starts no threads of its own while ours run."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_lock = threading.Lock()
_running = 0
_limit: Any = None


@cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401  SciPy has its own BLAS, found only once it is loaded
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """The limit is process-wide, and the process may be the user's: the last one out lifts it."""
    global _running, _limit
    with _lock:
        if _running == 0:
            _limit = _libraries().limit(limits=1)
        _running += 1
    try:
        yield
    finally:
        with _lock:
            _running -= 1
            if _running == 0:
                _limit.restore_original_limits()
