"""Gives each vertex a number, and each partition a range of the numbers.

In a graph with hubs, the vertices are dealt out by falling in-degree, so that partitions get equal
shares of edges, vertices and traffic. Within a partition they go by falling out-degree, so that the
values read most often share cache lines. A graph without hubs gains nothing from that, and keeps
the order of its ids, which often has locality.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hama_ops.errors import InputError
from hama_ops.linalg.layout import Splits
from hama_ops.parallel.ids import Ids, concatenate, factorize

MAX_VERTICES = 2**32 - 1
HUB_FACTOR = 16  # a hub has this many times the mean degree


@dataclass(frozen=True)
class Census:
    """Ids with their degrees, repeated edges included."""

    ids: Ids
    outgoing: np.ndarray
    incoming: np.ndarray

    def __sizeof__(self) -> int:
        return self.ids.nbytes + self.outgoing.nbytes + self.incoming.nbytes


@dataclass(frozen=True)
class Numbering:
    ids: Ids  # sorted
    numbers: np.ndarray  # of each of those ids
    order: np.ndarray  # the inverse: for each number, the position of its id
    splits: Splits
    hubs: bool
    incoming: np.ndarray  # by position, as in the census

    def __sizeof__(self) -> int:
        return sum(a.nbytes for a in (self.ids, self.numbers, self.order, self.incoming))


def merge(censuses: list[Census]) -> Census:
    """One census with sorted, distinct ids."""
    ids, positions = factorize(concatenate([census.ids for census in censuses]))
    if len(ids) > MAX_VERTICES:
        raise InputError(f"a graph can have at most {MAX_VERTICES:,} vertices")

    def added(degrees: list[np.ndarray]) -> np.ndarray:
        total = np.zeros(len(ids), np.int64)
        np.add.at(total, positions, np.concatenate(degrees, dtype=np.int64))
        return total

    return Census(ids, added([c.outgoing for c in censuses]), added([c.incoming for c in censuses]))


def number(census: Census, partitions: int) -> Numbering:
    degree = census.outgoing + census.incoming
    if hubs := bool(len(degree) and degree.max() >= HUB_FACTOR * degree.mean()):
        order, splits = _deal(census, partitions)
    else:
        order, splits = np.arange(len(degree)), _balance(census.incoming, partitions)
    return _numbering(census.ids, order, splits, hubs, census.incoming)


def reorder(table: Numbering, keys: list[np.ndarray]) -> Numbering:
    """Number again, by each partition's keys for its vertices."""
    order = table.order[np.argsort(np.concatenate(keys), kind="stable")]
    splits = _balance(table.incoming[order], len(keys))
    return _numbering(table.ids, order, splits, table.hubs, table.incoming)


def _numbering(ids: Ids, order: np.ndarray, *rest: Any) -> Numbering:
    numbers = np.empty(len(order), np.uint32)
    numbers[order] = np.arange(len(order), dtype=np.uint32)
    return Numbering(ids, numbers, order.astype(np.uint32), *rest)


def _deal(census: Census, partitions: int) -> tuple[np.ndarray, Splits]:
    by_load = np.argsort(~census.incoming, kind="stable")  # the degrees may be unsigned
    # Back and forth, so that no partition always gets the heavier vertex of a round.
    turn = np.arange(len(by_load)) % (2 * partitions)
    owner = np.minimum(turn, 2 * partitions - 1 - turn).astype(np.uint16)
    order = by_load[np.lexsort((~census.outgoing[by_load], owner))]
    return order, (0, *np.cumsum(np.bincount(owner, minlength=partitions)).tolist())


def _balance(incoming: np.ndarray, partitions: int) -> Splits:
    """Cut the vertices, as they stand, into runs with equal work."""
    work = np.cumsum(incoming + 1)
    shares = np.arange(1, partitions) * (work[-1] if len(work) else 0) / partitions
    return (0, *np.searchsorted(work, shares, "right").tolist(), len(work))
