"""A job: what one command, or one call of an engine, runs. It can be listed and cancelled."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

from hama_ops.engines.task_cache import TaskCache
from hama_ops.errors import Cancelled, HamaError
from hama_ops.runtime.cluster import Cluster, new_token
from hama_ops.runtime.progress import Progress, job_listener, report
from hama_ops.runtime.task_metrics import JOB_DIGITS
from hama_ops.settings import log
from hama_ops.storage.notes import Notes

LISTED_AFTER_SECONDS = 1.0  # a shorter job never touches the store
NOTE_SECONDS = 2.0
CURVE_POINTS = 200

_current: ContextVar[Job | None] = ContextVar("hama_job", default=None)


@dataclass
class StageReport:
    vertices: int = 0
    seconds: float = 0.0  # summed over the vertices


@dataclass
class JobReport:
    """What a job cost. It is complete once the job has ended.

    Attributes
    ----------
    stages : dict
        For each stage's name, its number of tasks (`vertices`) and their summed `seconds`.
    bytes_read : int
        From the store.
    bytes_moved : int
        Between workers.
    supersteps : int
        Of its loops.
    messages : int
        Between workers, in its loops.
    retries : int
        Restarts after a lost worker.
    backups : int
        Second copies of slow tasks.
    moves : int
        Times that a loop's partitions were moved.
    checkpoints : int
        The states of loops, and the results of tasks, that it saved.
    checkpoint_seconds : float
        What saving its loops' states took.
    resumed : dict or None
        The progress of the checkpoint that it went on from.

    Examples
    --------
    >>> with ws.job("generate") as job:
    ...     A = ws.poisson(100).persist()
    >>> job.report.stages["poisson"].vertices
    1
    """

    stages: dict[str, StageReport] = field(default_factory=dict)
    bytes_read: int = 0
    bytes_moved: int = 0
    supersteps: int = 0
    messages: int = 0
    retries: int = 0
    backups: int = 0
    moves: int = 0
    checkpoints: int = 0
    checkpoint_seconds: float = 0.0
    resumed: dict[str, float] | None = None

    def to_dict(self) -> dict[str, Any]:
        """Give the report as values that fit JSON.

        Returns
        -------
        dict

        Examples
        --------
        >>> with ws.job("generate") as job:
        ...     A = ws.poisson(100).persist()
        >>> job.report.to_dict()["retries"]
        0
        """
        return asdict(self)


class Job:
    """The work of one `with ws.job(name)` block, or of one command.

    Attributes
    ----------
    id : str
        What `hama jobs` lists, and `hama jobs --cancel` takes.
    name : str
        As it was given.
    report : JobReport
        Complete once the job has ended.

    Examples
    --------
    >>> with ws.job("nightly") as job:
    ...     print(job.name)
    nightly
    """

    def __init__(self, cluster: Cluster, name: str, reported: bool) -> None:
        self.id = new_token()[:JOB_DIGITS]
        self.name = name
        self.report = JobReport()
        self.origin: dict[str, Any] = {}  # the Airflow task that runs it, if any
        self._journal = cluster.journal
        self._reported = reported
        self._created = datetime.now(UTC)
        self._started = self._noted = time.monotonic()
        self._progress = Progress(name, None)
        self._curve: list[tuple[float, float, float | None]] = []  # seconds, iteration, residual
        self._record: Notes | None = None
        self._clusters: list[Cluster] = []
        self._task_cache: TaskCache | None = None
        self._cleanup = ExitStack()

    def describe(self) -> dict[str, Any]:
        """Internal: the job's record in the journal."""
        return {
            "id": self.id,
            "name": self.name,
            "driver": f"{socket.gethostname()}:{os.getpid()}",
            "started": self._created.isoformat(timespec="seconds"),
            "origin": self.origin,
            "curve": list(self._curve),
            **asdict(self._progress),
        }

    def advance(self, progress: Progress) -> None:
        """Internal: record progress, and tell the user's listener."""
        if "iteration" in progress.figures:
            self._add_to_curve(progress)
        elif progress.stage != self._progress.stage:
            self._curve = []
        self._progress = progress
        report(progress)
        self.poll()

    def _add_to_curve(self, progress: Progress) -> None:
        iteration, curve = progress.figures["iteration"], self._curve
        if progress.stage != self._progress.stage or (curve and iteration < curve[-1][1]):
            curve.clear()
        if len(curve) >= CURVE_POINTS:
            del curve[1::2]
        seconds = round(time.monotonic() - self._started, 3)
        curve.append((seconds, iteration, progress.figures.get("residual")))

    def poll(self) -> None:
        """Internal: while the driver waits, keeps the job's record fresh and heeds a cancel."""
        if self._task_cache:
            self._task_cache.poll()
        now = time.monotonic()
        if not self._journal or now - self._started < LISTED_AFTER_SECONDS:
            return
        try:
            if fresh := self._record is None:
                self._record = self._cleanup.enter_context(self._journal.running(self.id))
            if fresh or now - self._noted >= NOTE_SECONDS:
                self._record.put("job", self.describe())
                self._noted = now
            cancelled = "cancel" in self._record.read()
        except HamaError as error:  # the work itself may not need the store
            log.warning("`hama jobs` will not list this job: %s", error)
            self._journal = None
        else:
            if cancelled:
                raise Cancelled(f"job {self.id} was cancelled")

    def with_task_cache(self, kind: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """Internal: a vertex's function with the job's task cache, which the first `kind` names."""
        if not (kind and self._journal):
            return function
        self._task_cache = self._task_cache or TaskCache(self._journal, self.describe, kind)
        return self._task_cache.around(function)

    def at_end(self, callback: Callable[[], None]) -> None:
        """Internal: call this when the job ends."""
        self._cleanup.callback(callback)

    def _track(self, cluster: Cluster) -> None:
        # Backups need the scheduler's account too, but an embedded cluster has no second worker.
        if cluster not in self._clusters and (self._reported or not cluster.embedded):
            cluster.ask("track", job=self.id, client=cluster.client.id)
            self._clusters.append(cluster)

    def _end(self, failure: type[BaseException] | None, *_: object) -> None:
        with suppress(HamaError), self._cleanup:
            if cache := self._task_cache:
                cache.close(succeeded=failure is None)
                self.report.checkpoints += cache.stored
                if cache.taken:
                    self.report.resumed = {**(self.report.resumed or {}), "vertices": cache.taken}
            for cluster in self._clusters:
                for name, count, seconds, moved in cluster.ask("account", job=self.id):
                    stage = self.report.stages.setdefault(name, StageReport())
                    stage.vertices += count
                    stage.seconds = round(stage.seconds + seconds, 4)
                    self.report.bytes_moved += moved


@contextmanager
def job_on(cluster: Cluster, name: str, reported: bool = False) -> Iterator[Job]:
    """The job that is running in this thread, or else a new one that ends with the block."""
    with ExitStack() as stack:
        job = _current.get()
        if job is None:
            job = Job(cluster, name, reported)
            stack.push(job._end)
            stack.callback(_current.reset, _current.set(job))
            stack.callback(job_listener.reset, job_listener.set(job.advance))
        job._track(cluster)
        yield job
