"""The services of the stack. To add one, give `services` its entry and `PORTS` its ports."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from hama_ops.settings import default_store, stack_credentials, stack_folder
from hama_ops.stack.airflow import PARTS, USER, Airflow
from hama_ops.stack.hbase import HBase
from hama_ops.stack.processes import LOOPBACK, Process, inherited_environment, require_free
from hama_ops.stack.zookeeper import ZooKeeper

# The usual port of each option. 0 stands for any.
PORTS = {
    "scheduler_port": 8786,
    "dashboard_port": 8787,
    "airflow_port": 8080,
    "hbase_port": 9090,
    "zookeeper_port": 2181,
    "hbase_inner_port": 0,
}


@dataclass(frozen=True)
class Service:
    name: str
    start: Callable[[], Process]
    answers: Callable[[], bool]
    options: tuple[str, ...] = ()  # those that are fixed while it runs
    addresses: dict[str, str] = field(default_factory=dict)
    follows: str | None = None  # it is started afresh whenever that one is
    grace: float = 10  # seconds in which to end in good order
    prepare: Callable[[], None] = lambda: None  # at every `up`, even if it is running


def services(options: dict[str, Any]) -> list[Service]:
    """In starting order."""
    found = []
    if options.get("hbase"):
        folder = stack_folder()
        found += zookeeper_services(ZooKeeper(folder / "zookeeper", options["zookeeper_port"]))
        ports = options["hbase_port"], options["hbase_inner_port"]
        found += hbase_services(HBase(folder / "hbase", *ports))
    found += _dask_services(options)
    if options.get("airflow"):
        addresses = {k: v for service in found for k, v in service.addresses.items()}
        found += _airflow_services(options["airflow_port"], addresses)
    return found


def zookeeper_services(server: ZooKeeper) -> list[Service]:
    addresses = {"locks": server.url}
    return [Service("zookeeper", server.start, server.answers, ("zookeeper_port",), addresses)]


def hbase_services(server: HBase) -> list[Service]:
    return [
        Service("hbase", server.start_server, server.answers, ("hbase_inner_port",), grace=120),
        Service(
            "gateway",
            server.start_gateway,
            server.answers,
            ("hbase_port",),
            {"store": server.url},
            follows="hbase",
        ),
    ]


def _airflow_services(port: int, stack: dict[str, str]) -> list[Service]:
    server = Airflow(stack_folder() / "airflow", port)
    # The store that commands in this environment use, so that both see the same names.
    store = os.environ.get("HAMA_STORE") or stack.get("store") or default_store()
    locks = stack["locks"] if store == stack.get("store") else None
    fields = {
        "store": store if "://" in store else os.path.abspath(os.path.expanduser(store)),
        "locks": os.environ.get("HAMA_LOCKS") or locks,
        "tls_folder": str(stack_credentials()),
        "dashboard": stack["dashboard"],
    }
    first, *others = PARTS
    login = {"airflow_user": USER, "airflow_password_file": str(server.password_file)}
    return [
        Service(
            first,
            partial(server.start, first),
            server.answers,
            ("airflow_port",),
            {"airflow": server.url, **login},
            prepare=partial(server.prepare, stack["scheduler"], fields),
        ),
        *(
            Service(part, partial(server.start, part), lambda: True, follows=first)
            for part in others
        ),
    ]


def _dask_services(options: dict[str, Any]) -> list[Service]:
    from hama_ops.runtime import daemons

    port, dashboard, count = (options[k] for k in ("scheduler_port", "dashboard_port", "workers"))
    address, credentials = f"tls://{LOOPBACK}:{port}", stack_credentials()

    def start(name: str, role: str, *arguments: object) -> Process:
        command = [sys.executable, "-P", "-m", daemons.__name__, "--credentials", credentials, role]
        command += [*arguments, "--host", LOOPBACK]
        log = stack_folder() / "dask" / f"{role}.log"
        return Process.start(name, list(map(str, command)), log, env=inherited_environment())

    def scheduler() -> Process:
        require_free(port, "the scheduler")
        require_free(dashboard, "the dashboard")
        daemons.make_credentials(credentials)
        return start("the scheduler", "scheduler", "--port", port, "--dashboard-port", dashboard)

    return [
        Service(
            "scheduler",
            scheduler,
            lambda: daemons.worker_count(address, credentials) is not None,
            ("scheduler_port", "dashboard_port"),
            {"scheduler": address, "dashboard": f"http://{LOOPBACK}:{dashboard}/status"},
        ),
        Service(
            "workers",
            lambda: start("the group of workers", "workers", address, "--count", count),
            lambda: (daemons.worker_count(address, credentials) or 0) >= count,
            ("workers",),
            follows="scheduler",
        ),
    ]
