"""Keeps a second copy of each result while one of our vertices reads it.

Dask trims a result to as many copies as it has readers, and the copy that it drops is then the
original. A worker that died would take with it all that it was only reading.
"""

from __future__ import annotations

from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.active_memory_manager import ReduceReplicas

from hama_ops.runtime.task_metrics import TaskMetrics


class _SparingOne(ReduceReplicas):
    def run(self) -> Any:
        tally: Any = self.manager.scheduler.plugins.get(
            TaskMetrics.name
        )  # an owner may have removed it
        for drop in super().run():
            _, dropped = self.manager.pending.get(drop.ts, ((), ()))
            copies = len(drop.ts.who_has or ()) - len(dropped)
            readers = (drop.ts.waiters if tally else None) or ()
            if copies > 2 or not any(tally.tracks(task.key) for task in readers):
                yield drop


class Replication(SchedulerPlugin):
    name = "hama-copies"
    idempotent = True

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        manager = scheduler.extensions["amm"]
        # A cluster whose owner chose other policies keeps them.
        for policy in [policy for policy in manager.policies if type(policy) is ReduceReplicas]:
            manager.policies.remove(policy)
            manager.add_policy(_SparingOne())
