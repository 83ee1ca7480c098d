"""The scheduler's list of workers as our drivers see it, and the watch for frozen ones.

Heartbeats stop both when a worker is frozen and when a healthy kernel holds the GIL, so silence
alone proves nothing. After a short silence we ask a witness: the operating system if the worker is
on this machine, else its nanny, else its port.
"""

from __future__ import annotations

import asyncio
import pickle
import time
from contextlib import suppress
from typing import Any

import psutil
from distributed import Scheduler, SchedulerPlugin
from distributed.comm import get_address_host, get_address_host_port
from distributed.core import Status
from distributed.metrics import time as dask_time
from distributed.scheduler import WorkerState, heartbeat_interval
from tornado.ioloop import PeriodicCallback

SILENT_SECONDS = 2.0
WITNESS_SECONDS = 4.0
WATCH_SECONDS = 10.0  # after a driver's last question; other users' clusters are left alone


def is_local(address: str) -> bool:
    return address.startswith(("unix:", "inproc:")) or get_address_host(address) in (
        "127.0.0.1",
        "localhost",
    )


def is_stopped(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    except psutil.Error:
        return False


def _end_if_stopped(pid: int) -> bool:
    """Run by a nanny on its own worker, which it then starts again."""
    if stopped := is_stopped(pid):
        psutil.Process(pid).kill()
    return stopped


class Membership(SchedulerPlugin):
    name = "hama-membership"
    idempotent = True

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        self.scheduler = scheduler
        self.order = list(scheduler.workers)
        self.leaving: set[str] = set()  # about to retire
        self.asked = 0.0
        self.suspects: set[str] = set()
        scheduler.handlers.update(
            hama_workers=self.workers, hama_present=self.present, hama_sizes=self.sizes
        )
        watch = scheduler.periodic_callbacks["hama-frozen"] = PeriodicCallback(self._watch, 500)
        watch.start()

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        # A newcomer takes the place of one that left, so that the others keep their partitions.
        self.order = [address for address in self.order if address != worker]
        gone = [i for i, address in enumerate(self.order) if address not in scheduler.workers]
        place = gone[0] if gone else len(self.order)
        self.order[place : place + 1] = [worker]

    def workers(self) -> list[tuple[str, int, int]]:
        """Address, threads and memory limit of each worker that takes work."""
        self.asked = time.monotonic()
        return [
            (worker.address, worker.nthreads, worker.memory_limit or 0)
            for worker in map(self.scheduler.workers.get, self.order)
            if worker and worker.status in (Status.running, Status.paused)
            if worker.address not in self.leaving
        ]

    def present(self) -> list[str]:
        """Also the workers that are about to retire: they still serve their data."""
        return list(self.scheduler.workers)

    def sizes(self, keys: list[Any]) -> list[int | None]:
        """The bytes of each result; -1 if it is on its way, and None if it never will be."""
        tasks = map(self.scheduler.tasks.get, keys)
        return [
            None
            if task is None or task.state in ("erred", "released")
            else (task.get_nbytes() if task.state == "memory" else -1)
            for task in tasks
        ]

    async def _watch(self) -> None:
        if time.monotonic() - self.asked > WATCH_SECONDS:
            return
        workers = list(self.scheduler.workers.values())
        since = dask_time() - SILENT_SECONDS - heartbeat_interval(len(workers))
        silent = [worker for worker in workers if worker.last_seen < since]
        # Twice in a row, as the scheduler itself may have been held up.
        suspects = [worker for worker in silent if worker.address in self.suspects]
        self.suspects = {worker.address for worker in silent}
        verdicts = await asyncio.gather(*map(self._frozen, suspects))
        for worker, frozen in zip(suspects, verdicts, strict=True):
            if frozen and worker.last_seen < since:
                # "Expected", or Dask would blame the tasks that the worker was running.
                await self.scheduler.remove_worker(
                    worker.address, expected=True, stimulus_id=f"hama-frozen-{since}"
                )

    async def _frozen(self, worker: WorkerState) -> bool:
        with suppress(OSError):  # which includes TimeoutError: the machine is frozen or cut off
            async with asyncio.timeout(WITNESS_SECONDS):
                if worker.nanny:
                    answer = await self.scheduler.rpc(worker.nanny).run(
                        function=pickle.dumps(_end_if_stopped), args=pickle.dumps((worker.pid,))
                    )
                    return answer.get("result") is True
                if is_local(worker.address):
                    return is_stopped(worker.pid)
                _, writer = await asyncio.open_connection(*get_address_host_port(worker.address))
                writer.close()
                return False
        return True
