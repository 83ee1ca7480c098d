"""One partition of a table of vertex values, and sorting such partitions by id."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hama_ops.engines.dag import persist, persist_and_compute
from hama_ops.engines.stages import pointwise
from hama_ops.engines.vertex import COUNT, Persisted, Vertex
from hama_ops.errors import InputError
from hama_ops.formats.arrays import from_numpy, to_numpy
from hama_ops.formats.id_kinds import stored_kind
from hama_ops.linalg.matrix.layout import even_splits
from hama_ops.parallel.ids import (
    Ids,
    as_ids,
    convert,
    inverse,
    sort_keys,
    take,
    to_arrow,
)
from hama_ops.parallel.shuffle import (
    Columns,
    Shuffle,
    joined,
    owners_by_range,
    owners_for,
    share_bytes,
)
from hama_ops.runtime.cluster import Cluster

SAMPLES = 256  # of a shard's rows, by which a table with gaps is cut


@dataclass(frozen=True)
class Shard:
    """Some vertices, such as those of a `Part`, with columns of numbers or ids for them.

    Numbers are NumPy arrays, except in a column that has a null in any shard: then they are Arrow
    arrays in all.
    """

    ids: Ids
    order: np.ndarray  # sorts the rows of all shards; a filter leaves gaps in it
    columns: Mapping[str, Any]
    by_id: bool = True  # else this is its table's only shard, in the order that a user asked for

    def __len__(self) -> int:
        return len(self.order)

    def __sizeof__(self) -> int:
        return sum(column.nbytes for column in (self.ids, self.order, *self.columns.values()))

    @property
    def values(self) -> Any:
        """The first column."""
        return next(iter(self.columns.values()))

    def take(self, rows: np.ndarray) -> Shard:
        columns = {name: take(column, rows) for name, column in self.columns.items()}
        return replace(self, ids=take(self.ids, rows), order=self.order[rows], columns=columns)

    def to_arrow(self) -> pa.Table:
        columns = {"id": self.ids, **self.columns}
        return pa.Table.from_arrays(list(map(to_arrow, columns.values())), list(columns))


def stacked(shards: Sequence[Shard]) -> Shard:
    """The rows of the shards, one after another."""
    order, ids, *columns = joined(list(map(_columns, shards)))
    return Shard(ids, order, dict(zip(shards[0].columns, columns, strict=True)))


def id_kind(ids: Ids) -> str:
    """As a graph's `id_kind`. The counts of real values have those as their ids."""
    return ids.dtype.name if isinstance(ids, np.ndarray) else stored_kind(ids)


def converted(ids: Ids, kind: str) -> tuple[Ids, np.ndarray]:
    """Those of a table's ids that ids of this kind could equal, and their positions."""
    if "float64" in (id_kind(ids), kind):
        raise InputError("the counts of real values have no ids to match: use to_dask() or loc")
    return convert(ids, kind)


def rows_at(table: Ids, ids: Ids) -> np.ndarray:
    """As `search`, by Arrow: quicker for a short table, and a command compiles nothing for it."""
    found = pc.index_in(sort_keys(ids), value_set=sort_keys(table))
    return to_numpy(pc.coalesce(found, from_numpy(np.array([-1], np.int32))[0]))


class RowRequest(NamedTuple):
    """The ids of a user's list that a table could hold, and their places in the list."""

    ids: Ids
    places: np.ndarray

    @classmethod
    def of(cls, given: Sequence[Any], kind: str) -> RowRequest:
        if kind != "float64":
            return cls(*convert(as_ids(given, "the list of ids"), kind))
        found = {}
        for place, item in enumerate(given):
            with suppress(TypeError, ValueError):
                found[place] = float(item) + 0.0
        return cls(np.array(list(found.values()), float), np.array(list(found), int))

    def rows_in(self, shard: Shard) -> Shard:
        """Those that were asked for, each with its first place in the list as its order."""
        at = rows_at(self.ids, shard.ids)
        rows = np.flatnonzero(at >= 0)
        return replace(shard.take(rows), order=self.places[at[rows]].astype(np.uint32))

    def answered(self, found: Ids) -> np.ndarray:
        """The places of the ids that are among these."""
        return self.places[rows_at(found, self.ids) >= 0]


def in_asked_order(shards: Sequence[Shard]) -> Shard:
    """From `rows_in` of each shard."""
    return replace(sort(stacked(shards)), by_id=False)


def holds_numbers(column: Any) -> bool:
    return isinstance(column, np.ndarray) or pa.types.is_primitive(column.type)


def settled(cluster: Cluster, shards: Sequence[Vertex]) -> tuple[list[Persisted], int]:
    """The shards on the workers, with NumPy arrays wherever nothing is null, and their rows."""
    held, told = persist_and_compute(cluster, shards, pointwise(COUNT, _null_counts, shards))
    lengths, nulls = zip(*told, strict=True)
    if whole := [name for name in nulls[0] if not any(counts[name] for counts in nulls)]:
        held = persist(cluster, pointwise("columns", partial(_as_numpy, whole), held))
    return held, sum(lengths)


def _null_counts(shard: Shard) -> tuple[int, dict[str, int]]:
    arrow = {n: c for n, c in shard.columns.items() if not isinstance(c, np.ndarray)}
    return len(shard), {name: c.null_count for name, c in arrow.items() if holds_numbers(c)}


def _as_numpy(names: Sequence[str], shard: Shard) -> Shard:
    plain = {name: to_numpy(shard.columns[name]) for name in names}
    return replace(shard, columns={**shard.columns, **plain})


def in_order(
    cluster: Cluster, shards: Sequence[Vertex], finish: Callable[[Shard], Any]
) -> tuple[list[Persisted], list[int]]:
    """`finish` of the rows in their order, in small shards, and the length of each."""
    held, extents = persist_and_compute(cluster, shards, pointwise(COUNT, _extent, shards))
    nbytes = sum(extent.nbytes for extent in extents)
    splits = _splits(extents, owners_for(nbytes, share_bytes(cluster) / 2))
    ends = ((np.searchsorted(splits, extent.places, "right") - 1).tolist() for extent in extents)
    reach = [range(min(owners, default=0), max(owners, default=-1) + 1) for owners in ends]
    owners = pointwise("place-rows", partial(_owners, splits), held)
    shuffle = Shuffle("sort-rows", owners, len(splits) - 1, nbytes, reach)
    pieces = shuffle.send(_columns, list(zip(held)), partial(_sorted, extents[0].names, finish))
    return persist_and_compute(cluster, pieces, pointwise(COUNT, len, pieces))


def tables_by_id(cluster: Cluster, shards: Sequence[Vertex]) -> list[Persisted]:
    """The rows in their order, in small Arrow tables. They are cut evenly if there is no gap."""
    return in_order(cluster, shards, Shard.to_arrow)[0]


class _Extent(NamedTuple):
    nbytes: int
    length: int
    places: np.ndarray  # in the table's order: the first, the last and a sample
    names: list[str]


def _extent(shard: Shard) -> _Extent:
    places = shard.order
    if len(places):
        sample = places[np.random.default_rng(0).integers(len(places), size=SAMPLES)]
        places = np.append([places.min(), places.max()], sample)
    return _Extent(sys.getsizeof(shard), len(shard), places, list(shard.columns))


def _splits(extents: Sequence[_Extent], pieces: int) -> Sequence[int]:
    """Ranges of the order with about as many rows each. None is empty, unless the table is."""
    count, places = sum(e.length for e in extents), np.concatenate([e.places for e in extents])
    if not count or places.max() < count:
        return even_splits(count, pieces)
    weights = np.concatenate([np.full(len(e.places), e.length) for e in extents])
    shares = np.arange(pieces) / pieces
    starts = np.unique(np.quantile(places, shares, weights=weights, method="inverted_cdf"))
    return [0, *map(int, starts[1:]), int(places.max()) + 1]


def _owners(splits: Sequence[int], shard: Shard) -> np.ndarray:
    return owners_by_range(splits, shard.order)


def _columns(shard: Shard) -> Columns:
    return shard.order, shard.ids, *shard.columns.values()


def _sorted(names: Sequence[str], finish: Callable[[Shard], Any], inbox: list[Columns]) -> Any:
    order, ids, *columns = joined(inbox)
    return finish(sort(Shard(ids, order, dict(zip(names, columns, strict=True)))))


def sort(shard: Shard) -> Shard:
    order = shard.order
    if (order[:-1] < order[1:]).all():
        return shard
    places = order - order.min()
    return shard.take(inverse(places) if places.max() < len(order) else np.argsort(order))
