"""A grid from a file or a frame: workers parse the pieces, then route entries to their blocks."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from hama_ops.engines.context import Context
from hama_ops.engines.dag import persist_and_compute
from hama_ops.engines.ingest import ingest
from hama_ops.engines.placement import shrink_for
from hama_ops.engines.stages import pick, pointwise
from hama_ops.engines.vertex import Persisted, Vertex
from hama_ops.errors import InputError
from hama_ops.formats import Entries, MatrixFile, Rows, Slab, open_matrix
from hama_ops.formats.bad_rows import NONE, BadRows
from hama_ops.formats.dense import DenseTable
from hama_ops.formats.frames import open_frame
from hama_ops.formats.sources import is_paths
from hama_ops.formats.tables import lineage_of
from hama_ops.kernels.repeats import combined, run_starts
from hama_ops.linalg.matrix.arrays import as_array, from_array, from_entries
from hama_ops.linalg.matrix.blocks import Block, or_none, to_dense
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.labels import is_pandas, pandas_labels
from hama_ops.linalg.matrix.layout import BlockLayout, Index, Shape, choose_layout, length, overlaps
from hama_ops.linalg.matrix.numbers import storable
from hama_ops.linalg.matrix.read_labels import Labelled, LabelRun, number_labels, row_labels
from hama_ops.runtime.cluster import Cluster
from hama_ops.storage import Lineage

Content = Entries | Rows | list[Slab]


class Read(NamedTuple):
    grid: Grid
    ndim: int
    report: dict[str, Any]  # for the lineage


@dataclass(frozen=True)
class _Facts:
    count: int
    entries: int
    reach: Shape  # the smallest shape that holds the piece
    dtypes: set[np.dtype]
    bad: BadRows = NONE
    labels: tuple[LabelRun, ...] = ()  # of its rows, and of its columns if it holds entries


def read_table(
    context: Context, value: Any, block_size: Any, partitions: int | None, options: dict[str, Any]
) -> tuple[Grid, int, Lineage]:
    """From paths or a frame. The columns of pandas keep their names and their axis."""
    cluster = context.cluster
    file = open_matrix(value if is_paths(value) else open_frame(value, cluster), **options)
    if not (file.dense and is_pandas(value) and not file.dense.length):
        grid, ndim, report = read_grid(cluster, file, block_size, partitions)
        return grid, ndim, lineage_of(value, "matrix", report)
    values = value.iloc[:, file.dense.places]
    # NumPy makes objects of nullable and Arrow columns. For the others it is the faster way.
    if file.dense.skip or any(d.kind == "O" or hasattr(d, "numpy_dtype") for d in values.dtypes):
        grid, _, report = read_grid(cluster, file, block_size, partitions)
    else:
        array, report = as_array(values), {}
        layout = choose_layout(
            array.shape, False, array.size, block_size, partitions, context.shrink
        )
        grid = from_array(cluster, array, layout)
        if file.dense.label is not None:
            only_labels = partial(file.dense.pieces, values=False)
            read = ingest(cluster, "read-labels", only_labels, _digest, _describe)
            grid.labels = _settle(cluster, file.dense, *read)[1], None
    vector = values.shape[1] == 1 < value.shape[1]
    grid.labels = grid.labels[0], None if vector else pandas_labels(values)[1]
    return grid, 1 if vector else 2, lineage_of(value, "matrix", report)


def read_grid(
    cluster: Cluster, file: MatrixFile, block_size: Any = None, partitions: int | None = None
) -> Read:
    choose_layout((1, 1), True, 0, block_size, partitions)  # refuse bad settings before reading
    contents, facts = ingest(cluster, "read-matrix", file.pieces, _digest, _describe)
    reach = tuple(max(sides) for sides in zip(*(fact.reach for fact in facts), strict=True))
    labels: Any = None, None
    if file.dense:
        file, rows = _settle(cluster, file.dense, contents, facts)
        labels = rows, file.column_labels
    report = file.report([fact.count for fact in facts], [fact.bad for fact in facts])
    if file.sparse and file.labelled:
        contents, labels = number_labels(cluster, contents, [fact.labels for fact in facts])
        reach = tuple(map(len, labels))
    height, width = (*(file.shape or reach), 1)[:2]
    sparse = file.sparse and len(file.shape or reach) == 2
    entries = sum(fact.entries for fact in facts)
    layout = choose_layout(
        (height, width), sparse, entries, block_size, partitions, shrink_for(cluster)
    )
    grid = Grid(layout, _dtype(file, facts), sparse, labels=labels)

    tops = [0, *accumulate(fact.reach[0] for fact in facts)]
    routed = [
        Vertex("route", _route, layout, top, content, place=content.place)
        for top, content in zip(tops, contents, strict=False)
    ]
    sources: dict[Index, list[Vertex]] = defaultdict(list)
    counts: Counter[Index] = Counter()
    held, targets = persist_and_compute(cluster, routed, pointwise("describe", _counts, routed))
    del contents, routed
    for piece, indices in zip(held, targets, strict=True):
        counts.update(indices)
        for index in indices:
            sources[index].append(pick(piece, index, "route"))
    for index, parts in sorted(sources.items()):
        given = parts, layout.block_shape(index), grid.dtype, sparse, file.repeats
        grid.add(index, "build-block", _build, *given, entries=counts[index])
    return Read(grid.persisted(cluster), len(file.shape or reach), report)


def _settle(
    cluster: Cluster, table: DenseTable, contents: list[Persisted], facts: list[_Facts]
) -> tuple[MatrixFile, Any]:
    """The file with its shape, and the labels of its rows."""
    height, labels, found = sum(fact.reach[0] for fact in facts), None, None
    if all(fact.labels for fact in facts):
        labels, found = row_labels(cluster, contents, [fact.labels[0] for fact in facts])
    file = table.settle(height, found)
    return file, labels if file.labelled else None


def _dtype(file: MatrixFile, facts: list[_Facts]) -> np.dtype:
    dtypes = [file.dtype] if file.dtype else {d for fact in facts for d in fact.dtypes}
    if {np.dtype(np.int64), np.dtype(np.uint64)} == set(dtypes):  # NumPy would round both
        raise InputError(f"{file.summary}: its parts mix int64 and uint64; write them as one type")
    dtype = storable(np.result_type(*dtypes or [np.dtype(float)]))
    if dtype.kind == "c" and file.repeats in ("max", "min"):
        raise InputError(f"{file.summary}: complex values have no {file.repeats}")
    if dtype.kind == "b" and file.repeats == "sum":
        return np.dtype(np.int64)
    return np.dtype(float) if file.repeats == "mean" and dtype.kind in "biu" else dtype


def _digest(content: Content) -> Content | Labelled:
    labelled = isinstance(content, Entries) and not isinstance(content.rows, np.ndarray)
    return Labelled.of(content) if labelled else content  # type: ignore[arg-type]


def _describe(content: Content | Labelled) -> _Facts:
    if isinstance(content, Labelled):
        return replace(_describe(content.entries), labels=tuple(map(LabelRun.of, content.labels)))
    if isinstance(content, list):
        dtypes = {slab.values.dtype for slab in content}
        return _Facts(sum(slab.count for slab in content), 0, (0, 0), dtypes)
    dtypes = {content.values.dtype} if content.values.size else set()
    if isinstance(content, Rows):
        labels = () if content.labels is None else (LabelRun.of(content.labels),)
        return _Facts(content.count, 0, (len(content.values), 0), dtypes, content.bad, labels)
    rows, columns = (
        int(side.max()) + 1 if len(side) else 0 for side in (content.rows, content.columns)
    )
    return _Facts(content.count, len(content.values), (rows, columns), dtypes, content.bad)


def _route(layout: BlockLayout, top: int, content: Content) -> dict[Index, Any]:
    """`top` is where a piece of `Rows` starts."""
    if isinstance(content, Rows):
        content = [Slab(content.values, content.count, top, 0)] if content.values.size else []
    if isinstance(content, Entries):
        return _route_entries(layout, content)
    parts: dict[Index, list[tuple[np.ndarray, slice, slice]]] = defaultdict(list)
    for slab in content:
        height, width = slab.values.shape
        across = list(overlaps(layout.columns, slice(slab.column, slab.column + width)))
        for i, rows, first in overlaps(layout.rows, slice(slab.row, slab.row + height)):
            for j, columns, left in across:
                values = slab.values[first : first + length(rows), left : left + length(columns)]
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


def _build(
    parts: list[Any], shape: Shape, dtype: np.dtype, sparse: bool, repeats: str | None
) -> Block:
    if isinstance(parts[0], Entries):
        rows, columns, values = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("rows", "columns", "values")
        )
        if repeats not in (None, "sum"):  # which SciPy does
            keys = rows.astype(np.int64) * shape[1] + columns
            order = np.argsort(keys, stable=True)
            starts = run_starts(keys[order])
            rows, columns = rows[order[starts]], columns[order[starts]]
            values = combined(repeats, values[order], starts)
        block = from_entries(rows, columns, values, shape, dtype)
        return or_none(block if sparse else to_dense(block))
    block = np.zeros(shape, dtype)
    for part in parts:
        for values, rows, columns in part:
            block[rows, columns] = values
    return or_none(block)
