"""A column that is partitioned by position, such as the labels of a large matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from hama_ops.engines.dag import compute, persist, persist_and_compute, scatter
from hama_ops.engines.dry_run import preparing
from hama_ops.engines.stages import pointwise
from hama_ops.engines.vertex import COUNT, Persisted, Vertex
from hama_ops.formats.arrays import text
from hama_ops.formats.id_kinds import stored_kind
from hama_ops.parallel.directory import Census, Directory, IdRange, Sketch, join
from hama_ops.parallel.ids import Ids, concatenate, search, take
from hama_ops.parallel.shuffle import (
    Columns,
    Shuffle,
    as_table,
    copy_of,
    owners_by_range,
    owners_for,
    share_bytes,
)
from hama_ops.runtime.cluster import Cluster


class PartitionedColumn:
    """Piece p gives the entries `splits[p]:splits[p + 1]`, as numbers or as ids.

    It is sliced and taken from as an Arrow array is, and so can stand in for one.
    """

    def __init__(
        self, cluster: Cluster, pieces: Sequence[Vertex], splits: Sequence[int], nbytes: int
    ) -> None:
        self.cluster, self._pieces, self.splits, self.nbytes = cluster, pieces, splits, nbytes

    @classmethod
    def of(cls, cluster: Cluster, column: Any) -> PartitionedColumn:
        """The column itself, or else a copy on the workers of one that the driver holds."""
        if isinstance(column, cls):
            return column
        count = owners_for(column.nbytes, share_bytes(cluster))
        splits = [len(column) * piece // count for piece in range(count + 1)]
        pieces = scatter(cluster, "ids", [copy_of(column, *run) for run in pairwise(splits)])
        return cls(cluster, pieces, splits, column.nbytes)

    @cached_property
    def pieces(self) -> list[Persisted]:
        with preparing():
            self._pieces = held = persist(self.cluster, self._pieces)
        return held

    @cached_property
    def whole(self) -> Ids:
        return concatenate(self._fetch(self.pieces))

    def gathered_if_small(self) -> Any:
        return self.whole if self.nbytes <= share_bytes(self.cluster) else self

    def __len__(self) -> int:
        return self.splits[-1]

    def __getitem__(self, span: slice) -> Any:
        start, stop, _ = span.indices(len(self))
        if stop - start == len(self):
            return self
        ends = np.clip(self.splits, start, stop).tolist()
        pieces = [
            Vertex("slice", copy_of, piece, max(0, a - first), max(0, b - first), place=piece.place)
            for piece, first, (a, b) in zip(self.pieces, self.splits, pairwise(ends), strict=False)
        ]
        nbytes = self.nbytes * (stop - start) // len(self)
        splits = [end - start for end in ends]
        return PartitionedColumn(self.cluster, pieces, splits, nbytes).gathered_if_small()

    def take(self, positions: Any) -> Ids:
        """Some entries, brought to the driver."""
        wanted, places = np.unique(np.asarray(positions), return_inverse=True)
        runs = np.split(wanted, np.searchsorted(wanted, self.splits[1:-1]))
        asking = [
            Vertex("look-up", take, piece, run - first, place=piece.place)
            for piece, first, run in zip(self.pieces, self.splits, runs, strict=False)
        ]
        return take(concatenate(self._fetch(asking)), places)

    def at(self, positions: Sequence[Vertex]) -> list[Vertex]:
        """The entries at each array of positions, on the workers."""
        if self.nbytes <= share_bytes(self.cluster):
            whole = Vertex("gather", concatenate, list(self._pieces), place=0.0)
            return [Vertex("look-up", take, whole, at, place=at.place) for at in positions]
        owners = pointwise("look-up", partial(owners_by_range, self.splits), positions)
        shuffle = Shuffle("look-up", owners, len(self._pieces), math.inf)
        asked = shuffle.send(as_table, list(zip(positions)), list)
        return shuffle.reply(self._each(_take_each, asked), math.inf)

    def find(self, wanted: PartitionedColumn) -> list[Vertex]:
        """For each piece of `wanted`, the positions of its ids in this column, or -1."""
        sizes, tables = (wanted.nbytes, self.nbytes), self._each(_with_positions)
        asked: Sequence[Vertex] = wanted.pieces
        if len(set(self._fetch(pointwise(COUNT, stored_kind, [asked[0], self._pieces[0]])))) > 1:
            # An id is its text, and only as text do two kinds have the same hashes.
            asked = pointwise("look-up", text, asked)
            tables = self._each(_text_with_positions)
        return join(asked, tables, -1, sizes, share_bytes(self.cluster))

    def _each(self, function: Any, *more: Sequence[Vertex]) -> list[Vertex]:
        return [
            Vertex("look-up", function, first, piece, *given, place=piece.place)
            for first, piece, *given in zip(self.splits, self._pieces, *more, strict=False)
        ]

    def _fetch(self, vertices: Sequence[Vertex]) -> list[Any]:
        with preparing():
            return compute(self.cluster, vertices)


def gathered(column: Any) -> Any:
    return column.whole if isinstance(column, PartitionedColumn) else column


def positions(wanted: Any, among: Any) -> np.ndarray:
    """Where each wanted id is, or -1. Either column may be partitioned, and then stays so."""
    for column in (wanted, among):
        if isinstance(column, PartitionedColumn):
            with preparing():
                table, asked = (PartitionedColumn.of(column.cluster, c) for c in (among, wanted))
                return np.concatenate(compute(column.cluster, table.find(asked)))
    return search(among, wanted)


def number_in_order(
    cluster: Cluster, columns: Sequence[Vertex]
) -> tuple[PartitionedColumn, list[Vertex]]:
    """From columns of distinct ids: all the ids as they first appear, and each column's numbers."""
    listed = [0, *accumulate(compute(cluster, pointwise(COUNT, len, columns)))]
    censuses = [
        Vertex("number-ids", _census, first, column, place=column.place)
        for first, column in zip(listed, columns, strict=False)
    ]
    held, sketches = persist_and_compute(cluster, censuses, pointwise(COUNT, Sketch.of, censuses))
    directory = Directory(cluster, held, sketches, _id_bytes, np.minimum)
    firsts = directory.look_up(pointwise("number-ids", _firsts, directory.ranges))
    new = pointwise("number-ids", _new_ids, held, firsts)
    kept, counts = persist_and_compute(cluster, [*new, *firsts], pointwise(COUNT, len, new))
    splits, firsts = [0, *accumulate(counts)], [*kept[len(new) :]]
    ranks = [
        Vertex("number-ids", _ranks, start, census, own, place=own.place)
        for start, census, own in zip(splits, held, firsts, strict=False)
    ]
    ids = PartitionedColumn(cluster, kept[: len(new)], splits, sum(directory.summaries))
    return ids, PartitionedColumn(cluster, ranks, listed, 8 * listed[-1]).at(firsts)


def _with_positions(first: int, ids: Ids) -> Columns:
    return ids, np.arange(first, first + len(ids))


def _text_with_positions(first: int, ids: Ids) -> Columns:
    return _with_positions(first, text(ids))


def _take_each(first: int, column: Any, inbox: list[Columns]) -> list[Any]:
    return [take(column, wanted - first) for [wanted] in inbox]


def _census(first: int, ids: Ids) -> Census:
    """Each id with its place among those of all the columns."""
    return Census(ids, _with_positions(first, ids)[1:])


def _id_bytes(owned: IdRange) -> int:
    return owned.ids.nbytes


def _firsts(owned: IdRange) -> np.ndarray:
    return owned.counts[0]


def _new_ids(census: Census, firsts: np.ndarray) -> Ids:
    return take(census.ids, np.flatnonzero(firsts == census.counts[0]))


def _ranks(start: int, census: Census, firsts: np.ndarray) -> np.ndarray:
    """The number of each id that first appears here."""
    return np.cumsum(firsts == census.counts[0]) + (start - 1)
