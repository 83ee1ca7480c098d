"""Between NumPy and Arrow by their buffers.

`pyarrow.array`, `pyarrow.scalar` and `to_numpy` import pandas where it is installed, which takes
longer than reading a small file.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def to_numpy(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """A writable copy of numbers or booleans without nulls."""
    if pa.types.is_boolean(column.type):
        return to_numpy(column.cast(pa.uint8())).view(bool)
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    return np.concatenate([np.from_dlpack(chunk) for chunk in chunks or [pa.nulls(0, column.type)]])


def from_numpy(values: np.ndarray) -> pa.Array:
    if values.dtype == bool:
        return from_numpy(values.view(np.uint8)).cast(pa.bool_())
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, data])


def binaries(items: Sequence[bytes]) -> pa.Array:
    offsets = np.cumsum([0, *map(len, items)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(items))]
    return pa.Array.from_buffers(pa.large_binary(), len(items), buffers)


def strings(items: Sequence[str]) -> pa.Array:
    return binaries([item.encode() for item in items]).cast(pa.large_string())


def text(column: pa.Array | pa.ChunkedArray | np.ndarray) -> pa.Array:
    """Any column as one array of large strings."""
    if isinstance(column, np.ndarray):
        column = from_numpy(column)
    column = column.cast(pa.large_string())
    if isinstance(column, pa.ChunkedArray):
        return pa.concat_arrays([strings([]), *column.chunks])
    return column


def join(*parts: pa.Array | str) -> pa.Array:
    """Strings joined row by row; a `str` stands in every row."""
    columns = [strings([part])[0] if isinstance(part, str) else part for part in (*parts, "")]
    return pc.binary_join_element_wise(*columns)


def layout(column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and the bytes of a string array."""
    _, offsets, data = column.buffers()
    kind = np.int64 if pa.types.is_large_string(column.type) else np.int32
    used = slice(column.offset, column.offset + len(column) + 1)
    return np.frombuffer(offsets, kind)[used], np.frombuffer(data or b"", np.uint8)
