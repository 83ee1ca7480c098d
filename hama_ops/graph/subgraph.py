"""The subgraph on some vertices. They stay in their partitions and in their order, so rows stay
sorted, and no edge travels: only the new numbers of the sources do."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from hama_ops.engines.bsp import Outcome, Peer, run_loop
from hama_ops.engines.dag import persist, scatter
from hama_ops.engines.stages import pointwise
from hama_ops.engines.vertex import Persisted, Vertex
from hama_ops.errors import InputError
from hama_ops.formats.nulls import without_nulls
from hama_ops.graph.build import Shape
from hama_ops.graph.build.assemble import count_edges, default_partitions, summed
from hama_ops.graph.build.chunks import needs_of
from hama_ops.graph.lookup import Sources, line_up, scattered
from hama_ops.graph.part import Part
from hama_ops.graph.tables.alignment import same_rows
from hama_ops.graph.values import Shard, VertexValues
from hama_ops.kernels.jit import jit
from hama_ops.parallel.ids import as_ids, first_appearances, take, to_arrow
from hama_ops.parallel.layout import Layout
from hama_ops.parallel.shuffle import Columns, share_bytes

if TYPE_CHECKING:
    from hama_ops.graph.graph import Graph

GONE = np.uint32(2**32 - 1)  # the new number of a vertex that is left out
SLACK = 4  # times the default number of partitions, which a subgraph may keep


class _Selection(NamedTuple):
    numbers: np.ndarray  # the new ones of a partition's rows
    needed: np.ndarray  # and of its `needs`
    order: np.ndarray  # of the rows that stay
    size: int  # of the subgraph


def chosen(graph: Graph, vertices: VertexValues | Iterable[Any]) -> list[Persisted]:
    """For each partition, booleans for its rows, or a short list of ids to look for."""
    cluster = graph.context.cluster
    if isinstance(vertices, VertexValues):
        shards = persist(cluster, vertices.shards)
        if same_rows(cluster, graph.parts(), shards):
            return persist(cluster, pointwise("vertices", _marks, shards))
    elif (ids := as_ids(vertices, "vertices")).nbytes * graph.partitions <= share_bytes(cluster):
        listed = Sources.among(graph, ids, "vertices holds {!r}, which is")
        return scatter(cluster, "vertices", [listed]) * graph.partitions
    else:
        ids = take(ids, first_appearances(ids)[0])
        shards = scattered(cluster, "vertices", ids, np.ones(len(ids), bool))
    return line_up(graph, "vertices", shards, _marked, absent=False, strict=True)


def _marks(shard: Shard) -> np.ndarray:
    if to_arrow(shard.values[:0]).type != pa.bool_():
        raise InputError("values that choose the vertices of a subgraph must be booleans")
    return without_nulls(shard.values)[0]


def _marked(shard: Shard) -> Columns:
    rows = np.flatnonzero(_marks(shard))
    return take(shard.ids, rows), np.ones(len(rows), bool)


def induced(graph: Graph, marks: list[Persisted]) -> tuple[Shape, list[Persisted]]:
    cluster, shape, parts = graph.context.cluster, graph.shape, graph.parts()
    # A loop holds all its results at once, and tasks can spill theirs.
    in_loop = 16 * shape.stored < graph.context.room / 4
    arguments = [(shape, in_loop, *own) for own in zip(parts, marks, strict=True)]
    finished = run_loop(cluster, "subgraph", _select, arguments, state_bytes=32 * shape.splits[-1])
    kept: list[Vertex] = [*finished.kept]
    if not in_loop:
        kept = pointwise("subgraph", _filtered, parts, kept)
        finished = run_loop(
            cluster, "count-edges", count_edges, [(p, shape.directed) for p in kept]
        )
    return replace(shape, **summed([figures for figures, _ in finished.told])), finished.kept


def is_well_split(shape: Shape) -> bool:
    """Whether a subgraph that has kept its graph's partitions is about as good as a new one."""
    sizes, count = np.diff(shape.splits), default_partitions(shape)
    few = len(sizes) <= (SLACK * count if count > 1 else 1)
    return few and 0 < sizes.max() <= 1.5 * sizes.mean()


async def _select(
    peer: Peer, shape: Shape, in_loop: bool, part: Part, marks: np.ndarray | Sources
) -> Outcome:
    old, numbers = Layout(peer, shape.splits), np.full(len(part), GONE)
    numbers[await marks.rows(peer, part) if isinstance(marks, Sources) else marks] = 0
    rows = np.flatnonzero(numbers == 0)
    new = await Layout.of_rows(peer, len(rows))
    numbers[rows] = new.positions()
    # A vertex's new place among the sorted ids is the count of those before it that stay.
    ranks, order = np.zeros(len(part), np.uint32), part.order[rows]
    [places] = await old.send(order)
    ranks[places] = 1
    before = (await Layout.of_rows(peer, len(places))).first
    order = await old.gather(np.cumsum(ranks, dtype=np.uint32) - ranks + np.uint32(before), order)
    selection = _Selection(numbers, await old.gather(numbers, part.needs), order, new.size)
    if not in_loop:
        return Outcome(selection)
    return await count_edges(peer, _filtered(part, selection), shape.directed)


def _filtered(part: Part, selection: _Selection) -> Part:
    """As `build_part` would leave it."""
    numbers, rows = selection.numbers, np.flatnonzero(selection.numbers != GONE)
    length, (needs, sources, repeated) = part.compact(part.needs, part.sources, part.repeat_sources)
    table = np.empty(length, np.uint32)
    table[needs] = selection.needed
    indptr = np.zeros(len(rows) + 1, part.indptr.dtype)
    kept, weights = np.empty_like(sources), np.empty_like(part.costs)
    _keep_edges(rows, part.indptr, sources, part.costs, table, indptr, kept, weights)
    kept, weights = kept[: indptr[-1]].copy(), weights[: indptr[-1]].copy()
    repeated = table[repeated]
    stay = np.flatnonzero((numbers[part.repeat_rows] != GONE) & (repeated != GONE))
    return Part(
        take(part.ids, rows),
        selection.order,
        indptr,
        kept,
        None if part.weights is None else weights,
        numbers[part.repeat_rows[stay]] - numbers.min(initial=GONE),
        repeated[stay],
        None if part.repeat_weights is None else part.repeat_weights[stay],
        *needs_of(kept, selection.size),
    )


@jit
def _keep_edges(
    rows: np.ndarray,
    indptr: np.ndarray,
    sources: np.ndarray,
    given: np.ndarray,
    table: np.ndarray,
    ends: np.ndarray,
    kept: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Each edge is written, and overwritten unless it stays: a branch would be a toss-up."""
    count = np.uint64(0)
    for index in range(len(rows)):
        row = np.uint64(rows[index])
        for edge in range(np.uint64(indptr[row]), np.uint64(indptr[row + np.uint64(1)])):
            kept[count] = number = table[sources[edge]]
            if len(given):
                weights[count] = given[edge]
            count += np.uint64(number != GONE)
        ends[index + 1] = count
