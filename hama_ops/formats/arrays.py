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
    """Any column as one array of large strings. UUIDs and bytes are written as DuckDB does."""
    if isinstance(column, np.ndarray):
        column = from_numpy(column)
    if isinstance(column, pa.ChunkedArray):
        chunks = list(map(text, column.chunks))
        return chunks[0] if len(chunks) == 1 else pa.concat_arrays([strings([]), *chunks])
    if column.type == pa.uuid():
        return _hyphenated(column)
    if column.type in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(
        column.type
    ):
        return _escaped(column.cast(pa.large_binary()))
    printed = column.cast(pa.large_string())
    if pa.types.is_decimal(column.type) and pc.any(pc.match_substring(printed, "E")).as_py():
        # Arrow gives small decimals an exponent, with which they would not be read back as ids.
        plain = [None if number is None else f"{number:f}" for number in column.to_pylist()]
        return pa.array(plain, pa.large_string())
    return printed


def _hyphenated(column: pa.Array) -> pa.Array:
    digits = np.frombuffer(to_rows(column).tobytes().hex().encode(), np.uint8).reshape(-1, 32)
    spelled = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)
    return _printed(column, np.arange(len(column) + 1) * 36, spelled)


def _escaped(column: pa.Array) -> pa.Array:
    """Printable ASCII stands for itself, but for the backslash. Any other byte is as in \\x0A."""
    offsets, data = layout(column)
    data = data[offsets[0] : offsets[-1]]
    odd = (data < 32) | (data > 126) | (data == ord("\\"))
    escapes = np.frombuffer(b"".join(b"\\x%02X" % byte for byte in range(256)), np.uint8)
    spelled, used = escapes.reshape(256, 4)[data], np.repeat(odd, 4).reshape(-1, 4)
    spelled[~odd, 0], used[:, 0] = data[~odd], True
    ends = np.append(0, np.cumsum(1 + 3 * odd))
    return _printed(column, ends[offsets - offsets[0]], spelled[used])


def _printed(column: pa.Array, offsets: np.ndarray, data: np.ndarray) -> pa.Array:
    valid = column.is_valid().buffers()[1] if column.null_count else None
    buffers = [valid, pa.py_buffer(offsets), pa.py_buffer(np.ascontiguousarray(data))]
    return pa.Array.from_buffers(pa.large_string(), len(column), buffers)


def to_rows(column: pa.Array) -> np.ndarray:
    """A row of bytes for each item of a fixed width, such as a UUID or a decimal."""
    column = getattr(column, "storage", column)
    width, data = column.type.byte_width, np.frombuffer(column.buffers()[1] or b"", np.uint8)
    return data[column.offset * width :][: len(column) * width].reshape(len(column), width)


def from_rows(rows: np.ndarray, type: pa.DataType) -> pa.Array:
    return pa.Array.from_buffers(type, len(rows), [None, pa.py_buffer(np.ascontiguousarray(rows))])


def join(*parts: pa.Array | str) -> pa.Array:
    """Strings joined row by row; a `str` stands in every row."""
    columns = [strings([part])[0] if isinstance(part, str) else part for part in (*parts, "")]
    return pc.binary_join_element_wise(*columns)


def layout(column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and the bytes of an array of strings or of bytes."""
    _, offsets, data = column.buffers()
    kind = np.int32 if column.type in (pa.string(), pa.binary()) else np.int64
    used = slice(column.offset, column.offset + len(column) + 1)
    return np.frombuffer(offsets, kind)[used], np.frombuffer(data or b"", np.uint8)
