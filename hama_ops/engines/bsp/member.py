"""A gang member: runs one worker's partitions, and does their communication for them."""

from __future__ import annotations

import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from hama_ops.engines.bsp.collectives import Collectives
from hama_ops.engines.bsp.out_of_core import Spool
from hama_ops.engines.bsp.turns import Turns
from hama_ops.engines.shipping import Packed
from hama_ops.errors import InputError
from hama_ops.runtime.gang_worker import GangWorker
from hama_ops.runtime.threads import limit_this_thread, queued_seconds

# What a partition needs in order to go on elsewhere: arrays, and plain Python values.
State = dict[str, Any]
# Takes the member and a value from each of its partitions; gives an answer for each.
Operation = Callable[["Member", list[Any]], Awaitable[Sequence[Any]]]
LIGHT_SECONDS = 30e-6  # a partition's turn
TRIAL_SECONDS = 0.15  # of work
STARVED = 0.4  # the processor time that a member gets for each second of work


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

    def take(self) -> Any:
        """The partition holds this request until its next turn, and what it sent may be large."""
        value, self.value = self.value, None
        return value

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
    def __init__(self, worker: GangWorker, owners: Sequence[int], memory: float = math.inf) -> None:
        self.worker = worker
        self.links = worker.links
        self.rank = worker.rank
        self.size = max(owners) + 1
        self.collectives = Collectives(self.links, self.rank, self.size, self._late)
        self.memory = memory  # the lowest limit in the gang
        self.owners = owners  # the rank that runs each partition
        self.partitions = [index for index, rank in enumerate(owners) if rank == self.rank]
        self.programs: list[Coroutine[Any, Any, Any]] = []
        self.code: list[Packed] = []  # the user's functions in them
        self.supersteps = 0
        self.ticks: list[Tick] = []  # where the programs stand between epochs
        self.spools: dict[int, Spool] = {}  # by position in `programs`, for inputs that are on disk
        self.cpu_seconds = [0.0] * len(self.partitions)  # of each partition, in this epoch
        self._clock_seconds = self.cpu_seconds.copy()
        self._queued_before = 0.0
        self._answers: Sequence[Any] = [None] * len(self.partitions)
        threads = min(worker.threads, len(self.partitions))
        self._turns = Turns(len(self.partitions), threads)
        self._helpers = {
            thread: ThreadPoolExecutor(1, "hama-partition", limit_this_thread)
            for thread in range(1, threads)
        }
        # By the two calls before them: turns so light that threads would only fight for the GIL.
        self._light: dict[tuple[Any, Any], bool] = {}
        self._calls: tuple[Any, Any] = None, None
        self._deadline = 0.0
        self._next_trial = 0.0 if self.size > 1 else math.inf
        worker.cleanup.callback(self._close)

    def _close(self) -> None:
        for helper in self._helpers.values():
            helper.shutdown()
        for program in self.programs:
            program.close()
        self.programs, self._answers, self.ticks, self.spools = [], [], [], {}

    @property
    def busy_seconds(self) -> float:
        """What this epoch's turns took together on the clock, or with the waits for a core."""
        queued = queued_seconds() - self._queued_before
        return max(sum(self._clock_seconds), sum(self.cpu_seconds) + queued)

    def evict(self) -> None:
        for spool in self.spools.values():
            spool.evict()

    async def run(self, seconds: float) -> list[Tick] | list[Outcome]:
        """Run supersteps until the programs end, or the gang agrees that time is up."""
        self._deadline = time.monotonic() + seconds
        self._reset_clocks()
        self.ticks = []
        while True:
            self.worker.check()
            requests = self._advance()
            if all(isinstance(request, Outcome) for request in requests):
                return requests
            operation = getattr(requests[0], "operation", None)
            if not operation or any(getattr(r, "operation", None) != operation for r in requests):
                raise InputError("every partition must await the same calls of its peer, in order")
            values = [request.take() for request in requests]
            self.links.call = operation.__name__
            self._calls = self._calls[1], operation
            self._answers = await operation(self, values)
            if operation is Member.tick:
                stop, self.collectives.time_is_up = self.collectives.time_is_up, None
                if values[0].final or (stop and await self._can_go_on_later(seconds)):
                    self.ticks, self._next_trial = values, math.inf
                    return values
            del requests, values  # what was sent may be large

    async def _can_go_on_later(self, seconds: float) -> bool:
        """If a member's worker may pause for memory, the epoch goes on instead. Such a worker
        finishes this task, but would never start the next, and so never free the loop's state."""
        full = any(await self.collectives.gather(self.worker.may_pause()))
        self._deadline, self.collectives.time_is_up = time.monotonic() + seconds, None
        return not full

    def _advance(self) -> list[Any]:
        """Run every partition up to its next request, on the worker's threads."""
        requests, self._answers = list(self._answers), ()  # each answer makes way for a request
        turns = self._turns
        turns.deal()
        before = sum(self.cpu_seconds)

        def drain(thread: int) -> None:
            for index in turns.of(thread):
                self._turn(index, requests)

        if self._light.get(self._calls):
            for index in turns.of(0):
                if self._turn(index, requests) > 2 * LIGHT_SECONDS:
                    break
        wanted = self._helpers if len(turns) > 1 else {}
        helping = [helper.submit(drain, thread) for thread, helper in wanted.items()]
        drain(0)
        for future in helping:
            future.result()
        self._light[self._calls] = sum(self.cpu_seconds) - before < LIGHT_SECONDS * len(requests)
        return requests

    def _turn(self, index: int, requests: list[Any]) -> float:
        """Returns its processor time."""
        cpu, clock = time.thread_time(), time.perf_counter()
        try:
            requests[index] = self.programs[index].send(requests[index])
        except StopIteration as end:
            ended = end.value
            requests[index] = ended if isinstance(ended, Outcome) else Outcome(told=ended)
        seconds = time.thread_time() - cpu
        self.cpu_seconds[index] += seconds
        self._clock_seconds[index] += time.perf_counter() - clock
        if index in self.spools:
            self.spools[index].evict()
        return seconds

    def _late(self) -> bool:
        """A starved member ends its first epoch early, so that the driver can relieve it."""
        now = time.monotonic()
        if self.supersteps > 1 and now >= self._next_trial:
            self._next_trial, busy = now + TRIAL_SECONDS / 4, self.busy_seconds
            if busy > TRIAL_SECONDS and sum(self.cpu_seconds) < STARVED * busy:
                self._deadline = now
        return now >= self._deadline

    def _reset_clocks(self) -> None:
        self.cpu_seconds = [0.0] * len(self.programs)
        self._clock_seconds = self.cpu_seconds.copy()
        self._queued_before = queued_seconds()

    async def tick(self, ticks: list[Tick]) -> list[None]:
        self.supersteps += 1
        if self.collectives.time_is_up is None:
            await self.collectives.barrier()
        if self.supersteps == 1 and not self.collectives.time_is_up:
            self._reset_clocks()  # loading code and data says nothing of a worker's pace
        return [None] * len(ticks)

    def in_order(self, by_rank: list[list[Any]]) -> list[Any]:
        """The values of all partitions, from those of each member's."""
        given = list(map(iter, by_rank))
        return [next(given[rank]) for rank in self.owners]
