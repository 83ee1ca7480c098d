"""On the driver: a wait for workers is shown, and has an end."""

from __future__ import annotations

import math

from dask.utils import format_time

from hama_ops.errors import Unavailable
from hama_ops.runtime import progress
from hama_ops.settings import log

SHOW_SECONDS = 2.0
WARN_SECONDS = 5.0
STAGE = "waiting for workers"


class Wait:
    """Shows that nothing runs and why, and gives up after `timeout` seconds of that."""

    def __init__(self, address: str, timeout: float) -> None:
        self._address = address
        self._timeout = timeout
        self._warned = False

    def note(self, seconds: float, reason: str) -> bool:
        """Whether it was shown as the job's progress."""
        if seconds > self._timeout:
            raise Unavailable(
                f"waited {format_time(self._timeout)} for the scheduler at {self._address}, but "
                f"{reason}; worker_timeout, --worker-timeout or HAMA_WORKER_TIMEOUT allows longer"
            )
        if seconds > WARN_SECONDS and not self._warned:
            self._warned = True
            limit = "" if math.isinf(self._timeout) else f", for up to {format_time(self._timeout)}"
            log.warning("%s%s: %s", STAGE, limit, reason)
        if seconds > SHOW_SECONDS:
            progress.report_waiting(progress.Progress(STAGE, None, {"seconds": int(seconds)}))
        return seconds > SHOW_SECONDS
