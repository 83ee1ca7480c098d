"""A scheduler, or a group of workers, as a process of its own: for `hama up` and for containers.

Both use mutual TLS. Each worker has a nanny, which starts it again when it dies.
"""

from __future__ import annotations

import argparse
import asyncio
import os
import signal
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import dask
from cryptography import x509
from dask.system import CPU_COUNT
from distributed import Nanny, Security, rpc
from distributed.system import MEMORY_LIMIT

from hama_ops.runtime import local_cluster
from hama_ops.runtime.dialling import security_from
from hama_ops.runtime.own_scheduler import OwnScheduler

SCHEDULER_SECONDS = 120  # how long workers wait for a scheduler that is not there
RENEW_BEFORE = timedelta(days=30)  # a certificate ends; Dask's last a year


def make_credentials(folder: Path) -> None:
    """A key and its certificate that only this user can read, unless valid ones are there."""
    key, certificate = folder / "key.pem", folder / "cert.pem"
    if key.exists() and certificate.exists():
        end = x509.load_pem_x509_certificate(certificate.read_bytes()).not_valid_after_utc
        if end - datetime.now(UTC) > RENEW_BEFORE:
            return
    folder.mkdir(0o700, parents=True, exist_ok=True)
    certificate.unlink(missing_ok=True)  # written last, so it never stands beside another's key
    made = Security.temporary()
    for path, text in (key, made.tls_client_key), (certificate, made.tls_ca_file):
        path.unlink(missing_ok=True)
        path.touch(0o600)
        path.write_text(text)


def worker_count(address: str, credentials: Path) -> int | None:
    """None if the scheduler does not answer."""

    async def ask() -> int:
        arguments = security_from(credentials).get_connection_args("client")
        async with rpc(address, connection_args=arguments, timeout=1) as scheduler:
            return len(await scheduler.ncores_running())

    try:
        return asyncio.run(asyncio.wait_for(ask(), 5))
    except OSError:
        return None


async def _serve(options: argparse.Namespace) -> None:
    common: dict[str, Any] = {"protocol": "tls", "security": security_from(options.credentials)}
    servers: list[Any]
    if options.role == "scheduler":
        dashboard = f"{options.dashboard_host}:{options.dashboard_port}"
        where = {"host": options.host, "port": options.port, "dashboard_address": dashboard}
        servers = [OwnScheduler(**common, **where, dashboard=True)]
    else:
        shares = {
            "nthreads": options.threads or max(1, CPU_COUNT // options.count),
            "memory_limit": MEMORY_LIMIT // options.count,
        }
        where = {"host": options.host, "death_timeout": SCHEDULER_SECONDS, **local_cluster.HTTP}
        servers = [
            Nanny(options.scheduler, **common, **shares, **where) for _ in range(options.count)
        ]
    async with AsyncExitStack() as running:
        await asyncio.gather(*map(running.enter_async_context, servers))
        finished = asyncio.ensure_future(_finished(servers))
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, finished.cancel)
        await asyncio.wait([finished])


async def _finished(servers: list[Any]) -> None:
    for server in servers:
        await server.finished()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--credentials", type=Path, default=os.environ.get("HAMA_CREDENTIALS"))
    roles = parser.add_subparsers(dest="role", required=True)
    roles.add_parser("credentials", help="make the key and the certificate")
    scheduler = roles.add_parser("scheduler")
    scheduler.add_argument("--host", default=local_cluster.LOOPBACK)
    scheduler.add_argument("--port", type=int, default=8786)
    scheduler.add_argument("--dashboard-host", default=local_cluster.LOOPBACK)
    scheduler.add_argument("--dashboard-port", type=int, default=8787)
    workers = roles.add_parser("workers")
    workers.add_argument("scheduler")
    workers.add_argument("--host", help="default: the address that leads to the scheduler")
    workers.add_argument("--count", type=int, default=1)
    workers.add_argument("--threads", type=int, help="of each; default: its share of the cores")
    roles.add_parser("check", help="exit with 0 if it answers").add_argument("scheduler")
    options = parser.parse_args()
    if options.credentials is None:
        parser.error("give --credentials, or set HAMA_CREDENTIALS")
    if options.role == "credentials":
        make_credentials(options.credentials)
    elif options.role == "check":
        parser.exit(worker_count(options.scheduler, options.credentials) is None)
    else:
        # Dask's low trim threshold would make every block fault its pages in afresh.
        untrimmed = {"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}
        config = local_cluster.config(dashboard=True) | untrimmed
        del config["distributed.worker.memory.pause"]  # better paused than killed by the nanny
        dask.config.set(config)
        asyncio.run(_serve(options))


if __name__ == "__main__":
    main()
