"""A matrix as a table, and its rows and columns by label."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from hama_ops.engines.dag import persist
from hama_ops.engines.stages import pointwise
from hama_ops.engines.vertex import Vertex
from hama_ops.errors import InputError
from hama_ops.formats.writers import column_names, dense_table, entry_table
from hama_ops.linalg.matrix.blocks import Block, Part, assemble_or_zeros, best_first
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.handle import Handle
from hama_ops.linalg.matrix.labels import NOUNS
from hama_ops.linalg.matrix.layout import Shape, even_splits
from hama_ops.parallel.column import PartitionedColumn, gathered, positions
from hama_ops.parallel.exports import Exports
from hama_ops.parallel.ids import as_ids, to_arrow
from hama_ops.parallel.locating import Locator, NotFound, is_all, is_several, listed
from hama_ops.parallel.output import write_tables
from hama_ops.parallel.shuffle import Columns, owners_for, share_bytes


class Tabular(Handle, Exports):
    """As a table, a sparse matrix is its entries: `row`, `column` and `value`. A dense one has its
    own columns, after `id` if its rows have labels. Labels stand in place of positions."""

    @property
    def loc(self) -> Locator:
        """Select by label, as `A[...]` does by position: `A.loc[rows]` or `A.loc[rows, columns]`.

        Each is one label, a list of labels, or `:` for all. A side without labels goes by position.
        Two lists give a sub-matrix, in their order, with each label once.

        Raises
        ------
        InputError
            If a label is not there. It is also a `KeyError`.

        Examples
        --------
        >>> A = ws.matrix([[1, 2], [3, 4]]).with_labels(["a", "b"], ["x", "y"])
        >>> A.loc["b", "x"]
        np.int64(3)
        >>> A.loc[["b"]].to_arrow().to_pylist()
        [{'id': 'b', 'x': 3, 'y': 4}]
        """
        return Locator(self._locate)

    def _locate(self: Any, key: Any) -> Any:
        keys = key if isinstance(key, tuple) else (key,)
        if len(keys) > self.ndim:
            raise InputError("loc takes rows, or rows and columns: give several labels as a list")
        chosen = [_positions(self.grid, axis, each) for axis, each in enumerate(keys)]
        crossed = sum(isinstance(each, np.ndarray) for each in chosen) == 2
        return self[np.ix_(*chosen) if crossed else tuple(chosen)]

    def _write(self, path: str) -> None:
        if self.grid.ranked and any(names is not None for names in self.grid.labels):
            write_tables(self.context.cluster, path, self._arrow_tables())  # the workers sort
        else:
            super()._write(path)

    def _arrow_tables(self) -> Sequence[Vertex]:
        grid, cluster = self.persist().grid, self.context.cluster
        label_bytes = sum(side.nbytes / len(side) for side in grid.labels if side)
        tables = self._tables(grid, _runs(grid, share_bytes(cluster) / 2, label_bytes))
        return persist(cluster, tables)  # together, since they fetch their labels in one shuffle

    def _any_table(self) -> Vertex:
        return self._tables(self.grid, [slice(0, 0)])[0]

    def _tables(self, grid: Grid, runs: Sequence[slice]) -> list[Vertex]:
        cluster, (rows, columns) = self.context.cluster, grid.labels
        panels = [_panel(grid, run) for run in runs]

        def named(labels: Any, places: Sequence[Vertex]) -> Sequence[Vertex]:
            return places if labels is None else PartitionedColumn.of(cluster, labels).at(places)

        if grid.sparse:
            entries = [
                Vertex("to-table", entries_of, grid.ranked, run.start, panel, place=panel.place)
                for run, panel in zip(runs, panels, strict=True)
            ]
            i, j, values = (pointwise("to-table", itemgetter(k), entries) for k in range(3))
            return pointwise("to-table", _entry_table, named(rows, i), named(columns, j), values)
        names = column_names(self.shape, gathered(columns))
        spans = [
            Vertex("to-table", np.arange, run.start, run.stop, place=panel.place)
            for run, panel in zip(runs, panels, strict=True)
        ]
        ids = [] if rows is None else [named(rows, spans)]
        return pointwise("to-table", partial(_dense_table, names), panels, *ids)


def _positions(grid: Grid, axis: int, key: Any) -> Any:
    if is_all(key):
        return key
    given = listed(key)
    labels = grid.labels[axis]
    if labels is None:
        size = grid.shape[axis]
        whole = (
            k if isinstance(k, int | np.integer) and type(k) is not bool else -1 for k in given
        )
        found = np.array([k if 0 <= k < size else -1 for k in whole], int)
    else:
        found = positions(to_arrow(as_ids(given, "the list of labels")), labels)
    if (found < 0).any():
        raise NotFound(f"the matrix has no {NOUNS[axis]} {given[found.argmin()]!r}")
    return found[np.sort(np.unique(found, return_index=True)[1])] if is_several(key) else found[0]


def _runs(grid: Grid, share: float, label_bytes: float) -> list[slice]:
    """Ranges of rows whose tables are small, each within a row of blocks."""
    runs, width = [], grid.shape[1]
    for top, bottom in pairwise(grid.layout.rows):
        if grid.sparse:
            entries = grid.window(slice(top, bottom), slice(0, width))[1]
            nbytes = entries * (16 + grid.dtype.itemsize + label_bytes)
        else:
            nbytes = (bottom - top) * (width * grid.dtype.itemsize + label_bytes)
        splits = even_splits(bottom - top, owners_for(nbytes, share))
        runs += [slice(top + start, top + stop) for start, stop in pairwise(splits)]
    return runs


def _panel(grid: Grid, rows: slice) -> Vertex:
    parts: list[Part] = grid.window(rows, slice(0, grid.shape[1]))[0]
    shape: Shape = rows.stop - rows.start, grid.shape[1]
    place = parts[0][0].place if parts else rows.start / max(1, grid.shape[0])
    return Vertex("to-table", assemble_or_zeros, parts, shape, grid.dtype, grid.sparse, place=place)


def entries_of(ranked: bool, first: int, panel: Block) -> Columns:
    """The rows, from `first` on, the columns and the values of a sparse panel."""
    entries = (best_first(panel) if ranked else panel).tocoo()
    return entries.row.astype(np.int64) + first, entries.col.astype(np.int64), entries.data


def _entry_table(rows: Any, columns: Any, values: np.ndarray) -> pa.Table:
    return entry_table(to_arrow(rows), to_arrow(columns), values)


def _dense_table(names: list[str], panel: np.ndarray, ids: Any = None) -> pa.Table:
    return dense_table(panel, names, None if ids is None else to_arrow(ids))
