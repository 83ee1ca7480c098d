"""Calls to HBase's Thrift gateway, with timeouts and bounded retries."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Callable
from contextlib import closing
from typing import TypeVar

import happybase
from Hbase_thrift import IllegalArgument  # type: ignore[import-not-found]  # made by happybase
from thriftpy2.thrift import TException

from hama_ops.errors import HamaError
from hama_ops.storage.interfaces import StoreDown

T = TypeVar("T")

# Otherwise every refused connection prints a line, though it is about to be retried.
logging.getLogger("thriftpy2").addHandler(logging.NullHandler())

FINAL = re.compile("AccessDenied|NoSuchColumnFamily|DoNotRetry|KeyValue size too large")
BUSY = re.compile("timed out|RegionTooBusy|CallQueueTooBig")
PATIENCE = 20  # seconds without a sign of life: long enough for a gateway to restart
LONGEST_STALL = 300


class Gateway:
    """Each call has a connection of its own.

    After a timeout, a reused connection answers with the previous call's row. An idle one holds
    a gateway thread, is dropped after a minute, and breaks in a fork. Connecting costs far less
    than moving a block.
    """

    def __init__(self, host: str, port: int) -> None:
        self.host = host
        self.port = port
        self.url = f"hbase://{host}:{port}"
        self.patience: float = PATIENCE
        self._gave_up = 0.0

    def call(self, action: Callable[[happybase.Connection], T]) -> T:
        """Run `action`, which must be safe to repeat."""
        if 0 <= time.time() - self._gave_up < 0.2:  # queued work does not wait all over again
            raise self._down("it has just failed another call")
        began = alive = time.monotonic()
        pause = 0.05
        while True:
            left = alive + self.patience - time.monotonic()
            try:
                return self._attempt(action, max(min(left, 0.6 * self.patience), 0.5))
            except (TException, OSError) as error:
                cause = _cause(error)
                if isinstance(error, IllegalArgument) or FINAL.search(cause):
                    raise HamaError(f"{self.url} refused a request: {cause}") from None
            # A region that is flushing or compacting holds up writes, but still serves reads.
            if BUSY.search(cause) and time.monotonic() - began < LONGEST_STALL and self._reads():
                alive = time.monotonic()
            if time.monotonic() + pause >= alive + self.patience:
                self._gave_up = time.time()
                raise self._down(cause)
            time.sleep(pause)
            pause = min(2 * pause, 1)

    def _attempt(self, action: Callable[[happybase.Connection], T], timeout: float) -> T:
        with closing(happybase.Connection(self.host, self.port, int(1000 * timeout))) as connection:
            return action(connection)

    def _reads(self) -> bool:
        try:
            self._attempt(lambda c: c.table("hbase:meta").row(b"-"), 0.2 * self.patience)
        except (TException, OSError):
            return False
        return True

    def _down(self, cause: str) -> StoreDown:
        advice = "check that HBase and its Thrift gateway are running, then try again"
        if "read 0 bytes" in cause or "reset" in cause:
            advice = "check that this is a Thrift 1 gateway, unframed and with the binary protocol"
        return StoreDown(f"HBase at {self.url} does not answer ({cause}); {advice}")


def _cause(error: Exception) -> str:
    """One line: Thrift's errors hold a Java stack trace, and do not unpickle everywhere."""
    message = getattr(error, "message", None) or str(error) or type(error).__name__
    text = message.decode(errors="replace") if isinstance(message, bytes) else message
    return text.strip().partition("\n")[0][:300]
