"""The driver's view of a Dask cluster: place data, submit tasks, wait, fetch."""

from __future__ import annotations

import asyncio
import socket
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from concurrent.futures import wait as wait_for
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import dask
from dask._expr import LLGExpr
from dask.sizeof import sizeof
from dask.task_spec import Task, TaskRef
from distributed import Client, Future, KilledWorker, Security, get_worker
from distributed.comm import CommClosedError

from hama_ops.errors import HamaError, InputError, Unavailable, WorkerLost
from hama_ops.runtime import flush_batches, local_cluster, prefetch, worker_memory
from hama_ops.runtime.gang_scheduler import GangScheduler
from hama_ops.runtime.interrupts import run_interruptible
from hama_ops.runtime.membership import Membership, is_local
from hama_ops.runtime.replication import Replication
from hama_ops.runtime.task_metrics import TaskMetrics
from hama_ops.settings import Settings
from hama_ops.storage.journal import Journal

__all__ = ["Call", "Cluster", "Future", "Key", "WorkerInfo", "new_token", "release"]

Key = tuple[str, int]  # (stage-token, index): the dashboard groups tasks by the stage
CONNECT_SECONDS = 8
ANSWER_SECONDS = 120  # a scheduler may be busy with a large graph
WORKER_SECONDS = 20
PAUSE_SECONDS = 600  # for a worker that has paused to spill
PUT_BYTES = 32 << 20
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
    reads: bool = False  # it only reads from the store, so it may start early
    cuts: bool = False  # it takes a part of a result, best before that result is spilled


def new_token(job: str = "") -> str:
    return job + uuid.uuid4().hex[len(job) :]


def release(futures: Sequence[Future]) -> None:
    """Drop results and queued work now; a traceback could keep them for long."""
    for future in futures:
        future.release()


class Cluster:
    """A connection to a scheduler, and the private cluster behind it if we started one."""

    def __init__(
        self, settings: Settings, dashboard: bool = False, journal: Journal | None = None
    ) -> None:
        self.embedded = settings.scheduler is None and settings.workers is None
        self.journal = journal  # where its jobs keep their records and checkpoints
        self._closed = False
        self._seen = threading.local()
        with ExitStack() as cleanup:
            if self.embedded:
                self.client = local_cluster.start_threads(cleanup, dashboard)
            elif settings.workers:
                self.client = local_cluster.start_processes(
                    cleanup, dashboard, settings.workers, settings.memory
                )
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
                self.dashboard = f"http://{local_cluster.LOOPBACK}:{port}/status"
            # Workers may be out of the driver's reach, as behind a tunnel: then Dask decides.
            self._direct = settings.scheduler is None or self._beside_scheduler() or None
            self._install_plugins()
            self._cleanup = cleanup.pop_all()

    def _beside_scheduler(self) -> bool:
        host = socket.gethostname
        return is_local(self.address) and self.client.run_on_scheduler(host) == host()

    def _install_plugins(self) -> None:
        try:
            for plugin in (
                Membership(),
                GangScheduler(),
                TaskMetrics(),
                Replication(),
                flush_batches.FlushBatches(),
            ):
                self.client.register_plugin(plugin)
        except ModuleNotFoundError as error:
            raise Unavailable(
                f"the scheduler at {self.address} cannot import {error.name}: "
                "install hama-ops on the scheduler and on every worker"
            ) from error

    def close(self) -> None:
        self._closed = True
        self._cleanup.close()

    def _gone(self) -> Unavailable:
        return Unavailable(
            f"lost the scheduler at {self.address}: once it is back, the same job resumes"
        )

    def _require_scheduler(self) -> None:
        if self.client.status != "running":
            raise self._gone()

    @contextmanager
    def _talking(self) -> Iterator[None]:
        """Turn the ways in which Dask reports a loss into our errors."""
        if self._closed:
            raise HamaError("the workspace is closed: use its results inside the `with` block")
        self._require_scheduler()
        try:
            yield
        except (CancelledError, KilledWorker, CommClosedError) as error:
            # The future keeps its error, and the traceback's frames would keep the future.
            error.__traceback__ = None
            if self.client.status != "running":
                raise self._gone() from error
            raise WorkerLost("a worker was lost, with data that the job needs") from error

    def _await(self, call: Callable[[], Any], poll: Callable[[], None]) -> Any:
        """Run a call on the client's event loop. `poll` may raise to give up on it."""

        async def calling() -> Any:
            return await call()

        loop: Any = self.client.loop
        future = asyncio.run_coroutine_threadsafe(calling(), loop.asyncio_loop)
        try:
            while not wait_for([future], POLL_SECONDS).done:
                poll()
            return future.result()
        finally:
            future.cancel()

    def ask(self, operation: str, poll: Callable[[], None] | None = None, **arguments: Any) -> Any:
        """Call a handler of the scheduler. One that may take long needs a `poll`."""
        deadline = time.monotonic() + ANSWER_SECONDS

        def patient() -> None:
            self._require_scheduler()
            if time.monotonic() > deadline:
                raise self._gone()

        with self._talking():
            try:
                handler = getattr(self.client.scheduler, operation)
                return self._await(partial(handler, **arguments), poll or patient)
            except OSError as error:
                raise self._gone() from error

    def tell(self, operation: str, **arguments: Any) -> None:
        """Send the scheduler a message, in order with our others, and wait for no answer."""
        if self.client.status == "running":
            self.client._send_to_scheduler({"op": operation, **arguments})

    def _with_workers(self, call: Callable[[], Any]) -> Any:
        """A call that reaches workers. It would hang on a frozen one, so it ends when one goes."""

        watched = set(getattr(self._seen, "workers", ()))

        def none_left() -> None:
            self.workers(wait=False)  # keeps the watch for frozen workers on
            present = set(self.ask("hama_present"))
            if not watched <= present:
                raise WorkerLost("a worker was lost during a transfer")
            watched.update(present)

        with self._talking():
            return self._await(call, none_left)

    def workers(self, wait: bool = True) -> list[WorkerInfo]:
        """The workers in a fixed order, waiting a while for the first."""
        deadline = time.monotonic() + WORKER_SECONDS
        while not (found := self.ask("hama_workers")) and wait:
            if time.monotonic() > deadline:
                raise Unavailable(f"the scheduler at {self.address} has no workers")
            time.sleep(POLL_SECONDS)
        self._seen.workers = {address for address, *_ in found}
        return [WorkerInfo(*worker) for worker in found]

    def sizes(self, futures: Sequence[Future]) -> list[int | None]:
        """The bytes of each result; -1 if it is on its way, and None if it is lost for good."""
        return self.ask("hama_sizes", keys=[future.key for future in futures])

    def everywhere(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """The answer of each worker to a quick question. One that is lost gives none."""
        while True:
            addresses = [worker.address for worker in self.workers()]
            ask = partial(self.client.run, function, *arguments, workers=addresses)
            with suppress(WorkerLost):
                return list(self._with_workers(ask).values())
            time.sleep(POLL_SECONDS)

    def sees(self, visible: Callable[[], bool]) -> bool:
        """Whether a file or a store is within reach of every worker."""
        return self.embedded or all(self.everywhere(visible))

    def put(self, stage: str, values: Sequence[Any], workers: Sequence[str]) -> list[Future]:
        """Send each value to its worker. An embedded worker shares it instead."""
        token = new_token()
        keys = [(f"{stage}-{token}", index) for index in range(len(values))]
        batches: dict[str, list[dict[Key, Any]]] = defaultdict(list)
        filled: dict[str, int] = defaultdict(lambda: PUT_BYTES)
        for key, value, worker in zip(keys, values, workers, strict=True):
            if filled[worker] >= PUT_BYTES:  # a worker can spill only between messages
                batches[worker].append({})
                filled[worker] = 0
            batches[worker][-1][key] = value
            filled[worker] += sizeof(value)
        futures: dict[Key, Future] = {}

        scatter = partial(self.client.scatter, direct=self._direct, timeout=PAUSE_SECONDS)

        async def send(worker: str) -> None:
            for batch in batches[worker]:
                futures.update(await scatter(batch, [worker]))

        try:
            self._with_workers(lambda: asyncio.gather(*map(send, batches)))
        except (KeyError, OSError) as error:  # the scheduler no longer knows the worker
            raise WorkerLost("a worker was lost while it was sent data") from error
        return [futures[key] for key in keys]

    def submit(
        self, calls: Mapping[Key, Call], wanted: Sequence[Key], *, pinned: bool = False
    ) -> list[Future]:
        """Start the calls. Pinned ones run on their workers or not at all, and jump the queue."""
        tasks = {
            key: Task(key, call.function, *map(TaskRef, call.needs)) for key, call in calls.items()
        }
        tasks |= prefetch.chained(tasks, {key: c.worker for key, c in calls.items() if c.reads})
        small = len(tasks) <= flush_batches.MOST_TASKS
        run = partial(_run, small)
        tasks = {key: Task(key, partial(run, task.func), *task.args) for key, task in tasks.items()}
        places = {key: [call.worker] if call.worker else [] for key, call in calls.items()}
        graph = LLGExpr(tasks, _determ_token=new_token())  # or Dask would hash every argument
        marks = {flush_batches.MARK: True} if small else {}
        priorities = {key: 2 if pinned else int(call.cuts) for key, call in calls.items()}
        with self._talking(), dask.annotate(workers=places.get, priority=priorities.get, **marks):
            futures = self.client.get(
                graph, list(wanted), sync=False, allow_other_workers=not pinned
            )
            flush_batches.flush(self.client.scheduler_comm)
        return futures

    def compute(self, collections: Sequence[Any]) -> list[Future]:
        """Start a user's own Dask collections."""
        with self._talking():
            return self.client.compute(list(collections))

    def finished(self, future: Future) -> bool:
        """Whether the result is there. Raises what a failed task raised."""
        if future.status in ("error", "cancelled"):
            with self._talking():
                future.result()
        return future.status == "finished"

    def pause(self, futures: Sequence[Future], brief: bool = False) -> None:
        """Wait a moment, or less if these finish."""
        # Dask's `wait` would leave a task behind for each future, each time that it times out.
        states: list[Any] = [future._state for future in futures]

        async def finishing() -> None:
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS / 5 if brief else POLL_SECONDS):
                    for state in states:
                        await state.wait()

        with self._talking():
            self.client.sync(finishing)

    def gather(self, futures: Sequence[Future]) -> list[Any]:
        return self._with_workers(partial(self.client.gather, list(futures), direct=self._direct))


def _run(small: bool, function: Callable[..., Any], *inputs: Any) -> Any:
    """Every task of ours, on its worker."""
    worker = get_worker()
    with worker_memory.watching(worker):
        result = run_interruptible(worker, function, *inputs)
    if small:
        flush_batches.flush(worker.batched_stream)
    return result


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
