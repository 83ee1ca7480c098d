"""The scheduler of clusters that we start, with measures that a guest may not take."""

from __future__ import annotations

import asyncio
import os
import socket
import time
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import dask
from distributed import Scheduler
from distributed.active_memory_manager import ReduceReplicas

from hama_ops.runtime import internals
from hama_ops.runtime.release import PLUGIN

LEAVE_SECONDS = 15
SOCKET_TABLES = "/proc/net/tcp", "/proc/net/tcp6"


class OwnScheduler(Scheduler):
    started_by_hama = True  # so our plugin removes frozen workers, and manages workers' memory

    def __init__(self, **options: Any) -> None:
        # Dask would look this setting up under the name of the class.
        blocked = dask.config.get("distributed.scheduler.blocked-handlers")
        super().__init__(blocked_handlers=blocked, **options)

    def start_http_server(self, *arguments: Any, **named: Any) -> None:
        """The dashboard has no login, and its logs and tracebacks can show users' data."""
        super().start_http_server(*arguments, **named)
        internals.screen_http(self, _from_no_other_user)

    async def retire_workers(self, *arguments: Any, **named: Any) -> Any:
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


def _from_no_other_user(connection: socket.socket) -> bool:
    """False for a loopback connection from another account than ours or root. Only Linux tells."""
    tables = [table.read_text() for table in map(Path, SOCKET_TABLES) if table.exists()]
    rows = [line.split() for table in tables for line in table.splitlines()[1:]]
    with suppress(OSError):
        (host, port, *_), (_, own_port, *_) = connection.getpeername(), connection.getsockname()
        if not (rows and ip_address(host).is_loopback):
            return True
        owners = {
            int(row[7])
            for row in rows  # a closed socket has no inode, and is shown as root's
            if row[1].endswith(f":{port:04X}") and row[2].endswith(f":{own_port:04X}")
            if row[9] != "0"
        }
        return bool(owners) and owners <= {os.geteuid(), 0}
    return False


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
