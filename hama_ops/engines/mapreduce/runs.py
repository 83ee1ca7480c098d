"""Runs of records that lie in memory while there is room, and else on the worker's disk."""

from __future__ import annotations

import os
import pickle
import sys
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise
from typing import Any

import dask
import numpy as np

from hama_ops.engines.shipping import dumps
from hama_ops.errors import HamaError

FRAME_BYTES = 1 << 18  # of records as Python objects: what a merge holds of each run
ENTRY_BYTES = 130  # a dictionary's entry and an empty list
SEGMENT_BYTES = 1 << 28
BUFFERS_HELD = 4  # a process keeps this many buffers' worth of frames in memory
Bytes = Any  # or an Arrow buffer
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
    elif not isinstance(value, list | tuple | set | frozenset | deque):
        slots = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
        if not (slots or hasattr(value, "__dict__")) or hasattr(value, "memory_usage"):
            return sys.getsizeof(value)
        slotted = [getattr(value, name, None) for name in slots if not name.startswith("__")]
        value = [*slotted, *getattr(value, "__dict__", {}).values()]
    if not depth or not value:
        return 56 + 40 * len(value)
    if isinstance(value, set | frozenset):  # the order of its items differs between processes
        return 200 + sum(32 + weigh(item, 0) for item in value)
    sample = [weigh(item, depth - 1) for item in islice(value, 8)]
    return 56 + len(value) * (8 + sum(sample) // len(sample))


def batched(records: Iterable[Any], size: int) -> Iterator[list[Any]]:
    records = iter(records)
    while batch := list(islice(records, size)):
        yield batch


def weights(column: Sequence[Any]) -> np.ndarray:
    """`weigh` of each item, at once for numbers and strings."""
    kinds = set(map(type, column))
    if kinds <= _SIZES.keys():
        return np.full(len(column), max(_SIZES.values()))
    if kinds <= {str, bytes}:
        return np.fromiter(map(len, column), int, len(column)) + 50
    return np.fromiter(map(weigh, column), int, len(column))


class _Segment:
    """A file without a name: it goes with its last frame, or with a process that is killed."""

    def __init__(self) -> None:
        folder = dask.config.get("temporary-directory", None)
        self.file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self.size = 0
        weakref.finalize(self, self.file.close)


class _Room:
    """This process's account of its frames."""

    lock = threading.RLock()  # the garbage collector may drop a frame while another is placed
    held = 0
    segment: weakref.ref[_Segment] | None = None


class Frame:
    """Columns of `count` items, pickled or as Arrow, that take `weight` bytes once loaded.

    Wherever it is made or arrives, it finds its own room.
    """

    __slots__ = ("_data", "_offset", "_segment", "buffer", "count", "nbytes", "weight")

    def __init__(self, data: Bytes, count: int, weight: int, buffer: int) -> None:
        self.count, self.weight, self.nbytes, self.buffer = count, weight, len(data), buffer
        self._data: Bytes | None = None
        with _Room.lock:
            if _Room.held + len(data) <= BUFFERS_HELD * buffer:
                _Room.held += len(data)
                self._data = data
            else:
                self._spill(data)

    def _spill(self, data: Bytes) -> None:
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
        return _arrive, (self.read(), self.count, self.weight, self.buffer)

    @property
    def spilled(self) -> bool:
        return self._data is None

    def read(self) -> Bytes:
        if self._data is not None:
            return self._data
        return os.pread(self._segment.file.fileno(), self.nbytes, self._offset)

    def load(self) -> Sequence[list[Any]]:
        return pickle.loads(self.read())


class _Homeless(Frame):
    """A frame that arrived at a full disk. Dask would hide the error, so its reader raises it."""

    def __init__(self, message: str) -> None:
        self._data, self._message = None, message
        self.count = self.weight = self.nbytes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return _Homeless, (self._message,)

    def read(self) -> bytes:
        raise HamaError(self._message)


def _arrive(data: Bytes, *about: int) -> Frame:
    try:
        return Frame(data, *about)
    except HamaError as error:
        return _Homeless(str(error))


@dataclass
class PairRun:
    """Frames of keys and values. If `listed`, each value is a list of some of its key's values."""

    frames: list[Frame] = field(default_factory=list)
    listed: bool = False

    def __sizeof__(self) -> int:  # Dask sizes its transfers by this
        return sum(frame.nbytes for frame in self.frames)

    def __len__(self) -> int:
        return sum(frame.count for frame in self.frames)

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(zip(*frame.load(), strict=True) for frame in self.frames)

    def add(self, columns: Sequence[list[Any]], weight: int, buffer: int) -> None:
        """Append one frame."""
        if count := len(columns[0]):
            self.frames.append(Frame(dumps(columns), count, weight, buffer))


class Landed(PairRun):
    """A run at the worker that will read it, whose frames keep within their own room.

    Dask is told of none: it would refuse a reducer whose inputs had each been in memory once.
    """

    def __sizeof__(self) -> int:
        return ENTRY_BYTES * len(self.frames)


def land(run: PairRun) -> Landed:
    return Landed(run.frames, run.listed)


def write_columns(keys: list[Any], values: list[Any], buffer: int) -> PairRun:
    """A run of pairs that are all in memory."""
    run, ends = PairRun(), np.append(0, np.cumsum(weights(keys) + weights(values) + ENTRY_BYTES))
    cuts = np.unique([0, *np.searchsorted(ends, range(0, ends[-1], FRAME_BYTES)), len(keys)])
    for start, stop in pairwise(cuts):
        run.add((keys[start:stop], values[start:stop]), int(ends[stop] - ends[start]), buffer)
    return run


def write_pairs(pairs: Iterable[tuple[Any, Any]], buffer: int, listed: bool = False) -> PairRun:
    """A run of pairs as they come."""
    run, keys, values, weight = PairRun(listed=listed), [], [], 0
    for key, value in pairs:
        keys.append(key)
        values.append(value)
        weight += ENTRY_BYTES + (50 + len(key) if type(key) is str else weigh(key))
        weight += _SIZES.get(type(value)) or (_weigh_list(value) if listed else weigh(value))
        if weight >= FRAME_BYTES:
            run.add((keys, values), weight, buffer)
            keys, values, weight = [], [], 0
    run.add((keys, values), weight, buffer)
    return run


def write_groups(groups: Iterable[tuple[Any, list[Any]]], buffer: int) -> PairRun:
    """A run of keys with lists of values. Long lists are cut up, so that frames stay small."""

    def pieces() -> Iterator[tuple[Any, list[Any]]]:
        for key, values in groups:
            if len(values) == 1 or (weight := _weigh_list(values)) <= FRAME_BYTES:
                yield key, values
            else:
                step = max(1, len(values) * FRAME_BYTES // weight)
                yield from ((key, values[at : at + step]) for at in range(0, len(values), step))

    return write_pairs(pieces(), buffer, listed=True)


def _weigh_list(values: list[Any]) -> int:
    first = _SIZES.get(type(values[0])) or weigh(values[0])
    return len(values) * (8 + (max(first, weigh(values[-1])) if len(values) > 1 else first))
