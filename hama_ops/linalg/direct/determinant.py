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
from hama_ops.linalg.matrix.matrix import in_order

RUN = 512  # this many fractions from 1/2 to 1 cannot multiply to zero


class LogDeterminant(NamedTuple):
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


def slogdet(A: Any) -> LogDeterminant:
    """The determinant's sign, and the natural logarithm of its size: (0, -inf) if it is zero."""
    return determinant(A).logarithm()


def det(A: Any) -> float | complex:
    """The determinant, or an error if it is too large or too small for a float."""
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
