"""What algorithms share on the driver: running a loop over a graph, and naming a vertex."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer, run_loop
from hama_ops.engines.bsp.loop import Program
from hama_ops.engines.origin import derived
from hama_ops.errors import InputError
from hama_ops.graph.graph import Graph
from hama_ops.graph.part import Part
from hama_ops.graph.values import Shard, VertexValues
from hama_ops.parallel.ids import Ids, as_ids, convert, search


def run(
    graph: Graph, name: str, program: Program, rules: Any, *stages: Sequence[Any], **settings: Any
) -> VertexValues:
    """Run `program(peer, part, one of each stage..., rules)`, which ends with `finish`.

    `settings` go into the result's lineage.
    """
    arguments = [(*given, rules) for given in zip(graph.parts(), *stages, strict=True)]
    finished = run_loop(graph.context.cluster, name, program, arguments)
    columns, facts = finished.told[0]
    lineage = derived(name, graph.lineage, **settings)
    return VertexValues(graph.context, finished.kept, columns, graph.vertex_count, lineage, facts)


def finish(peer: Peer, part: Part, columns: Mapping[str, Any], **facts: Any) -> Outcome:
    """The end of a program: this partition's columns, and the facts of the whole result."""
    told = None if peer.index else (list(columns), facts)
    return Outcome(Shard(part.ids, part.order, columns), told)


@dataclass(frozen=True)
class Source:
    """A vertex as the user named it, and as an id of the graph's kind if it can be one."""

    name: int | str
    ids: Ids

    @classmethod
    def of(cls, graph: Graph, source: Any) -> Source:
        given = as_ids([source], "source")
        return cls(given.tolist()[0], convert(given, graph.shape.id_kind)[0])


async def find_source(peer: Peer, part: Part, source: Source) -> np.ndarray:
    """The source's row, in the one partition that has it. Looking here saves a round of tasks."""
    rows = search(part.ids, source.ids)
    rows = rows[rows >= 0].astype(np.uint32)
    if not await peer.sum(len(rows)):
        raise InputError(f"the source {source.name!r} is not a vertex of the graph")
    return rows
