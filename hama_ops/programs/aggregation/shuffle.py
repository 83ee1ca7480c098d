"""What the maps do with their tables, and the vertices that take those to the result."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from hama_ops.engines.mapreduce import Output
from hama_ops.engines.mapreduce.plan import SHUFFLE, parcels
from hama_ops.engines.mapreduce.runs import Frame
from hama_ops.engines.placement import placer
from hama_ops.engines.stages import all_to_all, pointwise
from hama_ops.engines.vertex import Vertex, place_of
from hama_ops.errors import InputError
from hama_ops.formats.arrays import from_numpy
from hama_ops.formats.conversion import copied
from hama_ops.parallel.shuffle import owners_for, share_bytes
from hama_ops.programs.aggregation.groups import aggregated, ranks, rows_before, stacked
from hama_ops.programs.aggregation.rules import Aggregation, pairs_in
from hama_ops.programs.batches import deserialized, serialized
from hama_ops.programs.runner import Runner

WINDOW_BYTES = 8 << 20  # fixed, since the windows decide the last bits of a sum
SAMPLE_BYTES = 1 << 18  # of partial results, for each key in the sample
LEAST_RANGE_BYTES = 1 << 20  # that are worth a reducer


class TableSink:
    """Takes the tables of one map vertex. Its output is the runs, and a table without rows that has
    the types of the map's columns."""

    def __init__(self, rules: Aggregation, output: Output, buffer: int) -> None:
        self._rules, self._output, self._buffer = rules, output, buffer
        self._empty: pa.Table | None = None
        self._window: list[pa.Table] = []
        self._filled = 0
        self._carried: list[pa.Table] = []  # a run so short that the next window joins it

    def add(self, returned: Any) -> Iterable[tuple[Any, Any]]:
        table = self._rules.arranged(returned)
        if self._rules.how is None:
            return pairs_in(table, self._rules.width(table.schema))
        if self._empty is None or self._empty.schema != table.schema:
            earlier = [] if self._empty is None else [self._empty]
            self._empty = _united([*earlier, table.slice(0, 0)])
        self._output.figures["mapped_pairs"] += len(table)
        each = max(table.nbytes / max(1, len(table)), 8 * table.num_columns)
        step = math.ceil(WINDOW_BYTES / each)
        for start in range(0, len(table), step):
            self._window.append(table.slice(start, step))
            self._filled += int(len(self._window[-1]) * each)
            if self._filled >= WINDOW_BYTES:
                self._aggregate()
                if self._carried[0].nbytes > WINDOW_BYTES // 2:
                    self._output.tables.append(_framed(self._carried.pop(), self._buffer))
        return ()

    def close(self) -> None:
        if self._window:
            self._aggregate()
        if self._empty is not None:
            self._output.tables += [_framed(t, self._buffer) for t in (*self._carried, self._empty)]

    def _aggregate(self) -> None:
        rows, self._window, self._filled = stacked(self._window), [], 0
        partials = stacked([*self._carried, self._rules.partials(rows)])
        self._carried = [aggregated(partials, self._rules.operations(rows.schema))]


def _framed(table: pa.Table, buffer: int) -> Frame:
    return Frame(serialized(table), len(table), table.nbytes, buffer)


def _united(empties: Sequence[pa.Table]) -> pa.Table:
    for table in empties:
        if table.column_names != empties[0].column_names:
            both = " and ".join(f"({', '.join(t.column_names)})" for t in (empties[0], table))
            raise InputError(f"map must always return the same columns, and gave {both}")
    return copied(stacked(empties))


@dataclass(frozen=True)
class _Sketch:
    """What the driver knows of a map's output."""

    empty: pa.Table
    sizes: list[int]  # of the runs
    sample: pa.Table  # of their keys


def reduce_tables(
    runner: Runner, rules: Aggregation, outputs: Sequence[Vertex], least: int
) -> tuple[Sequence[Vertex], int, dict[str, int]]:
    """From the maps that returned tables: at least `least` resident tables of the result, by rising
    key; how many of their columns are the key; and the figures."""
    sketches = runner.fetch(pointwise(SHUFFLE, partial(_sketch, rules), outputs))
    empty = _united([sketch.empty for sketch in sketches])
    nbytes, share = sum(sum(sketch.sizes) for sketch in sketches), share_bytes(runner.cluster)
    threads = sum(worker.threads for worker in runner.workers())
    busy = min(threads, owners_for(nbytes, LEAST_RANGE_BYTES))
    count = max(least, busy * math.ceil(owners_for(nbytes, share) / busy))
    splitters = _splitters(stacked(sketch.sample for sketch in sketches), count)
    count = len(splitters) + 1
    cuts = [
        Vertex(SHUFFLE, _cut, output, *span, splitters, place=output.place)
        for output, sketch in zip(outputs, sketches, strict=True)
        for span in parcels(sketch.sizes, share)
    ]
    reducers = [
        Vertex("reduce", _reduce, rules, empty, inbox, place=place_of(index, count))
        for index, inbox in enumerate(all_to_all(cuts, count, nbytes))
    ]
    asked = [*pointwise(SHUFFLE, len, reducers), *pointwise(SHUFFLE, _sizes, cuts)]
    tables, told = runner.step(reducers, asked)
    worker_at = placer(runner.workers())
    senders, receivers = ([worker_at(v.place or 0.0) for v in side] for side in (cuts, reducers))
    sent = np.array(told[count:], np.int64).reshape(len(cuts), count)
    moved = sent[np.array(senders, object)[:, None] != np.array(receivers, object)]
    figures = {"pairs": sum(told[:count]), "shuffled_bytes": int(sent.sum())}
    return tables, rules.width(empty.schema), figures | {"moved_bytes": int(moved.sum())}


def _runs(output: Output) -> list[Frame]:
    return [frame for frame in output.tables if frame.count]


def _sketch(rules: Aggregation, output: Output) -> _Sketch:
    empty = _united([deserialized(frame.read()) for frame in output.tables if not frame.count])
    runs = _runs(output)
    keys = range(rules.width(empty.schema))
    samples = [empty.select(keys)]
    for frame in runs:
        count = math.ceil(frame.nbytes / SAMPLE_BYTES)
        # Runs of like keys would all give the same sample, if it did not start at random.
        places = np.arange(count) + np.random.default_rng(frame.nbytes).random(count)
        rows = from_numpy((places * frame.count / count).astype(np.int64))
        samples.append(deserialized(frame.read()).select(keys).take(rows))
    return _Sketch(empty, [frame.nbytes for frame in runs], stacked(samples))


def _splitters(sample: pa.Table, count: int) -> pa.Table:
    """The first key of each range but the first."""
    if not len(sample):
        return sample
    order = np.argsort(ranks(sample)[0])
    return copied(sample.take(from_numpy(order[np.arange(1, count) * len(order) // count])))


class _Share:
    """A reducer's rows of some runs: slices of runs in memory, or else a frame of their own."""

    def __init__(self, rows: pa.Table | Frame) -> None:
        self._rows, self.nbytes = rows, rows.nbytes

    def __sizeof__(self) -> int:  # Dask sizes its transfers by this
        return self.nbytes

    def __reduce__(self) -> tuple[Any, ...]:
        return _Share, (copied(self.table()),)

    def table(self) -> pa.Table:
        return deserialized(self._rows.read()) if isinstance(self._rows, Frame) else self._rows


class _Shares:
    """A share for each reducer. As a list, Dask would spill them all, and load them for each."""

    def __init__(self, shares: list[_Share]) -> None:
        self.shares = shares

    def __getitem__(self, index: Any) -> Any:
        return self.shares[index]


def _cut(output: Output, start: int, stop: int, splitters: pa.Table) -> _Shares:
    frames, pieces = _runs(output)[start:stop], []
    for frame in frames:
        run = deserialized(frame.read())
        ends = rows_before(run.select(splitters.column_names), splitters).tolist()
        pieces.append([run.slice(a, b - a) for a, b in pairwise([0, *ends, len(run)])])
    tables: Iterable[Any] = map(stacked, zip(*pieces, strict=True))
    if any(frame.spilled for frame in frames):  # one slice would keep a whole run in memory
        tables = (_framed(table, frames[0].buffer) for table in tables)
    return _Shares(list(map(_Share, tables)))


def _sizes(cut: _Shares) -> list[int]:
    return [share.nbytes for share in cut.shares]


def _reduce(rules: Aggregation, empty: pa.Table, inbox: list[_Share]) -> pa.Table:
    partials = stacked([rules.partials(empty), *map(_Share.table, inbox)])
    return rules.finished(empty.schema, aggregated(partials, rules.operations(empty.schema)))
