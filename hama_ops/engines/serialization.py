"""Python values as bytes without pickle, for checkpoints and stored pairs.

The bytes are MessagePack, with the extension types below. docs/stored-format.md has them.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import msgpack
import numpy as np
import xxhash

BYTES_PER_SECOND = 20e6  # about, for many small values
TUPLE, SET, FROZENSET, INTEGER, COMPLEX, ARRAY, SCALAR = range(1, 8)
_COLLECTIONS: dict[type, int] = {tuple: TUPLE, set: SET, frozenset: FROZENSET}


class NotPlain(TypeError):
    """Only a pickle could hold this value."""


class _Inspector(pickle.Pickler):
    """Finds what MessagePack would silently turn into bytes. It walks at the speed of C."""

    def reducer_override(self, value: Any) -> Any:
        if value is bytearray or isinstance(value, memoryview):  # of the former, it sees the class
            raise NotPlain("a bytearray or a memoryview")
        return NotImplemented if isinstance(value, type) else (int, ())


def encode(value: Any) -> np.ndarray:
    try:
        packed = _pack(value)
        _Inspector(SimpleNamespace(write=len), 4).dump(value)
        return np.frombuffer(packed, np.uint8)
    except (ValueError, RecursionError) as error:
        raise NotPlain("a value that holds itself, or is nested too deeply") from error


def decode(data: np.ndarray | bytes) -> Any:
    return _unpack(bytes(data))


def digest(values: Iterable[Any]) -> str | None:
    """Of the values' content, or None if one is not plain."""
    state = xxhash.xxh3_128()
    try:
        for value in values:
            state.update(encode(value).data)
    except NotPlain:
        return None
    return state.hexdigest()


def state_of(value: Any, **arrays: np.ndarray) -> dict[str, np.ndarray] | None:
    """A state for a checkpoint, or None if the value is not plain."""
    try:
        return {"plain": encode(value), **arrays}
    except NotPlain:
        return None


def _pack(value: Any) -> bytes:
    return msgpack.packb(value, default=_extend, strict_types=True, unicode_errors="surrogatepass")


def _unpack(data: bytes) -> Any:
    return msgpack.unpackb(
        data, ext_hook=_restore, strict_map_key=False, unicode_errors="surrogatepass"
    )


def _extend(value: Any) -> Any:
    kind = type(value)
    if kind in _COLLECTIONS:
        return msgpack.ExtType(_COLLECTIONS[kind], _pack(list(value)))
    if kind is int:
        return msgpack.ExtType(INTEGER, _pack(hex(value)))
    if kind is complex:
        return msgpack.ExtType(COMPLEX, _pack([value.real, value.imag]))
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufc":
        fields = [value.dtype.str, list(value.shape), value.tobytes()]
        return msgpack.ExtType(ARRAY if kind is np.ndarray else SCALAR, _pack(fields))
    raise NotPlain(f"a {kind.__name__}")


def _restore(code: int, data: bytes) -> Any:
    fields = _unpack(data)
    if code == INTEGER:
        return int(fields, 16)
    if code == COMPLEX:
        return complex(*fields)
    if code in (ARRAY, SCALAR):
        array = np.frombuffer(fields[2], fields[0]).reshape(fields[1]).copy()
        return array if code == ARRAY else array[()]
    return {TUPLE: tuple, SET: set, FROZENSET: frozenset}[code](fields)
