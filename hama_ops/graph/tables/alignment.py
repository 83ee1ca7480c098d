"""Lines up the rows of tables by id, on the workers. An id that a table lacks gives nulls."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from hama_ops.engines.dag import compute, persist, persist_and_compute
from hama_ops.engines.stages import pointwise
from hama_ops.engines.vertex import COUNT, LOAD, Vertex
from hama_ops.formats.arrays import to_numpy
from hama_ops.graph.tables.shard import Shard, converted, id_kind
from hama_ops.parallel.directory import Census, Directory, IdRange, Sketch, join
from hama_ops.parallel.ids import take, to_arrow
from hama_ops.parallel.shuffle import Columns, bytes_of, share_bytes
from hama_ops.runtime.cluster import Cluster

Table = Sequence[Vertex]  # each gives a Shard


def same_rows(cluster: Cluster, first: Sequence[Vertex], second: Sequence[Vertex]) -> bool:
    """Whether resident shards or parts have the same ids in the same places, as a graph's do."""
    if first is second or len(first) != len(second):
        return first is second
    return all(compute(cluster, pointwise(COUNT, _same_ids, first, second)))


def _same_ids(first: Any, second: Any) -> bool:
    if first.ids is second.ids:
        return True
    return len(first) == len(second) and to_arrow(first.ids).equals(to_arrow(second.ids))


def matched(cluster: Cluster, rows: Sequence[Vertex], table: Table) -> list[Vertex]:
    """For each resident shard or part, a struct array with the table's row for each of its ids."""
    told = pointwise(COUNT, _measure, rows)
    held, measures = persist_and_compute(cluster, table, told)
    sizes = sum(nbytes for nbytes, _ in measures), bytes_of(cluster, held)
    given = pointwise("match-ids", partial(_records, measures[0][1]), held)
    wanted = pointwise("ids", attrgetter("ids"), rows)
    return join(wanted, given, None, sizes, share_bytes(cluster))


def _measure(rows: Any) -> tuple[int, str]:
    return rows.ids.nbytes, id_kind(rows.ids)


def _records(kind: str, shard: Shard) -> Columns:
    ids, positions = converted(shard.ids, kind)
    columns = list(map(to_arrow, shard.columns.values()))
    records = pa.StructArray.from_arrays(columns, list(shard.columns))
    return ids, records if len(ids) == len(shard) else take(records, positions)


def aligned(
    cluster: Cluster, tables: Sequence[Table], counts: Sequence[int], how: str
) -> list[Vertex]:
    """Shards with the columns of all the tables, whose names must differ. They want `settled`.

    The rows stay where one of the tables has them, unless an outer join finds further ids.
    """
    held = iter(persist(cluster, [shard for table in tables for shard in table]))
    tables = [[next(held) for _ in table] for table in tables]
    wanted = counts[0] if how == "left" else min(counts) if how == "inner" else max(counts)
    rows: Table = tables[counts.index(wanted)]
    found = [t if same_rows(cluster, rows, t) else None for t in tables]
    sides: list[Sequence[Vertex]] = [
        t or persist(cluster, matched(cluster, rows, tables[k])) for k, t in enumerate(found)
    ]
    if how == "outer" and any(
        not same and sum(compute(cluster, pointwise(COUNT, _matches, side))) < count
        for same, side, count in zip(found, sides, counts, strict=True)
    ):
        rows = _union(cluster, tables)
        sides = [matched(cluster, rows, table) for table in tables]
    return pointwise("join", partial(_side_by_side, how == "inner"), rows, *sides)


def _matches(records: pa.StructArray) -> int:
    return len(records) - records.null_count


def _side_by_side(inner: bool, rows: Shard, *sides: Shard | pa.StructArray) -> Shard:
    columns: dict[str, Any] = {}
    everywhere = np.ones(len(rows), bool)
    for side in sides:
        if isinstance(side, Shard):
            columns |= side.columns
        else:
            columns |= dict(zip(side.type.names, side.flatten(), strict=True))
            everywhere &= to_numpy(side.is_valid())
    shard = replace(rows, columns=columns)
    return shard.take(np.flatnonzero(everywhere)) if inner and not everywhere.all() else shard


def _union(cluster: Cluster, tables: Sequence[Table]) -> Table:
    censuses = pointwise("ids", _census, [shard for table in tables for shard in table])
    held, sketches = persist_and_compute(cluster, censuses, pointwise(COUNT, Sketch.of, censuses))
    return persist(cluster, totals(cluster, held, sketches, [])[0])


def _census(shard: Shard) -> Census:
    return Census(shard.ids, ())


def totals(
    cluster: Cluster, censuses: Sequence[Vertex], sketches: Sequence[Sketch], names: Sequence[str]
) -> tuple[list[Vertex], int]:
    """Shards of all the ids with the sums of their counts, under these names, and their number."""
    directory = Directory(cluster, censuses, sketches, _length)
    firsts = np.cumsum([0, *directory.summaries]).tolist()
    shards = [
        Vertex(LOAD, _shard, names, first, owned, place=owned.place)
        for first, owned in zip(firsts, directory.ranges, strict=False)
    ]
    return shards, firsts[-1]


def _length(owned: IdRange) -> int:
    return len(owned.ids)


def _shard(names: Sequence[str], first: int, owned: IdRange) -> Shard:
    order = np.arange(first, first + len(owned.ids), dtype=np.uint32)
    return Shard(owned.ids, order, dict(zip(names, owned.counts, strict=True)))
