"""Columns of numbers or ids as the plain arrays that the store takes."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from hama_ops.formats.arrays import from_rows, layout, to_rows
from hama_ops.formats.id_kinds import plain, type_of


def pack(name: str, column: Any) -> dict[str, np.ndarray]:
    """The arrays' names tell the column's type."""
    if isinstance(column := plain(column), np.ndarray):
        return {name: column}
    if pa.types.is_decimal(column.type):
        digits = np.array([column.type.precision, column.type.scale], np.int64)
        return {f"{name}.decimal": to_rows(column), f"{name}.digits": digits}
    if column.type == pa.uuid() or pa.types.is_fixed_size_binary(column.type):
        return {f"{name}.{'uuid' if column.type == pa.uuid() else 'fixed'}": to_rows(column)}
    offsets, data = layout(column)
    form = "bytes" if pa.types.is_large_binary(column.type) else "utf8"
    return {
        f"{name}.offsets": offsets - offsets[0],
        f"{name}.{form}": data[offsets[0] : offsets[-1]],
    }


def unpack(name: str, arrays: dict[str, np.ndarray]) -> Any:
    """Integers come back as NumPy's."""
    if name in arrays:
        return arrays[name]
    if (rows := arrays.get(f"{name}.decimal")) is not None:
        return from_rows(rows, type_of("decimal({},{})".format(*arrays[f"{name}.digits"])))
    if (rows := arrays.get(f"{name}.uuid")) is not None:
        return from_rows(rows, pa.uuid())
    if (rows := arrays.get(f"{name}.fixed")) is not None:
        return from_rows(rows, pa.binary(rows.shape[1]))
    form, kind = ("utf8", "string") if f"{name}.utf8" in arrays else ("bytes", "binary")
    offsets, data = arrays[f"{name}.offsets"], arrays[f"{name}.{form}"]
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(type_of(kind), len(offsets) - 1, buffers)
