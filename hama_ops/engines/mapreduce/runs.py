"""Runs of records that lie in memory while there is room, and else on the worker's disk."""

from __future__ import annotations

import heapq
import os
import pickle
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from operator import itemgetter
from typing import Any

import cloudpickle
import dask

from hama_ops.engines.mapreduce.keys import sorter
from hama_ops.errors import HamaError

FRAME_BYTES = 1 << 18  # of records as Python objects: what a merge holds of each run
SEGMENT_BYTES = 1 << 28
BUFFERS_HELD = 4  # a process keeps this many buffers' worth of frames in memory
_SIZES = {int: 32, float: 24, bool: 8, type(None): 8}


def weigh(value: Any, depth: int = 4) -> int:
    """About how much memory a value takes. It depends on the value alone, not on its history."""
    kind = type(value)
    if kind in _SIZES:
        return _SIZES[kind]
    if isinstance(value, str | bytes | bytearray):
        return 50 + len(value)
    if isinstance(size := getattr(value, "nbytes", None), int):
        return 100 + size
    if isinstance(value, dict):
        value = value.items()
    elif not isinstance(value, list | tuple | set | frozenset):
        if not hasattr(value, "__dict__") or hasattr(value, "memory_usage"):
            return sys.getsizeof(value)
        value = vars(value).values()
    if not depth or not value:
        return 56 + 40 * len(value)
    if isinstance(value, set | frozenset):  # the order of its items differs between processes
        return 200 + sum(32 + weigh(item, 0) for item in value)
    sample = [weigh(item, depth - 1) for item in islice(value, 8)]
    return 56 + len(value) * (8 + sum(sample) // len(sample))


class _Segment:
    """A file without a name: it goes with its last frame, or with a process that is killed."""

    def __init__(self) -> None:
        self.folder = dask.config.get("temporary-directory", None) or tempfile.gettempdir()
        self.file = tempfile.TemporaryFile(dir=self.folder, buffering=0)  # noqa: SIM115
        self.size = 0
        weakref.finalize(self, self.file.close)


class _Room:
    """This process's account of its frames."""

    lock = threading.RLock()  # the garbage collector may drop a frame while another is placed
    held = 0
    segment: weakref.ref[_Segment] | None = None


class Frame:
    """Some records, pickled. Wherever it is made or arrives, it finds its own room."""

    __slots__ = ("_data", "_offset", "_segment", "buffer", "count", "nbytes")

    def __init__(self, data: bytes, count: int, buffer: int) -> None:
        self.count, self.nbytes, self.buffer = count, len(data), buffer
        self._data: bytes | None = None
        with _Room.lock:
            if _Room.held + len(data) <= BUFFERS_HELD * buffer:
                _Room.held += len(data)
                self._data = data
            else:
                self._spill(data)

    def _spill(self, data: bytes) -> None:
        try:
            segment = _Room.segment and _Room.segment()
            if not segment or segment.size > SEGMENT_BYTES:
                segment = _Segment()
                _Room.segment = weakref.ref(segment)
            self._segment, self._offset = segment, segment.size
            rest = memoryview(data)
            while rest:
                written = os.pwrite(segment.file.fileno(), rest, segment.size)
                segment.size += written
                rest = rest[written:]
        except OSError as error:
            raise HamaError(
                f"a worker cannot write the shuffle to its disk ({error.strerror}): free some "
                "space, or set TMPDIR or Dask's temporary-directory to a larger disk"
            ) from error

    def __del__(self) -> None:
        if self._data is not None:
            with _Room.lock:
                _Room.held -= self.nbytes

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self._bytes(), self.count, self.buffer)

    @property
    def spilled(self) -> bool:
        return self._data is None

    def _bytes(self) -> bytes:
        if self._data is not None:
            return self._data
        return os.pread(self._segment.file.fileno(), self.nbytes, self._offset)

    def load(self) -> list[Any]:
        return pickle.loads(self._bytes())


class _Homeless(Frame):
    """A frame that arrived at a full disk. Dask would hide the error, so its reader raises it."""

    def __init__(self, error: HamaError, count: int, nbytes: int, buffer: int) -> None:
        self._data, self._message = None, str(error)
        self.count, self.nbytes, self.buffer = count, nbytes, buffer

    def __reduce__(self) -> tuple[Any, ...]:
        return _Homeless, (HamaError(self._message), self.count, self.nbytes, self.buffer)

    def _bytes(self) -> bytes:
        raise HamaError(self._message)


def _arrive(data: bytes, count: int, buffer: int) -> Frame:
    try:
        return Frame(data, count, buffer)
    except HamaError as error:
        return _Homeless(error, count, len(data), buffer)


@dataclass
class Run:
    """Records in frames. In a shuffle they are (key, values), by rising key; a key may repeat."""

    frames: list[Frame] = field(default_factory=list)
    kinds: set[type] = field(default_factory=set)  # of the keys
    widest: int = 0  # the memory of its largest frame, once loaded

    @property
    def nbytes(self) -> int:
        return sum(frame.nbytes for frame in self.frames)

    def __sizeof__(self) -> int:  # Dask sizes its transfers by this
        return self.nbytes

    def __len__(self) -> int:
        return sum(frame.count for frame in self.frames)

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(map(Frame.load, self.frames))

    def add(self, records: list[Any], buffer: int, weight: int) -> None:
        """Append records as one frame."""
        if records:
            self.frames.append(Frame(cloudpickle.dumps(records), len(records), buffer))
            self.widest = max(self.widest, weight)


def write(groups: Iterable[tuple[Any, Sequence[Any]]], kinds: set[type], buffer: int) -> Run:
    """A run of (key, values). Many values of one key are cut up, so that frames stay small."""
    run, frame, weight = Run(kinds=kinds), [], 0
    for group in groups:
        key, values = group
        each = 8 + (_SIZES.get(type(values[0])) or max(weigh(values[0]), weigh(values[-1])))
        size = 130 + (50 + len(key) if type(key) is str else weigh(key)) + each * len(values)
        if size <= FRAME_BYTES and type(values) is list:
            frame.append(group)
            weight += size
            if weight < FRAME_BYTES:
                continue
            values = ()
        run.add(frame, buffer, weight)
        frame, weight = [], 0
        rest = iter(values)
        while some := list(islice(rest, max(1, FRAME_BYTES // each))):
            run.add([(key, some)], buffer, each * len(some))
    run.add(frame, buffer, weight)
    return run


def merge(runs: Sequence[Run], buffer: int) -> Iterator[tuple[Any, list[Any]]]:
    """The records by rising key, and of equal keys in the order of the runs.

    If a frame of each would not fit the buffer, neighbours are first merged into longer runs.
    """
    runs = [run for run in runs if run.frames]
    kinds = set().union(*(run.kinds for run in runs))
    width = max(2, buffer // max([1, *(run.widest for run in runs)]))
    while len(runs) > width:
        groups = [runs[start : start + width] for start in range(0, len(runs), width)]
        runs = [write(_interleave(group, kinds), kinds, buffer) for group in groups]
    return _interleave(runs, kinds)


def _interleave(runs: Sequence[Run], kinds: set[type]) -> Iterator[tuple[Any, list[Any]]]:
    rank = sorter(kinds)
    return heapq.merge(*runs, key=(lambda record: rank(record[0])) if rank else itemgetter(0))


def grouped(runs: Sequence[Run], buffer: int) -> Iterator[tuple[Any, Sequence[Any]]]:
    """Each key once, with all its values: a list, or `Values` if they outgrow the buffer."""
    rank = sorter(set().union(*(run.kinds for run in runs)))
    key = last = None
    values: list[Any] = []
    overflow, checked = Run(), 0
    for other, more in merge(runs, buffer):
        ranked = rank(other) if rank else other
        if ranked != last:
            if last is not None:
                yield key, Values(overflow, values) if overflow.frames else values
            key, last, values, checked = other, ranked, more, 0
            if overflow.frames:
                overflow = Run()
            continue
        values += more
        if len(values) > checked:
            weight = len(values) * (8 + weigh(more[0]))
            checked = len(values) * 2 if weight > buffer // 64 else len(values) * 16
            if weight > (FRAME_BYTES if overflow.frames else buffer // 2):
                overflow.add(values, buffer, weight)
                values, checked = [], 0
    if last is not None:
        yield key, Values(overflow, values) if overflow.frames else values


class Values(Sequence[Any]):
    """A key's values, too many for memory. They are read again for each pass over them."""

    def __init__(self, head: Run, tail: list[Any]) -> None:
        self._head = head
        self._tail = tail
        self._length = len(head) + len(tail)
        self._open: tuple[int, list[Any]] = (0, [])

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return chain(self._head, self._tail)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def __getitem__(self, index: Any) -> Any:
        chosen = range(self._length)[index]
        if isinstance(chosen, range):
            return [self[position] for position in chosen]
        if not 0 <= chosen - self._open[0] < len(self._open[1]):
            self._open = self._around(chosen)
        return self._open[1][chosen - self._open[0]]

    def _around(self, position: int) -> tuple[int, list[Any]]:
        start = 0
        for frame in self._head.frames:
            if position < start + frame.count:
                return start, frame.load()
            start += frame.count
        return start, self._tail
