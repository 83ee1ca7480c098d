"""`hama doctor`: tries each setting for real, and says how to mend what fails."""

from __future__ import annotations

import shutil
import uuid
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hama_ops.errors import HamaError, InputError, Unavailable
from hama_ops.runtime.cluster import Cluster
from hama_ops.settings import (
    Settings,
    resolve_scheduler,
    resolve_store,
    resolve_worker_timeout,
    stack_state,
)
from hama_ops.stack import cluster_checks, control, java
from hama_ops.stack.processes import is_free
from hama_ops.stack.services import PORTS
from hama_ops.storage import Blocks, open_catalog
from hama_ops.storage.local import LocalStore

WORKER_SECONDS = 20  # unless the user allows another time


@dataclass(frozen=True)
class Finding:
    check: str
    result: str  # "ok"; "problem"; or "note", for what need not stop a job
    detail: str


def examine(
    store: str | None, locks: str | None, scheduler: str | None, worker_timeout: str | None = None
) -> list[Finding]:
    timeout = resolve_worker_timeout(worker_timeout, WORKER_SECONDS)
    findings = []

    def check(name: str, test: Callable[[], str], failure: str = "problem") -> bool:
        try:
            findings.append(Finding(name, "ok", test()))
        except HamaError as error:
            findings.append(Finding(name, failure, str(error)))
        return findings[-1].result == "ok"

    def on_cluster(test: Callable[..., str], failure: str = "problem") -> bool:
        return check(test.__name__, partial(test, trial.cluster), failure)

    with ExitStack() as cleanup:
        trial = _Trial(cleanup)
        check("stack", _stack)
        writable = check("store", lambda: trial.write(store, locks))
        if check("scheduler", lambda: trial.connect(scheduler, timeout)) and trial.cluster:
            on_cluster(cluster_checks.plugin)
            present = on_cluster(cluster_checks.workers)
            on_cluster(cluster_checks.package)
            if present and on_cluster(cluster_checks.versions):
                # Workers that others keep busy would also make these trials fail.
                failure = "problem" if on_cluster(cluster_checks.health, "note") else "note"
                if on_cluster(cluster_checks.links):  # or the trials would leave a worker out
                    on_cluster(cluster_checks.code, failure)
                    on_cluster(cluster_checks.loops, failure)
                on_cluster(cluster_checks.recovery, "note")
                shared = writable and check("shared store", trial.share)
                if shared and isinstance(trial.blocks.store, LocalStore):
                    check("shared locks", trial.contend)
            on_cluster(cluster_checks.cleanup)
    check("java", java.java, "note")
    check("jars", _jars, "note")
    check("ports", _ports, "note")
    return findings


class _Trial:
    """The checks that build on each other."""

    blocks: Blocks

    def __init__(self, cleanup: ExitStack) -> None:
        self.cleanup = cleanup
        self.cluster: Cluster | None = None

    def write(self, store: str | None, locks: str | None) -> str:
        """Take a lock and open a draft, which is never published."""
        catalog = self.cleanup.enter_context(open_catalog(*resolve_store(store, locks)))
        draft = self.cleanup.enter_context(catalog.journal.running(f"doctor {uuid.uuid4().hex}"))
        self.blocks = Blocks(catalog.store, draft.object_id, "a trial")
        return f"{catalog.url} can be written, with locks in {catalog.locks.url}"

    def connect(self, scheduler: str | None, worker_timeout: float) -> str:
        address, credentials = resolve_scheduler(scheduler)
        if address is None:
            return "none is set, so each job starts a private cluster"
        settings = Settings(
            "", scheduler=address, credentials=credentials, worker_timeout=worker_timeout
        )
        self.cluster = self.cleanup.enter_context(closing(Cluster(settings)))
        return f"{address} answers"

    def share(self) -> str:
        assert self.cluster
        try:
            seen = self.cluster.everywhere(self.blocks.visible)
        except ModuleNotFoundError as error:
            raise InputError(
                f"a worker lacks {error.name}; install the hbase extra there"
            ) from None
        if not all(seen):
            raise InputError(
                f"{seen.count(False)} of {len(seen)} workers cannot see {self.blocks.store.url}; "
                "mount the folder at the same path everywhere, or use HBase"
            )
        return "every worker sees the store"

    def contend(self) -> str:
        """Only a folder needs this: ZooKeeper's locks are the same from wherever it is reached."""
        assert self.cluster
        seen = self.cluster.everywhere(_is_locked, self.blocks.store.url, self.blocks.object_id)
        if not all(seen):
            raise InputError(
                f"{seen.count(False)} of {len(seen)} workers could take a lock that is held in "
                f"{self.blocks.store.url}, so `hama gc` on their machines would remove what is in "
                "use; mount the folder with shared locks, or use HBase"
            )
        return "every worker sees a lock that is held here"


def _is_locked(folder: str, key: str) -> bool:
    lease = LocalStore(Path(folder)).locks.acquire(key, shared=False, timeout=0)
    if lease:
        lease.release()
    return lease is None


def _stack() -> str:
    status = control.status()
    if dead := [name for name, pid in status["processes"].items() if pid is None]:
        raise Unavailable(
            f"not running: {', '.join(dead)}; run `hama up`, and see the logs in {status['folder']}"
        )
    return status["state"]


def _jars() -> str:
    if java.jars_folder().is_dir():
        return str(java.jars_folder())
    if shutil.which("mvn") is None:
        raise InputError("`hama up --hbase` needs Maven to fetch HBase; install it")
    return "Maven will fetch them at the first `hama up --hbase`"


def _ports() -> str:
    ours = " ".join(f"{address}/" for address in stack_state()["addresses"].values())
    taken = [
        f"{port} (--{option.replace('_', '-')})"
        for option, port in PORTS.items()
        if port and f":{port}/" not in ours and not is_free(port)
    ]
    if taken:
        raise InputError(
            f"taken by another program: {', '.join(taken)}; `hama up` will pick others, "
            "or you can choose with those options"
        )
    return "no other program has the usual ports"
