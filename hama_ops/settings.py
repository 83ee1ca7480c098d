"""Where things are: the home folder, and the scheduler, store and locks to use."""

from __future__ import annotations

import fcntl
import json
import logging
import math
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from platformdirs import user_data_path

from hama_ops.errors import InputError, Unavailable, whole_number

log = logging.getLogger("hama_ops")
WORKER_TIMEOUT = 600.0


def home() -> Path:
    """The folder of the default store and of the stack's state."""
    return Path(os.environ.get("HAMA_HOME") or user_data_path("hama-ops")).expanduser().absolute()


def default_store() -> str:
    return str(home() / "store")


def stack_folder() -> Path:
    return home() / "stack"


def stack_credentials() -> Path:
    return stack_folder() / "credentials"


@dataclass(frozen=True)
class Settings:
    """What a workspace connects to. With no scheduler it starts a private cluster."""

    store: str
    locks: str | None = None
    scheduler: Any = None
    workers: int | None = None
    credentials: Path | None = None  # a folder with cert.pem and key.pem, for mutual TLS
    memory: int | str | None = None  # of each of the `workers`
    worker_timeout: float = WORKER_TIMEOUT  # seconds that a job may wait with nothing running


def resolve(
    store: str | os.PathLike[str] | None = None,
    scheduler: Any = None,
    locks: str | None = None,
    workers: int | None = None,
    memory: int | str | None = None,
    worker_timeout: float | str | None = None,
) -> Settings:
    """Fill in what the caller left out: from the environment, the stack, then the defaults."""
    timeout = resolve_worker_timeout(worker_timeout)
    if workers is not None:
        workers = whole_number("workers", workers, least=1)
        if scheduler is not None:
            raise InputError("workers starts a private cluster: give it or a scheduler, not both")
        return Settings(*resolve_store(store, locks), None, workers, None, memory, timeout)
    if memory is not None:
        raise InputError("memory limits the worker processes that `workers` starts: give both")
    store, locks = resolve_store(store, locks)
    scheduler, credentials = resolve_scheduler(scheduler)
    return Settings(store, locks, scheduler, credentials=credentials, worker_timeout=timeout)


def resolve_worker_timeout(given: float | str | None, default: float = WORKER_TIMEOUT) -> float:
    """Seconds, from a number, a timedelta, or text such as "90s", "2h" or "inf"."""
    from dask.utils import parse_timedelta  # slow to import, and `hama --help` has no need of it

    name = "worker_timeout"
    if given is None:
        name, given = "HAMA_WORKER_TIMEOUT", os.environ.get("HAMA_WORKER_TIMEOUT") or default
    with suppress(ValueError, TypeError, LookupError, AttributeError):
        seconds = math.inf if given in ("inf", math.inf) else parse_timedelta(given)
        if seconds > 0 and given is not True:
            return float(seconds)
    raise InputError(f"{name} must be a time above 0, such as 90s, 2h or inf, not {given!r}")


def resolve_store(
    store: str | os.PathLike[str] | None = None, locks: str | None = None
) -> tuple[str, str | None]:
    state = stack_state()
    addresses = state["addresses"]
    store = store or os.environ.get("HAMA_STORE")
    if not store:
        store = addresses.get("store") or default_store()
        # Turning to the local store unasked could give a job another matrix of the same name.
        if "store" in addresses and not _running(state, "hbase", "zookeeper"):
            raise Unavailable(
                f"the stack's store {store} has stopped; `hama up` starts it again, "
                "and `hama down` returns to the local store"
            )
        if "store" in addresses or _running(state, "scheduler"):
            log.warning("the stack is up; using the store %s", store)
    locks = locks or os.environ.get("HAMA_LOCKS") or None
    if locks is None and _same(store, addresses.get("store")):
        locks = addresses["locks"]
    return os.fspath(store), locks


def resolve_scheduler(scheduler: Any = None) -> tuple[Any, Path | None]:
    """The scheduler, or None for a private cluster, and the credentials for it."""
    state = stack_state()
    ours = state["addresses"].get("scheduler")
    if scheduler is None:
        scheduler = os.environ.get("HAMA_SCHEDULER") or None
    if scheduler is None and ours:
        if _running(state, "scheduler", "workers"):
            scheduler = ours
        else:
            log.warning(
                "the stack's cluster has stopped, so this job starts its own; see `hama up`"
            )
    if _same(scheduler, ours):
        return scheduler, stack_credentials()
    given = os.environ.get("HAMA_CREDENTIALS")
    if not given or not isinstance(scheduler, str):
        return scheduler, None
    return scheduler, credentials_in(given, "HAMA_CREDENTIALS")


def credentials_in(given: str, setting: str) -> Path:
    """The folder for mutual TLS that a setting names."""
    folder = Path(given).expanduser()
    if not all(os.access(folder / file, os.R_OK) for file in ("cert.pem", "key.pem")):
        raise InputError(f"{setting} ({folder}) must hold a readable cert.pem and key.pem")
    return folder


def stack_state() -> dict[str, Any]:
    """What `hama up` recorded. `addresses` appear only once their servers have answered."""
    path = stack_folder() / "state.json"
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {"addresses": {}, "processes": {}, "options": {}}
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot read the stack's state ({error}); mend or remove {path}"
        ) from error


def _running(state: dict[str, Any], *services: str) -> bool:
    """A server holds a lock beside its log for as long as it lives, which no reboot can fake."""
    for service in services:
        try:
            with Path(state["processes"][service]["log"]).with_suffix(".lock").open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            continue
        except (KeyError, FileNotFoundError):
            pass
        return False
    return True


def _same(given: Any, ours: str | None) -> bool:
    return isinstance(given, str) and given.replace("//localhost:", "//127.0.0.1:") == ours
