"""Frames whose partitions stay on the workers: those of Dask, and our own tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
import xxhash

from hama_ops.engines.dag import compute, persist, persist_and_compute
from hama_ops.engines.dry_run import preparing
from hama_ops.engines.ingest import scatter_streamed
from hama_ops.engines.stages import pointwise
from hama_ops.engines.vertex import COUNT, Persisted, Recipe, Vertex
from hama_ops.errors import Unavailable
from hama_ops.formats.conversion import (
    copied,
    from_pandas,
    unpacked,
)
from hama_ops.formats.frame_readers import (
    FrameReader,
    PandasReader,
    Partition,
    pandas_tables,
)
from hama_ops.formats.table import SAMPLE_ROWS
from hama_ops.runtime.cluster import Cluster
from hama_ops.runtime.dask_frames import PartitionGraph

HOOK = "arrow_partitions"  # the method of our own tables: vertices that give a pa.Table each


class OwnTableReader(FrameReader):
    def __init__(self, value: Any, cluster: Cluster) -> None:
        super().__init__(cluster)
        with preparing():
            self._parts = persist(cluster, list(getattr(value, HOOK)()))
            self._sizes = compute(cluster, pointwise(COUNT, _size, self._parts))
            self._heads = _heads(
                cluster, lambda some: [self._parts[k] for k in some], len(self._parts), _arrow_head
            )
        self._take_schema(self._heads[0].schema)
        self.rows = sum(rows for rows, _ in self._sizes)

    def type(self, k: int) -> pa.DataType:
        return self._types[k]

    def head(self, k: int) -> pa.ChunkedArray:
        return _first_cells(self._heads, k)

    def partitions(self, places: Sequence[int], nbytes: int) -> Iterator[Partition]:
        chosen = pointwise("rows", partial(_selected, list(places)), self._parts)
        with preparing():
            return _bounded(self.cluster, persist(self.cluster, chosen), self._sizes, nbytes)


class DaskReader(PandasReader):
    in_memory = False

    def __init__(self, frame: Any, cluster: Cluster) -> None:
        super().__init__(frame._meta, cluster)
        self._lazy, self.rows = frame, None

    def head(self, k: int) -> pa.ChunkedArray:
        return _first_cells(self._first_tables, k)

    @cached_property
    def _first_tables(self) -> list[pa.Table]:
        graph = PartitionGraph(self.cluster, self._lazy)
        head = partial(_pandas_head, self.names)
        if graph.elsewhere:  # whose workers may lack our package
            graph = PartitionGraph(self.cluster, self._lazy.head(SAMPLE_ROWS, -1, compute=False))
            return [head(graph.submit([0])[0].result())]
        with preparing():
            return _heads(self.cluster, partial(self._adopt, graph), len(graph), head)

    def _adopt(self, graph: PartitionGraph, numbers: Sequence[int]) -> list[Persisted]:
        """Dask makes a lost partition again while it is wanted, and the recipe does after that."""
        return [
            Persisted("partition", self.cluster, future, None, recipe=_resubmitted(graph, number))
            for number, future in zip(numbers, graph.submit(numbers), strict=True)
        ]

    def partitions(self, places: Sequence[int], nbytes: int) -> Iterator[Partition]:
        width, names = self._frame.shape[1], [self.names[k] for k in places]
        used = [k for k in places if k < width]
        graph = PartitionGraph(self.cluster, self._lazy[list(self._frame.columns[used])])
        places = [used.index(k) if k < width else k - width + len(used) for k in places]
        if graph.elsewhere:
            futures = graph.submit(range(len(graph)))[::-1]
            frames = (futures.pop().result() for _ in range(len(futures)))
            tables = (t for frame in frames for t in pandas_tables(frame, places, names, nbytes))
            return ((scatter_streamed(self.cluster, t, k), len(t)) for k, t in enumerate(tables))
        # With no place, Dask converts each partition where it lies.
        rows = pointwise(
            "rows", partial(_converted, places, names), self._adopt(graph, range(len(graph)))
        )
        facts = pointwise(COUNT, _size, rows)
        facts += [] if self.cluster.embedded else pointwise(COUNT, _checksum, rows)
        with preparing():
            held, told = persist_and_compute(self.cluster, rows, facts)
            for number, (table, checksum) in enumerate(zip(held, told[len(held) :], strict=False)):
                table.recipe.function = partial(_unchanged, number, checksum, table.recipe.function)
            return _bounded(self.cluster, held, told[: len(held)], nbytes)


def _resubmitted(graph: PartitionGraph, number: int) -> Recipe:
    return Recipe("partition", supply=lambda: graph.submit([number])[0])


def _heads(
    cluster: Cluster, parts: Callable[[range], Sequence[Vertex]], count: int, head: Callable
) -> list[pa.Table]:
    """The first rows of as many partitions as it takes to fill a sample."""
    found: list[pa.Table] = []
    while len(found) < count and sum(map(len, found)) < SAMPLE_ROWS:
        some = range(len(found), min(count, 8 * len(found) + 1))
        found += compute(cluster, pointwise("head", head, parts(some)))
    return found


def _first_cells(heads: Sequence[pa.Table], k: int) -> pa.ChunkedArray:
    """Each partition types a column of objects by itself."""
    columns = [head[k] for head in heads]
    kind = next((c for c in columns if c.null_count < len(c)), columns[0]).type
    chunks = [chunk for column in columns if column.type == kind for chunk in column.chunks]
    return pa.chunked_array(chunks, kind)[:SAMPLE_ROWS]


def _bounded(
    cluster: Cluster, tables: list[Persisted], sizes: Sequence[tuple[int, int]], nbytes: int
) -> Iterator[Partition]:
    """Partitions that are far larger than a piece are cut, where they lie."""
    cuts: list[tuple[Vertex, int]] = []
    for table, (rows, size) in zip(tables, sizes, strict=True):
        if size <= 2 * nbytes:
            cuts.append((table, rows))
            continue
        step = max(1, rows * nbytes // size)
        cuts += [
            (Vertex("rows", _slice, table, at, step, place=table.place), min(step, rows - at))
            for at in range(0, rows, step)
        ]
    held = persist(cluster, [table for table, _ in cuts])
    return zip(held, [rows for _, rows in cuts], strict=True)


def _slice(table: pa.Table, start: int, count: int) -> pa.Table:
    return copied(table[start : start + count])


def _selected(places: list[int], table: pa.Table) -> pa.Table:
    return unpacked(table.select(places))


def _converted(places: Sequence[int], names: Sequence[str], frame: Any) -> pa.Table:
    return copied(from_pandas(frame, places, names))


def _arrow_head(table: pa.Table) -> pa.Table:
    return copied(unpacked(table[:SAMPLE_ROWS]))


def _pandas_head(names: Sequence[str], frame: Any) -> pa.Table:
    return _converted(range(len(names)), names, frame.iloc[:SAMPLE_ROWS])


def _size(table: pa.Table) -> tuple[int, int]:
    return len(table), table.nbytes


def _checksum(table: pa.Table) -> str:
    total = xxhash.xxh3_128()
    for batch in table.to_batches():
        total.update(batch.serialize())
    return total.hexdigest()


def _unchanged(number: int, checksum: str, make: Any, frame: Any) -> pa.Table:
    """What was made from a lost partition would not fit other rows, or another order."""
    if _checksum(table := make(frame)) != checksum:
        raise Unavailable(
            f"a worker was lost, and partition {number} of the Dask frame came out differently "
            "when it was computed again: run the job again, or write the frame to Parquet first"
        )
    return table
