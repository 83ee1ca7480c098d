"""Gang scheduling, which Dask lacks, on the scheduler.

Two gangs could each take one of two workers and wait for the other for ever. So a gang holds a
lease on all its workers for an epoch, granted in arrival order. This module also introduces a
gang's members to each other, and ends the gang when its driver or one of its workers goes.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from hama_ops.runtime import internals
from hama_ops.runtime.membership import Membership

SUBMIT_SECONDS = 60  # a driver that holds a lease this long without using it is taken for frozen


@dataclass
class _Gang:
    client: str
    workers: list[str]
    listeners: dict[str, str] = field(default_factory=dict)  # worker -> address of its links
    met: asyncio.Event = field(default_factory=asyncio.Event)
    admitted: asyncio.Event = field(default_factory=asyncio.Event)
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    needs: list[Any] = field(default_factory=list)  # keys of this epoch's inputs
    running: set[Any] = field(default_factory=set)  # keys of this epoch's unfinished tasks
    bar_name: str = ""  # in the dashboard's Progress panel
    set_bar: Callable[[int, int], None] = lambda done, total: None
    cleanup: ExitStack = field(default_factory=ExitStack)


class GangScheduler:
    def __init__(self, members: Membership) -> None:
        self.members = members
        self.scheduler = members.scheduler
        self.gangs: dict[str, _Gang] = {}
        self.queue: list[str] = []  # holders of leases and waiters, in arrival order

    def close(self) -> None:
        for gang in list(self.gangs):
            self.end(gang)

    def use(self, workers: set[str]) -> bool:
        return any(workers.intersection(gang.workers) for gang in self.gangs.values())

    def form(self, gang: str, client: str, workers: list[str]) -> bool:
        """Whether all the workers still take work."""
        willing = {*self.members.willing()} >= {*workers}
        if willing and client in self.scheduler.clients:
            self.gangs[gang] = _Gang(client, list(workers))
        return willing

    async def admit(
        self, gang: str, keys: list[Any], needs: list[Any], bar: tuple[str, int, int] | None = None
    ) -> bool:
        """Wait for the lease of one epoch. False if the gang has ended.

        `bar` is a name, with how much of the loop is done and of how much, for the dashboard.
        """
        if not (entry := self.gangs.get(gang)):
            return False
        if bar:
            self._show(entry, *bar)
        self._release(gang)
        entry.running, entry.needs = set(keys), []
        entry.admitted.clear()
        self.queue.append(gang)
        self._grant()
        await entry.admitted.wait()
        asyncio.get_running_loop().call_later(SUBMIT_SECONDS, self._expire, gang, keys[0])
        # A member that waited for an input could hold the very thread that must compute it.
        entry.needs = list(needs)
        if not self._supplied(entry):
            self.end(gang)
        return self.alive(gang)

    async def meet(self, gang: str, worker: str, listener: str) -> list[str] | None:
        """Wait for all members, and give each the others' addresses. None if the gang has ended."""
        if not (entry := self.gangs.get(gang)):
            return None
        entry.listeners[worker] = listener
        if len(entry.listeners) == len(entry.workers):
            entry.met.set()
        await entry.met.wait()
        return [entry.listeners[w] for w in entry.workers] if self.alive(gang) else None

    def keep(self, gang: str, worker: str, sizes: list[tuple[Any, int]]) -> bool:
        """Hand a member's results to the driver as plain data, which no task could recompute.
        False if the gang has ended."""
        nbytes = dict(sizes)
        if entry := self.gangs.get(gang):
            who_has = {key: [worker] for key in nbytes}
            self.scheduler.update_data(who_has=who_has, nbytes=nbytes, client=entry.client)
        return bool(entry)

    def alive(self, gang: str) -> bool:
        return gang in self.gangs

    async def ended(self, gang: str) -> None:
        """Each member waits here, so that workers need no handler of ours to hear of the end."""
        if entry := self.gangs.get(gang):
            await entry.ended.wait()

    def end(self, gang: str) -> None:
        """Free the lease, wake whoever waits, and have the members drop what they hold."""
        if not (entry := self.gangs.pop(gang, None)):
            return
        entry.admitted.set()
        entry.met.set()
        entry.ended.set()
        entry.cleanup.close()
        self._release(gang)

    def finished(self, key: Any) -> None:
        for gang in self.queue:
            running = self.gangs[gang].running
            if key in running:
                running.remove(key)
                if not running:
                    self._release(gang)
                return

    def remove_client(self, client: str) -> None:
        for gang in [name for name, entry in self.gangs.items() if entry.client == client]:
            self.end(gang)

    def remove_worker(self, worker: str) -> None:
        for gang in [name for name, entry in self.gangs.items() if worker in entry.workers]:
            self.end(gang)
        for gang in [name for name in self.queue if not self._supplied(self.gangs[name])]:
            self.end(gang)

    def _show(self, entry: _Gang, name: str, done: int, total: int) -> None:
        if name != entry.bar_name:
            entry.cleanup.close()
            bar = internals.progress_bar(self.scheduler, name)
            entry.bar_name, entry.set_bar = name, entry.cleanup.enter_context(bar)
        entry.set_bar(done, total)

    def _supplied(self, entry: _Gang) -> bool:
        tasks = map(self.scheduler.tasks.get, entry.needs)
        return all(task and task.state == "memory" for task in tasks)

    def _release(self, gang: str) -> None:
        self.queue = [other for other in self.queue if other != gang]
        self._grant()

    def _grant(self) -> None:
        claimed: set[str] = set()
        for gang in self.queue:
            entry = self.gangs[gang]
            if claimed.isdisjoint(entry.workers):
                entry.admitted.set()
            claimed.update(entry.workers)

    def _expire(self, gang: str, key: Any) -> None:
        entry = self.gangs.get(gang)
        if entry and key in entry.running and key not in self.scheduler.tasks:
            self.end(gang)
