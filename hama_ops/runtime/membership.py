"""On the scheduler: which workers our jobs may use, and keeping our tasks to those.

A worker that cannot unpickle a task exits, so none gets one of ours before it has imported the
package. Each task is submitted for one worker. Once it has gone there, or cannot, its restriction
becomes the shared set of all usable workers, within which Dask steals and recomputes as usual.
"""

from __future__ import annotations

import asyncio
import pkgutil
import time
from collections.abc import Mapping
from typing import Any

from distributed import Scheduler
from distributed.core import Status
from distributed.scheduler import TaskState

from hama_ops.runtime import internals

NOBODY = "inproc://hama-ops/0/0"  # no worker's address; Dask takes an empty restriction for none
CHECK_SECONDS = 60  # for a worker to import the package, before a new workspace goes on without it
SILENT = "does not answer"
PAUSED = "has paused for lack of memory (add memory, or set hama.manage-memory)"


class Membership:
    def __init__(self, scheduler: Scheduler, name: str, version: str | None) -> None:
        self.scheduler = scheduler
        self.fit: set[str] = set()  # workers that have our release
        self.unfit: dict[str, str] = {}  # with the reason
        self.left_out: dict[str, str] = {}  # for now, with the reason
        self.unreachable: set[str] = set()  # left out, and their data counts as lost
        self.silent: set[str] = set()
        self.leaving: set[str] = set()  # about to retire
        self.usable = {NOBODY}
        self._name = name
        self._version = version
        self._order: list[str] = []
        self._checks: dict[str, asyncio.Task[None]] = {}
        self._ever_fit = self._requeuing = False
        self._last_loss = -float("inf")
        for worker in scheduler.workers:
            self.add_worker(worker)

    def close(self) -> None:
        for check in self._checks.values():
            check.cancel()
        self.usable.clear()  # tasks that outlive us may run anywhere
        self.usable = {NOBODY}
        self.fit.clear()

    def is_ours(self, task: TaskState) -> bool:
        return self._name in (task.annotations or ())

    def mark(self, task: TaskState) -> Mapping[str, bool]:
        """What the driver said of a task: whether it is `pinned`, and of a `small` graph."""
        return (task.annotations or {}).get(self._name, {})

    def add_worker(self, worker: str) -> None:
        # A newcomer takes the place of one that left, so that the others keep their partitions.
        self._order = [address for address in self._order if address != worker]
        gone = [i for i, address in enumerate(self._order) if address not in self.scheduler.workers]
        place = gone[0] if gone else len(self._order)
        self._order[place : place + 1] = [worker]
        if self._version is None:
            self._admit(worker)
        else:
            self._checks[worker] = asyncio.create_task(self._check(worker))

    def remove_worker(self, worker: str) -> None:
        if check := self._checks.pop(worker, None):
            check.cancel()
        if worker in self.fit:
            self._last_loss = time.monotonic()
        self.fit.discard(worker)
        self.unfit.pop(worker, None)
        self.exclude(self.left_out, self.unreachable)

    async def _check(self, worker: str) -> None:
        """Only the standard library is sent, and a thread keeps the worker's heartbeat going."""

        async def resolve(name: str) -> Any:
            call = asyncio.to_thread, pkgutil.resolve_name, name
            return await internals.run_at(self.scheduler, worker, *call)

        while worker in self.scheduler.workers:
            try:
                await resolve("hama_ops.api:__name__")
                version = await resolve("hama_ops.runtime.release:VERSION")
            except OSError:
                self.unfit[worker] = "cannot be reached by the scheduler"
                await asyncio.sleep(1)
                continue
            except Exception as error:
                self.unfit[worker] = f"cannot import hama-ops {self._version} ({error})"
            else:
                self.unfit[worker] = f"has hama-ops {version}, not {self._version}"
                if version == self._version:
                    self._admit(worker)
            break
        del self._checks[worker]

    async def check_all(self) -> None:
        """For a new workspace: the package may have been installed since the last look."""
        for worker in self.unfit.keys() - self._checks.keys():
            del self.unfit[worker]
            self._checks[worker] = asyncio.create_task(self._check(worker))
        deadline = time.monotonic() + CHECK_SECONDS
        while self._checks.keys() - self.unfit.keys() - self.silent and time.monotonic() < deadline:
            await asyncio.sleep(0.005)

    def _admit(self, worker: str) -> None:
        self.unfit.pop(worker, None)
        self.fit.add(worker)
        self._ever_fit = True
        self.exclude(self.left_out, self.unreachable)

    def exclude(self, reasons: Mapping[str, str], unreachable: set[str]) -> None:
        """Leave out just these workers from now on."""
        if unreachable - self.unreachable:
            self._last_loss = time.monotonic()
        self.left_out = {worker: why for worker, why in reasons.items() if worker in self.fit}
        self.unreachable = unreachable & self.fit
        usable = {NOBODY, *self.fit} - self.left_out.keys()
        gone, new = self.usable - usable, usable - self.usable
        self.usable ^= gone | new  # in place: tasks share the set
        for task in self.scheduler.tasks.values() if gone else ():
            if task.state == "waiting" and self.is_ours(task):
                self.transition(task)
        if new:
            self._requeue_soon()

    def transition(self, task: TaskState) -> None:
        if task.worker_restrictions is self.usable or self.mark(task).get("pinned"):
            return
        wanted = (task.worker_restrictions or set()) - {NOBODY}
        if task.state != "waiting" or not wanted & self.usable:
            task.worker_restrictions = self.usable
        if task.state == "no-worker":
            self._requeue_soon()

    def _requeue_soon(self) -> None:
        def requeue() -> None:
            self._requeuing = False
            internals.requeue(self.scheduler, self.is_ours, f"{self._name}-{time.time()}")

        if not self._requeuing:  # later, as a transition may be under way
            self._requeuing = True
            asyncio.get_running_loop().call_soon(requeue)

    def willing(self) -> list[str]:
        """The workers that take our work, in a fixed order."""
        return [
            address
            for address in self._order
            if address in self.usable and address not in self.leaving
            if self.scheduler.workers[address].status in (Status.running, Status.paused)
        ]

    def workers(self) -> dict[str, Any]:
        """Address, threads and memory limit of each willing worker, and why others are not."""
        states = map(self.scheduler.workers.__getitem__, self.willing())
        return {
            "willing": [(w.address, w.nthreads, w.memory_limit or 0) for w in states],
            "unfit": self.unfit,
            "absence": self.absence(),
            "hopeless": bool(self.unfit) and not (self._ever_fit or self._checks),
        }

    def absence(self) -> str:
        """Why there is no worker, if there is none."""
        reasons = dict.fromkeys(self._checks, "is importing hama-ops") | self.unfit | self.left_out
        return describe(reasons) or "the cluster has no workers"

    def awaited(self) -> set[str]:
        """The workers that have a task of ours, or for which one waits while they are paused."""
        workers, unplaced = self.scheduler.workers, self._unplaced()
        busy = {address for address, w in workers.items() if any(map(self.is_ours, w.processing))}
        wanted = {id(task.worker_restrictions): task.worker_restrictions for task in unplaced}
        return busy.union(*filter(None, wanted.values()))

    def _unplaced(self) -> list[TaskState]:
        return list(filter(self.is_ours, self.scheduler.unrunnable))

    def blocked(self) -> dict[TaskState, str]:
        """Our results and tasks that depend on a worker that is left out, with that worker."""
        found: dict[TaskState, str] = {}
        for address in self.left_out:
            worker = self.scheduler.workers[address]
            held = worker.has_what if address in self.unreachable else ()
            stack = [t for t in (*worker.processing, *held) if self.is_ours(t) or not t.run_spec]
            stack += (t for t in self._unplaced() if address in (t.worker_restrictions or ()))
            while stack:
                if (task := stack.pop()) not in found:
                    found[task] = address
                    copies = task.who_has or ()
                    stack += (t for t in task.waiters or () if t.processing_on not in copies)
        return found

    def sizes(self, keys: list[Any]) -> list[int | None]:
        """The bytes of each result; -1 if it is on its way, and None if it never will be."""
        blocked = self.blocked()
        return [
            None
            if task is None or task.state in ("erred", "released") or task in blocked
            else (task.get_nbytes() if task.state == "memory" else -1)
            for task in map(self.scheduler.tasks.get, keys)
        ]

    def disturbed(self, seconds: float, workers: list[str], keys: list[Any]) -> tuple[bool, str]:
        """Of a transfer to these workers, or of these results, that began so long ago: whether it
        may never end, and else what holds it up."""
        if (
            time.monotonic() - self._last_loss < seconds
            or not self.usable.issuperset(workers)
            or any(size is None or size < 0 for size in self.sizes(keys))
        ):
            return True, ""
        holders = {w.address for key in keys for w in self.scheduler.tasks[key].who_has or ()}
        paused = [w for w in workers if self.scheduler.workers[w].status == Status.paused]
        silent = self.silent & {*workers, *holders}
        return False, describe(dict.fromkeys(paused, PAUSED) | dict.fromkeys(silent, SILENT))


def describe(reasons: Mapping[str, str], most: int = 5) -> str:
    """Names workers with what ails them."""
    named = [f"worker {address} {reason}" for address, reason in sorted(reasons.items())]
    rest = [f"and {len(named) - most} more"] if len(named) > most else []
    return "; ".join(named[:most] + rest)
