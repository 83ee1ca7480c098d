"""Private clusters: a scheduler in this process, with one threaded worker or with processes.

The threaded cluster passes objects in memory. Whoever reaches a plain Dask port can run code on it,
so worker processes talk over Unix sockets in a private folder, or else over mutual TLS on loopback.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from tempfile import TemporaryDirectory
from typing import Any

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from distributed import Client, Scheduler, Security, SpecCluster, Worker
from distributed.comm.inproc import global_manager
from distributed.system import MEMORY_LIMIT

from hama_ops.errors import InputError
from hama_ops.runtime import unix
from hama_ops.runtime.processes import Processes

LOOPBACK = "127.0.0.1"
LEAST_MEMORY = 400 * 10**6  # Python and its libraries take half of this
# A dashboard address that names no host would listen on every interface.
HTTP = {"dashboard_address": f"{LOOPBACK}:0"}

_levels: list[int] = []  # of Dask's log: the last cluster to close restores the first


def config(dashboard: bool) -> dict[str, Any]:
    """Dask's settings for a private cluster."""
    # Nothing restarts a private worker, so one that paused for memory would wait for ever.
    chosen: dict[str, Any] = {
        "distributed.worker.memory.pause": False,
        "distributed.worker.http.routes": [],
        # Silence is no proof of death: a debugger or a long kernel would cost us the worker.
        "distributed.scheduler.worker-ttl": None,
    }
    if folder := dask.config.get("temporary-directory", None):
        chosen["temporary-directory"] = folder
    if not dashboard:
        chosen["distributed.scheduler.http.routes"] = []
        chosen["distributed.worker.profile.enabled"] = False
        # Nobody sees these measurements, and they would take 2% of a core.
        chosen["distributed.admin.tick.interval"] = "1s"
        chosen["distributed.admin.system-monitor.interval"] = "5s"
    return chosen


def start_threads(cleanup: ExitStack, dashboard: bool) -> Client:
    """One worker in this process, with a thread for each core."""
    # In-memory addresses start with an IP, which Dask would look up, with a warning when offline.
    global_manager._ip = global_manager._ip or LOOPBACK
    options = {"protocol": "inproc", "nthreads": CPU_COUNT, **HTTP}
    worker = {"cls": Worker, "options": options}
    return _start(cleanup, dashboard, {"protocol": "inproc"}, {0: worker}, None)


def start_processes(
    cleanup: ExitStack, dashboard: bool, count: int, memory: int | str | None
) -> Client:
    """`count` worker processes that share the cores and the memory, and end with this process."""
    limit = MEMORY_LIMIT // count if memory is None else _as_limit(memory)
    if within := dask.config.get("temporary-directory", None):
        os.makedirs(within, exist_ok=True)
    own = TemporaryDirectory(prefix="hama-", dir=within, ignore_cleanup_errors=True)
    folder = cleanup.enter_context(own)
    processes = cleanup.enter_context(closing(Processes(count)))
    if unix.usable(folder):
        where, security = {"protocol": "unix", "host": folder}, Security(require_encryption=False)
    else:
        where, security = {"protocol": "tls", "host": LOOPBACK}, Security.temporary()
    client = _start(cleanup, dashboard, where, {}, security)
    cleanup.callback(processes.close)  # first, or the scheduler would wait for them to leave
    options = {
        "scheduler_ip": client.scheduler.address,
        "security": security,
        "local_directory": folder,
        "nthreads": max(1, CPU_COUNT // count),
        "memory_limit": limit,
        **where,
        **HTTP,
    }
    running = client.cluster.scheduler.running
    processes.join((config(dashboard), options), lambda: {w.pid for w in running.copy()})
    return client


def _as_limit(memory: int | str) -> int:
    try:
        limit = parse_bytes(memory)
    except (ValueError, AttributeError) as error:
        raise InputError(f"memory must be a size such as 4GB, not {memory!r}") from error
    if limit < LEAST_MEMORY:
        raise InputError(
            f"a worker needs {LEAST_MEMORY // 10**6}MB of memory or more, not {memory}"
        )
    return limit


@contextmanager
def _quiet() -> Iterator[None]:
    """Errors reach the caller as exceptions, and the rest would only fill the user's own log."""
    logger = logging.getLogger("distributed")
    _levels.append(logger.level)
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(_levels.pop())


def _start(
    cleanup: ExitStack,
    dashboard: bool,
    options: dict[str, Any],
    workers: dict[int, Any],
    security: Security | None,
) -> Client:
    options = {**options, **HTTP, "port": 0, "dashboard": dashboard, "security": security}
    cleanup.enter_context(_quiet())
    with dask.config.set(config(dashboard)):
        cluster = SpecCluster(
            workers=workers,
            scheduler={"cls": Scheduler, "options": options},
            security=security,
            scheduler_sync_interval="1h",
        )
    cleanup.callback(cluster.close)
    # It never closes by itself, and each look at the clock would interrupt a kernel.
    scheduler: Any = cluster.scheduler
    for name in ("idle-timeout", "no-workers-timeout"):
        scheduler.loop.add_callback(scheduler.periodic_callbacks.pop(name).stop)
    return cleanup.enter_context(closing(Client(cluster, set_as_default=False)))
