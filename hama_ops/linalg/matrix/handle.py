"""What a Matrix is apart from its algebra: a grid on a cluster, and the ways to run it."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.context import Context
from hama_ops.engines.dry_run import preparing
from hama_ops.engines.explain import Plan
from hama_ops.engines.fingerprint import digest
from hama_ops.engines.origin import derived
from hama_ops.errors import whole_number
from hama_ops.formats import check_output, write_matrix
from hama_ops.linalg.matrix import arrays, display
from hama_ops.linalg.matrix.blocks import to_sparse
from hama_ops.linalg.matrix.grid import Grid, Labels
from hama_ops.linalg.matrix.indexing import select
from hama_ops.linalg.matrix.stored import save_grid
from hama_ops.parallel.column import gathered
from hama_ops.storage import Lineage, Version

T = TypeVar("T")


class Handle:
    def __init__(self, context: Context, grid: Grid, ndim: int, lineage: Lineage) -> None:
        self.context = context
        self.grid = grid  # a vector is one column
        self.ndim = ndim
        self.lineage = lineage
        self._cache: dict[Any, Any] = {}

    @property
    def shape(self) -> tuple[int, ...]:
        return self.grid.shape[: self.ndim]

    @property
    def dtype(self) -> np.dtype:
        return self.grid.dtype

    @property
    def sparse(self) -> bool:
        return self.grid.sparse

    @property
    def partitions(self) -> int:
        """Rows of blocks, which are a solver's partitions."""
        return self.grid.layout.counts[0]

    @property
    def nnz(self) -> int:
        """Stored entries: all, of a dense matrix. A lazy sparse one is computed to count them."""
        if not self.sparse:
            return self.grid.shape[0] * self.grid.shape[1]
        return sum(self.persist().grid.entries.values())

    @property
    def labels(self) -> Labels:
        """The labels of the rows and of the columns: each an Arrow array of strings, or None."""
        rows, columns = map(gathered, self.grid.labels)
        return rows, columns

    def __repr__(self) -> str:
        return f"<Matrix {self._summary()}>"

    def _repr_html_(self) -> str:
        """A notebook shows the corner of a resident matrix, and starts no job for a lazy one."""
        corner = self.head(display.CORNER) if self.grid.resident else None
        return display.as_html(f"Matrix {self._summary()}", corner, self.grid)

    def _summary(self) -> str:
        down, across = self.grid.layout.counts
        labelled = ", labelled" * any(names is not None for names in self.grid.labels)
        state = "resident" if self.grid.resident else "lazy"
        return f"{self.describe()}{labelled}, {down} x {across} blocks, {state}"

    def describe(self) -> str:
        return f"{size_of(self)} {'sparse' if self.sparse else 'dense'} {self.dtype}"

    def derive(
        self,
        grid: Grid,
        operation: str,
        *others: Handle,
        ndim: int = 0,
        labels: Labels | None = None,
        **parameters: Any,
    ) -> Self:
        """A result of this matrix and `others`, with as many dimensions unless told otherwise.

        It has the grid's own labels unless others are given.
        """
        lineage = derived(operation, self.lineage, *(o.lineage for o in others), **parameters)
        grid = grid if labels is None else replace(grid, labels=labels)
        return type(self)(self.context, grid, ndim or self.ndim, lineage)

    def cached(self, key: Any, make: Callable[[], T]) -> T:
        """What algorithms learn or prepare once, for as long as this matrix lives."""
        if key not in self._cache:
            with preparing():
                self._cache[key] = make()
        return self._cache[key]

    def latest(self, slot: str, given: tuple[Any, ...], make: Callable[[], T]) -> T:
        """`cached`, for what also depends on a user's arguments: only the last is kept."""
        key = [id(item) if isinstance(item, Handle) else digest(item) for item in given]
        if self._cache.get(slot, [None])[0] != key:
            self._cache.pop(slot, None)
            with preparing():
                self._cache[slot] = key, make(), given  # which keeps the ids in use
        return self._cache[slot][1]

    def explain(self) -> str:
        """The stages that computing this would run, with their kernels, memory and traffic."""
        plan = str(Plan(list(self.grid.blocks.values()), self.context.cluster.workers()))
        return f"{self.describe()}\n{plan}"

    def persist(self) -> Self:
        """Compute the blocks, and keep them on the workers."""
        if self.grid.resident:
            return self
        grid = self.grid.persisted(self.context.cluster, self.lineage.operation)
        return type(self)(self.context, grid, self.ndim, self.lineage)

    def to_numpy(self) -> np.ndarray:
        return arrays.gather_dense(self.context.cluster, self.grid).reshape(self.shape)

    def head(self, count: int = 10) -> np.ndarray:
        """The top left corner, of at most `count` rows and columns."""
        count = whole_number("count", count)
        corner, _ = select(self.grid, self.ndim, (slice(count),) * self.ndim)
        return self.derive(corner, "head").to_numpy()

    def to_scipy(self) -> sp.csr_array:
        """A CSR array. A vector becomes one column."""
        panels = arrays.panels(self.context.cluster, self.persist().grid, "fetch")
        return sp.vstack([to_sparse(panel) for panel in panels], format="csr")

    def to_dask(self) -> Any:
        """A dask.array with a chunk for each block. Those of a sparse matrix are CSR arrays.

        If the workspace's client is Dask's current one, the chunks stay on the workers. Any other
        scheduler fetches each chunk when it needs it.
        """
        return arrays.to_dask(self.context.cluster, self.persist().grid, self.ndim)

    def save(self, name: str, purpose: str = "") -> Version:
        """Publish as the next version of `name` in the workspace's store."""
        return save_grid(self.context, name, self.grid, self.ndim, self.lineage, purpose)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write a file in the format that its name ends in. It appears whole or not at all."""
        check_output(path, "matrix", any(names is not None for names in self.grid.labels))
        grid = self.persist().grid
        panels = arrays.panels(self.context.cluster, grid, "write")
        entries = sum(grid.entries.values())
        rows, columns = grid.labels
        columns = columns if self.sparse else gathered(columns)  # a header
        write_matrix(path, self.shape, self.dtype, self.sparse, entries, panels, rows, columns)


def size_of(matrix: Any) -> str:
    shape = matrix.shape
    return f"a vector of {shape[0]}" if len(shape) == 1 else f"{shape[0]} x {shape[1]}"
