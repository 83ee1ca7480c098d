"""Users' Python values as the columns of a table: numbers, strings and UUIDs, or else JSON."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable, Sequence
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from hama_ops.formats.arrays import from_rows, strings

_DTYPES = {"bool": np.bool_, "int64": np.int64, "uint64": np.uint64, "float64": np.float64}
_EXACT = 2**53


def kinds_in(values: Sequence[Any]) -> set[str]:
    """What `common` needs to know of some values."""
    kinds = set()
    for kind in set(map(type, values)):
        if issubclass(kind, bool | np.bool_):
            kinds.add("bool")
        elif issubclass(kind, float | np.floating):
            kinds.add("float")
        elif issubclass(kind, int | np.integer):
            whole = [int(value) for value in values if type(value) is kind]
            kinds |= {_integer_kind(min(whole)), _integer_kind(max(whole))}
        elif issubclass(kind, UUID):
            kinds.add("uuid")
        else:
            kinds.add("string" if issubclass(kind, str) else "json")
    return kinds


def _integer_kind(value: int) -> str:
    if value < 0:
        return "negative" if value >= -_EXACT else "low" if value >= -(2**63) else "json"
    limits = {"small": _EXACT + 1, "large": 2**63, "huge": 2**64}
    return next((kind for kind, limit in limits.items() if value < limit), "json")


def common(kinds: Iterable[str]) -> str:
    """The type of column that holds values of all these kinds without loss."""
    holds = {
        "int64": {"small", "large", "negative", "low"},
        "uint64": {"small", "large", "huge"},
        "float64": {"float", "small", "negative"},
        "bool": {"bool"},
        "string": {"string"},
        "uuid": {"uuid"},
    }
    needed = set(kinds)
    return next((kind for kind, held in holds.items() if needed <= held), "json")


def column(values: Sequence[Any], kind: str) -> Any:
    """A NumPy array, or Arrow strings or UUIDs."""
    if kind in _DTYPES:
        return np.array(values, _DTYPES[kind])
    if kind == "uuid":
        raw = np.frombuffer(b"".join(value.bytes for value in values), np.uint8)
        return from_rows(raw.reshape(-1, 16), pa.uuid())
    if kind == "json":
        values = [json.dumps(jsonable(value), ensure_ascii=False) for value in values]
    return strings(values)


def jsonable(value: Any) -> Any:
    """Collections become lists and objects, and what JSON has no form for becomes text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        named = {str(key): jsonable(item) for key, item in value.items()}
        return named if len(named) == len(value) else jsonable(list(value.items()))
    if isinstance(value, set | frozenset):  # in the same order in every process
        return sorted(map(jsonable, value), key=_set_order)
    return list(map(jsonable, value)) if isinstance(value, list | tuple) else str(value)


def _set_order(item: Any) -> tuple[Any, ...]:
    return (0, item) if isinstance(item, int | float) else (1, json.dumps(item))
