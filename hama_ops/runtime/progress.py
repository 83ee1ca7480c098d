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
    """How far a running job is. A listener of `watching` gets these.

    Attributes
    ----------
    stage : str
        The name of what is running.
    fraction : float or None
        From 0 to 1, or None while the end cannot be foreseen.
    figures : mapping of str to float
        The stage's own numbers, such as a solver's iteration and residual.
    workers : sequence
        In a loop, each worker's `address`, its number of `partitions`, its `seconds` of work for a
        superstep, and the `cpu_share` of those for which it had a processor.

    Examples
    --------
    >>> seen = []
    >>> with hama.watching(seen.append):
    ...     s = hama.solve(ws.poisson(100), np.ones(100), method="cg")
    >>> all(isinstance(progress.stage, str) for progress in seen)
    True
    """

    stage: str
    fraction: float | None
    figures: Mapping[str, float] = field(default_factory=dict)
    workers: Sequence[WorkerPace] = field(default=(), repr=False)


Listener = Callable[[Progress], None]
_listener: ContextVar[Listener | None] = ContextVar("hama_progress", default=None)
# The running job's own listener, which also keeps its record fresh and heeds a cancel.
job_listener: ContextVar[Listener | None] = ContextVar("hama_job_progress", default=None)


@contextmanager
def watching(listener: Listener) -> Iterator[None]:
    """Follow the progress of the jobs that start in a `with` block.

    Parameters
    ----------
    listener : callable
        Called with a `Progress` as a job advances. If it raises, the job stops.

    Returns
    -------
    context manager

    Examples
    --------
    >>> residuals = []
    >>> with hama.watching(lambda progress: residuals.append(progress.figures.get("residual"))):
    ...     s = hama.solve(ws.poisson(100), np.ones(100), method="cg")
    """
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
