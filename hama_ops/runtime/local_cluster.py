"""Private clusters: a scheduler in this process, with one threaded worker or with processes.

The threaded cluster passes objects in memory. Whoever reaches a plain Dask port can run code on it,
so worker processes talk over Unix sockets in a private folder, or else over mutual TLS on loopback.
"""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from distributed import Client, Scheduler, Security, SpecCluster, Worker
from distributed.system import MEMORY_LIMIT

from hama_ops.errors import InputError
from hama_ops.runtime import internals
from hama_ops.runtime.internals import unix
from hama_ops.runtime.own_scheduler import KeepSpareReplica, OwnScheduler
from hama_ops.runtime.processes import Processes
from hama_ops.storage.scratch import scratch_folder

LOOPBACK = "127.0.0.1"
LEAST_MEMORY = 400 * 10**6  # Python and its libraries take half of this
# A dashboard address that names no host would listen on every interface.
HTTP = {"dashboard_address": f"{LOOPBACK}:0"}


def config(dashboard: bool) -> dict[str, Any]:
    """Dask's settings for a private cluster."""
    # Nothing restarts a private worker, so one that paused for memory would wait for ever.
    chosen: dict[str, Any] = {
        "distributed.worker.memory.pause": False,
        "distributed.worker.http.routes": [],
        # Silence is no proof of death: a debugger or a long kernel would cost us the worker.
        "distributed.scheduler.worker-ttl": None,
        "distributed.scheduler.active-memory-manager.policies": [
            {"class": f"{KeepSpareReplica.__module__}.{KeepSpareReplica.__name__}"}
        ],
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
    internals.name_inproc_host(LOOPBACK)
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
    folder = cleanup.enter_context(scratch_folder(within))
    processes = cleanup.enter_context(closing(Processes(count)))
    if unix.usable(folder):
        unix.register()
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
def _unlogged(threads: set[threading.Thread]) -> Iterator[None]:
    """Drop what Dask logs in a private cluster's own thread, and nothing else.

    Errors reach the caller as exceptions, and the rest would only fill the user's own log.
    """

    def heard(_: logging.LogRecord) -> bool:
        return threading.current_thread() not in threads

    # The first is made, and used, only while a scheduler with a dashboard starts.
    names = ["distributed.http.proxy", *logging.root.manager.loggerDict]
    with ExitStack() as undo:
        for logger in (logging.getLogger(n) for n in names if n.startswith("distributed")):
            logger.addFilter(heard)
            undo.callback(logger.removeFilter, heard)
        yield


def _start(
    cleanup: ExitStack,
    dashboard: bool,
    options: dict[str, Any],
    workers: dict[int, Any],
    security: Security | None,
) -> Client:
    options = {**options, **HTTP, "port": 0, "dashboard": dashboard, "security": security}
    threads: set[threading.Thread] = set()

    def scheduler(**options: Any) -> Scheduler:
        threads.add(threading.current_thread())  # the cluster's event loop
        return OwnScheduler(**options)

    cleanup.enter_context(_unlogged(threads))
    with dask.config.set(config(dashboard)):
        cluster = SpecCluster(
            workers=workers,
            scheduler={"cls": scheduler, "options": options},
            security=security,
            scheduler_sync_interval="1h",
        )
    cleanup.callback(cluster.close)
    for _ in (cluster.scheduler, *workers):  # the collections are the user's, in any thread
        cleanup.enter_context(internals.without_gc_diagnosis())
    # It never closes by itself, and each look at the clock would interrupt a kernel.
    internals.stop_idle_checks(cluster.scheduler)
    return cleanup.enter_context(closing(Client(cluster, set_as_default=False)))
