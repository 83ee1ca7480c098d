"""The scheduler of clusters that we start, with measures that a guest may not take."""

from __future__ import annotations

import asyncio
import time
from typing import Any

from distributed import Scheduler
from distributed.active_memory_manager import ReduceReplicas

from hama_ops.runtime.release import PLUGIN

LEAVE_SECONDS = 15


class OwnScheduler(Scheduler):
    started_by_hama = True  # so our plugin removes frozen workers, and manages workers' memory

    async def retire_workers(self, *arguments: Any, **named: Any) -> Any:  # type: ignore[override]
        """Dask closes a retiring worker under its running tasks, so let its gangs leave first."""
        plugin: Any = self.plugins.get(PLUGIN)
        if not plugin:
            return await super().retire_workers(*arguments, **named)
        names = [*(named.get("workers") or ()), *(named.get("names") or ())]
        leaving = {self.aliases.get(name, name) for name in names}
        plugin.members.leaving |= leaving
        try:
            deadline = time.monotonic() + LEAVE_SECONDS
            while time.monotonic() < deadline and plugin.gangs.use(leaving):
                await asyncio.sleep(0.05)
            return await super().retire_workers(*arguments, **named)
        finally:
            plugin.members.leaving -= leaving


class KeepSpareReplica(ReduceReplicas):
    """Keeps a second copy of each result while one of our vertices reads it.

    Dask trims a result to as many copies as it has readers, and the copy that it drops is then the
    original. A worker that died would take with it all that it was only reading.
    """

    def run(self) -> Any:
        for drop in super().run():
            _, dropped = self.manager.pending.get(drop.ts, ((), ()))
            copies = len(drop.ts.who_has or ()) - len(dropped)
            readers = drop.ts.waiters or ()
            if copies > 2 or not any(PLUGIN in (task.annotations or ()) for task in readers):
                yield drop
