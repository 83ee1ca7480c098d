"""`hama up`, `status` and `down`. The state file names every process from the moment it starts."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import Any

from filelock import FileLock

from hama_ops.errors import InputError, whole_number
from hama_ops.settings import default_store, stack_folder, stack_state
from hama_ops.stack import airflow
from hama_ops.stack.processes import Process, free_ports, is_free
from hama_ops.stack.services import PORTS, Service, services
from hama_ops.storage.disk import explained, write_file

START_SECONDS = 300
MOST_WORKERS = 256


def up(**given: Any) -> None:
    """Start what is not running, and wait for it. On failure, stop what this call started.

    The options are `hbase`, `airflow`, `workers` and those of `PORTS`. None keeps the present or
    usual value.
    """
    given = {name: value for name, value in given.items() if value is not None}
    if whole_number("workers", given.get("workers", 1), least=1) > MOST_WORKERS:
        raise InputError(f"workers can be at most {MOST_WORKERS}")
    if given.get("airflow") and not airflow.installed():
        raise InputError('Airflow is not installed; run `pip install ".[airflow]"`')
    with _alone(), ExitStack() as undo:
        state = stack_state()
        running = {name: p for name, p in _processes(state).items() if p.alive()}
        state["options"] = _options(state, running, given)
        wanted = services(state["options"])
        undo.callback(_record, stack_state())
        for name, process in reversed(_processes(state).items()):
            unwanted = name not in {service.name for service in wanted}
            if unwanted or name not in running:  # a dead one may have left children
                process.stop(state["graces"][name])
            if unwanted:
                del state["processes"][name]
        for service in wanted:
            if service.follows and service.follows not in running and service.name in running:
                running.pop(service.name).stop(service.grace)
        for service in wanted:
            service.prepare()
            if service.name not in running:
                running[service.name] = process = service.start()
                undo.callback(process.stop, service.grace)
                _note(state, service, process)
        for service in wanted:
            _wait(service, running, wanted)
        state["addresses"] = {k: v for service in wanted for k, v in service.addresses.items()}
        _record(state)
        undo.pop_all()


def down() -> list[str]:
    """End the recorded processes, last first, and name those that were running. Data stays."""
    stopped: list[str] = []
    if not stack_folder().is_dir():
        return stopped
    with _alone():
        state = stack_state()
        for name, process in reversed(_processes(state).items()):
            if process.alive():
                stopped.append(name)
            process.stop(state["graces"][name])
        (stack_folder() / "state.json").unlink(missing_ok=True)
    return stopped


def status() -> dict[str, Any]:
    """The stack's state, and the address of each service that is running."""
    state = stack_state()
    processes = _processes(state)
    dead = [name for name, process in processes.items() if not process.alive()]
    if len(dead) == len(processes):
        condition = "stopped" if dead else "down"
    else:
        condition = "partly up" if dead or not state["addresses"] else "up"
    report = {"state": condition, "scheduler": None, "dashboard": None, "airflow": None}
    report |= {"store": os.environ.get("HAMA_STORE") or default_store(), "locks": None}
    report |= state["addresses"]
    if "scheduler" in dead:
        report |= {"scheduler": None, "dashboard": None}
    if "airflow" in dead:
        report["airflow"] = None
    return {
        **report,
        "processes": {name: None if name in dead else p.pid for name, p in processes.items()},
        "folder": str(stack_folder()),
    }


def _options(
    state: dict[str, Any], running: dict[str, Process], given: dict[str, Any]
) -> dict[str, Any]:
    before = state["options"]
    fixed = {key for name in running for key in state["fixes"][name]} & before.keys()
    for key in fixed:
        if given.get(key) not in (None, 0, before[key]):
            raise InputError(
                f"the stack is up with --{key.replace('_', '-')} {before[key]}; "
                "run `hama down` first"
            )
    options = {"workers": min(os.cpu_count() or 1, 8), **PORTS, **before, **given}
    options["hbase"] = bool(given.get("hbase") or before.get("hbase"))
    options["airflow"] = options.get("airflow", True) and airflow.installed()
    chosen = [given[key] for key in PORTS if given.get(key)]
    if len(set(chosen)) < len(chosen):
        raise InputError("each service needs a port of its own")
    for key, spare in zip(PORTS, free_ports(len(PORTS)), strict=True):
        port = options[key]
        if key in fixed:
            options[key] = before[key]
        elif not given.get(key) and (port == 0 or port in chosen or not is_free(port)):
            options[key] = spare
    return options


def _wait(service: Service, running: dict[str, Process], wanted: list[Service]) -> None:
    def answers() -> bool:
        for other in wanted:  # one that has failed may be the reason why this one is silent
            running[other.name].require_alive()
        return service.answers()

    running[service.name].wait_until(answers, START_SECONDS)


def _note(state: dict[str, Any], service: Service, process: Process) -> None:
    state["processes"][service.name] = asdict(process)
    state.setdefault("graces", {})[service.name] = service.grace
    state.setdefault("fixes", {})[service.name] = service.options
    _record(state)


def _processes(state: dict[str, Any]) -> dict[str, Process]:
    return {name: Process(**fields) for name, fields in state["processes"].items()}


def _record(state: dict[str, Any]) -> None:
    write_file(stack_folder() / "state.json", [json.dumps(state, indent=1).encode()])


@contextmanager
def _alone() -> Iterator[None]:
    with explained(stack_folder()):
        stack_folder().mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(stack_folder() / "control.lock"):
            yield
