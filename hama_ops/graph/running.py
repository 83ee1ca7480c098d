"""What algorithms share on the driver: pricing and running a loop, and naming vertices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np
from dask.utils import format_bytes

from hama_ops.engines.bsp import Outcome, Peer, run_loop
from hama_ops.engines.bsp.loop import Program
from hama_ops.engines.dag import compute
from hama_ops.engines.origin import derived
from hama_ops.engines.placement import USABLE, room_in
from hama_ops.engines.vertex import Vertex
from hama_ops.errors import InputError
from hama_ops.graph.graph import Graph
from hama_ops.graph.part import Part
from hama_ops.graph.values import Shard, VertexValues

if TYPE_CHECKING:
    import networkx as nx

    from hama_ops.linalg.matrix.matrix import MatrixLike

LIBRARY_BYTES = 330 * 10**6  # that Python and compiled code take of a worker in a graph job
RESTARTED = 0.95  # of its limit, at which a nanny restarts a worker
SURE_BYTES = 32 << 20  # any worker has room for this, so asking would only take time
STATE_BYTES = 130  # for each vertex, at the peak of the larger algorithms


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


GraphLike: TypeAlias = "Graph | ArrowStream | MatrixLike | nx.Graph"


def run(
    graph: Graph,
    name: str,
    program: Program,
    rules: Any,
    *stages: Sequence[Any],
    each: int = 1,
    **settings: Any,
) -> VertexValues:
    """Run `program(peer, part, one of each stage..., rules)`, which ends with `finish`.

    `settings` go into the result's lineage. For work that does not follow the rows, the loop has
    `each` partitions for one of the graph's: that one, and others whose parts are empty.
    """
    arguments = []
    for given in zip(graph.parts(), *stages, strict=True):
        empty = Vertex(name, Part.emptied, given[0], place=given[0].place)
        arguments += [(*given, rules)] + [(*[empty] * len(given), rules)] * (each - 1)
    finished = run_loop(
        graph.context.cluster,
        name,
        program,
        arguments,
        state_bytes=STATE_BYTES * graph.vertex_count,
    )
    columns, facts = finished.told[0]
    lineage = derived(name, graph.lineage, **settings)
    shards = finished.kept[::each]
    return VertexValues(graph.context, shards, columns, graph.vertex_count, lineage, facts)


def other_side(graph: Graph) -> Sequence[Vertex | None]:
    """The stage that `neighbours` needs beside the parts: the out-edges, if they are others."""
    return graph.outward() if graph.directed else [None] * graph.partitions


def require_room(graph: Graph, name: str, vertex: int, ghost: int, edge: int = 0) -> None:
    """Refuse an algorithm whose state cannot fit, given its bytes for each vertex, ghost and edge.

    The graph itself does not count, since its partitions can stream from disk.
    """
    count, cluster = graph.vertex_count, graph.context.cluster
    stored = graph.edge_count * (2 - graph.directed)
    own = vertex * count + edge * graph.edge_count
    if own + ghost * count < SURE_BYTES:
        return
    workers, room = min(len(cluster.workers()), graph.partitions), room_in(cluster)
    room = min(room, max(room / 10, RESTARTED * room / USABLE - LIBRARY_BYTES))

    def need(ghosts: int) -> float:
        return own / workers + ghost * min(ghosts / workers, count - count / workers)

    def count_ghosts() -> int:
        sides = zip(graph.parts(), graph.shape.splits, strict=False)
        return sum(
            compute(cluster, [Vertex("ghosts", _ghosts, *s, place=s[0].place) for s in sides])
        )

    if need(stored) > room and (needed := need(graph.cached("ghosts", count_ghosts))) > room:
        more = "more workers" if workers < graph.partitions else "more workers and partitions"
        raise InputError(
            f"{name} needs about {format_bytes(int(needed))} on each of {workers} workers for "
            f"this graph, and a worker can give it {format_bytes(int(room))}: use "
            f"{needed / room:.1f} times as much memory or more, in larger workers or {more}"
        )


def _ghosts(part: Part, first: int) -> int:
    return int(np.count_nonzero((part.needs < first) | (part.needs >= first + len(part))))


def also_from(result: VertexValues, *given: Any) -> VertexValues:
    """The result, whose lineage now has the inputs of those of the `given` that are results."""
    others = [values.lineage for values in given if isinstance(values, VertexValues)]
    result.lineage = replace(result.lineage, inputs=derived("", result.lineage, *others).inputs)
    return result


def finish(peer: Peer, part: Part, columns: Mapping[str, Any], **facts: Any) -> Outcome:
    """The end of a program: this partition's columns, and the facts of the whole result."""
    told = None if peer.index else (list(columns), facts)
    return Outcome(Shard(part.ids, part.order, columns), told)
