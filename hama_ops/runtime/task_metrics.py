"""The scheduler's account of each job: time and traffic by stage, and which vertices straggle.

A backup goes to the vertex with the longest time left, on the fastest idle worker, and only if it
should finish sooner: clearly so, unless the worker has proved slow (LATE: Zaharia et al., 2008).
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from distributed.metrics import time as dask_time
from distributed.scheduler import TaskState, WorkerState

from hama_ops.runtime.internals import fast_tasks
from hama_ops.runtime.membership import Membership

JOB_DIGITS = 12  # a key is ("STAGE-TOKEN", index), and the token starts with the job's id
TOKEN_DIGITS = 32
GAIN = 1.5
LEAST_GAIN_SECONDS = 0.3


@dataclass
class _Stage:
    moved: int = 0
    count: dict[str, int] = field(default_factory=lambda: defaultdict(int))  # by worker
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def mean(self, worker: str) -> float | None:
        return self.seconds[worker] / self.count[worker] if worker in self.count else None

    def expected(self, worker: str) -> float:
        return self.mean(worker) or sum(self.seconds.values()) / max(1, sum(self.count.values()))

    def is_slower(self, worker: str, other: str) -> bool:
        own, others = self.mean(worker) or 0, self.mean(other)
        return others is not None and own > GAIN * others + LEAST_GAIN_SECONDS


@dataclass
class _Job:
    client: str
    stages: dict[str, _Stage] = field(default_factory=dict)
    holders: dict[Any, set[str]] = field(default_factory=dict)  # of each input, as last seen
    sent: dict[Any, float] = field(default_factory=dict)  # when each vertex went to its worker
    moving_seconds: float = 0.0

    @property
    def bandwidth(self) -> float:
        moved = sum(stage.moved for stage in self.stages.values())
        return moved / self.moving_seconds if self.moving_seconds > 0 else 0


def _parts(key: Any) -> tuple[str, str]:
    """The stage and the job of one of our keys."""
    name = key[0] if isinstance(key, tuple) and key and isinstance(key[0], str) else ""
    return name[: -TOKEN_DIGITS - 1], name[-TOKEN_DIGITS:][:JOB_DIGITS]


def job_of(key: Any) -> str:
    return _parts(key)[1]


class TaskMetrics:
    def __init__(self, members: Membership) -> None:
        self.members = members
        self.scheduler = members.scheduler
        self.jobs: dict[str, _Job] = {}

    def track(self, job: str, client: str) -> None:
        self.jobs[job] = _Job(client)

    def account(self, job: str) -> list[tuple[str, int, float, int]]:
        """End the account: vertices, their seconds and the bytes moved to them, by stage."""
        return [
            (name, sum(stage.count.values()), sum(stage.seconds.values()), stage.moved)
            for name, stage in self.jobs.pop(job, _Job("")).stages.items()
        ]

    def remove_client(self, client: str) -> None:
        self.jobs = {name: job for name, job in self.jobs.items() if job.client != client}

    def transition(self, task: TaskState, start: str, details: dict[str, Any]) -> None:
        key, finish = task.key, task.state
        name, job_id = _parts(key)
        if not (job := self.jobs.get(job_id)):
            return
        job.sent.pop(key, None)
        if finish == "processing":
            job.sent[key] = dask_time()
            for source in task.dependencies:
                job.holders.setdefault(source.key, {w.address for w in source.who_has or ()})
        elif start == "processing" and finish == "memory":
            stage, worker = job.stages.setdefault(name, _Stage()), details["worker"]
            stage.count[worker] += 1
            for span in details.get("startstops", ()):
                if span["action"] == "compute":
                    stage.seconds[worker] += span["stop"] - span["start"]
                elif span["action"] == "transfer":
                    job.moving_seconds += span["stop"] - span["start"]
            for source in task.dependencies:
                if worker not in (holders := job.holders.setdefault(source.key, {worker})):
                    holders.add(worker)
                    stage.moved += source.get_nbytes()

    def stragglers(self, job: str, backed: list[Any]) -> list[tuple[Any, str, str]]:
        """Vertices not yet `backed` that deserve a backup: key, slow worker, and fast worker."""
        account = self.jobs.get(job, _Job(""))
        usable = (w for w in self.scheduler.running if w.address in self.members.usable)
        idle = [worker for worker in usable if len(worker.processing) < worker.nthreads]
        late = [
            (left, task)
            for worker in (self.scheduler.workers.values() if idle else ())
            for left, task in _time_left(worker, account)
            # A fast task cuts up a large result, and must stay beside it.
            if task.key not in backed and _parts(task.key)[0] not in fast_tasks
        ]
        # The scheduler's own figure starts at 100 MB/s, and learns slowly.
        bandwidth = max(account.bandwidth, self.scheduler.bandwidth)
        chosen = []
        for left, task in sorted(late, key=lambda pair: -pair[0]):
            stage = account.stages.get(_parts(task.key)[0], _Stage())
            others = [worker for worker in idle if worker is not task.processing_on]
            costs = {w: stage.expected(w.address) + _absent(task, w) / bandwidth for w in others}
            best = min(costs, key=costs.__getitem__, default=None)
            if not (best and task.processing_on):
                continue
            slow = stage.is_slower(task.processing_on.address, best.address)
            if left > (costs[best] if slow else GAIN * costs[best] + LEAST_GAIN_SECONDS):
                chosen.append((task.key, task.processing_on.address, best.address))
                idle.remove(best)
        return chosen


def _absent(task: TaskState, worker: WorkerState) -> int:
    """The bytes of the task's inputs that the worker would have to fetch."""
    return sum(s.get_nbytes() for s in task.dependencies if worker not in (s.who_has or ()))


def _time_left(worker: WorkerState, job: _Job) -> list[tuple[float, TaskState]]:
    """For the job's vertices on a worker, in the order in which it will finish them."""
    queue = sorted(worker.processing, key=lambda t: (t not in worker.executing, t.priority))
    estimates, ahead = [], 0.0
    for task in (task for task in queue if task.key in job.sent):
        stage = job.stages.get(_parts(task.key)[0])
        left = stage.expected(worker.address) if stage else 0.0
        if task in worker.executing:
            if not stage:
                continue  # the first of its stage: nothing says that it is slow
            elapsed = worker.executing[task] + dask_time() - worker.last_seen
            left = abs(left - elapsed)  # one that is overdue may take as long again
        elif not ahead and not worker.executing.keys() & worker.processing:
            # The scheduler sees nothing running there, so a cancelled task holds the thread.
            ahead = max(0.0, worker.last_seen - job.sent[task.key])
        estimates.append((ahead + left, task))
        ahead += left / worker.nthreads
    return estimates
