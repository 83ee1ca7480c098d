"""Our one plugin of the scheduler. It comes with the first workspace and goes with the last.

It adds a handler under its own name, and changes only what concerns our own tasks.
"""

from __future__ import annotations

import inspect
import socket
from contextlib import ExitStack
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from tornado.ioloop import PeriodicCallback

from hama_ops.runtime import internals
from hama_ops.runtime.gang_scheduler import GangScheduler
from hama_ops.runtime.membership import Membership
from hama_ops.runtime.release import PLUGIN, VERSION
from hama_ops.runtime.task_metrics import TaskMetrics
from hama_ops.runtime.watchdog import Watchdog

TICK_SECONDS = 0.5


class HamaPlugin(SchedulerPlugin):
    idempotent = True

    def __init__(self, workspace: str, client: str, private: bool) -> None:
        self.name = PLUGIN  # the driver's, whichever release the scheduler has
        self.version = None if private else VERSION  # that workers must prove to have
        # The first is known from the start, as its driver may be killed before it attaches.
        self.workspaces = {workspace: client}

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        self.scheduler = scheduler
        self.own: bool = getattr(scheduler, "started_by_hama", False)
        self.members = members = Membership(scheduler, self.name, self.version)
        self.watchdog = watchdog = Watchdog(members, evicts=self.own)
        self.gangs = gangs = GangScheduler(members)
        self.metrics = metrics = TaskMetrics(members)
        operations = (
            *(self.attach, self.detach, self.survey),
            *(members.workers, members.sizes, members.disturbed),
            *(watchdog.check, watchdog.leave_out, watchdog.links.cuts, watchdog.links.avoid_cuts),
            *(gangs.form, gangs.admit, gangs.meet, gangs.keep),
            *(gangs.alive, gangs.end, gangs.ended),
            *(metrics.track, metrics.account, metrics.stragglers),
        )
        self._operations: dict[str, Any] = {method.__name__: method for method in operations}
        self._installed = undo = ExitStack()
        undo.enter_context(internals.handling(scheduler.handlers, self.name, self._answer))
        undo.callback(members.close)
        undo.callback(gangs.close)
        timer = PeriodicCallback(self._tick, TICK_SECONDS * 1000)
        timer.start()
        undo.callback(timer.stop)

    async def close(self) -> None:
        self._installed.close()

    async def _answer(self, operation: str, **arguments: Any) -> list[Any]:
        """In a list, because a scheduler answers None where it has no such handler."""
        answer = self._operations[operation](**arguments)
        return [await answer if inspect.isawaitable(answer) else answer]

    async def attach(self, workspace: str, client: str) -> tuple[bool, str]:
        """Whether we started this scheduler, and its host's name."""
        self.workspaces[workspace] = client
        await self.members.check_all()
        return self.own, socket.gethostname()

    def detach(self, workspace: str) -> bool:
        """Whether the plugin stays."""
        self.workspaces.pop(workspace, None)
        self._leave_if_unused()
        return self.name in (*self.scheduler.plugins, *self.scheduler.handlers)

    def survey(self) -> dict[str, Any]:
        """For `hama doctor`."""
        return {
            "version": VERSION,
            "workspaces": len(self.workspaces),
            "unfit": self.members.unfit,
            "troubles": self.watchdog.survey(),
            "without_nanny": [w.address for w in self.scheduler.workers.values() if not w.nanny],
        }

    def _leave_if_unused(self) -> None:
        registered = self.scheduler.plugins.get(self.name) is self  # unless its owner removed us
        if not (registered and self.scheduler.clients.keys() & self.workspaces.values()):
            self._installed.close()
            if registered:
                self.scheduler.remove_plugin(self.name)

    async def _tick(self) -> None:
        self._leave_if_unused()
        await self.watchdog.look()

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        self.workspaces = {name: of for name, of in self.workspaces.items() if of != client}
        self.gangs.remove_client(client)
        self.metrics.remove_client(client)
        self._leave_if_unused()

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self.members.add_worker(worker)

    def remove_worker(self, scheduler: Scheduler, worker: str, **kwargs: Any) -> None:
        self.members.remove_worker(worker)
        self.gangs.remove_worker(worker)

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        task = self.scheduler.tasks.get(key)
        if not (task and self.members.is_ours(task)):
            return
        self.members.transition(task)
        self.metrics.transition(task, start, kwargs)
        if finish in ("memory", "erred"):
            self.gangs.finished(key)
            self.watchdog.finished(kwargs.get("worker"))
        if self.members.mark(task).get("small"):
            internals.flush_news(self.scheduler, task)
