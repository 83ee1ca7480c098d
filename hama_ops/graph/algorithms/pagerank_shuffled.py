"""PageRank as one MapReduce job for each iteration. It gives the ranks of pagerank.py, to rounding.

A map pushes its partition's shares along the out-edges, and adds up those for one target itself.
The edges stay where they are, and only ranks are shuffled (Lin and Schatz, 2010): 8 bytes for each
target of a partition. Every iteration is a round of tasks, so it is the slower engine.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from hama_ops.engines import mapreduce
from hama_ops.engines.dag import compute, persist, persist_and_compute
from hama_ops.engines.dry_run import preparing
from hama_ops.engines.stages import pointwise
from hama_ops.engines.vertex import Vertex
from hama_ops.errors import InputError
from hama_ops.graph.adjacency import strengths
from hama_ops.graph.graph import Graph
from hama_ops.graph.part import Part
from hama_ops.graph.values import Shard
from hama_ops.linalg.matrix.layout import Splits
from hama_ops.runtime.progress import Progress, report

Amounts = Sequence[Vertex | None]


@dataclass(frozen=True)
class _Links:
    chances: sp.csc_array  # of going from each of our rows to each of the `targets`
    targets: np.ndarray
    sinks: np.ndarray
    splits: Splits

    def __sizeof__(self) -> int:
        return 12 * self.chances.nnz + self.targets.nbytes


def iterate(
    graph: Graph, rules: Any, jumps: Amounts, start: Amounts
) -> tuple[list[Vertex], list[float]]:
    """The shards of the ranks, and the change in each iteration."""
    cluster, parts = graph.context.cluster, graph.parts()
    with preparing():
        links = persist(cluster, pointwise("links", partial(_links, rules), graph.outward()))
        landing = _normalised(graph, jumps, "personalization")
        ranks = landing if start[0] is None else _normalised(graph, start, "start")
    buffer = mapreduce.buffer_bytes(cluster.workers())
    reduce = partial(_reduce, rules.damping)
    job = mapreduce.MapReduceJob(_map, reduce, len(parts), buffer, partition=mapreduce.by_number)
    history: list[float] = []
    while len(history) < rules.iterations:
        splits = [[record] for record in zip(links, ranks, strict=True)]
        reducers = mapreduce.plan(job, splits, sides=[[each] for each in landing])
        new = pointwise("ranks", mapreduce.only_value, reducers)
        ranks, changes = persist_and_compute(cluster, new, pointwise("change", _change, ranks, new))
        history.append(float(sum(changes)))
        if rules.tol is not None and history[-1] <= rules.tol:
            break
        figures = {"iteration": len(history), "residual": history[-1]}
        report(Progress("pagerank", len(history) / rules.iterations, figures))
    return list(persist(cluster, pointwise("ranks", _shard, parts, ranks))), history


def _links(rules: Any, part: Part) -> _Links:
    weights = strengths(part) if rules.weighted else np.ones(len(part.sources))
    rows = part.rows()
    outgoing = np.bincount(rows, weights, len(part))
    if np.isinf(outgoing).any():
        raise InputError("a vertex's weights add up to more than a float can hold: scale them")
    chances = weights / np.where(outgoing > 0, outgoing, 1)[rows]
    columns = np.searchsorted(part.needs, part.sources), part.indptr.astype(np.int64)
    matrix = sp.csc_array((chances, *columns), shape=(len(part.needs), len(part)))
    return _Links(matrix, part.needs, outgoing == 0, rules.splits)


def _normalised(graph: Graph, amounts: Amounts, name: str) -> Sequence[Vertex]:
    cluster = graph.context.cluster
    given = [
        amount or Vertex(name, np.ones, stop - first, place=part.place)
        for amount, part, (first, stop) in zip(
            amounts, graph.parts(), pairwise(graph.shape.splits), strict=True
        )
    ]
    most = max(compute(cluster, pointwise(name, partial(np.max, initial=0), given)))
    if not most and graph.vertex_count:
        raise InputError(f"{name} must give some vertex of the graph more than 0")
    scaled = [Vertex(name, np.divide, each, most, place=each.place) for each in given]
    total = sum(compute(cluster, pointwise(name, np.sum, scaled)))
    return persist(cluster, [Vertex(name, np.divide, s, total, place=s.place) for s in scaled])


def _map(record: tuple[_Links, np.ndarray]) -> Iterator[tuple[int, Any]]:
    links, rank = record
    given, sunk = links.chances @ rank, rank[links.sinks].sum()
    for owner, (start, stop) in enumerate(pairwise(np.searchsorted(links.targets, links.splits))):
        yield owner, (links.targets[start:stop] - links.splits[owner], given[start:stop], sunk)


def _reduce(damping: float, owner: int, parcels: Sequence[Any], jumps: np.ndarray) -> np.ndarray:
    received, sunk = np.zeros(len(jumps)), 0.0
    for rows, amounts, theirs in parcels:
        received[rows] += amounts
        sunk += theirs
    return (1 - damping + damping * sunk) * jumps + damping * received


def _change(old: np.ndarray, new: np.ndarray) -> float:
    return np.abs(new - old).sum()


def _shard(part: Part, rank: np.ndarray) -> Shard:
    return Shard(part.ids, part.order, {"rank": rank})
