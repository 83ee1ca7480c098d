"""Every use of what Dask does not document. An upgrade of Dask starts here.

Modules outside this package call only its public methods, and read the state that a plugin sees.
"""

from __future__ import annotations

import asyncio
import copy
import itertools
import math
import pickle
import socket
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from dask._expr import LLGExpr
from distributed import Client, Future, Scheduler, Worker, gc, utils
from distributed.comm import CommClosedError, tcp
from distributed.comm.inproc import global_manager
from distributed.core import Server
from distributed.protocol.serialize import _nested_deserialize
from distributed.scheduler import TaskPrefix, TaskState
from distributed.scheduler import heartbeat_interval as heartbeat_interval
from distributed.spill import HandledError, SpillBuffer
from distributed.stealing import fast_tasks as fast_tasks
from tornado.ioloop import IOLoop
from tornado.iostream import IOStream

# Any server or client


@contextmanager
def handling(table: dict[str, Any], name: str, handler: Callable[..., Any]) -> Iterator[None]:
    """Add to a server's `handlers` or `stream_handlers` for a while."""
    table[name] = handler
    try:
        yield
    finally:
        if table.get(name) is handler:  # or a successor has taken the name
            del table[name]


def event_loop(owner: Server | Client) -> asyncio.AbstractEventLoop:
    return owner.loop.asyncio_loop  # type: ignore[union-attr]


def flush(stream: Any) -> None:
    """Send what a BatchedSend holds, or else its next message, at once. From any thread."""

    def now() -> None:
        stream.next_deadline = None
        stream.waker.set()

    stream.loop.add_callback(now)


async def drain(comm: Any) -> None:
    """A Dask write returns while the socket still reads from the sender's memory."""
    if isinstance(comm, tcp.TCP) and comm.stream is not None and comm.stream.writing():
        await comm.stream.write(b"")


def move_comm(comm: tcp.TCP, loop: IOLoop) -> tcp.TCP:
    """Give an idle comm's socket to another thread's loop. To its server, the comm has closed."""
    stream: Any = comm.stream
    if stream is None or stream.closed():
        raise CommClosedError
    moved = copy.copy(comm)
    comm.stream, comm._closed = None, True
    comm._finalizer.detach()
    stream.set_close_callback(None)
    if stream._state is not None:
        stream.io_loop.remove_handler(stream.fileno())
    stream.io_loop, stream._state = loop, None
    return moved


# The client


def unhashed_graph(tasks: Mapping[Any, Any], token: str) -> Any:
    """Given a plain dict, Dask would hash every argument of every task."""
    return LLGExpr(tasks, _determ_token=token)


def flush_client(client: Client) -> None:
    flush(client.scheduler_comm)


def is_submitting(client: Client) -> bool:
    """Whether what this thread pickles now is a graph for this client's scheduler."""
    return client._refcount_lock._is_owned()


def is_materializing() -> bool:
    """Whether this is the thread in which a scheduler turns an expression into tasks."""
    return threading.current_thread().name.startswith("Dask-Offload")


async def finishing(future: Future) -> None:
    """Dask's `wait` would leave a task behind for each future, each time that it times out."""
    await future._state.wait()  # type: ignore[union-attr]


# The scheduler


def flush_news(scheduler: Scheduler, task: TaskState) -> None:
    """Hurry a task to its worker, or the news of its result to its clients."""
    if task.processing_on:
        flush(scheduler.stream_comms[task.processing_on.address])
    elif task.state == "memory":
        for client in task.who_wants or ():
            if stream := scheduler.client_comms.get(client.client_key):
                flush(stream)


def requeue(scheduler: Scheduler, chosen: Callable[[TaskState], bool], stimulus: str) -> None:
    """Try again to place tasks in the state no-worker, whose restrictions have changed."""
    # Transitions are taken last first.
    tasks = sorted(filter(chosen, scheduler.unrunnable), key=lambda task: task.priority or ())
    scheduler.transitions({task.key: "processing" for task in reversed(tasks)}, stimulus)


async def run_at(
    scheduler: Scheduler, address: str, function: Callable[..., Any], *arguments: Any
) -> Any:
    """`Client.run` on one worker or nanny, from the scheduler. Raises what the function raised."""
    call = {"function": pickle.dumps(function), "args": pickle.dumps(arguments)}
    answer = await scheduler.rpc(address).run(**call)
    if answer["status"] != "OK":
        raise RuntimeError(answer["exception_text"])
    return _nested_deserialize(answer)["result"]  # the scheduler leaves messages serialised


@contextmanager
def progress_bar(scheduler: Scheduler, name: str) -> Iterator[Callable[[int, int], None]]:
    """A bar in the dashboard's Progress panel. Gives a function that sets its done and its total.

    The panel draws the counts of each prefix of tasks. This prefix has counts and no task, so
    nothing is scheduled, and an adaptive cluster sees no work in it.
    """
    names = (f"{name} {number}" if number > 1 else name for number in itertools.count(1))
    prefix = TaskPrefix(next(free for free in names if free not in scheduler.task_prefixes))
    scheduler.task_prefixes[prefix.name] = prefix
    try:
        yield lambda done, total: prefix.states.update({"released": done, "waiting": total - done})
    finally:
        if not prefix.groups:  # or someone's tasks have come to bear the name
            scheduler.task_prefixes.pop(prefix.name, None)


def screen_http(server: Scheduler, welcome: Callable[[socket.socket], bool]) -> None:
    """Close each connection to the dashboard that is not `welcome`."""
    http: Any = server.http_server
    serve = http.handle_stream

    def screened(stream: IOStream, address: Any) -> Any:
        return serve(stream, address) if welcome(stream.socket) else stream.close()

    http.handle_stream = screened


def stop_idle_checks(scheduler: Scheduler) -> None:
    for name in ("idle-timeout", "no-workers-timeout"):
        scheduler.loop.add_callback(scheduler.periodic_callbacks.pop(name).stop)


# A worker


def flush_worker(worker: Worker) -> None:
    flush(worker.batched_stream)


def free_keys(worker: Worker, keys: Collection[Any], stimulus: str) -> None:
    """Drop data that the scheduler was never told of."""
    worker.stream_handlers["free-keys"](keys=list(keys), stimulus_id=stimulus)


def cancelled_threads(worker: Worker) -> list[int]:
    """The threads that still run a task which nobody wants any more."""
    cancelled = {task.key for task in worker.state.executing if task.state == "cancelled"}
    return [thread for thread, key in worker.active_threads.copy().items() if key in cancelled]


def is_ready(worker: Worker, key: Any) -> bool:
    """Whether the task only waits for a thread."""
    task = worker.state.tasks.get(key)
    return task is not None and task.state == "ready"


def spill_to_target(worker: Worker, uncounted: Callable[[float, float], float]) -> None:
    """Spill until the target also leaves room for `uncounted(counted bytes, target)`."""
    if isinstance(data := worker.data, SpillBuffer):
        data.offset = uncounted(data.fast.total_weight, data.n)
        while data.fast and data.fast.total_weight + data.offset > data.n and data.evict() >= 0:
            pass


def spill_all(worker: Worker) -> None:
    while isinstance(worker.data, SpillBuffer) and worker.data.fast and worker.data.evict() >= 0:
        pass


def spill_target(worker: Worker) -> float:
    """The bytes of results at which the worker starts to spill."""
    return worker.data.n if isinstance(worker.data, SpillBuffer) else math.inf


def spill_chosen(worker: Worker, nbytes: float, chosen: Callable[[Any, Any], bool]) -> None:
    """On the event loop: spill so many bytes of the results that are `chosen(key, value)`."""
    data = worker.data
    assert isinstance(data, SpillBuffer)
    with suppress(HandledError), data._handle_errors(None):  # which logs a full disk
        for key in list(data.fast.order):  # the least recently used first
            if nbytes > 0 and chosen(key, data.fast.d[key]):
                nbytes -= data.fast.evict(key)[2]


def swap_message_limit(worker: Worker, new: Callable[[float], float]) -> float:
    """Change the bytes that the worker fetches in one message. Returns the old limit."""
    old = worker.state.transfer_message_bytes_limit
    worker.state.transfer_message_bytes_limit = new(old)
    return old


def pause_bytes(worker: Worker) -> float:
    """The size of its process above which the worker starts no task."""
    memory = worker.memory_manager
    return (memory.memory_pause_fraction or math.inf) * (memory.memory_limit or math.inf)


def swap_pause_fraction(worker: Worker, new: Callable[[Any], Any]) -> Any:
    """Change the share of its memory at which the worker pauses. Returns the old share."""
    old = worker.memory_manager.memory_pause_fraction
    worker.memory_manager.memory_pause_fraction = new(old)
    return old


# This process


def name_inproc_host(host: str) -> None:
    """In-memory addresses start with an IP, which Dask would look up, and warn when offline."""
    global_manager._ip = global_manager._ip or host


@contextmanager
def without_gc_diagnosis() -> Iterator[None]:
    """Withdraw one running server's wish to time this process's garbage collections."""
    gc.disable_gc_diagnosis()
    try:
        yield
    finally:
        gc.enable_gc_diagnosis()  # the server withdraws it again as it closes


def renew_offload_thread() -> None:
    """In a forked child, which has none of its parent's threads."""
    utils._offload_executor = ThreadPoolExecutor(1, "Dask-Offload")
