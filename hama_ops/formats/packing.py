"""Columns of numbers or strings as the plain arrays that the store takes."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from hama_ops.formats.arrays import layout


def pack(name: str, column: Any) -> dict[str, np.ndarray]:
    """A column of numbers or strings as arrays for the store."""
    if isinstance(column, np.ndarray):
        return {name: column}
    offsets, data = layout(column)
    return {f"{name}.offsets": offsets - offsets[0], f"{name}.utf8": data[offsets[0] : offsets[-1]]}


def unpack(name: str, arrays: dict[str, np.ndarray]) -> Any:
    if name in arrays:
        return arrays[name]
    offsets, data = arrays[f"{name}.offsets"], arrays[f"{name}.utf8"]
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)
