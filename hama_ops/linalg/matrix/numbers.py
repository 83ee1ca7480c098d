"""Number types and their ranges, and integer arithmetic that is exact or refused."""

from __future__ import annotations

import math
import types
from collections.abc import Callable, Coroutine, Generator, Sequence
from functools import wraps
from typing import Any

import numpy as np

from hama_ops.errors import InputError, Overflow
from hama_ops.linalg.matrix.blocks import Block, values_of, with_values

SUPPORTED = "?bBhHiIlLqQfdFD"
EPS = float(np.finfo(float).eps)
SAFE_EXPONENT = 200  # a matrix within 2**200 of 1 needs no scaled copy


def storable(dtype: Any) -> np.dtype:
    """The type in which a matrix holds numbers given as `dtype`."""
    try:
        dtype = np.dtype(dtype).newbyteorder("=")
    except TypeError as error:
        raise InputError(f"{dtype!r} is not a NumPy type") from error
    if dtype == np.float16:
        return np.dtype(np.float32)
    if dtype.char not in SUPPORTED:
        raise InputError(
            f"a matrix holds bool, integer, float or complex numbers of up to 64 bits, not {dtype}"
        )
    return dtype


def result_dtype(*operands: Any, signed: bool = False) -> np.dtype:
    """NumPy's result for dtypes and Python scalars, except that integers widen to 64 bits."""
    dtypes = [operand for operand in operands if isinstance(operand, np.dtype)]
    if any(d.kind in "fc" for d in dtypes) or any(isinstance(o, float | complex) for o in operands):
        return storable(np.result_type(*operands))
    signed = signed or any(o < 0 if isinstance(o, int) else o.kind == "i" for o in operands)
    return np.dtype(np.uint64 if np.dtype(np.uint64) in dtypes and not signed else np.int64)


def largest(block: Block) -> int:
    """The largest magnitude in an integer block."""
    values = values_of(block)
    return max(int(values.max(initial=0)), -int(values.min(initial=0)))


def peak(block: Block) -> float:
    """The largest magnitude in a real block, or NaN if it holds one. It copies nothing."""
    values = values_of(block)
    return float(np.maximum(float(values.max(initial=0)), -float(values.min(initial=0))))


def scaling_exponent(magnitude: float) -> int:
    """The power of two to scale a matrix by, so that no sum of squares overflows or vanishes."""
    exponent = -math.frexp(magnitude)[1]
    return exponent if abs(exponent) > SAFE_EXPONENT else 0


def cast(block: Block, dtype: Any) -> Block:
    return block if block.dtype == dtype else with_values(block, values_of(block).astype(dtype))


def converted(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """NumPy's `astype`, which rounds toward zero, except that what does not fit is refused."""
    if values.dtype.kind == "c" and dtype.kind in "iuf":
        if values.imag.any():
            raise InputError(f"complex numbers do not fit {dtype}: take .real or abs() first")
        values = values.real
    if dtype.kind in "iu" and values.size:
        limits = np.iinfo(dtype)  # Python compares its floats with integers exactly
        if not (
            limits.min - 1 < values.min(keepdims=True).item()
            and values.max(keepdims=True).item() < limits.max + 1
        ):
            raise Overflow(f"a value is NaN or out of the range of {dtype}: choose another type")
    with np.errstate(over="ignore"):
        return values.astype(dtype, copy=False)


def exactly(
    operation: Callable[..., Block], operands: Sequence[Block], dtype: np.dtype, bound: int
) -> Block:
    """`operation` on integer blocks, given a `bound` on the size of its results.

    Past the bound, the wrapped result is compared with one in floating point: they differ by a
    multiple of the type's range or by rounding, and rounding must be far less than that range.
    """
    wrapped = operation(*(cast(operand, dtype) for operand in operands))
    if bound > np.iinfo(dtype).max:
        shadow = operation(*(cast(operand, np.float64) for operand in operands))
        gap = np.abs(values_of(shadow - cast(wrapped, np.float64))).max(initial=0)
        if gap > 2.0 ** (8 * dtype.itemsize - 2):
            raise overflow(dtype)
    return wrapped


def quietly(function: Callable[..., Coroutine[Any, Any, Any]]) -> Callable[..., Any]:
    """`np.errstate(all="ignore")` for a loop's coroutine, which changes threads as it awaits."""

    @wraps(function)
    @types.coroutine
    def turns(*arguments: Any, **settings: Any) -> Generator[Any, Any, Any]:
        coroutine, answer = function(*arguments, **settings), None
        while True:
            try:
                with np.errstate(all="ignore"):
                    request = coroutine.send(answer)
            except StopIteration as end:
                return end.value
            answer = yield request

    return turns


def overflow(dtype: np.dtype) -> Overflow:
    return Overflow(f"integer overflow: a result does not fit {dtype}; convert to float64 to round")


def not_finite(name: str) -> InputError:
    return InputError(f"{name} holds NaN or infinity")
