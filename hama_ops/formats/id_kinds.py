"""The types that ids and labels may have, and how an id of one type is an id of another.

A kind is int64, uint64, string, binary, binary(WIDTH), uuid or decimal(PRECISION,SCALE). Integers
are NumPy arrays, except as a matrix's labels, and the other kinds are one Arrow array.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hama_ops.formats.arrays import binaries, from_numpy, from_rows, layout, text, to_numpy

Ids = Any
INTEGERS = "int64", "uint64"
MAX_DIGITS = 76  # of Arrow's decimals
_TYPES = {"string": pa.large_string(), "binary": pa.large_binary(), "uuid": pa.uuid()}
_UUID = "^[[:xdigit:]]{8}(-?[[:xdigit:]]{4}){3}-?[[:xdigit:]]{12}$"


def kind_of_type(type: pa.DataType) -> str | None:
    """None if a column of this type holds no ids as it is."""
    if pa.types.is_integer(type):
        return "uint64" if type == pa.uint64() else "int64"
    if pa.types.is_decimal(type):
        return f"decimal({type.precision},{type.scale})"
    if pa.types.is_fixed_size_binary(type):
        return f"binary({type.byte_width})"
    others = {"string": pa.string(), "binary": pa.binary()}
    return next((kind for kind, known in (*_TYPES.items(), *others.items()) if type == known), None)


def type_of(kind: str) -> pa.DataType:
    if kind.startswith("decimal"):
        precision, scale = _figures(kind)
        return (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)
    if kind.startswith("binary("):
        return pa.binary(*_figures(kind))
    return _TYPES[kind] if kind in _TYPES else pa.type_for_alias(kind)


def _figures(kind: str) -> list[int]:
    return list(map(int, re.findall(r"-?\d+", kind)))


def plain(ids: Ids) -> Ids:
    """Integers as NumPy's."""
    return to_numpy(ids) if isinstance(ids, pa.Array) and pa.types.is_integer(ids.type) else ids


def stored_kind(ids: Ids) -> str:
    kind = kind_of_type(pa.from_numpy_dtype(ids.dtype) if isinstance(ids, np.ndarray) else ids.type)
    assert kind
    return kind


def kind_of(ids: Ids) -> str:
    """The kind that the ids need: "small" if both integer types hold them, "any" if all do."""
    if not isinstance(ids := plain(ids), np.ndarray):
        return stored_kind(ids)
    if ids.min(initial=0) < 0:
        return "int64"
    return "any" if not len(ids) else "uint64" if ids.max() >= 2**63 else "small"


def common_kind(kinds: Iterable[str]) -> str:
    """The narrowest that holds ids of all these kinds."""
    needed = set(kinds) - {"any"}
    if needed <= {"small", "int64"} or needed <= {"small", "uint64"}:
        return "uint64" if "uint64" in needed else "int64"
    if len(needed) == 1:
        return needed.pop()
    decimals = [_figures(kind) for kind in needed if kind.startswith("decimal")]
    integers = [[20, 0]] * len(needed & {"small", *INTEGERS})
    if decimals and len(decimals) + len(integers) == len(needed):
        scale = max(scale for _, scale in decimals + integers)
        precision = scale + max(precision - scale for precision, scale in decimals + integers)
        return f"decimal({precision},{scale})" if precision <= MAX_DIGITS else "string"
    return "binary" if any(kind.startswith("binary") for kind in needed) else "string"


def as_kind(ids: Ids | pa.ChunkedArray, kind: str) -> Ids:
    """The ids in a kind that `common_kind` gave for them."""
    if kind == "string":
        return text(ids)
    if isinstance(ids, pa.ChunkedArray):
        ids = pa.concat_arrays([pa.nulls(0, ids.type), *ids.chunks])
    if kind in INTEGERS:
        return plain(ids).astype(kind, copy=False) if len(ids) else np.zeros(0, kind)
    if not len(ids):
        return pa.nulls(0, type_of(kind))
    ids = from_numpy(ids) if isinstance(ids, np.ndarray) else ids
    if kind == "binary" and not stored_kind(ids).startswith("binary"):
        ids = ids.storage if ids.type == pa.uuid() else text(ids)
    return ids if ids.type == type_of(kind) else ids.cast(type_of(kind))


def convert(ids: Ids, kind: str) -> tuple[Ids, np.ndarray]:
    """Those of the ids that a graph of this kind could have, and their positions.

    An id is its text: 7 is "7", and neither is "007". A decimal is its number.
    """
    ids, given = plain(ids), stored_kind(ids)
    if kind in ("string", given):
        return as_kind(ids, kind), np.arange(len(ids))
    if kind in INTEGERS:
        return _to_integers(ids, given, kind)
    if kind.startswith("decimal"):
        return _to_decimals(ids, given, kind)
    if kind == "uuid" and not given.startswith("binary"):
        digits, places = _matching(text(ids), _UUID)
        offsets, data = layout(pc.replace_substring(digits, "-", ""))
        raw = bytes.fromhex(data[offsets[0] : offsets[-1]].tobytes().decode())
        return from_rows(np.frombuffer(raw, np.uint8).reshape(-1, 16), pa.uuid()), places
    ids = _unescaped(ids) if given == "string" else as_kind(ids, "binary")
    if kind == "binary":
        return ids, np.arange(len(ids))
    width = 16 if kind == "uuid" else _figures(kind)[0]
    places = np.flatnonzero(to_numpy(pc.binary_length(ids)) == width)
    return ids.take(from_numpy(places)).cast(pa.binary(width)).cast(type_of(kind)), places


def _matching(texts: pa.Array, pattern: str) -> tuple[pa.Array, np.ndarray]:
    places = np.flatnonzero(to_numpy(pc.match_substring_regex(texts, pattern)))
    return texts.take(from_numpy(places)), places


def _to_integers(ids: Ids, given: str, kind: str) -> tuple[np.ndarray, np.ndarray]:
    values, places = ids, np.arange(len(ids))
    if given not in INTEGERS:
        texts = text(ids)
        if given.startswith("decimal"):
            texts = pc.replace_substring_regex(texts, r"\.0*$", "")
        texts, places = _matching(texts, r"^(0|-?[1-9]\d{0,19})$")
        with suppress(pa.ArrowInvalid):
            return to_numpy(texts.cast(kind)), places
        values = np.array(list(map(int, texts.to_pylist())), object)
    limits = np.iinfo(kind)
    fits = (values >= limits.min) & (values <= limits.max)
    return values[fits].astype(kind), places[fits]


def _to_decimals(ids: Ids, given: str, kind: str) -> tuple[pa.Array, np.ndarray]:
    if given.startswith("decimal"):
        with suppress(pa.ArrowInvalid):
            return ids.cast(type_of(kind)), np.arange(len(ids))
    precision, scale = _figures(kind)
    whole = rf"(0|[1-9]\d{{0,{precision - scale - 1}}})" if precision > scale else "0"
    texts = pc.replace_substring_regex(text(ids), r"(\.\d*?)0+$", r"\1")
    texts, places = _matching(texts, rf"^-?{whole}(\.\d{{0,{max(scale, 0)}}})?$")
    return texts.cast(type_of(kind)), places


def _unescaped(texts: pa.Array) -> pa.Array:
    """The bytes that `text` printed."""
    raw = texts.cast(pa.large_binary())
    if not pc.any(pc.match_substring(texts, "\\x")).as_py():
        return raw
    escape = re.compile(rb"\\x([0-9a-fA-F]{2})")
    return binaries([escape.sub(lambda m: codecs.decode(m[1], "hex"), b) for b in raw.to_pylist()])
