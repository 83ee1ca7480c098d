"""BLAS calls that work in place and release the GIL. NumPy's cannot add in place, and SciPy's
wrappers hold the GIL, which would stop a worker's other threads and its transfers."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import cython_blas, cython_lapack

PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@cache
def _routine(module: Any, name: str, arguments: int) -> Any:
    capsule = module.__pyx_capi__[name]
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)
    return signature(_address_of(capsule, _name_of(capsule)))


def call(module: Any, name: str, dtype: np.dtype, *arguments: Any) -> None:
    """Call a routine of `cython_blas` or `cython_lapack`. Floats are passed as `dtype`."""
    types: dict[type, Any] = {bytes: "S1", int: np.intc, float: dtype}
    boxes = [
        argument if isinstance(argument, np.ndarray) else np.array(argument, types[type(argument)])
        for argument in arguments
    ]
    _routine(module, PREFIXES[dtype.char] + name, len(boxes))(*(box.ctypes.data for box in boxes))


def lapack(name: str, dtype: np.dtype, *arguments: Any) -> int:
    """Call a routine whose last argument is `info`, and return that."""
    info = np.zeros(1, np.intc)
    call(cython_lapack, name, dtype, *arguments, info)
    return int(info[0])


def gemm(
    left: np.ndarray, right: np.ndarray, into: np.ndarray, factor: float = 1.0, kept: float = 1.0
) -> None:
    """`into = kept * into + factor * left @ right`, all of one dtype and with contiguous rows."""
    (height, inner), width = left.shape, right.shape[1]
    if height and inner and width:
        # BLAS is column-major, so it sees the transposes: into.T += right.T @ left.T.
        step = max(width, into.strides[0] // into.itemsize)
        operands = *_rows(right), *_rows(left), kept, into, step
        call(cython_blas, "gemm", into.dtype, b"N", b"N", width, height, inner, factor, *operands)


def syrk(block: np.ndarray, into: np.ndarray) -> None:
    """Add the upper triangle of `block.T @ block` to `into`, which is contiguous and as real."""
    height, width = block.shape
    call(
        cython_blas,
        "syrk",
        into.dtype,
        b"L",
        b"N",
        width,
        height,
        1.0,
        *_rows(block),
        1.0,
        into,
        width,
    )


def _rows(array: np.ndarray) -> tuple[np.ndarray, int]:
    """The array with contiguous rows, and the step from one row to the next.

    A transposed view is copied, not flagged: a transfer between workers may reorder it, and BLAS
    must round alike either way.
    """
    down, across = (stride / array.itemsize for stride in array.strides)
    if across == 1 and down >= array.shape[1] and down.is_integer():
        return array, int(down)
    return np.ascontiguousarray(array), array.shape[1]
