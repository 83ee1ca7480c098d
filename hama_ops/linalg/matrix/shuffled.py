"""C = A B as one MapReduce job, as in the HAMA paper (Seo et al., 2010).

A map takes a run of the collection table's pairs, and emits their product under the index of its
block. That block's reducer adds them, in the order of the dag engine, so the bits are the same.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from hama_ops.engines import mapreduce
from hama_ops.engines.placement import room_in, shrink_for
from hama_ops.engines.vertex import Vertex
from hama_ops.linalg.matrix import plans
from hama_ops.linalg.matrix.blocks import Block
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.runtime.cluster import Cluster

Sum = tuple[Any, list["Sum"]] | None  # a function that adds a list, and its terms; or a product


def multiply(cluster: Cluster, left: Grid, right: Grid, method: str) -> Grid:
    planned = plans.multiply(left, right, method, shrink_for(cluster), room_in(cluster))
    splits, reach, sums, resumes = [], [], [], ""
    for key, root in enumerate(planned.blocks.values()):
        products: list[Vertex] = []
        sums.append([_unfold(root, products)])
        for run in products:
            splits.append([(key, run.function, run.arguments)])
            reach.append([key])
            resumes = resumes or run.resumes
    if not splits:
        return planned
    buffer = mapreduce.buffer_bytes(cluster.workers())
    job = mapreduce.MapReduceJob(_map, _reduce, len(sums), buffer, partition=mapreduce.by_number)
    places = [planned.layout.place(index) for index in planned.blocks]
    reducers = mapreduce.plan(
        job, splits, reach=reach, places=places, sides=sums, note=run.note, resumes=resumes
    )
    blocks = {
        index: Vertex("block", mapreduce.only_value, made, place=made.place, nbytes=root.nbytes)
        for (index, root), made in zip(planned.blocks.items(), reducers, strict=True)
    }
    return replace(planned, blocks=blocks)


def _unfold(vertex: Vertex, products: list[Vertex]) -> Sum:
    if not plans.is_sum(vertex):
        products.append(vertex)
        return None
    return vertex.function, [_unfold(term, products) for term in vertex.inputs]


def _map(record: tuple[int, Any, tuple[Any, ...]]) -> list[tuple[int, Block]]:
    key, product, arguments = record
    return [(key, product(*arguments))]


def _reduce(key: int, products: Sequence[Block], order: Sum) -> Block:
    return _add(order, iter(products))


def _add(order: Sum, products: Iterator[Block]) -> Block:
    return next(products) if order is None else order[0]([_add(t, products) for t in order[1]])
