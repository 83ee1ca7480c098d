"""Runs a loop stage: places the partitions on a gang, and drives it epoch by epoch."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from hama_ops.engines.bsp.member import Member, Outcome, State, Tick
from hama_ops.engines.bsp.peer import Peer
from hama_ops.engines.dag import Bound, keep, placer
from hama_ops.engines.rehearsal import about_to_run
from hama_ops.engines.vertex import Held, Vertex, find, place_of, replace
from hama_ops.runtime.cluster import Cluster, new_token, release
from hama_ops.runtime.gang import Gang, Work
from hama_ops.runtime.progress import Progress, report
from hama_ops.runtime.seat import Seat

EPOCH_SECONDS = 1.0
Program = Callable[..., Coroutine[Any, Any, Any]]


class Snapshots(Protocol):
    """Where the partitions' states go at the end of an epoch. It is sent to the workers."""

    def write(self, epoch: int, partition: int, state: State) -> None: ...

    def read(self, partition: int) -> State | None:
        """The state that the partition should go on from, if any."""


@dataclass(frozen=True)
class Finished:
    """The `Outcome` of each partition, and what the loop cost."""

    kept: list[Held]
    told: list[Any]
    supersteps: int
    epochs: int
    messages: int
    bytes_sent: int


@dataclass
class _Report:
    supersteps: int
    messages: int
    bytes_sent: int
    progress: Progress | None = None  # None once the programs have ended
    told: dict[int, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _Epoch:
    """What every member is told for one epoch."""

    stage: str
    number: int
    seconds: float
    snapshots: Snapshots | None
    result_keys: list[Any]


def run_loop(
    cluster: Cluster,
    stage: str,
    program: Program,
    arguments: Sequence[Sequence[Any]],
    *,
    snapshots: Snapshots | None = None,
    epoch_seconds: float = EPOCH_SECONDS,
) -> Finished:
    """Run `program(peer, *arguments[p])` for each partition p. Vertices give their results."""
    places = [place_of(index, len(arguments)) for index in range(len(arguments))]
    planned = [Vertex(stage, program, *a, place=p) for a, p in zip(arguments, places, strict=True)]
    about_to_run(cluster, planned, "bsp")
    # Inputs come first: a member that waited for them would hold the thread that must make them.
    inputs = list(find([tuple(given) for given in arguments], Vertex))
    held = dict(zip(inputs, keep(cluster, inputs), strict=True))
    partitions = [
        Vertex(stage, program, *replace(tuple(given), Vertex, held.__getitem__))
        for given in arguments
    ]
    homes = list(map(placer(cluster.workers()), places))
    workers = list(dict.fromkeys(homes))
    owners = [workers.index(home) for home in homes]

    gang = Gang(cluster, stage, new_token(), 0, workers)
    results = gang.results(len(partitions))
    epoch_numbered = partial(
        _Epoch,
        stage,
        seconds=epoch_seconds,
        snapshots=snapshots,
        result_keys=[future.key for future in results],
    )
    try:
        with gang:
            first = epoch_numbered(0)
            reports = gang.epoch(
                [_start(first, owners, r, partitions) for r in range(len(workers))]
            )
            epochs = 1
            while progress := reports[0].progress:
                report(progress)
                reports = gang.epoch([(partial(_go_on, epoch_numbered(epochs)), ())] * len(workers))
                epochs += 1
    except BaseException:
        release(results)
        raise
    report(Progress(stage, 1.0))
    told = {index: value for member in reports for index, value in member.told.items()}
    return Finished(
        kept=[Held(stage, cluster, f, place) for f, place in zip(results, places, strict=True)],
        told=[told[index] for index in range(len(partitions))],
        supersteps=reports[0].supersteps,
        epochs=epochs,
        messages=sum(member.messages for member in reports),
        bytes_sent=sum(member.bytes_sent for member in reports),
    )


def _start(epoch: _Epoch, owners: list[int], rank: int, partitions: list[Vertex]) -> Work:
    """The first epoch of one member, which brings it its partitions."""
    mine = [vertex for vertex, owner in zip(partitions, owners, strict=True) if owner == rank]
    bound = Vertex(epoch.stage, mine[0].function, *[vertex.arguments for vertex in mine])
    needs = [source.future.key for source in find(bound.inputs, Held)]
    return partial(_begin, epoch, owners, Bound(bound)), needs


async def _begin(
    epoch: _Epoch, owners: list[int], bound: Bound, seat: Seat, *inputs: Any
) -> _Report:
    member = seat.occupant = Member(seat, owners)
    for index, arguments in zip(member.partitions, bound.filled(inputs), strict=True):
        restored = epoch.snapshots.read(index) if epoch.snapshots else None
        member.programs.append(bound.function(Peer(index, len(owners), restored), *arguments))
    return await _go_on(epoch, seat)


async def _go_on(epoch: _Epoch, seat: Seat) -> _Report:
    member: Member = seat.occupant
    ends = dict(zip(member.partitions, await member.run(epoch.seconds), strict=True))
    summary = _Report(member.supersteps, seat.links.messages_sent, seat.links.bytes_sent)
    kept = {}
    for index, end in ends.items():
        if isinstance(end, Outcome):
            summary.told[index] = end.told
            kept[epoch.result_keys[index]] = end.kept
        elif isinstance(end, Tick):
            summary.progress = summary.progress or Progress(epoch.stage, end.fraction, end.figures)
            if epoch.snapshots and (state := end.state() if callable(end.state) else end.state):
                epoch.snapshots.write(epoch.number, index, state)
    if kept:
        await seat.keep(kept)
    return summary
