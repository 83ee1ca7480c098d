"""Forks a private cluster's workers, and replaces those that die, while its driver's pipe is open.

It has imported the package, so a worker starts in milliseconds. It runs no thread and no job.
"""

from __future__ import annotations

import gc
import os
import pickle
import select
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

LONGEST_PAUSE = 30.0
BRIEF_LIFE = 5.0  # seconds, within which a replacement's failure counts as the next in a row


def main() -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # the driver may ignore it, and so hide deaths
    gc.disable()  # all that is imported lives on, and a collection would copy its shared pages
    import hama_ops.api  # noqa: F401
    from hama_ops.kernels.jit import start_runtime
    from hama_ops.runtime import worker_process

    start_runtime()
    gc.freeze()
    gc.enable()
    with suppress(EOFError):  # the driver gave up before the scheduler was ready
        count, config, options = pickle.load(sys.stdin.buffer)
        pipe = os.dup(0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # a user's input() would wait for ever
        _keep(count, partial(worker_process.run, config, options, pipe), pipe)
    os._exit(0)


def _keep(count: int, work: Callable[[], NoReturn], pipe: int) -> None:
    from hama_ops.runtime.worker_process import LEFT, NEVER_JOINED

    def fork() -> int:
        return os.fork() or work()

    def closed_within(seconds: float) -> bool:
        return bool(select.select([pipe], [], [], seconds)[0])

    first, pause, failed = {fork() for _ in range(count)}, 0.0, 0.0
    with suppress(ChildProcessError):  # all have left
        while True:
            pid, status = os.wait()
            if (status := os.waitstatus_to_exitcode(status)) == NEVER_JOINED and pid in first:
                os._exit(status)
            if status in (LEFT, NEVER_JOINED):
                continue
            # Workers that fail by themselves, one after another, double the pause.
            again = status > 0 and time.monotonic() < failed + pause + BRIEF_LIFE
            pause, failed = min(2 * pause + 0.2, LONGEST_PAUSE) * again, time.monotonic()
            while not closed_within(pause):
                with suppress(OSError):  # memory may be short
                    fork()
                    break
                pause = 1.0


if __name__ == "__main__":
    main()
