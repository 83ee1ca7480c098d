"""The number of distinct edges at each vertex. The partitions know it, so nothing is sent."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from hama_ops.engines.origin import derived
from hama_ops.engines.vertex import Vertex
from hama_ops.errors import InputError
from hama_ops.graph.convert import as_graph
from hama_ops.graph.part import Part
from hama_ops.graph.values import Shard, VertexValues


def degrees(graph: Any, direction: str = "both") -> VertexValues:
    """The column `degree`: edges "in", "out" or "both".

    A loop counts at both its ends. In an undirected graph the direction makes no difference.
    """
    graph = as_graph(graph)
    if direction not in ("in", "out", "both"):
        raise InputError(f"direction must be in, out or both, not {direction!r}")
    count = partial(_count, direction if graph.directed else None)
    shards = [
        Vertex("degrees", count, part, first, place=part.place)
        for part, first in zip(graph.parts(), graph.shape.splits, strict=False)
    ]
    lineage = derived("degrees", graph.lineage, direction=direction)
    return VertexValues(graph.context, shards, ["degree"], graph.vertex_count, lineage, {})


def _count(direction: str | None, part: Part, first: int) -> Shard:
    degree = np.diff(part.indptr).astype(np.int64) * (direction != "out")
    if direction is None:
        rows = part.rows()
        degree[rows[rows + first == part.sources]] += 1
    elif direction != "in":
        degree += part.out_degree
    return Shard(part.ids, part.order, {"degree": degree})
