"""`hama.det` and `hama.slogdet`: the product of the pivots of LU."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hama_ops.errors import Overflow
from hama_ops.linalg.direct.factors import Breakdown, factorise, square
from hama_ops.linalg.direct.scaling import shifted
from hama_ops.linalg.matrix.matrix import MatrixLike, in_order

RUN = 512  # this many fractions from 1/2 to 1 cannot multiply to zero


class LogDeterminant(NamedTuple):
    """The result of `slogdet`, which unpacks as ``sign, logabsdet``.

    Attributes
    ----------
    sign : float or complex
        1 or -1, a complex number of magnitude 1, or 0 if the determinant is.
    logabsdet : float
        The natural logarithm of the determinant's magnitude.

    Examples
    --------
    >>> hama.slogdet(np.zeros((2, 2)))
    LogDeterminant(sign=0.0, logabsdet=-inf)
    """

    sign: float | complex
    logabsdet: float


@dataclass(frozen=True)
class Wide:
    """`fraction * 2**exponent`: a logarithm's range, without its loss of digits."""

    fraction: Any
    exponent: int

    @classmethod
    def product(cls, factors: np.ndarray, swaps: int, exponent: int = 0) -> Wide:
        factors = np.append(factors, (-1) ** swaps)
        while True:
            exponents = np.frexp(np.abs(factors))[1]
            exponent += int(exponents.sum())
            factors = shifted(factors, -exponents)
            if len(factors) == 1:
                return cls(factors.item(), exponent)
            factors = np.multiply.reduceat(factors, range(0, len(factors), RUN))

    def number(self) -> Any:
        return shifted(np.array(self.fraction), self.exponent).item()

    def logarithm(self) -> LogDeterminant:
        if not (size := abs(self.fraction)):
            return LogDeterminant(self.fraction, -math.inf)
        logarithm = math.log(2 * size) + (self.exponent - 1) * math.log(2)
        return LogDeterminant(self.fraction / size, logarithm)


def slogdet(A: MatrixLike) -> LogDeterminant:
    """Compute the determinant's sign and the logarithm of its magnitude, which cannot overflow.

    Parameters
    ----------
    A : Matrix, array or sparse matrix
        Square. The factors are dense, also of a sparse A.

    Returns
    -------
    LogDeterminant

    Raises
    ------
    InputError
        If A is not square and finite, or its factors do not fit the workers' memory.

    Examples
    --------
    >>> sign, logarithm = hama.slogdet(np.diag([-1e200, 1e200]))
    >>> sign, round(logarithm)
    (-1.0, 921)
    """
    return determinant(A).logarithm()


def det(A: MatrixLike) -> float | complex:
    """Compute the determinant by LU. A singular matrix may give a tiny number instead of 0.

    Parameters
    ----------
    A : Matrix, array or sparse matrix
        Square. The factors are dense, also of a sparse A.

    Returns
    -------
    float or complex

    Raises
    ------
    InputError
        As `slogdet` does, and if the determinant is too large or too small for a float.

    Examples
    --------
    >>> round(hama.det([[1.0, 2.0], [3.0, 4.0]]), 6)
    -2.0
    """
    value = determinant(A)
    if value.fraction and not sys.float_info.min_exp <= value.exponent <= sys.float_info.max_exp:
        digits = value.logarithm().logabsdet / math.log(10)
        raise Overflow(f"the determinant's size, about 1e{digits:.0f}, fits no float: use slogdet")
    return value.number()


def determinant(A: Any) -> Wide:
    A = in_order(square(A))
    try:
        factors = factorise(A, "lu")
    except Breakdown:
        return Wide(0j if A.dtype.kind == "c" else 0.0, 0)
    return Wide.product(factors.diagonal, factors.swaps, -factors.exponent)
