"""What a graph of vertices would do, in words, without running it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from dask.utils import format_bytes

from hama_ops.engines.dag import placer
from hama_ops.engines.vertex import Held, Vertex, ancestry
from hama_ops.runtime.cluster import WorkerInfo


def peak_bytes(vertex: Vertex) -> int:
    """What a vertex holds while it runs: its inputs and its result."""
    return vertex.nbytes + sum(source.nbytes for source in vertex.inputs)


def traffic_bytes(graph: Sequence[Vertex], workers: Sequence[WorkerInfo]) -> int:
    """Bytes that cross between workers if every vertex runs at its place."""
    worker_at = placer(workers)
    where: dict[Vertex, str] = {}
    copies: set[tuple[Vertex, str]] = set()
    for vertex in graph:
        if vertex.place is None and vertex.inputs:
            where[vertex] = where[max(vertex.inputs, key=lambda source: source.nbytes)]
        else:
            where[vertex] = worker_at(vertex.place or 0.0)
        copies |= {(v, where[vertex]) for v in vertex.inputs if where[v] != where[vertex]}
    return sum(source.nbytes for source, _ in copies)


def explain(outputs: Sequence[Vertex], workers: Sequence[WorkerInfo], engine: str = "dag") -> str:
    """A table of the stages in running order, with their kernels, memory and traffic."""
    graph = ancestry(outputs)
    stages: dict[tuple[str, str], list[Vertex]] = defaultdict(list)
    depth: dict[Vertex, int] = {}
    for vertex in graph:
        depth[vertex] = max((depth[source] + 1 for source in vertex.inputs), default=0)
        stages["input" if isinstance(vertex, Held) else vertex.stage, vertex.note].append(vertex)
    rows = [("stage", "vertices", "output", "memory each", "kernel")]
    for stage, note in sorted(stages, key=lambda key: max(depth[v] for v in stages[key])):
        vertices = stages[stage, note]
        output = format_bytes(sum(vertex.nbytes for vertex in vertices))
        peak = format_bytes(max(map(peak_bytes, vertices)))
        rows.append((stage, str(len(vertices)), output, peak, note))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in rows
    ]
    return "\n".join(
        [
            f"engine: {engine}, on {len(workers)} worker{'s' * (len(workers) != 1)}",
            *lines,
            f"memory: about {format_bytes(max(map(peak_bytes, graph), default=0))} for each thread",
            f"traffic: about {format_bytes(traffic_bytes(graph, workers))} between workers",
        ]
    )
