"""What the map, combine and reduce vertices do."""

from __future__ import annotations

import inspect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import chain, islice
from numbers import Integral, Real
from types import GeneratorType
from typing import Any, Protocol

import numpy as np

from hama_ops.engines.mapreduce import keys
from hama_ops.engines.mapreduce.grouping import grouped
from hama_ops.engines.mapreduce.runs import (
    ENTRY_BYTES,
    FRAME_BYTES,
    Frame,
    PairRun,
    weigh,
    weights,
    write_columns,
    write_groups,
    write_pairs,
)
from hama_ops.engines.shipping import Portable
from hama_ops.engines.user_errors import blaming, brief
from hama_ops.errors import HamaError, InputError

# Fixed, since what a combiner is given decides the last bits of a sum.
COMBINE_BYTES = 32 << 20
LIST_BYTES = 88  # what a running total saves
SAMPLED = 1021  # one pair in this many is weighed; a prime does not fall into step with the data
_counters: ContextVar[Counter[str] | None] = ContextVar("hama_counters", default=None)


class Sink(Protocol):
    """Takes the tables that `map` returns, and leaves what it makes of them in an `Output`."""

    def add(self, returned: Any) -> Iterable[tuple[Any, Any]]:
        """Gives back, as pairs, the rows that it does not keep."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class MapReduceJob(Portable):
    """`map(record)` gives pairs. `combine` and `reduce` make a value of a key and its values.

    `reduce` may be a generator of pairs instead. `buffer` is the memory of one vertex, in bytes.
    """

    map: Callable[[Any], Any]
    reduce: Callable[..., Any]
    reducers: int
    buffer: int
    combine: Callable[[Any, Any], Any] | None = None
    partition: Callable[[Any, int], int] | None = None  # by the key's digest
    adds: bool = False  # whether `combine` is `sum`, so that maps can keep running totals
    sink: Callable[[Output, int], Sink] | None = None  # is also given the buffer
    sink_settings: str = ""  # the output of a map that returned a table depends on these too
    # Digests of the functions behind each side's output, or empty if it may not be resumed.
    mapping: str = ""
    reducing: str = ""


@dataclass
class Output:
    """A vertex's runs for each reducer, or a reducer's one run of pairs, and what it counted."""

    runs: list[list[PairRun]]
    figures: Counter[str] = field(default_factory=Counter)
    counters: Counter[str] = field(default_factory=Counter)
    tables: list[Frame] = field(default_factory=list)  # from a Sink
    had_tables: bool = False  # whether the Sink was given any, even if it kept none

    def __sizeof__(self) -> int:  # what Dask would gain by spilling it
        return sum(frame.nbytes for frame in self.frames() if not frame.spilled)

    def frames(self) -> Iterator[Any]:
        return chain(self.tables, *(run.frames for runs in self.runs for run in runs))


def count(name: str, amount: float = 1) -> None:
    """Add to a counter of the MapReduce job, from inside its map, combine or reduce function.

    A record is counted once even if its task runs twice.

    Parameters
    ----------
    name : str
        The counter's key in the result's `counters`.
    amount : int or float
        What to add.

    Raises
    ------
    InputError
        If it is called outside such a function.

    Examples
    --------
    >>> hama.mapreduce(["a", "bc"], lambda x: hama.count("letters", len(x)), debug=True).counters
    {'letters': 3}
    """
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

    def __init__(self, job: MapReduceJob, split: Iterable[Any], output: Output) -> None:
        self.job = job
        self.output = output
        self.sink = job.sink(output, job.buffer) if job.sink else None
        self.split = split
        self.record: Any = None
        self.number = 0
        self.reading = True

    def __iter__(self) -> Iterator[Iterable[Any]]:
        function = self.job.map
        for self.number, self.record in enumerate(self.split, 1):  # noqa: B020
            self.reading = False
            pairs = function(self.record)
            if type(pairs) is list or type(pairs) is GeneratorType:
                yield pairs
            elif self.sink and pairs is not None and _is_table(pairs):
                self.output.had_tables = True
                yield self.sink.add(pairs)
            elif pairs is not None:
                yield pairs.items() if isinstance(pairs, dict) else _no_single_pair(pairs)
            self.reading = True

    def where(self) -> str:
        locate = getattr(self.split, "locate", None)
        return f"on {brief(self.record)}" + (f" at {locate(self.number - 1)}" if locate else "")


def _is_table(value: Any) -> bool:
    """A lone column has Arrow's stream too, and may hold pairs."""
    return hasattr(value, "__arrow_c_stream__") and hasattr(type(value), "columns")


def _no_single_pair(pairs: Any) -> Any:
    # ("ab", "cd") would unpack into two wrong pairs, and say nothing.
    if type(pairs) is tuple and not all(type(pair) is tuple for pair in pairs):
        raise InputError(f"it returned {brief(pairs)}: yield each pair, or return a list of pairs")
    return pairs


def map_split(job: MapReduceJob, split: Iterable[Any]) -> Output:
    """Map the records of a split into runs for each reducer, a window of pairs at a time."""
    output = Output([[] for _ in range(job.reducers)])
    mapper = _Mapper(job, split, output)
    pairs = chain.from_iterable(mapper)
    limit = COMBINE_BYTES if job.combine else job.buffer
    groups: dict[Any, Any] = defaultdict(int if job.adds else list)
    weight, step = 0, 1
    with _counting(output):
        while True:
            before = len(groups)
            taken, last = _collect(mapper, islice(pairs, step), groups)
            if not taken:
                break
            output.figures["mapped_pairs"] += taken
            added, key_size, each = len(groups) - before, weigh(last[0]), weigh(last[1])
            weight += added * (key_size + ENTRY_BYTES)
            weight += added * (each - LIST_BYTES) if job.adds else taken * (each + 8)
            step = max(1, min(2 * step + 1, SAMPLED, FRAME_BYTES // (each + key_size)))
            if weight > limit:
                if job.combine and not job.adds:
                    weight = _combine_in_place(job, groups) + len(groups) * (key_size + ENTRY_BYTES)
                if weight > limit * 3 // 4:
                    _flush(job, groups, output)
                    weight = 0
        _flush(job, groups, output)
        if mapper.sink:
            mapper.sink.close()
    output.figures["records"] += mapper.number
    return output


def _collect(mapper: _Mapper, pairs: Iterator[Any], groups: dict[Any, Any]) -> tuple[int, Any]:
    """Add pairs to their groups. Returns how many there were, and the last."""
    taken, pair = 0, (None, None)
    try:
        if mapper.job.adds:
            for pair in pairs:
                key, value = pair
                groups[key] = groups[key] + value  # += could change an array's type or fail
                taken += 1
        else:
            for pair in pairs:
                if type(pair) is not tuple:  # "ab" would unpack
                    _require_pair(pair)
                key, value = pair
                groups[key].append(value)
                taken += 1
    except (Exception, SystemExit):
        if mapper.reading:
            raise
        with blaming("map", mapper.where):
            _require_pair(pair)
            keys.rank(pair[0])
            raise
    return taken, pair


def _require_pair(pair: Any) -> None:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"it must give (key, value) pairs, and gave {brief(pair)}")


def _combine_in_place(job: MapReduceJob, groups: dict[Any, list[Any]]) -> int:
    """Leave one value for each key. Returns about how much memory the values take."""
    combine, key = job.combine, None
    assert combine
    with blaming("combine", lambda: f"on the key {brief(key)}"):
        for key, values in groups.items():
            if len(values) > 1:
                groups[key] = [combine(key, values)]
    return int(weights([values[0] for values in groups.values()]).sum())


def _flush(job: MapReduceJob, groups: dict[Any, Any], output: Output) -> None:
    names, values = list(groups), list(groups.values())
    if job.combine and not job.adds:
        _combine_in_place(job, groups)
        values = [value for [value] in groups.values()]
    groups.clear()
    reducers = _reducers_of(job, names)
    order = np.argsort(reducers, kind="stable")
    for share in filter(len, np.split(order, np.flatnonzero(np.diff(reducers[order])) + 1)):
        rows = share.tolist()
        mine = list(map(names.__getitem__, rows)), list(map(values.__getitem__, rows))
        with _pickling("map"):
            if job.combine:
                run = write_columns(*mine, job.buffer)
            else:
                run = write_groups(zip(*mine, strict=True), job.buffer)
        output.runs[reducers[rows[0]]].append(run)


def _reducers_of(job: MapReduceJob, names: list[Any]) -> np.ndarray:
    if job.partition is None:
        return keys.digests(names) % job.reducers
    chosen, key = [], None
    with blaming("partition", lambda: f"on the key {brief(key)}"):
        for key in names:
            reducer = job.partition(key, job.reducers)
            if not isinstance(reducer, int | np.integer) or not 0 <= reducer < job.reducers:
                raise InputError(
                    f"it must give a number from 0 to {job.reducers - 1}, not {brief(reducer)}"
                )
            chosen.append(reducer)
    return np.array(chosen, int)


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
                _require_pair(pair)
                yield tuple(pair)
        except (Exception, SystemExit):
            with blaming(who, lambda: f"on the key {brief(key)}"):  # noqa: B023
                raise


def combine_outputs(job: MapReduceJob, outputs: Sequence[Output]) -> Output:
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
            pairs = _applied("combine", if_several, grouped(chain(*shares), job.buffer))
            output.runs.append([write_pairs(pairs, job.buffer)])
    output.tables = [frame for given in outputs for frame in given.tables]
    return output


def cut(output: Output, reducer: int, start: int, stop: int | None) -> PairRun:
    """Frames `start:stop` of all that is for a reducer."""
    runs = output.runs[reducer]
    frames = [frame for run in runs for frame in run.frames]
    return PairRun(frames[start:stop], any(run.listed for run in runs))


def reduce_runs(job: MapReduceJob, inbox: Sequence[PairRun], *side: Any) -> Output:
    """Reduce what the senders cut for this reducer. `side` goes to `reduce` after the values."""
    output = Output([[]])
    reduce = (lambda key, values: job.reduce(key, values, *side)) if side else job.reduce
    with _counting(output), _pickling("reduce"):
        result = write_pairs(_applied("reduce", reduce, grouped(inbox, job.buffer)), job.buffer)
        output.runs[0].append(result)
    output.figures["pairs"] = len(result)
    return output


def only_value(output: Output) -> Any:
    """The value of a reducer that had one key."""
    [(_, value)] = output.runs[0][0]
    return value
