"""What a Matrix is apart from its algebra: a grid on a cluster, and the ways to run it."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.context import Context
from hama_ops.engines.dry_run import preparing
from hama_ops.engines.explain import Plan
from hama_ops.engines.fingerprint import digest
from hama_ops.engines.origin import derived
from hama_ops.errors import whole_number
from hama_ops.formats import check_output, write_matrix
from hama_ops.formats.bad_rows import BadRows
from hama_ops.linalg.matrix import arrays, display
from hama_ops.linalg.matrix.blocks import best_first, to_sparse
from hama_ops.linalg.matrix.grid import Grid, Labels
from hama_ops.linalg.matrix.indexing import select
from hama_ops.linalg.matrix.stored import save_grid
from hama_ops.parallel.column import gathered
from hama_ops.storage import Lineage, Version

if TYPE_CHECKING:
    import dask.array as da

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
        """The number of rows and of columns; of a vector, its length alone."""
        return self.grid.shape[: self.ndim]

    @property
    def dtype(self) -> np.dtype:
        """The NumPy type of the entries."""
        return self.grid.dtype

    @property
    def sparse(self) -> bool:
        """Whether the blocks are stored as sparse arrays."""
        return self.grid.sparse

    @property
    def partitions(self) -> int:
        """The number of rows of blocks, which are a solver's partitions."""
        return self.grid.layout.counts[0]

    @property
    def nnz(self) -> int:
        """The count of stored entries. A lazy sparse matrix is computed to count them."""
        if not self.sparse:
            return self.grid.shape[0] * self.grid.shape[1]
        return sum(self.persist().grid.entries.values())

    @property
    def labels(self) -> Labels:
        """The labels of the rows and of the columns: each an Arrow array of ids, or None."""
        rows, columns = map(gathered, self.grid.labels)
        return rows, columns

    @property
    def bad_rows(self) -> BadRows:
        """The `count` and the `first` few of the rows that `on_bad_rows="skip"` left out."""
        return BadRows.of(self.lineage.parameters)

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
        """Internal: the size, form and type, for messages."""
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
        """Internal: a result of this matrix and `others`, by default with as many dimensions.

        It has the grid's own labels unless others are given.
        """
        lineage = derived(operation, self.lineage, *(o.lineage for o in others), **parameters)
        grid = grid if labels is None else replace(grid, labels=labels)
        return type(self)(self.context, grid, ndim or self.ndim, lineage)

    def cached(self, key: Any, make: Callable[[], T]) -> T:
        """Internal: what algorithms prepare once, for as long as this matrix lives."""
        if key not in self._cache:
            with preparing():
                self._cache[key] = make()
        return self._cache[key]

    def latest(self, slot: str, given: tuple[Any, ...], make: Callable[[], T]) -> T:
        """Internal: `cached`, for what also depends on a user's arguments. Keeps only the last."""
        key = [id(item) if isinstance(item, Handle) else digest(item) for item in given]
        if self._cache.get(slot, [None])[0] != key:
            self._cache.pop(slot, None)
            with preparing():
                self._cache[slot] = key, make(), given  # which keeps the ids in use
        return self._cache[slot][1]

    def explain(self) -> str:
        """Describe what computing this matrix would run, without running it.

        Returns
        -------
        str
            A table of the stages, with their kernels, memory and traffic.

        Examples
        --------
        >>> A = ws.poisson((30, 30))
        >>> print((A @ A).explain())
        900 x 900 sparse float64
        ...multiply...
        """
        plan = str(Plan(list(self.grid.blocks.values()), self.context.cluster.workers()))
        return f"{self.describe()}\n{plan}"

    def persist(self) -> Self:
        """Compute the blocks and keep them on the workers, so that later uses do not redo them.

        Returns
        -------
        Matrix
            The resident matrix. A lazy matrix itself stays lazy, so use the result.

        Examples
        --------
        >>> ws.poisson((30, 30)).persist()
        <Matrix 900 x 900 sparse float64, 1 x 1 blocks, resident>
        """
        if self.grid.resident:
            return self
        grid = self.grid.persisted(self.context.cluster, self.lineage.operation)
        return type(self)(self.context, grid, self.ndim, self.lineage)

    def to_numpy(self) -> np.ndarray:
        """Compute the matrix, and bring it to this process with all its zeros.

        Returns
        -------
        numpy.ndarray

        Examples
        --------
        >>> ws.identity(2).to_numpy()
        array([[1., 0.],
               [0., 1.]])
        """
        return arrays.gather_dense(self.context.cluster, self.grid).reshape(self.shape)

    def head(self, count: int = 10) -> np.ndarray:
        """Bring the top left corner to this process.

        Parameters
        ----------
        count : int
            At most this many rows and columns.

        Returns
        -------
        numpy.ndarray

        Examples
        --------
        >>> ws.poisson(1000).head(2)
        array([[ 2., -1.],
               [-1.,  2.]])
        """
        count = whole_number("count", count)
        corner, _ = select(self.grid, self.ndim, (slice(count),) * self.ndim)
        return self.derive(corner, "head").to_numpy()

    def to_scipy(self) -> sp.csr_array:
        """Compute the matrix, and bring its stored entries to this process.

        Returns
        -------
        scipy.sparse.csr_array
            A vector becomes one column.

        Examples
        --------
        >>> ws.poisson(3).to_scipy().nnz
        7
        """
        panels = arrays.panels(self.context.cluster, self.persist().grid, "fetch")
        return sp.vstack([to_sparse(panel) for panel in panels], format="csr")

    def to_dask(self) -> da.Array:
        """Hand the blocks to Dask as the chunks of an array.

        If the workspace's client is Dask's current one, the chunks stay on the workers. Any other
        scheduler fetches each chunk when it needs it.

        Returns
        -------
        dask.array.Array
            The chunks of a sparse matrix are CSR arrays.

        Examples
        --------
        >>> ws.matrix(np.ones((4, 3)), partitions=2).to_dask().chunks
        ((2, 2), (3,))
        """
        return arrays.to_dask(self.context.cluster, self.persist().grid, self.ndim)

    def save(self, name: str, purpose: str = "") -> Version:
        """Publish the matrix as the next version of a name in the workspace's store.

        Parameters
        ----------
        name : str
            What `ws.load` and `hama://NAME` will find it by.
        purpose : str
            A note to keep with the version.

        Returns
        -------
        Version

        Raises
        ------
        InputError
            If the name is not allowed, or some workers cannot see the store.
        Unavailable
            If the store does not answer, or another writer holds the name for too long.

        Examples
        --------
        >>> ws.identity(3).save("eye").uri
        'hama://eye@1'
        """
        return save_grid(self.context, name, self.grid, self.ndim, self.lineage, purpose)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the matrix to a file, which appears whole or not at all.

        Parameters
        ----------
        path : str or path
            Its ending chooses the format: .npy, .npz, .mtx, .csv, .tsv, .txt or .parquet.

        Raises
        ------
        InputError
            For an unknown ending, or a format that cannot hold the matrix's labels.

        Examples
        --------
        >>> ws.matrix([1.0, 2.0]).write("x.npy")
        >>> np.load("x.npy")
        array([1., 2.])
        """
        check_output(path, "matrix", any(names is not None for names in self.grid.labels))
        self._write(os.fspath(path))

    def _write(self, path: str) -> None:
        grid = self.persist().grid
        panels = arrays.panels(self.context.cluster, grid, "write")
        if grid.ranked and not path.lower().endswith(".npz"):
            panels = map(best_first, panels)
        entries = sum(grid.entries.values())
        rows, columns = grid.labels
        columns = columns if self.sparse else gathered(columns)  # a header
        write_matrix(path, self.shape, self.dtype, self.sparse, entries, panels, rows, columns)


def size_of(matrix: Any) -> str:
    shape = matrix.shape
    return f"a vector of {shape[0]}" if len(shape) == 1 else f"{shape[0]} x {shape[1]}"
