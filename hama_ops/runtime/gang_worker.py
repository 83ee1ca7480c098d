"""A worker's side of a gang: what stays in its memory from one epoch to the next."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from distributed import Worker, get_worker

from hama_ops.errors import WorkerLost
from hama_ops.runtime import internals, ports
from hama_ops.runtime.links import Links
from hama_ops.runtime.release import PLUGIN
from hama_ops.runtime.threads import single_threaded_blas
from hama_ops.runtime.worker_memory import may_pause, spill_all, unpaused

# By worker and gang: a process may hold several workers.
_members: dict[tuple[str, str], GangWorker] = {}


@dataclass(frozen=True)
class Ticket:
    gang: str  # job and attempt
    size: int
    rank: int
    epoch: int


class GangWorker:
    """One member's links, its event loop, and the engine's state (`occupant`)."""

    def __init__(self, worker: Worker, ticket: Ticket) -> None:
        self.rank = ticket.rank
        self.threads: int = worker.state.nthreads
        self.folder: str = worker.local_directory
        self.links = Links(worker, ticket.gang, ticket.rank)
        self.occupant: Any = None
        self.cleanup = ExitStack()  # unwound when the gang ends
        self.cleanup.enter_context(unpaused(worker))
        self._worker = worker
        self._gang = ticket.gang
        self._alone = ticket.size == 1
        self._next_epoch = 0
        self._ended = False
        self._busy = threading.Lock()
        # The task's own thread drives the links: the worker's loop would add two thread switches.
        self._loop = asyncio.SelectorEventLoop()
        self._task: asyncio.Task[Any] | None = None

    def check(self) -> None:
        """Stop a member whose gang has ended."""
        if self._ended:
            raise WorkerLost("the gang has ended")

    def may_pause(self) -> bool:
        return may_pause(self._worker)

    async def keep(self, values: dict[Any, Any]) -> None:
        """Leave results on this worker, under the keys of `Gang.results`."""
        worker = self._worker

        async def hand_over() -> None:
            sizes = list(worker.update_data(values)["nbytes"].items())
            address = worker.contact_address
            if not await _ask(worker, "keep", gang=self._gang, worker=address, sizes=sizes):
                internals.free_keys(worker, values, self._gang)

        async def even_if_cancelled() -> None:
            await asyncio.shield(hand_over())

        await self._on_worker_loop(even_if_cancelled())

    async def make_room(self) -> None:
        async def spill() -> None:
            spill_all(self._worker)

        await self._on_worker_loop(spill())

    async def _on_worker_loop(self, call: Coroutine[Any, Any, Any]) -> Any:
        return await ports.on_loop(internals.event_loop(self._worker), call)

    async def _meet(self) -> None:
        worker, listener = self._worker, await self.links.listen()
        addresses = await self._on_worker_loop(
            _ask(worker, "meet", gang=self._gang, worker=worker.contact_address, listener=listener)
        )
        if addresses is None:
            raise WorkerLost("the gang has ended")
        self.links.addresses = addresses

    def _run(self, epoch: int, work: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
        async def whole() -> Any:
            self.check()
            if epoch == 0 and not self._alone:
                await self._meet()
            return await work()

        with self._busy, single_threaded_blas():
            self.check()
            if epoch != self._next_epoch:
                raise WorkerLost("an epoch cannot run again without the rest of its gang")
            self._next_epoch += 1
            self._task = task = self._loop.create_task(whole())
            watch = self._loop.create_task(self.links.until_cut())
            watch.add_done_callback(lambda _: task.cancel())
            try:
                return self._loop.run_until_complete(self._task)
            except asyncio.CancelledError:
                raise watch.result() if watch.done() else WorkerLost("the gang has ended") from None
            finally:
                watch.cancel()
                self._task = None

    def _end(self) -> None:
        self._ended = True
        if task := self._task:
            self._loop.call_soon_threadsafe(task.cancel)
        with self._busy:
            self.cleanup.close()
            self.occupant = None
            self._loop.run_until_complete(self.links.close())
            self._loop.close()
        self.may_pause()  # gives back what the loop has freed, or the worker might stay paused


def run_epoch(ticket: Ticket, work: Callable[..., Coroutine[Any, Any, Any]], *inputs: Any) -> Any:
    """The Dask task of one member for one epoch."""
    worker = get_worker()
    place = (worker.address, ticket.gang)
    if ticket.epoch == 0 and place not in _members:
        _members[place] = GangWorker(worker, ticket)
        worker.loop.add_callback(_end_with_gang, worker, ticket.gang)
    try:
        if not (member := _members.get(place)):
            raise WorkerLost("the gang has ended")
        return member._run(ticket.epoch, partial(work, member, *inputs))
    except BaseException as error:
        _end(*place)  # closing the links tells the other members
        if isinstance(error, WorkerLost):
            return error
        raise


def _end(worker: str, gang: str) -> None:
    with suppress(KeyError):
        _members.pop((worker, gang))._end()


async def _ask(asker: Worker, operation: str, **arguments: Any) -> Any:
    """Call our plugin of the scheduler. None if the plugin has gone."""
    answer = await getattr(asker.scheduler, PLUGIN)(operation=operation, **arguments)
    return answer and answer[0]


async def _end_with_gang(worker: Worker, gang: str) -> None:
    with suppress(OSError, RuntimeError):  # the scheduler is lost, or the worker closes
        await _ask(worker, "ended", gang=gang)
    # The worker's event loop must not wait for a running kernel.
    threading.Thread(target=_end, args=(worker.address, gang), name="hama-end", daemon=True).start()
