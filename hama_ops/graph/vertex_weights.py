"""Numbers that a user gives by id, lined up with the rows of a graph's partitions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from hama_ops.engines.dag import keep_and_fetch, put
from hama_ops.engines.vertex import Vertex
from hama_ops.errors import InputError
from hama_ops.graph.graph import Graph
from hama_ops.graph.part import Part
from hama_ops.graph.values import Shard, VertexValues
from hama_ops.parallel.ids import Ids, as_ids, convert, factorize, search


def amounts(
    graph: Graph, given: Any, name: str, absent: float, strict: bool
) -> Sequence[Vertex | None]:
    """An array for each partition, from VertexValues, a mapping, or ids that count 1 each.

    A vertex without an amount gets `absent`. With `strict`, each id must be in the graph.
    """
    if given is None:
        return [None] * graph.partitions
    cluster, ids = graph.context.cluster, None
    if isinstance(given, VertexValues):
        source, count = given.gathered(), len(given)
    else:
        ids, values = _listed(given, name)
        [source], count = put(cluster, name, [Shard(ids, values[:0], {name: values})]), len(ids)
    table = Vertex(name, _checked, source, graph.shape.id_kind, name, place=0.0)
    aligned = [Vertex(name, _align, part, table, place=part.place) for part in graph.parts()]
    held, found = keep_and_fetch(
        cluster,
        [Vertex(name, partial(np.nan_to_num, nan=absent), a, place=a.place) for a in aligned],
        [Vertex(name, _count_given, a, place=a.place) for a in aligned],
    )
    if strict and sum(found) < count:
        graph.known_numbers(given.to_arrow()["id"] if ids is None else ids, name)
    return held


def _listed(given: Any, name: str) -> tuple[Ids, np.ndarray]:
    if not hasattr(given, "items"):
        listed = [given] if isinstance(given, str | Integral) else given
        ids, _ = factorize(as_ids(listed, name))
        return ids, np.ones(len(ids))
    pairs = list(given.items())
    ids = as_ids([key for key, _ in pairs], name)
    if len(factorize(ids)[0]) < len(ids):
        raise InputError(f"{name} gives one vertex two amounts")
    return ids, np.array(
        [value if isinstance(value, Real) else np.nan for _, value in pairs], float
    )


def _checked(shard: Shard, kind: str, name: str) -> tuple[Ids, np.ndarray]:
    column = next(iter(shard.columns.values()))
    numeric = isinstance(column, np.ndarray) and column.dtype.kind in "biuf"
    if not numeric or not ((column >= 0) & (column < np.inf)).all():
        raise InputError(f"the amounts of {name} must be finite numbers, 0 or more")
    ids, positions = convert(shard.ids, kind)
    return ids, column[positions].astype(np.float64)


def _align(part: Part, table: tuple[Ids, np.ndarray]) -> np.ndarray:
    rows, aligned = search(part.ids, table[0]), np.full(len(part), np.nan)
    aligned[rows[rows >= 0]] = table[1][rows >= 0]
    return aligned


def _count_given(aligned: np.ndarray) -> int:
    return int(np.count_nonzero(~np.isnan(aligned)))
