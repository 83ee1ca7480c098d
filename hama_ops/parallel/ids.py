"""Columns of users' vertex ids or matrix labels, of the kinds in formats/id_kinds.py."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from decimal import Decimal
from numbers import Integral
from os.path import commonprefix
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hama_ops.errors import InputError
from hama_ops.formats.arrays import (
    binaries,
    from_numpy,
    from_rows,
    layout,
    strings,
    to_numpy,
    to_rows,
)
from hama_ops.formats.conversion import to_column, unpacked
from hama_ops.formats.id_kinds import INTEGERS, kind_of_type, plain, stored_kind
from hama_ops.formats.id_kinds import Ids as Ids
from hama_ops.formats.id_kinds import as_kind as as_kind
from hama_ops.formats.id_kinds import common_kind as common_kind
from hama_ops.formats.id_kinds import convert as convert
from hama_ops.formats.id_kinds import kind_of as kind_of
from hama_ops.kernels import hashing
from hama_ops.kernels.jit import FEW_ITEMS
from hama_ops.kernels.positions import BITMAP_SLACK, rank_in_bitmap

ID_TYPES = str, Integral, bytes, UUID, Decimal  # of one id
COMPILED_TAKE = 1 << 14  # strings, from which our kernel pays: Arrow's waits for each cache miss


def as_ids(value: Any, name: str) -> Ids:
    """Ids from a list, or a column of NumPy, Arrow, pandas or Polars, with no digit lost."""
    if hasattr(type(value), "dtype") and hasattr(value, "to_arrow"):
        value = value.to_arrow()
    elif not isinstance(getattr(value, "dtype", np.dtype(int)), np.dtype) and hasattr(
        value, "isna"
    ):
        value = to_column(value)  # pandas' own types, which NumPy would turn into objects
    if isinstance(value, pa.Array | pa.ChunkedArray):
        value = unpacked(pa.Table.from_arrays([value], [name]))[0]
        kind = kind_of_type(value.type)
        if kind and kind not in INTEGERS and len(value) and not value.null_count:
            return as_kind(value, kind)
        value = (
            [None]
            if value.null_count
            else to_numpy(value)
            if kind in INTEGERS
            else value.to_pylist()
        )
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise InputError(f"{name} must be a sequence of ids, not a {type(value).__name__}")
    if np.ma.is_masked(value):
        raise InputError(f"{name} holds masked ids")
    if not hasattr(value, "dtype"):  # NumPy would turn a list of mixed integers into floats
        return _from_objects(list(value), name)
    array = np.asarray(value)
    if array.ndim != 1:
        raise InputError(f"{name} must have one dimension, not {array.ndim}")
    if array.dtype.kind in "iu":
        fits = array.dtype != np.uint64 or array.max(initial=0) < 2**63
        return array.astype(np.int64 if fits else np.uint64)
    if array.dtype.kind == "f":
        exact = 2.0 ** (np.finfo(array.dtype).nmant + 1)
        if np.all((np.abs(array) < exact) & (array == np.floor(array))):
            return array.astype(np.int64)
    return _from_objects(array.tolist(), name)


def _from_objects(items: list[Any], name: str) -> Ids:
    types = set(map(type, items))

    def all_are(*wanted: type) -> bool:
        return all(issubclass(kind, wanted) for kind in types)

    if bool in types or Decimal in types or not all_are(*ID_TYPES):
        for item in items:
            number = not isinstance(item, Decimal) or item.is_finite()
            if isinstance(item, bool) or not (isinstance(item, ID_TYPES) and number):
                raise InputError(
                    f"{name} holds {item!r}, and an id is an integer, a string, bytes, a UUID or "
                    "a decimal"
                )
    if all_are(Integral):
        items = items if types == {int} else list(map(int, items))
        for dtype in (np.int64, np.uint64):
            limits = np.iinfo(dtype)
            if limits.min <= min(items, default=0) and max(items, default=0) <= limits.max:
                return np.array(items, dtype)
    elif all_are(UUID):
        raw = np.frombuffer(b"".join(item.bytes for item in items), np.uint8)
        return from_rows(raw.reshape(-1, 16), pa.uuid())
    elif all_are(Decimal, Integral):
        column = to_column([i if isinstance(i, Decimal) else Decimal(int(i)) for i in items])
        return as_kind(column, stored_kind(column))
    elif any(issubclass(kind, bytes) for kind in types):
        return binaries(list(map(_as_bytes, items)))
    return strings(items if types == {str} else list(map(str, items)))


def _as_bytes(item: Any) -> bytes:
    if isinstance(item, UUID):
        return item.bytes
    return item if isinstance(item, bytes) else str(item).encode()


def concatenate(columns: Sequence[Ids]) -> Ids:
    if len(columns) == 1:
        return columns[0]
    if isinstance(columns[0], np.ndarray):
        return np.concatenate(columns)
    return pa.concat_arrays(list(columns))


def take(ids: Ids, positions: np.ndarray) -> Ids:
    if isinstance(ids, np.ndarray):
        return ids.take(positions, 0)
    large = len(positions) >= COMPILED_TAKE and isinstance(ids, pa.LargeStringArray)
    if not large or ids.null_count or not 0 <= positions.min() <= positions.max() < len(ids):
        return ids.take(from_numpy(positions))
    (offsets, data), count = _strings(ids), len(positions)
    starts, (bounds, ends) = np.empty(count, np.int64), _allocated(count + 1, np.int64)
    hashing.find_strings(offsets, np.require(positions, np.int64, ["C", "W"]), starts, ends)
    content, taken = _allocated(int(ends[-1]) + 16, np.uint8)
    hashing.copy_strings(data, starts, ends, taken)
    return pa.Array.from_buffers(ids.type, count, [None, bounds, content[: int(ends[-1])]])


def _allocated(count: int, dtype: Any) -> tuple[pa.Buffer, np.ndarray]:
    """From Arrow's pool, which reuses pages where NumPy would ask the system for fresh ones."""
    buffer = pa.allocate_buffer(count * np.dtype(dtype).itemsize)
    return buffer, np.frombuffer(buffer, dtype)


def to_arrow(ids: Ids) -> pa.Array:
    return from_numpy(ids) if isinstance(ids, np.ndarray) else ids


def sort_keys(ids: Ids) -> pa.Array:
    """Values in the order of the ids, and equal where those are, that all Arrow's kernels take."""
    ids = to_arrow(ids)
    return ids.storage if ids.type == pa.uuid() else ids


def _as_binary(ids: pa.Array) -> pa.Array:
    """Bytes that sort as the ids do."""
    if ids.type in (pa.large_string(), pa.string(), pa.large_binary()):
        return ids.cast(pa.large_binary())
    rows = to_rows(ids)
    if pa.types.is_decimal(ids.type):  # the highest byte first, and negative numbers below
        rows = rows[:, ::-1].copy()
        rows[:, 0] ^= 128
    return from_rows(rows, pa.binary(rows.shape[1])).cast(pa.large_binary())


def _strings(ids: pa.Array) -> hashing.Strings:
    offsets, data = layout(_as_binary(ids))
    offsets.flags.writeable = data.flags.writeable = False  # or numba would compile for both
    return offsets, data


def hashes(ids: Ids) -> np.ndarray:
    """64 bits for each id, the same in every process."""
    found = np.empty(len(ids), np.uint64)
    if isinstance(ids := plain(ids), np.ndarray):
        hashing.hash_integers(np.require(ids, requirements=["C", "W"]).view(np.uint64), found)
    elif len(ids):
        hashing.hash_strings(_strings(ids), found)
    return found


def first_appearances(ids: Ids) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct id first appears, rising, and each id's position among those."""
    ids = ids if isinstance(ids := plain(ids), np.ndarray) else _as_binary(ids)
    if len(ids) >= FEW_ITEMS:
        codes = np.empty(len(ids), np.uint32)
        slots = np.zeros(2 << (len(ids) * 3 // 4).bit_length(), np.uint32)
        firsts = hashing.number_hashes(hashes(ids), slots, codes)
        certain = isinstance(ids, np.ndarray) or len(firsts) == len(ids)
        if certain or hashing.all_equal(_strings(ids), firsts.take(codes)):
            return firsts, codes
    # There are few, or two share a hash.
    codes = to_numpy(pc.dictionary_encode(to_arrow(ids)).indices).astype(np.uint32)
    return np.unique(codes, return_index=True)[1].astype(np.uint32), codes


def argsort(ids: Ids) -> np.ndarray:
    """Strings sort by the eight bytes after their common prefix, and whole only where those tie."""
    if isinstance(ids := plain(ids), np.ndarray):
        return np.argsort(ids)
    if len(ids := _as_binary(ids)) < FEW_ITEMS:
        return to_numpy(pc.sort_indices(ids)).astype(np.int64)
    ends, words = [end.as_py() for end in pc.min_max(ids).values()], np.empty(len(ids), np.uint64)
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
    if isinstance(ids, np.ndarray) and len(ids) >= FEW_ITEMS:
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
    if isinstance(ids := plain(ids), np.ndarray):
        return np.searchsorted(plain(splitters), ids, "right").astype(np.uint16)
    found = np.zeros(len(ids), np.uint16)
    if len(ids) and len(splitters):
        splitters, words = _as_binary(splitters), np.empty((2, len(splitters)), np.uint64)
        prefix = commonprefix([splitters[0].as_py(), splitters[-1].as_py()])  # noqa: RUF071
        shared = len(prefix) > 8 and pc.all(pc.starts_with(_as_binary(ids), prefix)).as_py()
        skipped = len(prefix) * shared
        for k in (0, 1):
            hashing.leading_words(_strings(splitters), skipped + 8 * k, words[k])
        hashing.bisect_strings(_strings(splitters), words, _strings(ids), skipped, found)
    return found


def search(table: Ids, ids: Ids) -> np.ndarray:
    """Where each id first appears in a table of ids in any order, or -1."""
    table, ids = plain(table), plain(ids)
    if stored_kind(ids) != stored_kind(table):
        possible, places = convert(ids, stored_kind(table))
        found = np.full(len(ids), -1)
        found[places] = search(table, possible)
        return found
    if len(ids) == 1:
        if isinstance(ids, np.ndarray):
            equal = table == ids[0]
        else:
            equal = to_numpy(pc.equal(sort_keys(table), sort_keys(ids)[0]))
        return np.append(np.flatnonzero(equal), -1)[:1]
    if isinstance(ids, np.ndarray) and len(table):
        least = table.min()
        if (span := int(table.max()) - int(least) + 1) <= 4 * (len(table) + len(ids)):
            rows = np.full(span + 1, -1)  # by id, and a last one for all that lie outside
            rows[(table - least)[::-1]] = np.arange(len(table))[::-1]
            return rows.take(np.minimum((ids - least).astype(np.uint64), span).view(np.int64))
    firsts, codes = first_appearances(concatenate([table, ids]))
    found = firsts.take(codes[len(table) :]).astype(np.int64)
    return np.where(found < len(table), found, -1)
