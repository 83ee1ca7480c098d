"""Commands that start, show, stop and check the servers."""

import os
from typing import Annotated

import typer

from hama_ops.cli.options import Json, Locks, Scheduler, Store, WorkerTimeout
from hama_ops.cli.output import add_commands, show, table
from hama_ops.settings import log

Port = Annotated[
    int | None,
    typer.Option(min=0, max=65535, metavar="PORT", help="Default: the usual one if it is free."),
]


def register(app: typer.Typer) -> None:
    add_commands(app, up, status, down, doctor, compile)


def up(
    hbase: Annotated[bool, typer.Option("--hbase", help="Add HBase and ZooKeeper.")] = False,
    airflow: Annotated[bool | None, typer.Option(help="Default: if it is installed.")] = None,
    workers: Annotated[int | None, typer.Option(help="Default: one a core, up to 8.")] = None,
    scheduler_port: Port = None,
    dashboard_port: Port = None,
    airflow_port: Port = None,
    hbase_port: Port = None,
    zookeeper_port: Port = None,
    as_json: Json = False,
) -> None:
    """Start a Dask cluster, its dashboard and Airflow, on loopback. Later commands use them."""
    from hama_ops.stack import control

    control.up(
        hbase=hbase,
        airflow=airflow,
        workers=workers,
        scheduler_port=scheduler_port,
        dashboard_port=dashboard_port,
        airflow_port=airflow_port,
        hbase_port=hbase_port,
        zookeeper_port=zookeeper_port,
    )
    status(as_json)


def status(as_json: Json = False) -> None:
    """Show what `hama up` started, and its addresses."""
    from hama_ops.stack import control

    report = control.status()
    show(report if as_json else {k: v for k, v in report.items() if v}, as_json)
    for setting in ("scheduler", "store", "locks"):
        variable = f"HAMA_{setting.upper()}"
        if report[setting] and (os.environ.get(variable) or report[setting]) != report[setting]:
            log.warning("%s is set, so commands use %s instead", variable, os.environ[variable])
    if None in report["processes"].values():
        log.warning("a part of the stack has ended; `hama up` starts it again")
        raise typer.Exit(1)


def down(as_json: Json = False) -> None:
    """Stop what `hama up` started. Stored data stays."""
    from hama_ops.stack import control

    stopped = control.down()
    if as_json:
        show({"stopped": stopped}, as_json)
    else:
        print(f"stopped: {', '.join(stopped)}" if stopped else "nothing was running")
    if "hbase" in stopped:
        log.warning(
            "commands use the local store again; `hama up --hbase` brings HBase's data back"
        )


def doctor(
    store: Store = None,
    locks: Locks = None,
    scheduler: Scheduler = None,
    worker_timeout: WorkerTimeout = None,
    as_json: Json = False,
) -> None:
    """Check each setting, and say how to mend it."""
    from hama_ops.stack.doctor import examine

    findings = examine(store, locks, scheduler, worker_timeout)
    healthy = all(finding.result != "problem" for finding in findings)
    if as_json:
        show({"ok": healthy, "checks": [vars(finding) for finding in findings]}, as_json)
    else:
        table([[finding.result, finding.check, finding.detail] for finding in findings])
    if not healthy:
        raise typer.Exit(1)


def compile() -> None:
    """Compile the kernels of the usual jobs now, as in an image, so that no first run waits."""
    from hama_ops.stack.precompile import compile_kernels

    compile_kernels()
