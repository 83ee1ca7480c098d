"""What the map, combine and reduce vertices do."""

from __future__ import annotations

import inspect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import chain, islice
from numbers import Integral, Real
from typing import Any

from hama_ops.engines.faults import Portable, blaming, brief
from hama_ops.engines.mapreduce import keys
from hama_ops.engines.mapreduce.runs import FRAME_BYTES, Run, grouped, weigh, write
from hama_ops.errors import HamaError, InputError

# Fixed, since what a combiner is given decides the last bits of a sum.
COMBINE_BYTES = 32 << 20
KEY_BYTES = 200  # a dictionary's entry, a short key and an empty list
SAMPLED = 1021  # one pair in this many is weighed; a prime does not fall into step with the data
_counters: ContextVar[Counter[str] | None] = ContextVar("hama_counters", default=None)


@dataclass(frozen=True)
class Job(Portable):
    """`map(record)` gives pairs. `combine` and `reduce` make a value of a key and its values.

    `reduce` may be a generator of pairs instead. `buffer` is the memory of one vertex, in bytes.
    """

    map: Callable[[Any], Any]
    reduce: Callable[..., Any]
    reducers: int
    buffer: int
    combine: Callable[[Any, Any], Any] | None = None
    partition: Callable[[Any, int], int] = keys.partition


@dataclass
class Output:
    """A vertex's runs for each reducer, or a reducer's one run of pairs, and what it counted."""

    runs: list[list[Run]]
    figures: Counter[str] = field(default_factory=Counter)
    counters: Counter[str] = field(default_factory=Counter)

    def __sizeof__(self) -> int:  # what Dask would gain by spilling it
        return sum(frame.nbytes for frame in self.frames() if not frame.spilled)

    def frames(self) -> Iterator[Any]:
        return (frame for runs in self.runs for run in runs for frame in run.frames)


def count(name: str, amount: float = 1) -> None:
    """In a map, combine or reduce function: add to a counter of the job."""
    counters = _counters.get()
    if counters is None:
        raise InputError("count works inside the functions of a MapReduce job, not outside")
    if not isinstance(name, str) or not isinstance(amount, Real):
        raise InputError(f"count takes a name and a number, not {brief(name)} and {brief(amount)}")
    counters[name] += int(amount) if isinstance(amount, Integral) else float(amount)


@contextmanager
def _counting(output: Output) -> Iterator[None]:
    token = _counters.set(output.counters)
    try:
        yield
    finally:
        _counters.reset(token)
    output.figures["spilled_bytes"] += sum(f.nbytes for f in output.frames() if f.spilled)


class _Mapper:
    """Calls `map` on each record, and knows which record it is at."""

    def __init__(self, job: Job, split: Iterable[Any]) -> None:
        self.job = job
        self.split = split
        self.record: Any = None
        self.number = 0
        self.reading = True

    def __iter__(self) -> Iterator[Iterable[Any]]:
        function = self.job.map
        for self.number, self.record in enumerate(self.split, 1):  # noqa: B020
            self.reading = False
            pairs = function(self.record)
            if type(pairs) is list:
                yield pairs
            elif pairs is not None:
                yield pairs.items() if isinstance(pairs, dict) else _no_single_pair(pairs)
            self.reading = True

    def where(self) -> str:
        locate = getattr(self.split, "locate", None)
        return f"on {brief(self.record)}" + (f" at {locate(self.number - 1)}" if locate else "")


def _no_single_pair(pairs: Any) -> Any:
    # ("ab", "cd") would unpack into two wrong pairs, and say nothing.
    if type(pairs) is tuple and not all(type(pair) is tuple for pair in pairs):
        raise InputError(f"it returned {brief(pairs)}: yield each pair, or return a list of pairs")
    return pairs


def map_split(job: Job, split: Iterable[Any]) -> Output:
    """Map the records of a split into sorted runs, a window of pairs at a time."""
    output = Output([[] for _ in range(job.reducers)])
    mapper = _Mapper(job, split)
    pairs = chain.from_iterable(mapper)
    limit = COMBINE_BYTES if job.combine else job.buffer
    groups: dict[Any, list[Any]] = defaultdict(list)
    weight, step = 0, 1
    with _counting(output):
        while True:
            before = len(groups)
            taken, last = _collect(mapper, islice(pairs, step), groups)
            if not taken:
                break
            output.figures["mapped_pairs"] += taken
            # Small integers, as in counting, are shared and cost only their place in a list.
            each = 8 + (0 if type(last[1]) is int and 0 <= last[1] < 256 else weigh(last[1]))
            key_size = KEY_BYTES + weigh(last[0])
            weight += taken * each + (len(groups) - before) * key_size
            step = max(1, min(2 * step + 1, SAMPLED, FRAME_BYTES // (each + key_size)))
            if weight > limit:
                if job.combine:
                    weight = _combine_in_place(job, groups) + len(groups) * key_size
                if weight > limit * 3 // 4:
                    _flush(job, groups, output)
                    weight = 0
        if job.combine:
            _combine_in_place(job, groups)
        _flush(job, groups, output)
    output.figures["records"] += mapper.number
    return output


def _collect(
    mapper: _Mapper, pairs: Iterator[Any], groups: dict[Any, list[Any]]
) -> tuple[int, Any]:
    """Add pairs to their groups. Returns how many there were, and the last."""
    try:
        taken = list(pairs)
    except (Exception, SystemExit):
        if mapper.reading:
            raise
        with blaming("map", mapper.where):
            raise
    if not {tuple, list}.issuperset(map(type, taken)):
        _require_pairs(taken)
    try:
        for key, value in taken:
            groups[key].append(value)
    except (TypeError, ValueError):
        _require_pairs(taken)
        raise
    return len(taken), taken[-1] if taken else None


def _require_pairs(pairs: Iterable[Any], giver: str = "map") -> None:
    for pair in pairs:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"{giver} must give (key, value) pairs, and gave {brief(pair)}")
        if giver == "map" and type(pair[0]).__hash__ is None:
            keys.rank(pair[0])
            raise InputError(f"{brief(pair[0])} cannot be a key: make its dataclass frozen")
        if giver == "map":
            keys.rank(pair[0])


def _combine_in_place(job: Job, groups: Mapping[Any, list[Any]]) -> int:
    """Leave one value for each key. Returns about how much memory the values take."""
    combine, key = job.combine, None
    assert combine
    weight = 0
    with blaming("combine", lambda: f"on the key {brief(key)}"):
        for key, values in groups.items():
            if len(values) > 1:
                groups[key] = values = [combine(key, values)]  # type: ignore[index]
            weight += 32 if type(values[0]) is int else weigh(values[0])
    return weight


def _flush(job: Job, groups: dict[Any, list[Any]], output: Output) -> None:
    kinds = set(map(type, groups))
    shares: dict[int, list[Any]] = defaultdict(list)
    choose, count, key = job.partition, job.reducers, None
    ordered = sorted(groups, key=keys.sorter(kinds))
    with blaming("partition", lambda: f"on the key {brief(key)}"):
        for key in ordered:
            shares[choose(key, count)].append(key)
    for reducer, share in shares.items():
        if not isinstance(reducer, Integral) or reducer not in range(count):
            raise InputError(
                f"partition must give a number from 0 to {count - 1}, "
                f"and gave {brief(reducer)} for the key {brief(share[0])}"
            )
        with _pickling("map"):
            run = write(zip(share, map(groups.get, share), strict=True), kinds, job.buffer)
        output.runs[reducer].append(run)
    groups.clear()


@contextmanager
def _pickling(giver: str) -> Iterator[None]:
    try:
        yield
    except (HamaError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{giver} gave a value that cannot be pickled: {error}") from error


def _applied(who: str, function: Callable[..., Any], groups: Iterable[Any]) -> Iterator[Any]:
    """The pairs that a combine or reduce function makes of the groups."""
    key = None
    emits = inspect.isgeneratorfunction(function)
    for key, values in groups:
        try:
            if not emits:
                yield key, function(key, values)
                continue
            for pair in function(key, values):
                _require_pairs([pair], "it")
                yield tuple(pair)
        except (Exception, SystemExit):
            with blaming(who, lambda: f"on the key {brief(key)}"):  # noqa: B023
                raise


def combine_outputs(job: Job, outputs: Sequence[Output]) -> Output:
    """Combine the output of neighbouring maps, before it leaves their worker."""
    combine = job.combine
    assert combine

    def if_several(key: Any, values: Sequence[Any]) -> Any:
        return combine(key, values) if len(values) > 1 else values[0]

    output = Output([])
    for given in outputs:
        output.figures.update(given.figures)
        output.counters.update(given.counters)
    with _counting(output), _pickling("combine"):
        for shares in zip(*(given.runs for given in outputs), strict=True):
            runs = list(chain(*shares))
            if len(runs) > 1:
                pairs = _applied("combine", if_several, grouped(runs, job.buffer))
                kinds = set().union(*(run.kinds for run in runs))
                runs = [write(((key, [value]) for key, value in pairs), kinds, job.buffer)]
            output.runs.append(runs)
    return output


def cut(output: Output, reducer: int, start: int, stop: int | None) -> list[tuple[int, Run]]:
    """Frames `start:stop` of all that is for a reducer, with the number of the run of each."""
    pieces, seen = [], 0
    for number, run in enumerate(output.runs[reducer]):
        frames = run.frames[max(0, start - seen) : None if stop is None else max(0, stop - seen)]
        if frames:
            pieces.append((number, Run(frames, run.kinds, run.widest)))
        seen += len(run.frames)
    return pieces


def reduce_runs(job: Job, inbox: Sequence[Sequence[list[tuple[int, Run]]]], *side: Any) -> Output:
    """Reduce what each sender cut for this reducer. `side` goes to `reduce` after the values."""
    runs: dict[tuple[int, int], Run] = {}
    for sender, parcels in enumerate(inbox):
        for number, piece in chain(*parcels):
            run = runs.setdefault((sender, number), Run([], piece.kinds, piece.widest))
            run.frames += piece.frames
    result = Run()
    output = Output([[result]])
    reduce = (lambda key, values: job.reduce(key, values, *side)) if side else job.reduce
    pairs = _applied("reduce", reduce, grouped(list(runs.values()), job.buffer))
    frame, weight = [], 0
    with _counting(output), _pickling("reduce"):
        for pair in pairs:
            frame.append(pair)
            weight += 170 + (32 if type(pair[1]) is int else weigh(pair[1]))
            if weight > FRAME_BYTES:
                result.add(frame, job.buffer, weight)
                frame, weight = [], 0
        result.add(frame, job.buffer, weight)
    output.figures["pairs"] = len(result)
    return output
