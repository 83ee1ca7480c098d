"""Finds an Airflow connection, and refuses a place where results would not last."""

import os
from pathlib import Path
from typing import Any

from airflow.sdk import Connection, conf
from airflow.sdk.exceptions import AirflowNotFoundException, ErrorType

from hama_ops.errors import HamaError, InputError, Unavailable


def find_connection(conn_id: str) -> Connection | None:
    """None only if every secrets backend, and Airflow's API, answers that it has no such id.

    Airflow says "not found" also when one of them fails, so each is then asked directly.
    """
    from airflow.sdk.execution_time.supervisor import ensure_secrets_backend_loaded

    try:
        return Connection.get(conn_id)
    except AirflowNotFoundException:
        pass
    for backend in ensure_secrets_backend_loaded():
        try:
            if _holds(backend, conn_id):
                return Connection.get(conn_id)
        except Exception as error:
            # The error's text may quote the connection, and the catalog's pages show this message.
            raise Unavailable(
                f"cannot tell whether there is a connection {conn_id!r}: "
                f"{type(backend).__name__} failed with {type(error).__name__}"
            ) from error
    return None


def _holds(backend: Any, conn_id: str) -> bool:
    from airflow.sdk.exceptions import AirflowRuntimeError
    from airflow.sdk.execution_time import task_runner
    from airflow.sdk.execution_time.comms import ErrorResponse, GetConnection
    from airflow.sdk.execution_time.secrets import ExecutionAPISecretsBackend

    if not isinstance(backend, ExecutionAPISecretsBackend):
        return backend.get_connection(conn_id=conn_id) is not None
    # This backend gives None for every failure of the API, so the request is made here.
    answer = task_runner.SUPERVISOR_COMMS.send(GetConnection(conn_id=conn_id))
    if isinstance(answer, ErrorResponse) and answer.error != ErrorType.CONNECTION_NOT_FOUND:
        raise AirflowRuntimeError(answer)
    return not isinstance(answer, ErrorResponse)


def require_one_machine() -> None:
    """The default store is a folder of this machine, so every task must run here, and it stay."""
    executor = conf.get("core", "executor")
    in_pod = os.environ.get("KUBERNETES_SERVICE_HOST") or _in_task_pod()
    if in_pod or not all(name.strip().endswith("LocalExecutor") for name in executor.split(",")):
        raise HamaError(
            f"no store is named, and {'in a pod' if in_pod else f'under {executor}'} other tasks "
            "would not find the default one: set Store in the connection, or HAMA_STORE"
        )


def require_lasting(place: str) -> None:
    """Refuse a folder or a file on the own disk of a pod that is removed when its task ends."""
    if _in_task_pod() and "://" not in place.removeprefix("file://"):
        path = Path(place.removeprefix("file://")).expanduser().resolve()
        existing = next(each for each in (path, *path.parents) if each.exists())
        if existing.stat().st_dev == Path("/").stat().st_dev:
            raise InputError(f"{path} would end with this task's pod: put it on a shared volume")


def _in_task_pod() -> bool:
    return bool(os.environ.get("AIRFLOW_IS_K8S_EXECUTOR_POD"))
