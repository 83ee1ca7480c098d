"""Python values as bytes without pickle, for checkpoints and stored pairs.

The bytes are MessagePack, with the extension types below. docs/stored-format.md has them.
A checkpoint keeps its large arrays beside those bytes, so that they are copied only once.
"""

from __future__ import annotations

import pickle
from functools import partial
from types import SimpleNamespace
from typing import Any

import msgpack
import numpy as np

from hama_ops.storage import Arrays

BYTES_PER_SECOND = 20e6  # about, for many small values
TUPLE, SET, FROZENSET, INTEGER, COMPLEX, ARRAY, SCALAR, LARGE_ARRAY = range(1, 9)
LARGE_BYTES = 1 << 16
_COLLECTIONS: dict[type, int] = {tuple: TUPLE, set: SET, frozenset: FROZENSET}


class NotPlain(TypeError):
    """Only a pickle could hold this value."""


class _Inspector(pickle.Pickler):
    """Finds what MessagePack would silently turn into bytes. It walks at the speed of C."""

    def reducer_override(self, value: Any) -> Any:
        if value is bytearray or isinstance(value, memoryview):  # of the former, it sees the class
            raise NotPlain("a bytearray or a memoryview")
        return NotImplemented if isinstance(value, type) else (int, ())


def encode(value: Any, large: Arrays | None = None) -> np.ndarray:
    try:
        packed = _pack(value, large)
        _Inspector(SimpleNamespace(write=len), 4).dump(value)
        return np.frombuffer(packed, np.uint8)
    except (ValueError, RecursionError) as error:
        raise NotPlain("a value that holds itself, or is nested too deeply") from error


def decode(data: np.ndarray | bytes, large: Arrays | None = None) -> Any:
    restore = partial(_restore, large or {})
    return msgpack.unpackb(
        bytes(data), ext_hook=restore, strict_map_key=False, unicode_errors="surrogatepass"
    )


def to_arrays(value: Any) -> Arrays | None:
    """A checkpoint's block, which shares no memory with the value. None if that is not plain."""
    large: Arrays = {}
    try:
        return {"value": encode(value, large), **large}
    except NotPlain:
        return None


def from_arrays(arrays: Arrays) -> Any:
    """A value that shares no memory with the block, and so may be changed."""
    return decode(arrays["value"], arrays)


def _pack(value: Any, large: Arrays | None) -> bytes:
    extend = partial(_extend, large)
    return msgpack.packb(value, default=extend, strict_types=True, unicode_errors="surrogatepass")


def _extend(large: Arrays | None, value: Any) -> Any:
    kind = type(value)
    fields: Any
    if kind in _COLLECTIONS:
        code, fields = _COLLECTIONS[kind], list(value)
    elif kind is int:
        code, fields = INTEGER, hex(value)
    elif kind is complex:
        code, fields = COMPLEX, [value.real, value.imag]
    elif (
        not (kind is np.ndarray or isinstance(value, np.generic)) or value.dtype.kind not in "biufc"
    ):
        raise NotPlain(f"a {kind.__name__}")
    elif large is not None and value.nbytes >= LARGE_BYTES and value.dtype.isnative:
        code, fields = LARGE_ARRAY, str(len(large))
        large[fields] = value.copy()
    else:
        code = ARRAY if kind is np.ndarray else SCALAR
        fields = [value.dtype.str, list(value.shape), value.tobytes()]
    return msgpack.ExtType(code, _pack(fields, large))


def _restore(large: Arrays, code: int, data: bytes) -> Any:
    fields = decode(data, large)
    if code == INTEGER:
        return int(fields, 16)
    if code == COMPLEX:
        return complex(*fields)
    if code == LARGE_ARRAY:
        return large[fields].copy()
    if code in (ARRAY, SCALAR):
        array = np.frombuffer(fields[2], fields[0]).reshape(fields[1]).copy()
        return array if code == ARRAY else array[()]
    return {TUPLE: tuple, SET: set, FROZENSET: frozenset}[code](fields)
