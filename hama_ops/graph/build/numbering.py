"""Gives each vertex a number, and each partition a range of the numbers.

In a graph with hubs, the vertices are dealt out by falling in-degree, so that partitions get equal
shares of edges, vertices and traffic. Within a partition they go by falling out-degree, so that the
values read most often share cache lines. A graph without hubs gains nothing from that, and keeps
the order of its ids, which often has locality.

No step sorts all the vertices. They queue by a class, and within it by id, so a histogram of the
classes in each range of the directory tells every vertex its place, and with that its partition.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from hama_ops.engines.dag import fuse, persist_and_compute
from hama_ops.engines.stages import pick, pointwise
from hama_ops.engines.vertex import COUNT, Vertex
from hama_ops.errors import InputError
from hama_ops.graph.part import Part, tally
from hama_ops.kernels.intrinsics import empty
from hama_ops.kernels.jit import jit
from hama_ops.parallel.directory import Directory, IdRange
from hama_ops.parallel.ids import Ids, factorize, inverse, take
from hama_ops.parallel.shuffle import Columns, Shuffle, cut, joined
from hama_ops.runtime.cluster import Cluster

MAX_VERTICES = 2**32 - 1
HUB_FACTOR = 16  # a hub has this many times the mean degree
HUB_SHARE = 0.01  # of the ends of all edges; hubs that hold less do not decide the order
FEW_HUBS, RARE_HUBS = 16, 1 / 5000  # a road-like graph may have so many, or such a share
KEY_CLASSES = 1 << 14

Histogram = tuple[np.ndarray, np.ndarray]  # rising classes, and the weight of each


@dataclass(frozen=True)
class Degrees:
    """What the driver knows of a range of the directory. Degrees include repeated edges."""

    count: int
    id_bytes: int
    incoming: Histogram  # by the negated degree, so that the highest comes first
    total: Histogram

    @classmethod
    def of(cls, owned: IdRange) -> Degrees:
        outgoing, incoming = owned.counts
        histograms = _histogram(-incoming), _histogram(outgoing + incoming)
        return cls(len(owned.ids), owned.ids.nbytes, *histograms)


class Numbering:
    """The ways to number the vertices of a directory. Each gives `Numbered`."""

    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        ranges: list[Degrees] = directory.summaries
        self._starts = [0, *accumulate(owned.count for owned in ranges)]
        self.vertices, self.id_bytes = self._starts[-1], sum(owned.id_bytes for owned in ranges)
        if self.vertices > MAX_VERTICES:
            raise InputError(f"a graph can have at most {MAX_VERTICES:,} vertices")
        degrees, counts = joined([owned.total for owned in ranges])
        ends = degrees * counts
        hubs = degrees * float(self.vertices) >= HUB_FACTOR * ends.sum()
        self.has_hubs = bool(ends[hubs].sum() > HUB_SHARE * ends.sum())
        self.power_law = bool(counts[hubs].sum() > max(FEW_HUBS, self.vertices * RARE_HUBS))
        self._incoming = [owned.incoming for owned in ranges]
        self.most_incoming = -int(joined(self._incoming)[0].min(initial=0))
        self._work = [int((1 - classes) @ counts) for classes, counts in self._incoming]

    def by_degree_or_id(self, count: int) -> Numbered:
        if self.has_hubs:
            return self._number(count, _deal, _queue_starts(self._incoming), _by_degree)
        before = [0, *accumulate(self._work)]
        ends = _balance(before[-1], count, np.array(before[1:-1], np.int64).clip(1)).tolist()
        reach = [range(first, last + 1) for first, last in pairwise([0, *ends, count - 1])]
        balance = partial(_balance_ids, before[-1])
        return self._number(count, balance, before[:-1], _by_id, reach=reach)

    def by_key(self, cluster: Cluster, keys: Sequence[Vertex], count: int) -> Numbered:
        """`keys` has a number from 0 to 1 for each id of each range."""
        histograms = pointwise(COUNT, _key_histogram, self._directory.ranges, keys)
        held, found = persist_and_compute(cluster, keys, histograms)
        balance = partial(_balance_keys, sum(self._work))
        return self._number(count, balance, _queue_starts(found), _by_key, held)

    def _number(
        self,
        count: int,
        assign: Callable,
        starts: Sequence,
        sort_key: Callable,
        *more: Sequence,
        reach: Sequence[range] = (),
    ) -> Numbered:
        sources = list(zip(self._directory.ranges, *more, strict=True))
        owners = [
            Vertex("place-vertices", assign, count, start, *source, place=source[0].place)
            for start, source in zip(starts, sources, strict=True)
        ]
        shuffle = Shuffle("number", owners, count, self.id_bytes + 12 * self.vertices, reach)
        given = [(first, *source) for first, source in zip(self._starts, sources, strict=False)]
        rows = shuffle.send(partial(_vertices, sort_key), given, _arrange)
        sizes = [Vertex(COUNT, _sizes, count, each, place=each.place) for each in owners]
        splits = Vertex("number", _splits, sizes, place=0.0)
        answers = [
            Vertex("number", _numbers, own, splits, index, place=own.place)
            for index, own in enumerate(rows)
        ]
        numbers = shuffle.reply(answers, 4 * self.vertices)
        if len(sources) == 1 < count:  # one worker has all the ids, so they are few
            results = fuse(Vertex("number", list, [splits, *numbers, *rows], place=0.0))
            splits, numbers[0], *rows = (pick(results, k, "number") for k in range(2 + count))
        return Numbered(rows, splits, self._directory.look_up(numbers), shuffle, self._starts)


@dataclass(frozen=True)
class Numbered:
    rows: list[Vertex]  # the `NumberedRows` of each partition
    splits: Vertex
    numbers: list[Vertex]  # of the ids of each census
    shuffle: Shuffle
    starts: list[int]  # of the directory's ranges

    def to_ranges(self, parts: Sequence[Vertex], values: Sequence[Vertex]) -> list[Vertex]:
        """From a value for each row of each `Part`, one for each id of each range."""
        answers = []
        for index, (part, own) in enumerate(zip(parts, values, strict=True)):
            cuts = [self.starts[sender] for sender in self.shuffle.senders(index)[1:]]
            answers.append(Vertex("number", _by_range, cuts, part, own, place=part.place))
        return self.shuffle.reply(answers, 8 * self.starts[-1])


@dataclass(frozen=True)
class NumberedRows:
    """A partition's vertices, as its `Part` will have them."""

    ids: Ids
    order: np.ndarray
    rows: list[np.ndarray]  # of the vertices that each range sent

    def __sizeof__(self) -> int:
        return self.ids.nbytes + 2 * self.order.nbytes


def _histogram(classes: np.ndarray, weights: np.ndarray | None = None) -> Histogram:
    if len(classes) and np.ptp(classes) < len(classes):
        sums = np.bincount(classes - (least := classes.min()), weights)
        return np.flatnonzero(sums) + least, sums[sums > 0].astype(np.int64)
    distinct, codes = factorize(classes)
    return distinct, np.bincount(codes, weights).astype(np.int64)


def _queue_starts(histograms: list[Histogram]) -> list[np.ndarray]:
    """For each class of each range, the weight of all that queues before it."""
    classes, weights = joined(histograms)
    order = np.argsort(classes, kind="stable")
    return cut((np.cumsum(weights[order]) - weights[order])[inverse(order)], histograms)


@jit
def _queue(codes: np.ndarray, weights: np.ndarray, cursors: np.ndarray) -> np.ndarray:
    """The weight of the queue up to and with each vertex."""
    reached = empty(len(codes), np.int64)
    for index, code in enumerate(codes):
        cursors[code] += weights[index]
        reached[index] = cursors[code]
    return reached


def _deal(count: int, starts: np.ndarray, owned: IdRange) -> np.ndarray:
    _, codes = factorize(-owned.counts[1])
    # Back and forth, so that no partition always gets the heavier vertex of a round.
    turn = (_queue(codes, np.ones(len(codes), np.int64), starts.copy()) - 1) % (2 * count)
    return np.minimum(turn, 2 * count - 1 - turn).astype(np.uint16)


def _work(owned: IdRange) -> np.ndarray:
    return owned.counts[1] + 1


def _balance(total: int, count: int, reached: np.ndarray) -> np.ndarray:
    """Cut the queue into runs of equal work."""
    return ((reached * count - 1) // max(total, 1)).astype(np.uint16)


def _balance_ids(total: int, count: int, start: int, owned: IdRange) -> np.ndarray:
    return _balance(total, count, start + np.cumsum(_work(owned)))


def _key_classes(keys: np.ndarray) -> np.ndarray:
    return (keys * KEY_CLASSES).astype(np.int64)


def _key_histogram(owned: IdRange, keys: np.ndarray) -> Histogram:
    return _histogram(_key_classes(keys), _work(owned))


def _balance_keys(
    total: int, count: int, starts: np.ndarray, owned: IdRange, keys: np.ndarray
) -> np.ndarray:
    _, codes = factorize(_key_classes(keys))
    return _balance(total, count, _queue(codes, _work(owned), starts.copy()))


def _by_id(_: IdRange) -> Columns:
    return ()


def _by_degree(owned: IdRange) -> Columns:
    outgoing, incoming = (np.minimum(degree, 2**31 - 1) for degree in owned.counts)
    return (-(outgoing << 32 | incoming),)


def _by_key(_: IdRange, keys: np.ndarray) -> Columns:
    return (keys,)


def _vertices(sort_key: Callable, first: int, owned: IdRange, *more: np.ndarray) -> Columns:
    order = np.arange(first, first + len(owned.ids), dtype=np.uint32)
    return owned.ids, order, *sort_key(owned, *more)


def _arrange(inbox: list[Columns]) -> NumberedRows:
    """The vertices arrive by rising id, which settles ties."""
    ids, order, *keys = joined(inbox)
    if not keys:
        return NumberedRows(ids, order, cut(np.arange(len(order), dtype=np.uint32), inbox))
    rows = np.argsort(keys[0], kind="stable")
    return NumberedRows(take(ids, rows), order[rows], cut(inverse(rows), inbox))


def _sizes(count: int, owners: np.ndarray) -> np.ndarray:
    return tally(owners, count)


def _splits(sizes: list[np.ndarray]) -> tuple[int, ...]:
    return 0, *np.cumsum(np.sum(sizes, axis=0)).tolist()


def _numbers(own: NumberedRows, splits: tuple[int, ...], index: int) -> list[np.ndarray]:
    return [rows + np.uint32(splits[index]) for rows in own.rows]


def _by_range(cuts: list[int], part: Part, values: np.ndarray) -> list[np.ndarray]:
    rows = np.argsort(part.order)
    return np.split(values[rows], np.searchsorted(part.order[rows], cuts))
