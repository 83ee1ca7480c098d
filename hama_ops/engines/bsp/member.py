"""A gang member: runs one worker's partitions, and does their communication for them."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from hama_ops.engines.bsp.spool import Spool
from hama_ops.errors import InputError
from hama_ops.runtime.seat import Seat
from hama_ops.runtime.threads import limit_this_thread

# What a partition needs in order to go on elsewhere: arrays, and plain Python values.
State = dict[str, Any]
# Takes the member and a value from each of its partitions; gives an answer for each.
Operation = Callable[["Member", list[Any]], Awaitable[Sequence[Any]]]
LIGHT_SECONDS = 30e-6  # a partition's turn


@dataclass(frozen=True)
class Outcome:
    """What a partition ends with: `kept` stays on its worker, `told` goes to the driver."""

    kept: Any = None
    told: Any = None


class Request:
    """A partition's part in a collective operation. Awaiting it gives the thread to the others."""

    __slots__ = ("operation", "value")

    def __init__(self, operation: Operation, value: Any) -> None:
        self.operation = operation
        self.value = value

    def __await__(self) -> Generator[Request, Any, Any]:
        return (yield self)


@dataclass(frozen=True)
class Tick:
    """The end of a superstep in one partition."""

    state: State | Callable[[], State | None] | None
    fraction: float | None
    figures: Mapping[str, float]
    final: bool = False


class Member:
    def __init__(self, seat: Seat, owners: Sequence[int]) -> None:
        self.seat = seat
        self.links = seat.links
        self.rank = seat.rank
        self.size = max(owners) + 1
        self.owners = owners  # the rank that runs each partition
        self.partitions = [index for index, rank in enumerate(owners) if rank == self.rank]
        self.programs: list[Coroutine[Any, Any, Any]] = []
        self.supersteps = 0
        self.ticks: list[Tick] = []  # where the programs stand between epochs
        self.spools: dict[int, Spool] = {}  # by position in `programs`, for inputs that are on disk
        self.cpu_seconds = [0.0] * len(self.partitions)  # of each partition, in this epoch
        self.busy_seconds = 0.0  # that they took together, on the clock
        self._answers: Sequence[Any] = [None] * len(self.partitions)
        self._helpers = min(seat.threads, len(self.partitions)) - 1
        self._pool = ThreadPoolExecutor(max(1, self._helpers), "hama-partition", limit_this_thread)
        self._order = list(range(len(self.partitions)))
        # By the two calls before them: turns so light that threads would only fight for the GIL.
        self._light: dict[tuple[Any, Any], bool] = {}
        self._calls: tuple[Any, Any] = None, None
        self._deadline = 0.0
        self._time_is_up: bool | None = None  # as all members agreed in this superstep
        seat.cleanup.callback(self._close)

    def _close(self) -> None:
        self._pool.shutdown()
        for program in self.programs:
            program.close()
        self.programs, self._answers, self.ticks, self.spools = [], [], [], {}

    def evict(self) -> None:
        for spool in self.spools.values():
            spool.evict()

    async def run(self, seconds: float) -> list[Tick] | list[Outcome]:
        """Run supersteps until the programs end, or the gang agrees that time is up."""
        self._deadline = time.monotonic() + seconds
        self.cpu_seconds, self.busy_seconds = [0.0] * len(self.programs), 0.0
        while True:
            self.seat.check()
            requests = self._advance()
            if all(isinstance(request, Outcome) for request in requests):
                return requests
            operation = getattr(requests[0], "operation", None)
            if not operation or any(getattr(r, "operation", None) != operation for r in requests):
                raise InputError("every partition must await the same calls of its peer, in order")
            values = [request.value for request in requests]
            self.links.call = operation.__name__
            self._calls = self._calls[1], operation
            self._answers = await operation(self, values)
            if operation is Member.tick:
                stop, self._time_is_up = self._time_is_up, None
                if stop or values[0].final:
                    self.ticks = values
                    return values

    def _advance(self) -> list[Any]:
        """Run every partition up to its next request, on the worker's threads."""
        requests: list[Any] = [None] * len(self.programs)
        answers, self._answers = self._answers, ()
        helpers: list[Future[None]] = []
        before = sum(self.cpu_seconds)

        def get_help() -> None:
            helpers.extend(self._pool.submit(drain, turns) for _ in range(self._helpers))

        def drain(turns: Iterator[int]) -> None:
            for index in turns:
                cpu, clock = time.thread_time(), time.perf_counter()
                try:
                    requests[index] = self.programs[index].send(answers[index])
                except StopIteration as end:
                    ended = end.value
                    requests[index] = ended if isinstance(ended, Outcome) else Outcome(told=ended)
                self.cpu_seconds[index] += time.thread_time() - cpu
                self.busy_seconds += time.perf_counter() - clock
                if index in self.spools:
                    self.spools[index].evict()
                if not helpers and time.thread_time() - cpu > 2 * LIGHT_SECONDS:
                    get_help()

        turns = iter(self._order.copy())
        self._order.reverse()  # the partition that ran last is still in the cache
        if not self._light.get(self._calls):
            get_help()
        drain(turns)
        for helper in helpers:
            helper.result()
        self._light[self._calls] = sum(self.cpu_seconds) - before < LIGHT_SECONDS * len(requests)
        return requests

    async def tick(self, ticks: list[Tick]) -> list[None]:
        self.supersteps += 1
        if self._time_is_up is None:
            await self.gather([None] * len(ticks))
        return [None] * len(ticks)

    async def gather(self, values: list[Any]) -> list[Any]:
        """The values of all partitions, in partition order, in log2(members) rounds (Bruck)."""
        known = [(time.monotonic() >= self._deadline, values)]  # of ranks from ours upward
        while (have := len(known)) < self.size:
            sends = {(self.rank - have) % self.size: known[: self.size - have]}
            [more] = await self.links.swap(sends, [(self.rank + have) % self.size])
            known += more
        self._time_is_up = any(late for late, _ in known)
        given = [iter(known[rank - self.rank][1]) for rank in range(self.size)]
        return [next(given[rank]) for rank in self.owners]

    async def swap_all(self, parcels: list[Any]) -> list[Any]:
        """Give parcel r to member r, and return the parcel from each member."""
        others = [rank for rank in range(self.size) if rank != self.rank]
        late = time.monotonic() >= self._deadline
        received = await self.links.swap({r: (late, parcels[r]) for r in others}, others)
        received.insert(self.rank, (late, parcels[self.rank]))
        self._time_is_up = any(late for late, _ in received)
        return [parcel for _, parcel in received]
