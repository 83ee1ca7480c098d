"""What a loop's driver has the members of its gang do. Each function is one Dask task on each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from dask.sizeof import sizeof

from hama_ops.engines import serialization
from hama_ops.engines.bsp.member import Member, Outcome
from hama_ops.engines.bsp.out_of_core import Spool
from hama_ops.engines.bsp.peer import Peer
from hama_ops.engines.dag import Bound
from hama_ops.engines.shipping import Packed
from hama_ops.engines.vertex import find
from hama_ops.runtime.gang_worker import GangWorker
from hama_ops.runtime.progress import Progress


@dataclass(frozen=True)
class Orders:
    stage: str
    owners: Sequence[int]  # the rank that runs each partition
    seconds: float
    result_keys: Sequence[Any]
    cramped: bool = False  # some member streams its partitions from disk
    memory: float = math.inf  # the lowest limit of any member


@dataclass(frozen=True)
class Arrival:
    """A partition's program, with the keys of its inputs and of any state to go on from."""

    bound: Bound
    inputs: list[Any]
    state: list[Any]
    on_disk: bool


@dataclass
class EpochReport:
    supersteps: int
    messages: int
    bytes_sent: int
    cpu_seconds: list[float]
    busy_seconds: float
    progress: Progress | None = None  # None once the programs have ended
    final: bool = False
    state_bytes: int | None = None  # None if the partitions cannot be saved here
    told: dict[int, Any] = field(default_factory=dict)


async def receive(
    orders: Orders, arrivals: list[Arrival], worker: GangWorker, *inputs: Any
) -> None:
    """Take in further partitions, in rising order."""
    _, member = worker.occupant = worker.occupant or (
        orders,
        Member(worker, orders.owners, orders.memory),
    )
    given = iter(inputs)
    for arrival in arrivals:
        own = [next(given) for _ in arrival.inputs]
        state = serialization.from_arrays(next(given)) if arrival.state else None
        position = len(member.programs)
        if arrival.on_disk:
            member.spools[position] = spool = Spool(own, worker.folder)
            own = spool.value
            spool.evict()
        peer = Peer(member.partitions[position], len(orders.owners), state, orders.cramped)
        member.programs.append(arrival.bound.function(peer, *arrival.bound.filled(own)))
        member.code.extend(find(arrival.bound.arguments, Packed))


async def begin(
    orders: Orders, arrivals: list[Arrival], worker: GangWorker, *inputs: Any
) -> EpochReport:
    """Take in the last partitions, and run the first epoch."""
    await receive(orders, arrivals, worker, *inputs)
    _, member = worker.occupant
    if member.spools:
        await worker.make_room()
    return await advance(worker)


async def advance(worker: GangWorker) -> EpochReport:
    """Run supersteps for an epoch."""
    orders, member = worker.occupant
    ends = await member.run(orders.seconds)
    links = worker.links
    report = EpochReport(
        member.supersteps,
        links.messages_sent,
        links.bytes_sent,
        member.cpu_seconds,
        member.busy_seconds,
    )
    outcomes = {
        index: end
        for index, end in zip(member.partitions, ends, strict=True)
        if isinstance(end, Outcome)
    }
    if outcomes:
        report.told = {index: outcome.told for index, outcome in outcomes.items()}
        results = [(orders.result_keys[i], outcome.kept) for i, outcome in outcomes.items()]
        # A result may lie in a spool, whose pages are read when the worker spills it.
        batches = [[result] for result in results] if member.spools else [results]
        for batch in batches:
            await worker.keep(dict(batch))
            member.evict()
    else:
        first = member.ticks[0]
        report.progress = Progress(orders.stage, first.fraction, first.figures)
        report.final = first.final
        if all(tick.state is not None for tick in member.ticks):
            report.state_bytes = sum(sizeof(tick.state) for tick in member.ticks)
    return report


async def park(keys: Sequence[Any], worker: GangWorker) -> bool:
    """Leave a copy of each partition's state on the worker. False if one cannot be written."""
    _, member = worker.occupant
    for index, tick in zip(member.partitions, member.ticks, strict=True):
        state = tick.state() if callable(tick.state) else tick.state
        if state is None or (arrays := serialization.to_arrays(state)) is None:
            return False
        await worker.keep({keys[index]: arrays})  # one at a time, so that the worker can spill them
    return True
