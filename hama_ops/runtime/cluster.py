"""The driver's view of a Dask cluster: place data, submit tasks, wait, fetch."""

from __future__ import annotations

import asyncio
import math
import re
import socket
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from concurrent.futures import wait as wait_for
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakSet

import dask
from dask.sizeof import sizeof
from dask.task_spec import Task, TaskRef
from distributed import Client, Future, KilledWorker, get_worker
from distributed.comm import CommClosedError
from distributed.scheduler import NoValidWorkerError, NoWorkerError

from hama_ops.errors import HamaError, InputError, Unavailable, WorkerLost
from hama_ops.runtime import dialling, internals, local_cluster, prefetch, worker_memory
from hama_ops.runtime.envelope import Envelope
from hama_ops.runtime.interrupts import run_interruptible
from hama_ops.runtime.membership import NOBODY, describe
from hama_ops.runtime.plugin import HamaPlugin
from hama_ops.runtime.release import PLUGIN, VERSION
from hama_ops.runtime.waiting import Wait
from hama_ops.runtime.watchdog import is_local
from hama_ops.settings import Settings, log
from hama_ops.storage.journal import Journal

__all__ = ["Call", "Cluster", "Future", "Key", "WorkerInfo", "new_token", "release"]

Key = tuple[str, int]  # (stage-token, index): the dashboard groups tasks by the stage
ANSWER_SECONDS = 120  # a scheduler may be busy with a large graph
PUT_BYTES = 32 << 20
POLL_SECONDS = 0.2
AWAY_SECONDS = 1.0  # between two looks at a job, beyond which the driver was doing something else
LOSSES = CancelledError, KilledWorker, CommClosedError, NoWorkerError, NoValidWorkerError
# Dask batches messages for up to 10 ms, which is most of the time of a small job or of an epoch.
SMALL_GRAPH = 64  # tasks, whose messages leave at once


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
        self._closed = self._detached = False
        self._worker_timeout = settings.worker_timeout
        self._private = settings.scheduler is None
        self._token = new_token()
        self._named: set[str] = set()  # workers that we have warned of
        self._embedded_worker: WorkerInfo | None = None  # it never changes, and each step asks
        self._futures: WeakSet[Future] | None = None
        with ExitStack() as cleanup:
            if self.embedded:
                self.client = local_cluster.start_threads(cleanup, dashboard)
            elif settings.workers:
                self.client = local_cluster.start_processes(
                    cleanup, dashboard, settings.workers, settings.memory
                )
            elif isinstance(settings.scheduler, Client):
                self.client = settings.scheduler
                self._futures = WeakSet()  # the client lives on, and would keep their data
            else:
                client = dialling.dial(settings.scheduler, settings.credentials)
                self.client = cleanup.enter_context(closing(client))
            self.address: str = self.client.scheduler.address
            self.dashboard: str | None = None
            if settings.scheduler is not None:
                self.dashboard = self.client.dashboard_link
            elif dashboard:
                port = self.client.scheduler_info()["services"]["dashboard"]
                self.dashboard = f"http://{local_cluster.LOOPBACK}:{port}/status"
            with ExitStack() as failing:  # as by Ctrl-C, with a Client that stays open
                failing.callback(self.detach)
                self.own, host = self._attach()
                failing.pop_all()
            # Workers may be out of the driver's reach, as behind a tunnel: then Dask decides.
            beside = is_local(self.address) and host == socket.gethostname()
            self._direct = (beside and not self.address.startswith("gateway:")) or None
            self._cleanup = cleanup.pop_all()

    def _attach(self) -> tuple[bool, str]:
        workspace, client = self._token, str(self.client.id)
        answer, poll = None, partial(self._answers_by, time.monotonic() + ANSWER_SECONDS)
        while answer is None:  # another driver's last workspace may just take the plugin away
            poll()
            try:
                with self._talking():
                    plugin = HamaPlugin(workspace, client, self._private)
                    self._await(partial(self.client.register_plugin, plugin), poll)
            except (ImportError, AttributeError) as error:
                raise Unavailable(
                    f"the scheduler at {self.address} cannot import hama-ops {VERSION} ({error}): "
                    "install that on the scheduler and on every worker"
                ) from error
            answer = self._call("attach", workspace=workspace, client=client)
        return answer[0]

    def detach(self) -> bool:
        """Drop our data, and our claim on the plugin. Returns whether others still keep that."""
        poll = partial(self._answers_by, time.monotonic() + dialling.CONNECT_SECONDS)
        self._detached = True
        release(list(self._futures or ()))
        with suppress(HamaError):
            return self.ask("detach", poll, workspace=self._token)
        return False

    def close(self) -> None:
        with self._cleanup:
            if not (self._private or self._detached):
                self.detach()
            self._closed = True

    def _gone(self) -> Unavailable:
        return Unavailable(
            f"lost the scheduler at {self.address}: once it is back, the same job resumes"
        )

    def _answers_by(self, deadline: float = math.inf) -> None:
        if self.client.status != "running" or time.monotonic() > deadline:
            raise self._gone()

    @contextmanager
    def _talking(self) -> Iterator[None]:
        """Turn the ways in which Dask reports a loss into our errors."""
        if self._closed:
            raise HamaError("the workspace is closed: use its results inside the `with` block")
        self._answers_by()
        try:
            yield
        except LOSSES as error:
            # The future keeps its error, and the traceback's frames would keep the future.
            error.__traceback__ = None
            if self.client.status != "running":
                raise self._gone() from error
            raise WorkerLost("a worker was lost, with data that the job needs") from error
        except ValueError as error:
            if not (refused := re.match(r"The '(.+)' handler .* disallowed in (\w+)", str(error))):
                raise
            role = "scheduler" if "Scheduler" in refused[2] else "worker"
            raise InputError(
                f"the cluster at {self.address} refuses {refused[1]}, which hama-ops needs: "
                f"its owner can take that out of distributed.{role}.blocked-handlers"
            ) from error

    def _await(self, call: Callable[[], Any], poll: Callable[[], None]) -> Any:
        """Run a call on the client's event loop. `poll` may raise to give up on it."""

        async def calling() -> Any:
            return await call()

        future = asyncio.run_coroutine_threadsafe(calling(), internals.event_loop(self.client))
        try:
            while not wait_for([future], POLL_SECONDS).done:
                poll()
            return future.result()
        finally:
            future.cancel()

    def _call(self, operation: str, poll: Callable[[], None] | None = None, **named: Any) -> Any:
        poll = poll or partial(self._answers_by, time.monotonic() + ANSWER_SECONDS)
        with self._talking():
            try:
                handler = self._here if self._private else getattr(self.client.scheduler, PLUGIN)
                return self._await(partial(handler, operation=operation, **named), poll)
            except OSError as error:
                raise self._gone() from error

    async def _here(self, **named: Any) -> Any:
        """A private scheduler shares the client's event loop, so no message is needed."""
        handler = self.client.cluster.scheduler.handlers.get(PLUGIN)
        return handler and await handler(**named)

    def ask(self, operation: str, poll: Callable[[], None] | None = None, **arguments: Any) -> Any:
        """Call our plugin of the scheduler. An operation that may take long needs a `poll`."""
        if (answer := self._call(operation, poll, **arguments)) is None:
            raise Unavailable(
                f"the scheduler at {self.address} was restarted, or its plugin {PLUGIN} removed: "
                "connect again, and the same job resumes"
            )
        return answer[0]

    def end_gang(self, gang: str) -> None:
        poll = partial(self._answers_by, time.monotonic() + dialling.CONNECT_SECONDS)
        with suppress(HamaError):  # without the scheduler, the gang has ended already
            self.ask("end", poll, gang=gang)

    def _transfer(
        self, call: Callable[[], Any], workers: Sequence[str] = (), keys: Sequence[Any] = ()
    ) -> Any:
        """A call that reaches workers. It would hang on a frozen one, so it ends when one goes."""
        began = moving = time.monotonic()
        waiting = Wait(self.address, self._worker_timeout)

        def undisturbed() -> None:
            nonlocal moving
            now = time.monotonic()
            lost, hindrance = self.ask("disturbed", seconds=now - began, workers=workers, keys=keys)
            if lost:
                raise WorkerLost("a worker was lost during a transfer")
            moving = moving if hindrance else now
            waiting.note(now - moving, hindrance)

        with self._talking():
            return self._await(call, undisturbed)

    def workers(self, wait: bool = True) -> list[WorkerInfo]:
        """The workers in a fixed order. If there is none, ask for one and wait."""
        if self._embedded_worker and not self._closed:
            return [self._embedded_worker]
        began, waiting = time.monotonic(), Wait(self.address, self._worker_timeout)
        with self.demand() as ask_for:
            while not (found := self.ask("workers"))["willing"] and wait:
                if found["hopeless"]:
                    raise Unavailable(f"{found['absence']}: install it there, and connect again")
                ask_for(1)
                waiting.note(time.monotonic() - began, found["absence"])
                time.sleep(POLL_SECONDS)
        if new := {w: why for w, why in found["unfit"].items() if w not in self._named}:
            self._named.update(new)
            log.warning("left out of our jobs: %s", describe(new))
        workers = [WorkerInfo(*worker) for worker in found["willing"]]
        if self.embedded and workers:
            self._embedded_worker = workers[0]
        return workers

    @contextmanager
    def demand(self) -> Iterator[Callable[[int], None]]:
        """Gives a function that sets how many tasks stand for work that Dask cannot see.

        They can run nowhere. An adaptive cluster counts them as waiting work, and adds workers.
        """
        held: list[Future] = []

        def ask_for(count: int) -> None:
            # Dask's no-workers-timeout may have failed some.
            kept = [future for future in held if future.status == "pending"][:count]
            release(list({*held} - {*kept}))
            held[:] = kept
            if count > len(held) and not self.own:
                name = f"waiting-for-workers-{new_token()}"
                tasks = {(name, i): Task((name, i), int) for i in range(count - len(held))}
                with self._talking():
                    held.extend(self.client.get(tasks, list(tasks), workers=[NOBODY], sync=False))

        try:
            yield ask_for
        finally:
            release(held)

    def watch(self, job: str) -> Callable[[], bool]:
        """A function to call while the job's tasks are under way. It tells whether the job stands
        still, and raises if that lasts too long, or if the job needs a worker that is left out."""
        still, last, waiting = 0.0, time.monotonic(), Wait(self.address, self._worker_timeout)

        def check() -> bool:
            nonlocal still, last
            if self.embedded:
                return False
            lost, seconds, reason = self.ask("check", job=job)
            if lost:
                raise WorkerLost(lost)
            # Nothing runs either while the driver is busy or suspended, and that is no wait.
            gap, last = time.monotonic() - last, time.monotonic()
            still = min(seconds, still + min(gap, AWAY_SECONDS))
            return waiting.note(still, reason)

        return check

    def sizes(self, futures: Sequence[Future]) -> list[int | None]:
        """The bytes of each result; -1 if it is on its way, and None if it is lost for good."""
        return self.ask("sizes", keys=[future.key for future in futures])

    def everywhere(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """The answer of each worker to a quick question. One that is lost gives none."""
        while True:
            addresses = [worker.address for worker in self.workers()]
            ask = partial(self.client.run, function, *arguments, workers=addresses)
            with suppress(WorkerLost):
                return list(self._transfer(ask, addresses).values())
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

        scatter = partial(self.client.scatter, direct=self._direct, timeout=math.inf)

        async def send(worker: str) -> None:
            for batch in batches[worker]:
                futures.update(await scatter(batch, [worker]))

        try:
            self._transfer(lambda: asyncio.gather(*map(send, batches)), list(batches))
        except (KeyError, OSError) as error:  # the scheduler no longer knows the worker
            raise WorkerLost("a worker was lost while it was sent data") from error
        return self._ours([futures[key] for key in keys])

    def expect(self, key: Key) -> Future:
        """A future for data that a worker will hand over."""
        return self._ours([Future(key, self.client)])[0]

    def share(self, future: Future) -> Future:
        """The user's own claim on a result, which may outlive the workspace."""
        return Future(future.key, self.client)

    def _ours(self, futures: list[Future]) -> list[Future]:
        if self._futures is not None:
            self._futures.update(futures)
        return futures

    def submit(
        self, calls: Mapping[Key, Call], wanted: Sequence[Key], *, pinned: bool = False
    ) -> list[Future]:
        """Start the calls. Pinned ones run on their workers or not at all, and jump the queue."""
        tasks = {
            key: Task(key, call.function, *map(TaskRef, call.needs)) for key, call in calls.items()
        }
        tasks |= prefetch.chained(tasks, {key: c.worker for key, c in calls.items() if c.reads})
        small = len(tasks) <= SMALL_GRAPH
        run = partial(_run, small, dask.config.get("hama.manage-memory", self.own))
        bind: Any = partial if self._private else Envelope
        tasks = {key: Task(key, bind(run, task.func), *task.args) for key, task in tasks.items()}
        places = {key: [call.worker or NOBODY] for key, call in calls.items()}
        priorities = {key: 2 if pinned else int(call.cuts) for key, call in calls.items()}
        mark = {PLUGIN: {"small": small, "pinned": pinned}}
        graph = internals.unhashed_graph(tasks, new_token())
        with self._talking(), dask.annotate(workers=places.get, priority=priorities.get, **mark):
            futures = self.client.get(graph, list(wanted), sync=False)
            internals.flush_client(self.client)
        return self._ours(futures)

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

        async def finishing() -> None:
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS / 5 if brief else POLL_SECONDS):
                    for future in futures:
                        await internals.finishing(future)

        with self._talking():
            self.client.sync(finishing)

    def gather(self, futures: Sequence[Future]) -> list[Any]:
        gather = partial(self.client.gather, list(futures), direct=self._direct)
        return self._transfer(gather, keys=[future.key for future in futures])


def _run(small: bool, manage_memory: bool, function: Callable[..., Any], *inputs: Any) -> Any:
    """Every task of ours, on its worker."""
    worker = get_worker()
    with (worker_memory.managed if manage_memory else worker_memory.making_room)(worker):
        result = run_interruptible(worker, function, *inputs)
    if small:
        internals.flush_worker(worker)
    return result
