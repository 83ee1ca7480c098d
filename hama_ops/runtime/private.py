"""Private clusters: a scheduler in this process, with one threaded worker or with processes.

The threaded cluster passes objects in memory. Whoever reaches a plain Dask port can run code on it,
so worker processes talk over Unix sockets in a private folder, or else over mutual TLS on loopback.
"""

from __future__ import annotations

import logging
import os
import pickle
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from tempfile import TemporaryDirectory
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, Scheduler, Security, SpecCluster, Worker
from distributed.comm.inproc import global_manager
from distributed.system import MEMORY_LIMIT

from hama_ops.errors import Unavailable
from hama_ops.runtime import unix

LOOPBACK = "127.0.0.1"
START_SECONDS = 120
# A dashboard address that names no host would listen on every interface.
HTTP = {"dashboard_address": f"{LOOPBACK}:0"}


def config(dashboard: bool) -> dict[str, Any]:
    """Dask's settings for a private cluster."""
    # Nothing restarts a private worker, so one that paused for memory would wait for ever.
    chosen: dict[str, Any] = {
        "distributed.worker.memory.pause": False,
        "distributed.worker.http.routes": [],
    }
    if not dashboard:
        chosen["distributed.scheduler.http.routes"] = []
        chosen["distributed.worker.profile.enabled"] = False
    return chosen


def start_threads(cleanup: ExitStack, dashboard: bool) -> Client:
    """One worker in this process, with a thread for each core."""
    # In-memory addresses start with an IP, which Dask would look up, with a warning when offline.
    global_manager._ip = global_manager._ip or LOOPBACK
    options = {"protocol": "inproc", "nthreads": CPU_COUNT, **HTTP}
    worker = {"cls": Worker, "options": options}
    return _start(cleanup, dashboard, {"protocol": "inproc"}, {0: worker}, None)


def start_processes(cleanup: ExitStack, dashboard: bool, count: int) -> Client:
    """`count` worker processes that share the cores and the memory, and end with this process."""
    folder = cleanup.enter_context(TemporaryDirectory(prefix="hama-", ignore_cleanup_errors=True))
    processes = [_spawn(cleanup) for _ in range(count)]  # they import while the scheduler starts
    if unix.usable(folder):
        where, security = {"protocol": "unix", "host": folder}, Security(require_encryption=False)
    else:
        where, security = {"protocol": "tls", "host": LOOPBACK}, Security.temporary()
    client = _start(cleanup, dashboard, where, {}, security)
    options = {
        "scheduler_ip": client.scheduler.address,
        "security": security,
        "local_directory": folder,
        **where,
        "nthreads": max(1, CPU_COUNT // count),
        "memory_limit": MEMORY_LIMIT // count,
        **HTTP,
    }
    for number, process in enumerate(processes):
        assert process.stdin
        # A pipe keeps the key out of the process list and off the disk.
        process.stdin.write(pickle.dumps((config(dashboard), {**options, "name": number})))
        process.stdin.flush()
    deadline = time.monotonic() + START_SECONDS
    while len(client.nthreads()) < count:
        if any(p.poll() is not None for p in processes) or time.monotonic() > deadline:
            raise Unavailable(f"could not start {count} worker processes")
        time.sleep(0.02)
    return client


def _start(
    cleanup: ExitStack,
    dashboard: bool,
    options: dict[str, Any],
    workers: dict[int, Any],
    security: Security | None,
) -> Client:
    options = {**options, **HTTP, "port": 0, "dashboard": dashboard, "security": security}
    with dask.config.set(config(dashboard)):
        cluster = SpecCluster(
            workers=workers,
            scheduler={"cls": Scheduler, "options": options},
            security=security,
            silence_logs=logging.CRITICAL,  # errors reach the caller as exceptions
        )
    cleanup.callback(cluster.close)
    return cleanup.enter_context(closing(Client(cluster, set_as_default=False)))


def _spawn(cleanup: ExitStack) -> subprocess.Popen[bytes]:
    # Unlike multiprocessing, a module of our own never runs the caller's script again.
    # Its own session keeps Ctrl-C for the driver, which ends the workers in order.
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "hama_ops.runtime.worker_process"],
        stdin=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(os.path.abspath(p) for p in sys.path)},
        start_new_session=True,
    )
    cleanup.callback(_stop, process)
    return process


def _stop(process: subprocess.Popen[bytes]) -> None:
    try:
        process.communicate(timeout=2)  # closes the pipe, which is the signal to leave
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
