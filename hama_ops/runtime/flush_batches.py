"""Lets a small graph's messages leave at once.

Dask holds a message back for up to 10 ms after the last one, to batch them. That is most of the
time of a small job or of a loop's epoch. Large graphs and other people's tasks stay batched.
"""

from __future__ import annotations

from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.batched import BatchedSend

MOST_TASKS = 64
MARK = "hama-haste"  # the annotation of a task


def flush(stream: BatchedSend) -> None:
    """Send what waits, or else the next message, without delay. Any thread may call this."""

    def now() -> None:
        stream.next_deadline = None
        stream.waker.set()

    stream.loop.add_callback(now)


class FlushBatches(SchedulerPlugin):
    name = MARK
    idempotent = True

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        self.scheduler = scheduler

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        task = self.scheduler.tasks.get(key)
        if not (task and task.annotations and MARK in task.annotations):
            return
        if task.processing_on:
            flush(self.scheduler.stream_comms[task.processing_on.address])
        elif finish == "memory":
            for client in task.who_wants or ():
                if stream := self.scheduler.client_comms.get(client.client_key):
                    flush(stream)
