"""The vertices of a MapReduce job, and where they run."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import dask

from hama_ops.engines.mapreduce.resuming import map_or_recall, reduce_or_recall
from hama_ops.engines.mapreduce.runs import land
from hama_ops.engines.mapreduce.tasks import MapReduceJob, Output, combine_outputs, cut
from hama_ops.engines.placement import placer
from hama_ops.engines.vertex import Vertex, find, place_of
from hama_ops.runtime.cluster import WorkerInfo

BUFFER_SHARE = 32  # of a thread's memory; a vertex uses a few buffers, and sizes are estimates
BUFFER_RANGE = (1 << 20, 256 << 20)
LARGE_SHUFFLE = 8  # buffers, for one worker or one reducer
WAVE = 4  # buffers that a worker sends at a time
PARCEL_BYTES = 8 << 20  # what travels in one piece
GROUPS, GROUP_SIZE = 8, 8  # maps are combined in at least so many groups, of at most so many
# Dask never hands a task of this name to an idle worker, which would need the whole input.
SHUFFLE = "split-shuffle"
# Runs vertices of two kinds: gives those to keep as resident vertices, and the others' results.
Step = Callable[[Sequence[Vertex], Sequence[Vertex]], tuple[Sequence[Vertex], list[Any]]]


@dataclass(frozen=True)
class Shuffled:
    """The resident `Output` of each reducer, with the sizes of its frames."""

    outputs: Sequence[Vertex]
    frames: list[list[int]]
    figures: dict[str, int]
    counters: dict[str, Any]


@dataclass(frozen=True)
class _Account:
    frames: list[list[int]]  # their sizes, for each reducer
    figures: Counter[str]
    counters: Counter[str]
    has_tables: bool


@dataclass(frozen=True)
class Mapped:
    """The resident `Output` of each map, or of each group of maps."""

    outputs: Sequence[Vertex]
    accounts: list[_Account]

    def with_tables(self) -> list[Vertex]:
        return [o for o, told in zip(self.outputs, self.accounts, strict=True) if told.has_tables]

    def has_pairs(self) -> bool:
        return any(any(account.frames) for account in self.accounts)


@dataclass
class _Parcel:
    vertex: Vertex
    reducer: int
    nbytes: int


def buffer_bytes(workers: Sequence[WorkerInfo]) -> int:
    """The size of a vertex's buffers, from the tightest memory limit."""
    least, most = BUFFER_RANGE
    shares = [w.memory // w.threads // BUFFER_SHARE for w in workers if w.memory]
    return max(least, min([most, *shares]))


def preshuffling() -> bool:
    """Whether to save traffic by combining and placing. Off, it shows what that saves."""
    return bool(dask.config.get("hama.mapreduce.preshuffle", True))


def plan(
    job: MapReduceJob,
    splits: Sequence[Any],
    *,
    reach: Sequence[Iterable[int]] | None = None,
    places: Sequence[float] | None = None,
    sides: Sequence[Sequence[Any]] | None = None,
    note: str = "",
    resumes: str = "",
) -> list[Vertex]:
    """The reducers of a job that has not run. A split is an iterable of records, or gives one.

    `reach` lists the reducers that each split may send to, in a job without a combiner.
    `sides` has further arguments of `reduce` for each reducer, such as a resident partition.
    `note` and `resumes` are for the map vertices.
    """
    inboxes: list[list[Vertex]] = [[] for _ in range(job.reducers)]
    for index, sender in enumerate(_senders(job, splits, note, resumes)):
        for reducer in range(job.reducers) if reach is None else reach[index]:
            inboxes[reducer].append(_route(sender, reducer, 0, None))
    return _reducers(job, inboxes, places or _spread(job.reducers), sides)


def run_maps(job: MapReduceJob, splits: Sequence[Any], step: Step) -> Mapped:
    senders = _senders(job, splits, "", job.mapping)
    return Mapped(*step(senders, _accounts(senders)))


def run_reducers(
    job: MapReduceJob, mapped: Mapped, workers: Sequence[WorkerInfo], step: Step
) -> Shuffled:
    """Run each reducer where most of its input lies (HPMR's pre-shuffling)."""
    held, sent = mapped.outputs, mapped.accounts
    worker_at = placer(workers)
    local: list[Counter[str]] = [Counter() for _ in range(job.reducers)]
    for sender, account in zip(held, sent, strict=True):
        for sizes, frames in zip(local, account.frames, strict=True):
            sizes[worker_at(sender.place or 0.0)] += sum(frames)
    places = _spread(job.reducers)
    if preshuffling():
        places = _near_inputs(local, places, worker_at)
    sendings = [
        _Parcel(_route(sender, reducer, start, stop), reducer, sum(frames[start:stop]))
        for sender, account in zip(held, sent, strict=True)
        for reducer, frames in enumerate(account.frames)
        for start, stop in parcels(frames)
    ]
    shuffled = sum(sizes.total() for sizes in local)
    largest = max(shuffled / len(workers), *(sizes.total() for sizes in local))
    large = largest > LARGE_SHUFFLE * job.buffer
    if large:
        _land(sendings, places, worker_at, WAVE * job.buffer, step)
    inboxes: list[list[Vertex]] = [[] for _ in places]
    for parcel in sendings:
        inboxes[parcel.reducer].append(parcel.vertex)
    reducers = _reducers(job, inboxes, places, None, SHUFFLE if large else "reduce")
    outputs, reduced = step(reducers, _accounts(reducers))

    figures, counters = totals([*sent, *reduced])
    stayed = sum(sizes[worker_at(place)] for sizes, place in zip(local, places, strict=True))
    return Shuffled(
        outputs,
        [account.frames[0] for account in reduced],
        {**figures, "shuffled_bytes": shuffled, "moved_bytes": shuffled - stayed},
        counters,
    )


def totals(accounts: Iterable[_Account]) -> tuple[dict[str, int], dict[str, Any]]:
    """The figures and the user's counters."""
    figures = Counter(dict.fromkeys(("records", "mapped_pairs", "pairs", "spilled_bytes"), 0))
    counters: Counter[str] = Counter()
    for account in accounts:
        figures.update(account.figures)
        counters.update(account.counters)
    return dict(figures), dict(sorted(counters.items()))


def parcels(sizes: Sequence[int], limit: int = PARCEL_BYTES) -> Iterator[tuple[int, int]]:
    """Ranges of frames that come to about `limit` bytes."""
    start = filled = 0
    for stop, size in enumerate(sizes, 1):
        filled += size
        if filled >= limit or stop == len(sizes):
            yield start, stop
            start, filled = stop, 0


def _spread(count: int) -> list[float]:
    return [place_of(index, count) for index in range(count)]


def _senders(job: MapReduceJob, splits: Sequence[Any], note: str, resumes: str) -> list[Vertex]:
    maps = []
    for number, (split, place) in enumerate(zip(splits, _spread(len(splits)), strict=True)):
        place = next((v.place for v in find(split, Vertex) if v.place is not None), place)
        maps.append(
            Vertex(
                "map", map_or_recall, job, number, split, place=place, note=note, resumes=resumes
            )
        )
    if not job.combine or not preshuffling():
        return maps
    # The groups do not depend on the cluster, yet neighbouring places nearly always share a worker.
    maps.sort(key=lambda vertex: vertex.place or 0.0)
    size = max(1, min(GROUP_SIZE, len(maps) // GROUPS))
    groups = [maps[start : start + size] for start in range(0, len(maps), size)]
    return [
        Vertex("combine", combine_outputs, job, group, place=group[0].place)
        if len(group) > 1
        else group[0]
        for group in groups
    ]


def _route(sender: Vertex, reducer: int, start: int, stop: int | None) -> Vertex:
    return Vertex(SHUFFLE, cut, sender, reducer, start, stop, place=sender.place)


def _reducers(
    job: MapReduceJob,
    inboxes: Sequence[list[Vertex]],
    places: Sequence[float],
    sides: Sequence[Sequence[Any]] | None,
    stage: str = "reduce",
) -> list[Vertex]:
    return [
        Vertex(stage, reduce_or_recall, job, inbox, *side, place=place, resumes=job.reducing)
        for inbox, place, side in zip(inboxes, places, sides or [()] * len(places), strict=True)
    ]


def _land(
    sendings: list[_Parcel],
    places: Sequence[float],
    worker_at: Callable[[float], str],
    wave_bytes: int,
    step: Step,
) -> None:
    """Move a large shuffle to the reducers' disks in waves, and note where each parcel now is.

    All at once, Dask would spill it again and again, and refuse a reducer with so much input.
    """
    waves: dict[int, list[_Parcel]] = defaultdict(list)
    queued: Counter[str] = Counter()
    for parcel in sendings:
        worker = worker_at(parcel.vertex.place or 0.0)
        waves[queued[worker] // wave_bytes].append(parcel)
        queued[worker] += parcel.nbytes
    for wave in waves.values():
        landed, _ = step(
            [Vertex(SHUFFLE, land, p.vertex, place=places[p.reducer]) for p in wave], []
        )
        for parcel, vertex in zip(wave, landed, strict=True):
            parcel.vertex = vertex


def _accounts(vertices: Sequence[Vertex]) -> list[Vertex]:
    return [Vertex(SHUFFLE, _account, vertex, place=vertex.place) for vertex in vertices]


def _account(output: Output) -> _Account:
    frames = [[frame.nbytes for run in runs for frame in run.frames] for runs in output.runs]
    return _Account(frames, output.figures, output.counters, bool(output.tables))


def _near_inputs(
    local: list[Counter[str]], places: list[float], worker_at: Callable[[float], str]
) -> list[float]:
    """Deal out the same places, first to the reducers that gain most from one worker."""
    free: dict[str, list[float]] = {}
    for place in places:
        free.setdefault(worker_at(place), []).append(place)
    offers = sorted(
        (sizes.total() / len(free) - sizes[worker], reducer, worker)
        for reducer, sizes in enumerate(local)
        for worker in free
    )
    chosen: dict[int, float] = {}
    for _, reducer, worker in offers:
        if reducer not in chosen and free[worker]:
            chosen[reducer] = free[worker].pop()
    return [chosen[reducer] for reducer in range(len(places))]
