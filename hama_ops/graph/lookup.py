"""Values that are given by id, lined up with the rows of a graph's partitions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from hama_ops.engines.bsp import Peer
from hama_ops.engines.dag import compute, persist, persist_and_compute, scatter
from hama_ops.engines.stages import pointwise
from hama_ops.engines.vertex import COUNT, Persisted, Vertex
from hama_ops.errors import InputError
from hama_ops.graph.part import Part
from hama_ops.graph.tables import masks
from hama_ops.graph.tables.alignment import matched, same_rows
from hama_ops.graph.tables.shard import Shard, converted
from hama_ops.graph.values import VertexValues
from hama_ops.parallel.directory import join
from hama_ops.parallel.ids import Ids, as_ids, as_kind, concatenate, convert, search, take
from hama_ops.parallel.shuffle import Columns, bytes_of, owners_for, share_bytes
from hama_ops.runtime.cluster import Cluster

if TYPE_CHECKING:
    from hama_ops.graph.graph import Graph


@dataclass(frozen=True)
class Sources:
    """A few vertices as the user named them, and as ids of the graph's kind."""

    names: Ids
    ids: Ids
    places: np.ndarray  # in `names`, of the `ids`: a name that is no such id has none
    refusal: str  # how to speak of a name that is no vertex, unless those are ignored

    @classmethod
    def of(cls, graph: Graph, source: Any, missing_ok: bool = False) -> Sources:
        """From one id, several, or a mask."""
        if isinstance(source, VertexValues):
            chosen = compute(source.context.cluster, pointwise(COUNT, _chosen, source.shards))
            source = concatenate(chosen) if chosen else []
        several = isinstance(source, Iterable) and not isinstance(source, str | bytes)
        given = as_ids(source if several else [source], "source")
        if not len(given) and not missing_ok:
            raise InputError("source is empty: give at least one vertex to start from")
        return cls.among(graph, given, "" if missing_ok else "the source {!r} is")

    @classmethod
    def among(cls, graph: Graph, names: Ids, refusal: str) -> Sources:
        return cls(names, *convert(names, graph.shape.id_kind), refusal)

    def __sizeof__(self) -> int:
        return 2 * self.names.nbytes + self.places.nbytes

    async def rows(self, peer: Peer, part: Part) -> np.ndarray:
        """Those that are in this partition. Looking here saves a round of tasks."""
        rows, found = search(part.ids, self.ids), np.zeros(len(self.names), bool)
        found[self.places] = rows >= 0
        if self.refusal and not (found := await peer.max(found)).all():
            [name] = self.names[found.argmin() :][:1].tolist()
            raise InputError(f"{self.refusal.format(name)} not a vertex of the graph")
        return rows[rows >= 0].astype(np.uint32)


def _chosen(mask: Shard) -> Ids:
    return take(mask.ids, masks.chosen(mask.values))


def scattered(cluster: Cluster, name: str, ids: Ids, values: np.ndarray) -> list[Persisted]:
    """Distinct ids with a value each, as shards on the workers."""
    count = owners_for(ids.nbytes + values.nbytes, share_bytes(cluster))
    runs = np.array_split(np.arange(len(ids)), count)
    return scatter(
        cluster, name, [Shard(take(ids, run), run, {name: take(values, run)}) for run in runs]
    )


def columns_by_row(graph: Graph, shards: Sequence[Vertex]) -> list[Vertex]:
    """For each partition, a tuple of a table's columns, with nulls for a vertex that it lacks."""
    cluster, held = graph.context.cluster, persist(graph.context.cluster, shards)
    if same_rows(cluster, graph.parts(), held):
        return pointwise("columns", _own_columns, held)
    return pointwise("columns", _fields, matched(cluster, graph.parts(), held))


def _own_columns(shard: Shard) -> Columns:
    return tuple(shard.columns.values())


def _fields(records: pa.StructArray) -> Columns:
    return tuple(records.flatten())


def line_up(
    graph: Graph,
    name: str,
    shards: Sequence[Vertex],
    read: Callable[[Shard], Columns],
    absent: Any,
    strict: bool,
) -> list[Persisted]:
    """An array for each partition, with `absent` for a vertex that has no value.

    `read(shard)` gives distinct ids and their values, of which none is NaN. With `strict`, each
    of those ids must be in the graph.
    """
    cluster, held = graph.context.cluster, persist(graph.context.cluster, shards)
    sizes, share = (graph.id_bytes(), bytes_of(cluster, held)), share_bytes(cluster)
    given = pointwise(name, read, held)
    tables = pointwise(name, partial(_converted, graph.shape.id_kind), given)
    found = join(graph.field("ids"), tables, np.nan, sizes, share)
    counts = [*pointwise(name, _count_found, found), *pointwise(name, _count_given, given)]
    aligned, told = persist_and_compute(
        cluster, pointwise(name, partial(_filled, absent), found), counts
    )
    if strict and sum(told[: len(found)]) < sum(told[len(found) :]):
        # An id is its text, so as text both sides have one type.
        known = pointwise(name, _as_known, graph.field("ids"))
        marks = join(pointwise(name, _text, given), known, False, sizes[::-1], share)
        strays = compute(cluster, pointwise(name, _first_stray, given, marks))
        unknown = next(stray for some in strays for stray in some)
        raise InputError(f"{name} holds {unknown!r}, which is not a vertex of the graph")
    return aligned


def _converted(kind: str, given: Columns) -> Columns:
    ids, positions = converted(given[0], kind)
    return ids, given[1][positions].astype(np.float64)


def _count_found(found: np.ndarray) -> int:
    return int(np.count_nonzero(~np.isnan(found)))


def _count_given(given: Columns) -> int:
    return len(given[0])


def _filled(absent: Any, found: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(found), absent, found).astype(type(absent), copy=False)


def _as_known(ids: Ids) -> Columns:
    return as_kind(ids, "string"), np.ones(len(ids), bool)


def _text(given: Columns) -> Ids:
    return as_kind(given[0], "string")


def _first_stray(given: Columns, known: np.ndarray) -> list[Any]:
    return take(given[0], np.flatnonzero(~known)[:1]).tolist()
