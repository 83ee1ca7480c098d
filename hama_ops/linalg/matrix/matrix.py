"""The Matrix that users hold, with its algebra. It follows NumPy and SciPy's sparse arrays."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, DTypeLike

from hama_ops.engines.choice import run_on
from hama_ops.engines.context import Context
from hama_ops.errors import InputError
from hama_ops.formats.frames import is_frame
from hama_ops.linalg.matrix import (
    arithmetic,
    arrays,
    elementwise,
    indexing,
    plans,
    shuffled,
)
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.handle import size_of as size_of
from hama_ops.linalg.matrix.labels import (
    aligned,
    as_labels,
    is_pandas,
    pandas_labels,
    reindexed,
)
from hama_ops.linalg.matrix.layout import BlockLayout, choose_layout
from hama_ops.linalg.matrix.protocols import Protocols
from hama_ops.linalg.matrix.reading import read_table
from hama_ops.linalg.matrix.reblock import reblock, transpose
from hama_ops.linalg.matrix.statistics import Statistics
from hama_ops.linalg.matrix.tables import Tabular
from hama_ops.parallel.column import positions
from hama_ops.storage import Lineage


class Matrix(Statistics, Tabular, Protocols):
    """A dense or sparse matrix, or a dense vector, in blocks on the workers. It never changes.

    Get one from a workspace, as with `ws.matrix` or `ws.read_matrix`. It follows NumPy and SciPy's
    sparse arrays: `@` is the product; `+ - * / // % **`, comparisons and ufuncs go entry by entry
    and broadcast; `A[i, j]`, slices, lists of positions and masks select, and `A.loc` does so
    by label.

    An operation that gives a matrix is lazy, and is computed anew at each use unless you `persist`
    it. An operation that gives a number runs at once.

    Attributes
    ----------
    ndim : int
        1 for a vector, otherwise 2.

    Examples
    --------
    >>> A = ws.matrix([[1.0, 2.0], [3.0, 4.0]])
    >>> (A @ A.T + 2 * A).to_numpy()
    array([[ 7., 15.],
           [17., 33.]])
    >>> A[:, 1].to_numpy()
    array([2., 4.])
    """

    def _apply(self, ufunc: np.ufunc, *inputs: Any) -> Any:
        return multiply(*inputs) if ufunc is np.matmul else _entrywise(ufunc, inputs)

    # Parts

    def __getitem__(self, key: Any) -> Matrix | Any:
        """An entry, a row or column as a dense vector, or a sub-matrix, by NumPy's rules."""
        grid, ndim = indexing.select(self.grid, self.ndim, key)
        return self._vector_or_number(grid, "slice", ndim)

    def diagonal(self, offset: int = 0) -> Matrix:
        """Take the entries (i, i + offset). Two labelled sides are matched by label.

        Parameters
        ----------
        offset : int
            Positive above the main diagonal, negative below it.

        Returns
        -------
        Matrix
            A lazy dense vector.

        Raises
        ------
        InputError
            If this is a vector.

        Examples
        --------
        >>> ws.poisson(3).diagonal(1).to_numpy()
        array([-1., -1.])
        """
        self._require_matrix("a diagonal")
        if not isinstance(offset, Integral):
            raise InputError(f"offset must be a whole number, not {offset!r}")
        grid = indexing.diagonal(aligned(self.grid, 1, self.grid.labels[0]), int(offset))
        whole = offset == 0 and grid.shape[0] == self.shape[0]
        labels = self.grid.labels[0] if whole else None, None
        return self.derive(grid, "diagonal", ndim=1, labels=labels)

    def trace(self, offset: int = 0) -> np.number:
        """Add up a diagonal.

        Parameters
        ----------
        offset : int
            As for `diagonal`.

        Returns
        -------
        number

        Examples
        --------
        >>> print(ws.poisson(3).trace())
        6.0
        """
        return self.diagonal(offset).sum()

    # The same entries in another arrangement, type or form

    @property
    def T(self) -> Matrix:
        """The lazy transpose. A vector is its own."""
        return self if self.ndim == 1 else self.derive(transpose(self.grid), "transpose")

    def reblock(
        self, block_size: int | tuple[int, int] | None = None, partitions: int | None = None
    ) -> Matrix:
        """Cut the same entries into other blocks. With no argument, into the default ones.

        Parameters
        ----------
        block_size : int or (int, int), optional
            The side of a block, or its rows and columns.
        partitions : int, optional
            The number of rows of blocks.

        Returns
        -------
        Matrix

        Examples
        --------
        >>> ws.poisson(100).reblock(partitions=4).partitions
        4
        """
        entries = sum(self.grid.entries.values())
        layout = choose_layout(
            self.grid.shape, self.sparse, entries, block_size, partitions, self.context.shrink
        )
        return Matrix(self.context, reblock(self.grid, layout), self.ndim, self.lineage)

    def astype(self, dtype: DTypeLike) -> Matrix:
        """Convert the entries to another type. Floats become integers by rounding toward zero.

        Parameters
        ----------
        dtype : data type
            bool, an integer type, float32, float64, complex64 or complex128.

        Returns
        -------
        Matrix

        Raises
        ------
        InputError
            When the result is computed, for NaN or a value out of range in an integer type, and
            for a non-zero imaginary part in a real type.

        Examples
        --------
        >>> ws.matrix([1.7, -1.7]).astype(int).to_numpy()
        array([ 1, -1])
        """
        return self.derive(elementwise.convert(self.grid, dtype), "astype")

    def to_dense(self) -> Matrix:
        """Store every entry, the zeros too. The result stays on the workers.

        Returns
        -------
        Matrix

        Examples
        --------
        >>> ws.identity(3).to_dense().nnz
        9
        """
        return self.derive(elementwise.convert(self.grid, sparse=False), "to_dense")

    def to_sparse(self) -> Matrix:
        """Store only the entries that are not zero. The result stays on the workers.

        Returns
        -------
        Matrix

        Raises
        ------
        InputError
            If this is a vector.

        Examples
        --------
        >>> ws.matrix(np.eye(3)).to_sparse().nnz
        3
        """
        self._require_matrix("a sparse form")
        return self.derive(elementwise.convert(self.grid, sparse=True), "to_sparse")

    @property
    def real(self) -> Matrix:
        """The real parts of the entries, lazily."""
        return self.derive(elementwise.component(self.grid, "real"), "real")

    @property
    def imag(self) -> Matrix:
        """The imaginary parts of the entries, lazily."""
        return self.derive(elementwise.component(self.grid, "imag"), "imag")

    def conj(self) -> Matrix:
        """Take the complex conjugate of each entry.

        Returns
        -------
        Matrix

        Examples
        --------
        >>> ws.matrix([1 + 2j]).conj().to_numpy()
        array([1.-2.j])
        """
        return self._apply(np.conjugate, self) if self.dtype.kind == "c" else self

    def scale_rows(self, factors: MatrixLike) -> Matrix:
        """Multiply each row by a factor of its own.

        Parameters
        ----------
        factors : Matrix or array
            A vector with a number for each row.

        Returns
        -------
        Matrix

        Raises
        ------
        InputError
            If `factors` has another shape, or other labels.

        Examples
        --------
        >>> ws.matrix(np.ones((2, 2))).scale_rows([2.0, 3.0]).to_numpy()
        array([[2., 2.],
               [3., 3.]])
        """
        return self * self._factors(factors, axis=0)[:, None]

    def scale_columns(self, factors: MatrixLike) -> Matrix:
        """Multiply each column by a factor of its own.

        Parameters
        ----------
        factors : Matrix or array
            A vector with a number for each column.

        Returns
        -------
        Matrix

        Raises
        ------
        InputError
            If `factors` has another shape, or other labels.

        Examples
        --------
        >>> ws.matrix(np.ones((2, 2))).scale_columns([2.0, 3.0]).to_numpy()
        array([[2., 3.],
               [2., 3.]])
        """
        return self * self._factors(factors, axis=1)

    # Labels

    def with_labels(
        self, rows: Iterable[str] | None, columns: Iterable[str] | None = None
    ) -> Matrix:
        """Name the rows and columns. Operations match labelled sides by label, not by position.

        Parameters
        ----------
        rows, columns : list of str or None
            A distinct label for each row or column. None leaves that side without labels.

        Returns
        -------
        Matrix

        Raises
        ------
        InputError
            If labels repeat, or are too few or too many.

        Examples
        --------
        >>> a = ws.matrix([1.0, 2.0]).with_labels(["x", "y"])
        >>> b = ws.matrix([20.0, 10.0]).with_labels(["y", "x"])
        >>> (a + b).to_numpy()
        array([11., 22.])
        """
        if columns is not None:
            self._require_matrix("column labels")
        labels = as_labels(rows, self.shape[0], 0), as_labels(columns, self.shape[-1], 1)
        return self.derive(self.grid, "with_labels", labels=labels)

    def reindex(
        self, rows: Iterable[str] | None = None, columns: Iterable[str] | None = None
    ) -> Matrix:
        """Choose and order rows and columns by label. A new label gets zeros.

        Parameters
        ----------
        rows, columns : list of str, optional
            The labels of the result. None leaves that side as it is.

        Returns
        -------
        Matrix

        Raises
        ------
        InputError
            If the side has no labels, or a label repeats.

        Examples
        --------
        >>> ws.matrix([1.0, 2.0]).with_labels(["x", "y"]).reindex(["y", "z"]).to_numpy()
        array([2., 0.])
        """
        grid = self.grid
        for axis, names in enumerate((rows, columns)):
            if names is not None:
                grid = reindexed(grid, axis, as_labels(names, None, axis))
        return self.derive(grid, "reindex")

    def _factors(self, factors: Any, axis: int) -> Matrix:
        self._require_matrix("rows and columns")
        vector = split_like(self, factors, "the vector of factors", axis)
        if vector.ndim != 1:
            raise InputError(f"the factors must be a vector, not {size_of(vector)}")
        return vector

    def _require_matrix(self, what: str) -> None:
        if self.ndim == 1:
            raise InputError(f"only a matrix has {what}, and this is {size_of(self)}")


# ArrayLike covers lists, and the arrays and frames of NumPy, pandas and Dask.
MatrixLike: TypeAlias = Matrix | ArrayLike | sp.sparray | sp.spmatrix


def from_value(
    context: Context,
    value: Any,
    /,
    block_size: Any = None,
    partitions: int | None = None,
    **options: Any,
) -> Matrix:
    """A Matrix from a NumPy, SciPy or dask.array object, a frame, a Series or a nested list."""
    if is_frame(value):
        return Matrix(context, *read_table(context, value, block_size, partitions, options))
    if options:
        raise InputError(f"the {min(options)} option is for a frame, not a {type(value).__name__}")
    if _is_dask_array(value):
        value = Matrix(context, arrays.adopt(context.cluster, value), value.ndim, Lineage("matrix"))
    if isinstance(value, Matrix):
        if block_size is not None or partitions is not None:
            value = value.reblock(block_size, partitions)
        return Matrix(context, value.grid, value.ndim, value.lineage)
    array = arrays.as_array(value)
    block = array[:, None] if array.ndim == 1 else array
    layout = choose_layout(
        block.shape, sp.issparse(block), block.size, block_size, partitions, context.shrink
    )
    grid = replace(arrays.from_array(context.cluster, block, layout), labels=pandas_labels(value))
    return Matrix(context, grid, array.ndim, Lineage("matrix"))


def operands(*values: Any) -> list[Matrix]:
    """The values as matrices, those from NumPy or SciPy in the workspace of the others."""
    found = [value.context for value in values if isinstance(value, Matrix)]
    context = found[0] if found else Context.current()
    return [value if isinstance(value, Matrix) else from_value(context, value) for value in values]


def in_order(A: Matrix, labels: Any = None) -> Matrix:
    """A with its rows in the order of `labels`, and its columns like its rows if they are alike."""
    rows, columns = A.grid.labels
    labelled = rows is not None and columns is not None
    alike = labelled and (rows is columns or (positions(columns, rows) >= 0).all())
    grid = aligned(A.grid, 0, labels)
    grid = aligned(grid, 1, grid.labels[0]) if alike else grid
    return A if grid is A.grid else A.derive(grid, "reindex")


def split_like(matrix: Matrix, value: Any, name: str, axis: int = 0) -> Matrix:
    """Vectors, as long as an axis of `matrix`, at full width and cut like the matrix's rows."""
    whole = isinstance(value, Matrix) or _is_dask_array(value) or is_pandas(value)
    given = value if whole else arrays.as_array(value)
    if given.shape[0] != matrix.grid.shape[axis]:
        raise InputError(
            f"shapes do not fit: the matrix is {size_of(matrix)}, and {name} is {size_of(given)}"
        )
    rows = matrix.grid.layout.rows
    if rows[-1] != given.shape[0]:
        rows = (
            *(start * given.shape[0] // max(1, rows[-1]) for start in rows[:-1]),
            given.shape[0],
        )
    layout = BlockLayout(rows, (0, (*given.shape, 1)[1]))
    if isinstance(given, np.ndarray):  # cut on the driver, which saves a round of tasks
        grid = arrays.from_array(matrix.context.cluster, given.reshape(layout.shape), layout)
        return Matrix(matrix.context, grid, given.ndim, Lineage("matrix"))
    given = from_value(matrix.context, given)
    grid = reblock(aligned(given.grid, 0, matrix.grid.labels[axis]), layout)
    return Matrix(matrix.context, grid, given.ndim, given.lineage)


def multiply(
    left: MatrixLike, right: MatrixLike, method: str = "auto", engine: str = "auto"
) -> Matrix:
    """Form the matrix product `left @ right`, by a method and an engine of your choice.

    Parameters
    ----------
    left, right : Matrix, array or sparse matrix
        Matrices or vectors. Where both inner sides have labels, they are matched by label.
    method : {"auto", "block", "iterative"}
        "block" multiplies pairs of blocks, and suits dense operands. "iterative" scales and adds
        rows of `right`, and suits sparse ones. "auto" chooses by the operands' densities.
    engine : str
        "auto", "dag", "mapreduce", or the name of an installed engine.

    Returns
    -------
    Matrix or number
        Lazy, and sparse if both operands are. Two vectors give a number.

    Raises
    ------
    InputError
        If the shapes or the labels do not fit.

    Examples
    --------
    >>> hama.multiply(ws.poisson(3), np.ones(3)).to_numpy()
    array([1., 0., 1.])
    """
    left, right = operands(left, right)
    columns = aligned(right.grid, 0, left.grid.labels[left.ndim - 1])
    right = Matrix(right.context, columns, right.ndim, right.lineage)
    if left.shape[-1] != right.shape[0]:
        raise InputError(
            f"shapes do not fit: cannot multiply {size_of(left)} by {size_of(right)}, "
            f"because {left.shape[-1]} is not {right.shape[0]}"
        )
    sizes: dict[str, Any] = {"shrink": left.context.shrink, "limit": left.context.room}
    engines = {
        "dag": partial(_product, partial(plans.multiply, **sizes)),
        "mapreduce": partial(_product, partial(shuffled.multiply, left.context.cluster)),
    }
    _, result = operands(left, run_on(engine, "multiply", engines, left, right, method))
    return result.to_numpy()[0] if left.ndim == right.ndim == 1 else result


def _product(plan: Callable[..., Grid], left: Matrix, right: Matrix, method: str) -> Matrix:
    rows = transpose(left.grid) if left.ndim == 1 else left.grid
    grid = replace(plan(rows, right.grid, method), labels=(rows.labels[0], right.grid.labels[1]))
    grid = transpose(grid) if left.ndim == 1 else grid
    ndim = min(left.ndim, right.ndim)
    return left.derive(grid, "multiply", right, ndim=ndim, method=method)


def _entrywise(ufunc: np.ufunc, inputs: tuple[Any, ...]) -> Matrix:
    values = [_number_or_array(value) for value in inputs]
    slots = [k for k, value in enumerate(values) if not isinstance(value, int | float | complex)]
    matrices = operands(*(values[k] for k in slots))
    ndim = max(matrix.ndim for matrix in matrices)
    grids = [matrix.grid if matrix.ndim == ndim else transpose(matrix.grid) for matrix in matrices]
    try:
        height, width = np.broadcast_shapes(*(grid.shape for grid in grids))
    except ValueError:
        sizes = " and ".join(map(size_of, matrices))
        raise InputError(f"shapes do not fit: cannot {ufunc.__name__} {sizes}") from None
    labels: list[Any] = [None, None]
    for axis, side in enumerate((height, width)):
        for k, grid in enumerate(grids):
            if grid.shape[axis] == side and grid.labels[axis] is not None:
                labels[axis] = grid.labels[axis] if labels[axis] is None else labels[axis]
                grids[k] = aligned(grid, axis, labels[axis])
    if ufunc in (np.add, np.subtract) and [grid.shape for grid in grids] == [(height, width)] * 2:
        result = arithmetic.add(grids[0], grids[1], subtract=ufunc is np.subtract)
    else:
        for k, grid in zip(slots, grids, strict=True):
            values[k] = grid
        result = elementwise.apply(ufunc, values, (height, width))
    first, *others = matrices
    return first.derive(result, ufunc.__name__, *others, ndim=ndim, labels=(labels[0], labels[1]))


def _number_or_array(value: Any) -> Any:
    """A NumPy scalar counts as a Python number, so that it does not widen float32."""
    return value.item() if isinstance(value, np.generic | np.ndarray) and not value.ndim else value


def _is_dask_array(value: Any) -> bool:
    return "dask.array" in sys.modules and isinstance(value, sys.modules["dask.array"].Array)
