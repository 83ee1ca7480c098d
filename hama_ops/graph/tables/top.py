"""The rows of a table with the highest values."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hama_ops.engines.dag import compute
from hama_ops.engines.stages import pointwise
from hama_ops.engines.vertex import Vertex
from hama_ops.formats.arrays import to_numpy
from hama_ops.graph.tables.shard import Shard, stacked
from hama_ops.parallel.ids import sort_keys, to_arrow
from hama_ops.runtime.cluster import Cluster

DISTANCE = "distance"  # the one column whose top is its lowest: the highest are the unreachable


def top_rows(cluster: Cluster, shards: Sequence[Vertex], count: int) -> pa.Table:
    """By the first column. Nulls come last."""
    best = partial(_top, count)
    return best(stacked(compute(cluster, pointwise("top", best, shards)))).to_arrow()


def _top(count: int, shard: Shard) -> Shard:
    if not count or not len(shard):
        return shard.take(np.zeros(0, int))
    keys = pa.Table.from_arrays([sort_keys(shard.values), to_arrow(shard.order)], ["v", "o"])
    direction = "ascending" if next(iter(shard.columns)) == DISTANCE else "descending"
    rows = pc.select_k_unstable(keys, count, [("v", direction), ("o", "ascending")])
    return shard.take(to_numpy(rows))


def finite(shard: Shard) -> Shard:
    """Without the vertices that a search did not reach."""
    values = shard.values
    return shard.take(np.flatnonzero(values != np.inf)) if isinstance(values, np.ndarray) else shard
