"""An order and a hash of keys that are the same in every process, as Python's own hash is not.

Keys that Python calls equal, such as 1, 1.0 and numpy.int64(1), are one key.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from typing import Any
from uuid import UUID
from zlib import crc32

import numpy as np

from hama_ops.engines.user_errors import brief
from hama_ops.errors import InputError

NONE, NUMBER, NAN, TEXT, BYTES, TUPLE, SET, OTHER = range(8)
_GOLDEN = 0x9E3779B97F4A7C15  # spreads numbers that share a stride


def rank(key: Any) -> tuple[Any, ...]:
    """A stand-in for the key that compares with that of any other."""
    if isinstance(key, str):
        return TEXT, key
    if isinstance(key, int | float | Decimal | Fraction):
        return (
            (NUMBER, key.item() if isinstance(key, np.generic) else key) if key == key else (NAN,)
        )
    if isinstance(key, tuple):
        return TUPLE, *map(rank, key)
    if isinstance(key, bytes):
        return BYTES, key
    if key is None:
        return (NONE,)
    if isinstance(key, frozenset):
        return SET, *sorted(map(rank, key))
    if isinstance(key, np.longdouble) and np.isfinite(key):
        return NUMBER, Fraction(*key.as_integer_ratio())
    if isinstance(key, np.floating):
        return rank(float(key))
    if isinstance(key, np.generic) and key.dtype.kind not in "cmM":
        return rank(key.item())
    return OTHER, *map(rank, _parts(key))


def _parts(key: Any) -> tuple[Any, ...]:
    # NumPy and pandas count nanoseconds, which Python's own types would drop.
    nanos = getattr(key, "nanosecond" if isinstance(key, datetime) else "nanoseconds", 0)
    if isinstance(key, np.datetime64 | np.timedelta64 | datetime) and key != key:
        return ("not a time",)
    if isinstance(key, np.datetime64 | np.timedelta64):
        if isinstance(key, np.timedelta64) and np.datetime_data(key.dtype)[0] in ("Y", "M"):
            return "months", key.astype("m8[M]").item()
        if type(key.item()) is date:
            return _parts(key.item())
        coarse = key.astype(f"{key.dtype.kind}8[us]")
        key, nanos = coarse.item(), (key - coarse) / np.timedelta64(1, "ns")
    if isinstance(key, datetime):
        instant = key if key.utcoffset() is None else key.astimezone(UTC)
        return "datetime", datetime.isoformat(instant), nanos
    if isinstance(key, date):
        return "date", key.toordinal()
    if isinstance(key, timedelta):
        return "timedelta", key.days, key.seconds, key.microseconds, nanos
    if isinstance(key, UUID):
        return "uuid", key.int
    if isinstance(key, Enum):
        return type(key).__name__, key.name
    if dataclasses.is_dataclass(key) and not isinstance(key, type) and isinstance(key, Hashable):
        compared = (field.name for field in dataclasses.fields(key) if field.compare)
        return type(key).__name__, *(getattr(key, name) for name in compared)
    raise InputError(
        f"{brief(key)} cannot be a key: use a string, a real number, bytes, a date, None, "
        "or a tuple or frozen dataclass of those"
    )


def digests(keys: Sequence[Any]) -> np.ndarray:
    """32 bits for each key."""
    if set(map(type, keys)) == {str}:
        with suppress(UnicodeEncodeError):
            return np.fromiter(map(crc32, map(str.encode, keys)), np.int64, len(keys))
    return np.fromiter(map(_digest, map(rank, keys)), np.int64, len(keys))


def _digest(ranked: tuple[Any, ...]) -> int:
    kind, *parts = ranked
    if kind == NUMBER:
        return hash(parts[0]) * _GOLDEN >> 32 & 0xFFFFFFFF  # only the hash of text is salted
    if kind == TEXT:
        return crc32(parts[0].encode("utf-8", "surrogatepass"))
    if kind == BYTES:
        return crc32(parts[0])
    return crc32(b"".join(_digest(part).to_bytes(4) for part in parts), kind)


def by_number(key: int, count: int) -> int:
    """The rule of a job whose keys are its reducers' numbers."""
    return key


def sorter(kinds: Iterable[type]) -> Callable[[Any], Any] | None:
    """`rank`, or None if keys of these types fall into the same order by themselves."""
    return None if set(kinds) in ({str}, {int}, {bytes}, set()) else rank
