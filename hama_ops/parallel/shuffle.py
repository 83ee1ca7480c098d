"""Rows of tables go to their owners, and answers come back, as stages of a graph of vertices.

A table is a tuple of columns, each of numbers or of ids. Unlike a loop's exchange, a shuffle holds
nothing that Dask cannot spill.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from hama_ops.engines.placement import shrink_for
from hama_ops.engines.stages import all_to_all, pick
from hama_ops.engines.vertex import Persisted, Vertex, place_of
from hama_ops.kernels.jit import FEW_ITEMS, jit
from hama_ops.kernels.positions import owner_of
from hama_ops.parallel.ids import concatenate, inverse, take
from hama_ops.runtime.cluster import Cluster

Columns = tuple[Any, ...]
SHARE_BYTES = 32 << 20
MAX_OWNERS = 1 << 14


def share_bytes(cluster: Cluster) -> int:
    """How much of a table one task may handle. It needs several times that while it runs."""
    return SHARE_BYTES // math.isqrt(shrink_for(cluster))


def bytes_of(cluster: Cluster, held: Sequence[Persisted]) -> int:
    """A result that has just been lost counts as the largest of the others."""
    sizes = [max(size or 0, 0) for size in cluster.sizes([result.future for result in held])]
    return sum(size or max(sizes) for size in sizes)


def owners_for(nbytes: float, share: float) -> int:
    return min(MAX_OWNERS, max(1, math.ceil(nbytes / share)))


class Shuffle:
    """`owners` gives, for each source, the owner of each row as uint16: one of `count`.

    `nbytes` is about the size of all the rows. `reach` may bound each source's owners, which saves
    most of the tasks where rows stay about in order. Some source must reach each owner.
    """

    def __init__(
        self,
        stage: str,
        owners: Sequence[Vertex],
        count: int,
        nbytes: float,
        reach: Sequence[range] = (),
    ) -> None:
        self.stage, self.owners, self.count, self.nbytes = stage, owners, count, nbytes
        self._reach = reach if sum(map(len, reach)) <= 2 * (count + len(owners)) else ()

    def senders(self, owner: int) -> Sequence[int]:
        """The sources whose rows make up an owner's inbox."""
        sources = range(len(self.owners))
        return [k for k in sources if owner in self._reach[k]] if self._reach else sources

    def send(
        self, table: Callable[..., Columns], sources: Sequence[Sequence[Any]], receive: Callable
    ) -> list[Vertex]:
        """`receive(inbox)` at each owner, which gets its rows of each `table(*source)` in turn."""
        if self.count == 1:
            return [Vertex(self.stage, _send_all, table, list(sources), receive, place=0.5)]
        parcels = [
            Vertex(self.stage, _split, self.count, owners, table, *source, place=owners.place)
            for owners, source in zip(self.owners, sources, strict=True)
        ]
        inboxes: Sequence[Any]
        if self._reach:
            inboxes = [
                [pick(parcels[k], j, "route") for k in self.senders(j)] for j in range(self.count)
            ]
        else:
            inboxes = all_to_all(parcels, self.count, self.nbytes)
        return [
            Vertex(self.stage, receive, inbox, place=place_of(index, self.count))
            for index, inbox in enumerate(inboxes)
        ]

    def reply(self, answers: Sequence[Vertex], nbytes: float) -> list[Vertex]:
        """Each owner gives a list, with a column for each table of its inbox. Returns a column for
        each source, in the order of its rows."""
        if self.count == 1:
            return [pick(answers[0], index, self.stage) for index in range(len(self.owners))]
        inboxes: Sequence[Any]
        if self._reach:
            inboxes = [
                [pick(answers[j], self.senders(j).index(k), "route") for j in owners]
                for k, owners in enumerate(self._reach)
            ]
        else:
            inboxes = all_to_all(answers, len(self.owners), nbytes)
        return [
            Vertex(self.stage, _unsplit, owners, inbox, place=owners.place)
            for owners, inbox in zip(self.owners, inboxes, strict=True)
        ]


def joined(tables: Sequence[Columns]) -> Columns:
    """The rows of the tables, one after another."""
    return tuple(map(concatenate, zip(*tables, strict=True)))


def cut(column: Any, tables: Sequence[Columns]) -> list[Any]:
    """A column for the rows of `joined(tables)`, as one for each table."""
    ends = np.cumsum([0, *(len(table[0]) for table in tables)]).tolist()
    return [column] if len(tables) == 1 else [copy_of(column, *run) for run in pairwise(ends)]


def as_table(*columns: Any) -> Columns:
    return columns


def owners_by_range(splits: Sequence[int], positions: np.ndarray) -> np.ndarray:
    if len(positions) < FEW_ITEMS:
        return np.searchsorted(splits[1:-1], positions, "right").astype(np.uint16)
    owners = np.empty(len(positions), np.uint16)
    _find_owners(np.array(splits, np.int64), positions, owners)
    return owners


@jit
def _find_owners(splits: np.ndarray, positions: np.ndarray, owners: np.ndarray) -> None:
    for index, position in enumerate(positions):
        owners[index] = owner_of(splits, position)


def _send_all(table: Callable[..., Columns], sources: list[Any], receive: Callable) -> Any:
    return receive([table(*source) for source in sources])


def _split(count: int, owners: np.ndarray, table: Callable, *source: Any) -> list[Columns]:
    return split(table(*source), owners, count)


def split(columns: Columns, owners: np.ndarray, count: int) -> list[Columns]:
    """Each owner's rows, in their order."""
    later = np.arange(1, count, dtype=np.uint16)
    if _rising(owners):
        runs = pairwise([0, *np.searchsorted(owners, later).tolist(), len(owners)])
        return [tuple(copy_of(column, *run) for column in columns) for run in runs]
    order = np.argsort(owners, kind="stable")
    chosen = np.split(order, np.searchsorted(owners[order], later))
    return [tuple(take(column, rows) for column in columns) for rows in chosen]


def _unsplit(owners: np.ndarray, inbox: list[Any]) -> Any:
    column = concatenate(inbox)
    return column if _rising(owners) else take(column, inverse(np.argsort(owners, kind="stable")))


def _rising(owners: np.ndarray) -> bool:
    return bool((owners[:-1] <= owners[1:]).all())


def copy_of(column: Any, start: int, stop: int) -> Any:
    """Dask cannot spill a view, and Arrow would send all of a slice's buffer."""
    return concatenate([column[:0], column[start:stop]])
