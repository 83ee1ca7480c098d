"""The number of distinct edges at each vertex, which its partition knows, or their weight."""

from __future__ import annotations

from functools import partial

import numpy as np

from hama_ops.engines.origin import derived
from hama_ops.engines.vertex import Vertex
from hama_ops.errors import InputError
from hama_ops.graph.adjacency import loops
from hama_ops.graph.convert import as_graph
from hama_ops.graph.part import Part
from hama_ops.graph.running import GraphLike
from hama_ops.graph.values import Shard, VertexValues


def degrees(graph: GraphLike, direction: str = "both", *, weighted: bool = False) -> VertexValues:
    """Count the distinct edges at each vertex, or add up their weights.

    A loop counts at both its ends.

    Parameters
    ----------
    graph : Graph, table, NetworkX graph or square matrix
    direction : {"both", "in", "out"}
        In an undirected graph it makes no difference.
    weighted : bool
        Add up the weights instead, those of repeated edges included.

    Returns
    -------
    VertexValues
        The column `degree`: integers, or floats if `weighted`.

    Raises
    ------
    InputError
        If `weighted` is asked of a graph without weights.

    Examples
    --------
    >>> hama.degrees(ws.graph([1, 1], [2, 3], [0.5, 2]), "out", weighted=True).to_dict()
    {1: 2.5, 2: 0.0, 3: 0.0}
    """
    graph = as_graph(graph)
    if direction not in ("in", "out", "both"):
        raise InputError(f"direction must be in, out or both, not {direction!r}")
    weighted = bool(weighted) and graph.use_weights(required=True)
    count = partial(_weigh if weighted else _count, direction if graph.directed else None)
    stages = [graph.parts()]
    if weighted and graph.directed and direction != "in":
        stages.append(graph.outward())
    shards = [
        Vertex("degrees", count, first, *parts, place=parts[0].place)
        for first, *parts in zip(graph.shape.splits, *stages, strict=False)
    ]
    lineage = derived("degrees", graph.lineage, direction=direction, weighted=weighted)
    return VertexValues(graph.context, shards, ["degree"], graph.vertex_count, lineage, {})


def _count(direction: str | None, first: int, part: Part) -> Shard:
    degree = np.diff(part.indptr).astype(np.int64) * (direction != "out")
    if direction is None:
        degree[loops(part, first)] += 1
    elif direction != "in":
        degree += part.out_degree
    return Shard(part.ids, part.order, {"degree": degree})


def _weigh(direction: str | None, first: int, *sides: Part) -> Shard:
    """`sides` has the edges into the rows and, if the direction needs them, those out of them."""
    degree = np.zeros(len(sides[0]))
    for part in sides[1:] if direction == "out" else sides:
        distinct = part.rows(), part.sources, part.costs
        repeats = part.repeat_rows, part.repeat_sources, part.repeat_costs
        for rows, others, weights in (distinct, repeats):
            degree += np.bincount(rows, weights, len(part))
            if direction is None:
                loops = rows + first == others
                degree += np.bincount(rows[loops], weights[loops], len(part))
    return Shard(sides[0].ids, sides[0].order, {"degree": degree})
