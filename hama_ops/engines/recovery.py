"""Tries work again after a lost worker, and gives up on work that keeps losing them."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, TypeVar

from hama_ops.engines.job import Job
from hama_ops.errors import Unavailable, WorkerLost

T = TypeVar("T")
MAX_LOSSES = 6  # in a row, with no progress between them


class Gone(WorkerLost):
    """A result without a recipe was lost. Only a loop, which has checkpoints, can go on."""


class Losses:
    """Counts lost workers, so that work which kills its workers ends with an error."""

    def __init__(self, job: Job, restarts: bool = False) -> None:
        self._job = job
        self._restarts = restarts
        self._count = 0
        self._progress: Any = None

    def survive(self, error: WorkerLost, progress: Any = None) -> None:
        """Return if the work should be tried again."""
        if isinstance(error, Gone) and not self._restarts:
            raise error
        self._count = self._count + 1 if progress == self._progress else 1
        self._progress = progress
        if self._count > MAX_LOSSES:
            raise Unavailable(
                f"{error}, {self._count} times in a row: the workers may be running out of memory, "
                "or cannot reach each other"
            ) from error
        self._job.report.retries += 1
        time.sleep(0.05 * 2**self._count)  # the scheduler may not know of the loss yet
        self._job.poll()


def surviving(job: Job, work: Callable[[bool], T]) -> T:
    """`work(again)`, repeated while workers are lost."""
    losses, again = Losses(job), False
    while True:
        try:
            return work(again)
        except WorkerLost as error:
            losses.survive(error)
            again = True
