"""Connections to a worker's own port, which any firewall that lets Dask work has open.

A handler there takes the socket away from the worker's event loop and gives it to the gang's
member. So a link costs no more than one to a listener of the member's own would.
"""

from __future__ import annotations

import asyncio
import socket
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from distributed import Worker
from distributed.comm import Comm, connect, parse_address, parse_host_port
from distributed.comm.tcp import TCP
from distributed.core import Status
from tornado.ioloop import IOLoop

from hama_ops.runtime import internals
from hama_ops.runtime.release import PLUGIN

HANDLER = f"{PLUGIN}-link"
QUIET_SECONDS = 1.0  # before we ask whether a silent worker is busy or out of reach
REACH_SECONDS = 4.0  # enough for three tries of TCP's
BUSY_SECONDS = 600.0  # a kernel that holds the GIL keeps its worker from answering

Adopt = Callable[[int, Any], bool]  # takes the rank that dialled and its link; False to refuse

_lock = threading.Lock()
_handlers: dict[Worker, ExitStack] = {}
_members: dict[tuple[Worker, str], tuple[IOLoop, Adopt]] = {}  # by worker and gang


@contextmanager
def accepting(worker: Worker, gang: str, adopt: Adopt) -> Iterator[None]:
    """Take a gang's links for the calling thread's event loop. `adopt` runs on the worker's."""

    async def hama_link(comm: Comm, gang: str, rank: int) -> Any:
        return await _accept(worker, comm, gang, rank)

    with _lock:
        _members[worker, gang] = IOLoop.current(), adopt
        if worker not in _handlers:
            _handlers[worker] = ExitStack()
            _handlers[worker].enter_context(internals.handling(worker.handlers, HANDLER, hama_link))
    try:
        yield
    finally:
        with _lock:
            del _members[worker, gang]
            if all(other is not worker for other, _ in _members):
                _handlers.pop(worker).close()


async def _accept(worker: Worker, comm: Comm, gang: str, rank: int) -> Any:
    if not (member := _members.get((worker, gang))):
        return False
    loop, adopt = member
    await comm.write(True)
    await internals.drain(comm)
    if isinstance(comm, TCP):
        if not adopt(rank, link := internals.move_comm(comm, loop)):
            link.abort()
    else:
        if adopt(rank, bridge := _Bridge(comm)):
            await bridge.aborted.wait()  # the worker would read from the comm once we return
        comm.abort()
    return Status.dont_reply


class _Bridge:
    """A comm that has no plain socket to move, such as a WebSocket, used from another thread."""

    def __init__(self, comm: Comm) -> None:
        self.aborted = asyncio.Event()
        self._comm = comm
        self._loop = asyncio.get_running_loop()

    async def read(self) -> Any:
        return await on_loop(self._loop, self._comm.read())

    async def write(self, message: Any) -> None:
        await on_loop(self._loop, self._comm.write(message))

    def abort(self) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self.aborted.set)


async def on_loop(loop: asyncio.AbstractEventLoop, call: Coroutine[Any, Any, Any]) -> Any:
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call, loop))


async def dial(worker: Worker, address: str, gang: str, rank: int) -> Comm:
    """A link to the gang's member on another worker."""
    comm = await _connect(worker, address)
    try:
        await comm.write({"op": HANDLER, "gang": gang, "rank": rank})
        if await comm.read() is not True:
            raise ConnectionRefusedError(f"worker {address} has left the gang")
    except BaseException:
        comm.abort()
        raise
    return comm


async def _connect(worker: Worker, address: str) -> Comm:
    return await connect(address, timeout=BUSY_SECONDS, **worker.connection_args)


async def reaches(worker: Worker, address: str) -> bool:
    """Whether the network lets this worker through to another, however busy that one is."""
    attempt = asyncio.ensure_future(_connect(worker, address))
    try:
        await asyncio.wait([attempt], timeout=QUIET_SECONDS)
        if attempt.done() and not attempt.exception():
            attempt.result().abort()
            return True
    finally:
        attempt.cancel()
    # Only now, because a worker logs a connection that says nothing.
    scheme, location = parse_address(address)
    return scheme not in ("tcp", "tls", "ws", "wss") or await asyncio.to_thread(_knock, location)


def _knock(location: str) -> bool:
    """The operating system answers for a busy process."""
    try:
        socket.create_connection(parse_host_port(location), REACH_SECONDS).close()
    except OSError:
        return False
    return True
