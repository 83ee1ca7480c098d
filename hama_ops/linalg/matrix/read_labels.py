"""The labels of a matrix that is being read. They come to the driver only if they are few."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from hama_ops.engines.dag import persist, persist_and_compute
from hama_ops.engines.stages import pick, pointwise
from hama_ops.engines.vertex import COUNT, Persisted, Vertex
from hama_ops.formats import Entries, Rows
from hama_ops.formats.dense import LabelFacts
from hama_ops.formats.id_kinds import plain
from hama_ops.linalg.matrix.grid import Labels
from hama_ops.parallel.column import PartitionedColumn, number_in_order
from hama_ops.parallel.directory import Census, Directory, IdRange, Sketch
from hama_ops.parallel.ids import (
    as_kind,
    common_kind,
    concatenate,
    first_appearances,
    kind_of,
    search,
    take,
    to_arrow,
)
from hama_ops.parallel.shuffle import as_table, cut, share_bytes
from hama_ops.runtime.cluster import Cluster


@dataclass(frozen=True)
class LabelRun:
    """What the driver knows of a piece's labels."""

    kind: str
    count: int
    nbytes: int
    last: Any
    consecutive: bool

    @classmethod
    def of(cls, labels: pa.Array) -> LabelRun:
        ids, last = plain(labels), labels[-1].as_py() if len(labels) else None
        consecutive = isinstance(ids, np.ndarray) and bool((np.diff(ids) == 1).all())
        return cls(kind_of(ids), len(ids), labels.nbytes, last, consecutive)


def row_labels(
    cluster: Cluster, pieces: Sequence[Persisted], runs: Sequence[LabelRun]
) -> tuple[Any, LabelFacts]:
    """Those of a dense table, from its pieces of `Rows`."""
    kind, splits = (
        common_kind(run.kind for run in runs),
        [0, *accumulate(run.count for run in runs)],
    )
    own = pointwise("labels", partial(_of_rows, kind), pieces)
    column = PartitionedColumn(cluster, own, splits, sum(run.nbytes for run in runs))
    if (labels := column.gathered_if_small()) is not column:
        distinct = len(first_appearances(labels)[0])
    else:
        censuses = pointwise("labels", _census, column.pieces)
        held, sketches = persist_and_compute(
            cluster, censuses, pointwise(COUNT, Sketch.of, censuses)
        )
        distinct = sum(Directory(cluster, held, sketches, _count).summaries)
    filled = [(run, stop) for run, stop in zip(runs, splits[1:], strict=True) if run.count]
    firsts = {run.last + 1 - stop if run.consecutive else None for run, stop in filled}
    last = filled[-1][0].last if filled else None
    return labels, LabelFacts(distinct == splits[-1], firsts in ({0}, {1}), last)


def _of_rows(kind: str, rows: Rows) -> pa.Array:
    return to_arrow(as_kind(rows.labels, kind))


def _census(labels: pa.Array) -> Census:
    return Census(labels, ())


def _count(owned: IdRange) -> int:
    return len(owned.ids)


@dataclass(frozen=True)
class Labelled:
    """A piece's entries, numbered by its own labels."""

    entries: Entries
    labels: Labels

    @classmethod
    def of(cls, entries: Entries) -> Labelled:
        (rows, down), (columns, across) = map(_distinct, (entries.rows, entries.columns))
        return cls(replace(entries, rows=down, columns=across), (rows, columns))

    def __sizeof__(self) -> int:
        arrays = self.entries.rows, self.entries.columns, self.entries.values, *self.labels
        return sum(array.nbytes for array in arrays)


def _distinct(labels: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """As they first appear, and the number of each."""
    firsts, numbers = first_appearances(labels)
    return take(labels, firsts), numbers


def number_labels(
    cluster: Cluster, pieces: list[Persisted], runs: Sequence[Sequence[LabelRun]]
) -> tuple[list[Persisted], Labels]:
    """Labels count in the order in which they first appear. If the rows and the columns have the
    same ones, both take the rows' order, so that the diagonal is where it belongs."""
    kinds = [common_kind(run.kind for run in side) for side in zip(*runs, strict=True)]
    if sum(run.nbytes for both in runs for run in both) > share_bytes(cluster):
        return _number_many_labels(cluster, pieces, kinds)
    own = pointwise("labels", attrgetter("labels"), pieces)
    numbering = Vertex("number-labels", _numbering, kinds, own)
    numbers = [pick(numbering, k + 1, "number-labels") for k in range(len(pieces))]
    renumbered = pointwise("renumber", _renumber, pieces, numbers)
    held, [labels] = persist_and_compute(cluster, renumbered, [pick(numbering, 0, "labels")])
    return held, labels


def _number_many_labels(
    cluster: Cluster, pieces: list[Persisted], kinds: list[str]
) -> tuple[list[Persisted], Labels]:
    """The same numbers, through the id directory."""
    (rows, down), (columns, across) = (
        number_in_order(cluster, pointwise("labels", partial(_side, axis, kind), pieces))
        for axis, kind in enumerate(kinds)
    )
    if len(rows) == len(columns) and kinds[0] == kinds[1]:
        found = rows.find(columns)
        held, missing = persist_and_compute(cluster, found, pointwise(COUNT, _has_missing, found))
        if not any(missing):
            across = PartitionedColumn(cluster, held, columns.splits, 8 * len(rows)).at(across)
            columns = rows
    numbers = pointwise("renumber", as_table, down, across)
    renumbered = persist(cluster, pointwise("renumber", _renumber, pieces, numbers))
    return renumbered, (rows.gathered_if_small(), columns.gathered_if_small())


def _side(axis: int, kind: str, piece: Labelled) -> pa.Array:
    return to_arrow(as_kind(piece.labels[axis], kind))


def _has_missing(found: np.ndarray) -> bool:
    return bool((found < 0).any())


def _numbering(kinds: list[str], pieces: list[Labels]) -> list[Any]:
    """All the labels, then for each piece the numbers of its own."""
    sides = list(zip(*pieces, strict=True))
    (rows, down), (columns, across) = (
        _distinct(to_arrow(concatenate([as_kind(own, kind) for own in side])))
        for kind, side in zip(kinds, sides, strict=True)
    )
    if len(rows) == len(columns) and ((order := search(rows, columns)) >= 0).all():
        columns, across = rows, order[across]
    numbers = (cut(n, list(zip(side))) for n, side in zip((down, across), sides, strict=True))
    return [(rows, columns), *zip(*numbers, strict=True)]


def _renumber(piece: Labelled, numbers: tuple[np.ndarray, np.ndarray]) -> Entries:
    entries = piece.entries
    return replace(entries, rows=numbers[0][entries.rows], columns=numbers[1][entries.columns])
