"""The result of a MapReduce job: keys and values, held by the workers."""

from __future__ import annotations

import heapq
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain, islice
from operator import itemgetter
from typing import Any

import pyarrow as pa

from hama_ops.engines import saving, serialization
from hama_ops.engines.context import Context
from hama_ops.engines.mapreduce import Shuffled
from hama_ops.engines.mapreduce.keys import rank
from hama_ops.engines.mapreduce.plan import PARCEL_BYTES, SHUFFLE, parcels
from hama_ops.engines.mapreduce.tasks import cut
from hama_ops.engines.vertex import Vertex, place_of
from hama_ops.errors import InputError, whole_number
from hama_ops.formats.folders import check_table_output, write_in_turn
from hama_ops.parallel.ids import to_arrow
from hama_ops.programs import columns
from hama_ops.programs.runner import Runner
from hama_ops.storage import Arrays, Lineage, Reading, Version

TABLE_ROWS = 1 << 16
DRIVER_BYTES = 64 << 20  # of parcels, while the driver reads all partitions side by side


class Pairs:
    """Iterating gives (key, value) by rising key, or reducer by reducer if `reduce` yields pairs.

    `counters` has the totals of `hama.count`, and `figures` what the job read, wrote and moved.
    """

    def __init__(
        self,
        runner: Runner,
        partitions: Sequence[Sequence[Vertex]],
        facts: Mapping[str, Any],
        lineage: Lineage,
    ) -> None:
        self.context = runner.context
        self.counters: dict[str, Any] = facts["counters"]
        self.figures: dict[str, int] = facts["figures"]
        self.lineage = lineage
        self._ordered: bool = facts["ordered"]
        self.runner = runner
        self._partitions = partitions  # of each reducer, vertices that give some of its pairs

    def __len__(self) -> int:
        return self.figures["pairs"]

    def __repr__(self) -> str:
        return f"<Pairs: {len(self):,} keys and values>"

    def splits(self) -> list[Vertex]:
        return list(chain(*self._partitions))

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        if not self._ordered:
            return chain.from_iterable(map(self._read, self.splits()))
        filled = list(filter(None, self._partitions))
        firsts = self.runner.fetch([vertices[0] for vertices in filled])
        streams = [
            chain(first, chain.from_iterable(map(self._read, vertices[1:])))
            for first, vertices in zip(firsts, filled, strict=True)
        ]
        return heapq.merge(*streams, key=lambda pair: rank(pair[0]))

    def _read(self, vertex: Vertex) -> Any:
        return self.runner.fetch([vertex])[0]

    def _each(self, stage: str, function: Callable[[Any], Any]) -> list[Any]:
        return self.runner.fetch([Vertex(stage, function, v, place=v.place) for v in self.splits()])

    def to_dict(self) -> dict[Any, Any]:
        """The pairs, in no particular order. A key that `reduce` gave twice is an error."""
        found = dict(chain.from_iterable(self.runner.fetch(self.splits())))
        if len(found) < len(self):
            raise InputError("some keys have several values, which a dict would lose: use list()")
        return found

    def top(self, count: int = 10) -> list[tuple[Any, Any]]:
        """The pairs with the largest values; among equals, the smallest keys."""
        best = partial(largest, whole_number("count", count))
        return best(chain.from_iterable(self._each("top", best)))

    @cached_property
    def _kinds(self) -> list[str]:
        found = self._each("types", _kinds)
        return [columns.common(set().union(*(kinds[side] for kinds in found))) for side in (0, 1)]

    def _tables(self) -> Iterator[pa.Table]:
        kinds, pairs = self._kinds, iter(self)
        some = list(islice(pairs, TABLE_ROWS))
        while True:
            arrays = [columns.column([p[side] for p in some], kinds[side]) for side in (0, 1)]
            yield pa.Table.from_arrays(list(map(to_arrow, arrays)), ["key", "value"])
            if not (some := list(islice(pairs, TABLE_ROWS))):
                return

    def to_arrow(self) -> pa.Table:
        """A table of `key` and `value`. A column that is not all numbers or all text is JSON."""
        return pa.concat_tables(self._tables())

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write `to_arrow()` in the format that the name ends in, whole or not at all."""
        check_table_output(path := os.fspath(path))
        write_in_turn(path, self._tables())

    def save(self, name: str, purpose: str = "") -> Version:
        """Publish as the next version of `name` in the workspace's store."""
        meta = {"counters": self.counters, "figures": self.figures, "ordered": self._ordered}
        parts = {
            f"{reducer}.{index}": vertex
            for reducer, vertices in enumerate(self._partitions)
            for index, vertex in enumerate(vertices)
        }
        return saving.save(
            self.context,
            name,
            parts,
            _encode,
            kind="pairs",
            meta=lambda _: {"pairs": len(self), **meta},
            lineage=self.lineage,
            purpose=purpose,
        )


def from_shuffle(runner: Runner, shuffled: Shuffled, ordered: bool, lineage: Lineage) -> Pairs:
    limit = min(PARCEL_BYTES, DRIVER_BYTES // len(shuffled.outputs))
    partitions = [
        [Vertex(SHUFFLE, cut, held, 0, *span, place=held.place) for span in parcels(sizes, limit)]
        for held, sizes in zip(shuffled.outputs, shuffled.frames, strict=True)
    ]
    facts = {"counters": shuffled.counters, "figures": shuffled.figures, "ordered": ordered}
    return Pairs(runner, partitions, facts, lineage)


def load_pairs(context: Context, reading: Reading, lineage: Lineage) -> Pairs:
    keys = sorted(reading.version.blocks, key=lambda key: list(map(int, key.split("."))))
    partitions: dict[str, list[Vertex]] = {}
    for index, key in enumerate(keys):
        loader = saving.loader(reading, key, _Stored, place_of(index, len(keys)))
        partitions.setdefault(key.partition(".")[0], []).append(loader)
    runner = Runner(context, compiled=True)  # reading them back needs no processes of its own
    return Pairs(runner, list(partitions.values()), reading.version.meta, lineage)


def largest(count: int, pairs: Any) -> list[tuple[Any, Any]]:
    try:
        return heapq.nsmallest(count, pairs, key=lambda pair: (_Falling(pair[1]), rank(pair[0])))
    except (TypeError, ValueError) as error:
        raise InputError(f"top needs values that can be compared: {error}") from error


class _Falling:
    """Sorts the largest first, and NaN last."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = (value == value, value if value == value else 0)

    def __eq__(self, other: Any) -> bool:
        return self.value == other.value

    def __lt__(self, other: _Falling) -> bool:
        return other.value < self.value


def _kinds(pairs: Any) -> list[set[str]]:
    pairs = list(pairs)
    return [columns.kinds_in(list(map(itemgetter(side), pairs))) for side in (0, 1)]


def _encode(pairs: Any) -> Arrays:
    try:
        return {"pairs": serialization.encode(list(map(list, pairs)))}
    except serialization.NotPlain as error:
        raise InputError(
            f"cannot store {error}: keys and values must be numbers, strings, bytes, None, "
            "NumPy arrays, or lists, tuples, sets and dicts of those"
        ) from error


class _Stored:
    """A block's pairs, decoded afresh for each reader, which may change them."""

    def __init__(self, arrays: Arrays) -> None:
        self._data = arrays["pairs"]

    def __sizeof__(self) -> int:
        return self._data.nbytes

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return map(tuple, serialization.decode(self._data))
