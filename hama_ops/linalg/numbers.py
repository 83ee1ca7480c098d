"""Number types of results, and integer arithmetic that is exact or refused."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hama_ops.errors import InputError, Overflow
from hama_ops.linalg.blocks import Block, values_of

SUPPORTED = "?bBhHiIlLqQfdFD"


def storable(dtype: Any) -> np.dtype:
    """The type in which a matrix holds numbers given as `dtype`."""
    dtype = np.dtype(dtype).newbyteorder("=")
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


def cast(block: Block, dtype: Any) -> Block:
    return block.astype(dtype, copy=False)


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


def overflow(dtype: np.dtype) -> Overflow:
    return Overflow(f"integer overflow: a result does not fit {dtype}; convert to float64 to round")
