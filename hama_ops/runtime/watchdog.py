"""On the scheduler: finds workers that hold our jobs up, and jobs for which nothing happens.

Such a worker is left out of our jobs while it lasts, if another can take its work. Only on a
cluster that we started is a frozen one removed.

Heartbeats stop both when a worker is frozen and when a healthy kernel holds the GIL. A witness
tells which: the operating system if the worker is on this machine, else its nanny. Without one,
the work that we give up may have been healthy, so each such loss doubles our patience.
"""

from __future__ import annotations

import asyncio
import time
from collections import Counter

from distributed.comm import get_address_host
from distributed.core import Status
from distributed.metrics import time as dask_time
from distributed.scheduler import WorkerState

from hama_ops.runtime import internals
from hama_ops.runtime.cut_links import CutLinks
from hama_ops.runtime.membership import PAUSED, SILENT, Membership, describe
from hama_ops.runtime.processes import is_stopped
from hama_ops.runtime.task_metrics import job_of

SILENT_SECONDS = 2.0
WITNESS_SECONDS = 4.0
LINK_SECONDS = 3.0  # of a stall, before the worker's links are tried
REMEMBER_SECONDS = 600.0  # how long patience stays doubled, and a cut-off worker stays out

FROZEN = "is frozen"
BUSY = "is busy with other clients' tasks"
STALLED = "starts none of its tasks, and may be cut off from their inputs"
PATIENCE = {FROZEN: 0.0, SILENT: 4.0, BUSY: 3.0, PAUSED: 10.0, STALLED: 60.0}  # seconds


def is_local(address: str) -> bool:
    if address.startswith(("unix:", "inproc:")):
        return True
    return get_address_host(address) in ("127.0.0.1", "localhost")


class Watchdog:
    def __init__(self, members: Membership, evicts: bool) -> None:
        self.links = CutLinks(members, self.leave_out)
        self._troubles: dict[str, str] = {}  # by worker
        self._next_try = 0.0  # of stalled workers' links
        self._members = members
        self._scheduler = members.scheduler
        self._evicts = evicts
        self._since: dict[str, float] = {}  # of each trouble
        self._banned: dict[str, tuple[str, float]] = {}  # why, and when
        self._given_up: list[tuple[str, str, float]] = []  # worker, trouble and time
        self._awaited: set[str] = set()
        self._moved = time.monotonic()
        self._standstill = ""  # its reason

    def finished(self, worker: str | None) -> None:
        self._moved = time.monotonic()
        if worker not in self._members.silent:
            self._since.pop(worker or "", None)

    def check(self, job: str) -> tuple[str, float, str]:
        """Which loss the job must recover from, if any; how long nothing of ours has run; why."""
        members = self._members
        lost = {
            worker: members.left_out[worker]
            for task, worker in members.blocked().items()
            if task.state != "memory" and job_of(task.key) == job
        }
        still = time.monotonic() - self._moved if self._standstill else 0.0
        return describe(lost), still, self._standstill

    def survey(self) -> dict[str, str]:
        """Any worker seems stalled for a moment, so that counts only once it is left out."""
        return {
            w: why for w, why in self._troubles.items() if why != STALLED
        } | self._members.left_out

    def leave_out(self, worker: str, reason: str) -> None:
        """Do without a worker and its data for some minutes, unless it is the last."""
        self._banned[worker] = reason, time.monotonic()
        self._judge()

    async def look(self) -> None:
        members, began = self._members, time.monotonic()
        workers = list(self._scheduler.workers.values())
        heard = dask_time() - SILENT_SECONDS - internals.heartbeat_interval(len(workers))
        silent = {worker.address for worker in workers if worker.last_seen < heard}
        # Twice in a row, as the scheduler itself may have been held up.
        suspects = [worker for worker in workers if worker.address in silent & members.silent]
        members.silent = silent
        verdicts = await asyncio.gather(*map(self._is_frozen, suspects))
        frozen = {
            w: found for w, found in zip(suspects, verdicts, strict=True) if w.last_seen < heard
        }
        for worker in frozen:
            if frozen[worker] and self._evicts:
                # "Expected", or Dask would blame the tasks that the worker was running.
                await self._scheduler.remove_worker(
                    worker.address, expected=True, stimulus_id=f"hama-frozen-{heard}"
                )
        self._awaited = members.awaited()
        troubles = {
            worker.address: trouble
            for worker in workers
            if worker.address in members.fit and (trouble := self._trouble(worker, frozen))
        }
        self._since = {
            worker: self._since.get(worker, began) if self._troubles.get(worker) == why else began
            for worker, why in troubles.items()
        }
        self._troubles = troubles
        self._try_links(began)
        self._judge()
        self._standstill = self._why_nothing_runs()
        if not self._standstill:
            self._moved = time.monotonic()

    def _try_links(self, now: float) -> None:
        """A worker may be stalled because Dask cannot fetch its inputs."""
        stalled = [w for w, why in self._troubles.items() if why == STALLED]
        suspects = {w for w in stalled if now - self._since[w] > LINK_SECONDS} - self._banned.keys()
        if suspects and now >= self._next_try:
            self._next_try = now + 5 * LINK_SECONDS
            self._trying = asyncio.create_task(self.links.avoid_cuts(suspects))

    async def _is_frozen(self, worker: WorkerState) -> bool | None:
        """None if there is no witness."""
        if is_local(worker.address) and not (self._evicts and worker.nanny):
            return is_stopped(worker.pid)
        if not (worker.nanny and worker.address in self._members.fit):
            return None
        try:
            async with asyncio.timeout(WITNESS_SECONDS):
                call = is_stopped, worker.pid, self._evicts
                return await internals.run_at(self._scheduler, worker.nanny, *call)
        except OSError:  # or a timeout. Our own nannies are in reach, unless their host is lost.
            return self._evicts or None
        except Exception:  # its owner does not allow `run`
            return None

    def _trouble(self, worker: WorkerState, frozen: dict[WorkerState, bool | None]) -> str | None:
        is_ours = self._members.is_ours
        if worker in frozen:
            our_kernel = worker.processing and all(map(is_ours, worker.processing))
            if frozen[worker] is False and our_kernel:
                return None
            return FROZEN if frozen[worker] else SILENT
        if any(map(is_ours, worker.executing)):
            return None
        if worker.status == Status.paused:
            return PAUSED
        if len(worker.executing.keys() - worker.long_running) >= worker.nthreads:
            return BUSY
        return STALLED if worker.address in self._awaited else None

    def _judge(self) -> None:
        members, now = self._members, time.monotonic()

        def remembered(worker: str, when: float) -> bool:
            return worker in members.fit and now - when < REMEMBER_SECONDS

        self._banned = {w: ban for w, ban in self._banned.items() if remembered(w, ban[1])}
        self._given_up = [entry for entry in self._given_up if remembered(entry[0], entry[2])]
        troubles = {w: why for w, why in self._troubles.items() if w in members.fit}
        able = {worker for worker in members.fit if troubles.get(worker) in (None, STALLED)}
        # Workers that were given up together are one loss.
        losses = Counter(why for why, _ in {entry[1:] for entry in self._given_up})
        patience = {why: seconds * 2 ** losses[why] for why, seconds in PATIENCE.items() if seconds}
        out: dict[str, str] = {}
        for worker, why in ({w: why for w, (why, _) in self._banned.items()} | troubles).items():
            patient = now - self._since.get(worker, now) < patience.get(why, 0)
            known = worker in self._banned or members.left_out.get(worker) == why
            if why == FROZEN or ((known or not patient) and able - {worker, *out}):
                out[worker] = why
                if not known and worker in self._awaited:
                    self._given_up.append((worker, why, now))
                if not known and why == STALLED:  # with its tasks gone, it would seem well at once
                    self._banned[worker] = why, now
        serving = {w for w, why in out.items() if why in (BUSY, PAUSED) and w not in self._banned}
        members.exclude(out, out.keys() - serving)

    def _why_nothing_runs(self) -> str:
        if not (willing := self._members.willing()):
            return self._members.absence()
        if assigned := self._awaited.intersection(willing):
            held_up = {w: self._troubles[w] for w in assigned if w in self._troubles}
            return describe(held_up) if len(held_up) == len(assigned) else ""
        # The job may be waiting for a user's own dask.array.
        busy = any(worker.executing for worker in self._scheduler.workers.values())
        return "" if busy else "none of the job's tasks has reached a worker"
