"""Links between the members of a gang, over Dask's comms and with the worker's TLS."""

from __future__ import annotations

import asyncio
import pickle
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from distributed import Worker
from distributed.comm import Comm
from distributed.comm.tcp import TCP
from distributed.protocol import to_serialize
from distributed.protocol.pickle import dumps

from hama_ops.errors import HamaError, WorkerLost
from hama_ops.runtime import internals, ports

COPY_BYTES = 1 << 16  # larger arrays go from their own memory to the socket


class LinkCut(WorkerLost):
    """A member waits for a worker that it cannot reach. The arguments are the two addresses."""


class Links:
    """Links open when first used, so a member talks only to those that it needs."""

    def __init__(self, worker: Worker, gang: str, rank: int) -> None:
        self.addresses: Sequence[str] = ()
        self.bytes_sent = 0
        self.messages_sent = 0
        self.call = ""  # what the members are doing, which they must agree on
        self._worker = worker
        self._gang = gang
        self._rank = rank
        self._round = 0
        self._awaited: int | None = None  # the rank that this member is waiting for
        self._comms: dict[int, Comm] = {}
        self._arrived: dict[int, asyncio.Event] = defaultdict(asyncio.Event)
        self._accepting = ExitStack()
        self._closed = False
        self._closing = threading.Lock()

    async def listen(self) -> str:
        """Start to take links. Returns the address that other members must dial."""
        self._loop = asyncio.get_running_loop()
        self._accepting.enter_context(ports.accepting(self._worker, self._gang, self._adopt))
        return str(self._worker.contact_address)

    def _adopt(self, rank: int, comm: Comm) -> bool:
        """From any thread."""
        comm.allow_offload = False  # nothing else waits on this loop
        with self._closing:
            if not self._closed:
                self._comms[rank] = comm
                self._loop.call_soon_threadsafe(lambda: self._arrived[rank].set())
            return not self._closed

    async def _open(self, ranks: Iterable[int]) -> None:
        # The lower rank dials. Dialling comes first, so that no two wait for each other.
        for rank in sorted(ranks, reverse=True):
            self._awaited = rank
            if rank > self._rank:
                address = self.addresses[rank]
                self._adopt(rank, await ports.dial(self._worker, address, self._gang, self._rank))
            else:
                await self._arrived[rank].wait()

    async def until_cut(self) -> LinkCut:
        """Runs beside an epoch. TCP would take half a minute or more to give a link up."""
        before = None
        while True:
            await asyncio.sleep(ports.QUIET_SECONDS)
            now = self._round, (rank := self._awaited)
            if rank is not None and now == before:
                reached = await ports.reaches(self._worker, other := self.addresses[rank])
                if not reached and now == (self._round, self._awaited):
                    return LinkCut(self._worker.contact_address, other)
            before = now

    async def swap(self, sends: Mapping[int, Any], sources: Sequence[int]) -> list[Any]:
        """Send each value to its rank, and return what each of `sources` sent in this round.

        Every member calls this for every round. Sent arrays may be changed once it returns.
        """
        self._round += 1
        comms, received = self._comms, []
        try:
            if unopened := [rank for rank in {*sends, *sources} if rank not in comms]:
                await self._open(unopened)
            for rank, value in sends.items():
                await self._write(comms[rank], value)
            for self._awaited in sources:
                received.append(self._unpack(await comms[self._awaited].read()))
            for self._awaited in sends:
                await internals.drain(comms[self._awaited])
        except OSError as error:
            raise WorkerLost(f"a link between workers closed: {error}") from error
        self._awaited = None
        return received

    async def _write(self, comm: Comm, value: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []

        def in_band(buffer: pickle.PickleBuffer) -> bool:
            # Only a socket copies: an in-memory link would hand over the sender's own array.
            if buffer.raw().nbytes < COPY_BYTES or not isinstance(comm, TCP):
                return True
            buffers.append(buffer)
            return False

        head = _dumps(value, in_band, buffers)
        frames = [buffer.raw() for buffer in buffers]
        self.bytes_sent += len(head) + sum(frame.nbytes for frame in frames)
        self.messages_sent += 1
        await comm.write((self._gang, self._round, self.call, head, *map(to_serialize, frames)))

    def _unpack(self, message: Sequence[Any]) -> Any:
        gang, round_, call, head, *frames = message
        if gang != self._gang:
            raise WorkerLost(f"refused a message of attempt {gang} in attempt {self._gang}")
        if (round_, call) != (self._round, self.call):
            raise HamaError("the partitions are out of step: all must make the same calls in order")
        return pickle.loads(head, buffers=frames)

    async def close(self) -> None:
        with self._closing:
            self._closed = True
        self._accepting.close()
        for comm in self._comms.values():
            comm.abort()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)


def _dumps(value: Any, in_band: Any, buffers: list[pickle.PickleBuffer]) -> bytes:
    try:
        return pickle.dumps(value, 5, buffer_callback=in_band)
    except (pickle.PicklingError, AttributeError):  # a class from the user's script or notebook
        buffers.clear()
        return dumps(value)
