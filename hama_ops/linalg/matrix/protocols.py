"""How Python's operators, NumPy's functions and SciPy's solvers reach a Matrix.

There is no `__array__` and no `__len__`: SciPy hands `sparse @ matrix` over only while NumPy sees a
matrix as one opaque object, and nothing should gather a matrix on the driver unasked.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter, matmul, methodcaller
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from hama_ops.errors import InputError

if TYPE_CHECKING:
    from hama_ops.linalg.matrix.matrix import Matrix, MatrixLike

_METHODS = (np.sum, np.mean, np.max, np.min, np.trace, np.diagonal, np.astype, np.linalg.norm)
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{f: attrgetter(f.__name__) for f in (np.shape, np.ndim, np.real, np.imag)},
    np.transpose: attrgetter("T"),
    np.dot: matmul,
    np.iscomplexobj: lambda matrix: matrix.dtype.kind == "c",
}


def _operator(ufunc: np.ufunc) -> Callable[..., Matrix]:
    return lambda self, *other: self._apply(ufunc, self, *other)


def _reflected(ufunc: np.ufunc) -> Callable[..., Matrix]:
    return lambda self, other: self._apply(ufunc, other, self)


def _equality(ufunc: np.ufunc) -> Callable[..., Any]:
    def compare(self: Any, other: Any) -> Any:
        numeric = hasattr(other, "shape") or isinstance(other, int | float | complex | list)
        return self._apply(ufunc, self, other) if numeric else NotImplemented

    return compare


class Protocols:
    """Everything here goes through `_apply`."""

    def _apply(self, ufunc: np.ufunc, *inputs: Any) -> Any:
        raise NotImplementedError

    __matmul__, __rmatmul__ = _operator(np.matmul), _reflected(np.matmul)
    __add__, __radd__ = _operator(np.add), _reflected(np.add)
    __sub__, __rsub__ = _operator(np.subtract), _reflected(np.subtract)
    __truediv__, __rtruediv__ = _operator(np.divide), _reflected(np.divide)
    __floordiv__, __rfloordiv__ = _operator(np.floor_divide), _reflected(np.floor_divide)
    __mod__, __rmod__ = _operator(np.remainder), _reflected(np.remainder)
    __pow__, __rpow__ = _operator(np.power), _reflected(np.power)
    __and__, __rand__ = _operator(np.bitwise_and), _reflected(np.bitwise_and)
    __or__, __ror__ = _operator(np.bitwise_or), _reflected(np.bitwise_or)
    __xor__, __rxor__ = _operator(np.bitwise_xor), _reflected(np.bitwise_xor)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _equality(np.equal), _equality(np.not_equal)
    __neg__, __abs__ = _operator(np.negative), _operator(np.absolute)
    __pos__, __invert__ = _operator(np.positive), _operator(np.invert)
    __mul__ = _operator(np.multiply)
    __hash__ = object.__hash__
    __iter__ = None  # or Python would run a job for each row
    __pandas_priority__ = 5000  # so that `frame + matrix` comes here whole

    def multiply(self, other: MatrixLike) -> Matrix:
        """Multiply entry by entry, as `A * other` does. `hama.multiply` is the matrix product.

        Parameters
        ----------
        other : Matrix, array, sparse matrix or number
            It is broadcast as in NumPy.

        Returns
        -------
        Matrix
            Sparse if either operand is.

        Examples
        --------
        >>> ws.matrix([1.0, 2.0]).multiply([3.0, 4.0]).to_numpy()
        array([3., 8.])
        """
        return self._apply(np.multiply, self, other)

    def __rmul__(self, other: MatrixLike) -> Matrix:
        if isinstance(other, sp.spmatrix | np.matrix):
            raise InputError(f"* is ambiguous for a {type(other).__name__}: use @ or np.multiply")
        return self._apply(np.multiply, other, self)

    def __bool__(self: Any) -> bool:
        if self.dtype == bool:  # or `if a == b:` would always hold
            raise InputError("a matrix is neither true nor false: .min() is all, and .max() is any")
        return True

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        plain = ufunc is np.matmul or (ufunc.nout == 1 and ufunc.signature is None)
        if method != "__call__" or options or not plain:
            return NotImplemented
        return self._apply(ufunc, *inputs)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        """NumPy refuses any other function, where it would treat the matrix as a single value."""
        if function in _METHODS and arguments and arguments[0] is self:
            return methodcaller(function.__name__, *arguments[1:], **options)(self)
        if function in _FUNCTIONS:
            return _FUNCTIONS[function](*arguments, **options)
        return NotImplemented

    # scipy.sparse.linalg.LinearOperator: NumPy vectors in and out, and a job for each product.

    def matvec(self, x: ArrayLike) -> np.ndarray:
        """Compute `A @ x`, so that SciPy can take a Matrix as a `LinearOperator`.

        Each call is a job of its own. A lazy matrix is computed once, at the first call.

        Parameters
        ----------
        x : array
            A vector, or several as columns.

        Returns
        -------
        numpy.ndarray

        Examples
        --------
        >>> ws.poisson(3).matvec(np.ones(3))
        array([1., 0., 1.])
        """
        return (self._resident() @ x).to_numpy()

    def rmatvec(self, x: ArrayLike) -> np.ndarray:
        """Compute `A.conj().T @ x`, as `matvec` computes `A @ x`.

        Parameters
        ----------
        x : array
            A vector, or several as columns.

        Returns
        -------
        numpy.ndarray

        Examples
        --------
        >>> ws.matrix([[1.0, 2.0], [3.0, 4.0]]).rmatvec(np.ones(2))
        array([4., 6.])
        """
        return (np.conj(x).T @ self._resident()).to_numpy().conj().T

    matmat, rmatmat = matvec, rmatvec

    def _resident(self: Any) -> Any:
        return self if self.grid.resident else self.cached("resident", self.persist)
