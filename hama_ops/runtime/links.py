"""Direct links between the members of a gang, over Dask's comms and with the worker's TLS."""

from __future__ import annotations

import asyncio
import pickle
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from distributed import Worker
from distributed.comm import Comm, connect, listen, parse_address, unparse_host_port
from distributed.comm.tcp import TCP
from distributed.protocol import to_serialize
from distributed.protocol.pickle import dumps

from hama_ops.errors import HamaError, WorkerLost

COPY_BYTES = 1 << 16  # larger arrays go from their own memory to the socket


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
        self._listener: Any = None
        self._comms: dict[int, Comm] = {}
        self._arrived: dict[int, asyncio.Event] = defaultdict(asyncio.Event)

    async def listen(self) -> str:
        """Listen on a free port of the worker's own address."""
        scheme, _ = parse_address(self._worker.address)
        where = "" if scheme == "inproc" else unparse_host_port(self._worker.ip, 0)
        security = self._worker.security.get_listen_args("worker")
        self._listener = await listen(f"{scheme}://{where}", self._accept, **security)
        return self._listener.contact_address

    async def _accept(self, comm: Comm) -> None:
        try:
            gang, rank = await comm.read()
        except OSError:
            return
        if gang == self._gang:
            self._adopt(rank, comm)
        else:
            comm.abort()  # another job or attempt, which once knew this port

    def _adopt(self, rank: int, comm: Comm) -> None:
        comm.allow_offload = False  # nothing else waits on this loop
        self._comms[rank] = comm
        self._arrived[rank].set()

    async def _open(self, ranks: Iterable[int]) -> None:
        # The lower rank dials. Dialling comes first, so that no two wait for each other.
        for rank in sorted(ranks, reverse=True):
            if rank > self._rank:
                comm = await connect(self.addresses[rank], **self._worker.connection_args)
                await comm.write((self._gang, self._rank))
                self._adopt(rank, comm)
            else:
                await self._arrived[rank].wait()

    async def swap(self, sends: Mapping[int, Any], sources: Sequence[int]) -> list[Any]:
        """Send each value to its rank, and return what each of `sources` sent in this round.

        Every member calls this for every round. Sent arrays may be changed once it returns.
        """
        self._round += 1
        try:
            if unopened := {*sends, *sources} - self._comms.keys():
                await self._open(unopened)
            for rank, value in sends.items():
                await self._write(self._comms[rank], value)
            received = [self._unpack(await self._comms[rank].read()) for rank in sources]
            for rank in sends:
                await _flush(self._comms[rank])
        except OSError as error:
            raise WorkerLost(f"a link between workers closed: {error}") from error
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
        if self._listener:
            self._listener.stop()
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


async def _flush(comm: Comm) -> None:
    """A Dask write returns while the socket still reads from the sender's memory."""
    if isinstance(comm, TCP) and comm.stream is not None and comm.stream.writing():
        await comm.stream.write(b"")
