"""The ways to get a matrix in a workspace."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from numbers import Real
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hama_ops.engines.context import Context
from hama_ops.errors import InputError, whole_number
from hama_ops.formats.pieces import MAX_SIDE
from hama_ops.formats.sources import Paths, as_paths, is_paths
from hama_ops.linalg.matrix.assembling import as_file
from hama_ops.linalg.matrix.generators import Random, Stencil, generate
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.layout import choose_layout
from hama_ops.linalg.matrix.matrix import Matrix, from_value
from hama_ops.linalg.matrix.numbers import storable
from hama_ops.linalg.matrix.reading import read_grid, read_table
from hama_ops.storage import Lineage

T = TypeVar("T")
BlockSize = int | tuple[int, int] | None


class MatrixSources:
    context: Context

    def matrix(
        self,
        data: object,
        /,
        block_size: BlockSize = None,
        partitions: int | None = None,
        **options: object,
    ) -> Matrix:
        """Copy an array, a sparse matrix or a frame to the workers.

        The partitions of a Dask array or DataFrame stay on the workers. Any other frame, query or
        stream is sent there in pieces, with only the columns in use.

        Parameters
        ----------
        data : array, sparse matrix, frame, path or list of paths
            From NumPy, SciPy, Dask, pandas, Polars, DuckDB or Arrow, or one of our results. A frame
            is read as its file would be: as entries, a dense table or a column of embeddings.
        block_size : int or (int, int), optional
            The side of a block, or its rows and columns. By default it follows from the size.
        partitions : int, optional
            The number of rows of blocks, in place of `block_size`.
        **options
            For a frame. `row`, `column` and `value` name the columns of entries; `row` and `value`
            alone name ids and their embeddings. `repeats` is "sum", the default, "max", "min",
            "mean" or "last". `on_bad_rows="skip"` leaves out rows with a missing cell, and lists
            them in `bad_rows`. `layout` is "dense", "entries" or "labels", and `base` is the first
            index.

        Returns
        -------
        Matrix

        Raises
        ------
        InputError
            If the data is no matrix, has a bad row, or can be read in two ways.

        Examples
        --------
        >>> ws.matrix(np.eye(3))
        <Matrix 3 x 3 dense float64, 1 x 1 blocks, resident>
        >>> import pyarrow as pa
        >>> ratings = pa.table({"user": [7, 7, 9], "item": ["x", "x", "y"], "stars": [2, 5, 4]})
        >>> R = ws.matrix(ratings, row="user", column="item", value="stars", repeats="last")
        >>> R.labels[0].to_pylist(), R.to_numpy().tolist()
        ([7, 9], [[5, 0], [0, 4]])
        """
        if is_paths(data):
            return self.read_matrix(as_paths(data), block_size, partitions, **options)
        return from_value(self.context, data, block_size, partitions, **options)

    def read_matrix(
        self,
        path: Paths,
        block_size: BlockSize = None,
        partitions: int | None = None,
        **options: object,
    ) -> Matrix:
        """Read a matrix from files, on the workers.

        Parameters
        ----------
        path : path or list of paths
            Files, folders, globs or URLs. Several are the parts of one table, in that order.
        block_size, partitions : optional
            As for `matrix`.
        **options
            Those of `matrix`, and those of a format, such as `separator`, `header` and `array`.
            The manual's page on formats lists them.

        Returns
        -------
        Matrix

        Raises
        ------
        InputError
            If a file is missing or has a bad row, or if it can be read in two ways.
        Unavailable
            If a server does not answer.

        Examples
        --------
        >>> ws.poisson(4).write("poisson.mtx")
        >>> ws.read_matrix("poisson.mtx")
        <Matrix 4 x 4 sparse float64, 1 x 1 blocks, resident>
        """
        read = read_table(self.context, as_paths(path), block_size, partitions, options)
        return Matrix(self.context, *read)

    def assemble(
        self,
        function: Callable[[T], Sequence[ArrayLike]],
        pieces: Iterable[T],
        *,
        shape: int | Sequence[int],
        partitions: int | None = None,
    ) -> Matrix:
        """Assemble a sparse matrix or a vector on the workers, from a function of each piece.

        Parameters
        ----------
        function : callable
            `function(piece)` gives rows, columns and values, as arrays that broadcast together;
            for a vector, rows and values. Entries in the same place add up.
        pieces : iterable
            An argument for each call, such as a range of elements or the name of a mesh file.
        shape : (int, int) or int
            The rows and columns, or a vector's length.
        partitions : int, optional
            The number of rows of blocks.

        Returns
        -------
        Matrix

        Raises
        ------
        InputError
            If the function gives something else, or an index outside `shape`.
        ProgramError
            If the function raises.

        Examples
        --------
        >>> def bar(i):
        ...     return [[i], [i + 1]], [[i, i + 1]], [[1.0, -1.0], [-1.0, 1.0]]
        >>> ws.assemble(bar, range(2), shape=(3, 3)).to_numpy()
        array([[ 1., -1.,  0.],
               [-1.,  2., -1.],
               [ 0., -1.,  1.]])
        """
        if len(sides := _sides("shape", shape, least=0)) > 2:
            raise InputError(f"shape must be (rows, columns) or a vector's length: {shape}")
        file = as_file(function, pieces, sides)
        grid = read_grid(self.context.cluster, file, None, partitions).grid
        return Matrix(self.context, grid, len(sides), Lineage("assemble"))

    def random(
        self,
        shape: int | Sequence[int],
        density: float | None = None,
        *,
        seed: int = 0,
        distribution: str = "uniform",
        dtype: DTypeLike = np.float64,
        block_size: BlockSize = None,
        partitions: int | None = None,
    ) -> Matrix:
        """Generate a random matrix or vector, whose entries do not depend on its blocks.

        Parameters
        ----------
        shape : (int, int) or int
            The rows and columns, or a dense vector's length.
        density : float, optional
            Makes the matrix sparse: each entry is stored with this probability.
        seed : int
            The same seed gives the same entries.
        distribution : {"uniform", "normal"}
            Uniform on [0, 1), or standard normal.
        dtype : data type
            float64 or float32.
        block_size, partitions : optional
            As for `matrix`.

        Returns
        -------
        Matrix
            Lazy.

        Examples
        --------
        >>> ws.random((1000, 50), density=0.01)
        <Matrix 1000 x 50 sparse float64, 1 x 1 blocks, lazy>
        """
        sides, dtype = _sides("shape", shape, least=0), storable(dtype)
        if len(sides) != 2 and (len(sides) != 1 or density is not None):
            raise InputError(f"shape must be (rows, columns) or a dense vector's length: {shape}")
        if density is not None and not (isinstance(density, Real) and 0 <= float(density) <= 1):
            raise InputError(f"density must be a number from 0 to 1, not {density!r}")
        if distribution not in ("uniform", "normal"):
            raise InputError(f"distribution must be uniform or normal, not {distribution!r}")
        if dtype.kind != "f":
            raise InputError(f"a random matrix is float32 or float64, not {dtype}; use astype")
        height, width = (*sides, 1)[:2]
        seed, density = whole_number("seed", seed), None if density is None else float(density)
        row_entries = width * (1 if density is None else density)
        sparse, entries = density is not None, int(height * row_entries)
        layout = choose_layout(
            (height, width), sparse, entries, block_size, partitions, self.context.shrink
        )
        make = Random(layout.shape, density, seed, distribution == "normal", dtype)
        grid = generate("random", make, Grid(layout, dtype, sparse), row_entries, max(sides))
        settings = {"density": density, "seed": seed, "distribution": distribution}
        return Matrix(self.context, grid, len(sides), Lineage("random", settings))

    def identity(
        self,
        size: int,
        *,
        dtype: DTypeLike = np.float64,
        block_size: BlockSize = None,
        partitions: int | None = None,
    ) -> Matrix:
        """Generate the identity matrix.

        Parameters
        ----------
        size : int
            The number of rows and of columns.
        dtype : data type
            The type of the entries.
        block_size, partitions : optional
            As for `matrix`.

        Returns
        -------
        Matrix
            Lazy and sparse.

        Examples
        --------
        >>> ws.identity(1000).nnz
        1000
        """
        stencil = Stencil((), 1, storable(dtype))
        size = whole_number("size", size)
        return self._stencil("identity", stencil, size, block_size, partitions)

    def poisson(
        self,
        sides: int | Sequence[int],
        *,
        dtype: DTypeLike = np.float64,
        block_size: BlockSize = None,
        partitions: int | None = None,
    ) -> Matrix:
        """Generate the finite-difference Laplacian of a grid, with zeros beyond its edges.

        Parameters
        ----------
        sides : int or sequence of int
            The points along each axis. Three sides give the 7-point matrix, with 6 on the diagonal.
        dtype : data type
            The type of the entries, which must be able to hold -1.
        block_size, partitions : optional
            As for `matrix`.

        Returns
        -------
        Matrix
            Lazy, sparse, symmetric and positive definite.

        Examples
        --------
        >>> ws.poisson(3).to_numpy()
        array([[ 2., -1.,  0.],
               [-1.,  2., -1.],
               [ 0., -1.,  2.]])
        """
        sides = _sides("sides", sides, least=1)
        stencil = Stencil(sides, 2 * len(sides), storable(dtype))
        if stencil.dtype.kind in "bu":
            raise InputError(f"a Poisson matrix holds -1, which {stencil.dtype} cannot")
        return self._stencil("poisson", stencil, math.prod(sides), block_size, partitions)

    def _stencil(
        self, name: str, stencil: Stencil, size: int, block_size: BlockSize, partitions: int | None
    ) -> Matrix:
        _sides("the number of rows", size, least=0)
        row_entries = 2 * len(stencil.sides) + 1
        layout = choose_layout(
            (size, size), True, size * row_entries, block_size, partitions, self.context.shrink
        )
        empty = Grid(layout, stencil.dtype, sparse=True)
        grid = generate(name, stencil, empty, row_entries, max(stencil.steps, default=0))
        return Matrix(self.context, grid, 2, Lineage(name, {"sides": list(stencil.sides)}))


def _sides(name: str, value: Any, least: int) -> tuple[int, ...]:
    given = value if isinstance(value, tuple | list) and value else [value]
    sides = tuple(whole_number(name, side, least) for side in given)
    if max(sides) > MAX_SIDE:
        raise InputError(f"{name} can be at most {MAX_SIDE:,}, not {max(sides):,}")
    return sides
