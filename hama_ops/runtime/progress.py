"""Progress of running jobs, told to whoever listens on the driver."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass(frozen=True)
class WorkerPace:
    """How one worker of a loop did in the last epoch."""

    address: str
    partitions: int
    seconds: float  # of work for a superstep, summed over its partitions and without waits
    cpu_share: float  # the part of those seconds for which it had a processor


@dataclass(frozen=True)
class Progress:
    """Where a stage stands. `fraction` is None while its end cannot be foreseen."""

    stage: str
    fraction: float | None
    figures: Mapping[str, float] = field(default_factory=dict)  # such as iteration and residual
    workers: Sequence[WorkerPace] = field(default=(), repr=False)  # of a loop


Listener = Callable[[Progress], None]
_listener: ContextVar[Listener | None] = ContextVar("hama_progress", default=None)
# The running job's own listener, which also keeps its record fresh and heeds a cancel.
job_listener: ContextVar[Listener | None] = ContextVar("hama_job_progress", default=None)


@contextmanager
def watching(listener: Listener) -> Iterator[None]:
    """Call `listener` as the jobs started in this block advance. If it raises, the job stops."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report(progress: Progress) -> None:
    if listener := _listener.get():
        listener(progress)


def report_waiting(progress: Progress) -> None:
    (job_listener.get() or report)(progress)
