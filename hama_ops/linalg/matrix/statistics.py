"""A Matrix's sums, means, extremes and norms: a number, or along an axis a lazy dense vector."""

from __future__ import annotations

import math
from typing import Any, Self, overload

import numpy as np

from hama_ops.errors import InputError
from hama_ops.linalg.matrix import reductions
from hama_ops.linalg.matrix.grid import Grid
from hama_ops.linalg.matrix.handle import Handle, size_of


class Statistics(Handle):
    @overload
    def sum(self, axis: None = None) -> np.number: ...
    @overload
    def sum(self, axis: int) -> Self: ...
    def sum(self, axis: int | None = None) -> np.number | Self:
        """Add up the entries. A sum of integers is exact.

        Parameters
        ----------
        axis : int, optional
            0 for the sum of each column, 1 for that of each row.

        Returns
        -------
        number or Matrix
            With `axis`, of a matrix, a lazy dense vector.

        Raises
        ------
        InputError
            If there is no such axis, or a sum of integers does not fit 64 bits.

        Examples
        --------
        >>> ws.matrix([[1.0, 2.0], [3.0, 4.0]]).sum(axis=0).to_numpy()
        array([4., 6.])
        """
        return self._reduce(reductions.SUM, axis)

    @overload
    def mean(self, axis: None = None) -> np.number: ...
    @overload
    def mean(self, axis: int) -> Self: ...
    def mean(self, axis: int | None = None) -> np.number | Self:
        """Average the entries, counting the zeros of a sparse matrix.

        Parameters
        ----------
        axis : int, optional
            0 for the mean of each column, 1 for that of each row.

        Returns
        -------
        number or Matrix
            With `axis`, of a matrix, a lazy dense vector.

        Raises
        ------
        InputError
            If there is no such axis, or no entry along it.

        Examples
        --------
        >>> ws.matrix([[1.0, 2.0], [3.0, 4.0]]).mean(axis=1).to_numpy()
        array([1.5, 3.5])
        """
        count = self._count(axis)
        sums = self._reduce(reductions.FLOAT_SUM, axis, np.result_type(self.dtype, np.float64))
        return (sums / count).astype(reductions.FLOAT_SUM.dtype(self.dtype))

    @overload
    def max(self, axis: None = None) -> np.number: ...
    @overload
    def max(self, axis: int) -> Self: ...
    def max(self, axis: int | None = None) -> np.number | Self:
        """Find the largest entry, counting the zeros of a sparse matrix.

        Parameters
        ----------
        axis : int, optional
            0 for the maximum of each column, 1 for that of each row.

        Returns
        -------
        number or Matrix
            With `axis`, of a matrix, a lazy dense vector.

        Raises
        ------
        InputError
            If there is no such axis, or no entry along it.

        Examples
        --------
        >>> ws.matrix([[1.0, 2.0], [3.0, 4.0]]).max(axis=1).to_numpy()
        array([2., 4.])
        """
        self._count(axis)
        return self._reduce(reductions.MAX, axis)

    @overload
    def min(self, axis: None = None) -> np.number: ...
    @overload
    def min(self, axis: int) -> Self: ...
    def min(self, axis: int | None = None) -> np.number | Self:
        """Find the smallest entry, counting the zeros of a sparse matrix.

        Parameters
        ----------
        axis : int, optional
            0 for the minimum of each column, 1 for that of each row.

        Returns
        -------
        number or Matrix
            With `axis`, of a matrix, a lazy dense vector.

        Raises
        ------
        InputError
            If there is no such axis, or no entry along it.

        Examples
        --------
        >>> ws.matrix([[1.0, 2.0], [3.0, 4.0]]).min(axis=1).to_numpy()
        array([1., 3.])
        """
        self._count(axis)
        return self._reduce(reductions.MIN, axis)

    @overload
    def norm(self, ord: float | str | None = None, axis: None = None) -> float: ...
    @overload
    def norm(self, ord: float | str | None = None, *, axis: int) -> Self: ...
    @overload
    def norm(self, ord: float | str | None, axis: int) -> Self: ...
    def norm(self, ord: float | str | None = None, axis: int | None = None) -> float | Self:
        """Compute a norm. No step overflows or underflows unless the norm itself does.

        Parameters
        ----------
        ord : float or str, optional
            Of a matrix: "fro" (the default), 1, `np.inf`, or "max" for the largest magnitude.
            Of a vector, or along an axis: 2 (the default), 1 or `np.inf`.
        axis : int, optional
            0 for the norm of each column, 1 for that of each row.

        Returns
        -------
        float or Matrix
            With `axis`, of a matrix, a lazy dense vector.

        Raises
        ------
        InputError
            For another order or axis. The 2-norm of a matrix is `hama.svd(A, 1).s[0]`.

        Examples
        --------
        >>> A = ws.matrix([[3.0, 4.0], [0.0, 0.0]])
        >>> A.norm(), A.norm(np.inf)
        (5.0, 7.0)
        """
        reduction = reductions.norm_of(ord)
        if self.ndim == 2 and axis is not None:
            return self._reduce(reduction, axis)
        if self.ndim == 1 or ord in (None, "fro", "max"):
            return float(self._reduce(reduction, axis, np.float64))
        if ord == 2:
            raise InputError("the 2-norm of a matrix is its largest singular value: use hama.svd")
        return self._reduce(reductions.MAGNITUDE, 0 if ord == 1 else 1, np.float64).norm("max")

    def _reduce(self, reduction: reductions.Reduction, axis: int | None, dtype: Any = None) -> Any:
        along = self._axis(axis)
        grid = reductions.reduced(self.grid, reduction, along, dtype)
        return self._vector_or_number(grid, reduction.name, along is not None)

    def _axis(self, axis: Any) -> int | None:
        if axis is not None and axis not in range(-self.ndim, self.ndim):
            raise InputError(f"{size_of(self)} has no axis {axis!r}")
        return None if axis is None or self.ndim == 1 else int(axis) % 2

    def _count(self, axis: int | None) -> int:
        """How many entries go into each result, of which there must be some."""
        along = self._axis(axis)
        if count := math.prod(self.shape) if along is None else self.shape[along]:
            return count
        raise InputError(f"{size_of(self)} has no entries to take a mean or an extreme of")

    def _vector_or_number(self, grid: Grid, operation: str, ndim: int) -> Any:
        result = self.derive(grid, operation, ndim=ndim or 1)
        return result if ndim else result.to_numpy()[0]
