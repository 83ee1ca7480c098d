"""The id directory: all distinct ids, sorted, in ranges that are spread over the workers.

Each piece of an input brings a census of its own distinct ids. A sample of those cuts the ids into
ranges (a sample sort), and each range merges its part of every census by hashing, so an id is
sorted only once. Where the ranges are cut changes no result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hama_ops.engines.dag import constant, evaluate, persist_and_compute
from hama_ops.engines.stages import FAN_IN, pointwise, tree
from hama_ops.engines.vertex import COUNT, Vertex
from hama_ops.formats.id_kinds import INTEGERS
from hama_ops.formats.nulls import with_nulls
from hama_ops.parallel import shuffle
from hama_ops.parallel.ids import (
    Ids,
    argsort,
    as_kind,
    bisect,
    common_kind,
    concatenate,
    factorize,
    hashes,
    kind_of,
    search,
    take,
)
from hama_ops.parallel.shuffle import Columns, Shuffle, as_table, cut, joined, owners_for
from hama_ops.runtime.cluster import Cluster

SAMPLE_STEP = 1024
SKETCH_HASHES = 256  # the count of distinct ids is then right to about 6%
WHOLE_SHARE = 1 / 64  # of a worker's memory, for a table that is not split


@dataclass(frozen=True)
class Census:
    """Distinct ids, with counts of each, such as its degrees."""

    ids: Ids
    counts: tuple[np.ndarray, ...]

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in (self.ids, *self.counts))


@dataclass(frozen=True)
class IdRange(Census):
    """Rising ids, with their combined counts."""

    rows: list[np.ndarray]  # of the ids that each census sent

    def __sizeof__(self) -> int:
        return self.nbytes + sum(rows.nbytes for rows in self.rows)


@dataclass(frozen=True)
class Sketch:
    """What the driver knows of a census."""

    kind: str
    count: int
    exact: bool  # whether its counts are integers, whose sum does not depend on the order
    nbytes: int
    sample: Ids
    least_hashes: np.ndarray

    @classmethod
    def of(cls, census: Census) -> Sketch:
        ids, least = census.ids, hashes(census.ids)
        least = np.sort(least[least <= 2**64 * 2 * SKETCH_HASHES // max(1, len(ids))])
        sample = take(ids, np.arange(0, len(ids), SAMPLE_STEP))
        exact = all(counts.dtype.kind in "iu" for counts in census.counts)
        return cls(kind_of(ids), len(ids), exact, census.nbytes, sample, least[:SKETCH_HASHES])


def distinct_count(sketches: Sequence[Sketch]) -> float:
    """About how many ids there are, from how close their least hashes lie (Bar-Yossef, 2002)."""
    least = np.unique(np.concatenate([sketch.least_hashes for sketch in sketches]))
    if len(least) < SKETCH_HASHES:
        return len(least)
    return (SKETCH_HASHES - 1) * 2.0**64 / float(least[SKETCH_HASHES - 1])


class Directory:
    """`ranges` holds an `IdRange` each, and `summaries` what `summarize` says of each.

    `combine` joins the counts that several censuses have for an id, in the order of the censuses.
    With no `cluster`, the directory of one small census is made within the caller's own task.
    """

    def __init__(
        self,
        cluster: Cluster | None,
        censuses: Sequence[Vertex],
        sketches: Sequence[Sketch],
        summarize: Callable[[IdRange], Any],
        combine: np.ufunc = np.add,
    ) -> None:
        self.kind = kind = common_kind(sketch.kind for sketch in sketches)
        nbytes = sum(sketch.nbytes for sketch in sketches)
        share = shuffle.share_bytes(cluster) if cluster else math.inf
        count, table = owners_for(nbytes, share), partial(_columns, kind)
        self._listed = sum(sketch.count for sketch in sketches)
        self._censuses: Sequence[Vertex] = ()
        if cluster and count > 1 and len(censuses) > 1 and _stays_whole(cluster, kind, sketches):
            self._censuses, fan_in = censuses, FAN_IN if share == shuffle.SHARE_BYTES else 2
            ranges, owners = (
                [tree("merge-ids", partial(_merge_whole, combine, kind), censuses, fan_in)],
                [],
            )
        else:
            sample = concatenate([as_kind(sketch.sample, kind) for sketch in sketches])
            splitters = take(sample, argsort(sample)[np.arange(1, count) * len(sample) // count])
            owners = pointwise("place-ids", partial(_owners, kind, splitters), censuses)
            self._shuffle = Shuffle("merge-ids", owners, count, nbytes)
            ranges = self._shuffle.send(table, list(zip(censuses)), partial(_merge, combine))
        if cluster is None:
            merged = evaluate(ranges)
            self.ranges: Sequence[Vertex] = list(map(constant, merged))
            self.summaries = list(map(summarize, merged))
            return
        # With the owners at hand, the caller can drop the censuses.
        kept = [*ranges, *(owners if count > 1 else ())]
        held, self.summaries = persist_and_compute(
            cluster, kept, pointwise(COUNT, summarize, ranges)
        )
        self.ranges = held[: len(ranges)]
        if len(ranges) > 1:
            self._shuffle = Shuffle("look-up", held[count:], count, nbytes)

    def look_up(self, values: Sequence[Vertex]) -> list[Vertex]:
        """From a value for each id of each range, a value for each id of each census."""
        if not self._censuses:
            return self._shuffle.reply(
                pointwise("look-up", _answer, self.ranges, values), 4 * self._listed
            )
        return [
            Vertex("look-up", _find, self.kind, census, *self.ranges, *values, place=census.place)
            for census in self._censuses
        ]


def _stays_whole(cluster: Cluster, kind: str, sketches: Sequence[Sketch]) -> bool:
    """One small table, which every census searches, takes far fewer tasks than a shuffle."""
    distinct, listed = distinct_count(sketches), sum(sketch.count for sketch in sketches)
    if not all(sketch.exact for sketch in sketches):
        return False
    # Each search hashes a table of strings anew, which pays only against very many tasks.
    if kind not in INTEGERS and (len(sketches) < 32 or distinct * len(sketches) > 4 * listed):
        return False
    memory = min(worker.memory or math.inf for worker in cluster.workers())
    return distinct / listed * sum(sketch.nbytes for sketch in sketches) <= WHOLE_SHARE * memory


def _columns(kind: str, census: Census) -> Columns:
    return as_kind(census.ids, kind), *census.counts


def _owners(kind: str, splitters: Ids, census: Census) -> np.ndarray:
    return bisect(splitters, as_kind(census.ids, kind))


def _merge(combine: np.ufunc, inbox: list[Columns]) -> IdRange:
    ids, rows = factorize(concatenate([table[0] for table in inbox]))
    totals = []
    for column in list(zip(*inbox, strict=True))[1:]:
        counts = np.concatenate(column, dtype=np.promote_types(column[0].dtype, np.int64))
        start = counts.max(initial=0) if combine is np.minimum else 0
        totals.append(np.full(len(ids), start, counts.dtype))
        combine.at(totals[-1], rows, counts)
    return IdRange(ids, tuple(totals), cut(rows, inbox))


def _merge_whole(combine: np.ufunc, kind: str, censuses: list[Census]) -> IdRange:
    merged = _merge(combine, [_columns(kind, census) for census in censuses])
    return IdRange(merged.ids, merged.counts, [])


def _answer(owned: IdRange, values: np.ndarray) -> list[np.ndarray]:
    return [values.take(rows) for rows in owned.rows]


def _find(kind: str, census: Census, whole: IdRange, values: np.ndarray) -> np.ndarray:
    find = np.searchsorted if kind in INTEGERS else search
    return values.take(find(whole.ids, as_kind(census.ids, kind)))


def join(
    wanted: Sequence[Vertex],
    tables: Sequence[Vertex],
    absent: Any,
    nbytes: tuple[int, int],
    share: int,
) -> list[Vertex]:
    """For each column of `wanted` ids, the first value that tables of (ids, values) give for each.

    `nbytes` has the sizes of both sides. They meet by hash, unless the tables are small.
    Values in an Arrow array are null where they are absent.
    """
    if nbytes[1] <= share:
        whole = Vertex("gather", joined, list(tables), place=0.0)
        return [Vertex("match-ids", _match, absent, whole, ids, place=ids.place) for ids in wanted]
    count = owners_for(sum(nbytes), share)
    asking, giving = (
        Shuffle("match-ids", pointwise("place-ids", partial(_hashed, count), side), count, size)
        for side, size in zip((wanted, tables), nbytes, strict=True)
    )
    asked = asking.send(as_table, list(zip(wanted)), list)
    given = giving.send(tuple, list(zip(tables)), joined)
    return asking.reply(
        pointwise("match-ids", partial(_match_each, absent), given, asked), nbytes[0]
    )


def _hashed(count: int, side: Ids | Columns) -> np.ndarray:
    """By the middle bits of the hash: the highest choose the slot in the owner's table."""
    bits = hashes(side[0] if isinstance(side, tuple) else side) >> np.uint64(16)
    return (bits % np.uint64(1 << 24) % np.uint64(count)).astype(np.uint16)


def _match(absent: Any, table: Columns, ids: Ids) -> Any:
    rows = search(table[0], ids)
    if isinstance(table[1], np.ndarray):
        return np.append(table[1], np.array(absent, table[1].dtype)).take(rows)
    return table[1].take(with_nulls(rows, rows >= 0))


def _match_each(absent: Any, table: Columns, inbox: list[Columns]) -> list[np.ndarray]:
    return cut(_match(absent, table, *joined(inbox)), inbox)
