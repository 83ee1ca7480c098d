"""Brings each key's values together: in a dictionary if they fit, else by a merge sort on disk."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

from hama_ops.engines.mapreduce.keys import sorter
from hama_ops.engines.mapreduce.runs import FRAME_BYTES, PairRun, weigh, write_groups

Group = tuple[Any, list[Any]]


def grouped(runs: Iterable[PairRun], buffer: int) -> Iterator[tuple[Any, Sequence[Any]]]:
    """Each key once, by rising key, with its values in the order of the runs.

    The values are a list, or `Values` if they outgrow the buffer.
    """
    groups: dict[Any, list[Any]] = defaultdict(list)
    kinds: set[type] = set()
    spills: list[PairRun] = []
    weight = 0
    for run in runs:
        for frame in run.frames:
            if weight > buffer:
                spills.append(write_groups(_sorted(groups, kinds), buffer))
                groups, weight = defaultdict(list), 0
            weight += frame.weight
            if run.listed:
                for key, values in zip(*frame.load(), strict=True):
                    groups[key] += values
            else:
                for key, value in zip(*frame.load(), strict=True):
                    groups[key].append(value)
    records = _sorted(groups, kinds)
    rank = sorter(kinds)
    if not spills and not rank:
        return records
    order = (lambda record: rank(record[0])) if rank else itemgetter(0)
    if spills:
        spills.append(write_groups(records, buffer))
        records = _merge(spills, order, buffer)
    return (_gather(same, buffer) for _, same in groupby(records, order))


def _sorted(groups: dict[Any, list[Any]], kinds: set[type]) -> Iterator[Group]:
    """Empties `groups` as it goes, and adds the types of its keys to `kinds`."""
    kinds.update(map(type, groups))
    keys = sorted(groups, key=sorter(kinds))
    return zip(keys, map(groups.pop, keys), strict=True)


def _merge(runs: list[PairRun], order: Callable[[Group], Any], buffer: int) -> Iterator[Group]:
    """If a frame of each run would not fit the buffer, neighbours first become longer runs."""
    width = max(2, buffer // max(frame.weight for run in runs for frame in run.frames))
    while len(runs) > width:
        batches = (runs[start : start + width] for start in range(0, len(runs), width))
        runs = [write_groups(heapq.merge(*batch, key=order), buffer) for batch in batches]
    return heapq.merge(*runs, key=order)


def _gather(records: Iterator[Group], buffer: int) -> tuple[Any, Sequence[Any]]:
    key, values = next(records)
    overflow, weight = PairRun(), 0
    for _, more in records:
        weight += len(more) * (8 + weigh(more[0]))
        values += more
        if weight > (FRAME_BYTES if overflow.frames else buffer):
            overflow.add([values], weight, buffer)
            values, weight = [], 0
    return key, Values(overflow, values) if overflow.frames else values


class Values(Sequence[Any]):
    """A key's values, too many for memory. They are read again for each pass over them."""

    def __init__(self, head: PairRun, tail: list[Any]) -> None:
        self._head = head
        self._tail = tail
        self._length = len(head) + len(tail)
        self._open: tuple[int, list[Any]] = (0, [])

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return chain(chain.from_iterable(f.load()[0] for f in self._head.frames), self._tail)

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
                return start, frame.load()[0]
            start += frame.count
        return start, self._tail
