"""Columns of users' vertex ids or matrix labels: NumPy int64 or uint64, or Arrow large strings."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from numbers import Integral
from os.path import commonprefix
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hama_ops.errors import InputError
from hama_ops.formats.arrays import from_numpy, layout, strings, text, to_numpy
from hama_ops.kernels import hashing
from hama_ops.kernels.positions import BITMAP_SLACK, rank_in_bitmap

Ids = Any


def as_ids(value: Any, name: str) -> Ids:
    """Ids from a list, a NumPy or Arrow array or a pandas Series, with no digit lost."""
    if isinstance(value, pa.Array | pa.ChunkedArray):
        if value.type in (pa.string(), pa.large_string()) and len(value) and not value.null_count:
            return text(value)
        value = value.to_numpy(zero_copy_only=False) if not value.null_count else [None]
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise InputError(f"{name} must be a sequence of ids, not a {type(value).__name__}")
    if np.ma.is_masked(value):
        raise InputError(f"{name} holds masked ids")
    # NumPy would turn a list of mixed integers into floats.
    array = np.asarray(value) if hasattr(value, "dtype") else np.fromiter(value, object)
    if array.ndim != 1:
        raise InputError(f"{name} must have one dimension, not {array.ndim}")
    if array.dtype.kind in "iu":
        fits = array.dtype != np.uint64 or array.max(initial=0) < 2**63
        return array.astype(np.int64 if fits else np.uint64)
    if array.dtype.kind == "f":
        exact = 2.0 ** (np.finfo(array.dtype).nmant + 1)
        if np.all((np.abs(array) < exact) & (array == np.floor(array))):
            return array.astype(np.int64)
    items = array.tolist()
    for item in items:
        if isinstance(item, bool) or not isinstance(item, str | Integral):
            raise InputError(f"{name} holds {item!r}, and an id is an integer or a string")
    if not any(isinstance(item, str) for item in items):
        items = list(map(int, items))
        for dtype in (np.int64, np.uint64):
            limits = np.iinfo(dtype)
            if limits.min <= min(items, default=0) and max(items, default=0) <= limits.max:
                return np.array(items, dtype)
    return strings(list(map(str, items)))


def kind_of(ids: Ids) -> str:
    """The type that the ids need, or "small" if both integer types hold them."""
    if not isinstance(ids, np.ndarray):
        return "string"
    if ids.min(initial=0) < 0:
        return "int64"
    return "uint64" if ids.max(initial=0) >= 2**63 else "small"


def common_kind(kinds: Iterable[str]) -> str:
    needed = set(kinds) - {"small"} or {"int64"}
    return needed.pop() if len(needed) == 1 else "string"


def as_kind(ids: Ids, kind: str) -> Ids:
    return text(ids) if kind == "string" else ids.astype(kind, copy=False)


def concatenate(columns: Sequence[Ids]) -> Ids:
    if len(columns) == 1:
        return columns[0]
    if isinstance(columns[0], np.ndarray):
        return np.concatenate(columns)
    return pa.concat_arrays(list(columns))


def take(ids: Ids, positions: np.ndarray) -> Ids:
    return (
        ids.take(positions, 0) if isinstance(ids, np.ndarray) else ids.take(from_numpy(positions))
    )


def to_arrow(ids: Ids) -> pa.Array:
    return from_numpy(ids) if isinstance(ids, np.ndarray) else ids


def _strings(ids: pa.Array) -> hashing.Strings:
    offsets, data = layout(ids)
    offsets.flags.writeable = data.flags.writeable = False  # or numba would compile for both
    return offsets, data


def hashes(ids: Ids) -> np.ndarray:
    """64 bits for each id, the same in every process."""
    found = np.empty(len(ids), np.uint64)
    if isinstance(ids, np.ndarray):
        hashing.hash_integers(np.require(ids, requirements=["C", "W"]).view(np.uint64), found)
    elif len(ids):
        hashing.hash_strings(_strings(ids), found)
    return found


def first_appearances(ids: Ids) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct id first appears, rising, and each id's position among those."""
    codes = np.empty(len(ids), np.uint32)
    slots = np.zeros(2 << (len(ids) * 3 // 4).bit_length(), np.uint32)
    firsts = hashing.number_hashes(hashes(ids), slots, codes)
    certain = isinstance(ids, np.ndarray) or len(firsts) == len(ids)
    if certain or hashing.all_equal(_strings(ids), firsts.take(codes)):
        return firsts, codes
    codes = to_numpy(pc.dictionary_encode(ids).indices).view(np.uint32)  # two share a hash
    return np.unique(codes, return_index=True)[1], codes


def argsort(ids: Ids) -> np.ndarray:
    """Strings sort by the eight bytes after their common prefix, and whole only where those tie."""
    if isinstance(ids, np.ndarray):
        return np.argsort(ids)
    words = np.empty(len(ids), np.uint64)
    if len(ids):
        ends = [end.as_py().encode() for end in pc.min_max(ids).values()]
        prefix = commonprefix(ends)  # noqa: RUF071 - these are no paths
        hashing.leading_words(_strings(ids), len(prefix), words)
    order = np.argsort(words)
    same = np.diff(words[order]) == 0
    if same.any():
        tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
        order[tied] = order[tied][to_numpy(pc.sort_indices(take(ids, order[tied])))]
    return order


def inverse(order: np.ndarray) -> np.ndarray:
    """The permutation that undoes `order`."""
    places = np.empty(len(order), np.uint32)
    places[order] = np.arange(len(order), dtype=np.uint32)
    return places


def factorize(ids: Ids) -> tuple[Ids, np.ndarray]:
    """The distinct ids in rising order, and each id's position among them."""
    if isinstance(ids, np.ndarray) and len(ids):
        least = ids.min()
        if (span := int(ids.max()) - int(least) + 1) <= BITMAP_SLACK * len(ids):
            positions = np.empty(len(ids), np.uint32)
            return rank_in_bitmap(np.ascontiguousarray(ids), least, span, positions), positions
    firsts, codes = first_appearances(ids)
    distinct = take(ids, firsts)
    order = argsort(distinct)
    return take(distinct, order), inverse(order).take(codes)


def bisect(splitters: Ids, ids: Ids) -> np.ndarray:
    """For each id, how many of the rising splitters are at or before it."""
    if isinstance(ids, np.ndarray):
        return np.searchsorted(splitters, ids, "right").astype(np.uint16)
    found = np.zeros(len(ids), np.uint16)
    if len(ids) and len(splitters):
        hashing.bisect_strings(_strings(splitters), _strings(ids), found)
    return found


def search(table: Ids, ids: Ids) -> np.ndarray:
    """Where each id first appears in a table of ids of its kind, in any order, or -1."""
    if len(ids) == 1:
        equal = (
            table == ids[0] if isinstance(ids, np.ndarray) else to_numpy(pc.equal(table, ids[0]))
        )
        return np.append(np.flatnonzero(equal), -1)[:1]
    firsts, codes = first_appearances(concatenate([table, ids]))
    found = firsts.take(codes[len(table) :]).astype(np.int64)
    return np.where(found < len(table), found, -1)


def convert(ids: Ids, kind: str) -> tuple[Ids, np.ndarray]:
    """Those of the ids that a graph of this kind could have, and their positions.

    An id is its text: 7 is "7", and neither is "007".
    """
    if kind == "string":
        return text(ids), np.arange(len(ids))
    limits = np.iinfo(kind)
    if not isinstance(ids, np.ndarray):
        plain = np.flatnonzero(to_numpy(pc.match_substring_regex(ids, r"^(0|-?[1-9]\d{0,19})$")))
        values = np.array(list(map(int, take(ids, plain).to_pylist())), object)
    else:
        plain, values = np.arange(len(ids)), ids
    fits = (values >= limits.min) & (values <= limits.max)
    return values[fits].astype(kind), plain[fits]
