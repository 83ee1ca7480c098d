"""Numbers that a user gives by id, lined up with the rows of a graph's partitions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
import pyarrow as pa

from hama_ops.engines.context import Context
from hama_ops.engines.dry_run import preparing
from hama_ops.engines.ingest import ingest
from hama_ops.engines.stages import pointwise
from hama_ops.engines.vertex import Vertex
from hama_ops.errors import InputError
from hama_ops.formats.graphs import open_vertex_weights
from hama_ops.formats.nulls import without_nulls
from hama_ops.graph.graph import Graph
from hama_ops.graph.lookup import line_up, scattered
from hama_ops.graph.tables.alignment import totals
from hama_ops.graph.tables.masks import compare_with
from hama_ops.graph.tables.shard import holds_numbers
from hama_ops.graph.values import Shard, VertexValues
from hama_ops.parallel.directory import Census, Sketch
from hama_ops.parallel.ids import Ids, as_ids, first_appearances, take, to_arrow
from hama_ops.parallel.shuffle import Columns
from hama_ops.storage import Lineage


def weights_by_row(
    graph: Graph, given: Any, name: str, absent: float, strict: bool
) -> Sequence[Vertex | None]:
    """An array for each partition, from VertexValues, a mapping, or ids that count 1 each.

    A vertex without a weight gets `absent`. With `strict`, each id must be in the graph.
    """
    if given is None:
        return [None] * graph.partitions
    if isinstance(given, VertexValues):
        shards = given.shards
    else:
        shards = scattered(graph.context.cluster, name, *_listed(given, name))
    return line_up(graph, name, shards, partial(_checked, name), absent, strict)


def read_weights(context: Context, path: str) -> VertexValues:
    """From a table, on the workers. The weights of an id that is listed again add up."""
    with preparing():
        pieces = open_vertex_weights(path)
        censuses, sketches = ingest(context.cluster, "read-weights", pieces, _census, Sketch.of)
        shards, count = totals(context.cluster, censuses, sketches, ["weight"])
    return VertexValues(context, shards, ["weight"], count, Lineage("weights"), {})


def at_least(values: VertexValues, least: float | None, refusal: str) -> VertexValues:
    """Booleans that say which values are that high. With no `least`, all are, but for a mask's."""
    shards = pointwise("choose", partial(_at_least, least, refusal), values.shards)
    return VertexValues(values.context, shards, ["chosen"], len(values), values.lineage, {})


def _at_least(least: float | None, refusal: str, shard: Shard) -> Shard:
    if least is None and to_arrow(shard.values[:0]).type == pa.bool_():
        return replace(shard, columns={"chosen": shard.values})
    if least is None:
        return replace(shard, columns={"chosen": np.ones(len(shard.order), bool)})
    if not holds_numbers(shard.values):
        raise InputError(refusal)
    return replace(shard, columns={"chosen": compare_with(">=", least, shard.values)})


def _census(listed: Columns) -> Census:
    return Census(listed[0], listed[1:])


def _listed(given: Any, name: str) -> tuple[Ids, np.ndarray]:
    if not hasattr(given, "items"):
        ids = as_ids([given] if isinstance(given, str | Integral) else given, name)
        firsts, _ = first_appearances(ids)
        return take(ids, firsts), np.ones(len(firsts))
    pairs = list(given.items())
    ids = as_ids([key for key, _ in pairs], name)
    if len(first_appearances(ids)[0]) < len(ids):
        raise InputError(f"{name} gives one vertex two amounts")
    return ids, np.array([v if isinstance(v, Real) else np.nan for _, v in pairs], float)


def _checked(name: str, shard: Shard) -> Columns:
    """A null is no amount."""
    weights, valid = without_nulls(shard.values) if holds_numbers(shard.values) else (None, None)
    if weights is None or not ((weights >= 0) & (weights < np.inf)).all():
        raise InputError(f"the amounts of {name} must be finite numbers, 0 or more")
    if valid is None:
        return shard.ids, weights
    return take(shard.ids, np.flatnonzero(valid)), weights[valid]
