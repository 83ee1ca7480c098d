"""A grid from a file: workers parse the pieces, then route the entries to their blocks."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hama_ops.engines.dag import persist, persist_and_compute
from hama_ops.engines.ingest import ingest
from hama_ops.engines.placement import shrink_for
from hama_ops.engines.stages import pick, pointwise
from hama_ops.engines.vertex import COUNT, Persisted, Vertex
from hama_ops.errors import InputError
from hama_ops.formats import Entries, MatrixFile, Slab
from hama_ops.formats.arrays import to_numpy
from hama_ops.linalg.matrix.arrays import from_entries
from hama_ops.linalg.matrix.blocks import Block, or_none, to_dense
from hama_ops.linalg.matrix.grid import Grid, Labels
from hama_ops.linalg.matrix.layout import BlockLayout, Index, Shape, choose_layout, length, overlaps
from hama_ops.linalg.matrix.numbers import storable
from hama_ops.parallel.column import PartitionedColumn, number_in_order, positions
from hama_ops.parallel.shuffle import as_table, share_bytes
from hama_ops.runtime.cluster import Cluster

Content = Entries | list[Slab]


@dataclass(frozen=True)
class _Facts:
    count: int
    entries: int
    reach: Shape  # the smallest shape that holds the piece
    dtypes: set[np.dtype]
    label_bytes: int = 0


def read_grid(
    cluster: Cluster, file: MatrixFile, block_size: Any = None, partitions: int | None = None
) -> Grid:
    choose_layout((1, 1), True, 0, block_size, partitions)  # refuse bad settings before reading
    contents, facts = ingest(cluster, "read-matrix", file.pieces, _digest, _describe)
    file.check([fact.count for fact in facts])
    reach = tuple(max(sides) for sides in zip(*(fact.reach for fact in facts), strict=True))
    labels = file.row_labels, file.column_labels
    if file.labelled:
        contents, labels = _number_labels(
            cluster, contents, sum(fact.label_bytes for fact in facts)
        )
        reach = tuple(map(len, labels))
    height, width = (*(file.shape or reach), 1)[:2]
    dtypes = [file.dtype] if file.dtype else {d for fact in facts for d in fact.dtypes}
    if {np.dtype(np.int64), np.dtype(np.uint64)} == set(dtypes):  # NumPy would round both
        raise InputError(f"{file.summary}: its parts mix int64 and uint64; write them as one type")
    sparse = file.sparse and len(file.shape or reach) == 2
    entries = sum(fact.entries for fact in facts)
    layout = choose_layout(
        (height, width), sparse, entries, block_size, partitions, shrink_for(cluster)
    )
    grid = Grid(layout, storable(np.result_type(*dtypes or [np.dtype(float)])), sparse)
    grid.labels = labels

    routed = pointwise("route", partial(_route, layout), contents)
    sources: dict[Index, list[Vertex]] = defaultdict(list)
    counts: Counter[Index] = Counter()
    held, targets = persist_and_compute(cluster, routed, pointwise("describe", _counts, routed))
    del contents, routed
    for piece, indices in zip(held, targets, strict=True):
        counts.update(indices)
        for index in indices:
            sources[index].append(pick(piece, index, "route"))
    for index, parts in sorted(sources.items()):
        given = parts, layout.block_shape(index), grid.dtype, sparse
        grid.add(index, "build-block", _build, *given, entries=counts[index])
    return grid.persisted(cluster)


@dataclass(frozen=True)
class _Labelled:
    """A piece's entries, numbered by its own labels."""

    entries: Entries
    labels: Labels

    def __sizeof__(self) -> int:
        arrays = self.entries.rows, self.entries.columns, self.entries.values, *self.labels
        return sum(array.nbytes for array in arrays)


def _digest(content: Content) -> Content | _Labelled:
    if not isinstance(content, Entries) or isinstance(content.rows, np.ndarray):
        return content
    rows, columns = pc.dictionary_encode(content.rows), pc.dictionary_encode(content.columns)
    entries = replace(content, rows=to_numpy(rows.indices), columns=to_numpy(columns.indices))
    return _Labelled(entries, (rows.dictionary, columns.dictionary))


def _number_labels(
    cluster: Cluster, pieces: list[Persisted], nbytes: int
) -> tuple[list[Persisted], Labels]:
    """Labels count in the order in which they first appear. If the rows and the columns have the
    same ones, both take the rows' order, so that the diagonal is where it belongs."""
    if nbytes > share_bytes(cluster):
        return _number_many_labels(cluster, pieces)
    own = pointwise("labels", attrgetter("labels"), pieces)
    numbering = Vertex("number-labels", _numbering, own)
    numbers = [pick(numbering, k + 1, "number-labels") for k in range(len(pieces))]
    renumbered = pointwise("renumber", _renumber, pieces, numbers)
    held, [labels] = persist_and_compute(cluster, renumbered, [pick(numbering, 0, "labels")])
    return held, labels


def _number_many_labels(
    cluster: Cluster, pieces: list[Persisted]
) -> tuple[list[Persisted], Labels]:
    """The same numbers, through the id directory."""
    (rows, down), (columns, across) = (
        number_in_order(cluster, pointwise("labels", partial(_side, axis), pieces))
        for axis in (0, 1)
    )
    if len(rows) == len(columns):
        found = rows.find(columns)
        held, missing = persist_and_compute(cluster, found, pointwise(COUNT, _has_missing, found))
        if not any(missing):
            across = PartitionedColumn(cluster, held, columns.splits, 8 * len(rows)).at(across)
            columns = rows
    numbers = pointwise("renumber", as_table, down, across)
    renumbered = persist(cluster, pointwise("renumber", _renumber, pieces, numbers))
    return renumbered, (rows.gathered_if_small(), columns.gathered_if_small())


def _side(axis: int, piece: _Labelled) -> pa.Array:
    return piece.labels[axis]


def _has_missing(found: np.ndarray) -> bool:
    return bool((found < 0).any())


def _numbering(pieces: list[Labels]) -> list[Any]:
    """All the labels, then for each piece the numbers of its own."""
    sides = [pc.dictionary_encode(pa.chunked_array(side)) for side in zip(*pieces, strict=True)]
    rows, columns = (side.combine_chunks() for side in sides)
    labels = rows.dictionary, columns.dictionary
    numbers = [to_numpy(rows.indices), to_numpy(columns.indices)]
    if len(labels[0]) == len(labels[1]) and ((order := positions(*labels[::-1])) >= 0).all():
        labels, numbers[1] = (labels[0], labels[0]), order[numbers[1]]
    ends = np.cumsum([list(map(len, piece)) for piece in pieces], axis=0).T
    return [labels, *zip(*map(np.split, numbers, ends), strict=True)]


def _renumber(piece: _Labelled, numbers: tuple[np.ndarray, np.ndarray]) -> Entries:
    entries = piece.entries
    return replace(entries, rows=numbers[0][entries.rows], columns=numbers[1][entries.columns])


def _describe(content: Content | _Labelled) -> _Facts:
    if isinstance(content, _Labelled):
        return replace(
            _describe(content.entries), label_bytes=sum(c.nbytes for c in content.labels)
        )
    if isinstance(content, Entries):
        reach = int(content.rows.max(initial=-1)) + 1, int(content.columns.max(initial=-1)) + 1
        dtypes = {content.values.dtype} if len(content.values) else set()
        return _Facts(content.count, len(content.values), reach, dtypes)
    return _Facts(sum(slab.count for slab in content), 0, (0, 0), {s.values.dtype for s in content})


def _route(layout: BlockLayout, content: Content) -> dict[Index, Any]:
    if isinstance(content, Entries):
        return _route_entries(layout, content)
    parts: dict[Index, list[tuple[np.ndarray, slice, slice]]] = defaultdict(list)
    for slab in content:
        height, width = slab.values.shape
        across = list(overlaps(layout.columns, slice(slab.column, slab.column + width)))
        for i, rows, top in overlaps(layout.rows, slice(slab.row, slab.row + height)):
            for j, columns, left in across:
                values = slab.values[top : top + length(rows), left : left + length(columns)]
                parts[i, j].append((values, rows, columns))
    return dict(parts)


def _counts(routed: dict[Index, Any]) -> dict[Index, int]:
    """The entries for each block, by which a sparse one is priced."""
    return {index: part.count if isinstance(part, Entries) else 0 for index, part in routed.items()}


def _route_entries(layout: BlockLayout, entries: Entries) -> dict[Index, Entries]:
    routed = {}
    for (i, j), chosen in layout.locate(entries.rows, entries.columns):
        rows = (entries.rows[chosen] - layout.rows[i]).astype(np.int32)
        columns = (entries.columns[chosen] - layout.columns[j]).astype(np.int32)
        routed[i, j] = Entries(rows, columns, entries.values[chosen], len(chosen))
    return routed


def _build(parts: list[Any], shape: Shape, dtype: np.dtype, sparse: bool) -> Block:
    if isinstance(parts[0], Entries):
        rows, columns, values = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("rows", "columns", "values")
        )
        block = from_entries(rows, columns, values, shape, dtype)
        return or_none(block if sparse else to_dense(block))
    block = np.zeros(shape, dtype)
    for part in parts:
        for values, rows, columns in part:
            block[rows, columns] = values
    return or_none(block)
