"""The driver's view of a Dask cluster: place data, submit tasks, wait, fetch."""

from __future__ import annotations

import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
from dask.task_spec import Task, TaskRef
from distributed import Client, Future, KilledWorker, Security, wait
from distributed.comm import CommClosedError, get_address_host

from hama_ops.errors import HamaError, InputError, Unavailable, WorkerLost
from hama_ops.runtime import private
from hama_ops.runtime.admission import Admission
from hama_ops.settings import Settings

__all__ = ["Call", "Cluster", "Future", "Key", "WorkerInfo", "new_token", "release"]

Key = tuple[str, int]  # (stage-token, index): the dashboard groups tasks by the stage
CONNECT_SECONDS = 8
WORKER_SECONDS = 20
POLL_SECONDS = 0.2


@dataclass(frozen=True)
class WorkerInfo:
    address: str
    threads: int
    memory: int  # bytes, 0 if unlimited


@dataclass(frozen=True)
class Call:
    """One Dask task: `function(*results of needs)`, on `worker` if one is named."""

    function: Callable[..., Any]
    needs: Sequence[Any] = ()
    worker: str | None = None


def new_token() -> str:
    return uuid.uuid4().hex


def release(futures: Sequence[Future]) -> None:
    """Drop results and queued work now; a traceback could keep them for long."""
    for future in futures:
        future.release()


class Cluster:
    """A connection to a scheduler, and the private cluster behind it if we started one."""

    def __init__(self, settings: Settings, dashboard: bool = False) -> None:
        self.embedded = settings.scheduler is None and settings.workers is None
        self._closed = False
        with ExitStack() as cleanup:
            if self.embedded:
                self.client = private.start_threads(cleanup, dashboard)
            elif settings.workers:
                self.client = private.start_processes(cleanup, dashboard, settings.workers)
            elif isinstance(settings.scheduler, Client):
                self.client = settings.scheduler
            else:
                client = _dial(settings.scheduler, settings.credentials)
                self.client = cleanup.enter_context(closing(client))
            self.address: str = self.client.scheduler.address
            self.dashboard: str | None = None
            if settings.scheduler is not None:
                self.dashboard = self.client.dashboard_link
            elif dashboard:
                port = self.client.scheduler_info()["services"]["dashboard"]
                self.dashboard = f"http://{private.LOOPBACK}:{port}/status"
            # Workers elsewhere may be out of the driver's reach: then Dask's setting decides.
            near = get_address_host(self.address) in (private.LOOPBACK, "localhost")
            self._direct = near or settings.scheduler is None or None
            self._install_admission()
            self._cleanup = cleanup.pop_all()

    def _install_admission(self) -> None:
        try:
            self.client.register_plugin(Admission())
        except ModuleNotFoundError as error:
            raise Unavailable(
                f"the scheduler at {self.address} cannot import {error.name}: "
                "install hama-ops on the scheduler and on every worker"
            ) from error

    def close(self) -> None:
        self._closed = True
        self._cleanup.close()

    @contextmanager
    def _talking(self) -> Iterator[None]:
        """Turn the ways in which Dask reports a loss into our errors."""
        if self._closed:
            raise HamaError("the workspace is closed: use its results inside the `with` block")
        gone = f"lost the scheduler at {self.address}"
        if self.client.status != "running":
            raise Unavailable(gone)
        try:
            yield
        except (CancelledError, KilledWorker, CommClosedError) as error:
            if self.client.status != "running":
                raise Unavailable(gone) from error
            raise WorkerLost("a worker was lost, with data that the job needs") from error

    def ask(self, operation: str, **arguments: Any) -> Any:
        """Call a handler of the scheduler."""
        with self._talking():
            try:
                return self.client.sync(getattr(self.client.scheduler, operation), **arguments)
            except OSError as error:
                raise Unavailable(f"lost the scheduler at {self.address}") from error

    def workers(self) -> list[WorkerInfo]:
        """The workers in a fixed order, waiting a while for the first."""
        deadline = time.monotonic() + WORKER_SECONDS
        while not (found := self.ask("hama_workers")):
            if time.monotonic() > deadline:
                raise Unavailable(f"the scheduler at {self.address} has no workers")
            time.sleep(POLL_SECONDS)
        return [WorkerInfo(*worker) for worker in found]

    def everywhere(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """The answer of each worker to a quick question."""
        with self._talking():
            return list(self.client.run(function, *arguments).values())

    def put(self, stage: str, values: Sequence[Any], workers: Sequence[str]) -> list[Future]:
        """Send each value to its worker. An embedded worker shares it instead."""
        token = new_token()
        keys = [(f"{stage}-{token}", index) for index in range(len(values))]
        batches: dict[str, dict[Key, Any]] = defaultdict(dict)
        for key, value, worker in zip(keys, values, workers, strict=True):
            batches[worker][key] = value
        futures: dict[Key, Future] = {}
        with self._talking():
            for worker, batch in batches.items():
                futures |= self.client.scatter(batch, workers=[worker], direct=self._direct)
        return [futures[key] for key in keys]

    def submit(
        self, calls: Mapping[Key, Call], wanted: Sequence[Key], *, pinned: bool = False
    ) -> list[Future]:
        """Start the calls. Pinned ones run on their workers or not at all, and jump the queue."""
        tasks = {
            key: Task(key, call.function, *map(TaskRef, call.needs)) for key, call in calls.items()
        }
        places = {key: [call.worker] if call.worker else [] for key, call in calls.items()}
        with self._talking(), dask.annotate(workers=places.get):
            return self.client.get(
                tasks, list(wanted), sync=False, allow_other_workers=not pinned, priority=pinned
            )

    def compute(self, collections: Sequence[Any]) -> list[Future]:
        """Start a user's own Dask collections."""
        with self._talking():
            return self.client.compute(list(collections))

    def wait(self, futures: Sequence[Future], tick: Callable[[int], None]) -> None:
        """Return when all have finished, or raise the first failure. `tick` gets the count done."""
        with self._talking():
            while True:
                for future in futures:
                    if future.status in ("error", "cancelled"):
                        future.result()
                pending = [future for future in futures if future.status != "finished"]
                tick(len(futures) - len(pending))
                if not pending:
                    return
                with suppress(TimeoutError), self.client.as_current():
                    wait(pending[-16:], timeout=POLL_SECONDS)

    def gather(self, futures: Sequence[Future]) -> list[Any]:
        with self._talking():
            return self.client.gather(list(futures), direct=self._direct)


def _dial(address: Any, credentials: Path | None) -> Client:
    if not isinstance(address, str):
        raise InputError(f"scheduler must be an address or a Dask Client, not {address!r}")
    try:
        security = credentials and security_from(credentials)
        return Client(address, timeout=CONNECT_SECONDS, security=security, set_as_default=False)
    except (ValueError, TypeError) as error:
        raise InputError(f"cannot use the scheduler address {address!r}: {error}") from error
    except OSError as error:
        raise Unavailable(
            f"no Dask scheduler answers at {address}: check the address, and TLS if it has that"
        ) from error


def security_from(credentials: Path) -> Security:
    """Mutual TLS in which every party holds the one self-signed certificate in the folder."""
    cert, key = str(credentials / "cert.pem"), str(credentials / "key.pem")
    files = {"tls_ca_file": cert}
    for role in ("client", "scheduler", "worker"):
        files |= {f"tls_{role}_cert": cert, f"tls_{role}_key": key}
    return Security(require_encryption=True, **files)
