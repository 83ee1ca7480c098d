"""The result of a graph algorithm: a value for each vertex, held by the workers."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hama_ops.engines import saving
from hama_ops.engines.context import Context
from hama_ops.engines.dag import compute, persist, persist_and_compute
from hama_ops.engines.stages import pointwise
from hama_ops.engines.vertex import COUNT, Persisted, Vertex
from hama_ops.errors import whole_number
from hama_ops.formats.arrays import to_numpy
from hama_ops.formats.folders import check_table_output
from hama_ops.formats.packing import pack, unpack
from hama_ops.formats.pages import html_table
from hama_ops.linalg.matrix.layout import even_splits
from hama_ops.parallel.ids import Ids, concatenate, inverse, take, to_arrow
from hama_ops.parallel.output import write_tables
from hama_ops.parallel.shuffle import (
    Columns,
    Shuffle,
    joined,
    owners_by_range,
    owners_for,
    share_bytes,
)
from hama_ops.runtime.cluster import Cluster
from hama_ops.storage import Arrays, Lineage, Reading, Version

DISTANCE = "distance"  # the one column whose top is its lowest: the highest are the unreachable


@dataclass(frozen=True)
class Shard:
    """One partition's vertices, as in its `Part`, with columns of numbers or ids for them."""

    ids: Ids
    order: np.ndarray
    columns: Mapping[str, Any]

    def __sizeof__(self) -> int:
        return sum(column.nbytes for column in (self.ids, self.order, *self.columns.values()))

    @property
    def values(self) -> Any:
        """The first column."""
        return next(iter(self.columns.values()))

    def take(self, rows: np.ndarray) -> Shard:
        columns = {name: take(column, rows) for name, column in self.columns.items()}
        return Shard(take(self.ids, rows), self.order[rows], columns)


class VertexValues:
    """The first column is the value. `facts`, such as `iterations`, are also attributes."""

    def __init__(
        self,
        context: Context,
        shards: Sequence[Vertex],
        columns: Sequence[str],
        count: int,
        lineage: Lineage,
        facts: Mapping[str, Any],
    ) -> None:
        self.context = context
        self.shards = shards
        self.columns = list(columns)
        self.lineage = lineage
        self.facts = dict(facts)
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("facts", ()):
            return self.facts[name]
        raise AttributeError(f"these values have no {name!r}")

    def __repr__(self) -> str:
        return f"<VertexValues {', '.join(self.columns)} of {len(self):,} vertices>"

    def _repr_html_(self) -> str:
        facts = [f"{name} {fact}" for name, fact in self.facts.items() if isinstance(fact, Real)]
        first = "nearest" if self.columns[0] == DISTANCE else "highest"
        caption = ", ".join([f"The {first} of {len(self):,} vertices", *facts])
        finite = pointwise("top", partial(_finite, self.columns[0]), self.shards)
        rows = zip(*(column.to_pylist() for column in self._top(10, finite).columns), strict=True)
        return html_table(caption, ["id", *self.columns], rows)

    def top(self, count: int = 10) -> list[tuple[Any, Any]]:
        """The (id, value) pairs with the largest values, or with the smallest distances.

        Among equals, the smallest ids.
        """
        table = self._top(whole_number("count", count), self.shards)
        return list(zip(table[0].to_pylist(), table[1].to_pylist(), strict=True))

    def _top(self, count: int, shards: Sequence[Vertex]) -> pa.Table:
        best = partial(_top, min(count, len(self)), self.columns[0])
        return _table(best(_join(compute(self.context.cluster, pointwise("top", best, shards)))))

    def to_arrow(self) -> pa.Table:
        """A table of `id` and the columns, by rising id."""
        shards = compute(self.context.cluster, self.shards, "fetch")
        return _in_order(self.columns, list(map(_columns, shards)))

    def to_dict(self) -> dict[Any, Any]:
        table = self.to_arrow()
        return dict(zip(table[0].to_pylist(), table[1].to_pylist(), strict=True))

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the rows of `to_arrow()`, whole or not at all, without gathering them.

        The name's ending gives the format. A name that ends in a slash is a folder of parts.
        """
        check_table_output(path := os.fspath(path))
        cluster = self.context.cluster
        write_tables(cluster, path, tables_by_id(cluster, self.shards, self.columns, len(self)))

    def save(self, name: str, purpose: str = "") -> Version:
        """Publish as the next version of `name` in the workspace's store."""
        meta = {"vertices": len(self), "columns": self.columns, "facts": self.facts}
        return saving.save(
            self.context,
            name,
            {str(index): shard for index, shard in enumerate(self.shards)},
            _encode,
            kind="values",
            meta=lambda _: meta,
            lineage=self.lineage,
            purpose=purpose,
        )


def load_values(context: Context, reading: Reading, lineage: Lineage) -> VertexValues:
    meta = reading.version.meta
    shards = saving.loaders(reading, partial(_decode, meta["columns"]))
    return VertexValues(context, shards, meta["columns"], meta["vertices"], lineage, meta["facts"])


def tables_by_id(
    cluster: Cluster, shards: Sequence[Vertex], names: Sequence[str], count: int
) -> list[Persisted]:
    """The `count` rows by rising id, in small tables that the workers hold."""
    held, extents = persist_and_compute(cluster, shards, pointwise(COUNT, _extent, shards))
    nbytes = sum(size for size, _ in extents)
    splits = even_splits(count, owners_for(nbytes, share_bytes(cluster) / 2))
    ends = ((np.searchsorted(splits, orders, "right") - 1).tolist() for _, orders in extents)
    reach = [range(min(owners, default=0), max(owners, default=-1) + 1) for owners in ends]
    owners = pointwise("place-rows", partial(_owners, splits), held)
    shuffle = Shuffle("sort-rows", owners, len(splits) - 1, nbytes, reach)
    return persist(cluster, shuffle.send(_columns, list(zip(held)), partial(_in_order, names)))


def _extent(shard: Shard) -> tuple[int, np.ndarray]:
    """Its bytes, and its first and last place by id."""
    order = shard.order
    return sys.getsizeof(shard), np.array([order.min(), order.max()]) if len(order) else order


def _owners(splits: Sequence[int], shard: Shard) -> np.ndarray:
    return owners_by_range(splits, shard.order)


def _columns(shard: Shard) -> Columns:
    return shard.order, shard.ids, *shard.columns.values()


def _in_order(names: Sequence[str], inbox: list[Columns]) -> pa.Table:
    """The rows of a range of ids."""
    order, *columns = joined(inbox)
    rows = inverse(order - order.min(initial=2**32 - 1))
    return pa.Table.from_arrays([to_arrow(take(c, rows)) for c in columns], ["id", *names])


def _join(shards: list[Shard]) -> Shard:
    return Shard(
        concatenate([shard.ids for shard in shards]),
        np.concatenate([shard.order for shard in shards]),
        {name: concatenate([s.columns[name] for s in shards]) for name in shards[0].columns},
    )


def _top(count: int, column: str, shard: Shard) -> Shard:
    if not count or not len(shard.order):
        return shard.take(np.zeros(0, int))
    keys = pa.Table.from_arrays(
        [to_arrow(shard.columns[column]), to_arrow(shard.order)], ["v", "o"]
    )
    direction = "ascending" if column == DISTANCE else "descending"
    rows = pc.select_k_unstable(keys, count, [("v", direction), ("o", "ascending")])
    return shard.take(to_numpy(rows))


def _finite(column: str, shard: Shard) -> Shard:
    """Without the vertices that a search did not reach."""
    values = shard.columns[column]
    return shard.take(np.flatnonzero(values != np.inf)) if isinstance(values, np.ndarray) else shard


def _table(shard: Shard) -> pa.Table:
    columns = {"id": shard.ids, **shard.columns}
    return pa.Table.from_arrays(list(map(to_arrow, columns.values())), list(columns))


def _encode(shard: Shard) -> Arrays:
    arrays = pack("ids", shard.ids) | {"order": shard.order}
    for index, column in enumerate(shard.columns.values()):
        arrays |= pack(f"column{index}", column)
    return arrays


def _decode(names: list[str], arrays: Arrays) -> Shard:
    columns = {name: unpack(f"column{index}", arrays) for index, name in enumerate(names)}
    return Shard(unpack("ids", arrays), arrays["order"], columns)
