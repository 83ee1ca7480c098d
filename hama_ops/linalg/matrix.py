"""The Matrix that users hold: a grid of blocks on a workspace's cluster."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

from hama_ops.engines.context import Context
from hama_ops.engines.explain import explain
from hama_ops.engines.origin import derived
from hama_ops.errors import InputError
from hama_ops.formats import check_output, write_matrix
from hama_ops.linalg import arithmetic, arrays, plans
from hama_ops.linalg.blocks import assemble, to_sparse
from hama_ops.linalg.grid import Grid
from hama_ops.linalg.layout import Layout, choose_layout
from hama_ops.linalg.reblock import reblock, transpose
from hama_ops.linalg.stored import save_grid
from hama_ops.storage import Lineage, Version

T = TypeVar("T")


class Matrix:
    """A dense or sparse matrix, or a vector, in blocks on the workers. It never changes.

    Operators are lazy: nothing runs until `persist`, `save`, `write`, `to_numpy` or `to_scipy`.
    """

    __array_ufunc__ = None  # so that `ndarray @ matrix` comes here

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
        """Stored entries. A lazy matrix is computed to count them."""
        return sum(self.persist().grid.entries.values())

    def __repr__(self) -> str:
        down, across = self.grid.layout.counts
        state = "resident" if self.grid.resident else "lazy"
        return f"<Matrix {self.describe()}, {down} x {across} blocks, {state}>"

    def describe(self) -> str:
        return f"{size_of(self)} {'sparse' if self.sparse else 'dense'} {self.dtype}"

    def derive(
        self, grid: Grid, operation: str, *others: Matrix, ndim: int = 0, **parameters: Any
    ) -> Matrix:
        """A result of this matrix and `others`, with as many dimensions unless told otherwise."""
        lineage = derived(operation, self.lineage, *(o.lineage for o in others), **parameters)
        return Matrix(self.context, grid, ndim or self.ndim, lineage)

    def cached(self, key: Any, make: Callable[[], T]) -> T:
        """What algorithms learn or prepare once, for as long as this matrix lives."""
        if key not in self._cache:
            self._cache[key] = make()
        return self._cache[key]

    # Lazy arithmetic

    @property
    def T(self) -> Matrix:
        return self if self.ndim == 1 else self.derive(transpose(self.grid), "transpose")

    def __matmul__(self, other: Any) -> Any:
        return multiply(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return multiply(other, self)

    def __add__(self, other: Any) -> Matrix:
        return _add(self, other, subtract=False)

    def __radd__(self, other: Any) -> Matrix:
        return _add(other, self, subtract=False)

    def __sub__(self, other: Any) -> Matrix:
        return _add(self, other, subtract=True)

    def __rsub__(self, other: Any) -> Matrix:
        return _add(other, self, subtract=True)

    def __mul__(self, factor: Any) -> Matrix:
        return self.derive(arithmetic.scale(self.grid, _scalar(factor)), "scale")

    __rmul__ = __mul__

    def __truediv__(self, factor: Any) -> Matrix:
        return self.derive(arithmetic.scale(self.grid, _scalar(factor), divide=True), "scale")

    def __neg__(self) -> Matrix:
        return self * -1

    # Running

    def explain(self) -> str:
        """The stages that computing this would run, with their kernels, memory and traffic."""
        plan = explain(list(self.grid.blocks.values()), self.context.cluster.workers())
        return f"{self.describe()}\n{plan}"

    def persist(self) -> Matrix:
        """Compute the blocks, and keep them on the workers."""
        if self.grid.resident:
            return self
        grid = self.grid.persisted(self.context.cluster, self.lineage.operation)
        return Matrix(self.context, grid, self.ndim, self.lineage)

    def to_numpy(self) -> np.ndarray:
        return arrays.gather_dense(self.context.cluster, self.grid).reshape(self.shape)

    def head(self, count: int = 10) -> np.ndarray:
        """The top left corner, of at most `count` rows and columns."""
        spans = [slice(0, min(count, side)) for side in self.grid.shape]
        corner = Grid(Layout(*((0, span.stop) for span in spans)), self.dtype, self.sparse)
        parts, _ = self.grid.window(*spans)
        corner.add((0, 0), "head", assemble, parts, corner.shape, self.dtype, self.sparse)
        return self.derive(corner, "head").to_numpy()

    def to_scipy(self) -> sp.csr_array:
        """A CSR array. A vector becomes one column."""
        panels = arrays.panels(self.context.cluster, self.persist().grid, "fetch")
        return sp.vstack([to_sparse(panel) for panel in panels], format="csr")

    def save(self, name: str, purpose: str = "") -> Version:
        """Publish as the next version of `name` in the workspace's store."""
        return save_grid(self.context, name, self.grid, self.ndim, self.lineage, purpose)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write a file in the format that its name ends in. It appears whole or not at all."""
        check_output(path, "matrix")
        grid = self.persist().grid
        panels = arrays.panels(self.context.cluster, grid, "write")
        write_matrix(path, self.shape, self.dtype, self.sparse, sum(grid.entries.values()), panels)


def from_value(
    context: Context, value: Any, block_size: Any = None, partitions: int | None = None
) -> Matrix:
    """A Matrix from a NumPy array, a SciPy sparse matrix, a dask.array or a nested list."""
    if _is_dask_array(value):
        value = Matrix(context, arrays.adopt(context.cluster, value), value.ndim, Lineage("matrix"))
    if isinstance(value, Matrix):
        grid = value.grid
        if block_size is not None or partitions is not None:
            entries = sum(grid.entries.values())
            layout = choose_layout(grid.shape, grid.sparse, entries, block_size, partitions)
            grid = reblock(grid, layout)
        return Matrix(context, grid, value.ndim, value.lineage)
    array = arrays.as_array(value)
    block = array[:, None] if array.ndim == 1 else array
    layout = choose_layout(block.shape, sp.issparse(block), block.size, block_size, partitions)
    return Matrix(
        context, arrays.scatter(context.cluster, block, layout), array.ndim, Lineage("matrix")
    )


def operands(*values: Any) -> list[Matrix]:
    """The values as matrices, those from NumPy or SciPy in the workspace of the others."""
    found = [value.context for value in values if isinstance(value, Matrix)]
    context = found[0] if found else Context.current()
    return [value if isinstance(value, Matrix) else from_value(context, value) for value in values]


def split_like(matrix: Matrix, value: Any, name: str, axis: int = 0) -> Matrix:
    """Vectors, as long as an axis of `matrix`, at full width and cut like the matrix's rows."""
    given = value if isinstance(value, Matrix) or _is_dask_array(value) else arrays.as_array(value)
    if given.shape[0] != matrix.grid.shape[axis]:
        raise InputError(
            f"shapes do not fit: the matrix is {size_of(matrix)}, and {name} is {size_of(given)}"
        )
    rows = matrix.grid.layout.rows
    if rows[-1] != given.shape[0]:
        rows = tuple(start * given.shape[0] // max(1, rows[-1]) for start in rows)
    layout = Layout(rows, (0, (*given.shape, 1)[1]))
    if isinstance(given, np.ndarray):  # cut on the driver, which saves a round of tasks
        grid = arrays.scatter(matrix.context.cluster, given.reshape(layout.shape), layout)
        return Matrix(matrix.context, grid, given.ndim, Lineage("matrix"))
    given = from_value(matrix.context, given)
    return Matrix(matrix.context, reblock(given.grid, layout), given.ndim, given.lineage)


def multiply(left: Any, right: Any, method: str = "auto") -> Any:
    """The lazy product `left @ right`; of two vectors, the number.

    `method` is "block", "iterative", or "auto" to choose by the operands' types and densities.
    The result is sparse if both operands are.
    """
    left, right = operands(left, right)
    if left.shape[-1] != right.shape[0]:
        raise InputError(
            f"shapes do not fit: cannot multiply {size_of(left)} by {size_of(right)}, "
            f"because {left.shape[-1]} is not {right.shape[0]}"
        )
    if left.ndim == 1:
        grid = transpose(plans.multiply(transpose(left.grid), right.grid, method))
    else:
        grid = plans.multiply(left.grid, right.grid, method)
    ndim = min(left.ndim, right.ndim)
    result = left.derive(grid, "multiply", right, ndim=ndim, method=method)
    return result.to_numpy()[0] if left.ndim == right.ndim == 1 else result


def size_of(matrix: Any) -> str:
    shape = matrix.shape
    return f"a vector of {shape[0]}" if len(shape) == 1 else f"{shape[0]} x {shape[1]}"


def _add(left: Any, right: Any, subtract: bool) -> Matrix:
    left, right = operands(left, right)
    verb = "subtract" if subtract else "add"
    if left.shape != right.shape:
        raise InputError(f"shapes do not fit: cannot {verb} {size_of(left)} and {size_of(right)}")
    return left.derive(arithmetic.add(left.grid, right.grid, subtract), verb, right)


def _scalar(value: Any) -> arithmetic.Scalar:
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, int | float | complex):
        raise InputError(f"a matrix is scaled by a number, not a {type(value).__name__}; use @")
    return value


def _is_dask_array(value: Any) -> bool:
    return "dask.array" in sys.modules and isinstance(value, sys.modules["dask.array"].Array)
